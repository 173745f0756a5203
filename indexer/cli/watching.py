"""Shows a long run: a bar and a countdown on a terminal, and plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from indexer.cli.display import say
from indexer.cli.text import printable
from indexer.sync import Watcher

_WORTH_A_LINE = 1  # seconds of waiting


class _Lines(Watcher):
    def message(self, text: str) -> None:
        say(text)

    def wait(self, reason: str, seconds: float) -> None:
        if seconds >= _WORTH_A_LINE:
            say(_waiting(reason, seconds))
        time.sleep(seconds)


class _Bar(Watcher):
    def __init__(self, bar: Progress) -> None:
        self._bar, self._stage = bar, ""
        self._task = bar.add_task("", total=None, count="")

    def progress(self, stage: str, done: int, total: int | None) -> None:
        if stage != self._stage:
            self._bar.remove_task(self._task)
            self._task, self._stage = self._bar.add_task(stage, total=None, count=""), stage
        count = f"{done:,} of {max(done, total):,}" if total else ""
        self._bar.update(self._task, completed=done, total=total, count=count)

    def message(self, text: str) -> None:
        self._bar.console.print(printable(text), markup=False, highlight=False)

    def wait(self, reason: str, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._bar.update(self._task, description=_waiting(reason, left))
            time.sleep(min(left, 0.25))
        self._bar.update(self._task, description=self._stage)


@contextmanager
def watching() -> Iterator[Watcher]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
    )
    try:
        if sys.stderr.isatty():
            with Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            ) as bar:
                yield _Bar(bar)
        else:
            yield _Lines()
    except KeyboardInterrupt:
        say("What was indexed is kept. The same command goes on from here.")
        raise


def _waiting(reason: str, seconds: float) -> str:
    return printable(f"{reason}. Going on in {timedelta(seconds=math.ceil(seconds))}.")
