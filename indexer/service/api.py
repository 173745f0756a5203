"""The JSON API. Each route checks the token's reach, calls `Index` and encodes the answer."""

from asyncio import shield, wrap_future
from tempfile import TemporaryFile
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from indexer.errors import InputError
from indexer.model import Changes, Scan, Status
from indexer.service import incoming
from indexer.service.incoming import KB, MAX_QUERY, MB, Number, Repo, WritableRepo, index_of
from indexer.service.messages import Draft, Found, Marking, Search
from indexer.service.schema import described
from indexer.sources.files import read_pulls

MAX_UPLOAD = 1000 * MB

router = APIRouter(prefix="/api/repos")


@router.get("/{owner}/{name}/pulls/{number}/duplicates", **described(Found, query=Search))
def find_by_number(request: Request, repo: Repo, number: Number) -> Response:
    """The pull requests most like an indexed one."""
    return _json(Found(repo, number, index_of(request).find(repo, number, **_search(request))))


@router.post("/{owner}/{name}/duplicates", **described(Found, query=Search, body=Draft))
async def find_by_text_or_diff(request: Request, repo: Repo) -> Response:
    """The pull requests most like work that is not submitted yet. A read token is enough."""
    draft = incoming.parse_json(await incoming.read_body(request, MAX_QUERY), Draft).as_pull()
    matches = await run_in_threadpool(index_of(request).find, repo, draft, **_search(request))
    return _json(Found(repo, None, matches))


@router.get("/{owner}/{name}/scan", **described(Scan))
async def scan(request: Request, repo: Repo) -> Response:
    """The groups of duplicates among open pull requests, and those that a merged one covers."""
    [status] = await run_in_threadpool(index_of(request).status, repo)
    running = await run_in_threadpool(request.app.state.scans.current, status)
    return _json(await shield(wrap_future(running)))  # other callers share it


@router.put("/{owner}/{name}/marks/{a}/{b}", **described(body=Marking, writes=True))
async def mark_a_pair(request: Request, repo: WritableRepo, a: Number, b: Number) -> None:
    """Record that two pull requests are duplicates, or are distinct."""
    marking = incoming.parse_json(await incoming.read_body(request, KB), Marking)
    await run_in_threadpool(index_of(request).mark, repo, a, b, marking.mark)


@router.delete("/{owner}/{name}/marks/{a}/{b}", **described(writes=True))
def clear_a_mark(request: Request, repo: WritableRepo, a: Number, b: Number) -> None:
    """Forget the mark on a pair."""
    index_of(request).mark(repo, a, b, None)


@router.post("/{owner}/{name}/pulls", **described(Changes, body=bytes, writes=True))
async def upload(request: Request, repo: WritableRepo) -> Response:
    """Index a file of JSON Lines, JSON or CSV, which may be gzipped. If any record is bad, none is stored."""
    # On disk first: a slow sender must not hold the store's write lock.
    with TemporaryFile() as file:
        async for chunk in incoming.chunks(request, MAX_UPLOAD):
            file.write(chunk)
        file.seek(0)
        return _json(await run_in_threadpool(index_of(request).add, repo, read_pulls(file, name="upload")))


@router.get("", **described(list[Status]))
def list_repositories(request: Request) -> Response:
    """How complete and how fresh each of the token's repositories is."""
    return _json(incoming.visible_statuses(request))


@router.get("/{owner}/{name}", **described(Status))
def repository_status(request: Request, repo: Repo) -> Response:
    """How complete and how fresh one repository is."""
    return _json(index_of(request).status(repo)[0])


def _search(request: Request) -> dict[str, Any]:
    """Read by msgspec, because FastAPI takes as long over four parameters as a quick query takes to run."""
    given = request.query_params
    others = [incoming.visible(request, other) for other in given.getlist("in")]
    try:
        return msgspec.structs.asdict(msgspec.convert({**given, "in": others}, Search, strict=False))
    except msgspec.ValidationError as error:
        raise InputError(f"A parameter is wrong: {str(error)[:200]}.") from None


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
