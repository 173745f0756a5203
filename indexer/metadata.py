"""Defines the user's data other than records, and how any store keeps it."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Protocol, TypeVar

import msgspec
from msgspec import Struct

from indexer.errors import StoreError
from indexer.model import UNDATED, Address, Kind, Mark, Moment, Repository

# A scope is this one, a collection, or "" for what belongs to the whole store.
CATALOG = "@catalog"


class Lookup(Struct, frozen=True):
    """A lookup holds the keys of the repositories that have, or once had, one path or forge's id."""

    family: ClassVar[str] = "lookup"

    keys: tuple[str, ...] = ()


class Owner(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """This is a user, organization or group that is followed: its new repositories get indexed."""

    family: ClassVar[str] = "owner"

    host: str
    path: str
    forge: str | None = None
    forge_id: str | None = None  # the account's, once it has listed a repository
    api_url: str | None = None
    issues: bool = True  # whether a new repository syncs them
    comments: frozenset[Kind] = frozenset()  # in the repositories that do not say for themselves

    @property
    def address(self) -> Address:
        return Address(self.host, self.path)

    def repo(self, path: str, forge_id: str | None = None) -> Repository:
        """Return one of its repositories as it is before its first sync."""
        return Repository(
            key="", host=self.host, path=path, forge=self.forge, forge_id=forge_id, api_url=self.api_url
        )


class SyncState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """This says how far a collection has been synced. It is saved with every page."""

    family: ClassVar[str] = "sync"

    position: dict[str, Any] = {}  # only its forge can read it
    total: int | None = None
    synced_at: Moment | None = None  # when a sync last finished. Until the first has, the history is partial.
    current_at: Moment | None = None  # when the open items and the changes were read, if that was later
    tried_at: Moment | None = None  # when a query last tried to catch up
    from_git: int = 0  # how many pull requests wait for their text
    diffs_through: Moment | None = None  # the latest change that the diffs are known to cover
    missing_since: Moment | None = None
    surplus: int = 0  # how far our count was above the forge's, when nothing had gone


class SyncSettings(Struct, frozen=True):
    """These say what a sync reads. They are kept with the pull requests."""

    family: ClassVar[str] = "syncing"

    issues: bool = True


class Removed(Struct, frozen=True):
    """This is kept under the number of an item that somebody removed, so that no sync brings it back."""

    family: ClassVar[str] = "removed"


class Unconfirmed(Struct, frozen=True):
    """These items of a synced collection were in a file that changed something. A sync reads them again."""

    family: ClassVar[str] = "unconfirmed"

    numbers: frozenset[int] = frozenset()


class ClearedMark(Struct, frozen=True):
    """This is kept under the name of a mark that somebody cleared, so that no older export brings it back."""

    family: ClassVar[str] = "cleared"

    at: Moment


class Grant(Struct, frozen=True):
    """A grant, kept under its token's hash, allows scopes: a repository's key, HOST/OWNER/* or *."""

    family: ClassVar[str] = "token"

    name: str
    scopes: tuple[str, ...]
    write: bool
    created_at: Moment
    resolve: bool = False  # whether it may have the service comment, label and close on the forge

    @property
    def access(self) -> str:
        return "resolve" if self.resolve else "write" if self.write else "read"

    def covers(self, repo: Repository) -> bool:
        return not {repo.key, owner_scope(repo.host, repo.path), "*"}.isdisjoint(self.scopes)


def owner_scope(host: str, path: str) -> str:
    """Return the scope that covers every repository of a path's owner, on that host alone."""
    return f"{host}/{path.partition('/')[0]}/*"


class Session(Struct, frozen=True):
    """A signed-in browser has this, under its cookie's hash. `token` is the hash of its token."""

    family: ClassVar[str] = "session"

    token: str
    expires_at: Moment


class SignInLink(Struct, frozen=True):
    """A sign-in link is kept under its code's hash until it is used."""

    family: ClassVar[str] = "link"

    expires_at: Moment


class CommentSettings(Struct, frozen=True, omit_defaults=True):
    """These say whether the service comments in a collection, and from when on comments are written."""

    family: ClassVar[str] = "comments"

    enabled: bool | None = None  # None leaves it to the owner
    since: Moment | None = None


class Comment(Struct, frozen=True):
    """Our comment is kept under its item's number. The text is None while a write is in doubt."""

    family: ClassVar[str] = "comment"

    text: str | None = None
    names: tuple[int, ...] = ()  # those of its item's own kind
    deleted: bool = False  # by a person, so it does not come back
    claimed_until: Moment | None = None  # by the run that is writing it
    pulls: tuple[int, ...] = ()  # those that it names as an issue's fixes


class Cached(Struct, frozen=True):
    """This says, in a workflow's store, which changes it covers and when it may be saved again."""

    family: ClassVar[str] = "cached"

    through: Moment = UNDATED
    next_save: Moment = UNDATED


class Heard(Struct, frozen=True):
    """This is kept under an item's number: its date when its replies were read, and those dealt with."""

    family: ClassVar[str] = "heard"

    through: Moment | None = None
    ids: tuple[str, ...] = ()


class Closing(Struct, frozen=True, kw_only=True):
    """This is kept under an item's number from before `resolve` first writes to it, until that is undone."""

    family: ClassVar[str] = "closing"

    keep: int
    # What was confirmed.
    label: str
    comment: str = ""
    close: bool = False
    seen: str = ""
    # How the item stood before, and the mark that it gets.
    had_label: bool
    our_closing: Moment | None = None
    content: str = ""
    before: Mark | None
    after: Mark
    done: bool = False


class Value(Protocol):
    """A value is a Struct that can be kept as metadata. Its family is part of the store's format."""

    family: ClassVar[str]


V = TypeVar("V", bound=Value)


class Entries(Protocol):
    """A store keeps metadata in these named texts. Reads see every write that has finished."""

    def get(self, scope: str, name: str) -> str | None: ...

    def starting_with(self, scope: str, prefix: str) -> dict[str, str]: ...

    def write(self, scope: str, texts: Mapping[str, str | None]) -> None:
        """Set each entry, or delete it if its text is None."""

    def swap(self, scope: str, name: str, expected: str | None, text: str | None) -> bool:
        """Write an entry only if it is still `expected`, and say whether it was."""


class Metadata:
    """This holds the typed values of one scope. Each is found by its type and its name."""

    def __init__(self, entries: Entries, scope: str) -> None:
        self._entries, self._scope = entries, scope

    def get(self, kind: type[V], name: str = "") -> V | None:
        text = self._entries.get(self._scope, entry_name(kind, name))
        return None if text is None else _decode(kind, text)

    def list(self, kind: type[V]) -> dict[str, V]:
        """Return every value of a type, by name."""
        prefix = entry_name(kind, "")
        texts = self._entries.starting_with(self._scope, prefix)
        return {name.removeprefix(prefix): _decode(kind, text) for name, text in texts.items()}

    def put(self, value: Value, name: str = "") -> None:
        self.put_all([(name, value)])

    def put_all(
        self, named: Iterable[tuple[str, Value]], deleting: Iterable[tuple[type[Value], str]] = ()
    ) -> None:
        """Store some values and delete others, in one write."""
        texts: dict[str, str | None] = {entry_name(kind, name): None for kind, name in deleting}
        if texts := texts | {entry_name(type(value), name): entry_text(value) for name, value in named}:
            self._entries.write(self._scope, texts)

    def delete(self, kind: type[Value], *names: str) -> None:
        if names:
            self._entries.write(self._scope, {entry_name(kind, name): None for name in names})

    def swap(self, kind: type[V], name: str, expected: V | None, value: V | None) -> bool:
        """Store `value` only if `expected` is still there, and say whether it was. None stands for none."""
        name = entry_name(kind, name)
        text = self._entries.get(self._scope, name)
        if expected != (None if text is None else _decode(kind, text)):
            return False
        return self._entries.swap(self._scope, name, text, None if value is None else entry_text(value))


def entry_name(kind: type[Value], name: str) -> str:
    return f"{kind.family}/{name}"


def entry_text(value: Value) -> str:
    return msgspec.json.encode(value).decode()


def mark_name(a: int, b: int) -> str:
    """Return the name of a pair's mark, whichever of the two is given first."""
    return f"{max(a, b)}/{min(a, b)}"


def _decode(kind: type[V], text: str) -> V:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"A stored {kind.family} is damaged ({error}).") from error
