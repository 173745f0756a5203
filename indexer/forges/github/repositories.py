"""Lists an owner's repositories: over GraphQL with a token, and over REST without."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from indexer.forges.forge import ForgeError, Listed
from indexer.forges.github.host import Host
from indexer.forges.github.queries import Graphql
from indexer.forges.http import Transport
from indexer.forges.rest import Json

_LATEST = "(first: 1, orderBy: {field: UPDATED_AT, direction: DESC}) { totalCount nodes { updatedAt } }"
QUERY = f"""
query Repositories($owner: String!, $after: String) {{
  repositoryOwner(login: $owner) {{
    repositories(
      first: 50, after: $after, ownerAffiliations: [OWNER], orderBy: {{field: CREATED_AT, direction: ASC}}
    ) {{
      pageInfo {{ hasNextPage endCursor }}
      nodes {{ databaseId nameWithOwner isFork isArchived pullRequests{_LATEST} issues{_LATEST} }}
    }}
  }}
}}"""
_SETTLED = timedelta(minutes=5)  # until then, another change may bear the same date or be listed late


def list_repositories(transport: Transport, owner: str) -> Iterator[Listed]:
    host = transport.site
    if not transport.token:
        for one in transport.items(f"/users/{owner}/repos?sort=created&direction=asc&per_page=100"):
            yield Listed(host.address(one["full_name"]).path, str(one["id"]), one["fork"], one["archived"])
        return
    # The query also gives an App the public repositories that it was not installed on.
    installed = transport.items("/installation/repositories?per_page=100", "repositories")
    reached = {one["id"] for one in installed} if isinstance(host, Host) and host.has_app else None
    page: Json = {"endCursor": None, "hasNextPage": True}
    while page["hasNextPage"]:
        reply = Graphql(transport).ask(QUERY, {"owner": owner, "after": page["endCursor"]})
        if not (found := reply.data["data"]["repositoryOwner"]):
            raise ForgeError(f"{host.name} has no owner {owner}.", 404)
        page = found["repositories"]["pageInfo"]
        for one in filter(None, found["repositories"]["nodes"]):  # the token may be refused some
            path, stamp = host.address(one["nameWithOwner"]).path, _stamp(one, reply.time)
            if reached is None or one["databaseId"] in reached:
                yield Listed(path, str(one["databaseId"]), one["isFork"], one["isArchived"], stamp)


def _stamp(repo: Json, time: datetime) -> str:
    lists = [repo["pullRequests"], repo["issues"]]
    dates = [node and node["updatedAt"] for one in lists for node in one["nodes"] or ()]
    is_settled = all(date and time - datetime.fromisoformat(date) > _SETTLED for date in dates)
    return str([dates, [one["totalCount"] for one in lists]]) if is_settled else ""
