"""Makes labelled pairs into examples for the trees, under each kind of record and of query."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from datetime import timedelta
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.corpora import INDEX, LABELLED, Corpus
from benchmarks.labels import Label, read_labels
from benchmarks.made_up import staged
from indexer import PullRequest
from indexer.analysis.bags import count_terms
from indexer.model import MAX_NUMBER
from indexer.ranking.full import gather, shortlist
from indexer.ranking.likeness import measure_likeness
from indexer.ranking.pairs import read_pairs
from indexer.ranking.relation import PairFeatures, relation_features
from indexer.ranking.trees import Table
from indexer.stores.protocol import History

# Nothing is fitted on these draws. The last two give the published figures, and nothing is tuned on them.
KEPT_BACK = ("trial", "fresh", "flagged")
COPIES = 60  # from each project

_ALL = MAX_NUMBER + 1
_BYSTANDER = Label(0, 0, "unrelated", "", 1, "bystander")
_STRANGER = "someone new"


class Example(NamedTuple):
    project: str  # empty for a made-up pair
    query: str  # "number", "reversed", "text" or "branch"
    kind: str
    label: Label
    features: np.void  # a structured row, which takes a tenth of a dictionary's memory


class Recounted:
    """A history whose frequencies count one pull request once more, or once less."""

    def __init__(self, history: History, pull: PullRequest, step: int) -> None:
        self._history, self._keys, self._step = history, count_terms([pull]).keys, step

    def __getattr__(self, name: str):
        return getattr(self._history, name)

    def frequencies(self, keys):
        return self._history.frequencies(keys) + self._step * np.isin(keys, self._keys)


def labelled_examples(project: str, weights: Table) -> Iterator[Example]:
    """Yield each pair as the later one's query, as the earlier one's, and as work not yet submitted."""
    corpus, rng, by_query = LABELLED[project], random.Random(0), defaultdict(dict)
    for label in read_labels(project):
        if label.draw not in KEPT_BACK:
            by_query[label.later][label.earlier] = label
    for later, labels in by_query.items():
        for query, kind, history, pull, before, wanted in _questions(corpus, later, labels, rng):
            for number, features in _ask(history, pull, before, wanted, weights).items():
                label = wanted[number]
                yield Example(
                    project, query, kind, label if pull.number else _anonymous(label, features), features
                )


def copied_examples(project: str, weights: Table) -> Iterator[Example]:
    """Yield real pull requests with a stranger's copy of their text or patch, which needs no label."""
    corpus, rng = LABELLED[project], random.Random(0)
    history, pulls = corpus.history(), list(INDEX.store.records(corpus.history().repo.pulls, diffs=False))
    titles = Counter(pull.title for pull in pulls)
    for original in history.pulls([pull.number for pull in rng.sample(pulls, COPIES)], diffs=True).values():
        copies = _patch_copies(original, rng.choice(pulls), rng) if original.diff else {}
        if titles[original.title] == 1 and len(original.title) > 20:
            copies["text"] = replace(
                _draft(original, rng), created_at=rng.choice([None, original.created_at])
            )
        label = Label(0, original.number, "same", "neither", 1, "copy")
        for query, copy in copies.items():
            seen = Recounted(history, copy, 1) if copy.number else history
            for features in _ask(
                seen, copy, copy.number or original.number + 1, [original.number], weights
            ).values():
                yield Example(project, query, corpus.kinds[0], label, features)


def resent_examples(project: str, weights: Table) -> Iterator[Example]:
    """Yield real pull requests with a stranger's whole copy for the same branch, where branches are known."""
    corpus, rng = LABELLED[project], random.Random(0)
    for kind in corpus.kinds if corpus.text else ():
        history = corpus.history(kind)
        told = [p.number for p in INDEX.store.records(history.repo.pulls, diffs=False) if p.base and p.body]
        for original in history.pulls(rng.sample(told, 2 * COPIES), diffs=True).values():
            gap = int(2 ** rng.uniform(0, 6))
            opened = original.created_at + timedelta(hours=gap * rng.uniform(0, 3))
            unknown = dict.fromkeys(("head", "commit", "commit_fingerprints"))
            copy = replace(
                original, number=original.number + gap, author=_STRANGER, created_at=opened, **unknown
            )
            label = Label(0, original.number, "same", "neither", 1, "copy")
            for features in _ask(
                Recounted(history, copy, 1), copy, copy.number, [original.number], weights
            ).values():
                yield Example(project, "number", kind, label, features)


