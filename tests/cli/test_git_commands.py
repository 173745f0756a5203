"""`index --git` and `find --branch`, as a user runs them."""

import json
import shlex

import pytest

from indexer import PullRequest
from indexer.errors import InputError
from indexer.model import Changes
from indexer.sources.git import clone as clone_module
from indexer.sources.git import read_branch, remote_address
from indexer.sync import Watcher, index_clone

REPO = "acme/shop"
ROUNDING = {"cart.rb": "def total\n  items.sum.round(2, half: :even)\nend\n"}


@pytest.fixture
def history(shop):
    shop.commit("Add the cart", {"cart.rb": "def total\n  items.sum\nend\n"})
    shop.pull(1, ("Use banker's rounding for totals", ROUNDING))
    shop.pull(2, ("Translate the footer", {"footer.html": "<p>Bonjour</p>\n"}))
    shop.pull(3, ("Cache the catalogue", {"catalogue.rb": "cache { products }\n"}))
    return shop


@pytest.fixture
def checkout(history, tmp_path):
    clone = history.clone(tmp_path / "checkout")
    clone.git("remote", "set-url", "origin", "git@example.org:Acme/Shop.git")
    return clone


@pytest.mark.parametrize("bare", [False, True])
def test_a_clone_is_indexed_and_left_as_it_was(history, tmp_path, prdup, embedded, bare):
    clone = history.clone(tmp_path / "bare", "--mirror") if bare else history
    before = clone.fingerprint()
    assert prdup("index", REPO, "--git", clone.path).stderr == "acme/shop: 3 added, 0 updated, 0 unchanged.\n"
    assert embedded.get(REPO, 2).diff.endswith("+<p>Bonjour</p>\n")
    assert clone.fingerprint() == before


def test_a_second_run_reads_only_moved_heads_and_notices_merges(history, index, monkeypatch):
    index_clone(index, REPO, history.path)
    head = history.pull(1, ("Test it", {"test.rb": "ok\n"}), start="refs/pull/1/head")
    history.merge(2)
    read, describe = [], clone_module.describe
    monkeypatch.setattr(
        clone_module,
        "describe",
        lambda path, works, *more: read.extend(works) or describe(path, works, *more),
    )
    assert index_clone(index, REPO, history.path) == Changes(updated=2, unchanged=1)
    assert index_clone(index, REPO, history.path) == Changes(unchanged=3)
    assert [work.head for work in read] == [head]
    assert index.get(REPO, 1).files == ("cart.rb", "test.rb")
    assert (index.get(REPO, 2).state, index.get(REPO, 2).diff[-16:]) == ("merged", "+<p>Bonjour</p>\n")


@pytest.mark.parametrize("also_merges", [False, True])
def test_a_stacked_pull_request_is_read_again_when_its_parent_merges(history, embedded, also_merges):
    history.pull(4, ("Test it", {"test.rb": "ok\n"}), start="refs/pull/1/head")
    index_clone(embedded, REPO, history.path)
    assert embedded.get(REPO, 4).files == ("cart.rb", "test.rb")
    for number in (1, 4) if also_merges else (1,):
        history.merge(number)
    index_clone(embedded, REPO, history.path)
    pull = embedded.get(REPO, 4)
    assert (pull.title, pull.files, "cart.rb" in pull.diff) == ("Test it", ("test.rb",), False)
    assert index_clone(embedded, REPO, history.path) == Changes(unchanged=4)


def test_a_fast_forward_does_not_shrink_a_diff_that_was_read_before(history, embedded):
    history.pull(1, ("Test it", {"test.rb": "ok\n"}), start="refs/pull/1/head")
    index_clone(embedded, REPO, history.path)
    history.git("merge", "--ff-only", "refs/pull/1/head")
    index_clone(embedded, REPO, history.path)
    assert (embedded.get(REPO, 1).state, embedded.get(REPO, 1).files) == ("merged", ("cart.rb", "test.rb"))


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("order", ["file git", "git file", "old file git"])
def test_a_forced_push_and_a_merge_outdate_a_file(history, embedded, order, dated):
    updated_at = history.now if dated else None
    listed = PullRequest(number=1, title="Round", state="open", files=("cart.rb",), updated_at=updated_at)
    if order.startswith("old"):
        index_clone(embedded, REPO, history.path)
    history.pull(1, ("Again", {"money.rb": "round\n"}))
    history.merge(1)
    for source in order.split()[-2:]:
        embedded.add(REPO, [listed]) if source == "file" else index_clone(embedded, REPO, history.path)
    pull = embedded.get(REPO, 1)
    assert (pull.title, pull.state, pull.files) == ("Round", "merged", ("money.rb",))
    assert pull.diff.endswith("+round\n")


