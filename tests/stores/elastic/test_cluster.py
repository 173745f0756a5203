"""Three real nodes, of which one dies."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from indexer import Index
from indexer.errors import StoreError
from indexer.model import Changes
from indexer.stores.elastic import ElasticStore
from tests.support.elastic_checks import REPO, assert_sound, key_of, name_of
from tests.support.reference import Reference, assert_exact, random_pulls
from tests.support.search_server import client_for, cluster, fresh_store


@pytest.fixture(scope="module")
def three(opensearch):
    # Small, and quick to start rather than quick to run.
    with cluster(opensearch, 3, java="-Xms512m -Xmx512m -XX:TieredStopAtLevel=1") as nodes:
        yield nodes


@pytest.fixture
def nodes(three):
    for node in three:
        node.start()
    for node in three:
        node.wait(wait_for_nodes="3", wait_for_status="green")
    return three


@pytest.fixture
def url(nodes):
    with fresh_store(",".join(node.url for node in nodes)) as url:
        yield url


def holders(url, nodes):
    """The nodes that hold the repository's shard, the primary first."""
    nodes[0].wait(wait_for_status="green", wait_for_no_relocating_shards=True)
    with Index(url) as index, closing(client_for(url)) as client:
        reply = client.search_shards(index=name_of(url), routing=key_of(index))
    copies = sorted(reply["shards"][0], key=lambda copy: not copy["primary"])
    return [nodes[int(reply["nodes"][copy["node"]]["name"].removeprefix("node-"))] for copy in copies]


def statistic(node, url, group, name):
    """Summed over the shards on one node."""
    with closing(client_for(node.url)) as client:
        [about] = client.nodes.stats(node_id="_local", metric="indices", level="indices")["nodes"].values()
    return about["indices"]["indices"][f"{name_of(url)}.pulls-1"][group][name]


def test_the_primary_dies_during_a_bulk_load(url, nodes):
    pulls = random_pulls(range(1, 4001))
    with Index(ElasticStore(url, replicas=1)) as index, ThreadPoolExecutor(1) as pool:
        index.add(REPO, pulls[:10])
        primary = holders(url, nodes)[0]
        loading = pool.submit(index.add, REPO, pulls)
        while statistic(primary, url, "indexing", "index_total") < 1200 and not loading.done():
            time.sleep(0.02)
        primary.kill()
        assert not loading.done()
        assert loading.result() == Changes(added=3990, unchanged=10)
    assert assert_sound(url) == pulls


def test_the_node_that_answers_dies_during_queries(url, nodes):
    pulls = random_pulls(range(1, 1001))
    reference = Reference(pulls)
    with Index(ElasticStore(url, replicas=1)) as index, ThreadPoolExecutor(3) as pool:
        index.add(REPO, pulls)
        copies = holders(url, nodes)
        full = {pull.number: index.find(REPO, pull.number) for pull in pulls[:20]}
        answering = max(copies, key=lambda node: statistic(node, url, "search", "query_total"))

        def check(step):
            if step == 30:
                answering.kill()
            assert_exact(index, REPO, reference, pulls[step])
            assert index.find(REPO, step % 20 + 1) == full[step % 20 + 1]

        list(pool.map(check, range(80)))
    assert assert_sound(url) == pulls


def test_a_missing_shard_fails_quickly_and_says_so(url, nodes, prdup):
    with Index(ElasticStore(url, replicas=0)) as index:
        index.add(REPO, random_pulls(range(1, 301)))
        history = index.history(REPO)
        holders(url, nodes)[0].kill()
        for attempt in (
            lambda: index.find(REPO, 5),
            lambda: index.add(REPO, random_pulls([301])),
            lambda: history.pulls([5]),
            index.status,
        ):
            start = time.monotonic()
            with pytest.raises(StoreError, match=r"A shard .* is unavailable"):
                attempt()
            assert time.monotonic() - start < 15
    done = prdup("export", REPO, "--store", url, code=1)
    assert (done.stdout, "shard" in done.stderr) == ("", True)
