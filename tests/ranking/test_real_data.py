"""Exactness and recall on real pull requests."""

import json
import random
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from indexer import Index
from indexer.sources.files import from_json, read_pairs, read_pulls
from tests.support.reference import Reference, assert_exact

# Originals that `full` puts in the top 1, 5 and 20, from the text and files of each corpus.
FOUND = {
    "bitcoin": (135, 182, 200),
    "symfony": (146, 192, 204),
    "ruff": (17, 19, 20),
    "bips": (25, 35, 39),
    "ripgrep": (11, 16, 21),
}
# Made-up pairs, each of a kind that users of similar tools have reported, to set on top of a real history.
CASES = list(map(json.loads, Path(__file__).with_name("verdict_cases.jsonl").read_text().splitlines()))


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


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_a_case_gets_its_verdict(real, case):
    repo, pulls = f"real/{case['background']}", list(map(from_json, case["records"]))
    real.add(repo, pulls)
    try:
        found = {match.number: match.verdict for match in real.find(repo, case["query"], k=100)}
    finally:
        real.remove(repo, [pull.number for pull in pulls])
    assert case["other"] in found
    if case["want"] == "listed first":
        assert next(iter(found)) == case["other"]
    else:
        assert (found[case["other"]] == "likely") == (case["want"] == "likely")


@pytest.mark.parametrize("name", ["bitcoin", "ruff"])
def test_scores_fall_and_agree_with_their_verdicts(real, corpora, name):
    seen = set()
    drawn = random.Random(1).sample([pull.number for pull in real.export(f"real/{name}")], 300)
    for number in [*drawn, *(duplicate for duplicate, _ in read_pairs(corpora / f"{name}.pairs.csv"))]:
        matches = real.find(f"real/{name}", number, k=20)
        assert [match.score for match in matches] == sorted((match.score for match in matches), reverse=True)
        for match in matches:
            least, below = {"likely": (0.7, 1.01), "possible": (0.3, 0.7)}.get(match.verdict, (0, 0.3))
            assert least <= match.score < below
            assert (match.relation is not None) == (match.verdict == "related")
            seen.add(match.verdict)
    assert seen == {"likely", "possible", "related", None}


def test_a_strangers_whole_copy_is_likely_from_its_text_alone(real):
    repo, verdicts = "real/bitcoin", []
    latest = [pull for pull in real.export(repo) if pull.body][-2000:]
    for original in random.Random(2).sample(latest, 20):
        opened = original.created_at + timedelta(hours=1)
        copy = replace(original, number=original.number + 1, author="stranger", head=None, created_at=opened)
        found = {match.number: match.verdict for match in real.find(repo, copy)}
        verdicts.append(found[original.number])
    assert verdicts.count("likely") >= 17
