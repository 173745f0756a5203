"""Finds who is calling, and keeps every route to what that caller may reach."""

from typing import Annotated, Any, cast

from litestar import Request
from litestar.concurrency import sync_to_thread
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.exceptions import HTTPException, NotAuthorizedException, PermissionDeniedException
from litestar.handlers import BaseRouteHandler
from litestar.params import PathParameter
from litestar.types import HTTPScope

from indexer.access import Tokens
from indexer.errors import InputError
from indexer.forges.conventions import CONVENTIONS
from indexer.index import Index
from indexer.interface import CANNOT_RESOLVE
from indexer.metadata import Grant
from indexer.model import MAX_NUMBER
from indexer.refs import from_url_path
from indexer.server.public import ROUTES, Public
from indexer.server.worker import SyncWorker

COOKIE = "prdup_session"
WEBHOOKS = {f"/webhooks/{kind}": kind for kind in CONVENTIONS}
PUBLIC = ("/healthz", "/docs", "/openapi.json", "/signin", *WEBHOOKS)

MAX_HEAD, MAX_FIELDS = 32_000, 1000  # bytes of an address with its cookies, and their parameters

_FOR_PROGRAMS = ("/api/", "/mcp")  # these take no cookie, so no other site can make a browser call them

# Routes match it as a string, so that a malformed number is a 422 and not a 404.
Number = Annotated[int, PathParameter(ge=1, le=MAX_NUMBER)]


class Services(State):
    """All requests share these, and a route takes them as its `state` argument."""

    tokens: Tokens
    worker: SyncWorker
    public: Public
    webhook_secret: bytes


class Caller(State):
    """This is a request's state. Its `index` is as the caller's token sees it, and no route has any other."""

    grant: Grant  # an anonymous caller has none, and no secret
    secret: str
    index: Index
    repo: str  # the one in the path


HttpRequest = Request[Any, Any, Caller]


def refuse_long_head(scope: HTTPScope) -> None:
    """Refuse what Litestar would parse and keep: its caches count their entries, and not their bytes."""
    cookies = (value for name, value in scope["headers"] if name == b"cookie")
    head = b"&".join((scope["raw_path"], scope["query_string"], *cookies))
    if len(head) > MAX_HEAD or head.count(b"&") + head.count(b";") > MAX_FIELDS:
        limits = f"{MAX_HEAD:,} bytes and {MAX_FIELDS:,} parameters"
        raise HTTPException(f"The address and the cookies are over the limit of {limits}.", status_code=431)


async def authenticate(request: HttpRequest, index: Index, services: Services) -> None:
    """Put the caller's grant and index in the request's state. One that gives no secret may be anonymous."""
    path = request.scope["path"]
    if not path.startswith("/api/") and request.method != "GET" and _from_another_site(request):
        raise PermissionDeniedException("This form was sent from another site.")
    if path in PUBLIC:
        return
    if path.startswith(_FOR_PROGRAMS):
        scheme, _, secret = (given := request.headers.get("authorization", "")).partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        look_up = services.tokens.for_token
    else:
        secret = given = request.cookies.get(COOKIE, "")
        look_up = services.tokens.for_session
    if not given and "public" in services and (view := services.public.admit(request)):
        request.state.index = view
    elif secret and (grant := await sync_to_thread(look_up, secret)):
        request.state.grant, request.state.secret, request.state.index = grant, secret, index.within(grant)
    else:
        raise _no_token()


def _no_token() -> NotAuthorizedException:
    challenge = {"WWW-Authenticate": "Bearer"}
    return NotAuthorizedException("The token is missing, wrong or revoked.", headers=challenge)


def is_anonymous(state: Caller) -> bool:
    return "index" in state and "grant" not in state


async def authorize(connection: ASGIConnection[Any, Any, Any, Caller], handler: BaseRouteHandler) -> None:
    """Guard every route, before its body is read. `writes` and `resolves` name the rights it needs."""
    scope = cast(HTTPScope, connection.scope)
    if is_anonymous(connection.state) and (scope["method"], scope["path_template"]) not in ROUTES:
        raise _no_token()
    if "owner" in connection.path_params:
        address = from_url_path("{owner}/{name}".format(**connection.path_params))
        connection.state.repo = str(address)
        if handler.opt.get("writes"):
            await sync_to_thread(connection.state.index.catalog.require_reach, address)
    if handler.opt.get("resolves") and not connection.state.grant.resolve:
        raise PermissionDeniedException(CANNOT_RESOLVE)
    if handler.opt.get("writes") and not connection.state.grant.write:
        raise PermissionDeniedException("This token can only read. Ask for one made with --write.")


async def refuse_unknown_parameters(request: ASGIConnection[Any, Any, Any, Caller], _: object) -> None:
    """Refuse a query parameter that the route's documentation does not list, since it would not be read."""
    if request.scope["query_string"]:
        route = (request.app.openapi_schema.paths or {})[request.scope["path_template"]]
        operation = getattr(route, cast(HTTPScope, request.scope)["method"].lower(), None)
        known = [one.name for one in getattr(operation, "parameters", None) or () if one.param_in == "query"]
        if unknown := [name for name in request.query_params if name not in known]:
            raise InputError(
                f"{unknown[0][:80]!r} is not a parameter. This takes {', '.join(known) or 'none'}."
            )


def _from_another_site(request: HttpRequest) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Browsers send only Origin to an address that is neither HTTPS nor loopback.
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
