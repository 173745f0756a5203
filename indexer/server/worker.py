"""Keeps the index and the comments up with the forges, from a bounded number of background threads."""

import logging
import math
import time
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import groupby
from threading import Condition, Thread
from typing import get_args

from indexer.bot.comments import Plan
from indexer.errors import PrdupError, SourceError
from indexer.forges import connect
from indexer.forges.conventions import cite
from indexer.forges.forge import Delivery, concerns_all
from indexer.index import Index
from indexer.metadata import Owner, owner_scope
from indexer.model import Address, Kind, Repository
from indexer.sync import CloneError, Watcher
from indexer.sync.items import SyncedCollection
from indexer.sync.objections import hear
from indexer.sync.owners import list_owner, sync_listed

MAX_WAITING = 10_000  # deliveries; the next sync finds any more

_BATCH = 50  # items for each write
_LONGEST_WAIT = 10  # seconds that a thread sleeps. For longer, its owner's work is put off.
_log = logging.getLogger("prdup")
_log_once = lru_cache(1000)(lambda text: _log.warning("%s", text))  # every sync would repeat a notice

Job = Callable[[], None]


class _PutOffError(Exception):
    """This ends a job that would wait for the seconds in its argument."""


class _LogWatcher(Watcher):
    def message(self, text: str) -> None:
        _log_once(text)

    def wait(self, reason: str, seconds: float) -> None:
        if seconds > 1:
            _log.warning("%s. Going on in %.0f seconds.", reason, seconds)
        if seconds > _LONGEST_WAIT:
            raise _PutOffError(seconds)
        super().wait(reason, seconds)


@dataclass
class _Lane:
    """A lane is a queue with threads of its own, of which one owner gets at most half."""

    threads: int
    waiting: dict[Address, Job] = field(default_factory=dict)
    running: set[Address] = field(default_factory=set)


