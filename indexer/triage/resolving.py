"""Carries out a plan on the forge, one item at a time, so that any step can be repeated or undone.

The store notes what is about to be done before the forge hears of it. After that the forge, and not the
note, says which steps are still to take.
"""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from indexer.forges.forge import Forge, ForgeError, OwnComment, Remark, Standing, UnavailableError
from indexer.metadata import ClearedMark, Closing, mark_name
from indexer.model import Mark, Record
from indexer.triage.decisions import turn
from indexer.triage.plans import MARKER, Planner, digest
from indexer.triage.values import Confirmation, Target

_CHANGED = "has changed since it was indexed. Sync, and look again"


class _SkipError(Exception):
    """The item is left as it is, for this reason."""


class Resolver:
    """A resolver writes to one forge. `store` is given each item that it has changed."""

    def __init__(self, planner: Planner, forge: Forge, store: Callable[[list[Record]], object]) -> None:
        self._planner, self._forge, self._store, self._metadata = planner, forge, store, planner.metadata
        self._repo, self._kind, self._keep = planner.history.repo, planner.keeper.kind, planner.keeper.number
        self._standings = partial(forge.standings, self._repo, self._kind)

    def carry_out(self, confirmed: Confirmation) -> Iterator[Target]:
        """Yield what became of each confirmed item. One that fails stops no other."""
        outage = None
        for number, seen in sorted(confirmed.seen.items()):
            with turn(self._metadata, "resolve"):
                for target in self._planner.plan([number], undo=confirmed.undo).targets:
                    try:
                        if outage:
                            raise outage
                        if target.status == "planned":
                            if target.seen != seen:
                                raise _SkipError("its plan is not the one that was confirmed. Look again")
                            (self._undo if confirmed.undo else self._resolve)(target)
                            target = replace(target, status="done")
                    except _SkipError as reason:
                        target = replace(target, status="skipped", note=str(reason))
                    except ForgeError as error:
                        outage = error if isinstance(error, UnavailableError) else None
                        target = replace(target, status="failed", note=str(error))
                    yield target

    def _resolve(self, target: Target) -> None:
        number, place = target.number, (self._repo, self._kind, target.number)
        now = self._reread(number)
        comments = self._forge.comments(*place)
        closing = self._begin(target, now, comments)
        if now.item.is_open:
            self._metadata.swap(Mark, mark_name(number, self._keep), closing.before, closing.after)
            if target.comment:
                comment = OwnComment(self._forge, *place, MARKER)
                comment.publish(comment.copies(comments), target.comment)
            if not _has_label(now, target.label):
                self._forge.set_label(*place, target.label, on=True)
            if target.close:
                self._forge.close_as_duplicate(*place, self._keep)
        self._refresh(number)
        self._metadata.put(replace(closing, done=True), str(number))

    def _reread(self, number: int) -> Standing:
        keeper, found = self._planner.keeper, self._standings([self._keep, number])
        if not (kept := found.get(self._keep)) or number not in found:
            raise _SkipError(f"{self._planner.sign}{number if kept else self._keep} is gone")
        if kept.item.state == "closed" and keeper.state != "closed":
            raise _SkipError(f"{self._planner.keep} has been closed")
        if _differs(keeper, kept):  # mere activity is expected of the one that goes ahead
            raise _SkipError(f"{self._planner.keep} {_CHANGED}")
        return found[number]

    def _begin(self, target: Target, now: Standing, comments: list[Remark]) -> Closing:
        """Return the note of what is being done to an item, unless it has changed. Store it if it is new."""
        number, item = target.number, now.item
        closing = self._metadata.get(Closing, str(number))
        if closing and closing.close and _was_closed_by_us(now, closing):
            if item.is_open:
                raise _SkipError("somebody has reopened it")
            return closing
        if not item.is_open or now.locked:
            raise _SkipError("it is locked" if item.is_open else f"it is {item.state} already")
        # Our own steps move its date, so a run that continues them goes by what people have written.
        said = [one.id for one in comments if one.is_by_a_person]
        content = digest(item.title, item.body, now.commit, said)
        if closing and not closing.done:
            if closing.content != content:
                raise _SkipError("it has changed since it was partly resolved. Undo that, and look again")
            return closing
        stored = self._planner.history.pulls([number]).get(number)
        if not stored or _differs(stored, now) or stored.updated_at not in (None, item.updated_at):
            raise _SkipError(f"it {_CHANGED}")
        before, pair = self._metadata.get(Mark, mark_name(number, self._keep)), (number, self._keep)
        ours = Mark(max(pair), min(pair), "duplicate", self._planner.person, datetime.now(UTC), self._keep)
        closing = replace(
            closing  # it has only been labelled so far
            or Closing(
                keep=self._keep,
                label=target.label,
                had_label=_has_label(now, target.label),
                before=before,
                after=before if before and before.keep == self._keep else ours,
            ),
            comment=target.comment,
            close=target.close,
            seen=target.seen,
            content=content,
            our_closing=now.our_closing,
            done=False,
        )
        self._metadata.put(closing, str(number))
        return closing

    def _undo(self, target: Target) -> None:
        number, place = target.number, (self._repo, self._kind, target.number)
        if not (closing := self._metadata.get(Closing, str(number))):
            return
        if now := self._standings([number]).get(number):
            if target.close and now.item.state == "closed" and _was_closed_by_us(now, closing):
                self._forge.reopen(*place)
            if _has_label(now, target.label):
                self._forge.set_label(*place, target.label, on=False)
            comment = OwnComment(self._forge, *place, MARKER)
            if target.comment and (copies := comment.copies()):
                comment.publish(copies, target.comment)  # its author has had the mail, so it is not deleted
            self._refresh(number)
        name = mark_name(number, self._keep)
        if closing.before != closing.after and self._metadata.swap(Mark, name, closing.after, closing.before):
            self._metadata.put(ClearedMark(datetime.now(UTC)), name)
        self._metadata.delete(Closing, str(number))

    def _refresh(self, number: int) -> None:
        """Store what our own steps have changed. On Gitea, citing the keeper moves its date too."""
        self._store([one.item for one in self._standings([self._keep, number]).values()])


def _differs(stored: Record, now: Standing) -> bool:
    """Say whether an item's text or head is not what is stored, as far as that is known."""
    pairs = (stored.title, now.item.title), (stored.body, now.item.body), (stored.commit, now.commit)
    return any(old not in (None, new) for old, new in pairs)


def _was_closed_by_us(now: Standing, since: Closing) -> bool:
    return now.our_closing not in (None, since.our_closing)


def _has_label(now: Standing, label: str) -> bool:
    return label.lower() in map(str.lower, now.labels)