def test_a_merge_that_moves_no_head_ends_what_a_file_calls_open(history, embedded):
    embedded.add(REPO, [PullRequest(number=2, title="Translate", state="open", updated_at=history.now)])
    index_clone(embedded, REPO, history.path)
    history.merge(2)
    assert index_clone(embedded, REPO, history.path) == Changes(updated=1, unchanged=2)
    assert (embedded.get(REPO, 2).title, embedded.get(REPO, 2).state) == ("Translate", "merged")


def test_a_file_cannot_pass_its_diff_off_as_the_heads(history, embedded):
    head = history.git("rev-parse", "refs/pull/2/head")
    embedded.add(REPO, [PullRequest(number=2, title="a", diff="wrong", commit=head, commit_fingerprints=())])
    index_clone(embedded, REPO, history.path)
    assert embedded.get(REPO, 2).diff.endswith("+<p>Bonjour</p>\n")


def test_an_interrupted_run_keeps_its_finished_chunks(history, embedded, monkeypatch):
    class Interrupter(Watcher):
        def progress(self, stage, done, total):
            if done == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr("indexer.sync.clones._CHUNK", 2)
    monkeypatch.setattr("indexer.sources.git.clone._BATCH", 1)
    with pytest.raises(KeyboardInterrupt):
        index_clone(embedded, REPO, history.path, watcher=Interrupter())
    assert index_clone(embedded, REPO, history.path) == Changes(added=1, unchanged=2)


def test_real_text_wins_in_either_order(history, embedded):
    real = [PullRequest(number=1, title="Fix totals", body="", author="alice", state="closed")]
    embedded.add("a/first", real)
    for repo in ("a/first", "a/second"):
        index_clone(embedded, repo, history.path)
    embedded.add("a/second", real)
    pull = embedded.get("a/first", 1)
    assert pull == embedded.get("a/second", 1)
    assert (pull.title, pull.body, pull.author, pull.files) == ("Fix totals", "", "alice", ("cart.rb",))


def test_merge_requests_are_read_and_other_refs_are_not(shop, embedded):
    head = shop.pull(1, ("Work", {"a": "1\n"}))
    shop.git("update-ref", "-d", "refs/pull/1/head")
    for ref in (
        "merge-requests/7/head",
        "pull/8/merge",
        "pull/0/head",
        "pull/x/head",
        "pull/9999999999/head",
    ):
        shop.git("update-ref", f"refs/{ref}", head)
    shop.git("update-ref", "refs/pull/9/head", "HEAD^{tree}")
    index_clone(embedded, REPO, shop.path)
    assert [(pull.number, pull.title) for pull in embedded.export(REPO)] == [(7, "Work")]


def test_the_printed_fetch_command_works(history, tmp_path, prdup):
    clone = history.clone(tmp_path / "my clone")
    command = shlex.split(prdup("index", REPO, "--git", clone.path, code=1).stderr.splitlines()[-1])
    assert command == ["git", "-C", str(clone.path), "fetch", "origin", "+refs/pull/*/head:refs/pull/*/head"]
    clone.git(*command[1:])
    assert "3 added" in prdup("index", REPO, "--git", clone.path).stderr


def test_a_clone_that_cannot_be_read_says_why(history, checkout, tmp_path, embedded, monkeypatch):
    checkout.git("remote", "add", "upstream", "https://gitlab.example.org/acme/shop.git")
    shallow = history.clone(tmp_path / "shallow", "--depth=1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    for path, said in [
        (checkout.path, r"fetch upstream '\+refs/merge-requests/"),
        (shallow.path, "fetch --unshallow origin"),
        (tmp_path, "as a git clone: not a git repository"),
        (tmp_path / "none", "No such file"),
    ]:
        with pytest.raises(InputError, match=said):
            index_clone(embedded, REPO, path)


