"""Lists pull requests over REST, which needs no token and has no files."""

from urllib.parse import parse_qs, urlsplit

from indexer.model import repo_name
from indexer.sources.files import from_json
from indexer.sources.github.client import Client
from indexer.sources.github.failures import GitHubError
from indexer.sources.github.pages import Order, Page, RenamedError, understood


class RestLister:
    api = "rest"

    def __init__(self, client: Client, repo: str, size: int) -> None:
        self._client, self._repo = client, repo
        self.size = size  # kept for GraphQL: with 60 requests an hour, every page here is a full one

    def page(self, order: Order, cursor: str, *, only_one: bool = False) -> Page:
        # Newest first, so a new or edited pull request shifts the pages towards a repeat, never a gap.
        query = cursor or f"state=all&sort={order}&direction=desc&per_page={1 if only_one else 100}"
        try:
            reply = self._client.request("GET", f"/repos/{self._repo}/pulls?{query}")
        except GitHubError as error:
            if error.status == 404:
                require_name(self._client, self._repo)
            raise
        if reply.redirected:
            require_name(self._client, self._repo)
        with understood(self._client):
            pulls = [from_json(item) for item in reply.data[:]]
            queries = {relation: urlsplit(url).query for relation, url in reply.links.items()}
            last = parse_qs(queries.get("last", "")).get("page", [len(pulls)])
            return Page(pulls, queries.get("next"), int(last[0]) if only_one else None, reply.time)


def require_name(client: Client, repo: str) -> None:
    """Raise unless GitHub shows the repository, and under this name."""
    try:
        reply = client.request("GET", f"/repos/{repo}")
    except GitHubError as error:
        if error.status != 404:
            raise
        raise not_found(client, repo) from error
    with understood(client):
        name = repo_name(reply.data["full_name"])
    if name != repo:
        raise RenamedError(repo, name)


def not_found(client: Client, repo: str) -> GitHubError:
    advice = "the token has no access to it" if client.token else "it is private and needs GITHUB_TOKEN"
    return GitHubError(f"{client.host.name} has no repository {repo}, or {advice}.", 404)
