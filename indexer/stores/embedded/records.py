"""The rows of the `pulls` table."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import msgspec
import zstandard

from indexer.errors import StoreError
from indexer.model import PullRequest, combine
from indexer.stores.marks import detach_marks

_BATCH = 512
_decode = msgspec.json.Decoder(PullRequest).decode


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
        pull = _decode(record)
        return (
            pull if diff is None else msgspec.structs.replace(pull, diff=zstandard.decompress(diff).decode())
        )
    except (ValueError, zstandard.ZstdError) as error:
        raise StoreError(
            f"A stored record is damaged ({error}). Remove the repository and index it again."
        ) from error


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
        old = stored.get(pull.number)
        new = pull if old is None or old == pull else combine(old, pull)
        tally["added" if old is None else "unchanged" if new == old else "updated"] += 1
        if new != old:
            stored[pull.number] = changed[pull.number] = new
    compressor = zstandard.ZstdCompressor(level=1)
    connection.executemany(
        "REPLACE INTO pulls VALUES (?, ?, ?, ?)",
        [
            (
                repo << 32 | number,
                pull.is_open,
                msgspec.json.encode(msgspec.structs.replace(pull, diff=None)),
                None if pull.diff is None else compressor.compress(pull.diff.encode()),
            )
            for number, pull in changed.items()
        ],
    )
    return list(changed.values())


def _columns(diffs: bool) -> str:
    return "record, diff" if diffs else "record, NULL"
