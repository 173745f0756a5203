"""The Python API."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, get_args

import msgspec
from msgspec import structs

from indexer.errors import InputError, NotIndexedError, UnknownPullRequestError, UnknownRepositoryError
from indexer.model import (
    MAX_K,
    MAX_NUMBER,
    Changes,
    Mark,
    Match,
    Method,
    PullRequest,
    Recall,
    Scan,
    Status,
    repo_name,
)
from indexer.ranking.evaluation import evaluate
from indexer.ranking.full import find_full
from indexer.ranking.groups import scan
from indexer.ranking.text import find_by_text
from indexer.ranking.wording import without_numbers
from indexer.sources.github.state import NOTE, read_state
from indexer.stores import open_store
from indexer.stores.marks import MARK_PREFIX, attach_marks, mark_name, read_marks
from indexer.stores.protocol import History, Store

METHODS: tuple[Method, ...] = get_args(Method)
_RENAMED = "renamed:"


class Index:
    """The pull requests of many repositories. One instance may serve many threads.

    `store` is a directory, the URL of a cluster, or an open store. The default is PRDUP_STORE, or else
    the user's data directory.
    """

    def __init__(self, store: str | os.PathLike[str] | Store | None = None) -> None:
        store = store or os.environ.get("PRDUP_STORE") or _data_directory()
        self.store = open_store(store) if isinstance(store, str | os.PathLike) else store

    def add(self, repo: str, pulls: Iterable[PullRequest]) -> Changes:
        """Add or update pull requests. If any is bad, none is stored."""
        return self.store.add(repo_name(repo), map(_storable, pulls))

    def get(self, repo: str, number: int) -> PullRequest:
        return _pull(self._history(repo), number, diffs=True)

    def find(
        self,
        repo: str,
        query: int | PullRequest,
        *,
        k: int = 10,
        method: Method = "full",
        earlier: bool = False,
        also_in: Sequence[str] = (),
    ) -> list[Match]:
        """The k pull requests most like an indexed one, or like `PullRequest(title=..., body=...)`."""
        _check_method(method)
        if not 1 <= k <= MAX_K:
            raise InputError(f"k must be from 1 to {MAX_K}, not {k}.")
        history = self._history(repo)
        if isinstance(query, PullRequest):
            pull = _valid(query)
        else:
            pull = _pull(history, query, diffs=method == "full")
        before = pull.number if earlier and pull.number else MAX_NUMBER + 1
        matches = _find(history, pull, method, k, before)
        if others := sorted(set(map(repo_name, also_in)) - {history.repo}):
            unnumbered = without_numbers(pull) if method == "full" else structs.replace(pull, number=0)
            for other in others:
                matches += _find(self._history(other), unnumbered, method, k, MAX_NUMBER + 1)
            matches.sort(key=lambda match: -match.score)
        return matches[:k]

    def scan(self, repo: str, *, on_progress: Callable[[], object] | None = None) -> Scan:
        """Group the duplicates among open pull requests. `on_progress` is called for each one."""
        history = self._history(repo)
        return scan(history, _ticking(self.store.records(history.repo, only_open=True), on_progress))

    def mark(self, repo: str, a: int, b: int, mark: Mark | None) -> None:
        """Record that two pull requests are duplicates or are distinct. None clears the mark."""
        if mark not in (*get_args(Mark), None):
            raise InputError(f"A mark is 'duplicate', 'distinct' or None, not {mark!r}.")
        if a == b:
            raise InputError(f"A mark needs two different pull requests, and both are #{a}.")
        history = self._history(repo)
        if b not in history.marks.get(a, {}):
            for number in (a, b):
                _pull(history, number, diffs=False)
        self.store.set_note(history.repo, mark_name(a, b), mark)

    def evaluate(
        self, repo: str, pairs: Iterable[tuple[int, int]] | None = None, *, method: Method = "full"
    ) -> Recall:
        """How well a method finds the earlier of each pair. The default pairs are the marked duplicates."""
        _check_method(method)
        history = self._history(repo)
        if pairs is None:
            marks = history.marks
            pairs = [(a, b) for a in marks for b, mark in marks[a].items() if a > b and mark == "duplicate"]
        if not (pairs := list(pairs)):
            raise InputError(
                f"There are no pairs to score. Give a pairs file, or run `prdup mark {repo} A B --duplicate`."
            )
        return evaluate(history, pairs, method)

    def export(self, repo: str) -> Iterator[PullRequest]:
        """Every record with its marks, as `add` takes them."""
        repo = repo_name(repo)
        marks = read_marks(self.store.notes(repo, MARK_PREFIX))
        return attach_marks(self.store.records(repo), marks)

    def status(self, repo: str | None = None) -> list[Status]:
        """Of one repository, or of all."""
        return [self._status(name) for name in ([repo_name(repo)] if repo else self.store.repositories())]

    def remove(self, repo: str, numbers: Sequence[int] | None = None) -> int:
        """Forget some pull requests, or the whole repository, with their marks. Returns how many."""
        repo = repo_name(repo)
        if numbers is None:
            count = self.store.status(repo).pulls
            self.store.drop(repo)
            return count
        history = self.store.history(repo)
        for number in numbers:
            _pull(history, number, diffs=False)
        count = self.store.remove(repo, numbers)
        for name in {mark_name(a, b) for a in numbers for b in history.marks.get(a, ())}:
            self.store.set_note(repo, name, None)
        return count

    def rename(self, old: str, new: str) -> None:
        """Move a history to another name. Safe to run again if it was cut short."""
        old, new = repo_name(old), repo_name(new)
        if old != new:
            self.store.add(new, self.store.records(old))
            for name, value in self.store.notes(old, "").items():
                self.store.set_note(new, name, value)
            self.store.set_note("", _RENAMED + old, new)
            self.store.drop(old)

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _history(self, repo: str) -> History:
        repo = repo_name(repo)
        try:
            return self.store.history(repo)
        except UnknownRepositoryError:
            if new := self.store.notes("", _RENAMED + repo).get(_RENAMED + repo):
                raise NotIndexedError(f"{repo} was renamed. Ask for {new} instead.") from None
            raise

    def _status(self, repo: str) -> Status:
        status = structs.replace(self.store.status(repo), marks=len(self.store.notes(repo, MARK_PREFIX)))
        sync = read_state(self.store.notes(repo, NOTE))
        return structs.replace(status, on_github=sync.total, synced_at=sync.synced_at) if sync else status


def _find(history: History, pull: PullRequest, method: Method, k: int, before: int) -> list[Match]:
    return (
        find_full(history, pull, k, before)
        if method == "full"
        else find_by_text(history, pull, method, k, before)
    )


def _pull(history: History, number: int, *, diffs: bool) -> PullRequest:
    found = history.pulls([int(number)], diffs=diffs) if 0 < number <= MAX_NUMBER else {}
    if number not in found:
        raise UnknownPullRequestError(history.repo, number)
    return found[number]


def _check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"The methods are {', '.join(METHODS)}; {method!r} is not one.")


_decode = msgspec.msgpack.Decoder(PullRequest).decode


def _valid(pull: PullRequest) -> PullRequest:
    """Constructing a PullRequest checks nothing."""
    try:
        return _decode(msgspec.msgpack.encode(pull))
    except (ValueError, TypeError, OverflowError) as error:
        which = f"#{pull.number}" if getattr(pull, "number", 0) else "The pull request"
        raise InputError(f"{which} is not valid: {error}") from error


def _storable(pull: PullRequest) -> PullRequest:
    pull = _valid(pull)
    if not pull.number:
        raise InputError(f"The pull request titled {pull.title[:80]!r} has no number.")
    return pull


def _ticking(pulls: Iterable[PullRequest], tick: Callable[[], object] | None) -> Iterator[PullRequest]:
    for pull in pulls:
        yield pull
        if tick:
            tick()


def _data_directory() -> str:
    from platformdirs import user_data_dir

    return user_data_dir("prdup", appauthor=False)
