"""Searches the segments of one manifest as a single matrix."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from math import log

import numpy as np

from indexer.analysis.bags import Bags, Floats, Ints, join, term_range
from indexer.analysis.fields import TEXT_FIELDS
from indexer.analysis.tfidf import Vector, idf, inverse
from indexer.model import MAX_NUMBER, PullRequest
from indexer.stores.embedded.derived import Folder, Manifest
from indexer.stores.embedded.segment import live_frequencies, read_segment

_TIE, _LEAST = 1e-8, 1e-30


class Matrix:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._segments = [read_segment(folder, part.segment) for part in manifest.parts()]
        self._norms = [folder.read(part.norms) for part in manifest.parts()]
        self._settled = self._segments[: len(manifest.settled)]
        self._gone = read_segment(folder, manifest.gone) if manifest.gone else None
        self._spans = [slice(*ends) for ends in pairwise(accumulate(map(len, self._segments), initial=0))]
        self._numbers = np.concatenate([segment.numbers for segment in self._segments])
        self._settled_size = sum(map(len, self._settled))
        gone = self._gone.numbers if self._gone else ()
        self._dead_rows = np.isin(self._numbers[: self._settled_size], gone).nonzero()[0]
        self.size = len(self._numbers) - len(self._dead_rows)

    def frequencies(self, keys: Ints) -> Ints:
        return live_frequencies(keys, self._segments, self._gone)

    def nearest_text(self, pull: PullRequest, query: Vector, limit: int, before: int) -> tuple[Ints, Floats]:
        cosines = np.zeros((len(TEXT_FIELDS), len(self._numbers)))
        for segment, span, norms in zip(self._segments, self._spans, self._text_norms, strict=True):
            segment.add_text(cosines[:, span], query.keys, query.weights)
            cosines[:, span] *= norms
        titles, sums = cosines
        sums += titles  # in place, since a third array would have to be faulted in
        best = self._best(sums, limit, before)
        return self._numbers[best], np.array([titles[best], sums[best] - titles[best]]).T

    def candidates(self, query: Vector, limit: int, before: int) -> tuple[Bags, Floats]:
        scores = np.zeros(len(self._numbers), np.float32)
        for segment, span, norms in zip(self._segments, self._spans, self._norms, strict=True):
            segment.add_cosines(scores[span], query.keys, query.weights, norms["inverse_norms"])
        best = self._best(scores, limit, before)
        if len(best) > limit:  # of many equals, the latest matter most
            best = np.sort(best[np.lexsort((-self._numbers[best], -scores[best].round(6)))[:limit]])
        return self._take(best)

    def rows(self, numbers: Sequence[int]) -> tuple[Bags, Floats]:
        wanted = np.isin(self._numbers, numbers, kind="sort")  # which compares a few directly
        wanted[self._dead_rows] = False
        return self._take(wanted.nonzero()[0])

    def _take(self, rows: Ints) -> tuple[Bags, Floats]:
        bags, norms = list[Bags](), list[Floats]()
        for segment, span, own in zip(self._segments, self._spans, self._norms, strict=True):
            if len(some := rows[(span.start <= rows) & (rows < span.stop)] - span.start) or not bags:
                bags.append(segment.take(some))
                norms.append(own["inverse_norms"].take(some, axis=1).T)
        return join(bags), np.concatenate(norms)

    def _best(self, scores: Floats, limit: int, before: int) -> Ints:
        """Return the rows of the `limit` best scores above 0, and of any that tie with them."""
        scores[self._dead_rows] = 0
        if before <= MAX_NUMBER:
            scores *= self._numbers < before
        # The best of each column set a floor that few rows pass, at a fraction of a full partition's cost.
        columns = max(8 * limit, 1024)
        peaks = scores[: len(scores) // columns * columns].reshape(-1, columns).max(axis=0, initial=0)
        rows = (scores >= _floor(peaks, limit)).nonzero()[0]
        return rows[scores[rows] >= _floor(scores[rows], limit)]

    @cached_property
    def _text_norms(self) -> list[Floats]:
        """Return each segment's inverse norms as [text field, row], exact under today's frequencies."""
        squares = [np.array(norms["moments"][:, 2]) for norms in self._norms]
        amendments = self._segments[len(self._settled) :] + ([self._gone] if self._gone else [])
        if not amendments:
            return [inverse(square) for square in squares]
        # Growth shifts every idf alike. Then only the terms of the amended rows need correcting.
        shift = log((1 + self.size) / (1 + self._settled_size))
        texts = [s.vocabulary[: term_range(s.vocabulary, len(TEXT_FIELDS)).start] for s in amendments]
        keys = np.unique(np.concatenate(texts))
        then, now = live_frequencies(keys, self._settled, None), self.frequencies(keys)
        keys, then, now = keys[then != now], then[then != now], now[then != now]
        corrections = idf(now, self.size) ** 2 - idf(then, self.size) ** 2
        for segment, norms, square in zip(self._settled, self._norms, squares, strict=False):
            square += shift * (2 * norms["moments"][:, 1] + shift * norms["moments"][:, 0])
            segment.add_text(square, keys, corrections, squared=True)
        return [inverse(square) for square in squares]


def _floor(scores: Floats, n: int) -> float:
    """Return the least score above 0 that ties with the nth best."""
    return max(float(np.partition(scores, -n)[-n]) - _TIE if len(scores) >= n else 0, _LEAST)
