"""Scores a method against known pairs: the later one asks, and every earlier one is a candidate."""

from collections.abc import Iterable

from indexer.model import Method, Recall
from indexer.ranking.full import gather, rank
from indexer.ranking.text import rank_by_text
from indexer.stores.protocol import History

CUTOFFS = (1, 5, 10, 20)
DEPTH = 100  # an original further down adds nothing to the MRR


def evaluate(history: History, pairs: Iterable[tuple[int, int]], method: Method) -> Recall:
    """Return how often the original is found. A pair that is not indexed is a miss, and no mark is read."""
    ranks: list[int] = []
    total = missing = 0
    for pair in pairs:
        original, duplicate = sorted(pair)
        total += 1
        pulls = history.pulls(pair, diffs=method == "full")
        if len(pulls) < 2:
            missing += 1
            continue
        if method == "full":
            found = rank(gather(history, pulls[duplicate], duplicate)).numbers[:DEPTH].tolist()
        else:
            found = list(rank_by_text(history, pulls[duplicate], method, DEPTH, duplicate))
        if original in found:
            ranks.append(found.index(original) + 1)
    at = {k: sum(place <= k for place in ranks) / total for k in CUTOFFS}
    return Recall(method, total, missing, at, sum(1 / place for place in ranks) / total)


def known_duplicates(history: History) -> list[tuple[int, int]]:
    """Return the pairs that a mark or the forge calls duplicates. A mark overrules the forge."""
    records = history.store.records(history.collection, diffs=False)
    declared = {record.number: record.declared_duplicate_of or () for record in records}
    pairs = {(a, b) for a, originals in declared.items() for b in originals if b in declared and a != b}
    pairs |= {(a, b) for a, others in history.marks.items() for b in others}
    kept = (pair for pair in pairs if history.marks.get(pair[0], {}).get(pair[1]) != "distinct")
    return sorted({(max(pair), min(pair)) for pair in kept})
