"""Checks a query, finds the item that a number means, and gathers the answer from the ranking."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import structs

from indexer.analysis.diffs import diff_fault, has_hunks
from indexer.errors import InputError, NotIndexedError
from indexer.forges.conventions import conventions, heading
from indexer.interface import NOUNS, counted
from indexer.metadata import SyncState
from indexer.model import (
    MAX_NUMBER,
    Answer,
    Freshness,
    Heading,
    Issue,
    Item,
    Kind,
    Match,
    Method,
    PullRequest,
    Record,
    Repository,
)
from indexer.ranking.fixes import ALIKE, find_issues, find_pulls
from indexer.ranking.full import find_full
from indexer.ranking.pool import pooled
from indexer.ranking.text import find_by_text
from indexer.ranking.wording import without_numbers
from indexer.stores.protocol import History

# What each method reads of a query.
_READS: dict[Method, tuple[str, ...]] = {
    "full": ("title", "body", "files", "diff"),
    "tfidf": ("title", "body"),
    "title": ("title",),
    "description": ("body",),
}
_ALL = MAX_NUMBER + 1
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


class Question(NamedTuple):
    """A question is a query and the repositories to search, each as the history of its pull requests."""

    record: Record
    home: History
    others: Sequence[History]
    k: int
    method: Method
    earlier: bool

    def matches(self) -> list[Match]:
        """Return the items of the query's own kind. A repository that has none of them is passed over."""
        record, own = self.record, of_kind(self.home, self.record.kind)
        others = [history for other in self.others if (history := of_kind(other, record.kind))]
        if not (own or others):
            raise no_issues(self.home.repo)
        before = record.number if self.earlier and record.number else _ALL
        if own and not others:
            return self._find(own, record, before)
        views = pooled([own, *others], record.number, before) if own else pooled(others)
        matches = self._find(views[0], record, before) if own else []
        unnumbered = without_numbers(record) if self.method == "full" else record
        for other in views[bool(own) :]:
            visitor = structs.replace(unnumbered, number=0, url=None, home=other.repo.path)
            matches += self._find(other, visitor, _ALL)
        return sorted(matches, key=lambda match: -match.score)[: self.k]

    def answer(self, *, stored: bool) -> Answer:
        """Return the matches, and under `full` the items of the other kind that belong to the query."""
        record, matches, found = self.record, self.matches(), []
        issues = self.home.counterpart if self.method == "full" else None
        if self.method == "full" and record.kind == "issue":
            narrowed = self.k < ALIKE or self.earlier or self.others
            alike = (
                (find_full(issues, record, ALIKE, _ALL) if narrowed else matches[:ALIKE]) if issues else []
            )
            histories = pooled([self.home, *self.others])
            found = find_pulls(histories, record, {m.number: m.score for m in alike}, self.k)
        elif issues:
            found = find_issues(issues, record, self.k)
        return Answer(
            repo=self.home.repo.name,
            number=record.number if stored else None,
            kind=record.kind,
            item=Heading(*heading(self.home.repo, record)) if stored else None,
            matches=matches,
            pulls=found if record.kind == "issue" else [],
            issues=found if record.kind == "pull" else [],
            indexed_at=(of_kind(self.home, record.kind) or self.home).snapshot.indexed_at,
        )

    def _find(self, history: History, record: Record, before: int) -> list[Match]:
        if self.method == "full":
            return find_full(history, record, self.k, before)
        return find_by_text(history, record, self.method, self.k, before)


