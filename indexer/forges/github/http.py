"""Sends requests to one GitHub, and handles the token, retries, rate limits, redirects and paging."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import urljoin

import requests
from tenacity import RetryCallState as Attempt
from tenacity import (
    Retrying,
    retry_if_exception,
    retry_if_exception_type,
    stop_after_attempt,
    wait_exponential,
)
from urllib3.exceptions import MaxRetryError

from indexer.forges.forge import ForgeError, UnavailableError
from indexer.forges.github.host import Host

ATTEMPTS = 6

_CONNECTION_ATTEMPTS = 4
_RATE_LIMIT_ATTEMPTS = 10
_REDIRECTS = 5
_TIMEOUTS = (10, 60)  # to connect, and between bytes
_LONGEST_WAIT = 3700  # the limits are hourly
_untold_wait = wait_exponential(60, max=900)


class UnreachableError(UnavailableError):
    """No connection was made, so nothing was sent."""


class OverloadError(ForgeError):
    """GitHub erred, timed out or sent half a reply. Asking again, or for less, may work."""


class RateLimitError(UnavailableError):
    """A rate limit is used up. `seconds` is how long to wait, if GitHub says."""

    def __init__(self, host: str, response: requests.Response) -> None:
        self.seconds = _told_wait(response)
        when = f"in {self.seconds / 60:.0f} minutes" if self.seconds and self.seconds > 90 else "shortly"
        super().__init__(f"The rate limit of {host} is used up. Try again {when}.", response.status_code)


class Reply(NamedTuple):
    """A reply holds the JSON of a successful response, and what its headers say."""

    data: Any
    links: dict[str, str]  # by relation, such as "next"
    time: datetime | None  # by the server's clock


class Transport:
    """Sends one request at a time, from any thread, and to its own host only.

    `wait` is given a reason and seconds, and must sleep that long. A rate limit that lasts over `patience`
    seconds is raised rather than waited out.
    """

    def __init__(
        self,
        host: Host,
        token: str | None,
        *,
        wait: Callable[[str, float], None] = lambda _, seconds: time.sleep(seconds),
        patience: float = math.inf,
    ) -> None:
        if token:
            host.check(token)
        self.host, self.token, self.wait = host, token, wait
        self._patience = patience
        self._turn, self._last_write = Lock(), -math.inf
        self._session = requests.Session()
        self._session.auth = self._authorize  # which also keeps ~/.netrc out of it
        self._session.headers.update({"Accept": "application/vnd.github+json", "User-Agent": "prdup"})

    def request(
        self, method: str, path: str, *, params: Mapping[str, str | int] | None = None, json: object = None
    ) -> Reply:
        """Send a request to a path, or to a URL from a reply. A POST that may have arrived is sent once."""
        url = self.host.api_url + path if path.startswith("/") else path
        return self._persist(
            lambda: self._send(method, url, params, json, writes=method != "GET"),
            1 if method == "POST" else ATTEMPTS,
        )

    def items(self, path: str, **params: str | int) -> Iterator[Any]:
        """Yield the entries of a list, over all its pages."""
        reply = self.request("GET", path, params={"per_page": 100, **params})
        yield from reply.data
        while "next" in reply.links:
            reply = self.request("GET", reply.links["next"])
            yield from reply.data

    def query(
        self, query: str, variables: Mapping[str, object], verify: Callable[[Any], object], attempts: int
    ) -> Reply:
        """Read with GraphQL. `verify` sees each reply's data, and may raise OverloadError to ask again."""

        def send() -> Reply:
            reply = self._send("POST", self.host.graphql_url, None, {"query": query, "variables": variables})
            verify(reply.data)
            return reply

        return self._persist(send, attempts)

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Guard the reading of a reply, which may have any shape if the URL is not GitHub's."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise self._not_github() from error

    def close(self) -> None:
        self._session.close()

    def _persist(self, send: Callable[[], Reply], attempts: int) -> Reply:
        """Retry a request. Each kind of failure has its own count, so a rate limit uses up no retries."""

        def retrying(reason: str, **policy: Any) -> Retrying:
            return Retrying(sleep=lambda seconds: self.wait(reason, seconds), reraise=True, **policy)

        limits = retrying(
            f"The rate limit of {self.host.name} is used up",
            retry=retry_if_exception(
                lambda e: isinstance(e, RateLimitError) and (e.seconds or 60) <= self._patience
            ),
            stop=stop_after_attempt(_RATE_LIMIT_ATTEMPTS if self._patience == math.inf else 2),
            wait=_rate_limit_wait,
        )
        connections = retrying(
            f"Cannot reach {self.host.name}",
            retry=retry_if_exception_type(UnreachableError),
            stop=stop_after_attempt(_CONNECTION_ATTEMPTS),
            wait=wait_exponential(0.25, exp_base=3),
        )
        overloads = retrying(
            f"{self.host.name} failed to answer",
            retry=retry_if_exception_type(OverloadError),
            stop=stop_after_attempt(attempts),
            wait=wait_exponential(0.5),
        )
        return overloads(lambda: connections(lambda: limits(send)))

    def _send(
        self,
        method: str,
        url: str,
        params: Mapping[str, str | int] | None,
        json: object,
        writes: bool = False,
    ) -> Reply:
        for _ in range(_REDIRECTS):
            response = self._exchange(method, url, params, json, writes)
            if not response.is_redirect:
                return self._read(response)
            url = urljoin(response.url, response.headers["Location"])
            params = None if "?" in url else params
        raise ForgeError(f"{self.host.name} redirects in a circle. Check the API URL.")

    def _exchange(
        self, method: str, url: str, params: Mapping[str, str | int] | None, json: object, writes: bool
    ) -> requests.Response:
        name = self.host.name
        if not self.host.owns(url):
            raise ForgeError(
                f"{name} points to another host, which prdup does not follow. Check the API URL."
            )
        with self._turn:
            if writes:  # GitHub asks for a second between them
                if (early := self._last_write + 1 - time.monotonic()) > 0:
                    self.wait(f"Pacing writes to {name}", early)
                self._last_write = time.monotonic()
            try:
                return self._session.request(
                    method, url, params=params, json=json, timeout=_TIMEOUTS, allow_redirects=False
                )
            except requests.exceptions.SSLError as error:
                advice = "If it has a private authority, name its certificate in REQUESTS_CA_BUNDLE."
                raise UnreachableError(f"Cannot make a secure connection to {name}. {advice}") from error
            except requests.RequestException as error:
                if isinstance(error, ValueError) or isinstance(next(iter(error.args), None), MaxRetryError):
                    raise UnreachableError(
                        f"Cannot reach {name}. Check the network and the API URL."
                    ) from error
                raise OverloadError(f"{name} timed out or cut its reply short. Try again later.") from error

    def _read(self, response: requests.Response) -> Reply:
        try:
            data = response.json()
        except (ValueError, RecursionError):
            data = None
        if data is None and response.status_code == 404:  # a web page: the API's own is JSON
            raise self._not_github()
        _check(self.host, response, data)
        if data is None and response.status_code != 204:
            if "json" in response.headers.get("Content-Type", ""):
                raise OverloadError(f"{self.host.name} cut its reply short. Try again later.")
            raise self._not_github()
        links = {str(relation): link["url"] for relation, link in response.links.items()}
        return Reply(data, links, _server_time(response))

    def _not_github(self) -> ForgeError:
        return ForgeError(
            f"{self.host.api_url} does not answer as GitHub's API does. Enterprise Server is at https://HOST/api/v3."
        )

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.token:
            request.headers["Authorization"] = f"Bearer {self.token}"
        return request


