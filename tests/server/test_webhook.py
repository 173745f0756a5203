"""Deliveries, the periodic sync and the service's comments, against the stand-in."""

import json
import re
import threading
from urllib.parse import urlencode

import pytest

from indexer import PullRequest
from indexer.access import Tokens
from indexer.sync import sync
from tests.support.github_standin import GitHub
from tests.support.quick_sync import fill, titles
from tests.support.service_harness import BOT, REPO, delivery, eventually, open_rounding_fix, shop_on_github

LAST = 9999


@pytest.fixture
def repo(github):
    return shop_on_github(github)


def stored(index, number):
    return index.history(REPO).pulls([number], diffs=True).get(number)


def settle(service, repo):
    """Deliveries are handled by ascending number, so the second of these follows all earlier work."""
    repo.put(LAST, "Nothing alike", state="closed")
    for _ in range(2):
        seen = service.log.count(f"#{LAST}.")
        service.deliver(delivery(repo, LAST))
        eventually(lambda seen=seen: service.log.count(f"#{LAST}.") > seen)


@pytest.mark.slow
def test_the_signature_is_checked_and_no_secret_means_no_delivery(serve):
    service = serve()
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"  # GitHub's example
    for given, status in [(signature, 202), (signature[:-1] + "8", 401), ("", 401), ("sha256=\xe9", 401)]:
        headers = {"X-Hub-Signature-256": given, "X-GitHub-Event": "ping"}
        assert (
            service.request("POST", "/webhooks/github", None, headers, data="Hello, World!").status_code
            == status
        )
    for body in (
        b"",
        b"[]",
        b"payload=",
        {"repository": {"full_name": "../x"}, "pull_request": {"number": 1}},
    ):
        assert service.deliver(body).status_code == 422
    assert serve(secret="").deliver({}, "ping", secret="").status_code == 403


def test_it_answers_at_once_and_then_indexes_the_diff(index, store_location, repo, serve, github):
    sync(index, REPO, diffs=False)
    service, released = serve(store_location, "--sync-every", 0), threading.Event()
    github.always = lambda _, answer: released.wait(120) and answer()
    for number in (900, 901):
        open_rounding_fix(repo, number)
    assert service.deliver(delivery(repo, 900)).status_code == 202
    assert (
        service.deliver(urlencode({"payload": json.dumps(delivery(repo, 901))}).encode()).status_code == 202
    )
    assert stored(index, 900) is None
    released.set()
    assert "+    items.sum(&:gross)" in eventually(lambda: stored(index, 901)).diff
    assert stored(index, 900).files == ("lib/cart/total.rb",)


def test_repeated_late_and_untrue_deliveries_change_nothing(embedded, repo, serve, comments):
    sync(embedded, REPO, diffs=False)
    service, sent = serve(None, "--sync-every", 0), []
    open_rounding_fix(repo, 900)
    for title, state in [("First", "open"), ("Second", "open"), ("Third", "closed")]:
        open_rounding_fix(repo, 901, title, state=state, updated_at="2030-02-01T00:00:00Z")
        sent.append(delivery(repo, 901))
    untrue = delivery(repo, 901)
    untrue["pull_request"] |= {"title": "Untrue", "updated_at": "2099-01-01T00:00:00Z"}
    for payload in [*reversed(sent), *sent, untrue, sent[0]]:
        service.deliver(payload)
    open_rounding_fix(repo, 902)
    for number in (900, 902):
        service.deliver(delivery(repo, number))
    settle(service, repo)
    assert (stored(embedded, 901).title, stored(embedded, 901).state) == ("Third", "closed")
    assert embedded.find(REPO, 902)[0].verdict == "likely"
    assert comments.writes() == []  # the repository has not opted in


