"""A person at a terminal gets tables and progress bars; a pipe gets plain lines."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple, Self

import click
import msgspec

from indexer.model import Heading

# Control characters, line separators and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ACTIVE_IN_JSON = re.compile(rb"\xc2[\x80-\x9f]")


class Cell(NamedTuple):
    text: str
    style: str = ""
    link: str = ""
    notes: Sequence[str] = ()  # dim lines under the text


def number_cell(repo: str, pull: Heading) -> Cell:
    return Cell(f"{'' if pull.repo == repo else pull.repo}#{pull.number}", "bold", pull.url)


def printable(text: str) -> str:
    """Keep what strangers wrote from acting on a terminal."""
    """Return the text with a space for each character that a terminal would act on."""
    return _ACTIVE.sub(" ", text)


def print_json(value: object) -> None:
    """Print the value as one line of JSON in UTF-8, whatever the locale."""
    line = _ACTIVE_IN_JSON.sub(lambda found: b"\\u%04x" % found[0][1], msgspec.json.encode(value))
    sys.stdout.buffer.write(line + b"\n")


def show_table(columns: Sequence[str], rows: Sequence[Sequence[Cell | str]], *, title: str = "") -> None:
    """Print a table. A column whose name ends in ">" is aligned right, and only cells with notes wrap."""
    cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    if sys.stdout.isatty():
        _rich_table(columns, cells, printable(title))
    else:
        _plain_table(columns, cells, printable(title))


def _plain_table(columns: Sequence[str], rows: list[list[Cell]], title: str) -> None:
    texts = [[printable(cell.text) for cell in row] for row in rows]
    texts.insert(0, [name.rstrip(">") for name in columns])
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    indent = " " * (sum(widths[:-1]) + 2 * len(widths[:-1]))
    lines = [title] if title else []
    for row, cells in zip(texts, [[], *rows], strict=True):
        aligned = zip(row, widths, columns, strict=True)
        lines.append(
            "  ".join(t.rjust(w) if name.endswith(">") else t.ljust(w) for t, w, name in aligned).rstrip()
        )
        lines += [indent + printable(note) for cell in cells for note in cell.notes]
    click.echo("\n".join(lines))


def _rich_table(columns: Sequence[str], rows: list[list[Cell]], title: str) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.style import Style
    from rich.table import Table
    from rich.text import Text

    def render(cell: Cell) -> Text:
        text = Text().append(
            printable(cell.text), Style.parse(cell.style or "none") + Style(link=cell.link or None)
        )
        for note in cell.notes:
            text.append(f"\n{printable(note)}", "dim")
        return text

    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(columns):
        wraps = any(row[place].notes for row in rows)
        table.add_column(
            name.rstrip(">"),
            justify="right" if name.endswith(">") else "left",
            no_wrap=not wraps,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(render, row))
    console = Console()
    if title:
        console.print(Text(title, "bold"))
    console.print(table)


class ProgressBar:
    """Shows how far a long run has come, while its `with` block lasts and only on a terminal."""

    def __init__(self) -> None:
        self.visible, self.stage = sys.stderr.isatty(), ""

    def __enter__(self) -> Self:
        if self.visible:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

            name, counted = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[count]}")
            columns = (name, BarColumn(), counted, TimeElapsedColumn())
            self._bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._task = self._bar.add_task("", total=None, count="")
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.visible:
            self._bar.stop()

    def progress(self, stage: str, done: int, total: int | None) -> None:
        """Show that `done` steps of a stage are over. A new stage starts the bar and its clock again."""
        if not self.visible:
            return
        if stage != self.stage:
            self._bar.remove_task(self._task)
            self._task, self.stage = self._bar.add_task(stage, total=None, count=""), stage
        steps = f"{done:,} of {max(done, total):,}" if total else f"{done:,}" if done else ""
        self._bar.update(self._task, completed=done, total=total, count=steps)

    def describe(self, text: str) -> None:
        """Show the text in front of the bar."""
        if self.visible:
            self._bar.update(self._task, description=printable(text))


@contextmanager
def progress(stage: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a bar with one stage, and yield a function to call after each step."""
    with ProgressBar() as bar:
        steps = count(1)
        bar.progress(stage, 0, total)
        yield lambda: bar.progress(stage, next(steps), total)


def say(message: str) -> None:
    """Print a line on stderr, above the progress bar if there is one."""
    print(printable(message), file=sys.stderr)
