"""Implements the Store protocol over one directory."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from indexer.analysis.batches import count_batches
from indexer.errors import StoreError, UnknownRepositoryError
from indexer.metadata import Metadata
from indexer.model import Changes, Mark, Record, Status
from indexer.stores.codec import decisions, mark_entries
from indexer.stores.embedded import sql, writing
from indexer.stores.embedded.arrays import DamagedError, Folder
from indexer.stores.embedded.database import Database, SqliteEntries
from indexer.stores.embedded.manifest import VERSION, Manifest
from indexer.stores.embedded.matrix import Matrix
from indexer.stores.protocol import Marks


class EmbeddedSnapshot(Matrix):
    """This joins a collection's matrix and records. The store renews the two attributes after a write."""

    marks: Marks
    catalog_revision: object

    def __init__(self, database: Database, folder: Folder, row_id: int, manifest: bytes) -> None:
        parsed = _parse(manifest)
        self._stamps = {file.name: folder.stamp(file.name) for file in parsed.files()}
        super().__init__(folder, parsed)
        self.source = row_id, manifest
        self._database, self._folder = database, folder

    def untouched(self) -> bool:
        return all(self._folder.stamp(name) == stamp for name, stamp in self._stamps.items())

    def pulls(self, numbers: Sequence[int], *, diffs: bool = False) -> dict[int, Record]:
        rows = self._database.read(*sql.select_some(self.source[0], numbers, diffs=diffs))
        return {pull.number: pull for pull in map(sql.decode, rows)}


