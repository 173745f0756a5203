"""Counts the terms of many pull requests into arrays. A term travels as a key: its field, then its hash."""

import json
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from indexer.analysis.analyzer import tokenize
from indexer.analysis.definition import ANALYZER
from indexer.analysis.fields import FIELDS, REVISION, TEXT_FIELDS, TOKENIZED, Field, Read
from indexer.analysis.parts import Parts, all_parts
from indexer.model import PullRequest

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
# A function from pieces to their packed keys, and the tag of each field that gets those keys.
_Reader = tuple[Callable[[Sequence[str]], bytes], list[int]]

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


def term_keys(field: int, terms: Iterable[str]) -> Ints:
    return np.frombuffer(_hashes(terms), np.int64) | field << HASH_BITS


def _hashes(terms: Iterable[str]) -> bytes:
    """Pack the keys of terms without their field. A call of `term_key` for each would double the time."""
    return array("Q", [xxh3_64_intdigest(term.encode()) >> _SPARE_BITS for term in terms]).tobytes()


def field_of(keys: Ints) -> Ints:
    return keys >> HASH_BITS


def term_range(keys: Ints, field: int) -> slice:
    """Return where one field's keys lie among ascending keys."""
    return slice(*keys.searchsorted((field << HASH_BITS, field + 1 << HASH_BITS)).tolist())


def count_terms(pulls: Sequence[PullRequest]) -> Bags:
    """Return a bag for each pull request."""
    starts = range(0, len(pulls) or 1, _ROWS_PER_SORT)
    return join([_count(pulls[start : start + _ROWS_PER_SORT]) for start in starts])


def count_parts(parts: Parts, *, text_only: bool = False, more: Ints | None = None) -> tuple[Ints, Ints]:
    """Return the ascending keys of one bag, in every field or just in TEXT_FIELDS, and their counts."""
    keys = _keys([parts], _TEXT_READERS if text_only else _ALL_READERS)
    return _unique_counts(keys if more is None else np.concatenate([keys, more]))


def _count(pulls: Sequence[PullRequest]) -> Bags:
    tagged, counts = _unique_counts(_keys(map(all_parts, pulls), _ALL_READERS))
    return Bags(
        np.array([pull.number for pull in pulls], np.int64),
        np.array([times_of(pull) for pull in pulls]).reshape(-1, 2),
        np.append(tagged.searchsorted(np.arange(len(pulls)) << _KEY_BITS), len(tagged)),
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


def _keys(rows: Iterable[Parts], readers: Mapping[str, list[_Reader]]) -> Ints:
    """Return the key of every term, with the position of its row in the bits above."""
    runs, tags = [], []
    for row, parts in enumerate(rows):
        for part, pieces in parts.items():
            for read, fields in readers[part] if pieces else ():
                run = read(pieces)
                for field in fields:
                    runs.append(run)
                    tags.append(row << _KEY_BITS | field)
    keys = np.array(tags, np.int64).repeat([len(run) // 8 for run in runs])
    keys |= np.frombuffer(b"".join(runs), np.int64)
    return keys


class _PieceCache(dict[str, bytes]):
    """This remembers the packed keys that each piece gives, since most pieces come again."""

    def __init__(self, *reads: tuple[int, Read]) -> None:
        self._reads = reads

    def keys_of(self, pieces: Sequence[str]) -> bytes:
        if len(self) > _MAX_CACHED:
            self.clear()
        return b"".join(map(self.__getitem__, pieces))

    def _read(self, piece: str) -> bytes:
        terms = [
            tag | xxh3_64_intdigest(term.encode()) >> _SPARE_BITS
            for tag, read in self._reads
            for term in read(piece)
        ]
        self[piece] = keys = array("Q", terms).tobytes()
        return keys

    __missing__ = _read


class _TextCache(_PieceCache):
    """A piece of text holds any number of tokens."""

    def __missing__(self, piece: str) -> bytes:
        if (tokens := tokenize(piece)) == [piece]:
            return self._read(piece)
        keys = b"".join([self[token] if token in self else self._read(token) for token in tokens])
        if len(piece) <= _MAX_CACHED_LENGTH:
            self[piece] = keys
        return keys


@cache
def _hasher(read: Read | None) -> Callable[[Sequence[str]], bytes]:
    """All that is read in one way shares a cache, as the words of a diff do."""
    return _PieceCache((0, read)).keys_of if read else _hashes


def _readers(part: str, fields: Sequence[Field]) -> list[_Reader]:
    reads = {at << HASH_BITS: field.reads[part] for at, field in enumerate(fields) if part in field.reads}
    if part in TOKENIZED:  # text is long, so one look-up gives a piece's keys in all fields
        return [(_TextCache(*((tag, read) for tag, read in reads.items() if read)).keys_of, [0])]
    return [(_hasher(read), [tag for tag in reads if reads[tag] is read]) for read in set(reads.values())]


_ALL_READERS = {part: _readers(part, FIELDS) for field in FIELDS for part in field.reads}
_TEXT_READERS = {part: _readers(part, FIELDS[: len(TEXT_FIELDS)]) for part in TOKENIZED}
