"""Exact document frequencies for one repository, with no lock between processes.

The documents are the truth. A saved table is only a head start: it is used when its checksum equals the
engine's sum of digests, and is otherwise amended by the rows written since. So neither a race nor a
killed writer can make a count wrong.
"""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from threading import RLock

import numpy as np

from indexer.analysis.bags import Ints
from indexer.stores.elastic import rows
from indexer.stores.elastic.counts import NOTHING, Counts, count, count_keys, total
from indexer.stores.elastic.documents import PAGE, Documents, Json, hits
from indexer.stores.elastic.failures import ConflictError
from indexer.stores.elastic.state import State
from indexer.stores.elastic.table import OutdatedError, Table, read_head, save, token_of

# Every new process must fetch the rows that the table lacks, and saving rewrites all of the table.
MIN_UNSAVED = 100


@dataclass(frozen=True)
class Tally:
    table: Table
    since: Counts = NOTHING

    @property
    def size(self) -> int:
        return self.table.size + self.since.size

    @property
    def checksum(self) -> int:
        return self.table.checksum + self.since.checksum

    def get(self, keys: Ints) -> Ints:
        return self.table.get(keys) + self.since.get(keys)

    def plus(self, change: Counts) -> "Tally":
        return Tally(self.table, total([self.since, change]))

    def matches(self, state: State) -> bool:
        return (self.size, self.checksum) == (state.size, state.checksum)


def retire(documents: Documents, number: int, digest: int, keys: Ints) -> Json:
    """Keeps the keys of a row that is about to be replaced, so that any table can subtract them."""
    return documents.put(f"retired/{number}/{digest}", "retired", {"blob": keys.astype("<i8").tobytes()})


class Frequencies:
    def __init__(self, documents: Documents) -> None:
        self.documents = documents
        self._tally: Tally | None = None
        self._lock = RLock()

    def at(self, state: State, expected: Tally | None = None) -> Tally:
        """As of `state`, or a little later."""
        with self._lock:
            if expected and expected.matches(state):
                self._tally = expected
            if not (self._tally and self._tally.matches(state)):
                self._tally = self._catch_up(state)
            return self._tally

    def get(self, tally: Tally, keys: Ints) -> Ints:
        try:
            return tally.get(keys)
        except OutdatedError:
            return self.get(self._replace(tally.table), keys)

    def save_if_due(self, tally: Tally, state: State) -> None:
        if abs(state.clock - tally.table.clock) <= max(MIN_UNSAVED, state.size // 200):
            return None
        if token_of(read_head(self.documents)) == tally.table.token:
            try:
                counts = total([tally.table.whole(), tally.since])
            except OutdatedError:
                return self.save_if_due(self._replace(tally.table), state)
            garbage = [
                one for one in self.documents.ids("page", "retired") if not _is_counted(one, counts)
            ]  # listed first, to spare what is written for a later table
            with suppress(ConflictError):
                save(self.documents, counts, state.clock, tally.table)
                self.documents.delete(garbage)
        with self._lock:
            self._tally = None
        return None

    def _replace(self, broken: Table) -> Tally:
        with self._lock:
            if self._tally is None or self._tally.table is broken:
                self._tally = self._catch_up(None, broken.token)
            return self._tally

    def _catch_up(self, state: State | None, broken: str | None = None) -> Tally:
        head = read_head(self.documents)
        if token_of(head) != broken:
            known = self._tally
            tally = (
                known if known and known.table.token == token_of(head) else Tally(Table(self.documents, head))
            )
            if state and tally.matches(state):
                return tally
            try:
                return self._amended(tally)
            except OutdatedError:
                return self._catch_up(state, token_of(head))
        pages = self.documents.pull_pages(**rows.asking_for(rows.WHOLE_BAG))
        recount = total(count(rows.decode(page, rows.WHOLE_BAG)[0]) for page in pages)
        return Tally(Table(self.documents, head, blank=True), recount)

    def _amended(self, tally: Tally) -> Tally:
        """Look further and further back, until the latest writes explain the engine's checksum."""
        for reach in (16, 500, 10_000):
            checksum, numbers, digests = self._latest(reach)
            counted = tally.get(-numbers)
            if tally.checksum + int((digests - counted).sum()) == checksum:
                changed = digests != counted
                return tally.plus(total(self._changes(numbers[changed], counted[changed])))
        raise OutdatedError

    def _latest(self, reach: int) -> tuple[int, Ints, Ints]:
        reply = self.documents.search(
            {
                "query": self.documents.where({"terms": {"kind": ["pull", "removed"]}}),
                "sort": {"changed_at": "desc"},
                "size": reach,
                "aggs": {"checksum": {"sum": {"field": "digest"}}},
                **rows.asking_for(["number", "digest"]),
            }
        )
        pairs = [hit["fields"]["number"] + hit["fields"].get("digest", [0]) for hit in hits(reply)]
        numbers, digests = np.array(pairs, np.int64).reshape(-1, 2).T
        return int(reply["aggregations"]["checksum"]["value"]), numbers, digests

    def _changes(self, numbers: Ints, counted: Ints) -> Iterator[Counts]:
        for start in range(0, len(numbers), PAGE):
            some, digests = numbers[start : start + PAGE], counted[start : start + PAGE]
            yield count(rows.fetch(self.documents, some.tolist())[0])
            some, digests = some[digests > 0], digests[digests > 0]
            retired = self.documents.get([f"retired/{n}/{d}" for n, d in zip(some, digests, strict=True)])
            if not all(retired):
                raise OutdatedError
            keys = b"".join(b64decode(one["_source"]["blob"]) for one in retired if one)
            yield -count_keys(some, digests, np.frombuffer(keys, "<i8"))


def _is_counted(document_id: str, counts: Counts) -> bool:
    """A writer retires a row before it replaces it, so a table may still count a retired one."""
    kind, number, digest = document_id.split("/")[2:]
    return kind == "retired" and counts.get(np.array([-int(number)]))[0] == int(digest)
