"""Cuts a pull request into parts: named lists of short strings that the fields read."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from indexer.analysis.diffs import MAX_FILES, FileChange, file_changes, split_files
from indexer.analysis.paths import is_generated, is_source
from indexer.analysis.reports import report_parts
from indexer.model import PullRequest, Record
from indexer.refs import NUMBERED_APART, citations, parse_ref, tickets

Parts = dict[str, Sequence[str]]
Written = tuple[Sequence[str], list[FileChange]]

IDENTIFIER = re.compile(r"\w{1,100}")
_DIGITS = str.maketrans("", "", "0123456789")
_ONLY_IDENTIFIERS = bytes(byte if IDENTIFIER.match(chr(byte)) else ord(" ") for byte in range(256))
_MIN_RENUMBERED = 4  # lines; fewer are more often a version that someone raised
_BRANCH_NUMBER = re.compile(r"(?<![\w.])[1-9]\d{2,5}(?![\d.])")


def text_parts(pull: PullRequest) -> Parts:
    return {"title": pull.title.split(), "body": pull.body.split() if pull.body else ()}


def all_parts(pull: PullRequest, written: Written | None = None) -> Parts:
    parts = text_parts(pull)
    parts["sentences"] = sentences(pull.body or "")
    parts["references"] = references(pull)
    parts["author"] = (pull.author.lower().removesuffix("[bot]"),) if pull.author else ()
    parts["base"] = (pull.base,) if pull.base else ()
    parts["period"] = periods(pull.number)
    if pull.kind == "issue":
        return parts | report_parts(pull)
    paths, changes = written or written_changes(pull)
    if paths:
        parts["paths"] = paths
        parts["source_paths"] = source = [path for path in paths if is_source(path)]
        parts["sole_path"] = source if len(source) == 1 else paths if len(paths) == 1 else ()
    # Two fixes for one fault agree in the code far more than in their tests and changelog entries.
    code = [change for change in changes if is_source(change.path)] or changes
    if changes:
        parts |= _place_parts(code)
    if pull.diff:
        parts |= _line_parts(changes, code)
    return parts


def periods(number: int) -> tuple[str, ...]:
    """Return overlapping windows of numbers, so that near neighbours share more of them than far ones."""
    return f"a{number // 64}", f"b{(number + 32) // 64}", f"c{number // 512}", f"d{(number + 256) // 512}"


def written_changes(pull: PullRequest) -> Written:
    """Return the paths and the changes that a person wrote, or generated ones if there are no others."""
    if not (pull.diff or pull.files):
        return (), []
    sections, generated = split_files(pull.diff or ""), set(pull.generated_files or ())
    changes = file_changes(sections, generated)
    by_hand = [change for change in changes if not _only_renumbered(change)]
    changes = by_hand if any(is_source(change.path) for change in by_hand) else changes
    paths = pull.files or [path for path, _ in sections]
    if changes and len(paths) > len(changes):  # the diff shows more about a file than its path does
        generated |= {path for path, _ in sections[:MAX_FILES]} - {change.path for change in changes}
    written = [path for path in paths if not (path in generated or is_generated(path))]
    return (written or paths)[:MAX_FILES], changes


def sentences(body: str) -> list[str]:
    return list(filter(None, map(str.strip, body.splitlines())))


def references(pull: PullRequest) -> list[str]:
    """List what it cites: "781" in its own repository, "tracker#7" in another, "!5", and tickets."""
    found, text = [], f"{pull.title} {pull.body or ''}"
    for start, (repo, kind, number) in citations(text):
        sign = "!" if kind == "pull" and NUMBERED_APART.match(text, start) else ""
        is_foreign = repo and (own := _own_names(pull)) and repo.last_name not in own
        found.append(f"{repo.last_name}{sign or '#'}{number}" if repo and is_foreign else f"{sign}{number}")
    found += [f"{project}-{digits}" for _, project, digits in tickets(pull.title) if digits[1:]]  # no UTF-8
    if pull.head:  # such as fix-781
        found += _BRANCH_NUMBER.findall(pull.head.rpartition(":")[2].replace("_", "-"))
    return [*found, *map(str, pull.closes)] if pull.closes else found


def _own_names(pull: PullRequest) -> set[str]:
    """Return what its repository is known to be called. It keeps that name when its owner changes."""
    names = {pull.home.rpartition("/")[2]} if isinstance(pull, Record) and pull.home else set()
    ref = parse_ref(pull.url or "")
    return names | {ref.repo.last_name} if ref and ref.repo else names


def place_path(place: str) -> str:
    return place.partition("\n")[0]


def _line_parts(changes: list[FileChange], source: list[FileChange]) -> Parts:
    others = [change for change in changes if change not in source]
    new = [_identifiers(change.added for change in some) for some in (source, others)]
    old = [_identifiers(change.removed for change in some) for some in (source, others)]
    gained, lost = Counter(chain(*new)), Counter(chain(*old))
    return {
        "added": [line for change in changes for line in change.added if line],
        "removed": [line for change in changes for line in change.removed if line],
        "source_words": new[0] + old[0],
        "other_words": new[1] + old[1],
        "net_words": [word for word, count in gained.items() if count != lost.pop(word, 0)] + list(lost),
    }


def _identifiers(files: Iterable[list[str]]) -> list[str]:
    """Return what IDENTIFIER finds in the lines of some files. Splitting ASCII takes half the time."""
    text = " ".join(map(" ".join, files))
    if text.isascii():
        names = text.encode().translate(_ONLY_IDENTIFIERS).decode().split()
        if len(max(names, key=len, default="")) <= 100:
            return names
    return IDENTIFIER.findall(text)


def _place_parts(source: list[FileChange]) -> Parts:
    return {
        "places": [
            f"{change.path}\n{place}"
            for change in source
            for line, _ in change.hunks
            for place in (f"a{line // 10}", f"b{(line + 5) // 10}", f"c{line // 50}")
        ],
        "functions": [f"{change.path}\n{name}" for change in source for _, name in change.hunks if name],
    }


def _only_renumbered(change: FileChange) -> bool:
    """Return whether a tool seems to have rewritten only the line numbers or the counts in a file."""
    return len(change.added) == len(change.removed) >= _MIN_RENUMBERED and all(
        new.translate(_DIGITS) == old.translate(_DIGITS)
        for new, old in zip(change.added, change.removed, strict=True)
    )
