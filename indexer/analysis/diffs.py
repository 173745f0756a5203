"""Reads a unified diff into the changes that tell one pull request from another."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# A sweeping change is recognised by a sample; reading all of it would drown its other fields.
MAX_FILES = 100
MAX_LINES_PER_FILE = 200
MAX_LINES = 800
MAX_LINE_LENGTH = 300

_GENERATED = re.compile(
    r"(?:^|/)(?:vendor|node_modules|third_party|dist|generated|__snapshots__|snapshots)/"
    r"|(?:[.-]lock(?:\.json|\.yaml|file|b)?|go\.sum|shrinkwrap\.json|\.min\.js|\.min\.css|\.map|\.snap|\.svg"
    r"|\.pb\.\w{1,3}|_pb2\.py|[._]generated\.\w{1,4})$"
)
_FILE_HEADER = re.compile(r"\n--- ([^\n]*)\n\+\+\+ ([^\n]*)(?=\n@@ )")
_HUNK = re.compile(r"\n@@ -(\d{1,9})[^@\n]*@@ ?([^\n]*)")
_ADDED = re.compile(r"\n\+[ \t]*([^\n]*)")
_REMOVED = re.compile(r"\n-[ \t]*([^\n]*)")


class FileChange(NamedTuple):
    path: str
    hunks: list[tuple[int, str]]  # the first old line, and the enclosing function
    added: list[str]
    removed: list[str]


@lru_cache(maxsize=100_000)
def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path))


def file_changes(diff: str) -> list[FileChange]:
    """The changes to hand-written files, or to generated ones when there is nothing else."""
    sections = list(_sections(diff))
    sections = ([section for section in sections if not is_generated(section[0])] or sections)[:MAX_FILES]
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


def _path(header: str) -> str:
    path = header.partition("\t")[0].strip().strip('"')
    return path[2:] if path.startswith(("a/", "b/")) else path


def _trimmed(lines: list[str]) -> list[str]:
    return [line[:MAX_LINE_LENGTH].rstrip() for line in lines]
