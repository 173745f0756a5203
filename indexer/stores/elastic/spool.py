"""Holds an input on disk, so that nothing is sent until all of it has been read without error."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import msgspec

from indexer.errors import StoreError
from indexer.model import PullRequest
from indexer.stores.marks import detach_marks

_decode = msgspec.json.Decoder(PullRequest).decode


class Spool:
    def __init__(self) -> None:
        self.marks: dict[str, str] = {}
        self._database = sqlite3.connect("")  # a temporary file, which even a kill does not leave behind
        self._database.execute("CREATE TABLE pulls (number INTEGER, record BLOB)")
        self._database.execute("CREATE INDEX by_number ON pulls (number)")

    def extend(self, pulls: Iterable[PullRequest]) -> None:
        self._database.executemany("INSERT INTO pulls VALUES (?, ?)", map(self._row, pulls))

    def numbers(self) -> list[int]:
        return [n for (n,) in self._database.execute("SELECT DISTINCT number FROM pulls ORDER BY number")]

    def versions(self, number: int) -> list[PullRequest]:
        """In the order that they arrived."""
        found = self._database.execute("SELECT record FROM pulls WHERE number = ? ORDER BY rowid", [number])
        return [_decode(record) for (record,) in found]

    def close(self) -> None:
        self._database.close()

    def _row(self, pull: PullRequest) -> tuple[int, bytes]:
        pull, marks = detach_marks(pull)
        self.marks |= marks
        return pull.number, msgspec.json.encode(pull)


@contextmanager
def spooled(pulls: Iterable[PullRequest]) -> Iterator[Spool]:
    try:
        with closing(Spool()) as spool:
            spool.extend(pulls)
            yield spool
    except sqlite3.Error as error:
        raise StoreError(f"Cannot hold the input in a temporary file: {error}") from error
