"""Reads a unified diff into the changes that tell one pull request from another."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from indexer.analysis.paths import HEADER_LINES, is_generated, is_generated_header

# A sweeping change is recognised by a sample; reading all of it would drown its other fields.
MAX_FILES = 100
MAX_LINES_PER_FILE = 200
MAX_LINES = 800
MAX_LINE_LENGTH = 300

_HEADER_LENGTH = 1500
_AT_THE_TOP = ("\n@@ -0,", "\n@@ -1,", "\n@@ -1 ")
_FILE_HEADER = re.compile(r"\n--- ([^\n]*)\n\+\+\+ ([^\n]*)(?=\n@@ )")
_HUNK = re.compile(r"\n@@ -(\d{1,9})[^@\n]*@@ ?([^\n]*)")
_ADDED = re.compile(r"\n\+[ \t]*([^\n]*)")
_REMOVED = re.compile(r"\n-[ \t]*([^\n]*)")


class FileChange(NamedTuple):
    path: str
    hunks: list[tuple[int, str]]  # the first old line, and the enclosing function
    added: list[str]
    removed: list[str]


def file_changes(diff: str, generated: Collection[str] = ()) -> list[FileChange]:
    """Return the changes to hand-written files, or to generated ones when there is nothing else."""
    sections = list(_sections(diff))
    by_hand = [
        (path, text)
        for path, text in sections
        if not (path in generated or is_generated(path) or _has_generated_header(text))
    ]
    sections = (by_hand or sections)[:MAX_FILES]
    most = min(MAX_LINES_PER_FILE, MAX_LINES // max(len(sections), 1))
    return [
        FileChange(
            path,
            [(int(line), function.strip()) for line, function in _HUNK.findall(text)[:most]],
            _trimmed(_ADDED.findall(text)[:most]),
            _trimmed(_REMOVED.findall(text)[:most]),
        )
        for path, text in sections
    ]


def changed_paths(diff: str) -> list[str]:
    return [path for path, _ in _sections(diff)]


def _sections(diff: str) -> Iterator[tuple[str, str]]:
    _, *rest = _FILE_HEADER.split("\n" + diff)
    for old, new, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        yield _path(old if new.startswith("/dev/null") else new), text


def _has_generated_header(text: str) -> bool:
    """A diff shows a file's header when its first hunk starts at the top."""
    if "generated" not in text[:_HEADER_LENGTH].lower() or not text.startswith(_AT_THE_TOP):
        return False
    lines = text[1:_HEADER_LENGTH].partition("\n@@")[0].split("\n")[1 : HEADER_LINES + 1]
    return any(is_generated_header(line[1:]) for line in lines)


def _path(header: str) -> str:
    path = header.partition("\t")[0].strip().strip('"')
    return path[2:] if path.startswith(("a/", "b/")) else path


def _trimmed(lines: list[str]) -> list[str]:
    return [line[:MAX_LINE_LENGTH].rstrip() for line in lines]
