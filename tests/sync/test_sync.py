"""Syncing from the stand-in: what is stored, what it costs, and what each failure says."""

import os
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from indexer import PullRequest
from indexer.errors import InputError, SourceError
from indexer.metadata import SyncState
from indexer.model import Changes
from indexer.sync import sync, syncing
from tests.support.github_standin import (
    TOKEN,
    GitHub,
    Response,
    bad_gateway,
    cut_short,
    partial_reply,
    primary_limit,
    secondary_limit,
)
from tests.support.quick_sync import REPO, Recorder, fill, interrupt_at, on_github, run, titles


def test_a_first_sync_updates_nothing_although_the_clone_is_read_early(github, shop, embedded, monkeypatch):
    monkeypatch.setattr(syncing, "_NEWEST", 0)
    repo = github.repo(REPO, git=shop.path / ".git")
    for number in (1, 2, 3):
        shop.pull(number, (f"wip {number}", {f"file{number}.rb": "line\n"}))
        repo.put(number, f"Change {number}", state="closed")
    for number in range(4, 204):
        repo.put(number, f"Change {number}", state="closed")
    assert sync(embedded, REPO).text == Changes(added=203)


def test_every_field_is_stored(github, index):
    repo = github.repo("Acme/Shop")
    ended = {"closed_at": "2030-02-01T00:00:00Z", "merged_at": "2030-02-01T00:00:00Z"}
    repo.put(
        7,
        "Bump rack",
        body="To 3.1",
        author="dependabot[bot]",
        state="merged",
        head="rack",
        files=["Gemfile"],
        closes=[5],
        **ended,
    )
    repo.put(8, "By a deleted account", author=None, draft=True)
    assert run(index).text == Changes(added=2)
    opened, merged = datetime(2030, 1, 1, 0, 1, tzinfo=UTC), datetime(2030, 2, 1, tzinfo=UTC)
    assert index.get(REPO, 7) == PullRequest(
        number=7,
        title="Bump rack",
        body="To 3.1",
        author="dependabot[bot]",
        state="merged",
        draft=False,
        created_at=opened,
        updated_at=opened,
        closed_at=merged,
        merged_at=merged,
        base="main",
        head="rack",
        url=f"{github.site}/Acme/Shop/pull/7",
        files=("Gemfile",),
        closes=(5,),
        declared_duplicate_of=(),
    )
    assert (index.get(REPO, 8).author, index.get(REPO, 8).draft) == (None, True)
    [status] = index.status(REPO)
    assert (status.pulls, status.on_github) == (2, 2)
    assert abs(status.synced_at - datetime.now(UTC)) < timedelta(minutes=1)


def test_a_second_run_brings_edits_closings_and_new_ones(github, embedded, api):
    repo = fill(github, 230)
    assert run(embedded).text == Changes(added=230)
    repo.put(3, "Reworded")
    repo.put(4, state="closed", closed_at=github.tick())
    repo.put(231, "New")
    github.requests.clear()
    assert run(embedded).text == Changes(added=1, updated=2, unchanged=228)
    assert len(github.requests) == 1
    assert titles(embedded) == on_github(repo)
    assert embedded.get(REPO, 4).state == "closed"
    assert embedded.status(REPO)[0].on_github == 231


def test_nothing_new_takes_one_request_even_after_a_burst(github, embedded, api):
    repo = fill(github, 230)
    run(embedded)
    moment = github.tick()
    for number in repo.pulls:
        repo.put(number, "Closed as stale", updated_at=moment)
    github.now = datetime.fromisoformat(moment)
    assert run(embedded).text.updated == 230
    github.requests.clear()
    assert run(embedded).text == Changes(unchanged=230)
    assert len(github.requests) == 1


def test_a_change_that_shows_late_is_not_missed(github, embedded):
    repo = fill(github, 5)
    moment = github.tick()
    for number in range(6, 126):
        repo.put(number, "Later", updated_at=github.tick(-59))
    run(embedded)
    repo.put(1, "Took two minutes to show", updated_at=moment)
    repo.put(126, "New")
    run(embedded)
    assert titles(embedded) == on_github(repo)


