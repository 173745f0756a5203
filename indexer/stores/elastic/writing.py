"""Carries out edits. Each document is written only if nobody has changed it since it was read."""

import os
import pickle
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from tempfile import TemporaryFile

import numpy as np

from indexer.analysis.tfidf import inverse_norms
from indexer.errors import StoreError
from indexer.stores.elastic import rows
from indexer.stores.elastic.counts import Counts, total
from indexer.stores.elastic.documents import Json
from indexer.stores.elastic.failures import BlockedError, IndexGoneError, describe, refusal
from indexer.stores.elastic.frequencies import Frequencies, Tally
from indexer.stores.elastic.planning import Batch, Edit, Planner, renewing
from indexer.stores.elastic.state import State, read_state

MAX_ROUNDS = 50
IN_FLIGHT = 2


class Writer:
    """One `add` or `remove`."""

    def __init__(self, frequencies: Frequencies, notes_index: str) -> None:
        self._frequencies, self._documents, self._notes_index = (
            frequencies,
            frequencies.documents,
            notes_index,
        )
        self._outcomes: Counter[str] = Counter()
        self._rejected: list[str] = []
        self._overloaded = False
        self._name = os.urandom(8).hex()
        self._expected: Tally | None = None

    def run(self, numbers: Sequence[int], edit: Edit, *, indexed_at: float | None = None) -> Counter[str]:
        """Counts the outcomes. When it returns, every search sees the edits."""
        state = self._state()
        marker = {"indexed_at": int(indexed_at or time.time())}
        state = self._apply(numbers, edit, state, marker)
        self._frequencies.save_if_due(self._frequencies.at(state, self._expected), state)
        if state.stale and not self._rejected:
            self._apply(self._stale_numbers(state), renewing, state, marker)
        if self._rejected:
            rest = "stayed overloaded, so indexing stopped" if self._overloaded else "took the rest"
            summary = (
                f"The cluster rejected {len(self._rejected):,} writes to {self._documents.repo} and {rest}:"
            )
            raise StoreError("\n".join([summary, *self._rejected]))
        return self._outcomes

    def _apply(self, numbers: Sequence[int], edit: Edit, state: State, marker: Json) -> State:
        for attempt in range(MAX_ROUNDS):
            planner = Planner(self._documents, edit, assume_new=not (attempt or state.clock))
            try:
                numbers = self._round(planner, numbers, state)
            except OSError as error:
                raise StoreError(f"Cannot hold the input in a temporary file: {error}") from error
            # This last write is what makes the others visible, on every copy of the shard.
            self._documents.write([self._documents.put("repo", "repo", marker)], refresh=True)
            state = self._state()
            if not numbers or self._overloaded:
                return state
        raise StoreError(f"Other writers keep changing {self._documents.repo}#{numbers[0]}. Try again.")

    def _round(self, planner: Planner, numbers: Sequence[int], state: State) -> list[int]:
        """Returns the numbers that another writer changed meanwhile."""
        base = self._frequencies.at(state, self._expected)
        with TemporaryFile() as file:

            def spill() -> Iterator[Counts]:
                for batch, change in planner.plan(numbers):
                    pickle.dump(batch, file)
                    yield change

            change = total(spill())
            self._outcomes += planner.outcomes
            self._expected, end = base.plus(change), file.tell()
            file.seek(0)
            batches = iter(lambda: pickle.load(file) if file.tell() < end else None, None)
            clock = state.clock + planner.ticks
            return self._send((batch, self._actions(batch, base, change, clock)) for batch in batches)

    def _actions(self, batch: Batch, base: Tally, change: Counts, clock: int) -> list[Json]:
        keys, places = np.unique(batch.bags.keys, return_inverse=True)
        size = max(base.size + change.size, 1)
        frequencies = (self._frequencies.get(base, keys) + change.get(keys)).clip(1, size)
        norms = inverse_norms(batch.bags, frequencies[places], size)
        derived = rows.encode(self._documents.repo, batch.bags, norms)
        put, stamp = self._documents.put, {"writer": self._name}
        return [
            *batch.retired,
            *(put(step.number, "removed", step.source | stamp) | step.guard for step in batch.removed),
            *(
                put(step.number, "pull", step.source | row | stamp | {"normed_at": clock}) | step.guard
                for step, row in zip(batch.kept, derived, strict=True)
            ),
        ]

    def _send(self, work: Iterable[tuple[Batch, list[Json]]]) -> list[int]:
        """The next batch is encoded while the server indexes the last ones."""
        lost: list[int] = []
        sent: deque[tuple[Batch, Future[list[Json]]]] = deque()
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            for batch, actions in work:
                if len(sent) == IN_FLIGHT:
                    lost += self._settle(*sent.popleft())
                if self._overloaded:
                    break
                sent.append((batch, pool.submit(self._documents.bulk, actions)))
            return lost + [number for waiting in sent for number in self._settle(*waiting)]

    def _settle(self, batch: Batch, reply: Future[list[Json]]) -> list[int]:
        failed = {item["_id"].removeprefix(self._documents.id("")): item for item in reply.result()}
        clashes = [name for name, item in failed.items() if item["status"] == 409]
        for name, found in zip(clashes, self._documents.get(clashes, source_includes="writer"), strict=True):
            # A request that was sent again, after its node died, conflicts with itself.
            if found and found["_source"]["writer"] == self._name:
                del failed[name]
        for name, item in failed.items():
            error = refusal(self._documents.index, item["status"], item["error"])
            if isinstance(error, BlockedError | IndexGoneError) or item["status"] == 503:
                raise error
            self._overloaded |= item["status"] == 429
            if item["status"] != 409:
                self._rejected.append(f"  #{name}: {item['status']} {describe(item['error'])}")
        for step in batch.kept + batch.removed:
            if str(step.number) not in failed:
                self._outcomes.update(step.outcomes)
        return [int(name) for name in clashes if name in failed]

    def _stale_numbers(self, state: State) -> list[int]:
        stale = {"bool": {"must_not": {"term": {"normed_at": state.clock}}}}
        pages = self._documents.pull_pages(stale, stored_fields="_none_", size=10_000)
        return [hit["sort"][0] for page in pages for hit in page]

    def _state(self) -> State:
        return read_state(self._documents, self._notes_index)
