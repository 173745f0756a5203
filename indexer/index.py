"""Defines `Index`, the Python API that the command line and the server call."""

import getpass
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from functools import lru_cache, partial
from typing import Self, Unpack, get_args

from msgspec import structs
from platformdirs import user_data_dir

from indexer import moving, records
from indexer.catalog import Catalog
from indexer.errors import InputError
from indexer.forges import connect
from indexer.interface import CANNOT_RESOLVE, NOUNS, Search
from indexer.metadata import Grant, Metadata
from indexer.model import (
    Answer,
    Changes,
    Decision,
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
from indexer.records import check, kinds, locate, locate_all, write_synced
from indexer.refs import parse_repo
from indexer.search import Question
from indexer.status import Reporter
from indexer.stores import open_store
from indexer.stores.protocol import History, Store
from indexer.triage.comparing import compare, fetch_standings
from indexer.triage.decisions import Decider
from indexer.triage.findings import KeptScan
from indexer.triage.plans import Planner
from indexer.triage.queue import Queue
from indexer.triage.resolving import Resolver
from indexer.triage.settings import only_ignore, update_settings
from indexer.triage.values import Choice, Comparison, Confirmation, Filters, Resolution, Step

_WRITE_PATIENCE = 60
_SCANS_IN_MEMORY = 64


class Index:
    """An index holds the pull requests and issues of many repositories. One instance may serve many threads.

    Every `repo` is OWNER/NAME, HOST/PATH or a URL. OWNER/NAME means the one indexed repository with that
    path, or else that path on the default host.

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
        self._report = Reporter(self.store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
                on them is stored too, unless the store's own is newer. A token's marks get its name.
        """
        return moving.Import(self.catalog, self._user).add(parse_repo(repo), iter(pulls))

    def add_to(self, repo: Repository, records: Iterable[Record]) -> Changes:
        """Store what a forge or git says, staying with one repository through a rename.

        Args:
            repo: A repository from `catalog`.
            records: The items to add or update, each with its source.
        """
        return write_synced(self.catalog, repo, records)

    def get(self, repo: str, number: int, *, kind: Kind | None = None) -> PullRequest | Issue:
        """Return a stored item, with its diff if it has one.

        Args:
            repo: An indexed repository.
            number: The pull request or the issue.
            kind: Which of the two, where a forge numbers them apart. The default tries pull requests first.
        """
        return locate(self.catalog, repo, number, kind, diffs=True)[1].as_item()

    def find(self, repo: str, query: int | Item, **search: Unpack[Search]) -> list[Match]:
        """Return the items of the query's kind that are most like it, best first.

        Args:
            repo: The repository to search.
            query: A number, an `Issue`, or a `PullRequest` with any of `title`, `body`, `files` and `diff`.
            search: Any of the options that `Search` describes, such as `k=3`.
        """
        return Question(self.catalog, repo, query, **search).matches()

    def answer(self, repo: str, query: int | Item, **search: Unpack[Search]) -> Answer:
        """Return what `find` does, with the items of the other kind that belong to the query.

        Args:
            repo: The repository to search.
            query: As for `find`.
            search: As for `find`.
        """
        question = Question(self.catalog, repo, query, **search)
        return structs.replace(question.answer(), freshness=self._report.freshness(*question.searched()))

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
        indexed_at, freshness = history.snapshot.indexed_at, self._report.freshness(history)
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
        history, items = locate_all(self.catalog, repo, numbers, kind, diffs=True)
        today = fetch_standings(history, [number for number in items if live and items[number].is_open])
        merged_by = self._scans(history.collection).merged_by(history, list(items))
        comparison = compare(history, list(items.values()), merged_by, today)
        return structs.replace(comparison, freshness=self._report.freshness(history))

    def decide(self, repo: str, choice: Choice, *, kind: Kind | None = None) -> Step:
        """Record a decision on a group as marks. If they are not as it saw them, raise `ConflictError`.

        Args:
            repo: An indexed repository.
            choice: Which to keep or to take out, or that the group is dismissed.
            kind: As for `get`.
        """
        history, items = locate_all(self.catalog, repo, choice.numbers, kind)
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
            history, _ = locate_all(self.catalog, repo, (a, b), kind)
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
        if not (self._may_resolve or only_ignore(changes)):
            raise InputError(
                "This token may change only what is ignored. The rest need one made with --resolve."
            )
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
        return moving.items(self.store, found, kinds(kind), diffs=diffs, only_open=only_open)

    def backup(self, repo: str, *, kind: Kind | None = None) -> Iterator[Item]:
        """Yield what `export` does, with the source, who marked what and when, and every setting.

        Args:
            repo: An indexed repository.
            kind: As for `export`.
        """
        return moving.backup(self.store, self.catalog.resolve(repo), kinds(kind))

    def status(self, repo: str | None = None) -> list[Status]:
        """Say how complete and how fresh repositories are.

        Args:
            repo: One repository. The default is all of them.
        """
        repos = [self.catalog.resolve(repo)] if repo else self.catalog.repositories()
        return list(map(self._report.status, repos))

    def select(self, name: str) -> list[Status]:
        """Return the status of the repository that a name means, or else of each one of that owner.

        Args:
            name: A repository, or OWNER, HOST/OWNER or an owner's URL.
        """
        return list(map(self._report.status, self.catalog.select(name)))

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
            held = self._report.status(whole := self.catalog.resolve(repo))
            self.catalog.remove(whole)
            return held.pulls + held.issues
        found = {number: locate(self.catalog, repo, number, kind)[1].kind for number in numbers}
        for one in set(found.values()):
            records.forget(self.history(repo, one), [number for number in found if found[number] == one])
        return len(found)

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
        if history := records.of_kind(pulls := self.catalog.history(repo), kind):
            return history
        raise records.no_issues(pulls.repo)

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
        return records.syncs_issues(self.store, repo)

    def close(self) -> None:
        """Release the store's files or connections."""
        self.store.close()

    def _planner(self, repo: str, keep: int, numbers: Sequence[int], kind: Kind | None) -> Planner:
        history, items = locate_all(self.catalog, repo, (keep, *numbers), kind)
        if not self._may_resolve:
            raise InputError(CANNOT_RESOLVE)
        # A login on this machine is nobody else's business, and the forge shows whose token posted.
        return Planner(history, items[keep], self._user or _login(), signature=self._user)

    def _decider(self, history: History) -> Decider:
        return Decider(history, self._user or _login())


def _login() -> str | None:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None
