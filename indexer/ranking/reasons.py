"""Says what two pull requests share, in words that a maintainer can check at a glance."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from indexer.analysis.analyzer import token_terms
from indexer.analysis.bags import field_of, term_key
from indexer.analysis.fields import FIELD
from indexer.analysis.parts import IDENTIFIER, place_path
from indexer.ranking.evidence import Evidence
from indexer.ranking.verdicts import Pair

_RARE_WORDS = 4
_LINE_LENGTH = 60


class Explainer:
    """Keys are hashes, so it names a shared one by hashing the query's own pieces."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._query = evidence, evidence.query
        self._names: dict[str, dict[int, str]] = {}

    def reasons(self, pair: Pair) -> list[str]:
        row = pair.row
        shared = self._shared(row)
        reasons = []
        if issues := self._named("references", shared, self._query.parts["references"]):
            reasons += self._same_issue(issues, pair)
        if places := self._named("location", shared, self._query.parts.get("places", ())):
            reasons.append(f"same lines of {place_path(places[0])}")
        elif files := self._named("files", shared, self._query.parts.get("paths", ())):
            reasons.append(f"both change {files[0]}" + (f" and {len(files) - 1} more" if files[1:] else ""))
        for field, verb in (("added", "add"), ("removed", "remove")):
            if self._evidence.cosine(field)[row] > 0.2:
                line = self._named(field, shared, self._query.parts[field])[0]
                reasons.append(f"both {verb}: {line[:_LINE_LENGTH]}{'...' * (len(line) > _LINE_LENGTH)}")
                break
        rare = [self._words[key] for key in shared.get(FIELD["words"], ()) if key in self._words]
        if rare:
            reasons.append(f"shared words: {', '.join(rare[:_RARE_WORDS])}")
        return reasons

    def _shared(self, row: int) -> dict[int, list[int]]:
        """The keys in each field, rarest first."""
        vector = self._query.direct
        terms = self._evidence.terms[slice(*self._evidence.rows.searchsorted((row, row + 1)))]
        keys = vector.keys[terms[np.argsort(vector.frequencies[terms], kind="stable")]]
        shared: dict[int, list[int]] = {}
        for field, key in zip(field_of(keys).tolist(), keys.tolist(), strict=True):
            shared.setdefault(field, []).append(key)
        return shared

    def _named(self, field: str, shared: dict[int, list[int]], pieces: Iterable[str]) -> list[str]:
        keys = shared.get(FIELD[field])
        if not keys:
            return []
        if field not in self._names:
            self._names[field] = {term_key(FIELD[field], piece): piece for piece in pieces}
        names = self._names[field]
        return [names[key] for key in keys if key in names]

    def _same_issue(self, issues: list[str], pair: Pair) -> list[str]:
        ours, theirs = self._query.citations, pair.their_citations
        both = [number for number in map(int, issues) if number in ours and number in theirs]
        closed = [number for number in both if ours[number] == theirs[number] == "closes"]
        return [f"both close #{closed[0]}"] if closed else [f"both mention #{number}" for number in both[:1]]

    @cached_property
    def _words(self) -> dict[int, str]:
        pull = self._query.pull
        written = IDENTIFIER.findall(f"{pull.title} {(pull.body or '')[:2000]}")
        pieces = dict.fromkeys([*written, *self._query.parts.get("net_words", ())[:100]])
        return {key: word for word in reversed(pieces) if (key := _word_key(word))}


@lru_cache(maxsize=50_000)
def _word_key(word: str) -> int:
    """0 for what would not read as a word."""
    terms = token_terms(word)
    return term_key(FIELD["words"], terms[0]) if terms and 1 < len(word) < 40 and not word.isdigit() else 0
