"""What an operator, a full disk or the server's own defaults can do to a store."""

import json
import re
import time
import weakref
from contextlib import closing

import pytest
from msgspec import structs

from indexer import Index
from indexer.errors import StoreError
from indexer.stores.elastic import indices, store
from tests.conftest import ROOT
from tests.support.elastic_checks import REPO, assert_sound, key_of, name_of
from tests.support.elastic_proxy import proxy_for
from tests.support.reference import random_pulls
from tests.support.search_server import client_for, cluster

COMPOSE = (ROOT / "docker-compose.yml").read_text()
DISK = "cluster.routing.allocation.disk"


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def test_an_index_that_no_node_takes_is_named_with_disk_space(elastic_url, monkeypatch):
    monkeypatch.setattr(indices, "PLACEMENT_SECONDS", 1)
    nowhere = "routing.allocation.require._name", "no such node"
    monkeypatch.setitem(indices.DEFINITIONS["metadata"]["settings"], *nowhere)
    with Index(elastic_url) as index, pytest.raises(StoreError, match=r"No node has taken .* disk space"):
        index.add(REPO, random_pulls([1]))


def test_a_disk_above_the_watermarks_is_named_and_those_of_the_compose_file_cure_it(opensearch):
    java, alone = (
        "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
        {f"{DISK}.watermark.enable_for_single_data_node": "true"},
    )
    with (
        cluster(opensearch, 1, java, alone) as [node],  # as Elasticsearch has it
        closing(client_for(node.url)) as raw,
        Index(node.url) as index,
    ):
        full = {f"{DISK}.watermark.{level}": "0%" for level in ("low", "high", "flood_stage")}
        raw.cluster.put_settings(
            persistent=full | {f"{DISK}.threshold_enabled": True, "cluster.info.update.interval": "10s"}
        )
        wait_until(lambda: raw.cluster.state(metric="blocks")["blocks"])
        with pytest.raises(StoreError, match="disk space"):
            index.add(REPO, random_pulls([1]))
        ours = dict(re.findall(rf"({DISK}\.watermark\.\w+): (\d+[mg]b)\n", COMPOSE))
        assert ours.keys() == full.keys()
        raw.cluster.put_settings(persistent=ours)
        wait_until(lambda: not raw.cluster.state(metric="blocks")["blocks"])
        assert index.add(REPO, random_pulls([1])).added == 1


def test_the_compose_file_runs_a_version_that_the_workflow_tests_and_the_manual_names():
    [version] = re.findall(r"elasticsearch/elasticsearch:([\d.]+)", COMPOSE)
    assert tuple(map(int, version.split("."))) >= (9, 5)
    for file in (".github/workflows/ci.yml", "docs/tested.md"):
        assert version in (ROOT / file).read_text()


@pytest.mark.parametrize(("method", "ties"), [("tfidf", "asc"), ("full", "desc")])
def test_a_scripted_similarity_never_runs_on_segments_in_parallel(elastic_url, method, ties):
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as index, closing(client_for(elastic_url)) as raw:
        index.add(REPO, random_pulls(range(1, 301)))
        index.find(REPO, 5, method=method)
        [body] = [json.loads(request.body) for request in proxy.requests if b"_score" in request.body]
        # Elasticsearch's own source makes this sequential.
        assert body["sort"] == ["_score", {"number": ties}]
        if raw.info()["version"].get("distribution") == "opensearch":
            forced = {"index.search.concurrent_segment_search.mode": "all"}
            raw.indices.put_settings(index=name_of(elastic_url), settings=forced)

            def in_slices(body):
                reply = raw.search(index=name_of(elastic_url), body=body | {"profile": True})
                return "max_slice_time_in_nanos" in str(reply["profile"])

            assert in_slices({"query": body["query"]})
            assert not in_slices(body)


def test_an_operators_reindex_loses_nothing(elastic_url, caplog):
    caplog.set_level("WARNING")
    name, pulls = name_of(elastic_url), random_pulls(range(1, 201))
    with Index(elastic_url) as index, closing(client_for(elastic_url)) as raw:
        index.add(REPO, pulls)
        best = index.find(REPO, 9)[0].number
        [(old, about)] = raw.indices.get(index=name).body.items()
        new = f"{name}.pulls-copy"
        raw.indices.create(
            index=new, settings=indices.DEFINITIONS["pulls"]["settings"], mappings=about["mappings"]
        )
        raw.reindex(source={"index": old}, dest={"index": new}, refresh=True)
        raw.indices.update_aliases(
            actions=[{"add": {"index": new, "alias": name}}, {"remove_index": {"index": old}}]
        )
        with pytest.raises(StoreError, match=rf"the alias {name}\.v-copy"):
            index.find(REPO, 9)
        raw.indices.put_alias(index=new, name=f"{name}.v-copy")
        assert (assert_sound(elastic_url), index.find(REPO, 9)[0].number) == (pulls, best)
        assert "`_reindex` left terms out" in caplog.text
        index.add(REPO, [])
        caplog.clear()
        assert (assert_sound(elastic_url), index.find(REPO, 9)[0].number, caplog.text) == (pulls, best, "")


def test_a_damaged_record_is_named_and_the_rest_are_exported(elastic_url):
    pulls = [structs.replace(pull, diff="@@ -1 +1 @@\n-a\n+b\n") for pull in random_pulls(range(1, 6))]
    with Index(elastic_url) as index, closing(client_for(elastic_url)) as raw:
        index.add(REPO, pulls)
        for number, damage in ((2, {"diff": {"not": "text"}}), (4, {"record": '{"number": 4, "tit'})):
            where = {
                "index": name_of(elastic_url),
                "id": f"{key_of(index)}/{number}",
                "routing": key_of(index),
            }
            raw.update(doc=damage, refresh=True, **where)
        exported = []
        with pytest.raises(StoreError, match="item 2, item 4"):
            exported.extend(index.export(REPO))
        assert [pull.number for pull in exported] == [1, 2, 3, 5]
        index.add(REPO, pulls)
    assert assert_sound(elastic_url) == pulls


def test_neither_memory_nor_the_cost_of_a_write_grows_with_the_repositories(elastic_url, monkeypatch):
    monkeypatch.setattr(store, "CACHED_COLLECTIONS", 2)
    costs, marks = [], []
    with proxy_for(elastic_url) as proxy, Index(proxy.url) as index:
        for repo in (f"acme/r{n}" for n in range(8)):
            proxy.requests.clear()
            index.add(repo, random_pulls([1, 2]))
            costs.append(len(proxy.requests))
            index.mark(repo, 1, 2, "distinct")
            marks.append(weakref.ref(index.history(repo).snapshot._collection))
        assert len(set(costs[1:])) == 1
        assert sum(alive() is not None for alive in marks) == 2
