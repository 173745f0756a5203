"""Converts a pull request and its term counts to the fields of a document, and back."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from string import ascii_letters, digits

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from indexer.analysis.bags import HASH_BITS, Bags, Floats, Ints, field_of, offsets_of, run_bounds
from indexer.analysis.definition import read_mapping
from indexer.analysis.fields import FIELDS, TEXT_FIELDS
from indexer.analysis.tfidf import idf, tf
from indexer.model import Record
from indexer.stores.codec import decode_record, encode_record
from indexer.stores.elastic.transport import Json

# `text_bag` is a header and then the entries of TEXT_FIELDS; `other_bag` holds the rest. An entry is a key
# with its count in the top byte, and repeats when the count is larger. These searches skip the stored fields.
TEXT_BAG: Json = {"stored_fields": "_none_", "docvalue_fields": ["text_bag"]}
ROW = TEXT_BAG | {"docvalue_fields": ["text_bag", "other_bag"]}
_HEADER = np.dtype(
    [("number", "<i8"), ("times", "<f8", 2), ("generation", "<i8"), ("norms", "<f4", len(FIELDS))]
)
_COUNT_SHIFT = 56
_MOST = 127
FIRST_OTHER_KEY = len(TEXT_FIELDS) << HASH_BITS

_TOKEN_FIELDS = read_mapping("index")["pulls"]["mappings"]["properties"]["tokens"]["properties"]
SEARCHED = np.array([field.name in _TOKEN_FIELDS for field in FIELDS])
_LETTERS = np.frombuffer(f"{ascii_letters}{digits}-+".encode(), np.uint8)
_TOKEN_WIDTH = 7  # with its space. Two keys seldom share a token, and then only add a poor candidate.
# A field whose terms average less than this share of the highest idf scores as though they reached it.
_LEAST_IDF = 0.4


def record_fields(pull: Record) -> Json:
    """Return the user's data. Every format must keep `record`, `diff`, `open` and `has_diff` readable."""
    return {
        # As a string it comes back exactly as it went in: filtering `_source` drops empty lists.
        "record": encode_record(pull).decode(),
        "diff": pull.diff,
        "number": pull.number,
        "open": pull.is_open if pull.state else [True, False],  # an unknown state may be either
        "has_diff": pull.diff is not None,
    }


def read_record(document: Json, *, diff: bool = True) -> Record:
    source, number = document["_source"], int(document["_id"].rpartition("/")[2])
    return decode_record(source["record"], source.get("diff") if diff else None, number)


def digests(bags: Bags) -> list[int]:
    """Name each row's set of keys, with a number that is small enough for the engine to sum exactly."""
    spans = zip(bags.numbers.tolist(), pairwise(bags.offsets.tolist()), strict=True)
    return [xxh3_64_intdigest(bags.keys[start:end].tobytes(), seed=n) >> 33 for n, (start, end) in spans]


def term_fields(repo: str, bags: Bags, inverse_norms: Floats, size: int, generation: int) -> Iterator[Json]:
    """Yield the derived fields of each row's document, under the frequencies of one size and generation."""
    headers = np.empty(len(bags), _HEADER)
    headers["number"], headers["times"] = bags.numbers, bags.times
    headers["generation"], headers["norms"] = generation, inverse_norms
    entries, places = _entries(bags)
    text_keys = (bags.keys < FIRST_OTHER_KEY).nonzero()[0]
    middles = bags.offsets[:-1] + np.diff(text_keys.searchsorted(bags.offsets))
    starts, text_ends = (8 * places[bags.offsets]).tolist(), (8 * places[middles]).tolist()
    text_norms = inverse_norms[:, : len(TEXT_FIELDS)].tolist()
    derived = zip(digests(bags), _token_fields(repo, bags, inverse_norms, size), strict=True)
    for row, (digest, tokens) in enumerate(derived):
        yield {
            "digest": digest,
            "checksum": digest,  # which a `_reindex` drops along with the terms
            "tokens": tokens,
            "inverse_norm": dict(zip(TEXT_FIELDS, text_norms[row], strict=True)),
            "text_bag": headers[row : row + 1].tobytes() + entries[starts[row] : text_ends[row]],
            "other_bag": entries[text_ends[row] : starts[row + 1]] or None,
        }


