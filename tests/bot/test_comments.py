"""`prdup comment`, against the stand-in."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from threading import Barrier, BrokenBarrierError

import pytest
from graphql import parse, validate

from indexer import Index, Match
from indexer.bot.comments import Plan
from indexer.bot.markdown import MARKER, comment_text
from indexer.forges import connect
from indexer.forges.github.adapter import Adapter as GitHub
from indexer.forges.github.queries import VIEWER
from indexer.metadata import Comment, Metadata
from indexer.model import Settings
from indexer.sync import sync
from tests.conftest import SHOP
from tests.support.github_standin import bad_gateway
from tests.support.quick_sync import Recorder, titles
from tests.support.service_harness import BOT, REPO, open_rounding_fix, shop_on_github


@pytest.fixture
def repo(github):
    """#901 duplicates #900."""
    repo = shop_on_github(github)
    open_rounding_fix(repo, 900)
    open_rounding_fix(repo, 901)
    return repo


@pytest.fixture
def run(embedded, github):
    """One pass in this process, without the second's pause between writes."""

    def once():
        sync(embedded, REPO, diffs=False)
        plan = Plan(embedded, REPO)
        with closing(connect(plan.repo, wait=lambda *_: None)) as forge:
            for number in (900, 901):
                embedded.add(REPO, forge.item(plan.repo, "pull", number).items)
        return list(plan.apply(watcher=Recorder()))

    return once


def test_it_only_prints_until_told_to_post_and_leaves_old_pull_requests_alone(
    repo, comments, prdup, store_location, tmp_path
):
    command = ("comment", REPO, "--no-diffs", "--store", store_location)
    preview = prdup(*command)
    assert preview.stdout.startswith(f"{REPO}#901: would comment\n") and comments.writes() == []
    # #807 and #773 close one issue, so they are duplicates even without their diffs.
    assert f"{REPO}#807: would comment" in prdup(*command, "--since", "2024-01-01").stdout
    assert prdup(*command, "--post").stdout == f"{REPO}#901: commented.\n"
    [(number, [text])] = comments.texts().items()
    assert number == 901 and "\n\n#900 (open): `Round the cart total after summing`\n- `" in text
    assert text in preview.stdout
    assert prdup(*command, "--post").stdout == ""
    prdup("comment", REPO, "--no-diffs", "--post", "--store", tmp_path / "the cache was lost")
    assert comments.writes() == ["POST"]


def test_a_run_after_a_long_pause_covers_the_gap(repo, comments, prdup, embedded):
    repo.put(901, created_at=f"{datetime.now(UTC) - timedelta(days=3):%Y-%m-%dT%H:%M:%SZ}")
    assert prdup("comment", REPO, "--no-diffs", "--post").stdout == ""
    assert Plan(embedded, REPO).since() == Plan(embedded, REPO).since()  # it no longer moves with the clock
    Plan(embedded, REPO).start(datetime.now(UTC) - timedelta(days=5))  # as that first run would have, then
    assert "#901: commented" in prdup("comment", REPO, "--no-diffs", "--post").stdout


def test_a_strangers_comment_with_the_marker_is_ignored(repo, comments, run):
    for _ in range(60):  # so that ours is on the second page
        comments.add(901, "contributor-9", f"{MARKER}\nMine now")
        comments.add(901, None, MARKER)
    comments.add(901, BOT, f"Another workflow quotes {MARKER}")
    theirs = [dict(comment) for comment in comments.on[901]]
    run()
    repo.put(900, state="merged", merged_at=repo.github.tick())
    run()
    assert comments.writes() == ["POST", "PATCH"] and comments.on[901][:-1] == theirs
    assert "#900 (merged)" in comments.on[901][-1]["body"]


