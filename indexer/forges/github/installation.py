"""Signs in as a GitHub App, which has a token for each account that has installed it."""

import os
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar

import jwt

from indexer.errors import InputError
from indexer.forges.forge import UnavailableError
from indexer.forges.github.host import APP_ID, APP_KEY
from indexer.forges.http import Transport, passing_over


@dataclass(frozen=True)
class Installation:
    """This is the App as installed for a path, which is an owner's or a repository's. It is a `Renewer`."""

    path: str
    # Each token with the time to renew it, by API, App and path. Rival threads only make one token too many.
    _tokens: ClassVar[dict[tuple[str, str, str], tuple[str, float]]] = {}

    def __call__(self, transport: Transport, rejected: str | None) -> str:
        owner, app = self.path.partition("/")[0], (transport.site.api_url, os.environ.get(APP_ID, ""))
        # Only a repository's own address leads on to a new name of its owner.
        places = {owner: f"/users/{owner}"}
        places.setdefault(self.path, f"/repos/{self.path}")
        for path in places:
            token, due = self._tokens.get((*app, path), ("", 0))
            if token != rejected and time.time() < due:
                return token
        with transport.under(_signed()) as signed, signed.parsing():
            for path, place in places.items():
                with passing_over(404):
                    token, _ = self._tokens[(*app, path)] = _new_token(signed, place)
                    return token
        raise UnavailableError(f"The GitHub App is not installed on {owner}. Install it there.")


def _new_token(signed: Transport, place: str) -> tuple[str, float]:
    """Return a token, to be renewed halfway through its life so that a fetch that starts with it can end."""
    url = f"/app/installations/{int(signed.read(f'{place}/installation').data['id'])}/access_tokens"
    reply = signed.persist(lambda: signed.exchange("POST", url))
    life = datetime.fromisoformat(reply.data["expires_at"]) - reply.time
    return str(reply.data["token"]), time.time() + life.total_seconds() / 2


def _signed() -> str:
    """Return the App's own token. It is dated a minute early, in case our clock is ahead."""
    app, key = (os.environ.get(name, "").strip() for name in (APP_ID, APP_KEY))
    if not (app and key):
        raise InputError(f"A GitHub App needs both {APP_ID} and {APP_KEY}.")
    now = int(time.time())
    try:
        pem = key.replace(r"\n", "\n") if "-----" in key else Path(key).expanduser().read_bytes()
        return jwt.encode({"iss": app, "iat": now - 60, "exp": now + 480}, jwt.Key.load(pem, "RS256"))
    except (OSError, ValueError, TypeError, AttributeError, jwt.PyJWTError):  # these may quote the key
        raise InputError(f"{APP_KEY} must be the App's private key, or the path of its .pem file.") from None
