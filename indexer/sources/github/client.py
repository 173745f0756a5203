"""HTTP to one GitHub: the token, retries, rate limits, redirects and paging."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from threading import Lock
from typing import Any, NamedTuple, Self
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

from indexer.sources.github.failures import (
    GitHubError,
    OverloadError,
    RateLimitError,
    UnreachableError,
    check,
    server_time,
)
from indexer.sources.github.host import Host

ATTEMPTS = 6

_CONNECTION_ATTEMPTS = 4
_RATE_LIMIT_ATTEMPTS = 10
_REDIRECTS = 5
_TIMEOUTS = (10, 60)  # to connect, and between bytes
_untold_wait = wait_exponential(60, max=900)


class Reply(NamedTuple):
    data: Any
    links: dict[str, str]  # by relation, such as "next"
    time: datetime | None  # by the server's clock
    redirected: bool


class Client:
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
        """`path` starts with a slash, or is a URL from a reply. A POST that may have arrived is sent once."""
        url = self.host.api_url + path if path.startswith("/") else path
        return self._persist(
            lambda: self._send(method, url, params, json, writes=method != "GET"),
            1 if method == "POST" else ATTEMPTS,
        )

    def items(self, path: str, **params: str | int) -> Iterator[Any]:
        """The entries of a list, over all its pages."""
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

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _persist(self, send: Callable[[], Reply], attempts: int) -> Reply:
        """Each kind of failure has its own count, so that waiting out a limit uses up no retries."""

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
        for hops in range(_REDIRECTS):
            response = self._exchange(method, url, params, json, writes)
            if not response.is_redirect:
                return self._read(response, redirected=hops > 0)
            url = urljoin(response.url, response.headers["Location"])
            params = None if "?" in url else params
        raise GitHubError(f"{self.host.name} redirects in a circle. Check the API URL.")

    def _exchange(
        self, method: str, url: str, params: Mapping[str, str | int] | None, json: object, writes: bool
    ) -> requests.Response:
        name = self.host.name
        if not self.host.owns(url):
            raise GitHubError(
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

    def _read(self, response: requests.Response, *, redirected: bool) -> Reply:
        try:
            data = response.json()
        except (ValueError, RecursionError):
            data = None
        if data is None and response.status_code == 404:  # a web page: the API's own is JSON
            raise self.not_github()
        check(self.host.name, response, data)
        if data is None and response.status_code != 204:
            if "json" in response.headers.get("Content-Type", ""):
                raise OverloadError(f"{self.host.name} cut its reply short. Try again later.")
            raise self.not_github()
        links = {str(relation): link["url"] for relation, link in response.links.items()}
        return Reply(data, links, server_time(response), redirected)

    def not_github(self) -> GitHubError:
        return GitHubError(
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
