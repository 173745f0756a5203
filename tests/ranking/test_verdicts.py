"""What is said about a pair: its relation, what is left of it, and the reasons."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from indexer import PullRequest
from indexer.analysis.diffs import FileChange
from indexer.model import Repository
from indexer.ranking import relation
from indexer.ranking.changes import Change
from indexer.ranking.full import _never_rising
from indexer.ranking.trees import Forest
from indexer.ranking.wording import citations
from indexer.sources.files import read_pulls
from tests.conftest import SHOP

REPO = "acme/shop"
START = datetime(2025, 1, 1, tzinfo=UTC)
FIX = {"lib/pool.rb": ("idle.shift", "idle.find(&:alive?) || connect(config)")}
TITLE = "Check that a pooled connection is alive before lending it"


def pull(number, title, changes=None, merged=False, **more):
    """`changes` maps each path to its removed and its added lines."""
    diff = "".join(
        f"--- a/{path}\n+++ b/{path}\n@@ -10 +10 @@\n"
        + "".join(
            f"{sign}{line}\n" for sign, text in zip("-+", sides, strict=True) for line in text.splitlines()
        )
        for path, sides in (changes or {}).items()
    )
    opened = START + timedelta(days=number - 1000)
    ended = {"state": "merged", "merged_at": opened + timedelta(hours=30)} if merged else {"state": "open"}
    usual = {"author": f"author-{number}", "base": "main", "created_at": opened, **ended}
    described = {"files": tuple(changes), "diff": diff} if changes else {}
    return PullRequest(number=number, title=title, **usual | described | more)


@pytest.fixture
def ask(embedded):
    """Index some pull requests on top of the example, and return the last one's matches by number."""
    embedded.add(REPO, read_pulls(SHOP))

    def run(*pulls):
        embedded.add(REPO, pulls)
        return {match.number: match for match in embedded.find(REPO, pulls[-1].number, k=100)}

    return run


def test_an_identical_patch_under_another_title_is_likely(ask):
    match = ask(pull(1001, TITLE, FIX), pull(1002, "Stop the nightly job from failing", FIX))[1001]
    assert (match.verdict, match.covers, match.reasons[0]) == ("likely", True, "identical patch")


def test_one_line_that_is_added_at_two_places_is_no_identical_patch(ask):
    def adding(number, title, line):
        diff = f"--- a/lib/pool.rb\n+++ b/lib/pool.rb\n@@ -{line},0 +{line + 1} @@\n+return if closed?\n"
        return pull(number, title, files=("lib/pool.rb",), diff=diff)

    found = ask(adding(1001, "Guard checkout", 10), adding(1002, "Stop the reaper after shutdown", 200))
    assert "identical patch" not in found[1001].reasons
    assert ask(adding(1003, "Be careful", 10))[1001].reasons[0] == "identical patch"


def test_a_branch_with_an_indexed_patch_is_likely_unless_it_has_that_pull_requests_commits(ask, embedded):
    original = pull(1001, TITLE, FIX, commit_fingerprints=("a1",))
    ask(original)
    for commits, verdict in ((("b2",), "likely"), (("a1", "b2"), "related")):
        work = PullRequest(title="wip", files=original.files, diff=original.diff, commit_fingerprints=commits)
        best = embedded.find(REPO, work)[0]
        assert (best.number, best.verdict) == (1001, verdict)


@pytest.mark.parametrize(
    ("second", "relation", "why"),
    [
        ({"body": "Supersedes #1001."}, "resubmit", "this one replaces #1001"),
        ({"body": "A follow-up to #1001."}, "builds", "this one builds on #1001"),
        ({"body": "Backport of #1001."}, "backport", "this one backports #1001"),
        ({"base": "release-2"}, "backport", "sent to main, not release-2"),
    ],
)
def test_a_stated_fact_overrules_the_model(ask, second, relation, why):
    match = ask(pull(1001, TITLE, FIX), pull(1002, TITLE, FIX, **second))[1001]
    assert (match.verdict, match.relation, match.reasons[0]) == ("related", relation, why)
    assert match.score < 0.3


