"""Two GitHubs can each have a repository of one name, and the one must not be taken for the other."""

from indexer.errors import InputError
from indexer.index import Index
from indexer.sources.github.host import Host
from indexer.sources.github.state import NOTE, read_state


def require_origin(index: Index, repo: str, host: Host) -> None:
    state = read_state(index.store.notes(repo, NOTE))
    if state and (origin := state.api_url) != host.api_url:
        raise InputError(f"{repo} was synced from {origin}, not from {host.api_url}. Set GITHUB_API_URL.")
