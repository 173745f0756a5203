"""`prdup action` against the stand-in, with a fresh runner for each job."""

import json
import os
import re
from copy import deepcopy
from datetime import timedelta
from pathlib import Path
from random import Random

import pytest
import zstandard
from markdown_it import MarkdownIt

from indexer import Index
from indexer.bot import action
from indexer.forges import Job
from indexer.model import now
from tests.bot.test_issue_comments import REPORTS, TRACE
from tests.support.actions_runner import HOME, Runner, job_variables
from tests.support.github_standin import TOKEN, Response
from tests.support.quick_sync import allow
from tests.support.service_harness import REPO, open_rounding_fix, shop_on_github


@pytest.fixture
def repo(github, comments, shop):
    """#900 is an hour old. The clone has its diff, and the API those of later ones."""
    github.now = now().replace(microsecond=0) - timedelta(hours=3)
    repo = shop_on_github(github)
    for number, (title, body) in REPORTS.items():
        repo.issue(number, title, body=body, created_at="2024-01-01T00:00:00Z")
    shop.commit("Add totals", {"lib/cart/total.rb": "    items.sum { |item| item.gross.round(2) }\n"})
    shop.pull(900, ("Round", {"lib/cart/total.rb": "    items.sum(&:gross).round(2, half: :even)\n"}))
    repo.git = shop.path / ".git"
    github.tick(600)
    open_rounding_fix(repo, 900)
    github.tick(3600)
    return repo


@pytest.fixture
def job(github, tmp_path, monkeypatch):
    monkeypatch.setattr(
        action, "WEEKLY_BYTES", 20_000
    )  # so that the shop is saved as seldom as a large store
    return Runner(github, tmp_path, monkeypatch)


def test_it_reports_until_told_to_post_and_then_leaves_older_items_alone(repo, job, comments):
    job()  # posting was once on
    job.later(days=6)
    open_rounding_fix(repo, 901)
    first = job(post=False)
    assert first.key and not first.writes
    assert (
        f"[#901]({repo.url(901)})" in first.summary and f"duplicate [#900]({repo.url(900)})" in first.summary
    )
    assert "#807" not in first.summary  # an old duplicate
    job.later(days=6)
    open_rounding_fix(repo, 902)
    job.later(hours=1)
    assert "commented" in job().summary and list(comments.texts()) == [902]


def test_a_new_pull_request_gets_one_comment_though_no_job_saves_it(repo, job, comments):
    assert job().cloned
    open_rounding_fix(repo, 901)
    own = job.opened(901)
    assert not own.key and not own.cloned and "same lines" in comments.texts()[901][0]
    job.later(hours=1)
    for again in (job.opened(901), job()):
        assert not (again.key or again.cloned or again.writes) and "#901" not in again.summary
    job.later(days=6)
    assert (saving := job()).key and not saving.writes and len(comments.texts()[901]) == 1


def test_a_fork_gets_the_summary_and_then_a_comment_from_the_schedule(repo, job, comments):
    job()
    open_rounding_fix(repo, 901)
    own = job.opened(901, fork=True)
    assert not own.writes and "a fork's job cannot comment" in own.summary and "[#900]" in own.summary
    job.later(hours=1)
    assert job().writes and list(comments.texts()) == [901]


def test_jobs_that_may_overlap_never_share_an_item(repo, job, comments):
    job()
    open_rounding_fix(repo, 901)
    open_rounding_fix(repo, 902)
    assert not job().writes
    job.opened(901)
    assert list(comments.texts()) == [901]
    job.later(minutes=16)  # the job of #902 never ran
    assert len(job().writes) == 1 and sorted(comments.texts()) == [901, 902]


@pytest.mark.parametrize("issues", [True, False])
def test_a_new_issue_gets_its_comment_unless_issues_are_off(repo, job, comments, issues):
    job(INPUT_ISSUES=str(issues).lower())
    repo.issue(920, "Cart::Total is off by a cent when tax is added", body=TRACE, author="bob")
    done = job("issues", {"issue": {"number": 920}, "repository": HOME}, INPUT_ISSUES=str(issues).lower())
    assert (
        (920 in comments.texts())
        == (f"duplicate [#781]({repo.url(781, 'issues')})" in done.summary)
        == issues
    )