def _entries(bags: Bags) -> tuple[bytes, Ints]:
    """Pack the keys with their counts, and return the bytes and where the entries of each key start."""
    counts = bags.counts.astype(np.int64)
    copies = (counts + _MOST - 1) // _MOST
    places = offsets_of(copies)
    shares = np.full(places[-1], _MOST)
    shares[places[:-1]] = counts - (copies - 1) * _MOST
    return (bags.keys.repeat(copies) | shares << _COUNT_SHIFT).astype("<i8", copy=False).tobytes(), places


def read_bags(found: Sequence[Json]) -> tuple[Bags, Floats, Ints]:
    """Return the rows, inverse norms and generations of hits from a search with TEXT_BAG or ROW."""
    blobs = list(map(bytes.__add__, binaries(found, "text_bag"), binaries(found, "other_bag")))
    headers = np.frombuffer(b"".join([blob[: _HEADER.itemsize] for blob in blobs]), _HEADER)
    entries = np.frombuffer(b"".join([blob[_HEADER.itemsize :] for blob in blobs]), "<i8")
    offsets = offsets_of(np.array([(len(blob) - _HEADER.itemsize) // 8 for blob in blobs], np.int64))
    keys, counts = entries & (1 << _COUNT_SHIFT) - 1, entries >> _COUNT_SHIFT
    if counts.max(initial=0) == _MOST:
        bounds = np.ones(len(keys) + 1, bool)
        bounds[1:-1], bounds[offsets] = keys[1:] != keys[:-1], True
        starts = bounds.nonzero()[0]
        keys, counts = keys[starts[:-1]], np.add.reduceat(counts, starts[:-1])
        offsets = starts.searchsorted(offsets)
    bags = Bags(headers["number"].copy(), headers["times"].copy(), offsets, keys, counts)
    return bags, headers["norms"].astype(np.float64), headers["generation"]


def binaries(found: Iterable[Json], field: str) -> list[bytes]:
    texts = [hit["fields"].get(field, ("",))[0] for hit in found]  # some servers leave the padding off
    return msgspec.convert([text + "=" * (-len(text) % 4) for text in texts], list[bytes])


def spell(repo: str, keys: Ints, copies: Ints | int = 1) -> str:
    """Write keys as tokens of a repository's own, so that a search never walks another's postings."""
    bits = keys ^ xxh3_64_intdigest(repo.encode()) >> 1
    letters = _LETTERS.take(bits[:, None] >> 6 * np.arange(_TOKEN_WIDTH) & 63)
    letters[:, -1] = ord(" ")
    return letters.repeat(copies, axis=0).tobytes().decode()


def _token_fields(repo: str, bags: Bags, inverse_norms: Floats, size: int) -> list[Json]:
    """Return each row's searched fields, as texts in which the root of a token's share is its weight.

    A token comes tf squared times, and padding makes the length proportional to the squared norm. The engine
    indexes that far faster than rank features, and rounding costs a few percent of a score.
    """
    places = SEARCHED.take(field_of(bags.keys)).nonzero()[0]
    fields = field_of(keys := bags.keys[places])
    bounds = run_bounds(cells := bags.rows()[places] * len(FIELDS) + fields)
    cells = cells[bounds[:-1]]
    lengths = (inverse_norms.take(cells) * _LEAST_IDF * idf(np.array(1), size)) ** -2
    squares = tf(bags.counts[places], fields) ** 2
    least = np.minimum.reduceat(squares, bounds[:-1])  # only shares count, so its tokens need come but once
    lengths *= (scales := np.ceil(16 * least / lengths) / least)  # a short one would round too coarsely
    lengths += (lengths - 32).clip(0) * 0.045  # half a step, since the engine rounds a long one down
    copies = (squares * scales.repeat(np.diff(bounds))).round().astype(int)
    text, ends = spell(repo, keys, copies), offsets_of(copies)[bounds]
    padding = (lengths.round() - np.diff(ends)).astype(int).tolist()
    rows: list[Json] = [{} for _ in range(len(bags))]
    spans = pairwise((ends * _TOKEN_WIDTH).tolist())
    for cell, (start, end), more in zip(cells.tolist(), spans, padding, strict=True):
        rows[cell // len(FIELDS)][FIELDS[cell % len(FIELDS)].name] = text[start:end] + "_ " * more
    return rows
