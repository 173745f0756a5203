"""The `full` method: a sum of cosines over every field."""

from typing import NamedTuple

import numpy as np

from indexer.analysis.bags import Floats, Ints, count_terms, term_range
from indexer.analysis.fields import FIELD, FIELDS
from indexer.analysis.tfidf import Vector, cosines, query_vector
from indexer.model import Match, PullRequest, heading
from indexer.stores.protocol import History


CANDIDATES = 100


class Ranking(NamedTuple):
    numbers: Ints
    cosines: Floats


def rank(history: History, pull: PullRequest, before: int) -> Ranking:
    bag = count_terms([pull])
    query = query_vector(bag.keys, bag.counts, history.frequencies(bag.keys), history.size)
    rest = np.arange(term_range(query.keys, FIELD["text"]).start, len(query.keys))
    rest = np.sort(rest[np.argsort(-query.weights[rest])[:200]])
    bags, norms = history.candidates(
        Vector(query.keys[rest], query.frequencies[rest], query.weights[rest]), 150, before
    )
    found = cosines(query, bags, norms)
    order = np.argsort(-found.sum(axis=1))
    order = order[bags.numbers[order] != pull.number]
    return Ranking(bags.numbers[order], found[order])


def find_full(history: History, pull: PullRequest, k: int, before: int) -> list[Match]:
    ranking = rank(history, pull, before)
    numbers = ranking.numbers[:k].tolist()
    pulls = history.pulls(numbers)
    return [
        Match(
            *heading(history.repo, pulls[number]),
            sum(row),
            "likely" if row[FIELD["everything"]] > 0.5 else None,
            {field.name: cosine for field, cosine in zip(FIELDS, row, strict=True) if cosine},
            (),
        )
        for number, row in zip(numbers, ranking.cosines.tolist(), strict=False)
    ]
