"""Keeps what the ranking found for each open item, and ranks again only what a change can affect.

Findings know nothing of marks and settings. They are derived data, which any scan can make again.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain, islice
from pathlib import Path
from threading import Lock, Thread, current_thread, main_thread
from typing import cast

import msgspec
import numpy as np
import zstandard
from msgspec import Struct, structs
from xxhash import xxh3_64_hexdigest

from indexer.analysis.bags import FINGERPRINT, field_of
from indexer.analysis.batches import can_have_workers, with_help
from indexer.analysis.fields import FIELD
from indexer.analysis.tfidf import Vector
from indexer.errors import PrdupError
from indexer.forges.conventions import link
from indexer.model import AFTER_ALL, Kind, Match, Record, Repository
from indexer.ranking.changes import Change, stored_changes
from indexer.ranking.evidence import Evidence
from indexer.ranking.full import CANDIDATES, Ranking, matches, rank
from indexer.ranking.query import Query
from indexer.ranking.verdicts import LIKELY, POSSIBLE
from indexer.ranking.wording import citations
from indexer.stores import open_store
from indexer.stores.protocol import History

# With no more open items than this, any change has them all ranked again.
FEW_OPEN = 100
_MOST_BY_AUTHORS = 10_000  # rows, which are read with their whole bags
# Every write moves every idf a little. A score is taken to have moved by up to this many times the share of
# the collection that has changed since.
_DRIFT = 25
_WIDEST = 0.35  # of margins, so that no finding outlives a change to 1.4% of the collection
_CLOSEST = 10
_PAGE = 10
_ALONE = 200  # items, from which workers repay their start and their cold caches

Progress = Callable[[], object] | None


class Finding(Struct, frozen=True):
    """This is what the ranking found for one open item.

    Attributes:
        suspects: Its `likely` and `possible` matches, best first.
        apart: Those that are related to it and no duplicates, such as a backport.
        closes: The issues that it says that it closes.
        core: The files that it is about.
        neighbours: Those that its ranking rests on the most.
        margin: How far a score would have to move to change a verdict.
        clock: That of the findings when it was ranked.
    """

    suspects: tuple[Match, ...]
    apart: frozenset[int]
    closes: frozenset[str]
    core: frozenset[str]
    neighbours: frozenset[int]
    margin: float
    clock: int


Ranked = tuple[Record, Finding]


class Findings(Struct, frozen=True, dict=True):
    """These are the findings for a collection as it stood at `versions`.

    Attributes:
        edition: The code, the model and the address that they were made with.
        clock: How many changes they have followed.
        items: The open items and their matches, without descriptions and diffs.
        merged: The author of each merged pull request, and the issues that it closes.
    """

    edition: str = ""
    versions: dict[int, int] = {}
    clock: int = 0
    open: dict[int, Finding] = {}
    items: dict[int, Record] = {}
    merged: dict[int, tuple[str | None, tuple[str, ...]]] = {}

    def are_current(self, history: History) -> bool:
        return self.edition == _edition(history) and self.versions == history.snapshot.versions()

    def surviving(self, history: History) -> "Findings":
        """Leave out each item that has been removed, or no longer has its title."""
        versions = history.snapshot.versions()
        changed = [number for number in self.items if versions.get(number) != self.versions.get(number)]
        titles = dict.fromkeys(changed) | {n: record.title for n, record in history.pulls(changed).items()}
        items = {n: item for n, item in self.items.items() if titles.get(n, item.title) == item.title}
        return structs.replace(self, items=items, open={n: one for n, one in self.open.items() if n in items})

    @cached_property
    def merged_by(self) -> Counter[str | None]:
        return Counter(author for author, _ in self.merged.values() if author)

    @cached_property
    def merged_for(self) -> Counter[str]:
        return Counter(issue for _, closes in self.merged.values() for issue in closes)


class KeptScan:
    """This holds one collection's findings for the threads of a process. Only one of them updates it."""

    def __init__(self) -> None:
        self._findings = Findings()
        self._updating, self._starting = Lock(), Lock()
        self._background = Thread()

    def current(self, history: History, on_progress: Progress = None, *, fresh: bool = False) -> Findings:
        """Return findings that follow every write so far. With `fresh`, nothing that was kept is used."""
        with self._updating:
            self._findings = self._latest(history)
            if fresh or not self._findings.are_current(history):
                self._findings = _update(Findings() if fresh else self._findings, history, on_progress)
                history.store.keep(
                    history.collection, zstandard.compress(msgspec.msgpack.encode(self._findings), 1)
                )
            return self._findings

    def soon(self, history: History, patience: float) -> tuple[Findings, bool]:
        """Update in the background for some seconds. Return the latest findings, and whether it goes on."""

        def update() -> None:
            with suppress(PrdupError):  # a caller meets it again
                self.current(history)

        if self._findings.are_current(history):
            return self._findings, False
        with self._starting:
            if not self._background.is_alive():
                self._background = Thread(target=update, daemon=True)
                self._background.start()
            background = self._background
        background.join(patience)
        if background.is_alive():
            return self._findings.surviving(history), True
        return self.current(history), False

    def merged_by(self, history: History, numbers: Sequence[int]) -> Counter[str | None]:
        """Count the merged pull requests of these items' authors, without waiting for a scan."""
        records = None if self._findings.are_current(history) else _by_their_authors(history, numbers)
        if records is None:
            if (kept := self._latest(history)).are_current(history):
                return kept.merged_by
            records = history.store.records(history.collection, diffs=False)
        return Counter(record.author for record in records if record.author and record.state == "merged")

    def _latest(self, history: History) -> Findings:
        """Return ours, unless another process has taken them further."""
        ours = self._findings
        if ours.are_current(history) or not (stored := _load(history)):
            return ours
        is_behind = stored.edition != ours.edition or stored.clock < ours.clock
        return ours if ours.edition and is_behind and not stored.are_current(history) else stored