def test_an_empty_repository_syncs(github, embedded, api):
    repo = github.repo(REPO)
    assert sync(embedded, REPO, watcher=Recorder()).text == Changes()
    assert embedded.status(REPO)[0].on_github == 0
    repo.put(1, "First")
    assert run(embedded).text == Changes(added=1)


def test_without_a_token_the_newest_come_first_and_a_token_adds_files(github, embedded, monkeypatch):
    fill(github, 250)
    monkeypatch.delenv("GITHUB_TOKEN")
    watcher = interrupt_at(2)
    with pytest.raises(KeyboardInterrupt):
        run(embedded, watcher=watcher)
    assert sorted(titles(embedded)) == list(range(151, 251))
    assert watcher.counts[-1] == (100, 250)
    assert "GITHUB_TOKEN" in watcher.messages[0]
    assert not any("Authorization" in request.headers for request in github.requests)
    run(embedded, token=TOKEN)
    assert [pull.files for pull in embedded.export(REPO)] == [(f"file{n}.rb",) for n in range(1, 251)]
    github.requests.clear()
    run(embedded)
    assert len(github.requests) <= 3


def test_an_interrupted_sync_goes_on_from_the_last_page(github, index):
    repo = fill(github, 220)
    with pytest.raises(KeyboardInterrupt):
        run(index, watcher=interrupt_at(4))
    [status] = index.status(REPO)
    assert (status.pulls, status.on_github, status.synced_at) == (150, 220, None)
    repo.put(2, "Edited in between")
    github.requests.clear()
    assert run(index).text.added == 70
    rest_of_the_open = [r for r in github.requests if "[OPEN]" in r.json["query"]]
    assert [r.variables["after"] is None for r in rest_of_the_open] == [False, False]
    assert titles(index) == on_github(repo)


def test_an_interrupted_refresh_loses_nothing(github, embedded, api):
    repo = fill(github, 250)
    run(embedded)
    for number in repo.pulls:
        repo.put(number, f"Edited {number}")
    with pytest.raises(KeyboardInterrupt):
        run(embedded, watcher=interrupt_at(1))
    repo.put(10, "Jumped to the part that was read")
    run(embedded)
    assert titles(embedded) == on_github(repo)


@pytest.mark.parametrize("fault", [bad_gateway, cut_short, partial_reply])
def test_a_failed_page_is_asked_for_again_at_half_the_size(github, embedded, fault):
    repo = fill(github, 120)
    github.faults += [None, None, fault, fault]
    run(embedded)
    asked = [(r.variables["size"], r.variables["after"]) for r in github.requests[2:5]]
    assert asked == [(size, asked[0][1]) for size in (50, 25, 12)]
    assert titles(embedded) == on_github(repo)


def test_the_page_size_is_remembered(github, embedded):
    fill(github, 12)
    github.faults += [None, bad_gateway, bad_gateway]
    run(embedded)
    run(embedded)
    assert github.requests[-1].variables["size"] == 12


def test_a_size_that_times_out_is_seldom_tried_again(github, embedded):
    repo = fill(github, 500)
    github.always = lambda request, answer: Response(504) if request.variables["size"] > 8 else answer()
    watcher = Recorder()
    run(embedded, watcher=watcher)
    assert len(watcher.waits) == 6  # at 50, 25 and 12, and on trial after 4, 16 and 64 more pages
    for number in range(1, 100):
        repo.put(number, "Edited")
    run(embedded, watcher=watcher)
    assert len(watcher.waits) == 6 and titles(embedded) == on_github(repo)


def test_pages_grow_back_after_one_bad_moment(github, embedded):
    fill(github, 250)
    github.faults += [None, *[bad_gateway] * 5]
    run(embedded)
    assert github.requests[-1].variables["size"] >= 32


