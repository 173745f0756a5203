"""Holds the model for pull requests as plain data. `python -m benchmarks.fit` writes `trees.json`."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from indexer.analysis.bags import Floats, Ints
from indexer.ranking.evidence import LEVELS

FILE = Path(__file__).with_name("trees.json")

# What a pair is when it is not the same work.
OTHERWISE = ("resubmit", "backport", "builds", "series", "unrelated")
# Each tree adds to one of these sums. The last two say which side of a duplicate does more.
OUTPUTS = ("same", *OTHERWISE, "first is wider", "second is wider")

_CAUTION = 0.95  # in log odds
_STANDS_ALONE = 12.0  # in likeness
_FLOOD, _DESCRIBED = 15, 3.7  # copies of the title, and the log of 40 characters

# A feature's weight when both sides have only text, when they have files too, and when they have diffs.
Table = dict[str, tuple[float, float, float]]


class Forest(msgspec.Struct, frozen=True, dict=True):
    """A forest holds boosted trees, as little-endian arrays with an entry for each node.

    A row goes from a node to `left`, or to the node after that when its `feature` is above `threshold`.
    A leaf leads to itself, and holds its `value`.
    """

    features: list[str]
    depth: int
    roots: list[list[int]]  # for each of OUTPUTS
    left: bytes
    feature: bytes
    threshold: bytes
    value: bytes

    def sums(self, rows: Sequence[Mapping[str, float]]) -> Floats:
        """Return the sums as [row, one of OUTPUTS]."""
        nodes, bounds, left, feature, threshold, value = self._arrays
        values = np.array([*map(itemgetter(*self.features), rows)], np.float32)
        starts = np.arange(len(rows))[:, None] * len(self.features)
        for _ in range(self.depth):  # "wrap" spares a check of bounds
            tested = values.take(starts + feature.take(nodes, mode="wrap"), mode="wrap")
            goes_right = tested > threshold.take(nodes, mode="wrap")
            nodes = (left.take(nodes, mode="wrap") + goes_right).astype(np.intp)
        sums: Floats = np.add.reduceat(value.take(nodes), bounds, axis=1, dtype=np.float64)
        return sums

    @cached_property
    def _arrays(self) -> tuple[Ints, Ints, Ints, Ints, Floats, Floats]:
        return (
            np.concatenate(self.roots),
            np.cumsum([0, *map(len, self.roots[:-1])]),
            np.frombuffer(self.left, "<u2"),
            np.frombuffer(self.feature, "u1"),
            np.frombuffer(self.threshold, "<f4"),
            np.frombuffer(self.value, "<f4"),
        )


class Estimate(NamedTuple):
    """These are the probabilities of the same work, of each other relation, and that each side does more."""

    same: float
    otherwise: dict[str, float]
    first_is_wider: float
    second_is_wider: float


class Model(msgspec.Struct, frozen=True):
    """Linear weights say how alike two pull requests are, and trees say how the most alike relate."""

    likeness: Table
    forest: Forest
    slope: float  # the trees start from this much of the likeness

    def estimates(self, rows: Sequence[Mapping[str, float]]) -> list[Estimate]:
        """Return an estimate for each row of `relation_features`."""
        sums = self.forest.sums(rows)
        sums[:, 0] += [self.slope * row["likeness"] - _caution(row) for row in rows]
        odds = np.exp(sums)
        same, first, second = (odds / (1 + odds))[:, [0, -2, -1]].T
        others = odds[:, 1:-2] * ((1 - same) / odds[:, 1:-2].sum(axis=1))[:, None]
        named = [dict(zip(OTHERWISE, row, strict=True)) for row in others.tolist()]
        return list(map(Estimate, same.tolist(), named, first.tolist(), second.tolist()))


def _caution(row: Mapping[str, float]) -> float:
    """On a new project the trees are too sure of a pair that has only some shared words to show."""
    flood = row["same title: candidates"] >= _FLOOD and row["description: shorter"] > _DESCRIBED
    if LEVELS[int(row["level"])] == "diff" or flood:
        return 0
    return _CAUTION * min(max((_STANDS_ALONE - row["lead over the fortieth"]) / 3, 0), 1)


@cache
def shipped() -> Model:
    return msgspec.json.decode(FILE.read_bytes(), type=Model)
