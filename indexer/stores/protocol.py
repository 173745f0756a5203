"""What every store offers. Repository names arrive in the spelling of `repo_name`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from indexer.analysis.bags import Bags, Floats, Ints
from indexer.analysis.tfidf import Vector
from indexer.model import Changes, Mark, PullRequest, Status

Marks = Mapping[int, Mapping[int, Mark]]  # in both directions


class History(Protocol):
    """One repository, for the length of a query or a scan. Only numbers below `before` are searched."""

    @property
    def repo(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def marks(self) -> Marks: ...

    def pulls(self, numbers: Sequence[int], *, diffs: bool = False) -> dict[int, PullRequest]:
        """Those of the records that exist."""

    def frequencies(self, keys: Ints) -> Ints:
        """How many pull requests hold each of the ascending keys, exactly."""

    def nearest_text(self, pull: PullRequest, query: Vector, limit: int, before: int) -> tuple[Ints, Floats]:
        """Numbers and their exact cosines as [row, one of TEXT_FIELDS], in any order.

        `query` holds terms of `pull` from those fields alone. The answer includes the `limit` best by
        the sum, ties going to the lower number. It may hold more.
        """

    def candidates(self, query: Vector, limit: int, before: int) -> tuple[Bags, Floats]:
        """About `limit` rows with the highest sum of cosines, and their inverse norms as [row, field].

        `query` holds at most 500 keys, none from TEXT_FIELDS. Norms may lag a few percent of growth.
        """

    def rows(self, numbers: Sequence[int]) -> tuple[Bags, Floats]:
        """The same, for those of the given pull requests that exist, in any order."""


class Store(Protocol):
    """Safe to share between threads. Reading a repository that it lacks raises UnknownRepositoryError."""

    def repositories(self) -> list[str]: ...

    def status(self, repo: str) -> Status:
        """With the counts of pulls, open ones and diffs, and when `add` last ran."""

    def history(self, repo: str) -> History:
        """Sees every write that has finished, from any process."""

    def records(self, repo: str, *, diffs: bool = True, only_open: bool = False) -> Iterator[PullRequest]:
        """By ascending number, in bounded memory."""

    def add(self, repo: str, pulls: Iterable[PullRequest]) -> Changes:
        """Store each one through `combine`, and its marks as notes, creating the repository if need be.

        If iterating raises, nothing changes.
        """

    def remove(self, repo: str, numbers: Sequence[int]) -> int:
        """Forget pull requests, and say how many there were."""

    def drop(self, repo: str) -> None:
        """Forget a repository and its notes."""

    def notes(self, scope: str, prefix: str) -> dict[str, str]:
        """Small named values, such as marks. `scope` is a repository, or "" for the whole store."""

    def set_note(self, scope: str, name: str, value: str | None) -> None:
        """None deletes it."""

    def close(self) -> None: ...
