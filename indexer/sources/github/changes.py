"""Decides which pages to read, so that a sync is complete, short, and can stop after any page."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from indexer.sources.github.pages import Lister, Page
from indexer.sources.github.state import Position

# A change may show in the list a little after the time that it bears.
OVERLAP = timedelta(minutes=5)

_PASSES = 3
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)

Step = tuple[Page, Position]


def read_changes(lister: Lister, position: Position | None) -> Iterator[Step]:
    """Each page, with the position to save once it is stored."""
    if position is None:
        page = lister.page("updated", "", only_one=True)
        position = Position(since=_marks(page)[0], backfill="")
        yield page._replace(pulls=[]), position
    while position.backfill is not None:
        page = lister.page("created", position.backfill)
        position = replace(position, backfill=page.next)
        yield page, position
    # What is edited during a pass jumps to the part of the list that was already read.
    for _ in range(_PASSES):
        resumed, pages = position.refresh is not None, 0
        for page, position in _refresh(lister, position):  # noqa: B020
            pages += 1
            yield page, position
        if pages == 1 and not resumed:
            return


def _refresh(lister: Lister, position: Position) -> Iterator[Step]:
    while True:
        page = lister.page("updated", position.refresh[0] if position.refresh else "")
        since, newest = position.refresh[1:] if position.refresh else _marks(page)
        if page.next is None or any(p.updated_at and p.updated_at < position.since for p in page.pulls):
            yield page, Position(since=since, newest=newest)
            return
        if newest and newest == position.newest:
            # Nothing is new, but the overlap spans pages. `since` stays, so the next change rereads them.
            yield page, position
            return
        position = replace(position, refresh=(page.next, since, newest))
        yield page, position


def _marks(top: Page) -> tuple[datetime, datetime | None]:
    """How far back the next refresh must read, and the latest change. Our own clock plays no part."""
    newest = max((pull.updated_at for pull in top.pulls if pull.updated_at), default=None)
    if newest is None:
        return _LONG_AGO, None
    return min(newest, (top.time or newest) - OVERLAP), newest
