"""A kept scan follows every change, outlives its process, and equals a fresh one."""

import random
import threading
from contextlib import closing
from itertools import count

import pytest
from msgspec.structs import replace

from indexer import Choice, Index, PullRequest
from indexer.sources.files import read_pulls
from indexer.triage import findings
from tests.conftest import SHOP
from tests.stores.embedded.test_permissions import run, set_writable
from tests.support.elastic_checks import name_of
from tests.support.made_pulls import REPO, TOPICS, made, members
from tests.support.search_server import client_for


def ranked_by_scan(index, repo=REPO):
    index.scan(repo, on_progress=(ticks := count()).__next__)
    return next(ticks)


def change_something(index, draw):
    number, known = draw.randint(1, 14), [pull.number for pull in index.export(REPO) if pull.number < 15]
    if number in known and draw.random() < 0.2:
        index.remove(REPO, [number])
    elif number in known and known[1:] and draw.random() < 0.2:
        index.mark(REPO, *draw.sample(known, 2), draw.choice(["duplicate", "distinct"]))
    else:
        state, body = (
            draw.choice(["open", "open", "open", "merged", "closed"]),
            draw.choice(["", "Fixes #90"]),
        )
        index.add(REPO, [made(number, draw.choice([*TOPICS][:4]), state=state, body=body)])


def test_after_any_changes_a_kept_scan_equals_a_fresh_one(index, store_location):
    index.add(REPO, [made(20, "cron")])
    draw, sizes = random.Random(1), set()
    with Index(store_location) as other:
        for _ in range(25):
            change_something(index, draw)
            kept = draw.choice([index, other]).scan(REPO)
            assert kept == index.scan(REPO, fresh=True)
            sizes.add(len(kept.queue))
    assert len(sizes) > 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_ranking_only_the_neighbours_of_a_change_gives_the_same_groups(embedded, monkeypatch, seed):
    monkeypatch.setattr(findings, "FEW_OPEN", 0)
    closed = [PullRequest(number=n, title=f"Release {n}", state="closed") for n in range(1000, 3000)]
    embedded.add(REPO, [*closed, *(replace(pull, state="open") for pull in read_pulls(SHOP))])
    draw, ranked = random.Random(seed), []
    for _ in range(12):
        change_something(embedded, draw)
        ranked.append(ranked_by_scan(embedded))
        kept, fresh = (
            {(group.numbers, group.verdict) for group in scan.queue if group.numbers[0] < 15}
            for scan in (embedded.scan(REPO), embedded.scan(REPO, fresh=True))
        )
        assert kept == fresh
    assert sum(ranked[1:]) / 11 < 20 < ranked[0]


def test_a_restart_a_decision_or_a_sync_with_no_change_ranks_nothing(index, store_location):
    pulls = [made(1, "pool"), made(2, "pool"), made(3, "slug")]
    index.add(REPO, pulls)
    assert ranked_by_scan(index) == 3
    index.add(REPO, pulls)
    index.decide(REPO, Choice((1, 2), keep=1))
    with Index(store_location) as restarted:
        assert (ranked_by_scan(index), ranked_by_scan(restarted)) == (0, 0)
        assert members(restarted.scan(REPO).groups) == [[1, 2]]


def test_a_change_to_the_diff_alone_is_noticed(index):
    # The issue that both close keeps them a group once their patches differ.
    index.add(REPO, [made(1, "pool", body="Fixes #90"), pull := made(2, "pool", body="Fixes #90")])
    assert "identical patch" in index.scan(REPO).queue[0].reasons[2]
    index.add(REPO, [replace(pull, diff=pull.diff.replace("||", "&&"))])
    assert "identical patch" not in index.scan(REPO).queue[0].reasons[2]


