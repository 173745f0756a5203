"""Checks, stores and forgets a repository's items, and finds the ones that numbers mean."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, get_args

import msgspec
from msgspec import structs

from indexer.catalog import Catalog
from indexer.errors import InputError, NotIndexedError
from indexer.forges import connect
from indexer.forges.conventions import cite, conventions
from indexer.interface import NOUNS
from indexer.metadata import Removed, SyncSettings, SyncState, mark_name
from indexer.model import MAX_NUMBER, Changes, Issue, Item, Kind, Mark, PullRequest, Record, Repository
from indexer.stores.protocol import History, Store
from indexer.stores.spool import Spool
from indexer.triage.values import MAX_MEMBERS

_FETCH_PATIENCE = 10  # seconds that a query waits for a rate limit


def valid(item: Item, repo: Repository) -> Record:
    """Check an item's types and limits, which constructing it does not."""
    shape = Record if isinstance(item, Record) else Issue if isinstance(item, Issue) else PullRequest
    try:
        checked: Any = msgspec.msgpack.decode(msgspec.msgpack.encode(item), type=shape)
        fields: dict[str, Any] = structs.asdict(checked) | {"kind": checked.kind, "home": repo.path}
        return Record(**fields)
    except (ValueError, TypeError, OverflowError) as error:
        number = getattr(item, "number", 0)
        which = cite(repo, number, getattr(item, "kind", "pull")) if number else "The query"
        raise InputError(f"{which} is not valid: {error}") from error


def storable(item: Item, repo: Repository) -> Record:
    record = valid(item, repo)
    if not record.number:
        raise InputError(f"The {NOUNS[record.kind]} titled {item.title[:80]!r} has no number.")
    return record


def write(catalog: Catalog, repo: Repository, records: Iterable[Record]) -> Changes:
    """Store each record in the collection of its kind, once all have been read."""

    def without_issues() -> Iterator[Record]:
        for record in records:
            if record.kind == "issue":
                issues.add([record])
            else:
                yield record

    with closing(Spool()) as issues, closing(Spool(without_issues())) as pulls:
        changes = catalog.store.add(repo.pulls, pulls)
        if issues.size:
            changes += catalog.store.add(repo.collection("issue"), issues)
    catalog.update(repo, indexed=True)
    return changes


def write_synced(catalog: Catalog, repo: Repository, records: Iterable[Record]) -> Changes:
    if repo.indexed and not (catalog.by_key(repo.key) or repo).indexed:
        raise NotIndexedError(f"{repo.name} was removed while it was being read.")
    return write(catalog, repo, (storable(record, repo) for record in records))


def forget(history: History, numbers: Sequence[int]) -> None:
    """Remove items with their marks, and note that no sync should bring them back."""
    metadata = history.store.metadata(history.collection)
    metadata.put_all((str(number), Removed()) for number in numbers)
    history.store.remove(history.collection, numbers)
    metadata.delete(Mark, *{mark_name(a, b) for a in numbers for b in history.marks.get(a, ())})


def locate(
    catalog: Catalog, repo: str, number: int, kind: Kind | None, *, diffs: bool = False, fetch: bool = False
) -> tuple[History, Record]:
    """Return the history of the pull requests, and an item. With no kind, it tries those first."""
    check("kind", kind or "pull", Kind)
    pulls, numbers = catalog.history(repo), [int(number)] if 0 < number <= MAX_NUMBER else []
    name, only = pulls.repo.name, kind if conventions(pulls.repo).numbers_apart else None
    for one in sorted(kinds(only), key=lambda one: one != kind):
        if (history := of_kind(pulls, one)) and (found := history.pulls(numbers, diffs=diffs)):
            if kind and kind != one:
                what = "an issue, not a pull request" if one == "issue" else "a pull request, not an issue"
                raise NotIndexedError(f"{name}#{number} is {what}.")
            return pulls, found[number]
    if not pulls.repo.api_url:
        what = "it" if pulls.counterpart else "it, or any issue"
        why = f"The files or the clone that the repository came from did not hold {what}."
    elif not fetch:
        command = f"prdup find {name} {number}" + (f" --kind {only}" if only else "")
        why = f"`{command}` fetches it, if {pulls.repo.host} has it."
    elif not (why := _fetch(catalog, pulls.repo, number, only)):
        return locate(catalog, repo, number, kind, diffs=diffs)
    raise NotIndexedError(f"{name}{cite(pulls.repo, number, kind or 'pull')} is not indexed. {why}")


def locate_all(
    catalog: Catalog, repo: str, numbers: Sequence[int], kind: Kind | None, *, diffs: bool = False
) -> tuple[History, dict[int, Record]]:
    """Return items of one kind, and the history of that kind."""
    if not 0 < len(numbers) <= MAX_MEMBERS:
        raise InputError(f"Give from 1 to {MAX_MEMBERS} numbers, not {len(numbers):,}.")
    pulls, first = locate(catalog, repo, numbers[0], kind)
    history = of_kind(pulls, first.kind) or pulls
    found = history.pulls([int(number) for number in numbers if 0 < number <= MAX_NUMBER], diffs=diffs)
    for absent in (number for number in numbers if number not in found):
        locate(catalog, repo, absent, kind)
        raise InputError(f"Only one of #{numbers[0]} and #{absent} is an issue. Give items of one kind.")
    return history, {int(number): found[number] for number in numbers}


def _fetch(catalog: Catalog, repo: Repository, number: int, only: Kind | None) -> str:
    """Store one item from the forge and return "", or else say why not."""
    store = catalog.store
    has_issues = syncs_issues(store, repo)
    wanted = [kind for kind in kinds(only) if kind == "pull" or has_issues]
    if any(store.metadata(repo.collection(kind)).get(Removed, str(number)) for kind in wanted):
        return f"It was removed. `prdup index {repo.name} --from-start` brings it back."
    if store.awaits_rebuild():
        return f"An older prdup wrote the store. `prdup index {repo.name}` upgrades it and catches up."
    with closing(connect(repo, patience=_FETCH_PATIENCE)) as forge:
        for kind in wanted if 0 < number <= MAX_NUMBER else ():
            if (batch := forge.item(repo, kind, number)).items:
                write_synced(catalog, catalog.bind(repo, forge, batch), batch.items)
                return ""
    if has_issues or only == "pull":
        return f"{repo.host} has no {' or '.join(NOUNS[kind] for kind in wanted)} of that number."
    lack = f"{repo.host} has no such pull request. " if wanted else ""
    return f"{lack}`prdup index {repo.name} --issues` adds the issues."


def syncs_issues(store: Store, repo: Repository) -> bool:
    settings = store.metadata(repo.pulls).get(SyncSettings) or SyncSettings()
    return settings.issues and store.metadata(repo.collection("issue")).get(SyncState) is not None


def kinds(kind: Kind | None) -> list[Kind]:
    """Return the kind that is given, or else both."""
    check("kind", kind or "pull", Kind)
    return [kind] if kind else list(NOUNS)


def of_kind(pulls: History, kind: Kind) -> History | None:
    check("kind", kind, Kind)
    return pulls if kind == "pull" else pulls.counterpart


def no_issues(repo: Repository) -> NotIndexedError:
    way = f"`prdup index {repo.name} --issues` syncs any" if repo.api_url else "Index a file that holds some"
    return NotIndexedError(f"No issue of {repo.name} is indexed. {way}.")


def check(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"The {name}s are {', '.join(get_args(choices))}; {value!r} is not one.")