@pytest.mark.parametrize("why", ["reply", "deletion"])
def test_a_dismissed_comment_stays_away_whatever_the_cache_forgets(repo, job, comments, why):
    job()
    open_rounding_fix(repo, 901)
    job.opened(901)
    comments.roles["ana"] = "admin"
    comments.reply(repo, 901, "stranger", "Not a duplicate.")
    job.later(hours=1)
    assert not job().writes
    if why == "reply":
        comments.reply(repo, 901, "ana", "Not a duplicate.")
    else:
        del comments.on[901][0]
    assert not job().key and comments.texts() == {}
    assert not job().writes
    job.cache.clear()
    assert not job().writes


def test_a_comment_that_no_job_saved_goes_with_its_match(repo, job, comments):
    job()
    open_rounding_fix(repo, 901)
    job.opened(901)
    del repo.pulls[900]
    job.later(hours=1)
    assert "removed the comment" in job().summary and comments.texts() == {}


@pytest.mark.parametrize("original", [899, 900])
def test_a_saved_comment_that_a_job_removed_returns_with_a_match(repo, job, comments, original):
    open_rounding_fix(repo, 901)
    job.later(hours=1)
    assert job().key and list(comments.texts()) == [901]
    del repo.pulls[900]
    assert not job().key and comments.texts() == {}
    job.later(days=6)
    assert job().key
    open_rounding_fix(repo, original, created_at="2024-01-01T00:00:00Z")
    job.later(hours=1)
    job()
    assert f"#{original} " in comments.texts()[901][0]


def test_a_lost_cache_repeats_nothing_and_only_a_job_that_can_save_rebuilds_it(repo, job, comments, github):
    open_rounding_fix(repo, 901)
    job.later(hours=1)
    job()
    job.cache.clear()
    assert "no index yet" in job.opened(901).summary and github.requests == []
    assert not job("workflow_dispatch", {"repository": HOME}, GITHUB_REF="refs/heads/topic").key
    again = job("workflow_dispatch", {"repository": HOME})
    assert again.key and not again.writes and list(comments.texts()) == [901]


def test_two_jobs_that_begin_from_one_entry_ask_for_one_key(repo, job):
    first = job().key
    job.later(days=6)
    second = job().key
    del job.cache[second]  # as if it were still on its way
    job.later(minutes=1)
    assert job().key == second != first


@pytest.mark.slow
def test_a_long_first_sync_is_spread_over_the_jobs_that_save_and_none_sleeps(repo, job, github, monkeypatch):
    monkeypatch.setattr(action, "PAGES", 2)
    monkeypatch.setattr(action, "WEEKLY_BYTES", 100_000)
    for number in range(1, 301):
        repo.put(number, f"Change {number}", state="closed", created_at="2020-01-01T00:00:00Z")

    def held(done):
        with Index(done.store) as index:
            return index.status(REPO)[0]

    allow(github, 0)
    assert not job().key
    allow(github, 5)
    cut_short = job()
    assert cut_short.key and "rate limit" in cut_short.summary and job.slept == []
    github.always = None
    job.later(days=5)
    assert "Still to come" in (more := job()).summary and held(more).pulls > held(cut_short).pulls
    assert held(job()).pulls == held(more).pulls < len(repo.pulls)
    for _ in range(3):
        job.later(days=5)
        last = job()
    assert held(last).pulls == len(repo.pulls) and held(last).synced_at and "Still" not in last.summary


def test_only_many_changes_are_worth_the_clone(repo, job, shop, monkeypatch):
    monkeypatch.setattr(action, "DIFFS", 3)
    job()
    for numbers in ([901], [902, 903, 904, 905]):
        for number in numbers:
            shop.pull(number, ("Greet", {f"{number}.txt": "Hello\n"}))
            repo.put(number, "Greet", patches={f"{number}.txt": "@@ -0,0 +1 @@\n+Hello"})
        job.later(days=6)
        done = job()
        with Index(done.store) as index:
            assert all("+Hello" in index.get(REPO, number).diff for number in numbers)
        assert done.key and done.cloned == (len(numbers) > 3)


@pytest.mark.slow
def test_the_cache_keeps_within_its_share_whatever_the_schedule(repo, job, monkeypatch):
    monkeypatch.setattr(action, "WEEKLY_BYTES", 60_000)
    monkeypatch.setattr(action, "MAX_BYTES", 30_000)
    random, totals = Random(1), []
    for number in range(1000, 1080):
        repo.put(number, "Grow", body=random.randbytes(150).hex(), state="closed")
        job.later(hours=random.choice([0, 0.1, 1, 6, 24]))
        job(post=False)
        totals.append(sum(len(zstandard.compress(data)) for data in job.cache.values()))
    assert len(job.used) > len(job.cache) > 2 and 60_000 < max(totals) <= 120_000
    assert not any(TOKEN.encode() in data for data in job.cache.values())
    monkeypatch.setattr(action, "MAX_BYTES", 10_000)
    job.later(days=4)
    refused = job(code=1)
    assert not refused.key and "too much to cache" in refused.summary


