"""Defines `Index`, the Python API that the command line and the server call."""

import getpass
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from datetime import UTC, datetime
from typing import Self, get_args

import msgspec
from msgspec import structs
from platformdirs import user_data_dir

from indexer.catalog import Catalog
from indexer.errors import InputError, NotIndexedError, UnknownPullRequestError
from indexer.forges import connect
from indexer.interface import Api
from indexer.metadata import Grant, Metadata, SyncState, mark_name
from indexer.model import (
    MAX_K,
    MAX_NUMBER,
    Changes,
    Decision,
    Mark,
    Match,
    Method,
    PullRequest,
    Recall,
    Record,
    Repository,
    Scan,
    Status,
)
from indexer.ranking.evaluation import evaluate
from indexer.ranking.full import find_full
from indexer.ranking.groups import scan
from indexer.ranking.text import find_by_text
from indexer.ranking.wording import without_numbers
from indexer.refs import parse_repo
from indexer.stores import open_store
from indexer.stores.codec import attach_marks, decisions
from indexer.stores.protocol import History, Store

METHODS: tuple[Method, ...] = get_args(Method)

_FETCH_PATIENCE = 10  # seconds that a query waits for a rate limit


class Index(Api):
    """An index holds the pull requests of many repositories. One instance may serve many threads.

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

    def within(self, grant: Grant) -> Self:
        """Return this index as a token sees it.

        Args:
            grant: Only the repositories that it covers exist, and marks are made in its name.
        """
        view = copy(self)
        view.catalog = copy(self.catalog)
        view.catalog.visible, view._user = grant.covers, grant.name
        return view

    def add(self, repo: str, pulls: Iterable[PullRequest]) -> Changes:
        """Add or update pull requests. If any is bad, none is stored.

        Args:
            repo: The repository, which is created if it is new.
            pulls: Each is combined, field by field, with the stored one of its number.
        """
        return self.add_to(self.catalog.reserve(parse_repo(repo)), pulls)

    def add_to(self, repo: Repository, pulls: Iterable[PullRequest]) -> Changes:
        """Do as `add` does, for a writer that must stay with one repository through a rename.

        Args:
            repo: A repository from `catalog`.
            pulls: The pull requests to add or update.
        """
        changes = self.store.add(repo.pulls, (_storable(pull, repo) for pull in pulls))
        self.catalog.update(repo, indexed=True)
        return changes

    def name(self, repo: str) -> str:
        """Return the name that answers give a repository: OWNER/NAME, unless that could mean another.

        Args:
            repo: An indexed repository.
        """
        address = parse_repo(repo)
        return self.catalog.resolve(repo).name if address.host else address.path

    def get(self, repo: str, number: int) -> PullRequest:
        """Return a stored pull request, with its diff.

        Args:
            repo: An indexed repository.
            number: The pull request.
        """
        return _pull(self.history(repo), number, diffs=True).as_pull()

    def find(
        self,
        repo: str,
        query: int | PullRequest,
        *,
        k: int = 10,
        method: Method = "full",
        earlier: bool = False,
        also_in: Sequence[str] = (),
        fetch: bool = False,
    ) -> list[Match]:
        """Return the pull requests that are most like the query, best first.

        Args:
            repo: The repository to search.
            query: A number, or a `PullRequest` with any of `title`, `body`, `files` and `diff`.
            k: The most matches to return.
            method: "full" weighs every field and gives verdicts. "tfidf" adds the cosines of the titles
                and of the descriptions, and "title" and "description" use one of the two.
            earlier: Whether to search only lower numbers than the query's, in `repo`.
            also_in: Other repositories to search, such as forks.
            fetch: Whether to read a number that is not indexed from the forge, if `repo` is synced from one.
        """
        _check_method(method)
        if not 1 <= k <= MAX_K:
            raise InputError(f"k must be from 1 to {MAX_K}, not {k}.")
        history = self.history(repo)
        if isinstance(query, PullRequest):
            pull = _valid(query, history.repo)
        else:
            try:
                pull = _pull(history, query, diffs=method == "full")
            except UnknownPullRequestError:
                if not (fetch and self._fetch(history.repo, query)):
                    raise
                history = self.history(repo)
                pull = _pull(history, query, diffs=method == "full")
        before = pull.number if earlier and pull.number else MAX_NUMBER + 1
        matches = _find(history, pull, method, k, before)
        others = {other.repo.key: other for other in map(self.history, sorted(also_in))}
        others.pop(history.repo.key, None)
        if others:
            unnumbered = without_numbers(pull) if method == "full" else pull
            for other in others.values():
                visitor = structs.replace(unnumbered, number=0, url=None, home=other.repo.path)
                matches += _find(other, visitor, method, k, MAX_NUMBER + 1)
            matches.sort(key=lambda match: -match.score)
        return matches[:k]

    def scan(self, repo: str, *, on_progress: Callable[[], object] | None = None) -> Scan:
        """Group the duplicates among open pull requests.

        Args:
            repo: An indexed repository.
            on_progress: Called after each open pull request.
        """
        history = self.history(repo)
        return scan(history, _ticking(self.store.records(history.repo.pulls, only_open=True), on_progress))

    def mark(self, repo: str, a: int, b: int, mark: Decision | None) -> None:
        """Record a decision about two pull requests, with the user's name and the time.

        Args:
            repo: An indexed repository.
            a: One of the pull requests.
            b: The other.
            mark: "duplicate", "distinct", or None to clear the mark.
        """
        if mark not in (*get_args(Decision), None):
            raise InputError(f"A mark is 'duplicate', 'distinct' or None, not {mark!r}.")
        if a == b:
            raise InputError(f"A mark needs two different pull requests, and both are #{a}.")
        history = self.history(repo)
        if b not in history.marks.get(a, {}):
            for number in (a, b):
                _pull(history, number, diffs=False)
        metadata, now = self.metadata(history.repo), datetime.now(UTC).replace(microsecond=0)
        if mark:
            metadata.put(
                Mark(int(max(a, b)), int(min(a, b)), mark, self._user or _login(), now), mark_name(a, b)
            )
        else:
            metadata.delete(Mark, mark_name(a, b))

    def marks(self, repo: str) -> list[Mark]:
        """Return every mark, with who made it and when, by ascending numbers.

        Args:
            repo: An indexed repository.
        """
        marks = self.metadata(self.catalog.resolve(repo)).list(Mark).values()
        return sorted(marks, key=lambda mark: (mark.later, mark.earlier))

    def evaluate(
        self, repo: str, pairs: Iterable[tuple[int, int]] | None = None, *, method: Method = "full"
    ) -> Recall:
        """Measure how well a method finds the earlier pull request of each pair.

        Args:
            repo: An indexed repository.
            pairs: The numbers of known duplicates. The default is the pairs that are marked so.
            method: As for `find`.
        """
        _check_method(method)
        history = self.history(repo)
        if pairs is None:
            pairs = [(mark.later, mark.earlier) for mark in self.marks(repo) if mark.decision == "duplicate"]
        if not (pairs := list(pairs)):
            raise InputError(
                f"There are no pairs to score. Give a pairs file, or run `prdup mark {repo} A B --duplicate`."
            )
        return evaluate(history, pairs, method)

    def export(self, repo: str, *, diffs: bool = True, only_open: bool = False) -> Iterator[PullRequest]:
        """Yield the pull requests with their marks, by ascending number, as `add` takes them.

        Args:
            repo: An indexed repository.
            diffs: Whether to read their diffs.
            only_open: Whether to leave out those that are known to have ended.
        """
        found = self.catalog.resolve(repo)
        records = self.store.records(found.pulls, diffs=diffs, only_open=only_open)
        return attach_marks(map(Record.as_pull, records), decisions(self.metadata(found).list(Mark)))

    def status(self, repo: str | None = None) -> list[Status]:
        """Say how complete and how fresh repositories are.

        Args:
            repo: One repository. The default is all of them.
        """
        if repo:
            return [self._status(self.catalog.resolve(repo))]
        return list(map(self._status, self.catalog.repositories()))

    def remove(self, repo: str, numbers: Sequence[int] | None = None) -> int:
        """Forget pull requests with their marks, and return how many there were.

        Args:
            repo: An indexed repository.
            numbers: The pull requests. The default is the whole repository, with its settings.
        """
        if numbers is None:
            found = self.catalog.resolve(repo)
            count = self._status(found).pulls
            self.store.drop(found.pulls)
            self.catalog.update(found, indexed=False, api_url=None)
            return count
        history = self.history(repo)
        for number in numbers:
            _pull(history, number, diffs=False)
        count = self.store.remove(history.repo.pulls, numbers)
        names = {mark_name(a, b) for a in numbers for b in history.marks.get(a, ())}
        self.metadata(history.repo).delete(Mark, *names)
        return count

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

    def history(self, repo: str) -> History:
        """Return a repository as the ranking reads it.

        Args:
            repo: An indexed repository.
        """
        return self.catalog.history(repo)

    def metadata(self, repo: Repository | None = None) -> Metadata:
        """Return typed settings and state, for the parts of prdup that keep some.

        Args:
            repo: The repository whose pull requests they are about. The default is the whole store.
        """
        return self.store.metadata(repo.pulls if repo else "")

    def close(self) -> None:
        """Release the store's files or connections."""
        self.store.close()

    def _fetch(self, repo: Repository, number: int) -> bool:
        """Store one pull request from the forge, if the repository is synced and has it."""
        if not (repo.api_url and 0 < number <= MAX_NUMBER):
            return False
        with closing(connect(repo, patience=_FETCH_PATIENCE)) as forge:
            if batch := forge.pull(repo, number):
                self.add_to(self.catalog.bind(repo, forge, batch), batch.pulls)
        return batch is not None

    def _status(self, repo: Repository) -> Status:
        counts = Status(repo="", pulls=0, open=0, diffs=0)
        with suppress(NotIndexedError):  # its removal was cut short
            counts = self.store.status(repo.pulls)
        metadata = self.metadata(repo)
        sync, marks = metadata.get(SyncState) or SyncState(), len(metadata.list(Mark))
        return structs.replace(
            counts, repo=repo.name, marks=marks, on_github=sync.total, synced_at=sync.synced_at
        )


