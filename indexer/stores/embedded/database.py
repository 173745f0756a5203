"""The SQLite file that holds the user's data. A write is one transaction, and never blocks a reader."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from indexer.errors import StoreError

FORMAT = 1

_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE repos (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, indexed_at TEXT, manifest BLOB
);
-- id is the repository's id << 32 | the number; record is JSON; diff is zstd.
CREATE TABLE pulls (id INTEGER PRIMARY KEY, open INTEGER NOT NULL, record BLOB NOT NULL, diff BLOB);
CREATE TABLE notes (scope TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (scope, name));
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "prdup.sqlite3"
        self._reader: sqlite3.Connection | None = None
        self._reading = Lock()

    def read(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """A store that nobody has written yet reads as empty, and is not created."""
        with self._reading:
            try:
                self._reader = self._reader or self._existing()
                return self._reader.execute(sql, parameters).fetchall() if self._reader else []
            except (sqlite3.Error, OSError) as error:
                raise self._failure("read", error) from error

    def stream(self, sql: str, parameters: Sequence[object]) -> Iterator[Any]:
        """Rows from one moment in time, however long they take to consume."""
        try:
            with closing(self._connect()) as connection:
                yield from connection.execute(sql, parameters)
        except sqlite3.Error as error:
            raise self._failure("read", error) from error

    @contextmanager
    def writer(self) -> Iterator[sqlite3.Connection]:
        """Waits for any other writer. What the caller has not committed is rolled back."""
        from filelock import FileLock

        try:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(self.folder / "write.lock"), closing(self._connect()) as connection:
                if not self._has_schema(connection):
                    connection.executescript(_SCHEMA)
                connection.execute("BEGIN IMMEDIATE")
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise self._failure("write", error) from error

    def close(self) -> None:
        with self._reading:
            if self._reader:
                self._reader.close()
            self._reader = None

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._file, timeout=60, isolation_level=None, check_same_thread=False)

    def _existing(self) -> sqlite3.Connection | None:
        if self.folder.is_file():
            raise NotADirectoryError("it is a file, and a store is a directory")
        if not self._file.exists():
            return None
        with closing(self._connect()) as connection:
            return self._connect() if self._has_schema(connection) else None

    def _has_schema(self, connection: sqlite3.Connection) -> bool:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StoreError(
                f"The store at {self.folder} has format {version}, and this prdup reads up to {FORMAT}. "
                "Upgrade prdup."
            )
        return bool(version)

    def _failure(self, verb: str, error: Exception) -> StoreError:
        return StoreError(f"Cannot {verb} the store at {self.folder}: {error}")
