"""Where a GitHub is, and the user's token for it."""

import os
import re
import subprocess
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from indexer.errors import InputError

PUBLIC = "https://api.github.com"

_URL = re.compile(r"https?://[\w.:\[\]-]+(?:/[\w./-]*)?", re.ASCII)
_LOOPBACK = re.compile(r"localhost|127(?:\.\d+){3}|::1")


class Host(NamedTuple):
    api_url: str

    @classmethod
    def at(cls, api_url: str | None = None) -> Self:
        """The default is GITHUB_API_URL, or else the public service."""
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
        """Where its pages and git repositories are."""
        if self.api_url.endswith("/api/v3"):
            return self.api_url.removesuffix("/api/v3")
        return self.api_url.replace("://api.", "://", 1)

    @property
    def name(self) -> str:
        return urlsplit(self.site).netloc

    def owns(self, url: str) -> bool:
        return url.lower().split("/")[:3] == self.api_url.split("/")[:3]

    def check(self, token: str) -> None:
        """Refuse a token that cannot be sent, or that others could read on its way."""
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("The GitHub token holds spaces or other characters that no token has.")
        url = urlsplit(self.api_url)
        if url.scheme != "https" and not _LOOPBACK.fullmatch(url.hostname or ""):
            raise InputError(f"The token would reach {self.name} unencrypted. Use an https:// API URL.")

    def find_token(self) -> str | None:
        found = (os.environ.get(name, "").strip() for name in ("GITHUB_TOKEN", "GH_TOKEN"))
        return next(filter(None, found), None) or self._token_from_gh()

    def _token_from_gh(self) -> str | None:
        command = ["gh", "auth", "token", "--hostname", self.name]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout.decode(errors="replace").strip() or None


def _is_plain_url(url: str) -> bool:
    try:
        return bool(_URL.fullmatch(url) and urlsplit(url).hostname and urlsplit(url).port != 0)
    except ValueError:
        return False
