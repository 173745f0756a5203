"""The work on the current branch, as the pull request that it would become."""

import re
from pathlib import Path

from msgspec import structs

from indexer.errors import InputError
from indexer.model import PullRequest, repo_name
from indexer.sources.git.command import ask, git, require_repository, text
from indexer.sources.git.describe import describe
from indexer.sources.git.generated import GeneratedFiles
from indexer.sources.git.graph import Work
from indexer.sources.git.refs import main_remote, read_refs

# Branches that pull requests are sent to besides the default one: 2.x, v1.5, release/3.1, 7-1-stable.
_LONG_LIVED = (
    r"main|master|trunk|develop|dev|next|stable"
    r"|(?:(?:release|releases|stable|maint|support)[-/_])?v?\d+(?:[._-](?:\d+|x))+(?:-stable)?"
)
_OWNER_AND_NAME = re.compile(r"[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/*$")


def branch_work(directory: Path) -> PullRequest:
    """Its commits and their diff. What is not committed is left out."""
    require_repository(directory)
    head = ask(directory, "rev-parse", "--verify", "--quiet", "HEAD^{commit}")
    name = ask(directory, "symbolic-ref", "--quiet", "--short", "HEAD") or None
    refs = read_refs(directory, pulls=False)
    remote, _ = main_remote(directory) or ("origin", "")
    long_lived = re.compile(f"refs/remotes/{remote}/(?:{_LONG_LIVED})")
    bases = [sha for ref, sha in refs.branches.items() if long_lived.fullmatch(ref)]
    bases += [refs.default] if refs.default else []
    if not head or not bases:
        raise InputError(
            "Found no commit on a default branch, such as origin/main, to compare the work with."
        )
    arguments = ("rev-list", "--stdin", "--date-order", "--reverse", "--no-merges")
    commits = text(git(directory, *arguments, lines=[head, *(f"^{sha}" for sha in bases)])).split()
    if not commits:
        raise InputError(
            f"{name or 'HEAD'} has no commits of its own. Commit the work, or search with --title."
        )
    base = ask(directory, "merge-base", head, *bases)
    if not base:
        raise InputError(
            f"{name or 'HEAD'} shares no history with the default branch. "
            "If the clone is shallow, run `git fetch --unshallow`."
        )
    [pull] = describe(directory, [Work(head, base, commits)], GeneratedFiles(directory, refs.default))
    return structs.replace(pull, head=name)


def default_repo(directory: Path) -> str:
    """OWNER/NAME of the clone's upstream, or else of its origin."""
    require_repository(directory)
    remote = main_remote(directory)
    found = _OWNER_AND_NAME.search(remote[1]) if remote else None
    if not found:  # the URL may hold a password, so it is not shown
        raise InputError(
            "The clone has no upstream or origin that names a repository. Give it as OWNER/NAME."
        )
    return repo_name(found[1])
