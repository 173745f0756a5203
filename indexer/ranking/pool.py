"""Weighs several repositories as one history, so that their scores can be compared.

Alone, a tiny repository takes every word for rare and any match for outstanding. In a pool, each is ranked
under the frequencies of all, and against the best candidates of all.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from indexer.analysis.bags import Bags, Floats, Ints, field_of, join
from indexer.analysis.fields import FIELD, TEXT_FIELDS
from indexer.analysis.tfidf import Vector, cosines, inverse_norms
from indexer.model import AFTER_ALL, PullRequest
from indexer.stores.protocol import History

_DEPTH = 200  # the fewest rows that are retrieved from all members together
_CHANCE = 3  # so many items may share a rare word
_NUMBERED = [FIELD["references"], FIELD["period"]]  # #12 is something else in each repository


def pooled(histories: Sequence[History], number: int = 0, before: int = AFTER_ALL) -> Sequence[History]:
    """Return the histories as one query should see them. `number` and `before` are its own in the first."""
    if len(histories) < 2:
        return histories
    pool = _Pool(histories, number, before)
    return [_Member(pool, place) for place in range(len(histories))]


class _Pool:
    def __init__(self, members: Sequence[History], number: int, before: int) -> None:
        self.members, self._number, self._before = members, number, before
        self.size = sum(member.size for member in members)
        self.frequencies = cache(self._count)
        self._best: tuple[Bags, Floats, Ints] | None = None

    def norms(self, bags: Bags) -> Floats:
        keys, places = np.unique(bags.keys, return_inverse=True)
        return inverse_norms(bags, self._count(keys.astype(np.int64).tobytes())[places], self.size)

    def best(
        self, query: Vector, limit: int, retrieve: Callable[[History, int, int], Bags]
    ) -> tuple[Bags, Floats, Ints]:
        """Return the best rows, their norms and their members' places. Only the first call searches."""
        if not self._best:
            depth, (home, *others) = max(limit, _DEPTH), self.members
            each = [retrieve(home, depth, self._before)]
            each += [retrieve(other, depth, AFTER_ALL) for other in others]
            bags, places = join(each), np.arange(len(each)).repeat(list(map(len, each)))
            # True norms take a look-up in every member, so the first cut is made with no idf in them.
            rough = cosines(query, bags, inverse_norms(bags, np.zeros(1, int), 0)).sum(axis=1)
            rows = np.argsort(-rough, kind="stable")[: 2 * depth]
            rows = rows[(places[rows] > 0) | (bags.numbers[rows] != self._number)]
            norms = self.norms(bags := bags.take(rows))
            order = np.argsort(-cosines(query, bags, norms).sum(axis=1), kind="stable")
            self._best = bags.take(order), norms[order], places[rows][order]
        best, norms, homes = self._best
        return best.take(np.arange(len(best))[:limit]), norms[:limit], homes[:limit]

    def _count(self, packed: bytes) -> Ints:
        keys = np.frombuffer(packed, np.int64)
        home, *others = (member.frequencies(keys) for member in self.members)
        # A word that is common at home, as a template's are, stays common however much else is searched.
        as_at_home = (home - _CHANCE) * self.size // max(self.members[0].size, 1)
        return np.maximum(sum(others, home), as_at_home * (field_of(keys) >= len(TEXT_FIELDS)))


class _Member(History):
    """A member shares its history's snapshot, and searches through the pool.

    Among its candidates, those of other members have the number -1. They are only rivals.
    """

    def __init__(self, pool: _Pool, place: int) -> None:
        self._pool, self._place, self._own = pool, place, pool.members[place]
        super().__init__(self._own.store, self._own.repo, self._own.kind, self._own.snapshot)
        self.frequencies, self.rows = self._frequencies, self._rows
        self.candidates, self.nearest_text = self._candidates, self._nearest_text

    @property
    def size(self) -> int:
        return self._pool.size

    @cached_property
    def counterpart(self) -> History | None:
        return self._own.counterpart

    def _frequencies(self, keys: Ints) -> Ints:
        everywhere = self._pool.frequencies(keys.astype(np.int64).tobytes())
        return np.where(np.isin(field_of(keys), _NUMBERED), self._own.frequencies(keys), everywhere)

    def _rows(self, numbers: Sequence[int]) -> tuple[Bags, Floats]:
        bags, _ = self._own.rows(numbers)
        return bags, self._pool.norms(bags)

    def _candidates(self, query: Vector, limit: int, before: int) -> tuple[Bags, Floats]:
        text = _part(query, ~np.isin(field_of(query.keys), _NUMBERED))
        bags, norms, places = self._pool.best(text, limit, lambda one, *rest: one.candidates(text, *rest)[0])
        numbers = np.where(places == self._place, bags.numbers, -1)
        bags = Bags(numbers, bags.times, bags.offsets, bags.keys, bags.counts)
        # The query's own repository keeps all its candidates, and another those that share a reference.
        wanted = _part(query, field_of(query.keys) == FIELD["references"]) if self._place else query
        more, _ = self._own.candidates(wanted, limit, before)
        if not len(rows := np.isin(more.numbers, numbers, invert=True).nonzero()[0]):
            return bags, norms
        return join([bags, more := more.take(rows)]), np.concatenate([norms, self._pool.norms(more)])

    def _nearest_text(self, pull: PullRequest, query: Vector, limit: int, before: int) -> tuple[Ints, Floats]:
        bags, norms, places = self._pool.best(
            query, limit, lambda one, *rest: one.rows(one.nearest_text(pull, query, *rest)[0].tolist())[0]
        )
        own = places == self._place
        return bags.numbers[own], cosines(query, bags, norms)[own, : len(TEXT_FIELDS)]


def _part(query: Vector, kept: NDArray[np.bool_]) -> Vector:
    return Vector(query.keys[kept], query.frequencies[kept], query.weights[kept])
