"""How `prdup index URL` finds out what a host is, and what a mistake there costs."""

import os

import pytest
from click.testing import CliRunner

from indexer.cli.commands import prdup
from indexer.forges.conventions import CONVENTIONS
from tests.support.github_standin import GitHub
from tests.support.quick_sync import command, fill


@pytest.fixture(params=["gitlab", pytest.param("gitea", marks=pytest.mark.slow)])
def driver(request, github, monkeypatch):
    """Its token is set, and no variable names its host."""
    driver = request.getfixturevalue(f"{request.param}_driver")
    monkeypatch.delenv(f"{request.param.upper()}_HOST")
    return driver


def failure(*words):
    done = CliRunner().invoke(prdup, words, catch_exceptions=False)
    assert done.exit_code
    return done.output


def test_a_host_is_asked_what_it_is_and_gets_the_token_only_with_forge(driver, embedded):
    owner = driver.create("shop").url.rpartition("/")[0]
    driver.create("secret").make_private()
    command("index", owner, "--no-diffs")
    assert [(one.address.last_name, one.forge) for one in embedded.catalog.repositories()] == [
        ("shop", driver.kind)
    ]
    command("index", owner, "--no-diffs", "--forge", driver.kind)
    assert len(embedded.status()) == 2


def test_a_wrong_forge_names_the_right_one_and_changes_nothing(driver):
    url = driver.create("shop").url
    for _ in range(2):
        for wrong in CONVENTIONS.keys() - {driver.kind}:
            assert f"its --forge is {driver.kind}" in failure("index", url, "--forge", wrong)
        command("index", url, "--no-diffs")


def test_a_token_is_not_lost_to_a_host_of_another_kind(driver, github):
    (project := driver.create("secret")).make_private()
    with GitHub() as other:
        api = other.site + CONVENTIONS[driver.kind].api_path
        assert "is a GitHub" in failure("index", "acme/shop", "--forge", driver.kind)
        assert "does not answer as" in failure("index", f"{other.site}/acme", "--forge", driver.kind)
        assert "does not answer as" in failure("index", "acme/shop", "--api-url", api)
    sent = (str(request.headers) for request in (*other.requests, *github.requests))
    assert not any(os.environ[driver.token_variable] in headers for headers in sent)
    command("index", project.url, "--no-diffs", "--forge", driver.kind)


def test_naming_the_host_is_enough_for_a_teammates_store(driver, monkeypatch, tmp_path):
    command("index", url := driver.create("shop").url, "--no-diffs")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "teammate"))
    command("index", url, "--no-diffs")


@pytest.mark.parametrize("path", ["acme", "acme/shop"])
def test_an_enterprise_server_needs_forge(github, path):
    with GitHub() as other:
        fill(other, 1)
        said = failure("index", f"{other.site}/{path}")
        assert "--forge github" in said and "/x" not in said
        command("index", f"{other.site}/{path}", "--no-diffs", "--forge", "github")


@pytest.mark.parametrize("verb", ["index", "remove", "comment"])
def test_a_pasted_pull_request_is_not_taken_for_a_repository(driver, verb):
    command("index", (project := driver.create("shop")).url, "--no-diffs")
    said = failure(verb, f"{project.url}/{CONVENTIONS[driver.kind].pull_page}/5")
    assert f"number 5 of {project.url.removeprefix('http://')}." in said
