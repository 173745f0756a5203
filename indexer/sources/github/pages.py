"""What the two APIs have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

from indexer.errors import InputError
from indexer.model import PullRequest
from indexer.sources.github.client import Client
from indexer.sources.github.failures import GitHubError

Order = Literal["created", "updated"]


class Page(NamedTuple):
    pulls: list[PullRequest]
    next: str | None
    total: int | None
    time: datetime | None


class Lister(Protocol):
    api: str
    size: int

    def page(self, order: Order, cursor: str, *, only_one: bool = False) -> Page:
        """The cursor "" is the start. By "updated", the latest change comes first."""


class RenamedError(GitHubError):
    def __init__(self, old: str, new: str) -> None:
        super().__init__(f"{old} is now {new}. Run `prdup index {old}` to move its history.", 301)
        self.new = new


@contextmanager
def understood(client: Client) -> Iterator[None]:
    """For reading a reply, which may have any shape if the URL is not GitHub's."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise client.not_github() from error
    except InputError as error:
        raise GitHubError(f"{client.host.name} sent a record that cannot be read: {error}") from error
