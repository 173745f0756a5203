"""The triage pages: the pairs to review on the left, and one pair or a search on the right."""

import re
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from indexer.errors import InputError
from indexer.model import Mark, PullRequest
from indexer.service.forms import Form
from indexer.service.highlight import side_by_side
from indexer.service.incoming import Number, Repo, WritableRepo, index_of, visible_statuses
from indexer.service.messages import Draft
from indexer.service.rendering import page
from indexer.service.review import review

router = APIRouter(include_in_schema=False)

_MARKS: dict[str, Mark | None] = {"duplicate": "duplicate", "distinct": "distinct", "clear": None}

# The pair that was just marked, so that the next page can offer to undo it.
Marked = Annotated[str, Query(pattern=r"^([0-9]{1,10}-[0-9]{1,10})?$")]


@router.get("/")
def repositories(request: Request) -> Response:
    statuses = visible_statuses(request)
    if len(statuses) == 1:
        return RedirectResponse(f"/repos/{statuses[0].repo}", 303)
    return page(request, "repositories.html", statuses=statuses)


@router.get("/repos/{owner}/{name}")
def triage(request: Request, repo: Repo, marked: Marked = "") -> Response:
    frame = _frame(request, repo, marked)
    if first := frame["review"].next_unmarked():
        return _pair_page(request, frame, *first.numbers)
    return page(request, "done.html", **frame)


@router.get("/repos/{owner}/{name}/pairs/{a}/{b}")
def pair(request: Request, repo: Repo, a: Number, b: Number, marked: Marked = "") -> Response:
    if a == b:
        raise InputError(f"A pair needs two different pull requests, and both are #{a}.")
    return _pair_page(request, _frame(request, repo, marked), a, b)


@router.post("/repos/{owner}/{name}/pairs/{a}/{b}")
def mark(request: Request, repo: WritableRepo, a: Number, b: Number, form: Form) -> Response:
    if form["mark"] not in _MARKS:
        raise InputError(f"The mark must be one of {', '.join(_MARKS)}.")
    index = index_of(request)
    before = review(request.app.state.scans.last(repo), index.store.history(repo).marks)
    index.mark(repo, a, b, choice := _MARKS[form["mark"]])
    current = before.pair(a, b)
    if not (choice and current):
        return RedirectResponse(f"/repos/{repo}/pairs/{a}/{b}", 303)
    following = before.next_unmarked(current)
    place = "/pairs/{}/{}".format(*following.numbers) if following else ""
    return RedirectResponse(f"/repos/{repo}{place}?marked={a}-{b}", 303)


@router.get("/repos/{owner}/{name}/search")
def search(request: Request, repo: Repo, q: str = "") -> Response:
    number = re.fullmatch(r"(?:#|https?://\S+/pull/)?([0-9]{1,10})", q.strip())
    return _search_page(request, repo, int(number[1]) if number else _draft(title=q))


@router.post("/repos/{owner}/{name}/search")
def search_by_form(request: Request, repo: Repo, form: Form) -> Response:
    # A browser sends every line end as CRLF.
    fields = {name: form[name].replace("\r\n", "\n") for name in ("title", "body", "diff")}
    return _search_page(request, repo, _draft(**fields))


def _frame(request: Request, repo: str, marked: str = "") -> dict[str, Any]:
    """What every page of a repository shows."""
    index = index_of(request)
    [status] = index.status(repo)
    scan, scanning = request.app.state.scans.latest(status)
    marks = index.store.history(repo).marks
    a, b = map(int, marked.split("-")) if marked else (0, 0)
    return {
        "status": status,
        "review": review(scan, marks),
        "scanned": scan is not None,
        "scanning": scanning,
        "marked": (a, b, marks[a][b]) if b in marks.get(a, {}) else None,
    }


def _pair_page(request: Request, frame: dict[str, Any], a: int, b: int) -> Response:
    index, repo = index_of(request), frame["status"].repo
    history = index.store.history(repo)
    sides = side_by_side(history, index.get(repo, a), index.get(repo, b))
    if listed := frame["review"].pair(a, b):
        match = listed.link.match
    else:
        match = next((m for m in index.find(repo, a) if m.number == b), None)
    mark = history.marks.get(a, {}).get(b)
    return page(request, "pair.html", **frame, sides=sides, match=match, mark=mark, current=listed)


def _search_page(request: Request, repo: str, query: int | PullRequest) -> Response:
    draft, number = (_draft(), query) if isinstance(query, int) else (query, None)
    asked = number is not None or draft != _draft()
    matches = index_of(request).find(repo, query) if asked else None
    return page(request, "search.html", **_frame(request, repo), draft=draft, number=number, matches=matches)


def _draft(**fields: str) -> PullRequest:
    try:
        return msgspec.convert({name: text for name, text in fields.items() if text.strip()}, Draft).as_pull()
    except msgspec.ValidationError as error:
        raise InputError(f"The text is too long: {error}.") from None
