"""Runs the `full` method: the store retrieves candidates, and a model says which are the same work."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from indexer.analysis.bags import Floats, Ints
from indexer.analysis.fields import CONTENT_FIELDS, FIELD, REPORT_FIELDS, TEXT_FIELDS
from indexer.forges.conventions import heading
from indexer.model import Match, PullRequest, Record
from indexer.ranking.changes import read_changes
from indexer.ranking.evidence import Evidence
from indexer.ranking.issues import IssueModel, issue_model
from indexer.ranking.likeness import Likeness, measure_likeness
from indexer.ranking.originals import with_originals
from indexer.ranking.pairs import is_unsubmitted, read_pairs
from indexer.ranking.query import Query
from indexer.ranking.reasons import Explainer
from indexer.ranking.relation import relation_features
from indexer.ranking.trees import Model, shipped
from indexer.ranking.verdicts import DECLARED, LIKELY, POSSIBLE, Judgement, judge, verdict_of
from indexer.stores.protocol import History

CANDIDATES = {"pull": 150, "issue": 120}
_SHOWN = [(name, FIELD[name]) for name in (*CONTENT_FIELDS, *REPORT_FIELDS)]

# The trees read the first few that are alike, all of a flood, and the old ones that are closest in content.
_ALIKE, _FEW = 6.5, 6
_VERY_ALIKE, _MANY = 8.5, 100
_ALIKE_IN_CONTENT, _OLD = 9.5, 3
# The log odds of the rest are a line in their likeness, which keeps them below nearly all that were read.
_SLOPE, _OFFSET, _SAME_AUTHOR_ODDS = 0.6, -8.0, -1.3
# Within a verdict, the order also leans on likeness, which finds the original more often than the odds alone.
_ODDS_MERIT, _RECENCY_MERIT, _SAME_AUTHOR_MERIT = 0.2, 0.1, -4.0


class Ranking(NamedTuple):
    """A ranking holds the candidates of one query, in order."""

    evidence: Evidence
    order: Ints  # rows of the evidence, best first
    scores: Floats  # by row, from 0 to 1
    judgements: dict[int, Judgement]  # by row, for the shortlist

    @property
    def numbers(self) -> Ints:
        return self.evidence.numbers[self.order]


def gather(
    history: History, pull: PullRequest, before: int, k: int = 0, also: Collection[int] = ()
) -> Evidence:
    """Retrieve the candidates below the number `before`, and any in `also`."""
    (change,) = read_changes(history, [pull])
    return Evidence(Query(history, change), max(CANDIDATES[history.kind], k), before, also)


def shortlist(evidence: Evidence, likeness: Likeness, *, related: bool = True) -> list[int]:
    """Return the rows whose records are worth reading, the most alike first.

    Without `related`, it leaves out those that are read only to learn how they are related.
    """
    total, numbers = likeness.total, evidence.numbers
    rows = np.argsort(-total, kind="stable")
    rows = rows[numbers[rows] != evidence.query.pull.number]
    strangers = evidence.same_author[rows] == 0
    few = np.where(strangers, strangers.cumsum(), np.arange(1, len(rows) + 1)) <= _FEW
    chosen = (few & (strangers | related) & (total[rows] >= _ALIKE)) | (total[rows] >= _VERY_ALIKE)
    closest = np.argsort(-likeness.content[rows], kind="stable")[:_OLD]
    ended = evidence.days_ended[rows] > 0
    if not (related or ended[chosen].any()):  # or else one of them may have reverted a match
        closest = closest[~ended[closest]]
    chosen[closest] |= likeness.content[rows[closest]] >= _ALIKE_IN_CONTENT
    # One issue can be fixed in other words and other files.
    chosen |= few & (evidence.rarest[rows, FIELD["references"]] > 0.8)
    if is_unsubmitted(evidence.query.pull):
        # A small patch under the title "wip" is hardly alike even to its copy.
        same_lines = np.maximum(evidence.cosine("added"), evidence.cosine("removed")) > 0.9
        chosen |= (same_lines & (evidence.cosine("files") > 0))[rows]
        if "closes" in evidence.query.change.citations.issues.values():
            chosen |= (evidence.cosine("references")[rows] > 0) & (evidence.days_ended[rows] == 0)
    for number, citation in evidence.query.citations.items():
        chosen |= citation in DECLARED and numbers[rows] == number
    found: list[int] = rows[chosen][:_MANY].tolist()
    return found


def rank(
    evidence: Evidence, model: Model | IssueModel | None = None, k: int = 0, *, related: bool = True
) -> Ranking:
    """Order the candidates. One that shares nothing with the query is left out, unless it is `wanted`.

    `k` is how many the caller will describe, and `related` is as for `shortlist`.
    """
    model = model or (issue_model() if evidence.query.history.kind == "issue" else shipped())
    if isinstance(model, IssueModel):
        (merit, scores), judgements = model.assess(evidence), dict[int, Judgement]()
    else:
        merit, scores, judgements = _assess(evidence, model, k, related)
    listed = evidence.cosine("words") + evidence.cosine("references") > 0
    listed |= evidence.cosine("spelling") > 0.3
    for number in evidence.wanted:
        listed |= evidence.numbers == number
    listed &= (evidence.numbers != evidence.query.pull.number) & (evidence.numbers > 0)  # see `pool`
    return Ranking(evidence, *_order(evidence, merit, scores, judgements, listed.nonzero()[0]), judgements)


def find_full(history: History, pull: PullRequest, k: int, before: int) -> list[Match]:
    """Return the k best matches below the number `before`.

    Marked duplicates come first, with the score 1. What is marked distinct is left out.
    """
    marks = history.marks.get(pull.number, {})
    duplicates = [number for number, mark in marks.items() if mark == "duplicate"]
    ranking = rank(gather(history, pull, before, k + len(marks), duplicates), k=k)
    number_of = dict(zip(ranking.order.tolist(), ranking.numbers.tolist(), strict=True))
    first = [row for row, number in number_of.items() if number in duplicates]
    for row in first:
        ranking.scores[row], ranking.judgements[row] = 1, Judgement(1, why="marked as a duplicate")
    rows = [*first, *(row for row, number in number_of.items() if number not in marks)][:k]
    pulls = history.pulls([number_of[row] for row in rows]) if rows else {}
    found = matches(ranking, rows, pulls)
    return with_originals(history, pull, found, pulls, before)[:k] if history.kind == "issue" else found


def matches(ranking: Ranking, rows: list[int], pulls: Mapping[int, Record] | None = None) -> list[Match]:
    """Describe some rows of a ranking. Their records are read, unless they are given."""
    evidence = ranking.evidence
    history = evidence.query.history
    numbers = evidence.numbers[rows].tolist()
    pulls = pulls or (history.pulls(numbers) if rows else {})
    explainer, found = Explainer(evidence), []
    for row, number, cosines in zip(rows, numbers, evidence.cosines[rows].round(4).tolist(), strict=True):
        if not (other := pulls.get(number)):  # it was removed a moment ago
            continue
        score = float(ranking.scores[row])
        _, relation, why, left = ranking.judgements.get(row, Judgement(score))
        verdict = verdict_of(score, relation)
        fields = {name: cosine for name, at in _SHOWN if (cosine := cosines[at]) or name in TEXT_FIELDS}
        missing = f"not covered: {left}" if left and verdict == "likely" else None
        reasons = tuple(filter(None, (why, missing, *explainer.reasons(row, other))))
        covers = verdict == "likely" and not left
        found.append(Match(*heading(history.repo, other), score, verdict, fields, reasons, relation, covers))
    return found


def _assess(
    evidence: Evidence, model: Model, k: int, related: bool
) -> tuple[Floats, Floats, dict[int, Judgement]]:
    """Return each pull request's merit and score, and the judgements of the shortlist."""
    likeness = measure_likeness(evidence, model.likeness)
    merit = likeness.total + _RECENCY_MERIT * (likeness.total - likeness.content)
    merit += _SAME_AUTHOR_MERIT * evidence.same_author
    # With a few to spare for those that the model demotes, the top k are nearly always among these.
    best = evidence.numbers[np.argsort(-merit)]
    evidence.query.history.snapshot.expect(best[best != evidence.query.pull.number][: k and k + 3].tolist())
    pairs = read_pairs(evidence, shortlist(evidence, likeness, related=related))
    estimates = model.estimates(relation_features(evidence, likeness, pairs)) if pairs else []
    judgements = {pair.row: judge(pair, estimate) for pair, estimate in zip(pairs, estimates, strict=True)}
    scores = 1 / (1 + np.exp(-_SLOPE * likeness.total - _OFFSET - _SAME_AUTHOR_ODDS * evidence.same_author))
    scores = scores.clip(max=POSSIBLE / 2)  # no verdict for a record that was not read
    scores[list(judgements)] = [judgement.same for judgement in judgements.values()]
    odds = np.log(scores.clip(1e-9) / (1 - scores).clip(1e-9))
    return merit + _ODDS_MERIT * odds, scores, judgements


