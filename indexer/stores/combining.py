"""Decides what is stored when a new version of a record meets the old one."""

from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from msgspec import structs

from indexer.model import UNDATED, Origin, PullRequest, Record, latest_date

_CUT_LENGTHS = (100, 300)  # where gh, and a delivery, stop listing files
_UNSOURCED = ("number", "inferred", "duplicate_of", "distinct_from", "prdup_metadata")
_SOURCED = [name for name in PullRequest.__struct_fields__ if name not in _UNSOURCED]
_values = attrgetter(*_SOURCED, "inferred")


class _Merit(NamedTuple):
    """These decide between two versions of a field, in this order."""

    given: bool = False
    whole: bool = False
    from_forge: bool = False  # or read from its commits
    known: bool = False  # and not guessed from a commit's message
    as_of: datetime = UNDATED
    stated: bool = False


def combine(old: Record, new: Record) -> Record:
    """Return what to store when `new` arrives for an item that is stored as `old`.

    Each field comes from the version with more merit, so order matters only between equals: the later wins.
    """
    if new.source == "file" and _values(new) == _values(old):  # such as our own export
        return old
    latest, seems_open = latest_date(), "open" in (old.state, new.state)

    def merit(field: str, record: Record) -> _Merit:
        if (value := getattr(record, field)) is None:
            return _Merit()
        source, as_of, cut = structs.astuple(record.origin(field))
        cut = cut or (field == "files" and source == "file" and len(value) in _CUT_LENGTHS)
        stated = field not in record.inferred
        # Git dates the files and the merge that it sees. Of two ways to have ended, it can only guess.
        known = stated or (source != "file" and bool(as_of) and (field != "state" or seems_open))
        # The forge goes by its own clock, and ours may be behind.
        as_of = as_of if known and as_of and (as_of <= latest or source == "forge") else UNDATED
        return _Merit(True, not cut, source == "forge" or (source == "git" and stated), known, as_of, stated)

    def winner(field: str) -> Record:
        if getattr(new, field) is None:
            return old
        # A clone shows the present, whatever dates its commits claim.
        if new.source == "git" and (field not in new.inferred or old.origin(field).source == "git"):
            return new
        return new if merit(field, new) >= merit(field, old) else old

    winners = {name: winner(name) for name in _SOURCED}
    values = {name: getattr(record, name) for name, record in winners.items()}
    if values["state"] == "open":  # it may have been reopened
        values |= {"closed_at": None, "merged_at": None}
    elif values["state"] == "closed":
        merge, state = merit("merged_at", winners["merged_at"]), merit("state", winners["state"])
        if not merge.stated or merge.from_forge < state.from_forge:
            values["merged_at"] = None
    origins = {name: winners[name].origin(name) for name in _SOURCED if values[name] is not None}
    usual = Origin(origins["title"].source, values["updated_at"])
    return Record(
        **values,
        number=old.number,
        kind=old.kind,
        inferred=tuple(name for name in origins if name in winners[name].inferred),
        home=old.home or new.home,
        source=usual.source,
        origins={name: origin for name, origin in origins.items() if origin != usual},
    )
