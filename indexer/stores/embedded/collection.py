"""Writes to one collection. Input is read and analysed with no lock held, and then committed in turn."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import msgspec
import zstandard

from indexer.analysis.batches import batches, count_batches
from indexer.model import Changes, Record
from indexer.stores.codec import DamagedRecordError, encode_record, salvaged, update
from indexer.stores.embedded import writing
from indexer.stores.embedded.database import ALL, OF_COLLECTION, SOME, Database, as_json, decode
from indexer.stores.embedded.derived import DamagedError, Folder, Manifest, parse_manifest

_STAGE = """
PRAGMA temp.page_size = 16384;
DROP TABLE IF EXISTS temp.staged;
CREATE TEMP TABLE staged (number INTEGER PRIMARY KEY, open INTEGER, record BLOB, diff BLOB);
"""
_STAGED = "SELECT number, record, diff FROM json_each(?) CROSS JOIN staged ON number = value"


class Draft:
    """A draft holds the records that an input changes, in a temporary table, and their terms."""

    def __init__(
        self, connection: sqlite3.Connection, row_id: int | None, folder: Folder, records: Iterable[Record]
    ) -> None:
        self._connection, self._row_id = connection, row_id
        self.outcomes: Counter[str] = Counter()
        connection.executescript(_STAGE)
        self.filled, self.rest = writing.fill(folder, count_batches(map(self._stage, batches(records))))

    def _stage(self, batch: list[Record]) -> list[Record]:
        """Combine a batch with what is stored or staged, and return the records that changed."""
        numbers, execute = as_json(record.number for record in batch), self._connection.execute
        stored, changed = dict[int, Record](), dict[int, Record]()
        rows = [*execute(SOME, [self._row_id, True, numbers]), *execute(_STAGED, [numbers])]
        for number, row in {row[0]: row for row in rows}.items():
            try:
                stored[number] = decode(row)
            except DamagedRecordError as error:
                if error.remains:
                    stored[number] = changed[number] = error.remains
        for record in batch:
            new, outcome = update(old := stored.get(record.number), record)
            self.outcomes[outcome] += 1
            if new != old:
                stored[record.number] = changed[record.number] = new
        compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        rows = [
            (
                number,
                new.is_open,
                encode_record(new),
                None if new.diff is None else compress(new.diff.encode()),
            )
            for number, new in changed.items()
        ]
        with self._connection:
            execute("BEGIN")
            self._connection.executemany("REPLACE INTO staged VALUES (?, ?, ?, ?)", rows)
        return list(changed.values())


class Collection:
    """This makes one write to a collection. Only the commit keeps the writers of anything else waiting."""

    def __init__(self, database: Database, name: str, connection: sqlite3.Connection) -> None:
        self._database, self._name, self._connection = database, name, connection
        self._folder = Folder(database.folder / "derived", name)

    def add(self, records: Iterable[Record]) -> Changes:
        """If another writer changes the collection meanwhile, the work is done again while it must wait."""
        before = self._row()
        try:
            draft = Draft(self._connection, before[0], self._folder, records)
        except BaseException:
            self._folder.undo()
            raise
        with self._turn():
            with suppress(DamagedError):  # a writer that changed nothing took the draft's files for litter
                if self._row() == before:
                    return self._commit(draft)
            return self._commit(Draft(self._connection, self._row()[0], self._folder, records))

    def remove(self, numbers: Sequence[int]) -> int:
        """Forget the records that exist, and mend the derived files if they need it."""
        with self._turn():
            row_id, _ = self._row()
            found = [row[0] for row in self._connection.execute(SOME, [row_id, False, as_json(numbers)])]
            manifest = writing.apply(self._folder, self._manifest(), *writing.fill(self._folder, []), found)
            with self._database.transaction(self._connection):
                ids = [(row_id, number) for number in found]
                self._connection.executemany("DELETE FROM records WHERE id = ? << 32 | ?", ids)
                self._set("manifest", msgspec.json.encode(manifest))
        return len(found)

    def drop(self) -> None:
        with self._turn():
            with self._database.transaction(self._connection):
                self._connection.execute(f"DELETE FROM records WHERE {OF_COLLECTION}", self._row()[:1])
                self._connection.execute("DELETE FROM collections WHERE name = ?", [self._name])
                self._connection.execute("DELETE FROM metadata WHERE scope = ?", [self._name])
            self._folder.clear()

    def _commit(self, draft: Draft) -> Changes:
        manifest, execute = self._manifest(), self._connection.execute
        manifest = writing.apply(self._folder, manifest, draft.filled, draft.rest)
        with self._database.transaction(self._connection):
            execute("INSERT OR IGNORE INTO collections (name) VALUES (?)", [self._name])
            execute(
                "REPLACE INTO records SELECT ? << 32 | number, open, record, diff FROM staged",
                self._row()[:1],
            )
            self._set("manifest", msgspec.json.encode(manifest))
            self._set("indexed_at", datetime.now(UTC).isoformat(timespec="seconds"))
        return Changes(draft.outcomes["added"], draft.outcomes["updated"], draft.outcomes["unchanged"])

    def _row(self) -> tuple[int | None, bytes | None]:
        """Return the collection's id and manifest. The manifest differs after any change to a record."""
        found = self._connection.execute("SELECT id, manifest FROM collections WHERE name = ?", [self._name])
        return found.fetchone() or (None, None)

    def _set(self, column: str, value: object) -> None:
        self._connection.execute(f"UPDATE collections SET {column} = ? WHERE name = ?", [value, self._name])

    def _manifest(self) -> Manifest:
        """Return the manifest, made again from the records if need be."""
        row_id, manifest = self._row()
        with suppress(DamagedError):
            return self._folder.check(parse_manifest(manifest))
        return Manifest() if row_id is None else derive(self._database, row_id, self._folder)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Keep out this collection's other writers, and then delete the files that it no longer needs."""
        with self._database.lock(f"locks/{self._folder.name}"):
            before = parse_manifest(self._row()[1])
            try:
                yield
            finally:
                self._folder.tidy(before, parse_manifest(self._row()[1]))


def derive(database: Database, row_id: int, folder: Folder) -> Manifest:
    """Analyse all of a collection's records into new files."""
    records = salvaged(decode, database.stream(ALL, [row_id, True, False]))
    return writing.apply(folder, Manifest(), *writing.fill(folder, count_batches(batches(records))))
