"""The fields. A pull request is cut into parts, and a field says which terms each piece of a part gives."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from indexer.analysis.analyzer import token_terms
from indexer.analysis.diffs import changed_paths, file_changes
from indexer.model import PullRequest

# Raise it when any field would give other terms, so that stores rebuild what they derived.
REVISION = 1

_WORD_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_IDENTIFIER = re.compile(r"\w{1,100}")
_REFERENCE = re.compile(r"#(\d+)|.*/(?:issues|pull|merge_requests)/(\d{1,10})\b")


class Field(NamedTuple):
    name: str
    reads: Mapping[str, Callable[[str], Iterable[str]]]
    damped: bool = True  # counts are weighted as 1 + ln(count)


def text_parts(pull: PullRequest) -> dict[str, Sequence[str]]:
    return {"title": pull.title.split(), "body": (pull.body or "").split()}


def parts(pull: PullRequest) -> dict[str, Sequence[str]]:
    found = text_parts(pull)
    found["body_lines"] = (pull.body or "").splitlines()
    found["paths"] = pull.files or changed_paths(pull.diff or "")
    if pull.diff:
        changes = file_changes(pull.diff)
        found["added"] = added = [line for change in changes for line in change.added]
        found["removed"] = removed = [line for change in changes for line in change.removed]
        new, old = _IDENTIFIER.findall(" ".join(added)), _IDENTIFIER.findall(" ".join(removed))
        found["code"] = new + old
        found["net"] = list(set(new) ^ set(old))
        found["places"] = [f"{c.path}:{line // 10}" for c in changes for line, _ in c.hunks]
    return found


@lru_cache(maxsize=200_000)
def words(token: str) -> tuple[str, ...]:
    """An identifier, whole and cut at case changes and punctuation."""
    pieces = _WORD_PART.findall(token)
    return token_terms(token) + tuple(t for piece in pieces if len(pieces) > 1 for t in token_terms(piece))


def _grams(token: str) -> list[str]:
    padded = f" {token.lower()} "
    return [padded[i : i + 4] for i in range(len(padded) - 3)]


def _references(token: str) -> list[str]:
    found = _REFERENCE.match(token)
    return [found[1] or found[2]] if found else []


def _whole(piece: str) -> tuple[str, ...]:
    return (piece,) if piece else ()


# Pieces of these parts are cut into the analyzer's tokens before a field sees them.
TOKENIZED = frozenset({"title", "body"})

FIELDS = (
    Field("title", {"title": token_terms}, damped=False),
    Field("description", {"body": token_terms}, damped=False),
    Field("text", {"title": words, "body": words}),
    Field("everything", {"title": words, "body": words, "code": words, "paths": words}),
    Field("spelling", {"title": _grams}),
    Field("references", {"title": _references, "body": _references}),
    Field("sentences", {"body_lines": _whole}),
    Field("files", {"paths": _whole}),
    Field("added", {"added": _whole}),
    Field("removed", {"removed": _whole}),
    Field("net", {"net": _whole}),
    Field("location", {"places": _whole}),
)
FIELD = {field.name: position for position, field in enumerate(FIELDS)}
# The fields of the base method come first. Their cosines are always exact.
TEXT_FIELDS = ("title", "description")
