"""Implements the Snapshot protocol: the engine sums the cosines, and the best are scored again exactly."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np

from indexer.analysis.analyzer import analyze
from indexer.analysis.bags import Bags, Floats, Ints, field_of, term_key
from indexer.analysis.fields import FIELDS, TEXT_FIELDS
from indexer.analysis.tfidf import Vector, cosines, idf
from indexer.model import MAX_NUMBER, PullRequest, Record
from indexer.stores.elastic.documents import FIRST_OTHER_KEY, ROW, TEXT_BAG, read_bags, read_record, spell
from indexer.stores.elastic.frequencies import Frequencies, FrequencyTable
from indexer.stores.elastic.shard import Shard, Stats
from indexer.stores.elastic.transport import Json
from indexer.stores.protocol import Marks

# Servers allow 1,024 clauses in a whole query.
MAX_TERMS = 950
# How many to rescore when the engine's order is a poor guide.
WIDE_POOL = 1000
INDEXED_AS = [field.name if field.name in TEXT_FIELDS else f"tokens.{field.name}" for field in FIELDS]
SPARE = 10  # rows that are fetched beyond those wanted


class Collection:
    """Holds what a process keeps of one collection between queries, each part with its revision."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self.table = shard, FrequencyTable(shard)
        self.text_table = FrequencyTable(shard, text_only=True)
        self.marks: tuple[object, Marks] = (0, 0), {}
        self._versions: tuple[object, dict[int, int]] = None, {}

    def versions(self) -> dict[int, int]:
        """Return the same dictionary until a record is written."""
        if (writes := self.shard.writes()) != self._versions[0]:
            self._versions = writes, self.shard.versions()
        return self._versions[1]


class Reader:
    """Reads the records of one collection, which needs none of their terms."""

    def __init__(self, collection: Collection, stats: Stats, marks: Marks) -> None:
        self.size, self.marks = stats.size, marks
        self.catalog_revision: object = stats.catalog
        self.indexed_at, self.versions = stats.indexed_at, collection.versions
        self._collection, self._shard, self._stats = collection, collection.shard, stats
        self._expected: Sequence[int] = ()
        self._at_hand: dict[int, Json] = {}

    def expect(self, numbers: Sequence[int]) -> None:
        self._expected = numbers

    def pulls(self, numbers: Sequence[int], *, diffs: bool = False) -> dict[int, Record]:
        expected, self._expected, found, self._at_hand = self._expected, (), self._at_hand, {}
        if diffs or not found.keys() >= set(numbers):
            found = self._shard.sources(numbers, diffs=diffs, also=expected)
            self._at_hand = found if expected else {}
        return {number: read_record(found[number], diff=diffs) for number in numbers if number in found}


