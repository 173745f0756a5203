"""Opens the SQLite file of the user's data. A write is one short transaction, and never blocks a reader."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import zstandard
from msgspec import structs

from indexer.errors import StoreError
from indexer.model import Record
from indexer.stores import migration
from indexer.stores.codec import DamagedRecordError, decode_record, salvaged

FORMAT = 2
PATIENCE = 300  # seconds that a writer waits for its turn
_MAPPED = 2_000_000_000  # bytes, about the most that SQLite allows

OF_COLLECTION = "id BETWEEN ?1 << 32 AND (?1 + 1 << 32) - 1"
# Both take a collection's id, and whether to read diffs. Then come JSON numbers, or whether only open ones.
_SELECT = "SELECT records.id & 0xFFFFFFFF, record, CASE WHEN ?2 THEN diff END"
SOME = f"{_SELECT} FROM json_each(?3) CROSS JOIN records ON records.id = ?1 << 32 | value"
ALL = f"{_SELECT} FROM records WHERE {OF_COLLECTION} AND open >= ?3 ORDER BY id"

_METADATA = "TABLE metadata (scope TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (scope, name))"
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE collections (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, indexed_at TEXT, manifest BLOB
);
-- id is the collection's id << 32 | the number; record is JSON; diff is zstd.
CREATE TABLE records (id INTEGER PRIMARY KEY, open INTEGER NOT NULL, record BLOB NOT NULL, diff BLOB);
CREATE {_METADATA};
"""
# This shows format 1 as format 2 to one connection, and writes nothing to the store.
_DISGUISE = f"""
CREATE TEMP VIEW collections AS SELECT * FROM repos;
CREATE TEMP VIEW records AS SELECT * FROM pulls;
CREATE TEMP {_METADATA};
"""


