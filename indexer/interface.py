"""Says what a front end asks of an index, here or behind `prdup serve`, and words what they all say."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

from indexer.forges.conventions import sign_of
from indexer.model import Answer, Heading, Kind, Match, Method, Scan, Status

if TYPE_CHECKING:
    from indexer import Index, RemoteIndex

# A type checker holds each call on one of these to the signatures of both.
Api: TypeAlias = "Index | RemoteIndex"
Threshold = Literal["likely", "possible"]  # the weakest verdict that fails a check

NOUNS: dict[Kind, str] = {"pull": "pull request", "issue": "issue"}
CANNOT_RESOLVE = "This token may not write on the forge. Ask for one made with --resolve."

_HOPELESS = 0.01
_CLOSE = 0.3


class Search(TypedDict, total=False):
    """These are the options of `find` and `answer`.

    Attributes:
        k: The most matches to return. The default is 10.
        method: "full", the default, weighs every field and gives verdicts. "tfidf" adds the cosines of the
            titles and of the descriptions, and "title" and "description" use one of the two.
        earlier: Whether to search only lower numbers than the query's, in its own repository.
        also_in: Other repositories to search, such as forks, or owners for all of theirs.
        kind: What the query is, "pull" or "issue". The default is its own kind.
        fetch: Whether to read a number that is not indexed from the forge that the repository is synced from.
    """

    k: int
    method: Method
    earlier: bool
    also_in: Sequence[str]
    kind: Kind | None
    fetch: bool


class Watcher:
    """A watcher hears how a sync goes. Override what you want to show."""

    def progress(self, stage: str, done: int, total: int | None) -> None:
        """Hear that `done` steps of a stage are finished, out of `total` if that is known."""

    def message(self, text: str) -> None:
        """Hear something that the user should be told."""

    def wait(self, reason: str, seconds: float) -> None:
        """Pause before a retry, for the given reason. An override must also take that many seconds."""
        time.sleep(seconds)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def counted_open(found: Scan | Status, noun: str) -> str:
    """Count what is known to be open apart from what may be."""
    unknown = f" and {found.unknown:,} of unknown state" if found.unknown else ""
    return counted(found.open - found.unknown, f"open {noun}") + unknown


def work_on(answer: Answer) -> str:
    """Say in one sentence whether an issue is fixed, or who is working on it."""
    merged = [pull for pull in answer.fixes if pull.state == "merged"]
    closing = [pull for pull in merged if pull.relation == "closes"]
    still_open = ", though the issue is open" if answer.item and answer.item.state == "open" else ""
    for pulls, news in [
        (closing, f"Already fixed by a merged pull request{still_open}"),
        (merged, "Probably fixed already by a merged pull request"),
        ([pull for pull in answer.fixes if pull.state == "open"], "Somebody is working on it"),
        (answer.fixes, "Somebody has worked on it"),  # a clone does not say how that ended
    ]:
        if pulls:
            names = (
                cite(pull, answer.repo) + (f" by {pull.author}" if pull.author else "") for pull in pulls
            )
            return f"{news}: {', '.join(names)}."
    return "No open or merged pull request is known to fix it."


def duplicates(answer: Answer, threshold: Threshold) -> list[Match]:
    """Return what fails a check: the matches that reach the threshold, and an issue's fixes."""
    return [match for match in answer.matches if match.verdict in ("likely", threshold)] + answer.fixes


def decision(answers: Sequence[Answer], threshold: Threshold) -> str:
    """Say in one sentence whether a check passes, and why."""
    failed = [(one, match) for one in answers for match in duplicates(one, threshold)]
    doubts = [(one, match) for one in answers for match in duplicates(one, "possible")]
    said = [
        f"{cite(match, one.repo)} ({match.state or 'state unknown'}) "
        + ("fixes it" if match in one.fixes else f"is a {match.verdict} duplicate")
        + (f" of {cite(one.item)}" if one.item and answers[1:] and match not in one.fixes else "")
        for one, match in failed or doubts
    ]
    more = f", and {len(said) - 1} more" if said[1:] else ""
    if failed:
        return f"Check failed: {said[0]}{more}."
    return f"Check passed, but {said[0]}{more}." if said else "Check passed: no duplicate was found."


def is_close(match: Match) -> bool:
    """Say whether a match is more than the nearest that there is."""
    cosine = max(match.fields.get(name, 0) for name in ("title", "words"))
    return bool(match.verdict) or match.score + cosine >= _CLOSE


def worth_listing(answer: Answer) -> list[Match]:
    """Return the items of the other kind, without the guesses that have next to no chance."""
    return [one for one in answer.pulls or answer.issues if one.relation != "fixes" or one.score >= _HOPELESS]


def link_word(match: Match) -> str | None:
    """Say how an issue and a pull request are linked. "fixes" would promise too much for a guess."""
    return "resembles" if match.relation == "fixes" and match.verdict != "likely" else match.relation


def cite(item: Heading, repo: str | None = None) -> str:
    """Write an item's number as it is cited in a repository, by default its own."""
    return f"{'' if repo in (None, item.repo) else item.repo}{sign_of(item)}{item.number}"
