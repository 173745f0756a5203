"""`check_branch`, on real clones."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from indexer import InputError, PullRequest, RemoteIndex, check_branch, index_clone, read_pulls, repo_of_clone
from indexer.access import Tokens
from indexer.errors import NotIndexedError
from indexer.metadata import SyncState
from tests.conftest import SHOP

REPO = "acme/shop"
ROUNDING = {"cart.rb": "def total\n  items.sum.round(2, half: :even)\nend\n"}
FOOTER = {"footer.html": "<p>Bonjour</p>\n"}


@pytest.fixture
def clone(shop, embedded, tmp_path):
    """A clone on a new branch. Alice's #1 rounds the total."""
    shop.commit("Add the cart", {"cart.rb": "def total\n  items.sum\nend\n", ".gitignore": "*.log\n"})
    shop.pull(1, ("Use banker's rounding for totals", ROUNDING))
    shop.pull(2, ("Translate the footer", FOOTER))
    index_clone(embedded, REPO, shop.path)
    made = shop.clone(tmp_path / "clone")
    made.now = shop.now
    made.git("fetch", "origin", "refs/pull/*:refs/pull/*")
    made.git("remote", "set-url", "origin", "git@example.org:acme/shop.git")
    made.git("switch", "--create", "topic")
    return made


def write(clone, files):
    for name, text in files.items():
        (clone.path / name).write_text(text)


def numbers(matches):
    return [match.number for match in matches]


@pytest.mark.parametrize("state", ["committed", "staged", "unstaged"])
@pytest.mark.parametrize(("files", "number"), [(ROUNDING, 1), (FOOTER, 2)])
def test_an_identical_patch_fails_and_the_clone_is_left_as_it_was(clone, embedded, state, files, number):
    write(clone, files | {"debug.log": "ignored\n"})
    if state == "committed":
        clone.commit("wip", {}, "Bob")
    elif state == "staged":
        clone.git("add", "--all")
    before = clone.fingerprint()
    found = check_branch(embedded, clone.path)
    assert (numbers(found.duplicates), found.own, found.files) == ([number], [], tuple(files))
    assert found.uncommitted == (() if state == "committed" else tuple(files))
    assert found.decision == f"Check failed: #{number} (state unknown) is a likely duplicate."
    assert clone.fingerprint() == before


def test_uncommitted_work_is_added_to_a_commit_unless_a_head_is_named(clone, embedded):
    clone.commit("wip", {"notes.md": "Cents\n"})
    write(clone, ROUNDING)
    whole, pushed = check_branch(embedded, clone.path), check_branch(embedded, clone.path, head="topic")
    assert (whole.files, whole.commits, whole.answer.matches[0].number) == (("cart.rb", "notes.md"), 1, 1)
    assert (pushed.files, pushed.duplicates) == (("notes.md",), [])


def test_an_unfinished_merge_brings_in_none_of_the_base(clone, embedded):
    clone.git("update-ref", "refs/remotes/origin/main", clone.commit("A stranger's", {"other": "x\n"}))
    clone.git("reset", "--hard", "main")
    clone.commit("wip", ROUNDING)
    clone.git("merge", "--no-commit", "origin/main")
    assert check_branch(embedded, clone.path).files == ("cart.rb",)


def test_a_nested_repository_and_a_linked_working_tree_are_no_obstacle(clone, embedded, tmp_path):
    clone.git("worktree", "add", "--detach", tmp_path / "linked")
    clone.git("init", tmp_path / "linked" / "nested")
    (tmp_path / "linked" / "cart.rb").write_text(ROUNDING["cart.rb"])
    assert numbers(check_branch(embedded, tmp_path / "linked").duplicates) == [1]


@pytest.mark.parametrize(
    "setup",
    ["status", "update-index --split-index", "sparse-checkout set", "sparse-checkout set --sparse-index"],
)
def test_files_that_are_tracked_but_ignored_or_not_checked_out_are_no_change(clone, embedded, setup):
    write(clone, {"kept.log": "tracked\n"})
    clone.git("add", "--force", "kept.log")
    clone.git("update-ref", "refs/remotes/origin/main", clone.commit("More", {"docs/a.md": "A\n"}))
    clone.git(*setup.split())
    (clone.path / "new").mkdir()
    write(clone, ROUNDING | {"new/b.md": "B\n"})
    before = clone.fingerprint()
    assert check_branch(embedded, clone.path / "new").files == ("cart.rb", "new/b.md")
    assert clone.fingerprint() == before


