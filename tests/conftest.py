import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from indexer import Index

ROOT = Path(__file__).parents[1]
SHOP = ROOT / "examples" / "shop.jsonl"
FORMATS = ROOT / "tests" / "formats"

pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    "tests.support.gitea_driver",
    "tests.support.gitea_server",
    "tests.support.github_driver",
    "tests.support.github_shapes",
    "tests.support.github_standin",
    "tests.support.gitlab_driver",
    "tests.support.gitlab_standin",
    "tests.support.gitrepo",
    "tests.support.quick_sync",
    "tests.support.search_server",
    "tests.support.service_harness",
]
# These fixtures need more than Python and git, so a test that uses one is left out of the quick tier.
SLOW_FIXTURES = {"browser", "corpora", "gitea_server", "opensearch", "published", "search_server"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="Count a skipped test as a failure.")


def pytest_configure():
    # A shell ignores SIGINT in its background jobs, and they would pass that on to the commands under test.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if SLOW_FIXTURES.intersection(item.fixturenames) or parameters.get("store_location") == "elastic":
        item.add_marker(pytest.mark.slow)


def pytest_sessionfinish(session):
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and session.config.getoption("--fail-on-skip"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test may touch the developer's store, cache or tokens."""
    tokens = ("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
    others = ("GITLAB_TOKEN", "GITLAB_HOST", "CI_API_V4_URL", "GITEA_TOKEN", "GITEA_HOST")
    for name in ("PRDUP_SERVER", "PRDUP_TOKEN", "GITHUB_API_URL", *tokens, *others):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PRDUP_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("PRDUP_CORPORA"):
        pytest.skip("PRDUP_CORPORA does not name the folder of real pull requests")
    return Path(os.environ["PRDUP_CORPORA"]).absolute()


@pytest.fixture(params=["embedded", "elastic"])
def store_location(request, tmp_path):
    return str(tmp_path / "store") if request.param == "embedded" else request.getfixturevalue("elastic_url")


@pytest.fixture
def index(store_location):
    """An empty index, once on each store."""
    with Index(store_location) as opened:
        yield opened


@pytest.fixture
def embedded():
    """An empty index on the store that `prdup` uses by default in this test."""
    with Index() as opened:
        yield opened


@pytest.fixture
def prdup():
    """Runs the real command. It must exit with `code`, and never in a traceback."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "indexer", *map(str, arguments)]
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stderr
        return done

    return run