class Database:
    """This holds the connections to one store's file, and is the Entries of its metadata."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file, self._log = folder / "prdup.sqlite3", folder / "prdup.sqlite3-wal"
        self._reader: sqlite3.Connection | None = None
        self._stamp: object = None  # the file's, when the reader was opened
        self._reading = Lock()

    @cached_property
    def read_only(self) -> bool:
        return not all(os.access(path, os.W_OK) for path in (self.folder, self._file) if path.exists())

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Return the rows of a quick query. A store that nobody has written is empty, and is not created."""
        with self.explained("read"):
            if not (self._reader or self._exists()):
                return []
            # SQLite would go on answering from a file that has been replaced, or that it takes for frozen.
            status = self._file.stat()
            stamp = status.st_ino, status.st_mtime_ns, self.read_only and self._log.exists()
            with self._reading:
                if stamp != self._stamp or not self._reader:
                    old, self._reader, self._stamp = self._reader, self._connect(), stamp
                    self._reader.execute(f"PRAGMA mmap_size = {_MAPPED}")  # which spares a copy of each page
                    if old:
                        old.close()
                return self._reader.execute(query, parameters).fetchall()

    def stream(self, query: str, parameters: Sequence[object]) -> Iterator[Any]:
        """Yield a query's rows from one moment in time, and keep no other reader waiting meanwhile."""
        with self.explained("read"), closing(self._connect()) as connection:
            yield from connection.execute(query, parameters)

    def revision(self) -> object:
        """Return a value that differs after any write, from any process."""
        return self._reader, *self.read("PRAGMA data_version")  # each connection counts for itself

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection for `transaction`, and create the store if there is none. No lock is held."""
        with self.explained("write"):
            if self.read_only:
                raise PermissionError("it is read-only")
            if not self._exists():
                self._upgrade()
            with closing(self._connect()) as connection:
                yield connection

    @contextmanager
    def transaction(self, connection: sqlite3.Connection) -> Iterator[None]:
        """Every writer of the store waits for this, so nothing slow belongs in it."""
        with self.lock("write.lock"), connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold a lock file of the store. A wait for it is announced, and bounded."""
        import logging

        from filelock import FileLock, Timeout

        lock = FileLock(self.folder / name)
        with ExitStack() as held:
            try:
                held.enter_context(lock.acquire(min(1, PATIENCE), 0.005))
            except Timeout:
                logging.getLogger("prdup").warning("Waiting for another write to %s.", self.folder)
                try:
                    held.enter_context(lock.acquire(PATIENCE))
                except Timeout:
                    raise TimeoutError(f"another write has not ended in {PATIENCE} seconds") from None
            yield

    @contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot {verb} the store at {self.folder}: {error}") from error

    def get(self, scope: str, name: str) -> str | None:
        rows = self.read("SELECT value FROM metadata WHERE scope = ? AND name = ?", [scope, name])
        return rows[0][0] if rows else None

    def starting_with(self, scope: str, prefix: str) -> dict[str, str]:
        query = "SELECT name, value FROM metadata WHERE scope = ? AND name BETWEEN ? AND ?"
        return dict(self.read(query, [scope, prefix, prefix + "\U0010ffff"]))

    def write(self, scope: str, texts: Mapping[str, str | None]) -> None:
        with self.connection() as connection, self.transaction(connection):
            write_entries(connection, scope, texts)

    def swap(self, scope: str, name: str, expected: str | None, text: str | None) -> bool:
        with self.connection() as connection, self.transaction(connection):
            if unchanged := self.get(scope, name) == expected:
                write_entries(connection, scope, {name: text})
        return unchanged

    def close(self) -> None:
        with self._reading:
            if self._reader:
                self._reader.close()
            self._reader = None

    def _connect(self) -> sqlite3.Connection:
        # A reader must create the log's files unless they are there, or it is told that nobody writes.
        frozen = self.read_only and not self._log.exists()
        uri = f"{self._file.as_uri()}?mode=rw&immutable={frozen:d}"
        connection = sqlite3.connect(uri, timeout=60, isolation_level=None, check_same_thread=False, uri=True)
        if self.read_only and self._format(connection) == 1:
            _convert_notes(connection.executescript(_DISGUISE).connection)
        return connection

    def _exists(self) -> bool:
        """Say whether the store has been created, and migrate it if it can be written."""
        if self.folder.is_file():
            raise NotADirectoryError("it is a file, and a store is a directory")
        if not self._file.exists():
            return False
        with closing(self._connect()) as connection:
            version = self._format(connection)
        if 0 < version < FORMAT and not self.read_only:
            self._upgrade()
        return version > 0

    def _upgrade(self) -> None:
        """Create the store or migrate format 1, in one transaction. Only its owner may read it."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self.lock("write.lock"):
            self._file.touch(0o600)
            with closing(self._connect()) as connection:
                if (version := self._format(connection)) < FORMAT:
                    if version:
                        _migrate(connection)
                    else:
                        connection.executescript(_SCHEMA)
                    connection.execute(f"PRAGMA user_version = {FORMAT}")
                    connection.commit()
                    for path in (*self.folder.glob("prdup.sqlite3*"), *self.folder.glob("derived")):
                        with suppress(PermissionError):  # it belongs to somebody who shares it
                            path.chmod(path.stat().st_mode & 0o700)

    def _format(self, connection: sqlite3.Connection) -> int:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StoreError(
                f"The store at {self.folder} has format {version}, and this prdup reads up to {FORMAT}. "
                "Upgrade prdup."
            )
        return int(version)


def as_json(numbers: Iterable[int]) -> str:
    """List each number once for SOME, leaving out any that would reach into another collection."""
    return str(list({int(number): None for number in numbers if 0 < number < 1 << 32}))


def decode(row: tuple[int, bytes, bytes | None]) -> Record:
    number, encoded, diff = row
    record = decode_record(encoded, None, number)
    try:
        return record if diff is None else structs.replace(record, diff=zstandard.decompress(diff).decode())
    except (TypeError, ValueError, MemoryError, zstandard.ZstdError) as error:
        raise DamagedRecordError([number], structs.replace(record, commit=None)) from error


def write_entries(connection: sqlite3.Connection, scope: str, texts: Mapping[str, str | None]) -> None:
    connection.executemany("DELETE FROM metadata WHERE scope = ? AND name = ?", [(scope, n) for n in texts])
    rows = [(scope, name, text) for name, text in texts.items() if text is not None]
    connection.executemany("INSERT INTO metadata VALUES (?, ?, ?)", rows)


def _migrate(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    connection.execute("ALTER TABLE repos RENAME TO collections")
    connection.execute("ALTER TABLE pulls RENAME TO records")
    connection.execute(f"CREATE {_METADATA}")
    _convert_notes(connection)
    connection.execute("DROP TABLE notes")


def _convert_notes(connection: sqlite3.Connection) -> None:
    ids = dict(connection.execute("SELECT name, id FROM collections"))
    entries = migration.convert(
        connection.execute("SELECT scope, name, value FROM notes"),
        ids,
        lambda name: salvaged(decode, connection.execute(ALL, [ids[name], False, False])),
    )
    for scope, texts in entries.items():
        write_entries(connection, scope, texts)
