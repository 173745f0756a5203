"""Implements the Forge protocol over GitHub's API."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from indexer.errors import InputError
from indexer.forges.forge import Batch, ForgeError
from indexer.forges.github.http import ATTEMPTS, Transport
from indexer.forges.github.listing import GraphqlLister, RestLister
from indexer.forges.github.paging import Progress, read_changes
from indexer.forges.github.replies import with_files
from indexer.model import Repository

# REST's /user refuses the token of an app or a workflow.
VIEWER = "query Viewer { viewer { login } }"

_MAX_FETCHED_FILES = 300  # three requests


class GitHub:
    """This is the forge for one GitHub. The Forge protocol documents each method."""

    kind = "github"

    def __init__(self, transport: Transport) -> None:
        self._transport, self._host = transport, transport.host
        self._lister = GraphqlLister if transport.token else RestLister
        self.api_url, self.token = transport.host.api_url, transport.token

    def limitation(self) -> str | None:
        if self.token:
            return None
        return (
            "With no token, GitHub allows 6,000 pull requests an hour, read newest first. "
            f"{self._host.token_advice} or `gh auth login` would lift that, and add files, closing issues "
            "and private repositories."
        )

    def changes(self, repo: Repository, position: dict[str, Any]) -> Iterator[Batch]:
        progress = msgspec.convert(position, Progress)
        lister = self._lister(self._transport, repo, progress.page_size)
        start = progress.positions.get(lister.api)
        if not start and (other := progress.positions.get("graphql")) and other.backfill is None:
            start = replace(other, refresh=None)  # REST has nothing to add to a history that GraphQL has read
        for page, reached in read_changes(lister, start):
            progress = Progress(positions={**progress.positions, lister.api: reached}, page_size=lister.size)
            newest = max(
                (place.newest for place in progress.positions.values() if place.newest), default=None
            )
            yield Batch(page.forge_id, page.pulls, msgspec.to_builtins(progress), page.total, newest)

    def pull(self, repo: Repository, number: int) -> Batch | None:
        try:
            page = self._lister(self._transport, repo).one(number)
        except ForgeError as error:
            if error.status == 404:
                return None
            raise
        [pull] = page.pulls
        try:
            with self._transport.parsing():
                listed = self._transport.items(f"/repos/{repo.path}/pulls/{number}/files")
                files = list(islice(listed, _MAX_FETCHED_FILES))
                pull = with_files(pull, files, cut=len(files) == _MAX_FETCHED_FILES)
        except ForgeError as error:
            if error.status not in (406, 422):  # too large for GitHub to diff
                raise
        return Batch(page.forge_id, [pull], {})

    def clone_url(self, repo: Repository) -> str:
        return f"{self._host.site}/{repo.path}.git"

    def require_writer(self) -> None:
        if not self.token:
            raise InputError(
                f"Comments need a GitHub token that may write to pull requests. "
                f"Set {self._host.token_advice}."
            )

    def own_comments(self, repo: Repository, number: int) -> dict[str, str]:
        with self._transport.parsing():
            return {
                str(int(comment["id"])): comment.get("body") or ""
                for comment in self._transport.items(f"/repos/{repo.path}/issues/{number}/comments")
                if (comment["user"] or {}).get("login") in (self._login, f"{self._login}[bot]")
            }

    def add_comment(self, repo: Repository, number: int, text: str) -> None:
        self._transport.request("POST", f"/repos/{repo.path}/issues/{number}/comments", json={"body": text})

    def edit_comment(self, repo: Repository, comment: str, text: str) -> None:
        self._transport.request("PATCH", f"/repos/{repo.path}/issues/comments/{comment}", json={"body": text})

    def delete_comment(self, repo: Repository, comment: str) -> None:
        self._transport.request("DELETE", f"/repos/{repo.path}/issues/comments/{comment}")

    def close(self) -> None:
        self._transport.close()

    @cached_property
    def _login(self) -> str:
        reply = self._transport.query(VIEWER, {}, lambda _: None, ATTEMPTS)
        return str(reply.data["data"]["viewer"]["login"])
