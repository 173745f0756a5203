"""What a query shares with some bags."""

import numpy as np
import pytest

from indexer.analysis.bags import HASH_BITS, Bags, offsets_of
from indexer.analysis.fields import FIELDS
from indexer.analysis.tfidf import Overlap, Vector


@pytest.mark.parametrize("size", [0, 1, 255, 256, 700])
def test_an_overlap_tells_apart_keys_that_agree_in_their_low_bits(size):
    random = np.random.default_rng(size)
    fields, high, low = np.indices((len(FIELDS), 4, 20)).reshape(3, -1)
    pool = fields << HASH_BITS | high << 16 | low
    query, *rows = (np.sort(random.choice(pool, n, replace=False)) for n in (size, 300, 0, 1, 900))
    keys, offsets = np.concatenate(rows), offsets_of([len(row) for row in rows])
    bags = Bags(np.arange(4), np.zeros((4, 2)), offsets, keys, np.ones(len(keys), np.uint8))

    shared = Overlap(Vector(query, np.ones(size), np.ones(size)), bags)

    expected = [(at, key) for at, row in enumerate(rows) for key in np.intersect1d(row, query)]
    assert list(zip(shared.rows, query[shared.terms], strict=True)) == expected
    counts = np.zeros((len(rows), len(FIELDS)))
    for at, key in expected:
        counts[at, key >> HASH_BITS] += 1
    assert (shared.by_field(shared.tf) == counts).all()
