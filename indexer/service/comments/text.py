"""What a comment says."""

import re
from collections.abc import Sequence

from indexer.markdown import literal
from indexer.model import Match

MARKER = "<!-- prdup -->"
MAX_MATCHES = 3

_MAX_REASONS = 3
_MAX_QUOTE = 200
# GitHub marks a pull request when a comment has these words and a number, perhaps even in a quoted title.
_KEYWORD = re.compile(r"(duplicate)\s+(of)", re.IGNORECASE)


def comment_text(matches: Sequence[Match]) -> str:
    """A bare number can only link into the same repository, whatever address its record holds."""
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
