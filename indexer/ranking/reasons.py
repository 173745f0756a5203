"""Says what two pull requests share, in words that a maintainer can check at a glance."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np
from stop_words import get_stop_words

from indexer.analysis.analyzer import token_terms
from indexer.analysis.bags import field_of, term_key, term_keys
from indexer.analysis.caching import text_cache
from indexer.analysis.definition import ANALYZER
from indexer.analysis.fields import FIELD
from indexer.analysis.parts import place_path
from indexer.analysis.reports import error_terms
from indexer.model import PullRequest
from indexer.ranking import wording
from indexer.ranking.changes import Change
from indexer.ranking.evidence import Evidence

_RARE_WORDS = 4
_LINE_LENGTH = 60
_MAX_TEXT = 2000
_IN_LATIN = ("de", "es", "fr", "id", "it", "nl", "pl", "pt", "sv", "tr")
_LANGUAGES = (*_IN_LATIN, "ru", "uk", "zh", "ja", "ko")

# The trailers of a commit message, and the line with which a tool signs a description.
_SIGNATURE = re.compile(r"(?im)^(?:[\w-]{1,30}-(?:by|id):|\W{0,5}generated with ).*")
_LINK = re.compile(r"https?://\S+")
# These two are slow to compile, and text in ASCII needs neither.
_UNSPACED = f"[{ANALYZER['bigram_characters']}]{{2,}}"
_SPACED = rf"[^\W{ANALYZER['bigram_characters']}]{{2,}}"
# A very long word, a number, a line number such as L748, a hash, and the words that close an issue.
_NO_WORD = re.compile(
    r".{41,}|[\d_]*[a-z]{0,2}\d[\d_]*[a-z]?|(?=.*\d)[\da-f]{7,}|_+|(?:fix|clos|resolv)(?:e[sd]?|ing)?"
)
_PARTICLES = "的了是和在のはがをにでとも"
_LETTERS = re.compile(r"[^\W\d_]{3}")
_NAMEABLE = np.isin(list(FIELD), ["references", "errors", "location", "files", "added", "removed", "words"])

Shared = dict[int, list[int]]  # for each field, the keys that both hold, rarest first


class Explainer:
    """An explainer names what a candidate shares. Keys are hashes, so it hashes the query's own pieces."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._query, self._ours = evidence, evidence.query, evidence.query.change
        self._names: dict[str, dict[int, str]] = {}
        self._nameable = _NAMEABLE[field_of(self._query.direct.keys)]

    def reasons(self, row: int, other: PullRequest) -> list[str]:
        """Return what the query shares with the candidate in one row, the most telling first."""
        shared = self._shared(row)
        found = (
            self._issue(shared, other),
            self._error(shared),
            self._place(shared),
            self._line(shared, row),
            self._words(shared),
        )
        return [reason for reason in found if reason]

    def _shared(self, row: int) -> Shared:
        vector = self._query.direct
        terms = self._evidence.terms[slice(*self._evidence.rows.searchsorted((row, row + 1)))]
        terms = terms[self._nameable[terms]]
        keys = vector.keys[terms[np.argsort(vector.frequencies[terms], kind="stable")]]
        shared: Shared = {}
        for field, key in zip(field_of(keys).tolist(), keys.tolist(), strict=True):
            shared.setdefault(field, []).append(key)
        return shared

    def _named(self, field: str, shared: Shared, pieces: Iterable[str]) -> list[str]:
        keys = shared.get(FIELD[field])
        if not keys:
            return []
        if field not in self._names:
            self._names[field] = {term_key(FIELD[field], piece): piece for piece in pieces}
        names = self._names[field]
        return [names[key] for key in keys if key in names]

    def _issue(self, shared: Shared, other: PullRequest) -> str | None:
        ours = self._ours.citations
        numbers = self._named("references", shared, map(str, ours.issues))
        if not (numbers or ours.closes):  # which spares reading the other's citations
            return None
        theirs = wording.citations(other, self._ours.repo)
        if closed := sorted(ours.closes & theirs.closes):
            return f"both close {closed[0]}"
        return next((f"both mention #{number}" for number in numbers if int(number) in theirs.issues), None)

    def _error(self, shared: Shared) -> str | None:
        """Name the longest error of which the other holds most, unless every part of it is common."""
        held = set(shared.get(FIELD["errors"], ()))
        for line, keys in self._errors if held else ():
            if 2 * len(keys & held) > len(keys) and keys & held & self._rare:
                return f"same error: {_excerpt(line)}"
        return None

    @cached_property
    def _errors(self) -> list[tuple[str, set[int]]]:
        lines = self._query.parts["errors"]
        keyed = [(line, set(term_keys(FIELD["errors"], error_terms(line)).tolist())) for line in lines]
        return sorted(keyed, key=lambda error: -len(error[1]))

    @cached_property
    def _rare(self) -> set[int]:
        vector = self._query.direct
        return set(vector.keys[vector.frequencies <= max(10, self._query.history.size // 10)].tolist())

    def _place(self, shared: Shared) -> str | None:
        core = self._ours.core_paths
        places = (place for place in self._query.parts.get("places", ()) if place_path(place) in core)
        if found := self._named("location", shared, places):
            return f"same lines of {place_path(found[0])}"
        telling = (path for path in self._ours.paths if path in core or path not in self._ours.routine)
        files = sorted(self._named("files", shared, telling), key=lambda path: path not in core)
        return f"both change {_and_more(files[0], len(files))}" if files else None

    def _line(self, shared: Shared, row: int) -> str | None:
        sides = ("added", "add", self._ours.added), ("removed", "remove", self._ours.removed)
        for field, verb, lines in sides:
            telling = (line for _, line in lines if _LETTERS.search(line))
            if self._evidence.cosine(field)[row] > 0.2 and (found := self._named(field, shared, telling)):
                return f"both {verb}: {_excerpt(found[0])}"
        return None

    def _words(self, shared: Shared) -> str | None:
        keys = shared.get(FIELD["words"], [])
        words = [*self._phrases(set(keys)), *(self._spaced[key] for key in keys if key in self._spaced)]
        return f"shared words: {', '.join(words[:_RARE_WORDS])}" if words else None

    def _phrases(self, keys: set[int]) -> list[str]:
        """Chinese and Japanese are indexed as pairs of characters. Pairs that adjoin are joined again."""
        phrases: dict[str, None] = {}
        for run in self._unspaced:
            held = "".join("+" if _word_key(run[at : at + 2]) in keys else " " for at in range(len(run) - 1))
            for found in re.finditer(r"\++", held):
                phrases[run[found.start() : found.end() + 1].strip(_PARTICLES)] = None
        longest = sorted(phrases, key=len, reverse=True)[: 3 * _RARE_WORDS]
        return [
            _excerpt(phrase)
            for place, phrase in enumerate(longest)
            if phrase[1:]
            and phrase not in self._stop_words
            and not any(phrase in longer for longer in longest[:place])
        ]

    @cached_property
    def _text(self) -> str:
        pull = self._query.pull
        changed = " ".join(sorted(line for _, line in self._ours.added | self._ours.removed))
        whole_words = (
            f"{text} "[:_MAX_TEXT].rpartition(" ")[0] or text[:_MAX_TEXT]
            for text in (_SIGNATURE.sub("", pull.body or ""), changed)
        )
        return _LINK.sub(" ", " ".join([pull.title, *whole_words]))

    @cached_property
    def _unspaced(self) -> list[str]:
        return [] if self._text.isascii() else re.findall(_UNSPACED, self._text)

    @cached_property
    def _stop_words(self) -> frozenset[str]:
        """These are English's, and those of another language if the query has a few of them."""
        words = {word.lower() for word in self._written}.union(*self._unspaced) - _stop_words("en")
        languages = _IN_LATIN if all(map(str.isascii, words)) else _LANGUAGES
        other = max(map(_stop_words, languages), key=lambda stop_words: len(stop_words & words))
        return other if len(other & words) > 1 else _stop_words("en")

    @cached_property
    def _written(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"\w{2,}" if self._text.isascii() else _SPACED, self._text)))

    @cached_property
    def _spaced(self) -> dict[int, str]:
        """These are the query's words that could tell a person something, by key."""
        telling = (word for word in reversed(self._written) if word.lower() not in self._stop_words)
        words = {_word_key(word): word for word in telling}
        return {key: words[key] for key in words.keys() & self._rare}


def differences(change: Change, others: Sequence[Change]) -> Iterator[str]:
    """Name what `change` does and none of the others does, the plainest first."""
    theirs = {path for other in others for path in other.paths}
    if theirs and (paths := sorted(change.core_paths - theirs)):
        yield f"the change to {_and_more(paths[0], len(paths))}"
    for verb, only in (
        ("adding", change.added.difference(*(other.added for other in others))),
        ("removing", change.removed.difference(*(other.removed for other in others))),
    ):
        lines = sorted(line for _, line in only if _LETTERS.search(line))
        if lines and any(other.files for other in others):
            code = [line for line in lines if not line.startswith(("//", "# ", "/*", "* "))] or lines
            fullest = max(code, key=lambda line: min(len(line), _LINE_LENGTH))
            yield f"{verb} {_and_more(_excerpt(fullest), len(lines))}"
    if issues := sorted(change.citations.closes.difference(*(other.citations.closes for other in others))):
        yield f"closing {_and_more(issues[0], len(issues))}"


def _and_more(first: str, count: int) -> str:
    return f"{first} and {count - 1} more" if count > 1 else first


def _excerpt(line: str) -> str:
    return line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]}..."


@cache
def _stop_words(language: str) -> frozenset[str]:
    """Return those of English together with those of a language."""
    return frozenset([*get_stop_words("en"), *get_stop_words(language)])


@text_cache(50_000)
def _word_key(word: str) -> int:
    """Return its key, or 0 for what would not read as a word."""
    terms = () if _NO_WORD.fullmatch(word.lower()) else token_terms(word)
    return term_key(FIELD["words"], terms[0]) if terms else 0
