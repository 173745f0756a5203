"""Marks are kept as notes named `mark/LATER/EARLIER`."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import structs

from indexer.model import Mark, PullRequest
from indexer.stores.protocol import Marks

MARK_PREFIX = "mark/"


def mark_name(a: int, b: int) -> str:
    return f"{MARK_PREFIX}{max(a, b)}/{min(a, b)}"


def read_marks(notes: Mapping[str, str]) -> Marks:
    marks: dict[int, dict[int, Mark]] = {}
    for name, value in notes.items():
        a, b = map(int, name.removeprefix(MARK_PREFIX).split("/"))
        mark: Mark = "duplicate" if value == "duplicate" else "distinct"
        marks.setdefault(a, {})[b] = marks.setdefault(b, {})[a] = mark
    return marks


def detach_marks(pull: PullRequest) -> tuple[PullRequest, dict[str, str]]:
    """The bare record, and the notes for the marks that it carried."""
    if not (pull.duplicate_of or pull.distinct_from):
        return pull, {}
    notes = {mark_name(pull.number, other): "duplicate" for other in pull.duplicate_of}
    notes |= {mark_name(pull.number, other): "distinct" for other in pull.distinct_from}
    notes.pop(mark_name(pull.number, pull.number), None)
    return structs.replace(pull, duplicate_of=(), distinct_from=()), notes


def attach_marks(pulls: Iterable[PullRequest], marks: Marks) -> Iterator[PullRequest]:
    """Both records of a pair carry its mark."""
    for pull in pulls:
        own = sorted(marks.get(pull.number, {}).items())
        yield structs.replace(
            pull,
            duplicate_of=tuple(other for other, mark in own if mark == "duplicate"),
            distinct_from=tuple(other for other, mark in own if mark == "distinct"),
        )