def test_without_git_there_is_a_message(history, prdup, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "Cannot run git" in prdup("index", REPO, "--git", history.path, code=1).stderr


def test_a_branch_finds_its_duplicate_by_the_diff(history, checkout, embedded, prdup):
    index_clone(embedded, REPO, history.path)
    checkout.git("switch", "--create", "cents")
    checkout.commit("Avoid stray cents", ROUNDING | {"docs/cents.md": "Cents\n"})
    answer = json.loads(prdup("find", "--branch", "--json", cwd=checkout.path / "docs").stdout)
    assert (answer["repo"], answer["number"], answer["matches"][0]["number"]) == (REPO, None, 1)


def test_branch_work_is_what_the_pull_request_would_be(history, checkout):
    checkout.git("switch", "--create", "cents")
    checkout.commit("Avoid stray cents\n\nFixes #9", ROUNDING, "Bob")
    history.commit("A stranger's", {"other": "x\n"})
    checkout.git("fetch", str(history.path), "main:refs/remotes/origin/main")
    checkout.merge("origin/main")
    head = checkout.commit("Test it", {"test.rb": "ok\n"})
    checkout.git("update-ref", "refs/remotes/origin/cents", head)
    (checkout.path / "README").write_text("Not committed\n")
    work = read_branch(checkout.path).work
    assert (work.number, work.title, work.body) == (0, "Avoid stray cents", "Fixes #9\n\nTest it")
    assert (work.head, work.commit, work.author) == ("acme:cents", head, "Bob")
    assert work.files == ("README", "cart.rb", "test.rb")


def test_work_on_a_release_branch_leaves_that_branch_out(checkout):
    checkout.git("switch", "--detach")
    checkout.git(
        "update-ref", "refs/remotes/origin/7-1-stable", checkout.commit("Release", {"version": "7.1\n"})
    )
    checkout.commit("Backport", ROUNDING)
    work = read_branch(checkout.path).work
    assert (work.title, work.files, work.head) == ("Backport", ("cart.rb",), None)


def test_work_on_a_forks_main_is_compared_with_upstream(checkout):
    checkout.git("remote", "add", "upstream", "https://example.org/acme/shop")
    checkout.git("update-ref", "refs/remotes/upstream/main", "HEAD")
    checkout.git("update-ref", "refs/remotes/origin/main", checkout.commit("On main", ROUNDING))
    assert read_branch(checkout.path).work.title == "On main"


def test_a_branch_with_no_work_says_so(checkout, prdup):
    assert "main has no changes of its own" in prdup("find", "--branch", cwd=checkout.path, code=1).stderr


@pytest.mark.parametrize(
    "url",
    [
        "https://u:secret@example.org/Up/Stream.git/",
        "ssh://git@example.org:22/up/stream",
        "host:up/stream.git",
    ],
)
def test_the_repository_is_upstream_before_origin(shop, url):
    with pytest.raises(InputError, match="whose upstream or origin"):
        remote_address(shop.path)
    shop.git("remote", "add", "origin", "https://example.org/me/shop.js.git")
    assert str(remote_address(shop.path)) == "example.org/me/shop.js"
    shop.git("remote", "add", "upstream", url)
    assert str(remote_address(shop.path)) == ("example.org/up/stream" if "example" in url else "up/stream")


def test_diffs_that_a_partial_clone_lacks_are_reported_and_read_later(history, tmp_path, prdup):
    history.git("config", "uploadpack.allowFilter", "true")
    partial = history.clone(tmp_path / "partial", "--mirror", "--filter=blob:none")
    assert "lacks the diffs of 3 of its" in prdup("index", REPO, "--git", partial.path).stderr
    assert (
        prdup("index", REPO, "--git", history.path).stderr == "acme/shop: 0 added, 3 updated, 0 unchanged.\n"
    )
