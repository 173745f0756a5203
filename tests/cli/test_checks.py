"""`find --check`, and the commands in a clone."""

import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from indexer import PullRequest, index_clone, read_pulls
from indexer.bot.markdown import comment_text
from indexer.cli.commands import prdup as command
from tests.conftest import SHOP
from tests.support.github_standin import Response
from tests.support.quick_sync import fill, run

REPO = "acme/shop"


@pytest.fixture
def ask(shop, monkeypatch):
    """Runs a command inside the clone, and returns all that it prints."""
    monkeypatch.chdir(shop.path)

    def invoke(*words, code=0):
        done = CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.output

    return invoke


@pytest.fixture
def stocked(shop, embedded):
    shop.git("remote", "add", "origin", "https://example.org/acme/shop.git")
    embedded.add(REPO, read_pulls(SHOP))


@pytest.fixture
def fork(github, shop):
    """The clone's origin is a fork of acme/shop, which only the forge knows."""
    github.repo("bob/my-shop")

    @github.route("GET", "")
    def with_parent(request, repo):
        parent = {"parent": {"full_name": "Acme/Shop"}} if repo.name != REPO else {}
        return Response(200, {"id": repo.id, "full_name": repo.name, "has_issues": True} | parent)

    shop.git("remote", "add", "origin", f"{github.api_url.removesuffix('/api/v3')}/bob/my-shop.git")
    fill(github, 2).git = shop.path


@pytest.mark.parametrize(
    "words",
    [
        "find 812 --json",
        "find -k 1 #812 790",
        "scan --json",
        "show --json 812 790",
        "mark 812 790 --clear",
        "settings --json",
        "export --kind pull",
        f"eval {SHOP.with_name('shop.pairs.csv')} --method title",
    ],
)
def test_in_a_clone_the_repository_may_be_left_out(stocked, ask, words):
    name, *rest = words.split()
    assert ask(name, *rest) == ask(name, REPO, *rest)


def test_writes_take_the_repository_from_the_clone_too(stocked, ask):
    assert "40 unchanged" in ask("index", "--file", SHOP)
    assert "removed 1 pull request" in ask("remove", 812)
    assert "Add --yes" in ask("remove", code=1)
    assert "not a repository name" in ask("export", "shop", code=2)
    assert "shop is not indexed" in ask("scan", "shop", code=1)  # which may be an owner


def test_with_no_remote_the_repository_is_asked_for(ask):
    assert "Give OWNER/NAME" in ask("scan", code=1)


def test_a_fork_leads_to_its_parent(fork, ask, embedded):
    advice = ask("find", 1, code=1)
    assert "/acme/shop is not indexed. Run `prdup index " in advice and "bob" not in advice
    run(embedded)
    assert json.loads(ask("find", 1, "--json"))["repo"] == REPO


def test_a_fork_that_the_forge_does_not_show_is_told_of_upstream(fork, github, ask):
    del github.repos["bob/my-shop"]
    assert "git remote add upstream" in ask("scan", code=1)


@pytest.mark.parametrize(("typed", "code"), [(b"y\n", 0), (b"n\n", 1)])
def test_a_terminal_is_offered_the_index(fork, shop, embedded, typed, code):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    words = [sys.executable, "-m", "indexer", "show", "1"]
    done = subprocess.run(words, cwd=shop.path, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE)
    shown = os.read(keyboard, 65536)
    os.close(keyboard)
    os.close(terminal)
    assert b"acme/shop is not indexed. Index it now?" in shown
    assert (done.returncode, b"Change 1" in done.stdout) == (code, not code)
    assert [status.repo for status in embedded.status()] == [REPO] * (not code)


def test_words_are_searched_and_nonsense_is_close_to_nothing(stocked, ask):
    found = ask("find", REPO, "round the cart total")
    assert found == ask("find", "--title", "round the cart total") == ask("find", "round the cart total")
    assert "#790" in found and "Nothing is close" not in found
    assert "Nothing is close" in ask("find", REPO, "xyzzy", "plugh")
    weak = ask("find", REPO, "purple monkey dishwasher with a zebra and a lemon cart")
    assert "Title" in weak and weak.startswith("Nothing is close.")
    assert ask("find", "receipt").startswith("No duplicate was found.")


def test_a_check_ends_with_its_decision_and_the_threshold_moves_it(stocked, embedded, ask):
    rival = replace(embedded.get(REPO, 725), state=None, merged_at=None, closed_at=None)
    embedded.add(REPO, [replace(rival, number=900, closes=(77, 78, 79))])
    query = ("find", "Dark theme", "--body", "Fixes #77")
    said = "#900 (state unknown) is a possible duplicate.\n"
    assert ask(*query, "--check").endswith(f"\nCheck passed, but {said}")
    assert ask(*query, "--threshold", "possible", code=3).endswith(f"\nCheck failed: {said}")
    embedded.add(REPO, [PullRequest(number=900, title="Rewrite the parser", state="open")])
    assert ask(*query, "--check", code=3).endswith("\nCheck failed: #900 (open) is a likely duplicate.\n")


def test_a_branch_check_says_what_it_read_and_keeps_json_clean(shop, embedded, prdup):
    shop.pull(1, ("Round the total", {"cart.rb": "items.sum.round\n"}))
    index_clone(embedded, REPO, shop.path)
    (shop.path / "cart.rb").write_text("items.sum.round\n")
    done = prdup("find", REPO, "--branch", "--base", "main", "--check", "--json", cwd=shop.path, code=3)
    assert json.loads(done.stdout)["matches"][0]["reasons"][0] == "identical patch"
    assert done.stderr.startswith("Read 0 commits and 1 uncommitted file since ")
    assert done.stderr.endswith("\nCheck failed: #1 (state unknown) is a likely duplicate.\n")


def test_options_of_a_branch_need_one(stocked, ask):
    assert "go with --branch" in ask("find", 812, "--base", "main", code=2)


def test_what_git_cannot_know_is_called_unknown(shop, index, store_location, ask):
    for number, author in enumerate(("Alice", "Bob", "Carol"), 1):
        shop.pull(number, ("Round the total", {"cart.rb": "items.sum.round\n"}), author=author)
    index_clone(index, REPO, shop.path)
    index.add(REPO, [PullRequest(number=3, title="Round the total", state="open")])
    store = ("--store", store_location)
    assert " 1 (2 unknown) " in ask("status", *store)
    assert "among 1 open pull request and 2 of unknown state" in ask("scan", REPO, *store)
    assert ask("find", REPO, 3, *store).count(" unknown ") == 2
    assert "#1 (state unknown)" in comment_text(index.find(REPO, 3))
