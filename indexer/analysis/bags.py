"""Counts the terms of many pull requests into arrays. A term travels as a key: its field, then its hash."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from indexer.analysis.analyzer import tokenize
from indexer.analysis.definition import ANALYZER
from indexer.analysis.fields import FIELDS, REVISION, TEXT_FIELDS, TOKENIZED, parts, text_parts
from indexer.model import PullRequest

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]

# Stores keep it beside what they derive, and rebuild when it differs.
FINGERPRINT = xxh3_64_hexdigest(json.dumps([REVISION, ANALYZER, [field.name for field in FIELDS]]).encode())

HASH_BITS = 51
_KEY_BITS = HASH_BITS + 5
_ROWS_PER_SORT = 2 ** (63 - _KEY_BITS)  # a row's position shares one integer with each of its keys
_MAX_CACHED = 400_000


@dataclass(frozen=True)
class Bags:
    """Row i holds `keys[offsets[i]:offsets[i + 1]]`, ascending, with their `counts`."""

    numbers: Ints
    times: Floats  # when each was opened and closed, in epoch seconds or NaN
    offsets: Ints
    keys: Ints
    counts: Ints

    def __len__(self) -> int:
        return len(self.numbers)

    def rows(self) -> Ints:
        """The row of each key."""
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
    """The same slices of each array, end to end."""
    slices = list(map(slice, starts.tolist(), ends.tolist())) or [slice(0)]
    return [np.concatenate([array[piece] for piece in slices]) for array in arrays]


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def term_key(field: int, term: str) -> int:
    return field << HASH_BITS | xxh3_64_intdigest(term.encode(errors="replace")) >> 64 - HASH_BITS


def field_of(keys: Ints) -> Ints:
    return keys >> HASH_BITS


def term_range(keys: Ints, field: int) -> slice:
    """Where one field's keys lie among ascending keys."""
    return slice(*keys.searchsorted((field << HASH_BITS, field + 1 << HASH_BITS)).tolist())


def count_terms(pulls: Sequence[PullRequest], *, text_only: bool = False) -> Bags:
    """The bags of every field, or just of TEXT_FIELDS."""
    starts = range(0, len(pulls) or 1, _ROWS_PER_SORT)
    return join([_count(pulls[start : start + _ROWS_PER_SORT], text_only) for start in starts])


def _count(pulls: Sequence[PullRequest], text_only: bool) -> Bags:
    cut, caches = (text_parts, _TEXT_KEYS) if text_only else (parts, _ALL_KEYS)
    packed = [
        b"".join([caches[part].of(pieces) for part, pieces in cut(pull).items() if pieces]) for pull in pulls
    ]
    tags = np.arange(len(pulls)) << _KEY_BITS
    tagged = np.frombuffer(b"".join(packed), "<i8") | tags.repeat([len(keys) // 8 for keys in packed])
    tagged.sort()
    bounds = run_bounds(tagged)
    tagged, counts = tagged[bounds[:-1]], bounds[1:] - bounds[:-1]
    times = [(_seconds(pull.created_at), _seconds(pull.closed_at or pull.merged_at)) for pull in pulls]
    return Bags(
        np.array([pull.number for pull in pulls], np.int64),
        np.array(times).reshape(-1, 2),
        np.concatenate([tagged.searchsorted(tags), [len(tagged)]]),
        tagged & (1 << _KEY_BITS) - 1,
        counts.astype(np.min_scalar_type(counts.max(initial=0))),
    )


def run_bounds(ordered: Ints) -> Ints:
    """Where each run of equal values starts, and where the last one ends."""
    changes = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:-1])
    return changes.nonzero()[0]


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else np.nan


class _PieceKeys(dict[str, bytes]):
    """The packed keys that a piece of one part gives in all fields. Most pieces have been seen before."""

    def __init__(self, part: str, field_count: int) -> None:
        fields = enumerate(FIELDS[:field_count])
        self.readers = [(position, field.reads[part]) for position, field in fields if part in field.reads]
        self.tokenized = part in TOKENIZED

    def of(self, pieces: Iterable[str]) -> bytes:
        if len(self) > _MAX_CACHED:
            self.clear()
        return b"".join(map(self.__getitem__, pieces))

    def __missing__(self, piece: str) -> bytes:
        if self.tokenized and (tokens := tokenize(piece)) != [piece]:
            keys = b"".join([self.get(token) or self._analyse(token) for token in tokens])
            self[piece] = keys
            return keys
        return self._analyse(piece)

    def _analyse(self, piece: str) -> bytes:
        keys = b"".join(
            [
                term_key(field, term).to_bytes(8, "little")
                for field, read in self.readers
                for term in read(piece)
            ]
        )
        self[piece] = keys
        return keys


_ALL_KEYS = {part: _PieceKeys(part, len(FIELDS)) for field in FIELDS for part in field.reads}
_TEXT_KEYS = {part: _PieceKeys(part, len(TEXT_FIELDS)) for part in TOKENIZED}
