"""Calls the API of `prdup serve`, and defines the JSON that the two exchange."""

import re
from collections.abc import Callable, Iterable, Sequence
from tempfile import TemporaryFile
from typing import Any, SupportsIndex, TypeVar, Unpack

import msgspec
import requests

from indexer.errors import ConflictError, InputError, NotIndexedError, PrdupError, StoreError
from indexer.interface import Api, Search
from indexer.model import Answer, Changes, Decision, Item, Kind, Scan, Settings, Status
from indexer.refs import url_path
from indexer.triage.values import Choice, Comparison, Confirmation, Filters, Resolution, Step

T = TypeVar("T")

_ADDRESS = re.compile(r"https?://([\w.-]+|\[[\da-f:.]+\])(:[1-9]\d{0,4})?(/[^@?#]*)?", re.IGNORECASE)
_TIMEOUTS = (10, 3600)  # to connect, and for an upload to be indexed
_ERRORS: dict[int, type[PrdupError]] = {
    404: NotIndexedError,
    409: ConflictError,
    413: InputError,
    422: InputError,
}


class Marking(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A person decided this about a pair."""

    mark: Decision


class Problem(msgspec.Struct, frozen=True):
    """A request failed for this reason, which is fit to show as it is."""

    detail: str


class RemoteIndex(Api):
    """Offers the methods of `Index` that work through a server, with one of its tokens.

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

    def add(self, repo: str, pulls: Iterable[Item]) -> Changes:
        # Written out first, so that a bad record stops the upload before it starts.
        with TemporaryFile() as file:
            file.writelines(_json(pull) + b"\n" for pull in pulls)
            file.seek(0)
            return self._call("POST", f"/{url_path(repo)}/pulls", Changes, data=file)

    def answer(self, repo: str, query: int | Item, **search: Unpack[Search]) -> Answer:
        path, params = f"/{url_path(repo)}", {"in": search.pop("also_in", ()), **search}
        if not isinstance(query, SupportsIndex):
            return self._call("POST", f"{path}/duplicates", Answer, params=params, data=_json(query))
        return self._call("GET", f"{path}/pulls/{query:d}/duplicates", Answer, params=params)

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
        params = {"kind": kind, **filters, "since": since and since.astimezone().isoformat()}
        return self._call("GET", f"/{url_path(repo)}/scan", Scan, params=params)

    def compare(
        self, repo: str, numbers: Sequence[int], *, kind: Kind | None = None, live: bool = True
    ) -> Comparison:
        params = {"kind": kind, "number": numbers, "live": live}
        return self._call("GET", f"/{url_path(repo)}/comparison", Comparison, params=params)

    def decide(self, repo: str, choice: Choice, *, kind: Kind | None = None) -> Step:
        return self._call(
            "POST", f"/{url_path(repo)}/decisions", Step, params={"kind": kind}, data=_json(choice)
        )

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
        path, params = f"/{url_path(repo)}/marks/{a:d}/{b:d}", {"kind": kind, "seen": seen}
        self._send("PUT" if mark else "DELETE", path, params=params, data=mark and _json(Marking(mark)))

    def undo(self, repo: str, step: str | None = None, *, kind: Kind = "pull") -> Step:
        return self._call("POST", f"/{url_path(repo)}/undo", Step, params={"kind": kind, "step": step})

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
        return self._call("GET", f"/{url_path(repo)}/resolution", Resolution, params=params)

    def resolve(self, repo: str, confirmed: Confirmation) -> Resolution:
        return self._call("POST", f"/{url_path(repo)}/resolution", Resolution, data=_json(confirmed))

    def settings(self, repo: str, **changes: object) -> Settings:
        method, data = ("PATCH", _json(changes)) if changes else ("GET", None)
        return self._call(method, f"/{url_path(repo)}/settings", Settings, data=data)

    def status(self, repo: str | None = None) -> list[Status]:
        if repo:
            return [self._call("GET", f"/{url_path(repo)}", Status)]
        return self._call("GET", "", list[Status])

    def select(self, name: str) -> list[Status]:
        return self._call("GET", "", list[Status], params={"name": name})

    def close(self) -> None:
        self._session.close()

    def _call(self, method: str, path: str, kind: type[T], **options: Any) -> T:
        return self._read(self._send(method, path, **options), kind)

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        url = f"{self._server}/api/repos{path}"
        try:
            reply = self._session.request(method, url, allow_redirects=False, timeout=_TIMEOUTS, **options)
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

    def _read(self, reply: requests.Response, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(reply.content, type=kind)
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
