"""Reduces a pull request to its own change: without routine files, or commits that another carries."""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, filterfalse
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from msgspec import structs

from indexer.analysis.analyzer import analyze, tokenize
from indexer.analysis.bags import Ints, run_bounds, term_key
from indexer.analysis.diffs import FileChange
from indexer.analysis.fields import FIELD, words
from indexer.analysis.parts import sentences, written_changes
from indexer.analysis.paths import is_source
from indexer.model import PullRequest, Repository
from indexer.ranking import wording
from indexer.stores.protocol import History

Line = tuple[str, str]  # a path, and the text of a line in that file

_RECENT = 1000
_TOKEN = re.compile(r"\w++(?:\.\d++)*+|[<>=!&|+*/-]++")  # possessive, which spares memory for each match
_WORD = re.compile(r"\w")


class Hashed(NamedTuple):
    """These are sets as ascending hashes. A scan that held as many small objects would be slow."""

    added: Ints
    removed: Ints
    gained: Ints  # the tokens that the core gains and loses, however the lines around them differ
    lost: Ints
    hunks: Ints


@dataclass(frozen=True)
class Change:
    """This is one side of a pair. `routine` files change with everything, as a list of rules does."""

    pull: PullRequest
    repo: Repository
    paths: Sequence[str]
    files: list[FileChange]
    routine: Collection[str]

    @cached_property
    def citations(self) -> wording.Citations:
        return wording.citations(self.pull, self.repo)

    @cached_property
    def bump(self) -> wording.Bump | None:
        return wording.bump(self.pull.title)

    @cached_property
    def title_terms(self) -> list[str]:
        return analyze(self.pull.title)

    @cached_property
    def title_words(self) -> set[str]:
        return {word for token in tokenize(self.pull.title) for word in words(token)}

    @cached_property
    def sentences(self) -> set[str]:
        return set(sentences(self.pull.body or ""))

    @cached_property
    def core_paths(self) -> set[str]:
        """These are the files that it is about. Tests and routine files count only if there is no other."""
        source = set(filter(is_source, self.paths))
        return source.difference(self.routine) or source or set(self.paths)

    @cached_property
    def core(self) -> list[FileChange]:
        return [file for file in self.files if file.path in self.core_paths] or self.files

    @cached_property
    def added(self) -> set[Line]:
        return {(path, line) for path, (lines, _) in self._core_lines().items() for line in lines}

    @cached_property
    def removed(self) -> set[Line]:
        return {(path, line) for path, (_, lines) in self._core_lines().items() for line in lines}

    @cached_property
    def patch(self) -> Ints:
        """This is every changed line, tests included, with its path and sign but not its number."""
        added = [((file.path, "+"), file.added) for file in self.files]
        return _hashes(added + [((file.path, "-"), file.removed) for file in self.files])

    @cached_property
    def hashed(self) -> Hashed:
        files = self._core_lines()
        new = _tokens(added - removed for added, removed in files.values())
        old = _tokens(removed - added for added, removed in files.values())
        return Hashed(
            added=_hashes([(path, lines) for path, (lines, _) in files.items()]),
            removed=_hashes([(path, lines) for path, (_, lines) in files.items()]),
            gained=_hashes([(None, new - old)]),
            lost=_hashes([(None, old - new)]),
            hunks=_hashes([(file.path, dict(file.hunks)) for file in self.core]),
        )

    def _core_lines(self) -> dict[str, tuple[set[str], set[str]]]:
        """Return each core file's added and removed lines, other than those of mere punctuation."""
        files: dict[str, tuple[set[str], set[str]]] = {file.path: (set(), set()) for file in self.core}
        for path, _, added, removed in self.core:  # a series of patches names a file again
            files[path][0].update(filter(_WORD.search, added))
            files[path][1].update(filter(_WORD.search, removed))
        return files

    def has_patch_of(self, other: "Change") -> bool:
        return len(self.patch) > 0 and np.array_equal(self.patch, other.patch)

    def citation_of(self, other: "Change") -> wording.Citation | None:
        """Return how it cites the other. The title that git gives to a revert cites what it reverts."""
        title, theirs = self.pull.title.lower(), other.pull.title.lower()
        if title.count("revert") > theirs.count("revert") and len(theirs) > 5 and theirs in title:
            return "reverts"
        return self.citations.numbers.get(other.pull.number)

    def undoes(self, other: "Change") -> bool:
        """Return whether it says that it reverts the other, or its diff is the other's backwards."""
        if self.citation_of(other) == "reverts":
            return True
        ours, theirs, same = self.hashed, other.hashed, np.array_equal
        return same(ours.added, theirs.removed) and same(ours.removed, theirs.added) and not same(*ours[:2])

    def without(self, other: "Change") -> "Change":
        """Take out what came with the commits that both carry: the lines and the text that both have."""
        theirs = {file.path: file for file in other.files}
        files = [_without(file, theirs[file.path]) if file.path in theirs else file for file in self.files]
        spent = {file.path for file in files if not (file.added or file.removed)}
        text = sentences(f"{self.pull.title}\n{self.pull.body or ''}")
        own = [line for line in text if line not in other.sentences and line != other.pull.title]
        return replace(
            self,
            pull=structs.replace(self.pull, title="".join(own[:1]), body="\n".join(own[1:])),
            paths=[path for path in self.paths if path not in spent],
            files=[file for file in files if file.path not in spent],
        )