def test_the_base_leaves_out_the_branch_below(clone, embedded):
    start = clone.commit("wip", FOOTER)
    clone.commit("wip", ROUNDING)
    found = check_branch(embedded, clone.path, base="HEAD~")
    assert (found.start, found.files, numbers(found.duplicates)) == (start, ("cart.rb",), [1])
    with pytest.raises(InputError, match="no commit at '--all'"):
        check_branch(embedded, clone.path, base="--all")


def test_the_same_patch_for_a_release_branch_is_a_backport(clone, embedded):
    embedded.add(REPO, [PullRequest(number=1, title="Round totals", base="main", state="open")])
    clone.git("update-ref", "refs/remotes/origin/2.x", clone.commit("Release", {"version": "2\n"}))
    clone.commit("Round totals", ROUNDING)
    found = check_branch(embedded, clone.path)
    assert (found.duplicates, found.answer.matches[0].relation) == ([], "backport")


def add(clone):
    clone.commit("Test it", {"test.rb": "ok\n"}, "Alice")


def amend(clone):
    clone.git("commit", "--amend", "--message", "Another subject")


def rebase(clone):
    clone.git("switch", "--detach", "main")
    clone.git("update-ref", "refs/remotes/origin/main", clone.commit("A stranger's", {"other": "x\n"}))
    clone.git("switch", "--force-create", "elsewhere", "origin/main")
    clone.git("cherry-pick", "refs/pull/1/head")  # a rebase, with no trace in the branch's log


def squash(clone):
    clone.git("reset", "--soft", "main")
    clone.commit("All in one", {}, "Alice")


def amend_detached(clone):
    clone.git("switch", "--detach")
    amend(clone)


@pytest.mark.parametrize("change", [add, amend, rebase, squash, amend_detached])
def test_its_own_pull_request_is_no_duplicate(clone, embedded, change):
    clone.git("reset", "--hard", "refs/pull/1/head")
    change(clone)
    found = check_branch(embedded, clone.path, threshold="possible")
    assert (numbers(found.own), found.decision) == ([1], "Check passed: no duplicate was found.")
    assert 1 not in numbers(found.answer.matches)


def test_having_looked_at_a_pull_request_does_not_make_it_ones_own(clone, embedded):
    clone.git("reset", "--hard", "refs/pull/1/head")
    clone.git("reset", "--soft", "main")
    clone.commit("wip", {}, "Bob")
    assert numbers(check_branch(embedded, clone.path).duplicates) == [1]


def test_a_strangers_identical_patch_fails_ones_own_until_it_is_marked_distinct(shop, clone, index):
    shop.pull(3, ("Avoid stray cents", ROUNDING), author="Bob")
    index_clone(index, REPO, shop.path)
    clone.git("reset", "--hard", "refs/pull/1/head")
    amend(clone)
    found = check_branch(index, clone.path)
    assert (numbers(found.own), numbers(found.duplicates)) == ([1], [3])
    assert not check_branch(index, clone.path, earlier=True).duplicates
    index.mark(REPO, 1, 3, "distinct")
    assert not check_branch(index, clone.path).duplicates


@pytest.mark.parametrize(
    ("owner", "head", "author", "own"),
    [
        ("bob", "topic", "Bob", True),
        ("bob", "topic", "alice", False),
        ("bob", "other", "bob", False),
        ("acme", "topic", "alice", True),
        ("acme", "main", "alice", False),
    ],
)
def test_without_commits_a_pull_request_is_known_by_its_branch(clone, embedded, owner, head, author, own):
    title, name = "Avoid stray cents in totals", "main" if head == "main" else "topic"
    embedded.add(REPO, [PullRequest(number=9, title=title, head=head, author=author, state="open")])
    clone.git("remote", "add", "a-fork", f"git@example.org:{owner}/shop.git")
    clone.git("switch", name)
    clone.git("update-ref", f"refs/remotes/a-fork/{name}", clone.commit(title, {"money.rb": "cents\n"}))
    assert numbers(check_branch(embedded, clone.path).own) == [9] * own


