"""The commands that take an owner in place of a repository."""

import json

import pytest
from click.testing import CliRunner

from indexer import InputError, PullRequest, RemoteIndex
from indexer.access import Tokens
from indexer.bot.comments import Plan
from indexer.cli.commands import prdup
from tests.support.quick_sync import command, fill, run
from tests.support.service_harness import REPO, open_rounding_fix, shop_on_github


@pytest.fixture
def acme(github, monkeypatch):
    monkeypatch.setattr("indexer.interface.Watcher.wait", lambda *_: None)
    shop = shop_on_github(github)
    open_rounding_fix(shop, 790)
    open_rounding_fix(shop, 812)
    open_rounding_fix(github.repo("acme/cart"), 5)
    fill(github, 2, "acme/site").issue(3, "The site is slow")
    open_rounding_fix(github.repo("acmeish/shop"), 5)
    for owner in ("acme", "acmeish"):
        command("index", owner, "--no-diffs")
    return github


def objects(*words):
    return [json.loads(line) for line in command(*words, "--json").stdout.splitlines()]


def failure(*words):
    done = CliRunner().invoke(prdup, words, catch_exceptions=False)
    assert done.exit_code == 1
    return done.output


def test_an_owner_is_written_alone_after_its_host_or_as_a_url(acme, embedded):
    host = embedded.catalog.owners()[0].host
    for name in ("Acme", f"{host}/acme", f"{acme.site}/acme/"):
        assert "synced 3 of its repositories" in command("index", name, "--no-diffs").stderr
        assert [one["repo"] for one in objects("status", name)] == ["acme/cart", REPO, "acme/site"]
    assert len(embedded.catalog.owners()) == 2
    assert "acne is not indexed" in failure("status", "acne")


def test_an_owner_on_two_hosts_needs_its_host(embedded):
    for name in ("a.example/acme/shop", "b.example/acme/sub/shop"):
        embedded.add(name, [PullRequest(number=1, title="Round")])
    with pytest.raises(InputError, match=r"a\.example and b\.example"):
        embedded.select("acme")
    for name in ("b.example/acme", "b.example/acme/sub"):
        assert [one.repo for one in embedded.select(name)] == ["b.example/acme/sub/shop"]


def test_scan_gives_each_repositorys_own_answer(acme):
    assert objects("scan", "acme") == [
        objects("scan", f"acme/{name}")[0] for name in ("cart", "shop", "site")
    ]
    assert [one["repo"] for one in objects("scan", "acme", "--kind", "issue")] == ["acme/site"]
    done = command("scan", "acme")
    assert "acme/shop: Open duplicates" in done.stdout
    assert done.stderr.endswith("acme: groups were found in 1 of 3 repositories.\n")


def test_find_searches_all_of_an_owners_repositories(acme):
    [answer] = objects("find", REPO, 812, "--in", "acme")
    likely = {(one["repo"], one["number"]) for one in answer["matches"] if one["verdict"] == "likely"}
    assert likely == {(REPO, 790), ("acme/cart", 5)}


@pytest.mark.slow
def test_through_a_server_an_owner_is_what_the_token_reaches(acme, embedded, serve, monkeypatch):
    monkeypatch.setenv("PRDUP_TOKEN", token := Tokens(embedded).create("team", [REPO, "acme/site"]))
    server = "--server", (url := serve(None, "--sync-every", 0).url)
    for words in (("status", "acme"), ("scan", "acme")):
        assert [one["repo"] for one in objects(*words, *server)] == [REPO, "acme/site"]
    with RemoteIndex(url, token) as remote:
        found = remote.find(REPO, 812, also_in=["acme"])
    assert found == embedded.find(REPO, 812, also_in=["acme/site"])  # not even the scores tell of the rest
    assert failure("scan", "acmeish", *server) == failure("scan", "nobody", *server).replace(
        "nobody", "acmeish"
    )


def test_comment_posts_in_each_repository_that_has_not_said_no(acme, comments):
    open_rounding_fix(acme.repo("acme/cart"), 6)
    dry = command("comment", "acme", "--no-diffs").stdout
    assert "acme/cart#6: would comment" in dry and f"{REPO}#812: would comment" in dry
    assert not comments.writes()
    command("comment", REPO, "--disable")
    assert command("comment", "acme", "--no-diffs", "--post").stdout == "acme/cart#6: commented.\n"


def test_posting_for_an_owner_with_no_token_says_so_once_and_syncs_nothing(acme, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    acme.requests.clear()
    assert failure("comment", "acme", "--no-diffs", "--post").count("Writes need") == 1
    assert not acme.requests


def test_one_enable_covers_later_repositories_and_a_repositorys_own_word_wins(acme, embedded):
    def enabled(kind="pull"):
        return [one.repo for one in embedded.status() if Plan(embedded, one.repo, kind).enabled]

    command("comment", "acme/cart", "--disable")
    command("comment", "acme", "--enable")
    fill(acme, 1, "acme/new")
    run(embedded, "acme/new")
    embedded.add("acme/uploaded", [PullRequest(number=1, title="Round")])
    assert (enabled(), enabled("issue")) == (["acme/new", REPO, "acme/site"], [])
    command("comment", REPO, "--enable")
    command("comment", "acme", "--disable")
    assert enabled() == [REPO]


def test_remove_stops_following_and_keeps_the_repositories(acme, embedded):
    command("comment", "acme", "--enable")
    command("remove", "acme")
    assert [owner.path for owner in embedded.catalog.owners()] == ["acmeish"]
    assert len(embedded.select("acme")) == 3
    assert not Plan(embedded, REPO).enabled
    assert "acme is not followed" in failure("comment", "acme", "--enable")
    assert "acme is not followed" in failure("remove", "acme")
