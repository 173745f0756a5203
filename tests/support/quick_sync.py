"""Fills the GitHub stand-in, and syncs from it without sleeping."""

from datetime import timedelta
from itertools import count as counter

import pytest
from click.testing import CliRunner

from indexer.cli.commands import prdup
from indexer.sync import Watcher, sync
from tests.support.github_standin import primary_limit

REPO = "acme/shop"


class Recorder(Watcher):
    """Notes each wait instead of sleeping."""

    def __init__(self):
        self.waits, self.messages, self.counts = [], [], []

    def wait(self, reason, seconds):
        self.waits.append(seconds)

    def message(self, text):
        self.messages.append(text)

    def progress(self, stage, done, total):
        self.counts.append((done, total))


def run(index, repo=REPO, watcher=None, **options):
    """Sync the text of the pull requests, and with `issues=True` the issues too."""
    return sync(index, repo, diffs=False, watcher=watcher or Recorder(), **{"issues": False} | options)


def command(*words):
    """Run a command in this process. It must succeed."""
    done = CliRunner().invoke(prdup, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def fill(github, count, name=REPO):
    repo = github.repo(name)
    for number in range(1, count + 1):
        repo.put(number, f"Change {number}", files=[f"file{number}.rb"])
    return repo


def allow(github, requests):
    """Begin an hour in which the API answers only so many requests."""
    used, refuse = counter(1), primary_limit(github.now + timedelta(hours=1))
    github.always = lambda request, answer: answer() if next(used) <= requests else refuse(request, answer)


def titles(index, repo=REPO, kind="pull"):
    return {pull.number: pull.title for pull in index.export(repo, kind=kind)}


def on_github(repo, kind="pull"):
    return {number: pull["title"] for number, pull in getattr(repo, f"{kind}s").items()}


def interrupt_at(step):
    class Interrupter(Recorder):
        def progress(self, stage, done, total):
            super().progress(stage, done, total)
            if len(self.counts) > step:
                raise KeyboardInterrupt

    return Interrupter()


@pytest.fixture(params=["graphql", "rest"])
def api(request, github, monkeypatch):
    if request.param == "rest":
        monkeypatch.delenv("GITHUB_TOKEN")
    return request.param
