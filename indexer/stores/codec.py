"""Encodes a record as every store keeps it: as JSON, apart from its diff and from its marks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import structs

from indexer.errors import StoreError
from indexer.model import Decision, Mark, Record
from indexer.stores.combining import combine
from indexer.stores.protocol import Marks

Row = TypeVar("Row")

_decode = msgspec.json.Decoder(Record).decode


class DamagedRecordError(StoreError):
    """Stored records cannot be read. If only the diff of one is damaged, the rest of it `remains`."""

    def __init__(self, numbers: list[int], remains: Record | None = None) -> None:
        self.numbers, self.remains = numbers, remains
        names = ", ".join(f"item {number}" for number in numbers)
        super().__init__(f"The store's copy of {names} is damaged. Indexing an item again replaces its copy.")


def encode_record(record: Record) -> bytes:
    return msgspec.json.encode(record if record.diff is None else structs.replace(record, diff=None))


def decode_record(encoded: bytes | str, diff: str | None, number: int = 0) -> Record:
    try:
        record = _decode(encoded)
    except (ValueError, TypeError) as error:
        raise DamagedRecordError([number]) from error
    if not isinstance(diff, str | None):
        raise DamagedRecordError([record.number], structs.replace(record, commit=None))
    return record if diff is None else structs.replace(record, diff=diff)


def readable(decode: Callable[[Row], Record], rows: Iterable[Row]) -> Iterator[Record]:
    """Yield all that can be read of some stored rows, and then raise one error that names the damaged."""
    damaged = []
    for row in rows:
        try:
            yield decode(row)
        except DamagedRecordError as error:
            damaged += error.numbers
            if error.remains:
                yield error.remains
    if damaged:
        raise DamagedRecordError(damaged)


def salvaged(decode: Callable[[Row], Record], rows: Iterable[Row]) -> Iterator[Record]:
    """Yield all that can be read of some stored rows, for work that a damaged one must not stop."""
    with suppress(DamagedRecordError):
        yield from readable(decode, rows)


def update(stored: Record | None, arriving: Record) -> tuple[Record, str]:
    """Return what to store, and the field of `Changes` that counts it. A new origin alone is no change."""
    if stored is None:
        return arriving, "added"
    new = stored if stored == arriving else combine(stored, arriving)
    return new, "unchanged" if new == stored or new.as_item() == stored.as_item() else "updated"


def decisions(made: Mapping[str, Mark]) -> Marks:
    """Turn a collection's marks into the decision for each number about each other."""
    marks: dict[int, dict[int, Decision]] = {}
    for mark in made.values():
        marks.setdefault(mark.later, {})[mark.earlier] = mark.decision
        marks.setdefault(mark.earlier, {})[mark.later] = mark.decision
    return marks
