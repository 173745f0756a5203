"""Sets the query beside each shortlisted candidate, as the first and the second of a pair."""

from collections.abc import Sequence

from indexer.analysis.diffs import same_patch
from indexer.model import PullRequest
from indexer.ranking.changes import Change, stored_changes
from indexer.ranking.evidence import Evidence

TRUNKS = {"main", "master", "trunk"}


class Pair:
    """A pair holds the query as `ours`, and the candidate in one `row` of the evidence as `theirs`.

    Attributes:
        others: The whole shortlist.
        first: The earlier of the two. Work that is not yet submitted is always `second`.
        other_base: Whether they were sent to different branches, or None when that is not known.
        same_patch: Whether they add and remove the same lines.
        identical: Whether they also do so at the same places, which the model is not told.
        own_changes: The first and the second without the commits that both carry, unless that is all.
    """

    def __init__(self, row: int, ours: Change, theirs: Change, others: Sequence[Change]) -> None:
        self.row, self.ours, self.theirs, self.others = row, ours, theirs, others
        a, b = ours.pull, theirs.pull
        self.asked_second = not 0 < a.number < b.number
        self.first, self.second = self.own_changes = (theirs, ours) if self.asked_second else (ours, theirs)
        self.other_base = are_other_bases(a.base, b.base)
        self.same_patch = ours.has_patch_of(theirs)
        paths = {file.path for file in ours.files}
        self.identical = self.same_patch and same_patch(a.diff or "", b.diff or "", paths)
        self.shared_commits = set(a.commit_fingerprints or ()).intersection(b.commit_fingerprints or ())
        if self.shared_commits and not self.same_patch:
            self.own_changes = self.first.without(self.second), self.second.without(self.first)

    @property
    def is_own(self) -> bool:
        """Say whether the query is a later state of the candidate's branch, by its commits or name."""
        ours, theirs = self.ours.pull, self.theirs.pull
        if ours.number:
            return False
        if self.shared_commits or theirs.commit in (ours.commit or "", *(ours.commit_fingerprints or ())):
            return True
        owner, _, name = (ours.head or "").rpartition(":")
        if name != theirs.head:
            return False
        # Anybody may have opened it from a branch of the repository itself. Known commits tell more.
        if owner == self.ours.repo.path.partition("/")[0] and not (theirs.commit or name in TRUNKS):
            return theirs.is_open
        return (theirs.author or "?").lower() in (owner, (ours.author or "").lower())

    def revert_of(self, change: Change) -> Change | None:
        """Return a merged pull request on the shortlist that undid a merged one."""
        number = change.pull.number
        for other in self.others if change.pull.state == "merged" else ():
            if other.pull.number > number and other.pull.state == "merged" and other.undoes(change):
                return other
        return None

    def had_ended(self, change: Change) -> bool:
        """Return whether it was closed or merged when the second was opened."""
        ended, opened = change.pull.merged_at or change.pull.closed_at, self.second.pull.created_at
        if ended and opened:
            return ended < opened
        return not (self.second.pull.number or change.pull.is_open)

    def was_merged(self, change: Change) -> bool:
        """Return whether it was merged when the second was opened."""
        return change.pull.state == "merged" and self.had_ended(change)


def are_other_bases(ours: str | None, theirs: str | None) -> bool | None:
    """Say whether two base branches differ, or None if one is unknown. All names of a trunk are one."""
    return ours != theirs and not {ours, theirs} <= TRUNKS if ours and theirs else None


def is_unsubmitted(pull: PullRequest) -> bool:
    """Say whether it is a text or a branch. One from another repository has no number here either."""
    return not (pull.number or pull.state or pull.inferred)


def read_pairs(evidence: Evidence, rows: Sequence[int]) -> list[Pair]:
    """Return a pair for each row whose record is still there."""
    query, rows_of = evidence.query, {int(evidence.numbers[row]): row for row in rows}
    others = list(stored_changes(query.history, list(rows_of), diffs=bool(query.pull.diff)).values())
    return [Pair(rows_of[theirs.pull.number], query.change, theirs, others) for theirs in others]
