"""Reads what titles and descriptions say outright about how two pull requests relate."""

import re
from typing import NamedTuple

from msgspec import structs

from indexer.analysis.analyzer import analyze
from indexer.analysis.fields import words
from indexer.analysis.parts import IDENTIFIER
from indexer.model import PullRequest

_MAX_READ = 20_000
_MAX_CITED = 20

_CITATION = re.compile(r"(?:[\w.-]/(?P<name>[\w.-]{1,100})(?:#|/pull/|/issues/)|(?<![\w&])#|\b[gG][hH]-)$")
_SHORT_CITATION = re.compile(r"(?<!\w)(?:#|[gG][hH]-)\d{1,10}\b")
_NUMBER = re.compile(r"[#/-]([1-9]\d{0,8})\b")
_BUILDS_ON = re.compile(
    r"\b(?:continu|replac|supersed|superced|follow(?:s|ing|.?up)|based on|builds? on|on top of|rebase|reopen"
    r"|resubmi|reviv|rework|takes? over|picks? up|alternative|back.?port|cherry|revert|depends on|split"
    r"|part of)[^\n]{0,40}$"
)
_CLOSES = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? {1,3}$")
_BACKPORT = re.compile(r"\bback.?port|cherry.?pick")
_BUMP = re.compile(
    r"\b(?:bump|update|upgrade)\w{0,3} (?:[^\s]{1,40} ){0,3}?(?P<name>[^\s]{1,100})"
    r"(?: (?:requirement|action|version|digest|docker tag|monorepo))?"
    r"(?: from [^\s]{1,40})? to (?:version )?[v^~>=]{0,2}(?P<version>\d[\w.+-]{0,40})"
    r"(?: in (?P<folder>/[^\s]{1,200}))?"
)
_FIGURE = re.compile(r"(?<![#\d.])\d{1,10}(?:\.\d{1,10}){0,5}")
_TAG = re.compile(r"\[[^\]]{0,40}\]|\(#\d{1,10}\)")


class Bump(NamedTuple):
    name: str
    version: str
    folder: str


def citations(pull: PullRequest, repo: str) -> dict[int, str]:
    """The numbers in this repository that it names, each as "builds on", "closes" or "mentions"."""
    text = f"{pull.title}\n{(pull.body or '')[:_MAX_READ]}"
    name = repo.partition("/")[2]  # a repository keeps it when its owner changes
    cited = dict.fromkeys(pull.closes or (), "closes")
    for found in _NUMBER.finditer(text):
        start = found.start(1)
        line = text[max(start - 120, 0) : start].rpartition("\n")[2].lower()
        last_word = line.rpartition(" ")[2]
        citation = (
            _CITATION.search(last_word) if last_word.endswith(("#", "gh-", "pull/", "issues/")) else None
        )
        if citation and citation["name"] in (None, name) and len(cited) < _MAX_CITED:
            lead = line.removesuffix(last_word)
            how = "builds on" if _BUILDS_ON.search(lead) else "closes" if _CLOSES.search(lead) else "mentions"
            if cited.get(int(found[1]), "mentions") == "mentions":
                cited[int(found[1])] = how
    return cited


def without_numbers(pull: PullRequest) -> PullRequest:
    """For a search in another repository, where #12 is something else."""
    title, body = (_SHORT_CITATION.sub("", text) for text in (pull.title, pull.body or ""))
    return structs.replace(pull, number=0, title=title, body=body, closes=None, head=None)


def reverts(pull: PullRequest, other: PullRequest) -> bool:
    title, theirs = pull.title.lower(), other.title.lower()
    return title.count("revert") > theirs.count("revert") and len(theirs) > 5 and theirs in title


def is_revert(pull: PullRequest) -> bool:
    return pull.title.lower().count("revert") % 2 == 1


def is_backport(pull: PullRequest) -> bool:
    return bool(_BACKPORT.search(pull.title.lower())) or "(cherry picked from commit" in (pull.body or "")


def bump(pull: PullRequest) -> Bump | None:
    """What a title such as "Bump left-pad from 1.1 to 1.2" raises, and to what."""
    found = _BUMP.search(pull.title[:300].lower())
    if not found:
        return None
    version = found["version"].rstrip(".").removesuffix(".0").removesuffix(".0")
    return Bump(found["name"].strip("`'\""), version, found["folder"] or "")


def differ_in_figures(a: PullRequest, b: PullRequest) -> bool:
    """Each title has a number that the other lacks, as with model-4 and model-5."""
    ours, theirs = (set(_FIGURE.findall(_TAG.sub("", pull.title))) for pull in (a, b))
    return bool(ours - theirs and theirs - ours)


def fill_one_pattern(a: PullRequest, b: PullRequest) -> bool:
    """The titles are the same but for a subject, which the other pull request never names."""
    ours, theirs = analyze(a.title), analyze(b.title)
    start = _common(ours, theirs)
    end = _common(ours[start:][::-1], theirs[start:][::-1])
    own, other = ours[start : len(ours) - end], theirs[start : len(theirs) - end]
    # Titles that differ only in their first word differ in a verb: "Fix", "Correct".
    if not (start and own and other and max(len(own), len(other)) <= min(start + end, 3)):
        return False
    return _never_names(b, own, other) and _never_names(a, other, own)


def _never_names(pull: PullRequest, subject: list[str], own_subject: list[str]) -> bool:
    def vocabulary(text: str) -> set[str]:
        return {term for name in IDENTIFIER.findall(text) for term in words(name)}

    telling = vocabulary(" ".join(subject)) - vocabulary(" ".join(own_subject))
    return bool(telling) and telling.isdisjoint(vocabulary(f"{pull.title} {(pull.body or '')[:2000]}"))


def _common(ours: list[str], theirs: list[str]) -> int:
    return next(
        (i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), min(len(ours), len(theirs))
    )
