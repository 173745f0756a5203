"""Recall, verdicts and the worth of each field: python -m benchmarks.accuracy [recall|verdicts|fields]...

Every repository is scored with weights fitted on the others. It prints the tables of docs/accuracy.md,
and draws docs/recall.png.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.corpora import CORPORA, MISS, SETS, Corpus
from benchmarks.examples import INDEX, Example, examples, ordinary, whole_history
from benchmarks.learning import fit, fit_ranking
from benchmarks.measuring import print_table
from indexer.model import MAX_NUMBER
from indexer.ranking.full import gather, matches, rank
from indexer.ranking.weights import Weights

FRESH_DRAWS = 1500


@cache
def all_examples() -> list[Example]:
    return [example for corpus in CORPORA for example in examples(corpus)]


def others(project: str) -> list[Example]:
    return [example for example in all_examples() if example.corpus.project != project]


@cache
def held_out(project: str) -> Weights:
    return fit(others(project))


def labelled(corpus: Corpus, view: str = "whole") -> list[Example]:
    return [e for e in all_examples() if e.corpus == corpus and e.view == view and e.original]


def full_ranks(corpus: Corpus, weights: Weights) -> list[int]:
    ranks = [_place(rank(e.evidence, weights).numbers.tolist(), e.original) for e in labelled(corpus)]
    return ranks + [MISS] * (len(corpus.pairs()) - len(ranks))


def tfidf_ranks(corpus: Corpus) -> list[int]:
    found = [
        INDEX.find(corpus.repo, e.evidence.query.pull.number, k=20, method="tfidf", earlier=True)
        for e in labelled(corpus)
    ]
    ranks = [
        _place([m.number for m in some], e.original) for some, e in zip(found, labelled(corpus), strict=True)
    ]
    return ranks + [MISS] * (len(corpus.pairs()) - len(ranks))


def recall() -> None:
    from benchmarks.accuracy_peers import bm25_ranks, minilm_ranks

    def text(corpus: Corpus):
        return list(INDEX.store.records(corpus.repo, diffs=False))

    methods = {
        "`full`": lambda corpus: full_ranks(corpus, held_out(corpus.project)),
        "`tfidf`": tfidf_ranks,
        "BM25": lambda corpus: bm25_ranks(corpus, text(corpus)),
        "MiniLM": lambda corpus: minilm_ranks(corpus, text(corpus)),
    }
    ranks = {
        name: {method: np.concatenate(list(map(place, corpora))) for method, place in methods.items()}
        for name, corpora in SETS.items()
    }
    rows = [[name, len(found["`full`"]), *map(_recalls, found.values())] for name, found in ranks.items()]
    print_table(["Set", "Pairs", *methods], rows)
    _plot(ranks)


def verdicts() -> None:
    def judged(evidence, weights):
        ranking = rank(evidence, weights)
        return {match.number: match.verdict for match in matches(ranking, ranking.order[:10].tolist())}

    def counts(corpus: Corpus) -> list[int]:
        history, weights = whole_history(corpus), held_out(corpus.project)
        drawn = history.pulls(ordinary(history, FRESH_DRAWS, seed=1), diffs=True).values()
        earlier = [judged(gather(history, pull, pull.number), weights).values() for pull in drawn]
        either = [judged(gather(history, pull, MAX_NUMBER + 1), weights).values() for pull in drawn]
        named = [judged(e.evidence, weights).get(e.original) for e in labelled(corpus)]
        return [
            *(
                len(drawn),
                sum("likely" in found for found in earlier),
                sum("likely" in found for found in either),
            ),
            *(len(corpus.pairs()), named.count("likely"), named.count("likely") + named.count("possible")),
        ]

    found = {corpus: counts(corpus) for corpus in CORPORA}
    groups = SETS | {f"{corpus.project} clone": [corpus] for corpus in SETS["four clones"]}
    rows = []
    for name, corpora in groups.items():
        drawn, earlier, either, pairs, likely, possible = np.sum(
            [found[corpus] for corpus in corpora], axis=0
        )
        rows.append(
            [
                name,
                *(
                    f"{share:.1%}"
                    for share in (earlier / drawn, either / drawn, likely / pairs, possible / pairs)
                ),
            ]
        )
    print_table(["Set", "`likely` fires", "without `--earlier`", "Originals `likely`", "or `possible`"], rows)


def fields() -> None:
    """Refits the order without each field's features. The candidates stay the same."""
    rows = []
    for field in [
        "nothing",
        *dict.fromkeys(name.split(":")[0] for name in held_out("").ranking if ":" in name),
    ]:
        weights = {
            project: replace(held_out(project), ranking=fit_ranking(others(project), without=field))
            for project in {corpus.project for corpus in CORPORA}
        }
        ranks = [
            np.concatenate([full_ranks(c, weights[c.project]) for c in corpora]) for corpora in SETS.values()
        ]
        rows.append([field, *map(_recalls, ranks)])
    print_table(["Without", *SETS], rows)


def _place(numbers: list[int], original: int) -> int:
    return numbers.index(original) + 1 if original in numbers else MISS


def _recalls(ranks: np.ndarray) -> str:
    return " / ".join(f"{100 * np.mean(ranks <= k):.1f}" for k in (1, 5, 20))


def _plot(ranks: dict[str, dict[str, np.ndarray]]) -> None:
    from matplotlib.figure import Figure

    figure, cutoffs = Figure(figsize=(11, 3.2), layout="constrained"), range(1, 21)
    for axes, (name, found) in zip(figure.subplots(1, len(ranks), sharey=True), ranks.items(), strict=True):
        for method, places in found.items():
            axes.plot(cutoffs, [100 * np.mean(places <= k) for k in cutoffs], label=method.strip("`"))
        axes.set(xlabel="k", ylim=(0, 100), xticks=(1, 5, 10, 15, 20))
        axes.set_title(name, fontsize=10)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("recall at k, %")
    figure.axes[-1].legend(loc="lower right", ncols=2, fontsize=8)
    figure.savefig(Path(__file__).parents[1] / "docs" / "recall.png", dpi=110)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("recall", "verdicts", "fields"):
        {"recall": recall, "verdicts": verdicts, "fields": fields}[part]()
