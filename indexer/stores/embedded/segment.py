"""A segment is a set of rows that never changes, with the postings of each key in them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from indexer.analysis.bags import (
    HASH_BITS,
    Bags,
    Floats,
    Ints,
    field_of,
    gather,
    offsets_of,
    run_bounds,
    term_range,
)
from indexer.analysis.fields import FIELDS, TEXT_FIELDS
from indexer.analysis.tfidf import damped_tf, idf, inverse, tf
from indexer.stores.embedded.derived import ArrayFile, Arrays, Folder

_MANY_KEYS = 300
_LARGE = 500_000  # entries
_STEP = 1 << 16  # entries of a scratch array that stays in the processor's cache


class Segment(Bags, frozen=True):
    """The rows that hold `vocabulary[i]` are `holders[starts[i]:starts[i + 1]]`, `held` times each."""

    vocabulary: Ints
    starts: Ints
    holders: Ints
    held: Ints

    def spans(self, keys: Ints) -> tuple[Ints, Ints]:
        """Return where the postings of each key start and end."""
        if not len(self.vocabulary):
            return np.zeros_like(keys), np.zeros_like(keys)
        first = _search(self.vocabulary, keys)
        return self.starts[first], self.starts[first + (self.vocabulary.take(first, mode="clip") == keys)]

    def frequencies(self, keys: Ints) -> Ints:
        starts, ends = self.spans(keys)
        return ends - starts

    def add_text(self, sums: Floats, keys: Ints, weights: Floats, *, squared: bool = False) -> None:
        """Add weight times count, for each of these keys, to sums of [text field, row]."""
        for field, rows, counts, values in self._postings(keys, weights):
            values *= counts
            if squared:
                values *= counts
            np.add.at(sums[field], rows, values)

    def add_cosines(self, sums: Floats, keys: Ints, weights: Floats, inverse_norms: Floats) -> None:
        """Add to each row's sum its cosines in these keys' fields, which are all damped."""
        for field, rows, counts, values in self._postings(keys, weights.astype(sums.dtype)):
            values *= damped_tf(counts)
            values *= inverse_norms[field].take(rows := rows.astype(np.intp))  # cast once for both uses
            np.add.at(sums, rows, values)

    def _postings(self, keys: Ints, weights: Floats) -> Iterator[tuple[int, Ints, Ints, Floats]]:
        """Yield the field, rows, counts and weights of some keys' postings, in parts that fit the cache."""
        starts, ends = self.spans(keys)
        lengths, fields = ends - starts, field_of(keys)
        for first, last in pairwise(run_bounds(fields + lengths.cumsum() // (_STEP // 2)).tolist()):
            some = slice(first, last)
            rows, counts = gather(starts[some], ends[some], self.holders, self.held)
            yield fields[first], rows, counts, weights[some].repeat(lengths[some])


def _search(ascending: Ints, keys: Ints) -> Ints:
    """Do as `searchsorted` does. Many keys take each step together, so that their cache misses overlap."""
    if len(keys) < _MANY_KEYS:
        return ascending.searchsorted(keys)
    places, step = np.zeros(len(keys), np.intp), 1 << len(ascending).bit_length()
    while step := step >> 1:
        places += (ascending[step - 1 :].take(places, mode="clip") < keys) * step
    return np.minimum(places, len(ascending))


def read_segment(folder: Folder, file: ArrayFile) -> Segment:
    return Segment(**folder.read(file))


def live_frequencies(keys: Ints, segments: Sequence[Segment], gone: Segment | None) -> Ints:
    frequencies = -gone.frequencies(keys) if gone else np.zeros(len(keys), np.int64)
    for segment in segments:
        frequencies += segment.frequencies(keys)
    return frequencies


def invert(bags: Bags) -> Segment:
    rows = np.arange(len(bags), dtype=np.min_scalar_type(len(bags))).repeat(np.diff(bags.offsets))

    def postings(entries: Ints | slice) -> tuple[Ints, ...]:
        order, keys = _sorted(bags.keys[entries])
        starts = run_bounds(keys)
        return keys[starts[:-1]], np.diff(starts), rows[entries].take(order), bags.counts[entries].take(order)

    if len(rows) < _LARGE:
        vocabulary, lengths, holders, held = postings(slice(None))
    else:  # field by field, it takes far less fresh memory, and NumPy lets two threads run at once
        from concurrent.futures import ThreadPoolExecutor

        fields = np.right_shift(bags.keys, HASH_BITS, out=np.empty(len(rows), np.uint8), casting="unsafe")
        with ThreadPoolExecutor(2) as pool:
            each = pool.map(lambda field: postings((fields == field).nonzero()[0]), range(len(FIELDS)))
            vocabulary, lengths, holders, held = map(np.concatenate, zip(*each, strict=True))
    return Segment(
        *(bags.numbers, bags.times, bags.offsets, bags.keys, bags.counts),
        *(vocabulary, offsets_of(lengths).astype(np.int32), holders, held),
    )


def _sorted(keys: Ints) -> tuple[Ints, Ints]:
    """Sort as `argsort` does, in a third of the time: NumPy sorts values far faster than indices."""
    index_bits = len(keys).bit_length()
    order = keys >> max(index_bits - 7, 0)  # a key leaves 7 bits free
    order <<= index_bits
    for start in range(0, len(keys), _STEP):
        order[start : start + _STEP] |= np.arange(start, min(start + _STEP, len(keys)))
    order.sort()
    order &= (1 << index_bits) - 1
    keys = keys.take(order)
    # A few keys agree in all the bits that were kept, and are still interleaved.
    for place in (keys[1:] < keys[:-1]).nonzero()[0].tolist():
        if keys[place + 1] < keys[place]:
            low = int(keys[place]) >> index_bits << index_bits
            run = slice(*keys.searchsorted([low, low + (1 << index_bits)]))
            within = keys[run].argsort(kind="stable")
            keys[run], order[run] = keys[run][within], order[run][within]
    return order, keys


def measure(segment: Segment, frequencies: Ints, size: int) -> Arrays:
    """Return the norms of a segment, given the frequency of its vocabulary among `size` pull requests.

    `moments[field, p]` sums count**2 * idf**p, from which a text norm follows for any later size.
    """
    squares = np.zeros((len(FIELDS), len(segment)))
    moments = np.zeros((len(TEXT_FIELDS), 3, len(segment)))
    for field in range(len(FIELDS)):
        terms = term_range(segment.vocabulary, field)
        starts = segment.starts[terms.start : terms.stop + 1]
        rows, counts = segment.holders[starts[0] : starts[-1]], segment.held[starts[0] : starts[-1]]
        rarity = idf(frequencies[terms], size).repeat(np.diff(starts))
        squared_tf = tf(counts, field) ** 2
        squares[field] = np.bincount(rows, squared_tf * rarity**2, len(segment))
        if field < len(TEXT_FIELDS):
            moments[field, 0] = np.bincount(rows, squared_tf, len(segment))
            moments[field, 1] = np.bincount(rows, squared_tf * rarity, len(segment))
            moments[field, 2] = squares[field]
    return {"inverse_norms": inverse(squares).astype(np.float32), "moments": moments}