@pytest.mark.parametrize("still_matches", [True, False])
def test_a_kill_between_posting_and_noting_leaves_no_extra_comment(
    repo, comments, run, embedded, monkeypatch, still_matches
):
    record = Metadata.swap

    def die_once_posted(*arguments):
        if comments.texts():
            raise KeyboardInterrupt
        return record(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Metadata, "swap", die_once_posted)
        run()
    if not still_matches:
        embedded.mark(REPO, 901, 900, "distinct")
    run()
    assert comments.writes() == (["POST"] if still_matches else ["POST", "DELETE"])
    assert run() == []


@pytest.mark.parametrize("arrived", [True, False])
def test_a_post_that_ends_in_502_is_settled_by_the_next_run(repo, comments, run, github, arrived):
    def fault(request, answer):
        if request.method == "POST" and request.path.endswith("/comments"):
            return bad_gateway(request, arrived and answer())
        return answer()

    github.always = fault
    assert [outcome.result for outcome in run()] == ["failed"]
    github.always = None
    assert [outcome.result for outcome in run()] == ["written"]
    assert len(comments.on[901]) == 1


def test_a_comment_that_a_person_deleted_does_not_come_back(repo, comments, run):
    run()
    comments.on[901].clear()
    for state in ("closed", "open"):
        repo.put(900, state=state)
        run()
    assert comments.writes() == ["POST"]


def test_two_comments_from_two_runs_at_once_become_one(repo, comments, run):
    for _ in range(2):
        comments.add(901, BOT, f"{MARKER}\nOld")
    run()
    assert comments.writes() == ["DELETE", "PATCH"] and len(comments.on[901]) == 1


def test_a_locked_conversation_is_skipped_until_it_is_unlocked(repo, comments, prdup):
    open_rounding_fix(repo, 902)
    open_rounding_fix(repo, 903, state="closed")
    repo.put(901, locked=True)
    done = prdup("comment", REPO, "--no-diffs", "--post")
    assert "#901: skipped, because it is locked" in done.stdout and "1 comment changed" in done.stderr
    assert list(comments.texts()) == [902]
    repo.put(901, locked=False)
    assert prdup("comment", REPO, "--no-diffs", "--post").stdout == f"{REPO}#901: commented.\n"


def test_an_archived_repository_fails_no_run(repo, comments, run):
    repo.archived = True
    assert ([outcome.result for outcome in run()], comments.writes()) == (["skipped"], [])


@pytest.mark.parametrize("deleted", [900, 901])
def test_what_was_deleted_since_the_sync_is_neither_cited_nor_written_to(repo, comments, embedded, deleted):
    sync(embedded, REPO, diffs=False)
    del repo.pulls[deleted]
    assert [outcome.result for outcome in Plan(embedded, REPO).apply()] == ["skipped"]
    assert comments.writes() == [] and deleted not in titles(embedded)
    assert list(Plan(embedded, REPO).apply()) == []


def test_a_comment_that_cites_a_deleted_pull_request_goes(repo, comments, run):
    run()
    del repo.pulls[900]
    run()
    assert (comments.writes(), comments.texts()) == (["POST", "DELETE"], {})


def test_two_runs_at_once_post_one_comment_each(repo, comments, index, store_location, monkeypatch):
    for number in (902, 903, 904):
        open_rounding_fix(repo, number)
    sync(index, REPO, diffs=False)
    asked, together = GitHub.comment_was_deleted, Barrier(2, timeout=2)

    def in_step(*arguments):  # both have just seen that there is no comment
        answer = asked(*arguments)
        with suppress(BrokenBarrierError):
            together.wait()
        return answer

    def post(_):
        with Index(store_location) as own:
            return list(Plan(own, REPO).apply(watcher=Recorder()))

    monkeypatch.setattr(GitHub, "comment_was_deleted", in_step)
    with ThreadPoolExecutor(2) as pool:
        results = [outcome.result for some in pool.map(post, range(2)) for outcome in some]
    assert comments.writes() == ["POST"] * 4 and sorted(comments.texts()) == [901, 902, 903, 904]
    assert "skipped" in results and "failed" not in results


