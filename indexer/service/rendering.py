"""Renders the templates. Jinja escapes every value."""

import hmac
import re
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from indexer.plurals import counted

FOLDER = Path(__file__).parent

_UNITS = (("year", 365 * 86_400), ("month", 30 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60))
# Control characters, and the marks that make text read in another order than it is stored.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def page(request: Request, template: str, code: int = 200, /, **values: object) -> HTMLResponse:
    grant = getattr(request.state, "grant", None)
    values |= {"grant": grant, "csrf": form_key(request) if grant else "", "code": code}
    return HTMLResponse(_ACTIVE.sub("", _templates.get_template(template).render(values)), code)


def form_key(request: Request) -> str:
    """Proves that a form came from a page of this session."""
    return hmac.new(request.state.secret.encode(), b"form", "sha256").hexdigest()


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _UNITS:
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"ago": _ago, "counted": counted}
