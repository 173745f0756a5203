"""Indexes the commits and diffs of the pull requests in a clone."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from pathlib import Path

from msgspec.structs import replace

from indexer.index import Index
from indexer.interface import Watcher
from indexer.model import Address, Changes, Origin, PullRequest, Record, Repository
from indexer.refs import parse_repo
from indexer.sources.git import Clone

_CHUNK = 50_000  # pull requests for each write, which a kill loses. Each write starts its workers anew.


def index_clone(index: Index, repo: str, directory: Path, *, watcher: Watcher | None = None) -> Changes:
    """Read the pull requests whose heads are new or have moved.

    Args:
        index: The index to fill.
        repo: The repository. A new OWNER/NAME is on the host of the clone's remote.
        directory: A clone that has the refs of the pull requests.
        watcher: Hears of progress and messages.
    """
    address, clone = parse_repo(repo), Clone(directory)
    clone.require_pulls()
    remote = clone.address or Address(None, "")
    if not address.host:
        address = _on_host(index, address, remote)
    found = index.catalog.reserve(address)
    if remote.host in (None, found.host):
        found = index.catalog.update(found, forge=found.forge or clone.forge)
    return index_heads(index, found, clone, watcher or Watcher(), new=clone.heads)


def _on_host(index: Index, name: Address, remote: Address) -> Address:
    """Put a short name on the remote's host, unless it means a repository that the clone can add to."""
    there = Address(remote.host, name.path)
    found = index.catalog.find(there) or index.catalog.find(name)
    is_another = found and found.api_url and remote.path == name.path
    return found.address if found and not is_another else there


def index_heads(
    index: Index,
    repo: Repository,
    clone: Clone,
    watcher: Watcher,
    *,
    new: Iterable[int],
    ended_by: datetime | None = None,
) -> Changes:
    """Read the indexed pull requests whose heads have moved, and those of `new` that are not indexed.

    `ended_by` is a time at which the forge had given every open one, so that all the others have ended. That
    is recorded as git's guess, which gives way to whatever the forge says.
    """

    def with_end(pull: Record) -> Record:
        if pull.state or not ended_by:
            return pull
        origins = pull.origins | {"state": Origin("git", ended_by)}
        return replace(pull, state="closed", inferred=(*pull.inferred, "state"), origins=origins)

    watcher.progress("Reading history", 0, None)
    moved, ended, same = set(new), [], 0
    for pull in index.store.records(repo.pulls, diffs=False) if repo.indexed else ():
        if pull.number not in clone.heads:
            continue
        if _is_outdated(pull, clone):
            moved.add(pull.number)
            continue
        moved.discard(pull.number)
        if pull.is_open and pull.source != "forge" and (ended_by or clone.graph.merged_at(pull.number)):
            bare = PullRequest(number=pull.number, title=pull.title, inferred=("title",))
            ended.append(clone.with_outcome(bare))  # no head moves at an end
        else:
            same += 1
    changes = Changes(unchanged=same)
    read = _reported(clone.read(sorted(moved, reverse=True)), len(moved), watcher)
    pulls = map(with_end, chain(ended, read))
    for first in pulls:
        changes += index.add_to(repo, chain([first], islice(pulls, _CHUNK - 1)))
    return changes


def _is_outdated(pull: Record, clone: Clone) -> bool:
    """Say whether a stored diff must be read again. One from a file may be anything."""
    if pull.commit != clone.heads[pull.number] or pull.origin("commit").source != "git":
        return True
    return clone.graph.has_shrunk(pull.number, len(pull.commit_fingerprints or ()))


def _reported(pulls: Iterable[Record], total: int, watcher: Watcher) -> Iterator[Record]:
    lacking = 0
    for done, pull in enumerate(pulls, 1):
        watcher.progress("Diffs", done, total)
        lacking += pull.commit is None
        yield pull
    if lacking:
        watcher.message(f"The clone is partial, and lacks the diffs of {lacking:,} of its pull requests.")
