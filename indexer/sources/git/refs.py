"""Sorts a clone's refs into pull requests, branches and tags."""

import re
from pathlib import Path
from typing import NamedTuple

from indexer.model import MAX_NUMBER
from indexer.sources.git.command import ask, git, text

REMOTES = ("upstream", "origin")  # a fork's origin is the fork

_PULL = re.compile(r"refs/(?:pull|merge-requests)/([1-9]\d{0,9})/head", re.ASCII)


class Refs(NamedTuple):
    pulls: dict[int, str]
    branches: dict[str, str]  # local and remote, by full name
    tags: set[str]
    default: str | None  # the commit at the tip of the default branch


def read_refs(directory: Path, *, pulls: bool = True) -> Refs:
    wanted = ["refs/heads", "refs/remotes", "refs/tags"]
    wanted += ["refs/pull/*/head", "refs/merge-requests/*/head"] if pulls else []
    listed = text(git(directory, "for-each-ref", "--format=%(objectname) %(refname)", *wanted))
    named = [line.split(" ", 1) for line in listed.split("\n") if line]
    # Peels tags, and tells of refs that lead to no commit.
    peeled = git(
        directory,
        *("cat-file", "--buffer", "--batch-check=%(objectname)"),
        lines=(f"{sha}^{{commit}}" for sha, _ in named),
    )
    refs = Refs({}, {}, set(), None)
    for (_, name), commit in zip(named, text(peeled).splitlines(), strict=True):
        if commit.endswith(" missing"):
            continue
        if name.startswith("refs/tags/"):
            refs.tags.add(commit)
        elif name.startswith(("refs/heads/", "refs/remotes/")):
            refs.branches[name] = commit
        elif (pull := _PULL.fullmatch(name)) and int(pull[1]) <= MAX_NUMBER:
            refs.pulls[int(pull[1])] = commit
    return refs._replace(default=_default(directory, refs.branches))


def _default(directory: Path, branches: dict[str, str]) -> str | None:
    usual = ("main", "master", "trunk", "develop")
    remote = [f"refs/remotes/{remote}/{name}" for remote in REMOTES for name in ("HEAD", *usual)]
    local = [f"refs/heads/{name}" for name in usual]
    # HEAD is the default branch in a bare clone, and whatever the user is working on in any other.
    head = ask(directory, "symbolic-ref", "--quiet", "HEAD")
    bare = ask(directory, "rev-parse", "--is-bare-repository") == "true"
    order = [head, *remote, *local] if bare else [*remote, *local, head]
    return next((branches[name] for name in order if name in branches), None)


def main_remote(directory: Path) -> tuple[str, str] | None:
    """The name and URL of the remote that pull requests are sent to."""
    urls = ((name, ask(directory, "config", "--get", f"remote.{name}.url")) for name in REMOTES)
    return next(((name, url) for name, url in urls if url), None)
