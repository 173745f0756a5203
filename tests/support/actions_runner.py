"""Stands in for the runner and the cache of GitHub Actions."""

import json
import re
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

from click.testing import CliRunner

from indexer import Watcher
from indexer.bot import action
from indexer.cli.commands import prdup
from tests.support.service_harness import REPO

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
        done = CliRunner().invoke(prdup, words, env=variables, catch_exceptions=False)
        assert done.exit_code == code, done.output
        [key] = re.fullmatch(r"cache-key=([\w:.+-]*)\n", (temp / "output").read_text()).groups()
        if key and key not in self.cache:
            self.cache[key], self.used[key] = (store / "prdup.sqlite3").read_bytes(), self.github.now
        summary, cloned = (temp / "summary").read_text("utf-8"), (temp / "cache" / "prdup").glob("*/*/*.git")
        writes = [one for one in self.github.requests if one.method != "GET" and "/api/v3/" in one.path]
        return SimpleNamespace(
            log=done.output, summary=summary, key=key, store=store, cloned=any(cloned), writes=writes
        )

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
