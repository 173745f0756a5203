"""Decides who may reach what, by tokens, browser sessions and the sign-in link."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING

from msgspec.structs import replace

from indexer.errors import InputError
from indexer.forges import default_host
from indexer.metadata import Grant, Session, SignInLink, owner_scope
from indexer.model import now
from indexer.refs import parse_repo

if TYPE_CHECKING:
    from indexer.index import Index

SESSION_LIFE = timedelta(days=30)
LINK_LIFE = timedelta(hours=24)
# The token behind the session that the sign-in link opens, so that it is listed and revoked like any other.
LINK_TOKEN = "sign-in-link"


class Tokens:
    """Issues and checks the secrets of an index, which keeps only their hashes."""

    def __init__(self, index: "Index") -> None:
        self._catalog, self._metadata = index.catalog, index.metadata()

    def create(self, name: str, scopes: Iterable[str], *, write: bool = False, resolve: bool = False) -> str:
        """Make a token and return its secret, which cannot be read again.

        Args:
            name: What lists, logs and marks call it.
            scopes: Repositories, which it follows through renames, or OWNER/* for all of an owner's.
            write: Whether it may also mark pairs and upload.
            resolve: Whether it may write, and also comment, label and close on the forge, in its name.
        """
        if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) or name == LINK_TOKEN:
            raise InputError(f"{name[:80]!r} cannot name a token. Use up to 64 letters, digits and ._-")
        if name in self._names().values():
            raise InputError(f"There is already a token named {name}. Revoke it, or choose another name.")
        grant = Grant(name, tuple(sorted(set(map(self._bind, scopes)))), write or resolve, now(), resolve)
        secret = self._issue(grant)
        self._end_link()
        return secret

    def grants(self) -> list[Grant]:
        """List the tokens for a person to read, with today's names in place of their scopes."""
        return [
            replace(grant, scopes=tuple(sorted(filter(None, map(self._describe, grant.scopes)))))
            for grant in sorted(self._metadata.list(Grant).values(), key=lambda grant: grant.name)
        ]

    def revoke(self, name: str) -> None:
        """End a token and its sessions."""
        if not self._delete(name):
            raise InputError(f"No token is named {name[:80]!r}. `prdup token list` shows the names.")
        self._delete(LINK_TOKEN)  # or revoking the last token would bring its session back

    def for_token(self, secret: str) -> Grant | None:
        return self._metadata.get(Grant, _digest(secret))

    def for_session(self, secret: str) -> Grant | None:
        session = self._metadata.get(Session, _digest(secret))
        grant = self._metadata.get(Grant, session.token) if session and session.expires_at > now() else None
        # In a store from 0.1.0, a used link's token outlived the first of the team's.
        return None if grant and grant.name == LINK_TOKEN and self._has_team_tokens() else grant

    def sign_in(self, token: str, held: str = "") -> str | None:
        """Start a session for a valid token, so that no cookie holds the token itself.

        Args:
            token: The secret.
            held: The browser's session. One of the same token is renewed, so its other tabs keep working.
        """
        if not (grant := self.for_token(token)):
            return None
        sessions = self._metadata.list(Session)
        self._metadata.delete(Session, *(name for name in sessions if sessions[name].expires_at <= now()))
        renewed = held if self.for_session(held) == grant else None
        return self._issue(Session(_digest(token), now() + SESSION_LIFE), renewed)

    def sign_out(self, session: str) -> None:
        self._metadata.delete(Session, _digest(session))

    def first_link(self) -> str | None:
        """Return a code that signs one browser in to everything, unless somebody has made a token."""
        if self._has_team_tokens():
            return None
        self._end_codes()
        return self._issue(SignInLink(now() + LINK_LIFE))

    def redeem(self, code: str) -> str | None:
        """Exchange a link's code for a session, once, unless somebody has made a token."""
        link = self._metadata.get(SignInLink, name := _digest(code))
        if not (link and link.expires_at > now() and self._metadata.swap(SignInLink, name, link, None)):
            return None
        self._delete(LINK_TOKEN)
        token = self._issue(Grant(LINK_TOKEN, ("*",), True, now()))
        if self._has_team_tokens():  # asked last, so that a token made meanwhile is not missed
            self._end_link()
        return self.sign_in(token)

    def _bind(self, scope: str) -> str:
        """Turn a repository's name into its key, and tie OWNER/* to one host."""
        if not scope.endswith("/*"):
            return scope if scope == "*" else self._catalog.reserve(parse_repo(scope)).key
        host, path = parse_repo(f"{scope[:-1]}x")
        if path.count("/") > 1:
            raise InputError(f"{scope[:-2]} is a subgroup. Give its top group, or its repositories.")
        if not host:
            owned = [repo for repo in self._catalog.repositories() if repo.path.startswith(path[:-1])]
            host, *others = sorted({repo.host for repo in owned}) or [default_host()]
            if others:
                raise InputError(f"{scope[:-2]} is on {host} and {' and '.join(others)}. Write HOST/OWNER.")
        return owner_scope(host, path)

    def _describe(self, scope: str) -> str | None:
        if scope.endswith("*"):
            return scope.removeprefix(f"{default_host()}/")
        repo = self._catalog.by_key(scope)
        return (self._catalog.find(repo.address) or repo).name if repo else None

    def _end_link(self) -> None:
        """End every sign-in link, and the session that one has opened."""
        self._end_codes()
        self._delete(LINK_TOKEN)

    def _end_codes(self) -> None:
        self._metadata.delete(SignInLink, *self._metadata.list(SignInLink))

    def _delete(self, name: str) -> bool:
        digests = [digest for digest, other in self._names().items() if other == name]
        self._metadata.delete(Grant, *digests)
        return bool(digests)

    def _names(self) -> dict[str, str]:
        return {digest: grant.name for digest, grant in self._metadata.list(Grant).items()}

    def _has_team_tokens(self) -> bool:
        return any(name != LINK_TOKEN for name in self._names().values())

    def _issue(self, value: Grant | Session | SignInLink, secret: str | None = None) -> str:
        secret = secret or f"prdup_{secrets.token_urlsafe(32)}"
        self._metadata.put(value, _digest(secret))
        return secret


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
