"""Shows a history as it was at an earlier moment. Only term frequencies and edits come from later."""

from datetime import datetime
from functools import cache

import numpy as np
from msgspec import structs

from benchmarks.corpora import INDEX
from indexer.stores.protocol import History


class Replay:
    """It lacks what was opened after the moment, and what ended after it is still open."""

    def __init__(self, history: History, moment: datetime) -> None:
        self._history, self._moment = history, moment
        numbers, opened = _openings(history.collection)
        self._before = numbers[opened <= moment.timestamp()].max(initial=0) + 1

    def __getattr__(self, name: str):
        return getattr(self._history, name)

    def candidates(self, query, limit, before):
        return self._then(*self._history.candidates(query, limit, min(before, self._before)))

    def rows(self, numbers):
        return self._then(*self._history.rows([number for number in numbers if number < self._before]))

    def pulls(self, numbers, *, diffs=False):
        found = self._history.pulls([number for number in numbers if number < self._before], diffs=diffs)
        for number, item in found.items():
            if item.closed_at and item.closed_at > self._moment:
                found[number] = structs.replace(item, state="open", closed_at=None, merged_at=None)
        return found

    def _then(self, bags, norms):
        times = np.where(bags.times > self._moment.timestamp(), np.nan, bags.times)
        return structs.replace(bags, times=times), norms


@cache
def _openings(collection: str) -> np.ndarray:
    items = INDEX.store.records(collection, diffs=False)
    return np.array([(item.number, int(item.created_at.timestamp())) for item in items]).T
