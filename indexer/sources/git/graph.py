"""Works out from the commit graph which commits are a pull request's own, and whether it was merged."""

import re
from collections.abc import Iterator
from heapq import heappop, heappush
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from indexer.sources.git.command import git
from indexer.sources.git.refs import Refs

_GITHUB_MERGE = re.compile(rb"Merge pull request #(\d{1,10})\b")
# From tools that may rebase first: "bug #12 Fix …", "Merge owner/name#12: …", "Auto merge of #12 - …".
_TOOL_MERGE = re.compile(rb"(?:Auto merge of|\w+) (?:[\w.-]+/[\w.-]+)?#(\d{1,10})\b")
_SQUASH = re.compile(rb"\(#(\d{1,10})\)$")


class Work(NamedTuple):
    """A head, the commit to diff it against, and the commits whose messages describe it, oldest first."""

    head: str
    base: str | None
    commits: list[str]


class Graph:
    """Commits are numbered from the newest, so a parent always has a higher number than its child."""

    def __init__(self, directory: Path, refs: Refs) -> None:
        self._shas: list[str] = []
        self._times: list[int] = []
        self._names: dict[int, int] = {}  # commit -> the pull request that its subject says it merges
        self._parents: list[tuple[int, ...]] = []
        place = self._load(directory, refs)
        self._heads = {number: place[sha] for number, sha in refs.pulls.items()}
        self._landed = bytearray(len(self._shas))  # on a branch that pull requests are sent to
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
        )

    def merged_at(self, number: int) -> int | None:
        """In seconds since 1970, or None when git does not show that it was merged."""
        head = self._heads[number]
        if number in self._landings:
            return self._times[self._landings[number]]
        merge = self._merges.get(head, head)
        if not self._landed[head] or self._is_anothers(head, number) or self._is_anothers(merge, number):
            return None
        return self._times[merge]

    def _own(self, number: int) -> set[int]:
        head = self._heads[number]
        landing = self._landings.get(number)
        merge = (
            landing if landing is not None and head in self._parents[landing][1:] else self._merges.get(head)
        )
        if merge is not None and (own := self._only_from(head, self._parents[merge][0])):
            return own
        if not self._landed[head]:
            return self._since_last_merge(head, number) or set(self._unlanded(head))
        if self._is_anothers(head, number):  # it was opened from the base branch itself, by mistake
            return set()
        # Fast-forwarded. Where it began is lost, unless its last act was to merge the base branch in.
        parents = self._parents[head]
        return self._only_from(head, parents[1]) if len(parents) > 1 else {head}

    def _since_last_merge(self, head: int, number: int) -> set[int]:
        """A base branch that was deleted still shows in the commits that merged others into it."""

        def merged_another(commit: int) -> bool:
            # One whose pull request landed elsewhere is a cherry-pick, and so is this one's own.
            return (
                self._is_anothers(commit, number)
                and self._landings.get(self._names[commit], commit) == commit
            )

        own = set(self._unlanded(head))
        last = min(filter(merged_another, own), default=None)
        return own if last is None else own.difference(self._unlanded(last))

    def _is_anothers(self, commit: int, number: int) -> bool:
        return self._names.get(commit, number) != number

    def _only_from(self, head: int, other: int) -> set[int]:
        """The commits that `head` reaches and `other` does not."""
        excluded = {head: False, other: True}
        queue, own = sorted(excluded), set()
        waiting = int(head != other)
        while waiting:
            commit = heappop(queue)
            if not (out := excluded[commit]):
                own.add(commit)
                waiting -= 1
            for parent in self._parents[commit]:
                if parent not in excluded:
                    excluded[parent] = out
                    heappush(queue, parent)
                    waiting += not out
                elif out and not excluded[parent]:
                    excluded[parent] = True
                    waiting -= 1
        return own

    def _unlanded(self, tip: int) -> Iterator[int]:
        stack, seen = [tip], {tip}
        while stack:
            commit = stack.pop()
            if not self._landed[commit]:
                yield commit
                fresh = [parent for parent in self._parents[commit] if parent not in seen]
                seen.update(fresh)
                stack += fresh

    def _first_parents(self, commit: int) -> Iterator[int]:
        """From `commit` down to what has landed."""
        while not self._landed[commit]:
            yield commit
            if not self._parents[commit]:
                return
            commit = self._parents[commit][0]

    def _land(self, tip: int) -> None:
        self._mainline.update(self._first_parents(tip))
        for commit in list(self._unlanded(tip)):
            self._landed[commit] = True

    def _land_branches(self, refs: Refs, place: dict[str, int]) -> None:
        for sha in [refs.default, *sorted(refs.tags)] if refs.default else sorted(refs.tags):
            self._land(place[sha])
        heads = set(self._heads.values())
        tips = sorted(place[sha] for sha in refs.branches.values())
        for tip in [tip for tip in tips if not self._is_topic(tip, heads)]:
            self._land(tip)

    def _is_topic(self, tip: int, heads: set[int]) -> bool:
        """Whether a branch is a pull request's own, perhaps with more commits on top."""
        for commit in self._first_parents(tip):
            if commit in heads:
                return True
            if commit in self._names:
                break
        return False

    def _find_merges(self) -> None:
        heads = set(self._heads.values())
        for commit, parents in enumerate(self._parents):  # older ones overwrite newer ones
            named = self._names.get(commit)
            if named and (self._landed[commit] or self._heads[named] in parents[1:]):
                self._landings[named] = commit
            if self._landed[commit]:
                # A mainline commit is a second parent when the base branch is merged into something else.
                merged = (p for p in parents[1:] if p in heads and (named or p not in self._mainline))
                self._merges.update(dict.fromkeys(merged, commit))

    def _load(self, directory: Path, refs: Refs) -> dict[str, int]:
        tips = {*refs.pulls.values(), *refs.branches.values(), *refs.tags}
        parents: list[str] = []
        with TemporaryFile() as listing:
            arguments = ("rev-list", "--stdin", "--date-order", "--format=%x00%H%x00%P%x00%ct%x00%s")
            git(directory, *arguments, lines=sorted(tips), output=listing)
            listing.seek(0)
            for line in listing:
                if line.startswith(b"\0"):
                    _, sha, above, time, subject = line.split(b"\0", 4)
                    if b"#" in subject and (named := _named(subject, above.decode().split(), refs.pulls)):
                        self._names[len(parents)] = named
                    self._shas.append(sha.decode())
                    self._times.append(int(time or 0))
                    parents.append(above.decode())
        place = {sha: commit for commit, sha in enumerate(self._shas)}
        self._parents = [tuple(map(place.__getitem__, above.split())) for above in parents]
        return place


def _named(subject: bytes, parents: list[str], heads: dict[int, str]) -> int | None:
    """The pull request that a commit says it merges."""
    if found := _GITHUB_MERGE.match(subject):  # a fork's merges bear the fork's numbers
        return int(found[1]) if heads.get(int(found[1])) in parents[1:] else None
    found = (len(parents) > 1 and _TOOL_MERGE.match(subject)) or _SQUASH.search(subject)
    return int(found[1]) if found and int(found[1]) in heads else None
