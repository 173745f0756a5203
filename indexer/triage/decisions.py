"""Records decisions as marks, refuses one that is made on an outdated view, and undoes them step by step."""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import combinations
from typing import ClassVar

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from indexer.errors import ConflictError, InputError
from indexer.forges.conventions import sign
from indexer.metadata import ClearedMark, Metadata, mark_name
from indexer.model import Decision, Mark, Record
from indexer.stores.protocol import History
from indexer.triage.values import Choice, Step

MAX_STEPS = 100  # that one person can undo

_ABANDONED = 10  # seconds after which the holder of a turn is taken to have been killed

Pair = tuple[int, int]  # the later number first


class Steps(Struct, frozen=True):
    """These are the steps that one person can undo, oldest first, kept under that person's name."""

    family: ClassVar[str] = "undo"

    steps: tuple[Step, ...] = ()


class Turn(Struct, frozen=True):
    """Whoever has stored this may write marks. A decision writes several, and a swap guards only one."""

    family: ClassVar[str] = "turn"

    holder: str


def marks_among(marks: Iterable[Mark], numbers: Collection[int]) -> tuple[Mark, ...]:
    """Return the marks between two of the numbers, in one order."""
    inside = set(numbers)
    return tuple(sorted((mark for mark in marks if {mark.later, mark.earlier} <= inside), key=_pair))


def state_of(marks: tuple[Mark, ...]) -> str:
    """Return a short text that differs once any of the marks does."""
    return xxh3_64_hexdigest(msgspec.json.encode(marks))


@contextmanager
def turn(metadata: Metadata, name: str = "") -> Iterator[None]:
    """Wait until no other process has the turn of this name, and hold it."""
    ours, waited_for, since = Turn(os.urandom(8).hex()), None, 0.0
    while True:
        if (held := metadata.get(Turn, name)) != waited_for:
            waited_for, since = held, time.monotonic()
        is_free = not held or time.monotonic() - since > _ABANDONED
        if is_free and metadata.swap(Turn, name, held, ours):
            break
        time.sleep(0.02)
    try:
        yield
    finally:
        metadata.swap(Turn, name, ours, None)


class Decider:
    """A decider writes one person's marks in one collection."""

    def __init__(self, history: History, person: str | None) -> None:
        self._metadata, self._person = history.store.metadata(history.collection), person
        self._sign = sign(history.repo, history.kind)

    def steps(self) -> tuple[Step, ...]:
        return (self._metadata.get(Steps, self._person or "") or Steps()).steps

    def mark(self, a: int, b: int, decision: Decision | None, seen: str | None) -> None:
        both, pair = f"{self._sign}{a} and {self._sign}{b}", (int(max(a, b)), int(min(a, b)))
        summary = f"marked {both} as {decision}" if decision else f"cleared the mark on {both}"
        with turn(self._metadata):
            self._record(summary, (a, b), self._marks_as_seen((a, b), seen), {pair: decision})

    def decide(self, choice: Choice, items: Mapping[int, Record]) -> Step:
        summary, wanted = _meaning(choice, items, self._sign)
        with turn(self._metadata):
            held = self._marks_as_seen(choice.numbers, choice.seen)
            for mark in held if choice.seen is None else ():
                if mark.by != self._person and wanted.get(_pair(mark), mark.decision) != mark.decision:
                    raise _conflict([mark], self._sign)
            return self._record(summary, choice.numbers, held, wanted, choice.keep)

    def undo(self, identity: str | None) -> Step:
        with turn(self._metadata):
            steps = self.steps()
            step = next((step for step in reversed(steps) if identity in (None, step.id)), None)
            if not step and identity:
                raise ConflictError("That has been undone already.")
            if not step:
                raise InputError("You have no decision to undo. Those on issues need --kind issue.")
            pairs = set(map(_pair, step.before + step.after))
            held = {mark for mark in self._marks_as_seen(step.numbers, None) if _pair(mark) in pairs}
            if held != set(step.after):
                raise _conflict(held.difference(step.after), self._sign)
            self._write(step.after, step.before, [other for other in steps if other is not step])
        return step

    def _marks_as_seen(self, numbers: Collection[int], seen: str | None) -> tuple[Mark, ...]:
        held = marks_among(self._metadata.list(Mark).values(), numbers)
        if seen not in (None, state_of(held)):
            raise _conflict(held, self._sign)
        return held

    def _record(
        self,
        summary: str,
        numbers: tuple[int, ...],
        held: tuple[Mark, ...],
        wanted: Mapping[Pair, Decision | None],
        keep: int | None = None,
    ) -> Step:
        now = datetime.now(UTC)
        before = tuple(mark for mark in held if _pair(mark) in wanted)
        after = tuple(
            Mark(*pair, decision, self._person, now, keep if decision == "duplicate" else None)
            for pair, decision in wanted.items()
            if decision
        )
        step = Step(os.urandom(8).hex(), summary, tuple(map(int, numbers)), now, before, after)
        if before or after:
            self._write(before, after, [*self.steps(), step][-MAX_STEPS:])
        return step

    def _write(self, old: Iterable[Mark], new: Iterable[Mark], steps: list[Step]) -> None:
        made = {mark_name(*_pair(mark)): mark for mark in new}
        cleared = {mark_name(*_pair(mark)) for mark in old}  # even if an undo puts an older mark there
        self._metadata.put_all(
            [
                *made.items(),
                *((name, ClearedMark(datetime.now(UTC))) for name in cleared),
                (self._person or "", Steps(tuple(steps))),
            ],
            deleting=[(Mark, name) for name in cleared - made.keys()],
        )


