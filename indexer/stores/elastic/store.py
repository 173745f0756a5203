"""Implements the Store protocol over a cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from os import PathLike
from threading import Lock

from indexer.errors import StoreError, UnknownRepositoryError
from indexer.model import Changes, PullRequest, Status
from indexer.stores.elastic import indices
from indexer.stores.elastic.connection import read_settings
from indexer.stores.elastic.frequencies import FrequencyCache
from indexer.stores.elastic.indices import PullIndex
from indexer.stores.elastic.notes import Notes
from indexer.stores.elastic.reindex import LocalCopy, rebuild
from indexer.stores.elastic.searcher import Searcher
from indexer.stores.elastic.shard import Stats
from indexer.stores.elastic.transport import IndexGoneError, T, connect
from indexer.stores.elastic.writing import Writer, spooled
from indexer.stores.protocol import History

CACHED_REPOSITORIES = 64
_OLDER = "An older prdup wrote %s, so searches are slower until `prdup index` upgrades it."


class ElasticStore:
    """`url` is https://[USER:PASSWORD@]HOST[:PORT][/INDEX], or several with commas between.

    Each keyword falls back on the variable PRDUP_STORE_<KEYWORD>. `shards` and `replicas` apply when the
    first write creates the index.
    """

    def __init__(
        self,
        url: str,
        *,
        user: str | None = None,
        password: str | None = None,
        api_key: str | None = None,
        ca_file: str | PathLike[str] | None = None,
        shards: int | None = None,
        replicas: int | None = None,
    ) -> None:
        self._settings = read_settings(
            url,
            user=user,
            password=password,
            api_key=api_key,
            ca_file=ca_file,
            shards=shards,
            replicas=replicas,
        )
        self._client = connect(self._settings)
        self._notes = Notes(self._client, indices.notes_alias(self._settings.index))
        self._index: PullIndex | None = None
        self._upgrading = Lock()
        self._frequencies = lru_cache(CACHED_REPOSITORIES)(FrequencyCache)
        self._local_copy = LocalCopy()
        self._warn_once = lru_cache(logging.getLogger(__name__).warning)

    def __repr__(self) -> str:
        return f"ElasticStore({str(self._settings)!r})"

    def repositories(self) -> list[str]:
        return self._on_index(lambda index: list(index.repositories()) if index else [])

    def status(self, repo: str) -> Status:
        index, stats = self._known(repo)
        counts = {name: {"filter": {"term": {name: True}}} for name in ("open", "has_diff")}
        found = index.shard(repo).aggregate(counts)
        return Status(
            repo=repo,
            pulls=stats.size,
            open=found["open"]["doc_count"],
            diffs=found["has_diff"]["doc_count"],
            indexed_at=datetime.fromtimestamp(stats.indexed_at or 0, UTC),
        )

    def history(self, repo: str) -> History:
        index, stats = self._known(repo)
        marks = self._notes.marks(repo, stats.marks)
        if index.version != indices.VERSION:
            return self._local_copy.history(index.shard(repo), marks)
        return Searcher(self._frequencies(index.shard(repo)).at(stats), marks)

    def records(self, repo: str, *, diffs: bool = True, only_open: bool = False) -> Iterator[PullRequest]:
        return self._known(repo)[0].shard(repo).records(diffs=diffs, only_open=only_open)

    def add(self, repo: str, pulls: Iterable[PullRequest]) -> Changes:
        self._on_index(lambda index: None)  # a wrong address or password shows before the input is read
        with spooled(pulls) as spool:
            changes = self._on_index(lambda index: self._writer(repo).add(spool))
            self._notes.write(repo, spool.marks)
        return changes

    def remove(self, repo: str, numbers: Sequence[int]) -> int:
        indexed_at = self._known(repo)[1].indexed_at
        return self._on_index(lambda index: self._writer(repo, indexed_at).remove(numbers))

    def drop(self, repo: str) -> None:
        shard = self._known(repo)[0].shard(repo)
        self._notes.write(repo, dict.fromkeys(self.notes(repo, "")))
        shard.clear()
        self._frequencies.cache_clear()

    def notes(self, scope: str, prefix: str) -> dict[str, str]:
        with suppress(IndexGoneError):
            return self._notes.read(scope, prefix)
        return {}

    def set_note(self, scope: str, name: str, value: str | None) -> None:
        self._on_index(lambda index: index or indices.ensure(self._client, self._settings))
        self._notes.write(scope, {name: value})

    def close(self) -> None:
        self._frequencies.cache_clear()
        self._local_copy.close()
        self._client.close()

    def _known(self, repo: str) -> tuple[PullIndex, Stats]:
        index, stats = self._on_index(lambda index: (index, index and index.shard(repo).stats()))
        if not (index and stats and stats.indexed_at is not None):
            raise UnknownRepositoryError(repo)
        if index.is_older:
            self._warn_once(_OLDER, str(self._settings))
        return index, stats

    def _writer(self, repo: str, indexed_at: float | None = None) -> Writer:
        """Creates or upgrades the index first, if need be."""
        with self._upgrading:
            index = self._index or indices.ensure(self._client, self._settings)
            while index.is_older:
                with suppress(IndexGoneError):  # another process has finished first
                    rebuild(index, self._settings)
                index = indices.ensure(self._client, self._settings)
            self._index = index
        if index.version != indices.VERSION:
            raise StoreError(
                f"Another build of prdup, with other analysis at the same revision, wrote {self._settings}. "
                "This one can only read it. Index with that build or a later release."
            )
        return Writer(self._frequencies(index.shard(repo)), indexed_at)

    def _on_index(self, work: Callable[[PullIndex | None], T]) -> T:
        """Does `work` on the current index, and looks that up again if a rebuild has replaced it."""
        if self._index:
            with suppress(IndexGoneError):
                return work(self._index)
        self._index = index = indices.current(self._client, self._settings)
        return work(index)