@pytest.mark.slow
def test_the_life_of_a_comment(index, store_location, repo, serve, comments, prdup, github):
    sync(index, REPO, diffs=False)
    index.add("acme/other", [PullRequest(number=1, title="Round the cart total after summing")])
    prdup("comment", REPO, "--enable", "--store", store_location)
    service = serve(store_location, "--sync-every", 0)

    def happen(*numbers):
        for number in numbers:
            service.deliver(delivery(repo, number))
        settle(service, repo)
        return comments.texts()

    open_rounding_fix(repo, 900, "Round the cart total after summing @everyone")
    open_rounding_fix(repo, 901)
    repo.put(902, "Translate the imprint into Dutch", files=["config/locales/nl.yml"])
    # The later one is delivered first. 802 has a duplicate, but is from before the opt-in.
    assert happen(901, 902, 802) == {}
    [(number, [text])] = happen(900).items()
    assert number == 901 and "\n#900 (open): `Round the cart total after summing @everyone`" in text
    assert re.findall(r"^(#\S+)", text, re.MULTILINE) == ["#900"]

    asked = len(github.requests)
    own = delivery(repo, 901) | {
        "action": "created",
        "comment": comments.on[901][0],
        "sender": {"login": BOT},
    }
    assert service.deliver(own, "issue_comment").json() == {"status": "ignored"}
    assert len(github.requests) == asked

    identity = comments.on[901][0]["id"]
    for edit in range(5):
        repo.put(901, body=f"{repo.pulls[901]['body']} Edit {edit}.")
        happen(901)
    repo.put(900, state="closed", closed_at=github.tick())
    assert "\n#900 (closed)" in happen(900)[901][0]
    assert [comment["id"] for comment in comments.on[901]] == [identity]

    repo.put(
        901, "Add a favicon", body="Tabs were blank.", patches={"public/icon.txt": "@@ -0,0 +1 @@\n+icon"}
    )
    assert happen(901) == {}
    assert set(comments.writes()[1:-1]) == {"PATCH"} and comments.writes()[-1] == "DELETE"

    prdup("comment", REPO, "--disable", "--store", store_location)
    open_rounding_fix(repo, 903)
    assert happen(903) == {}


@pytest.mark.slow
def test_the_periodic_sync_catches_what_was_missed(embedded, repo, serve, comments, prdup):
    sync(embedded, REPO, diffs=False)
    prdup("comment", REPO, "--enable")
    open_rounding_fix(repo, 900)  # while the service is down
    serve(None, "--sync-every", 1)
    eventually(lambda: stored(embedded, 900))
    open_rounding_fix(repo, 901)  # and its delivery is lost
    assert list(eventually(comments.texts)) == [901]


def test_the_sync_at_start_brings_the_diffs_that_were_missed(embedded, github, shop, serve):
    repo = github.repo(REPO, git=shop.path / ".git")
    repo.put(1, "Add a cart")
    sync(embedded, REPO, diffs=False)
    shop.pull(2, ("wip", {"cart.rb": "round\n"}))
    repo.put(2, "Round the total")
    serve(diffs=True)
    assert eventually(lambda: (pull := stored(embedded, 2)) and pull.diff).endswith("+round\n")


def test_a_repository_from_a_file_is_followed_from_its_first_delivery(embedded, repo, serve):
    embedded.add(REPO, [PullRequest(number=1, title="Add a cart")])
    serve(None, "--sync-every", 1).deliver(delivery(repo, 815))
    assert eventually(lambda: stored(embedded, 701)).title == "Add gift cards as a payment method"


