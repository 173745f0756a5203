"""A row of term counts and norms, packed into the binary fields of its document."""

from binascii import a2b_base64
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from indexer.analysis.bags import Bags, Floats, Ints, offsets_of, run_bounds
from indexer.analysis.fields import FIELDS, TEXT_FIELDS
from indexer.stores.elastic.documents import PAGE, Documents, Json, hits
from indexer.stores.elastic.features import FIRST_FEATURE, feature_objects

# `text_bag` is a header and then the entries of TEXT_FIELDS; `other_bag` holds the rest. An entry is a key
# with its count in the top byte, and repeats when the count is larger than that.
TEXT_BAG = ("text_bag",)
WHOLE_BAG = ("text_bag", "other_bag")
_HEADER = np.dtype([("number", "<i8"), ("times", "<f8", 2), ("inverse_norms", "<f8", len(FIELDS))])
_COUNT_SHIFT = 56
_MOST = 127


def digest(number: int, keys: Ints) -> int:
    """Names a row's set of keys. Never 0, and small enough for the engine to sum millions exactly."""
    return xxh3_64_intdigest(keys.astype("<i8", copy=False).data, seed=number) % (2**31 - 1) + 1


def digests(bags: Bags) -> Ints:
    spans = zip(bags.numbers.tolist(), pairwise(bags.offsets.tolist()), strict=True)
    return np.array([digest(number, bags.keys[start:end]) for number, (start, end) in spans], np.int64)


def encode(repo: str, bags: Bags, inverse_norms: Floats) -> Iterator[Json]:
    """The derived fields of each row's document."""
    headers = np.empty(len(bags), _HEADER)
    headers["number"], headers["times"], headers["inverse_norms"] = bags.numbers, bags.times, inverse_norms
    entries, places = _entries(bags)
    middles = bags.offsets[:-1] + np.diff((bags.keys < FIRST_FEATURE).nonzero()[0].searchsorted(bags.offsets))
    starts, text_ends = (8 * places[bags.offsets]).tolist(), (8 * places[middles]).tolist()
    text_norms = inverse_norms[:, : len(TEXT_FIELDS)].tolist()
    for row, features in enumerate(feature_objects(repo, bags, inverse_norms)):
        yield {
            "keys": features,
            "inverse_norm": dict(zip(TEXT_FIELDS, text_norms[row], strict=True)),
            "text_bag": headers[row : row + 1].tobytes() + entries[starts[row] : text_ends[row]],
            "other_bag": entries[text_ends[row] : starts[row + 1]] or None,
        }


def _entries(bags: Bags) -> tuple[bytes, Ints]:
    """All the entries, and where those of each key start."""
    counts = bags.counts.astype(np.int64)
    copies = (counts + _MOST - 1) // _MOST
    places = offsets_of(copies)
    shares = np.full(places[-1], _MOST)
    shares[places[:-1]] = counts - (copies - 1) * _MOST
    return (bags.keys.repeat(copies) | shares << _COUNT_SHIFT).astype("<i8", copy=False).tobytes(), places


def decode(found: Sequence[Json], parts: Sequence[str]) -> tuple[Bags, Floats]:
    """From hits that carry the doc values of `parts`."""
    # Some servers leave the padding off.
    blobs = [b"".join([a2b_base64(hit["fields"].get(p, ("",))[0] + "==") for p in parts]) for hit in found]
    headers = np.frombuffer(b"".join([blob[: _HEADER.itemsize] for blob in blobs]), _HEADER)
    entries = np.frombuffer(b"".join([blob[_HEADER.itemsize :] for blob in blobs]), "<i8")
    offsets = offsets_of(np.array([(len(blob) - _HEADER.itemsize) // 8 for blob in blobs], np.int64))
    keys, counts = entries & (1 << _COUNT_SHIFT) - 1, entries >> _COUNT_SHIFT
    if counts.max(initial=0) == _MOST:
        starts = np.union1d(run_bounds(keys), offsets)
        keys, counts = keys[starts[:-1]], np.add.reduceat(counts, starts[:-1])
        offsets = starts.searchsorted(offsets)
    numbers, times, inverse_norms = (headers[name].copy() for name in ("number", "times", "inverse_norms"))
    return Bags(numbers, times, offsets, keys, counts), inverse_norms


def asking_for(parts: Sequence[str]) -> Json:
    """The part of a search that fetches rows, and leaves the slower stored fields unread."""
    return {"stored_fields": "_none_", "docvalue_fields": parts}


def fetch(documents: Documents, numbers: Sequence[int]) -> tuple[Bags, Floats]:
    found: list[Json] = []
    for start in range(0, len(numbers), PAGE):
        some = [int(number) for number in numbers[start : start + PAGE]]
        query = documents.where({"term": {"kind": "pull"}}, {"terms": {"number": some}})
        found += hits(documents.search({"query": query, "size": len(some), **asking_for(WHOLE_BAG)}))
    return decode(found, WHOLE_BAG)
