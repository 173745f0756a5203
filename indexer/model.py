"""The frozen values that pass between all parts of prdup."""

import re
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from indexer.errors import InputError

State = Literal["open", "closed", "merged"]
Method = Literal["full", "tfidf", "title", "description"]
Verdict = Literal["likely", "possible", "related"]
Relation = Literal["resubmit", "backport", "builds", "series"]
Mark = Literal["duplicate", "distinct"]

MAX_NUMBER = 2**31 - 1
MAX_TITLE = 10_000
MAX_BODY = 1_000_000
MAX_K = 1000

_WEB_ADDRESS = re.compile(r"https?://[\w./:%~?=&#+-]+", re.ASCII)

Number = Annotated[int, Meta(ge=1, le=MAX_NUMBER)]
Moment = Annotated[datetime, Meta(tz=True)]


class PullRequest(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One record. None means that no source has given the field; number 0 is work not yet submitted."""

    number: Number = 0
    title: Annotated[str, Meta(max_length=MAX_TITLE)]
    body: Annotated[str, Meta(max_length=MAX_BODY)] | None = None
    author: str | None = None
    state: State | None = None
    draft: bool | None = None
    created_at: Moment | None = None
    updated_at: Moment | None = None
    closed_at: Moment | None = None
    merged_at: Moment | None = None
    base: str | None = None
    head: str | None = None
    url: str | None = None
    files: tuple[str, ...] | None = None
    diff: str | None = None
    # The issues that GitHub will close with it.
    closes: tuple[Number, ...] | None = None
    # The head commit that the diff was read from.
    commit: str | None = None
    # One for each of its commits, oldest first. A commit keeps its own through a rebase or a cherry-pick.
    commit_fingerprints: tuple[str, ...] | None = None
    # Those of its files that the repository calls generated or vendored.
    generated_files: tuple[str, ...] | None = None
    # The fields above that were guessed from commits, and so give way to any other source.
    inferred: tuple[str, ...] = ()
    # Marks ride on the records in an export; a store keeps them apart.
    duplicate_of: tuple[Number, ...] = ()
    distinct_from: tuple[Number, ...] = ()

    @property
    def is_open(self) -> bool:
        """True unless some source says that it has ended."""
        return self.state == "open" or not (self.state or self.closed_at or self.merged_at)


_SOURCED = [
    name
    for name in PullRequest.__struct_fields__
    if name not in ("number", "inferred", "duplicate_of", "distinct_from")
]


def combine(old: PullRequest, new: PullRequest) -> PullRequest:
    """What to store when `new` arrives for a pull request that is stored as `old`."""
    stale = bool(old.updated_at and new.updated_at and new.updated_at < old.updated_at)
    values, inferred = {}, set()
    for name in _SOURCED:
        # A value beats none, a fact beats a guess, and then the newer one wins.
        winner = max(
            (old, new) if stale else (new, old),
            key=lambda pull: (getattr(pull, name) is not None, name not in pull.inferred),
        )
        values[name] = getattr(winner, name)
        if name in winner.inferred:
            inferred.add(name)
    if values["state"] == "open":  # it may have been reopened
        values |= {"closed_at": None, "merged_at": None}
    if values["state"] == "closed" and "merged_at" in inferred:
        values["merged_at"] = None
    guesses = tuple(name for name in _SOURCED if name in inferred and values[name] is not None)
    return structs.replace(old, **values, inferred=guesses)


def repo_name(name: str) -> str:
    """The one spelling of OWNER/NAME that stores see."""
    if not re.fullmatch(r"[\w-][\w.-]{0,99}/(?!\.\.?$)[\w.-]{1,100}", name, re.ASCII):
        raise InputError(
            f"{name[:250]!r} is not a repository name. Write it as OWNER/NAME, like rails/rails."
        )
    return name.lower()


class Changes(Struct, frozen=True):
    """What indexing did, in pull requests."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(
            self.added + other.added, self.updated + other.updated, self.unchanged + other.unchanged
        )


class Heading(Struct, frozen=True):
    """Enough of a pull request to list it."""

    repo: str
    number: int
    title: str
    url: str
    state: State | None


def heading(repo: str, pull: PullRequest) -> tuple[str, int, str, str, State | None]:
    """The fields of a Heading, which are also the first of a Match."""
    # The address becomes a link in pages and terminals, so only a plain web address will do.
    url = pull.url if pull.url and _WEB_ADDRESS.fullmatch(pull.url) else None
    return repo, pull.number, pull.title, url or f"https://github.com/{repo}/pull/{pull.number}", pull.state


class Match(Heading, frozen=True):
    """A pull request that resembles the query.

    `fields` holds the cosine of each field. `relation` says what a `related` match is, and `covers` says
    whether a `likely` one does all that the query does.
    """

    score: float
    verdict: Verdict | None
    fields: dict[str, float]
    reasons: tuple[str, ...]
    relation: Relation | None = None
    covers: bool = False


class Link(Struct, frozen=True):
    """An open pull request, and one that it duplicates."""

    pull: Heading
    match: Match


class Group(Struct, frozen=True):
    """Open pull requests that make the same change, oldest first, and the links between them."""

    pulls: tuple[Heading, ...]
    links: tuple[Link, ...]


class Scan(Struct, frozen=True):
    """The duplicates among `open` pull requests.

    A merged one does all that each of `covered` does, and some of what each of `partly_covered` does.
    """

    repo: str
    open: int
    groups: tuple[Group, ...]
    covered: tuple[Link, ...]
    partly_covered: tuple[Link, ...] = ()


class Status(Struct, frozen=True, kw_only=True):
    """How complete and how fresh a repository is."""

    repo: str
    pulls: int
    open: int
    diffs: int
    marks: int = 0
    indexed_at: datetime | None = None
    # Only for a repository synced from GitHub: how many it has there, and when a sync last finished.
    on_github: int | None = None
    synced_at: datetime | None = None


class Recall(Struct, frozen=True):
    """How well a method finds known originals. `at` maps k to the share found in the top k."""

    method: Method
    pairs: int
    missing: int
    at: dict[int, float]
    mrr: float
