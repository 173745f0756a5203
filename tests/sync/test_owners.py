"""Following an owner on the GitHub stand-in."""

from datetime import timedelta

import pytest
from click.testing import CliRunner

from indexer import Index, PullRequest, SourceError, sync_owner
from indexer.cli.commands import prdup
from indexer.metadata import Grant
from indexer.model import now
from tests.support.github_standin import Response
from tests.support.quick_sync import Recorder, allow, command, fill, run, titles

GITEA_OPTIONS = {"folder": "/git", "page_size": 3}


def follow(index, owner="acme", **options):
    return sync_owner(index, owner, **{"diffs": False, "watcher": Recorder()} | options)


def names(index):
    return [status.repo for status in index.status()]


def asked(github):
    """The repositories that requests have named since the last call."""
    found = {request.variables.get("name") for request in github.requests} - {None}
    github.requests.clear()
    return found


def refuse(name):
    def fault(request, answer):
        return Response(451, {"message": "Blocked"}) if request.variables.get("name") == name else answer()

    return fault


@pytest.fixture
def acme(github):
    for name in ("acme/cart", "acme/shop", "acme/site", "other/shop"):
        fill(github, 2, name)
    github.tick(3600)
    return github


@pytest.mark.slow
def test_one_command_indexes_200_repositories_and_names_the_one_that_fails(github):
    for number in range(200):
        fill(github, 2, f"acme/r{number:03}").issue(3, "It is slow")
    github.tick(3600)
    github.always = refuse("r007")
    done = CliRunner().invoke(prdup, ["index", "acme", "--no-diffs"])
    assert done.exit_code == 1
    assert "acme/r007" in done.output.splitlines()[-1]
    with Index() as index:
        assert [(one.pulls, one.issues) for one in index.status()] == [(2, 1)] * 199
    github.always = None
    asked(github)
    command("index", "acme", "--no-diffs")
    assert asked(github) == {"r007"}
    command("index", "acme", "--no-diffs")
    assert len(github.requests) == 4  # the list, at 50 a page


def test_a_later_run_asks_only_about_what_has_changed(acme, index):
    assert (
        [one.repo for one in follow(index).synced] == names(index) == ["acme/cart", "acme/shop", "acme/site"]
    )
    asked(acme)
    acme.repo("acme/shop").put(1, "Edited")
    acme.repo("acme/site").issue(3, "New")
    del acme.repo("acme/cart").pulls[1]
    acme.tick(3600)
    follow(index)
    assert asked(acme) == {"cart", "shop", "site"}
    assert (titles(index)[1], titles(index, "acme/site", "issue")) == ("Edited", {3: "New"})
    assert list(titles(index, "acme/cart")) == [2]
    follow(index)
    assert not asked(acme)
    follow(index, from_start=True)
    assert len(asked(acme)) == 3


def test_a_stamp_is_trusted_neither_at_once_nor_for_more_than_a_day(acme, embedded, monkeypatch):
    pull = acme.repo("acme/shop").put(1)
    follow(embedded)
    pull["title"] = "Edited in the same second"
    acme.repo("acme/site").pulls[2]["title"] = "Edited with no new date"
    follow(embedded)
    assert titles(embedded)[1] == pull["title"]
    asked(acme)
    monkeypatch.setattr("indexer.sync.owners.now", lambda: now() + timedelta(days=1))
    follow(embedded)
    assert asked(acme) == {"cart", "shop", "site"}


def test_new_renamed_transferred_and_deleted_repositories(acme, index):
    follow(index)
    index.mark("acme/shop", 1, 2, "duplicate")
    acme.rename("acme/shop", "acme/store")
    fill(acme, 1, "acme/shop")  # a new one takes the old name
    acme.rename("acme/cart", "other/cart")
    acme.rename("other/shop", "acme/bought")
    del acme.repos["acme/site"]
    done = follow(index)
    assert (done.failed, done.left_out) == ({}, {"gone": ["acme/site"]})
    assert {one.repo: (one.pulls, one.marks, bool(one.missing_since)) for one in index.status()} == {
        "acme/bought": (2, 0, False),
        "acme/shop": (1, 0, False),
        "acme/site": (2, 0, True),
        "acme/store": (2, 1, False),
        "other/cart": (2, 0, False),
    }


def test_forks_and_archived_ones_are_left_out_until_they_are_named(acme, embedded, api):
    acme.repo("acme/cart").fork = acme.repo("acme/site").archived = True
    acme.repo("acme/empty")
    assert follow(embedded).left_out == {"fork": ["acme/cart"], "archived": ["acme/site"]}
    assert names(embedded) == ["acme/empty", "acme/shop"]
    run(embedded, "acme/cart")
    acme.repo("acme/cart").put(3, "New")
    assert follow(embedded).left_out == {"archived": ["acme/site"]}
    assert 3 in titles(embedded, "acme/cart")


