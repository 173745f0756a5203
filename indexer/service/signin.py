"""Signs a browser in, with a token or the one-time link, and out."""

import re

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from indexer.service.forms import Form, OpenForm
from indexer.service.gate import COOKIE
from indexer.service.rendering import page
from indexer.service.tokens import SESSION_LIFE

router = APIRouter(include_in_schema=False)


@router.get("/signin")
def follow_link(request: Request, code: str = "") -> Response:
    if not code:
        return page(request, "signin.html", detail="", back="/")
    if session := request.app.state.tokens.redeem(code):
        return _enter(request, session, "/")
    raise HTTPException(401, "That link has been used, or has expired.")


@router.post("/signin")
def sign_in(request: Request, form: OpenForm) -> Response:
    back = form["back"] if re.fullmatch(r"/repos/[\w./-]+", form["back"], re.ASCII) else "/"
    if session := request.app.state.tokens.sign_in(form["token"].strip()):
        return _enter(request, session, back)
    return page(request, "signin.html", 401, detail="That token is wrong or revoked.", back=back)


@router.post("/signout")
def sign_out(request: Request, _: Form) -> Response:
    request.app.state.tokens.sign_out(request.state.secret)
    response = RedirectResponse("/signin", 303)
    response.delete_cookie(COOKIE)
    return response


def _enter(request: Request, session: str, path: str) -> Response:
    response = RedirectResponse(path, 303)
    # Origin tells of HTTPS that ends at a proxy.
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    age = int(SESSION_LIFE.total_seconds())
    response.set_cookie(COOKIE, session, age, httponly=True, samesite="lax", secure=secure)
    return response
