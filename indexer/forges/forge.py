"""Defines what prdup needs from a site that hosts repositories, and the ways in which one fails."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from indexer.errors import SourceError
from indexer.model import Address, Kind, Live, Record, Repository

if TYPE_CHECKING:
    from indexer.forges.rest import Lister

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
MAX_STANDINGS = 50
SIGN = "<!-- prdup"  # with which each of our comments starts

# The open items and all items, each newest first; and all items, the latest change first.
Listing = Literal["open", "created", "updated"]


class ForgeError(SourceError):
    """A request failed. `status` is the HTTP status, or 0 when there was no usable reply."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(ForgeError):
    """Any other request would fail as well: the forge or the repository is out of our reach."""


class LimitError(UnavailableError):
    """A rate limit is used up for longer than the caller would wait."""


class MissingError(UnavailableError):
    """The repository was deleted, or is private now, or never was. The forge does not say which."""

    def __init__(self, repo: Repository, or_else: str) -> None:
        kept = f" What is indexed stays, until `prdup remove {repo.name}`." if repo.indexed else ""
        super().__init__(f"{repo.host} has no repository {repo.path}, or {or_else}.{kept}", 404)


class MovedError(UnavailableError):
    """The repository has another path now."""

    def __init__(self, repo: Repository, path: str) -> None:
        advice = f"Run `prdup index {repo.name}` to move its history."
        super().__init__(f"{repo.name} is now {path}. {advice}", 301)
        self.path = path


class ReplacedError(UnavailableError):
    """The path now belongs to another repository than the indexed one."""

    def __init__(self, repo: Repository) -> None:
        super().__init__(
            f"Another repository has taken the name {repo.path} on {repo.host}, so nothing was read or "
            "written. If the indexed one was renamed, run `prdup index` with its new name, and its history "
            f"follows. If it is gone, run `prdup remove {repo.name}` first."
        )


class SignatureError(ForgeError):
    """A webhook's delivery was not signed with our secret."""


def concerns_all(error: Exception) -> bool:
    """Say whether the owner's other repositories would fail too, as at a rate limit or a rejected token."""
    return type(error) is UnavailableError or isinstance(error, LimitError)


class Batch(NamedTuple):
    """A batch holds the items of one reply, all of one kind, and the id of their repository."""

    forge_id: str
    items: list[Record]
    # These describe the answer about one number.
    gone: int | None = None  # that number, if the forge has no such item
    locked: bool = False
    for_members: bool = False  # whether some who can see the repository cannot see items of this kind


class Delivery(NamedTuple):
    """A delivery names an item that may have changed, or with no number a repository that may have."""

    repo: Address
    kind: Kind = "pull"
    number: int | None = None
    forge_id: str | None = None  # the repository's, which tells a new name from a new repository


class Listed(NamedTuple):
    """This is one of an owner's repositories. `path` is as in its address."""

    path: str
    forge_id: str
    owner_id: str
    is_fork: bool = False
    is_archived: bool = False
    stamp: str = ""  # if there is one, it differs after any change to an item


class Page(NamedTuple):
    """A page is part of a list. Items of the other kind may be among them, and are passed over."""

    items: list[Record]
    next: str | None = None  # the cursor of the rest, which is never ""
    total: int | None = None  # in the whole list, if the reply says
    time: datetime = LONG_AGO  # by the forge's clock
    notice: str | None = None  # why there is no list
    since: datetime = LONG_AGO  # the list so far has every change after this, and leaves out the older ones


class Standing(NamedTuple):
    """A standing says how an item is at this moment. `item` need have no files and no diff."""

    item: Record
    locked: bool
    labels: tuple[str, ...]
    commit: str | None  # a pull request's head
    our_closing: datetime | None  # when it was last closed, if the token's account did that, reopened or not
    live: Live


class Remark(NamedTuple):
    """A remark is a comment as the forge shows it. It is `ours` if the token's account wrote it."""

    id: str
    author: str | None
    text: str
    at: datetime
    ours: bool

    @property
    def is_by_prdup(self) -> bool:
        return self.ours and self.text.startswith(SIGN)

    @property
    def is_by_a_person(self) -> bool:
        """Say whether somebody typed it, which the owner of the token may have."""
        return not (self.is_by_prdup or (self.author or "").endswith("[bot]"))


