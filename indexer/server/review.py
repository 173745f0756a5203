"""Serves the triage pages: the queue, a group side by side, decisions, undo and the list of marks."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time
from threading import Lock
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import msgspec
from cachetools import TTLCache
from litestar import Router, get, post
from litestar.params import FromPath, FromQuery
from msgspec import Meta, Struct

from indexer.errors import ConflictError, InputError
from indexer.interface import cite
from indexer.model import UNDATED, Group, GroupVerdict, Kind, Number, Scan
from indexer.server.api import REPO
from indexer.server.guards import HttpRequest
from indexer.server.highlight import markdown, side_by_side
from indexer.server.rendering import Form, Page, address, page, redirect, session_key, with_cookie
from indexer.triage.decisions import MAX_STEPS
from indexer.triage.values import MAX_MEMBERS, Choice, Confirmation, Resolution

MARKS_SHOWN = 200

_PATIENCE = 1.0  # seconds that a page waits for a scan
# The steps that a browser has made. A team shares its token, and nobody's undo may take a colleague's.
_STEPS = "prdup_steps"

T = TypeVar("T")


class View(Struct, frozen=True, kw_only=True):
    """A view is what the address of a triage page says.

    Attributes:
        at: The cursor, which is a group's `place`.
        member: One of the group to show, if that is still in the queue.
        left: One of the two whose text and diffs are shown. `right` is the other.
        refused: Whether a conflict has led here.
        start: How many marks to pass over.
    """

    kind: Kind = "pull"
    since: date | None = None
    author: str | None = None
    path: str | None = None
    verdict: GroupVerdict | None = None
    at: int = 0
    member: int = 0
    left: int = 0
    right: int = 0
    refused: bool = False
    start: Annotated[int, Meta(ge=0)] = 0

    @property
    def filters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("since", "author", "path", "verdict")}

    @property
    def carried(self) -> dict[str, Any]:
        """These are the parameters that links and forms pass on."""
        return {"kind": self.kind if self.kind == "issue" else None, **self.filters}


class Presence:
    """This knows who has had which group open in the last minutes, so that colleagues get different ones."""

    class Visit(NamedTuple):
        queue: object
        member: int
        name: str

    def __init__(self) -> None:
        self._visits, self._lock = TTLCache[str, Presence.Visit](10_000, 300), Lock()

    def choose(self, request: HttpRequest, scan: Scan, view: View) -> tuple[Group | None, dict[int, str]]:
        """Return the group to show, and the others' names by the first members of their groups."""
        grant, session = request.state.grant, session_key(request)
        queue = request.state.index.history(scan.repo, scan.kind).collection
        with self._lock:
            self._visits.pop(session, None)
            others = {one.member: one.name for one in self._visits.values() if one.queue == queue}

            def order(group: Group) -> tuple[bool, ...]:
                return group.numbers[0] != view.member, group.numbers[0] in others, group.place < view.at

            if (group := min(scan.queue, key=order, default=None)) and grant.write:
                self._visits[session] = self.Visit(queue, group.numbers[0], grant.name)
        return group, others


_presence = Presence()


@get("/", sync_to_thread=True)
def queue(request: HttpRequest) -> Page:
    scan = _scan(request, view := _view(request))
    group, others = _presence.choose(request, scan, view)
    return _triage_page(request, scan, group.numbers[:MAX_MEMBERS] if group else (), group, others)


@get("/pairs/{numbers:path}", sync_to_thread=True)
def pairs(request: HttpRequest, numbers: FromPath[str]) -> Page:
    """Compare any items, whether the queue holds them or not."""
    if len(chosen := list(dict.fromkeys(_numbers(numbers)))) < 2:
        raise InputError("A comparison needs two different numbers or more.")
    return _triage_page(request, _scan(request, _view(request)), chosen, None, {})


@post("/decisions", writes=True, sync_to_thread=True)
def decide(request: HttpRequest, form: Form) -> Page:
    index, repo, view = request.state.index, request.state.repo, _view(request)
    numbers = _numbers(form["numbers"])
    named = {name: form[name] for name in ("keep", "take_out") if form[name]}
    choice = _read({"numbers": numbers, "seen": form["seen"], **named}, Choice)
    try:
        if form["clear"]:
            index.mark(repo, numbers[0], numbers[-1], None, kind=view.kind, seen=choice.seen)
            made = [step for step in index.steps(repo, kind=view.kind)[:1] if step.numbers == choice.numbers]
        else:
            made = [index.decide(repo, choice, kind=view.kind)]
    except ConflictError:
        return redirect(address(repo, "pairs", *numbers, at=view.at, refused=1, **view.carried))
    onwards = address(repo, *(() if view.at else ("pairs", *numbers)), at=view.at, **view.carried)
    return _with_steps(request, onwards, [*_step_ids(request), *(step.id for step in made)])


@post("/undo", writes=True, sync_to_thread=True)
def undo(request: HttpRequest, form: Form) -> Page:
    index, repo, view = request.state.index, request.state.repo, _view(request)
    numbers, rest = _numbers(form["numbers"]), [one for one in _step_ids(request) if one != form["step"]]
    try:
        index.undo(repo, form["step"], kind=view.kind)
    except ConflictError:
        return _with_steps(request, address(repo, "pairs", *numbers, refused=1, **view.carried), rest)
    for group in _scan(request, view).queue:
        if set(numbers) <= set(group.numbers):
            back = address(repo, at=group.place, member=group.numbers[0], **view.carried)
            return _with_steps(request, back, rest)
    return _with_steps(request, address(repo, "pairs", *numbers, **view.carried), rest)


