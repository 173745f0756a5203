"""Turns our records, GitHub's objects and the rows of a table into pull requests."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, Any, cast, get_args

import msgspec
from msgspec import Meta, structs

from indexer.errors import InputError
from indexer.model import MAX_BODY, MAX_NUMBER, MAX_TITLE, Number, PullRequest, State

MAX_DIFF = 8_000_000
MAX_ITEMS = 100_000
MAX_NAME = 4_096
DATES = ("created_at", "updated_at", "closed_at", "merged_at")

_MAX_VALUE = 80  # of a number or a date
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)(.*)", re.ASCII)
_NUMBER = re.compile(r"#?([1-9]\d{0,2}([\s,.'’])\d{3}(?:\2\d{3})*|\d+)(?:[.,]0+)?")
_SCIENTIFIC = re.compile(r"(\d)[.,](\d+)[Ee]\+(\d\d)")
_API_URL = re.compile(r"/repos/[^/]+/[^/]+/(?:pulls|issues)/\d+$")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

# Other names for our fields, without case or punctuation.
_KEYS = {name.replace("_", ""): name for name in PullRequest.__struct_fields__} | {
    "user": "author",
    "userlogin": "author",
    "authorlogin": "author",
    "isdraft": "draft",
    "baseref": "base",
    "baserefname": "base",
    "headref": "head",
    "headrefname": "head",
    "htmlurl": "url",
    "closingissuesreferences": "closes",
}

_Reader = Callable[[Any], object]
_Name = Annotated[str, Meta(max_length=MAX_NAME)]
_Names = Annotated[tuple[_Name, ...], Meta(max_length=MAX_ITEMS)]
_Numbers = Annotated[tuple[Number, ...], Meta(max_length=MAX_ITEMS)]


class _Exported(PullRequest, frozen=True, kw_only=True, forbid_unknown_fields=True, gc=False):
    """A record within the limits that has our keys only, so that no other shape is half read."""

    number: Number
    body: Annotated[str, Meta(max_length=MAX_BODY)] = cast(str, None)  # may be missing, but not null
    author: _Name | None = None
    base: _Name | None = None
    head: _Name | None = None
    url: _Name | None = None
    files: _Names | None = None
    diff: Annotated[str, Meta(max_length=MAX_DIFF)] | None = None
    closes: _Numbers | None = None
    commit: _Name | None = None
    commit_fingerprints: _Names | None = None
    generated_files: _Names | None = None
    inferred: _Names = ()
    duplicate_of: _Numbers = ()
    distinct_from: _Numbers = ()
    repo: str = ""


_decode = msgspec.json.Decoder(_Exported).decode


def from_export(line: str) -> PullRequest | None:
    """The fast way to read a line as `export` writes it. None leaves any other line to `from_json`."""
    try:
        values = structs.asdict(_decode(line))
        del values["repo"]
        return _settled(values)
    except (ValueError, OverflowError):
        return None


def from_json(obj: dict[str, Any], *, day_first: bool | None = None) -> PullRequest:
    """Read our record, a REST object, a webhook's payload, an item of `gh pr list --json` or a row."""
    if "title" not in obj and isinstance(obj.get("pull_request"), dict):
        obj = obj["pull_request"]
    readers: dict[str, _Reader] = {**_READERS, **dict.fromkeys(DATES, partial(_moment, day_first=day_first))}
    values: dict[str, Any] = {}
    # In the order of their keys, so that `html_url` comes before `url`.
    for key, name in sorted((key, name) for key in obj if (name := field_name(key))):
        if values.get(name) is not None:
            continue
        if obj[key] is None or (obj[key] == "" and name not in _TEXTS):
            if name == "body":
                values[name] = ""
            continue
        try:
            values[name] = readers[name](obj[key])
        except (ValueError, RecursionError) as error:
            raise InputError(f"field {_shown(key)} {error}.") from None
    for name in ("number", "title"):
        if name not in values:
            raise InputError(f"field {name!r} is missing.")
    if isinstance(issues := _inner(obj.get("closingIssuesReferences"), "nodes"), list):
        values["closes"] = _own_issues(values.get("closes", ()), issues, values.get("url"))
    return _settled(values)


