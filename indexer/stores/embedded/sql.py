"""Reads and writes the rows of records and of metadata."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import zstandard

from indexer.model import Mark, Record
from indexer.stores.codec import damaged, decode_record, detach_marks, encode_record, update

_BATCH = 512


def select_range(collection: int, *, diffs: bool, only_open: bool = False) -> tuple[str, Sequence[int]]:
    where = "id BETWEEN ? AND ? AND open" if only_open else "id BETWEEN ? AND ?"
    return f"SELECT {_columns(diffs)} FROM records WHERE {where} ORDER BY id", id_range(collection)


def select_some(collection: int, numbers: Sequence[int], *, diffs: bool) -> tuple[str, Sequence[str]]:
    sql = f"SELECT {_columns(diffs)} FROM json_each(?) AS wanted JOIN records ON records.id = wanted.value"
    return sql, [str([collection << 32 | number for number in numbers if 0 < number < 1 << 32])]


def id_range(collection: int) -> tuple[int, int]:
    return collection << 32, (collection + 1 << 32) - 1


def decode(row: tuple[bytes, bytes | None]) -> Record:
    record, diff = row
    try:
        return decode_record(record, None if diff is None else zstandard.decompress(diff).decode())
    except (UnicodeDecodeError, zstandard.ZstdError) as error:
        raise damaged(error) from error


def batches(pulls: Iterable[Record]) -> Iterator[list[Record]]:
    remaining = iter(pulls)
    while batch := list(islice(remaining, _BATCH)):
        yield batch


def save(
    connection: sqlite3.Connection,
    collection: int,
    batch: list[Record],
    outcomes: Counter[str],
    marks: list[Mark],
) -> list[Record]:
    """Combine a batch with what is stored, and return the records that changed."""
    rows = connection.execute(*select_some(collection, [pull.number for pull in batch], diffs=True))
    stored = {pull.number: pull for pull in map(decode, rows)}
    changed = {}
    for pull in batch:
        pull, carried = detach_marks(pull)
        marks += carried
        new, outcome = update(stored.get(pull.number), pull)
        outcomes[outcome] += 1
        if new != stored.get(pull.number):
            stored[pull.number] = changed[pull.number] = new
    compressor = zstandard.ZstdCompressor(level=1)
    connection.executemany(
        "REPLACE INTO records VALUES (?, ?, ?, ?)",
        [
            (
                collection << 32 | number,
                pull.is_open,
                encode_record(pull),
                None if pull.diff is None else compressor.compress(pull.diff.encode()),
            )
            for number, pull in changed.items()
        ],
    )
    return list(changed.values())


def write_entries(connection: sqlite3.Connection, scope: str, texts: Mapping[str, str | None]) -> None:
    """Set each entry of metadata, or delete it if its text is None."""
    connection.executemany("DELETE FROM metadata WHERE scope = ? AND name = ?", [(scope, n) for n in texts])
    rows = [(scope, name, text) for name, text in texts.items() if text is not None]
    connection.executemany("INSERT INTO metadata VALUES (?, ?, ?)", rows)


def _columns(diffs: bool) -> str:
    return "record, diff" if diffs else "record, NULL"
