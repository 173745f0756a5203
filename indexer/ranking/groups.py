"""Finds the duplicates among open pull requests."""

from collections.abc import Iterable

from indexer.model import MAX_NUMBER, Group, Heading, Link, PullRequest, Scan, heading
from indexer.ranking.full import find_full
from indexer.stores.protocol import History


def scan(history: History, open_pulls: Iterable[PullRequest]) -> Scan:
    headings: dict[int, Heading] = {}
    links = []
    for pull in open_pulls:
        headings[pull.number] = own = Heading(*heading(history.repo, pull))
        links += [Link(own, m) for m in find_full(history, pull, 10, MAX_NUMBER + 1) if m.verdict == "likely"]
    groups = [
        Group((headings[link.match.number], link.pull), (link,))
        for link in links
        if link.match.number in headings and link.match.number < link.pull.number
    ]
    return Scan(
        history.repo, len(headings), tuple(groups), tuple(k for k in links if k.match.state == "merged")
    )
