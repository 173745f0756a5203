"""Renders the titles, descriptions and diffs of two items, with what they share highlighted."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import nh3
import numpy as np
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from indexer.analysis.analyzer import analyze, token_terms, tokenize
from indexer.analysis.bags import term_key
from indexer.analysis.diffs import LINE_KINDS, MAX_LINE_LENGTH, hunks, split_files, trimmed
from indexer.analysis.fields import FIELD
from indexer.analysis.paths import is_generated, is_source
from indexer.errors import NotIndexedError
from indexer.index import Index
from indexer.model import Kind, PullRequest

MAX_TEXT = 20_000
MAX_FILES_SHOWN = 100
MAX_LINES_SHOWN = 1500
MAX_LINES_OF_FILE = 300

_IMAGE = re.compile(r"""<img\b[^<>]*?\bsrc=("[^"<>]*"|'[^'<>]*')[^<>]*>""", re.IGNORECASE)
# Nothing that loads, and no class or id, so a description cannot pass for a part of the page.
_CLEANER = nh3.Cleaner(
    tags=nh3.ALLOWED_TAGS - {"img", "area", "map", "article", "aside", "nav", "header", "footer"} | {"input"},
    attributes={"a": {"href"}, "ol": {"start"}, "input": {"checked"}},
    set_tag_attribute_values={"input": {"type": "checkbox", "disabled": ""}},
    url_schemes={"http", "https"},
    url_relative="deny",
    link_rel="noopener noreferrer nofollow",
)


class Line(NamedTuple):
    text: str
    kind: str
    shared: bool


class File(NamedTuple):
    path: str
    lines: list[Line]
    more: int  # the lines that are not shown


class Half(NamedTuple):
    """A half is one item of a pair. `shared` has the same paths in both halves, in the same order."""

    number: int
    title: Markup
    description: Markup
    shared: list[File]
    own: list[File]
    cut: bool  # it has more text or more files than are shown


def side_by_side(
    index: Index, repo: str, kind: Kind, left: int, right: int, reasons: str = ""
) -> tuple[Half, Half]:
    """Render two stored items. The files that `reasons` names come first, so that no limit cuts them."""
    found = index.history(repo, kind).pulls([left, right], diffs=True)
    if len(found) < 2:
        raise NotIndexedError(f"Number {left} or {right} has just been removed.")
    a, b = found[left], found[right]
    terms, ours, theirs = _rare(index, repo, kind, _terms(a) & _terms(b)), _lines(a), _lines(b)
    paths = sorted(
        ours.keys() | theirs.keys(),
        key=lambda path: (path not in reasons, is_generated(path), not is_source(path), path),
    )
    return _half(a, terms, paths, ours, theirs), _half(b, terms, paths, theirs, ours)


def markdown(text: str, terms: set[str]) -> Markup:
    """Render a stranger's Markdown. A picture becomes a link, so that nothing is loaded from its host."""
    parser = MarkdownIt("gfm-like2", {"linkify": False})
    parser.add_render_rule("text", lambda _, tokens, at, *__: str(_marked(tokens[at].content, terms)))
    parser.add_render_rule(
        "code_inline", lambda _, tokens, at, *__: f"<code>{_marked(tokens[at].content, terms)}</code>"
    )
    return Markup(_CLEANER.clean(_IMAGE.sub(r"<a href=\1>[picture]</a>", parser.render(text))))


def _half(
    pull: PullRequest,
    terms: set[str],
    paths: Sequence[str],
    ours: dict[str, list[str]],
    theirs: dict[str, list[str]],
) -> Half:
    body, room = pull.body or "", MAX_LINES_SHOWN
    changed = {_change(line) for lines in theirs.values() for line in lines} - {None}
    shared, own = list[File](), list[File]()
    shared_first = sorted(filter(ours.__contains__, paths), key=lambda path: path not in theirs)
    for path in shared_first[:MAX_FILES_SHOWN]:
        lines = [
            Line(line[: 2 * MAX_LINE_LENGTH], LINE_KINDS.get(line[0], "hunk"), _change(line) in changed)
            for line in ours[path][: min(room, MAX_LINES_OF_FILE)]
        ]
        (shared if path in theirs else own).append(File(path, lines, len(ours[path]) - len(lines)))
        room -= len(lines)
    cut = len(body) > MAX_TEXT or len(ours) > MAX_FILES_SHOWN
    return Half(pull.number, _marked(pull.title, terms), markdown(body[:MAX_TEXT], terms), shared, own, cut)


def _terms(pull: PullRequest) -> set[str]:
    return set(analyze(f"{pull.title} {(pull.body or '')[:MAX_TEXT]}"))


def _rare(index: Index, repo: str, kind: Kind, terms: set[str]) -> set[str]:
    """Drop the words of the template, and others that many descriptions hold."""
    history = index.history(repo, kind)
    by_key = {term_key(FIELD["description"], term): term for term in terms}
    keys = np.array(sorted(by_key), np.int64)
    rare = history.frequencies(keys) <= max(history.size // 10, 8)
    return {by_key[key] for key in keys[rare].tolist()}


def _marked(text: str, terms: set[str]) -> Markup:
    shared = bytearray(len(text))
    for start, token in _tokens(text):
        if terms.intersection(token_terms(token)):
            shared[start : start + len(token)] = b"\1" * len(token)
    runs = ((text[run.start() : run.end()], run[0][0]) for run in re.finditer(rb"\x00+|\x01+", shared))
    return Markup().join(Markup("<mark>%s</mark>") % run if marked else escape(run) for run, marked in runs)


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    for word in re.finditer(r"\S{1,200}", text):
        at = word.start()
        for token in tokenize(word[0]):
            if (start := text.find(token, at, word.end())) >= 0:  # or else the analyzer respelled it
                yield start, token
                at = start + max(len(token) - 1, 1)  # pairs of Chinese characters overlap


def _lines(pull: PullRequest) -> dict[str, list[str]]:
    """Map each file to the lines of its hunks. There are none where only its name is known."""
    return {path: [] for path in pull.files or ()} | {
        path: [line for hunk in hunks(text) for line in (hunk.header, *hunk.lines)]
        for path, text in split_files(pull.diff or "")
    }


def _change(line: str) -> str | None:
    """Return an added or removed line without its indent, unless it is as short as `end` or a brace."""
    text = trimmed(line[1:])
    return line[0] + text if line[0] in "+-" and len(text) > 3 else None
