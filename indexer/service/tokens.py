"""Tokens, browser sessions and the sign-in link. The store's notes hold only the hash of each secret."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from threading import Lock
from typing import TYPE_CHECKING

import msgspec

from indexer.errors import InputError

if TYPE_CHECKING:
    from indexer.stores.protocol import Store

SESSION_LIFE = timedelta(days=30)
LINK_LIFE = timedelta(hours=24)
# The token behind the session that the sign-in link opens, so that it is listed and revoked like any other.
LINK_TOKEN = "sign-in-link"


class Grant(msgspec.Struct, frozen=True):
    """What a token may do. A scope is OWNER/NAME, OWNER/* or *."""

    name: str
    scopes: tuple[str, ...]
    write: bool
    created_at: datetime

    def covers(self, repo: str) -> bool:
        return not {repo, f"{repo.partition('/')[0]}/*", "*"}.isdisjoint(self.scopes)


class _Pass(msgspec.Struct, frozen=True):
    """A session or a link. `token` names the note of the token that it stands for."""

    token: str
    expires_at: datetime


class Tokens:
    def __init__(self, store: "Store") -> None:
        self._store = store
        self._redeeming = Lock()

    def create(self, name: str, scopes: Iterable[str], *, write: bool = False) -> str:
        """Returns the secret, which cannot be read again."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) or name == LINK_TOKEN:
            raise InputError(f"{name[:80]!r} cannot name a token. Use up to 64 letters, digits and ._-")
        if name in (grant.name for grant in self.grants()):
            raise InputError(f"There is already a token named {name}. Revoke it, or choose another name.")
        return self._issue("token", Grant(name, tuple(sorted(set(scopes))), write, _now()))

    def grants(self) -> list[Grant]:
        return sorted(self._grants().values(), key=lambda grant: grant.name)

    def revoke(self, name: str) -> None:
        """Its sessions end with it."""
        notes = [note for note, grant in self._grants().items() if grant.name == name]
        if not notes:
            raise InputError(f"No token is named {name[:80]!r}. `prdup token list` shows the names.")
        for note in notes:
            self._store.set_note("", note, None)

    def for_token(self, secret: str) -> Grant | None:
        return self._grant(_note("token", secret))

    def for_session(self, secret: str) -> Grant | None:
        session = self._pass(_note("session", secret))
        return self._grant(session.token) if session else None

    def sign_in(self, token: str) -> str | None:
        """A new session, so that no cookie holds a token."""
        if not self.for_token(token):
            return None
        for note in self._store.notes("", "session/"):
            if not self._pass(note):
                self._store.set_note("", note, None)
        return self._issue("session", _Pass(_note("token", token), _now() + SESSION_LIFE))

    def sign_out(self, session: str) -> None:
        self._store.set_note("", _note("session", session), None)

    def first_link(self) -> str | None:
        """A code that signs one browser in to everything, until somebody has made a token."""
        for note in self._store.notes("", "link/"):
            self._store.set_note("", note, None)
        return None if self._has_teams() else self._issue("link", _Pass("", _now() + LINK_LIFE))

    def redeem(self, code: str) -> str | None:
        """The session for a link's code, once."""
        with self._redeeming:
            if not self._pass(_note("link", code)):
                return None
            self._store.set_note("", _note("link", code), None)
        if self.grants() and not self._has_teams():
            self.revoke(LINK_TOKEN)
        return self.sign_in(self._issue("token", Grant(LINK_TOKEN, ("*",), True, _now())))

    def _has_teams(self) -> bool:
        return any(grant.name != LINK_TOKEN for grant in self.grants())

    def _issue(self, kind: str, value: Grant | _Pass) -> str:
        secret = f"prdup_{secrets.token_urlsafe(32)}"
        self._store.set_note("", _note(kind, secret), msgspec.json.encode(value).decode())
        return secret

    def _grants(self) -> dict[str, Grant]:
        notes = self._store.notes("", "token/")
        return {note: msgspec.json.decode(value, type=Grant) for note, value in notes.items()}

    def _grant(self, note: str) -> Grant | None:
        value = self._store.notes("", note).get(note)
        return msgspec.json.decode(value, type=Grant) if value else None

    def _pass(self, note: str) -> _Pass | None:
        value = self._store.notes("", note).get(note)
        found = msgspec.json.decode(value, type=_Pass) if value else None
        return found if found and found.expires_at > _now() else None


def _note(kind: str, secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return f"{kind}/{hashlib.sha256(secret.encode(errors='replace')).hexdigest()}"


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
