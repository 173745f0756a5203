"""The pull requests of a clone."""

import shlex
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from msgspec import structs

from indexer.errors import InputError
from indexer.model import PullRequest
from indexer.sources.git.command import ask, require_repository
from indexer.sources.git.describe import describe, moment
from indexer.sources.git.generated import GeneratedFiles
from indexer.sources.git.graph import Graph
from indexer.sources.git.refs import main_remote, read_refs

_BATCH = 1000  # pull requests for each git process, which starts with cold caches
_AHEAD = 2  # batches
_GUESSED = ("title", "body", "author", "created_at", "files")


class Clone:
    """Only ever read. `heads` maps each pull request to its head commit."""

    def __init__(self, directory: Path) -> None:
        require_repository(directory)
        self._directory = directory
        self._refs = read_refs(directory)
        self.heads = self._refs.pulls

    def require_pulls(self) -> None:
        """Say what to run if the clone lacks the refs, or the history that tells their commits apart."""
        start = f"git -C {shlex.quote(str(self._directory))} fetch"
        remote, url = main_remote(self._directory) or ("origin", "")
        if ask(self._directory, "rev-parse", "--is-shallow-repository") == "true":
            raise InputError(f"The clone is shallow. Get its history with:\n  {start} --unshallow {remote}")
        if not self.heads:
            refs = "refs/merge-requests/*/head" if "gitlab" in url.lower() else "refs/pull/*/head"
            raise InputError(
                f"The clone has no pull requests. Get them with:\n  {start} {remote} '+{refs}:{refs}'"
            )

    @cached_property
    def graph(self) -> Graph:
        return Graph(self._directory, self._refs)

    def read(self, numbers: Sequence[int]) -> Iterator[PullRequest]:
        """In the order given. Git works ahead while the caller deals with what it has."""
        running: deque[tuple[Sequence[int], Future[list[PullRequest]]]] = deque()
        # One git keeps up with the indexing, and a second would take 200 MB more.
        pool = ThreadPoolExecutor(1)
        generated = GeneratedFiles(self._directory, self._refs.default)
        try:
            for start in range(0, len(numbers), _BATCH):
                batch = numbers[start : start + _BATCH]
                works = [self.graph.work(number) for number in batch]
                running.append((batch, pool.submit(describe, self._directory, works, generated)))
                if len(running) > _AHEAD:
                    yield from self._numbered(*running.popleft())
            while running:
                yield from self._numbered(*running.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def with_outcome(self, pull: PullRequest) -> PullRequest:
        """The record as merged if git shows that it was, and otherwise as it is."""
        seconds = self.graph.merged_at(pull.number)
        if seconds is None:
            return pull
        inferred = (*pull.inferred, "state", "merged_at")
        return structs.replace(pull, state="merged", merged_at=moment(seconds), inferred=inferred)

    def _numbered(self, batch: Sequence[int], described: Future[list[PullRequest]]) -> Iterator[PullRequest]:
        for number, pull in zip(batch, described.result(), strict=True):
            guessed = tuple(name for name in _GUESSED if getattr(pull, name) is not None)
            yield self.with_outcome(structs.replace(pull, number=number, inferred=guessed))
