"""Implements the Forge protocol over GitHub's API."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from urllib.parse import quote

from indexer.forges.forge import ForgeError, Listed, Standing
from indexer.forges.github.host import PUBLIC, Host
from indexer.forges.github.listing import GraphqlLister, RestLister
from indexer.forges.github.queries import REPOSITORIES, VIEWER, Graphql
from indexer.forges.github.replies import is_account, nodes
from indexer.forges.http import passing_over
from indexer.forges.rest import HubForge, Json
from indexer.model import Kind, Repository

_SETTLED = timedelta(minutes=5)  # until then, another change may bear the same date or be listed late


class Adapter(HubForge):
    """This is the forge for one GitHub. The Forge protocol documents each method."""

    def limitation(self) -> str | None:
        if self.token:
            return None
        return (
            "With no token, GitHub allows 60 requests an hour, each for 100 items. "
            f"{self._site.token_advice} or `gh auth login` would lift that, and add files, closing issues "
            "and private repositories."
        )

    def repositories(self, owner: str) -> Iterator[Listed]:
        with self._transport.parsing():
            rest = self._transport.items(f"/users/{owner}/repos?sort=created&direction=asc&per_page=100")
            yield from self._stamped(owner) if self.token else map(self._listed, rest)

    def lister(self, repo: Repository, kind: Kind) -> RestLister:
        return (GraphqlLister if self.token else RestLister)(self._transport, repo, kind, self._root(repo))

    def standings(self, repo: Repository, kind: Kind, numbers: Sequence[int]) -> dict[int, Standing]:
        with self._transport.parsing():
            return GraphqlLister(self._transport, repo, kind, self._root(repo)).standings(numbers)

    def is_public(self, repo: Repository) -> bool:
        # An Enterprise Server in private mode also says "public", but shows nothing without a token.
        token = self.token if self.api_url == PUBLIC else None
        transport, hidden = self._transport.under(token), [404] if token else [401, 404]
        with transport, transport.parsing(), passing_over(*hidden):
            facts = transport.exchange("GET", f"/repositories/{int(repo.forge_id or 0)}").data
            return facts["private"] is False and facts.get("visibility", "public") == "public"
        return False

    def is_maintainer(self, repo: Repository, account: str) -> bool:
        # A comment's `author_association` would pass any member of the organization, and miss private ones.
        with self._transport.parsing(), passing_over(404):
            role = self._transport.read(f"/repos/{repo.path}/collaborators/{quote(account)}/permission").data
            return role["permission"] in ("admin", "write") or role.get("role_name") == "triage"
        return False

    def comment_was_deleted(self, repo: Repository, kind: Kind, number: int) -> bool:
        with self._transport.parsing():
            events = GraphqlLister(self._transport, repo, kind, self._root(repo)).deletions(number)
            return any(self._is_us(e["deletedCommentAuthor"]) and not self._is_us(e["actor"]) for e in events)

    def set_label(self, repo: Repository, kind: Kind, number: int, label: str, *, on: bool) -> None:
        path = f"/repos/{repo.path}/issues/{number}/labels"
        if on:
            self._transport.write("POST", path, {"labels": [label]})
        else:
            with passing_over(404):
                self._transport.write("DELETE", f"{path}/{quote(label, safe='')}")

    def close_as_duplicate(self, repo: Repository, kind: Kind, number: int, original: int) -> None:
        path, change = f"/repos/{repo.path}/{kind}s", {"state": "closed"}
        if kind == "issue":
            with self._transport.parsing(), passing_over(422):  # an old Enterprise Server lacks the reason
                found = self._transport.read(f"{path}/{original}").data
                named = {"state_reason": "duplicate", "duplicate_issue_id": found["id"]}
                self._transport.write("PATCH", f"{path}/{number}", change | named)
                return
            change["state_reason"] = "not_planned"
        self._transport.write("PATCH", f"{path}/{number}", change)

    def reopen(self, repo: Repository, kind: Kind, number: int) -> None:
        self._transport.write("PATCH", f"/repos/{repo.path}/{kind}s/{number}", {"state": "open"})

    def _stamped(self, owner: str) -> Iterator[Listed]:
        # The query also gives an App the public repositories that it was not installed on.
        installed = self._transport.items("/installation/repositories?per_page=100", "repositories")
        is_app = isinstance(self._site, Host) and self._site.has_app
        reached = {one["id"] for one in installed} if is_app else None
        page: Json = {"endCursor": None, "hasNextPage": True}
        while page["hasNextPage"]:
            reply = Graphql(self._transport).ask(REPOSITORIES, {"owner": owner, "after": page["endCursor"]})
            if not (found := reply.data["data"]["repositoryOwner"]):
                raise ForgeError(f"{self._site.name} has no owner {owner}.", 404)
            page = found["repositories"]["pageInfo"]
            for one in nodes(found["repositories"]):  # the token may be refused some
                path, forge_id = self._site.address(one["nameWithOwner"]).path, one["databaseId"]
                if reached is None or forge_id in reached:
                    facts = one["isFork"], one["isArchived"], _stamp(one, reply.time)
                    yield Listed(path, str(forge_id), str(found["databaseId"]), *facts)

    def _is_us(self, account: Json | None) -> bool:
        return is_account(account, self._login)

    @cached_property
    def _login(self) -> str:
        return str(Graphql(self._transport).ask(VIEWER, {}).data["data"]["viewer"]["login"])


def _stamp(repo: Json, time: datetime) -> str:
    lists = [repo["pullRequests"], repo["issues"]]
    dates = [node and node["updatedAt"] for one in lists for node in one["nodes"] or ()]
    is_settled = all(date and time - datetime.fromisoformat(date) > _SETTLED for date in dates)
    return str([dates, [one["totalCount"] for one in lists]]) if is_settled else ""
