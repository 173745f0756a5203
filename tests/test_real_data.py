"""Exactness and recall on real pull requests."""

import random

import pytest

from indexer import Index
from indexer.sources.files import read_pairs, read_pulls
from tests.histories import Reference, assert_exact

# Originals that `full` puts in the top 1, 5 and 20, from the text and files of each corpus.
FOUND = {
    "bitcoin": (134, 184, 202),
    "symfony": (146, 192, 204),
    "ruff": (17, 19, 20),
    "bips": (25, 35, 39),
    "ripgrep": (11, 16, 21),
}


@pytest.fixture(scope="module")
def real(corpora, tmp_path_factory):
    with Index(tmp_path_factory.mktemp("real")) as index:
        for name in FOUND:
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


@pytest.mark.parametrize(("name", "least"), FOUND.items())
def test_full_finds_as_many_as_it_did(real, corpora, name, least):
    pairs = len(read_pairs(corpora / f"{name}.pairs.csv"))
    found = [round(pairs * recall(real, corpora, name, "full")[k]) for k in (1, 5, 20)]
    # One pair of slack, for a near tie that another processor rounds the other way.
    assert all(now >= before - 1 for now, before in zip(found, least, strict=True)), found