def _meaning(choice: Choice, items: Mapping[int, Record], sign: str) -> tuple[str, dict[Pair, Decision]]:
    """Return a choice in words, and as a decision for each pair that it is about."""
    numbers, keep, chosen = sorted(items), choice.keep, choice.keep or choice.take_out
    if not numbers[1:]:
        raise InputError("A decision needs two different numbers or more.")
    if choice.keep and choice.take_out:
        raise InputError("Either keep one or take one out, not both.")
    if chosen and chosen not in items:
        raise InputError(f"{sign}{chosen} is not one of {_listed(numbers, sign)}.")
    merged = {number for number in numbers if items[number].state == "merged"}
    pairs = [(b, a) for a, b in combinations(numbers, 2) if not {a, b} <= merged]
    others = _listed([number for number in numbers if number != chosen], sign)
    if not chosen:
        return f"dismissed {others}", dict.fromkeys(pairs, "distinct")
    if not keep:
        return f"took {sign}{chosen} out of {others}", {pair: "distinct" for pair in pairs if chosen in pair}
    wanted: dict[Pair, Decision] = {pair: "duplicate" for pair in pairs if keep in pair}
    if keep not in merged:  # so no merged one has done its work
        wanted |= {pair: "distinct" for pair in pairs if merged.intersection(pair)}
    return f"kept {sign}{keep} over {others}", wanted


def _conflict(marks: Collection[Mark], sign: str) -> ConflictError:
    what = "A mark that you saw has been cleared"
    if marks:
        last = max(marks, key=lambda mark: mark.at.timestamp() if mark.at else 0)
        when = f" at {last.at:%Y-%m-%d %H:%M} UTC" if last.at else ""
        both = f"{sign}{last.later} and {sign}{last.earlier}"
        what = f"{last.by or 'Somebody'} marked {both} as {last.decision}{when}"
    return ConflictError(f"The marks are not as you saw them, so nothing was changed. {what}.")


def _listed(numbers: Iterable[int], sign: str) -> str:
    return ", ".join(f"{sign}{number}" for number in numbers)


def _pair(mark: Mark) -> Pair:
    return mark.later, mark.earlier
