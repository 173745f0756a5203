"""Draws pairs to label: python -m benchmarks.draw PROJECT random|unsure|flagged [COUNT] > cards.txt

It prints a card for each, and adds a row with an empty label to benchmarks/labels/PROJECT.csv.
"""

import sys
from collections.abc import Iterator
from itertools import islice

from benchmarks.cards import card
from benchmarks.corpora import INDEX, LABELLED
from benchmarks.fit import held_out
from benchmarks.labels import FOLDER, FRESH_SHARES, lot, read_labels
from indexer.ranking.full import Ranking, gather, rank
from indexer.ranking.likeness import measure_likeness
from indexer.ranking.verdicts import LIKELY

ALIKE = 8.5  # the likeness from which a pair is drawn at random
OWN_WEIGHT = 4  # one author's own pairs are thinned by this much

Drawn = tuple[int, int, int]  # the later number, the earlier one, and the weight


def queries(project: str, *, fresh: bool) -> list[int]:
    """Return the pull requests to ask about, in a random order. Those in the supplied labels are left out."""
    supplied = {label.later for label in read_labels(project) if label.draw == "supplied"}
    numbers = {
        pull.number for pull in INDEX.store.records(LABELLED[project].history().repo.pulls, diffs=False)
    }
    lots = sorted((lot(project, number), number) for number in numbers - supplied)
    return [number for drawn, number in lots if (drawn >= 1 - FRESH_SHARES[project]) == fresh]


def ask(project: str, kind: str, number: int) -> Ranking:
    """Rank the earlier pull requests, with a model that has not seen the project."""
    history = LABELLED[project].history(kind)
    return rank(gather(history, history.pulls([number], diffs=True)[number], number), held_out(project))


def first_likely(ranking: Ranking) -> list[int]:
    return ranking.numbers[:1][ranking.scores[ranking.order[:1]] >= LIKELY].tolist()


def at_random(project: str) -> Iterator[Drawn]:
    """With each query go its first `likely` match, its most alike, and its most alike by another author."""
    for later in queries(project, fresh=False):
        ranking = ask(project, "", later)
        evidence = ranking.evidence
        likeness = measure_likeness(evidence, held_out(project).likeness).total
        own = dict(zip(evidence.numbers.tolist(), evidence.same_author.tolist(), strict=True))
        alike = evidence.numbers[(-likeness).argsort()][: (likeness >= ALIKE).sum()].tolist()
        for earlier in {*first_likely(ranking), *alike[:1], *[n for n in alike if not own[n]][:1]}:
            if not own[earlier] or lot(project, later, earlier) < 1 / OWN_WEIGHT:
                yield later, earlier, OWN_WEIGHT if own[earlier] else 1


def unsure(project: str) -> Iterator[Drawn]:
    """The best match is drawn where the model is unsure of it, under each kind of record in turn."""
    kinds = LABELLED[project].kinds
    for later in queries(project, fresh=False):
        ranking = ask(project, kinds[later % len(kinds)], later)
        if len(ranking.order) and 0.35 < ranking.scores[ranking.order[0]] < 0.97:
            yield later, int(ranking.numbers[0]), 1


def flagged(project: str) -> Iterator[Drawn]:
    """These are the first `likely` matches of the fresh pull requests, under every kind of record."""
    for later in queries(project, fresh=True):
        for kind in LABELLED[project].kinds:
            yield from ((later, earlier, 1) for earlier in first_likely(ask(project, kind, later)))


def main(project: str, draw: str, count: str = "1000") -> None:
    seen = {label[:2] for label in read_labels(project)}
    drawn = {"random": at_random, "unsure": unsure, "flagged": flagged}[draw](project)
    with (FOLDER / f"{project}.csv").open("a") as rows:
        for later, earlier, weight in islice((pair for pair in drawn if pair[:2] not in seen), int(count)):
            seen.add((later, earlier))
            pulls = LABELLED[project].history().pulls([earlier, later], diffs=True)
            print(card(f"{project} {later},{earlier}", pulls[earlier], pulls[later]), end="\n\n")
            rows.write(f"{later},{earlier},,,{weight},{draw}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
