"""Finds the duplicates among open pull requests."""

from collections.abc import Iterable
from itertools import product

from indexer.model import Group, Heading, Link, PullRequest, Scan, heading
from indexer.ranking.full import suspects
from indexer.stores.protocol import History, Marks


def scan(history: History, open_pulls: Iterable[PullRequest]) -> Scan:
    headings: dict[int, Heading] = {}
    links: list[Link] = []
    for pull in open_pulls:
        headings[pull.number] = own = Heading(*heading(history.repo, pull))
        links += [Link(own, match) for match in suspects(history, pull)]
    likely = [link for link in links if link.match.verdict == "likely"]
    # Only the later of two open pull requests is pointed at the earlier.
    strong = [
        link for link in likely if link.match.number in headings and link.match.number < link.pull.number
    ]
    alike = {frozenset((link.pull.number, link.match.number)) for link in links}
    groups = [
        Group(tuple(headings[number] for number in sorted(members)), tuple(inside))
        for members, inside in _cluster(strong, alike, history.marks)
    ]
    covered = {link.pull.number: link for link in reversed(likely) if link.match.state == "merged"}
    return Scan(
        history.repo, len(headings), tuple(groups), tuple(covered[number] for number in sorted(covered))
    )


def _cluster(
    strong: list[Link], alike: set[frozenset[int]], marks: Marks
) -> list[tuple[set[int], list[Link]]]:
    """A link joins two groups only when most of their members are alike, so that no chain forms."""

    def mark(a: int, b: int) -> str | None:
        return marks.get(a, {}).get(b)

    group_of: dict[int, set[int]] = {}
    for link in sorted(strong, key=lambda link: -link.match.score):
        a, b = link.pull.number, link.match.number
        ours, theirs = group_of.get(a, {a}), group_of.get(b, {b})
        if ours is theirs or any(mark(x, y) == "distinct" for x in ours & marks.keys() for y in theirs):
            continue
        support = sum(frozenset(pair) in alike for pair in product(ours, theirs))
        if mark(a, b) or 2 * support > len(ours) * len(theirs):
            ours |= theirs
            group_of |= dict.fromkeys(ours, ours)
    groups: dict[int, tuple[set[int], list[Link]]] = {
        min(members): (members, []) for members in group_of.values()
    }
    for link in strong:
        if link.match.number in (members := group_of.get(link.pull.number, set())):
            groups[min(members)][1].append(link)
    return [groups[first] for first in sorted(groups)]
