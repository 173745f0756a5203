"""Opens the SQLite file of the user's data. A write is one transaction, and never blocks a reader."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from indexer.errors import StoreError
from indexer.stores import migration
from indexer.stores.embedded import sql

FORMAT = 2

_METADATA = "CREATE TABLE metadata (scope TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (scope, name))"
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE collections (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, indexed_at TEXT, manifest BLOB
);
-- id is the collection's id << 32 | the number; record is JSON; diff is zstd.
CREATE TABLE records (id INTEGER PRIMARY KEY, open INTEGER NOT NULL, record BLOB NOT NULL, diff BLOB);
{_METADATA};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """This holds the connections to one store's file, and migrates format 1 when it is first used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "prdup.sqlite3"
        self._reader: sqlite3.Connection | None = None
        self._reading = Lock()

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Return the rows of a query. A store that nobody has written reads as empty, and is not created."""
        try:
            # Opening may wait for a writer, which may itself be reading, so it happens outside the lock.
            opened = None if self._reader else self._existing()
            with self._reading:
                if opened and self._reader:
                    opened.close()
                self._reader = self._reader or opened
                return self._reader.execute(query, parameters).fetchall() if self._reader else []
        except (sqlite3.Error, OSError) as error:
            raise self._failure("read", error) from error

    def stream(self, query: str, parameters: Sequence[object]) -> Iterator[Any]:
        """Yield a query's rows from one moment in time, however long they take to consume."""
        try:
            with closing(self._connect()) as connection:
                yield from connection.execute(query, parameters)
        except sqlite3.Error as error:
            raise self._failure("read", error) from error

    @contextmanager
    def writer(self) -> Iterator[sqlite3.Connection]:
        """Wait for any other writer, and yield a connection. What is not committed is rolled back."""
        from filelock import FileLock

        try:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(self.folder / "write.lock"), closing(self._connect()) as connection:
                if not (version := self._format(connection)):
                    connection.executescript(_SCHEMA)
                elif version < FORMAT:
                    _migrate(connection)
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
            version = self._format(connection)
        if 0 < version < FORMAT:
            with self.writer():
                pass
        return self._connect() if version else None

    def _format(self, connection: sqlite3.Connection) -> int:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StoreError(
                f"The store at {self.folder} has format {version}, and this prdup reads up to {FORMAT}. "
                "Upgrade prdup."
            )
        return int(version)

    def _failure(self, verb: str, error: Exception) -> StoreError:
        return StoreError(f"Cannot {verb} the store at {self.folder}: {error}")


class SqliteEntries:
    """These entries are the rows of the `metadata` table."""

    _ONE = "SELECT value FROM metadata WHERE scope = ? AND name = ?"

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, scope: str, name: str) -> str | None:
        return next((text for (text,) in self._database.read(self._ONE, [scope, name])), None)

    def starting_with(self, scope: str, prefix: str) -> dict[str, str]:
        query = "SELECT name, value FROM metadata WHERE scope = ? AND name BETWEEN ? AND ?"
        return dict(self._database.read(query, [scope, prefix, prefix + "\U0010ffff"]))

    def write(self, scope: str, texts: Mapping[str, str | None]) -> None:
        with self._database.writer() as connection:
            sql.write_entries(connection, scope, texts)
            connection.commit()

    def swap(self, scope: str, name: str, expected: str | None, text: str | None) -> bool:
        with self._database.writer() as connection:
            if expected != next((held for (held,) in connection.execute(self._ONE, [scope, name])), None):
                return False
            sql.write_entries(connection, scope, {name: text})
            connection.commit()
        return True


def _migrate(connection: sqlite3.Connection) -> None:
    """Bring format 1 to format 2 in one transaction."""
    connection.execute("BEGIN IMMEDIATE")
    connection.execute("ALTER TABLE repos RENAME TO collections")
    connection.execute("ALTER TABLE pulls RENAME TO records")
    ids = dict(connection.execute("SELECT name, id FROM collections"))
    entries = migration.convert(
        connection.execute("SELECT scope, name, value FROM notes"),
        ids,
        lambda name: map(sql.decode, connection.execute(*sql.select_range(ids[name], diffs=False))),
    )
    connection.execute(_METADATA)
    for scope, texts in entries.items():
        sql.write_entries(connection, scope, texts)
    connection.execute("DROP TABLE notes")
    connection.execute(f"PRAGMA user_version = {FORMAT}")
    connection.commit()