def freshness_of(history: History, sync: SyncState | None) -> Freshness:
    """Say how complete and how recent a collection is, given how far it has been synced."""
    as_of = (sync and (sync.current_at or sync.synced_at)) or history.snapshot.indexed_at
    age, name, notes = datetime.now(UTC) - as_of, history.repo.name, []
    if partial := bool(sync and not sync.synced_at):
        which = "older" if sync and sync.current_at else "some"
        how = "known only by their commits" if sync and sync.from_git else "missing"
        notes.append(f"The index of {name} is partial: {which} {NOUNS[history.kind]}s are {how}.")
    if stale := age > (_HOUR if sync else _DAY):
        ago = counted(age.days, "day") if age.days else counted(age // _HOUR, "hour")
        notes.append(
            f"{name} was last {'synced' if sync else 'indexed'} {ago} ago, so newer work is missing."
        )
    note = " ".join(notes) or None
    return Freshness(repo=name, as_of=as_of, synced=bool(sync), stale=stale, partial=partial, note=note)


def look_up(pulls: History, number: int, kind: Kind | None, *, diffs: bool) -> Record | None:
    """Find an item by its number. With no kind, it is an issue only if it is no pull request."""
    numbers = [int(number)] if 0 < number <= MAX_NUMBER else []
    kinds: tuple[Kind, Kind] = ("issue", "pull") if kind == "issue" else ("pull", "issue")
    for one in kinds[:1] if kind and conventions(pulls.repo).numbers_apart else kinds:
        if (history := of_kind(pulls, one)) and (found := history.pulls(numbers, diffs=diffs)):
            if kind and kind != one:
                what = "an issue, not a pull request" if one == "issue" else "a pull request, not an issue"
                raise NotIndexedError(f"{pulls.repo.name}#{number} is {what}.")
            return found[number]
    return None


def read_draft(query: Item, repo: Repository, kind: Kind | None, method: Method) -> Record:
    """Check a query that is not stored. "Nothing is like that" must never answer what was not read."""
    if not isinstance(query, Item):
        raise InputError(f"A query is a number, a PullRequest or an Issue, not a {type(query).__name__}.")
    record = valid(query, repo)
    record = structs.replace(record, kind=kind or record.kind)
    given = {name for name in _READS["full"] if any(map(str.strip, getattr(record, name) or ""))}
    if record.kind == "issue" and given - {"title", "body"}:
        raise InputError("An issue has no files and no diff. Search for issues by a title and a body.")
    if "diff" in _READS[method] and (fault := diff_fault(record.diff or "")):
        raise InputError(f"The diff {fault}")
    if not has_hunks(record.diff or ""):  # as with a rename or a picture, of which a diff tells nothing
        given.discard("diff")
    if given.isdisjoint(_READS[method]):
        hint = f" To ask about #{record.number}, ask by number." if record.number else ""
        raise InputError(f"The query has no {' or '.join(_READS[method])} to search by.{hint}")
    return record


def valid(pull: Item, repo: Repository) -> Record:
    """Check an item's types and limits, which constructing it does not."""
    shape = Record if isinstance(pull, Record) else Issue if isinstance(pull, Issue) else PullRequest
    try:
        checked: Any = msgspec.msgpack.decode(msgspec.msgpack.encode(pull), type=shape)
        fields: dict[str, Any] = structs.asdict(checked) | {"kind": checked.kind, "home": repo.path}
        return Record(**fields)
    except (ValueError, TypeError, OverflowError) as error:
        which = f"#{pull.number}" if getattr(pull, "number", 0) else "The query"
        raise InputError(f"{which} is not valid: {error}") from error


def storable(pull: Item, repo: Repository) -> Record:
    record = valid(pull, repo)
    if not record.number:
        raise InputError(f"The {NOUNS[record.kind]} titled {pull.title[:80]!r} has no number.")
    return record


def of_kind(pulls: History, kind: Kind) -> History | None:
    check("kind", kind, Kind)
    return pulls if kind == "pull" else pulls.counterpart


def no_issues(repo: Repository) -> NotIndexedError:
    way = f"`prdup index {repo.name} --issues` syncs any" if repo.api_url else "Index a file that holds some"
    return NotIndexedError(f"No issue of {repo.name} is indexed. {way}.")


def check(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"The {name}s are {', '.join(get_args(choices))}; {value!r} is not one.")