@pytest.mark.parametrize(("owner", "duplicates"), [("al", []), ("bob", [1]), ("acme", [1])])
def test_a_forks_owner_may_try_again_after_a_closed_attempt(clone, embedded, owner, duplicates):
    title, author = "Use banker's rounding for totals", "acme" if owner == "acme" else "Al"
    embedded.add(REPO, [PullRequest(number=1, title=title, author=author, state="closed")])
    clone.git("remote", "set-url", "origin", f"git@example.org:{owner}/shop.git")
    clone.commit(title, {"cart.rb": ROUNDING["cart.rb"] + "# To the cent\n"}, "A. Person")
    assert numbers(check_branch(embedded, clone.path, REPO).duplicates) == duplicates


def test_a_server_gives_the_same_check_but_is_sent_no_untracked_file(clone, embedded, serve):
    clone.git("reset", "--hard", "refs/pull/1/head")
    write(clone, FOOTER | {".env": "KEY=secret\n", "README": "Changed\n"})
    clone.git("add", "--intent-to-add", "footer.html")
    with RemoteIndex(serve().url, Tokens(embedded).create("reader", [REPO])) as remote:
        found = check_branch(remote, clone.path)
    assert (found.files, found.left_out) == (("README", "cart.rb", "footer.html"), 1)
    (clone.path / ".env").unlink()
    assert numbers(found.own) == [1] and replace(found, left_out=0) == check_branch(embedded, clone.path)


@pytest.mark.parametrize("way", ["committed", "checked out"])
def test_a_shallow_checkout_is_told_of_fetch_depth(shop, embedded, tmp_path, way):
    shop.git("switch", "--create", "topic")
    shop.commit("wip", ROUNDING)
    shop.git("switch", "main")
    shallow = shop.clone(tmp_path / "shallow", "--depth=1", "--branch=topic")
    if way == "checked out":  # as a workflow has it, and with a file that the job has written
        shallow.git("switch", "--detach")
        write(shallow, FOOTER)
    with pytest.raises(InputError, match="fetch-depth: 0"):
        check_branch(embedded, shallow.path, REPO)


def test_an_open_pull_request_for_the_issue_is_likely_however_little_else_they_share(index):
    pulls = {pull.number: pull for pull in read_pulls(SHOP)}
    rival = replace(pulls[725], number=900, state=None, merged_at=None, closed_at=None, closes=(77, 78, 79))
    query = PullRequest(
        title="Dark theme", body="Adds a switch to the header.\n\nFixes #77", files=("a.css",)
    )
    for state, verdict in [(None, "possible"), ("open", "likely")]:
        index.add(REPO, [*pulls.values(), replace(rival, state=state)])
        best = index.find(REPO, query)[0]
        assert (best.number, best.verdict, best.reasons[0]) == (900, verdict, "both close #77")


def test_a_patch_of_one_line_is_found_whatever_it_is_called(corpora, embedded):
    diff = "--- a/GUIDE.md\n+++ b/GUIDE.md\n@@ -90 +90 @@\n-See regex/0.2.\n+See regex/1.\n"
    ended = datetime(2019, 1, 1, tzinfo=UTC)
    merged = PullRequest(number=9000, title="Point a link at the version in use", diff=diff, merged_at=ended)
    embedded.add(REPO, [*read_pulls(corpora / "ripgrep.jsonl.gz"), merged])
    best = embedded.find(REPO, PullRequest(title="wip", diff=diff))[0]
    assert (best.number, best.verdict, best.reasons[0]) == (9000, "likely", "identical patch")


def test_an_ssh_remote_finds_the_repository_whose_pages_have_a_port(clone, embedded):
    embedded.remove(REPO)
    embedded.add(name := f"git.example.org:3000/{REPO}", [PullRequest(number=1, title="Round the total")])
    repo = embedded.catalog.resolve(name)
    embedded.metadata(repo).put(SyncState(total=1))
    clone.git("remote", "add", "upstream", f"ssh://git@git.example.org:2222/{REPO}.git")
    assert repo_of_clone(embedded, clone.path) == repo.name
    clone.git("remote", "set-url", "upstream", f"git@other.example.org:{REPO}.git")
    with pytest.raises(NotIndexedError):
        repo_of_clone(embedded, clone.path)
