"""How far a repository has been synced. It is saved with every page."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import DecodeError, Struct, json

from indexer.model import Moment

NOTE = "github"
MAX_PAGE = 50


class Position(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A place in the lists of one API."""

    # Changes before this are stored, or the backfill will bring them.
    since: Moment
    # The latest change that a finished refresh saw.
    newest: Moment | None = None
    # Where the first reading of the whole history stands: "" at its start, None after its end.
    backfill: str | None = None
    # Where an unfinished refresh stands, and what `since` and `newest` become when it finishes.
    refresh: tuple[str, Moment, Moment | None] | None = None


class SyncState(Struct, frozen=True, kw_only=True):
    api_url: str
    total: int | None = None
    synced_at: datetime | None = None
    # By API. Their cursors differ, and what REST has read still lacks files and closing issues.
    positions: dict[str, Position] = {}
    page_size: int = MAX_PAGE
    # The latest change that the diffs are known to cover.
    diffs_through: Moment | None = None


def read_state(notes: Mapping[str, str]) -> SyncState | None:
    try:
        return json.decode(notes.get(NOTE, ""), type=SyncState)
    except DecodeError:  # there is none, or none that we can read: the sync starts over
        return None
