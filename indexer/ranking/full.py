"""The `full` method: the store retrieves candidates, and a small model over every field orders them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from indexer.analysis.bags import Floats, Ints
from indexer.analysis.fields import CONTENT_FIELDS, TEXT_FIELDS
from indexer.model import MAX_NUMBER, Match, PullRequest, Verdict, heading
from indexer.ranking import wording
from indexer.ranking.evidence import Evidence
from indexer.ranking.features import confidence_features, ranking_features
from indexer.ranking.query import Query
from indexer.ranking.reasons import Explainer
from indexer.ranking.verdicts import Pair, judge
from indexer.ranking.weights import Weights, shipped, weigh
from indexer.stores.protocol import History

CANDIDATES = 150
_MAX_SUSPECTS = 50


class Ranking(NamedTuple):
    evidence: Evidence
    weights: Weights
    order: Ints  # rows of the evidence, best first
    scores: Floats  # by row, from 0 to 1
    confidence: Floats  # by row

    @property
    def numbers(self) -> Ints:
        return self.evidence.numbers[self.order]

    def strength(self, row: int) -> Verdict | None:
        if self.confidence[row] >= self.weights.likely:
            return "likely"
        return "possible" if self.confidence[row] >= self.weights.possible else None


def gather(
    history: History, pull: PullRequest, before: int, k: int = 0, also: Collection[int] = ()
) -> Evidence:
    query = Query(history, pull)
    return Evidence(query, max(CANDIDATES, k), before, {*also, *query.citations})


def rank(evidence: Evidence, weights: Weights | None = None, keep: Collection[int] = ()) -> Ranking:
    """Leaves out the query itself and whatever shares nothing with it, unless its number is in `keep`."""
    weights = weights or shipped()
    alike = weigh(weights.ranking, ranking_features(evidence), evidence.levels)
    confidence = weigh(weights.confidence, confidence_features(evidence, alike), evidence.levels)
    scores = 1 / (1 + np.exp((weights.midpoint - alike - weights.same_author * evidence.same_author) / 3))
    listed = evidence.cosine("words") + evidence.cosine("references") > 0
    listed |= evidence.cosine("spelling") > 0.3
    for number in (*keep, *evidence.query.citations):
        listed |= evidence.numbers == number
    listed &= evidence.numbers != evidence.query.pull.number
    order = np.lexsort((evidence.numbers, -scores.round(6)))
    return Ranking(evidence, weights, order[listed[order]], scores, confidence)


def find_full(history: History, pull: PullRequest, k: int, before: int) -> list[Match]:
    ranking = _marked_ranking(history, pull, k, before)
    return matches(ranking, ranking.order[:k].tolist())


def suspects(history: History, pull: PullRequest) -> list[Match]:
    """Only the `likely` and `possible` matches."""
    ranking = _marked_ranking(history, pull, 0, MAX_NUMBER + 1)
    rows = ranking.order[:_MAX_SUSPECTS]
    if not wording.bump(pull):  # two bumps can be duplicates that read nothing alike
        rows = rows[(ranking.confidence[rows] >= ranking.weights.possible) | (ranking.scores[rows] == 1)]
    return matches(ranking, rows.tolist(), only=("likely", "possible"))


def matches(ranking: Ranking, rows: list[int], only: Collection[Verdict] = ()) -> list[Match]:
    evidence = ranking.evidence
    history = evidence.query.history
    numbers = evidence.numbers[rows].tolist()
    pulls = history.pulls(numbers) if rows else {}
    marks, explainer, found = history.marks.get(evidence.query.pull.number, {}), Explainer(evidence), []
    for row, number in zip(rows, numbers, strict=True):
        if not (other := pulls.get(number)):  # removed a moment ago
            continue
        pair = Pair(evidence, row, other)
        verdict, why = judge(pair, ranking.strength(row))
        if marks.get(number) == "duplicate":
            verdict, why = "likely", "marked as a duplicate"
        if only and verdict not in only:
            continue
        cosines = zip(CONTENT_FIELDS, evidence.cosines[row].round(4).tolist(), strict=False)
        fields = {name: cosine for name, cosine in cosines if cosine or name in TEXT_FIELDS}
        reasons = (*([why] if why else ()), *explainer.reasons(pair))
        score = round(float(ranking.scores[row]), 4)
        found.append(Match(*heading(history.repo, other), score, verdict, fields, reasons))
    return found


def _marked_ranking(history: History, pull: PullRequest, k: int, before: int) -> Ranking:
    """Marked duplicates come first, with the score 1. What is marked distinct is left out."""
    marks = history.marks.get(pull.number, {})
    duplicates = [number for number, mark in marks.items() if mark == "duplicate"]
    ranking = rank(gather(history, pull, before, k + len(marks), duplicates), keep=duplicates)
    if not marks:
        return ranking
    numbers = ranking.evidence.numbers
    first, marked = np.isin(numbers, duplicates), np.isin(numbers, list(marks))
    ranking.scores[first] = 1
    order = ranking.order
    return ranking._replace(order=np.concatenate([order[first[order]], order[~marked[order]]]))
