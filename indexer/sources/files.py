"""Reads pull requests from JSON Lines, JSON and CSV, telling the format from the content."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from typing import Any

from indexer.errors import InputError
from indexer.model import MAX_BODY, PullRequest
from indexer.sources import records
from indexer.sources.reading import MAX_RECORD, File, LineError, Row, TooLongError, lines, opened, table

MAX_LOOK_AHEAD = 10_000

_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
# pandas writes NaN for a missing value.
_decode = json.JSONDecoder(parse_constant=lambda _: None).raw_decode


def read_pulls(file: File, *, name: str | None = None) -> Iterator[PullRequest]:
    """The records of a path, an open binary file or "-". Messages call the file `name`."""
    with opened(file, name) as blocks:
        first = next(blocks)
        start, blocks = first.lstrip()[:1], chain([first], blocks)
        yield from _Json(blocks).pulls() if start in ("", "{", "[") else _csv_pulls(blocks)


def read_text(file: File) -> str:
    """A description that was saved in a file."""
    with opened(file) as blocks:
        text = ""
        for block in blocks:
            text += block
            if len(text) > MAX_BODY:
                raise InputError(f"the text is over the limit of {MAX_BODY:,} characters.")
        if "\0" in text:
            raise InputError("this is binary data, not text.")
        return "".join(lines([text]))


def _pull(line: int, obj: dict[str, Any], day_first: bool | None = None) -> PullRequest:
    try:
        return records.from_json(obj, day_first=day_first)
    except InputError as error:
        raise LineError(line, error) from None


class _Json:
    """A window on a run of objects, which may stand in arrays. It holds little more than one object."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._text = ""
        self._at = 0
        self._line = 1

    def pulls(self) -> Iterator[PullRequest]:
        depth = 0
        while mark := self._next_mark():
            if mark == "{":
                if not depth and self._text[self._at - 1 : self._at] in ("", "\n"):
                    yield from self._exported()
                if self._text.startswith("{", self._at):
                    yield _pull(self._line, self._object())
            elif (mark == "[" and depth < 2) or (mark == "]" and depth):  # `gh api --slurp` nests two
                depth += 1 if mark == "[" else -1
                self._at += 1
            else:
                found = self._text[self._at : self._at + 20]
                raise LineError(self._line, f"expected a pull request as a JSON object, not {found!r}.")
        if depth:
            raise LineError(self._line, "the file ends inside a JSON array, so it is cut short.")

    def _exported(self) -> Iterator[PullRequest]:
        """The lines from here on that are in our own shape."""
        while True:
            end = self._text.find("\n", self._at)
            if end < 0 and len(self._text) - self._at <= MAX_RECORD and self._widen():
                continue
            if end < 0 or not (pull := records.from_export(self._text[self._at : end])):
                return
            self._at = end + 1
            self._line += 1
            yield pull

    def _object(self) -> dict[str, Any]:
        while True:
            try:
                obj, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                line = self._line + self._text.count("\n", self._at, error.pos)
                problem = f"this is not valid JSON ({error.msg.removesuffix(' at')})."
                # No token spans lines, so with a line end after it the fault is not the window's edge.
                if self._text.find("\n", error.pos) >= 0 or not self._widen():
                    raise LineError(line, problem) from None
            except RecursionError:
                raise LineError(self._line, "the JSON is nested too deeply.") from None
            except ValueError:
                raise LineError(self._line, "a number has too many digits.") from None
            else:
                self._move(end)
                return dict(obj)

    def _next_mark(self) -> str:
        while True:
            if gap := _BETWEEN_RECORDS.match(self._text, self._at):
                self._move(gap.end())
            if self._at < len(self._text) or not self._widen():
                return self._text[self._at : self._at + 1]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _widen(self) -> bool:
        """Double what is unread, so that parsing it again stays linear. False at the end of the file."""
        parts = [self._text[self._at :]]
        size = held = len(parts[0])
        if held > MAX_RECORD:
            raise TooLongError(self._line)
        for block in self._blocks:
            parts.append(block)
            size += len(block)
            if size > min(2 * held, MAX_RECORD):
                break
        self._text, self._at = "".join(parts), 0
        return size > held


def _csv_pulls(blocks: Iterable[str]) -> Iterator[PullRequest]:
    rows = table(blocks, _is_header)
    line, header = next(rows, (0, []))
    if not header:
        raise InputError("this is neither JSON nor a table with the columns 'number' and 'title'.")
    columns = {at: key.strip() for at, key in enumerate(header) if records.field_name(key)}
    if len(set(columns.values())) < len(columns):
        raise LineError(line, "two columns have the same name. Rename or remove one.")
    rows, ahead = tee(rows)
    day_first = _day_first(ahead, {at for at in columns if records.field_name(header[at]) in records.DATES})
    del ahead  # or `tee` would keep every row for it
    for line, cells in rows:
        if cells != header:  # joined files repeat it
            row = {key: cells[at] for at, key in columns.items() if at < len(cells) and cells[at].strip()}
            yield _pull(line, {key: _trimmed(key, cell) for key, cell in row.items()}, day_first)


def _is_header(cells: Sequence[str]) -> bool:
    return {"number", "title"} <= set(map(records.field_name, cells))


def _trimmed(key: str, cell: str) -> str:
    return cell if records.field_name(key) in ("body", "diff") else cell.strip()


def _day_first(rows: Iterable[Row], dates: set[int]) -> bool | None:
    """The order of day and month, from the first date that can be read in one way only."""
    size = 0
    for _, cells in islice(rows, MAX_LOOK_AHEAD):
        for at in dates:
            if at < len(cells) and (order := records.day_comes_first(cells[at])) is not None:
                return order
        size += len(cells) + sum(map(len, cells))
        if size > MAX_RECORD:
            break
    return None