@get("/marks", sync_to_thread=True)
def marks(request: HttpRequest) -> Page:
    index, repo, view = request.state.index, request.state.repo, _view(request)
    made = sorted(index.marks(repo, kind=view.kind), key=lambda mark: mark.at or UNDATED, reverse=True)
    shown = made[view.start : view.start + MARKS_SHOWN]
    items = index.history(repo, view.kind).pulls([n for mark in shown for n in (mark.later, mark.earlier)])
    return _page(request, "marks.html", marks=shown, total=len(made), items=items, page_size=MARKS_SHOWN)


@get("/resolution", writes=True, resolves=True, sync_to_thread=True)
def plan(
    request: HttpRequest, keep: FromQuery[str] = "", numbers: FromQuery[str] = "", undo: FromQuery[str] = ""
) -> Page:
    """Show what resolving, or undoing that, would write on the forge, and ask for confirmation."""
    index, repo, view = request.state.index, request.state.repo, _view(request)
    named = _numbers(numbers) if numbers else []
    planned = index.plan(repo, _numbers(keep)[0], named, kind=view.kind, undo=bool(undo))
    return _resolution_page(request, planned)


@post("/resolution", writes=True, resolves=True, sync_to_thread=True)
def resolve(request: HttpRequest, form: Form) -> Page:
    seen = dict(one.partition(":")[::2] for one in form["seen"].split())
    agreed = {"keep": form["keep"], "seen": seen, "undo": bool(form["undo"]), "kind": _view(request).kind}
    done = request.state.index.resolve(request.state.repo, _read(agreed, Confirmation))
    return _resolution_page(request, done)


def _page(request: HttpRequest, template: str, **values: object) -> Page:
    [status], view = request.state.index.status(request.state.repo), _view(request)
    return page(request, template, status=status, view=view, sign=status.sign(view.kind), **values)


def _resolution_page(request: HttpRequest, resolution: Resolution) -> Page:
    comments = {target.number: markdown(target.comment, set()) for target in resolution.targets}
    return _page(request, "resolve.html", resolution=resolution, comments=comments)


def _triage_page(
    request: HttpRequest, scan: Scan, numbers: Sequence[int], group: Group | None, others: dict[int, str]
) -> Page:
    """Show the queue, the step that this browser would undo, and a comparison of the numbers if any."""
    index, repo, view, own = request.state.index, request.state.repo, _view(request), _step_ids(request)
    steps = index.steps(repo, kind=view.kind) if own and request.state.grant.write else []
    step = next((step for step in steps if step.id in own), None)
    frame = {"scan": scan, "group": group, "others": others, "step": step, "verdicts": get_args(GroupVerdict)}
    if not numbers:
        return _page(request, "done.html", **frame)
    comparison = index.compare(repo, numbers, kind=view.kind, live=True)
    advice = group if group and group.numbers == numbers else comparison
    left = next(number for number in (view.left, advice.keep or 0, *numbers) if number in numbers)
    right = next(number for number in (view.right, *numbers) if number in numbers and number != left)
    if group:
        reasons = {
            link.match.number: (f"like {cite(link.pull)}", *link.match.reasons) for link in group.merged
        }
        reasons |= group.reasons
    else:
        found = index.find(repo, numbers[0], kind=view.kind)
        reasons = {match.number: (f"like {cite(comparison.sides[0])}", *match.reasons) for match in found}
    said = " ".join(reason for number in (left, right) for reason in reasons.get(number, ()))
    pair = side_by_side(index, repo, view.kind, left, right, said)
    return _page(
        request, "group.html", comparison=comparison, advice=advice, reasons=reasons, pair=pair, **frame
    )


def _scan(request: HttpRequest, view: View) -> Scan:
    filters = view.filters
    filters["since"] = view.since and datetime.combine(view.since, time(), UTC)
    return request.state.index.scan(request.state.repo, kind=view.kind, patience=_PATIENCE, **filters)


def _step_ids(request: HttpRequest) -> list[str]:
    return [one for one in request.cookies.get(_STEPS, "").split("-") if one]


def _with_steps(request: HttpRequest, path: str, ids: list[str]) -> Page:
    return with_cookie(request, redirect(path), _STEPS, "-".join(ids[-MAX_STEPS:]))


def _view(request: HttpRequest) -> View:
    return _read({name: text.strip() for name, text in request.query_params.items() if text.strip()}, View)


def _numbers(text: str) -> list[int]:
    return _read(text.strip("/").split("/"), list[Number])


def _read(texts: Mapping[str, object] | Sequence[str], shape: type[T]) -> T:
    try:
        return msgspec.convert(texts, shape, strict=False)
    except msgspec.ValidationError as error:
        field = str(error).rpartition("`$.")[2].rstrip("`")
        raise InputError(
            f"The {field if field.isalpha() else 'number'} in this request is not valid."
        ) from None


router = Router(f"/repos{REPO}", route_handlers=[queue, pairs, decide, undo, marks, plan, resolve])
