"""Keeps each repository's last scan until the repository changes."""

from concurrent.futures import Future, wait
from datetime import UTC, datetime, timedelta
from threading import Lock, Thread

from indexer.index import Index
from indexer.model import Scan, Status

# `indexed_at` counts whole seconds, so a scan this soon after a write may miss another with the same time.
_SETTLING = timedelta(seconds=2)
# How long a page waits for a new scan, in seconds, when it has an older one to show and when it has none.
_PATIENCE, _FIRST_PATIENCE = 0.25, 2.0


class Scans:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._started: dict[str, tuple[object, Future[Scan]]] = {}
        self._finished: dict[str, Scan] = {}
        self._lock = Lock()
        self._scanning = Lock()  # one at a time, to leave room for queries

    def current(self, status: Status) -> Future[Scan]:
        """A scan of the repository as it is now. Callers who ask about the same state share one."""
        repo = status.repo
        state = (status.pulls, status.indexed_at, self._index.store.history(repo).marks)
        settled = not status.indexed_at or datetime.now(UTC) - status.indexed_at > _SETTLING
        with self._lock:
            known, future = self._started.get(repo, (None, None))
            waiting = future is not None and not (future.running() or future.done())
            if future is None or not (waiting or known == state) or (future.done() and future.exception()):
                future = Future()
                Thread(target=self._scan, args=(repo, future), daemon=True).start()
            self._started[repo] = (state if settled else None, future)
            return future

    def last(self, repo: str) -> Scan | None:
        return self._finished.get(repo)

    def latest(self, status: Status) -> tuple[Scan | None, bool]:
        """What a page can show without a long wait, and whether a newer scan is on its way."""
        had = self.last(status.repo)
        _, future = self._started.get(status.repo, (None, None))
        if had and future and not future.done():
            return had, True
        future = self.current(status)
        done, _ = wait([future], _PATIENCE if had else _FIRST_PATIENCE)
        return (future.result(), False) if done else (had, True)

    def _scan(self, repo: str, future: Future[Scan]) -> None:
        with self._scanning:
            with self._lock:
                future.set_running_or_notify_cancel()
            try:
                self._finished[repo] = found = self._index.scan(repo)
                future.set_result(found)
            except Exception as error:
                future.set_exception(error)
