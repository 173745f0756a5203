"""Reads known pairs of duplicates from a table."""

import re
from collections.abc import Sequence
from itertools import chain

from indexer.errors import InputError
from indexer.sources.reading import File, LineError, opened, table
from indexer.sources.records import read_number

_COLUMNS = ("duplicate", "original")
_URL = re.compile(r"https?://\S*?/pulls?/(\d+)(?![^/?#])")
_NUMERIC = re.compile(r"[#-]?\d[\d\s,.'’Ee+]*")


def read_pairs(file: File) -> list[tuple[int, int]]:
    """Each pair once, as (later, earlier), in the order of the file."""
    with opened(file) as blocks:
        rows = table(blocks, _is_header, _holds_number)
        line, first = next(rows, (0, []))
        if _is_header(first):
            columns = [_headings(first).index(name) for name in _COLUMNS]
        else:
            columns, rows = [], chain([(line, first)] if first else [], rows)
        pairs = dict.fromkeys(_pair(line, cells, columns) for line, cells in rows if not _is_header(cells))
        if not pairs:
            raise InputError("no pairs found. Write two pull-request numbers a line, like 812,790.")
        return list(pairs)


def _headings(cells: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _is_header(cells: Sequence[str]) -> bool:
    return set(_COLUMNS) <= set(_headings(cells))


def _holds_number(cells: Sequence[str]) -> bool:
    """True for a row that is meant as a pair, so that a faulty first one is reported and not skipped."""
    if len(cells) == 1:  # as any line is, when split at the wrong delimiter
        return cells[0].strip().isdigit()
    return any(_URL.match(cell) or _NUMERIC.fullmatch(cell.strip()) for cell in cells)


def _pair(line: int, cells: list[str], columns: list[int]) -> tuple[int, int]:
    values = [cells[at] for at in columns if at < len(cells)] if columns else list(filter(str.strip, cells))
    if len(values) != 2:
        raise LineError(line, "expected two numbers, or columns headed 'duplicate' and 'original'.")
    numbers = []
    for name, value in zip(_COLUMNS, values, strict=True):
        url = _URL.match(value.strip())
        try:
            numbers.append(read_number(url[1] if url else value))
        except ValueError as error:
            raise LineError(line, f"field {name!r} {error}.") from None
    if numbers[0] == numbers[1]:
        raise LineError(line, f"#{numbers[0]} is paired with itself.")
    return max(numbers), min(numbers)
