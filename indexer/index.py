"""Defines `Index`, the Python API that the command line and the server call."""

import getpass
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Self, SupportsIndex, Unpack, get_args

from msgspec import structs
from platformdirs import user_data_dir

from indexer import moving
from indexer.catalog import Catalog
from indexer.errors import InputError, NotIndexedError
from indexer.forges import connect
from indexer.forges.conventions import cite, conventions, forge_of_page, sign
from indexer.interface import CANNOT_RESOLVE, NOUNS, Api, Search
from indexer.metadata import Grant, Metadata, Removed, SyncSettings, SyncState, mark_name
from indexer.model import (
    MAX_K,
    MAX_NUMBER,
    Answer,
    Changes,
    Decision,
    Freshness,
    Issue,
    Item,
    Kind,
    Mark,
    Match,
    Method,
    PullRequest,
    Recall,
    Record,
    Repository,
    Scan,
    Settings,
    Status,
)
from indexer.ranking.evaluation import evaluate, known_duplicates
from indexer.refs import parse_repo
from indexer.search import Question, check, freshness_of, look_up, no_issues, of_kind, read_draft, storable
from indexer.stores import open_store
from indexer.stores.protocol import History, Store
from indexer.stores.spool import Spool
from indexer.triage.comparing import compare, fetch_standings
from indexer.triage.decisions import Decider
from indexer.triage.findings import KeptScan
from indexer.triage.plans import Planner
from indexer.triage.queue import Queue
from indexer.triage.resolving import Resolver
from indexer.triage.settings import update_settings
from indexer.triage.values import MAX_MEMBERS, Choice, Comparison, Confirmation, Filters, Resolution, Step

_FETCH_PATIENCE = 10  # seconds that a query waits for a rate limit
_WRITE_PATIENCE = 60
_SCANS_IN_MEMORY = 64


