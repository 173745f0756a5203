"""Puts the routes together, passes every request through one middleware, and runs the server."""

import logging
import os
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib import import_module, metadata, resources
from time import perf_counter
from typing import cast
from urllib.parse import quote

import msgspec
import uvicorn
from litestar import Litestar, MediaType, Response, get, post
from litestar.concurrency import set_asyncio_executor, sync_to_thread
from litestar.exceptions import HTTPException, NotFoundException, SerializationException, ValidationException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import FromPath
from litestar.response import File
from litestar.types import ASGIApp, HTTPScope, Message, Receive, Send
from litestar.utils import normalize_path

from indexer.access import Tokens
from indexer.client import STATUSES, Problem
from indexer.errors import InputError, NotIndexedError, PrdupError, SourceError, UnknownRepositoryError
from indexer.forges.forge import SignatureError
from indexer.index import Index
from indexer.server import api, guards, pages
from indexer.server.guards import COOKIE, HttpRequest, Services, is_anonymous
from indexer.server.public import BusyError, Public
from indexer.server.rendering import Page, page, without_commands
from indexer.server.worker import SyncWorker

_THREADS = 40  # so that requests which wait for the write lock leave room for queries
_SPARE_DESCRIPTORS = 8  # as many as a write opens
_SWAGGER = resources.files("swagger_ui") / "static"
_STATIC = {file.name: file for file in (resources.files("indexer.server") / "static").iterdir()}
_STATIC |= {name: _SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")}
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]
_PRIVATE_HEADERS = [*_HEADERS, (b"cache-control", b"no-store")]
_STATUSES = STATUSES | {BusyError: 429, SignatureError: 401}
_log = logging.getLogger("prdup")


@get("/healthz", responses=api.problems(503), sync_to_thread=True)
def health(state: Services) -> dict[str, str]:
    """Say whether the store answers, files can be opened, and syncing goes on. It needs no token."""
    state.tokens.for_token("")
    if not state.worker.thread.is_alive():
        raise PrdupError("The thread that syncs has ended. Restart the service.")
    try:
        with ExitStack() as spare:
            for _ in range(_SPARE_DESCRIPTORS):
                spare.enter_context(socket.socket())
    except OSError as error:
        raise PrdupError(f"The service cannot open files: {error}") from error
    return {"status": "ok"}


@get("/docs", include_in_schema=False)
async def docs(request: HttpRequest) -> Page:
    return page(request, "docs.html")


@get("/static/{name:str}", include_in_schema=False)
async def static(name: FromPath[str]) -> File:
    if name not in _STATIC:
        raise NotFoundException
    return File(str(_STATIC[name]), filename=name, content_disposition_type="inline")


@post("/mcp", include_in_schema=False)
async def mcp(request: HttpRequest) -> ASGIApp:
    """Answer a coding agent. The SDK takes a second to load, so it waits for the first."""
    tools = await sync_to_thread(import_module, "indexer.mcp")
    return partial(
        tools.answer_http, request.state.index, lambda error: _explain(request, error)[1], api.MAX_QUERY
    )


def create_app(services: Services) -> Litestar:
    app = Litestar(
        [api.router, pages.router, api.webhook, health, docs, static, mcp],
        state=services,
        guards=[guards.authorize],
        request_max_body_size=api.MAX_QUERY,
        exception_handlers={Exception: _problem},
        logging_config=None,
        openapi_config=OpenAPIConfig(
            title="prdup",
            version=metadata.version("prdup"),
            description="Find duplicate pull requests and issues.",
            path="/openapi.json",
            render_plugins=[JsonRenderPlugin(media_type=MediaType.JSON)],
            use_handler_docstrings=True,
            operation_id_creator=lambda handler, *_: handler.handler_name,
            components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
        ),
    )
    api.document_draft(app)
    return app