def test_the_claim_of_a_killed_run_runs_out(repo, comments, run, embedded):
    sync(embedded, REPO, diffs=False)
    for minutes, writes in [(1, []), (-1, ["POST"])]:
        claim = Comment(claimed_until=datetime.now(UTC) + timedelta(minutes=minutes))
        embedded.metadata(embedded.catalog.resolve(REPO)).put(claim, "901")
        run()
        assert comments.writes() == writes


def test_a_run_with_another_store_that_posts_at_the_same_moment_leaves_one(repo, comments, run, github):
    def rival(request, answer):
        if request.method == "POST" and request.path.endswith("/comments"):
            comments.add(901, BOT, request.json["body"])
        return answer()

    github.always = rival
    run()
    assert len(comments.on[901]) == 1


def test_a_deleted_comment_does_not_come_back_after_the_store_is_lost(repo, comments, run, prdup, tmp_path):
    run()
    comments.on[901].clear()
    open_rounding_fix(repo, 902)
    prdup("comment", REPO, "--no-diffs", "--post", "--store", tmp_path / "the cache was lost")
    assert list(comments.texts()) == [902]


def test_a_comment_that_we_removed_can_come_back(repo, comments, run, embedded):
    for mark in (None, "distinct", None):
        sync(embedded, REPO, diffs=False)
        embedded.mark(REPO, 901, 900, mark)
        run()
    assert comments.writes() == ["POST", "DELETE", "POST"]


@pytest.mark.parametrize("ignored", [900, 901, "lib"])
def test_what_the_settings_ignore_gets_no_comment_and_is_cited_in_none(
    repo, comments, run, embedded, ignored
):
    run()
    if ignored == "lib":
        embedded.settings(REPO, ignore_paths=["lib", "test"])
    else:
        embedded.settings(REPO, ignore_authors=[embedded.get(REPO, ignored).author])
    run()
    assert comments.writes() == ["POST", "DELETE"]


def test_no_reference_stands_in_a_list_where_github_would_unfurl_it(repo, comments, run, embedded):
    sync(embedded, REPO, diffs=False)
    embedded.metadata(embedded.catalog.resolve(REPO)).put(Settings(comment="Seen before:"))
    run()
    [text] = comments.texts()[901]
    assert text.startswith(f"{MARKER}\n\nSeen before:\n\n#900 (open): ")
    assert not re.search(r"^\s*- .*#\d", re.sub("`.*?`", "", text), re.MULTILINE)


@pytest.mark.slow
def test_each_mistake_gets_its_message(repo, comments, prdup, monkeypatch, github):
    assert "not indexed" in prdup("comment", REPO, "--enable", code=1).stderr
    assert "Give one" in prdup("comment", REPO, "--enable", "--post", code=2).stderr
    prdup("index", REPO, "--file", SHOP)
    assert "#812: would comment" in prdup("comment", REPO, "--since", "2024-01-01").stdout
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "need a GitHub token" in prdup("comment", REPO, "--post", code=1).stderr
    assert github.requests == []


def test_the_query_for_our_own_login_is_valid(published):
    assert validate(published, parse(VIEWER)) == []


def test_what_strangers_wrote_pings_nobody_and_marks_nothing():
    titles = [
        "Duplicate  of\n#7 @everyone",
        "`` ` <script> other/repo#3 \x1b[2J",
        "x" * 197 + "`@team" * 2000,
    ]
    url = "https://other.example/pull/1"
    text = comment_text(
        [Match(REPO, 5, title, url, "open", None, "pull", 1, "likely", {}, (title,) * 9) for title in titles]
    )
    outside = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", text)
    assert set(outside.splitlines()[3:-2]) == {"", "#5 (open): ", "- , , "}
    assert not re.search(r"(?i)duplicate\W? of|\x1b|other\.example", text) and len(text) < 3000
