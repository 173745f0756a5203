"""Sends requests to the JSON API of any forge, and handles the token, retries, rate limits and paging."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import urljoin

import requests
from requests.adapters import HTTPAdapter
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential
from urllib3 import Retry
from urllib3.exceptions import MaxRetryError

from indexer.errors import InputError
from indexer.forges.forge import ForgeError, LimitError, UnavailableError
from indexer.forges.site import Renewer, Site, is_loopback

ATTEMPTS = 6

_RECONNECT = Retry(3, read=False, other=0, backoff_factor=0.25, respect_retry_after_header=False)
_TO_CONNECT, _TO_READ = 10, 60  # seconds; the second is between bytes
_LONGEST_WAIT = 3700  # the limits are hourly


class Reply(NamedTuple):
    """A reply holds a response, and its JSON if it has any."""

    data: Any
    response: requests.Response

    @property
    def time(self) -> datetime:
        """Return the time by the server's clock, because ours may be wrong."""
        with suppress(ValueError):
            return parsedate_to_datetime(self.response.headers.get("Date", "")).astimezone(UTC)
        return datetime.now(UTC)

    def link(self, relation: str) -> str:
        """Return the URL of another page, such as the "next", or "" if there is none."""
        return self.response.links.get(relation, {}).get("url", "")


class OverloadError(ForgeError):
    """The forge erred, timed out or sent half a reply. Asking again, or for less, may work."""


class RateLimitError(LimitError):
    """A rate limit is used up. `seconds` is how long to wait, or None if the forge does not say."""

    def __init__(self, site: Site, reply: Reply) -> None:
        headers, self.seconds = reply.response.headers, None
        after, reset = headers.get("Retry-After", ""), headers.get("X-RateLimit-Reset", "")
        if after.isdecimal():
            self.seconds = min(float(after), _LONGEST_WAIT)
        elif reset.isdecimal() and headers.get("X-RateLimit-Remaining") == "0":
            self.seconds = min(max(float(reset) - reply.time.timestamp(), 0) + 1, _LONGEST_WAIT)
        when = f"in {self.seconds / 60:.0f} minutes" if self.seconds and self.seconds > 90 else "shortly"
        super().__init__(f"The rate limit of {site.name} is used up. Try again {when}.")


