"""Two GitHubs can each have a repository of one name, and the one must not be taken for the other."""

import msgspec

from indexer.errors import InputError
from indexer.index import Index
from indexer.sources.github.host import Host
from indexer.sources.github.state import SyncState
from indexer.sync import NOTE


def require_origin(index: Index, repo: str, host: Host) -> None:
    note = index.store.notes(repo, NOTE).get(NOTE)
    if note and (origin := msgspec.json.decode(note, type=SyncState).api_url) != host.api_url:
        raise InputError(f"{repo} was synced from {origin}, not from {host.api_url}. Set GITHUB_API_URL.")
