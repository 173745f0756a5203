"""Reads pull requests over GraphQL, which needs a token, and over REST, which has no files."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qs, urlsplit

from indexer.errors import InputError
from indexer.forges.forge import ForgeError, MovedError, ReplacedError
from indexer.forges.github.http import ATTEMPTS, OverloadError, Reply, Transport, graphql_errors
from indexer.forges.github.replies import Json, from_graphql, from_rest
from indexer.model import Record, Repository
from indexer.refs import parse_repo

MAX_PAGE = 50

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
    databaseId nameWithOwner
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
  repository(owner: $owner, name: $name) {
    databaseId nameWithOwner
    pullRequest(number: $number) { ...Fields }
  }
}"""
    + _FIELDS
)

ORDERS = {
    "created": {"field": "CREATED_AT", "direction": "ASC"},
    "updated": {"field": "UPDATED_AT", "direction": "DESC"},
}
_LASTING = {"FORBIDDEN", "INSUFFICIENT_SCOPES", "NOT_FOUND", "INVALID_CURSOR_ARGUMENTS"}
_GROW_AFTER = 4  # good pages in a row


Order = Literal["created", "updated"]


class Page(NamedTuple):
    """A page is part of a list. `next` is the cursor of the rest, and `time` is GitHub's clock."""

    forge_id: str
    pulls: list[Record]
    next: str | None = None
    total: int | None = None
    time: datetime | None = None


class RestLister:
    """Reads one repository's pull requests in full pages, since it may have only 60 requests an hour."""

    api = "rest"

    def __init__(self, transport: Transport, repo: Repository, size: int = MAX_PAGE) -> None:
        self._transport, self._repo = transport, repo
        self.size = min(max(size, 1), MAX_PAGE)  # of GraphQL's pages
        self._forge_id = repo.forge_id

    def page(self, order: Order, cursor: str, *, only_one: bool = False) -> Page:
        """Read a page. The cursor "" is the start, and by "updated" the latest change comes first."""
        # Newest first, so a new or edited pull request shifts the pages towards a repeat, never a gap.
        query = cursor or f"state=all&sort={order}&direction=desc&per_page={1 if only_one else 100}"
        try:
            reply = self._transport.request("GET", f"/repos/{self._repo.path}/pulls?{query}")
        except ForgeError as error:
            if error.status == 404:
                self._look_up()
            raise
        with self._transport.parsing():
            pulls = [from_rest(item) for item in reply.data[:]]
            forge_id = self._identify_pull(reply.data[0]) if pulls else self._look_up()
            queries = {relation: urlsplit(url).query for relation, url in reply.links.items()}
            last = parse_qs(queries.get("last", "")).get("page", [len(pulls)])
            return Page(forge_id, pulls, queries.get("next"), int(last[0]) if only_one else None, reply.time)

    def one(self, number: int) -> Page:
        """Read one pull request without its files. If there is none, the error has the status 404."""
        pull = self._transport.request("GET", f"/repos/{self._repo.path}/pulls/{number}").data
        with self._transport.parsing():
            return Page(self._identify_pull(pull), [from_rest(pull)])

    def _identify(self, forge_id: int, name: str) -> str:
        """Return the id in a reply, if the reply is about the repository that was asked for."""
        if self._forge_id not in (None, str(forge_id)):
            raise ReplacedError(self._repo)
        if name.lower() != self._repo.path:
            with suppress(InputError):
                raise MovedError(self._repo, parse_repo(name).path)
            raise ValueError("the repository has no valid name")
        self._forge_id = str(int(forge_id))
        return self._forge_id

    def _identify_pull(self, pull: Json) -> str:
        return self._identify(pull["base"]["repo"]["id"], pull["base"]["repo"]["full_name"])

    def _look_up(self) -> str:
        """Ask REST for the repository itself, because it also knows former names."""
        try:
            found = self._transport.request("GET", f"/repos/{self._repo.path}").data
        except ForgeError as error:
            raise self._not_found() if error.status == 404 else error from None
        with self._transport.parsing():
            return self._identify(found["id"], found["full_name"])

    def _not_found(self) -> ForgeError:
        host, token = self._transport.host, self._transport.token
        advice = "the token has no access to it" if token else f"it is private and needs {host.token_advice}"
        return ForgeError(f"{host.name} has no repository {self._repo.path}, or {advice}.", 404)


