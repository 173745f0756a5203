"""Lets a long run tell its caller what it is doing."""

import time


class Watcher:
    """A watcher hears how a sync goes. Override what you want to show."""

    def progress(self, stage: str, done: int, total: int | None) -> None:
        """Hear that `done` steps of a stage are finished, out of `total` if that is known."""

    def message(self, text: str) -> None:
        """Hear something that the user should be told."""

    def wait(self, reason: str, seconds: float) -> None:
        """Pause before a retry, for the given reason. An override must also take that many seconds."""
        time.sleep(seconds)
