"""The facts of a comparison, and the suggested keeper."""

import pytest
from msgspec.structs import replace

from indexer import Live, PullRequest
from indexer.triage import findings
from indexer.triage.comparing import suggest_keeper
from tests.support.made_pulls import REPO, made


@pytest.mark.parametrize("most", [2, 10_000])
def test_merges_are_counted_alike_with_and_without_a_scan(index, monkeypatch, most):
    monkeypatch.setattr(findings, "_MOST_BY_AUTHORS", most)
    authors = ["ana", "ana", "Ana", "ana[bot]", "bo", None]
    done = [PullRequest(number=n, title="x", author=a, state="merged") for n, a in enumerate(authors, 10)]
    asked = [PullRequest(number=n, title="y", author=a) for n, a in enumerate(["ana", "bo", "cy", None], 1)]
    index.add(REPO, [*asked, *done])
    for _ in range(2):
        assert [side.author_merged for side in index.compare(REPO, [1, 2, 3, 4]).sides] == [2, 1, 0, 0]
        assert index.compare(REPO, [4]).sides[0].author_merged == 0
        index.scan(REPO)


def test_each_side_has_its_facts_and_what_only_it_does(index):
    wider = made(3, "pool", also=["slug"], body="Fixes #77")
    elsewhere = PullRequest(number=4, title="No more is known")
    tested = replace(wider, files=(*wider.files, "test/pool_test.rb"))
    index.add(REPO, [made(1, "pool"), made(2, "pool", draft=True), tested, elsewhere])
    index.add(REPO, [made(5, "cron", state="merged", author="author-3")])
    comparison = index.compare(REPO, [1, 2, 3, 4])
    first, second, third, fourth = comparison.sides
    assert (first.identical_to, second.identical_to, third.identical_to) == ((2,), (1,), ())
    assert (first.only, second.draft, third.live) == ((), True, Live("unknown", "unknown", "unknown"))
    assert (third.files, third.tests, third.added, third.removed, third.author_merged) == (3, 1, 2, 2, 1)
    assert third.only == (
        "the change to lib/slug.rb",
        "adding transliterate(name).parameterize",
        "removing name.downcase",
        "closing #77",
    )
    assert (fourth.files, fourth.added, fourth.tests, fourth.created_at) == (None,) * 4
    [group] = index.scan(REPO).groups
    assert (comparison.keep, comparison.why) == (group.keep, group.why) != (1, "came first")
    assert index.compare(REPO, [1, 2, 3, 4]) == comparison
    assert index.compare(REPO, [1]).keep is None


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {}, (1, "came first")),
        ({"draft": True, "author": "regular"}, {}, (2, "not a draft")),
        ({"files": ("test/a.rb",)}, {"author": "regular"}, (2, "its author has 12 merged here")),
        ({}, {"files": ("test/a.rb",)}, (2, "touches tests")),
        ({}, {"author": "author-1"}, (2, "its author's latest")),
        ({"author": None}, {"author": None}, (1, "came first")),
        ({"author": "regular"}, {"state": "merged"}, (2, "merged already")),
    ],
)
def test_the_keeper_and_its_reasons(first, second, expected):
    assert suggest_keeper([made(1, "pool", **first), made(2, "pool", **second)], {"regular": 12}) == expected
