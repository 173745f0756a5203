"""Decides what a match is. The model says how alike two changes are; these rules say why they might be."""

from dataclasses import dataclass
from functools import cached_property

from indexer.analysis.fields import FIELD
from indexer.model import PullRequest, Verdict
from indexer.ranking import wording
from indexer.ranking.evidence import LEVELS, Evidence

Judgement = tuple[Verdict | None, str | None]  # and the reason, when a rule decided it

_TRUNKS = {"main", "master", "trunk"}


@dataclass(frozen=True)
class Pair:
    evidence: Evidence
    row: int
    other: PullRequest

    @property
    def pull(self) -> PullRequest:
        return self.evidence.query.pull

    @cached_property
    def their_citations(self) -> dict[int, str]:
        return wording.citations(self.other, self.evidence.query.history.repo.path)

    def cosine(self, field: str) -> float:
        return float(self.evidence.cosines[self.row, FIELD[field]])


def judge(pair: Pair, strength: Verdict | None) -> Judgement:
    """`strength` is the verdict that the model alone would give."""
    if known := _known_to_the_author(pair, strength):
        return known
    ours, theirs = wording.bump(pair.pull), wording.bump(pair.other)
    if ours and theirs:
        if ours.name != theirs.name:
            return None, None
        if ours != theirs:
            return "related", f"another bump of {ours.name}"
        if not pair.cosine("author"):
            return _other_branch(pair) or ("likely", f"both raise {ours.name} to {ours.version}")
    if not strength or _only_boilerplate(pair):
        return None, None
    if elsewhere := _other_branch(pair):
        return elsewhere
    if _stacked(pair):
        return "related", "they carry some of the same commits"
    if pair.cosine("author"):
        return _own_work(pair, strength)
    if _in_a_series(pair):
        return None, None
    return ("possible" if _apart(pair) or _thin(pair) else strength), None


def _known_to_the_author(pair: Pair, strength: Verdict | None) -> Judgement | None:
    pull, other = pair.pull, pair.other
    if not pull.number and pull.commit and pull.commit == other.commit:
        return "related", "it is this very commit"
    undone = pair.evidence.crossed[pair.row, [FIELD["added"], FIELD["removed"]]]
    mirrored = undone.min() > 0.7 and pair.cosine("added") < 0.5
    if mirrored or wording.reverts(pull, other) or wording.reverts(other, pull):
        return "related", "one reverts the other"
    ours = pair.evidence.query.citations.get(other.number)
    maybe_named = str(pull.number) in f"{other.title}{other.body}"  # quicker than reading its citations
    theirs = pair.their_citations.get(pull.number) if maybe_named else None
    if (how := ours or theirs) and (strength or how != "mentions"):
        return "related", f"this one names #{other.number}" if ours else f"it names #{pull.number}"
    if strength and wording.is_revert(pull) != wording.is_revert(other):
        return "related", "one is a revert"
    return None


def _other_branch(pair: Pair) -> Judgement | None:
    pull, other = pair.pull, pair.other
    if pull.base and other.base:
        if pull.base != other.base and not {pull.base, other.base} <= _TRUNKS:
            return "related", f"sent to {other.base}, not {pull.base}"
    elif wording.is_backport(pull) or wording.is_backport(other):
        return "related", "one is a backport"
    return None


def _own_work(pair: Pair, strength: Verdict) -> Judgement:
    """One author's pull requests are alike anyway. Only a second copy of live work is a duplicate."""
    if strength != "likely":
        return None, None
    # With no base branch to go by, a second copy is most often a backport.
    same_target = pair.pull.base == pair.other.base and (pair.pull.base or pair.other.state == "open")
    both_live = not pair.evidence.days_ended[pair.row] and (same_target or not pair.pull.number)
    alike = pair.cosine("words") > 0.7 and pair.cosine("spelling") > 0.5
    copy = alike and not _in_a_series(pair) and not _apart(pair)
    return ("likely" if both_live and copy else "related"), "same author"


def _in_a_series(pair: Pair) -> bool:
    """One pattern, applied to another subject."""
    same_place = min(pair.cosine("files"), pair.cosine("location")) > 0.5
    if same_place and (pair.cosine("net_change") > 0.9 or pair.cosine("references")):
        return False
    return wording.differ_in_figures(pair.pull, pair.other) or wording.fill_one_pattern(pair.pull, pair.other)


def _only_boilerplate(pair: Pair) -> bool:
    """One description and nothing else in common: a template too new for the history to show."""
    others = pair.cosine("title") + pair.cosine("files") + pair.cosine("references")
    return pair.cosine("description") > 0.7 and not others


def _apart(pair: Pair) -> bool:
    """Both list their files, and they share none."""
    return pair.evidence.levels[pair.row] > 0 and not pair.cosine("files")


def _stacked(pair: Pair) -> bool:
    """Two people do not write many rare lines alike under titles that have nothing in common."""
    rare_lines = pair.evidence.mass[pair.row, FIELD["added"]]
    return rare_lines > 15 and pair.cosine("added") > 0.3 and pair.cosine("spelling") < 0.3


def _thin(pair: Pair) -> bool:
    """With no diffs to check, a few shared words or a shared mention more often mean a follow-up."""
    if pair.evidence.levels[pair.row] == LEVELS.index("diff") or pair.cosine("words") > 0.4:
        return False
    ours, theirs = pair.evidence.query.citations, pair.their_citations
    return not any(how == theirs.get(number) == "closes" for number, how in ours.items())
