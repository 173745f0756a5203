"""Turns a manifest and a batch of changes into the next manifest, without analysing old rows again."""

from collections.abc import Iterable, Iterator, Sequence
from math import isqrt

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from indexer.analysis.bags import Bags, Ints, count_terms, join, run_bounds
from indexer.stores.embedded.derived import ArrayFile, Folder, Manifest, Part
from indexer.stores.embedded.segment import invert, live_frequencies, measure, read_segment

Mask = NDArray[np.bool]

# Bounds the memory that indexing takes.
SEGMENT_KEYS = 10_000_000


def apply(
    folder: Folder, manifest: Manifest, filled: list[ArrayFile], rest: Bags, removed: Sequence[int] = ()
) -> Manifest:
    """Take in what `fill` gave, and return the next manifest. A row replaces any earlier of its number."""
    if manifest.settled and not (filled or len(rest) or removed):
        return manifest
    files = [part.segment for part in manifest.parts()] + filled
    numbers = [read_segment(folder, file).numbers for file in files]
    gone = read_segment(folder, manifest.gone).numbers if manifest.gone else rest.numbers[:0]
    settled = len(manifest.settled)

    *fresh, fresh_rest, _ = _last_of_each([*numbers[settled:], rest.numbers, np.array(removed, np.int64)])
    replaced = np.concatenate([gone, *numbers[settled:], rest.numbers, np.array(removed, np.int64)])
    alive = [np.isin(old, replaced, invert=True) for old in numbers[:settled]] + fresh
    rest = _only(rest, fresh_rest)

    size = sum(map(len, numbers[:settled]))
    if filled or len(replaced) >= min(size // 32, 4 * isqrt(size)):
        return _settle(folder, files, alive, rest)
    return _amend(folder, manifest, alive, rest)


def _amend(folder: Folder, manifest: Manifest, alive: list[Mask], rest: Bags) -> Manifest:
    segments = [read_segment(folder, part.segment) for part in manifest.parts()]
    settled = segments[: len(manifest.settled)]
    gone = invert(join([_only(segment, ~rows) for segment, rows in zip(settled, alive, strict=False)]))
    recent = invert(join([_only(segments[-1], alive[-1]), rest]) if manifest.recent else rest)
    frequencies = live_frequencies(recent.vocabulary, [*settled, recent], gone)
    norms = measure(recent, frequencies, sum(map(len, settled)) - len(gone) + len(recent))
    return Manifest(
        settled=manifest.settled,
        recent=Part(folder.write(asdict(recent)), folder.write(norms)),
        gone=folder.write(asdict(gone)) if len(gone) else None,
    )


def _settle(folder: Folder, files: list[ArrayFile], alive: list[Mask], rest: Bags) -> Manifest:
    kept: list[ArrayFile] = []

    def loose_rows() -> Iterator[Bags]:
        for file, rows in zip(files, alive, strict=True):
            segment = read_segment(folder, file)
            if rows.all() and len(segment.keys) >= SEGMENT_KEYS // 2:
                kept.append(file)
            else:
                yield from (segment.take(some) for some in np.array_split(rows.nonzero()[0], 8))
        yield rest

    filled, last = fill(folder, loose_rows())
    files = kept + filled
    if len(last) or not files:
        files.append(folder.write(asdict(invert(last))))
    size = len(rest) + sum(int(rows.sum()) for rows in alive)
    return Manifest(
        settled=tuple(
            Part(file, folder.write(measure(read_segment(folder, file), frequencies, size)))
            for file, frequencies in zip(files, _total_frequencies(folder, files), strict=True)
        )
    )


def fill(folder: Folder, pieces: Iterable[Bags]) -> tuple[list[ArrayFile], Bags]:
    """Write whole segments, and return the rows left over."""
    files, waiting, keys = [], [], 0
    for piece in pieces:
        waiting.append(piece)
        keys += len(piece.keys)
        if keys >= SEGMENT_KEYS:
            bags, waiting, keys = join(waiting), [], 0
            files.append(folder.write(asdict(invert(bags))))
            del bags
    return files, join(waiting or [count_terms([])])


def _total_frequencies(folder: Folder, files: list[ArrayFile]) -> list[Ints]:
    """Return, for the vocabulary of each segment, its frequency in all of them."""
    segments = [read_segment(folder, file) for file in files]
    keys = np.concatenate([segment.vocabulary for segment in segments])
    frequencies = np.concatenate([np.diff(segment.starts) for segment in segments])
    if len(keys):
        order = keys.argsort(kind="stable")
        bounds = run_bounds(keys[order])
        frequencies[order] = np.add.reduceat(frequencies[order], bounds[:-1]).repeat(np.diff(bounds))
    return np.split(frequencies, np.cumsum([len(segment.vocabulary) for segment in segments[:-1]], dtype=int))


def _last_of_each(numbers: list[Ints]) -> list[Mask]:
    """Return, for each array, which of its numbers never come up again."""
    backwards = np.concatenate(numbers)[::-1]
    last = np.zeros(len(backwards), bool)
    last[np.unique(backwards, return_index=True)[1]] = True
    return np.split(last[::-1], np.cumsum([len(some) for some in numbers[:-1]]))


def _only(bags: Bags, rows: Mask) -> Bags:
    return bags if rows.all() else bags.take(rows.nonzero()[0])
