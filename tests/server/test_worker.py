"""The worker's threads. Whatever is slow here is blocked until the test ends, so nothing depends on time."""

import json
import threading
import time
from collections import Counter
from datetime import timedelta

import pytest

from indexer import sync_owner
from indexer.forges import default_host
from indexer.forges.forge import Delivery
from indexer.model import Address
from indexer.server.worker import SyncWorker
from indexer.stores.embedded import writing
from tests.support.github_standin import Response, primary_limit
from tests.support.quick_sync import fill, run, titles
from tests.support.service_harness import delivery, eventually


class Gate:
    """Holds the stand-in's requests about some repositories, outside its lock."""

    def __init__(self, github):
        self.closed, self.held, self.opened = set(), Counter(), threading.Event()
        serve = github.serve

        def gated(request):
            if (name := "{owner}/{name}".format_map(Counter(request.variables))) in self.closed:
                self.held[name] += 1
                self.opened.wait(60)
            return serve(request)

        github.serve = gated


@pytest.fixture
def gate(github):
    made = Gate(github)
    yield made
    made.opened.set()


@pytest.fixture
def start(github, embedded, gate):
    """Syncs some repositories, and starts a worker whose jobs have ended before the store is closed."""
    started = []

    def start(*names, every=0):
        for name in names:
            fill(github, 1, name)
            run(embedded, name)
        github.requests.clear()
        return started.append(SyncWorker(embedded, every=every, diffs=False)) or started[-1]

    yield start
    gate.opened.set()
    for worker in started:
        settle(worker)


def settle(worker):
    def is_idle():
        with worker._change:
            return not any(lane.running or worker._next(lane) for lane in worker._lanes)

    eventually(is_idle)


def deliver(github, worker, name, number=2):
    repo = github.repo(name)
    repo.put(number, "Delivered")
    worker.enqueue(Delivery(Address(default_host(), name), "pull", number, str(repo.id)))


def test_long_syncs_delay_no_delivery_for_another_repository(github, embedded, gate, start):
    slow = [f"{owner}/r{n}" for owner in ("acme", "bits", "cogs") for n in range(3)]
    worker = start(*slow, "acme/shop", every=10**6)
    gate.closed.update(slow)
    worker.start()
    eventually(lambda: len(gate.held) == 4)
    deliver(github, worker, "acme/shop")
    eventually(lambda: 2 in titles(embedded))
    assert gate.held.total() == 4  # so many threads, and no more


def test_a_delivery_waits_for_the_work_on_its_own_repository(github, embedded, gate, start):
    worker = start("acme/cart", "acme/shop", every=10**6)
    gate.closed.add("acme/cart")
    worker.start()
    eventually(lambda: gate.held)
    deliver(github, worker, "acme/cart")
    deliver(github, worker, "acme/shop")
    eventually(lambda: 2 in titles(embedded))
    assert gate.held == {"acme/cart": 1}
    gate.opened.set()
    eventually(lambda: 2 in titles(embedded, "acme/cart"))


def test_an_owner_whose_requests_hang_leaves_threads_for_the_others(github, embedded, gate, start):
    worker = start(*(slow := [f"bits/r{n}" for n in range(9)]), "acme/shop")
    gate.closed.update(slow)
    worker.start()
    for name in (*slow, "acme/shop"):
        deliver(github, worker, name)
    eventually(lambda: 2 in titles(embedded))


def test_a_rate_limit_holds_no_thread_and_loses_no_delivery(github, embedded, start):
    worker = start(*(limited := [f"o{n}/shop" for n in range(9)]), "acme/shop")
    refuse = primary_limit(github.now + timedelta(hours=1))
    github.always = lambda r, answer: (
        refuse(r, answer) if r.variables.get("owner", "acme") != "acme" else answer()
    )
    worker.start()
    for name in (*limited, "acme/shop"):
        deliver(github, worker, name)
    eventually(lambda: 2 in titles(embedded) and len(worker._put_off) == 9)
    assert sum(request.variables.get("owner", "")[:1] == "o" for request in github.requests) == 9
    github.always = None
    with worker._change:  # the hour is over
        worker._put_off = dict.fromkeys(worker._put_off, 0)
        worker._change.notify()
    eventually(lambda: all(2 in titles(embedded, name) for name in limited))


def test_a_long_write_to_one_repository_locks_out_no_other(github, embedded, gate, start, monkeypatch):
    worker, writing_cart, apply = start("acme/cart", "acme/shop"), threading.Event(), writing.apply

    def slowly(*arguments):
        if not writing_cart.is_set():
            writing_cart.set()
            gate.opened.wait(60)
        return apply(*arguments)

    monkeypatch.setattr(writing, "apply", slowly)
    worker.start()
    deliver(github, worker, "acme/cart")
    assert writing_cart.wait(60)
    deliver(github, worker, "acme/shop")
    eventually(lambda: 2 in titles(embedded))
    assert 2 not in titles(embedded, "acme/cart")


def test_a_rejected_token_is_not_tried_on_each_repository(github, start, monkeypatch):
    worker = start(*(f"acme/r{n}" for n in range(8)), every=10**6)
    # A slow catalog would let the first syncs fail before the last were queued.
    monkeypatch.setattr("indexer.catalog.Catalog.follower", lambda *_: time.sleep(0.05))
    github.always = lambda *_: Response(401, {"message": "Bad credentials"})
    worker.start()
    eventually(lambda: github.requests)
    settle(worker)
    assert len(github.requests) <= 2


def test_a_delivery_under_a_new_name_moves_the_history(github, embedded, start):
    worker = start("acme/shop")
    worker.start()
    github.rename("acme/shop", "acme/store")
    deliver(github, worker, "acme/store")
    settle(worker)
    assert [(one.repo, one.pulls) for one in embedded.status()] == [("acme/store", 2)]


def test_the_schedule_finds_a_followed_owners_new_repository(github, embedded, start):
    fill(github, 1)
    sync_owner(embedded, "acme", diffs=False)
    fill(github, 3, "acme/new")
    start(every=10**6).start()
    eventually(lambda: [one.pulls for one in embedded.status()] == [3, 1])


@pytest.mark.slow
def test_the_service_indexes_a_new_repository_of_a_followed_owner_only(github, embedded, serve):
    for name in ("acme/shop", "acme/removed"):
        fill(github, 1, name)
    sync_owner(embedded, "acme", diffs=False)
    embedded.remove("acme/removed")
    service = serve(embedded.store.directory, "--sync-every", 0)
    for name in ("other/shop", "acme/removed", "acme/new"):
        assert service.deliver(delivery(fill(github, 2, name), 2)).status_code == 202
    eventually(lambda: len(embedded.status()) == 2 and "other/shop: ignored" in service.log)

    def announce(repo, action):
        payload = {"action": action, "repository": {"id": repo.id, "full_name": repo.name}}
        assert service.deliver(json.dumps(payload).encode(), "repository").json() == {"status": "accepted"}

    announce(github.repo("acme/empty"), "created")
    github.rename("acme/shop", "acme/store")
    announce(github.repo("acme/store"), "renamed")
    eventually(lambda: [one.repo for one in embedded.status()] == ["acme/empty", "acme/new", "acme/store"])
    announce(github.repos.pop("acme/new"), "deleted")
    eventually(lambda: embedded.status("acme/new")[0].missing_since)