def made_up_examples(weights: Table) -> Iterator[Example]:
    """Yield each made-up pair in two ways, and what else reaches the shortlist as unrelated."""
    rng = random.Random(0)
    for case, history, kind, first, second, name, own in staged("made-up", varied=True):
        questions = [("number", history, second, first), ("reversed", history, first, second)]
        if kind != "files" and rng.random() < 0.5:
            query, draft = (
                ("branch", _branch(second, rng)) if kind == "diffs" else ("text", _draft(second, rng))
            )
            questions[1] = (query, Recounted(history, second, -1), replace(draft, body=second.body), first)
        for query, seen, pull, other in questions:
            found = _ask(seen, pull, _ALL if pull.number else second.number, [other.number], weights, own)
            for number, features in found.items():
                label = Label(case, 0, name, "", 1, "made up") if number in own else _BYSTANDER
                yield Example(
                    "", query, kind, label if pull.number else _anonymous(label, features), features
                )


def _questions(corpus: Corpus, later: int, labels: dict[int, Label], rng: random.Random) -> Iterator[tuple]:
    def record(kind: str, number: int) -> list[PullRequest]:
        return list(corpus.history(kind).pulls([number], diffs=True).values())

    richest = corpus.kinds[0]
    for kind in (*corpus.kinds, *(["undated"] if rng.random() < 0.4 else [])):
        for pull in record(kind, later):
            yield "number", kind, corpus.history(kind), pull, rng.choice([later, later, _ALL]), labels
    for earlier, label in labels.items():
        for pull in record(kind := rng.choice([richest, *corpus.kinds]), earlier):
            yield "reversed", kind, corpus.history(kind), pull, _ALL, {later: label}
    for pull in record(kind := rng.choice([richest, *corpus.kinds]), later):
        yield "text", kind, Recounted(corpus.history(kind), pull, -1), _draft(pull, rng), later, labels
    for pull in record(richest, later) if corpus.clone else ():
        yield "branch", richest, Recounted(corpus.history(), pull, -1), _branch(pull, rng), later, labels


def _ask(
    history: History,
    pull: PullRequest,
    before: int,
    wanted: Collection[int],
    weights: Table,
    own: Collection[int] = (),
) -> dict[int, np.void]:
    """Return the features of the wanted numbers. Given `own`, add two of the shortlist from outside it."""
    evidence = gather(history, pull, before, also=wanted)
    likeness, numbers = measure_likeness(evidence, weights), evidence.numbers.tolist()
    rows = shortlist(evidence, likeness)[:12]
    wanted = [*wanted, *[numbers[row] for row in rows if own and numbers[row] not in own][:2]]
    rows += [row for row, number in enumerate(numbers) if number in wanted and row not in rows]
    pairs = [pair for pair in read_pairs(evidence, rows) if numbers[pair.row] in wanted]
    features = relation_features(evidence, likeness, pairs) if pairs else []
    return {numbers[pair.row]: _row(some) for pair, some in zip(pairs, features, strict=True)}


def _row(features: PairFeatures) -> np.void:
    return np.array(list(features.values()), np.float32).view(_layout(tuple(features)))[0]


@cache
def _layout(names: tuple[str, ...]) -> np.dtype:
    return np.dtype([(name, np.float32) for name in names])


def _anonymous(label: Label, features: np.void) -> Label:
    """With no author or base branch, a silent resubmission is a duplicate and a backport cannot be told."""
    if label.label == "resubmit" and not features["second names the first"]:
        return label._replace(label="same")
    return label._replace(label="unsure") if label.label == "backport" else label


def _draft(pull: PullRequest, rng: random.Random) -> PullRequest:
    """Its date makes the candidates count in the state that they then had."""
    return PullRequest(
        title=pull.title, body=pull.body if rng.random() < 0.6 else None, created_at=pull.created_at
    )


def _branch(pull: PullRequest, rng: random.Random) -> PullRequest:
    changes = {
        name: getattr(pull, name) for name in ("files", "diff", "generated_files", "commit_fingerprints")
    }
    return replace(_draft(pull, rng), author=_STRANGER, **changes)


def _patch_copies(original: PullRequest, other: PullRequest, rng: random.Random) -> dict[str, PullRequest]:
    default = f"Update {original.files[0].rpartition('/')[2]}"
    title, body = rng.choice([("wip", None), ("fix", None), (default, None), (other.title, other.body)])
    copy = replace(_branch(original, rng), title=title, body=body, commit_fingerprints=None)
    gap = int(2 ** rng.uniform(0, 9))
    opened = original.created_at + timedelta(hours=3 * gap)
    return {
        "branch": replace(copy, created_at=rng.choice([None, copy.created_at])),
        "number": replace(copy, number=original.number + gap, base=original.base, created_at=opened),
    }