def _tokens(files: Iterable[set[str]]) -> set[str]:
    """Return the tokens in the lines of some files. Most words come again, so each is read once."""
    return set(_TOKEN.findall(" ".join(set(" ".join(map(" ".join, files)).split()))))


def _hashes(groups: Sequence[tuple[Hashable, Collection[Hashable]]]) -> Ints:
    """Return the distinct hashes of some items, each mixed with that of its group's label."""
    hashes = np.fromiter(map(hash, chain.from_iterable(items for _, items in groups)), np.int64)
    hashes ^= np.array([hash(label) for label, _ in groups], np.int64).repeat([len(g) for _, g in groups])
    hashes.sort()
    return hashes[run_bounds(hashes)[:-1]]


def _without(ours: FileChange, theirs: FileChange) -> FileChange:
    return ours._replace(
        added=list(filterfalse(set(theirs.added).__contains__, ours.added)),
        removed=list(filterfalse(set(theirs.removed).__contains__, ours.removed)),
    )


# A scan meets most items several times, so a history remembers the stored ones that it read last, by number
# and by whether it read the diff.
_recent: WeakKeyDictionary[History, dict[tuple[int, bool], Change]] = WeakKeyDictionary()


def read_changes(history: History, pulls: Collection[PullRequest]) -> list[Change]:
    """Return the change of each pull request, in order."""
    written = [written_changes(pull) for pull in pulls]
    routine = _routine_files(history, {path for paths, _ in written for path in paths})
    return [Change(pull, history.repo, *own, routine) for pull, own in zip(pulls, written, strict=True)]


def stored_changes(history: History, numbers: Sequence[int], *, diffs: bool) -> dict[int, Change]:
    """Return the changes of those of the records that exist, in order."""
    recent = _recent.setdefault(history, {})
    found = {number: recent.pop((number, diffs), None) for number in numbers}
    if new := [number for number, change in found.items() if not change]:
        pulls = history.pulls(new, diffs=diffs)
        found.update(zip(pulls, read_changes(history, pulls.values()), strict=True))
    changes = {number: change for number, change in found.items() if change}
    recent |= {(number, diffs): change for number, change in changes.items()}
    while len(recent) > _RECENT:
        del recent[next(iter(recent))]
    return changes


def term_frequencies(history: History, field: str, terms: Iterable[str]) -> dict[str, int]:
    """Return how many pull requests hold each term in one field."""
    if not (keys := {term: term_key(FIELD[field], term) for term in terms}):
        return {}
    distinct = sorted(set(keys.values()))
    found = dict(zip(distinct, history.frequencies(np.array(distinct)).tolist(), strict=True))
    return {term: found[key] for term, key in keys.items()}


def _routine_files(history: History, paths: Iterable[str]) -> set[str]:
    """Return the files that many pull requests change, and hardly any changes alone."""
    often, counts = max(20, history.size // 300), term_frequencies(history, "files", paths)
    alone = term_frequencies(history, "sole_file", (path for path in counts if counts[path] >= often))
    return {path for path in alone if 40 * alone[path] < counts[path]}
