"""Applies marks, settings and filters to the findings, and puts the groups in order. It ranks nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Unpack, get_args

from msgspec.structs import replace

from indexer.errors import InputError
from indexer.forges.conventions import heading, sign_of
from indexer.model import (
    MAX_NUMBER,
    Group,
    GroupVerdict,
    Heading,
    Link,
    Mark,
    Match,
    Scan,
    Settings,
    Verdict,
)
from indexer.ranking.verdicts import POSSIBLE
from indexer.stores.codec import decisions
from indexer.stores.protocol import History
from indexer.triage.comparing import suggest_keeper
from indexer.triage.decisions import marks_among, state_of
from indexer.triage.findings import Findings, summaries
from indexer.triage.groups import Partition, SharedIssues, cluster, under_marks
from indexer.triage.settings import fits, is_by, is_ignored, is_ignored_match
from indexer.triage.values import Filters

_SURE = 0.9


class Queue:
    """A queue is one view of the findings, under the marks and the settings of this moment."""

    def __init__(self, history: History, findings: Findings, settings: Settings) -> None:
        self._history, self._findings = history, findings
        made = history.store.metadata(history.collection).list(Mark)
        self._marks, self._marks_by_later = decisions(made), defaultdict[int, list[Mark]](list)
        self._same = Partition()  # of those that marks call duplicates, open or not
        for mark in made.values():
            self._marks_by_later[mark.later].append(mark)
            if mark.decision == "duplicate":
                self._same.join(mark.later, mark.earlier)
        self._open = [number for number in findings.open if not is_ignored(findings.items[number], settings)]
        marked = {other for number in self._open for other in self._same[number]}
        self._items = findings.items | summaries(history, marked - findings.items.keys())
        # By the number of an open item, and then by that of its match.
        self._links = {number: self._found(number, settings) for number in self._open}

    def scan(self, **filters: Unpack[Filters]) -> Scan:
        """Return the groups that pass the filters, the surest and then the newest first."""
        if filters.get("verdict") not in (None, *(verdicts := get_args(GroupVerdict))):
            raise InputError(f"The verdicts are {', '.join(verdicts)}; {filters['verdict']!r} is not one.")
        groups = [group for group in self._groups() if self._passes(group, filters)]
        groups.sort(key=lambda group: (group.place, -len(group.pulls), group.numbers))
        shown = sorted(pull.number for group in groups for pull in group.pulls)
        best = [links[0] for number in shown if (links := self._merged(number))]
        return Scan(
            repo=self._history.repo.name,
            open=len(self._open),
            groups=tuple(sorted((group for group in groups if group.pulls[1:]), key=lambda g: g.numbers)),
            covered=tuple(link for link in best if link.match.covers),
            partly_covered=tuple(link for link in best if not link.match.covers),
            queue=tuple(group for group in groups if not group.decided),
            kind=self._history.kind,
            unknown=sum(self._items[number].state is None for number in self._open),
        )

    def _groups(self) -> Iterator[Group]:
        """A family is a group as found. Marks then join and split families, whose parts keep their place."""
        pulls = self._open if self._history.kind == "pull" else ()
        issues = SharedIssues(self._history, self._findings, pulls)
        families = cluster([link for link in self._between(self._open) if not issues.are_siblings(link)])
        for (a, b), issue in issues.join_rivals(families).items():
            self._links[a].setdefault(b, self._stated(a, b, POSSIBLE, "possible", f"both close {issue}"))
        places: dict[int, int] = {}
        for family in families.sets_of(self._open):
            places |= dict.fromkeys(family, self._place(family))
        for number in self._open:
            self._apply_marks(number, families)
        for family in families.sets_of(self._open):
            place = min(places[number] for number in family)
            for members in under_marks(family, self._between(family), self._marks):
                if members[1:] or self._merged(members[0]):
                    yield self._group(members, place)

    def _found(self, number: int, settings: Settings) -> dict[int, Link]:
        own, name = self._items[number], self._history.repo.name
        return {
            match.number: Link(self._heading(number), replace(match, repo=name))
            for match in self._findings.open[number].suspects
            if (other := self._items.get(match.number)) and not is_ignored_match(own, other, settings)
        }

    def _apply_marks(self, number: int, families: Partition) -> None:
        for other, decision in self._marks.get(number, {}).items():
            self._links[number].pop(other, None)
            if decision == "duplicate" and other in self._items:
                self._links[number][other] = self._stated(number, other, 1, "likely", "marked as a duplicate")
        families.join(number, min(self._same[number] & self._links.keys()))

    def _place(self, family: list[int]) -> int:
        """Return where a family stands in the queue. Call this before any mark is applied."""
        sure = any(link.match.score >= _SURE for link in self._between(family) + self._merged(*family))
        tier = {"possible": 2, "partly-covered": 3}.get(self._verdict(family), 0 if sure else 1)
        return (tier + 1) * (MAX_NUMBER + 1) - max(family)

    def _group(self, members: list[int], place: int) -> Group:
        links = self._between(members)
        merged: dict[int, Link] = {}
        for link in self._merged(*members):
            merged.setdefault(link.match.number, link)
        cover, numbers = self._cover(members), (*members, *sorted(merged))
        keep, why = suggest_keeper([self._items[number] for number in members], self._findings.merged_by)
        why = why if members[1:] else "it does more than what was merged"
        same = self._same[members[0]]
        marks = (mark for number in numbers for mark in self._marks_by_later[number])
        return Group(
            pulls=tuple(map(self._heading, members)),
            links=tuple(link for link in links if link.match.number < link.pull.number),
            reasons={number: self._reasons(number, links) for number in members},
            merged=tuple(merged.values()),
            covered_by=cover,
            verdict=self._verdict(members),
            keep=cover or keep,
            why="merged already, and does the work" if cover else why,
            decided=same.issuperset(members) and not (merged and same.isdisjoint(merged)),
            place=place,
            numbers=numbers,
            state=state_of(marks_among(marks, numbers)),
        )

    def _verdict(self, members: list[int]) -> GroupVerdict:
        if self._cover(members):
            return "covered"
        if not members[1:]:
            return "partly-covered"
        likely = [link for link in self._between(members) if link.match.verdict == "likely"]
        held = {number for link in likely for number in (link.pull.number, link.match.number)}
        return "likely" if held.issuperset(members) else "possible"

    def _cover(self, members: list[int]) -> int | None:
        """Return a merged one that covers each member, or else a member that does all of its work."""
        links = self._merged(*members)
        covering = [link for link in self._between(members) if link.match.covers]
        for merged in dict.fromkeys(link.match.number for link in links):
            own = [link for link in links if link.match.number == merged]
            covered = {link.pull.number for link in own}
            covered |= {link.pull.number for link in covering if link.match.number in covered}
            denied = any(self._marks.get(number, {}).get(merged) == "distinct" for number in members)
            if all(link.match.covers for link in own) and covered.issuperset(members) and not denied:
                return merged
        return None

    def _reasons(self, number: int, links: Sequence[Link]) -> tuple[str, ...]:
        own = [link for link in links if number in (link.pull.number, link.match.number)]
        if not (own := own or self._merged(number)):
            return ("like one that is no longer in this group",)
        best = max(own, key=lambda link: (link.match.score, link.pull.number == number))
        if best.pull.number == number:
            return f"like {sign_of(best.pull)}{best.match.number}", *best.match.reasons
        mutual = (reason for reason in best.match.reasons if not reason.startswith("not covered"))
        return f"like {sign_of(best.pull)}{best.pull.number}", *mutual

    def _between(self, numbers: Collection[int]) -> list[Link]:
        inside = set(numbers)
        return [link for a in sorted(inside) for b, link in self._links[a].items() if b in inside]

    def _merged(self, *numbers: int) -> list[Link]:
        """Return some items' likely links to merged ones: first those that cover, and then the strongest."""
        links = (link for number in numbers for link in self._links[number].values())
        likely = (link for link in links if (link.match.verdict, link.match.state) == ("likely", "merged"))
        return sorted(likely, key=lambda link: (not link.match.covers, -link.match.score))

    def _stated(self, number: int, other: int, score: float, verdict: Verdict, reason: str) -> Link:
        """Return a link that rests on what somebody said."""
        theirs = heading(self._history.repo, self._items[other])
        match = Match(*theirs, score, verdict, {}, (reason,), covers=verdict == "likely")
        return Link(self._heading(number), match)

    def _heading(self, number: int) -> Heading:
        return Heading(*heading(self._history.repo, self._items[number]))

    def _passes(self, group: Group, filters: Filters) -> bool:
        since, author, path = filters.get("since"), filters.get("author"), filters.get("path")
        return filters.get("verdict") in (None, group.verdict) and any(
            (not since or (item.created_at and item.created_at.timestamp() >= since.timestamp()))
            and (not author or is_by(item, author))
            and (not path or any(fits(file, [path]) for file in item.files or ()))
            for item in (self._items[pull.number] for pull in group.pulls)
        )
