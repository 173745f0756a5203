"""Reads a clone's pull requests, and the repository that it is of."""

import shlex
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from msgspec import structs

from indexer.errors import InputError
from indexer.forges.conventions import pull_refs_at
from indexer.model import Address, Origin, PullRequest, Record
from indexer.refs import parse_remote
from indexer.sources.git.command import ask, require_repository
from indexer.sources.git.describe import describe, moment
from indexer.sources.git.generated import GeneratedFiles
from indexer.sources.git.graph import Graph, main_remote, read_tips

_BATCH = 1000  # pull requests for each git process, which starts with cold caches
_READERS = 2  # git processes at a time, of about 200 MB each


class Clone:
    """Reads the pull requests of a clone and never writes to it. `heads` maps each number to a commit."""

    def __init__(self, directory: Path) -> None:
        require_repository(directory)
        self._directory = directory
        self._refs = read_tips(directory)
        self.heads, self.forge = self._refs.pulls, self._refs.forge

    def require_pulls(self) -> None:
        """Say what to run if the clone lacks the refs, or the history that tells their commits apart."""
        start = f"git -C {shlex.quote(str(self._directory))} fetch"
        remote, url = main_remote(self._directory) or ("origin", "")
        if ask(self._directory, "rev-parse", "--is-shallow-repository") == "true":
            raise InputError(f"The clone is shallow. Get its history with:\n  {start} --unshallow {remote}")
        if not self.heads:
            refs = f"{pull_refs_at(url)}/*/head"
            raise InputError(
                f"The clone has no pull requests. Get them with:\n  {start} {remote} '+{refs}:{refs}'"
            )

    @property
    def address(self) -> Address | None:
        """Return the repository that its upstream, or else its origin, names."""
        return _remote_address(self._directory)

    @cached_property
    def graph(self) -> Graph:
        return Graph(self._directory, self._refs)

    def read(self, numbers: Sequence[int]) -> Iterator[Record]:
        """Yield the pull requests in the order given. Git works ahead while the caller deals with them."""
        generated = GeneratedFiles(self._directory, self._refs.default)
        waiting = deque[Future[list[PullRequest]]]()
        with ThreadPoolExecutor(_READERS) as pool:
            for start in range(0, len(numbers), _BATCH):
                works = list(map(self.graph.work, numbers[start : start + _BATCH]))
                waiting.append(pool.submit(list, describe(self._directory, works, generated)))
                if len(waiting) > _READERS:
                    yield from map(self.with_outcome, waiting.popleft().result())
            while waiting:
                yield from map(self.with_outcome, waiting.popleft().result())

    def with_outcome(self, pull: PullRequest) -> Record:
        """Return a record from git, with the date of its files, and as merged if git shows that it was."""
        origins = {"files": Origin("git", moment(self.graph.committed_at(pull.number)))}
        fields = structs.asdict(pull)
        if (seconds := self.graph.merged_at(pull.number)) is not None:
            origins["state"] = Origin("git", moment(seconds))
            fields |= {"merged_at": moment(seconds), "inferred": (*pull.inferred, "state", "merged_at")}
        return Record(**fields, source="git", origins=origins)


def remote_address(directory: Path) -> Address:
    """Return the repository that the clone's upstream, or else its origin, names."""
    if not (address := _remote_address(directory)):  # the URL may hold a password, so it is not shown
        raise InputError("Give OWNER/NAME, or run this in a clone whose upstream or origin names it.")
    return address


def has_upstream(directory: Path) -> bool:
    """Say whether the clone itself names the repository that it sends pull requests to."""
    return bool(ask(directory, "config", "--get", "remote.upstream.url"))


def _remote_address(directory: Path) -> Address | None:
    remote = main_remote(directory)
    return parse_remote(remote[1]) if remote else None