def test_an_old_item_out_of_order_does_not_end_the_refresh(github, embedded):
    repo = fill(github, 120)
    run(embedded)
    for number in range(1, 101):
        repo.put(number, "Edited")

    def misplaced(request, answer):
        response = answer()
        response.body["data"]["repository"]["items"]["nodes"][3]["updatedAt"] = "2029-01-01T00:00:00Z"
        return response

    github.faults.append(misplaced)
    run(embedded)
    assert sum(title == "Edited" for title in titles(embedded).values()) == 100


def test_the_forges_clock_may_be_far_ahead_of_ours(github, index, api):
    github.now = datetime.now(UTC) - timedelta(hours=1)
    repo = fill(github, 1)
    run(index)
    for title in ("Next year", "And the one after"):
        github.tick(365 * 86400)
        repo.put(1, title)
        run(index)
        assert titles(index) == {1: title}


def test_a_deleted_account_is_no_author(github, embedded, api):
    github.repo(REPO).put(1, "First", author="ghost")
    github.repo(REPO).issue(2, "Second", author=None)
    run(embedded, issues=True)
    assert [embedded.get(REPO, number).author for number in (1, 2)] == [None, None]


@pytest.mark.parametrize("slow", ["files", "timelineItems"])
def test_a_pull_request_whose_lists_time_out_is_stored_without_them(github, embedded, slow):
    fill(github, 90)

    def too_slow(request, answer):
        nodes = answer().body["data"]["repository"]["items"]["nodes"]
        return Response(504) if any(n["number"] == 20 and slow in n for n in nodes) else answer()

    github.always = too_slow
    run(embedded)
    assert [pull.number for pull in embedded.export(REPO) if pull.files is None] == [20]
    assert len(titles(embedded)) == 90


def test_holes_that_never_fill_are_passed_over(github, embedded):
    fill(github, 3)

    def holes(request, answer):
        body = answer().body
        nodes = body["data"]["repository"]["items"]["nodes"]
        nodes[:] = [None if node["number"] == 2 else node | {"files": None} for node in nodes]
        return Response(200, body | {"errors": [{"type": "FORBIDDEN", "message": "Resource not accessible"}]})

    github.always = holes
    run(embedded)
    assert [(pull.number, pull.files) for pull in embedded.export(REPO)] == [(1, None), (3, None)]
    assert len(github.requests) == 3


def test_a_server_that_stays_down_ends_the_run_and_keeps_the_pages(github, embedded, api):
    repo = fill(github, 150)
    github.faults, github.always = [None, None], bad_gateway
    with pytest.raises(SourceError, match="is failing with HTTP 502"):
        run(embedded)
    assert len(titles(embedded)) == (50 if api == "graphql" else 100)
    github.always = None
    run(embedded)
    assert titles(embedded) == on_github(repo)


def test_rate_limits_are_waited_out_by_the_servers_clock(github, embedded):
    repo, watcher = fill(github, 3), Recorder()
    reset = github.now + timedelta(minutes=20)
    github.faults += [primary_limit(reset), None, primary_limit(reset, "RATE_LIMIT"), secondary_limit, None]
    github.faults += [lambda *given: secondary_limit(*given, seconds=None)] * 6
    run(embedded, watcher=watcher)
    assert watcher.waits == [1201, 1201, 1, 60, 120, 240, 480, 900, 900]
    assert titles(embedded) == on_github(repo)


def test_a_cursor_that_is_no_longer_valid_starts_the_list_again(github, embedded):
    repo = fill(github, 60)
    with pytest.raises(KeyboardInterrupt):
        run(embedded, watcher=interrupt_at(2))
    metadata = embedded.metadata(embedded.catalog.resolve(REPO))
    state = metadata.get(SyncState)
    state.position["positions"]["graphql"] |= {"opened": "x", "backfill": "<x"}
    metadata.put(state)
    run(embedded)
    assert titles(embedded) == on_github(repo)


