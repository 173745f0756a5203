import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nltk.stem import PorterStemmer

from indexer import PullRequest
from indexer.analysis.analyzer import analyze
from indexer.analysis.bags import count_terms, term_keys, term_range
from indexer.analysis.definition import STOP_WORDS
from indexer.analysis.diffs import MAX_LINE_LENGTH
from indexer.analysis.fields import FIELD, words
from indexer.analysis.parts import IDENTIFIER, all_parts
from tests.conftest import SHOP
from tests.support.reference import write_lines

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


SUFFIXES = "[a-z]|s|ies|ing|eed|ed|ational|ly|ness|ement|ize|ll|e|ion"


@settings(max_examples=500)
@given(st.from_regex(rf"([abey1_]{{0,7}}_)?[a-z]{{0,8}}({SUFFIXES}){{1,2}}", fullmatch=True))
def test_words_are_stemmed_as_by_the_whole_of_nltk(word):
    stem = PorterStemmer(mode="MARTIN_EXTENSIONS").stem(word)
    assert analyze(word) == ([] if word in STOP_WORDS else [stem])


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


@pytest.fixture
def find(prdup):
    """Indexes the shop in another process. Calling it gives an answer, and whether that needed nltk."""
    prdup("index", "acme/shop", "--file", SHOP)

    def run(*query):
        done = prdup("find", "acme/shop", *query, "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        return json.loads(done.stdout)["matches"], " nltk\n" in done.stderr

    return run


@pytest.mark.slow
def test_only_a_word_that_was_never_indexed_needs_nltk(find):
    assert find(812)[1] is False
    assert find("--title", "Rounding zeppelins")[1] is True


def test_links_and_identifiers_need_no_stem_that_indexing_did_not_save(find, prdup, tmp_path):
    body = "See https://example.com/zeppelins#issuecomment-1 and join_implicit_concatenated_string_enabled"
    titles = ["Round the totals of generated carts", "Round the totals of explicitly carts"]
    pulls = [PullRequest(number=n, title=title, body=body) for n, title in enumerate(titles, 900)]
    prdup("index", "acme/shop", "--file", write_lines(tmp_path / "in", pulls))
    matches, needed_nltk = find(901)
    assert (matches[0]["number"], needed_nltk) == (900, False)


def test_the_table_of_stems_holds_no_word(find, tmp_path):
    matches, needed_nltk = find("--title", "Happy zeppelins are rounding")
    assert needed_nltk and find("--title", "Happy zeppelins are rounding") == (matches, False)
    saved = (tmp_path / "cache" / "prdup" / "stems.sqlite3").read_bytes()
    assert not any(word in saved for word in (b"happ", b"zeppelin", b"round"))


def alter_stems(path):
    with closing(sqlite3.connect(path)) as table, table:
        table.execute("UPDATE stems SET stem = 'wrong'")


def block(path):
    path.unlink()
    path.mkdir()


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_text("x" * 9000), alter_stems, block]
)
def test_a_lost_table_of_stems_changes_no_answer_and_is_written_again(find, tmp_path, damage):
    matches, _ = find(812)
    damage(tmp_path / "cache" / "prdup" / "stems.sqlite3")
    assert find(812) == (matches, True)
    assert find(812)[0] == matches
    assert find(812) == (matches, damage is block)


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
