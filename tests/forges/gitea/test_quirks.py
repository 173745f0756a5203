"""Where a real Gitea differs from the other forges, beyond what the contract suite asks."""

import time
from contextlib import closing
from datetime import timedelta

import pytest

from indexer.errors import InputError, SourceError
from indexer.forges import connect
from indexer.forges.forge import Delivery
from indexer.forges.gitea import listing
from indexer.forges.gitea.host import Host
from indexer.forges.http import Transport
from indexer.model import Address, now
from indexer.refs import parse_repo
from indexer.sync import paging, sync
from tests.support.forge_driver import MAINTAINER, STRANGER
from tests.support.gitea_driver import BOT, GiteaProject, receiver
from tests.support.gitea_server import ADMIN
from tests.support.quick_sync import Recorder, titles

GITEA_OPTIONS = {"page_size": 3}


@pytest.fixture
def project(gitea_driver):
    return gitea_driver.create("shop")


@pytest.fixture
def repo(project, embedded):
    return embedded.catalog.resolve(sync(embedded, project.url, diffs=False).repo)


@pytest.fixture
def forge(repo):
    with closing(connect(repo, wait=Recorder().wait)) as opened:
        yield opened


def on_each_read(monkeypatch, call):
    read = Transport.read
    monkeypatch.setattr(
        Transport, "read", lambda self, path, *limit: (call(path), read(self, path, *limit))[1]
    )


def messages(index, project):
    sync(index, project.url, watcher=(watcher := Recorder()))
    return watcher.messages


def test_a_refresh_reads_only_the_issues_that_changed_though_they_come_unsorted(
    project, embedded, monkeypatch
):
    monkeypatch.setattr(paging, "OVERLAP", timedelta(0))
    old = [project.open("issue", f"Report {number}") for number in range(10)]
    time.sleep(1)  # Gitea's dates are in whole seconds
    newest = project.open("issue", "The newest")
    sync(embedded, project.url, diffs=False)
    project.edit("issue", old[0], "Edited")
    project.delete("issue", newest)
    on_each_read(monkeypatch, (asked := []).append)
    sync(embedded, project.url, diffs=False)
    assert titles(embedded, project.url, "issue") == {n: f"Report {n - 1}" for n in old} | {old[0]: "Edited"}
    asked.clear()
    sync(embedded, project.url, diffs=False)
    assert len([path for path in asked if "/issues" in path]) == 2


def test_a_deletion_between_two_pages_of_changes_hides_no_other(project, repo, forge, monkeypatch):
    numbers = [project.open("issue", f"Report {number}") for number in range(7)]
    on_each_read(
        monkeypatch, lambda path: "page=2" in path and numbers[6:] and project.delete("issue", numbers.pop())
    )
    page = forge.lister(repo, "issue").page("updated", "", since=now() - timedelta(days=1))
    assert sorted(item.number for item in page.items) == numbers == [1, 2, 3, 4, 5, 6]


def test_an_empty_repository_and_a_kind_that_is_off_or_closed_to_the_token(
    gitea_driver, project, embedded, monkeypatch
):
    server = gitea_driver.server
    made = server.ask(MAINTAINER, "POST", f"/orgs/{gitea_driver.login}/repos", name="empty")
    assert messages(embedded, GiteaProject(server, made["full_name"])) == []
    project.ask(MAINTAINER, "PATCH", has_issues=False)
    assert messages(embedded, project) == [f"{project.name} has its issues turned off."]
    project.ask(MAINTAINER, "PATCH", has_issues=True, has_pull_requests=False)
    assert messages(embedded, project) == [f"{project.name} has its pull requests turned off."]
    project.ask(MAINTAINER, "PATCH", has_pull_requests=True)
    monkeypatch.setenv("GITEA_TOKEN", server.token(BOT, "read:repository"))
    assert messages(embedded, project) == [f"The token may not read the issues of {project.name}."]
    monkeypatch.setenv("GITEA_TOKEN", server.token(BOT, "read:issue"))
    with pytest.raises(SourceError, match="read:repository"):
        messages(embedded, project)


@pytest.mark.parametrize("style", ["merge", "squash", "rebase", "rebase-merge", "fast-forward-only"])
def test_a_merged_pull_request_keeps_its_diff_and_its_branchs_name(project, embedded, monkeypatch, style):
    number = project.open("pull", "Round it", "Fixes #7, and see #8.", {"cart.rb": "round\n"})
    project.push(number, {"tax.rb": "tax\n"})
    if style != "fast-forward-only":
        project.commit("Move on", {"other.rb": "other\n"})
    project.merge(number, style, delete_branch_after_merge=True)
    sync(embedded, project.url)
    pull = embedded.get(project.url, number)
    assert (pull.state, pull.files, pull.closes) == ("merged", ("cart.rb", "tax.rb"), (7,))
    assert pull.head.startswith("topic-")
    assert "\n+round\n" in pull.diff
    project.open("pull", "Another")  # so that the clone is read again
    on_each_read(monkeypatch, (asked := []).append)
    sync(embedded, project.url)
    assert embedded.get(project.url, number) == pull
    assert not [path for path in asked if f"/pulls/{number}" in path]


