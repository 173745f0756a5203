"""Carries what a team has set up from one store to another, on the records of an export.

Every line of an export stays a record. An entry of metadata rides on the item that its name starts with, or
else on the last of its kind. The first record says what the export is of, and has the entries of any kind
that has no items.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain, islice, tee, zip_longest
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from indexer.catalog import Catalog
from indexer.errors import InputError, NotIndexedError
from indexer.forges.conventions import forge_of_page, sign_of
from indexer.metadata import (
    ClearedMark,
    Closing,
    Comment,
    CommentSettings,
    Heard,
    Metadata,
    Removed,
    SyncSettings,
    SyncState,
    Unconfirmed,
    Value,
    entry_name,
    mark_name,
)
from indexer.model import (
    DATES,
    MAX_DIFF,
    MAX_ITEMS,
    MAX_NAME,
    MAX_NUMBER,
    UNDATED,
    Address,
    Changes,
    Issue,
    Item,
    Kind,
    Mark,
    Name,
    PullRequest,
    Record,
    Repository,
    Settings,
    latest_date,
)
from indexer.records import storable, write
from indexer.refs import parse_repo
from indexer.stores.codec import DamagedRecordError, decisions
from indexer.stores.protocol import Store
from indexer.triage.settings import only_ignore

# To carry a family, name it here. An import replaces an entry only with one whose `at` is later.
_DECISIONS: tuple[type[Value], ...] = (ClearedMark, Mark)  # which a write token may bring
_SETTINGS: tuple[type[Value], ...] = (Settings,)
_COMMENTS: tuple[type[Value], ...] = (CommentSettings, Comment, Closing, Heard)  # for the same repository
_SYNC_STATE: tuple[type[Value], ...] = (SyncState, SyncSettings, Removed, Unconfirmed)  # and until it syncs

_FAMILIES = {family.family: family for family in (*_DECISIONS, *_SETTINGS, *_COMMENTS, *_SYNC_STATE)}
_SOURCE = "source"
_LIMITED = ("author", "url", "base", "head", "commit", "files", "closes", "inferred")
_YEAR = timedelta(days=365)

AnyItem = PullRequest | Issue
Slot = tuple[str, str]  # a family and a name


class Source(Struct, frozen=True, omit_defaults=True):
    """A source says which repository an export is of, and how many items of each kind it has."""

    host: Name
    path: Name
    counts: dict[Kind, int]
    forge: Name | None = None
    forge_id: Name | None = None
    api_url: Name | None = None


def items(store: Store, repo: Repository, kinds: Iterable[Kind], **options: bool) -> Iterator[AnyItem]:
    """Yield the items of some kinds with their marks, in a form that reads back. Damage is raised last."""
    damaged = list[int]()
    for kind in kinds:
        yield from _items(store, repo, kind, damaged, **options)
    if damaged:
        raise DamagedRecordError(damaged)


def backup(store: Store, repo: Repository, kinds: Iterable[Kind]) -> Iterator[Item]:
    """Yield what `items` does, with all the metadata that is carried."""
    # These are read before the records, so that a position is never ahead of them.
    entries = {kind: _entries(store.metadata(repo.collection(kind)), _FAMILIES.values()) for kind in kinds}
    counts, damaged = dict.fromkeys(entries, 0), list[int]()
    for kind in counts:
        with suppress(NotIndexedError):
            counts[kind] = store.status(repo.collection(kind)).pulls
    source = Source(repo.host, repo.path, counts, repo.forge, repo.forge_id, repo.api_url)
    carried = {_SOURCE: msgspec.to_builtins(source)}
    for kind in sorted(counts, key=lambda kind: bool(counts[kind])):
        riders: dict[str, dict[str, Any]] = defaultdict(dict)
        for (_, name), value in sorted(entries[kind].items()):
            riders[name.partition("/")[0]][entry_name(type(value), name)] = msgspec.to_builtins(value)
        if not counts[kind]:
            carried |= {f"{kind}:{name}": value for rider in riders.values() for name, value in rider.items()}
            continue
        these, ahead = tee(_items(store, repo, kind, damaged))
        for item, following in zip_longest(these, islice(ahead, 1, None)):
            for rider in [riders.pop(str(item.number), {})] if following else riders.values():
                carried |= rider
            yield replace(item, prdup_metadata=carried) if carried else item
            carried = {}
    if damaged:
        raise DamagedRecordError(damaged)


def _home_of(first: Item, address: Address) -> Address:
    """Put a short name on the host that an export of it names. That alone sends no token there."""
    with suppress(InputError, msgspec.ValidationError):
        source = msgspec.convert((getattr(first, "prdup_metadata", None) or {}).get(_SOURCE), Source)
        there = parse_repo(f"https://{source.host}/{source.path}")
        return there if address == (None, there.path) else address
    return address


class Import:
    """An import stores records, and then what rode on them. `token` names the token that sent them."""

    def __init__(self, catalog: Catalog, token: str | None) -> None:
        self._catalog, self._token = catalog, token
        self._source: Source | None = None
        self._numbers: dict[Kind, list[int]] = defaultdict(list)
        self._values: dict[Kind, dict[Slot, Value]] = defaultdict(dict)
        self._unknown: set[str] = set()
        self._latest = latest_date()

    def add(self, address: Address, arriving: Iterator[Item]) -> Changes:
        first = list(islice(arriving, 1))
        home = _home_of(first[0], address) if first and not self._token else address
        repo = self._catalog.reserve(address if home == address or self._catalog.find(address) else home)
        records = (self._detach(storable(item, repo)) for item in chain(first, arriving))
        changes = write(self._catalog, repo, records)
        if repo.api_url and (changes.added or changes.updated):
            for kind, numbers in self._numbers.items():
                metadata = self._catalog.store.metadata(repo.collection(kind))
                metadata.put(Unconfirmed((metadata.get(Unconfirmed) or Unconfirmed()).numbers.union(numbers)))
        if first and not (repo.forge or repo.api_url) and (forge := forge_of_page(first[0].url)):
            repo = self._catalog.update(repo, forge=forge)
        notes = self._store_metadata(repo)
        return replace(changes, notes=notes) if notes else changes

    def _detach(self, record: Record) -> Record:
        """Return a record without what rode on it, which is checked and kept."""
        self._numbers[record.kind].append(record.number)
        if record.duplicate_of or record.distinct_from or record.prdup_metadata:
            self._take(record)
            record = replace(record, duplicate_of=(), distinct_from=(), prdup_metadata=None)
        # A forge goes by its own clock, and `combine` sees to it that its export freezes nothing.
        if record.source == "file" and (self._token or not (self._source and self._source.api_url)):
            for name, moment in _future_dates(record, self._latest).items():
                which = f"{sign_of(record)}{record.number}"
                raise InputError(f"{which} has {name} {moment.date()}, which is in the future.")
        return record

    def _store_metadata(self, repo: Repository) -> tuple[str, ...]:
        """Store what the caller may bring, and return a note on each thing that was left out."""
        source, catalog = self._source, self._catalog
        is_ours = source and source.host == repo.host and source.path in (repo.path, *repo.former_paths)
        if self._token:
            allowed = _DECISIONS
            note = "A token may not bring the source, or settings for what is posted. Use --store for those."
        elif source and is_ours and catalog.adopt(repo, source.forge, source.forge_id, source.api_url):
            allowed, note = _DECISIONS + _SETTINGS + _COMMENTS + (() if repo.api_url else _SYNC_STATE), ""
        else:
            allowed = _DECISIONS + _SETTINGS
            note = "The export is of another repository, so its source and its comments were left out."
        kept, left_out = 0, bool(source and source.api_url)
        for kind, values in self._values.items():
            taken = {slot: new for slot, new in values.items() if type(new) in allowed or _only_ignores(new)}
            left_out |= len(taken) < len(values)
            if source and len(self._numbers[kind]) < source.counts.get(kind, 0):
                taken.pop((SyncState.family, ""), None)  # a sync would pass over what was cut out
            kept += _keep_newer(catalog.store.metadata(repo.collection(kind)), taken)
        notes = {
            note: note and left_out,
            f"Kept the store's own version of {kept:,} of the marks and settings.": kept,
            f"Left out what only a newer prdup knows: {', '.join(sorted(self._unknown)[:5])}.": self._unknown,
        }
        return tuple(note for note, applies in notes.items() if applies)

    def _take(self, record: Record) -> None:
        own = record.number
        marks = [Mark(max(own, other), min(own, other), "duplicate") for other in record.duplicate_of]
        marks += [Mark(max(own, other), min(own, other), "distinct") for other in record.distinct_from]
        for mark in marks:
            if mark.later != mark.earlier:
                self._hold(record.kind, mark_name(mark.later, mark.earlier), mark)
        for entry, fields in (record.prdup_metadata or {}).items():
            head, _, name = entry.partition("/")
            kind, _, family = head.rpartition(":")
            try:
                if entry == _SOURCE:
                    before, self._source = self._source, msgspec.convert(fields, Source)
                    if before and (before.host, before.path) != (self._source.host, self._source.path):
                        raise ValueError("an export of another repository came before it")
                elif family in _FAMILIES:
                    value = msgspec.convert(fields, _FAMILIES[family])
                    self._hold(msgspec.convert(kind or record.kind, Kind), name, value)
                else:
                    self._unknown.add(repr(family[:80]))
            except ValueError as error:
                problem = f"carries {entry[:80]!r}, which is not valid: {error}."
                raise InputError(f"{sign_of(record)}{own} {problem}") from error

    def _hold(self, kind: Kind, name: str, value: Value) -> None:
        if _at(value) > self._latest:
            raise ValueError("its date is in the future")
        if isinstance(value, Mark) and name != mark_name(value.later, value.earlier):
            raise ValueError("it is of other numbers")
        if isinstance(value, Mark) and not 0 < value.earlier < value.later <= MAX_NUMBER:
            raise ValueError("its numbers are out of order or of range")
        if isinstance(value, Comment | Closing | Removed) and not name.isdecimal():
            raise ValueError("it names no number")
        if isinstance(value, Mark) and self._token:  # or a token could sign in anybody's name
            value = replace(value, by=self._token)
        values, slot = self._values[kind], _slot(value, name)
        values[slot] = max(value, values.get(slot, value), key=_at)


def _items(
    store: Store, repo: Repository, kind: Kind, damaged: list[int], **options: bool
) -> Iterator[AnyItem]:
    collection = repo.collection(kind)
    marks, latest = decisions(store.metadata(collection).list(Mark)), latest_date()
    try:
        with suppress(NotIndexedError):  # it has none of this kind
            for record in store.records(collection, **options):
                own = sorted(marks.get(record.number, {}).items())
                fields = {name: _cut(value) for name in _LIMITED if (value := getattr(record, name))}
                if not repo.api_url:  # format 1 took any date, and so does git
                    fields |= dict.fromkeys(_future_dates(record, latest))
                fields["diff"] = record.diff and record.diff[:MAX_DIFF]
                fields["duplicate_of"] = tuple(other for other, mark in own if mark == "duplicate")
                fields["distinct_from"] = tuple(other for other, mark in own if mark == "distinct")
                yield replace(record, **fields).as_item()
    except DamagedRecordError as error:
        damaged += error.numbers


def _future_dates(record: Record, latest: datetime) -> dict[str, datetime]:
    """Return the dates that cannot be right. Only `updated_at` decides who wins, so the rest get a year."""
    return {
        name: moment
        for name in DATES
        if (moment := getattr(record, name))
        and moment > latest
        and (name == "updated_at" or moment > latest + _YEAR)
    }


def _cut(value: Any) -> Any:
    """Fit a name or a list to the limits of a file, which format 1 did not have."""
    if isinstance(value, tuple):
        return tuple(map(_cut, value[:MAX_ITEMS]))
    return value[:MAX_NAME] if isinstance(value, str) else value


def _only_ignores(value: Value) -> bool:
    """Say whether these are settings that a write token could make, which change nothing that is posted."""
    changed = (name for name, usual in asdict(Settings()).items() if getattr(value, name) != usual)
    return isinstance(value, Settings) and only_ignore(changed)


def _slot(value: Value, name: str) -> Slot:
    """Return what an entry competes for. A mark and its clearing compete with each other."""
    return (Mark if isinstance(value, ClearedMark) else value).family, name


def _at(value: Value) -> datetime:
    return getattr(value, "at", None) or UNDATED


def _entries(metadata: Metadata, families: Iterable[type[Value]]) -> dict[Slot, Value]:
    return {_slot(value, name): value for kind in families for name, value in metadata.list(kind).items()}


def _keep_newer(metadata: Metadata, arriving: dict[Slot, Value]) -> int:
    """Store each entry that is new or newer. Return how many other marks and settings differ from ours."""
    stored = _entries(metadata, dict.fromkeys([*_DECISIONS, *map(type, arriving.values())]))
    latest = {slot: _at(value) for slot, value in stored.items()}
    for name, cleared in metadata.list(ClearedMark).items():  # an undo may have restored an older mark
        latest[Mark.family, name] = max(latest.get((Mark.family, name), UNDATED), cleared.at)
    newer = {slot: new for slot, new in arriving.items() if slot not in stored or _at(new) > latest[slot]}
    metadata.put_all(
        [(name, value) for (_, name), value in newer.items()],
        deleting=[(Mark, name) for (_, name), value in newer.items() if isinstance(value, ClearedMark)],
    )
    older = ((new, stored[slot]) for slot, new in arriving.items() if slot not in newer)
    choices = ((new, old) for new, old in older if type(new) in (*_DECISIONS, *_SETTINGS, CommentSettings))
    return sum(getattr(new, "decision", new) != getattr(old, "decision", old) for new, old in choices)
