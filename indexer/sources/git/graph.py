"""Works out from refs and the commit graph which commits are a pull request's own, and if it was merged."""

import re
from collections.abc import Iterator
from heapq import heappop, heappush
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from indexer.forges.conventions import CONVENTIONS, MERGE_SUBJECT, PULL_REFS, forge_of_refs
from indexer.model import MAX_NUMBER
from indexer.sources.git.command import ask, git, text

REMOTES = ("upstream", "origin")  # a fork's origin is the fork

_PULL = re.compile(rf"(?:{'|'.join(PULL_REFS)})/([1-9]\d{{0,9}})/head", re.ASCII)
# From tools that may rebase first: "bug #12 Fix …", "Merge owner/name#12: …", "Auto merge of #12 - …".
_TOOL_MERGE = re.compile(rb"(?:Auto merge of|\w+) (?:[\w.-]+/[\w.-]+)?#(\d{1,10})\b")
_SQUASH = re.compile(rb"\(#(\d{1,10})\)$")


class Tips(NamedTuple):
    """Holds the commits that a clone's refs point at."""

    pulls: dict[int, str]
    branches: dict[str, str]  # local and remote, by full name
    tags: set[str]
    default: str | None  # the commit at the tip of the default branch
    forge: str | None = None  # its kind, if the names of the refs show it


class Work(NamedTuple):
    """Holds a head, the commit to diff it against, and the commits that describe it, oldest first."""

    head: str
    base: str | None
    commits: list[str]
    number: int = 0


class Graph:
    """Holds all commits, numbered from the newest, so a parent has a higher number than its child."""

    def __init__(self, directory: Path, refs: Tips) -> None:
        self._shas: list[str] = []
        self._times: list[int] = []
        self._names: dict[int, int] = {}  # commit -> the pull request that its subject says it merges
        self._parents: list[tuple[int, ...]] = []
        place = self._load(directory, refs)
        self._heads = {number: place[sha] for number, sha in refs.pulls.items()}
        self._landed: set[int] = set()  # on a branch that pull requests are sent to
        self._mainline: set[int] = set()  # and on its chain of first parents
        self._land_branches(refs, place)
        self._landings: dict[int, int] = {}  # pull request -> the oldest commit that says it merged it
        self._merges: dict[int, int] = {}  # commit -> the oldest merge that took it in
        self._find_merges()

    def work(self, number: int) -> Work:
        head = self._heads[number]
        own = self._own(number)
        plain = [commit for commit in own if len(self._parents[commit]) < 2]
        # When the base branch was merged in, the newest commit outside is the one that was merged.
        outside = [parent for commit in own for parent in self._parents[commit] if parent not in own]
        base = min(outside) if outside else max(own, default=head)
        return Work(
            self._shas[head],
            None if own and base == head else self._shas[base],
            [self._shas[commit] for commit in sorted(plain or own, reverse=True)],
            number,
        )

    def merged_at(self, number: int) -> int | None:
        """Return when a pull request was merged, in seconds since 1970, or None if git shows no merge."""
        head = self._heads[number]
        if number in self._landings:
            return self._times[self._landings[number]]
        merge = self._merges.get(head, head)
        if head not in self._landed or self._is_anothers(head, number) or self._is_anothers(merge, number):
            return None
        return self._times[merge]

    def committed_at(self, number: int) -> int:
        """Return when a pull request's head was committed, in seconds since 1970."""
        return self._times[self._heads[number]]

    def is_fast_forwarded(self, number: int) -> bool:
        """Return whether its head has landed with no merge commit, which would show where it began."""
        return (head := self._heads[number]) in self._landed and head not in self._merges

    def has_shrunk(self, number: int, commits: int) -> bool:
        """Return whether some of its commits are no longer its own, as when the one below it has merged."""
        return not self.is_fast_forwarded(number) and len(self.work(number).commits) < commits

    def _own(self, number: int) -> set[int]:
        head = self._heads[number]
        landing = self._landings.get(number)
        merge = (
            landing if landing is not None and head in self._parents[landing][1:] else self._merges.get(head)
        )
        if merge is not None and (own := self._only_from(head, self._parents[merge][0])):
            return own
        if head not in self._landed:
            return self._since_last_merge(head, number) or self._unlanded(head)
        if self._is_anothers(head, number):  # it was opened from the base branch itself, by mistake
            return set()
        # Fast-forwarded. Where it began is lost, unless its last act was to merge the base branch in.
        parents = self._parents[head]
        return self._only_from(head, parents[1]) if len(parents) > 1 else {head}

    def _since_last_merge(self, head: int, number: int) -> set[int]:
        """Return the commits since another pull request was merged, which reveals a deleted base branch."""
        own = self._unlanded(head)
        merges = (commit for commit in own if self._is_anothers(commit, number))
        # One whose pull request landed elsewhere is a cherry-pick, and so is this one's own.
        last = min((one for one in merges if self._landings.get(self._names[one], one) == one), default=None)
        return own if last is None else own - self._unlanded(last)

    def _is_anothers(self, commit: int, number: int) -> bool:
        return self._names.get(commit, number) != number

    def _only_from(self, head: int, other: int) -> set[int]:
        """Return the commits that `head` reaches and `other` does not."""
        ours, theirs, reached, own = {head}, [other], {other}, set()
        while ours:
            ours.remove(commit := min(ours))
            while theirs and theirs[0] < commit:  # only a newer commit can lead to it
                for parent in self._parents[heappop(theirs)]:
                    if parent not in reached:
                        reached.add(parent)
                        heappush(theirs, parent)
            if commit not in reached:
                own.add(commit)
                ours.update(self._parents[commit])
        return own

    def _unlanded(self, tip: int) -> set[int]:
        stack, found = [tip], set()
        while stack:
            if (commit := stack.pop()) not in self._landed and commit not in found:
                found.add(commit)
                stack += self._parents[commit]
        return found

    def _first_parents(self, commit: int) -> Iterator[int]:
        """Yield `commit` and its first parents, down to what has landed."""
        while commit not in self._landed:
            yield commit
            if not self._parents[commit]:
                return
            commit = self._parents[commit][0]

    def _land(self, tip: int) -> None:
        self._mainline.update(self._first_parents(tip))
        self._landed |= self._unlanded(tip)

    def _land_branches(self, refs: Tips, place: dict[str, int]) -> None:
        for sha in [refs.default, *sorted(refs.tags)] if refs.default else sorted(refs.tags):
            self._land(place[sha])
        heads = set(self._heads.values())
        tips = sorted(place[sha] for sha in refs.branches.values())
        for tip in [tip for tip in tips if not self._is_topic(tip, heads)]:
            self._land(tip)

    def _is_topic(self, tip: int, heads: set[int]) -> bool:
        """Return whether a branch is a pull request's own, perhaps with more commits on top."""
        telling = (commit for commit in self._first_parents(tip) if commit in heads or commit in self._names)
        return next(telling, None) in heads

    def _find_merges(self) -> None:
        heads = set(self._heads.values())
        for commit, parents in enumerate(self._parents):  # older ones overwrite newer ones
            named = self._names.get(commit)
            if named and (commit in self._landed or self._heads[named] in parents[1:]):
                self._landings[named] = commit
            if commit in self._landed:
                # A mainline commit is a second parent when the base branch is merged into something else.
                merged = (p for p in parents[1:] if p in heads and (named or p not in self._mainline))
                self._merges.update(dict.fromkeys(merged, commit))

    def _load(self, directory: Path, refs: Tips) -> dict[str, int]:
        tips = {*refs.pulls.values(), *refs.branches.values(), *refs.tags}
        parents: list[str] = []
        with TemporaryFile() as listing:
            arguments = ("rev-list", "--stdin", "--date-order", "--format=%x00%H%x00%P%x00%ct%x00%s")
            git(directory, *arguments, lines=sorted(tips), output=listing)
            listing.seek(0)
            for line in listing:
                if line.startswith(b"\0"):
                    _, sha, above, time, subject = line.split(b"\0", 4)
                    # Where the kinds are numbered apart, the #12 of a subject can only be an issue.
                    names_one = b"#" in subject and not (refs.forge and CONVENTIONS[refs.forge].numbers_apart)
                    if names_one and (named := _named(subject, above.decode().split(), refs.pulls)):
                        self._names[len(parents)] = named
                    self._shas.append(sha.decode())
                    self._times.append(int(time or 0))
                    parents.append(above.decode())
        place = {sha: commit for commit, sha in enumerate(self._shas)}
        self._parents = [tuple(map(place.__getitem__, above.split())) for above in parents]
        return place


