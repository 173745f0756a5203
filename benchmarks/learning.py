"""Fits the model: linear weights on the known duplicates, then boosted trees on the labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import lightgbm
import numpy as np
from scipy.optimize import minimize

from benchmarks.corpora import Corpus
from benchmarks.examples import Example
from indexer.ranking.evidence import LEVELS
from indexer.ranking.full import gather
from indexer.ranking.likeness import likeness_features
from indexer.ranking.trees import OTHERWISE, Forest, Model, Table

SLOPE = 0.5
DEPTH, ROUNDS = 7, 1000

# These may count against a candidate. More of any other feature never does.
_SIGNED = ("time:", "base:", "constant")
# More of the first kind never makes a duplicate less likely, and more of the second never makes it more so.
_RISING = (
    "likeness",
    "content",
    "lead over the best",
    "same patch",
    "same bump",
    "both close",
    "title: cosine",
    "words: cosine",
    "patch: of either",
)
_FALLING = ("title: opposite", "subject: least missing", "merged ones that close it", "one is a revert")
_TREES = {
    "learning_rate": 0.06,
    "num_leaves": 24,
    "max_depth": DEPTH,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.3,
    "lambda_l2": 20,
    "max_bin": 63,
    "extra_trees": True,
    "boost_from_average": False,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
_SMALL_TREES = _TREES | {"learning_rate": 0.25, "num_leaves": 16, "extra_trees": False}


class Search(NamedTuple):
    """The candidates for a known duplicate, and which of them is its original."""

    project: str
    features: dict[str, np.ndarray]
    levels: np.ndarray
    original: np.ndarray


def searches(corpus: Corpus) -> Iterator[Search]:
    for kind in (*corpus.kinds, *(["mixed"] if corpus.clone else [])) if corpus.pairs() else ():
        history = corpus.history(kind)
        for duplicate, original in corpus.pairs():
            for pull in history.pulls([duplicate], diffs=True).values():
                evidence = gather(history, pull, duplicate)
                # The known pairs leave out one author's own duplicates, so those are no evidence either way.
                kept = evidence.same_author == 0
                if original in evidence.numbers[kept]:
                    features = {name: values[kept] for name, values in likeness_features(evidence).items()}
                    yield Search(
                        corpus.project, features, evidence.levels[kept], evidence.numbers[kept] == original
                    )


def fit_likeness(known: Sequence[Search]) -> Table:
    """Fit a softmax over each query's candidates. A feature's weights are drawn to 0 and to each other."""
    names, lengths = list(known[0].features), [len(search.levels) for search in known]
    rows = np.concatenate([np.array(list(search.features.values()), np.float32).T for search in known])
    levels = np.concatenate([search.levels for search in known])
    starts, target = np.cumsum([0, *lengths[:-1]]), np.concatenate([search.original for search in known])
    blocks = [(levels == level).nonzero()[0] for level in range(len(LEVELS))]
    data = [np.asfortranarray(rows[block]) for block in blocks]
    scale = np.maximum(rows.std(axis=0), 0.05)  # only to help the optimiser
    free = np.array([name != "constant" for name in names]) + 0.0

    def objective(flat):
        weights, scores = flat.reshape(len(LEVELS), -1) / scale, np.empty(len(rows))
        for block, x, w in zip(blocks, data, weights, strict=True):
            scores[block] = x @ w.astype(np.float32)
        odds = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(lengths))
        chances = odds / np.add.reduceat(odds, starts).repeat(lengths)
        slopes, apart = (chances - target).astype(np.float32), (weights - weights.mean(axis=0)) * free
        gradient = np.array([slopes[block] @ x for block, x in zip(blocks, data, strict=True)], float)
        penalty = (0.3 * (weights**2 * free).sum() + (apart**2).sum()) / 2
        return penalty - np.log(chances[target]).sum(), (
            (gradient + 0.3 * weights * free + apart) / scale
        ).ravel()

    # A feature that a level lacks keeps the weight 0 there.
    bounds = [
        (0, 0) if not x[:, column].any() else (None if name.startswith(_SIGNED) else 0, None)
        for x in data
        for column, name in enumerate(names)
    ]
    best = minimize(objective, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-8).x
    weights = (best.reshape(len(LEVELS), -1) / scale).round(3) + 0.0
    return {name: tuple(column) for name, column in zip(names, weights.T.tolist(), strict=True)}


def fit_model(likeness: Table, examples: Sequence[Example]) -> Model:
    """Fit the trees for every output, and join them into one forest."""
    examples = [example for example in examples if example.label.label != "unsure"]
    names = list(examples[0].features.dtype.names)
    rows = np.array([np.frombuffer(example.features, np.float32) for example in examples])
    labels, wider = (np.array([getattr(e.label, name) for e in examples]) for name in ("label", "wider"))
    weights = np.array([weight(example) for example in examples])

    def trees(options: dict, rounds: int, used: np.ndarray, truth: np.ndarray, start=None) -> list[dict]:
        data = lightgbm.Dataset(rows[used], truth[used], weight=weights[used], init_score=start)
        return [
            tree["tree_structure"] for tree in lightgbm.train(options, data, rounds).dump_model()["tree_info"]
        ]

    everything, start = np.ones(len(rows), bool), SLOPE * rows[:, names.index("likeness")]
    offset = -SLOPE * 10 - 1
    signs = [name.startswith(_RISING) - name.startswith(_FALLING) for name in names]
    same = trees(
        _TREES | {"objective": "binary", "monotone_constraints": signs},
        ROUNDS,
        everything,
        labels == "same",
        start + offset,
    )
    classes = np.array([OTHERWISE.index(label) if label in OTHERWISE else -1 for label in labels])
    others = trees(
        _SMALL_TREES | {"objective": "multiclass", "num_class": len(OTHERWISE)}, 40, classes >= 0, classes
    )
    sides = [
        trees(
            _SMALL_TREES | {"objective": "binary", "learning_rate": 0.1, "min_data_in_leaf": 100},
            60,
            wider != "",
            wider == side,
        )
        for side in ("earlier", "later")
    ]
    outputs = [
        [{"leaf_value": offset}, *same],
        *(others[i :: len(OTHERWISE)] for i in range(len(OTHERWISE))),
        *sides,
    ]
    return Model(likeness, _forest(names, outputs), SLOPE)


def weight(example: Example) -> float:
    """A label is seen many times over, and counts most as it was drawn."""
    if example.label.draw == "bystander":
        return 0.7
    if example.label.draw == "made up":
        return 3.0 if example.label.label == "same" and example.kind == "text" else 1.5
    as_drawn = example.kind == "diffs" or example.project == "bitcoin"
    share = 0.4 if example.query != "number" else 1 if as_drawn else 0.6
    # Most pairs were drawn for what their diffs share, so without diffs they hold too few false alarms.
    if example.label.label != "same" and LEVELS[int(example.features["level"])] != "diff":
        share *= 2.2
    return share * example.label.weight**0.5 * (0.5 if example.label.draw == "copy" else 1)


def _forest(names: list[str], outputs: list[list[dict]]) -> Forest:
    nodes = [tree for trees in outputs for tree in trees]
    bounds = np.cumsum([0, *map(len, outputs)]).tolist()
    left = []
    for place, node in enumerate(nodes):  # which grows as it is read
        left.append(len(nodes) if "threshold" in node else place)
        nodes += [node["left_child"], node["right_child"]] if "threshold" in node else []
    return Forest(
        features=names,
        depth=DEPTH,
        roots=[list(range(bounds[i], bounds[i + 1])) for i in range(len(outputs))],
        left=np.array(left, "<u2").tobytes(),
        feature=np.array([node.get("split_feature", 0) for node in nodes], "u1").tobytes(),
        threshold=np.array([node.get("threshold", np.inf) for node in nodes], "<f4").tobytes(),
        value=np.array([node.get("leaf_value", 0) for node in nodes], "<f4").tobytes(),
    )
