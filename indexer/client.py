"""Calls the API of `prdup serve`, and defines the JSON that the two exchange."""

import re
from collections.abc import Callable, Iterable, Sequence
from tempfile import TemporaryFile
from typing import Any, Self, SupportsIndex, TypeVar, Unpack

import msgspec
import requests

from indexer.errors import ConflictError, InputError, NotIndexedError, PrdupError, StoreError
from indexer.interface import Search
from indexer.model import Answer, Changes, Decision, Item, Kind, Match, Scan, Settings, Status
from indexer.refs import url_path
from indexer.triage.values import Choice, Comparison, Confirmation, Filters, Resolution, Step

T = TypeVar("T")

_ADDRESS = re.compile(r"https?://([\w.-]+|\[[\da-f:.]+\])(:[1-9]\d{0,4})?(/[^@?#]*)?", re.IGNORECASE)
_TIMEOUTS = (10, 3600)  # to connect, and for an upload to be indexed
STATUSES: dict[type[PrdupError], int] = {NotIndexedError: 404, ConflictError: 409, InputError: 422}
_ERRORS = {status: error for error, status in STATUSES.items()} | {413: InputError}


class Marking(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A person decided this about a pair."""

    mark: Decision


class Problem(msgspec.Struct, frozen=True):
    """A request failed for this reason, which is fit to show as it is."""

    detail: str


class RemoteIndex:
    """This offers those methods of `Index` that work through a server. `Index` documents each.

    Args:
        server: The address of `prdup serve`.
        token: A secret from `prdup token create`. Without one, only public repositories can be searched.
    """

    def __init__(self, server: str, token: str = "") -> None:
        if not _ADDRESS.fullmatch(server):  # the message leaves it out, because it may hold a password
            raise InputError(
                "The server must be an address like https://prdup.example.com, with no user or query."
            )
        self._server = server.rstrip("/")
        self._token = token = token.strip()
        self._advice = f"Set PRDUP_TOKEN to a token for {self._server}, from `prdup token create`."
        if not re.fullmatch(r"[!-~]*", token):
            raise InputError(self._advice)

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            return request

        self._session = requests.Session()
        self._session.auth = authorize  # a plain header would give way to ~/.netrc

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, repo: str, pulls: Iterable[Item]) -> Changes:
        # Written out first, so that a bad record stops the upload before it starts.
        with TemporaryFile() as file:
            file.writelines(_json(pull) + b"\n" for pull in pulls)
            file.seek(0)
            return self._read(self._send("POST", repo, "/pulls", file), Changes)

    def find(self, repo: str, query: int | Item, **search: Unpack[Search]) -> list[Match]:
        return self.answer(repo, query, **search).matches

    def answer(self, repo: str, query: int | Item, **search: Unpack[Search]) -> Answer:
        params = {"in": search.pop("also_in", ()), **search}
        if isinstance(query, SupportsIndex):
            return self._call(Answer, "GET", repo, f"/pulls/{query:d}/duplicates", **params)
        return self._call(Answer, "POST", repo, "/duplicates", query, **params)

    def scan(
        self,
        repo: str,
        *,
        kind: Kind = "pull",
        fresh: bool = False,
        on_progress: Callable[[], object] | None = None,
        **filters: Unpack[Filters],
    ) -> Scan:
        if fresh:
            raise InputError(
                "A fresh scan cannot go through a server. Run it where the store is, with --store."
            )
        since = filters.get("since")
        params = {**filters, "since": since and since.astimezone().isoformat()}
        return self._call(Scan, "GET", repo, "/scan", kind=kind, **params)

    def compare(
        self, repo: str, numbers: Sequence[int], *, kind: Kind | None = None, live: bool = True
    ) -> Comparison:
        return self._call(Comparison, "GET", repo, "/comparison", kind=kind, number=numbers, live=live)

    def decide(self, repo: str, choice: Choice, *, kind: Kind | None = None) -> Step:
        return self._call(Step, "POST", repo, "/decisions", choice, kind=kind)

    def mark(
        self,
        repo: str,
        a: int,
        b: int,
        mark: Decision | None,
        *,
        kind: Kind | None = None,
        seen: str | None = None,
    ) -> None:
        method, data = ("PUT", _json(Marking(mark))) if mark else ("DELETE", None)
        self._send(method, repo, f"/marks/{a:d}/{b:d}", data, kind=kind, seen=seen)

    def undo(self, repo: str, step: str | None = None, *, kind: Kind = "pull") -> Step:
        return self._call(Step, "POST", repo, "/undo", kind=kind, step=step)

    def plan(
        self,
        repo: str,
        keep: int,
        numbers: Sequence[int] = (),
        *,
        kind: Kind | None = None,
        undo: bool = False,
    ) -> Resolution:
        params = {"kind": kind, "keep": keep, "number": numbers, "undo": undo}
        return self._call(Resolution, "GET", repo, "/resolution", **params)

    def resolve(self, repo: str, confirmed: Confirmation) -> Resolution:
        return self._call(Resolution, "POST", repo, "/resolution", confirmed)

    def settings(self, repo: str, **changes: object) -> Settings:
        return self._call(Settings, "PATCH" if changes else "GET", repo, "/settings", changes or None)

    def status(self, repo: str | None = None) -> list[Status]:
        return [self._call(Status, "GET", repo, "")] if repo else self.select("")

    def select(self, name: str) -> list[Status]:
        return self._call(list[Status], "GET", None, "", name=name or None)

    def close(self) -> None:
        self._session.close()

    def _call(
        self, shape: type[T], verb: str, repo: str | None, route: str, body: Any = None, **params: Any
    ) -> T:
        return self._read(self._send(verb, repo, route, body and _json(body), **params), shape)

    def _send(self, verb: str, repo: str | None, route: str, data: Any, **params: Any) -> requests.Response:
        url = f"{self._server}/api/repos{'' if repo is None else f'/{url_path(repo)}'}{route}"
        try:
            reply = self._session.request(verb, url, params, data, allow_redirects=False, timeout=_TIMEOUTS)
        except requests.RequestException as error:
            raise StoreError(f"Cannot reach {self._server}: {_cause(error)}") from error
        if reply.is_redirect:
            raise StoreError(
                f"{self._server} redirects to {reply.headers['Location'][:200]}, and the token does not "
                "follow redirects. Give --server the final address."
            )
        if reply.status_code == 401 and not self._token:
            raise InputError(f"That is not public. {self._advice}")
        if not reply.ok:
            raise _ERRORS.get(reply.status_code, StoreError)(self._read(reply, Problem).detail)
        return reply

    def _read(self, reply: requests.Response, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(reply.content, type=shape)
        except (ValueError, RecursionError):
            raise StoreError(
                f"{self._server} answered {reply.status_code} {reply.reason}, but not as `prdup serve` does."
            ) from None


def _json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        raise InputError("The text is not valid UTF-8.") from None


def _cause(error: BaseException) -> BaseException:
    """Find the operating system's own words, under three layers of wrapping."""
    inner = error.__cause__ or error.__context__
    return _cause(inner) if inner else error
