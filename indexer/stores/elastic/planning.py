"""Works out what a write would change, before any of it is sent: norms depend on all of it."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from indexer.analysis.bags import Bags, count_terms
from indexer.analysis.batches import count_batches
from indexer.model import PullRequest
from indexer.stores.elastic import records, rows
from indexer.stores.elastic.counts import Counts, count, total
from indexer.stores.elastic.documents import Documents, Json, unless_changed
from indexer.stores.elastic.frequencies import retire
from indexer.stores.records import update

BATCH = 500

# From a number and its stored record to the record to store, or None to remove it, and a word for each
# thing that happened. No words means that there is nothing to do.
Edit = Callable[[int, PullRequest | None], tuple[PullRequest | None, list[str]]]


def adding(versions: Callable[[int], list[PullRequest]]) -> Edit:
    def edit(number: int, stored: PullRequest | None) -> tuple[PullRequest | None, list[str]]:
        outcomes = []
        for pull in versions(number):
            stored, outcome = update(stored, pull)
            outcomes.append(outcome)
        return stored, outcomes

    return edit


def removing(number: int, stored: PullRequest | None) -> tuple[None, list[str]]:
    return None, ["removed"] if stored else []


def renewing(number: int, stored: PullRequest | None) -> tuple[PullRequest | None, list[str]]:
    return stored, ["renewed"] if stored else []


class Step(NamedTuple):
    number: int
    outcomes: list[str]
    guard: Json
    source: Json  # all but what depends on frequencies


@dataclass
class Batch:
    """`bags` has a row for each of `kept`."""

    kept: list[Step] = field(default_factory=list)
    removed: list[Step] = field(default_factory=list)
    retired: list[Json] = field(default_factory=list)
    bags: Bags = field(default_factory=lambda: count_terms([]))


class Planner:
    def __init__(self, documents: Documents, edit: Edit, *, assume_new: bool) -> None:
        self._documents, self._edit, self._assume_new = documents, edit, assume_new
        self.outcomes: Counter[str] = Counter()  # of the edits that need no write
        self.ticks = 0  # how far the plan moves the clock

    def plan(self, numbers: Sequence[int]) -> Iterator[tuple[Batch, Counts]]:
        """Each batch, with what it does to the frequencies."""
        waiting: deque[tuple[Batch, dict[int, PullRequest]]] = deque()

        def to_analyse() -> Iterator[list[PullRequest]]:
            for start in range(0, len(numbers), BATCH):
                batch, pulls, replaced = self._read(numbers[start : start + BATCH])
                if batch.kept or batch.removed:
                    waiting.append((batch, replaced))
                    yield pulls

        for bags in count_batches(to_analyse()):
            batch, replaced = waiting.popleft()
            batch.bags = bags
            yield batch, self._compare(batch, replaced)

    def _read(self, numbers: Sequence[int]) -> tuple[Batch, list[PullRequest], dict[int, PullRequest]]:
        batch, pulls, replaced = Batch(), [], {}
        found = [None] * len(numbers) if self._assume_new else self._documents.get(numbers)
        for number, document in zip(numbers, found, strict=True):
            stored = document["_source"] if document else {}
            old = records.decode(stored) if "record" in stored else None
            new, outcomes = self._edit(number, old)
            if set(outcomes) <= {"unchanged"}:
                self.outcomes.update(outcomes)
                continue
            source = {"number": number} | {
                name: stored.get(name) for name in ("digest", "edits", "changed_at")
            }
            if new:
                pulls.append(new)
                source |= records.encode(new)
            if old:
                replaced[number] = old
            steps = batch.kept if new else batch.removed
            steps.append(Step(number, outcomes, unless_changed(document), source))
        return batch, pulls, replaced

    def _compare(self, batch: Batch, replaced: dict[int, PullRequest]) -> Counts:
        """Stamp each step with its new digest, and retire the rows whose keys it changes."""
        digests = [*rows.digests(batch.bags).tolist(), *[None] * len(batch.removed)]
        changed = []
        for step, digest in zip(batch.kept + batch.removed, digests, strict=True):
            changed.append(digest != step.source["digest"])
            if changed[-1]:
                edits = (step.source["edits"] or 0) + 1
                step.source.update(digest=digest, edits=edits, changed_at=time.time_ns() // 1000)
            else:
                replaced.pop(step.number, None)
        self.ticks += sum(changed)
        old = count_terms(list(replaced.values()))
        for number, keys in zip(replaced, np.split(old.keys, old.offsets[1:-1]), strict=False):
            batch.retired.append(retire(self._documents, number, rows.digest(number, keys), keys))
        new = batch.bags if all(changed) else batch.bags.take(np.flatnonzero(changed[: len(batch.kept)]))
        return total([count(new), -count(old)])