class Searcher(Reader):
    """Searches one collection. Its frequencies are not fetched until they are needed."""

    def frequencies(self, keys: Ints) -> Ints:
        return (self._all if len(keys) and keys[-1] >= FIRST_OTHER_KEY else self._text).get(keys)

    def nearest_text(self, pull: PullRequest, query: Vector, limit: int, before: int) -> tuple[Ints, Floats]:
        sent, left_out = _heaviest(query, self.size)
        clauses = _cosine_clauses(pull, sent)
        matching = {"query": self._shard.where(*_below(before), should=clauses, minimum_should_match=1)}
        pool = max(2 * limit + SPARE, WIDE_POOL if self._text.stale_norms else 0)
        while True:
            found = self._best(matching, pool, TEXT_BAG, "asc") if clauses else []
            bags, norms, _ = read_bags(found)
            live = self._text.inverse_norms(bags)
            exact = cosines(query, bags, live)[:, : len(TEXT_FIELDS)]
            is_last = len(found) < pool or (left_out and pool >= WIDE_POOL)
            if is_last or np.sort(exact.sum(axis=1))[-limit] > _ceiling(found[-1], norms, live) + left_out:
                return bags.numbers, exact
            pool *= 4

    def candidates(self, query: Vector, limit: int, before: int) -> tuple[Bags, Floats]:
        tokens = spell(self._shard.id(""), query.keys).split()
        clauses = [clause for _, clause in _clauses(query, tokens)]
        # A filter inside the query would put Lucene on a path that is three times slower.
        matching = {"query": {"bool": {"should": clauses}}, "post_filter": self._shard.where(*_below(before))}
        # The engine's scores are a little off, so the last places are decided here.
        bags, norms = self._with_norms(self._best(matching, limit + SPARE, ROW, "desc") if clauses else [])
        best = np.argsort(-cosines(query, bags, norms).sum(axis=1).round(6), kind="stable")[:limit]
        return bags.take(best), norms[best]

    def rows(self, numbers: Sequence[int]) -> tuple[Bags, Floats]:
        return self._with_norms(self._shard.rows(numbers))

    def _best(self, matching: Json, limit: int, parts: Json, ties: str) -> list[Json]:
        size = min(limit, self.size + 100)  # with room for rows written since
        # A scripted similarity is not safe for segments that are searched in parallel. Sorting by a field
        # keeps Elasticsearch from that, and any `terminate_after` keeps OpenSearch from it.
        one_thread = {"sort": ["_score", {"number": ties}], "terminate_after": MAX_NUMBER}
        return self._shard.hits({**matching, **one_thread, "size": size, **parts})

    @cached_property
    def _all(self) -> Frequencies:
        return self._collection.table.at(self._stats)

    @cached_property
    def _text(self) -> Frequencies:
        return self._collection.text_table.at(self._stats)

    def _with_norms(self, found: list[Json]) -> tuple[Bags, Floats]:
        (bags, norms, generations), frequencies = read_bags(found), self._all
        # Recent rows hold the rare terms that have just become less rare, so their norms lag the most.
        recent = generations >= frequencies.generation
        if len(rows := (recent | frequencies.stale_norms).nonzero()[0]):
            norms[rows] = frequencies.inverse_norms(bags.take(rows))
        return bags, norms


def _heaviest(query: Vector, size: int) -> tuple[Vector, float]:
    """Return as much of the query as fits, and the most that the rest could add to a score."""
    if len(query.keys) <= MAX_TERMS:
        return query, 0
    shares = query.weights / idf(query.frequencies, size)
    # A term that one pull request holds is most often the query's own, and finds nothing.
    order = np.lexsort((-shares, query.frequencies == 1))
    kept, rest = np.sort(order[:MAX_TERMS]), order[MAX_TERMS:]
    most = np.sqrt(np.bincount(field_of(query.keys[rest]), shares[rest] ** 2)).sum()
    return Vector(query.keys[kept], query.frequencies[kept], query.weights[kept]), float(most)


def _clauses(query: Vector, terms: list[str]) -> Iterator[tuple[str, Json]]:
    """Yield each term's field, and a clause that gives it the query's weight."""
    for field, term, weight in zip(field_of(query.keys).tolist(), terms, query.weights.tolist(), strict=True):
        yield INDEXED_AS[field], {"term": {INDEXED_AS[field]: {"value": term, "boost": weight}}}


def _cosine_clauses(pull: PullRequest, query: Vector) -> list[Json]:
    """Build one cosine for each field: the sum of weight times count, times the stored inverse norm."""
    texts = (pull.title, pull.body or "")
    spellings = {term_key(field, term): term for field, text in enumerate(texts) for term in analyze(text)}
    clauses = _clauses(query, [spellings[key] for key in query.keys.tolist()])
    return [
        {
            "function_score": {
                "query": {"bool": {"should": [clause for _, clause in matches]}},
                "field_value_factor": {"field": f"inverse_norm.{name}", "missing": 0},
            }
        }
        for name, matches in groupby(clauses, itemgetter(0))
    ]


def _below(before: int) -> list[Json]:
    return [{"range": {"number": {"lt": int(before)}}}] if before <= MAX_NUMBER else []


def _ceiling(last: Json, stored: Floats, live: Floats) -> float:
    """Return the most that a row after the `last` could score, if its norms are as far off as any before."""
    held = live > 0
    drift = np.exp(np.abs(np.log(live[held] / stored[held])).max(initial=0)) + 1e-5  # with room for float32
    return float(last["sort"][0] * drift)
