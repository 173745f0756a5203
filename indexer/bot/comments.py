"""Decides which comments to write, change or remove, and makes GitHub agree."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import msgspec

from indexer.bot.markdown import MARKER, MAX_MATCHES, comment_text
from indexer.errors import InputError
from indexer.index import Index
from indexer.model import PullRequest
from indexer.sources.github.client import ATTEMPTS, Client
from indexer.sources.github.failures import GitHubError, RateLimitError, UnreachableError
from indexer.sources.github.host import Host
from indexer.sources.github.pages import understood
from indexer.sources.github.state import NOTE, read_state
from indexer.sync import Watcher, sync

# REST's /user refuses the token of an app or a workflow.
VIEWER = "query Viewer { viewer { login } }"
# How far back comments reach when they start, so that a first run leaves old pull requests alone.
FIRST_LOOKBACK = timedelta(days=1)

_ENABLED, _SINCE, _COMMENT = "comments/enabled", "comments/since", "comment/"
_CANDIDATES = 20


class Comment(msgspec.Struct, frozen=True):
    """This is our comment on one pull request. Its text is None while a write is unconfirmed."""

    text: str | None = None
    names: tuple[int, ...] = ()
    deleted: bool = False  # by a person, so it does not come back


class Change(NamedTuple):
    number: int
    before: Comment | None
    after: Comment | None


class Outcome(NamedTuple):
    message: str
    failed: bool = False


class Plan:
    """Holds one repository's comment settings, and works out what its comments should say."""

    def __init__(self, index: Index, repo: str) -> None:
        self._index, self._store = index, index.store
        self.repo = index.store.history(repo).repo  # which fails if it is not indexed

    @property
    def enabled(self) -> bool:
        """Say whether the repository has asked the service for comments."""
        return bool(self._store.notes(self.repo, _ENABLED))

    def enable(self, since: datetime) -> None:
        self.start(since)
        self._store.set_note(self.repo, _ENABLED, "yes")

    def disable(self) -> None:
        for name in (_ENABLED, _SINCE):
            self._store.set_note(self.repo, name, None)

    def since(self) -> datetime:
        """Return the time before which opened pull requests get no comment."""
        noted = self._store.notes(self.repo, _SINCE).get(_SINCE)
        return datetime.fromisoformat(noted) if noted else datetime.now(UTC) - FIRST_LOOKBACK

    def start(self, since: datetime) -> None:
        self._store.set_note(self.repo, _SINCE, since.isoformat())

    def changes(self, since: datetime, touched: Collection[int] | None = None) -> Iterator[Change]:
        """Yield the changes for all open pull requests, or for those that `touched` can affect."""
        notes = self._store.notes(self.repo, _COMMENT)
        written = {
            int(name.removeprefix(_COMMENT)): msgspec.json.decode(value, type=Comment)
            for name, value in notes.items()
        }
        for pull in self._affected(touched, written):
            before = written.get(pull.number)
            due = not before.deleted if before else pull.created_at and pull.created_at >= since
            if due and (after := self._wanted(pull.number)) != before:
                yield Change(pull.number, before, after)

    def record(self, number: int, comment: Comment | None) -> None:
        value = msgspec.json.encode(comment).decode() if comment else None
        self._store.set_note(self.repo, f"{_COMMENT}{number}", value)

    def _affected(self, touched: Collection[int] | None, written: dict[int, Comment]) -> list[PullRequest]:
        if touched is None:
            return list(self._store.records(self.repo, diffs=False, only_open=True))
        numbers = {number for number, comment in written.items() if set(comment.names) & set(touched)}
        for number in touched:
            # Its duplicate may have been delivered first.
            matches = self._index.find(self.repo, number, k=_CANDIDATES)
            later = [match.number for match in matches if match.verdict and match.number > number]
            numbers.update([number, *later])
        pulls = self._store.history(self.repo).pulls(list(numbers))
        return [pulls[number] for number in sorted(pulls) if pulls[number].is_open]

    def _wanted(self, number: int) -> Comment | None:
        matches = self._index.find(self.repo, number, k=_CANDIDATES, earlier=True)
        likely = [match for match in matches if match.verdict == "likely"][:MAX_MATCHES]
        # By number, so that a drift in the scores is no reason to edit.
        likely.sort(key=lambda match: match.number)
        return Comment(comment_text(likely), tuple(match.number for match in likely)) if likely else None


class Poster:
    def __init__(self, client: Client) -> None:
        self._client = client

    def apply(self, plan: Plan, touched: Collection[int] | None = None) -> Iterator[Outcome]:
        """Make the plan's changes. One that fails does not stop the rest, and the next pass retries it."""
        if not self._client.token:
            raise InputError(
                "Comments need a GitHub token that may write to pull requests. Set GITHUB_TOKEN."
            )
        for change in plan.changes(plan.since(), touched):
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
        # GitHub, not our record, says whether there is a comment: we may have been killed between the two.
        own = self._own_comments(f"{issues}/{number}/comments")
        if before and before.text and not own:
            plan.record(number, Comment(deleted=True))
            return "somebody deleted the comment, so there will be no other"
        plan.record(number, Comment())
        kept = own.pop(0) if own and after else None
        for identity, _ in own:
            self._client.request("DELETE", f"{issues}/comments/{identity}")
        if after and not kept:
            self._client.request("POST", f"{issues}/{number}/comments", json={"body": after.text})
        elif after and kept and kept[1] != after.text:
            self._client.request("PATCH", f"{issues}/comments/{kept[0]}", json={"body": after.text})
        plan.record(number, after)
        return "updated the comment" if kept else "commented" if after else "removed the comment"

    def _own_comments(self, path: str) -> list[tuple[int, str]]:
        """List the comments with our marker and by our account, since anybody can copy the marker."""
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


def connect(watcher: Watcher) -> Client:
    """Open the GitHub that the environment names."""
    host = Host.at()
    return Client(host, host.find_token(), wait=watcher.wait)


def synced_from(index: Index, repo: str) -> str | None:
    """Return the address of the API that a repository was synced from, if it ever was."""
    state = read_state(index.store.notes(repo, NOTE))
    return state.api_url if state else None


def require_origin(index: Index, repo: str, client: Client) -> None:
    """Refuse a repository of the same name on another GitHub."""
    if (origin := synced_from(index, repo)) not in (None, url := client.host.api_url):
        raise InputError(f"{repo} was synced from {origin}, not from {url}. Set GITHUB_API_URL.")


def catch_up(index: Index, repo: str, *, diffs: bool, watcher: Watcher) -> str:
    """Sync a repository, unless it came only from files or a clone, and return its current name."""
    if repo in index.store.repositories() and not synced_from(index, repo):
        return repo
    return sync(index, repo, diffs=diffs, watcher=watcher).repo


def post(index: Index, plan: Plan, since: datetime) -> Iterator[Outcome]:
    """Write the comments on pull requests opened since a time, and remember that time for later runs."""
    with connect(Watcher()) as client:
        require_origin(index, plan.repo, client)
        plan.start(since)
        yield from Poster(client).apply(plan)
