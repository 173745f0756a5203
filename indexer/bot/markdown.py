"""Writes GitHub's Markdown, in which what strangers wrote stays text and pings nobody."""

import re
from collections.abc import Sequence

from indexer.model import Heading, Match

MARKER = "<!-- prdup -->"
MAX_MATCHES = 3

_MAX_REASONS = 3
_MAX_QUOTE = 200
# GitHub marks a pull request when a comment has these words and a number, perhaps even in a quoted title.
_KEYWORD = re.compile(r"(duplicate)\s+(of)", re.IGNORECASE)


def literal(text: str) -> str:
    """Put text in a code span, the one place where GitHub reads no markup, mention or reference."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def link(pull: Heading) -> str:
    return f"[#{pull.number}]({pull.url}) {literal(pull.title)}"


def comment_text(matches: Sequence[Match]) -> str:
    """Word a comment. It cites bare numbers, which can only link into the same repository."""
    earlier = "an earlier pull request" if len(matches) == 1 else "these earlier pull requests"
    lines = [MARKER, f"This may make the same change as {earlier}:", ""]
    for match in matches:
        lines.append(f"- #{match.number} ({match.state or 'open'}): {_quoted(match.title)}")
        if match.reasons:
            lines.append(f"  - {', '.join(map(_quoted, match.reasons[:_MAX_REASONS]))}")
    lines += ["", "<sub>An automatic suggestion from prdup. It may be wrong, and it closes nothing.</sub>"]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return _KEYWORD.sub(r"\1-\2", literal(text if len(text) <= _MAX_QUOTE else f"{text[:_MAX_QUOTE]}…"))
