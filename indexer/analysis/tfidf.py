"""Computes TF-IDF cosines for every store and method."""

import numpy as np
from msgspec import Struct

from indexer.analysis.bags import Bags, Floats, Ints, field_of, run_bounds
from indexer.analysis.fields import FIELDS

_DAMPED = np.array([field.damped for field in FIELDS])


class Vector(Struct, frozen=True):
    """Holds a query. Its cosine with a row's field sums `weight * tf * inverse norm` over its keys."""

    keys: Ints  # ascending
    frequencies: Ints
    weights: Floats


def idf(frequencies: Ints, size: int) -> Floats:
    return np.log((1 + size) / (1.0 + frequencies)) + 1


def tf(counts: Ints, fields: Ints | int) -> Floats:
    return np.where(_DAMPED[fields], damped_tf(counts), counts.astype(np.float64))


def damped_tf(counts: Ints) -> Floats:
    values: Floats = np.log(counts, dtype=np.float32)
    values += 1
    return values


def inverse(squares: Floats) -> Floats:
    """Return one over the root of each sum of squares, or 0 for an empty field."""
    return np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)


def inverse_norms(bags: Bags, frequencies: Ints, size: int) -> Floats:
    """Return inverse norms by row and field, given how many of `size` documents hold each key."""
    fields = field_of(bags.keys)
    squares = (tf(bags.counts, fields) * idf(frequencies, size)) ** 2
    sums = np.bincount(bags.rows() * len(FIELDS) + fields, squares, len(bags) * len(FIELDS))
    return inverse(sums.reshape(-1, len(FIELDS)).astype(np.float64, copy=False))


def query_vector(keys: Ints, counts: Ints, frequencies: Ints, size: int) -> Vector:
    """Weigh the terms of a query, dropping those that no indexed pull request holds."""
    known = frequencies > 0
    keys, counts, frequencies = keys[known], counts[known], frequencies[known]
    fields, rarity = field_of(keys), idf(frequencies, size)
    values = tf(counts, fields) * rarity
    norms = np.sqrt(np.bincount(fields, values**2))
    return Vector(keys, frequencies, values / norms[fields] * rarity)


class Overlap:
    """For each key that a query shares with a row, this lists the row, the query's term and the row's tf."""

    def __init__(self, query: Vector, bags: Bags) -> None:
        entries, self.terms = _look_up(query.keys, bags.keys)
        bounds = entries.searchsorted(bags.offsets)
        self.rows = np.arange(len(bags)).repeat(bounds[1:] - bounds[:-1])
        fields = field_of(query.keys).take(self.terms)
        self.tf = tf(bags.counts.take(entries), fields)
        cells = self.rows * len(FIELDS) + fields
        self._starts = run_bounds(cells)[:-1]
        self._cells, self._shape = cells.take(self._starts), (len(bags), len(FIELDS))

    def by_field(self, values: Floats, combine: np.ufunc = np.add) -> Floats:
        """Combine a value for each shared key into an array of [row, field]."""
        combined = np.zeros(self._shape)
        combined.put(self._cells, combine.reduceat(values, self._starts))
        return combined


def cosines(query: Vector, bags: Bags, inverse_norms: Floats) -> Floats:
    """Return the cosines with the query, by row and field."""
    shared = Overlap(query, bags)
    return shared.by_field(query.weights.take(shared.terms) * shared.tf) * inverse_norms


def _look_up(ascending: Ints, keys: Ints) -> tuple[Ints, Ints]:
    """Return the places of the keys that are among some ascending ones, and their places in those."""
    # A table settles nearly all of them, far faster than a binary search.
    table, own = np.zeros(1 << 16, np.min_scalar_type(len(ascending))), _slots(ascending)
    table[own] = np.arange(1, len(ascending) + 1)
    guesses = table.take(_slots(keys))
    entries = (guesses > 0).nonzero()[0]
    keys, places = keys.take(entries), guesses.take(entries).astype(np.intp) - 1
    wrong = (ascending.take(places) != keys).nonzero()[0]
    places[wrong] = ascending.searchsorted(keys[wrong])
    found = ascending.take(places, mode="clip") == keys
    return entries[found], places[found]


def _slots(keys: Ints) -> Ints:
    """Return 16 bits of each key. They depend on its field, since many fields hold the same terms."""
    quarters = keys.view(np.uint16)
    slots: Ints = quarters[::4] ^ quarters[3::4]
    return slots
