"""Serves the JSON API. Litestar checks each request against these signatures, and documents them."""

from asyncio import sleep
from datetime import UTC, datetime
from functools import partial
from tempfile import TemporaryFile
from typing import Annotated, Any

from litestar import Litestar, Router, delete, get, patch, post, put
from litestar.concurrency import sync_to_thread
from litestar.di import NamedDependency, Provide
from litestar.exceptions import PermissionDeniedException
from litestar.openapi import ResponseSpec
from litestar.openapi.spec import OpenAPIFormat, OpenAPIMediaType, OpenAPIType, Operation, RequestBody, Schema
from litestar.params import FromQuery, JSONBody, QueryParameter
from msgspec import Meta
from msgspec.structs import replace

from indexer.client import Marking, Problem
from indexer.forges import site_type
from indexer.model import (
    MAX_K,
    MAX_TITLE,
    Answer,
    Changes,
    GroupVerdict,
    Kind,
    Method,
    PullRequest,
    Scan,
    Settings,
    Status,
)
from indexer.server.guards import WEBHOOKS, HttpRequest, Number, Services, refuse_unknown_parameters
from indexer.sources.files import read_records, select
from indexer.triage.values import Choice, Comparison, Confirmation, Filters, Resolution, Step

KB, MB = 1_000, 1_000_000
MAX_QUERY = 10 * MB
MAX_UPLOAD = 1000 * MB
MAX_DELIVERY = 25 * 2**20  # no forge sends more

REPO = "/{owner:str}/{name:str}"
_MARK = REPO + "/marks/{a:str}/{b:str}"
_PROBLEMS = {
    400: "The request was cut short.",
    401: "The token or signature is missing, wrong or revoked.",
    403: "The token lacks the right, or the server has no webhook secret.",
    404: "Not indexed, or not among the token's repositories.",
    409: "The marks are not as the caller saw them, so nothing was changed.",
    413: "The body is over the limit.",
    422: "A parameter or the body is malformed.",
    503: "The store, or the forge for a fetch, is not available.",
}

Search = NamedDependency[dict[str, Any]]
Which = Annotated[Kind | None, QueryParameter(description="What the query or the numbers are.")]
Seen = Annotated[str | None, QueryParameter(description="The `state` of the pair's comparison.")]
Fetch = Annotated[bool, QueryParameter(description="Read it from the forge if it is not indexed.")]
Live = Annotated[bool, QueryParameter(description="Ask the forge how they stand today.")]
Numbers = Annotated[list[int], QueryParameter(name="number", description="Once for each item.")]
Others = Annotated[tuple[int, ...], QueryParameter(name="number", description="Default: its group.")]
Only = Annotated[str, QueryParameter(description="Only this OWNER or OWNER/NAME.")]


def problems(*statuses: int) -> dict[int, ResponseSpec]:
    """Document the failures that a route can answer with."""
    return {status: ResponseSpec(Problem, False, _PROBLEMS[status]) for status in statuses}


_READS = problems(400, 401, 404, 422, 503)
_WRITES = _READS | problems(403, 413)
_DECIDES: dict[str, Any] = {
    "writes": True,
    "request_max_body_size": 10 * KB,
    "responses": _WRITES | problems(409),
    "sync_to_thread": True,
}
_RESOLVES: dict[str, Any] = _DECIDES | {
    "resolves": True,
    "request_max_body_size": 100 * KB,
    "responses": _WRITES,
}


class Draft(PullRequest, frozen=True, kw_only=True, gc=False, forbid_unknown_fields=True):
    """A draft is work that is not indexed. Give any of `title`, `body`, `files` and `diff`, or a record."""

    title: Annotated[str, Meta(max_length=MAX_TITLE, examples=["Round the cart total once"])] = ""
    kind: Kind = "pull"

    def as_pull(self) -> PullRequest:
        return PullRequest(**{name: getattr(self, name) for name in PullRequest.__struct_fields__})


def document_draft(app: Litestar) -> None:
    """List only the fields that a query is made of. The rest are taken so that any record can be sent."""
    draft: Any = (app.openapi_schema.components.schemas or {})[Draft.__name__]
    draft.properties = {name: draft.properties[name] for name in ("title", "body", "files", "diff", "kind")}


