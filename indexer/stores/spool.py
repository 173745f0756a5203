"""Keeps an input on disk as it is read, so that a write can go over it again without holding it in memory."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from indexer.analysis.batches import batches
from indexer.errors import StoreError
from indexer.model import Record

_decode = msgspec.msgpack.Decoder(list[Record]).decode


class Spool:
    """Iterating over a spool gives the records that it holds, and then reads and keeps the `unread` ones."""

    def __init__(self, unread: Iterable[Record] = ()) -> None:
        self.size, self._unread = 0, batches(unread)
        self._file = sqlite3.connect("")  # a temporary file, which even a kill does not leave behind
        self._file.executescript("PRAGMA page_size = 16384; CREATE TABLE batches (records BLOB)")

    def __iter__(self) -> Iterator[Record]:
        for (records,) in self._file.execute("SELECT records FROM batches"):
            yield from _decode(records)
        for batch in self._unread:
            self.add(batch)
            yield from batch

    def add(self, records: Sequence[Record]) -> None:
        try:
            self._file.execute("INSERT INTO batches VALUES (?)", [msgspec.msgpack.encode(records)])
        except sqlite3.Error as error:
            raise StoreError(f"Cannot hold the input in a temporary file: {error}") from error
        self.size += len(records)

    def close(self) -> None:
        self._file.close()
