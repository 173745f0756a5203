"""The model-labelled pairs, as numbers. README.md in this folder gives the rubric and how they were drawn."""

import csv
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

FOLDER = Path(__file__).parent

# The share of each project's pull requests, those with the highest lots, that give the published figures.
FRESH_SHARES = {
    "angular.js": 0.03,
    "bips": 0,
    "bitcoin": 0.06,
    "click": 0.06,
    "gitignore": 0.015,
    "python-sdk": 0.08,
    "rails": 0.016,
    "ripgrep": 0,
    "ruff": 0.08,
    "scoop": 0.07,
    "symfony": 0.014,
    "terraform": 0.035,
    "tldr": 0.016,
}


class Label(NamedTuple):
    later: int
    earlier: int
    label: str
    wider: str  # for `same`: "earlier", "later" or "neither", and empty where it was not asked
    weight: int
    draw: str


def read_labels(project: str) -> list[Label]:
    """Return the rows that have a label."""
    with (FOLDER / f"{project}.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    return [
        Label(int(a), int(b), label, wider, int(n), draw) for a, b, label, wider, n, draw in rows if label
    ]


def lot(project: str, *numbers: int) -> float:
    """Return a number from 0 to 1 that is random, and the same in every run."""
    return xxh3_64_intdigest("/".join(map(str, (project, *numbers))).encode()) / 2**64