class _FileOperation(Operation):
    """Documents a body that the route streams itself."""

    def __init__(self, **fields: Any) -> None:
        file = OpenAPIMediaType(Schema(type=OpenAPIType.STRING, format=OpenAPIFormat.BINARY))
        fields["request_body"] = RequestBody({"application/octet-stream": file}, required=True)
        super().__init__(**fields)


async def _search(
    k: Annotated[int, QueryParameter(ge=1, le=MAX_K, description="How many matches to list.")] = 10,
    method: Annotated[Method, QueryParameter(description="How to score.")] = "full",
    earlier: Annotated[bool, QueryParameter(description="Only lower numbers.")] = False,
    also_in: Annotated[tuple[str, ...], QueryParameter(name="in", description="OWNER or OWNER/NAME.")] = (),
    kind: Which = None,
) -> dict[str, Any]:
    """Gather the options of `Index.find`."""
    return {"k": k, "method": method, "earlier": earlier, "also_in": also_in, "kind": kind}


@get(REPO + "/pulls/{number:str}/duplicates", responses=_READS, sync_to_thread=True)
def find_by_number(request: HttpRequest, number: Number, search: Search, fetch: Fetch = False) -> Answer:
    """Find the duplicates of a pull request or issue, and the pull requests that address an issue."""
    return request.state.index.answer(request.state.repo, number, fetch=fetch, **search)


@post(REPO + "/duplicates", status_code=200, responses=_READS | problems(413), sync_to_thread=True)
def find_by_text_or_diff(request: HttpRequest, data: JSONBody[Draft], search: Search) -> Answer:
    """Do the same for work or an issue that is not submitted yet. A read token is enough."""
    search["kind"] = search["kind"] or data.kind
    return request.state.index.answer(request.state.repo, data.as_pull(), **search)


@get(REPO + "/scan", responses=_READS)
async def scan(
    request: HttpRequest,
    kind: FromQuery[Kind] = "pull",
    since: Annotated[datetime | None, QueryParameter(description="A member was opened from then on.")] = None,
    author: Annotated[str | None, QueryParameter(description="This person wrote a member.")] = None,
    path: Annotated[str | None, QueryParameter(description="A member changes this file or folder.")] = None,
    verdict: FromQuery[GroupVerdict | None] = None,
) -> Scan:
    """List the groups of duplicates among open items, and the queue of what is left to decide."""
    since = since and since.replace(tzinfo=since.tzinfo or UTC)
    filters = Filters(since=since, author=author, path=path, verdict=verdict)
    look = partial(request.state.index.scan, request.state.repo, kind=kind, patience=0.1, **filters)
    while (found := await sync_to_thread(look)).scanning:
        await sleep(0.5)  # so that those who wait hold no thread
    return found


@get(REPO + "/comparison", responses=_READS, sync_to_thread=True)
def compare(request: HttpRequest, numbers: Numbers, kind: Which = None, live: Live = True) -> Comparison:
    """Set items side by side, and suggest which to keep."""
    return request.state.index.compare(request.state.repo, numbers, kind=kind, live=live)


@post(REPO + "/decisions", status_code=200, **_DECIDES)
def decide(request: HttpRequest, data: JSONBody[Choice], kind: Which = None) -> Step:
    """Keep one of a group, take one out, or dismiss the group. This changes nothing on the forge."""
    return request.state.index.decide(request.state.repo, data, kind=kind)


@put(_MARK, status_code=204, **_DECIDES)
def mark_a_pair(
    request: HttpRequest, a: Number, b: Number, data: JSONBody[Marking], kind: Which = None, seen: Seen = None
) -> None:
    """Record that two items are duplicates, or are distinct."""
    request.state.index.mark(request.state.repo, a, b, data.mark, kind=kind, seen=seen)


@delete(_MARK, **_DECIDES)
def clear_a_mark(request: HttpRequest, a: Number, b: Number, kind: Which = None, seen: Seen = None) -> None:
    """Forget the mark on a pair."""
    request.state.index.mark(request.state.repo, a, b, None, kind=kind, seen=seen)


