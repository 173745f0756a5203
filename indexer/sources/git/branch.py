"""Reads the work on a branch, committed or not, as the pull request that it would become."""

import os
import re
import shutil
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from indexer.errors import InputError, NoWorkError
from indexer.model import PullRequest
from indexer.refs import parse_remote
from indexer.sources.git.command import ask, git, require_repository, text
from indexer.sources.git.describe import describe, read_messages
from indexer.sources.git.generated import GeneratedFiles
from indexer.sources.git.graph import Work, main_remote, read_tips

# Branches that pull requests are sent to besides the default one: 2.x, v1.5, release/3.1, 7-1-stable.
_LONG_LIVED = (
    r"HEAD|main|master|trunk|develop|dev|next|stable"
    r"|(?:(?:release|releases|stable|maint|support)[-/_])?v?\d+(?:[._-](?:\d+|x))+(?:-stable)?"
)
_MAX_COMMITS = 1000  # that are compared with those of pull requests
_SCRATCH = {"core.splitIndex": "false", "core.safecrlf": "false", "user.name": "prdup", "user.email": "prdup"}


class Branch(NamedTuple):
    """Holds the work, the commit that it starts from, its own commits, and the files not yet committed."""

    work: PullRequest
    start: str
    commits: list[str]
    uncommitted: tuple[str, ...]
    left_out: int  # untracked files
    owner: str | None  # of the remote that it is pushed to


def read_branch(
    directory: Path, base: str | None = None, head: str | None = None, *, untracked: bool = True
) -> Branch:
    """Read the working tree, or with `head` only what is committed there. The clone is left as it is."""
    require_repository(directory)
    tip = _commit(directory, head or "HEAD")
    ref = ask(directory, "rev-parse", "--verify", "--symbolic-full-name", head or "HEAD")
    name = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
    refs = read_tips(directory, pulls=False)
    remote, _ = main_remote(directory) or ("origin", "")
    pattern = re.compile(f"refs/remotes/{re.escape(remote)}/({_LONG_LIVED})")
    targets = {found[1]: sha for one, sha in refs.branches.items() if (found := pattern.fullmatch(one))}
    shallow = ask(directory, "rev-parse", "--is-shallow-repository") == "true"
    # A shallow clone may hold only the work's own branch, which would pass for the default one.
    default = None if shallow and not targets else refs.default
    bases = [_commit(directory, base)] if base else [*targets.values(), *filter(None, [default])]
    # While a merge is unfinished, the working tree holds the other side too.
    merging = "" if head else ask(directory, "rev-parse", "--verify", "--quiet", "MERGE_HEAD")
    starts = [_forks(directory, one, bases) for one in (tip, merging) if one]
    advice = (
        "The clone is shallow. Give actions/checkout `fetch-depth: 0`, or fetch the base with --unshallow."
        if shallow
        else "Name the branch that it starts from with --base."
    )
    if not all(starts):
        raise InputError(f"{name or head or 'HEAD'} shares no history with a base branch. {advice}")
    start = ask(directory, "merge-base", "--independent", *chain(*starts)).split()[0]
    commits = _own_commits(directory, [tip], bases)
    with TemporaryDirectory() as scratch:
        source = directory if head else Path(scratch)
        last, left_out = (tip, 0) if head else _snapshot(directory, source, untracked)
        [pull] = describe(source, [Work(last, start, commits)], GeneratedFiles(directory, default))
        changed = ask(source, "diff-tree", "-r", "-z", "--name-only", tip, last).split("\0")
    if pull.files == ():
        if left_out:
            advice = "Untracked files are not sent to a server. Add those that belong with `git add`."
        raise NoWorkError(f"{name or head or 'HEAD'} has no changes of its own. {advice}")
    holders = (one for one, sha in targets.items() if _holds(directory, sha, start))
    pushed = _pushed_to(directory, name)
    address = parse_remote(ask(directory, "config", "--get", f"remote.{pushed or 'origin'}.url"))
    owner = address.path.partition("/")[0] if address else None
    work = replace(
        pull,
        base=None if _holds(directory, default or start, start) else next(holders, None),
        head=f"{owner}:{name}" if pushed and owner else name,  # as forges write it
        commit=tip if commits else None,
        commit_fingerprints=_versions(directory, name, commits, bases),
        inferred=(),
    )
    return Branch(work, start, commits, tuple(filter(None, changed)), left_out, owner)


