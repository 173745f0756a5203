"""Prints tables, JSON and messages. A terminal gets colours and links; a pipe gets plain lines."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import click
import msgspec

from indexer.interface import cite
from indexer.model import Freshness, Heading

NUMBERS = {"pull": "PR>", "issue": "Issue>"}  # the heading of a column of numbers

# Control characters, line separators and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ACTIVE_IN_JSON = re.compile(rb"\xc2[\x80-\x9f]")
_COLOURS = {"likely": "red", "possible": "yellow", "related": "cyan", "open": "green", "merged": "magenta"}
_NARROWEST = 30  # characters of the last column


class Cell(NamedTuple):
    text: str
    link: str = ""
    notes: Sequence[str] = ()  # dim lines under the text of the last column


Row = Sequence[Cell | str]


def number_cell(repo: str, item: Heading) -> Cell:
    return Cell(cite(item, repo), item.url)


def printable(text: str) -> str:
    """Return the text with a space for each character that a terminal would act on."""
    return _ACTIVE.sub(" ", text)


def say(message: str) -> None:
    """Print a line on stderr, above the progress bar if there is one."""
    print(printable(message), file=sys.stderr, flush=True)


def say_notes(*of_answers: Freshness | None) -> None:
    """Say, after the answers, that their index is partial or stale."""
    for note in dict.fromkeys(one.note for one in of_answers if one and one.note):
        sys.stdout.flush()
        say(note)


def print_json(*values: object) -> None:
    """Print each value as one line of JSON in UTF-8, whatever the locale."""
    for value in values:
        line = _ACTIVE_IN_JSON.sub(lambda found: b"\\u%04x" % found[0][1], msgspec.json.encode(value))
        sys.stdout.buffer.write(line + b"\n")


def show_table(columns: Sequence[str], rows: Sequence[Row], *, title: str = "") -> None:
    """Print a table. A column whose name ends in ">" is aligned right, and a terminal wraps the last one."""
    names = [name.rstrip(">") for name in columns]
    table = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in (names, *rows)]
    widths = [max(len(cell.text) for cell in column) for column in zip(*table, strict=True)]
    indent = "".join(" " * (width + 2) for width in widths[:-1])
    lines = [click.style(printable(title), bold=True)] if title else []
    for row in table:
        first, *more = _wrapped(row[-1].text, indent)
        cells = [*row[:-1], row[-1]._replace(text=first)]
        lines.append("  ".join(map(_aligned, cells, widths, columns)).rstrip())
        notes = filter(None, row[-1].notes)
        more += [click.style(line, dim=True) for note in notes for line in _wrapped(note, indent)]
        lines += [indent + line for line in more]
    click.echo("\n".join(lines), color=sys.stdout.isatty() and not os.environ.get("NO_COLOR"))


def _wrapped(text: str, indent: str) -> list[str]:
    if not sys.stdout.isatty():
        return [printable(text)]
    width = max(shutil.get_terminal_size().columns - len(indent), _NARROWEST)
    return textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False) or [""]


def _aligned(cell: Cell, width: int, column: str) -> str:
    text, padding = printable(cell.text), " " * (width - len(cell.text))
    if text in _COLOURS:
        text = click.style(text, _COLOURS[text])
    if cell.link and sys.stdout.isatty():
        text = f"\x1b]8;;{printable(cell.link)}\x1b\\{click.style(text, bold=True)}\x1b]8;;\x1b\\"
    return padding + text if column.endswith(">") else text + padding
