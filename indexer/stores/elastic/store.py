"""Implements the Store protocol over a cluster."""

import logging
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from os import PathLike
from threading import Lock

from indexer.errors import StoreError, UnknownRepositoryError
from indexer.metadata import Metadata
from indexer.model import Changes, Mark, Record, Status
from indexer.stores.codec import decisions
from indexer.stores.elastic import indices
from indexer.stores.elastic.connection import read_settings
from indexer.stores.elastic.entries import ClusterEntries, ConvertedNotes, revision_of
from indexer.stores.elastic.indices import PullIndex
from indexer.stores.elastic.reindex import CopySearcher, LocalCopy, rebuild
from indexer.stores.elastic.searcher import Collection, Searcher
from indexer.stores.elastic.shard import Stats
from indexer.stores.elastic.transport import IndexGoneError, T, connect
from indexer.stores.elastic.writing import Writer
from indexer.stores.protocol import Snapshot

CACHED_COLLECTIONS = 64
# Inside `loading`, these are the collections whose upkeep has been put off.
_put_off = ContextVar[set[str] | None]("put_off", default=None)
_OLDER = "An older prdup wrote %s, so searches are slower until `prdup index` upgrades it."
_BARE = "A first sync or a `_reindex` left terms out of %s, so searches are slower until `prdup index` ends."


