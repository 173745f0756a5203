"""Keeps the index and the comments up with GitHub, from one background thread."""

import logging
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import Condition, Thread

from indexer.bot.comments import Plan, Poster, connect, require_origin, synced_from
from indexer.errors import PrdupError, SourceError
from indexer.index import Index
from indexer.sources.github.single import fetch_pull
from indexer.sync import Watcher, sync

MAX_WAITING = 10_000  # deliveries; the next sync finds any more

_DELIVERED = "webhook"  # a repository's note
_BATCH = 50  # pull requests for each write
_log = logging.getLogger("prdup")


class _LogWatcher(Watcher):
    def wait(self, reason: str, seconds: float) -> None:
        if seconds > 1:
            _log.warning("%s. Going on in %.0f seconds.", reason, seconds)
        super().wait(reason, seconds)


class SyncWorker:
    """Fetches what deliveries name, and syncs on a schedule. The first sync finds what a restart lost."""

    def __init__(self, index: Index, *, every: float, diffs: bool) -> None:
        self._index, self._every, self._diffs = index, every, diffs
        self._client = connect(_LogWatcher())
        self._poster = Poster(self._client)
        self._waiting: set[tuple[str, int]] = set()
        self._arrival = Condition()

    def start(self) -> None:
        Thread(target=self._run, daemon=True).start()

    def enqueue(self, repo: str, number: int) -> None:
        """Queue a pull request that may have changed, without waiting."""
        with self._arrival:
            if len(self._waiting) < MAX_WAITING:
                self._waiting.add((repo, number))
            self._arrival.notify()

    def _run(self) -> None:
        due = time.monotonic() if self._every else math.inf
        while True:
            if time.monotonic() >= due:
                with _logged("Sync"):
                    self._sync_all()
                due = time.monotonic() + self._every
            for repo, numbers in self._take(min(due - time.monotonic(), 3600)).items():
                with _logged(repo):
                    self._fetch(repo, numbers)

    def _take(self, seconds: float) -> dict[str, list[int]]:
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting, seconds)
            taken = sorted(self._waiting)[:_BATCH]
            self._waiting.difference_update(taken)
        return {repo: [number for other, number in taken if other == repo] for repo, _ in taken}

    def _fetch(self, repo: str, numbers: list[int]) -> None:
        """Read from GitHub, not from the delivery, so that a late or repeated one brings today's state."""
        store = self._index.store
        if repo not in store.repositories():
            raise SourceError(f"ignored a delivery. Run `prdup index {repo}` to follow this repository.")
        require_origin(self._index, repo, self._client)
        if not store.notes(repo, _DELIVERED):
            store.set_note(repo, _DELIVERED, "yes")
        pulls = []
        for number in numbers:
            with _logged(f"{repo}#{number}"):
                pull = fetch_pull(self._client, repo, number)
                # An old name leads to wherever the repository went, which may be another team's.
                if pull and f"/{repo}/pull/" in (pull.url or "").lower():
                    pulls.append(pull)
        if pulls:
            self._index.add(repo, pulls)
            _log.info("%s: indexed %s.", repo, ", ".join(f"#{pull.number}" for pull in pulls))
            self._comment(repo, [pull.number for pull in pulls])

    def _sync_all(self) -> None:
        index = self._index
        for repo in index.store.repositories():
            # No upload can write these notes, so no team's token decides what is fetched.
            if synced_from(index, repo) or index.store.notes(repo, _DELIVERED) or Plan(index, repo).enabled:
                with _logged(repo):
                    self._sync(repo)

    def _sync(self, repo: str) -> None:
        require_origin(self._index, repo, self._client)
        repo = sync(self._index, repo, token=self._client.token, diffs=False, watcher=_LogWatcher()).repo
        if self._diffs:
            with _logged(repo):  # text is enough for comments
                sync(self._index, repo, token=self._client.token, watcher=_LogWatcher())
        self._comment(repo, None)

    def _comment(self, repo: str, touched: Collection[int] | None) -> None:
        if (plan := Plan(self._index, repo)).enabled:
            for outcome in self._poster.apply(plan, touched):
                _log.log(logging.ERROR if outcome.failed else logging.INFO, "%s", outcome.message)


@contextmanager
def _logged(subject: str) -> Iterator[None]:
    """Log any failure, so that none ends the thread."""
    try:
        yield
    except (PrdupError, OSError) as error:
        _log.error("%s: %s", subject, error)
    except Exception:
        _log.exception("%s: failed unexpectedly.", subject)
