"""Renders templates, and reads the forms that they send back."""

import hmac
import re
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from litestar import MediaType, Response
from litestar.di import NamedDependency
from litestar.exceptions import PermissionDeniedException
from litestar.params import SkipValidation
from litestar.response import Redirect

from indexer.access import SESSION_LIFE
from indexer.errors import InputError
from indexer.interface import NOUNS, cite, counted, counted_open, is_close, link_word, work_on, worth_listing
from indexer.refs import url_path
from indexer.server.guards import HttpRequest

_UNITS = (("year", 365 * 86_400), ("month", 30 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60))
# Control characters, and the marks that make text read in another order than it is stored.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

Page = Response[Any]
Form = NamedDependency[SkipValidation[dict[str, str]]]


def page(request: HttpRequest, template: str, code: int = 200, /, **values: object) -> Page:
    grant = request.state.get("grant")
    values |= {"grant": grant, "csrf": session_key(request) if grant else "", "code": code}
    html = _UNSAFE.sub("", _templates.get_template(template).render(values))
    return Response(html, status_code=code, media_type=MediaType.HTML)


def address(repo: str, *path: object, **query: object) -> str:
    """Return the address of one of a repository's pages. Empty parameters are left out."""
    given = urlencode({name: value for name, value in query.items() if value})
    return "/".join(map(str, ("/repos", url_path(repo), *path))) + (given and f"?{given}")


def redirect(path: str) -> Page:
    return Redirect(path, status_code=303)


def with_cookie(request: HttpRequest, response: Page, name: str, value: str) -> Page:
    # Origin tells of HTTPS that ends at a proxy.
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    age = int(SESSION_LIFE.total_seconds())
    response.set_cookie(name, value, max_age=age, httponly=True, samesite="lax", secure=secure)
    return response


async def read_form(request: HttpRequest) -> dict[str, str]:
    """Read a form, in which a missing field is empty. Once signed in, it must hold the session's key."""
    # Litestar's parser would keep the last thousand bodies, with their tokens, in a cache.
    body = await request.body()
    try:
        fields = defaultdict(str, parse_qsl(body.decode(errors="replace"), max_num_fields=10))
    except ValueError:
        raise InputError("The form has too many fields.") from None
    given = fields["csrf"].encode()
    if "grant" in request.state and not hmac.compare_digest(given, session_key(request).encode()):
        raise PermissionDeniedException("This form is from another session. Reload the page and try again.")
    return fields


def session_key(request: HttpRequest) -> str:
    return hmac.new(request.state.secret.encode(), b"form", "sha256").hexdigest()


def without_commands(message: str) -> str:
    """Drop the sentences that advise a command, which somebody at a browser cannot run."""
    return " ".join(part for part in re.split(r"(?<=\.) ", message) if "`prdup " not in part)


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _UNITS:
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("indexer.server"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["address"] = address
_templates.filters |= {"ago": _ago, "noun": NOUNS.get, "grouped": "{:,}".format}
_templates.filters |= {
    one.__name__: one
    for one in (cite, counted, counted_open, is_close, link_word, without_commands, work_on, worth_listing)
}
