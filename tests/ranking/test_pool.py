"""Scores from repositories of any size can be compared."""

import pytest
from msgspec.structs import replace

from indexer import Issue, PullRequest
from indexer.sources.files import read_pulls
from tests.conftest import SHOP
from tests.support.reference import random_pulls

PULLS = {pull.number: pull for pull in read_pulls(SHOP)}
QUERY, ORIGINAL = 812, 790


def deal(index, pulls, *sizes):
    """Index the pull requests whole, and again as some small repositories and a large one."""
    index.add("whole/all", pulls)
    names, rest = [], list(pulls)
    for place, size in enumerate([*sizes, len(rest)]):
        names.append(f"acme/r{place}")
        index.add(names[-1], rest[:size])
        rest = rest[size:]
    return names


def test_tfidf_scores_are_those_of_the_unsplit_history(index):
    names = deal(index, list(random_pulls(range(1, 121))), 1, 2, 5, 20)
    for home, number in [(names[0], 1), (names[2], 5), (names[-1], 100)]:
        whole = index.find("whole/all", number, method="tfidf")
        split = index.find(home, number, method="tfidf", also_in=names)
        assert [match.score for match in split] == pytest.approx([match.score for match in whole], abs=1e-6)
        assert {match.number for match in split} == {match.number for match in whole}


def test_a_tiny_repository_scores_as_if_it_were_part_of_the_large_one(index):
    """Whichever two pull requests it holds, a draft's answer stays the same."""
    draft = PullRequest(title=PULLS[QUERY].title, body=PULLS[QUERY].body.replace("#", ""))
    pulls = [pull for pull in PULLS.values() if pull.number != QUERY]
    index.add("whole/all", pulls)
    whole = index.find("whole/all", draft, k=3)
    assert whole[0].number == ORIGINAL
    for match in whole:
        tiny = [PULLS[match.number], pulls[0]]
        index.add(f"acme{match.number}/tiny", tiny)
        index.add(large := f"acme{match.number}/large", [pull for pull in pulls if pull not in tiny])
        split = index.find(large, draft, k=3, also_in=[f"acme{match.number}/tiny"])
        assert [(one.number, one.verdict) for one in split] == [(one.number, one.verdict) for one in whole]
        assert [one.score for one in split] == pytest.approx([one.score for one in whole], abs=0.01)


def test_a_rival_from_another_repository_is_never_taken_for_ours(embedded):
    embedded.add("acme/shop", [PULLS[QUERY], PullRequest(number=ORIGINAL, title="Dark mode")])
    embedded.add("acme/fork", [PULLS[ORIGINAL], replace(PULLS[ORIGINAL], number=QUERY)])
    found = embedded.find("acme/shop", QUERY, also_in=["acme/fork"])
    assert {(one.repo, one.number) for one in found if one.verdict} == {
        ("acme/fork", ORIGINAL),
        ("acme/fork", QUERY),
    }


def test_an_issue_in_a_tiny_repository_scores_as_in_the_large_one(embedded):
    issues = [Issue(number=n, title=pull.title, body=pull.body) for n, pull in PULLS.items() if n != QUERY]
    issues.sort(key=lambda issue: issue.number != ORIGINAL)
    tiny, large = deal(embedded, issues, 2)
    draft = Issue(title=PULLS[QUERY].title, body="The total is a cent off.")
    [whole], [split] = (
        embedded.find("whole/all", draft, k=1),
        embedded.find(large, draft, k=1, also_in=[tiny]),
    )
    assert (split.repo, split.number, split.score) == (tiny, ORIGINAL, pytest.approx(whole.score, abs=0.01))


def test_a_common_word_is_not_rare_because_a_tiny_repository_has_it_twice(embedded):
    texts = {
        "Add a favicon": "Browsers show a blank tab.",
        "Fix a warning in the logger": "The compiler shows a warning about an unused variable.",
        "Remove the cookie warning": "The page shows it even after the user has agreed.",
    }
    pulls = [PullRequest(number=n, title=t, body=texts[t], author=f"a{n}") for n, t in enumerate(texts, 1)]
    embedded.add("acme/tiny", pulls)
    best = embedded.find("acme/tiny", 3)[0]
    assert (best.number, best.verdict) == (2, None)
