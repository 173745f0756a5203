"""A person at a terminal gets tables and progress bars; a pipe gets plain lines."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import click

from indexer.cli.text import printable


class Cell(NamedTuple):
    text: str
    style: str = ""
    link: str = ""
    notes: Sequence[str] = ()  # dim lines under the text


def show_table(columns: Sequence[str], rows: Sequence[Sequence[Cell | str]], *, title: str = "") -> None:
    """A column whose name ends in ">" is aligned right. Only cells with notes are wrapped."""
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


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each step. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda: bar.advance(task)


def say(message: str) -> None:
    click.echo(printable(message), err=True)
