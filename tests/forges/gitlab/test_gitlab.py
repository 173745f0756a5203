"""What only GitLab does: confidential issues, refs that expire, quick actions, and its kinds of webhook."""

import json
import random
from contextlib import closing
from itertools import count

import pytest

from indexer.bot.comments import Plan
from indexer.forges import connect
from indexer.forges.forge import LONG_AGO, Delivery, ForgeError, SignatureError
from indexer.forges.gitlab.host import Host
from indexer.model import Live
from indexer.refs import parse_repo
from indexer.sync import sync
from tests.support.gitlab_driver import payload
from tests.support.gitlab_standin import BOT, MAINTAINER
from tests.support.issues import ISSUES
from tests.support.loopback import Response
from tests.support.quick_sync import Recorder, run, titles

PATH = "acme/web/shop"
# The example in the tests of Standard Webhooks' own libraries.
SIGNING_TOKEN, SIGNED = b"whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}'
SIGNATURE = {
    "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
    "webhook-timestamp": "1614265330",
    "webhook-signature": "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
}


@pytest.fixture
def shop(gitlab):
    shop = gitlab.project(PATH)
    shop.members["mona"] = MAINTAINER
    return shop


@pytest.fixture
def repo(shop, embedded):
    return embedded.catalog.resolve(run(embedded, shop.url, issues=True).repo)


@pytest.fixture
def forge(repo):
    with closing(connect(repo, wait=Recorder().wait)) as opened:
        yield opened


def report_all(shop):
    """Of these, #820 is a duplicate of #781."""
    for one in ISSUES:
        shop.put("issue", one.number, one.title, description=one.body, author=one.author)


def comment(index, shop):
    """Sync, comment on the issues, and return the notes by number."""
    run(index, shop.url, issues=True)
    list(Plan(index, shop.url, "issue").post(LONG_AGO))
    return notes(shop)


def notes(shop):
    return {
        n: [note["body"] for note in one["notes"]] for n, one in shop.items["issue"].items() if one["notes"]
    }


def diffs(index, shop):
    return {pull.number: pull.diff for pull in index.export(shop.url, kind="pull")}


@pytest.mark.parametrize("kind", ["pull", "issue"])
@pytest.mark.parametrize("seed", range(3))
def test_a_sync_misses_nothing_while_items_change_between_its_pages(gitlab, shop, embedded, kind, seed):
    rng, items, steps = random.Random(seed), shop.items[kind], count()
    gitlab.largest_page = 7
    for number in range(1, 121):
        shop.put(kind, number, f"Item {number}")

    def meddle(request, answer):
        if (step := next(steps)) < 40:
            number, action = rng.choice(sorted(items)), rng.random()
            if action < 0.4:
                shop.put(kind, number, f"Edit {step}")
            elif action < 0.8:
                shop.set_state(kind, number, "closed", "mona")
            else:
                del items[number]
        return answer()

    gitlab.always = meddle
    run(embedded, shop.url, issues=True)
    assert titles(embedded, shop.url, kind).keys() >= items.keys()
    gitlab.always = None
    run(embedded, shop.url, issues=True)
    stored = {one.number: (one.title, one.state) for one in embedded.export(shop.url, kind=kind)}
    assert stored == {n: (one["title"], one["state"].replace("opened", "open")) for n, one in items.items()}


