"""Sets the query beside each shortlisted candidate, as the first and the second of a pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from indexer.analysis.diffs import same_patch
from indexer.model import PullRequest
from indexer.ranking.changes import Change, query_change, stored_changes
from indexer.ranking.evidence import Evidence

TRUNKS = {"main", "master", "trunk"}


@dataclass(frozen=True)
class Pair:
    """`ours` is the query, and `theirs` is the candidate in one `row` of the evidence."""

    row: int
    ours: Change
    theirs: Change
    others: Sequence[Change]  # the whole shortlist

    @cached_property
    def asked_second(self) -> bool:
        """Work that is not yet submitted comes after everything."""
        return not 0 < self.ours.pull.number < self.theirs.pull.number

    @property
    def first(self) -> Change:
        return self.theirs if self.asked_second else self.ours

    @property
    def second(self) -> Change:
        return self.ours if self.asked_second else self.theirs

    @cached_property
    def shared_commits(self) -> set[str]:
        return set(self.ours.pull.commit_fingerprints or ()).intersection(
            self.theirs.pull.commit_fingerprints or ()
        )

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

    @cached_property
    def own_changes(self) -> tuple[Change, Change]:
        """These are the first and the second without the commits that both carry, unless that is all."""
        first, second = self.first, self.second
        if not self.shared_commits or self.same_patch:
            return first, second
        return first.without(second), second.without(first)

    @cached_property
    def same_patch(self) -> bool:
        return self.ours.has_patch_of(self.theirs)

    @cached_property
    def identical(self) -> bool:
        """This is whether they also change those lines at the same places, which the model is not told."""
        ours, theirs = self.ours.pull.diff or "", self.theirs.pull.diff or ""
        return self.same_patch and same_patch(ours, theirs, {file.path for file in self.ours.files})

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


def is_unsubmitted(pull: PullRequest) -> bool:
    """Say whether it is a text or a branch. One from another repository has no number here either."""
    return not (pull.number or pull.state or pull.inferred)


def read_pairs(evidence: Evidence, rows: Sequence[int]) -> tuple[Change, list[Pair]]:
    """Return the query's change, and a pair for each row whose record is still there."""
    query, rows_of = evidence.query, {int(evidence.numbers[row]): row for row in rows}
    ours = query_change(query.history, query.written)
    others = list(stored_changes(query.history, list(rows_of), diffs=bool(query.pull.diff)).values())
    return ours, [Pair(rows_of[theirs.pull.number], ours, theirs, others) for theirs in others]
