"""Reads unified diffs, with or without `diff --git` lines, and cuts them to the size that a record keeps."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import IO, NamedTuple

from indexer.analysis.paths import HEADER_LINES, is_generated, is_generated_header
from indexer.model import MAX_NAME

# A record keeps this much of a diff.
MAX_KEPT_FILES = 256
MAX_KEPT_BYTES = 128 * 1024
MAX_KEPT_FILE_BYTES = 16 * 1024
# The fields read this much. All of a sweeping change would drown its other fields.
MAX_FILES = 100
MAX_LINES_PER_FILE = 200
MAX_LINES = 800
MAX_LINE_LENGTH = 300

FILE_START = b"\ndiff --git "
LINE_KINDS = {"+": "added", "-": "removed", " ": "context"}

_BLOCK = 1024 * 1024
_HEADER_LENGTH = 1500
_AT_THE_TOP = ("\n@@ -0,", "\n@@ -1,", "\n@@ -1 ")
_FILE_HEADER = re.compile(r"\n--- ([^\n]*)\n\+\+\+ ([^\n]*)(?=\n@@ )")
_HUNK = re.compile(r"\n@@ -(\d{1,9})[^@\n]*@@ ?([^\n]*)")
_HUNK_HEADER = re.compile(r"\n(@@ -\d[^\n]*)")
_ANY_HUNK = re.compile(r"^([ \t>]*|\x1b\[[\d;]*m)@@ -\d", re.MULTILINE)
_RANGES = re.compile(r"@@ -(\d{1,9})(,\d+)? \+(\d{1,9})(,\d+)? @@(.*)")
_INDEX_LINE = re.compile(rb"\nindex [^\n]*")
_ADDED = re.compile(rf"\n\+[ \t]*(.{{0,{MAX_LINE_LENGTH}}})")
_CONTEXT = re.compile(r"\n (.*\w.*)")
_REMOVED = re.compile(rf"\n-[ \t]*(.{{0,{MAX_LINE_LENGTH}}})")


class Hunk(NamedTuple):
    """Holds an `@@` line and the lines under it, each of which starts with a key of LINE_KINDS."""

    header: str
    lines: list[str]


class FileChange(NamedTuple):
    """Holds the sample of one file's changes that the fields read."""

    path: str
    hunks: list[tuple[int, str]]  # the first old line, and the enclosing function
    added: list[str]
    removed: list[str]


def file_changes(sections: list[tuple[str, str]], generated: Collection[str] = ()) -> list[FileChange]:
    """Return the changes to the hand-written files of `split_files`, or to generated ones if that is all."""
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
            list(map(str.rstrip, _ADDED.split(text, most)[1::2])),
            list(map(str.rstrip, _REMOVED.split(text, most)[1::2])),
        )
        for path, text in sections
    ]


def diff_fault(diff: str) -> str | None:
    """Say why a diff cannot be read, in words that go on from "The diff", or return None if it can."""
    if not diff.startswith("@@") and _FILE_HEADER.search("\n" + diff):
        return None
    if not (hunk := _ANY_HUNK.search(diff)):
        if " @@ -" in diff:  # as an unquoted $(git diff) leaves it
            return "has lost its line ends."
        has_no_text = not diff.strip() or "diff --git " in diff  # such as a rename, or a picture
        return None if has_no_text else "is not a unified diff, such as `git diff` prints."
    if "\x1b" in hunk[1]:
        return "holds a terminal's colour codes. Write it again with `git diff --no-color`."
    if hunk[1]:
        return "is indented or quoted. Remove what stands before each of its lines."
    return "starts at @@, so it names no file. Put the lines `--- a/PATH` and `+++ b/PATH` above that."


def has_hunks(diff: str) -> bool:
    """Say whether a text is meant as a diff, even if it cannot be read as one."""
    return bool(_ANY_HUNK.search(diff))


def split_files(diff: str) -> list[tuple[str, str]]:
    """Return the path of each file that has hunks, with its text for `hunks` to read."""
    _, *rest = _FILE_HEADER.split("\n" + diff)
    return [
        (_path(old if new.startswith("/dev/null") else new), text)
        for old, new, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    ]


def hunks(text: str) -> Iterator[Hunk]:
    """Yield the hunks in the text of one file."""
    _, *rest = _HUNK_HEADER.split("\n" + text)
    for header, body in zip(rest[::2], rest[1::2], strict=True):
        yield Hunk(header, [line for line in body.split("\n") if line[:1] in LINE_KINDS])


