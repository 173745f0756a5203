"""The one parser for names, addresses and citations."""

import pytest

from indexer.errors import InputError
from indexer.model import Address
from indexer.refs import Ref, citations, parse_ref, parse_remote, parse_repo

SHORT, GITHUB = Address(None, "acme/shop"), Address("github.com", "acme/shop")
NESTED = Address("gitlab.com", "acme/web/shop")


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("Acme/Shop", SHORT),
        ("acme.org/shop.js", Address(None, "acme.org/shop.js")),
        ("GitHub.com/acme/shop", GITHUB),
        ("https://www.github.com:443/acme/shop.git/", GITHUB),
        ("gitlab.com/acme/web/shop", NESTED),
        ("http://127.0.0.1:8080/acme/shop", Address("127.0.0.1:8080", "acme/shop")),
        ("https://intranet/acme/shop", Address("intranet", "acme/shop")),
    ],
)
def test_a_repository_is_read_and_can_be_written_back(text, address):
    assert parse_repo(text) == parse_repo(str(address)) == address


@pytest.mark.parametrize(
    "text",
    [
        "shop",
        "a/b/c",
        "acme/..",
        "h.io/../shop",
        "acme/ſhop",
        "acme/shop\n",
        "https://me:secret@h.io/acme/shop",
    ],
)
def test_anything_else_is_refused_and_no_password_is_repeated(text):
    with pytest.raises(InputError, match="is not a repository name") as raised:
        parse_repo(text)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "ref"),
    [
        ("12", Ref(None, None, 12)),
        ("#12", Ref(None, None, 12)),
        ("!12", Ref(None, "pull", 12)),
        ("acme/shop#12", Ref(SHORT, None, 12)),
        ("https://github.com/acme/shop/pull/12/files#diff-1", Ref(GITHUB, "pull", 12)),
        ("github.com/acme/shop/issues/12", Ref(GITHUB, "issue", 12)),
        ("https://gitlab.com/acme/web/shop/-/merge_requests/12", Ref(NESTED, "pull", 12)),
        ("https://codeberg.org/acme/shop/pulls/12", Ref(Address("codeberg.org", "acme/shop"), "pull", 12)),
        *[(text, None) for text in ("0", "9999999999", "acme/shop", "acme/shop12", "fix #12", "١٢", "")],
    ],
)
def test_a_reference_is_read(text, ref):
    assert parse_ref(text) == ref


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("git@github.com:Acme/Shop.git", GITHUB),
        ("ssh://git@ssh.github.com:443/acme/shop", GITHUB),
        ("https://me:secret@gitlab.com/acme/web/shop.git/", NESTED),
        ("http://127.0.0.1:8080/acme/shop.git", Address("127.0.0.1:8080", "acme/shop")),
        ("git@github.com-work:acme/shop.git", SHORT),
        ("work:acme/shop", SHORT),
        ("/srv/git/acme/shop.git", SHORT),
        ("file:///srv/git/acme/shop.git", SHORT),
        ("../shop", None),
        ("https://example.com/shop", None),
    ],
)
def test_a_remote_is_read(url, address):
    assert parse_remote(url) == address


@pytest.mark.parametrize(
    ("lead", "cited", "ref"),
    [
        ("", "#7", Ref(None, None, 7)),
        ("Fixes (", "GH-7", Ref(None, None, 7)),
        ("See PR", "#7", Ref(None, None, 7)),
        ("See ", "!7", Ref(None, "pull", 7)),
        ("See:", "acme/shop#7", Ref(SHORT, None, 7)),
        ("See ", "other/project/issues/781", Ref(Address(None, "other/project"), "issue", 781)),
        ("[it](", "https://github.com/acme/shop/pull/7", Ref(GITHUB, "pull", 7)),
        ("In ", "https://gitlab.com/acme/web/shop/-/merge_requests/7", Ref(NESTED, "pull", 7)),
        ("At ", "http://h.io:81/acme/shop/pull/7", Ref(Address("h.io:81", "acme/shop"), "pull", 7)),
    ],
)
def test_a_citation_has_its_position_repository_and_number(lead, cited, ref):
    assert list(citations(f"{lead}{cited}).")) == [(len(lead), ref)]


def test_what_only_looks_like_a_citation_is_passed_over():
    text = "&#39; https://bugs.example.org/issues/7 https://example.org/#7 high-7 #7th wow!7 #0"
    assert list(citations(text)) == []
    assert [ref.number for _, ref in citations("#1/#2,#3")] == [1, 2, 3]
