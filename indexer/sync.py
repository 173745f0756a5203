"""Fills an index from GitHub and from clones. Sources load only when they are used, so `find` stays quick."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

import msgspec
from msgspec.structs import replace
from platformdirs import user_cache_path

from indexer.errors import InputError, SourceError
from indexer.index import Index
from indexer.model import MAX_NUMBER, Changes, PullRequest, repo_name
from indexer.sources.github.host import Host
from indexer.sources.github.state import NOTE, SyncState, read_state

if TYPE_CHECKING:
    from indexer.sources.git import Clone
    from indexer.sources.github.client import Client


# Pull requests for each write. A kill loses one chunk, and each chunk has a fixed cost, so they grow.
_FIRST_CHUNK, _LARGEST_CHUNK = 8000, 32_000
_FETCH_PATIENCE = 10  # seconds that a query waits for a rate limit


class Watcher:
    """Hears how a sync goes. Override what you want to show."""

    def progress(self, stage: str, done: int, total: int | None) -> None: ...

    def message(self, text: str) -> None: ...

    def wait(self, reason: str, seconds: float) -> None:
        """Must take that long."""
        time.sleep(seconds)


class Synced(NamedTuple):
    repo: str  # which is not the name asked for, if the repository was renamed
    text: Changes
    diffs: Changes | None


def sync(
    index: Index,
    repo: str,
    *,
    api_url: str | None = None,
    token: str | None = None,
    diffs: bool = True,
    watcher: Watcher | None = None,
) -> Synced:
    """Fetch what changed on GitHub, and then the diffs. The token defaults to the user's own."""
    from indexer.sources.github.client import Client
    from indexer.sources.github.pages import RenamedError

    repo, watcher = repo_name(repo), watcher or Watcher()
    host = _host(repo, api_url, _state(index, repo))
    with Client(host, token or host.find_token(), wait=watcher.wait) as client:
        if not client.token:
            watcher.message(
                "With no token, GitHub allows 6,000 pull requests an hour, read newest first. "
                "GITHUB_TOKEN or `gh auth login` would lift that, and add files, closing issues "
                "and private repositories."
            )
        try:
            text, state = _sync_text(index, repo, client, watcher)
        except RenamedError as renamed:
            repo = _move(index, repo, renamed.new, host, watcher)
            text, state = _sync_text(index, repo, client, watcher)
        if not diffs:
            return Synced(repo, text, None)
        return Synced(repo, text, _sync_diffs(index, repo, client, state, watcher))


def fetch_missing(index: Index, repo: str, number: int) -> bool:
    """Fetch and store one pull request with its diff, if the repository is synced from GitHub and has it."""
    repo = repo_name(repo)
    if not (state := _state(index, repo)) or not 0 < number <= MAX_NUMBER:
        return False
    from indexer.sources.github.client import Client
    from indexer.sources.github.single import fetch_pull

    host = _host(repo, None, state)
    with Client(host, host.find_token(), patience=_FETCH_PATIENCE) as client:
        pull = fetch_pull(client, repo, number)
    if pull:
        index.add(repo, _keeping_whole_lists(index, repo, [pull]))
    return pull is not None


def index_clone(index: Index, repo: str, directory: Path, *, watcher: Watcher | None = None) -> Changes:
    """Read the pull requests whose heads are new or have moved."""
    from indexer.sources.git import Clone

    clone = Clone(directory)
    clone.require_pulls()
    return _index_heads(index, repo_name(repo), clone, watcher or Watcher(), add_new=True)


def _sync_text(index: Index, repo: str, client: "Client", watcher: Watcher) -> tuple[Changes, SyncState]:
    from indexer.sources.github.changes import read_changes
    from indexer.sources.github.graphql import GraphqlLister
    from indexer.sources.github.rest import RestLister

    state = _state(index, repo)
    if not state or state.api_url != client.host.api_url:
        state = SyncState(api_url=client.host.api_url)
    lister = (GraphqlLister if client.token else RestLister)(client, repo, state.page_size)
    start = state.positions.get(lister.api)
    if not start and (other := state.positions.get("graphql")) and other.backfill is None:
        start = replace(other, refresh=None)  # REST has nothing to add to a history that GraphQL has read
    held = index.store.status(repo).pulls if repo in index.store.repositories() else 0
    tally = Changes()
    watcher.progress("Pull requests", held, state.total)
    for page, position in read_changes(lister, start):
        tally += index.add(repo, _keeping_whole_lists(index, repo, page.pulls))
        state = replace(
            state,
            total=state.total if page.total is None else page.total,
            positions={**state.positions, lister.api: position},
            page_size=lister.size,
            diffs_through=None if tally.added or tally.updated else state.diffs_through,
        )
        _save(index, repo, state)
        watcher.progress("Pull requests", held + tally.added, state.total)
    total = state.total if client.token else held + tally.added  # REST counts only when asked to
    state = replace(state, total=total, synced_at=datetime.now(UTC).replace(microsecond=0))
    _save(index, repo, state)
    return replace(tally, unchanged=max(held - tally.updated, 0)), state


