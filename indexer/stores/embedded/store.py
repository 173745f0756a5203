"""The Store protocol over one directory."""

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
from indexer.model import Changes, PullRequest, Status
from indexer.stores.embedded import records, writing
from indexer.stores.embedded.arrays import DamagedError, Folder
from indexer.stores.embedded.database import Database
from indexer.stores.embedded.manifest import VERSION, Manifest
from indexer.stores.embedded.matrix import Matrix
from indexer.stores.marks import MARK_PREFIX, read_marks
from indexer.stores.protocol import Marks


class EmbeddedHistory(Matrix):
    marks: Marks

    def __init__(self, database: Database, folder: Folder, repo: str, repo_id: int, manifest: bytes) -> None:
        parsed = _parse(manifest)
        self._stamps = {file.name: folder.stamp(file.name) for file in parsed.files()}
        super().__init__(folder, parsed)
        self.repo, self.source = repo, (repo_id, manifest)
        self._database, self._folder = database, folder

    def untouched(self) -> bool:
        return all(self._folder.stamp(name) == stamp for name, stamp in self._stamps.items())

    def pulls(self, numbers: Sequence[int], *, diffs: bool = False) -> dict[int, PullRequest]:
        rows = self._database.read(*records.select_some(self.source[0], numbers, diffs=diffs))
        return {pull.number: pull for pull in map(records.decode, rows)}


