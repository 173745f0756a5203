"""One pull request with its diff, without a clone."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from msgspec import structs

from indexer.analysis.diffs import fit
from indexer.model import PullRequest
from indexer.sources.github import graphql
from indexer.sources.github.client import Client
from indexer.sources.github.failures import GitHubError
from indexer.sources.github.pages import understood
from indexer.sources.records import from_json

_MAX_FILES = 300  # three requests
_HUNK = re.compile(r"^@@ -(\d+)(,\d+)? \+(\d+)(,\d+)? @@(.*)\n", re.MULTILINE)


def fetch_pull(client: Client, repo: str, number: int) -> PullRequest | None:
    """None if there is no such pull request."""
    pull = graphql.read_one(client, repo, number) if client.token else None
    try:
        with understood(client):
            # REST also follows a renamed repository, and says why it refuses.
            pull = pull or from_json(client.request("GET", f"/repos/{repo}/pulls/{number}").data)
            return _with_diff(client, repo, pull)
    except GitHubError as error:
        if error.status == 404:
            return None
        raise


def _with_diff(client: Client, repo: str, pull: PullRequest) -> PullRequest:
    try:
        files = list(islice(client.items(f"/repos/{repo}/pulls/{pull.number}/files"), _MAX_FILES))
    except GitHubError as error:
        if error.status in (406, 422):  # too large for GitHub to diff
            return pull
        raise
    return structs.replace(
        pull,
        files=tuple(file["filename"] for file in files),
        diff=fit([_section(file).encode(errors="replace") for file in files]),
        inferred=("files",) if len(files) == _MAX_FILES else (),
    )


def _section(file: dict[str, Any]) -> str:
    new = file["filename"].replace("\n", r"\n")
    old = file.get("previous_filename", new).replace("\n", r"\n")
    lines = ["", f"diff --git a/{old} b/{new}"]
    if file.get("patch"):
        lines.append("--- /dev/null" if file.get("status") == "added" else f"--- a/{old}")
        lines.append("+++ /dev/null" if file.get("status") == "removed" else f"+++ b/{new}")
        lines += without_context(file["patch"])
    return "\n".join(lines)


def without_context(patch: str) -> Iterator[str]:
    """The lines that `git diff -U0` would print, so that a change has one place whichever source gave it."""
    _, *parts = _HUNK.split(patch.removesuffix("\n"))
    for start, count, new_start, new_count, function, body in zip(*[iter(parts)] * 6, strict=True):
        # An empty range names the line before it.
        old, new = int(start) + (count == ",0"), int(new_start) + (new_count == ",0")
        lines = (line for line in body.split("\n") if not line.startswith("\\"))
        for changed, group in groupby(lines, key=lambda line: line.startswith(("-", "+"))):
            run = list(group)
            removed, added = (sum(not line.startswith(other) for line in run) for other in "+-")
            if changed:
                yield f"@@ -{_range(old, removed)} +{_range(new, added)} @@{function}"
                yield from run
            old, new = old + removed, new + added


def _range(start: int, count: int) -> str:
    return str(start) if count == 1 else f"{start - (not count)},{count}"