class Forge(Protocol):
    """A forge is one site, with the user's token. Reading raises if the repository is gone or another."""

    kind: str
    api_url: str
    prunes_refs: bool = False  # whether it deletes the refs of pull requests that have ended

    @property
    def token(self) -> str | None:
        """This is the token in use, which is good for long enough to start a fetch of the clone."""

    def limitation(self) -> str | None:
        """Say what a sync will lack for want of a token, and how to give one."""
        return None

    def repositories(self, owner: str) -> Iterator[Listed]:
        """Yield those of an owner and its subgroups. For an unknown owner, raise with the status 404."""

    def lister(self, repo: Repository, kind: Kind) -> "Lister":
        """Return a lister, without a request."""

    def item(self, repo: Repository, kind: Kind, number: int, *, diff: bool = True) -> Batch:
        """Fetch one item, or say that it is gone."""

    def standings(self, repo: Repository, kind: Kind, numbers: Sequence[int]) -> dict[int, Standing]:
        """Fetch up to MAX_STANDINGS items in as few requests as can be, leaving out those that are gone."""

    def heads(self, repo: Repository, numbers: Sequence[int]) -> dict[int, str]:
        """Return the head commits of these pull requests, if it prunes refs."""
        return {}

    def parent(self, repo: Repository) -> Address | None:
        """Return the repository that this one is a fork of, if it is one."""

    def is_public(self, repo: Repository) -> bool:
        """Say whether somebody with no account may read the repository with that `forge_id`, by any name."""

    def clone_url(self, repo: Repository) -> str: ...

    def require_writer(self) -> None:
        """Raise InputError, with what to do, unless there is a token to write with."""

    def is_maintainer(self, repo: Repository, account: str) -> bool:
        """Say whether the forge lets an account close other people's items."""

    def comments(self, repo: Repository, kind: Kind, number: int) -> list[Remark]:
        """Return everybody's comments on an item, oldest first."""

    def comment_was_deleted(self, repo: Repository, kind: Kind, number: int) -> bool:
        """Say whether the item's history shows that somebody else deleted a comment of that account."""
        return False  # most forges keep no trace of one

    def add_comment(self, repo: Repository, kind: Kind, number: int, text: str) -> None: ...

    def edit_comment(self, repo: Repository, kind: Kind, number: int, comment: str, text: str) -> None: ...

    def delete_comment(self, repo: Repository, kind: Kind, number: int, comment: str) -> None: ...

    def set_label(self, repo: Repository, kind: Kind, number: int, label: str, *, on: bool) -> None:
        """Put a label on an item, creating it if the repository lacks it, or take it off. Others stay."""

    def close_as_duplicate(self, repo: Repository, kind: Kind, number: int, original: int) -> None:
        """Close an item, and name its original where the forge has a field for that. Post no comment."""

    def reopen(self, repo: Repository, kind: Kind, number: int) -> None: ...

    def close(self) -> None: ...


class OwnComment(NamedTuple):
    """This is the one comment that prdup keeps on an item for some purpose. Its text starts with `marker`."""

    forge: Forge
    repo: Repository
    kind: Kind
    number: int
    marker: str

    def copies(self, comments: list[Remark] | None = None) -> list[Remark]:
        """Pick it from the item's comments, which are fetched if they are not given."""
        comments = self.forge.comments(*self._place) if comments is None else comments
        return [one for one in comments if one.ours and one.text.startswith(self.marker)]

    def publish(self, copies: list[Remark], text: str | None) -> None:
        """Leave one comment with the text, or none."""
        if text and not copies:
            self.forge.add_comment(*self._place, text)
            copies = self.copies()  # a run with another store may have posted too
        for extra in copies[1:] if text else copies:
            self.forge.delete_comment(*self._place, extra.id)
        if text and copies and copies[0].text != text:
            self.forge.edit_comment(*self._place, copies[0].id, text)

    @property
    def _place(self) -> tuple[Repository, Kind, int]:
        return self.repo, self.kind, self.number