def test_an_import_that_gave_many_items_one_moment_is_read_whole(gitlab, shop, embedded):
    gitlab.largest_page, moment = 4, gitlab.moment()
    for number in range(1, 31):
        at = moment.replace(microsecond=1000 * (number // 10) + number)  # apart only below a millisecond
        shop.put("pull", number, f"Change {number}", created_at=at, updated_at=at)
    run(embedded, shop.url)
    assert list(titles(embedded, shop.url)) == list(range(1, 31))


def test_gitlabs_own_spellings_are_read(gitlab, shop, embedded):
    other, text = (
        gitlab.project("acme/tracker"),
        "Implements #1, #2 and {}/-/issues/3. Fixes acme/tracker#4, see #5.",
    )
    shop.put(
        "pull", 1, "Merging", state="locked", description=text.format(shop.url), author="project_7_bot_ab"
    )
    shop.put("pull", 2, "Fixes #1", target_branch="stable", author="ghost", description="x" * 1_048_576)
    shop.put("issue", 1, "Here", duplicate_of=(shop, 2))
    shop.put("issue", 2, "There", duplicate_of=(other, 1))
    run(embedded, shop.url, issues=True)
    first, second, here, there = embedded.export(shop.url)
    assert (first.state, first.closes, first.author) == ("open", (1, 2, 3), "project_7_bot_ab[bot]")
    assert (second.closes, second.author, len(second.body)) == ((), None, 1_000_000)
    assert (here.declared_duplicate_of, there.declared_duplicate_of) == ((2,), ())


@pytest.mark.parametrize("most_counted", [10_000, 2])
def test_a_confidential_issue_is_never_stored_and_one_that_becomes_so_goes(
    gitlab, shop, embedded, most_counted
):
    gitlab.most_counted, gitlab.largest_page = most_counted, 3
    for number in range(1, 11):
        shop.put("issue", number, f"Report {number}", confidential=number == 9)
    for hidden, change in [({9}, {}), ({9, 1}, {1: True}), ({1}, {9: False})]:
        for number, confidential in change.items():
            shop.put("issue", number, confidential=confidential)
        run(embedded, shop.url, issues=True)
        assert titles(embedded, shop.url, "issue").keys() == set(range(1, 11)) - hidden


def test_a_note_never_names_an_issue_that_has_just_become_confidential(shop, embedded):
    report_all(shop)
    run(embedded, shop.url, issues=True)
    plan = Plan(embedded, shop.url, "issue")
    assert [change.number for change in plan.changes(LONG_AGO)] == [820]
    shop.put("issue", 781, confidential=True)
    list(plan.post(LONG_AGO))
    assert (notes(shop), 781 in titles(embedded, shop.url, "issue")) == ({}, False)


def test_a_note_that_names_one_is_taken_back(shop, embedded):
    report_all(shop)
    assert "#781" in comment(embedded, shop)[820][0]
    shop.put("issue", 781, confidential=True)
    assert comment(embedded, shop) == {}


@pytest.mark.parametrize(("issues", "is_named"), [("enabled", False), ("private", True)])
def test_merge_requests_that_are_for_members_are_named_only_to_members(shop, embedded, issues, is_named):
    report_all(shop)
    shop.put("pull", 1, "Round it in secret", description="Closes #820")
    shop.access = {"pull": "private", "issue": issues}
    [text] = comment(embedded, shop)[820]
    assert ("#781" in text, "secret" in text, "!1" in text) == (True, is_named, is_named)
    assert comment(embedded, shop)[820] == [text]


def test_internal_notes_are_not_read_and_no_line_runs_a_quick_action(gitlab, shop, repo, forge):
    shop.put("issue", 1, "A cent off")
    shop.note("issue", 1, "mona", "Between us", internal=True)
    forge.add_comment(repo, "issue", 1, "/close\nThanks.\r\n\r/move acme/vault")
    [note] = forge.comments(repo, "issue", 1)
    assert (note.author, note.text) == (BOT, "\\/close\nThanks.\n\\/move acme/vault")
    forge.edit_comment(repo, "issue", 1, note.id, "Thanks.\n/lock")
    assert gitlab.quick_actions == []


@pytest.mark.parametrize(
    ("visibility", "access", "is_public"),
    [
        ("public", {}, True),
        ("public", {"issue": "disabled"}, True),
        ("public", {"issue": "private"}, False),
        ("public", {"pull": "private"}, False),
        ("internal", {}, False),
    ],
)
def test_a_project_is_public_only_if_none_of_it_is_for_members(
    shop, repo, forge, visibility, access, is_public
):
    shop.put("issue", 1, "A cent off")
    shop.visibility, shop.access = visibility, shop.access | access
    assert forge.is_public(repo) == is_public


def test_issues_that_are_turned_off_stay_stored(shop, embedded):
    shop.put("issue", 1, "A cent off")
    run(embedded, shop.url, issues=True)
    shop.access["issue"] = "disabled"
    run(embedded, shop.url, issues=True, watcher=(watcher := Recorder()))
    assert "issues turned off" in watcher.messages[-1]
    assert titles(embedded, shop.url, "issue") == {1: "A cent off"}


def test_an_old_merge_request_gets_its_diff_from_its_commits_or_else_from_the_api(gitlab, shop, embedded):
    for number, state in enumerate(("merged", "closed", "closed", "closed", "opened"), 1):
        for part in "ab":
            shop.put("pull", number, f"Change {number}", {f"{part}{number}.rb": f"{part}{number}\n"})
        shop.set_state("pull", number, state, "mona")
    shop.expire_refs()
    kept = {"old_path": "c.rb", "new_path": "c.rb", "new_file": False, "deleted_file": False}
    shop.put(
        "pull", 3, sha="f" * 40, diffs=[kept | {"diff": "@@ -1 +1 @@\n-old\n+c3\n"}]
    )  # its commits are lost
    shop.put("pull", 4, sha=None, diffs=[])
    sync(embedded, shop.url, watcher=Recorder())
    found = diffs(embedded, shop)
    assert all(f"+a{n}\n" in found[n] and f"+b{n}" in found[n] for n in (1, 2, 5))
    assert ("+c3" in found[3], found[4]) == (True, "")
    assert [r.path.split("/")[-2] for r in gitlab.requests if r.path.endswith("/diffs")] == ["3", "4"]
    shop.put("pull", 5, "A new title")
    gitlab.requests.clear()
    sync(embedded, shop.url, watcher=Recorder())
    assert diffs(embedded, shop) == found
    assert not any("iids" in request.query or "diffs" in request.path for request in gitlab.requests)


def test_an_old_one_that_was_fast_forwarded_has_the_diff_of_all_its_commits(shop, embedded):
    for part in "ab":
        head = shop.put("pull", 1, "Round the total", {f"{part}.rb": "round\n"})["sha"]
    shop.git.git("merge", "--ff-only", head)
    shop.put("pull", 1, state="merged")
    shop.expire_refs()
    sync(embedded, shop.url, watcher=Recorder())
    assert embedded.get(shop.url, 1).files == ("a.rb", "b.rb")


def test_an_issue_that_becomes_confidential_during_the_first_sync_goes(gitlab, shop, embedded):
    gitlab.largest_page = 3
    for number in range(1, 11):
        shop.put("issue", number, f"Report {number}")

    def hide(request, answer):
        if "created_before" in request.query:
            shop.put("issue", 10, confidential=True)
        return answer()

    gitlab.always = hide
    run(embedded, shop.url, issues=True)
    assert list(titles(embedded, shop.url, "issue")) == list(range(1, 10))


def test_diffs_can_be_added_to_a_history_that_was_synced_without_them(shop, embedded):
    shop.put("pull", 1, "Round the total (#2)", {"cart.rb": "round\n"})
    shop.set_state("pull", 1, "closed", "mona")
    shop.expire_refs()
    run(embedded, shop.url)
    sync(embedded, shop.url, watcher=Recorder())
    assert embedded.get(shop.url, 1).commit == shop.items["pull"][1]["sha"]


@pytest.mark.parametrize("listed", [[], [{"diff": "", "too_large": True}]])
def test_a_diff_that_gitlab_no_longer_gives_stays(shop, embedded, repo, forge, listed):
    shop.put("pull", 1, "Round the total", {"cart.rb": "round\n"})
    sync(embedded, shop.url, watcher=Recorder())
    before, names = diffs(embedded, shop), {"old_path": "cart.rb", "new_path": "cart.rb"}
    shop.put("pull", 1, diffs=[names | {"new_file": True, "deleted_file": False} | one for one in listed])
    embedded.add_to(repo, forge.item(repo, "pull", 1).items)
    assert (diffs(embedded, shop), embedded.get(shop.url, 1).files) == (before, ("cart.rb",))


def test_live_facts(shop, repo, forge):
    facts = {"merge_status": "cannot_be_merged", "detailed_merge_status": "requested_changes"}
    shop.put("pull", 1, "Round the total", pipeline="running", approvers=["mona"], **facts)
    shop.put("pull", 2, "Round it", merge_status="checking")
    assert [one.live for one in forge.standings(repo, "pull", [1, 2]).values()] == [
        Live("pending", "changes requested", "yes"),
        Live("none", "none", "unknown"),
    ]


def test_a_group_has_its_subgroups_projects_and_a_user_has_their_own(gitlab, shop, forge):
    gitlab.project("acme/tools"), gitlab.project("acme-labs/toys"), gitlab.project("ana/shop", parent=shop)
    assert gitlab.users["ana"]
    listed = {
        owner: [(one.path, one.is_fork) for one in forge.repositories(owner)]
        for owner in ("acme", "acme/web", "ana")
    }
    assert listed == {
        "acme": [(PATH, False), ("acme/tools", False)],
        "acme/web": [(PATH, False)],
        "ana": [("ana/shop", True)],
    }


def test_a_limit_is_waited_out_and_a_query_that_timed_out_is_repeated(gitlab, shop, embedded):
    shop.put("pull", 1, "Round the total")
    limit = Response(429, b"Retry later\n", {"Retry-After": "17", "RateLimit-Remaining": "3"})
    slow = Response(408, {"message": {"error": "Request timed out"}})
    gitlab.faults += [lambda *_: limit, None, lambda *_: slow]
    run(embedded, shop.url, watcher=(watcher := Recorder()))
    assert (watcher.waits, titles(embedded, shop.url)) == ([17, 0.5], {1: "Round the total"})


def test_a_token_with_too_small_a_scope_is_told_so(gitlab, repo, forge):
    said = "The request requires higher privileges than provided by the access token."
    gitlab.faults.append(lambda *_: Response(403, {"error": "insufficient_scope", "error_description": said}))
    with pytest.raises(ForgeError, match="higher privileges"):
        forge.add_comment(repo, "issue", 1, "Hello")


def test_a_signature_is_checked_and_nothing_falls_back_to_the_plain_token():
    assert Host.read_delivery(SIGNATURE, SIGNED, SIGNING_TOKEN) == []
    plain = {"x-gitlab-token": SIGNING_TOKEN.decode()}
    for headers, body, secret in [
        (SIGNATURE | plain, SIGNED + b" ", SIGNING_TOKEN),
        (SIGNATURE | plain | {"webhook-timestamp": "1614265331"}, SIGNED, SIGNING_TOKEN),
        (SIGNATURE | plain | {"webhook-signature": ""}, SIGNED, SIGNING_TOKEN),
        (SIGNATURE | {"x-gitlab-token": "a secret"}, SIGNED, b"a secret"),
        ({"x-gitlab-token": "\xe9"}, SIGNED, b"a secret"),
    ]:
        with pytest.raises(SignatureError):
            Host.read_delivery(headers, body, secret)


def test_other_events_name_their_project_or_nothing(gitlab, shop):
    def read(event):
        return Host.read_delivery({"x-gitlab-token": "secret"}, json.dumps(event).encode(), b"secret")

    shop.put("issue", 5, "A task")
    issue, here = json.loads(payload(shop, "issue", 5)), parse_repo(shop.url)
    assert read(issue | {"object_kind": "work_item"}) == [Delivery(here, "issue", 5, str(shop.id))]
    assert read({"event_name": "project_create", "path_with_namespace": PATH}) == [Delivery(here)]
    moved = {"event_name": "project_transfer", "old_path_with_namespace": PATH, "path_with_namespace": "a/B"}
    assert read(moved) == [Delivery(here), Delivery(here._replace(path="a/b"))]
    on_a_commit = {"object_kind": "note", "object_attributes": {"note": "Nice"}, "commit": {"id": "cfe32cf"}}
    for event in ({"object_kind": "pipeline"}, {"object_kind": "work_item", "project": None}, on_a_commit):
        assert read(issue | event) == []
