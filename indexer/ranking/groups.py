"""Finds the duplicates among open pull requests."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from indexer.model import Group, Heading, Link, PullRequest, Scan, heading
from indexer.ranking.full import suspects
from indexer.stores.protocol import History, Marks

# A query lists only so many matches, so no member of a large group is linked to most of the others.
_ENOUGH_LINKS = 10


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
    groups = [
        Group(tuple(headings[number] for number in sorted(members)), tuple(inside))
        for members, inside in _cluster(strong, links, history.marks)
    ]
    merged = (link for link in likely if link.match.state == "merged")
    # Each pull request's links are together, best first. One that covers it beats a better one that does not.
    best = [
        max(own, key=lambda link: link.match.covers)
        for _, own in groupby(merged, key=lambda link: link.pull.number)
    ]
    covered = tuple(link for link in best if link.match.covers)
    partly_covered = tuple(link for link in best if not link.match.covers)
    return Scan(history.repo.name, len(headings), tuple(groups), covered, partly_covered)


def _cluster(strong: list[Link], links: list[Link], marks: Marks) -> list[tuple[set[int], list[Link]]]:
    """A strong link joins two groups only when most of their members are linked, so that no chain forms."""
    alike = defaultdict(set)
    for link in links:
        alike[link.pull.number].add(link.match.number)
        alike[link.match.number].add(link.pull.number)
    group_of: dict[int, set[int]] = {}
    by_mark = set()  # these need be like no other member
    for link in sorted(strong, key=lambda link: -link.match.score):
        a, b = link.pull.number, link.match.number
        few, many = sorted((group_of.get(a, {a}), group_of.get(b, {b})), key=len)
        if few is many or any(
            m == "distinct" and y in many for x in few for y, m in marks.get(x, {}).items()
        ):
            continue
        support = sum(len(alike[x] & many) for x in few)
        if b in marks.get(a, ()):
            by_mark.add(a)
        elif support <= len(few - by_mark) * min(len(many - by_mark) / 2, _ENOUGH_LINKS):
            continue
        many |= few
        group_of |= dict.fromkeys([*few, a, b], many)
    groups: dict[int, tuple[set[int], list[Link]]] = {
        id(members): (members, []) for members in group_of.values()
    }
    for link in strong:
        if link.match.number in (members := group_of.get(link.pull.number, set())):
            groups[id(members)][1].append(link)
    return sorted(groups.values(), key=lambda group: min(group[0]))