def test_a_removed_one_comes_back_only_by_its_name(acme, index):
    follow(index)
    index.remove("acme/shop")
    acme.rename("acme/shop", "acme/store")
    assert follow(index, from_start=True).left_out == {"removed": ["acme/store"]}
    run(index, "acme/store")
    assert not follow(index).left_out


def test_an_upload_decides_nothing_that_is_fetched(acme, embedded):
    acme.repo("acme/cart").fork = True
    follow(embedded)
    embedded.remove("acme/shop")
    team = embedded.within(Grant("team", ("*",), True, now()))
    owner = {"owner/other": {"host": embedded.catalog.owners()[0].host, "path": "other"}}
    for name in ("acme/cart", "acme/shop", "other/shop"):
        team.add(name, [PullRequest(number=1, title="Change 1", prdup_metadata=owner)])
    asked(acme)
    assert follow(embedded).left_out == {"fork": ["acme/cart"], "removed": ["acme/shop"]}
    assert not asked(acme)
    assert [one.path for one in embedded.catalog.owners()] == ["acme"]


def test_no_issues_is_remembered_for_later_repositories(acme, embedded):
    follow(embedded, issues=False)
    acme.repo("acme/new").issue(1, "Slow")
    acme.repo("acme/shop").issue(3, "Slow")
    acme.tick(3600)
    follow(embedded)
    assert not any(one.issues for one in embedded.status())
    follow(embedded, issues=True)
    assert [one.repo for one in embedded.status() if one.issues] == ["acme/new", "acme/shop"]


def test_a_token_that_is_rejected_midway_is_tried_once(acme, embedded):
    rejected = Response(401, {"message": "Bad credentials"})
    acme.always = lambda request, answer: (
        answer() if request.variables.get("name") in (None, "cart") else rejected
    )
    with pytest.raises(SourceError, match=r"Stopped at acme/shop, after 1 of 3 .* rejected the token"):
        follow(embedded)
    assert asked(acme) == {"cart", "shop"}


def test_with_no_token_it_stops_at_the_limit_and_a_later_run_goes_on(acme, embedded, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    allow(acme, 3)
    with pytest.raises(SourceError, match=r"Stopped at acme/cart, .* rate limit"):
        follow(embedded)
    assert len(acme.requests) == 4
    acme.always = None
    follow(embedded)
    assert len(names(embedded)) == 3


def test_a_stranger_who_takes_the_owners_name_is_not_followed(acme, embedded, api):
    follow(embedded)
    before, acme.owner_ids["acme"] = names(embedded), 1
    acme.repo("acme/theirs")
    with pytest.raises(SourceError, match="Another account has taken the name acme"):
        follow(embedded)
    assert names(embedded) == before
    command("remove", "acme")
    follow(embedded)
    assert "acme/theirs" in names(embedded)


def test_a_forge_that_starts_to_fail_ends_the_run(acme, embedded):
    acme.faults, acme.always = [None], lambda *_: Response(503)
    with pytest.raises(SourceError, match=r"Stopped at acme/cart, after 0 of 3 .* HTTP 503"):
        follow(embedded)
    assert asked(acme) == {"cart"}


def test_a_typo_is_not_followed(acme, embedded):
    with pytest.raises(SourceError, match="has no user, organization or group acne"):
        follow(embedded, "acne")
    assert not embedded.catalog.owners()


@pytest.mark.parametrize("forge", ["github", "gitlab", pytest.param("gitea", marks=pytest.mark.slow)])
def test_an_owner_on_any_forge_is_followed_by_its_url(forge, request, embedded):
    """GitLab's is a subgroup and Gitea lives in a folder, so either URL could be a repository's."""
    driver = request.getfixturevalue(f"{forge}_driver")
    project = driver.create("shop")
    project.open("pull", "Round the total")
    command("index", url := project.url.rpartition("/")[0], "--no-diffs")
    project.rename("store")
    driver.create("tools")
    command("index", url, "--no-diffs")
    found = {one.repo.rpartition("/")[2]: one.pulls for one in embedded.select(url)}
    assert found == {"store": 1, "tools": 0}
    assert "has no repository" in CliRunner().invoke(prdup, ["index", f"{url}/typo"]).output
    assert [owner.path for owner in embedded.catalog.owners()] == [driver.owner]
