"""Every request passes here first. A path is closed unless it is listed as public."""

import logging
from asyncio import to_thread
from time import perf_counter
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from indexer.errors import PrdupError
from indexer.service.problems import answer_problem
from indexer.service.tokens import Tokens

COOKIE = "prdup_session"
PUBLIC = ("/healthz", "/docs", "/openapi.json", "/signin", "/webhooks/github")

_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]
_PRIVATE_HEADERS = [*_HEADERS, (b"cache-control", b"no-store")]
_log = logging.getLogger("prdup.requests")


class Gate:
    """In a `local` store, looking up a token takes less time than handing that to a thread would."""

    def __init__(self, app: ASGIApp, tokens: Tokens, local: bool) -> None:
        self._app, self._tokens, self._local = app, tokens, local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started, status = Request(scope), perf_counter(), 500
        static = scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *(_HEADERS if static else _PRIVATE_HEADERS)]
            await send(message)

        app = self._app
        try:
            if not static:
                await self._admit(request)
        except (HTTPException, PrdupError) as error:
            app = await answer_problem(request, error)
        try:
            return await app(scope, receive, send_with_headers)
        finally:
            # Without the query, which holds the sign-in code and what people search for.
            who = getattr(request.state, "grant", None)
            line = (who.name if who else "-", request.method, quote(scope["path"])[:300], status)
            _log.info("%s %s %s %d %.0f ms", *line, 1000 * (perf_counter() - started))

    async def _admit(self, request: Request) -> None:
        path = request.scope["path"]
        # The API takes no cookie, so no other site can make a browser call it.
        if path.startswith("/api/"):
            scheme, _, secret = request.headers.get("authorization", "").partition(" ")
            secret = secret.strip() if scheme.lower() == "bearer" else ""
            look_up, remedy = self._tokens.for_token, "The token is missing, wrong or revoked."
        else:
            if request.method not in ("GET", "HEAD") and _from_another_site(request):
                raise HTTPException(403, "This form was sent from another site.")
            if path in PUBLIC:
                return
            secret = request.cookies.get(COOKIE, "")
            look_up, remedy = self._tokens.for_session, ""
        grant = None
        if secret:
            grant = look_up(secret) if self._local else await to_thread(look_up, secret)
        if grant is None:
            raise HTTPException(401, remedy, {"WWW-Authenticate": "Bearer"})
        request.state.grant, request.state.secret = grant, secret


def _from_another_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Browsers send only Origin to an address that is neither HTTPS nor loopback.
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