def read_tips(directory: Path, *, pulls: bool = True) -> Tips:
    """Sort the refs of a clone into branches, and with `pulls` into pull requests and tags too."""
    wanted = ["refs/heads", "refs/remotes"]
    wanted += ["refs/tags", *(f"{refs}/*/head" for refs in PULL_REFS)] if pulls else []
    listed = git(directory, "for-each-ref", "--format=%(objectname) %(refname)", *wanted).split()
    # Peels tags, and tells of refs that lead to no commit.
    commits = (f"{text(sha)}^{{commit}}" for sha in listed[::2])
    peeled = git(directory, "cat-file", "--buffer", "--batch-check=%(objectname)", lines=commits)
    tips = Tips({}, {}, set(), None)
    for name, commit in zip(map(text, listed[1::2]), text(peeled).splitlines(), strict=True):
        if commit.endswith(" missing"):
            continue
        if name.startswith("refs/tags/"):
            tips.tags.add(commit)
        elif name.startswith(("refs/heads/", "refs/remotes/")):
            tips.branches[name] = commit
        elif (pull := _PULL.fullmatch(name)) and int(pull[1]) <= MAX_NUMBER:
            tips.pulls[int(pull[1])] = commit
    forge = forge_of_refs(map(text, listed[1::2]))
    return tips._replace(default=_default(directory, tips.branches), forge=forge)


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
    """Return the name and URL of the remote that pull requests are sent to."""
    urls = ((name, ask(directory, "config", "--get", f"remote.{name}.url")) for name in REMOTES)
    return next(((name, url) for name, url in urls if url), None)


def _named(subject: bytes, parents: list[str], heads: dict[int, str]) -> int | None:
    """Return the pull request that a commit says it merges."""
    if found := MERGE_SUBJECT.match(subject):  # a fork's merges bear the fork's numbers
        return int(found[1]) if heads.get(int(found[1])) in parents[1:] else None
    found = (len(parents) > 1 and _TOOL_MERGE.match(subject)) or _SQUASH.search(subject)
    return int(found[1]) if found and int(found[1]) in heads else None
