"""Writes what strangers wrote into GitHub's Markdown so that it stays text and pings nobody."""

import re

from indexer.model import Heading


def literal(text: str) -> str:
    """A code span on one line: the one place where GitHub reads no markup, mention or reference."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def link(pull: Heading) -> str:
    return f"[#{pull.number}]({pull.url}) {literal(pull.title)}"
