"""Defines what every store offers. A store knows collections by their keys, and no repository's name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import cached_property
from typing import Protocol

from indexer.analysis.bags import Bags, Floats, Ints
from indexer.analysis.tfidf import Vector
from indexer.errors import NotIndexedError
from indexer.metadata import Metadata
from indexer.model import Changes, Decision, Kind, PullRequest, Record, Repository, Status

Marks = Mapping[int, Mapping[int, Decision]]  # in both directions


class Snapshot(Protocol):
    """A snapshot shows one collection to a query or a scan. Only numbers below `before` are searched."""

    @property
    def catalog_revision(self) -> object:
        """Return a hashable value that differs after any write to the catalog, and is never None."""

    @property
    def size(self) -> int: ...

    @property
    def indexed_at(self) -> datetime:
        """Return when `add` last ran."""

    @property
    def marks(self) -> Marks: ...

    def pulls(self, numbers: Sequence[int], *, diffs: bool = False) -> dict[int, Record]:
        """Return those of the records that exist."""

    def expect(self, numbers: Sequence[int]) -> None:
        """Hint that these records will be read after the next ones, so that one request can bring all."""

    def versions(self) -> Mapping[int, int]:
        """Return for each record a value that differs after any change to it or to its diff."""

    def frequencies(self, keys: Ints) -> Ints:
        """Count how many pull requests hold each of the ascending keys, exactly."""

    def nearest_text(self, pull: PullRequest, query: Vector, limit: int, before: int) -> tuple[Ints, Floats]:
        """Return numbers and their exact cosines as [row, one of TEXT_FIELDS], in any order.

        `query` holds terms of `pull` from those fields alone. The answer includes the `limit` best by
        the sum, ties going to the lower number. It may hold more.
        """

    def candidates(self, query: Vector, limit: int, before: int) -> tuple[Bags, Floats]:
        """Return about `limit` rows with the highest sum of cosines, and their inverse norms as [row, field].

        `query` holds at most 500 keys, none from TEXT_FIELDS. Norms may lag a few percent of growth.
        """

    def rows(self, numbers: Sequence[int]) -> tuple[Bags, Floats]:
        """Return the rows and inverse norms of those of the given numbers that exist, in any order."""


class Store(Protocol):
    """Threads may share a store. Reading a collection that it lacks raises UnknownRepositoryError."""

    @property
    def directory(self) -> str | None:
        """Return where another process can open it at next to no cost, if one can."""

    def status(self, collection: str) -> Status:
        """Count the records, the open ones and the diffs, and say when `add` last ran."""

    def snapshot(self, collection: str) -> Snapshot:
        """Open a collection for searching. It shows every write that has finished, from any process."""

    def records(self, collection: str, *, diffs: bool = True, only_open: bool = False) -> Iterator[Record]:
        """Yield the records by ascending number, in bounded memory."""

    def add(self, collection: str, records: Iterable[Record]) -> Changes:
        """Store each record through `combine`. A new collection is created.

        `records` may be iterated again, as a list or a Spool can. The first pass may wait for input, so no
        lock is held and nothing is stored until it has ended. If it raises, nothing changes.
        """

    def awaits_rebuild(self) -> bool:
        """Say whether the next write would rebuild a store that others share, which no query may start."""

    def loading(self) -> AbstractContextManager[None]:
        """Say that this thread will write many times, so that upkeep can wait until it has finished."""

    def remove(self, collection: str, numbers: Sequence[int]) -> int:
        """Forget records, and say how many there were."""

    def drop(self, collection: str) -> None:
        """Forget a collection and its metadata, or whatever is left of them."""

    def kept(self, collection: str) -> bytes | None:
        """Return what `keep` last stored for a collection, if it is still there."""

    def keep(self, collection: str, data: bytes) -> None:
        """Store derived data that goes with a collection. If that cannot be done at once, do nothing."""

    def metadata(self, scope: str) -> Metadata:
        """Return the typed values of a scope, without reading any yet."""

    def close(self) -> None: ...


class History:
    """A history is what the ranking reads: a repository, and a snapshot of its items of one kind."""

    def __init__(
        self, store: Store, repo: Repository, kind: Kind = "pull", snapshot: Snapshot | None = None
    ) -> None:
        self.repo, self.kind, self.collection = repo, kind, repo.collection(kind)
        self.store, self.snapshot = store, (snapshot := snapshot or store.snapshot(self.collection))
        self.pulls, self.rows, self.frequencies = snapshot.pulls, snapshot.rows, snapshot.frequencies
        self.nearest_text, self.candidates = snapshot.nearest_text, snapshot.candidates
        self.marks = snapshot.marks

    @property
    def size(self) -> int:
        return self.snapshot.size

    @cached_property
    def counterpart(self) -> "History | None":
        """This is the history of the repository's other kind of item, if that is indexed."""
        with suppress(NotIndexedError):
            return History(self.store, self.repo, "issue" if self.kind == "pull" else "pull")
        return None