class Transport(requests.Session):
    """A transport reaches one site and no other, even by a redirect. `connect` describes its arguments."""

    def __init__(
        self,
        site: Site,
        token: str | Renewer | None,
        wait: Callable[[str, float], None],
        patience: float = math.inf,
        deadline: float = math.inf,
    ) -> None:
        super().__init__()
        self.site, self._token, self.wait, self._patience = site, token, wait, patience
        self._last_write, self._deadline = -math.inf, deadline
        self.adapters.clear()
        retries = _RECONNECT if deadline == math.inf else 0
        self.mount(urljoin(site.api_url, "/"), HTTPAdapter(max_retries=retries))
        self.auth = lambda request: request  # which keeps ~/.netrc out of it
        self.headers.update({"Accept": "application/json", "User-Agent": "prdup"})
        if isinstance(token, str):
            check_token(site, token)

    @property
    def token(self) -> str | None:
        return self._token(self, None) if callable(self._token) else self._token

    def under(self, token: str | None) -> "Transport":
        """Return a transport like this one, with another token or none."""
        return Transport(self.site, token, self.wait, self._patience, self._deadline)

    def rebuild_auth(self, prepared_request: object, response: object) -> None:
        """Keep the token through a redirect, where requests would put in what ~/.netrc says."""

    def read(self, path: str, limit: int = 0) -> Reply:
        """Get a path of the API, or a URL from a reply. With a `limit`, the data is about so many bytes."""
        return self.persist(lambda: self.exchange("GET", path, limit=limit))

    def write(self, method: str, path: str, json: object = None) -> Reply:
        """Change something, a second after the last change. A POST that may have arrived is sent once."""
        if (early := self._last_write + 1 - time.monotonic()) > 0:
            self.wait(f"Pacing writes to {self.site.name}", early)
        self._last_write = time.monotonic()
        return self.persist(lambda: self.exchange(method, path, json), 1 if method == "POST" else ATTEMPTS)

    def items(self, path: str, key: str = "") -> Iterator[Any]:
        """Yield the entries of a list, which each reply may hold under a key, over all its pages."""
        while path:
            reply = self.read(path)
            yield from reply.data[key] if key else reply.data
            path = reply.link("next")

    def persist(self, send: Callable[[], Reply], attempts: int = ATTEMPTS) -> Reply:
        """Repeat a request while it raises OverloadError. Waiting out a rate limit uses up no attempt."""

        def pause(state: Any) -> float:
            told: float | None = state.outcome.exception().seconds
            return wait_exponential(60, max=900)(state) if told is None else told

        limits = Retrying(
            lambda seconds: self.wait(f"The rate limit of {self.site.name} is used up", seconds),
            stop_after_attempt(10 if self._patience == math.inf else 2),
            pause,
            retry_if_exception(
                lambda e: isinstance(e, RateLimitError) and (e.seconds or 60) <= self._patience
            ),
            reraise=True,
        )
        overloads = Retrying(
            lambda seconds: self.wait(f"{self.site.name} failed to answer", seconds),
            stop_after_attempt(attempts),
            wait_exponential(0.5),
            retry_if_exception(lambda e: isinstance(e, OverloadError)),
            reraise=True,
        )
        return overloads(lambda: limits(send))

    def exchange(self, method: str, path: str, json: object = None, *, limit: int = 0) -> Reply:
        """Send one request, and raise what its failure means. A token that has lapsed early is renewed."""
        reply = self._send(method, path, json, token := self.token, limit)
        if reply.response.status_code == 401 and callable(self._token):
            reply = self._send(method, path, json, self._token(self, token), limit)
        if reply.response.request.method != method:  # a 301 has turned a write into a read
            raise ForgeError(f"{self.site.name} redirects the write, as after a rename. Sync first.", 301)
        self._check(reply)
        return reply

    def _send(self, method: str, path: str, json: object, token: str | None, limit: int) -> Reply:
        auth = {"Authorization": f"Bearer {token}"} if token else {}
        name, url = self.site.name, self.site.api_url + path if path.startswith("/") else path
        if (left := self._deadline - time.monotonic()) <= 0:
            raise UnavailableError(f"{name} takes too long.")
        try:
            timeout = min(_TO_CONNECT, left), min(_TO_READ, left)
            response = self.request(method, url, headers=auth, json=json, timeout=timeout, stream=limit > 0)
            if limit and response.ok:
                with response:
                    return Reply(_start_of(response, limit), response)
        except (requests.exceptions.InvalidSchema, requests.TooManyRedirects) as error:
            problem = "points to another host, or in a circle, which prdup does not follow"
            raise ForgeError(f"{name} {problem}. Check the API URL.") from error
        except requests.exceptions.SSLError as error:
            advice = "If it has a private authority, name its certificate in REQUESTS_CA_BUNDLE."
            raise UnavailableError(f"Cannot make a secure connection to {name}. {advice}") from error
        except requests.RequestException as error:
            if isinstance(error, ValueError) or isinstance(next(iter(error.args), None), MaxRetryError):
                raise UnavailableError(f"Cannot reach {name}. Check the network and the API URL.") from error
            raise OverloadError(f"{name} timed out or cut its reply short. Try again later.") from error
        with suppress(ValueError, RecursionError):
            data = response.json()
            return Reply([] if data is None else data, response)  # Gitea writes some empty lists as null
        return Reply(None, response)

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Guard the reading of replies, which may have any shape if the URL is wrong."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise ForgeError(self.site.url_advice) from error

    def _check(self, reply: Reply) -> None:
        name, status, headers = self.site.name, reply.response.status_code, reply.response.headers
        error = reply.data if isinstance(reply.data, dict) else {}
        said = str(error.get("message") or error.get("error_description", ""))[:300]
        spent = headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in headers
        if status == 429 or (status == 403 and (spent or "rate limit" in said.lower())):
            raise RateLimitError(self.site, reply)
        if status == 401 or (status == 403 and "only signed in" in said.lower()):  # as a closed Gitea says
            problem = "rejected the token, which may have expired" if self._token else "needs a token"
            raise UnavailableError(f"{name} {problem}. {self.site.login_advice}", 401)
        if status >= 500 or status == 408:
            raise OverloadError(f"{name} is failing with HTTP {status}. Try again later.", status)
        if reply.data is None and status == 200 and "json" in headers.get("Content-Type", ""):
            raise OverloadError(f"{name} cut its reply short. Try again later.")
        if reply.data is None and status in (200, 404):  # a web page
            raise ForgeError(self.site.url_advice)
        if status >= 300:
            said = said or reply.response.reason
            raise ForgeError(f"{name} refused the request with HTTP {status}: {said}", status)


@contextmanager
def passing_over(*statuses: int) -> Iterator[None]:
    """End a block quietly if a request in it is refused with one of these statuses."""
    try:
        yield
    except ForgeError as error:
        if error.status not in statuses:
            raise


def _start_of(response: requests.Response, limit: int) -> bytearray:
    data = bytearray()
    for block in response.iter_content(1 << 16):
        data += block
        if len(data) >= limit:
            break
    return data


def has_api(site: Site) -> bool:
    """Say whether a site answers for its version in JSON, even if only to ask for a token."""
    with Transport(site, None, lambda *_: None) as transport:
        try:
            return "version" in transport.exchange("GET", "/version").data
        except UnavailableError as error:
            if not error.status:
                raise
            return error.status == 401
        except (ForgeError, TypeError) as error:
            return getattr(error, "status", 0) == 403


def check_token(site: Site, token: str) -> None:
    """Refuse a token that cannot be sent, or that others could read on its way."""
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"The token for {site.name} holds spaces or other characters that no token has.")
    if not (site.api_url.startswith("https:") or is_loopback(site.api_url)):
        raise InputError(f"The token would reach {site.name} unencrypted. Use an https:// API URL.")
