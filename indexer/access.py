"""Decides who may reach what, by tokens, browser sessions and the sign-in link."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from threading import Lock
from typing import TYPE_CHECKING, TypeVar

import msgspec

from indexer.errors import InputError, UnknownRepositoryError
from indexer.model import repo_name

if TYPE_CHECKING:
    from indexer.index import Index

T = TypeVar("T")

SESSION_LIFE = timedelta(days=30)
LINK_LIFE = timedelta(hours=24)
# The token behind the session that the sign-in link opens, so that it is listed and revoked like any other.
LINK_TOKEN = "sign-in-link"


class Grant(msgspec.Struct, frozen=True):
    """A grant is what one token may do. Each scope is OWNER/NAME, OWNER/* or *."""

    name: str
    scopes: tuple[str, ...]
    write: bool
    created_at: datetime

    def covers(self, repo: str) -> bool:
        return not {repo, f"{repo.partition('/')[0]}/*", "*"}.isdisjoint(self.scopes)

    def require(self, name: str) -> str:
        """Return a repository's canonical name, or fail as if it were not indexed."""
        # The store is not asked, so neither the answer nor its timing tells what other teams have.
        if not self.covers(repo := repo_name(name)):
            raise UnknownRepositoryError(repo)
        return repo


class _Ticket(msgspec.Struct, frozen=True):
    """A session or a link lasts until it expires. `token` is the key of the token that it stands for."""

    token: str
    expires_at: datetime


class Tokens:
    """Issues and checks the secrets of an index, which keeps only their hashes."""

    def __init__(self, index: "Index") -> None:
        self._store = index.store
        self._redeeming = Lock()

    def create(self, name: str, scopes: Iterable[str], *, write: bool = False) -> str:
        """Make a token and return its secret, which cannot be read again."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) or name == LINK_TOKEN:
            raise InputError(f"{name[:80]!r} cannot name a token. Use up to 64 letters, digits and ._-")
        if name in (grant.name for grant in self.grants()):
            raise InputError(f"There is already a token named {name}. Revoke it, or choose another name.")
        return self._issue("token", Grant(name, tuple(sorted(set(scopes))), write, _now()))

    def grants(self) -> list[Grant]:
        return sorted(self._read("token/", Grant).values(), key=lambda grant: grant.name)

    def revoke(self, name: str) -> None:
        """End a token and its sessions."""
        keys = [key for key, grant in self._read("token/", Grant).items() if grant.name == name]
        if not keys:
            raise InputError(f"No token is named {name[:80]!r}. `prdup token list` shows the names.")
        for key in keys:
            self._write(key, None)

    def for_token(self, secret: str) -> Grant | None:
        return self._grant(_key("token", secret))

    def for_session(self, secret: str) -> Grant | None:
        session = self._ticket(_key("session", secret))
        return self._grant(session.token) if session else None

    def sign_in(self, token: str) -> str | None:
        """Start a session for a valid token, so that no cookie holds the token itself."""
        if not self.for_token(token):
            return None
        for key, session in self._read("session/", _Ticket).items():
            if session.expires_at <= _now():
                self._write(key, None)
        return self._issue("session", _Ticket(_key("token", token), _now() + SESSION_LIFE))

    def sign_out(self, session: str) -> None:
        self._write(_key("session", session), None)

    def first_link(self) -> str | None:
        """Return a code that signs one browser in to everything, unless somebody has made a token."""
        for key in self._read("link/", _Ticket):
            self._write(key, None)
        return None if self._has_team_tokens() else self._issue("link", _Ticket("", _now() + LINK_LIFE))

    def redeem(self, code: str) -> str | None:
        """Exchange a link's code for a session, once."""
        with self._redeeming:
            if not self._ticket(_key("link", code)):
                return None
            self._write(_key("link", code), None)
        if self.grants() and not self._has_team_tokens():
            self.revoke(LINK_TOKEN)
        return self.sign_in(self._issue("token", Grant(LINK_TOKEN, ("*",), True, _now())))

    def _has_team_tokens(self) -> bool:
        return any(grant.name != LINK_TOKEN for grant in self.grants())

    def _issue(self, kind: str, value: Grant | _Ticket) -> str:
        secret = f"prdup_{secrets.token_urlsafe(32)}"
        self._write(_key(kind, secret), value)
        return secret

    def _grant(self, key: str) -> Grant | None:
        return self._read(key, Grant).get(key)

    def _ticket(self, key: str) -> _Ticket | None:
        ticket = self._read(key, _Ticket).get(key)
        return ticket if ticket and ticket.expires_at > _now() else None

    def _read(self, prefix: str, kind: type[T]) -> dict[str, T]:
        notes = self._store.notes("", prefix)
        return {key: msgspec.json.decode(value, type=kind) for key, value in notes.items()}

    def _write(self, key: str, value: Grant | _Ticket | None) -> None:
        self._store.set_note("", key, msgspec.json.encode(value).decode() if value else None)


def _key(kind: str, secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return f"{kind}/{hashlib.sha256(secret.encode(errors='replace')).hexdigest()}"


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
