"""Lists pull requests over GraphQL, in pages as large as GitHub can answer in time."""

from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import structs

from indexer.model import PullRequest, repo_name
from indexer.sources.files import from_json
from indexer.sources.github.client import ATTEMPTS, Client
from indexer.sources.github.failures import GitHubError, OverloadError, graphql_errors
from indexer.sources.github.pages import Order, Page, RenamedError, understood
from indexer.sources.github.rest import not_found, require_name
from indexer.sources.github.state import MAX_PAGE

_FIELDS = """
fragment Fields on PullRequest {
  number title body state isDraft url baseRefName headRefName
  createdAt updatedAt closedAt mergedAt
  author { __typename login }
  files(first: 100) @include(if: $files) { totalCount nodes { path } }
  closingIssuesReferences(first: 25) { nodes { number url } }
}"""
LIST = (
    """
query List(
  $owner: String!, $name: String!, $size: Int!, $after: String, $order: IssueOrder!, $files: Boolean!
) {
  repository(owner: $owner, name: $name) {
    nameWithOwner
    pullRequests(first: $size, after: $after, orderBy: $order) {
      totalCount
      pageInfo { hasNextPage endCursor }
      nodes { ...Fields }
    }
  }
}"""
    + _FIELDS
)
ONE = (
    """
query One($owner: String!, $name: String!, $number: Int!, $files: Boolean!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { ...Fields } }
}"""
    + _FIELDS
)

ORDERS = {
    "created": {"field": "CREATED_AT", "direction": "ASC"},
    "updated": {"field": "UPDATED_AT", "direction": "DESC"},
}
_LASTING = {"FORBIDDEN", "INSUFFICIENT_SCOPES", "NOT_FOUND", "INVALID_CURSOR_ARGUMENTS"}
_GROW_AFTER = 4  # good pages in a row


class GraphqlLister:
    api = "graphql"

    def __init__(self, client: Client, repo: str, size: int) -> None:
        self._client, self._repo = client, repo
        self.size, self._streak = min(max(size, 1), MAX_PAGE), 0

    def page(self, order: Order, cursor: str, *, only_one: bool = False) -> Page:
        while self.size > 1 and not only_one:
            try:
                return self._counted(self._ask(order, cursor, self.size, files=True, attempts=1))
            except OverloadError:
                self.size, self._streak = self.size // 2, 0
                self._client.wait(f"{self._client.host.name} failed to answer", 0.25)
        with suppress(OverloadError):
            return self._counted(self._ask(order, cursor, 1, files=True, attempts=3))
        return self._ask(order, cursor, 1, files=False, attempts=ATTEMPTS)

    def _counted(self, page: Page) -> Page:
        self._streak += 1
        if self._streak >= _GROW_AFTER:
            self.size, self._streak = min(self.size * 2, MAX_PAGE), 0
        return page

    def _ask(self, order: Order, cursor: str, size: int, *, files: bool, attempts: int) -> Page:
        variables = {"size": size, "after": cursor or None, "order": ORDERS[order], "files": files}
        # With nothing left to give up, part of a reply is better than none.
        verify = partial(_verify, self._client, whole=files)
        reply = self._client.query(LIST, _names(self._repo) | variables, verify, attempts)
        errors = graphql_errors(reply.data)
        if cursor and any(error.get("type") == "INVALID_CURSOR_ARGUMENTS" for error in errors):
            return self._ask(order, "", size, files=files, attempts=attempts)
        with understood(self._client):
            found = _repository(reply.data)
            if found and (name := repo_name(found["nameWithOwner"])) != self._repo:
                raise RenamedError(self._repo, name)
            if not (listed := found.get("pullRequests")):
                raise self._refusal(errors)
            pulls = [_record(node) for node in listed["nodes"] or () if node]
            after = listed["pageInfo"]["endCursor"] if listed["pageInfo"]["hasNextPage"] else None
            if after == cursor:
                raise ValueError("the list does not advance")
            return Page(pulls, after, int(listed["totalCount"]), reply.time)

    def _refusal(self, errors: list[dict[str, Any]]) -> GitHubError:
        if errors[0].get("type") == "NOT_FOUND":
            require_name(self._client, self._repo)  # REST knows old names
            return not_found(self._client, self._repo)
        return GitHubError(f"{self._client.host.name} refused the query: {str(errors[0]['message'])[:300]}")


def read_one(client: Client, repo: str, number: int) -> PullRequest | None:
    """Without its files."""
    variables = _names(repo) | {"number": number, "files": False}
    reply = client.query(ONE, variables, partial(_verify, client, whole=True), ATTEMPTS)
    with understood(client):
        node = _repository(reply.data).get("pullRequest")
        return _record(node) if node else None


def _verify(client: Client, reply: Any, *, whole: bool) -> None:
    """A query that runs out of time can still be answered with 200, and with holes or no data."""
    # A query that does not fit the server's schema has a code, and will never work.
    passing = [e for e in graphql_errors(reply) if e.get("type") not in _LASTING and not _has_code(e)]
    with understood(client):
        if passing and (whole or not _repository(reply).get("pullRequests")):
            said = str(passing[0].get("message"))[:300]
            raise OverloadError(f"{client.host.name} could not answer the query: {said}")


def _has_code(error: dict[str, Any]) -> bool:
    return isinstance(error.get("extensions"), dict) and "code" in error["extensions"]


def _repository(reply: Any) -> Any:
    return (reply.get("data") or {}).get("repository") or {}


def _names(repo: str) -> dict[str, object]:
    return dict(zip(("owner", "name"), repo.split("/"), strict=True))


def _record(node: dict[str, Any]) -> PullRequest:
    pull = from_json(node)
    # A list that was cut short counts as a guess, so that git's whole one replaces it.
    cut = pull.files is not None and len(pull.files) < node["files"].get("totalCount", 0)
    return structs.replace(pull, inferred=("files",)) if cut else pull
