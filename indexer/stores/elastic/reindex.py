"""Analyses records whose terms are missing or another version's: for good in a write, privately in a read."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

from indexer.errors import StoreError
from indexer.stores.codec import salvaged
from indexer.stores.elastic.connection import Settings
from indexer.stores.elastic.documents import read_record
from indexer.stores.elastic.entries import ClusterEntries, ConvertedNotes
from indexer.stores.elastic.frequencies import FrequencyTable
from indexer.stores.elastic.indices import VERSION, PullIndex
from indexer.stores.elastic.searcher import Collection, Reader
from indexer.stores.elastic.shard import Alias, Shard, Stats
from indexer.stores.elastic.writing import BATCH, Writer
from indexer.stores.protocol import Marks, Snapshot, Store
from indexer.stores.spool import Spool

Versions = dict[int, int]


def rebuild(old: PullIndex, settings: Settings) -> None:
    """Replace the index while it goes on serving. If another rebuild wins, raise IndexGoneError."""
    new = replace(old, index=f"{settings.index}.pulls-{os.urandom(6).hex()}", version=VERSION)
    indices, copied = old.client.indices, dict[str, Versions]()
    logging.getLogger(__name__).warning("Rebuilding %s for this version of prdup.", settings)
    indices.refresh(index=old.index)  # also fails at once if it has been replaced
    new.create()
    try:
        _copy(old, new, copied)
        # Writers wait from here, so the second pass sees every write that was acknowledged.
        _block(old, old.index, settings)
        _copy(old, new, copied)
        if old.has_notes:
            _block(old, old.metadata.name, settings)
            _convert_notes(old, new)
    except BaseException:  # the blocks stay, because another rebuild may be relying on them
        with suppress(StoreError):
            indices.delete(index=[new.index, new.first_metadata_index], ignore_unavailable=True)
        raise
    _switch(old, new, settings.index)


def _block(old: PullIndex, index: str, settings: Settings) -> None:
    if not old.client.indices.add_block(index=index, block="write")["acknowledged"]:
        raise StoreError(f"Cannot pause the writers of {settings} to finish rebuilding it.")
    old.client.indices.refresh(index=index)


def _convert_notes(old: PullIndex, new: PullIndex) -> None:
    """Fill an index of this rebuild's own, so that a slow rival cannot overwrite what is live."""
    new.create_metadata(alias := f"{new.alias}-metadata")
    for scope, texts in ConvertedNotes(old).current()[1].items():
        ClusterEntries(Alias(new.client, alias)).write(scope, texts)


def _switch(old: PullIndex, new: PullIndex, name: str) -> None:
    indices, made = old.client.indices, [f"{name}.pulls-*"]
    actions = [{"add": {"index": new.index, "alias": name}}, {"remove_index": {"index": old.index}}]
    if old.has_notes:
        made.append(f"{name}.metadata-*")
        actions.append({"add": {"index": new.first_metadata_index, "alias": new.metadata.name}})
        actions.append({"remove_index": {"index": f"{old.metadata.name}-1"}})
    rivals = indices.get_alias(index=made).body.keys() - {old.index, new.index, new.first_metadata_index}
    indices.update_aliases(actions=actions)  # all or nothing, and it fails if `old` is gone, so only one wins
    if rivals:  # they have lost, or were killed
        indices.delete(index=sorted(rivals), ignore_unavailable=True)


def _copy(old: PullIndex, new: PullIndex, copied: dict[str, Versions]) -> None:
    """Bring `new` up to date. `copied` remembers which writes it has."""
    repositories = old.repositories()
    for repo in copied.keys() - repositories.keys():
        new.shard(repo).clear()
    for repo, indexed_at in repositories.items():
        source = old.shard(repo)
        # Until the switch, the only metadata is the old index's.
        table, versions = FrequencyTable(replace(source, name=new.alias)), source.versions()
        if versions != copied.get(repo):
            with _differences(source, copied.get(repo, {}), versions) as (outdated, fresh):
                if outdated:
                    Writer(table, indexed_at).remove(outdated)
                Writer(table, indexed_at).add(fresh, Counter(record.number for record in fresh))
        copied[repo] = versions


@contextmanager
def _differences(source: Shard, then: Versions, now: Versions) -> Iterator[tuple[list[int], Spool]]:
    """Give the numbers that a copy must remove, and the records that it must then add."""
    fresh = [number for number in now if now[number] != then.get(number)]
    found = (
        source.sources(fresh[at : at + BATCH], diffs=True).values() for at in range(0, len(fresh), BATCH)
    )
    with closing(Spool(salvaged(read_record, chain.from_iterable(found)))) as records:
        yield [number for number in then if then[number] != now.get(number)], records


class CopySearcher(Reader):
    """Reads records from the cluster, and terms from a copy that is not made until they are needed."""

    def __init__(self, reading: Collection, stats: Stats, marks: Marks, copy: Callable[[], Snapshot]) -> None:
        super().__init__(reading, stats, marks)
        # Format 1's catalog has no digests, so this revision has its names looked up for each query.
        self._copy, self.catalog_revision = cache(copy), object()

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: getattr(self._copy(), method)(*arguments)


class LocalCopy:
    """Answers searches from a temporary embedded store, which follows the repositories asked for."""

    def __init__(self) -> None:
        self._store: Store | None = None
        self._copied: dict[str, Versions] = {}
        self._copying, self._opened = Lock(), ExitStack()

    def snapshot(self, collection: Collection) -> Snapshot:
        with self._copying:
            if not self._store:
                from indexer.stores.embedded import EmbeddedStore  # most commands on a cluster never need it

                folder = self._opened.enter_context(TemporaryDirectory(prefix="prdup-"))
                self._store = self._opened.enter_context(closing(EmbeddedStore(folder)))
            store, shard, versions = self._store, collection.shard, collection.versions()
            if versions is not (copied := self._copied.get(shard.repo, {})):
                with _differences(shard, copied, versions) as (outdated, fresh):
                    if outdated:
                        store.remove(shard.repo, outdated)
                    store.add(shard.repo, fresh)
                self._copied[shard.repo] = versions
            return store.snapshot(shard.repo)

    def close(self) -> None:
        self._opened.close()
        self._store, self._copied = None, {}