class SyncWorker:
    """Fetches what deliveries name, and syncs on a schedule. The first sync finds what a restart lost.

    A repository has one job at a time. `thread` only starts jobs, and never waits for one.
    """

    def __init__(self, index: Index, *, every: float, diffs: bool) -> None:
        self._index, self._every, self._diffs = index, every, diffs
        # These are for delivered items, for the syncs that a delivery asks for, and for the schedule.
        self._lanes = self._items, self._asked, self._scheduled = _Lane(8), _Lane(4), _Lane(4)
        self._delivered: dict[Address, set[Delivery]] = {}
        self._put_off: dict[str, float] = {}  # until when, by owner
        self._change = Condition()
        self.thread = Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self.thread.start()

    def enqueue(self, *deliveries: Delivery) -> None:
        """Queue what may have changed, without waiting."""
        with self._change:
            for one in deliveries[: MAX_WAITING - sum(map(len, self._delivered.values()))]:
                self._delivered.setdefault(one.repo, set()).add(one)
                self._queue(self._items, {one.repo: partial(self._deliver, one.repo)})

    def _queue(self, lane: _Lane, jobs: dict[Address, Job]) -> None:
        """Queue jobs all at once, so that a failure that they would share can cancel the rest."""
        with self._change:
            lane.waiting |= jobs
            self._change.notify()

    def _run(self) -> None:
        due = time.monotonic() if self._every else math.inf
        with self._change:
            while True:
                if (moment := time.monotonic()) >= due:
                    self._queue(self._items, {Address(None, "sync"): self._schedule})
                    due = moment + self._every
                self._put_off = {owner: end for owner, end in self._put_off.items() if end > moment}
                for lane in self._lanes:
                    while len(lane.running) < lane.threads and (address := self._next(lane)):
                        lane.running.add(address)
                        job = lane.waiting.pop(address)
                        Thread(target=self._work, args=(lane, address, job), daemon=True).start()
                self._change.wait(min(due, moment + 3600, *self._put_off.values()) - moment)

    def _next(self, lane: _Lane) -> Address | None:
        busy, owners = set().union(*(one.running for one in self._lanes)), list(map(_owner, lane.running))
        full = {owner for owner in owners if 2 * owners.count(owner) >= lane.threads} | self._put_off.keys()
        return next((one for one in lane.waiting if one not in busy and _owner(one) not in full), None)

    def _work(self, lane: _Lane, address: Address, job: Job) -> None:
        try:
            job()
        except _PutOffError as error:
            with self._change:
                self._put_off[_owner(address)] = time.monotonic() + error.args[0]
                lane.waiting.setdefault(address, job)
        except (PrdupError, OSError) as error:
            with self._change:  # a rejected token is not tried on the owner's other repositories
                for other in list(self._scheduled.waiting) if concerns_all(error) else ():
                    if _owner(other) == _owner(address):
                        del self._scheduled.waiting[other]
            _log.error("%s: %s", address.path, error)
        except Exception:
            _log.exception("%s: failed unexpectedly.", address.path)
        with self._change:
            lane.running.remove(address)
            self._change.notify()

    def _deliver(self, address: Address) -> None:
        """Serve one batch of a repository's deliveries, and leave the rest in the queue."""
        with self._change:
            waiting = sorted(self._delivered.pop(address, ()), key=lambda one: (one.kind, one.number or 0))
            self.enqueue(*waiting[_BATCH:])
        if not (taken := waiting[:_BATCH]):
            return
        repo = self._index.catalog.find(address)
        if not (repo and all(one.number for one in taken)):
            self._look_for(address, repo, taken[0].forge_id)
        try:
            for kind, group in groupby(taken, lambda one: one.kind):
                if repo and (numbers := [one.number for one in group if one.number]):
                    self._fetch(repo, kind, numbers)
        except _PutOffError:
            self.enqueue(*taken)
            raise

    def _look_for(self, address: Address, repo: Repository | None, forge_id: str | None) -> None:
        """Queue the sync of a repository that is new, renamed or gone."""
        catalog = self._index.catalog
        if (repo := repo or catalog.synced(address.host or "", forge_id)) and repo.api_url:
            self._queue(self._asked, {repo.address: partial(self._sync, repo)})
        elif owner := catalog.follower(address):
            self._queue(self._asked, {owner.address: partial(self._list, owner, self._asked)})
        else:
            raise SourceError(f"ignored a delivery. Run `prdup index {address}` to follow this repository.")

    def _fetch(self, repo: Repository, kind: Kind, numbers: list[int]) -> None:
        """Read from the forge, not from the delivery, so that a late or repeated one brings today's state."""
        if kind == "issue" and not self._index.syncs_issues(repo):
            return
        with closing(connect(repo, wait=_LogWatcher().wait)) as forge:
            collection = SyncedCollection(self._index, repo, kind, forge, _LogWatcher())
            items = [item for batch in collection.fetch(numbers, diffs=True) for item in batch.items]
            hear(self._index, collection.repo, kind, forge, _LogWatcher(), numbers)
        if cited := ", ".join(cite(repo, item.number, kind) for item in items):
            _log.info("%s: indexed %s.", repo.name, cited)
        self._comment(collection.repo, [*numbers, *(issue for item in items for issue in item.closes or ())])

    def _schedule(self) -> None:
        catalog, jobs = self._index.catalog, dict[Address, Job]()
        for owner in catalog.owners():
            jobs[owner.address] = partial(self._list, owner, self._scheduled)
        for repo in catalog.repositories():
            if not (repo.api_url and catalog.follower(repo.address)):
                jobs[repo.address] = partial(self._sync, repo)
        self._queue(self._scheduled, jobs)

    def _list(self, owner: Owner, lane: _Lane) -> None:
        """Queue the syncs of an owner's new repositories, and on schedule those of the rest."""
        try:
            tied, due, _ = list_owner(self._index, owner, _LogWatcher())
            if tied != owner and owner in self._index.catalog.owners():
                self._index.catalog.follow(tied)
        except SourceError as error:
            if concerns_all(error):
                raise
            _log.error("%s: %s", owner.path, error)
            due = dict.fromkeys(self._index.catalog.synced_under(owner))  # these can do without the list
        repos = [repo for repo in due if lane is self._scheduled or not repo.indexed]
        self._queue(lane, {repo.address: partial(self._sync, repo, due[repo]) for repo in repos})

    def _sync(self, queued: Repository, stamp: str | None = None) -> None:
        catalog = self._index.catalog
        repo = catalog.by_key(queued.key) if queued.key else catalog.follower(queued.address) and queued
        # It may have been removed meanwhile. No upload can set a source or turn comments on.
        if not (repo and repo.indexed == queued.indexed and (repo.api_url or self._plans(repo))):
            return
        try:
            sync_listed(self._index, repo, stamp, diffs=self._diffs, watcher=_LogWatcher())
        except CloneError as error:  # text is enough for comments
            _log.error("%s", error)
        if current := catalog.by_key(repo.key) or catalog.find(repo.address):  # it may have been renamed
            self._comment(current, None)

    def _plans(self, repo: Repository) -> list[Plan]:
        plans = (Plan(self._index, str(repo.address), kind) for kind in get_args(Kind))
        return [plan for plan in plans if plan.enabled]

    def _comment(self, repo: Repository, touched: Collection[int] | None) -> None:
        for plan in self._plans(repo):
            for outcome in plan.apply(touched, _LogWatcher()):
                _log.log(logging.ERROR if outcome.result == "failed" else logging.INFO, "%s", outcome.message)


def _owner(address: Address) -> str:
    return owner_scope(address.host or "", address.path)
