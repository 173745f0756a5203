"""Adds and removes documents. Each is written only if nobody has changed it since it was read."""

import pickle
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np

from indexer.analysis.bags import Bags, count_terms
from indexer.analysis.batches import count_batches
from indexer.errors import StoreError
from indexer.model import Changes, Record
from indexer.stores.codec import salvaged, update
from indexer.stores.elastic.documents import digests, read_bags, read_record, record_fields, term_fields
from indexer.stores.elastic.frequencies import MAX_LAG, Counts, Frequencies, FrequencyTable, count, total
from indexer.stores.elastic.shard import write_guard
from indexer.stores.elastic.transport import Json, TransientError, describe, until_deadline

BATCH = 500
IN_FLIGHT = 2

Arrivals = Iterator[tuple[int, list[Record]]]  # each number once, with its records in the input's order


class _Write(NamedTuple):
    outcomes: list[str]  # the fields of `Changes` that count it
    action: Json  # all but what depends on frequencies


_Batch = tuple[list[_Write], list[Record], list[Json | None]]  # with the records, and the documents replaced


class Writer:
    """Carries out one `add` or `remove`. When that returns, every search sees it.

    Given `put_off`, it leaves the other norms for later, and enters the collection there if they are due.
    A new collection then gets bare records, without terms, since each must be written again for its norms.
    """

    def __init__(
        self, table: FrequencyTable, indexed_at: float | None, put_off: set[str] | None = None
    ) -> None:
        self._table, self._shard, self._put_off, stats = table, table.shard, put_off, table.shard.stats()
        self._indexed_at, self._outcomes = indexed_at, Counter[str]()
        self._rejected, self._written, self._empty = list[str](), set[int](), not stats.size
        if not stats.listed:
            self._shard.write([self._listing()])  # so that a killed first load is listed, and can be removed
        self._bare = not stats.searchable or (put_off is not None and self._empty)
        self._frequencies = Frequencies(stats.generation, recounted=True) if self._bare else table.at(stats)

    def add(self, records: Iterable[Record], numbers: Counter[int]) -> Changes:
        """Store records, which a conflict makes it read again. `numbers` says how many have each number."""

        def write_the_rest() -> None:
            nonlocal numbers
            if numbers := Counter({n: numbers[n] for n in self._write(_arrivals(records, numbers))}):
                self._empty = False
                raise TransientError(f"Other writers keep changing item {min(numbers)}.")

        until_deadline(write_the_rest)
        self._renew_norms()
        if self._rejected:
            summary = f"The cluster rejected {len(self._rejected):,} writes and took the rest:"
            raise StoreError("\n".join([summary, *self._rejected]))
        return Changes(self._outcomes["added"], self._outcomes["updated"], self._outcomes["unchanged"])

    def remove(self, numbers: Sequence[int]) -> int:
        self._shard.write([self._listing()])  # shows what a killed write left
        held = self._shard.sources(numbers, diffs=False)
        bags, _, _ = read_bags(self._shard.rows(numbers))
        self._shard.delete(map(self._shard.id, held), refresh=self._bare)
        if not self._bare:
            self._commit(-count(bags, len(bags)), renewed=False)
        self._renew_norms()
        return len(held)

    def _renew_norms(self) -> None:
        now = self._frequencies
        # A longer write renews them a little early, so that the write of one record seldom has to.
        early = len(self._written) != 1 and now.lag > now.size * MAX_LAG * 0.8
        if not (self._bare or now.stale_norms or early):
            return
        if self._put_off is not None:
            self._put_off.add(self._shard.repo)
        else:
            self._empty, others = False, sorted(self._shard.versions().keys() - self._written)
            self._write(((number, []) for number in others), renewing=True)

    def _write(self, arrivals: Arrivals, *, renewing: bool = False) -> list[int]:
        """Write documents, or with no records their norms, and return the numbers that met a conflict."""
        if self._bare and not renewing:
            conflicts = self._send(writes for writes, _, _ in self._combine(arrivals))
            self._shard.write([self._listing()])
            return conflicts
        # Norms depend on the whole write, so its batches wait on disk until all have been counted.
        try:
            with TemporaryFile() as file:
                change = total(self._plan(arrivals, file))
                after = self._frequencies.plus({0: change})
                conflicts = self._send(self._with_terms(file, after))
        except OSError as error:
            raise StoreError(f"Cannot hold the input in a temporary file: {error}") from error
        self._commit(change, renewed=renewing or (after.stale_norms and len(self._written) >= after.size))
        return conflicts

    def _combine(self, arrivals: Arrivals) -> Iterator[_Batch]:
        shard = self._shard
        while batch := dict(islice(arrivals, BATCH)):
            # In an empty collection, a conflict will tell of any document that is there after all.
            found = {} if self._empty else shard.get(list(map(shard.id, batch)))
            pulls, writes, replaced = [], [], []
            for number, records in batch.items():
                document, outcomes = found.get(shard.id(number)), []
                pull = stored = next(salvaged(read_record, [document] if document else []), None)
                for arriving in records:
                    pull, outcome = update(pull, arriving)
                    outcomes.append(outcome)
                if pull is None or (outcomes and pull == stored):
                    self._outcomes.update(outcomes)
                    continue
                action = shard.action(number, "pull", record_fields(pull)) | write_guard(document)
                writes.append(_Write(outcomes, action))
                pulls.append(pull)
                replaced.append(None if self._bare else document)  # nothing of it has been counted
            if pulls:
                yield writes, pulls, replaced

    def _plan(self, arrivals: Arrivals, file: IO[bytes]) -> Iterator[Counts]:
        """Save batches of writes with their term counts, and yield each one's change in frequencies."""
        waiting: deque[_Batch] = deque()

        def combined() -> Iterator[list[Record]]:
            for batch in self._combine(arrivals):
                waiting.append(batch)
                yield batch[1]

        for bags in count_batches(combined()):
            writes, pulls, replaced = waiting.popleft()
            pickle.dump((writes, [(pull.title, pull.body) for pull in pulls], bags), file)
            self._written.update(bags.numbers.tolist())
            yield _change(bags, replaced)

    def _with_terms(self, file: IO[bytes], now: Frequencies) -> Iterator[list[_Write]]:
        end, _ = file.tell(), file.seek(0)
        while file.tell() < end:
            writes, texts, bags = pickle.load(file)
            rows = term_fields(self._shard.id(""), bags, now.inverse_norms(bags), now.size, now.generation)
            for write, (title, body), row in zip(writes, texts, rows, strict=True):
                write.action["_source"].update(row, title=title, description=body)
            yield writes

    def _send(self, batches: Iterable[list[_Write]]) -> list[int]:
        """Prepare each batch while the server indexes the last ones, and return the numbers in conflict."""
        conflicts: list[int] = []
        sent: deque[tuple[list[_Write], Future[list[Json]]]] = deque()
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            for writes in batches:
                if len(sent) == IN_FLIGHT:
                    conflicts += self._settle(*sent.popleft())
                sent.append((writes, pool.submit(self._shard.bulk, [write.action for write in writes])))
            return conflicts + [number for waiting in sent for number in self._settle(*waiting)]

    def _settle(self, writes: list[_Write], reply: Future[list[Json]]) -> Iterator[int]:
        failed = {item["_id"]: item for item in reply.result()}
        for outcomes, action in writes:
            if not (item := failed.get(action["_id"])):
                self._outcomes.update(outcomes)
            elif item["status"] == 409:
                yield action["_source"]["number"]
            else:
                self._rejected.append(f"  item {action['_source']['number']}: 400 {describe(item['error'])}")

    def _commit(self, change: Counts, *, renewed: bool) -> None:
        self._frequencies = self._table.commit(self._frequencies, change, self._listing(), renewed=renewed)

    def _listing(self) -> Json:
        return self._shard.action("repo", "repo", {"indexed_at": int(self._indexed_at or time.time())})


def _arrivals(records: Iterable[Record], wanted: Counter[int]) -> Arrivals:
    """Yield each wanted number as soon as that many of its records have come."""
    held = defaultdict(list)
    for record in records:
        if (number := record.number) in wanted:
            held[number].append(record)
            if len(held[number]) == wanted[number]:
                yield number, held.pop(number)


def _change(bags: Bags, replaced: list[Json | None]) -> Counts:
    """Return the change in frequencies when each row takes the place of a document, or of none."""
    old = [document and document["_source"].get("digest") for document in replaced]
    rows = [row for row, digest in enumerate(digests(bags)) if digest != old[row]]
    lost = count_terms(list(salvaged(read_record, filter(None, (replaced[row] for row in rows)))))
    gained = count(bags if len(rows) == len(bags) else bags.take(np.array(rows, int)), len(rows))
    return total([gained, -count(lost)]) if len(lost) else gained
