"""Exactness and recall on real pull requests."""

import random

import pytest

from indexer import Index
from indexer.sources.files import read_pulls
from indexer.sources.pairs import read_pairs
from tests.histories import Reference, assert_exact


@pytest.fixture(scope="module")
def real(corpora, tmp_path_factory):
    with Index(tmp_path_factory.mktemp("real")) as index:
        for name in ("bitcoin", "symfony", "ruff", "bips", "ripgrep"):
            index.add(f"real/{name}", read_pulls(corpora / f"{name}.jsonl.gz"))
        yield index


def recall(index, corpora, name, method):
    return index.evaluate(f"real/{name}", read_pairs(corpora / f"{name}.pairs.csv"), method=method).at


def test_bitcoin_scores_and_top_20_equal_scikit_learns(real):
    pulls = list(real.export("real/bitcoin"))
    reference = Reference(pulls)
    for pull in random.Random(0).sample(pulls, 400):
        assert_exact(real, "real/bitcoin", reference, pull, k=20)


@pytest.mark.parametrize("method", ["tfidf", "full"])
def test_the_readme_example_finds_its_original(real, method):
    assert real.find("real/bitcoin", 24344, method=method)[0].number == 22087


@pytest.mark.parametrize("name", ["bitcoin", "symfony"])
def test_both_fields_find_half_and_beat_either_alone(real, corpora, name):
    both, title, description = (recall(real, corpora, name, m)[20] for m in ("tfidf", "title", "description"))
    assert both >= 0.5
    assert both > max(title, description)
