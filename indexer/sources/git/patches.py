"""Reads the files and diffs of many pull requests from one git process, within fixed caps."""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from indexer.sources.git.caps import MAX_DIFFED_FILES, MAX_FILE_DIFF, MAX_FILES, fit
from indexer.sources.git.command import GitError, git, text
from indexer.sources.git.graph import Work

_DIFF_TREE = ("diff-tree", "--stdin", "-r", "--root", "--raw", "--no-commit-id", "--no-abbrev")
PATCH = ("-p", "-U0", "-M", "-l200", "--no-ext-diff", "--no-textconv", "--no-color", "--indent-heuristic")
_SECTION = b"\ndiff --git "
# Git echoes and flushes a line that names no commit. Dressed as a section, it needs no search of its own.
_NEXT = b"=next"
_NEXT_LINE = (_SECTION[1:] + _NEXT).decode()
_BLOCK = 1024 * 1024
_INDEX_LINE = re.compile(rb"\nindex [^\n]*")
_RAW_LINE = re.compile(rb"\n:\d+ \d+ (\w+) (\w+) \w+\t(?:[^\t\n]*\t)?([^\n]*)")


class Patch(NamedTuple):
    """None where the clone lacks the objects."""

    files: tuple[str, ...] | None
    diff: str | None


def read_patches(directory: Path, works: Sequence[Work]) -> list[Patch]:
    patches: list[Patch] = []
    while len(patches) < len(works):
        patches += until_failure(directory, works[len(patches) :], PATCH)
        if len(patches) < len(works):
            patches.append(_salvage(directory, works[len(patches)]))
    return patches


def request(work: Work) -> str:
    """The line that asks `git diff-tree --stdin` for the diff."""
    return f"{work.head} {work.base}" if work.base else work.head


def until_failure(directory: Path, works: Sequence[Work], options: Sequence[str]) -> Iterator[Patch]:
    # A file, unlike a pipe, lets git run on while Python is busy.
    with TemporaryFile() as printed:
        with suppress(GitError):
            lines = [_NEXT_LINE, *(line for work in works for line in (request(work), _NEXT_LINE))]
            git(directory, *_DIFF_TREE, *options, lines=lines, output=printed)
        printed.seek(0)
        listing, sections = b"", list[bytes]()
        for piece in _pieces(printed):
            if piece.startswith(_NEXT):
                if listing:
                    yield _patch(listing, sections)
                listing, sections = piece, []
            elif len(sections) < MAX_DIFFED_FILES:
                sections.append(_SECTION + _INDEX_LINE.sub(b"", piece[: 2 * MAX_FILE_DIFF], 1))


def _pieces(printed: IO[bytes]) -> Iterator[bytes]:
    """What lies between the starts of sections. A piece longer than a block loses its tail."""
    piece = b""
    while block := printed.read(_BLOCK) + printed.readline():
        more, *others = (b"\n" + block.removesuffix(b"\n")).split(_SECTION)
        piece += more if len(piece) < _BLOCK else b""
        if others:
            yield from [piece, *others[:-1]]
            piece = others[-1]
    yield piece


def _patch(listing: bytes, sections: list[bytes]) -> Patch:
    files = tuple(text(_unquoted(line[3])) for line in islice(_RAW_LINE.finditer(listing), MAX_FILES))
    return Patch(files, fit(sections))


def _salvage(directory: Path, work: Work) -> Patch:
    """For a diff that stopped git: every file's name, and the changes to those whose blobs are there."""
    try:
        listing = git(directory, *_DIFF_TREE, "--no-renames", lines=[request(work)])
    except GitError:
        return Patch(None, None)
    entries = [(_unquoted(path), blobs) for *blobs, path in _RAW_LINE.findall(b"\n" + listing)[:MAX_FILES]]
    sample = entries[:MAX_DIFFED_FILES]
    present = _present(directory, {blob for _, blobs in sample for blob in blobs})
    whole = [f":(top,literal){os.fsdecode(path)}" for path, blobs in sample if present.issuperset(blobs)]
    found = list(until_failure(directory, [work], [*PATCH, "--", *whole])) if whole else []
    return Patch(tuple(text(path) for path, _ in entries), found[0].diff if found else None)


def _present(directory: Path, blobs: set[bytes]) -> set[bytes]:
    """With the id of all zeros, which stands for no file. `cat-file` would die in a partial clone."""
    nothing = {blob for blob in blobs if not blob.strip(b"0")}
    arguments = ("rev-list", "--objects", "--ignore-missing", "--missing=allow-any", "--stdin")
    with suppress(GitError):
        return nothing.union(git(directory, *arguments, lines=map(text, blobs - nothing)).split())
    return nothing


def _unquoted(path: bytes) -> bytes:
    return codecs.escape_decode(path[1:-1])[0] if path.startswith(b'"') else path