class EmbeddedStore:
    def __init__(self, directory: str | PathLike[str]) -> None:
        self._database = Database(Path(directory).expanduser().absolute())
        self._folder = Folder(self._database.folder / "derived")
        self._histories: dict[str, tuple[object, EmbeddedHistory]] = {}
        self._statuses: dict[str, tuple[object, Status]] = {}

    def repositories(self) -> list[str]:
        return [name for (name,) in self._database.read("SELECT name FROM repos ORDER BY name")]

    def status(self, repo: str) -> Status:
        """Counting reads every record, so the answer is kept until something is written."""
        commits = self._commits()
        seen, status = self._statuses.get(repo, (None, None))
        if status is None or seen != commits:
            self._statuses[repo] = _, status = commits, self._count(repo)
        return status

    def history(self, repo: str) -> EmbeddedHistory:
        commits = self._commits()
        seen, history = self._histories.get(repo, (None, None))
        if history and not history.untouched():
            history = None
        if history is None or seen != commits:
            if history is None or history.source != self._repo(repo, "manifest"):
                history = self._open(repo)
            history.marks = read_marks(self.notes(repo, MARK_PREFIX))
            self._histories[repo] = commits, history
        return history

    def records(self, repo: str, *, diffs: bool = True, only_open: bool = False) -> Iterator[PullRequest]:
        query = records.select_range(self._repo(repo, "name")[0], diffs=diffs, only_open=only_open)
        return map(records.decode, self._database.stream(*query))

    def add(self, repo: str, pulls: Iterable[PullRequest]) -> Changes:
        tally: Counter[str] = Counter()
        notes: dict[str, str] = {}
        with self._transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO repos (name) VALUES (?)", [repo])
            repo_id, manifest = self._sound_manifest(connection, repo)
            changed = (records.save(connection, repo_id, b, tally, notes) for b in records.batches(pulls))
            _set_manifest(connection, repo, writing.apply(self._folder, manifest, count_batches(changed)))
            connection.executemany("REPLACE INTO notes VALUES (?, ?, ?)", [(repo, *n) for n in notes.items()])
            now = datetime.now(UTC).isoformat(timespec="seconds")
            connection.execute("UPDATE repos SET indexed_at = ? WHERE name = ?", [now, repo])
        return Changes(**tally)

    def remove(self, repo: str, numbers: Sequence[int]) -> int:
        removed = list(self.history(repo).pulls(numbers))
        with self._transaction() as connection:
            repo_id, manifest = self._sound_manifest(connection, repo)
            ids = [(repo_id << 32 | number,) for number in removed]
            connection.executemany("DELETE FROM pulls WHERE id = ?", ids)
            _set_manifest(connection, repo, writing.apply(self._folder, manifest, [], removed))
        return len(removed)

    def drop(self, repo: str) -> None:
        repo_id, _ = self._repo(repo, "name")
        with self._transaction() as connection:
            connection.execute("DELETE FROM pulls WHERE id BETWEEN ? AND ?", records.id_range(repo_id))
            connection.execute("DELETE FROM notes WHERE scope = ?", [repo])
            connection.execute("DELETE FROM repos WHERE id = ?", [repo_id])
        self._histories.pop(repo, None)

    def notes(self, scope: str, prefix: str) -> dict[str, str]:
        sql = "SELECT name, value FROM notes WHERE scope = ? AND name BETWEEN ? AND ?"
        return dict(self._database.read(sql, [scope, prefix, prefix + "\U0010ffff"]))

    def set_note(self, scope: str, name: str, value: str | None) -> None:
        with self._database.writer() as connection:
            connection.execute("DELETE FROM notes WHERE scope = ? AND name = ?", [scope, name])
            if value is not None:
                connection.execute("INSERT INTO notes VALUES (?, ?, ?)", [scope, name, value])
            connection.commit()

    def close(self) -> None:
        self._histories.clear()
        self._statuses.clear()
        self._database.close()

    def _commits(self) -> object:
        """Differs after any write, from any process."""
        return self._database.read("PRAGMA data_version")

    def _count(self, repo: str) -> Status:
        repo_id, indexed_at = self._repo(repo, "indexed_at")
        sql = "SELECT count(*), total(open), count(length(diff)) FROM pulls WHERE id BETWEEN ? AND ?"
        [(pulls, still_open, diffs)] = self._database.read(sql, records.id_range(repo_id))
        when = datetime.fromisoformat(indexed_at)
        return Status(repo=repo, pulls=pulls, open=int(still_open), diffs=diffs, indexed_at=when)

    def _repo(self, repo: str, column: str) -> tuple[int, Any]:
        for repo_id, value in self._database.read(f"SELECT id, {column} FROM repos WHERE name = ?", [repo]):
            return repo_id, value
        raise UnknownRepositoryError(repo)

    def _open(self, repo: str) -> EmbeddedHistory:
        source = self._repo(repo, "manifest")
        while True:
            with suppress(DamagedError):
                return EmbeddedHistory(self._database, self._folder, repo, *source)
            # A writer may have just replaced the files. If none has, they are damaged or out of date.
            failed, source = source, self._repo(repo, "manifest")
            if source == failed:
                with self._transaction() as connection:
                    _set_manifest(connection, repo, self._sound_manifest(connection, repo)[1])
                if (source := self._repo(repo, "manifest")) == failed:
                    raise StoreError(f"Cannot rebuild the derived files in {self._database.folder}.")

    def _sound_manifest(self, connection: sqlite3.Connection, repo: str) -> tuple[int, Manifest]:
        """The repository's id and manifest, made again from its records if need be."""
        row = connection.execute("SELECT id, manifest FROM repos WHERE name = ?", [repo]).fetchone()
        if row is None:
            raise UnknownRepositoryError(repo)
        repo_id, manifest = row
        with suppress(DamagedError):
            return repo_id, writing.checked(self._folder, _parse(manifest))
        pulls = map(records.decode, connection.execute(*records.select_range(repo_id, diffs=True)))
        return repo_id, writing.apply(self._folder, Manifest(), count_batches(records.batches(pulls)))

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
                for (manifest,) in connection.execute("SELECT manifest FROM repos"):
                    with suppress(DamagedError):
                        names.update(file.name for file in _parse(manifest).files())
                self._folder.keep_only(names)


def _parse(manifest: bytes | None) -> Manifest:
    with suppress(msgspec.DecodeError):
        parsed = msgspec.json.decode(manifest or b"", type=Manifest)
        if parsed.version == VERSION:
            return parsed
    raise DamagedError("manifest")


def _set_manifest(connection: sqlite3.Connection, repo: str, manifest: Manifest) -> None:
    connection.execute("UPDATE repos SET manifest = ? WHERE name = ?", [msgspec.json.encode(manifest), repo])