def _find(history: History, pull: PullRequest, method: Method, k: int, before: int) -> list[Match]:
    return (
        find_full(history, pull, k, before)
        if method == "full"
        else find_by_text(history, pull, method, k, before)
    )


def _pull(history: History, number: int, *, diffs: bool) -> Record:
    found = history.pulls([int(number)], diffs=diffs) if 0 < number <= MAX_NUMBER else {}
    if number not in found:
        raise UnknownPullRequestError(history.repo.name, number)
    return found[number]


def _check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"The methods are {', '.join(METHODS)}; {method!r} is not one.")


_decode = msgspec.msgpack.Decoder(Record).decode


def _valid(pull: PullRequest, repo: Repository) -> Record:
    """Check a pull request's types and limits, which constructing it does not."""
    try:
        return structs.replace(_decode(msgspec.msgpack.encode(pull)), home=repo.path)
    except (ValueError, TypeError, OverflowError) as error:
        which = f"#{pull.number}" if getattr(pull, "number", 0) else "The pull request"
        raise InputError(f"{which} is not valid: {error}") from error


def _storable(pull: PullRequest, repo: Repository) -> Record:
    record = _valid(pull, repo)
    if not record.number:
        raise InputError(f"The pull request titled {pull.title[:80]!r} has no number.")
    return record


def _ticking(pulls: Iterable[PullRequest], tick: Callable[[], object] | None) -> Iterator[PullRequest]:
    for pull in pulls:
        yield pull
        if tick:
            tick()


def _login() -> str | None:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None
