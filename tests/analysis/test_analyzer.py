import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from nltk.stem import PorterStemmer

from indexer import PullRequest
from indexer.analysis.analyzer import analyze
from indexer.analysis.bags import count_terms, term_keys, term_range
from indexer.analysis.definition import STOP_WORDS
from indexer.analysis.diffs import MAX_LINE_LENGTH
from indexer.analysis.fields import FIELD, words
from indexer.analysis.parts import IDENTIFIER, all_parts

FRAGMENTS = [*"aZ09_#/.:\\-@()=, \n\t\u3000İΣé修复ー", "::", "http://", "running", "The", "a/b.rb", "हिन्दी"]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=30).map("".join)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("Fixes ActionDispatch::Http::URL.", ["fix", "actiondispatch::http::url"]),
        ("Foo::Helpers and Cart\\Totals", ["foo::helpers", "cart\\totals"]),
        (
            "in `lib/cart/total.rb`, see docs/release-notes.md.",
            ["lib/cart/total.rb", "see", "docs/release-notes.md"],
        ),
        (".github/workflows/tests.yml", [".github/workflows/tests.yml"]),
        ("(https://example.com/issues?q=1#top).", ["https://example.com/issues?q=1#top"]),
        ("[notes](http://example.com/notes), then", ["note", "http://example.com/notes"]),
        ("https://example.com/wiki/Rounding_(maths)!", ["https://example.com/wiki/rounding_(maths)"]),
        ("Closes #10319, not 10319 or #12ab", ["close", "#10319", "10319", "12ab"]),
        ("enabling/disabling", ["enabl", "disabl"]),
        ("It was the best of all", ["best"]),
        ("Bump to v1.2.3.", ["bump", "v1.2.3"]),
        ("Исправить округление", ["исправить", "округление"]),
        ("हिन्दी अनुवाद", ["हिन्दी", "अनुवाद"]),
        ("修复购物车bug 和", ["修复", "复购", "购物", "物车", "bug", "和"]),
        ("カートの合計", ["カー", "ート", "トの", "の合", "合計"]),
        ("", []),
    ],
)
def test_terms(text, terms):
    assert analyze(text) == terms


def test_words_are_stemmed_as_by_nltk_in_the_mode_that_agrees_with_lucene():
    pieces = "a e i y yy b c cc l ll s ss t tt w 00 é bl log ed ing es ies eed at iz ation al ion ic ous ness"
    stem, dice = PorterStemmer(mode="MARTIN_EXTENSIONS").stem, random.Random(1)
    for _ in range(30_000):
        word = "".join(dice.choices(pieces.split(), k=dice.randint(1, 5)))
        assert analyze(word) == ([] if word in STOP_WORDS else [stem(word)]), word


@given(texts, texts)
@example("a::" * 20_000, "b" * 60_000 + " word" * 70_000)
def test_bags_count_exactly_the_analyzers_terms(title, body):
    bag = count_terms([PullRequest(title=title, body=body)])
    for field, text in (("title", title), ("description", body)):
        keys, counts = np.unique(term_keys(FIELD[field], analyze(text)), return_counts=True)
        held = term_range(bag.keys, FIELD[field])
        assert (bag.keys[held].tolist(), bag.counts[held].tolist()) == (keys.tolist(), counts.tolist())


def test_identifiers_are_also_split():
    assert words("HTTPClient::send_request") == (
        *("httpclient::send_request", "httpclient", "http", "client"),
        *("send_request", "send", "request"),
    )


@given(st.lists(st.text("aZ9_ .-\t\x1cé—") | st.sampled_from(["x" * 100, "y" * 101]), min_size=1))
def test_a_changed_line_gives_all_of_its_identifiers(pieces):
    line = "".join(pieces)[:MAX_LINE_LENGTH]
    parts = all_parts(PullRequest(title="", diff=f"--- a/a.rb\n+++ b/a.rb\n@@ -1 +1 @@\n+{line}\n"))
    assert parts["source_words"] == IDENTIFIER.findall(line)


@pytest.mark.slow
def test_importing_the_library_leaves_its_host_as_it_was():
    script = """
import gc, os, sys, tracemalloc, numpy
state = lambda: (dict(os.environ), gc.get_threshold(), gc.isenabled(), sys.path[:], sys.stdout)
before = state()
tracemalloc.start()
import indexer.analysis.batches, indexer.cli, indexer.index
held, most = tracemalloc.get_traced_memory()
assert most - held < 10 << 20, "freeing a large block retunes malloc"
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