class Index(Api):
    """An index holds the pull requests and issues of many repositories. One instance may serve many threads.

    Every `repo` is OWNER/NAME, HOST/PATH or a URL. OWNER/NAME means the one indexed repository with that
    path, or else that path on the default GitHub.

    Args:
        store: A directory, the URL of a cluster, or an open store. The default is PRDUP_STORE, or else the
            user's data directory.
    """

    def __init__(self, store: str | os.PathLike[str] | Store | None = None) -> None:
        store = store or os.environ.get("PRDUP_STORE") or user_data_dir("prdup", appauthor=False)
        self.store = open_store(store) if isinstance(store, str | os.PathLike) else store
        self.catalog = Catalog(self.store)
        self._user: str | None = None
        self._may_resolve = True
        self._scans = lru_cache(_SCANS_IN_MEMORY)(lambda collection: KeptScan())
        # Each recent collection has a list: a revision and its sync state, which a warm query reuses.
        self._syncs: Callable[[str], list[Any]] = lru_cache(1024)(lambda _: [None, None])

    def within(self, grant: Grant) -> Self:
        """Return this index as a token sees it.

        Args:
            grant: Only the repositories that it covers exist, and marks are made in its name.
        """
        view = copy(self)
        view.catalog = copy(self.catalog)
        view.catalog.visible, view._user, view._may_resolve = grant.covers, grant.name, grant.resolve
        return view

    def add(self, repo: str, pulls: Iterable[Item]) -> Changes:
        """Add or update pull requests and issues. If any is bad, none is stored.

        Args:
            repo: The repository, which is created if it is new.
            pulls: Each is combined, field by field, with the stored one of its number. What `backup` put
                on them is stored too, unless the store's own is newer.
        """
        address, rest, by_token = parse_repo(repo), iter(pulls), self._user is not None
        first = list(islice(rest, 1))
        home = moving.home_of(first[0], address) if first and not by_token else address
        if home != address and not self.catalog.find(address):
            address = home
        found, arrived = self.catalog.reserve(address), moving.Import(by_token=by_token)
        changes = self._write(found, (arrived.detach(storable(item, found)) for item in chain(first, rest)))
        if found.api_url and (changes.added or changes.updated):
            arrived.doubt(self.store, found)
        if first and not (found.forge or found.api_url) and (forge := forge_of_page(first[0].url)):
            found = self.catalog.update(found, forge=forge)
        notes = arrived.finish(self.store, self.catalog, found)
        return structs.replace(changes, notes=tuple(notes)) if notes else changes

    def add_to(self, repo: Repository, records: Iterable[Record]) -> Changes:
        """Store what a forge or git says, staying with one repository through a rename.

        Args:
            repo: A repository from `catalog`.
            records: The items to add or update, each with its source.
        """
        if repo.indexed and not (self.catalog.by_key(repo.key) or repo).indexed:
            raise NotIndexedError(f"{repo.name} was removed while it was being read.")
        return self._write(repo, (storable(record, repo) for record in records))

    def get(self, repo: str, number: int, *, kind: Kind | None = None) -> PullRequest | Issue:
        """Return a stored item, with its diff if it has one.

        Args:
            repo: An indexed repository.
            number: The pull request or the issue.
            kind: Which of the two, where a forge numbers them apart. The default tries pull requests first.
        """
        return self._locate(repo, number, kind, diffs=True)[1].as_item()

    def find(self, repo: str, query: int | Item, **search: Unpack[Search]) -> list[Match]:
        """Return the items of the query's kind that are most like it, best first.

        Args:
            repo: The repository to search.
            query: A number, an `Issue`, or a `PullRequest` with any of `title`, `body`, `files` and `diff`.
            search: Any of the options that `Search` describes, such as `k=3`.
        """
        return self._ask(repo, query, **search).matches()

    def answer(self, repo: str, query: int | Item, **search: Unpack[Search]) -> Answer:
        """Return what `find` does, with the items of the other kind that belong to the query.

        Args:
            repo: The repository to search.
            query: As for `find`.
            search: As for `find`.
        """
        question = self._ask(repo, query, **search)
        searched = [question.home, *question.others]
        if question.record.kind == "issue":
            searched += [pulls.counterpart for pulls in searched if pulls.counterpart]
        answer = question.answer(stored=not isinstance(query, Item))
        return structs.replace(answer, freshness=self._freshness(*searched))

    def scan(
        self,
        repo: str,
        *,
        kind: Kind = "pull",
        fresh: bool = False,
        patience: float | None = None,
        on_progress: Callable[[], object] | None = None,
        **filters: Unpack[Filters],
    ) -> Scan:
        """Group the duplicates among open items. The scan is kept, and the next redoes only what has changed.

        Args:
            repo: An indexed repository.
            kind: "pull" or "issue".
            fresh: Whether to rank every open item again.
            patience: The seconds to wait. After them the work goes on, and the result is `scanning`.
            on_progress: Called after each open item that is ranked.
            filters: Any of those that `Filters` describes, such as `author="ana"`.
        """
        history = self.history(repo, kind)
        kept = self._scans(history.collection)
        if patience is None or fresh:
            findings, scanning = kept.current(history, on_progress, fresh=fresh), False
        else:
            findings, scanning = kept.soon(history, patience)
        found = Queue(history, findings, self.settings(repo)).scan(**filters)
        indexed_at, freshness = history.snapshot.indexed_at, self._freshness(history)
        return structs.replace(found, scanning=scanning, indexed_at=indexed_at, freshness=freshness)

    def compare(
        self, repo: str, numbers: Sequence[int], *, kind: Kind | None = None, live: bool = True
    ) -> Comparison:
        """Set items of one kind side by side, and suggest which to keep.

        Args:
            repo: An indexed repository.
            numbers: One item or more.
            kind: As for `get`.
            live: Whether to ask the forge how the open ones stand today. If it cannot say, they are unknown.
        """
        history, items = self._locate_all(repo, numbers, kind, diffs=True)
        today = fetch_standings(history, [number for number in items if live and items[number].is_open])
        merged_by = self._scans(history.collection).merged_by(history, list(items))
        comparison = compare(history, list(items.values()), merged_by, today)
        return structs.replace(comparison, freshness=self._freshness(history))

    def decide(self, repo: str, choice: Choice, *, kind: Kind | None = None) -> Step:
        """Record a decision on a group as marks. If they are not as it saw them, raise `ConflictError`.

        Args:
            repo: An indexed repository.
            choice: Which to keep or to take out, or that the group is dismissed.
            kind: As for `get`.
        """
        history, items = self._locate_all(repo, choice.numbers, kind, diffs=False)
        return self._decider(history).decide(choice, items)

    def mark(
        self,
        repo: str,
        a: int,
        b: int,
        mark: Decision | None,
        *,
        kind: Kind | None = None,
        seen: str | None = None,
    ) -> None:
        """Record a decision about two items of one kind, with the user's name and the time.

        Args:
            repo: An indexed repository.
            a: One of the items.
            b: The other.
            mark: "duplicate", "distinct", or None to clear the mark.
            kind: As for `get`.
            seen: The `state` of their comparison. If it has changed since, `ConflictError` is raised.
        """
        if mark not in (*get_args(Decision), None):
            raise InputError(f"A mark is 'duplicate', 'distinct' or None, not {mark!r}.")
        if a == b:
            raise InputError(f"A mark needs two different numbers, and both are {a}.")
        history = self.history(repo, kind or "pull")
        if b not in history.marks.get(a, {}):
            history, _ = self._locate_all(repo, (a, b), kind, diffs=False)
        self._decider(history).mark(a, b, mark, seen)

    def steps(self, repo: str, *, kind: Kind = "pull") -> list[Step]:
        """Return the user's decisions and marks that `undo` can take back, the latest first.

        Args:
            repo: An indexed repository.
            kind: "pull" or "issue".
        """
        return list(reversed(self._decider(self.history(repo, kind)).steps()))

    def undo(self, repo: str, step: str | None = None, *, kind: Kind = "pull") -> Step:
        """Restore the marks that a step replaced. If somebody has changed them since, raise `ConflictError`.

        Args:
            repo: An indexed repository.
            step: The `id` of one of the user's steps. The default is the latest.
            kind: "pull" or "issue".
        """
        return self._decider(self.history(repo, kind)).undo(step)

    def plan(
        self,
        repo: str,
        keep: int,
        numbers: Sequence[int] = (),
        *,
        kind: Kind | None = None,
        undo: bool = False,
    ) -> Resolution:
        """Say what keeping one item would do to others on the forge. This changes and fetches nothing.

        Args:
            repo: An indexed repository.
            keep: The one to keep. A pull request must be open or merged.
            numbers: The others. The default is the rest of its group.
            kind: As for `get`.
            undo: Whether to plan taking that back.
        """
        planner = self._planner(repo, keep, numbers, kind)
        if numbers or undo:
            return planner.plan(numbers, undo=undo)
        return planner.plan_group(self.scan(repo, kind=planner.keeper.kind))

    def resolve(self, repo: str, confirmed: Confirmation) -> Resolution:
        """Carry out a plan on the forge, and say what became of each item. It is safe to repeat.

        Args:
            repo: A repository that is synced from its forge.
            confirmed: The `confirmation` of a plan. An item whose plan has changed since is skipped.
        """
        planner = self._planner(repo, confirmed.keep, list(confirmed.seen), confirmed.kind)
        if not (found := planner.history.repo).forge_id:
            raise InputError(
                f"{found.name} is not synced from a forge. Run `prdup index {found.name}` first."
            )
        with closing(connect(found, patience=_WRITE_PATIENCE)) as forge:
            forge.require_writer()
            targets = tuple(Resolver(planner, forge, partial(self.add_to, found)).carry_out(confirmed))
        return Resolution(planner.kept, targets, confirmed.undo)

    def settings(self, repo: str, **changes: object) -> Settings:
        """Return a repository's settings, after any changes.

        Args:
            repo: An indexed repository.
            changes: New values for some fields of `Settings`, such as `ignore_bots=True`.
        """
        return update_settings(self.metadata(self.catalog.resolve(repo)), changes)

    def marks(self, repo: str, *, kind: Kind = "pull") -> list[Mark]:
        """Return every mark, with who made it and when, by ascending numbers.

        Args:
            repo: An indexed repository.
            kind: "pull" or "issue".
        """
        marks = self.metadata(self.catalog.resolve(repo), kind).list(Mark).values()
        return sorted(marks, key=lambda mark: (mark.later, mark.earlier))

    def evaluate(
        self,
        repo: str,
        pairs: Iterable[tuple[int, int]] | None = None,
        *,
        method: Method = "full",
        kind: Kind = "pull",
    ) -> Recall:
        """Measure how well a method finds the earlier item of each pair.

        Args:
            repo: An indexed repository.
            pairs: The numbers of known duplicates. The default is the pairs that are marked so, here or on
                the forge. The ranking is told of neither.
            method: As for `find`.
            kind: "pull" or "issue".
        """
        check("method", method, Method)
        history = self.history(repo, kind)
        if not (pairs := known_duplicates(history) if pairs is None else list(pairs)):
            raise InputError(
                f"There are no pairs of {NOUNS[kind]}s to score. Give a pairs file, "
                f"or run `prdup mark {repo} A B --duplicate`."
            )
        return evaluate(history, pairs, method)

    def export(
        self, repo: str, *, kind: Kind | None = None, diffs: bool = True, only_open: bool = False
    ) -> Iterator[PullRequest | Issue]:
        """Yield the items with their marks, by ascending number, as `add` takes them.

        Args:
            repo: An indexed repository.
            kind: "pull" or "issue". The default is the pull requests, and then the issues.
            diffs: Whether to read their diffs.
            only_open: Whether to leave out those that are known to have ended.
        """
        found = self.catalog.resolve(repo)
        return moving.items(self.store, found, _kinds(kind), diffs=diffs, only_open=only_open)

    def backup(self, repo: str, *, kind: Kind | None = None) -> Iterator[Item]:
        """Yield what `export` does, with the source, who marked what and when, and every setting.

        Args:
            repo: An indexed repository.
            kind: As for `export`.
        """
        return moving.backup(self.store, self.catalog.resolve(repo), _kinds(kind))

    def status(self, repo: str | None = None) -> list[Status]:
        """Say how complete and how fresh repositories are.

        Args:
            repo: One repository. The default is all of them.
        """
        return list(map(self._status, [self.catalog.resolve(repo)] if repo else self.catalog.repositories()))

    def select(self, name: str) -> list[Status]:
        """Return the status of the repository that a name means, or else of each one of that owner.

        Args:
            name: A repository, or OWNER, HOST/OWNER or an owner's URL.
        """
        return list(map(self._status, self.catalog.select(name)))

    def remove(self, repo: str, numbers: Sequence[int] | None = None, *, kind: Kind | None = None) -> int:
        """Forget pull requests and issues with their marks, and return how many there were.

        Args:
            repo: An indexed repository.
            numbers: The items, which later syncs leave out. The default is the whole repository, with its
                settings and its cached clone.
            kind: As for `get`.
        """
        if numbers is None:
            if kind:
                raise InputError(
                    f"Give the numbers of the {NOUNS[kind]}s. Without any, a whole repository goes."
                )
            held = self._status(found := self.catalog.resolve(repo))
            self.catalog.remove(found)
            return held.pulls + held.issues
        kinds = {number: self._locate(repo, number, kind, diffs=False)[1].kind for number in numbers}
        for one in set(kinds.values()):
            history, own = self.history(repo, one), [number for number in kinds if kinds[number] == one]
            for number in own:
                self.metadata(history.repo, one).put(Removed(), str(number))
            self.store.remove(history.collection, own)
            names = {mark_name(a, b) for a in own for b in history.marks.get(a, ())}
            self.metadata(history.repo, one).delete(Mark, *names)
        return len(kinds)

    def rename(self, old: str, new: str) -> None:
        """Give a repository another name. Its records, marks, settings and tokens stay with it.

        Args:
            old: An indexed repository.
            new: A name on the same host that no indexed repository has.
        """
        repo, address = self.catalog.resolve(old), parse_repo(new)
        if address.host not in (None, repo.host):
            raise InputError(
                f"{repo.name} is on {repo.host}. To move it to another host, export and index it."
            )
        self.catalog.rename(repo, address.path)

    def history(self, repo: str, kind: Kind = "pull") -> History:
        """Return a repository as the ranking reads it.

        Args:
            repo: An indexed repository.
            kind: "pull" or "issue".
        """
        if history := of_kind(pulls := self.catalog.history(repo), kind):
            return history
        raise no_issues(pulls.repo)

    def metadata(self, repo: Repository | None = None, kind: Kind = "pull") -> Metadata:
        """Return typed settings and state, for the parts of prdup that keep some.

        Args:
            repo: The repository that they are about. The default is the whole store.
            kind: Which of its two collections.
        """
        return self.store.metadata(repo.collection(kind) if repo else "")

    def syncs_issues(self, repo: Repository) -> bool:
        """Say whether single issues are worth fetching, because a sync keeps the others to compare with.

        Args:
            repo: A repository from `catalog`.
        """
        settings = self.metadata(repo).get(SyncSettings) or SyncSettings()
        return settings.issues and self.metadata(repo, "issue").get(SyncState) is not None

    def close(self) -> None:
        """Release the store's files or connections."""
        self.store.close()

    def _write(self, repo: Repository, records: Iterable[Record]) -> Changes:
        def without_issues() -> Iterator[Record]:
            for record in records:
                if record.kind == "issue":
                    issues.add([record])
                else:
                    yield record

        with closing(Spool()) as issues, closing(Spool(without_issues())) as others:
            changes = self.store.add(repo.pulls, others)
            if issues.size:
                changes += self.store.add(repo.collection("issue"), issues)
        self.catalog.update(repo, indexed=True)
        return changes

    def _ask(
        self,
        repo: str,
        query: int | Item,
        *,
        k: int = 10,
        method: Method = "full",
        earlier: bool = False,
        also_in: Sequence[str] = (),
        kind: Kind | None = None,
        fetch: bool = False,
    ) -> Question:
        check("method", method, Method)
        if not 1 <= k <= MAX_K:
            raise InputError(f"k must be from 1 to {MAX_K}, not {k}.")
        if isinstance(query, SupportsIndex):
            home, record = self._locate(repo, query, kind, diffs=method == "full", fetch=fetch)
        else:
            home = self.catalog.history(repo)
            record = read_draft(query, home.repo, kind, method)
        return Question(record, home, self.catalog.others(home.repo, also_in), k, method, earlier)

    def _locate(
        self, repo: str, number: int, kind: Kind | None, *, diffs: bool, fetch: bool = False
    ) -> tuple[History, Record]:
        """Return the history of a repository's pull requests and an item of either kind, or say why not."""
        pulls = self.catalog.history(repo)
        if record := look_up(pulls, number, kind, diffs=diffs):
            return pulls, record
        name, only = pulls.repo.name, kind if conventions(pulls.repo).numbers_apart else None
        if not pulls.repo.api_url:
            what = "it" if pulls.counterpart else "it, or any issue"
            why = f"The files or the clone that the repository came from did not hold {what}."
        elif fetch:
            if not (why := self._fetch(pulls.repo, number, only)):
                return self._locate(repo, number, kind, diffs=diffs)
        else:
            command = f"prdup find {name} {number}" + (f" --kind {only}" if only else "")
            why = f"`{command}` fetches it, if {pulls.repo.host} has it."
        raise NotIndexedError(f"{name}{cite(pulls.repo, number, kind or 'pull')} is not indexed. {why}")

    def _fetch(self, repo: Repository, number: int, only: Kind | None) -> str:
        """Store one item from the forge and return "", or else say why not."""
        has_issues = self.syncs_issues(repo)
        kinds = [kind for kind in _kinds(only) if kind == "pull" or has_issues]
        if any(self.metadata(repo, kind).get(Removed, str(number)) for kind in kinds):
            return f"It was removed. `prdup index {repo.name} --from-start` brings it back."
        if self.store.awaits_rebuild():
            return f"An older prdup wrote the store. `prdup index {repo.name}` upgrades it and catches up."
        with closing(connect(repo, patience=_FETCH_PATIENCE)) as forge:
            for kind in kinds if 0 < number <= MAX_NUMBER else ():
                if (batch := forge.item(repo, kind, number)).items:
                    self.add_to(self.catalog.bind(repo, forge, batch), batch.items)
                    return ""
        if has_issues or only == "pull":
            return f"{repo.host} has no {' or '.join(NOUNS[kind] for kind in kinds)} of that number."
        lack = f"{repo.host} has no such pull request. " if kinds else ""
        return f"{lack}`prdup index {repo.name} --issues` adds the issues."

    def _locate_all(
        self, repo: str, numbers: Sequence[int], kind: Kind | None, *, diffs: bool
    ) -> tuple[History, dict[int, Record]]:
        if not 0 < len(numbers) <= MAX_MEMBERS:
            raise InputError(f"Give from 1 to {MAX_MEMBERS} numbers, not {len(numbers):,}.")
        history = self.history(repo, self._locate(repo, numbers[0], kind, diffs=False)[1].kind)
        found = history.pulls([int(number) for number in numbers if 0 < number <= MAX_NUMBER], diffs=diffs)
        for absent in (number for number in numbers if number not in found):
            self._locate(repo, absent, kind, diffs=False)
            raise InputError(f"Only one of #{numbers[0]} and #{absent} is an issue. Give items of one kind.")
        return history, {int(number): found[number] for number in numbers}

    def _planner(self, repo: str, keep: int, numbers: Sequence[int], kind: Kind | None) -> Planner:
        history, items = self._locate_all(repo, (keep, *numbers), kind, diffs=False)
        if not self._may_resolve:
            raise InputError(CANNOT_RESOLVE)
        # A login on this machine is nobody else's business, and the forge shows whose token posted.
        return Planner(history, items[keep], self._user or _login(), signature=self._user)

    def _decider(self, history: History) -> Decider:
        return Decider(history, self._user or _login())

    def _freshness(self, *histories: History) -> Freshness:
        """Describe the first repository if it is stale, or else the one that is furthest behind."""
        each = []
        for history in histories:
            revision, state = held = self._syncs(history.collection)
            if history.repo.api_url and revision != (revision := history.snapshot.catalog_revision):
                held[:] = revision, (state := self.metadata(history.repo, history.kind).get(SyncState))
            each.append(freshness_of(history, state if history.repo.api_url else None))
        return min(
            each, key=lambda f: (not f.stale, f.stale and f.repo != each[0].repo, not f.partial, f.as_of)
        )

    def _status(self, repo: Repository) -> Status:
        counts = issues = Status(repo="", pulls=0, open=0, diffs=0)
        with suppress(NotIndexedError):  # it has no issues, or its removal was cut short
            counts = self.store.status(repo.pulls)
            issues = self.store.status(repo.collection("issue"))
        metadata = self.metadata(repo)
        sync, marks = metadata.get(SyncState) or SyncState(), len(metadata.list(Mark))
        marks += len(self.metadata(repo, "issue").list(Mark)) if issues.pulls else 0
        return structs.replace(
            counts,
            repo=repo.name,
            issues=issues.pulls,
            open_issues=issues.open,
            marks=marks,
            on_github=sync.total,
            synced_at=sync.synced_at,
            from_git=sync.from_git,
            missing_since=sync.missing_since,
            pull_sign=sign(repo, "pull"),
        )


def _kinds(kind: Kind | None) -> list[Kind]:
    check("kind", kind or "pull", Kind)
    return [kind] if kind else list(NOUNS)


def _login() -> str | None:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None
