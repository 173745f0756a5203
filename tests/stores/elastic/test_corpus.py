"""On a real history, the cluster answers as the embedded store does."""

import random

import pytest

from indexer import Index
from indexer.sources.files import read_pairs, read_pulls

REPO = "bitcoin/bitcoin"
QUERIES = 500
# The last three are small enough to leave the stored norms as stale as they ever get.
TEN_PARTS = [0.01, 0.02, 0.04, 0.08, 0.12, 0.2, 0.94, 0.96, 0.98, 1]


@pytest.fixture(scope="module")
def pulls(corpora):
    return sorted(read_pulls(corpora / "bitcoin.jsonl.gz"), key=lambda pull: pull.number)


@pytest.fixture(scope="module")
def local(pulls, tmp_path_factory):
    with Index(tmp_path_factory.mktemp("bitcoin")) as index:
        index.add(REPO, pulls)
        yield index


@pytest.mark.parametrize("shares", [[1], TEN_PARTS], ids=["whole", "in parts"])
def test_answers_equal_the_embedded_stores(elastic_url, pulls, local, corpora, shares):
    ends = [round(share * len(pulls)) for share in shares]
    longest = sorted(pulls, key=lambda pull: len(set((pull.body or "").split())))[-3:]
    with Index(elastic_url) as remote:
        for start, end in zip([0, *ends], ends, strict=False):
            remote.add(REPO, pulls[start:end])
        same = 0
        for pull in random.Random(0).sample(pulls, QUERIES - 3) + longest:
            ours, theirs = (scores(index, pull) for index in (remote, local))
            same += list(ours) == list(theirs)
            assert all(abs(ours[number] - theirs[number]) < 1e-5 for number in ours.keys() & theirs.keys())
        pairs = list(read_pairs(corpora / "bitcoin.pairs.csv"))
        recall, expected = (index.evaluate(REPO, pairs).at for index in (remote, local))
    print(f"{same} of {QUERIES} lists are the same; recall {recall} against {expected}")
    assert same >= 0.99 * QUERIES
    assert recall == pytest.approx(expected, abs=0.01)


def scores(index, pull):
    return {match.number: match.score for match in index.find(REPO, pull.number, method="tfidf")}
