"""The fitted model. `python -m benchmarks.fit` writes `weights.json`."""

from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from indexer.analysis.bags import Floats, Ints

FILE = Path(__file__).with_name("weights.json")

# A feature's weight when both sides have only text, when they have files too, and when they have diffs.
Table = dict[str, tuple[float, float, float]]


class Weights(msgspec.Struct, frozen=True):
    ranking: Table
    # Set by hand: the labelled pairs leave out one author's own duplicates, so a fit would forbid them.
    same_author: float
    midpoint: float  # the sum that is shown as the score 0.5
    confidence: Table
    likely: float
    possible: float


@cache
def shipped() -> Weights:
    return msgspec.json.decode(FILE.read_bytes(), type=Weights)


def weigh(table: Table, features: dict[str, Floats], levels: Ints) -> Floats:
    sums = np.array([table[name] for name in features]).T @ np.array(list(features.values()))
    chosen: Floats = sums[levels, np.arange(len(levels))]
    return chosen
