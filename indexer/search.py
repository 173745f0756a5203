"""Checks a query, and gathers its answer from the ranking."""

from collections.abc import Sequence
from typing import SupportsIndex

from msgspec import structs

from indexer.analysis.diffs import diff_fault, has_hunks
from indexer.catalog import Catalog
from indexer.errors import InputError
from indexer.forges.conventions import cite, heading
from indexer.model import AFTER_ALL, MAX_K, Answer, Heading, Item, Kind, Match, Method, Record, Repository
from indexer.ranking.fixes import ALIKE, find_issues, find_pulls
from indexer.ranking.full import find_full
from indexer.ranking.pool import pooled
from indexer.ranking.text import find_by_text
from indexer.ranking.wording import without_numbers
from indexer.records import check, locate, no_issues, of_kind, valid
from indexer.stores.protocol import History

# What each method reads of a query.
_READS: dict[Method, tuple[str, ...]] = {
    "full": ("title", "body", "files", "diff"),
    "tfidf": ("title", "body"),
    "title": ("title",),
    "description": ("body",),
}


class Question:
    """A question is a query and the repositories to search, each as the history of its pull requests."""

    def __init__(
        self,
        catalog: Catalog,
        repo: str,
        query: int | Item,
        *,
        k: int = 10,
        method: Method = "full",
        earlier: bool = False,
        also_in: Sequence[str] = (),
        kind: Kind | None = None,
        fetch: bool = False,
    ) -> None:
        check("method", method, Method)
        if not 1 <= k <= MAX_K:
            raise InputError(f"k must be from 1 to {MAX_K}, not {k}.")
        if isinstance(query, SupportsIndex):
            self.home, self.record = locate(catalog, repo, query, kind, diffs=method == "full", fetch=fetch)
        else:
            self.home = catalog.history(repo)
            self.record = _read_draft(query, self.home.repo, kind, method)
        self.others, self.is_stored = catalog.others(self.home.repo, also_in), not isinstance(query, Item)
        self.k, self.method, self.earlier = k, method, earlier

    def searched(self) -> list[History]:
        """Return the collections that an answer depends on."""
        pulls = [self.home, *self.others]
        return pulls + [one.counterpart for one in pulls if self.record.kind == "issue" and one.counterpart]

    def matches(self) -> list[Match]:
        """Return the items of the query's own kind. A repository that has none of them is passed over."""
        record, own = self.record, of_kind(self.home, self.record.kind)
        others = [history for other in self.others if (history := of_kind(other, record.kind))]
        if not (own or others):
            raise no_issues(self.home.repo)
        before = record.number if self.earlier and record.number else AFTER_ALL
        if own and not others:
            return self._find(own, record, before)
        views = pooled([own, *others], record.number, before) if own else pooled(others)
        matches = self._find(views[0], record, before) if own else []
        unnumbered = without_numbers(record) if self.method == "full" else record
        for other in views[bool(own) :]:
            visitor = structs.replace(unnumbered, number=0, url=None, home=other.repo.path)
            matches += self._find(other, visitor, AFTER_ALL)
        return sorted(matches, key=lambda match: -match.score)[: self.k]

    def answer(self) -> Answer:
        """Return the matches, and under `full` the items of the other kind that belong to the query."""
        record, matches, found = self.record, self.matches(), []
        issues = self.home.counterpart if self.method == "full" else None
        if self.method == "full" and record.kind == "issue":
            alike = matches[:ALIKE] if issues else []
            if issues and (self.k < ALIKE or self.earlier or self.others):
                alike = find_full(issues, record, ALIKE, AFTER_ALL)
            scores = {match.number: match.score for match in alike}
            found = find_pulls(pooled([self.home, *self.others]), record, scores, self.k)
        elif issues:
            found = find_issues(issues, record, self.k)
        return Answer(
            repo=self.home.repo.name,
            number=record.number if self.is_stored else None,
            kind=record.kind,
            item=Heading(*heading(self.home.repo, record)) if self.is_stored else None,
            matches=matches,
            pulls=found if record.kind == "issue" else [],
            issues=found if record.kind == "pull" else [],
            indexed_at=(of_kind(self.home, record.kind) or self.home).snapshot.indexed_at,
        )

    def _find(self, history: History, record: Record, before: int) -> list[Match]:
        if self.method == "full":
            return find_full(history, record, self.k, before)
        return find_by_text(history, record, self.method, self.k, before)


def _read_draft(query: Item, repo: Repository, kind: Kind | None, method: Method) -> Record:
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
        own = cite(repo, record.number, record.kind)
        hint = f" To ask about {own}, ask by number." if record.number else ""
        raise InputError(f"The query has no {' or '.join(_READS[method])} to search by.{hint}")
    return record
