"""Finds the words, files and lines that two pull requests share."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from indexer.analysis.analyzer import analyze, token_terms, tokenize
from indexer.analysis.bags import term_key
from indexer.analysis.diffs import LINE_KINDS, MAX_LINE_LENGTH, file_changes, hunks, split_files, trimmed
from indexer.analysis.fields import FIELD
from indexer.index import Index
from indexer.model import Heading, PullRequest, Repository, heading

MAX_TEXT = 20_000
MAX_FILES_SHOWN = 100
MAX_LINES_SHOWN = 600


class Piece(NamedTuple):
    text: str
    shared: bool
    kind: str = ""  # of a line of a diff


class File(NamedTuple):
    path: str
    shared: bool
    lines: list[Piece]


class Side(NamedTuple):
    pull: PullRequest
    heading: Heading
    title: list[Piece]
    paragraphs: list[list[Piece]]
    files: list[File]  # the shared ones first
    cut: bool  # there is more than is shown


def side_by_side(index: Index, repo: str, a: PullRequest, b: PullRequest) -> tuple[Side, Side]:
    terms, found = _rare(index, repo, _terms(a) & _terms(b)), index.history(repo).repo
    return _side(found, a, b, terms), _side(found, b, a, terms)


def _side(repo: Repository, pull: PullRequest, other: PullRequest, terms: set[str]) -> Side:
    body = (pull.body or "").strip()
    files, cut = _files(pull, other)
    title = list(_pieces(pull.title, terms))
    text = [list(_pieces(part, terms)) for part in re.split(r"(?:\r?\n){2,}", body[:MAX_TEXT]) if part]
    return Side(pull, Heading(*heading(repo, pull)), title, text, files, cut or len(body) > MAX_TEXT)


def _terms(pull: PullRequest) -> set[str]:
    return set(analyze(f"{pull.title} {(pull.body or '')[:MAX_TEXT]}"))


def _rare(index: Index, repo: str, terms: set[str]) -> set[str]:
    """Drop the words of the template, and others that many descriptions hold."""
    history = index.history(repo)
    by_key = {term_key(FIELD["description"], term): term for term in terms}
    keys = np.array(sorted(by_key), np.int64)
    rare = history.frequencies(keys) <= max(history.size // 10, 8)
    return {by_key[key] for key in keys[rare].tolist()}


def _pieces(text: str, terms: set[str]) -> Iterator[Piece]:
    shared = bytearray(len(text))
    for word in re.finditer(r"\S{1,200}", text):
        at = word.start()
        for token in tokenize(word[0]):
            start = text.find(token, at, word.end())
            if start < 0:  # the analyzer respelled it
                continue
            if terms.intersection(token_terms(token)):
                shared[start : start + len(token)] = b"\1" * len(token)
            at = start + max(len(token) - 1, 1)  # pairs of Chinese characters overlap
    for run in re.finditer(rb"\x00+|\x01+", shared):
        yield Piece(text[run.start() : run.end()], bool(run[0][0]))


def _files(pull: PullRequest, other: PullRequest) -> tuple[list[File], bool]:
    sections, their_paths = _sections(pull), _sections(other).keys()
    their_lines = {
        sign + line
        for change in file_changes(other.diff or "")
        for sign, lines in (("+", change.added), ("-", change.removed))
        for line in lines
        if len(line) > 3  # not `end` or a brace
    }
    files, room = [], MAX_LINES_SHOWN
    for path in sorted(sections, key=lambda path: path not in their_paths)[:MAX_FILES_SHOWN]:
        lines = list(_lines(sections[path], their_lines))
        files.append(File(path, path in their_paths, lines[: max(room, 0)]))
        room -= len(lines)
    return files, room < 0 or len(sections) > MAX_FILES_SHOWN


def _sections(pull: PullRequest) -> dict[str, str]:
    """Map each file to its hunks, which are empty where only its name is known."""
    return dict.fromkeys(pull.files or (), "") | dict(split_files(pull.diff or ""))


def _lines(section: str, theirs: set[str]) -> Iterator[Piece]:
    for hunk in hunks(section):
        yield Piece(hunk.header[: 2 * MAX_LINE_LENGTH], False, "hunk")
        for line in hunk.lines:
            yield Piece(
                line[: 2 * MAX_LINE_LENGTH], line[0] + trimmed(line[1:]) in theirs, LINE_KINDS[line[0]]
            )
