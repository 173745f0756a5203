"""How far the verdicts can be trusted: python -m benchmarks.precision [--tuning]

Every project is scored by a model fitted on the others, on the fresh labels. It prints the tables of
docs/accuracy.md on verdicts, and draws docs/reliability.png. With --tuning it reads the other random labels.
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.corpora import LABELLED, SETS
from benchmarks.draw import ask, first_likely, queries
from benchmarks.labels import read_labels
from benchmarks.made_up import staged
from benchmarks.measuring import print_table
from indexer.model import MAX_NUMBER
from indexer.ranking.full import find_full
from indexer.ranking.verdicts import LIKELY, POSSIBLE

KINDS = ("diffs", "files", "text")
# The rest are a registry, lists, documentation and projects that are flooded with duplicates.
ORDINARY = {corpus.project for corpora in SETS.values() for corpus in corpora}


class Scored(NamedTuple):
    project: str
    kind: str
    score: float
    same: bool
    weight: int


def scored(project: str, kind: str, *, tuning: bool) -> list[Scored]:
    """Score the pairs that were drawn at random, and each fresh query's first `likely` match."""
    drawn, flagged = ("random", "supplied") if tuning else ("fresh",), {}
    by_query = defaultdict(list)
    for label in read_labels(project):
        flagged[label[:2]] = label
        by_query[label.later] += [label] * (label.draw in drawn)
    found = []
    for later in [n for n in by_query if by_query[n]] if tuning else queries(project, fresh=True):
        ranking = ask(project, kind, later)
        scores = dict(zip(ranking.evidence.numbers.tolist(), ranking.scores.tolist(), strict=True))
        labels = {label.earlier: label for label in by_query[later]}
        for earlier in [] if tuning else first_likely(ranking):
            if (later, earlier) not in flagged:
                raise SystemExit(f"Label what `python -m benchmarks.draw {project} flagged` draws first.")
            # Nothing that is flagged was thinned, so it stands for itself alone.
            labels[earlier] = flagged[later, earlier]._replace(weight=1)
        found += [
            Scored(project, kind, scores.get(earlier, 0), label.label == "same", label.weight)
            for earlier, label in labels.items()
            if label.label not in ("unsure", "resubmit")
        ]
    return found


def table(pairs: list[Scored]) -> None:
    richest = [pair for pair in pairs if pair.kind == LABELLED[pair.project].kinds[0]]
    groups = {"each project's richest records": richest}
    groups |= {kind: [pair for pair in pairs if pair.kind == kind] for kind in KINDS}
    groups |= {
        f"{name}, ordinary projects": [p for p in some if p.project in ORDINARY]
        for name, some in groups.items()
    }
    rows = [
        [name, len(some), _shares(some, LIKELY), _shares(some, POSSIBLE)] for name, some in groups.items()
    ]
    print_table(["Records", "Pairs", "`likely`", "`possible` or better"], rows)


def made_up() -> None:
    """Print how often the shipped model is right on made-up pairs that it was not fitted on."""
    right = defaultdict(list)
    for _, history, kind, first, second, label, _ in staged("made-up-check"):
        verdicts = {match.number: match.verdict for match in find_full(history, second, 100, MAX_NUMBER)}
        right[kind, label == "same"].append((verdicts.get(first.number) == "likely") == (label == "same"))
    rows = [
        [kind, *(f"{sum(right[kind, s])} of {len(right[kind, s])}" for s in (True, False))] for kind in KINDS
    ]
    print_table(["Made-up pairs", "Duplicates that are `likely`", "Others that are not"], rows)


def plot(pairs: list[Scored]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle=":")
    for kind in KINDS:
        scores, same, weights = np.array([pair[2:] for pair in pairs if pair.kind == kind]).T
        bands = np.digitize(scores, [0.1, POSSIBLE, 0.5, LIKELY, 0.9])
        totals = np.bincount(bands, weights)
        means = (np.bincount(bands, weights * values) / totals for values in (scores, same))
        axes.plot(*means, marker="o", label=kind)
    axes.set(xlabel="score", ylabel="share labelled as the same work", xlim=(0, 1), ylim=(0, 1))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "reliability.png", dpi=110)


def _shares(pairs: list[Scored], threshold: float) -> str:
    scores, same, weights = np.array([pair[2:] for pair in pairs]).T
    fired = scores >= threshold
    right = weights @ (same * fired)
    return f"{right / (weights @ fired):.1%} of {fired.sum()} right, {right / (weights @ same):.1%} found"


if __name__ == "__main__":
    tuning = "--tuning" in sys.argv
    found = [
        pair for name, c in LABELLED.items() for kind in c.kinds for pair in scored(name, kind, tuning=tuning)
    ]
    table(found)
    made_up()
    if not tuning:
        plot(found)