@pytest.mark.parametrize("cause", ["model", "damage", "rename"])
def test_findings_that_cannot_be_trusted_are_made_again(embedded, monkeypatch, cause):
    embedded.add(REPO, [made(1, "pool"), made(2, "pool")])
    embedded.scan(REPO)
    name = "acme/yard" if cause == "rename" else REPO
    embedded.rename(REPO, name)
    if cause == "model":
        monkeypatch.setattr(findings, "_code", lambda: "another")
    if cause == "damage":
        embedded.store.keep(embedded.history(REPO).collection, b"damaged")
    with Index() as restarted:
        assert ranked_by_scan(restarted, name) == 2
        assert name in restarted.scan(name).queue[0].links[0].match.url


@pytest.mark.slow
def test_a_read_only_store_is_scanned(embedded, tmp_path):
    embedded.add(REPO, [made(1, "pool"), made(2, "pool")])
    embedded.close()
    set_writable(folder := tmp_path / "store", False)
    files = set(folder.rglob("*"))
    assert "Keep #1" in run("scan", REPO).stdout
    assert set(folder.rglob("*")) == files


def test_a_cluster_that_refuses_writes_is_scanned(elastic_url):
    with Index(elastic_url) as index, closing(client_for(elastic_url)) as raw:
        index.add(REPO, [made(1, "pool"), made(2, "pool")])
        raw.indices.put_settings(index=name_of(elastic_url), settings={"index.blocks.write": True})
        assert (ranked_by_scan(index), ranked_by_scan(index)) == (2, 0)
        assert index.store.kept(index.history(REPO).collection) is None


def test_a_slow_scan_delays_no_other_repository_and_no_impatient_caller(embedded):
    for repo in (REPO, "acme/yard"):
        embedded.add(repo, [made(1, "pool"), made(2, "pool")])
    embedded.scan(REPO)
    embedded.add(REPO, [made(3, "pool")])
    started, go_on = threading.Event(), threading.Event()
    slow = threading.Thread(
        target=embedded.scan, args=[REPO], kwargs={"on_progress": lambda: started.set() or go_on.wait(60)}
    )
    slow.start()
    started.wait(60)
    earlier = embedded.scan(REPO, patience=0)
    assert (earlier.scanning, members(earlier.queue)) == (True, [[1, 2]])
    assert members(embedded.scan("acme/yard").queue) == [[1, 2]] and slow.is_alive()
    go_on.set()
    slow.join()
    later = embedded.scan(REPO, patience=60)
    assert (later.scanning, members(later.queue)) == (False, [[1, 2, 3]])


@pytest.mark.parametrize("removed", [[2], None])
def test_an_earlier_scan_shows_nothing_that_has_been_removed(index, monkeypatch, removed):
    index.add(REPO, [made(1, "pool"), replace(made(2, "pool"), title="A secret"), made(3, "pool")])
    assert "A secret" in repr(index.scan(REPO))
    index.remove(REPO, removed)
    index.add(REPO, [] if removed else [made(number, "slug") for number in (1, 2, 3)])
    go_on = threading.Event()
    monkeypatch.setattr(findings.KeptScan, "current", lambda *_: go_on.wait(60))
    earlier = index.scan(REPO, patience=0)
    go_on.set()
    assert earlier.scanning and "A secret" not in repr(earlier)
    assert members(earlier.queue) == ([[1, 3]] if removed else [])


def test_a_scan_has_the_likely_links_that_find_gives(embedded):
    draw, states = random.Random(2), ["open", "open", "merged"]
    pulls = [
        made(n, draw.choice([*TOPICS]), author=draw.choice("abc"), state=draw.choice(states))
        for n in range(1, 90, 4)
    ]
    embedded.add(REPO, [*read_pulls(SHOP), *pulls])
    kept = findings.KeptScan().current(embedded.history(REPO)).open
    scanned = [match for number in kept for match in kept[number].suspects if match.verdict == "likely"]
    found = [match for number in kept for match in embedded.find(REPO, number) if match.verdict == "likely"]
    assert scanned == found != []