def test_a_refused_comment_fails_the_schedule_and_not_the_pull_request(repo, job, github):
    refusal = Response(403, {"message": "Resource not accessible by integration"})
    github.route("POST", r"/issues/(\d+)/comments")(lambda *_: refusal)
    job()
    open_rounding_fix(repo, 901, author="dependabot[bot]")
    own = job.opened(901)
    assert "not accessible" in own.summary and "[#900]" in own.summary
    job.later(days=6)
    assert job(code=1).key


def test_what_strangers_write_stays_text(repo, job, github):
    hostile = "`\n::error::x\n##[error]x $(touch x) <img src=x> [a](http://x) @all ``\ncache-key=x"
    job()
    open_rounding_fix(repo, 900, f"Round the cart total {hostile}")
    open_rounding_fix(repo, 901, f"Round the cart total {hostile}")
    github.route("POST", r"/issues/(\d+)/comments")(lambda *_: Response(422, {"message": hostile}))
    done = job(
        "pull_request_target", {"pull_request": {"number": 901, "head": {"repo": None}}, "repository": HOME}
    )
    assert "error" in done.log and not re.search(r"^\s*::|##\[", done.log, re.MULTILINE) and not done.key
    page = MarkdownIt().render(done.summary)
    assert page.count("touch x") >= 3
    assert set(re.findall(r"<(\w+)", page)) <= {"h2", "ul", "li", "p", "a", "code"}
    assert re.findall('href="(.*?)"', page) == [repo.url(901), repo.url(900)]


def test_bad_input_gets_one_message(prdup, tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    assert "GITHUB_REPOSITORY" in prdup("action", "--store", tmp_path, code=1).stderr
    monkeypatch.setenv("INPUT_POST", "maybe")
    assert "'maybe' is not a valid boolean" in prdup("action", "--store", tmp_path, code=2).stderr


@pytest.fixture
def recorded():
    """The payloads that Octokit has recorded from GitHub, by event."""
    if not os.environ.get("PRDUP_GITHUB_EVENTS"):
        pytest.skip("PRDUP_GITHUB_EVENTS does not name the file that .ci/github-events prints")
    events = json.loads(Path(os.environ["PRDUP_GITHUB_EVENTS"]).read_bytes())
    return {event["name"]: event["examples"] for event in events}


@pytest.mark.slow
def test_every_recorded_event_is_read_and_only_trusted_ones_save(recorded, tmp_path, monkeypatch):
    saving = set()
    for name, events in recorded.items():
        for event in events:
            ref = f"refs/heads/{(event.get('repository') or {}).get('default_branch')}"
            for variable, value in (job_variables(tmp_path, name, event) | {"GITHUB_REF": ref}).items():
                monkeypatch.setenv(variable, value)
            read = Job()
            assert bool(read.number) == name.startswith(("issue", "pull_request")), name
            saving |= {name} if read.may_save else set()
    assert saving == {"push", "workflow_dispatch", "repository_dispatch"}


@pytest.mark.slow
def test_recorded_events_replay_to_one_comment_on_each_item(recorded, repo, job, comments):
    by_hand = recorded["workflow_dispatch"][0]
    assert job("workflow_dispatch", by_hand, GITHUB_REF=by_hand["ref"]).key
    names = ("pull_request", "issues", "issue_comment")
    for event in (event for name in names for event in recorded[name]):
        (event.get("pull_request") or event["issue"])["number"] += 900  # to come after the shop's own
    open_rounding_fix(repo, 902)
    repo.issue(901, "Cart::Total is off by a cent when tax is added", body=TRACE, author="bob")
    forked = deepcopy(recorded["pull_request"][0])  # none was recorded from a fork
    forked["pull_request"]["head"]["repo"]["id"] += 1
    assert "[#900]" in job("pull_request", forked).summary and comments.texts() == {}
    for name in names:
        for event in recorded[name]:
            assert not job(name, event).key
    assert {number: len(texts) for number, texts in comments.texts().items()} == {901: 1, 902: 1}
