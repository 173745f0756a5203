"""Retrieves the candidates of a query, and measures what it shares with each."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from indexer.analysis.bags import Bags, Floats, Ints, field_of, join, times_of
from indexer.analysis.fields import FIELD
from indexer.analysis.tfidf import Overlap, cosines, idf
from indexer.model import PullRequest
from indexer.ranking.query import Query

# What both sides of a pair have. The model has weights for each.
LEVELS = ("text", "files", "diff")

# Stand-ins for work that is not yet submitted, which is near to nothing in particular.
_USUAL_DISTANCE = 300
USUAL_DAYS = 30
_FEWEST = 7  # among fewer pull requests, even a common word is held by only two
DAY = 86_400


class Evidence:
    """Evidence holds arrays of [candidate] or [candidate, field].

    Attributes:
        wanted: The numbers that are candidates however unlike they are: those in `also`, and those cited.
        rows: With `terms`, the candidate and the place in the query's vector of each key that they share.
        mass: How many rare terms they share, a commoner one counting for less.
    """

    def __init__(self, query: Query, limit: int, before: int, also: Collection[int] = ()) -> None:
        self.wanted = {*also, *query.citations}
        bags, norms = _candidates(query, limit, before, self.wanted)
        vector, size = query.direct, query.history.size + 1
        self.query, self.numbers, self.has = query, bags.numbers, norms > 0

        self.bags, self.norms = bags, norms
        self._shared = shared = Overlap(vector, bags)
        self.rows, self.terms = shared.rows, shared.terms
        self.cosines = np.minimum(shared.by_field(vector.weights.take(self.terms) * shared.tf) * norms, 1)
        self.same_author = np.ceil(self.cosine("author"))

        # 1 for a term that only the two of them hold, in any history but a tiny one.
        self.idf = idf(vector.frequencies, size)
        rarest = idf(np.array(2), max(size, _FEWEST) if query.history.kind == "pull" else size)
        rarity = np.minimum(self.idf / rarest, 1)
        self.mass = shared.by_field((rarity**3).take(self.terms))
        self.rarest = shared.by_field(rarity.take(self.terms), np.maximum)

        their_diff = self.has[:, FIELD["location"]]
        own_level = 2 if query.parts.get("places") else 1 if query.parts.get("paths") else 0
        self.levels = np.minimum(np.where(their_diff, 2, self.has[:, FIELD["files"]]), own_level)
        self.distance, self.days_apart, self.days_ended = _timing(query, bags)

    @cached_property
    def crossed(self) -> Floats:
        """These are the cosines with `Query.crossed`, which only a diff can match."""
        if not self.has[:, FIELD["location"]].any():
            return np.zeros_like(self.mass)
        return cosines(self.query.crossed, self.bags, self.norms)

    @cached_property
    def shares(self) -> tuple[Floats, Floats]:
        """These say how much of each field's weight the shared terms make up, on our side and on theirs."""
        shared = self._shared
        ours = shared.by_field(((self.query.direct.weights / self.idf) ** 2).take(self.terms))
        theirs = shared.by_field((shared.tf * self.idf.take(self.terms)) ** 2) * self.norms**2
        return ours, np.minimum(theirs, 1)

    def holds(self, row: int | None, keys: Ints) -> list[bool]:
        """Return whether a candidate, or with no row the query, holds each key."""
        offsets = self.bags.offsets
        own = self.query.direct.keys if row is None else self.bags.keys[offsets[row] : offsets[row + 1]]
        held: list[bool] = (own.searchsorted(keys, "right") > own.searchsorted(keys)).tolist()
        return held

    def cosine(self, field: str) -> Floats:
        return self.cosines[:, FIELD[field]]

    def entries(self, field: str) -> tuple[Ints, Ints]:
        """Return the row and the key of each term that a candidate has in one field."""
        places = (field_of(self.bags.keys) == FIELD[field]).nonzero()[0]
        return self.bags.offsets.searchsorted(places, "right") - 1, self.bags.keys[places]


def has_place(query: PullRequest) -> bool:
    """Say whether a query has a place in time: a number here, or a date in another repository."""
    return bool(query.number or (query.state and query.created_at))


def _candidates(query: Query, limit: int, before: int, wanted: set[int]) -> tuple[Bags, Floats]:
    bags, norms = query.history.candidates(query.for_retrieval(), limit + 1, before)
    if absent := {number for number in wanted if number < before}.difference(bags.numbers.tolist()):
        more, more_norms = query.history.rows(sorted(absent))
        return join([bags, more]), np.concatenate([norms, more_norms])
    return bags, norms


def _timing(query: Query, bags: Bags) -> tuple[Floats, Floats, Floats]:
    """Return the numbers and the days between the two, and how long the first had been closed, if it had."""
    opened, closed = bags.times.T
    own_opened, own_closed = times_of(query.pull)
    if not has_place(query.pull):
        usual, had_ended = np.ones(len(bags)), closed < (own_opened if query.pull.created_at else np.inf)
        return usual * _USUAL_DISTANCE, usual * USUAL_DAYS, had_ended * float(USUAL_DAYS)
    ahead = query.pull.number - bags.numbers
    if not query.pull.number or bags.numbers.min(initial=0) < 0:  # between repositories, only dates tell
        by_date = np.nan_to_num((own_opened - opened) / DAY, nan=USUAL_DAYS) * _USUAL_DISTANCE / USUAL_DAYS
        ahead = np.where(query.pull.number * bags.numbers > 0, ahead, by_date)
    distance = np.abs(ahead).astype(float)
    apart = np.abs(own_opened - opened) / DAY
    ended = np.where(ahead > 0, own_opened - closed, opened - own_closed) / DAY
    apart = np.where(np.isnan(apart), distance * (USUAL_DAYS / _USUAL_DISTANCE), apart)
    return distance, apart, np.fmax(ended, 0)
