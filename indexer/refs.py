"""Parses the names of repositories, and references to their pull requests and issues."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from indexer.errors import InputError
from indexer.model import MAX_NUMBER, Address, Kind

_HOST = r"(?:[\w-][\w.-]{0,250}|\[[\da-f:]{2,45}\])(?::\d{1,5})?"
_OWNER = r"[\w-][\w.-]{0,99}"
_NAME = r"(?!\.\.?$)[\w.-]{1,100}"
_SHORT_NAME = re.compile(f"{_OWNER}/{_NAME}", re.ASCII)
_NESTED_NAME = re.compile(
    f"(?:{_OWNER}/){{2,20}}{_NAME}", re.ASCII
)  # which only a citation writes with no host
# Without a scheme, only a dot or a port tells a host from an owner.
_ADDRESS = re.compile(rf"(?:https?://|(?=[^/]*[.:]))({_HOST})/((?:{_OWNER}/){{1,20}}{_NAME})", re.ASCII)
_REMOTE = re.compile(
    r"(?:(?P<scheme>[\w+]+)://)?(?:[^/]*@)?(?P<host>[^/:]*)(?P<port>:\d+(?=/))?[:/](?P<path>.*)"
)
_DOMAIN = re.compile(r"(?:(?:alt)?ssh\.)?(.+\.[a-z]+)")

_PAGE = re.compile(r"(.+?)(?:/-)?/(pulls?|merge_requests|issues|work_items)/(\d{1,10})(?:[/?#].*)?", re.ASCII)
_NUMBERED = re.compile(r"(?:([^#!]*)([#!]))?(\d{1,10})", re.ASCII)
# On most forges `#12` may be either kind.
_KINDS: dict[str | None, Kind] = {
    "!": "pull",
    "pull": "pull",
    "pulls": "pull",
    "merge_requests": "pull",
    "issues": "issue",
    "work_items": "issue",
}

# Starting with a set of characters makes the scan quick. What stands before a number is read afterwards.
_CITED = re.compile(
    r"[#!/-](?:(?<=[#!])|(?<=/)(pulls?|merge_requests|issues|work_items)/|(?<=\b[gG][hH]-))([1-9]\d{0,8})\b"
)
_TICKET = re.compile(r"([A-Z](?<!\w.)[A-Z\d]{1,9})-(\d{1,9})\b")
# This starts a citation whose number can never be that of an issue.
NUMBERED_APART = re.compile(r"[\w./:-]*(?:!|/merge_requests/)")
_NAME_BACKWARDS = re.compile(r"(?:\d+:|[\w./-])*(?:(?<=//):s?ptth)?", re.ASCII)
_LONGEST_NAME = 300


class Ref(NamedTuple):
    """A ref names a pull request or an issue. A repository or a kind that was not written is None."""

    repo: Address | None
    kind: Kind | None
    number: int


def parse_repo(text: str) -> Address:
    """Read OWNER/NAME, HOST/PATH or the URL of a repository."""
    if address := _address(text):
        return address
    shown = "That" if "@" in text else repr(text[:250])  # it may hold a password
    raise InputError(
        f"{shown} is not a repository name. Write it as OWNER/NAME, like rails/rails, or as HOST/OWNER/NAME."
    )


def parse_owner(text: str) -> Address | None:
    """Read OWNER, HOST/OWNER or the URL of a user, organization or group. Anything else gives None."""
    inside = _address(f"{text.removesuffix('/')}/x")
    return inside and Address(inside.host, inside.path.removesuffix("/x"))


def parse_ref(text: str) -> Ref | None:
    """Read a page's URL, `OWNER/NAME#12`, `#12`, `!12` or `12`. Anything else gives None."""
    found = _PAGE.fullmatch(text) or _NUMBERED.fullmatch(text)
    if not found or not 0 < int(found[3]) <= MAX_NUMBER:
        return None
    repo = _address(found[1]) if found[1] else None
    return None if found[1] and not repo else Ref(repo, _KINDS.get(found[2]), int(found[3]))


def parse_remote(url: str) -> Address | None:
    """Read the URL of a git remote. A local path or an SSH alias gives a name with no host."""
    found = _REMOTE.fullmatch(url.lower().rstrip("/").removesuffix(".git"))
    if not found:
        return None
    if found["scheme"] in ("http", "https"):
        return _address(f"https://{found['host']}{found['port'] or ''}/{found['path']}")
    if domain := _DOMAIN.fullmatch(found["host"]):
        return _address(f"https://{domain[1]}/{found['path'].lstrip('/')}")
    return _address("/".join(found["path"].split("/")[-2:]))


def citations(text: str) -> Iterator[tuple[int, Ref]]:
    """Yield each reference in running text, with the position where it starts."""
    for found in _CITED.finditer(text):
        start, page, sign = found.start(), found[1], found[0][0]
        written = _name_before(text, start) if sign != "-" else ""
        repo = _address(written.removesuffix("/-")) if "/" in written else None
        if not (repo or page) and _NESTED_NAME.fullmatch(written):
            repo = Address(None, written.lower())
        if repo:
            yield start - len(written), Ref(repo, _KINDS.get(page or sign), int(found[2]))
        elif sign == "!" and text[start - 1 : start].strip() not in ("", "(", "["):
            continue  # as in "at last!2" and `x=!1`
        elif not (page or "//" in written or text[start - 1 : start] == "&"):  # not a web page or an entity
            yield start - 2 * (sign == "-"), Ref(None, _KINDS.get(sign), int(found[2]))


def tickets(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield the position, the project and the digits of each key of another tracker, such as SHOP-412."""
    return ((found.start(), found[1], found[2]) for found in _TICKET.finditer(text))


def url_path(name: str) -> str:
    """Write a repository's name as the two segments that it has in the service's URLs."""
    owner, _, last = str(parse_repo(name)).rpartition("/")
    return f"{owner.replace('/', '~')}/{last}"


def from_url_path(path: str) -> Address:
    return parse_repo(path.replace("~", "/"))


def host_name(netloc: str) -> str:
    """Return the one spelling of a host, with its port unless that is the usual one."""
    return netloc.lower().removeprefix("www.").removesuffix(":443")


def _name_before(text: str, end: int) -> str:
    if not end or text[end - 1] == " ":
        return ""
    found = _NAME_BACKWARDS.match(text[max(end - _LONGEST_NAME, 0) : end][::-1])
    return found[0][::-1] if found else ""


def _address(text: str) -> Address | None:
    if not text.isascii():  # lower() makes ASCII of a few other letters
        return None
    if _SHORT_NAME.fullmatch(text := text.lower()):
        return Address(None, text)
    found = _ADDRESS.fullmatch(text.removesuffix("/").removesuffix(".git"))
    return Address(host_name(found[1]), found[2]) if found else None
