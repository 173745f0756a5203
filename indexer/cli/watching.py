"""Shows a sync on the progress bar."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from indexer.cli.display import ProgressBar, say
from indexer.sync import Watcher


class _SyncBar(ProgressBar, Watcher):
    def message(self, text: str) -> None:
        say(text)

    def wait(self, reason: str, seconds: float) -> None:
        """Count down on a terminal, and say one line anywhere else."""
        end = time.monotonic() + seconds
        if not self.visible and seconds >= 1:
            say(_waiting(reason, seconds))
        while (left := end - time.monotonic()) > 0:
            self.describe(_waiting(reason, left))
            time.sleep(min(left, 0.25))
        self.describe(self.stage)


@contextmanager
def watching() -> Iterator[Watcher]:
    """Yield a watcher for a sync, and say after Ctrl-C that no work is lost."""
    try:
        with _SyncBar() as bar:
            yield bar
    except KeyboardInterrupt:
        say("What was indexed is kept. The same command goes on from here.")
        raise


def _waiting(reason: str, seconds: float) -> str:
    return f"{reason}. Going on in {timedelta(seconds=math.ceil(seconds))}."