class GraphqlLister(RestLister):
    """Reads pages as large as GitHub can answer in time. REST explains what GraphQL does not find."""

    api = "graphql"
    _streak = 0

    def page(self, order: Order, cursor: str, *, only_one: bool = False) -> Page:
        while self.size > 1 and not only_one:
            try:
                return self._counted(self._ask(order, cursor, self.size, files=True, attempts=1))
            except OverloadError:
                self.size, self._streak = self.size // 2, 0
                self._transport.wait(f"{self._transport.host.name} failed to answer", 0.25)
        with suppress(OverloadError):
            return self._counted(self._ask(order, cursor, 1, files=True, attempts=3))
        return self._ask(order, cursor, 1, files=False, attempts=ATTEMPTS)

    def one(self, number: int) -> Page:
        reply = self._query(ONE, {"number": number, "files": False}, ATTEMPTS, whole=True)
        with self._transport.parsing():
            found = _repository(reply.data)
            if node := found.get("pullRequest"):
                return Page(self._identify(found["databaseId"], found["nameWithOwner"]), [from_graphql(node)])
        return super().one(number)

    def _query(self, query: str, variables: Json, attempts: int, *, whole: bool) -> Reply:
        owner, _, name = self._repo.path.partition("/")
        verify = partial(_verify, self._transport, whole=whole)
        return self._transport.query(query, {"owner": owner, "name": name, **variables}, verify, attempts)

    def _counted(self, page: Page) -> Page:
        self._streak += 1
        if self._streak >= _GROW_AFTER:
            self.size, self._streak = min(self.size * 2, MAX_PAGE), 0
        return page

    def _ask(self, order: Order, cursor: str, size: int, *, files: bool, attempts: int) -> Page:
        variables = {"size": size, "after": cursor or None, "order": ORDERS[order], "files": files}
        # With nothing left to give up, part of a reply is better than none.
        reply = self._query(LIST, variables, attempts, whole=files)
        errors = graphql_errors(reply.data)
        if cursor and any(error.get("type") == "INVALID_CURSOR_ARGUMENTS" for error in errors):
            return self._ask(order, "", size, files=files, attempts=attempts)
        with self._transport.parsing():
            found = _repository(reply.data)
            forge_id = self._identify(found["databaseId"], found["nameWithOwner"]) if found else ""
            if not (listed := found.get("pullRequests")):
                raise self._refusal(errors)
            pulls = [from_graphql(node) for node in listed["nodes"] or () if node]
            after = listed["pageInfo"]["endCursor"] if listed["pageInfo"]["hasNextPage"] else None
            if after == cursor:
                raise ValueError("the list does not advance")
            return Page(forge_id, pulls, after, int(listed["totalCount"]), reply.time)

    def _refusal(self, errors: list[dict[str, Any]]) -> ForgeError:
        if errors[0].get("type") == "NOT_FOUND":
            self._look_up()
            return self._not_found()
        return ForgeError(f"{self._transport.host.name} refused the query: {str(errors[0]['message'])[:300]}")


def _verify(transport: Transport, reply: Any, *, whole: bool) -> None:
    """Raise OverloadError for a query that ran out of time, which GitHub may answer with 200 and holes."""
    # A query that does not fit the server's schema has a code, and will never work.
    passing = [e for e in graphql_errors(reply) if e.get("type") not in _LASTING and not _has_code(e)]
    with transport.parsing():
        if passing and (whole or not _repository(reply).get("pullRequests")):
            said = str(passing[0].get("message"))[:300]
            raise OverloadError(f"{transport.host.name} could not answer the query: {said}")


def _has_code(error: dict[str, Any]) -> bool:
    return isinstance(error.get("extensions"), dict) and "code" in error["extensions"]


def _repository(reply: Any) -> Any:
    return (reply.get("data") or {}).get("repository") or {}
