import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from nltk.stem import PorterStemmer

from indexer import PullRequest
from indexer.analysis.analyzer import analyze
from indexer.analysis.bags import count_terms, term_keys, term_range
from indexer.analysis.definition import STOP_WORDS
from indexer.analysis.fields import FIELD, words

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


@given(st.from_regex(r"[a-z]{1,8}(s|ing|ed|ational|ly|ness|ement|ize)?", fullmatch=True))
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
