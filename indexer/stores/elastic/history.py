"""The History protocol: the engine sums the cosines, and the best are scored again exactly."""

from collections.abc import Sequence

import numpy as np

from indexer.analysis.analyzer import analyze
from indexer.analysis.bags import Bags, Floats, Ints, field_of, term_key
from indexer.analysis.fields import TEXT_FIELDS
from indexer.analysis.tfidf import Vector, cosines, idf, inverse_norms
from indexer.model import MAX_NUMBER, PullRequest
from indexer.stores.elastic import records, rows
from indexer.stores.elastic.documents import Json, hits
from indexer.stores.elastic.features import feature_names
from indexer.stores.elastic.frequencies import Frequencies
from indexer.stores.elastic.state import State
from indexer.stores.protocol import Marks

# Servers allow 1,024 clauses in a whole query.
MAX_TERMS = 950
# How many to rescore when the engine's order is a poor guide.
WIDE_POOL = 1000
# Up to here, it is quicker to bring the records along than to ask for the winners afterwards.
MAX_WITH_RECORDS = 20


class ElasticHistory:
    def __init__(self, frequencies: Frequencies, state: State, marks: Marks) -> None:
        self._documents, self._frequencies, self._state = frequencies.documents, frequencies, state
        self._tally = frequencies.at(state)
        self.repo, self.size, self.marks = self._documents.repo, self._tally.size, marks
        self._last_sources: dict[int, Json] = {}

    def pulls(self, numbers: Sequence[int], *, diffs: bool = False) -> dict[int, PullRequest]:
        at_hand = self._last_sources
        if not diffs and all(number in at_hand for number in numbers):
            return {number: records.decode(at_hand[number]) for number in numbers}
        return records.some(self._documents, numbers, diffs=diffs)

    def frequencies(self, keys: Ints) -> Ints:
        return self._frequencies.get(self._tally, keys)

    def nearest_text(self, pull: PullRequest, query: Vector, limit: int, before: int) -> tuple[Ints, Floats]:
        sent, left_out = _heaviest(query, self.size)
        clauses = _cosine_clauses(pull, sent)
        matching = {"query": self._documents.where(*_below(before), should=clauses, minimum_should_match=1)}
        pool = max(limit + 5, WIDE_POOL if self._state.stale else 2 * limit + 10 if self._state.lag else 0)
        while True:
            found = self._best(matching, pool, rows.TEXT_BAG) if clauses else []
            bags, norms = rows.decode(found, rows.TEXT_BAG)
            live = self._live_norms(bags) if self._state.lag else norms
            exact = cosines(query, bags, live)[:, : len(TEXT_FIELDS)]
            if len(found) < pool or (left_out and pool >= WIDE_POOL):
                return bags.numbers, exact
            # The most that a row outside the pool could score, if its norms are as far off as any inside.
            if np.sort(exact.sum(axis=1))[-limit] > found[-1]["_score"] * _drift(norms, live) + left_out:
                return bags.numbers, exact
            pool *= 4

    def candidates(self, query: Vector, limit: int, before: int) -> tuple[Bags, Floats]:
        clauses = [
            {"rank_feature": {"field": f"keys.{name}", "linear": {}, "boost": weight}}
            for name, weight in zip(feature_names(self.repo, query.keys), query.weights.tolist(), strict=True)
        ]
        # A filter inside the query would put Lucene on a path that is three times slower.
        matching = {
            "query": {"bool": {"should": clauses}},
            "post_filter": self._documents.where(*_below(before)),
        }
        found = self._best(matching, limit, rows.WHOLE_BAG) if clauses else []  # no clause matches everything
        return self._usable(*rows.decode(found, rows.WHOLE_BAG))

    def rows(self, numbers: Sequence[int]) -> tuple[Bags, Floats]:
        return self._usable(*rows.fetch(self._documents, [n for n in numbers if 0 < n <= MAX_NUMBER]))

    def _best(self, matching: Json, limit: int, parts: Sequence[str]) -> list[Json]:
        size = min(limit, self.size + 100)  # with room for rows written since
        if size > MAX_WITH_RECORDS:
            return hits(self._documents.search({**matching, "size": size, **rows.asking_for(parts)}))
        body = {**matching, "size": size, "docvalue_fields": parts, "_source": ["number", "record"]}
        found = hits(self._documents.search(body))
        self._last_sources = {hit["_source"]["number"]: hit["_source"] for hit in found}
        return found

    def _usable(self, bags: Bags, norms: Floats) -> tuple[Bags, Floats]:
        return bags, self._live_norms(bags) if self._state.stale else norms

    def _live_norms(self, bags: Bags) -> Floats:
        keys, places = np.unique(bags.keys, return_inverse=True)
        return inverse_norms(bags, self.frequencies(keys)[places], self.size)


def _heaviest(query: Vector, size: int) -> tuple[Vector, float]:
    """As much of the query as fits, and the most that the rest could add to a score."""
    if len(query.keys) <= MAX_TERMS:
        return query, 0
    shares = query.weights / idf(query.frequencies, size)
    # A term that one pull request holds is most often the query's own, and finds nothing.
    order = np.lexsort((-shares, query.frequencies == 1))
    kept, rest = np.sort(order[:MAX_TERMS]), order[MAX_TERMS:]
    most = np.sqrt(np.bincount(field_of(query.keys[rest]), shares[rest] ** 2)).sum()
    return Vector(query.keys[kept], query.frequencies[kept], query.weights[kept]), float(most)


def _cosine_clauses(pull: PullRequest, query: Vector) -> list[Json]:
    """One cosine for each field: the sum of weight times count, times the stored inverse norm."""
    texts = (pull.title, pull.body or "")
    spellings = {term_key(field, term): term for field, text in enumerate(texts) for term in analyze(text)}
    terms = [spellings[key] for key in query.keys.tolist()]
    by_field: dict[int, list[Json]] = {}
    for field, term, weight in zip(field_of(query.keys).tolist(), terms, query.weights.tolist(), strict=True):
        by_field.setdefault(field, []).append(
            {"term": {TEXT_FIELDS[field]: {"value": term, "boost": weight}}}
        )
    return [
        {
            "function_score": {
                "query": {"bool": {"should": matches}},
                "field_value_factor": {"field": f"inverse_norm.{TEXT_FIELDS[field]}", "missing": 0},
            }
        }
        for field, matches in by_field.items()
    ]


def _below(before: int) -> list[Json]:
    return [{"range": {"number": {"lt": int(before)}}}] if before <= MAX_NUMBER else []


def _drift(stored: Floats, live: Floats) -> float:
    """The largest factor between a stored norm and the live one, and room for the engine's float32."""
    held = live > 0
    return float(np.exp(np.abs(np.log(live[held] / stored[held])).max(initial=0))) + 1e-5
