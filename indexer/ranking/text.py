"""Ranks by the TF-IDF cosine of the titles, by that of the descriptions, or by their sum."""

import numpy as np

from indexer.analysis.bags import count_parts, term_range
from indexer.analysis.fields import FIELD, TEXT_FIELDS
from indexer.analysis.parts import text_parts
from indexer.analysis.tfidf import query_vector
from indexer.forges.conventions import heading
from indexer.model import Match, Method, PullRequest
from indexer.stores.protocol import History

Scored = dict[int, tuple[float, list[float]]]  # by number, best first: the score and its cosines


def rank_by_text(history: History, pull: PullRequest, method: Method, k: int, before: int) -> Scored:
    """Return the k best, leaving out `pull` itself. Ties go to the lower number."""
    keys, counts = count_parts(text_parts(pull), text_only=True)
    if method != "tfidf":
        terms = term_range(keys, FIELD[method])
        keys, counts = keys[terms], counts[terms]
    query = query_vector(keys, counts, history.frequencies(keys), history.size)
    if not len(query.keys):
        return {}
    numbers, cosines = history.nearest_text(pull, query, k + 1, before)
    # Rounded, so that equal texts tie whatever order their sums were taken in.
    cosines = cosines.round(9)
    scores = cosines.sum(axis=1).round(9)
    order = np.lexsort((numbers, -scores))
    order = order[(numbers[order] != pull.number) & (scores[order] > 0)][:k]
    found = zip(scores[order].tolist(), cosines[order].tolist(), strict=True)
    return dict(zip(numbers[order].tolist(), found, strict=True))


def find_by_text(history: History, pull: PullRequest, method: Method, k: int, before: int) -> list[Match]:
    scored = rank_by_text(history, pull, method, k, before)
    pulls, matches = history.pulls(list(scored)), []
    for number, (score, cosines) in scored.items():
        if number in pulls:  # unless it was removed a moment ago
            named = zip(TEXT_FIELDS, cosines, strict=True)
            fields = {field: cosine for field, cosine in named if method in (field, "tfidf")}
            matches.append(Match(*heading(history.repo, pulls[number]), score, None, fields, ()))
    return matches
