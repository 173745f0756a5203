"""The History protocol: the engine sums the cosines, and the best are scored again exactly."""

from collections.abc import Sequence

import numpy as np

from indexer.analysis.analyzer import analyze
from indexer.analysis.bags import Bags, Floats, Ints, field_of, term_key
from indexer.analysis.fields import FIELDS, TEXT_FIELDS
from indexer.analysis.tfidf import Vector, cosines, idf, inverse_norms
from indexer.model import MAX_NUMBER, PullRequest
from indexer.stores.elastic import records, rows
from indexer.stores.elastic.documents import Json, hits
from indexer.stores.elastic.frequencies import Frequencies
from indexer.stores.elastic.state import State
from indexer.stores.protocol import Marks

# Servers allow 1,024 clauses in a whole query.
MAX_TERMS = 950


class ElasticHistory:
    def __init__(self, frequencies: Frequencies, state: State, marks: Marks) -> None:
        self._documents, self._frequencies, self._state = frequencies.documents, frequencies, state
        self._tally = frequencies.at(state)
        self.repo, self.size, self.marks = self._documents.repo, self._tally.size, marks

    def pulls(self, numbers: Sequence[int], *, diffs: bool = False) -> dict[int, PullRequest]:
        return records.some(self._documents, numbers, diffs=diffs)

    def frequencies(self, keys: Ints) -> Ints:
        return self._frequencies.get(self._tally, keys)

    def nearest_text(self, pull: PullRequest, query: Vector, limit: int, before: int) -> tuple[Ints, Floats]:
        texts = (pull.title, pull.body or "")
        spellings = {
            term_key(field, term): term for field, text in enumerate(texts) for term in analyze(text)
        }
        sent, left_out = self._heaviest(query)
        clauses = _clauses(sent, [spellings[key] for key in sent.keys.tolist()])
        pool = 1000 if self._state.stale else 2 * limit + 10 if self._state.lag else limit + 5
        pool = max(pool, limit + 5)
        while True:
            found = self._best(clauses, pool, before, rows.TEXT_BAG)
            bags, norms = rows.decode(found, rows.TEXT_BAG)
            live = self._live_norms(bags) if self._state.lag else norms
            exact = cosines(query, bags, live)[:, : len(TEXT_FIELDS)]
            if len(found) < pool or pool >= self.size:
                return bags.numbers, exact
            # The most that a row outside the pool could score, if its norms are as far off as any inside.
            ceiling = found[-1]["_score"] * _drift(norms, live) + left_out
            if np.sort(exact.sum(axis=1))[-limit] > ceiling or (left_out and pool >= 1000):
                return bags.numbers, exact
            pool *= 4

    def candidates(self, query: Vector, limit: int, before: int) -> tuple[Bags, Floats]:
        clauses = _clauses(query, rows.tokens(query.keys).split())
        return self._usable(*rows.decode(self._best(clauses, limit, before, rows.WHOLE_BAG), rows.WHOLE_BAG))

    def rows(self, numbers: Sequence[int]) -> tuple[Bags, Floats]:
        return self._usable(*rows.fetch(self._documents, [n for n in numbers if 0 < n <= MAX_NUMBER]))

    def _best(self, clauses: list[Json], limit: int, before: int, parts: Sequence[str]) -> list[Json]:
        if not clauses:  # it would match everything
            return []
        earlier = [{"range": {"number": {"lt": int(before)}}}] if before <= MAX_NUMBER else []
        query = self._documents.where(*earlier, should=clauses, minimum_should_match=1)
        size = min(limit, self.size + 100)
        return hits(self._documents.search({"query": query, "size": size, **rows.asking_for(parts)}))

    def _heaviest(self, query: Vector) -> tuple[Vector, float]:
        """As much of the query as fits, and the most that the rest could add to a score."""
        if len(query.keys) <= MAX_TERMS:
            return query, 0
        shares = query.weights / idf(query.frequencies, self.size)
        # A term that one pull request holds is most often the query's own, and finds nothing.
        order = np.lexsort((-shares, query.frequencies == 1))
        kept, rest = np.sort(order[:MAX_TERMS]), order[MAX_TERMS:]
        most = np.sqrt(np.bincount(field_of(query.keys[rest]), shares[rest] ** 2)).sum()
        return Vector(query.keys[kept], query.frequencies[kept], query.weights[kept]), float(most)

    def _usable(self, bags: Bags, norms: Floats) -> tuple[Bags, Floats]:
        return bags, self._live_norms(bags) if self._state.stale else norms

    def _live_norms(self, bags: Bags) -> Floats:
        keys, places = np.unique(bags.keys, return_inverse=True)
        return inverse_norms(bags, self.frequencies(keys)[places], self.size)


def _clauses(query: Vector, terms: list[str]) -> list[Json]:
    """One cosine for each field: the sum of weight times count, times the stored inverse norm."""
    by_field: dict[int, list[Json]] = {}
    for field, term, weight in zip(field_of(query.keys).tolist(), terms, query.weights.tolist(), strict=True):
        name = TEXT_FIELDS[field] if field < len(TEXT_FIELDS) else "keys"
        by_field.setdefault(field, []).append({"term": {name: {"value": term, "boost": weight}}})
    return [
        {
            "function_score": {
                "query": {"bool": {"should": matches}},
                "field_value_factor": {"field": f"inverse_norm.{FIELDS[field].name}", "missing": 0},
            }
        }
        for field, matches in by_field.items()
    ]


def _drift(stored: Floats, live: Floats) -> float:
    """The largest factor between a stored norm and the live one, and room for the engine's float32."""
    held = live > 0
    return float(np.exp(np.abs(np.log(live[held] / stored[held])).max(initial=0))) + 1e-5