def test_a_long_diff_is_not_read_to_its_end(project, repo, forge, monkeypatch):
    monkeypatch.setattr(listing, "_MAX_DIFF", 1000)
    number = project.open("pull", "Add data", files={"a.csv": "1,2,3\n" * 50_000, "b.csv": "4\n"})
    [pull] = forge.item(repo, "pull", number).items
    assert (pull.files, pull.origin("files").cut) == (("a.csv",), True)
    assert "\n+1,2,3\n" in pull.diff


def test_a_deleted_account_is_no_author(gitea_driver, project, embedded):
    gitea_driver.server.sign_up("leaver")
    project.ask("leaver", "POST", "/issues", title="A cent off")
    gitea_driver.server.ask(ADMIN, "DELETE", "/admin/users/leaver")
    sync(embedded, project.url, diffs=False)
    assert embedded.get(project.url, 1, kind="issue").author is None


def test_the_organizations_label_is_used(gitea_driver, project, repo, forge):
    path = f"/orgs/{gitea_driver.login}/labels"
    gitea_driver.server.ask(MAINTAINER, "POST", path, name="Duplicate", color="#00aabb")
    forge.set_label(repo, "issue", number := project.open("issue", "A cent off"), "duplicate", on=True)
    assert forge.standings(repo, "issue", [number])[number].labels == ("Duplicate",)
    assert project.ask(MAINTAINER, "GET", "/labels") == []


def test_an_administrators_token_reads_the_roles_themselves(project, repo, forge):
    project.ask(MAINTAINER, "PUT", f"/collaborators/{BOT}", permission="admin")
    roles = {login: forge.is_maintainer(repo, login) for login in (MAINTAINER, BOT, STRANGER, "nobody")}
    assert roles == {MAINTAINER: True, BOT: True, STRANGER: False, "nobody": False}


def test_a_repository_whose_owner_only_members_can_see_is_not_public(gitea_driver, repo, forge):
    gitea_driver.server.ask(MAINTAINER, "PATCH", f"/orgs/{gitea_driver.login}", visibility="limited")
    assert not forge.is_public(repo)


def test_a_delivery_may_be_a_form_with_forgejos_headers_or_from_an_inner_name(project, monkeypatch):
    number = project.open("issue", "A cent off")
    headers, body = project.deliver("issue", number, "secret", content_type="form")
    forgejos = {f"x-forgejo-{name}": headers[f"x-gitea-{name}"] for name in ("event", "signature")}
    for sent in (headers, forgejos):
        [delivery] = Host.read_delivery(sent, body, b"secret")
        assert delivery[:3] == (parse_repo(project.url), "issue", number)
    monkeypatch.setenv("GITEA_HOST", "https://gitea.internal")
    assert Host.read_delivery(headers, body, b"secret")[0].repo == Address("gitea.internal", project.name)


def test_an_organizations_hook_tells_of_a_new_repository_and_a_push_is_ignored(gitea_driver):
    with receiver() as (url, received):
        hook = {"type": "gitea", "active": True, "events": ["repository", "push"]}
        config = {"url": url, "secret": "secret", "content_type": "json"}
        gitea_driver.server.ask(
            MAINTAINER, "POST", f"/orgs/{gitea_driver.login}/hooks", **hook, config=config
        )
        project = gitea_driver.create("shop")
        read = [Host.read_delivery(*received.get(timeout=60), b"secret") for _ in range(2)]
    identity = str(project.ask(MAINTAINER, "GET")["id"])
    assert sorted(read) == [[], [Delivery(parse_repo(project.url), forge_id=identity)]]


def test_an_address_with_a_part_too_many_gets_advice(project, embedded):
    with pytest.raises(InputError, match=r"is not OWNER/NAME.*GITEA_HOST"):
        sync(embedded, f"{project.url}/pulls")


def test_a_deleted_comment_leaves_the_item_that_it_cited_readable(project, repo, forge):
    first, second = (project.open("issue", title) for title in ("Slow", "Slow too"))
    forge.add_comment(repo, "issue", second, f"Like #{first}")
    project.delete_comment("issue", second, forge.comments(repo, "issue", second)[0].id)
    assert None in project.timeline(first)
    assert set(forge.standings(repo, "issue", [first, second])) == {first, second}


def test_only_the_repositorys_own_issues_are_closed(project, repo, forge):
    number = project.open(
        "pull", "Round", f"Fixes #7, closes {project.name}#8 and fixes other/shop#9. See #10."
    )
    assert forge.item(repo, "pull", number).items[0].closes == (7, 8)
