"""Builds the GraphQL queries, and sends them. GraphQL reports its failures inside a successful reply."""

from collections.abc import Sequence

from indexer.forges.http import ATTEMPTS, OverloadError, RateLimitError, Reply, Transport
from indexer.forges.rest import Json
from indexer.model import Kind

_SHARED = "number title body state url locked createdAt updatedAt closedAt author { __typename login }\n"
FIELDS: dict[Kind, str] = {
    "pull": _SHARED + "isDraft baseRefName headRefName mergedAt\n"
    "closingIssuesReferences(first: 100) { nodes { number url } }\n",
    "issue": _SHARED + "duplicateOf { url }\n",
}
EVENTS = """timelineItems(
  last: 50, itemTypes: [MARKED_AS_DUPLICATE_EVENT, UNMARKED_AS_DUPLICATE_EVENT, CLOSED_EVENT, REOPENED_EVENT]
) { nodes {
  __typename
  ... on MarkedAsDuplicateEvent { canonical { ... on UniformResourceLocatable { url } } }
  ... on UnmarkedAsDuplicateEvent { canonical { ... on UniformResourceLocatable { url } } }
  ... on ClosedEvent { duplicateOf { ... on UniformResourceLocatable { url } } }
} }
"""
FILES = "files(first: 100) { totalCount nodes { path } }"
DATES = "number updatedAt"
DELETIONS = """timelineItems(last: 100, itemTypes: [COMMENT_DELETED_EVENT]) {
  nodes { ... on CommentDeletedEvent {
    actor { __typename login } deletedCommentAuthor { __typename login }
  } }
}"""
_STANDING = """labels(first: 100) { nodes { name } }
closings: timelineItems(last: 1, itemTypes: [CLOSED_EVENT]) {
  nodes { ... on ClosedEvent { createdAt actor { __typename login } } }
}
"""
_LIVE = """headRefOid mergeable
statusCheckRollup { state }
latestOpinionatedReviews(last: 100, writersOnly: true) { nodes { state } }
"""
# REST's /user refuses the token of an app or a workflow.
VIEWER = "query Viewer { viewer { login } }"
_LATEST = "(first: 1, orderBy: {field: UPDATED_AT, direction: DESC}) { totalCount nodes { updatedAt } }"
REPOSITORIES = f"""
query Repositories($owner: String!, $after: String) {{
  repositoryOwner(login: $owner) {{
    ... on User {{ databaseId }} ... on Organization {{ databaseId }}
    repositories(
      first: 50, after: $after, ownerAffiliations: [OWNER], orderBy: {{field: CREATED_AT, direction: ASC}}
    ) {{
      pageInfo {{ hasNextPage endCursor }}
      nodes {{ databaseId nameWithOwner isFork isArchived pullRequests{_LATEST} issues{_LATEST} }}
    }}
  }}
}}"""
ORDERS = {
    "open": {"field": "CREATED_AT", "direction": "DESC"},
    "created": {"field": "CREATED_AT", "direction": "DESC"},
    "oldest": {"field": "CREATED_AT", "direction": "ASC"},
    "updated": {"field": "UPDATED_AT", "direction": "DESC"},
}

_NAMES = {"pull": ("pullRequest", "hasPullRequestsEnabled"), "issue": ("issue", "hasIssuesEnabled")}
# An old Enterprise Server lacks these. Each is on lines that a query can do without.
_RECENT_FIELDS = ("duplicateOf", "hasPullRequestsEnabled", "statusCheckRollup")
_LASTING = {"FORBIDDEN", "INSUFFICIENT_SCOPES", "NOT_FOUND", "INVALID_CURSOR_ARGUMENTS"}


def list_query(kind: Kind, fields: str, *, only_open: bool = False) -> str:
    states = ", states: [OPEN]" if only_open else ""
    return f"""
query List($owner: String!, $name: String!, $size: Int!, $after: String, $order: IssueOrder!) {{
  repository(owner: $owner, name: $name) {{
    databaseId nameWithOwner
    enabled: {_NAMES[kind][1]}
    items: {_NAMES[kind][0]}s(first: $size, after: $after, orderBy: $order{states}) {{
      totalCount pageInfo {{ hasNextPage endCursor }} nodes {{ {fields} }}
    }}
  }}
}}"""


def item_query(kind: Kind, fields: str) -> str:
    return f"""
query Item($owner: String!, $name: String!, $number: Int!) {{
  repository(owner: $owner, name: $name) {{
    databaseId nameWithOwner isArchived
    item: {_NAMES[kind][0]}(number: $number) {{ {fields} }}
  }}
}}"""


def standings_query(kind: Kind, numbers: Sequence[int]) -> str:
    items = " ".join(f"n{n:d}: {_NAMES[kind][0]}(number: {n:d}) {{ ...Standing }}" for n in numbers)
    return f"""
query Standings($owner: String!, $name: String!) {{
  repository(owner: $owner, name: $name) {{ databaseId nameWithOwner isArchived {items} }}
  viewer {{ login }}
}}
fragment Standing on {"PullRequest" if kind == "pull" else "Issue"} {{
  {FIELDS[kind]}{EVENTS}{_STANDING}{_LIVE if kind == "pull" else ""}
}}"""


class Graphql:
    """This sends queries to one GitHub, and leaves out the fields that it has said it lacks."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._site = transport, transport.site
        self.url = f"{self._site.api_url.removesuffix('/v3')}/graphql"
        self._lacking: set[str] = set()

    def ask(self, query: str, variables: Json, attempts: int = ATTEMPTS, *, holes: bool = False) -> Reply:
        """Send a query. One that ran out of time is repeated, unless it has data and `holes` accepts that."""
        return self._transport.persist(lambda: self._send(query, variables, holes), attempts)

    def _send(self, query: str, variables: Json, holes: bool) -> Reply:
        query = "\n".join(line for line in query.splitlines() if self._lacking.isdisjoint(line.split()))
        reply = self._transport.exchange("POST", self.url, {"query": query, "variables": variables})
        for error in reply.data.get("errors") or ():
            said, about = str(error.get("message"))[:300], error.get("extensions") or {}
            if str(error.get("type")).startswith("RATE_LIMIT") or "rate limit" in said.lower():
                raise RateLimitError(self._site, reply)
            if (field := about.get("fieldName")) in _RECENT_FIELDS and field not in self._lacking:
                self._lacking.add(field)
                return self._send(query, variables, holes)
            # A query that does not fit the server's schema has a code, and will never work.
            lasting = error.get("type") in _LASTING or "code" in about
            if not (lasting or (holes and (reply.data.get("data") or {}).get("repository"))):
                raise OverloadError(f"{self._site.name} could not answer the query: {said}")
        return reply
