"""Writes the forges' Markdown, in which what strangers wrote stays text and pings nobody."""

import re
from collections.abc import Sequence

from indexer.forges.conventions import sign_of
from indexer.interface import cite
from indexer.model import Heading, Item, Match

MARKER = "<!-- prdup -->"
MAX_MATCHES = 3

_OPENINGS = {  # for one match, and for several
    "pull": (
        "This may make the same change as an earlier pull request:",
        "This may make the same change as these earlier pull requests:",
    ),
    "issue": ("This may be the same as an earlier issue:", "This may be the same as these earlier issues:"),
}
_FOOTER = "<sub>An automatic suggestion from prdup. It may be wrong, and it closes nothing.{}</sub>"
_HOW_TO_REPLY = " A maintainer can reply \u201cnot a duplicate\u201d to dismiss it."
_MAX_REASONS = 3
_MAX_QUOTE = 200
# GitHub marks a pull request when a comment has these words and a number, perhaps even in a quoted title.
_KEYWORD = re.compile(r"(duplicate)\s+(of)", re.IGNORECASE)


def literal(text: str) -> str:
    """Put text in a code span, the one place where GitHub reads no markup, mention or reference."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def link(pull: Heading | Item) -> str:
    return f"[{sign_of(pull)}{pull.number}]({pull.url}) {literal(pull.title)}"


def comment_text(matches: Sequence[Match], pulls: Sequence[Match] = (), opening: str = "") -> str:
    """Word a comment on likely duplicates, and for an issue on the pull requests that address it.

    It cites bare numbers, which can only link into the same repository. `opening` replaces the first line.
    """
    parts = [MARKER]
    if matches:
        parts += [opening or _OPENINGS[matches[0].kind][len(matches) > 1], *map(_entry, matches)]
    if merged := [pull for pull in pulls if pull.state == "merged"]:
        parts += ["This may already be fixed by:", *(_entry(pull, pull.author) for pull in merged)]
    if others := [pull for pull in pulls if pull.state != "merged"]:
        parts += ["Somebody may already be working on this:", *(_entry(pull, pull.author) for pull in others)]
    return "\n\n".join([*parts, _FOOTER.format(_HOW_TO_REPLY if matches else "")])


def _entry(match: Match, author: str | None = None) -> str:
    """Cite a match outside any list, because in one GitHub adds its title and state a second time."""
    facts = (match.state or "state unknown") + (f", by {_quoted(author)}" if author else "")
    reasons = ", ".join(map(_quoted, match.reasons[:_MAX_REASONS]))
    return f"{cite(match)} ({facts}): {_quoted(match.title)}" + (f"\n- {reasons}" if reasons else "")


def _quoted(text: str) -> str:
    return _KEYWORD.sub(r"\1-\2", literal(text if len(text) <= _MAX_QUOTE else f"{text[:_MAX_QUOTE]}…"))
