"""Shows how far a long run has come: with a bar on a terminal, and with a line for each wait elsewhere."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, cached_property
from itertools import count
from typing import Any

from indexer.cli.display import printable, say
from indexer.interface import Watcher


class _Lines(Watcher):
    @cached_property
    def _say_once(self) -> Callable[[str], None]:
        return cache(say)  # each of an owner's repositories would repeat a notice

    def message(self, text: str) -> None:
        self._say_once(text)

    def wait(self, reason: str, seconds: float) -> None:
        if seconds >= 1:
            say(_waiting(reason, seconds))
        super().wait(reason, seconds)


class _Bar(_Lines):
    def __init__(self, bar: Any) -> None:
        self._bar, self._task, self._stage = bar, bar.add_task("", total=None, steps=""), ""

    def progress(self, stage: str, done: int, total: int | None) -> None:
        if stage != self._stage:  # the bar and its clock start again
            self._bar.remove_task(self._task)
            self._task, self._stage = self._bar.add_task(stage, total=None, steps=""), stage
        steps = f"{done:,} of {max(done, total):,}" if total else f"{done:,}" if done else ""
        self._bar.update(self._task, completed=done, total=total, steps=steps)

    def wait(self, reason: str, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._bar.update(self._task, description=printable(_waiting(reason, left)))
            time.sleep(min(left, 0.25))
        self._bar.update(self._task, description=self._stage)


@contextmanager
def watching() -> Iterator[Watcher]:
    """Yield a watcher for a sync, and say after Ctrl-C that no work is lost."""
    try:
        with _shown() as watcher:
            yield watcher
    except KeyboardInterrupt:
        say("What was indexed is kept. The same command goes on from here.")
        raise


@contextmanager
def progress(stage: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a run of one stage, and yield a function to call after each step."""
    with _shown() as watcher:
        steps = count(1)
        watcher.progress(stage, 0, total)
        yield lambda: watcher.progress(stage, next(steps), total)


@contextmanager
def _shown() -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    stage = TextColumn("{task.description}", markup=False)
    columns = (stage, BarColumn(), "{task.fields[steps]}", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield _Bar(bar)


def _waiting(reason: str, seconds: float) -> str:
    return f"{reason}. Going on in {timedelta(seconds=math.ceil(seconds))}."
