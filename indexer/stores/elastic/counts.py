"""Document frequencies as a sparse vector that can be added and subtracted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from indexer.analysis.bags import Bags, Ints, run_bounds
from indexer.stores.elastic.rows import digests


@dataclass(frozen=True)
class Counts:
    """How many of `size` rows hold each of the ascending keys.

    It also knows which rows it counted: the key -N holds the digest of pull request N, and `checksum`
    is the sum of those digests.
    """

    keys: Ints
    values: Ints
    size: int = 0
    checksum: int = 0

    def get(self, keys: Ints) -> Ints:
        if not len(self.keys):
            return np.zeros(len(keys), np.int64)
        places = self.keys.searchsorted(keys)
        found = self.keys.take(places, mode="clip") == keys
        return np.where(found, self.values.take(places, mode="clip"), np.int64(0))

    def __neg__(self) -> "Counts":
        return Counts(self.keys, -self.values, -self.size, -self.checksum)


NOTHING = Counts(np.empty(0, np.int64), np.empty(0, np.int32))


def count(bags: Bags) -> Counts:
    return count_keys(bags.numbers, digests(bags), bags.keys)


def count_keys(numbers: Ints, row_digests: Ints, keys: Ints) -> Counts:
    distinct, holders = np.unique(keys, return_counts=True)
    order = (-numbers).argsort()
    return Counts(
        np.concatenate([-numbers[order], distinct]),
        np.concatenate([row_digests[order], holders]).astype(np.int32),
        len(numbers),
        int(row_digests.sum()),
    )


def total(parts: Iterable[Counts]) -> Counts:
    """Holds a few times the answer in memory, however many parts there are."""
    merged, waiting, length = NOTHING, [], 0
    for part in parts:
        waiting.append(part)
        length += len(part.keys)
        if length > max(len(merged.keys), 4_000_000):
            merged, waiting, length = _sum([merged, *waiting]), [], 0
    return _sum([merged, *waiting])


def _sum(parts: Sequence[Counts]) -> Counts:
    size, checksum = sum(part.size for part in parts), sum(part.checksum for part in parts)
    filled = [part for part in parts if len(part.keys)] or [NOTHING]
    if len(filled) == 1:
        return Counts(filled[0].keys, filled[0].values, size, checksum)
    keys = np.concatenate([part.keys for part in filled])
    order = keys.argsort(kind="stable")
    keys = keys[order]
    starts = run_bounds(keys)[:-1]
    values = np.add.reduceat(np.concatenate([part.values for part in filled])[order], starts, dtype=np.int32)
    return Counts(keys[starts[values != 0]], values[values != 0], size, checksum)
