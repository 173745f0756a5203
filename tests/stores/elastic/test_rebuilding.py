"""An index that another version wrote."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from threading import Event

import pytest

from indexer import Index, PullRequest
from indexer.errors import StoreError
from indexer.stores.elastic import indices
from tests.conftest import FORMATS
from tests.support.elastic_checks import REPO, assert_sound, name_of, records
from tests.support.elastic_proxy import proxy_for
from tests.support.reference import Reference, assert_exact, random_pulls
from tests.support.search_server import client_for

EARLIER = indices.VERSION | {"revision": indices.VERSION["revision"] - 1, "fingerprint": "an earlier one"}


@pytest.fixture
def old(elastic_url, monkeypatch):
    """A running process of the version before the analyzer changed."""
    with Index(elastic_url) as index:
        with monkeypatch.context() as earlier:
            earlier.setattr(indices, "VERSION", EARLIER)
            index.add(REPO, random_pulls(range(1, 701)))
            index.mark(REPO, 1, 2, "duplicate")
        # To that process the index is of its own version, which is the one that this code has.
        index.store._index = replace(index.store._index, version=indices.VERSION)
        yield index


def indexes(url):
    with closing(client_for(url)) as client:
        found = client.indices.get(index=f"{name_of(url)}.pulls-*").body
    return [about["mappings"]["_meta"]["prdup"] for about in found.values()]


def test_writes_and_searches_go_on_during_a_rebuild(elastic_url, old):
    edited, added = random_pulls([5, 701], seed=1)
    old.add("acme/dropped", random_pulls([1]))
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as new:

        def meanwhile(request):
            if "/_block/" in request.path:
                old.add(REPO, [edited, added])
                old.remove(REPO, [6])
                old.remove("acme/dropped")
                old.add("acme/late", [added])
            assert "/_aliases" in request.path or len(old.find(REPO, 9, method="tfidf")) == 10
            if "/_aliases" in request.path:
                proxy.answer = proxy.forward
            return proxy.forward(request)

        proxy.answer = meanwhile
        new.add(REPO, [])
        statuses = [(status.repo, status.pulls, status.marks) for status in new.status()]
    assert statuses == [("acme/late", 1, 0), (REPO, 700, 1)]
    pulls = {pull.number: pull for pull in assert_sound(elastic_url)}
    assert (pulls[5], pulls[701], pulls.get(6)) == (edited, added, None)
    assert indexes(elastic_url) == [indices.VERSION]


def test_no_acknowledged_write_is_lost_to_two_rebuilds_at_once(elastic_url, old):
    finished = Event()

    def keep_writing():
        number = 700
        while not finished.is_set():
            old.add(REPO, random_pulls([number := number + 1], seed=number))
        return number

    def open_anew(_):
        with Index(elastic_url) as new:
            new.add(REPO, [])
            return new.status(REPO)[0].pulls

    with ThreadPoolExecutor(3) as pool:
        writing = pool.submit(keep_writing)
        try:
            assert min(pool.map(open_anew, range(2))) >= 700
        finally:
            finished.set()
    assert [pull.number for pull in assert_sound(elastic_url)] == list(range(1, writing.result() + 1))
    assert indexes(elastic_url) == [indices.VERSION]


def test_a_rebuild_that_was_cut_short_is_finished_by_the_next(elastic_url, old):
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as doomed:
        proxy.answer = lambda request: None if "/_aliases" in request.path else proxy.forward(request)
        with pytest.raises(StoreError):
            doomed.add(REPO, [])
    assert len(indexes(elastic_url)) == 2
    assert len(old.find(REPO, 9, method="tfidf")) == 10
    assert len(assert_sound(elastic_url)) == 700
    with Index(elastic_url) as new:
        assert new.add(REPO, random_pulls([701])).added == 1
    assert len(assert_sound(elastic_url)) == 701
    assert indexes(elastic_url) == [indices.VERSION]


def test_a_reader_answers_from_an_older_index_and_leaves_it_alone(elastic_url, old, caplog):
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as reader:
        for change in (lambda: None, lambda: old.add(REPO, random_pulls([5, 701], seed=1))):
            change()
            old.remove(REPO, [max(old.find(REPO, 5, method="tfidf"), key=lambda one: one.number).number])
            pulls = records(reader)
            assert reader.status(REPO) == old.status(REPO)
            assert list(reader.export(REPO)) == list(old.export(REPO))
            assert_exact(reader, REPO, Reference(pulls), pulls[4])
            assert reader.find(REPO, 1)[0].reasons[0] == "marked as a duplicate"
        assert reader.scan(REPO) == old.scan(REPO)
        assert all(r.method == "GET" or "/_search" in r.path or "/_mget" in r.path for r in proxy.requests)
    assert indexes(elastic_url) == [EARLIER]
    assert caplog.text.count("`prdup index` upgrades it") == 1


def test_the_older_process_stops_rather_than_rebuild_it_back(elastic_url, old, monkeypatch):
    with Index(elastic_url) as new:
        new.add(REPO, [])
    upgraded = indexes(elastic_url)
    monkeypatch.setattr(indices, "VERSION", EARLIER)
    old.store._index = replace(old.store._index, version=EARLIER)
    with pytest.raises(StoreError, match="A newer prdup"):
        old.add(REPO, random_pulls([800]))
    assert indexes(elastic_url) == upgraded


def test_another_fingerprint_at_the_same_revision_is_read_and_never_rebuilt(elastic_url, monkeypatch):
    with Index(elastic_url) as index:
        index.add(REPO, pulls := random_pulls(range(1, 51)))
    written = indexes(elastic_url)
    monkeypatch.setitem(indices.VERSION, "fingerprint", "another one")
    assert assert_sound(elastic_url) == pulls
    with Index(elastic_url) as index, pytest.raises(StoreError, match="can only read it"):
        index.add(REPO, random_pulls([51]))
    assert indexes(elastic_url) == written


@pytest.mark.parametrize("part", ["format", "revision"])
def test_a_newer_index_is_refused(elastic_url, monkeypatch, part):
    with monkeypatch.context() as later, Index(elastic_url) as index:
        later.setitem(indices.VERSION, part, indices.VERSION[part] + 1)
        index.add(REPO, random_pulls([1]))
    with Index(elastic_url) as index, pytest.raises(StoreError, match=r"A newer prdup .* Upgrade prdup"):
        index.find(REPO, 1)


@pytest.mark.parametrize("upgraded", [False, True])
def test_format_1_stays_readable(elastic_url, upgraded):
    """The file holds the requests that wrote such a store. Add a file for a new format; never edit one."""
    frozen = (FORMATS / "elastic-1.jsonl").read_text(encoding="utf-8")
    with closing(client_for(elastic_url)) as client:
        for request in map(json.loads, frozen.replace("<NAME>", name_of(elastic_url)).splitlines()):
            if "documents" in request:
                assert not client.bulk(operations=request.pop("documents"), refresh=True, **request)["errors"]
            else:
                client.indices.create(**request)
    with Index(elastic_url) as index:
        if upgraded:
            index.add(REPO, [])
        assert (indexes(elastic_url) == [indices.VERSION]) == upgraded
        assert list(index.export(REPO)) == [
            PullRequest(number=1, title="Round the cart total", state="merged", duplicate_of=(2,)),
            PullRequest(
                number=2, title="Round totals", body="In 合计", files=(), diff="+x", duplicate_of=(1,)
            ),
        ]
        [match] = index.find(REPO, 2, method="tfidf")
        assert (match.number, match.score) == (1, pytest.approx(0.70929727))
        assert index.store.starting_with("", "") == {"note/token/a": "kept"}
