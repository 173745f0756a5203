"""Checks the work in a clone before it is sent, and finds the indexed repository that the clone is of."""

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Unpack, get_args

from msgspec import Struct
from msgspec.structs import replace

from indexer.errors import InputError, NotIndexedError, PrdupError, UnknownCloneError
from indexer.forges import connect
from indexer.interface import Api, Search, Threshold, decision, duplicates
from indexer.model import MAX_K, Address, Answer, Match, Repository
from indexer.sources.git import has_upstream, read_branch, remote_address

_SPARE = 20  # matches, since one's own pull request is ranked below the duplicates


class BranchCheck(Struct, frozen=True, kw_only=True):
    """A check says whether the work on a branch has been done already.

    Attributes:
        answer: The matches, without those in `own`.
        duplicates: The matches that reach the threshold. The check passes if there are none.
        decision: That outcome, in one sentence which holds no stranger's text.
        own: The pull requests that this branch is, or is stacked on.
        start: The commit that the work was compared with.
        commits: How many commits the branch has of its own.
        files: Every file that the work changes.
        uncommitted: The files that are staged, changed or new.
        left_out: How many untracked files were not read, because the index is behind a server.
    """

    answer: Answer
    duplicates: list[Match]
    decision: str
    own: list[Match]
    start: str
    commits: int
    files: tuple[str, ...]
    uncommitted: tuple[str, ...]
    left_out: int


def check_branch(
    index: Api,
    directory: str | os.PathLike[str] = ".",
    repo: str | None = None,
    *,
    base: str | None = None,
    head: str | None = None,
    title: str | None = None,
    body: str | None = None,
    threshold: Threshold = "likely",
    **search: Unpack[Search],
) -> BranchCheck:
    """Look for duplicates of a clone's commits, staged and unstaged changes, and new files.

    Args:
        index: An `Index`, or a `RemoteIndex`, which is sent no untracked file.
        directory: Any folder in the clone, which is only read.
        repo: The repository to search. The default is the clone's, or its parent if it is a fork.
        base: What the work starts from. The default is the nearest default or release branch.
        head: A branch or commit to check in place of the working tree.
        title: The title, in place of the first commit's subject.
        body: The description, in place of the other commit messages.
        threshold: The weakest verdict that counts as a duplicate.
        search: Any of the options that `Search` describes.
    """
    if threshold not in get_args(Threshold):
        raise InputError(f"The threshold is 'likely' or 'possible', not {threshold!r}.")
    # An untracked file may be a secret, so only an `Index`, which has a store of its own, may see it.
    branch = read_branch(Path(directory), base, head, untracked=hasattr(index, "store"))
    repo = repo or repo_of_clone(index, directory)
    work = replace(branch.work, title=title or branch.work.title, body=body or branch.work.body)
    k = search.get("k", 10)
    search["k"] = max(k, min(k + _SPARE, MAX_K)) if k > 0 else k
    answer = index.answer(repo, work, **search)
    # Git knows people by name and a forge by login, which is the name of their fork's owner.
    logins = {match.author for match in answer.matches if (match.author or "").lower() == branch.owner}
    if logins and f"/{branch.owner}/" not in f"/{answer.repo}":
        answer = index.answer(repo, work := replace(work, author=logins.pop()), **search)
    own = [match for match in answer.matches if match.relation == "own"]
    matches = [match for match in answer.matches if match not in own]
    if mine := [match.number for match in own if match.repo == answer.repo]:
        # Under its number, the work gains what is marked about it, and `earlier` has a meaning.
        kept = {match.url for match in index.find(repo, replace(work, number=mine[0]), **search)}
        matches = [match for match in matches if match.url in kept]
    answer = replace(answer, matches=matches[:k], issues=answer.issues[:k])
    return BranchCheck(
        answer=answer,
        duplicates=duplicates(answer, threshold),
        decision=decision([answer], threshold),
        own=own,
        start=branch.start,
        commits=len(branch.commits),
        files=work.files or (),
        uncommitted=branch.uncommitted,
        left_out=branch.left_out,
    )


def repo_of_clone(index: Api, directory: str | os.PathLike[str] = ".") -> str:
    """Return the indexed repository that a clone's pull requests go to, which for a fork is its parent.

    Args:
        index: An `Index` or a `RemoteIndex`.
        directory: Any folder in the clone.
    """
    address, doubt = remote_address(Path(directory)), ""
    if name := _indexed(index, address):
        return name
    if not has_upstream(Path(directory)):
        try:
            address = _parent(address)
        except PrdupError:
            doubt = " If it is a fork, run `git remote add upstream URL` with its parent instead."
        if name := _indexed(index, address):
            return name
    raise UnknownCloneError(str(address), doubt)


def _indexed(index: Api, address: Address) -> str | None:
    with suppress(NotIndexedError):
        return index.status(str(address))[0].repo
    with suppress(NotIndexedError, InputError):
        [namesake] = index.status(address.path)
        # One from files has no sure host, so its path is enough. An SSH remote lacks the port of the pages.
        if namesake.on_github is None or namesake.host.rpartition(":")[0] == address.host:
            return namesake.repo
    return None


def _parent(address: Address) -> Address:
    """Return what a repository was forked from, or else itself. Only its forge knows."""
    if not address.host:
        raise InputError(f"{address} names no host.")
    repo = Repository(key="", host=address.host, path=address.path)
    with closing(connect(repo, patience=0)) as forge:
        return forge.parent(repo) or address
