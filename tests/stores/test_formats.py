"""A team's store, as each format wrote it, opens whole. `formats/freeze.py` shows what is in one."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import msgspec
import pytest

from indexer import Index, NotIndexedError, PullRequest, SourceError, Status, StoreError, access
from indexer.access import Tokens
from indexer.bot.comments import Plan
from indexer.metadata import CATALOG, SignInLink
from indexer.stores import migration
from indexer.stores.elastic import transport
from tests.conftest import FORMATS
from tests.support.elastic_proxy import error, proxy_for
from tests.support.quick_sync import REPO, run
from tests.support.search_server import client_for, fresh_store
from tests.support.service_harness import BOT, open_rounding_fix

REACH = {
    "shop": ["acme/shop"],
    "follower": ["acme/new"],
    "owners": ["acme/new", "acme/shop", "files/app"],
    "later": [],
}


def thaw(location, version, hub, monkeypatch):
    """Write a frozen store to a location, with `hub` as the GitHub that it knew. Returns its facts."""
    kind = "elastic" if location.startswith("http") else "embedded"
    text = (FORMATS / f"{kind}-{version}-team.jsonl").read_text("utf-8")
    host, name = json.loads(text.partition("\n")[0])["host"], location.rpartition("/")[2]
    new_host = hub.site.removeprefix("http://")
    text = text.replace(host, new_host).replace("<NAME>", name)
    facts, *steps = map(json.loads, text.replace(as_hex(host), as_hex(new_host)).splitlines())
    if kind == "embedded":
        Path(location).mkdir()
        with closing(sqlite3.connect(Path(location) / "prdup.sqlite3")) as connection:
            connection.executescript("\n".join(steps))
    else:
        with closing(client_for(location)) as client:
            for method, path, body in steps:
                media = "application/x-ndjson" if "_bulk" in path else "application/json"
                client.perform_request(method, path, headers={"content-type": media}, body=body or None)
    for path, (identity, *pulls) in facts["github"].items():
        if path != "acme/old":
            hub.repo(path).id, hub.repo(path).pulls = identity, {pull["number"]: pull for pull in pulls}
    hub.repos["acme/old"] = hub.repo("acme/new")
    hub.tick(86_400)
    monkeypatch.setattr(access, "now", lambda: datetime.fromisoformat(facts["statuses"][0]["indexed_at"]))
    return facts


def as_hex(text):
    return text.encode().hex().upper()


@pytest.fixture(params=[1, 2])
def facts(request, store_location, github, monkeypatch):
    return thaw(store_location, request.param, github, monkeypatch)


def assert_whole(index, facts):
    # These versions gave no host and counted no unknown states, which a cluster can only once it is rebuilt.
    statuses = [msgspec.structs.replace(status, host="", unknown=0) for status in index.status()]
    assert statuses == msgspec.convert(facts["statuses"], list[Status])
    for repo, lines in facts["exports"].items():
        assert json.loads(msgspec.json.encode(list(index.export(repo)))) == [
            json.loads(line) for line in lines.splitlines()
        ]
    assert index.get(REPO, 2).diff and index.find(REPO, 3)[0].number == 2
    assert 1 not in [match.number for match in index.find(REPO, 2)]
    with pytest.raises(NotIndexedError, match="Ask for acme/new"):
        index.find("acme/old", 1)
    tokens = Tokens(index)
    for name, secret in facts["tokens"].items():
        assert [status.repo for status in index.within(tokens.for_token(secret)).status()] == REACH[name]
    assert tokens.for_session(facts["session"]).name == "shop"
    plan = Plan(index, REPO)
    assert (plan.enabled, plan.since().year) == (True, 2020)
    assert [change.before.text for change in plan.changes(plan.since())] in ([], facts["comments"]["3"])


def indices_of(url):
    with closing(client_for(url)) as client:
        return sorted(client.indices.get_alias(index=f"{url.rpartition('/')[2]}.*").body)


def test_everything_is_there_before_and_after_a_write(facts, index):
    assert_whole(index, facts)
    Tokens(index).create("another", [REPO])
    assert_whole(index, facts)
    assert {grant.name: grant.scopes for grant in Tokens(index).grants()}["follower"] == ("acme/new",)
    index.within(Tokens(index).for_token(facts["tokens"]["later"])).add("acme/later", [])


def test_syncs_and_comments_go_on_where_they_were(facts, github, comments, index, store_location, prdup):
    comments.add(3, BOT, *facts["comments"]["3"])
    before = [msgspec.structs.replace(pull, declared_duplicate_of=()) for pull in index.export("acme/new")]
    run(index, "acme/new")
    assert list(index.export("acme/new")) == before and len(before) == 2
    assert len(github.requests) == 1
    assert {repo.path for repo in index.catalog.repositories() if repo.api_url} == {
        *(REPO, "acme/new", "hooked/app")
    }
    comments.on[3].clear()
    github.repo(REPO).put(2, "Round the cart total once")
    open_rounding_fix(github.repo(REPO), 4)
    done = prdup("comment", REPO, "--post", "--no-diffs", "--store", store_location)
    assert "#3: somebody deleted the comment" in done.stdout


def test_a_new_repository_under_a_former_name_inherits_nothing(facts, index):
    index.rename(REPO, "acme/store")
    for name in (REPO, "acme/old"):
        index.add(name, [PullRequest(number=2, title="Unrelated")])
        assert [(status.pulls, status.marks, status.synced_at) for status in index.status(name)] == [
            (1, 0, None)
        ]
    team = index.within(Tokens(index).for_token(facts["tokens"]["shop"]))
    assert [(status.repo, status.pulls) for status in team.status()] == [("acme/store", 3)]


def test_a_name_that_was_taken_before_the_upgrade_is_noticed(facts, github, index):
    github.rename(REPO, "acme/hidden")
    github.repo(REPO).put(1, "Unrelated")
    with pytest.raises(SourceError, match="Another repository has taken the name"):
        run(index)
    assert index.get(REPO, 1).title == "Add coupons"


def test_format_1_gets_its_hosts_from_the_sync_the_records_or_the_default(
    store_location, github, monkeypatch
):
    thaw(store_location, 1, github, monkeypatch)
    monkeypatch.setenv("GITHUB_API_URL", "https://default.example.com/api/v3")
    with Index(store_location) as index:
        hosts = {repo.path: repo.host for repo in index.catalog.repositories()}
    assert (f"http://{hosts[REPO]}", f"http://{hosts['hooked/app']}") == (github.site, github.site)
    assert (hosts["files/app"], hosts["plain/app"]) == ("git.example.com", "default.example.com")


def test_readers_leave_a_cluster_in_format_1(elastic_url, github, monkeypatch, serve, prdup):
    facts = thaw(elastic_url, 1, github, monkeypatch)
    before = indices_of(elastic_url)
    for command in (["status"], ["find", REPO, 3], ["scan", REPO], ["export", REPO], ["token", "list"]):
        assert prdup(*command, "--store", elastic_url).stdout
    assert "older prdup wrote the store" in prdup("find", REPO, 999, "--store", elastic_url, code=1).stderr
    service, path = serve(elastic_url, "--sync-every", 0), f"/api/repos/{REPO}/pulls/3/duplicates"
    assert service.get(path, facts["tokens"]["shop"]).json()["matches"][0]["number"] == 2
    assert service.get(path, facts["tokens"]["follower"]).status_code == 404
    assert indices_of(elastic_url) == before
    prdup("token", "revoke", "shop", "--store", elastic_url)
    assert not set(indices_of(elastic_url)) & set(before)
    assert service.get(path, facts["tokens"]["shop"]).status_code == 401
    assert service.get(path, facts["tokens"]["owners"]).json()["matches"][0]["number"] == 2


def test_a_cluster_migration_that_stops_at_any_write_loses_nothing(search_server, github, monkeypatch):
    """Each attempt gets one write further than the last, so each starts from what the last left."""
    monkeypatch.setattr(transport, "FAILOVER_SECONDS", 0)
    with fresh_store(search_server) as url, proxy_for(url) as proxy:
        facts, seen = thaw(url, 1, github, monkeypatch), set()

        def answer(request):
            """Let a write through once each kind of it has been stopped at, and nothing after a stop."""
            if request.method != "GET" and not any(part in request.path for part in ("/_search", "/_mget")):
                kind = (request.method, re.sub(r"-[0-9a-f]{12}|routing=[^&]*", "", request.path))
                proxy.stopped = proxy.stopped or kind not in seen
                seen.add(kind if not proxy.noted else None)
                proxy.noted = proxy.stopped
            return (500, error("stopped")) if proxy.stopped else proxy.forward(request)

        proxy.answer, proxy.stopped = answer, True
        while proxy.stopped:
            proxy.stopped = proxy.noted = False
            with Index(proxy.url) as writer, suppress(StoreError):
                writer.metadata().delete(SignInLink, "none")
            with Index(url) as reader:
                assert_whole(reader, facts)
        assert len(seen) > 8
        assert not any("notes" in name or name.endswith("-1") for name in indices_of(url))


@pytest.mark.parametrize(
    "statement", ["ALTER TABLE pulls", "INSERT INTO metadata", "PRAGMA user_version =", "COMMIT"]
)
@pytest.mark.slow
def test_a_kill_during_the_embedded_migration_loses_nothing(tmp_path, github, monkeypatch, statement):
    facts = thaw(str(tmp_path / "store"), 1, github, monkeypatch)
    script = f"""
