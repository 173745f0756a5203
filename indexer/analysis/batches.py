"""Analyses a stream of batches."""

from collections.abc import Iterable, Iterator

from indexer.analysis.bags import Bags, count_terms
from indexer.model import PullRequest


def count_batches(batches: Iterable[list[PullRequest]]) -> Iterator[Bags]:
    return map(count_terms, batches)
