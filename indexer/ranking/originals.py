"""Follows what the forge says of issues: that one was closed, or marked, as a duplicate of another."""

from collections.abc import Mapping

from msgspec.structs import replace

from indexer.forges.conventions import heading
from indexer.model import Match, PullRequest, Record
from indexer.stores.protocol import History


def with_originals(
    history: History, issue: PullRequest, matches: list[Match], records: Mapping[int, Record], before: int
) -> list[Match]:
    """Put the query's own original first, and the original of a good match just ahead of that match."""
    marks = history.marks.get(issue.number, {})
    listed = {match.number: match for match in matches}
    found: dict[int, Match] = {}

    def lead_with_original(duplicate: PullRequest, like: Match | None) -> None:
        original = _original(history, duplicate, issue.number)
        if not original or original.number >= before or original.number in marks:
            return
        plain = Match(*heading(history.repo, original), 0, None, {}, ())
        own = listed.get(original.number, plain)
        score, verdict = (like.score, like.verdict) if like else (1, "likely")
        why = f"the original of #{duplicate.number}, which matches" if like else "declared as its original"
        lead = replace(
            own, score=score, verdict=verdict, covers=verdict == "likely", reasons=(why, *own.reasons)
        )
        found.setdefault(original.number, lead)

    lead_with_original(issue, None)
    for place, match in enumerate(matches):
        if declared := records[match.number].declared_duplicate_of:
            if match.verdict or not place:
                lead_with_original(records[match.number], match)
            whose = "this one" if issue.number in declared else f"#{declared[0]}"
            match = replace(match, reasons=(f"declared a duplicate of {whose}", *match.reasons))
        found.setdefault(match.number, match)
    return list(found.values())


def _original(history: History, duplicate: PullRequest, query: int) -> Record | None:
    """Return the last indexed issue in a chain of duplicates, which ends where it would meet the query."""
    seen, original = {duplicate.number, query}, None
    while (declared := duplicate.declared_duplicate_of) and declared[0] not in seen:
        seen.add(declared[0])
        if not (found := history.pulls(declared[:1]).get(declared[0])):
            break
        duplicate = original = found
    return original
