"""Reads what titles and descriptions say outright about how two pull requests relate."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import structs

from indexer import refs
from indexer.forges.conventions import conventions
from indexer.model import PullRequest, Record, Repository

Citation = Literal["replaces", "builds on", "backports", "reverts", "closes", "mentions"]

_MAX_READ = 20_000
_MAX_CITED = 20

_SHORT_CITATION = re.compile(r"(?<!\w)(?:[#!]|[gG][hH]-)\d{1,10}\b")
_UP_TO_THE_NUMBER = r"[^\n.]{0,40}$"
_LEADS: dict[Citation, re.Pattern[str]] = {
    "closes": re.compile(
        r"\b(?:close[sd]?|fix(?:e[sd]|ing)?|resolve[sd]?)(?: (?:for|issue|tickets?))?[ :|]{1,9}$"
    ),
    "backports": re.compile(rf"\b(?:back.?port|cherry){_UP_TO_THE_NUMBER}"),
    "reverts": re.compile(rf"\b(?:revert|undo){_UP_TO_THE_NUMBER}"),
    "replaces": re.compile(
        r"\b(?:continu(?:es|ing|ation)|replace(?:s|ment)|super[sc]ed(?:es?|ing)|rebased?|re-?open|resubmi|reviv"
        r"|t(?:akes?|aking|ook) over|pick(?:s|ed|ing) up)\w{0,6}:?(?: (?:of|for|from|version of|the|pr))* ?$"
    ),
    "builds on": re.compile(
        r"\b(?:follow(?:s|ing|.?up)|based on|builds? on|on top of|depends on|split|part of)"
        + _UP_TO_THE_NUMBER
    ),
}
_BACKPORT = re.compile(r"\bback.?port|cherry.?pick")
_VERSION = r"[v^~>=]{0,2}(?P<version>\d[\w.+-]{0,40})"
_BUMPS = [
    re.compile(
        r"\b(?:bump|update|upgrade)\w{0,3} (?:[^\s]{1,40} ){0,3}?(?P<name>[^\s]{1,100})"
        r"(?: (?:requirement|action|version|digest|docker tag|monorepo))?"
        rf"(?: from [^\s]{{1,40}} to | to (?=[v^~>=]|\d+\.\w))(?:version )?{_VERSION}"
        r"(?![\w.+-]| (?!in |for |to |and )[a-z])"  # a number with a unit is a setting
    ),
    # Registries put the package first: "name: 1.0 -> 1.1", "name: Update to version 1.1", "name 1.1".
    re.compile(
        r"^(?P<name>[^\s:]{1,100}):? (?:[^\s]{1,40} (?:->|→) |(?:bump|update|upgrade) to (?:version )?)?"
        rf"(?=v?\d+\.\d){_VERSION}$"
    ),
]
_FIGURE = re.compile(r"(?<![#!\d.])\d{1,10}(?:\.\d{1,10}){0,5}")
_TAG = re.compile(r"\([#!]\d{1,10}\)")
# These two hold terms and not words, since stemming here would make every process load nltk.
_OPPOSITES = [
    (frozenset(one.split()), frozenset(other.split()))
    for one, other in (
        ("enabl activ allow permit accept", "disabl deactiv disallow forbid deni reject block ban"),
        ("add new introduc restor includ", "remov delet drop exclud deprec"),
        ("increas rais grow upgrad bump extend", "decreas lower reduc shrink downgrad shorten"),
        ("show expos pin lock requir", "hide unpin unlock option"),
    )
]
# What sort of work a title announces. Duplicates are of one sort, and some sorts come in series.
SORTS = {
    sort: frozenset(words.split())
    for sort, words in {
        "fix": "fix bug bugfix crash error panic fail broken prevent avoid handl regress incorrect wrong",
        "feature": "add feat featur support allow implement introduc new option",
        "tests": "test qa fuzz spec coverag bench benchmark",
        "docs": "doc document readm guid comment",
        "typo": "typo spell grammar word",
        "upkeep": "refactor cleanup clean renam move replac remov unus simplifi chore style lint",
        "update": "updat bump upgrad sync releas merg",
        "sequel": "remain followup follow part addit leftov anoth reland reappli",
    }.items()
}


class Bump(NamedTuple):
    name: str
    version: str


class Citations(NamedTuple):
    """These are the numbers that an item cites in its repository, and the issues anywhere that it closes."""

    numbers: dict[int, Citation]  # that may be of its own kind
    closes: set[str]  # such as "#12", "tracker#12" and "SHOP-12"
    issues: dict[int, Citation]  # that may be issues: the same, unless the two kinds are numbered apart


def citations(pull: PullRequest, repo: Repository) -> Citations:
    """Read each citation, and the words before it that say what it means."""
    text = f"{pull.title}\n{(pull.body or '')[:_MAX_READ]}"
    issues: dict[int, Citation] = dict.fromkeys(pull.closes or (), "closes")
    closes, names = {f"#{number}" for number in issues}, conventions(repo)
    own = {names.pull_sign: {}, "#": issues}
    for start, place, number in sorted(_cited(text, repo.path, names.pull_sign)):
        if sum(map(len, own.values())) + len(closes) >= 2 * _MAX_CITED:
            break
        lead = "".join(text[max(start - 120, 0) : start].rpartition("\n")[2].rpartition(" ")[:2]).lower()
        how: Citation = next((how for how, words in _LEADS.items() if words.search(lead)), "mentions")
        if how == "closes" and place[-1] in "#-":
            closes.add(f"{place}{number}")
        if place in own and own[place].get(number, "mentions") == "mentions":
            own[place][number] = how
    return Citations(own[names.pull_sign] if pull.kind == "pull" else issues, closes, issues)


def _cited(text: str, repo: str, pull_sign: str) -> Iterator[tuple[int, str, int]]:
    """Yield where each citation starts, its place, such as "#", "tracker#" or "SHOP-", and its number."""
    name = repo.rpartition("/")[2]  # a repository keeps it when its owner changes
    for start, ref in refs.citations(text):
        sign = pull_sign if ref.kind == "pull" else "#"
        if ref.repo and ref.repo.last_name != name:
            yield start, f"{ref.repo.last_name}{sign}", ref.number
        elif ref.repo or not text[start - 1 : start].isalnum():  # `tracker#7` may be anywhere
            yield start, sign, ref.number
    for start, project, digits in refs.tickets(text):
        if project != "GH":
            yield start, f"{project}-", int(digits)


def without_numbers(pull: Record) -> Record:
    """Prepare it for a search in another repository, where #12 is something else."""
    title, body = (_SHORT_CITATION.sub("", text) for text in (pull.title, pull.body or ""))
    return structs.replace(pull, number=0, title=title, body=body, closes=None, head=None)


def is_revert(pull: PullRequest) -> bool:
    return pull.title.lower().count("revert") % 2 == 1


def is_backport(pull: PullRequest) -> bool:
    return bool(_BACKPORT.search(pull.title.lower())) or "(cherry picked from commit" in (pull.body or "")


def bump(title: str) -> Bump | None:
    """Return what a title such as "Bump left-pad from 1.1 to 1.2" raises, and to what."""
    for pattern in _BUMPS:
        if found := pattern.search(title[:300].lower()):
            return Bump(found["name"].strip("`'\""), _without_zeros(found["version"].rstrip(".")))
    return None


def figures(title: str) -> list[str]:
    """Return the numbers and versions in a title, other than citations."""
    return [_without_zeros(figure) for figure in _FIGURE.findall(_TAG.sub("", title))]


def are_opposite(ours: set[str], theirs: set[str]) -> bool:
    """Say whether only one set of terms holds a word such as "enable", and only the other its opposite."""
    a, b = ours - theirs, theirs - ours
    return any((a & one and b & other) or (a & other and b & one) for one, other in _OPPOSITES)


def _without_zeros(version: str) -> str:
    return version.removesuffix(".0").removesuffix(".0")
