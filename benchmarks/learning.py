"""Fits the weights: a softmax over each query's candidates for the order, then a logistic for confidence."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.examples import Example
from indexer.ranking.evidence import LEVELS
from indexer.ranking.features import confidence_features, ranking_features
from indexer.ranking.full import matches, rank
from indexer.ranking.weights import Table, Weights, weigh

SAME_AUTHOR = -5.0
LIKELY_SHARE = 0.036
POSSIBLE_SHARE = 0.12
# These may count against a candidate. More of any other feature never does.
SIGNED = ("time:", "base:", "constant", "undoes:")


def fit(examples: Sequence[Example]) -> Weights:
    ranking = fit_ranking(examples)
    weights = Weights(ranking, SAME_AUTHOR, 0, fit_confidence(examples, ranking), -np.inf, -np.inf)
    # The thresholds are set where given shares of ordinary pull requests in the clones pass them.
    drawn = [e for e in examples if e.view == "whole" and not e.original and not e.corpus.text]
    peaks = np.array([_peak(example, weights) for example in drawn])
    likely, possible = np.quantile(peaks, [1 - LIKELY_SHARE, 1 - POSSIBLE_SHARE]).round(3).tolist()
    slope, offset = weights.confidence["score"][-1], weights.confidence["constant"][-1]
    return replace(weights, midpoint=round((possible - offset) / slope, 3), likely=likely, possible=possible)


def _peak(example: Example, weights: Weights) -> float:
    """The highest confidence among the first matches that no rule keeps from being likely."""
    ranking = rank(example.evidence, weights)
    rows = dict(zip(ranking.numbers[:3].tolist(), ranking.order.tolist(), strict=False))
    allowed = matches(ranking, list(rows.values()), only=["likely"])
    return max((ranking.confidence[rows[match.number]] for match in allowed), default=-99)


def fit_confidence(examples: Sequence[Example], ranking: Table) -> Table:
    """Tells a labelled original from the best match of an ordinary pull request."""
    rows, levels, truths, names = [], [], [], []
    for example in examples:
        evidence = example.evidence
        scores = weigh(ranking, ranking_features(evidence), evidence.levels)
        best = [row for row in np.argsort(-scores) if not evidence.same_author[row]][:3]
        chosen = (
            [row for row in best if evidence.numbers[row] == example.original]
            if example.original
            else best[:1]
        )
        for row in chosen:
            features = confidence_features(evidence, scores)
            names = list(features)
            rows.append([values[row] for values in features.values()])
            levels.append(evidence.levels[row])
            truths.append(bool(example.original))
    truth, level = np.array(truths), np.array(levels)
    # Both kinds weigh the same at every level, so that confidence means the same at each.
    kinds = 2 * level + truth
    share = len(truth) / 6 / np.bincount(kinds)[kinds]

    def loss(scores):
        return share @ np.logaddexp(0, np.where(truth, -scores, scores)), share * (expit(scores) - truth)

    return _fit(names, np.array(rows), level, loss, shrink=1, agree=1)


def fit_ranking(examples: Sequence[Example], without: str = "") -> Table:
    rows, levels, targets, names = [], [], [], []
    for example in examples:
        evidence = example.evidence
        # One author's own duplicates were never labelled, so they are no evidence either way.
        kept = evidence.same_author == 0
        if example.view != "small" and example.original in evidence.numbers[kept]:
            features = ranking_features(evidence)
            names = list(features)
            used = [not name.startswith(f"{without}:") for name in names]
            rows.append(np.array(list(features.values())).T[kept] * used)
            levels.append(evidence.levels[kept])
            targets.append(evidence.numbers[kept] == example.original)
    lengths = [len(some) for some in rows]
    starts, target = np.cumsum([0, *lengths[:-1]]), np.concatenate(targets)

    def loss(scores):
        odds = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(lengths))
        chances = odds / np.add.reduceat(odds, starts).repeat(lengths)
        return -np.log(chances[target]).sum(), chances - target

    return _fit(names, np.concatenate(rows), np.concatenate(levels), loss, shrink=0.3, agree=1)


def _fit(names, rows, levels, loss, shrink, agree) -> Table:
    """One weight for each feature and level, drawn towards 0 by `shrink` and to each other by `agree`."""
    blocks = [(levels == level).nonzero()[0] for level in range(len(LEVELS))]
    data = [np.asfortranarray(rows[block], np.float32) for block in blocks]
    scale = np.maximum(rows.std(axis=0), 0.05)  # only to help the optimiser

    def objective(flat):
        weights = flat.reshape(len(LEVELS), -1) / scale
        scores = np.empty(len(rows))
        for block, x, w in zip(blocks, data, weights, strict=True):
            scores[block] = x @ w.astype(np.float32)
        value, slopes = loss(scores)
        apart = (weights - weights.mean(axis=0)) * free
        gradient = np.array(
            [slopes[block].astype(np.float32) @ x for block, x in zip(blocks, data, strict=True)], float
        )
        gradient += shrink * weights * free + agree * apart
        value += (shrink * (weights**2 * free).sum() + agree * (apart**2).sum()) / 2
        return value, (gradient / scale).ravel()

    free = np.array([name != "constant" for name in names]) + 0.0
    # A feature that a level lacks keeps the weight 0 there.
    bounds = [
        (0, 0) if not x[:, column].any() else (None if name.startswith(SIGNED) else 0, None)
        for x in data
        for column, name in enumerate(names)
    ]
    best = minimize(objective, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x
    weights = (best.reshape(len(LEVELS), -1) / scale).round(3) + 0.0
    return {name: tuple(column) for name, column in zip(names, weights.T.tolist(), strict=True)}
