"""Makes GitHub's comments agree with the plan."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from indexer.errors import InputError
from indexer.service.comments.plan import Change, Plan, Written
from indexer.service.comments.text import MARKER
from indexer.sources.github.client import ATTEMPTS, Client
from indexer.sources.github.failures import GitHubError, RateLimitError, UnreachableError
from indexer.sources.github.pages import understood

# REST's /user refuses the token of an app or a workflow.
VIEWER = "query Viewer { viewer { login } }"


class Outcome(NamedTuple):
    message: str
    failed: bool = False


class Poster:
    def __init__(self, client: Client) -> None:
        self._client = client

    def apply(self, plan: Plan, changes: Iterable[Change]) -> Iterator[Outcome]:
        """One locked conversation does not stop the rest. What fails is tried again on the next pass."""
        if not self._client.token:
            raise InputError(
                "Comments need a GitHub token that may write to pull requests. Set GITHUB_TOKEN."
            )
        for change in changes:
            name = f"{plan.repo}#{change.number}"
            try:
                yield Outcome(f"{name}: {self._apply(plan, change)}.")
            except GitHubError as error:
                if isinstance(error, RateLimitError | UnreachableError) or error.status == 401:
                    raise
                yield Outcome(f"{name}: {error}", failed=True)

    def _apply(self, plan: Plan, change: Change) -> str:
        number, before, after = change
        issues = f"/repos/{plan.repo}/issues"
        # GitHub, not the note, says whether there is a comment: we may have been killed between the two.
        own = self._own_comments(f"{issues}/{number}/comments")
        if before and before.text and not own:
            plan.note(number, Written(deleted=True))
            return "somebody deleted the comment, so there will be no other"
        plan.note(number, Written())
        kept = own.pop(0) if own and after else None
        for identity, _ in own:
            self._client.request("DELETE", f"{issues}/comments/{identity}")
        if after and not kept:
            self._client.request("POST", f"{issues}/{number}/comments", json={"body": after.text})
        elif after and kept and kept[1] != after.text:
            self._client.request("PATCH", f"{issues}/comments/{kept[0]}", json={"body": after.text})
        plan.note(number, after)
        return "updated the comment" if kept else "commented" if after else "removed the comment"

    def _own_comments(self, path: str) -> list[tuple[int, str]]:
        """Anybody can copy the marker, so the author must be ours too."""
        with understood(self._client):
            return [
                (int(comment["id"]), comment["body"])
                for comment in self._client.items(path)
                if (comment.get("body") or "").startswith(MARKER)
                and (comment["user"] or {}).get("login") in (self._login, f"{self._login}[bot]")
            ]

    @cached_property
    def _login(self) -> str:
        reply = self._client.query(VIEWER, {}, lambda _: None, ATTEMPTS)
        return str(reply.data["data"]["viewer"]["login"])
