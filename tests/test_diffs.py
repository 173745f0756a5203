"""Reading diffs and references, which come from strangers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from indexer import PullRequest
from indexer.analysis.diffs import MAX_LINES, FileChange, changed_paths, file_changes
from indexer.analysis.parts import all_parts, references
from indexer.ranking.wording import citations

DIFF = """\
diff --git a/lib/total.rb b/lib/total.rb
--- a/lib/total.rb
+++ b/lib/total.rb
@@ -12,2 +12,2 @@ def total
   context
-  sum.floor
+  sum.round
diff --git a/yarn.lock b/yarn.lock
--- a/yarn.lock
+++ b/yarn.lock
@@ -1 +1 @@
-left-pad 1
+left-pad 2
diff --git a/old name.txt b/old name.txt
--- a/old name.txt\t
+++ /dev/null
@@ -1 +0,0 @@
-gone
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_diff_gives_its_hand_written_changes(line_end):
    diff = DIFF.replace("\n", line_end)
    assert changed_paths(diff) == ["lib/total.rb", "yarn.lock", "old name.txt"]
    assert file_changes(diff) == [
        FileChange("lib/total.rb", [(12, "def total")], ["sum.round"], ["sum.floor"]),
        FileChange("old name.txt", [(1, "")], [], ["gone"]),
    ]


def test_a_lock_file_counts_when_it_is_the_whole_change():
    [change] = file_changes("--- a/yarn.lock\n+++ b/yarn.lock\n@@ -1 +1 @@\n+left-pad 2\n")
    assert change.added == ["left-pad 2"]


def test_one_huge_file_leaves_room_for_the_others():
    huge = "--- a/data.txt\n+++ b/data.txt\n@@ -1 +1 @@\n" + "+row\n" * 100_000
    added = [line for change in file_changes(huge + DIFF) for line in change.added]
    assert len(added) <= MAX_LINES
    assert "sum.round" in added


def test_every_spelling_of_an_issue_is_one_reference():
    body = "GH-12, https://github.com/acme/shop/issues/12 but not high-13 or #14ab"
    assert references(PullRequest(title="#12", body=body, head="fix-781", closes=(5,))) == ["12"] * 3 + [
        "781",
        "5",
    ]


def test_citations_keep_to_this_repository_and_say_how():
    body = "Fixes #1. See a/b#2, acme/shop#3.\nContinues https://github.com/acme/shop/pull/4\n&#5; (#6)"
    cited = citations(PullRequest(title="", body=body), "acme/shop")
    assert cited == {1: "closes", 3: "mentions", 4: "builds on", 6: "mentions"}


PIECES = [
    "\n",
    "\n--- a/x",
    "\n+++ b/x",
    "\n@@ -",
    "9" * 30,
    " @@",
    "\n+",
    "\n-",
    "/dev/null",
    "#",
    "gh-",
    "/pull/",
    "٣",
]
noise = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=40).map("".join)


@given(noise)
def test_any_text_reads_as_a_diff_and_as_references(text):
    pull = PullRequest(title=text, body=text, diff=text, head=text)
    assert all(line in text for line in all_parts(pull).get("added", ()))
    assert all(0 < number < 10**9 for number in citations(pull, "acme/shop"))
