"""Computes TF-IDF cosines for every store and method."""

from dataclasses import dataclass

import numpy as np

from indexer.analysis.bags import Bags, Floats, Ints, field_of
from indexer.analysis.fields import FIELDS

_DAMPED = np.array([field.damped for field in FIELDS])


@dataclass(frozen=True)
class Vector:
    """Holds a query. Its cosine with a row's field sums `weight * tf * inverse norm` over its keys."""

    keys: Ints  # ascending
    frequencies: Ints
    weights: Floats


def idf(frequencies: Ints, size: int) -> Floats:
    return np.log((1 + size) / (1.0 + frequencies)) + 1


def tf(counts: Ints, fields: Ints | int) -> Floats:
    return np.where(_DAMPED[fields], damped_tf(counts), counts.astype(np.float64))


def damped_tf(counts: Ints) -> Floats:
    values: Floats = 1 + np.log(counts.astype(np.float32))
    return values


def inverse(squares: Floats) -> Floats:
    """Return one over the root of each sum of squares, or 0 for an empty field."""
    return np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)


def inverse_norms(bags: Bags, frequencies: Ints, size: int) -> Floats:
    """Return inverse norms by row and field, given how many of `size` documents hold each key."""
    fields = field_of(bags.keys)
    return inverse(
        field_sums(len(bags), bags.rows(), fields, (tf(bags.counts, fields) * idf(frequencies, size)) ** 2)
    )


def query_vector(keys: Ints, counts: Ints, frequencies: Ints, size: int) -> Vector:
    """Weigh the terms of a query, dropping those that no indexed pull request holds."""
    known = frequencies > 0
    keys, counts, frequencies = keys[known], counts[known], frequencies[known]
    fields, rarity = field_of(keys), idf(frequencies, size)
    values = tf(counts, fields) * rarity
    norms = np.sqrt(np.bincount(fields, values**2))
    return Vector(keys, frequencies, values / norms[fields] * rarity)


def shared_terms(query: Vector, bags: Bags) -> tuple[Ints, Ints, Ints]:
    """Return the row, the place in the query and the row's count of each key that the two share."""
    # A table of low bits discards most keys faster than a binary search can.
    table = np.zeros(1 << 16, bool)
    table[query.keys & 0xFFFF] = True
    entries = table.take(bags.keys & 0xFFFF).nonzero()[0]
    keys = bags.keys[entries]
    terms = query.keys.searchsorted(keys)
    found = query.keys.take(terms, mode="clip") == keys
    entries = entries[found]
    rows = np.arange(len(bags)).repeat(np.diff(entries.searchsorted(bags.offsets)))
    return rows, terms[found], bags.counts[entries]


def cosines(query: Vector, bags: Bags, inverse_norms: Floats) -> Floats:
    """Return the cosines with the query, by row and field."""
    rows, terms, counts = shared_terms(query, bags)
    fields = field_of(query.keys)[terms]
    return field_sums(len(bags), rows, fields, query.weights[terms] * tf(counts, fields)) * inverse_norms


def field_sums(size: int, rows: Ints, fields: Ints, values: Floats) -> Floats:
    sums = np.bincount(rows * len(FIELDS) + fields, values, size * len(FIELDS))
    return sums.reshape(size, len(FIELDS)).astype(np.float64, copy=False)