def test_a_declared_backport_is_related_when_base_branches_are_unknown(ask):
    first = pull(1001, TITLE, FIX, base=None)
    match = ask(first, pull(1002, "backport of commit 953738c", FIX, base=None, author=first.author))[1001]
    assert (match.verdict, match.relation) == ("related", "backport")


def test_a_word_such_as_replace_declares_nothing_by_itself():
    body = "Replace the shift with a search, as the issue asks and unlike #1001"
    assert citations(pull(1002, TITLE, body=body), Repository(key="", host="", path=REPO)).numbers == {
        1001: "mentions"
    }


UNDO = {path: sides[::-1] for path, sides in FIX.items()}


def test_work_that_was_reverted_can_be_sent_again(ask):
    found = ask(
        pull(1001, TITLE, FIX, merged=True),
        pull(1004, "Roll back", UNDO, merged=True),
        pull(1008, TITLE, FIX),
    )
    assert (found[1001].relation, found[1001].reasons[0]) == ("builds", "#1004 reverted #1001 in between")


def test_commits_that_both_carry_are_not_their_own_work(ask):
    carried = {"lib/ledger.rb": ("", "\n".join(f"post_{word}(entry)" for word in "abcdefghijklmnop"))}
    first = pull(1001, "Add a ledger", carried | FIX, body=TITLE, commit_fingerprints=("a1", "b2"))
    footer = {"views/footer.erb": ("2024", "<%= Date.today.year %>")}
    second = pull(
        1002, "Add a ledger", carried | footer, body="Show this year", commit_fingerprints=("a1", "c3")
    )
    assert ask(first, second)[1001].verdict in (None, "related")


def test_a_file_that_changes_with_everything_is_no_reason(ask):
    def rule(number, name):
        changes = {"lib/registry.rb": ("", "enable_next_rule"), f"rules/{name}.rb": ("", f"check_{name}")}
        return pull(number, f"Add the {name} rule", changes)

    names = [
        a + b
        for a in ("tab", "quote", "brace", "comma", "colon")
        for b in ("gap", "run", "mix", "end", "top")
    ]
    found = ask(*(rule(1001 + place, name) for place, name in enumerate(names)))
    assert (found[1024].verdict, found[1024].fields["files"] > 0) == (None, True)
    assert not any("registry" in reason or "enable_next_rule" in reason for reason in found[1024].reasons)


def test_scan_says_what_is_left_of_one_that_does_more(ask, embedded):
    metrics = {
        "lib/metrics.rb": ("", "\n".join(f"gauge(:pool_{word})" for word in ("size", "idle", "dead", "lent")))
    }
    wider = pull(1001, f"{TITLE}, and report pool metrics", FIX | metrics)
    ask(wider, pull(1002, TITLE, FIX), pull(1003, TITLE, FIX, merged=True))
    scan = embedded.scan(REPO)
    assert (1002, 1003) in [(link.pull.number, link.match.number) for link in scan.covered]
    assert 1001 not in [link.pull.number for link in scan.covered]
    [link] = scan.partly_covered
    assert (link.pull.number, link.match.reasons[0]) == (1001, "not covered: the change to lib/metrics.rb")


