"""Adds and removes documents. Each is written only if nobody has changed it since it was read."""

import os
import pickle
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from tempfile import TemporaryFile
from typing import NamedTuple

import msgspec
import numpy as np

from indexer.analysis.bags import Bags, count_terms, join
from indexer.analysis.batches import count_batches
from indexer.errors import StoreError
from indexer.model import Changes, Mark, Record
from indexer.stores.codec import detach_marks, update
from indexer.stores.elastic.documents import WHOLE_BAG, read_bags, read_record, record_fields, term_fields
from indexer.stores.elastic.frequencies import Counts, Frequencies, FrequencyCache, count, digests, total
from indexer.stores.elastic.shard import write_guard
from indexer.stores.elastic.transport import Json, TransientError, describe, until_deadline

BATCH = 500
IN_FLIGHT = 2

_decode = msgspec.json.Decoder(Record).decode


class Spool:
    """Holds an input on disk, so that nothing is sent until all of it has been read without error."""

    def __init__(self, database: sqlite3.Connection, pulls: Iterable[Record]) -> None:
        self.marks: list[Mark] = []
        self._database = database
        database.execute("CREATE TABLE pulls (number INTEGER, record BLOB)")
        database.executemany("INSERT INTO pulls VALUES (?, ?)", map(self._row, pulls))
        database.execute("CREATE INDEX by_number ON pulls (number)")

    def numbers(self) -> list[int]:
        return [n for (n,) in self._database.execute("SELECT DISTINCT number FROM pulls ORDER BY number")]

    def versions(self, number: int) -> list[Record]:
        """Return the records of one number in the order that they arrived."""
        found = self._database.execute("SELECT record FROM pulls WHERE number = ? ORDER BY rowid", [number])
        return [_decode(record) for (record,) in found]

    def _row(self, pull: Record) -> tuple[int, bytes]:
        pull, marks = detach_marks(pull)
        self.marks += marks
        return pull.number, msgspec.json.encode(pull)


@contextmanager
def spooled(pulls: Iterable[Record]) -> Iterator[Spool]:
    try:
        with closing(sqlite3.connect("")) as database:  # a temporary file that even a kill does not leave
            yield Spool(database, pulls)
    except sqlite3.Error as error:
        raise StoreError(f"Cannot hold the input in a temporary file: {error}") from error


class _Write(NamedTuple):
    outcomes: list[str]  # the fields of `Changes` that count it
    guard: Json  # the part of the action that fails it if another writer came between
    source: Json  # all but what depends on frequencies


