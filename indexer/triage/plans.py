"""Plans what resolving a group would do on the forge, from the store alone."""

from collections.abc import Collection
from itertools import compress

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from indexer.errors import InputError
from indexer.forges.conventions import heading, sign
from indexer.metadata import Closing, mark_name
from indexer.model import Heading, Mark, Record, Scan, Settings
from indexer.stores.protocol import History
from indexer.triage.groups import Partition
from indexer.triage.values import Resolution, Target

MARKER = "<!-- prdup resolve -->"

# These quote nobody and mention nobody. None may say "duplicate of", which GitHub acts on.
_WORDINGS = {
    "open": "Thank you for working on this. {keep} addresses the same problem and we are going ahead with "
    "it, so we are closing this one. Your review there would be welcome.",
    "merged": "Thank you for working on this. {keep} addresses the same problem and has been merged, so we "
    "are closing this one.",
    "own": "Thank you for this. We are going ahead with your {keep}, so we are closing this one.",
    "issue": "Thank you for the report. {keep} is about the same thing, so we are closing this one to keep "
    "the discussion in one place.",
}
_INVITATIONS = {
    "pull": "If this does something that {keep} does not, please say so here.",
    "issue": "If your case differs from {keep}, please say so here.",
}
_DOUBT = "it only closes the same issue. Name it, if it should go too"
_WITHDRAWN = "We had taken this for the same as {keep}, and have withdrawn that. Sorry for the noise."


def digest(*facts: object) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode(facts))


class Planner:
    """A planner says what keeping one item means for others, or what undoing that takes.

    `person` is who decides, and `signature` is what the comment may call them in public.
    """

    def __init__(self, history: History, keeper: Record, person: str | None, signature: str | None) -> None:
        self.history, self.keeper, self.person, self._signature = history, keeper, person, signature
        self.kept = Heading(*heading(history.repo, keeper))
        self.sign = sign(history.repo, keeper.kind)
        self.keep = f"{self.sign}{keeper.number}"  # as people write it
        self.metadata = history.store.metadata(history.collection)
        self._settings = history.store.metadata(history.repo.pulls).get(Settings) or Settings()

    def plan(self, numbers: Collection[int], *, undo: bool = False) -> Resolution:
        """Plan for some items. The default is those that the keeper has been kept over, even in part."""
        if not undo:
            self._check_keeper()
        items = self.history.pulls(sorted(set(numbers or self._begun()) - {self.keeper.number}))
        targets = map(self._undoing if undo else self._resolving, (items[number] for number in sorted(items)))
        return Resolution(self.kept, tuple(targets), undo)

    def plan_group(self, scan: Scan) -> Resolution:
        """Plan for the rest of the keeper's group, or for all that it covers if it is merged."""
        keep, alike = self.keeper.number, Partition()
        reasons = {link.pull.number: link.match.reasons for link in scan.covered if link.match.number == keep}
        sure = {*reasons, *self._begun()}
        for group in (*scan.groups, *scan.queue):
            if keep == group.covered_by or keep in group.reasons:
                reasons |= group.reasons
                sure.update(group.reasons if keep == group.covered_by else ())
                for link in (link for link in group.links if link.match.verdict == "likely"):
                    alike.join(link.pull.number, link.match.number)
        targets = []
        for target in self.plan({*reasons, *sure}).targets:
            # Unrelated work can claim to close the same issue, and so be in the group.
            if target.status == "planned" and target.number not in sure | alike[keep]:
                target = self._skip(self.history.pulls([target.number])[target.number], _DOUBT)
            targets.append(replace(target, why="; ".join(reasons.get(target.number, ())[:2])))
        return Resolution(self.kept, tuple(targets), False)

    def _begun(self) -> list[int]:
        closings = self.metadata.list(Closing)
        return [int(name) for name, one in closings.items() if one.keep == self.keeper.number]

    def _check_keeper(self) -> None:
        if lost := self.metadata.get(Closing, str(self.keeper.number)):
            winner = f"{self.sign}{lost.keep}"
            raise InputError(f"{self.keep} cannot be kept, since {winner} was kept over it. Undo that first.")
        if (self.keeper.kind, self.keeper.state) == ("pull", "closed"):
            raise InputError(f"{self.keep} cannot be kept, since it was closed without being merged.")

    def _resolving(self, item: Record) -> Target:
        keeper, closing = self.keeper, self.metadata.get(Closing, str(item.number))
        mark = self.metadata.get(Mark, mark_name(item.number, keeper.number))
        who = (mark and mark.by) or "somebody"
        if closing and closing.keep != keeper.number:
            return self._skip(item, f"{self.sign}{closing.keep} was kept over it")
        if mark and mark.decision == "distinct":
            return self._skip(item, f"{who} marked it as distinct from {self.keep}")
        if mark and mark.keep == item.number and mark.by != self.person:
            return self._skip(item, f"{who} chose to keep it")
        if closing and not closing.done:  # so go on with what was confirmed then
            return self._target(item, closing.comment, closing.label, closing.close, closing.seen)
        if closing and (closing.close or not self._settings.close):
            return self._skip(item, "it was resolved already")
        if not item.is_open:
            return self._skip(item, f"it is {item.state} already")
        close, label = self._settings.close, closing.label if closing else self._settings.label
        actions = self._comment(item) if close else "", label, close
        versions = [(one.number, one.title, one.body, one.commit) for one in (item, keeper)]
        return self._target(item, *actions, digest(actions, versions, item.updated_at))

    def _undoing(self, item: Record) -> Target:
        closing = self.metadata.get(Closing, str(item.number))
        if not closing or closing.keep != self.keeper.number:
            return self._skip(item, f"{self.keep} was not kept over it")
        comment = closing.comment and f"{MARKER}\n\n{_WITHDRAWN.format(keep=self.keep)}"
        label = "" if closing.had_label else closing.label
        return self._target(item, comment, label, closing.close, digest("undo", closing.seen), undo=True)

    def _comment(self, item: Record) -> str:
        keeper = self.keeper
        case = "merged" if keeper.state == "merged" else "open"
        case = "own" if case == "open" and item.author and item.author == keeper.author else case
        thanks = _WORDINGS["issue" if item.kind == "issue" else case].format(keep=self.keep)
        who = f"`{self._signature}`" if self._signature else "a maintainer"
        return "\n\n".join(
            [
                MARKER,
                self._settings.closing_comment or thanks,
                _INVITATIONS[item.kind].format(keep=self.keep),
                f"<sub>Decided by {who}, and posted with prdup.</sub>",
            ]
        )

    def _target(
        self, item: Record, comment: str, label: str, close: bool, seen: str, *, undo: bool = False
    ) -> Target:
        words = ("comment", f"label {label!r}", "close", "mark as a duplicate")
        if undo:
            words = ("withdraw the comment", f"take off {label!r}", "reopen", "restore the mark")
        note = ", ".join(compress(words, (comment, label, close, True)))
        named = heading(self.history.repo, item)
        return Target(
            *named, status="planned", note=note, comment=comment, label=label, close=close, seen=seen
        )

    def _skip(self, item: Record, note: str) -> Target:
        return Target(*heading(self.history.repo, item), status="skipped", note=note)