class ElasticStore:
    """This store is on a cluster. Each keyword falls back on the variable PRDUP_STORE_<KEYWORD>.

    Args:
        url: https://[USER:PASSWORD@]HOST[:PORT][/INDEX], or several with commas between.
        user: The user to sign in as.
        password: That user's password.
        api_key: An encoded API key, in place of those two.
        ca_file: The certificate of a private authority.
        shards: How many the index has, if the first write creates it.
        replicas: How many copies of each shard it then has.
    """

    directory = None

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
        self._settings = read_settings(url, user, password, api_key, ca_file, shards, replicas)
        self._client = connect(self._settings)
        self._converted_notes: ConvertedNotes | None = None
        self._index: PullIndex | None = None
        self._upgrading = Lock()
        self._collection = lru_cache(CACHED_COLLECTIONS)(Collection)
        self._local_copy = LocalCopy()
        self._warn_once = lru_cache(logging.getLogger(__name__).warning)

    def __repr__(self) -> str:
        return f"ElasticStore({str(self._settings)!r})"

    def status(self, collection: str) -> Status:
        index, stats = self._known(collection)
        is_open, has_diff = {"term": {"open": True}}, {"term": {"has_diff": True}}
        unknown = {"bool": {"filter": [is_open, {"term": {"open": False}}]}}
        filters = {"open": is_open, "unknown": unknown, "diffs": has_diff}
        found = index.shard(collection).aggregate({name: {"filter": one} for name, one in filters.items()})
        counts = {name: found[name]["doc_count"] for name in filters}
        return Status(repo=collection, pulls=stats.size, indexed_at=stats.indexed_at, **counts)

    def snapshot(self, collection: str) -> Snapshot:
        index, stats = self._known(collection)
        cached = self._collection(index.shard(collection))
        revision, marks = cached.marks
        if revision != stats.marks:
            made = self.metadata(collection).list(Mark)
            cached.marks = _, marks = revision_of(made.values()), decisions(made)
        if index.version == indices.VERSION and stats.searchable:
            return Searcher(cached, stats, marks)

        def copy() -> Snapshot:
            if index.version == indices.VERSION:
                self._warn_once(_BARE, str(self._settings))
            return self._local_copy.snapshot(cached)

        return CopySearcher(cached, stats, marks, copy)

    def records(self, collection: str, *, diffs: bool = True, only_open: bool = False) -> Iterator[Record]:
        return self._known(collection)[0].shard(collection).records(diffs=diffs, only_open=only_open)

    def add(self, collection: str, records: Iterable[Record]) -> Changes:
        self._on_index(lambda index: None)  # a wrong address or password shows before the input is read
        numbers = Counter(record.number for record in records)
        return self._on_index(lambda index: self._writer(collection).add(records, numbers))

    def awaits_rebuild(self) -> bool:
        return self._on_index(lambda index: bool(index and index.is_older))

    @contextmanager
    def loading(self) -> Iterator[None]:
        outside = _put_off.set(collections := set[str]())
        try:
            yield
        finally:
            _put_off.reset(outside)
        for collection in collections:
            with suppress(UnknownRepositoryError):
                self.remove(collection, [])  # a write that does nothing but the upkeep

    def remove(self, collection: str, numbers: Sequence[int]) -> int:
        indexed_at = self._known(collection)[1].indexed_at.timestamp()
        return self._on_index(lambda index: self._writer(collection, indexed_at).remove(numbers))

    def drop(self, collection: str) -> None:
        self.write(collection, dict.fromkeys(self.starting_with(collection, "")))
        self._on_index(lambda index: index.shard(collection).clear() if index else None)
        self._collection.cache_clear()

    def kept(self, collection: str) -> bytes | None:
        shard = self._known(collection)[0].shard(collection)
        found = shard.get([name := shard.id("kept")])
        return b64decode(found[name]["_source"]["kept"]) if found else None

    def keep(self, collection: str, data: bytes) -> None:
        """This is sent once and its outcome ignored, since the user may not write or the index be closed."""
        with suppress(StoreError):
            index, _ = self._known(collection)
            if index.version != indices.VERSION:  # a reader leaves another version's index as it is
                return
            shard = index.shard(collection)
            action = shard.action("kept", "kept", {"kept": b64encode(data).decode()})
            operations = [{"index": {"_id": action["_id"], "routing": collection}}, action["_source"]]
            self._client.bulk(index=shard.name, operations=operations, require_alias=True, timeout="1s")

    def metadata(self, scope: str) -> Metadata:
        return Metadata(self, scope)

    # These four are the Entries protocol. Reading takes format 1 as it is, and writing migrates it.

    def get(self, scope: str, name: str) -> str | None:
        return self._on_index(lambda index: self._entries(index).get(scope, name) if index else None)

    def starting_with(self, scope: str, prefix: str) -> dict[str, str]:
        return self._on_index(
            lambda index: self._entries(index).starting_with(scope, prefix) if index else {}
        )

    def write(self, scope: str, texts: Mapping[str, str | None]) -> None:
        self._writable_entries().write(scope, texts)

    def swap(self, scope: str, name: str, expected: str | None, text: str | None) -> bool:
        return self._writable_entries().swap(scope, name, expected, text)

    def close(self) -> None:
        self._collection.cache_clear()
        self._local_copy.close()
        self._client.close()

    def _known(self, collection: str) -> tuple[PullIndex, Stats]:
        index, stats = self._on_index(lambda index: (index, index and index.shard(collection).stats()))
        if not (index and stats and stats.listed):
            raise UnknownRepositoryError(collection)
        if index.is_older:
            self._warn_once(_OLDER, str(self._settings))
        return index, stats

    def _entries(self, index: PullIndex) -> ClusterEntries | ConvertedNotes:
        if not index.has_notes:
            return ClusterEntries(index.metadata)
        self._converted_notes = self._converted_notes or ConvertedNotes(index)
        return self._converted_notes

    def _writable_entries(self) -> ClusterEntries:
        return ClusterEntries(self._upgraded(lambda index: index.has_notes).metadata)

    def _upgraded(self, too_old: Callable[[PullIndex], bool]) -> PullIndex:
        """Return the index for a write, having created or rebuilt it if need be."""
        with self._upgrading:
            index = self._index or indices.ensure(self._client, self._settings)
            while too_old(index):
                try:
                    rebuild(index, self._settings)
                except IndexGoneError:
                    if indices.ensure(self._client, self._settings).index == index.index:
                        raise  # it was not another process that finished first
                index = indices.ensure(self._client, self._settings)
            self._index = index
            return index

    def _writer(self, collection: str, indexed_at: float | None = None) -> Writer:
        index = self._upgraded(lambda index: index.is_older)
        if index.version != indices.VERSION:
            raise StoreError(
                f"Another build of prdup, with other analysis at the same revision, wrote {self._settings}. "
                "This one can only read it. Index with that build or a later release."
            )
        return Writer(self._collection(index.shard(collection)).table, indexed_at, _put_off.get())

    def _on_index(self, work: Callable[[PullIndex | None], T]) -> T:
        """Do `work` on the current index, and look that up again if a rebuild has replaced it."""
        if self._index:
            with suppress(IndexGoneError):
                return work(self._index)
        self._index = index = indices.current(self._client, self._settings)
        return work(index)