def _sync_diffs(index: Index, repo: str, client: "Client", state: SyncState, watcher: Watcher) -> Changes:
    from indexer.sources.git import Clone
    from indexer.sources.git.mirror import mirror

    newest = max((position.newest for position in state.positions.values() if position.newest), default=None)
    if newest == state.diffs_through:  # a push counts as a change, so no head has moved
        return Changes()
    watcher.progress("Fetching commits", 0, None)
    url = f"{client.host.site}/{repo}.git"
    try:
        with mirror(_cache(client.host, repo), url, client.token) as directory:
            changes = _index_heads(index, repo, Clone(directory), watcher, add_new=False)
    except SourceError as error:
        raise SourceError(
            f"The text of {repo} is indexed, but not its diffs (--no-diffs skips them). {error}"
        ) from error
    _save(index, repo, replace(state, diffs_through=newest))
    return changes


def _index_heads(index: Index, repo: str, clone: "Clone", watcher: Watcher, *, add_new: bool) -> Changes:
    """Without `add_new`, only those in the index are read: a ref can outlive its pull request."""
    watcher.progress("Reading history", 0, None)
    moved, merged, same = set(clone.heads if add_new else ()), [], 0
    for pull in index.store.records(repo, diffs=False) if repo in index.store.repositories() else ():
        if pull.number not in clone.heads:
            continue
        if pull.commit != clone.heads[pull.number] or pull.commit_fingerprints is None:
            moved.add(pull.number)
            continue
        moved.discard(pull.number)
        if pull.state is None and (ended := clone.with_outcome(pull)).state:  # a merge moves no head
            merged.append(ended)
        else:
            same += 1
    total, changes = len(merged) + len(moved), Changes(unchanged=same)
    pulls = _reported(chain(merged, clone.read(sorted(moved))), total, watcher)
    size = _FIRST_CHUNK
    for first in pulls:
        changes += index.add(repo, chain([first], islice(pulls, size - 1)))
        size = min(2 * size, _LARGEST_CHUNK)
    return changes


def _reported(pulls: Iterable[PullRequest], total: int, watcher: Watcher) -> Iterator[PullRequest]:
    lacking = 0
    for done, pull in enumerate(pulls, 1):
        watcher.progress("Diffs", done, total)
        lacking += pull.commit is None
        yield pull
    if lacking:
        watcher.message(f"The clone is partial, and lacks the diffs of {lacking:,} of its pull requests.")


def _keeping_whole_lists(index: Index, repo: str, pulls: list[PullRequest]) -> list[PullRequest]:
    """A list of files that GitHub cut short must not replace the one from git."""
    cut = [pull.number for pull in pulls if "files" in pull.inferred]
    stored = index.store.history(repo).pulls(cut) if cut else {}
    whole = {number for number, pull in stored.items() if pull.commit}
    return [replace(pull, files=None, inferred=()) if pull.number in whole else pull for pull in pulls]


def _move(index: Index, old: str, new: str, host: Host, watcher: Watcher) -> str:
    watcher.message(f"{old} is now {new}, and is indexed under that name.")
    for suffix in (".git", ".chosen"):
        source, target = _cache(host, old, suffix), _cache(host, new, suffix)
        if source.exists() and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
    if old in index.store.repositories():
        index.rename(old, new)
    return new


def _host(repo: str, api_url: str | None, state: SyncState | None) -> Host:
    """Anyone who shares the store can write its notes, so a note alone never decides where the token goes."""
    host = Host.at(api_url)
    if api_url:
        chosen = _cache(host, repo, ".chosen")
        with suppress(OSError):  # it only saves typing the URL again
            chosen.parent.mkdir(parents=True, exist_ok=True)
            chosen.touch()
    if api_url or not state or state.api_url == host.api_url:
        return host
    noted = Host.at(state.api_url)
    if os.environ.get("GITHUB_API_URL") or not _cache(noted, repo, ".chosen").exists():
        raise InputError(
            f"{repo} was synced from {noted.api_url}, not from {host.api_url}. "
            "If you trust it with your token, set GITHUB_API_URL to it."
        )
    return noted


def _cache(host: Host, repo: str, suffix: str = ".git") -> Path:
    return user_cache_path("prdup", appauthor=False) / quote(host.site, safe="") / f"{repo}{suffix}"


def _state(index: Index, repo: str) -> SyncState | None:
    return read_state(index.store.notes(repo, NOTE))


def _save(index: Index, repo: str, state: SyncState) -> None:
    index.store.set_note(repo, NOTE, msgspec.json.encode(state).decode())