def test_a_renamed_repository_keeps_its_history_and_marks(github, embedded, api):
    repo, watcher = fill(github, 120), Recorder()
    run(embedded)
    embedded.mark(REPO, 2, 1, "duplicate")
    github.rename(REPO, "Acme/Store")
    repo.put(121, "After the move")
    github.requests.clear()
    done = run(embedded, watcher=watcher)
    assert (done.repo, done.text.added) == ("acme/store", 1)
    assert len(github.requests) <= 5
    assert "acme/shop is now acme/store" in watcher.messages[-1]
    assert [(s.repo, s.pulls, s.marks) for s in embedded.status()] == [("acme/store", 121, 1)]
    assert run(embedded).repo == "acme/store"


@pytest.mark.slow
def test_each_refusal_has_its_own_message(github, prdup, monkeypatch):
    fill(github, 1)
    github.repo("acme/secret", private=True)
    assert (
        "has no repository acme/none, or the token has no access"
        in prdup("index", "acme/none", code=1).stderr
    )
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_expired")
    said = prdup("index", REPO, code=1).stderr
    assert "rejected the token" in said and "ghp_expired" not in said
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "it is private and needs GITHUB_TOKEN" in prdup("index", "acme/secret", code=1).stderr
    assert (
        "does not answer as GitHub's API does"
        in prdup("index", REPO, "--api-url", github.site, code=1).stderr
    )
    assert prdup("status", "--json").stdout == ""


def test_an_unreachable_host_is_named(github, embedded):
    with GitHub() as stopped:
        pass
    with pytest.raises(SourceError, match=r"Cannot reach 127\.0\.0\.1:\d+\. Check the network"):
        run(embedded, api_url=stopped.api_url)


@pytest.mark.parametrize(
    "body", [[1], {}, {"data": 3}, {"data": {"repository": {"nameWithOwner": 1}}}, "hello"]
)
def test_a_reply_of_another_shape_gets_a_message(github, embedded, api, body):
    github.always = lambda *_: Response(200, body)
    with pytest.raises(SourceError, match="does not answer as GitHub's API does"):
        run(embedded)


def test_the_url_given_once_is_remembered_on_this_machine_only(github, embedded, monkeypatch, tmp_path):
    fill(github, 1)
    with GitHub() as default:
        monkeypatch.setenv("GITHUB_API_URL", default.api_url)
        run(embedded, api_url=github.api_url)
        assert run(embedded).text == Changes(unchanged=1)
        github.requests.clear()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
        with pytest.raises(InputError, match=f"was synced from {github.api_url}"):
            run(embedded)
        assert github.requests == default.requests == []


def test_the_command_reports_waits_and_counts(github, prdup):
    fill(github, 3)
    github.faults.append(secondary_limit)
    done = prdup("index", "Acme/Shop", "--no-diffs")
    assert done.stdout == ""
    assert done.stderr.splitlines() == [
        f"The rate limit of {github.site.removeprefix('http://')} is used up. Going on in 0:00:01.",
        "acme/shop: 3 added, 0 updated, 0 unchanged.",
    ]
    assert "not for --file or --git" in prdup("index", REPO, "--git", ".", "--no-diffs", code=2).stderr


@pytest.mark.slow
def test_a_terminal_shows_a_countdown_and_a_count(github, monkeypatch):
    fill(github, 3)
    github.faults += [None, lambda *given: secondary_limit(*given, seconds=2)]
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "indexer", "index", REPO, "--no-diffs", "--no-issues"]
    with (
        subprocess.Popen(command, stderr=terminal) as process,
        os.fdopen(screen, "rb", buffering=0) as output,
    ):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while more := output.read(4096):
                shown += more
    assert process.returncode == 0
    for part in ("Going on in 0:00:02", "Going on in 0:00:01", "3 of 3"):  # the last frame is always drawn
        assert part in shown.decode()
