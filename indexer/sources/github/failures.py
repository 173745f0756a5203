"""The ways in which a request to GitHub fails, and how to tell them from a reply."""

import time
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

from requests import Response

from indexer.errors import SourceError

_LONGEST_WAIT = 3700  # the limits are hourly


class GitHubError(SourceError):
    """`status` is the HTTP status, or 0 when there was no usable reply."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class UnreachableError(GitHubError):
    """No connection was made, so nothing was sent."""


class OverloadError(GitHubError):
    """A server error, a timeout or half a reply. Asking again, or for less, may work."""


class RateLimitError(GitHubError):
    def __init__(self, host: str, response: Response) -> None:
        self.seconds = _told_wait(response)
        when = f"in {self.seconds / 60:.0f} minutes" if self.seconds and self.seconds > 90 else "shortly"
        super().__init__(f"The rate limit of {host} is used up. Try again {when}.", response.status_code)


def check(host: str, response: Response, data: Any) -> None:
    """Raise what a reply means, if it is a failure."""
    status = response.status_code
    said = str(data.get("message", ""))[:300] if isinstance(data, dict) else ""
    if _is_rate_limit(response, said, graphql_errors(data)):
        raise RateLimitError(host, response)
    if status == 401:
        sent = "Authorization" in response.request.headers
        problem = "rejected the token, which may have expired" if sent else "needs a token"
        raise GitHubError(
            f"{host} {problem}. Set GITHUB_TOKEN to a valid one, or run `gh auth login`.", status
        )
    if status >= 500:
        raise OverloadError(f"{host} is failing with HTTP {status}. Try again later.", status)
    if status >= 300:
        raise GitHubError(f"{host} refused the request with HTTP {status}: {said or response.reason}", status)


def graphql_errors(data: Any) -> list[dict[str, Any]]:
    errors = data.get("errors") if isinstance(data, dict) else None
    return [error for error in errors if isinstance(error, dict)] if isinstance(errors, list) else []


def server_time(response: Response) -> datetime | None:
    try:
        return parsedate_to_datetime(response.headers.get("Date", "")).astimezone()
    except ValueError:
        return None


def _is_rate_limit(response: Response, said: str, errors: list[dict[str, Any]]) -> bool:
    if response.status_code == 403:
        spent = response.headers.get("X-RateLimit-Remaining") == "0"
        return spent or "Retry-After" in response.headers or "rate limit" in said.lower()
    # GraphQL answers 200, and spells the error's type in two ways.
    return response.status_code == 429 or any(
        str(error.get("type")).startswith("RATE_LIMIT") or "rate limit" in str(error.get("message")).lower()
        for error in errors
    )


def _told_wait(response: Response) -> float | None:
    after, reset = (response.headers.get(name, "") for name in ("Retry-After", "X-RateLimit-Reset"))
    if after.isdecimal():
        return min(float(after), _LONGEST_WAIT)
    if reset.isdecimal() and response.headers.get("X-RateLimit-Remaining") == "0":
        now = server_time(response)  # our own clock may be wrong
        return min(max(float(reset) - (now.timestamp() if now else time.time()), 0) + 1, _LONGEST_WAIT)
    return None
