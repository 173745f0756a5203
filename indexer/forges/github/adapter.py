"""Implements the Forge protocol over GitHub's API."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from urllib.parse import quote

from indexer.forges.forge import Batch, Listed, Standing
from indexer.forges.github.host import PUBLIC, Host
from indexer.forges.github.listing import GraphqlLister, RestLister
from indexer.forges.github.queries import VIEWER, Graphql
from indexer.forges.github.replies import is_account
from indexer.forges.github.repositories import list_repositories
from indexer.forges.http import Transport, passing_over
from indexer.forges.rest import HubForge, Json, with_files
from indexer.model import Kind, Record, Repository

_MAX_FETCHED_FILES = 300  # three requests


class GitHub(HubForge):
    """This is the forge for one GitHub. The Forge protocol documents each method."""

    def __init__(self, host: Host, transport: Transport) -> None:
        super().__init__(transport)
        self._host, self._lister = host, GraphqlLister if transport.token else RestLister

    def limitation(self) -> str | None:
        if self.token:
            return None
        return (
            "With no token, GitHub allows 60 requests an hour, each for 100 items. "
            f"{self._host.token_advice} or `gh auth login` would lift that, and add files, closing issues "
            "and private repositories."
        )

    def repositories(self, owner: str) -> Iterator[Listed]:
        with self._transport.parsing():
            yield from list_repositories(self._transport, self._host, owner)

    def lister(self, repo: Repository, kind: Kind) -> RestLister:
        return self._lister(self._transport, self._host, repo, kind)

    def item(self, repo: Repository, kind: Kind, number: int, *, diff: bool = True) -> Batch:
        lister = self.lister(repo, kind)
        with self._transport.parsing():
            if not (record := lister.one(number)):
                return Batch(lister.forge_id, [], gone=number)
            record = self._with_diff(repo, record) if diff and kind == "pull" else record
        return Batch(lister.forge_id, [record], locked=lister.locked)

    def standings(self, repo: Repository, kind: Kind, numbers: Sequence[int]) -> dict[int, Standing]:
        with self._transport.parsing():
            return GraphqlLister(self._transport, self._host, repo, kind).standings(numbers)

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
            events = GraphqlLister(self._transport, self._host, repo, kind).deletions(number)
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
                named = {"duplicate_issue_id": self._transport.read(f"{path}/{original}").data["id"]}
                self._transport.write(
                    "PATCH", f"{path}/{number}", change | named | {"state_reason": "duplicate"}
                )
                return
            change["state_reason"] = "not_planned"
        self._transport.write("PATCH", f"{path}/{number}", change)

    def reopen(self, repo: Repository, kind: Kind, number: int) -> None:
        self._transport.write("PATCH", f"/repos/{repo.path}/{kind}s/{number}", {"state": "open"})

    def _with_diff(self, repo: Repository, pull: Record) -> Record:
        with passing_over(406, 422):  # too large for GitHub to diff
            listed = self._transport.items(f"/repos/{repo.path}/pulls/{pull.number}/files?per_page=100")
            files = list(islice(listed, _MAX_FETCHED_FILES))
            return with_files(pull, files, cut=len(files) == _MAX_FETCHED_FILES)
        return pull

    def _is_us(self, account: Json | None) -> bool:
        return is_account(account, self._login)

    @cached_property
    def _login(self) -> str:
        reply = Graphql(self._transport, self._host).ask(VIEWER, {})
        return str(reply.data["data"]["viewer"]["login"])
