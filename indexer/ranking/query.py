"""Makes a pull request into the vectors that the `full` method compares."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import structs

from indexer.analysis.bags import Ints, count_parts, field_of
from indexer.analysis.fields import FIELD, FIELDS
from indexer.analysis.parts import Parts, all_parts, sentences, text_parts
from indexer.analysis.reports import COMMENT, is_pasted, without_environment
from indexer.analysis.tfidf import Vector, idf, query_vector
from indexer.model import PullRequest
from indexer.ranking.changes import Change, term_frequencies
from indexer.stores.protocol import History

OPENING_WORDS = 60
_FORM_LINE = re.compile(r"#|[-*] \[|\||\*\*")
_OF_LINES = np.isin(list(FIELD), ["words", "code", "net_change", "added", "removed"])

# How much each field counts when the store picks candidates.
_RETRIEVAL = {
    "words": 1.0,
    "spelling": 0.8,
    "references": 0.3,
    "files": 0.2,
    "code": 0.3,
    "net_change": 0.7,
    "added": 0.3,
    "removed": 1.0,
    "location": 0.6,
    "period": 0.3,
}
_ISSUE_RETRIEVAL = {"words": 1.0, "summary": 1.0, "errors": 0.3, "references": 0.1}
_RETRIEVAL_TERMS = 160
_RETRIEVAL_POSTINGS = 40_000  # or as many as there are pull requests


class Query:
    """A query holds the terms of one item.

    Attributes:
        written: The item as it was given. `pull` is the same without its template.
        direct: Its vector, in which each field meets the same field of a candidate.
    """

    def __init__(self, history: History, change: Change, *, stored: bool = False) -> None:
        """If it is `stored`, the terms of its changed lines come from its row, which is quicker."""
        self.history, self.change, self.written = history, change, (pull := change.pull)
        self.retrieval = _RETRIEVAL if history.kind == "pull" else _ISSUE_RETRIEVAL
        self.pull = structs.replace(pull, body=own_words(history, pull))
        own = f"{pull.title} {self.pull.body} {pull.closes}"  # what only a template cites does not count
        cited = change.citations.numbers
        self.citations = {number: how for number, how in cited.items() if str(number) in own}
        lines = _stored_lines(history, pull, change.paths) if stored and pull.diff else None
        unread = self.pull if lines is None or not len(lines) else structs.replace(self.pull, diff=None)
        self.parts = all_parts(unread, (change.paths, change.files))
        del self.parts["sentences"]
        if not pull.number:
            del self.parts["period"]
        # The start of a description often says what another author put in their title.
        self.direct = self._vector(self.parts | {"opening": self.parts["body"][:OPENING_WORDS]}, lines)

    @cached_property
    def crossed(self) -> Vector:
        """This sets our prose against their net change."""
        return self._vector({"prose": [*self.parts["title"], *self.parts["body"]]})

    def for_retrieval(self) -> Vector:
        """Return the terms that tell most for the postings that they cost."""
        keys, frequencies = self.direct.keys, self.direct.frequencies
        by_field = np.array([self.retrieval.get(field.name, 0) for field in FIELDS])
        importance = by_field[field_of(keys)] * (frequencies > 1)
        worth = importance * (self.direct.weights / idf(frequencies, self.history.size)) ** 2
        chosen = np.argsort(-worth / np.sqrt(frequencies), kind="stable")[: np.count_nonzero(worth)]
        affordable = frequencies[chosen].cumsum() <= max(_RETRIEVAL_POSTINGS, self.history.size)
        chosen = np.sort(chosen[affordable][:_RETRIEVAL_TERMS])
        return Vector(keys[chosen], frequencies[chosen], self.direct.weights[chosen] * importance[chosen])

    def _vector(self, parts: Parts, more: Ints | None = None) -> Vector:
        keys, counts = count_parts(parts, more=more)
        frequencies = self.history.frequencies(keys)
        # Unsubmitted work counts as though it were indexed, so that its new words set it apart.
        frequencies = np.maximum(frequencies, 1) if self.pull.number else frequencies + 1
        return query_vector(
            keys, counts, np.minimum(frequencies, self.history.size + 1), self.history.size + 1
        )


def _stored_lines(history: History, pull: PullRequest, paths: Sequence[str]) -> Ints:
    """Return the keys that its changed lines gave to its row."""
    row, _ = history.rows([pull.number])
    keys, counts = count_parts(text_parts(pull) | {"paths": paths})
    others = np.bincount(row.keys.searchsorted(keys), counts, len(row.keys) + 1)[:-1].astype(int)
    # A record that was written after the snapshot may not agree with its row. The next scan ranks it again.
    return row.keys.repeat((row.counts - others).clip(0) * _OF_LINES[field_of(row.keys)])


def own_words(history: History, pull: PullRequest) -> str:
    """Return a description without comments, and without what the history shows to be a template."""
    body, is_issue = pull.body or "", pull.kind == "issue"
    lines = without_environment(body) if is_issue else sentences(COMMENT.sub("", body))
    uses = term_frequencies(history, "sentences", lines)
    common = min(max(4, history.size // 20), 15)
    return "\n".join(
        line
        for line in lines
        if uses[line] < (2 if _FORM_LINE.match(line) else common) or (is_issue and is_pasted(line))
    )
