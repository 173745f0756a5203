"""Decides which open items belong together: first from the findings alone, and then under people's marks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import combinations

from indexer.model import Link
from indexer.ranking.fixes import is_umbrella
from indexer.ranking.pairs import are_other_bases
from indexer.stores.protocol import History, Marks
from indexer.triage.findings import Findings

# A query lists only so many matches, so no member of a large group is linked to most of the others.
_ENOUGH_LINKS = 10
# So many may close one issue in different files, and still be rival fixes.
_FEW_RIVALS = 3


class Partition:
    """A partition holds sets of numbers that do not overlap. Every number starts in a set of its own."""

    def __init__(self) -> None:
        self._sets: dict[int, set[int]] = {}

    def __getitem__(self, number: int) -> set[int]:
        return self._sets.setdefault(number, {number})

    def join(self, a: int, b: int, unless: Callable[[set[int], set[int]], bool] | None = None) -> bool:
        """Join the sets of two numbers, and say whether it did. `unless` gets the smaller set first."""
        few, many = sorted((self[a], self[b]), key=len)
        if few is many or (unless and unless(few, many)):
            return False
        many |= few
        self._sets |= dict.fromkeys(few, many)
        return True

    def sets_of(self, numbers: Iterable[int]) -> list[list[int]]:
        """Return the sets that hold these numbers. Each is ascending, and so are their first members."""
        return [sorted(self[first]) for first in sorted({min(self[number]) for number in numbers})]


def cluster(links: Collection[Link]) -> Partition:
    """A likely link joins two groups only when most of their members are linked, so that no chain forms."""
    alike, groups = defaultdict(set), Partition()
    for link in links:
        alike[link.pull.number].add(link.match.number)
        alike[link.match.number].add(link.pull.number)

    def are_loose(few: set[int], many: set[int]) -> bool:
        return sum(len(alike[x] & many) for x in few) <= len(few) * min(len(many) / 2, _ENOUGH_LINKS)

    for ours, theirs in _strongest_first(link for link in links if link.match.verdict == "likely"):
        if theirs < ours:  # only the later of two open items is pointed at the earlier
            groups.join(ours, theirs, are_loose)
    return groups


class SharedIssues:
    """These are the issues that several open pull requests close, as rivals or as parts of an umbrella."""

    def __init__(self, history: History, findings: Findings, numbers: Iterable[int]) -> None:
        closing = defaultdict(list)
        for number in numbers:
            for issue in findings.open[number].closes:
                if "#" in issue:  # a tracker's key may be the "UTF-8" of "Fix UTF-8 in logs"
                    closing[issue].append(number)
        self._findings = findings
        self._closing = {issue: closing[issue] for issue in sorted(closing) if closing[issue][1:]}
        self._umbrellas = _declared_umbrellas(history, self._closing)
        self._umbrellas.update(filter(self._takes_many, self._closing))

    def are_siblings(self, link: Link) -> bool:
        """Return whether two that seem alike do different parts of one umbrella, in different files."""
        a, b = (self._findings.open[side.number] for side in (link.pull, link.match))
        return bool(a.closes & b.closes & self._umbrellas and a.core and b.core and not a.core & b.core)

    def join_rivals(self, groups: Partition) -> dict[tuple[int, int], str]:
        """Join the groups of those that close one issue. Return that issue for each pair that joined two."""
        authors = {number: self._findings.items[number].author for number in self._findings.open}
        return {
            (b, a): issue
            for issue, rivals in self._closing.items()
            if issue not in self._umbrellas
            for a, b in combinations(rivals, 2)
            # One author's two are the parts of one fix, unless the ranking has said otherwise.
            if (authors[a] != authors[b] or not authors[a]) and groups.join(a, b, self._are_apart)
        }

    def _takes_many(self, issue: str) -> bool:
        """Several merged ones have closed it, or most of the many open ones have no file in common."""
        cores = [core for number in self._closing[issue] if (core := self._findings.open[number].core)]
        overlaps = [bool(a & b) for a, b in combinations(cores, 2)] if len(cores) > _FEW_RIVALS else []
        return self._findings.merged_for[issue] > 1 or 2 * sum(overlaps) < len(overlaps)

    def _are_apart(self, few: set[int], many: set[int]) -> bool:
        return not all(self._could_compete(a, b) for a in few for b in many)

    def _could_compete(self, a: int, b: int) -> bool:
        """A backport or a stacked branch is wanted too, and two issues must not become one group."""
        ours, theirs = self._findings.open[a], self._findings.open[b]
        other_issues = ours.closes and theirs.closes and ours.closes.isdisjoint(theirs.closes)
        other_bases = are_other_bases(self._findings.items[a].base, self._findings.items[b].base)
        return not (other_issues or other_bases or b in ours.apart or a in theirs.apart)


def under_marks(family: Collection[int], links: Iterable[Link], marks: Marks) -> list[list[int]]:
    """Split a group as little as its `distinct` marks demand. The strongest links hold first."""

    def are_distinct(few: set[int], many: set[int]) -> bool:
        return any(y in many and mark == "distinct" for x in few for y, mark in marks.get(x, {}).items())

    parts = Partition()
    for a, b in _strongest_first(links):
        parts.join(a, b, are_distinct)
    for one, other in combinations(parts.sets_of(family), 2):
        parts.join(one[0], other[0], are_distinct)
    return parts.sets_of(family)


def _strongest_first(links: Iterable[Link]) -> list[tuple[int, int]]:
    return [(link.pull.number, link.match.number) for link in sorted(links, key=lambda one: -one.match.score)]


def _declared_umbrellas(history: History, issues: Iterable[str]) -> set[str]:
    """Return the indexed issues whose title or list of tasks says that they are umbrellas."""
    own = [int(issue[1:]) for issue in issues if issue.startswith("#")]
    if not (own and (indexed := history.counterpart)):
        return set()
    return {f"#{number}" for number, issue in indexed.pulls(own).items() if is_umbrella(indexed, issue)}
