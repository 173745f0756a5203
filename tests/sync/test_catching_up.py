"""Every answer says when its index is behind, and the command line catches up if that is quick."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from indexer import PullRequest, catch_up, status
from indexer.forges import clone_folder
from indexer.metadata import Metadata, SyncState
from indexer.stores.embedded.database import Database
from indexer.sync import sync, syncing
from tests.support.github_standin import bad_gateway, secondary_limit
from tests.support.quick_sync import REPO, Recorder, allow, command, fill, run

WEEK_OLD = "acme/shop was last synced 7 days ago, so newer work is missing."


def age(index):
    for kind in ("pull", "issue"):
        metadata = index.metadata(index.catalog.resolve(REPO), kind)
        if state := metadata.get(SyncState):
            metadata.put(replace(state, synced_at=datetime.now(UTC) - timedelta(days=7)))


@pytest.fixture
def behind(github, shop, embedded):
    """An index that is a week old, and has missed the duplicate #2."""
    repo = github.repo(REPO, git=shop.path / ".git")
    for number in (1, 2):
        shop.pull(number, (f"wip {number}", {"cart.rb": "total = sum.round(2)\n"}))
        repo.put(number, "Round the cart total")
        if number == 1:
            sync(embedded, REPO, watcher=Recorder())
    age(embedded)
    github.requests.clear()
    return repo


def test_each_answer_says_that_its_index_is_partial_or_stale(github, index, monkeypatch):
    def notes():
        answers = (
            index.answer(REPO, 120),
            index.scan(REPO, since=github.now),
            index.compare(REPO, [120], live=False),
        )
        [note] = {answer.freshness.note for answer in answers}
        return note

    repo = github.repo(REPO)
    for number in range(1, 121):
        repo.put(number, f"Change {number}", state="closed")
    monkeypatch.delenv("GITHUB_TOKEN")
    allow(github, 4)
    run(index)
    assert notes() == "The index of acme/shop is partial: older pull requests are missing."
    allow(github, 60)
    run(index)
    assert notes() is None
    age(index)
    github.requests.clear()
    assert notes() == WEEK_OLD and github.requests == []
    monkeypatch.setattr(Metadata, "get", None)  # a warm query reads no metadata
    assert index.answer(REPO, 120).freshness.stale


def test_an_index_from_files_states_its_age_after_a_day(embedded, monkeypatch):
    class NextWeek(datetime):
        now = staticmethod(lambda zone: datetime.now(zone) + timedelta(days=7))

    embedded.add(REPO, [PullRequest(number=1, title="Round the total")])
    assert embedded.answer(REPO, 1).freshness.note is None
    monkeypatch.setattr(status, "datetime", NextWeek)
    assert "acme/shop was last indexed 7 days ago" in command("find", REPO, 1).stderr


@pytest.mark.parametrize("words", [("find", REPO, 1), ("scan", REPO)])
def test_an_index_that_is_a_week_old_is_refreshed_or_its_age_is_stated(github, embedded, behind, words):
    assert WEEK_OLD in command(*words, "--offline").stderr and github.requests == []
    assert json.loads(command(*words, "--offline", "--json").stdout)["freshness"]["stale"]
    done = command(*words)
    assert "Round the cart total" in done.stdout and "last synced" not in done.stderr
    assert embedded.get(REPO, 2).diff.endswith("+total = sum.round(2)\n")
    github.requests.clear()
    command(*words)
    assert github.requests == []


@pytest.mark.parametrize("fault", [bad_gateway, secondary_limit])
def test_a_forge_that_fails_costs_one_request_and_is_left_alone_for_a_while(github, behind, fault):
    github.always = fault
    first, second = command("find", REPO, 1).stderr, command("find", REPO, 1).stderr
    assert "Could not catch up" in first and WEEK_OLD in first and WEEK_OLD in second
    assert len(github.requests) == 1


def test_a_read_only_store_is_not_caught_up(github, behind, monkeypatch):
    monkeypatch.setattr(Database, "read_only", True)
    assert WEEK_OLD in command("find", REPO, 1).stderr and github.requests == []


def test_a_clone_is_never_made_for_a_query(github, behind):
    shutil.rmtree(clone_folder(github.api_url, REPO))
    assert WEEK_OLD in command("find", REPO, 1).stderr and github.requests == []


@pytest.mark.parametrize(("bound", "value", "requests"), [("_QUICK_PAGES", 1, 2), ("_QUICK_SECONDS", 0, 0)])
def test_catching_up_is_bounded(github, embedded, monkeypatch, bound, value, requests):
    fill(github, 1)
    run(embedded)
    age(embedded)
    fill(github, 160)
    github.requests.clear()
    monkeypatch.setattr(syncing, bound, value)
    catch_up(embedded, REPO)
    assert len(github.requests) == requests and embedded.answer(REPO, 1).freshness.note == WEEK_OLD
