"""The rows of the `pulls` table."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import zstandard

from indexer.model import PullRequest
from indexer.stores.marks import detach_marks
from indexer.stores.records import damaged, decode_record, encode_record, update

_BATCH = 512


def select_range(repo: int, *, diffs: bool, only_open: bool = False) -> tuple[str, Sequence[int]]:
    where = "id BETWEEN ? AND ? AND open" if only_open else "id BETWEEN ? AND ?"
    return f"SELECT {_columns(diffs)} FROM pulls WHERE {where} ORDER BY id", id_range(repo)


def select_some(repo: int, numbers: Sequence[int], *, diffs: bool) -> tuple[str, Sequence[str]]:
    sql = f"SELECT {_columns(diffs)} FROM json_each(?) AS wanted JOIN pulls ON pulls.id = wanted.value"
    return sql, [str([repo << 32 | number for number in numbers if 0 < number < 1 << 32])]


def id_range(repo: int) -> tuple[int, int]:
    return repo << 32, (repo + 1 << 32) - 1


def decode(row: tuple[bytes, bytes | None]) -> PullRequest:
    record, diff = row
    try:
        return decode_record(record, None if diff is None else zstandard.decompress(diff).decode())
    except (UnicodeDecodeError, zstandard.ZstdError) as error:
        raise damaged(error) from error


def batches(pulls: Iterable[PullRequest]) -> Iterator[list[PullRequest]]:
    remaining = iter(pulls)
    while batch := list(islice(remaining, _BATCH)):
        yield batch


def save(
    connection: sqlite3.Connection,
    repo: int,
    batch: list[PullRequest],
    tally: Counter[str],
    notes: dict[str, str],
) -> list[PullRequest]:
    """Combine a batch with what is stored, and return the records that changed."""
    rows = connection.execute(*select_some(repo, [pull.number for pull in batch], diffs=True))
    stored = {pull.number: pull for pull in map(decode, rows)}
    changed = {}
    for pull in batch:
        pull, marks = detach_marks(pull)
        notes |= marks
        new, outcome = update(stored.get(pull.number), pull)
        tally[outcome] += 1
        if outcome != "unchanged":
            stored[pull.number] = changed[pull.number] = new
    compressor = zstandard.ZstdCompressor(level=1)
    connection.executemany(
        "REPLACE INTO pulls VALUES (?, ?, ?, ?)",
        [
            (
                repo << 32 | number,
                pull.is_open,
                encode_record(pull),
                None if pull.diff is None else compressor.compress(pull.diff.encode()),
            )
            for number, pull in changed.items()
        ],
    )
    return list(changed.values())


def _columns(diffs: bool) -> str:
    return "record, diff" if diffs else "record, NULL"