def trimmed(line: str) -> str:
    """Return a changed line, given without its sign, as a `FileChange` holds it."""
    return line.lstrip(" \t")[:MAX_LINE_LENGTH].rstrip()


def without_context(text: str) -> Iterator[str]:
    """Yield one file's hunks as `git diff -U0` would, so that a change has one place from any source."""
    for header, lines in hunks(text):
        if not (ranges := _RANGES.match(header)):
            continue
        # An empty range names the line before it.
        old, new = int(ranges[1]) + (ranges[2] == ",0"), int(ranges[3]) + (ranges[4] == ",0")
        for changed, group in groupby(lines, key=lambda line: line[0] != " "):
            run = list(group)
            removed, added = (sum(line[0] != other for line in run) for other in "+-")
            if changed:
                yield f"@@ -{_range(old, removed)} +{_range(new, added)} @@{ranges[5]}"
                yield from run
            old, new = old + removed, new + added


def same_patch(ours: str, theirs: str, paths: Collection[str] | None = None) -> bool:
    """Return whether two diffs make the same changes at the same places, in some of their files or in all."""
    first, second = (
        {path: text for path, text in split_files(diff) if paths is None or path in paths}
        for diff in (ours, theirs)
    )
    return first.keys() == second.keys() and all(_same_edits(first[path], second[path]) for path in first)


def git_sections(printed: IO[bytes]) -> Iterator[bytes]:
    """Split git's output at each FILE_START. A section longer than a block loses its tail."""
    section = b""
    while block := printed.read(_BLOCK) + printed.readline():
        more, *others = (b"\n" + block.removesuffix(b"\n")).split(FILE_START)
        section += more if len(section) < _BLOCK else b""
        if others:
            yield from [section, *others[:-1]]
            section = others[-1]
    yield section


def fit(sections: Sequence[bytes]) -> str:
    """Join files' diffs, whose lines each start with a line end, into one that a record may keep."""
    sections = [_INDEX_LINE.sub(b"", section, 1) for section in sections[:MAX_KEPT_FILES]]
    share = _fair_share([len(section) for section in sections])
    kept = (part if len(part) <= share else part[: part.rfind(b"\n", 0, share + 1)] for part in sections)
    diff = b"".join(kept)
    return (diff[1:] + b"\n").decode(errors="replace") if diff else ""


def _same_edits(ours: str, theirs: str) -> bool:
    """Lines move as a file grows, so an edit at another line counts if something else pins it down."""
    first, second = (list(hunks("\n".join(without_context(text)))) for text in (ours, theirs))
    if [[*map(str.rstrip, a.lines)] for a in first] != [[*map(str.rstrip, b.lines)] for b in second]:
        return False
    same_context = _CONTEXT.findall(ours) == _CONTEXT.findall(theirs) != []
    these, those = (_HUNK.findall("".join(f"\n{hunk.header}" for hunk in side)) for side in (first, second))
    shifts = [int(a) - int(b) for (a, _), (b, _) in zip(these, those, strict=True)]
    for hunk, shift, (_, function), (_, other) in zip(first, shifts, these, those, strict=True):
        anchored = (same_context or hunk.lines[0].startswith("-")) and (function == other or len(first) > 1)
        if shift and not anchored and shifts.count(shift) == 1:
            return False
    return True


def _has_generated_header(text: str) -> bool:
    """Return whether the first hunk starts at the top of its file, and says that a tool wrote it."""
    if "generated" not in text[:_HEADER_LENGTH].lower() or not text.startswith(_AT_THE_TOP):
        return False
    lines = text[1:_HEADER_LENGTH].partition("\n@@")[0].split("\n")[1 : HEADER_LINES + 1]
    return any(is_generated_header(line[1:]) for line in lines)


def _path(header: str) -> str:
    path = header[:MAX_NAME].partition("\t")[0].strip().strip('"')
    return path[2:] if path.startswith(("a/", "b/")) else path


def _fair_share(sizes: list[int]) -> int:
    """Return the most that one file may take: small files stay whole, and large ones share what is left."""
    left = MAX_KEPT_BYTES
    for done, size in enumerate(sorted(sizes)):
        share = min(left // (len(sizes) - done), MAX_KEPT_FILE_BYTES)
        if size > share:
            return share
        left -= size
    return MAX_KEPT_FILE_BYTES


def _range(start: int, count: int) -> str:
    return str(start) if count == 1 else f"{start - (not count)},{count}"
