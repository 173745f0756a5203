"""Turns each expected failure into one message: JSON for a program, a page for a person."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from indexer.errors import InputError, NotIndexedError, PrdupError
from indexer.service.rendering import page

EXPECTED = (HTTPException, RequestValidationError, ClientDisconnect, PrdupError)

_log = logging.getLogger("prdup")


async def answer_problem(request: Request, error: Exception) -> Response:
    status, detail = _explained(error)
    path = request.scope["path"]
    if path.startswith(("/api/", "/webhooks/", "/healthz")):
        response: Response = JSONResponse({"detail": detail}, status)
    elif status == 401:
        back = path if request.method == "GET" and path != "/signin" else "/"
        response = page(request, "signin.html", status, detail=detail, back=back)
    else:
        response = page(request, "problem.html", status, detail=detail)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _explained(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            first = error.errors()[0]
            return 422, f"{first['loc'][1]}: {first['msg']}."
        case ClientDisconnect():
            return 400, "The request was cut short."
        case NotIndexedError():
            return 404, str(error)
        case InputError():
            return 422, str(error)
    # The cause names the store's address, which is not for teams to know.
    _log.error("%s", error)
    return 503, "The index is not available. The server's log has the cause."
