"""Copies the records into an index of today's version, while the old one goes on serving."""

import logging
import os
from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from indexer.analysis.bags import Ints
from indexer.errors import StoreError
from indexer.model import PullRequest
from indexer.stores.elastic import records
from indexer.stores.elastic.documents import PAGE, Documents
from indexer.stores.elastic.frequencies import Frequencies
from indexer.stores.elastic.layout import Generation, notes_alias
from indexer.stores.elastic.planning import BATCH, Edit
from indexer.stores.elastic.settings import Settings
from indexer.stores.elastic.writing import Writer


def rebuild(old: Generation, version: dict[str, object], settings: Settings) -> None:
    """Raises IndexGoneError if another process finishes first."""
    new = replace(old, index=f"{settings.index}.pulls-{os.urandom(6).hex()}", version=version)
    indices, copied = old.client.indices, dict[str, Ints]()
    logging.getLogger(__name__).warning("Rebuilding %s for this version of prdup.", settings)
    new.create()
    try:
        _copy(old, new, copied, notes_alias(settings))
        # Writers wait from here, so the second pass sees every write that was acknowledged.
        if not indices.add_block(index=old.index, block="write")["acknowledged"]:
            raise StoreError(f"Cannot pause the writers of {settings} to finish rebuilding it.")
        indices.refresh(index=old.index)
        _copy(old, new, copied, notes_alias(settings))
    except BaseException:  # the block stays, because another rebuild may be relying on it
        with suppress(StoreError):
            indices.delete(index=new.index)
        raise
    _switch(old, new, settings.index)


def _switch(old: Generation, new: Generation, name: str) -> None:
    indices = old.client.indices
    rivals = indices.get_alias(index=f"{name}.pulls-*").body.keys() - {old.index, new.index}
    # All or nothing, and it fails if `old` is gone, so only one rebuild wins.
    indices.update_aliases(
        actions=[{"add": {"index": new.index, "alias": name}}, {"remove_index": {"index": old.index}}]
    )
    if rivals:  # they have lost, or were killed
        indices.delete(index=sorted(rivals), ignore_unavailable=True)


def _copy(old: Generation, new: Generation, copied: dict[str, Ints], notes_index: str) -> None:
    """Bring `new` up to date. `copied` remembers which writes it has."""
    repositories = old.repositories()
    for repo in copied.keys() - repositories.keys():
        new.documents(repo).clear()
    for repo, indexed_at in repositories.items():
        source = old.documents(repo)
        writes = _writes(source)
        numbers = np.unique(np.setxor1d(writes, copied.get(repo, writes[:0])) >> 32).tolist()
        if numbers or repo not in copied:
            writer = Writer(Frequencies(new.documents(repo)), notes_index)
            writer.run(numbers, _copying(source, numbers), indexed_at=indexed_at)
        copied[repo] = writes


def _copying(source: Documents, numbers: list[int]) -> Edit:
    @lru_cache(1)
    def batch(start: int) -> dict[int, PullRequest]:
        return records.some(source, numbers[start : start + BATCH], diffs=True, realtime=True)

    def edit(number: int, stored: PullRequest | None) -> tuple[PullRequest | None, list[str]]:
        pull = batch(bisect_left(numbers, number) // BATCH * BATCH).get(number)
        return pull, [] if pull == stored else ["copied"]

    return edit


def _writes(documents: Documents) -> Ints:
    """Each record's number in the high half, and its sequence number in the low."""
    pages = documents.pull_pages(_source=False, seq_no_primary_term=True, size=10 * PAGE)
    return np.fromiter((hit["sort"][0] << 32 | hit["_seq_no"] % 2**32 for page in pages for hit in page), int)