def _order(
    evidence: Evidence, merit: Floats, scores: Floats, judgements: dict[int, Judgement], rows: Ints
) -> tuple[Ints, Floats]:
    """Return the rows by falling score, and the score of every candidate."""
    related = np.zeros(len(scores), bool)
    related[[row for row, judgement in judgements.items() if judgement.relation]] = True
    rows = rows[np.lexsort((evidence.numbers[rows], -merit[rows].round(6), scores[rows] < LIKELY))]
    # What is known to be no duplicate neither gains a verdict from a neighbour nor costs it one.
    undecided = rows[~related[rows]]
    scores[undecided] = _never_rising(scores[undecided].tolist())
    weak = scores[rows] < POSSIBLE
    scores[rows[weak]] = _never_rising(scores[rows[weak]].tolist())
    return np.concatenate([rows[~weak], rows[weak]]), np.floor(scores * 1e4) / 1e4


def _never_rising(scores: list[float]) -> list[float]:
    """This is isotonic regression: where the order and the scores disagree, those rows share their mean."""
    pools: list[tuple[float, int]] = []
    for mean in scores:
        count = 1
        while pools and pools[-1][0] < mean:
            other, more = pools.pop()
            mean, count = (mean * count + other * more) / (count + more), count + more
        pools.append((mean, count))
    return [mean for mean, count in pools for _ in range(count)]