@post(REPO + "/undo", status_code=200, **_DECIDES)
def undo(request: HttpRequest, step: FromQuery[str | None] = None, kind: FromQuery[Kind] = "pull") -> Step:
    """Take back one of the token's decisions or marks, by default the latest."""
    return request.state.index.undo(request.state.repo, step, kind=kind)


@get(REPO + "/resolution", writes=True, resolves=True, responses=_READS | problems(403), sync_to_thread=True)
def plan(
    request: HttpRequest,
    keep: FromQuery[int],
    numbers: Others = (),
    kind: Which = None,
    undo: FromQuery[bool] = False,
) -> Resolution:
    """Say what keeping one item, or undoing that, would do to others on the forge. This changes nothing."""
    return request.state.index.plan(request.state.repo, keep, numbers, kind=kind, undo=undo)


@post(REPO + "/resolution", status_code=200, **_RESOLVES)
def resolve(request: HttpRequest, data: JSONBody[Confirmation]) -> Resolution:
    """Carry out the targets of a plan that the body confirms, and say what became of each."""
    return request.state.index.resolve(request.state.repo, data)


@get(REPO + "/settings", responses=_READS, sync_to_thread=True)
def read_settings(request: HttpRequest) -> Settings:
    """Show a repository's settings."""
    return request.state.index.settings(request.state.repo)


@patch(REPO + "/settings", writes=True, request_max_body_size=MB, responses=_WRITES, sync_to_thread=True)
def change_settings(request: HttpRequest, data: JSONBody[dict[str, Any]]) -> Settings:
    """Change some settings. Those that do not start with `ignore_` need the right to resolve."""
    return request.state.index.settings(request.state.repo, **data)


@post(
    REPO + "/pulls",
    writes=True,
    status_code=200,
    request_max_body_size=MAX_UPLOAD,
    responses=_WRITES,
    operation_class=_FileOperation,
)
async def upload(request: HttpRequest) -> Changes:
    """Index a file of JSON Lines, JSON or CSV, which may be gzipped. If any record is bad, none is stored."""
    # On disk first: a slow sender must not hold the store's write lock.
    with TemporaryFile() as file:
        async for chunk in request.stream():
            file.write(chunk)
        file.seek(0)
        repo, notes = request.state.repo, list[str]()
        items = select(read_records(file, "upload"), repo, notes)
        changes: Changes = await sync_to_thread(request.state.index.add, repo, items)
    notes += changes.notes or ()
    return replace(changes, notes=tuple(notes)) if notes else changes


@get("/", responses=problems(401, 404, 422, 503), sync_to_thread=True)
def list_repositories(request: HttpRequest, name: Only = "") -> list[Status]:
    """Say how complete and how fresh each of the token's repositories is."""
    return request.state.index.select(name) if name else request.state.index.status()


@get(REPO, responses=_READS, sync_to_thread=True)
def repository_status(request: HttpRequest) -> Status:
    """Say how complete and how fresh one repository is."""
    return request.state.index.status(request.state.repo)[0]


@post(
    list(WEBHOOKS),
    operation_id=lambda _handler, _method, path: f"{str(path[-1]).title()}Webhook",
    status_code=202,
    request_max_body_size=MAX_DELIVERY,
    responses=problems(401, 403, 413, 422),
)
async def webhook(request: HttpRequest, state: Services) -> dict[str, str]:
    """Take a forge's events about pull requests, issues, comments and repositories. It needs no token."""
    if not state.webhook_secret:
        raise PermissionDeniedException("Deliveries are refused until the server has PRDUP_WEBHOOK_SECRET.")
    site = site_type(WEBHOOKS[request.scope["path"]])
    deliveries = site.read_delivery(request.headers, await request.body(), state.webhook_secret)
    state.worker.enqueue(*deliveries)
    return {"status": "accepted" if deliveries else "ignored"}


router = Router(
    "/api/repos",
    route_handlers=[
        *(find_by_number, find_by_text_or_diff, scan, compare, decide, mark_a_pair, clear_a_mark, undo),
        *(plan, resolve, read_settings, change_settings),
        *(upload, list_repositories, repository_status),
    ],
    dependencies={"search": Provide(_search)},
    guards=[refuse_unknown_parameters],
    security=[{"token": []}],
)
