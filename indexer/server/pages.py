"""Serves the pages for signing in, for choosing a repository, for searching, and for what goes wrong."""

import re
import secrets
from collections import defaultdict
from sys import getsizeof
from threading import Lock
from typing import Any
from urllib.parse import quote

from cachetools import TTLCache
from litestar import Router, get, post
from litestar.di import Provide
from litestar.params import FromQuery

from indexer.errors import InputError, NotIndexedError, UnknownRepositoryError
from indexer.model import MAX_BODY, MAX_DIFF, MAX_TITLE, Answer, PullRequest
from indexer.refs import parse_ref
from indexer.server import review
from indexer.server.api import KB, MB, REPO
from indexer.server.guards import COOKIE, HttpRequest, Services
from indexer.server.rendering import Form, Page, address, page, read_form, redirect, with_cookie

_SEARCH = f"/repos{REPO}/search"
_FIELDS = {"title": ("title", MAX_TITLE), "body": ("description", MAX_BODY), "diff": ("diff", MAX_DIFF)}
_MAX_ADDRESS = 2000  # which any proxy passes on
_OWN_PAGE = re.compile(r"/repos/[\w./~:?=&%+-]+", re.ASCII)

# The searches that do not fit in an address, for an hour. A browser cannot go back to the answer to a POST.
_drafts = TTLCache[str, Any](50 * MB, 3600, getsizeof=lambda one: sum(map(getsizeof, one.values()), KB))
_drafts_lock = Lock()


@get("/signin")
async def sign_in_form(request: HttpRequest, code: FromQuery[str] = "") -> Page:
    """Only the form's button uses up a link, since previews and mail scanners fetch it too."""
    return page(request, "signin.html", detail="", back="/", link=code)


@post("/signin", request_max_body_size=10 * KB, sync_to_thread=True)
def sign_in(request: HttpRequest, state: Services, form: Form) -> Page:
    back = form["back"] if _OWN_PAGE.fullmatch(form["back"]) else "/"
    tokens, link, held = state.tokens, form["link"], request.cookies.get(COOKIE, "")
    if not (session := tokens.redeem(link) if link else tokens.sign_in(form["token"].strip(), held)):
        detail = "That link has been used, or has expired." if link else "That token is wrong or revoked."
        return page(request, "signin.html", 401, detail=detail, back=back)
    if held not in ("", session):
        tokens.sign_out(held)
    return with_cookie(request, redirect(back), COOKIE, session)


@post("/signout", sync_to_thread=True)
def sign_out(request: HttpRequest, state: Services) -> Page:
    """End the browser's session. It takes no key, so that a tab from an older session can do it."""
    state.tokens.sign_out(request.state.secret)
    response = redirect("/signin")
    response.delete_cookie(COOKIE)
    return response


@get("/", sync_to_thread=True)
def repositories(request: HttpRequest) -> Page:
    statuses = request.state.index.status()
    if len(statuses) == 1:
        return redirect(address(statuses[0].repo, *(() if "grant" in request.state else ("search",))))
    return page(request, "repositories.html", statuses=statuses)


@get(_SEARCH, sync_to_thread=True)
def search(
    request: HttpRequest, q: FromQuery[str] = "", kind: FromQuery[str] = "", draft: FromQuery[str] = ""
) -> Page:
    """Answer a search. This page scans nothing, and names no token and nobody who has marked."""
    index = request.state.index
    [status] = index.status(request.state.repo)
    with _drafts_lock:
        fields = defaultdict(str, _drafts.get(draft, {"title": q}), kind=kind)
    answer, code, detail = None, 200, ""
    try:
        if draft and not any(map(fields.get, _FIELDS)):
            raise NotIndexedError("That search is no longer kept. Enter it again.")
        if answer := _answer(request, fields):
            [status] = [status] if answer.repo == status.repo else index.status(answer.repo)
    except (NotIndexedError, InputError) as error:
        code, detail = 422 if isinstance(error, InputError) else 404, str(error)
    return page(request, "search.html", code, status=status, fields=fields, answer=answer, detail=detail)


@post(_SEARCH, sync_to_thread=True)
def search_by_form(request: HttpRequest, form: Form) -> Page:
    repo, kind = request.state.index.catalog.resolve(request.state.repo).name, form["kind"]
    # A browser sends every line end as CRLF.
    fields = {name: form[name].replace("\r\n", "\n") for name in _FIELDS if form[name].strip()}
    plain = address(repo, "search", q=form["title"], kind=kind)
    if fields.keys() <= {"title"} and len(plain) <= _MAX_ADDRESS:
        return redirect(plain)
    with _drafts_lock:
        _drafts[key := secrets.token_urlsafe(16)] = fields
    return redirect(address(repo, "search", draft=key, kind=kind))


def problem_page(request: HttpRequest, error: Exception, code: int, detail: str) -> Page:
    """Show a failure with a way on. Somebody who is not signed in comes back to where they were."""
    path = request.scope["path"]
    if code != 401:
        repo = None if isinstance(error, UnknownRepositoryError) else request.state.get("repo")
        return page(request, "problem.html", code, detail=detail, repo=repo)
    if request.method == "GET" or path == "/signout":
        detail, query = "", request.scope["query_string"].decode(errors="replace")
    else:
        detail = "Your session has ended, so what you just sent was not saved. Sign in, and send it again."
        path, _, query = re.sub(r"^https?://[^/]*", "", request.headers.get("referer", "")).partition("?")
    back = f"{path}?{quote(query, '=&%+')}" if query else path
    return page(request, "signin.html", code, detail=detail, back=back if len(back) <= _MAX_ADDRESS else path)


def _answer(request: HttpRequest, fields: dict[str, str]) -> Answer | None:
    index, repo = request.state.index, request.state.repo
    given = {name: fields[name] for name in _FIELDS if fields[name].strip()}
    if given.keys() == {"title"} and (ref := parse_ref(fields["title"].strip())):
        [status] = index.status(str(ref.repo or repo))
        return index.answer(
            status.repo, ref.number, kind=ref.kind or status.kind_of(fields["title"]), fetch=True
        )
    for name, (noun, limit) in _FIELDS.items():
        if len(fields[name]) > limit:
            raise InputError(f"The {noun} has {len(fields[name]):,} characters. Shorten it to {limit:,}.")
    draft = PullRequest(title=fields["title"], body=given.get("body"), diff=given.get("diff"))
    return index.answer(repo, draft, kind="issue" if fields["kind"] == "issue" else "pull") if given else None


router = Router(
    "/",
    route_handlers=[sign_in_form, sign_in, sign_out, repositories, search, search_by_form, review.router],
    dependencies={"form": Provide(read_form)},
    include_in_schema=False,
)
