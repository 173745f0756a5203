"""Defines a site: where one forge is, whether this user has chosen it, and which token is its own."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self
from urllib.parse import quote, urlsplit

from platformdirs import user_cache_path

from indexer.errors import InputError
from indexer.forges.conventions import CONVENTIONS
from indexer.forges.forge import Delivery, Forge
from indexer.model import Address
from indexer.refs import host_name, parse_repo

if TYPE_CHECKING:
    from indexer.forges.http import Transport

# It gives a token that lapses. After the site has rejected one, it is told which, and gives another.
Renewer = Callable[["Transport", str | None], str]

_URL = re.compile(r"(https?://(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?)(/[\w./-]*)?", re.ASCII | re.IGNORECASE)


class Site(ABC):
    """A site is one installation of a forge. It loads no HTTP library until it is opened."""

    kind: ClassVar[str]
    token_variable: ClassVar[str]
    host_variables: ClassVar[tuple[str, ...]]  # each names the token's host; the first is the one to advise

    def __init__(self, url: str) -> None:
        """Take the URL of the site or of its API."""
        self.conventions = CONVENTIONS[self.kind]
        # Its pages and git repositories are under `url`.
        self.url, self.api_url = self._locate(normalized(url))
        self.name = host_name(urlsplit(self.url).netloc)
        self.prefix = f"{urlsplit(self.url).path.lower()}/"[1:]  # of a site that lives in a folder
        self.cache = _cache() / quote(self.url, safe="")

    @classmethod
    def stated(cls) -> Self | None:
        """Return the site that the environment names."""
        url = next(filter(None, (os.environ.get(name, "").strip() for name in cls.host_variables)), None)
        return cls(with_scheme(url)) if url else None

    def open(self, transport: "Transport") -> Forge:
        forge: Forge = import_module(f"indexer.forges.{self.kind}.adapter").Adapter(transport)
        return forge

    @classmethod
    @abstractmethod
    def read_delivery(cls, headers: Mapping[str, str], body: bytes, secret: bytes) -> list[Delivery]:
        """Return what a webhook says has changed, or raise SignatureError. Headers are in lower case."""

    @property
    def token_advice(self) -> str:
        """These are the variables to set, so that the site gets a token."""
        stated = self.stated()
        if stated and stated.api_url == self.api_url:
            return self.token_variable
        return f"{self.token_variable} and {self.host_variables[0]}={self.url}"

    @property
    def login_advice(self) -> str:
        return f"Check {self.token_advice}."

    @property
    def url_advice(self) -> str:
        return f"{self.api_url} does not answer as {self.conventions.title}'s API does."

    def address(self, full_name: str) -> Address:
        """Return the address of a repository that the API calls by that name."""
        return parse_repo(f"https://{self.name}/{self.prefix}{full_name}")

    def full_name(self, path: str) -> str:
        """Return what the API calls the repository or the owner at a path."""
        return path.removeprefix(self.prefix)

    @property
    def is_chosen(self) -> bool:
        return _kept(self.cache / ".chosen") == self.kind

    def choose(self) -> None:
        """Note that this user has named the site, so that a store may lead to it from now on."""
        _keep(self.cache / ".chosen", self.kind)

    def claim_token(self, path: str) -> None:
        """Make this the site of the user's token for good, unless it has one already."""
        if (token := self._given_token(path)) and not self.stated() and not _kept(_home(token)):
            _keep(_home(token), self.api_url)

    def find_token(self, path: str = "") -> str | Renewer | None:
        """Return the user's token for a repository or an owner, if it is this site's."""
        if not (token := self._given_token(path)):
            return None
        if stated := self.stated():
            return token if stated.api_url == self.api_url else None
        if self.name == self.conventions.public_host and self.is_chosen:
            self.claim_token(path)
        return token if _kept(_home(token)) == self.api_url else None

    def _given_token(self, path: str) -> str | None:
        return from_variables((self.token_variable,), self.full_name(path))

    def _locate(self, url: str) -> tuple[str, str]:
        url = url.removesuffix(self.conventions.api_path)
        return url, url + self.conventions.api_path


def from_variables(names: tuple[str, ...], path: str) -> str | None:
    """Return the owner's own value, as in GITHUB_TOKEN_ACME, or else that of the first name that is set."""
    suffix = re.sub(r"\W", "_", path.partition("/")[0]).upper()
    values = (os.environ.get(name, "").strip() for name in (*(f"{name}_{suffix}" for name in names), *names))
    return next(filter(None, values), None)


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(?:\.\d+){3}|::1", urlsplit(url).hostname or ""))


def with_scheme(url: str) -> str:
    """Complete a bare host, which has TLS unless it is this machine."""
    if "://" in url:
        return url
    return f"{'http' if is_loopback(normalized(f'http://{url}')) else 'https'}://{url}"


def normalized(url: str) -> str:
    with suppress(ValueError):
        if (found := _URL.fullmatch(url.strip().rstrip("/"))) and urlsplit(found[1]).port != 0:
            return found[1].lower() + (found[2] or "")
    # It may hold a password, so it is not shown.
    raise InputError("The API URL must look like https://HOST/api/v3, with no user name or password.")


def _cache() -> Path:
    return user_cache_path("prdup", appauthor=False)


def _home(token: str) -> Path:
    """Return the file that names a token's site. It holds nothing of the token but a hash."""
    return _cache() / "token-hosts" / sha256(os.fsencode(token)).hexdigest()


def _kept(file: Path) -> str:
    return file.read_text() if file.is_file() else ""


def _keep(file: Path, text: str) -> None:
    with suppress(OSError):  # without it, the user only has to name the site again
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        file.write_text(text)