@pytest.mark.slow
def test_nobody_can_make_the_service_fetch_what_it_was_not_given(
    embedded, repo, serve, github, monkeypatch, tmp_path
):
    private = github.repo("acme/private", private=True)
    for some in (private, github.repo("acme/uploaded"), github.repo("acme/moved")):
        some.put(1, "A secret plan")
    embedded.add("acme/moved", [PullRequest(number=2, title="Old")])
    moved = delivery(github.repo("acme/moved"), 1)
    github.rename("acme/moved", "zeta/moved")
    sync(embedded, REPO, diffs=False)
    with GitHub() as elsewhere:
        elsewhere.repo("acme/elsewhere").put(1, "On another host")
        sync(embedded, "acme/elsewhere", api_url=elsewhere.api_url, diffs=False)
        elsewhere.requests.clear()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "the service's user"))
        service = serve(None, "--sync-every", 0)
        record = {"number": 2, "title": "Mine", "url": f"{elsewhere.site}/acme/private/pull/1"}
        token = Tokens(embedded).create("team", ["acme/uploaded"], write=True)
        assert service.request("POST", "/api/repos/acme/uploaded/pulls", token, json=record).ok
        for payload in (delivery(private, 1), moved, delivery(elsewhere.repo("acme/elsewhere"), 1)):
            assert service.deliver(payload).json() == {"status": "accepted"}
        settle(service, repo)
        assert [pull.number for pull in embedded.export("acme/moved")] == [2]
        assert "acme/private: ignored a delivery" in service.log

        service = serve(None, "--sync-every", 1)
        eventually(lambda: service.log.count("acme/elsewhere was synced from") > 1)
        assert service.get("/api/repos/acme/uploaded/pulls/1/duplicates", token).status_code == 404
        assert elsewhere.requests == []
    assert not [
        r for r in github.requests if re.search("private|uploaded|elsewhere", f"{r.path} {r.variables}")
    ]


def issue_delivery(repo, number):
    return {"action": "edited", "issue": {"number": number}, "repository": {"full_name": repo.name}}


def test_deliveries_bring_an_issue_and_drop_it_when_it_has_gone(embedded, repo, serve):
    sync(embedded, REPO, diffs=False)
    service = serve(None, "--sync-every", 0)
    repo.issue(900, "The total is a cent off")
    assert service.deliver(issue_delivery(repo, 900), "issues").json() == {"status": "accepted"}
    eventually(lambda: titles(embedded, kind="issue") == {900: "The total is a cent off"})
    del repo.issues[900]
    service.deliver(issue_delivery(repo, 900), "issues")
    eventually(lambda: "dropped #900" in service.log)
    assert titles(embedded, kind="issue") == {}


def test_the_service_leaves_out_the_issues_if_a_sync_was_told_to(embedded, repo, serve):
    sync(embedded, REPO, diffs=False, issues=False)
    repo.issue(900, "The total is a cent off")
    service = serve()
    service.deliver(issue_delivery(repo, 900), "issues")
    settle(service, repo)
    assert titles(embedded, kind="issue") == {}


def test_a_repository_that_has_gone_stops_no_other(embedded, repo, serve, github):
    fill(github, 1, "acme/abandoned")
    for name in ("acme/abandoned", REPO):
        sync(embedded, name, diffs=False)
    del github.repos["acme/abandoned"]
    open_rounding_fix(repo, 900)
    service = serve()
    eventually(lambda: stored(embedded, 900))
    assert "has no repository acme/abandoned" in service.log and titles(embedded, "acme/abandoned")


def test_a_round_of_syncs_serves_deliveries_and_brings_back_no_removed_repository(embedded, serve, github):
    repos = [fill(github, 1, name) for name in ("acme/a", "acme/b", "acme/c")]
    for repo in repos:
        sync(embedded, repo.name, diffs=False)
    begun, released = threading.Event(), threading.Event()
    github.requests.clear()
    github.faults.append(lambda _, answer: begun.set() or (released.wait(120) and answer()))
    service = serve()
    assert begun.wait(120)
    embedded.remove("acme/b")
    service.deliver(delivery(repos[0], 1))
    released.set()
    eventually(lambda: any(request.variables.get("name") == "c" for request in github.requests))
    eventually(lambda: "acme/a: indexed #1" in service.log)
    assert [status.repo for status in embedded.status()] == ["acme/a", "acme/c"]
