"""The JSON that the API and its client exchange, beyond the values of `indexer.model`."""

from typing import Annotated

from msgspec import Meta, Struct

from indexer.model import MAX_TITLE, Mark, Match, PullRequest


class Draft(PullRequest, frozen=True, kw_only=True, gc=False):
    """Work that is not indexed. Give any of `title`, `body`, `files` and `diff`."""

    title: Annotated[str, Meta(max_length=MAX_TITLE)] = ""


class Found(Struct, frozen=True):
    """The matches of one query, best first, as `prdup find --json` prints them."""

    repo: str
    number: int | None
    matches: list[Match]


class Marking(Struct, frozen=True):
    """What a person decided about a pair."""

    mark: Mark


class Problem(Struct, frozen=True):
    """Why a request failed, fit to show as it is."""

    detail: str
