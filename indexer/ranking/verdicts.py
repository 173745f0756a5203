"""Turns the model's estimate for a pair into what people are told. Only a stated fact overrules it."""

from typing import NamedTuple

from indexer.forges.conventions import cite
from indexer.model import Relation, Verdict
from indexer.ranking import wording
from indexer.ranking.changes import Change
from indexer.ranking.pairs import Pair, is_unsubmitted
from indexer.ranking.reasons import differences
from indexer.ranking.trees import Estimate

LIKELY = 0.7
POSSIBLE = 0.3
_RELATED_SCORES = (0.05, 0.25)  # high enough that its odds do not sink it in the order, and below POSSIBLE
_SAME_PATCH = 0.95  # the least score of an identical patch for the same branch
_SAME_ISSUE = 0.75  # and of an open pull request for the issue that unsubmitted work closes
_RELATED = 0.55  # the probability of some relation, from which a pair is called related
_WIDER = 0.35  # the probability that the query does more, from which it is not called covered

# These ways of citing a pull request say how the two are related.
DECLARED: dict[wording.Citation, Relation] = {
    "replaces": "resubmit",
    "builds on": "builds",
    "reverts": "builds",
    "backports": "backport",
}


class Judgement(NamedTuple):
    """`why` gives the relation or an identical patch in words, and `left` is what only the query does."""

    same: float
    relation: Relation | None = None
    why: str | None = None
    left: str | None = None


def verdict_of(score: float, relation: Relation | None) -> Verdict | None:
    """Return the verdict that goes with a score."""
    return "likely" if score >= LIKELY else "possible" if score >= POSSIBLE else relation and "related"


def judge(pair: Pair, estimate: Estimate) -> Judgement:
    """Decide what a pair is."""
    if pair.is_own:
        return Judgement(_RELATED_SCORES[1], "own", "it is this very branch, or the branch is stacked on it")
    estimate = estimate._replace(same=max(estimate.same, _least(pair)))
    if related := _stated(pair, estimate) or (estimate.same < POSSIBLE and _inferred(pair, estimate)):
        least, most = _RELATED_SCORES
        return Judgement(min(max(estimate.same, least), most), *related)
    why = "identical patch" if pair.identical else None
    return Judgement(estimate.same, None, why, _left(pair, estimate) if estimate.same >= POSSIBLE else None)


def _least(pair: Pair) -> float:
    """Return the score that plain facts assure. Whoever has sent nothing yet should hear of more of them."""
    if pair.identical and pair.other_base is False and not pair.had_ended(pair.first):
        return _SAME_PATCH  # merging either empties the other
    if not is_unsubmitted(pair.ours.pull):
        return 0
    if pair.identical and not pair.ours.pull.base:  # which is named only if it is not the default branch
        return _SAME_PATCH
    if pair.theirs.pull.is_open and pair.ours.citations.closes & pair.theirs.citations.closes:
        return _SAME_ISSUE if pair.theirs.pull.state else POSSIBLE
    return 0


def _stated(pair: Pair, estimate: Estimate) -> tuple[Relation, str] | None:
    """Return what the authors, or git, say outright."""
    ours, theirs = pair.ours, pair.theirs
    for one, other, subject in ((ours, theirs, "this one"), (theirs, ours, "it")):
        if (how := one.citation_of(other)) in DECLARED:
            return DECLARED[how], f"{subject} {how} {_name(other)}"
    if not _is_linked(estimate):
        return None
    revert = pair.revert_of(pair.first)
    if revert and revert is not pair.second and pair.was_merged(revert):
        return "builds", f"{_name(revert)} reverted {_name(pair.first)} in between"
    if pair.other_base:
        stacked = estimate.otherwise["builds"] > estimate.same + estimate.otherwise["backport"]
        return "builds" if stacked else "backport", f"sent to {theirs.pull.base}, not {ours.pull.base}"
    if pair.other_base is None and (wording.is_backport(ours.pull) or wording.is_backport(theirs.pull)):
        return "backport", "one is a backport"
    return None


def _inferred(pair: Pair, estimate: Estimate) -> tuple[Relation, str] | None:
    """Return the relation that the model finds. Of a series, only another version of one package is told."""
    ours, theirs = pair.ours, pair.theirs
    if ours.bump and theirs.bump and ours.bump.name == theirs.bump.name and ours.bump != theirs.bump:
        return "series", f"another version of {ours.bump.name}"
    relations: tuple[Relation, ...] = ("resubmit", "backport", "builds")
    relation = max(relations, key=estimate.otherwise.__getitem__)
    return (relation, _in_words(pair, relation)) if _is_linked(estimate) else None


def _is_linked(estimate: Estimate) -> bool:
    return 1 - estimate.otherwise["unrelated"] - estimate.otherwise["series"] >= _RELATED


def _in_words(pair: Pair, relation: Relation) -> str:
    first, second = pair.first, pair.second
    if relation == "resubmit":
        return "the same work, sent again"
    if relation == "backport":
        return "the same change, probably for another branch"
    if pair.shared_commits:
        return "one is stacked on the other"
    if second.undoes(first):
        return "one reverts the other"
    if wording.are_opposite(first.title_words, second.title_words):
        return "the opposite change"
    return "one seems to build on the other"


def _left(pair: Pair, estimate: Estimate) -> str | None:
    """Name the plainest thing that the query does and the candidate does not."""
    if revert := pair.revert_of(pair.theirs):
        return f"all of it, since {_name(revert)} reverted {_name(pair.theirs)}"
    wider = estimate.second_is_wider if pair.asked_second else estimate.first_is_wider
    if wider < _WIDER or pair.identical:
        return None
    vague = None if pair.ours.files and pair.theirs.files else "part of what it describes"
    return next(differences(pair.ours, [pair.theirs]), vague)


def _name(change: Change) -> str:
    return cite(change.repo, change.pull.number, "pull") if change.pull.number else "this one"
