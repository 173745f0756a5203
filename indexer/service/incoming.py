"""What routes take from a request: the index, a repository that the token covers, a body within a limit."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated, TypeVar

import msgspec
from fastapi import Depends, HTTPException, Path, Request

from indexer.errors import InputError, UnknownRepositoryError
from indexer.model import MAX_NUMBER, Status, repo_name

if TYPE_CHECKING:
    from indexer.index import Index

T = TypeVar("T")

KB, MB = 1_000, 1_000_000
MAX_QUERY = 10 * MB

Number = Annotated[int, Path(ge=1, le=MAX_NUMBER, examples=[812])]


def index_of(request: Request) -> "Index":
    index: Index = request.app.state.index
    return index


def visible(request: Request, name: str) -> str:
    """Asks only the token, so that neither the answer nor its timing tells what other teams have."""
    if not request.state.grant.covers(repo := repo_name(name)):
        raise UnknownRepositoryError(repo)
    return repo


def visible_statuses(request: Request) -> list[Status]:
    index = index_of(request)
    names = filter(request.state.grant.covers, index.store.repositories())
    return [status for name in names for status in index.status(name)]


async def _readable(
    request: Request,
    owner: Annotated[str, Path(examples=["acme"])],
    name: Annotated[str, Path(examples=["shop"])],
) -> str:
    return visible(request, f"{owner}/{name}")


Repo = Annotated[str, Depends(_readable)]


async def _writable(request: Request, repo: Repo) -> str:
    if not request.state.grant.write:
        raise HTTPException(403, "This token can only read. Ask for one made with --write.")
    return repo


WritableRepo = Annotated[str, Depends(_writable)]


async def chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    """A declared length is refused before any of it is read, and a chunked body as it passes the limit."""
    too_large = HTTPException(413, f"The request is over the limit of {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    async for chunk in request.stream():
        if (limit := limit - len(chunk)) < 0:
            raise too_large
        yield chunk


async def read_body(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in chunks(request, limit)])


def parse_json(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not the JSON that this takes: {str(error)[:200]}.") from None
