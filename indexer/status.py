"""Says how complete and how fresh a repository is: as a status, and as the note that goes with an answer."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from msgspec.structs import replace

from indexer.errors import NotIndexedError
from indexer.forges.conventions import sign
from indexer.interface import NOUNS, counted
from indexer.metadata import SyncState
from indexer.model import Freshness, Mark, Repository, Status
from indexer.stores.protocol import History, Store

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


class Reporter:
    """A reporter reads a store's counts and sync states. A warm query reads no sync state again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._sync_state = lru_cache(1024)(lambda scope, _revision: store.metadata(scope).get(SyncState))

    def status(self, repo: Repository) -> Status:
        pulls = issues = Status(repo="", pulls=0, open=0, diffs=0)
        with suppress(NotIndexedError):  # it has no issues, or its removal was cut short
            pulls = self._store.status(repo.pulls)
            issues = self._store.status(repo.collection("issue"))
        metadata = self._store.metadata(repo.pulls)
        sync, marks = metadata.get(SyncState) or SyncState(), len(metadata.list(Mark))
        marks += len(self._store.metadata(repo.collection("issue")).list(Mark)) if issues.pulls else 0
        return replace(
            pulls,
            repo=repo.name,
            host=repo.host,
            issues=issues.pulls,
            open_issues=issues.open,
            marks=marks,
            on_github=sync.total,
            synced_at=sync.synced_at,
            from_git=sync.from_git,
            missing_since=sync.missing_since,
            pull_sign=sign(repo, "pull"),
        )

    def freshness(self, *histories: History) -> Freshness:
        """Describe the first repository if it is stale, or else the one that is furthest behind."""
        each = list(map(self._freshness, histories))
        return min(
            each, key=lambda f: (not f.stale, f.stale and f.repo != each[0].repo, not f.partial, f.as_of)
        )

    def _freshness(self, history: History) -> Freshness:
        snapshot, name, notes = history.snapshot, history.repo.name, []
        sync = history.repo.api_url and self._sync_state(history.collection, snapshot.catalog_revision)
        as_of = (sync and (sync.current_at or sync.synced_at)) or snapshot.indexed_at
        if partial := bool(sync and not sync.synced_at):
            which = "older" if sync and sync.current_at else "some"
            how = "known only by their commits" if sync and sync.from_git else "missing"
            notes.append(f"The index of {name} is partial: {which} {NOUNS[history.kind]}s are {how}.")
        if stale := (age := datetime.now(UTC) - as_of) > (_HOUR if sync else _DAY):
            ago = counted(age.days, "day") if age.days else counted(age // _HOUR, "hour")
            how = "synced" if sync else "indexed"
            notes.append(f"{name} was last {how} {ago} ago, so newer work is missing.")
        note = " ".join(notes) or None
        return Freshness(repo=name, as_of=as_of, synced=bool(sync), stale=stale, partial=partial, note=note)