def _own_issues(numbers: tuple[int, ...], issues: list[object], url: str | None) -> tuple[int, ...]:
    """Without the issues of other repositories, whose numbers would pass for ours."""
    if not url or "/pull/" not in url:
        return numbers
    home = url.rpartition("/pull/")[0].lower() + "/"
    links = [_inner(issue, "url") for issue in issues if issue is not None]
    foreign = [
        isinstance(link, str) and "://" in link and not link.lower().startswith(home) for link in links
    ]
    return tuple(number for number, other in zip(numbers, foreign, strict=False) if not other)


def field_name(key: str) -> str | None:
    """The field that a key or a column heading stands for."""
    return _KEYS.get(key) or _KEYS.get(re.sub(r"[\W_]", "", key[:_MAX_VALUE]).lower())


def _settled(values: dict[str, Any]) -> PullRequest:
    """The last step of both ways to read, for what GitHub writes under the same keys as ours."""
    get = values.get
    for name in DATES:
        if (moment := get(name)) and (moment.tzinfo is not UTC or moment.year == 1):
            values[name] = moment.astimezone(UTC) if moment.year > 1 else None  # year 1 is gh's "never"
    if get("merged_at") and get("state") != "open":
        values["state"] = "merged"
    if (author := get("author")) and author.startswith("app/"):
        values["author"] = author[4:] and f"{author[4:]}[bot]"
    if (url := get("url")) and "/repos/" in url and _API_URL.search(url):
        values["url"] = None
    return PullRequest(**values)


