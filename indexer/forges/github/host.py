"""Works out where a GitHub is, and finds the user's token for it."""

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from indexer.forges import default_site
from indexer.forges.forge import Delivery
from indexer.forges.payloads import Payload, check_signature, json_of
from indexer.forges.site import Renewer, Site, from_variables
from indexer.model import Address
from indexer.refs import parse_repo

PUBLIC = "https://api.github.com"
APP_ID, APP_KEY = "GITHUB_APP_ID", "GITHUB_APP_PRIVATE_KEY"

_EVENTS = ("pull_request", "issues", "issue_comment", "repository")
# In the order in which gh reads them.
_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


class Host(Site):
    """A host is one GitHub. As with gh, the name of a token's variable says which host it is for."""

    kind, token_variable, host_variables = "github", "GITHUB_TOKEN", ()

    @property
    def is_default(self) -> bool:
        default = default_site()
        return (default.kind, default.name) == (self.kind, self.name)

    @property
    def has_app(self) -> bool:
        """Say whether prdup signs in as a GitHub App, which belongs to the default GitHub alone."""
        return any(os.environ.get(name, "").strip() for name in (APP_ID, APP_KEY)) and self.is_default

    @property
    def token_advice(self) -> str:
        return next(reversed(self._variables), "GITHUB_API_URL and GITHUB_TOKEN")

    @property
    def login_advice(self) -> str:
        if self.has_app:
            return f"Check {APP_ID}, {APP_KEY} and this machine's clock."
        return f"Set {self.token_advice} to a valid one, or run `gh auth login`."

    @property
    def url_advice(self) -> str:
        return f"{super().url_advice} Enterprise Server is at https://HOST/api/v3."

    @property
    def is_chosen(self) -> bool:
        """Say so also for the first release's marks, one for each repository."""
        return super().is_chosen or any(mark.is_file() for mark in self.cache.glob("*/*.chosen"))

    @classmethod
    def read_delivery(cls, headers: Mapping[str, str], body: bytes, secret: bytes) -> list[Delivery]:
        check_signature(headers.get("x-hub-signature-256", "").partition("sha256=")[2], body, secret)
        if (event := headers.get("x-github-event", "")) not in _EVENTS:
            return []
        payload = msgspec.json.decode(json_of(body), type=Payload)
        path = parse_repo(payload.repository.full_name).path
        return payload.deliveries(event, Address(default_site().name, path))

    def claim_token(self, path: str) -> None:
        """Do nothing, since the variables decide."""

    def find_token(self, path: str = "") -> str | Renewer | None:
        """Return the App's token, or the owner's as in GITHUB_TOKEN_ACME, or the host's, or gh's login."""
        if self.has_app:
            from indexer.forges.github.installation import Installation

            return Installation(path)
        if token := from_variables(self._variables, path):
            return token
        command = ["gh", "auth", "token", "--hostname", self.name]
        # gh would hand back a variable that is meant for another host.
        variables = {name: value for name, value in os.environ.items() if name not in _TOKENS}
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                command, input=b"", capture_output=True, timeout=20, check=True, env=variables
            )
            return done.stdout.decode(errors="replace").strip() or None
        return None

    @property
    def _variables(self) -> tuple[str, ...]:
        is_server = self.name != "github.com" and not self.name.endswith(".ghe.com")
        return (_ENTERPRISE_TOKENS if is_server else ()) + (_TOKENS if self.is_default else ())

    def _locate(self, url: str) -> tuple[str, str]:
        url = re.sub("/api(/graphql)?$", "/api/v3", url)
        url = re.sub(r"^https?://(github\.com|[\w-]+\.ghe\.com)(/.*)?$", r"https://api.\1", url)
        return url.removesuffix("/api/v3") if url.endswith("/api/v3") else url.replace("://api.", "://"), url
