"""Counts the terms of many pull requests into arrays. A term travels as a key: its field, then its hash."""

import json
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from indexer.analysis.analyzer import token_terms, tokenize
from indexer.analysis.definition import ANALYZER
from indexer.analysis.fields import FIELDS, REVISION, TEXT_FIELDS, TOKENIZED, Field
from indexer.analysis.parts import IDENTIFIER, Parts, all_parts
from indexer.analysis.stems import save_stems
from indexer.model import PullRequest

T = TypeVar("T")
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]

# Stores keep it beside what they derive, and rebuild when it differs.
FINGERPRINT = xxh3_64_hexdigest(json.dumps([REVISION, ANALYZER, [field.name for field in FIELDS]]).encode())

HASH_BITS = 51
_SPARE_BITS = 64 - HASH_BITS
_KEY_BITS = HASH_BITS + 5
_ROWS_PER_SORT = 2 ** (63 - _KEY_BITS)  # a row's position shares one integer with each of its keys
_MAX_CACHED = 400_000
_MAX_CACHED_LENGTH = 200


class Bags(Struct, frozen=True):
    """Row i holds `keys[offsets[i]:offsets[i + 1]]`, ascending, with their `counts`."""

    numbers: Ints
    times: Floats  # when each was opened and closed, in epoch seconds or NaN
    offsets: Ints
    keys: Ints
    counts: Ints

    def __len__(self) -> int:
        return len(self.numbers)

    def rows(self) -> Ints:
        """Return the row of each key."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.offsets))

    def take(self, rows: Ints) -> "Bags":
        starts, ends = self.offsets[rows], self.offsets[rows + 1]
        keys, counts = gather(starts, ends, self.keys, self.counts)
        return Bags(self.numbers[rows], self.times[rows], offsets_of(ends - starts), keys, counts)


def join(pieces: Sequence[Bags]) -> Bags:
    if len(pieces) == 1:
        return pieces[0]
    return Bags(
        np.concatenate([piece.numbers for piece in pieces]),
        np.concatenate([piece.times for piece in pieces]),
        offsets_of(np.concatenate([np.diff(piece.offsets) for piece in pieces])),
        np.concatenate([piece.keys for piece in pieces]),
        np.concatenate([piece.counts for piece in pieces]),
    )


def gather(starts: Ints, ends: Ints, *arrays: Ints) -> list[Ints]:
    """Return the same slices of each array, joined end to end."""
    slices = list(map(slice, starts.tolist(), ends.tolist()))
    # A memoryview is sliced and joined at half the cost of an array.
    return [np.frombuffer(bytearray().join(map(one.data.__getitem__, slices)), one.dtype) for one in arrays]


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def term_key(field: int, term: str) -> int:
    return field << HASH_BITS | xxh3_64_intdigest(term.encode()) >> _SPARE_BITS


def term_keys(field: int, terms: Iterable[str]) -> "array[int]":
    return array("q", _packed_keys([(field << HASH_BITS, iter)], terms))


def _packed_keys(reads: Iterable[tuple[int, Callable[[T], Iterable[str]]]], value: T) -> bytes:
    """Return the key of each term that each function reads. A call of `term_key` would double the time."""
    keys = [
        tag | xxh3_64_intdigest(term.encode()) >> _SPARE_BITS for tag, read in reads for term in read(value)
    ]
    return array("Q", keys).tobytes()


def field_of(keys: Ints) -> Ints:
    return keys >> HASH_BITS


def term_range(keys: Ints, field: int) -> slice:
    """Return where one field's keys lie among ascending keys."""
    return slice(*keys.searchsorted((field << HASH_BITS, field + 1 << HASH_BITS)).tolist())


def count_terms(pulls: Sequence[PullRequest]) -> Bags:
    """Return a bag for each pull request, and save its stems so that a query about it needs no stemmer."""
    starts = range(0, len(pulls) or 1, _ROWS_PER_SORT)
    bags = join([_count(pulls[start : start + _ROWS_PER_SORT]) for start in starts])
    save_stems()
    return bags


def count_parts(parts: Parts, *, text_only: bool = False, more: bytes = b"") -> tuple[Ints, Ints]:
    """Return the ascending keys of one bag, in every field or just in TEXT_FIELDS, and their counts."""
    packed = _pack(parts, _TEXT_KEYS if text_only else _ALL_KEYS) + more
    return _unique_counts(np.frombuffer(bytearray(packed), np.int64))


def _count(pulls: Sequence[PullRequest]) -> Bags:
    packed = [_pack(all_parts(pull), _ALL_KEYS) for pull in pulls]
    tags = np.arange(len(pulls)) << _KEY_BITS
    lengths = [len(keys) // 8 for keys in packed]
    tagged, counts = _unique_counts(np.frombuffer(b"".join(packed), np.int64) | tags.repeat(lengths))
    return Bags(
        np.array([pull.number for pull in pulls], np.int64),
        np.array([times_of(pull) for pull in pulls]).reshape(-1, 2),
        np.append(tagged.searchsorted(tags), len(tagged)),
        tagged & (1 << _KEY_BITS) - 1,
        counts.astype(np.min_scalar_type(counts.max(initial=0))),
    )


def _unique_counts(keys: Ints) -> tuple[Ints, Ints]:
    keys.sort()
    bounds = run_bounds(keys)
    return keys[bounds[:-1]], bounds[1:] - bounds[:-1]


def run_bounds(ordered: Ints) -> Ints:
    """Return where each run of equal values starts, and where the last one ends."""
    changes = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:-1])
    return changes.nonzero()[0]


def times_of(pull: PullRequest) -> tuple[float, float]:
    opened, closed = pull.created_at, pull.closed_at or pull.merged_at
    return opened.timestamp() if opened else np.nan, closed.timestamp() if closed else np.nan


def _pack(parts: Parts, readers: Mapping[str, "_PartReader"]) -> bytes:
    return b"".join([readers[part].keys_of(pieces) for part, pieces in parts.items() if pieces])


class _PartReader(dict[str, bytes]):
    """Remembers the packed keys that each piece of a part gives in all fields: most pieces come again."""

    def __init__(self, part: str, fields: Sequence[Field]) -> None:
        reads = [(at << HASH_BITS, one.reads[part]) for at, one in enumerate(fields) if part in one.reads]
        self._verbatim = [(tag, iter) for tag, read in reads if read is None]
        self._reads = [(tag, read) for tag, read in reads if read]
        self._tokenized = part in TOKENIZED

    def keys_of(self, pieces: Sequence[str]) -> bytes:
        if len(self) > _MAX_CACHED:
            self.clear()
        packed = b"".join(map(self.__getitem__, pieces)) if self._reads else b""
        return packed + _packed_keys(self._verbatim, pieces) if self._verbatim else packed

    def __missing__(self, piece: str) -> bytes:
        if self._tokenized and (tokens := tokenize(piece)) != [piece]:
            keys = b"".join([self.get(token) or self._read(token) for token in tokens])
            if len(piece) <= _MAX_CACHED_LENGTH:
                self[piece] = keys
            return keys
        return self._read(piece)

    def _read(self, piece: str) -> bytes:
        if "://" in piece:  # no field splits a URL, but the reasons of a match do, and need the stems saved
            for name in IDENTIFIER.findall(piece):
                token_terms(name)
        self[piece] = packed = _packed_keys(self._reads, piece)
        return packed


_ALL_KEYS = {part: _PartReader(part, FIELDS) for field in FIELDS for part in field.reads}
_TEXT_KEYS = {part: _PartReader(part, FIELDS[: len(TEXT_FIELDS)]) for part in TOKENIZED}
