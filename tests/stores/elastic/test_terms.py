"""The server makes the terms that Python makes, and survives any text."""

import sys
import unicodedata
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from indexer import Index, PullRequest
from indexer.analysis.analyzer import analyze
from indexer.sources.files import read_pulls
from tests.support.elastic_checks import REPO, name_of
from tests.support.reference import Reference, assert_exact, random_pulls
from tests.support.search_server import client_for, fresh_store

# Java and Python ship different editions of Unicode, and agree on the characters that both know.
KNOWN = [c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c) not in ("Cn", "Co", "Cs")]
PIECES = [
    *["::", ".", "/", "\\", "#", "-", "_", "@", "(", ")", "?", "=", ",", " ", "\n", "\r", "\t", "'"],
    *["https://", "HTTP://", "lib", "Cart", "running", "ponies", "was", "The", "e.g", "12", ".rb", "a" * 254],
    *[
        "İ",
        "Σ",
        "ß",
        "é",
        "e\u0301",
        "合",
        "计",
        "カー",
        "𠀀",
        "𝐀",
        "한글",
        "क्षि",
        "٣",
        "🛒",
        "\u3000",
        "\x00",
    ],
]


@pytest.fixture(scope="module")
def on_server(search_server):
    with fresh_store(search_server) as url, Index(url) as index, closing(client_for(url)) as client:
        index.add(REPO, [])

        def terms(text):
            reply = client.indices.analyze(
                index=name_of(url), field="description", text=text, filter_path="tokens.token"
            )
            return [token["token"] for token in reply.body.get("tokens", [])]

        yield terms


def assert_same_terms(on_server, texts):
    text = "\n".join(texts)
    for start in range(0, len(text), 9000):  # `_analyze` gives at most 10,000 terms
        assert on_server(text[start : start + 9000]) == analyze(text[start : start + 9000])


def test_concepts_stay_whole(on_server):
    text = "The Cart::Totals was rounding lib/cart/totals.rb, see https://example.com/a?b=1. #10319 合计错误"
    assert on_server(text) == [
        *["cart::totals", "round", "lib/cart/totals.rb", "see", "https://example.com/a?b=1", "#10319"],
        *["合计", "计错", "错误"],
    ]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES) | st.sampled_from(KNOWN), min_size=1, max_size=40).map("".join))
def test_any_text_gives_the_same_terms(on_server, text):
    assert on_server(text) == analyze(text)


def test_every_character_gives_the_same_terms(on_server):
    assert_same_terms(on_server, [f"x{character}ing" for character in KNOWN])


@pytest.mark.parametrize("name", ["bitcoin", "symfony"])
def test_real_text_gives_the_same_terms(on_server, corpora, name):
    pulls = read_pulls(corpora / f"{name}.jsonl.gz")
    assert_same_terms(on_server, [f"{pull.title}\n{pull.body or ''}" for pull in pulls])


@pytest.mark.parametrize(
    "body",
    [
        "a::" * 20_000,
        "q" * 60_000,
        " ".join(f"w{n}x" for n in range(9000)),
        "zebra " * 70_000,
        "a/" * 30_000,
        # Java's matcher recurses wherever the width of a character changes.
        "https://" + "a𝐀" * 30_000,
        ("a𝐀" * 127 + "::") * 200,
        ("a𝐀" * 63 + "/") * 400,
        "合𠀀" * 30_000,
    ],
    ids=lambda body: ascii(body[:9]),
)
def test_extreme_descriptions_are_indexed_and_found(elastic_url, body):
    pulls = random_pulls(range(1, 21)) + [PullRequest(number=n, title=f"t{n}", body=body) for n in (21, 22)]
    with Index(elastic_url) as index:
        index.add(REPO, pulls)
        assert_exact(index, REPO, Reference(pulls), pulls[-1])
        best = index.find(REPO, 22, method="tfidf")[0]
        assert (best.number, best.score) == (21, pytest.approx(1))
        assert index.find(REPO, 22)[0].number == 21