class AccessMiddleware:
    """Authenticates and logs each request before it is routed, so that unknown paths are closed too."""

    def __init__(self, app: Litestar, index: Index) -> None:
        self._app, self._index = app, index

    async def __call__(self, scope: HTTPScope, receive: Receive, send: Send) -> None:
        method, started, status = scope["method"], perf_counter(), 500
        scope = scope.copy()  # uvicorn reads its own, to leave the body out of an answer to HEAD
        scope["path"] = normalize_path(scope["path"])  # as the router will read it
        scope["method"] = "GET" if method == "HEAD" else method
        request = HttpRequest(scope)
        static = scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *(_HEADERS if static else _PRIVATE_HEADERS)]
            await send(message)

        try:
            guards.refuse_long_head(scope)
            if not static:
                await guards.authenticate(request, self._index, cast(Services, self._app.state))
        except Exception as error:
            await _problem(request, error).to_asgi_response(None, request)(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)
        finally:
            # Without the query, which holds the sign-in code and what people search for.
            who = request.state.get("grant")
            line = (who.name if who else "-", method, quote(scope["path"])[:300], status)
            _log.info("%s %s %s %d %.0f ms", *line, 1000 * (perf_counter() - started))


def _problem(request: HttpRequest, error: Exception) -> Page:
    """Answer a failure with one message: JSON for a program, and a page for a person."""
    status, detail = _explain(request, error)
    path = request.scope["path"]
    if path == "/mcp":  # its clients show only a JSON-RPC error
        failure = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": detail}}
        response: Page = Response(failure, status_code=status)
    elif path.startswith(("/api/", "/webhooks/", "/healthz")):
        response = Response(Problem(detail), status_code=status)
    else:
        signed_out = isinstance(error, UnknownRepositoryError) and is_anonymous(request.state)
        response = pages.problem_page(request, error, 401 if signed_out else status, detail)
        if status == 401 and COOKIE in request.cookies:
            response.delete_cookie(COOKIE)  # an ended session would keep its browser from the public pages
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _explain(request: HttpRequest, error: Exception) -> tuple[int, str]:
    match error:
        case ValidationException(extra=[{"message": message}, *_]) if "unknown field" in message:
            return 422, f"{message[:200]}. /docs lists the fields that are read."
        case ValidationException(extra=[{"key": "data"}, *_]):
            return 422, "The body must be a JSON object."
        case ValidationException(extra=[{"key": key, "message": message}, *_]):
            return 422, f"{key}: {message[:200]}."
        case HTTPException(__cause__=SerializationException() as cause):
            return _explain(request, cause)
        case SerializationException() | msgspec.DecodeError() | UnicodeDecodeError() | RecursionError():
            return 422, f"The body is not the JSON that this takes: {str(error)[:200]}."
        case HTTPException(status_code=413) if "route_handler" in request.scope:
            limit = request.route_handler.resolve_request_max_body_size()
            return 413, f"The request is over the limit of {limit:,} bytes."
        case HTTPException(detail="client disconnected prematurely"):
            return 400, "The request was cut short."
        case HTTPException():
            return error.status_code, error.detail
        case NotIndexedError() if is_anonymous(request.state):
            return 404, without_commands(str(error))
        case _ if codes := [code for kind, code in _STATUSES.items() if isinstance(error, kind)]:
            return codes[0], str(error)
        case SourceError():
            _log.error("%s", error)  # it may hold a new name, which the token does not reach
            return 503, "That pull request could not be fetched. The server's log has the cause."
        case PrdupError():
            _log.error("%s", error)  # it names the store's address, which is not for teams to know
            return 503, "The index is not available. The server's log has the cause."
    _log.error("A request failed unexpectedly.", exc_info=error)
    return 500, "The server failed. Its log has the cause."


def serve(
    index: Index,
    host: str,
    port: int,
    *,
    sync_every: float,
    diffs: bool,
    public: Sequence[str],
    say: Callable[[str], None],
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _log.setLevel(logging.INFO)
    set_asyncio_executor(ThreadPoolExecutor(_THREADS))
    services = Services()
    services.tokens = Tokens(index)
    services.worker = SyncWorker(index, every=sync_every, diffs=diffs)
    services.public = Public(index, public)
    services.webhook_secret = os.fsencode(os.environ.get("PRDUP_WEBHOOK_SECRET", "").strip())
    app = AccessMiddleware(create_app(services), index)
    # Bound first, so that a second start by mistake does not cancel the first one's link.
    with _listen(host, port) as listener:
        code = services.tokens.first_link()
        say(f"Serving at {_url(listener)}")
        if public:
            say(f"Anyone may search {', '.join(public)}.")
        if code:
            say(f"Sign in, once: {_url(listener)}/signin?code={code}")
        services.worker.start()
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,  # the middleware keeps its own, without the query
            server_header=False,
            ws="none",
            lifespan="off",
            timeout_keep_alive=75,  # longer than a proxy's, which must be the one to hang up
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit it. Without it, a reply's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"
