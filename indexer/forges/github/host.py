"""Works out where a GitHub is, and finds the user's token for it."""

import os
import re
import subprocess
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from indexer.errors import InputError
from indexer.refs import host_name

PUBLIC = "https://api.github.com"

_URL = re.compile(r"https?://[\w.:\[\]-]+(?:/[\w./-]*)?", re.ASCII)
_LOOPBACK = re.compile(r"localhost|127(?:\.\d+){3}|::1")
# In the order in which gh reads them.
_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


class Host(NamedTuple):
    """A host is one GitHub, known by the root of its REST API."""

    api_url: str

    @classmethod
    def at(cls, api_url: str | None = None) -> Self:
        """Check and normalize an API's URL. The default is GITHUB_API_URL, or else the public service."""
        url = (api_url or os.environ.get("GITHUB_API_URL") or PUBLIC).strip().rstrip("/")
        if not _is_plain_url(url):  # it may hold a password, so it is not shown
            raise InputError("The API URL must look like https://HOST/api/v3, with no user name or password.")
        scheme, netloc, path, *_ = urlsplit(url)
        if netloc.lower() == "github.com":
            return cls(PUBLIC)
        return cls(f"{scheme}://{netloc.lower()}{re.sub('/api(/graphql)?$', '/api/v3', path)}")

    @property
    def graphql_url(self) -> str:
        return f"{self.api_url.removesuffix('/v3')}/graphql"

    @property
    def site(self) -> str:
        """Return the URL under which its pages and git repositories are."""
        if self.api_url.endswith("/api/v3"):
            return self.api_url.removesuffix("/api/v3")
        return self.api_url.replace("://api.", "://", 1)

    @property
    def name(self) -> str:
        return host_name(urlsplit(self.site).netloc)

    def owns(self, url: str) -> bool:
        return url.lower().split("/")[:3] == self.api_url.split("/")[:3]

    def check(self, token: str) -> None:
        """Refuse a token that cannot be sent, or that others could read on its way."""
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("The GitHub token holds spaces or other characters that no token has.")
        url = urlsplit(self.api_url)
        if url.scheme != "https" and not _LOOPBACK.fullmatch(url.hostname or ""):
            raise InputError(f"The token would reach {self.name} unencrypted. Use an https:// API URL.")

    @property
    def token_variables(self) -> tuple[str, ...]:
        """Return the variables that may hold its token. GITHUB_TOKEN is for the default GitHub alone."""
        is_server = self.name != "github.com" and not self.name.endswith(".ghe.com")
        return (_ENTERPRISE_TOKENS if is_server else ()) + (_TOKENS if self.name == self.at().name else ())

    @property
    def token_advice(self) -> str:
        """Return the variable that a message should tell the user to set."""
        return next(reversed(self.token_variables), "GITHUB_API_URL and GITHUB_TOKEN")

    def find_token(self) -> str | None:
        """Return the user's token for this host, from its variables or else from gh's login."""
        found = (os.environ.get(name, "").strip() for name in self.token_variables)
        return next(filter(None, found), None) or self._token_from_gh()

    def _token_from_gh(self) -> str | None:
        command = ["gh", "auth", "token", "--hostname", self.name]
        # gh would hand back a variable that is meant for another host.
        variables = {name: value for name, value in os.environ.items() if name not in _TOKENS}
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True, env=variables
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout.decode(errors="replace").strip() or None


def _is_plain_url(url: str) -> bool:
    try:
        return bool(_URL.fullmatch(url) and urlsplit(url).hostname and urlsplit(url).port != 0)
    except ValueError:
        return False