def _commit(directory: Path, name: str) -> str:
    if sha := ask(directory, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"):
        return sha
    raise InputError(
        f"The clone has no commit at {name!r}. Fetch it, as `fetch-depth: 0` does in a workflow."
    )


def _forks(directory: Path, tip: str, bases: list[str]) -> list[str]:
    """Return where a tip leaves the bases, the latest first. `merge-base` would walk back to the oldest."""
    lines = [tip, *(f"^{sha}" for sha in bases)]
    listed = text(git(directory, "rev-list", "--stdin", "--date-order", "--boundary", lines=lines)).split()
    return [sha[1:] for sha in listed if sha.startswith("-")] if listed else [tip]


def _holds(directory: Path, tip: str, commit: str) -> bool:
    return ask(directory, "merge-base", tip, commit) == commit


def _own_commits(directory: Path, tips: list[str], bases: list[str]) -> list[str]:
    options = ("--stdin", "--date-order", "--reverse", "--no-merges")
    return text(git(directory, "rev-list", *options, lines=[*tips, *(f"^{sha}" for sha in bases)])).split()


def _snapshot(directory: Path, scratch: Path, untracked: bool) -> tuple[str, int]:
    """Commit the working tree to a scratch repository that borrows objects, and count what is left out."""
    if ask(directory, "rev-parse", "--is-inside-work-tree") != "true":
        raise InputError(f"{directory} is in no working tree. Name the branch with --head.")
    paths = ("--git-path", "objects", "--absolute-git-dir")
    hashes, objects, home = ask(directory, "rev-parse", "--show-object-format", *paths).split("\n")
    git(scratch, "init", "--bare", "--template=", f"--object-format={hashes}")
    (scratch / "objects/info/alternates").write_bytes(bytes((directory / objects).absolute()))
    variables = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": f"{scratch}/objects"}
    run = partial(git, directory, settings=_SCRATCH, variables=variables)
    with suppress(FileNotFoundError):  # with its date, by which git tells what it need not read again
        shutil.copy2(Path(home, "index"), scratch / "index")
    new = run("ls-files", "-z", "--others", "--exclude-standard", "--full-name", ":/").split(b"\0")
    nested = (f":(top,exclude,literal){os.fsdecode(path)}" for path in new if path.endswith(b"/"))
    # Another repository in the tree is no part of the work.
    run("add", "--all" if untracked else "--update", "--sparse", "--", ":/", *nested)
    tree = text(run("write-tree", "--missing-ok"))
    commit = git(scratch, "commit-tree", "--no-gpg-sign", tree.strip(), settings=_SCRATCH)
    return text(commit).strip(), 0 if untracked else len(new) - 1


def _pushed_to(directory: Path, name: str | None) -> str | None:
    """Return a remote that has the branch."""
    held = name and ask(directory, "for-each-ref", "--format=%(refname)", f"refs/remotes/*/{name}")
    return held.split("/")[2] if held else None


def _versions(directory: Path, name: str | None, commits: list[str], bases: list[str]) -> tuple[str, ...]:
    """Return the id and the fingerprint of each commit, and of those that its author has rewritten."""
    log = ask(directory, "rev-list", "--walk-reflogs", "-100", f"refs/heads/{name}" if name else "HEAD")
    logged = _own_commits(directory, log.split(), bases)[-_MAX_COMMITS:]
    messages = read_messages(directory, {*commits[:_MAX_COMMITS], *logged})
    own = [messages[sha] for sha in commits[:_MAX_COMMITS]]
    authors = {ask(directory, "config", "--get", "user.name"), *(one.author for one in own)}
    dates = {one.written for one in own}
    # The log of a detached HEAD holds other work too, so there only an amended commit counts.
    kept = (
        (sha, one.fingerprint)
        for sha, one in messages.items()
        if one.author in authors and (name or one.written in dates)
    )
    return tuple(version for pair in kept for version in pair)