def summaries(history: History, numbers: Collection[int]) -> dict[int, Record]:
    """Return the records that exist, without what a queue does not show."""
    return {number: _summary(record) for number, record in history.pulls(list(numbers)).items()}


def _by_their_authors(history: History, numbers: Sequence[int]) -> Iterable[Record] | None:
    """Return all records by some items' authors, if they are few. A cluster has no postings of authors."""
    if not history.store.directory:
        return None
    keys = history.rows(numbers)[0].keys
    keys = np.array(sorted({*keys[field_of(keys) == FIELD["author"]].tolist()}), np.int64)
    if (frequencies := history.frequencies(keys)).sum() > _MOST_BY_AUTHORS:
        return None
    authors = Vector(keys, frequencies, np.ones(len(keys)))
    bags, _ = history.candidates(authors, _MOST_BY_AUTHORS, AFTER_ALL)
    return history.pulls(bags.numbers.tolist()).values()


def _load(history: History) -> Findings | None:
    with suppress(msgspec.DecodeError, zstandard.ZstdError):
        packed = history.store.kept(history.collection)
        return msgspec.msgpack.decode(zstandard.decompress(packed), type=Findings) if packed else None
    return None


def _update(kept: Findings, history: History, on_progress: Progress) -> Findings:
    # The versions are read first, so that a write during the update is met again by the next.
    edition, versions = _edition(history), dict(history.snapshot.versions())
    history = History(history.store, history.repo, history.kind)
    kept = kept if kept.edition == edition else Findings()
    changed = {number for number, _ in versions.items() ^ kept.versions.items()}
    clock = kept.clock + len(changed)

    found = {number: finding for number, finding in kept.open.items() if number not in changed}
    items = {number: item for number, item in kept.items.items() if number not in changed}
    merged = {number: facts for number, facts in kept.merged.items() if number not in changed}
    known = history.pulls(sorted(changed)).values() if kept.versions else None
    records = partial(history.store.records, history.collection, diffs=False)
    opened = {one.number for one in (records(only_open=True) if known is None else known) if one.is_open}
    ranked = _rank_all(history, sorted(opened | _affected(history, found, changed, clock)), clock)
    first = list(islice(ranked, 1))  # which sets any workers going while the merged ones are read
    for record in records() if known is None else known:
        if record.state == "merged":
            merged[record.number] = record.author, tuple(sorted(citations(record, history.repo).closes))

    for item, finding in chain(first, ranked):
        items[item.number], found[item.number] = item, finding
        if on_progress:
            on_progress()
    needed = {*found, *(match.number for finding in found.values() for match in finding.suspects)}
    items = {number: items[number] for number in needed & items.keys()}
    items |= summaries(history, needed - items.keys())
    return Findings(edition, versions, clock, dict(sorted(found.items())), items, merged)


