"""Decides which pages of a forge's lists to read, so that a sync is complete and can stop anywhere."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from statistics import median_high
from typing import Any, NamedTuple

from msgspec import Struct, convert, to_builtins
from msgspec.structs import replace

from indexer.forges.forge import LONG_AGO, Listing, Page
from indexer.forges.rest import Lister
from indexer.model import Moment, Record

# A change may show in the list a little after the time that it bears.
OVERLAP = timedelta(minutes=5)

_PASSES = 3
_SMALL = 100  # items, which are read at once, with no list of the open ones first
_MOST_REREAD = 15  # pages of open items


class Position(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A position says how far a sync has read the lists of one API."""

    # Changes before this are stored, or the backfill will bring them.
    since: Moment
    # The latest change that a finished refresh saw.
    newest: Moment | None = None
    # Where the readings of the open items and of all items stand: "" at the start, None after the end.
    opened: str | None = ""
    backfill: str | None = None
    # Where an unfinished refresh stands, and what `since` and `newest` become when it finishes.
    refresh: tuple[str, Moment, Moment | None] | None = None


class Step(NamedTuple):
    """A step holds some items, and the position to save once they are stored."""

    items: list[Record]
    position: dict[str, Any]


class Span(NamedTuple):
    """A span holds numbers. With the spans before it, it has every item that changed after its `floor`."""

    numbers: set[int]
    floor: datetime | None


class Pager:
    """A pager reads one kind of item: what changed, what is open, and then all, newest first."""

    def __init__(self, lister: Lister, saved: dict[str, Any]) -> None:
        self.lister, self._positions = lister, convert(saved.get("positions", {}), dict[str, Position])
        lister.tuning = dict(saved)
        self._at = self._positions.get(lister.api) or Position(since=LONG_AGO, backfill="")
        self._is_new = lister.api not in self._positions
        fuller = self._positions.get(lister.fuller_api)
        if fuller and fuller.backfill is None and not self.has_all:
            self._at, self._is_new = replace(fuller, refresh=None), False
        self.total: int | None = None  # as the latest reply of this run had it
        self.floor: datetime | None = None  # this run has listed every item that changed after it
        self.notice: str | None = None  # why nothing is listed

    @property
    def newest(self) -> datetime | None:
        """This is the latest change that the position covers."""
        return max((place.newest for place in self._positions.values() if place.newest), default=None)

    @property
    def has_all(self) -> bool:
        return self._at.backfill is None

    @property
    def has_open(self) -> bool:
        """Say whether every item that is open has been listed."""
        return (self.has_all or self._at.opened is None) and not self._at.refresh

    def changes(self) -> Iterator[Step]:
        """Yield what has changed. The first run only notes where the changes begin."""
        if self._is_new:
            page, self._is_new = self.lister.page("updated", "", only_one=True), False
            since, newest = _bounds(page)
            yield self._step(page._replace(items=[]), since=since, newest=newest)
            return
        # What is edited during a pass jumps to the part of the list that was already read.
        for _ in range(_PASSES):
            resumed, pages = self._at.refresh is not None, 0
            for step in self._refresh():
                pages += 1
                yield step
            if pages == 1 and not resumed:
                return

    def open_items(self) -> Iterator[Step]:
        """Yield the open items, unless they have been read. From then on the changes keep them right."""
        if self.notice or (self.total is not None and self.total <= _SMALL):
            yield from self.history()
        for is_first in (True, False):
            if self.has_open:
                return
            newest, pages, page = self._at.newest, 0, Page([])
            for page, cursor in self._pages("open", self._at.opened):
                pages += 1
                yield self._step(page._replace(total=None), opened=cursor or self._at.opened)
            yield from self.changes()
            # One that was closed meanwhile has pulled another onto a page that had been read.
            has_gap = self.lister.shifts and 1 < pages <= _MOST_REREAD and self._at.newest != newest
            yield self._step(page._replace(items=[], total=None), opened="" if has_gap and is_first else None)

    def history(self) -> Iterator[Step]:
        """Yield the items that no run has read, and then what has changed meanwhile."""
        if not self.has_all:
            for page, cursor in self._pages("created", self._at.backfill):
                yield self._step(page, backfill=cursor)
            yield from self.changes()

    def spans(self) -> Iterator[Span]:
        """Yield the numbers of all items, the latest change first."""
        for page, _ in self._pages("updated", "", brief=True):
            yield Span({item.number for item in page.items}, _floor(page))

    def _refresh(self) -> Iterator[Step]:
        start = self._at.refresh[0] if self._at.refresh else ""
        for page, cursor in self._pages("updated", start, since=self._at.since):
            if self._at.refresh:
                _, since, newest = self._at.refresh
            else:
                (since, newest), self.floor = _bounds(page), _floor(page)
            # Nothing promises that the order agrees with the dates, so an old item further up ends nothing.
            if cursor is None or any(date < self._at.since for date in _dates(page)[-1:]):
                yield self._step(page, since=since, newest=newest, refresh=None)
                return
            if newest and newest == self._at.newest:
                # Nothing is new, but the overlap spans pages. `since` stays, so the next change rereads them.
                yield self._step(page)
                return
            yield self._step(page, refresh=(cursor, since, newest))

    def _pages(
        self, listing: Listing, cursor: str | None, *, brief: bool = False, since: datetime = LONG_AGO
    ) -> Iterator[tuple[Page, str | None]]:
        """Yield each page with the cursor for a later run, which steps back if a deletion can shift pages."""
        while cursor is not None:
            page = self.lister.page(listing, cursor, brief=brief, since=since)
            yield page, page.next and (cursor if self.lister.shifts else page.next)
            cursor = page.next

    def _step(self, page: Page, **moved: Any) -> Step:
        self._at = self._positions[self.lister.api] = replace(self._at, **moved)
        self.notice, self.total = page.notice, self.total if page.total is None else page.total
        items = [item for item in page.items if item.kind == self.lister.kind]
        return Step(items, self.lister.tuning | {"positions": to_builtins(self._positions)})


def _bounds(top: Page) -> tuple[datetime, datetime | None]:
    """Return how far back the next refresh must read, and the latest change, by the forge's clock alone."""
    newest = max(_dates(top), default=None)
    if newest is None:
        return top.since, None
    return min(newest, top.time - OVERLAP), newest


def _floor(page: Page) -> datetime | None:
    """Return a time after which a list's pages so far hold every change, even if a few are out of order."""
    if page.since > LONG_AGO or not (page.next or page.notice):
        return page.since
    return median_high(dates) if (dates := _dates(page)) else None


def _dates(page: Page) -> list[datetime]:
    return [item.updated_at for item in page.items if item.updated_at]