import os, sqlite3, indexer
def connect(*given, real=sqlite3.connect, **options):
    connection = real(*given, **options)
    connection.set_trace_callback(lambda sql: sql.startswith({statement!r}) and os.kill(os.getpid(), 9))
    return connection
sqlite3.connect = connect
indexer.Index().status()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    with closing(sqlite3.connect(tmp_path / "store" / "prdup.sqlite3")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
    with Index() as index:
        assert_whole(index, facts)


def test_an_unused_sign_in_link_of_format_1_still_works(store_location, github, monkeypatch):
    facts = thaw(store_location, 1, github, monkeypatch)
    with Index(store_location) as index:
        tokens = Tokens(index)
        for name in facts["tokens"]:
            tokens.revoke(name)
        assert tokens.for_session(tokens.redeem(facts["link"])).scopes == ("*",)


def test_a_chain_of_renames_leads_to_the_indexed_name():
    steps = {"a/first": "a/second", "a/second": "a/third", "a/ping": "a/pong", "a/pong": "a/ping"}
    notes = [("", f"renamed:{old}", new) for old, new in steps.items()]
    entries = migration.convert(notes, ["a/third"], lambda _: [])[CATALOG]
    assert json.loads(entries["repository/a/third"])["former_paths"] == ["a/first", "a/second"]
