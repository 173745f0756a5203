"""Makes one collection agree with its forge: stores what has changed there, and drops what has gone."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from indexer.errors import NotIndexedError
from indexer.forges.conventions import cite
from indexer.forges.forge import LONG_AGO, Batch, Forge, ForgeError, UnavailableError
from indexer.index import Index
from indexer.interface import Watcher
from indexer.metadata import Metadata, Removed, SyncState, Unconfirmed
from indexer.model import Changes, Kind, Record, Repository, now
from indexer.sync.paging import Pager, Span, Step

_MOST_FETCHED = 100  # of the items that a file changed. For more, listing all of them is cheaper.
_MOST_SPANS = 30  # pages in which to look for deletions, where no count says whether there are any
_FEW = 300  # items, which a sync stores page by page
# After those, pages wait to be stored together for at most this many items, or this many seconds.
_MOST_JOINED, _LONGEST_JOINED = 2500, 30
_STAGES = {"pull": "Pull requests", "issue": "Issues"}


class SyncedCollection:
    """This ties one kind of a repository's items to the forge. A new `repo` gets its key from a reply.

    A sync calls `begin`, `read_open`, `read_history` and `finish`, and may stop at any point.
    """

    def __init__(self, index: Index, repo: Repository, kind: Kind, forge: Forge, watcher: Watcher) -> None:
        self._index, self.repo, self._kind, self._forge, self._watcher = index, repo, kind, forge, watcher
        self.state, self._changes, self._seen = self._saved(), Changes(), set[int]()
        self._from_git = set[int]()  # the pull requests that wait for their text
        self.is_confirmed = False  # whether the forge has shown in this run that the name still means `repo`

    @property
    def changes(self) -> Changes:
        """These count what the sync has done so far to the items whose text it has."""
        rest = self._count() - self.state.from_git - self._changes.added - self._changes.updated
        return replace(self._changes, unchanged=max(rest, 0))

    def begin(self, *, from_start: bool = False, pages: int | None = None) -> None:
        """Store what has changed since the saved position, or at most some pages of that."""
        state = SyncState() if from_start else self._saved()
        if self.repo.indexed and from_start:
            self._metadata.delete(Removed, *self._metadata.list(Removed))
        self._unconfirmed = self._metadata.get(Unconfirmed) if self.repo.indexed else None
        if state.synced_at and not pages and len(self._from_files()) > _MOST_FETCHED:
            state = SyncState()  # once only, so that a run that is cut short can be continued
        self.state, self._reads_all = state, not state.position
        self.pager = Pager(self._forge.lister(self.repo, self._kind), state.position)
        self._history, steps = self.pager.history(), self.pager.changes()
        self.count_from_git()
        self._watcher.progress(_STAGES[self._kind], self._count() - len(self._from_git), state.total)
        if not self.repo.indexed:
            steps = iter(list(steps))
            if self._bind(Batch(self.pager.lister.forge_id, [])).indexed:  # by a former name, with a position
                self.begin(from_start=from_start)
                return
        self._store(islice(steps, pages))
        if next(steps, None):
            raise UnavailableError("Too much has changed.")

    def read_open(self) -> None:
        """Store the open items if no run has, and drop those that have gone from among the latest changes."""
        self._store(self.pager.open_items())
        if not self._reads_all and (self.pager.total is None or not self.pager.has_all):
            self._drop_missing([Span(self._seen, self.pager.floor)])
        self.save(current_at=now())

    def read_history(self, pages: int | None = None) -> None:
        """Store all the items that no run has read, or some pages of them."""
        self._store(islice(self._history, pages), are_old=True)

    def finish(self, pages: int | None = None) -> None:
        """Store the rest of the history, or some pages of it. Once it is whole, look for what has gone."""
        self.read_history(pages)
        if not self.pager.has_all:
            return
        total, surplus = self.pager.total, self.state.surplus
        if self.pager.notice:
            self._watcher.message(self.pager.notice)
        else:
            if self._unconfirmed:
                self.fetch(sorted(self._from_files() - self._seen - self._from_git))
                self._metadata.swap(Unconfirmed, "", self._unconfirmed, None)
            self._drop(sorted(self._from_git))  # a ref outlives its pull request
            if self._reads_all:
                self._drop_missing([Span(self._seen, LONG_AGO)])
                if total is not None and (left := self._surplus(total)) > 0:  # since they were read
                    self._drop_missing(self.pager.spans(), left)
            elif total is None and not self.state.synced_at:
                self._drop_missing(islice(self.pager.spans(), _MOST_SPANS), self._count())
            elif total is not None and (missing := self._surplus(total) - surplus):
                # Neither a deletion nor a return is in any list of changes, but each shows in the count.
                (self._drop_missing if missing > 0 else self._fetch_lacking)(self.pager.spans(), abs(missing))
            surplus = surplus if total is None else self._surplus(total)
        total = self._count() if total is None else total
        self.save(total=total, surplus=surplus, from_git=0, synced_at=now(), current_at=None)

    def count_from_git(self) -> None:
        """Note which pull requests only a clone has given, for as long as the history is being read."""
        if self._kind == "pull" and not self.state.synced_at:
            self._from_git = {record.number for record in self._records() if record.source == "git"}
            self.state = replace(self.state, from_git=len(self._from_git))

    def without_files(self) -> list[int]:
        """Return the pull requests of whose changes nothing has been read."""
        status = self._index.store.status(self.repo.pulls)
        records = self._records() if status.diffs < status.pulls else ()
        return [record.number for record in records if record.files is None]

    def save(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self._metadata.put(self.state)

    def fetch(self, numbers: Iterable[int], *, diffs: bool = False) -> list[Batch]:
        """Read some items again, and store or drop each. One that fails is reported, and stops no other."""
        batches = []
        for number in numbers:
            try:
                batches.append(self._forge.item(self.repo, self._kind, number, diff=diffs))
            except UnavailableError:
                raise
            except ForgeError as error:
                self._watcher.message(f"{self.repo.name}{cite(self.repo, number, self._kind)}: {error}")
        if batches:
            self.accept(batches)
        return batches

    def accept(self, batches: list[Batch]) -> Changes:
        """Take the forge's word. An item that it lacks is dropped, and its marks are kept for its return."""
        self._bind(batches[0])
        removed = self.removed()
        items = [item for batch in batches for item in batch.items if item.number not in removed]
        changes = self._index.add_to(self.repo, items)
        self.repo = replace(self.repo, indexed=True)
        self._drop([batch.gone for batch in batches if batch.gone])
        return changes

    def removed(self) -> set[int]:
        """Return the numbers that somebody removed, unless a file or a clone has brought them back."""
        numbers = list(map(int, self._metadata.list(Removed)))
        return set(numbers).difference(self._held(numbers))

    @property
    def _metadata(self) -> Metadata:
        return self._index.metadata(self.repo, self._kind)

    def _saved(self) -> SyncState:
        return (self.repo.indexed and self._metadata.get(SyncState)) or SyncState()

    def _store(self, steps: Iterator[Step], *, are_old: bool = False) -> None:
        """Store each step's items, and then its position."""
        for items, position in self._joined(steps):
            changes, self.is_confirmed = self.accept([Batch(self.pager.lister.forge_id, items)]), True
            self._seen.update(numbers := [item.number for item in items])
            first_texts = len(self._from_git.intersection(numbers))  # which the store counts as updates
            self._changes += changes + Changes(added=first_texts, updated=-first_texts)
            self._from_git.difference_update(numbers)
            # While the history is being read, the clone gives every head.
            has_diffs = (are_old and not self.state.synced_at) or not (changes.added or changes.updated)
            self.save(
                position=position,
                missing_since=None,
                total=self._total,
                from_git=len(self._from_git),
                diffs_through=self.state.diffs_through if has_diffs else None,
            )

    def _joined(self, steps: Iterator[Step]) -> Iterator[Step]:
        """Join the pages of a long sync, since each write costs more as the collection grows."""
        waiting, held, since = None, self._count() - len(self._from_git), time.monotonic()
        try:
            for step in steps:
                waiting = step._replace(items=[*(waiting.items if waiting else ()), *step.items])
                read = len(self._seen) + len(waiting.items)
                enough = read < _FEW or len(waiting.items) >= min(read // 2, _MOST_JOINED)
                if enough or time.monotonic() - since > _LONGEST_JOINED:
                    step, waiting = waiting, None
                    yield step
                    held, since = self._count() - len(self._from_git), time.monotonic()
                done = held + len({item.number for item in waiting.items} - self._seen) if waiting else held
                self._watcher.progress(_STAGES[self._kind], min(done, self._total or done), self._total)
        finally:
            if waiting:  # even after a failure or Ctrl-C, what was read is stored
                yield waiting

    @property
    def _total(self) -> int | None:
        return self.state.total if self.pager.total is None else self.pager.total

    def _bind(self, batch: Batch) -> Repository:
        self.repo = self._index.catalog.bind(self.repo, self._forge, batch)
        return self.repo

    def _drop(self, numbers: list[int]) -> None:
        if gone := self._held(numbers):
            self._index.store.remove(self.repo.collection(self._kind), gone)
            listed = ", ".join(cite(self.repo, number, self._kind) for number in gone[:20])
            listed += " and more," if gone[20:] else ","
            self._watcher.message(f"{self.repo.name}: dropped {listed} which {self.repo.host} does not have.")

    def _drop_missing(self, spans: Iterable[Span], expected: int = 0) -> None:
        """Ask about each item that the spans should have listed, until as many as expected have gone."""
        # Until the history has been read, one that the forge has not given is no surprise.
        given = (record for record in self._records() if self.pager.has_all or record.source == "forge")
        unchecked = sorted((r.updated_at or now(), r.number) for r in given if r.number not in self._from_git)
        seen = set[int]()
        for numbers, floor in spans:
            seen |= numbers
            due = set()
            while floor and unchecked and (floor == LONG_AGO or unchecked[-1][0] > floor):
                due.add(unchecked.pop()[1])
            expected -= sum(bool(batch.gone) for batch in self.fetch(sorted(due - seen)))
            if expected <= 0:
                return

    def _fetch_lacking(self, spans: Iterable[Span], expected: int) -> None:
        """Fetch each listed item that is not stored, until as many as expected have come back."""
        known = {record.number for record in self._records()} | self.removed()
        for numbers, _ in spans:
            if found := sum(len(batch.items) for batch in self.fetch(sorted(numbers - known))):
                self.save(diffs_through=None)
            if (expected := expected - found) <= 0:
                return

    def _from_files(self) -> set[int]:
        """Return those of the unconfirmed items whose text is still a file's."""
        if not self._unconfirmed:
            return set()
        return {one.number for one in self._records() if one.source != "forge"} & self._unconfirmed.numbers

    def _records(self) -> Iterable[Record]:
        collection = self.repo.collection(self._kind)
        return self._index.store.records(collection, diffs=False) if self._count() else ()

    def _surplus(self, total: int) -> int:
        return self._count() + len(self.removed()) - total

    def _held(self, numbers: list[int]) -> list[int]:
        with suppress(NotIndexedError):
            if numbers:
                return sorted(self._index.store.snapshot(self.repo.collection(self._kind)).pulls(numbers))
        return []

    def _count(self) -> int:
        with suppress(NotIndexedError):
            if self.repo.indexed:
                return self._index.store.status(self.repo.collection(self._kind)).pulls
        return 0