class Writer:
    """Carries out one `add` or `remove`. When that returns, every search sees it."""

    def __init__(self, cache: FrequencyCache, indexed_at: float | None = None) -> None:
        self._cache, self._shard, self._indexed_at = cache, cache.shard, indexed_at
        self._name = os.urandom(8).hex()
        self._outcomes: Counter[str] = Counter()
        self._rejected: list[str] = []
        self._normed: set[int] = set()  # the numbers whose norms fit the frequencies in the cache

    def add(self, spool: Spool) -> Changes:
        stats, numbers = self._shard.stats(), spool.numbers()
        if stats.indexed_at is None:
            self._publish()  # so that a killed first load is listed, and can be removed
        self._cache.at(stats)

        def write_the_rest() -> None:
            numbers[:] = self._write(numbers, spool.versions)
            if numbers:
                raise TransientError(f"Other writers keep changing {self._shard.repo}#{numbers[0]}.")

        until_deadline(write_the_rest)
        self._maintain()
        if self._rejected:
            summary = f"The cluster rejected {len(self._rejected):,} writes to {self._shard.repo}"
            raise StoreError("\n".join([f"{summary} and took the rest:", *self._rejected]))
        return Changes(**self._outcomes)

    def remove(self, numbers: Sequence[int]) -> int:
        self._publish()
        before = self._cache.at(self._shard.stats())
        bags, _ = read_bags(self._shard.rows(numbers), WHOLE_BAG)
        self._shard.delete(bags.numbers.tolist())
        self._cache.at(self._shard.stats(), before.plus(-count(bags), len(bags)))
        self._maintain(save=bool(len(bags)))  # a deleted document cannot correct the snapshot
        return len(bags)

    def _maintain(self, *, save: bool = False) -> None:
        """Save a snapshot and renew the stored norms, if either is due."""
        now = self._cache.latest
        lag = now.lag if now.stale_norms else 0
        if lag and len(self._normed) < now.size:
            if save or now.snapshot_due:  # so that readers are quick while the norms are rewritten
                self._cache.save(renewed=0)
            self._write(sorted(self._shard.versions().keys() - self._normed), lambda number: [])
        if save or now.snapshot_due or lag:
            self._cache.save(renewed=lag)

    def _write(self, numbers: Sequence[int], versions: Callable[[int], list[Record]]) -> list[int]:
        """Write documents, or with no versions their norms, and return the numbers that met a conflict."""
        before, sizes, changed = self._cache.latest, [], set[int]()
        # Norms depend on the whole write, so its batches wait on disk until all have been counted.
        try:
            with TemporaryFile() as file:

                def changes() -> Iterator[Counts]:
                    for writes, bags, stored in self._plan(numbers, versions, before):
                        yield _stamp(writes, bags, stored, before.generation, changed)
                        pickle.dump((writes, bags), file)
                        sizes.append(len(writes))

                after = before.plus(total(changes()), len(changed))
                file.seek(0)
                conflicts = self._send((pickle.load(file) for _ in sizes), after)
        except OSError as error:
            raise StoreError(f"Cannot hold the input in a temporary file: {error}") from error
        self._publish()
        self._normed = changed if self._cache.at(self._shard.stats(), after) is after else set()
        return conflicts

    def _plan(
        self, numbers: Sequence[int], versions: Callable[[int], list[Record]], before: Frequencies
    ) -> Iterator[tuple[list[_Write], Bags, list[Json]]]:
        """Yield batches of writes, each with its term counts and the sources that it replaces."""
        waiting: deque[tuple[list[_Write], list[Json]]] = deque()

        def combined() -> Iterator[list[Record]]:
            for start in range(0, len(numbers), BATCH):
                some, pulls, writes, sources = numbers[start : start + BATCH], [], [], []
                # In an empty repository, a conflict will tell of any document that is there after all.
                found = self._shard.get(some) if before.size else [None] * len(some)
                for number, document in zip(some, found, strict=True):
                    pull = stored = read_record(document["_source"]) if document else None
                    outcomes = []
                    for arriving in versions(number):
                        pull, outcome = update(pull, arriving)
                        outcomes.append(outcome)
                    if pull is None or (outcomes and pull == stored):
                        self._outcomes.update(outcomes)
                        continue
                    pulls.append(pull)
                    source = record_fields(pull) | {"number": number, "writer": self._name}
                    writes.append(_Write(outcomes, write_guard(document), source))
                    sources.append(document["_source"] if document else {})
                if pulls:
                    waiting.append((writes, sources))
                    yield pulls

        for bags in count_batches(combined()):
            writes, sources = waiting.popleft()
            yield writes, bags, sources

    def _send(self, batches: Iterable[tuple[list[_Write], Bags]], frequencies: Frequencies) -> list[int]:
        """Encode each batch while the server indexes the last ones, and return the numbers in conflict."""
        conflicts: list[int] = []
        sent: deque[tuple[list[_Write], Future[list[Json]]]] = deque()
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            for writes, bags in batches:
                rows = term_fields(self._shard.repo, bags, frequencies.inverse_norms(bags))
                actions = [
                    self._shard.action(write.source["number"], "pull", write.source | row) | write.guard
                    for write, row in zip(writes, rows, strict=True)
                ]
                if len(sent) == IN_FLIGHT:
                    conflicts += self._settle(*sent.popleft())
                sent.append((writes, pool.submit(self._shard.bulk, actions)))
            return conflicts + [number for waiting in sent for number in self._settle(*waiting)]

    def _settle(self, writes: list[_Write], reply: Future[list[Json]]) -> list[int]:
        failed = {int(item["_id"].rpartition("/")[2]): item for item in reply.result()}
        invalid = [(number, item["error"]) for number, item in failed.items() if item["status"] == 400]
        self._rejected += [f"  #{number}: 400 {describe(error)}" for number, error in invalid]
        clashes = [number for number, item in failed.items() if item["status"] == 409]
        for number, found in zip(clashes, self._shard.get(clashes, source_includes="writer"), strict=True):
            # A request that was sent again, after its node died, conflicts with itself.
            if found and found["_source"]["writer"] == self._name:
                del failed[number]
        for write in writes:
            if write.source["number"] not in failed:
                self._outcomes.update(write.outcomes)
        return [number for number in clashes if number in failed]

    def _publish(self) -> None:
        """List the repository, and make the writes so far visible on every copy of the shard."""
        listing = {"indexed_at": int(self._indexed_at or time.time())}
        self._shard.write([self._shard.action("repo", "repo", listing)], refresh=True)


def _stamp(
    writes: list[_Write], bags: Bags, stored: list[Json], generation: int, changed: set[int]
) -> Counts:
    """Make each document say how it differs from the snapshot, and return the change in frequencies.

    The numbers of the documents that gain or lose keys are added to `changed`.
    """
    rows, replaced = [], []
    for row, (write, old, digest) in enumerate(zip(writes, stored, digests(bags), strict=True)):
        recent = old.get("generation", -1) >= generation  # then it already says what the snapshot counted
        counted = old.get("counted") if recent else None
        write.source.update(digest=digest, generation=old.get("generation"), counted=counted)
        if digest == old.get("digest"):
            continue
        rows.append(row)
        changed.add(write.source["number"])
        if old:
            replaced.append(count_terms([read_record(old)]))
        if not recent:
            write.source.update(generation=generation, counted=replaced[-1].keys.tobytes() if old else None)
    new = bags if len(rows) == len(bags) else bags.take(np.array(rows, int))
    return total([count(new), -count(join(replaced))]) if replaced else count(new)