def test_a_merge_that_was_reverted_covers_nothing(ask, embedded):
    ask(
        pull(1001, TITLE, FIX),
        pull(1002, TITLE, FIX, merged=True),
        pull(1006, f'Revert "{TITLE}"', UNDO, merged=True),
    )
    scan = embedded.scan(REPO)
    assert 1001 not in [link.pull.number for link in scan.covered]
    assert [link.pull.number for link in scan.partly_covered] == [1001]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ("Fixes the zebra at L1370 of a3f9c21d, see 748", "Fixes a zebra, L1370, a3f9c21d, 748", {"zebra"}),
        (
            "Der Warenkorb wird nicht mehr geleert",
            "Warenkorb wird beim Login nicht geleert",
            {"Warenkorb", "geleert"},
        ),
        ("Корзина не очищается после входа", "После входа корзина не пустая", {"корзина", "входа"}),
        ("修复购物车总价四舍五入错误", "购物车总价的四舍五入问题", {"购物车总价", "四舍五入"}),
    ],
)
def test_shared_words_tell_something_in_any_language(ask, first, second, words):
    [reason] = ask(pull(1001, first), pull(1002, second))[1001].reasons[-1:]
    assert set(reason.removeprefix("shared words: ").split(", ")) == words


def test_a_line_of_punctuation_is_no_reason(ask):
    changes = [{"lib/rows.rb": ("", f'("", ""),\n}});\n{own}')} for own in ("zebra", "okapi")]
    reasons = ask(pull(1001, "Pad rows", changes[0]), pull(1002, "Pad the rows", changes[1]))[1001].reasons
    assert reasons[0] == "same lines of lib/rows.rb"
    assert not any(reason.startswith("both add") for reason in reasons)


@given(st.lists(st.floats(0, 1), max_size=30))
def test_pooled_scores_are_scikit_learns_isotonic_regression(scores):
    from sklearn.isotonic import isotonic_regression

    expected = isotonic_regression(scores, increasing=False) if scores else []
    np.testing.assert_allclose(_never_rising(scores), expected, atol=1e-9)


def test_a_forest_sums_the_leaves_that_each_row_reaches():
    # One output is a single leaf. The other tests x, and then y on the right.
    forest = Forest(
        features=["x", "y"],
        depth=3,
        roots=[[0], [1]],
        left=np.array([0, 2, 2, 4, 4, 5], "<u2").tobytes(),
        feature=bytes([0, 0, 0, 1, 0, 0]),
        threshold=np.array([np.inf, 0.5, np.inf, 2, np.inf, np.inf], "<f4").tobytes(),
        value=np.array([7, 0, 1, 0, 2, 3], "<f4").tobytes(),
    )
    rows = [{"x": 0.5, "y": 9}, {"x": 1, "y": 2}, {"x": 1, "y": 3}]
    assert forest.sums(rows).tolist() == [[7, 1], [7, 2], [7, 3]]


def test_shared_words_come_from_no_trailer_or_signature(ask):
    signed = "🤖 Generated with Quillbot\n\nCo-Authored-By: Quillbot <noreply@inkwell.example>"
    matches = ask(pull(1001, "Feed the zebra", body=signed), pull(1002, "Groom a zebra", body=signed))
    assert matches[1001].reasons[-1] == "shared words: zebra"


def test_what_only_a_template_cites_is_no_match(ask):
    other = pull(1001, "Feed the zebra")
    assert 1001 in ask(other, pull(1002, "Oil hinges", body="It replaces #1001."))
    assert 1001 not in ask(other, pull(1002, "Oil hinges", body="<!-- Say so if it replaces #1001. -->"))


FILES = st.lists(
    st.builds(
        FileChange,
        st.sampled_from(["a.rb", "b.rb"]),
        st.just([]),
        *[st.lists(st.sampled_from(["x = 1", "y = 2", "z", "}"]), max_size=4)] * 2,
    ),
    max_size=3,
)


@given(FILES, FILES)
def test_hashed_lines_overlap_as_the_lines_do(first, second):
    repo = Repository(key="", host="github.com", path=REPO)
    changes = [Change(PullRequest(title=""), repo, (), files, ()) for files in (first, second)]
    added = {(file.path, line) for file in first for line in file.added if line != "}"}
    removed = {(file.path, line) for file in second for line in file.removed if line != "}"}
    expected = len(added & removed) / len(added | removed) if added and removed else relation.UNKNOWN
    assert relation._lines(*changes)["second removes what the first added: of either"] == expected
