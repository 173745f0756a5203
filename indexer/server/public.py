"""Lets anyone search some repositories, for as long as their forge says that they are public."""

import logging
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from copy import copy
from ipaddress import IPv6Address, IPv6Network
from threading import Semaphore, Thread
from typing import Any, NoReturn, Unpack, cast

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from litestar import Request
from litestar.exceptions import HTTPException

from indexer.errors import InputError, PrdupError
from indexer.forges import connect
from indexer.index import Index
from indexer.interface import Search
from indexer.model import Answer, Item, Repository

# Every other route needs a token, and so does any that is added.
ROUTES = {
    ("GET", "/"),
    ("GET", "/repos/{owner}/{name}/search"),
    ("POST", "/repos/{owner}/{name}/search"),
    ("GET", "/api/repos"),
    ("GET", "/api/repos/{owner}/{name}"),
    ("GET", "/api/repos/{owner}/{name}/pulls/{number}/duplicates"),
    ("POST", "/api/repos/{owner}/{name}/duplicates"),
    ("POST", "/mcp"),
}
MAX_BODY, MAX_MATCHES, MAX_OTHERS, MAX_SEARCHES = 500_000, 50, 5, 8  # bytes, `k`, `in`, and at once
EACH, EVERYBODY = RateLimitItemPerMinute(60), RateLimitItemPerMinute(600)
CONFIRM_EVERY = 60.0  # seconds

_MISSES = 3  # checks in a row that may go unanswered
_SLOWER = 5  # without a forge token, since then requests are few and nothing private can be synced
_log = logging.getLogger("prdup")


class BusyError(PrdupError):
    """Callers without a token have had their share for now."""

    def __init__(self, limit: str, seconds: float) -> None:
        self.headers = {"Retry-After": (wait := str(int(seconds) + 1))}
        super().__init__(f"Without a token, the limit is {limit}. Try again in {wait} s.")


class Public:
    """This holds the repositories that anyone may search. It raises unless each is public now."""

    def __init__(self, index: Index, names: Iterable[str]) -> None:
        self._index, self._searches = index, Semaphore(MAX_SEARCHES)
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        self._until = {index.catalog.resolve(name): 0.0 for name in names}
        for repo in self._until:
            Thread(target=self._watch, args=(repo, self._confirm(repo)), daemon=True).start()

    def admit(self, request: Request[Any, Any, Any]) -> Index | None:
        """Count a request that has no token, and return the index as it sees it, if anything is public."""
        if not (repos := [repo for repo, until in self._until.items() if until > time.monotonic()]):
            return None
        self._count(_network(request.client.host if request.client else ""))
        if "transfer-encoding" in request.headers:
            raise HTTPException("Without a token, a request needs a Content-Length.", status_code=411)
        if (request.content_length or 0) > MAX_BODY:
            raise HTTPException(f"Without a token, the limit is {MAX_BODY:,} bytes.", status_code=413)
        return cast(Index, _Searches(self._index, repos, self._searches))

    def _count(self, caller: str) -> None:
        # In this order, a refused caller takes nothing from the rest, and at most EVERYBODY are remembered.
        if not self._limiter.test(EVERYBODY):
            whose, limit, key = "all callers together", EVERYBODY, []
        elif not self._limiter.hit(EACH, caller):
            whose, limit, key = "each caller", EACH, [caller]
        else:
            self._limiter.hit(EVERYBODY)
            return
        reset = self._limiter.get_window_stats(limit, *key).reset_time
        raise BusyError(f"{limit.amount} requests a minute for {whose}", reset - time.time())

    def _confirm(self, repo: Repository) -> float:
        """Extend a repository's time and return the seconds until the next check, or else raise."""
        if not (repo.forge_id and repo.api_url):
            raise InputError(
                f"Only its forge can say that {repo.name} is public. Run `prdup index {repo.name}`."
            )
        asked = time.monotonic()
        with closing(connect(repo, patience=0)) as forge:
            pause = CONFIRM_EVERY * (1 if forge.token else _SLOWER)
            self._until[repo] = asked + (_MISSES + 0.5) * pause if forge.is_public(repo) else 0
        if not self._until[repo]:
            raise InputError(f"{repo.host} does not show {repo.name} to everybody, so it needs a token here.")
        return pause

    def _watch(self, repo: Repository, pause: float) -> None:
        while True:
            time.sleep(pause)
            try:
                pause = self._confirm(repo)
            except (PrdupError, OSError) as error:
                _log.error("--public %s: %s", repo.name, error)


class _Searches:
    """This stands in for an `Index`. It can only search, in these repositories, and never fetches."""

    def __init__(self, index: Index, repos: list[Repository], searches: Semaphore) -> None:
        self._index, self._searches = copy(index), searches
        self._index.catalog = self.catalog = index.catalog.only(repos)
        self.status, self.select = self._index.status, self._index.select

    def answer(self, repo: str, query: int | Item, **search: Unpack[Search]) -> Answer:
        names = search.get("also_in", ())
        others = len(names) if len(names) > MAX_OTHERS else sum(map(len, map(self.catalog.select, names)))
        if search.get("k", 1) > MAX_MATCHES or others > MAX_OTHERS:
            raise InputError(
                f"Without a token, the limits are {MAX_MATCHES} for `k` and {MAX_OTHERS} for `in`."
            )
        search["fetch"] = False
        if not self._searches.acquire(blocking=False):
            raise BusyError(f"{MAX_SEARCHES} searches at once", 0)
        try:
            return self._index.answer(repo, query, **search)
        finally:
            self._searches.release()

    def __getattr__(self, name: str) -> NoReturn:
        raise InputError("That needs a token. Without one, you can only search.")


def _network(host: str) -> str:
    """Return what counts as one caller. Whoever has one IPv6 address has its whole /64."""
    with suppress(ValueError):
        address = IPv6Address(host)
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return host[:100]