def _affected(history: History, found: Mapping[int, Finding], changed: set[int], clock: int) -> set[int]:
    """Return the unchanged open items whose verdicts may have changed with the others."""
    due = {
        number
        for number, finding in found.items()
        if not changed.isdisjoint(finding.neighbours)
        # The numbers spread out those that would all fall due at once.
        or finding.margin < _DRIFT * (1 + number % 32 / 64) * (clock - finding.clock) / max(history.size, 1)
    }
    if len(found) <= FEW_OPEN or len(found) - len(due) <= len(changed):
        return set(found)
    for change in stored_changes(history, sorted(changed), diffs=True).values():
        due |= _neighbours(_rank(history, change))
    return due & found.keys()


def _rank_all(history: History, numbers: list[int], clock: int) -> Iterator[Ranked]:
    pages = [numbers[start : start + _PAGE] for start in range(0, len(numbers), _PAGE)]
    own_work = partial(_rank_page, history, clock)
    # A service may scan in many threads at once, so only the main thread has workers.
    is_shared = len(numbers) >= _ALONE and current_thread() is main_thread() and can_have_workers()
    if is_shared and (directory := history.store.directory):
        work = partial(_rank_in_worker, directory, history.repo, history.kind, clock)
        return chain.from_iterable(with_help(own_work, work, pages))
    return chain.from_iterable(map(own_work, pages))


def _rank_page(history: History, clock: int, page: list[int]) -> list[Ranked]:
    changes = stored_changes(history, page, diffs=True).values()
    return [(_summary(cast(Record, one.pull)), _finding(_rank(history, one), clock)) for one in changes]


def _rank_in_worker(
    directory: str, repo: Repository, kind: Kind, clock: int, page: list[int]
) -> list[Ranked]:
    return _rank_page(_workers_history(directory, repo, kind), clock, page)


@cache
def _workers_history(directory: str, repo: Repository, kind: Kind) -> History:
    return History(open_store(directory), repo, kind)


def _rank(history: History, change: Change) -> Ranking:
    query = Query(history, change, stored=bool(history.store.directory))  # a cluster's row costs a request
    return rank(Evidence(query, CANDIDATES[history.kind], AFTER_ALL), related=False)


def _neighbours(ranking: Ranking) -> frozenset[int]:
    """Return the closest, those that the model read, and those that it cites or that cite what it does."""
    evidence = ranking.evidence
    closest = max(_CLOSEST, len(_suspects(ranking)))
    rows = [*ranking.order[:closest], *ranking.judgements, *evidence.cosine("references").nonzero()[0]]
    return frozenset([*evidence.numbers[rows].tolist(), *evidence.query.change.citations.numbers])


def _suspects(ranking: Ranking) -> list[int]:
    """Return the rows of the `likely` and `possible` matches, which come first in the order."""
    return [int(row) for row in ranking.order[ranking.scores[ranking.order] >= POSSIBLE]]


def _finding(ranking: Ranking, clock: int) -> Finding:
    judged, scores, numbers = ranking.judgements, ranking.scores, ranking.evidence.numbers
    # Neighbours in the order share their scores, so one's own estimate may be nearer to a bound.
    estimates = np.append(scores[ranking.order], [judgement.same for judgement in judged.values()])
    gaps = np.abs(estimates - LIKELY)
    if scores.max(initial=0) >= LIKELY:
        # A `possible` match counts only while it is open, and towards a group that a `likely` one starts.
        _, ended = ranking.evidence.bags.times[[*ranking.order.tolist(), *judged]].T
        gaps = np.append(gaps, np.abs(estimates[np.isnan(ended)] - POSSIBLE))
    apart = [row for row in judged if judged[row].relation not in (None, "resubmit")]
    ours = ranking.evidence.query.change
    return Finding(
        suspects=tuple(matches(ranking, _suspects(ranking))),
        apart=frozenset(numbers[apart].tolist()),
        closes=frozenset(ours.citations.closes),
        core=frozenset(ours.core_paths),
        neighbours=_neighbours(ranking),
        margin=float(gaps.min(initial=_WIDEST)),
        clock=clock,
    )


def _summary(record: Record) -> Record:
    return structs.replace(record, body=None, diff=None, commit_fingerprints=None, origins={})


def _edition(history: History) -> str:
    return f"{_code()} {link(history.repo, 0, history.kind)}"


@cache
def _code() -> str:
    """Return a digest of the model and of the code that findings come from, so that no upgrade is missed."""
    here = Path(__file__)
    files = [here, *sorted(path for path in (here.parents[1] / "ranking").iterdir() if path.is_file())]
    return FINGERPRINT + xxh3_64_hexdigest(b"".join(path.read_bytes() for path in files))
