"""The fields. Each names the parts of a pull request that it reads, and the terms that a piece gives."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from indexer.analysis.analyzer import token_terms
from indexer.analysis.caching import text_cache
from indexer.analysis.parts import IDENTIFIER
from indexer.analysis.reports import error_terms

# Raise it when any field would give other terms, so that stores rebuild what they derived.
REVISION = 6

_WORD_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_A-Za-z]+")
_UNSPLIT = re.compile(r"[A-Z]?[a-z]{1,99}+$|https?://|[0-9a-f]{7,}$|#")

Read = Callable[[str], Iterable[str]]  # from a piece to its terms


class Field(NamedTuple):
    name: str
    reads: Mapping[str, Read | None]  # None: each piece is a term as it stands
    damped: bool = True  # a count is weighted as 1 + ln(count)


@text_cache(200_000)
def words(token: str) -> tuple[str, ...]:
    """Return the terms of a token, of the identifiers in it, and of the words in those."""
    terms = token_terms(token)
    if _UNSPLIT.match(token):
        return terms
    if (names := IDENTIFIER.findall(token)) != [token]:
        return sum(map(words, names), terms)
    pieces = _WORD_PART.findall(token)
    return sum(map(token_terms, pieces), terms) if len(pieces) > 1 else terms


def _path_words(path: str) -> tuple[str, ...]:
    return sum(map(words, IDENTIFIER.findall(path)), ())


def _grams(token: str) -> list[str]:
    """Return a token's runs of four characters, which survive typos and word forms."""
    padded = f" {token.lower()[:40]} " if token_terms(token) else ""
    return [padded[start : start + 4] for start in range(len(padded) - 3)]


def _twice(read: Read) -> Read:
    return lambda token: [*read(token)] * 2


# The analyzer cuts the pieces of these parts into tokens before a field sees them.
TOKENIZED = frozenset({"title", "body", "opening", "prose", "summary"})
_CHANGED_WORDS = dict.fromkeys(("source_words", "other_words"), words)

# Only a query has the parts "opening" and "prose": see `ranking.query`.
FIELDS = (
    Field("title", {"title": token_terms}, damped=False),
    Field("description", {"body": token_terms}, damped=False),
    Field("words", {"title": _twice(words), "body": words, "paths": _path_words, **_CHANGED_WORDS}),
    Field("spelling", {"title": _twice(_grams), "opening": _grams}),
    Field("references", {"references": None}),
    Field("files", {"paths": None, "source_paths": None}),
    Field("code", {"source_words": words}),
    Field("net_change", {"net_words": words, "prose": words}),
    Field("added", {"added": None}),
    Field("removed", {"removed": None}),
    Field("location", {"places": None, "functions": None}),
    # These say nothing of what the change is.
    Field("period", {"period": None}),
    Field("author", {"author": None}),
    Field("base", {"base": None}),
    Field("sentences", {"sentences": None}),
    Field("sole_file", {"sole_path": None}),
    # Only an issue has these.
    Field("errors", {"errors": error_terms}),
    Field("summary", {"summary": _grams}),
    Field("phrases", {"phrases": None}),
)
FIELD = {field.name: position for position, field in enumerate(FIELDS)}
# The fields of the base method come first. Their cosines are always exact.
TEXT_FIELDS = ("title", "description")
CONTENT_FIELDS = tuple(FIELD)[: FIELD["period"]]
REPORT_FIELDS = tuple(FIELD)[FIELD["errors"] :]
