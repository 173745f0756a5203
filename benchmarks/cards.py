"""Draws a pair of pull requests or issues as a card for a labeller. A card shows no score and no verdict."""

import re
from collections.abc import Iterable
from itertools import groupby

from indexer import Issue, PullRequest
from indexer.analysis.diffs import file_changes, split_files
from indexer.analysis.reports import report_parts, without_environment

_TEXT = 420
_LINE = 110
_DIFF = 1100
_FILES = 5
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)|^\s*[-*] \[[ xX]\].*?$", re.DOTALL | re.MULTILINE)
_CITED = re.compile(r"(?:\S+ ){0,6}\S*(?:#|issues/|pull/)(\d{2,6})\b")
_FORM = re.compile(r"^#{2,6} .*|^\*\*.*\*\*:?$|^[-*] \[[ xX]\].*|```\w*|https?://\S*/")
_MESSAGE = re.compile(r"rror|panick|ssert")
_SUPPORTING = re.compile(r"test|spec|changelog", re.IGNORECASE)

Edit = tuple[str, str]  # a path, and a line with its sign


def card(name: str, earlier: PullRequest, later: PullRequest) -> str:
    """Each side's facts and text, then the changed lines that both have and those that only one has."""
    lines = [f"=== {name}", *_side("A", earlier, later), *_side("B", later, earlier)]
    first, second = _edits(earlier), _edits(later)
    shared_files = set(earlier.files or ()) & set(later.files or ())
    parts = {
        "In both": [edit for edit in first if edit in second],
        "Only A": [edit for edit in first if edit not in second],
        "Only B": [edit for edit in second if edit not in first],
    }
    for heading, edits in parts.items():
        if edits:
            edits.sort(key=lambda edit: (bool(_SUPPORTING.search(edit[0])), edit[0] not in shared_files))
            room = _DIFF // sum(map(bool, parts.values()))
            lines += [f"{heading} ({len(edits)} lines):", *_sample(edits, first | second, room)]
    return "\n".join(lines)


def issue_card(name: str, earlier: Issue, later: Issue) -> str:
    """Each side's dates, title, first words and an error. Nothing after the later's opening is shown."""
    ended = earlier.closed_at and earlier.closed_at < later.created_at
    notes = (
        f", closed {earlier.closed_at:%F}" if ended else "",
        ", same author" * (later.author == earlier.author),
    )
    lines = [f"=== {name}"]
    for letter, issue, note in zip("AB", (earlier, later), notes, strict=True):
        lines += [f"{letter} {issue.created_at:%F}{note}: {issue.title[:200]}", f"  {_prose(issue)[:_TEXT]}"]
        unseen = (line for line in report_parts(issue)["errors"] if line[:_LINE] not in "".join(lines[-2:]))
        lines += [f"  ! {line[-_LINE:]}" for line in unseen if _MESSAGE.search(line)][:1]
    return "\n".join(lines)


def fix_card(name: str, issue: Issue, pull: PullRequest, room: int = 230) -> str:
    """Each side's title and first words, and the days from the issue's opening until each began and ended."""
    lines = [f"=== {name}"]
    for letter, item in (("I", issue), ("P", pull)):
        moments = filter(None, (item.created_at, item.closed_at))
        days = " ".join(f"{(moment - issue.created_at).total_seconds() / 86_400:+.1f}" for moment in moments)
        text = _prose(item)
        cited = [found[0] for found in re.finditer(rf".{{0,70}}\b{issue.number}\b", text[room:])]
        lines.append(
            f"{letter} {days} {item.state}: {item.title[:120]} | {' ... '.join([text[:_TEXT], *cited[:1]])}"
        )
    return "\n".join(lines)


def _prose(item: Issue | PullRequest) -> str:
    return " ".join(" ".join(_FORM.sub("", line) for line in without_environment(item.body or "")).split())


def _side(letter: str, pull: PullRequest, other: PullRequest) -> list[str]:
    ended = pull.merged_at or pull.closed_at
    facts = [
        f"{letter} #{pull.number} by {pull.author}",
        pull.created_at and f"opened {pull.created_at:%Y-%m-%d %H:%M}",
        f"{pull.state or 'state unknown'}" + (f" {ended:%Y-%m-%d %H:%M}" if ended else ""),
        pull.base and f"into {pull.base}",
    ]
    body = " ".join(_COMMENT.sub("", pull.body or "").split())
    cited = [found for found in _CITED.finditer(body[:20_000]) if found.end() > _TEXT]
    cited.sort(key=lambda found: (found[1] != str(other.number), found[1] not in (other.body or "")))
    text = " ... ".join([body[:_TEXT], *(found[0][-_LINE:] for found in cited[:2])])
    files = pull.files or ()
    names = ", ".join(map(_short, files[:_FILES]))
    lines = [", ".join(filter(None, facts)), f"  TITLE {pull.title[:200]}", text and f"  {text}"]
    return [*filter(None, lines), *([f"  {len(files)} files: {names}"] if files else [])]


def _edits(pull: PullRequest) -> dict[Edit, int]:
    """Each changed line that holds a word, with the first line number of its file's hunks."""
    return {
        (change.path, sign + line): change.hunks[0][0]
        for change in file_changes(split_files(pull.diff or ""))
        for sign, lines in (("-", change.removed), ("+", change.added))
        for line in lines
        if re.search(r"\w", line) and change.hunks
    }


def _sample(edits: list[Edit], places: dict[Edit, int], room: int) -> Iterable[str]:
    files = [list(some) for _, some in groupby(edits, key=lambda edit: edit[0])]
    for some in files[:2]:
        yield f" {_short(some[0][0])} @{places[some[0]]}"
        for sign in "-+":
            lines = [line[:_LINE] for _, line in some if line[0] == sign]
            left = room // min(len(files), 2) // len({line[0] for _, line in some})
            while lines and left > 0:
                left -= len(lines[0])
                yield f"  {lines.pop(0)}"


def _short(path: str) -> str:
    return "/".join(path.split("/")[-3:])[-60:]