def _rate_limit_wait(attempt: Attempt) -> float:
    error = attempt.outcome.exception() if attempt.outcome else None
    told = error.seconds if isinstance(error, RateLimitError) else None
    return _untold_wait(attempt) if told is None else told


def _check(host: Host, response: requests.Response, data: Any) -> None:
    """Raise what a reply means, if it is a failure."""
    status = response.status_code
    said = str(data.get("message", ""))[:300] if isinstance(data, dict) else ""
    if _is_rate_limit(response, said, graphql_errors(data)):
        raise RateLimitError(host.name, response)
    if status == 401:
        sent = "Authorization" in response.request.headers
        problem = "rejected the token, which may have expired" if sent else "needs a token"
        raise UnavailableError(
            f"{host.name} {problem}. Set {host.token_advice} to a valid one, or run `gh auth login`.", status
        )
    if status >= 500:
        raise OverloadError(f"{host.name} is failing with HTTP {status}. Try again later.", status)
    if status >= 300:
        raise ForgeError(
            f"{host.name} refused the request with HTTP {status}: {said or response.reason}", status
        )


def graphql_errors(data: Any) -> list[dict[str, Any]]:
    errors = data.get("errors") if isinstance(data, dict) else None
    return [error for error in errors if isinstance(error, dict)] if isinstance(errors, list) else []


def _server_time(response: requests.Response) -> datetime | None:
    try:
        return parsedate_to_datetime(response.headers.get("Date", "")).astimezone()
    except ValueError:
        return None


def _is_rate_limit(response: requests.Response, said: str, errors: list[dict[str, Any]]) -> bool:
    if response.status_code == 403:
        spent = response.headers.get("X-RateLimit-Remaining") == "0"
        return spent or "Retry-After" in response.headers or "rate limit" in said.lower()
    # GraphQL answers 200, and spells the error's type in two ways.
    return response.status_code == 429 or any(
        str(error.get("type")).startswith("RATE_LIMIT") or "rate limit" in str(error.get("message")).lower()
        for error in errors
    )


def _told_wait(response: requests.Response) -> float | None:
    after, reset = (response.headers.get(name, "") for name in ("Retry-After", "X-RateLimit-Reset"))
    if after.isdecimal():
        return min(float(after), _LONGEST_WAIT)
    if reset.isdecimal() and response.headers.get("X-RateLimit-Remaining") == "0":
        now = _server_time(response)  # our own clock may be wrong
        return min(max(float(reset) - (now.timestamp() if now else time.time()), 0) + 1, _LONGEST_WAIT)
    return None
