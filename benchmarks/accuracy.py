"""Where each method puts the known originals: python -m benchmarks.accuracy [METHOD...]

Every project is scored by a model fitted on the others. It prints the tables of docs/accuracy.md on the
order. Name some methods to leave out the others: MiniLM is slow on its first run.
"""

import sys
from functools import cache

import numpy as np

from benchmarks.corpora import INDEX, MISS, SETS, Corpus
from benchmarks.fit import held_out
from benchmarks.measuring import print_table
from indexer.ranking.full import gather, rank
from indexer.ranking.text import rank_by_text
from indexer.ranking.verdicts import LIKELY, POSSIBLE

AGES = {"up to 100": (0, 100), "101 to 1,000": (100, 1000), "over 1,000": (1000, MISS)}


@cache
def full(corpus: Corpus) -> np.ndarray:
    """Return the rank and the score of each pair's original."""
    history, found = corpus.history(), []
    for duplicate, original in corpus.pairs():
        found.append((MISS, 0))
        for pull in history.pulls([duplicate], diffs=True).values():
            ranking = rank(gather(history, pull, duplicate), held_out(corpus.project))
            if (place := _place(ranking.numbers.tolist(), original)) != MISS:
                found[-1] = place, ranking.scores[ranking.order[place - 1]]
    return np.array(found)


def tfidf_ranks(corpus: Corpus) -> list[int]:
    history = corpus.history()
    pulls = history.pulls([duplicate for duplicate, _ in corpus.pairs()])
    return [
        _place(list(rank_by_text(history, pulls[later], "tfidf", 20, later)), original)
        if later in pulls
        else MISS
        for later, original in corpus.pairs()
    ]


def against_peers(wanted: list[str]) -> None:
    from benchmarks.accuracy_peers import bm25_ranks, cosine_ranks, minilm_ranks

    def records(corpus: Corpus, diffs: bool = False):
        return list(INDEX.store.records(corpus.history().repo.pulls, diffs=diffs))

    methods = {
        "full": lambda corpus: full(corpus)[:, 0],
        "tfidf": tfidf_ranks,
        "BM25": lambda corpus: bm25_ranks(corpus, records(corpus)),
        "MiniLM": lambda corpus: minilm_ranks(corpus, records(corpus)),
        "BM25+diffs": lambda corpus: bm25_ranks(corpus, records(corpus, True), diffs=True),
        "cosines+diffs": lambda corpus: cosine_ranks(corpus, records(corpus, True)),
    }
    methods = {name: methods[name] for name in wanted or methods}
    ranks = {
        name: {method: np.concatenate(list(map(place, corpora))) for method, place in methods.items()}
        for name, corpora in SETS.items()
    }
    rows = [
        [name, len(next(iter(found.values()))), *map(recalls, found.values())]
        for name, found in ranks.items()
    ]
    print_table(["Set", "Pairs", *methods], rows)


def by_age() -> None:
    """Print recall by how many numbers lie between the two, and the verdict that the original gets."""
    rows = []
    for name, corpora in SETS.items():
        ranks, scores = np.concatenate(list(map(full, corpora))).T
        ages = np.array([later - original for corpus in corpora for later, original in corpus.pairs()])
        bands = [(ages > least) & (ages <= most) for least, most in AGES.values()]
        cells = [f"{np.mean(ranks[band] == 1):.0%} of {band.sum()}" for band in bands]
        rows.append(
            [name, recalls(ranks), *cells, *(f"{np.mean(scores >= s):.1%}" for s in (LIKELY, POSSIBLE))]
        )
    print_table(["Set", "All", *AGES, "`likely`", "or `possible`"], rows)


def _place(numbers: list[int], original: int) -> int:
    return numbers.index(original) + 1 if original in numbers else MISS


def recalls(ranks: np.ndarray) -> str:
    return " / ".join(f"{100 * np.mean(ranks <= k):.1f}" for k in (1, 5, 20))


if __name__ == "__main__":
    by_age()
    against_peers(sys.argv[1:])
