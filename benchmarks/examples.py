"""Makes the labelled pairs into training examples, under each kind of record that users have."""

import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.corpora import WORK, Corpus
from indexer import Index, PullRequest
from indexer.ranking.evidence import Evidence
from indexer.ranking.full import gather
from indexer.stores.protocol import History

ORDINARY_DRAWS = 300
SMALL_HISTORIES = 24


class Example(NamedTuple):
    corpus: Corpus
    view: str
    evidence: Evidence
    original: int | None  # None for a pull request drawn at random


def _text(pull: PullRequest) -> PullRequest:
    return replace(pull, diff=None, files=None)


def _files(pull: PullRequest) -> PullRequest:
    return replace(pull, diff=None)


def _mixed(pull: PullRequest) -> PullRequest:
    return random.Random(pull.number).choice([_text(pull), _files(pull), pull, pull])


def whole_history(corpus: Corpus) -> History:
    return _history(corpus.repo, corpus.pulls)


def examples(corpus: Corpus) -> Iterator[Example]:
    whole, pairs = whole_history(corpus), corpus.pairs()
    yield from _examples(
        corpus,
        "whole",
        whole,
        pairs,
        ordinary(whole, ORDINARY_DRAWS * (3 if corpus.clone and not corpus.text else 1)),
    )

    views = {"text": _text, "files": _files, "mixed": _mixed} if corpus.clone else {"text": _text}
    last = max(max(pairs))
    for view, thin in views.items() if corpus.project != "bitcoin" else ():
        pulls = (thin(pull) for pull in INDEX.store.records(corpus.repo) if pull.number <= last)
        history = _history(f"{view}-{corpus.repo}", pulls.__iter__)
        yield from _examples(corpus, view, history, pairs, ordinary(history, ORDINARY_DRAWS // 2))

    rng = random.Random(0)
    for count, pair in enumerate(rng.sample(pairs, min(len(pairs), SMALL_HISTORIES))):
        span = range(pair[0] - (40, 120, 600)[count % 3], pair[0])
        history = _history(f"small-{count}-{corpus.repo}", whole.pulls([*span, *pair], diffs=True).values)
        yield from _examples(corpus, "small", history, [pair], ordinary(history, 8))


def ordinary(history: History, count: int, seed: int = 0) -> list[int]:
    numbers = [pull.number for pull in INDEX.store.records(history.repo, diffs=False)]
    return random.Random(seed).sample(numbers, min(count, len(numbers)))


def _examples(
    corpus: Corpus, view: str, history: History, pairs: list[tuple[int, int]], drawn: list[int]
) -> Iterator[Example]:
    labelled = {number for number, _ in corpus.pairs()}
    for number, original in [*pairs, *((number, None) for number in drawn if number not in labelled)]:
        for pull in history.pulls([number], diffs=True).values():
            yield Example(corpus, view, gather(history, pull, number), original)


def _history(repo: str, pulls: Callable[[], object]) -> History:
    if repo not in INDEX.store.repositories():
        INDEX.add(repo, pulls())
    return INDEX.store.history(repo)


INDEX = Index(WORK / "accuracy")
