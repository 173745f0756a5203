"""The JSON that the API and its client exchange, beyond the values of `indexer.model`."""

from typing import Annotated

from msgspec import Meta, Struct, field, structs

from indexer.model import MAX_K, MAX_TITLE, Mark, Match, Method, PullRequest


class Draft(PullRequest, frozen=True, kw_only=True, gc=False):
    """Work that is not indexed. Give any of `title`, `body`, `files` and `diff`."""

    title: Annotated[str, Meta(max_length=MAX_TITLE)] = ""

    def as_pull(self) -> PullRequest:
        return PullRequest(**structs.asdict(self))


class Search(Struct, frozen=True):
    """The parameters of a query, which are the keywords of `Index.find`."""

    k: Annotated[int, Meta(ge=1, le=MAX_K, description="How many matches to list.")] = 10
    method: Annotated[Method, Meta(description="How to score.")] = "full"
    earlier: Annotated[bool, Meta(description="Only pull requests with lower numbers.")] = False
    also_in: Annotated[tuple[str, ...], Meta(description="Search this OWNER/NAME too. Repeatable.")] = field(
        default=(), name="in"
    )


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