def _shown(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        return "an object" if isinstance(value, dict) else "a list"
    text = repr(value[:_MAX_VALUE] if isinstance(value, str) else value)
    return text if len(text) <= _MAX_VALUE else text[:_MAX_VALUE] + "..."


def _text(value: object, limit: int = MAX_NAME) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {_shown(value)}")
    if len(value) > limit:
        raise ValueError(f"has {len(value):,} characters, over the limit of {limit:,}")
    # JSON can spell half of a surrogate pair, which no store or terminal takes.
    return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _word(value: object) -> str:
    """A short value as text; nothing if it cannot be one."""
    text = str(value).strip() if isinstance(value, str | int | float | datetime) else ""
    return text if len(text) <= _MAX_VALUE else ""


def _inner(value: object, *keys: str) -> object:
    """GitHub wraps many values in an object."""
    return next((value[key] for key in keys if key in value), value) if isinstance(value, dict) else value


def read_number(value: object) -> int:
    """The number of a pull request or an issue, as JSON or a spreadsheet spells it."""
    text = _word(value)
    # Only with all its digits: a narrow column rounds 24344 to 2.43E+04.
    if (found := _SCIENTIFIC.fullmatch(text)) and len(found[2]) >= int(found[3]):
        value = float(text.replace(",", "."))
        text = str(value)
    if re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        raise ValueError(f"has {text!r}, which may be {text[:-4]} or {text[:-4]}000. Write digits only")
    if (found := _NUMBER.fullmatch(text)) and not (isinstance(value, float) and value % 1):
        number = int(re.sub(r"\D", "", found[1]))
        if 1 <= number <= MAX_NUMBER:
            return number
    raise ValueError(f"must be a whole number from 1 to {MAX_NUMBER:,}, not {_shown(value)}")


def _flag(value: object) -> bool:
    if (flag := _FLAGS.get(_word(value).lower().removesuffix(".0"))) is None:
        raise ValueError(f"must be true or false, not {_shown(value)}")
    return flag


def _state(value: object) -> str:
    if (state := _word(value).lower()) not in get_args(State):
        raise ValueError(f"must be open, closed or merged, not {_shown(value)}")
    return state


def _author(value: object) -> str:
    login = _text(_inner(value, "login"))
    is_bot = isinstance(value, dict) and (value.get("is_bot") or _inner(value, "type", "__typename") == "Bot")
    return f"{login.removeprefix('app/').removesuffix('[bot]')}[bot]" if is_bot and login else login


def _items(value: object, read: _Reader, keys: tuple[str, ...] = ()) -> tuple[object, ...]:
    value = _split(value) if isinstance(value, str) else _inner(value, "nodes")
    if not isinstance(value, list | tuple):
        raise ValueError(f"must be a list, not {_shown(value)}")
    if len(value) > MAX_ITEMS:
        raise ValueError(f"is over the limit of {MAX_ITEMS:,} items")
    return tuple(read(_inner(item, *keys)) for item in value if item is not None)


def _split(cell: str) -> object:
    """A list that was written into one cell."""
    if cell == "System.Object[]":
        raise ValueError("has 'System.Object[]' in place of its items. Join them with ';' before Export-Csv")
    if re.match(r"""\[\s*(?:["'{]|\]$|\d+\s*(?:,|\]$))""", cell):
        try:
            return json.loads(cell if '"' in cell else cell.replace("'", '"'))
        except (ValueError, RecursionError):
            raise ValueError(f"has {_shown(cell)}, which is not a list in JSON") from None
    separator = next((mark for mark in "\n;|" if mark in cell), ",")
    return [item.strip() or None for item in cell.split(separator, MAX_ITEMS)]


def day_comes_first(text: str) -> bool | None:
    """What a date such as 25/12/2024 proves about the order of day and month in its file."""
    found = _DAY_AND_MONTH.match(text.strip())
    if not found or (int(found[1]) > 12) == (int(found[3]) > 12):
        return None
    return int(found[1]) > 12


def _moment(value: object, day_first: bool | None) -> datetime:
    text = _word(value)
    if found := _DAY_AND_MONTH.match(text):
        text = _year_first(found, day_comes_first(text) if day_first is None else day_first)
    try:
        moment = _parse_date(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, ArithmeticError):
        raise ValueError(f"must be a date like 2024-01-31T09:30:00Z, not {_shown(value)}") from None


def _year_first(found: re.Match[str], day_first: bool | None) -> str:
    a, mark, b, year, time = found.groups()
    if len(year) == 2 and mark == "-":
        raise ValueError(f"has {found[0]!r}, where either end may be the year. Write it with four digits")
    year = year if len(year) == 4 else f"20{year}"
    by_month, by_day = f"{year}-{a:0>2}-{b:0>2}", f"{year}-{b:0>2}-{a:0>2}"
    if day_first is None and by_month != by_day and int(a) <= 12:
        raise ValueError(f"has {found[0]!r}, which may be {by_month} or {by_day}. Write dates year first")
    if day_first is not None and day_comes_first(found[0]) not in (None, day_first):
        raise ValueError(f"has {found[0]!r}, but other dates swap day and month. Write dates year first")
    return (by_day if day_first else by_month) + time


def _parse_date(text: str) -> datetime:
    # Excel's days, Unix seconds and milliseconds: each gives a recent date at one length only.
    if found := re.fullmatch(r"(?:/Date\()?([3-7]\d{4}|[1-3]\d{9}|[1-3]\d{12})(?:[.,](\d+))?(?:\)/)?", text):
        count = float(f"{found[1]}.{found[2] or 0}")
        if len(found[1]) == 5:
            return datetime(1899, 12, 30) + timedelta(seconds=round(count * 86_400))
        return datetime.fromtimestamp(count / 1000 if len(found[1]) == 13 else count, UTC)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse

    text = re.sub(r"(?:GMT|UTC)(?=[+-])", "", text)  # dateutil reads GMT+2 as two hours behind
    # It also guesses at a missing part and at the order. Reading with other guesses shows whether it did.
    moment = parse(text, default=datetime(1, 1, 1), tzinfos=_offset)
    if moment != parse(text, default=datetime(3, 3, 3), tzinfos=_offset, dayfirst=not text[:4].isdigit()):
        raise ValueError(text)
    return moment


def _offset(zone: str | None, seconds: int | None) -> int:
    if zone and seconds is None:  # CST and IST each name several zones
        raise ValueError(zone)
    return seconds or 0


_TEXTS: dict[str, _Reader] = {
    "title": partial(_text, limit=MAX_TITLE),
    "body": partial(_text, limit=MAX_BODY),
    "diff": partial(_text, limit=MAX_DIFF),
    "author": _author,
    "base": lambda value: _text(_inner(value, "ref")),
    "head": lambda value: _text(_inner(value, "ref")),
    "url": _text,
    "commit": _text,
}
_READERS: dict[str, _Reader] = {
    **_TEXTS,
    "number": read_number,
    "state": _state,
    "draft": _flag,
    "files": partial(_items, read=_text, keys=("path", "filename")),
    "closes": partial(_items, read=read_number, keys=("number",)),
    **dict.fromkeys(("commit_fingerprints", "generated_files", "inferred"), partial(_items, read=_text)),
    "duplicate_of": partial(_items, read=read_number),
    "distinct_from": partial(_items, read=read_number),
}
