"""`prdup action` against the stand-in, with a fresh runner for each job and a folder as the cache."""

import json
import re
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from indexer import Watcher, cli
from indexer.bot import action
from indexer.model import now
from tests.bot.test_issue_comments import REPORTS
from tests.support.service_harness import REPO, open_rounding_fix, shop_on_github

HOME = {"id": 1, "default_branch": "main"}


class Runner:
    """It runs jobs in this process. Its clock is the stand-in's, and its cache forgets as GitHub's does."""

    def __init__(self, github, folder, monkeypatch):
        self.github, self._folder, self._patch, self._ids = github, folder, monkeypatch, count()
        self.cache, self.used, self.slept = {}, {}, []  # the first two by key, oldest first
        monkeypatch.setattr(action, "now", lambda: github.now)
        monkeypatch.setattr("indexer.bot.comments.datetime", SimpleNamespace(now=lambda _: github.now))
        monkeypatch.setattr(Watcher, "wait", lambda _, reason, seconds: self.slept.append(seconds))

    def later(self, **time):
        self.github.now += timedelta(**time)

    def __call__(self, name="schedule", event=None, *options, post=True, code=0, **variables):
        temp = self._folder / f"job-{next(self._ids)}"
        (store := temp / "store").mkdir(parents=True)
        self.cache = {key: data for key, data in self.cache.items() if self._is_kept(key)}
        for key in list(self.cache)[-1:]:
            self.used[key] = self.github.now
            (store / "prdup.sqlite3").write_bytes(self.cache[key])
        self.github.requests.clear()
        words = ["action", "--store", str(store), *options]
        variables = job_variables(temp, name, event or {}) | {"INPUT_POST": str(post).lower()} | variables
        done = CliRunner().invoke(cli.prdup, words, env=variables, catch_exceptions=False)
        assert done.exit_code == code, done.output
        [key] = re.fullmatch(r"cache-key=([\w:.+-]*)\n", (temp / "output").read_text()).groups()
        if key and key not in self.cache:
            self.cache[key], self.used[key] = (store / "prdup.sqlite3").read_bytes(), self.github.now
        summary, cloned = (temp / "summary").read_text("utf-8"), (temp / "cache" / "prdup").glob("*/*/*.git")
        return SimpleNamespace(log=done.output, summary=summary, key=key, store=store, cloned=any(cloned))

    def opened(self, number, fork=False, **options):
        pull = {"number": number, "head": {"repo": {"id": 2 if fork else 1}}}
        return self("pull_request", {"pull_request": pull, "repository": HOME}, **options)

    def _is_kept(self, key):
        return self.github.now - self.used[key] <= timedelta(days=7)


def job_variables(temp, name, event):
    (temp / "event.json").write_text(json.dumps(event))
    return {
        "GITHUB_REPOSITORY": REPO,
        "GITHUB_EVENT_NAME": name,
        "GITHUB_EVENT_PATH": str(temp / "event.json"),
        "GITHUB_REF": "refs/heads/main",
        "GITHUB_OUTPUT": str(temp / "output"),
        "GITHUB_STEP_SUMMARY": str(temp / "summary"),
        "XDG_CACHE_HOME": str(temp / "cache"),
    }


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
    open_rounding_fix(repo, 901)
    first = job(post=False)
    assert first.key and first.cloned and writes(job) == []
    assert (
        f"[#901]({repo.url(901)})" in first.summary and f"duplicate [#900]({repo.url(900)})" in first.summary
    )
    assert "#807" not in first.summary  # an old duplicate
    job.later(days=3)
    open_rounding_fix(repo, 902)
    job.later(hours=1)
    assert "commented" in job().summary and list(comments.texts()) == [902]


def test_a_new_pull_request_gets_one_comment_though_no_job_saves_it(repo, job, comments):
    job()
    open_rounding_fix(repo, 901)
    own = job.opened(901)
    assert not own.key and not own.cloned and "same lines" in comments.texts()[901][0]
    job.later(hours=1)
    for again in (job.opened(901), job()):
        assert not again.key and not again.cloned and "#901" not in again.summary
    job.later(days=6)
    assert job().key and writes(job) == [] and len(comments.texts()[901]) == 1


def writes(job):
    """Those of the last job."""
    return [one.method for one in job.github.requests if one.method != "GET" and "/api/v3/" in one.path]