class EmbeddedStore:
    """This store is a directory, which the first write creates."""

    def __init__(self, directory: str | PathLike[str]) -> None:
        self._database = Database(Path(directory).expanduser().absolute())
        self._folder = Folder(self._database.folder / "derived")
        self._snapshots: dict[str, tuple[object, EmbeddedSnapshot]] = {}
        self._statuses: dict[str, tuple[object, Status]] = {}

    def status(self, collection: str) -> Status:
        """Counting reads every record, so the answer is kept until something is written."""
        commits = self._commits()
        seen, status = self._statuses.get(collection, (None, None))
        if status is None or seen != commits:
            self._statuses[collection] = _, status = commits, self._count(collection)
        return status

    def snapshot(self, collection: str) -> EmbeddedSnapshot:
        commits = self._commits()
        seen, snapshot = self._snapshots.get(collection, (None, None))
        if snapshot and not snapshot.untouched():
            snapshot = None
        if snapshot is None or seen != commits:
            if snapshot is None or snapshot.source != self._column(collection, "manifest"):
                snapshot = self._open(collection)
            snapshot.marks = decisions(self.metadata(collection).list(Mark))
            snapshot.catalog_revision = object()  # any write may have changed the catalog
            self._snapshots[collection] = commits, snapshot
        return snapshot

    def records(self, collection: str, *, diffs: bool = True, only_open: bool = False) -> Iterator[Record]:
        query = sql.select_range(self._column(collection, "name")[0], diffs=diffs, only_open=only_open)
        return map(sql.decode, self._database.stream(*query))

    def add(self, collection: str, records: Iterable[Record]) -> Changes:
        outcomes: Counter[str] = Counter()
        marks: list[Mark] = []
        with self._transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO collections (name) VALUES (?)", [collection])
            row_id, manifest = self._sound_manifest(connection, collection)
            changed = (sql.save(connection, row_id, b, outcomes, marks) for b in sql.batches(records))
            _set_manifest(
                connection, collection, writing.apply(self._folder, manifest, count_batches(changed))
            )
            sql.write_entries(connection, collection, mark_entries(marks, self.metadata(collection)))
            now = datetime.now(UTC).isoformat(timespec="seconds")
            connection.execute("UPDATE collections SET indexed_at = ? WHERE name = ?", [now, collection])
        return Changes(**outcomes)

    def remove(self, collection: str, numbers: Sequence[int]) -> int:
        removed = list(self.snapshot(collection).pulls(numbers))
        with self._transaction() as connection:
            row_id, manifest = self._sound_manifest(connection, collection)
            ids = [(row_id << 32 | number,) for number in removed]
            connection.executemany("DELETE FROM records WHERE id = ?", ids)
            _set_manifest(connection, collection, writing.apply(self._folder, manifest, [], removed))
        return len(removed)

    def drop(self, collection: str) -> None:
        with self._transaction() as connection:
            row = connection.execute("SELECT id FROM collections WHERE name = ?", [collection]).fetchone()
            if row:
                connection.execute("DELETE FROM records WHERE id BETWEEN ? AND ?", sql.id_range(*row))
            connection.execute("DELETE FROM metadata WHERE scope = ?", [collection])
            connection.execute("DELETE FROM collections WHERE name = ?", [collection])
        self._snapshots.pop(collection, None)

    def metadata(self, scope: str) -> Metadata:
        return Metadata(SqliteEntries(self._database), scope)

    def close(self) -> None:
        self._snapshots.clear()
        self._statuses.clear()
        self._database.close()

    def _commits(self) -> object:
        """Return a value that differs after any write, from any process."""
        return self._database.read("PRAGMA data_version")

    def _count(self, collection: str) -> Status:
        row_id, indexed_at = self._column(collection, "indexed_at")
        query = "SELECT count(*), total(open), count(length(diff)) FROM records WHERE id BETWEEN ? AND ?"
        [(pulls, still_open, diffs)] = self._database.read(query, sql.id_range(row_id))
        when = datetime.fromisoformat(indexed_at)
        return Status(repo=collection, pulls=pulls, open=int(still_open), diffs=diffs, indexed_at=when)

    def _column(self, collection: str, column: str) -> tuple[int, Any]:
        for row_id, value in self._database.read(
            f"SELECT id, {column} FROM collections WHERE name = ?", [collection]
        ):
            return row_id, value
        raise UnknownRepositoryError(collection)

    def _open(self, collection: str) -> EmbeddedSnapshot:
        source = self._column(collection, "manifest")
        while True:
            with suppress(DamagedError):
                return EmbeddedSnapshot(self._database, self._folder, *source)
            # A writer may have just replaced the files. If none has, they are damaged or out of date.
            failed, source = source, self._column(collection, "manifest")
            if source == failed:
                with self._transaction() as connection:
                    _set_manifest(connection, collection, self._sound_manifest(connection, collection)[1])
                if (source := self._column(collection, "manifest")) == failed:
                    raise StoreError(f"Cannot rebuild the derived files in {self._database.folder}.")

    def _sound_manifest(self, connection: sqlite3.Connection, collection: str) -> tuple[int, Manifest]:
        """Return the collection's id and manifest, made again from its records if need be."""
        row = connection.execute(
            "SELECT id, manifest FROM collections WHERE name = ?", [collection]
        ).fetchone()
        if row is None:
            raise UnknownRepositoryError(collection)
        row_id, manifest = row
        with suppress(DamagedError):
            return row_id, writing.checked(self._folder, _parse(manifest))
        pulls = map(sql.decode, connection.execute(*sql.select_range(row_id, diffs=True)))
        return row_id, writing.apply(self._folder, Manifest(), count_batches(sql.batches(pulls)))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Commits, and whatever happens deletes the derived files that no manifest names."""
        with self._database.writer() as connection:
            try:
                yield connection
                connection.commit()
            finally:
                connection.rollback()
                names: set[str] = set()
                for (manifest,) in connection.execute("SELECT manifest FROM collections"):
                    with suppress(DamagedError):
                        names.update(file.name for file in _parse(manifest).files())
                self._folder.keep_only(names)


def _parse(manifest: bytes | None) -> Manifest:
    with suppress(msgspec.DecodeError):
        parsed = msgspec.json.decode(manifest or b"", type=Manifest)
        if parsed.version == VERSION:
            return parsed
    raise DamagedError("manifest")


def _set_manifest(connection: sqlite3.Connection, collection: str, manifest: Manifest) -> None:
    connection.execute(
        "UPDATE collections SET manifest = ? WHERE name = ?", [msgspec.json.encode(manifest), collection]
    )
