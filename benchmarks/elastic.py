"""Times the cluster store against plain Elasticsearch, on the shared pull requests as one repository.

PRDUP_CORPORA=FOLDER python -m benchmarks.elastic http://127.0.0.1:9200
"""

import argparse
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from statistics import median
from tempfile import TemporaryDirectory

from elasticsearch import Elasticsearch, helpers
from msgspec import structs

from benchmarks.corpora import folder
from benchmarks.measuring import empty_cache, seconds
from indexer import Index, PullRequest
from indexer.sources.files import read_pulls
from indexer.stores.elastic.connection import read_settings
from indexer.stores.elastic.transport import connect

REPO = "benchmark/all"
K = 10


def shared_pulls() -> list[PullRequest]:
    files = sorted(file for file in folder("PRDUP_CORPORA").glob("*.jsonl.gz") if ".issues." not in file.name)
    pulls = (pull for file in files for pull in read_pulls(file))
    return [structs.replace(pull, number=number) for number, pull in enumerate(pulls, 1)]


@contextmanager
def scratch_name(client: Elasticsearch) -> Iterator[str]:
    name = f"benchmark-{os.urandom(4).hex()}"
    try:
        yield name
    finally:
        if made := list(client.indices.get_alias(index=f"{name}*").body):
            client.indices.delete(index=made)


def server_seconds(client: Elasticsearch) -> float:
    """The CPU time that the nodes have used. They read it again at most once a second."""
    time.sleep(1.1)
    nodes = client.nodes.stats(metric="process")["nodes"].values()
    return float(sum(node["process"]["cpu"]["total_in_millis"] for node in nodes)) / 1000


def wall_and_cpu(
    client: Elasticsearch, work: Callable[..., object], *arguments: object
) -> tuple[float, float]:
    """The CPU time is that of the server, this process and its workers."""
    start = server_seconds(client) + sum(os.times()[:4])
    return seconds(work, *arguments), server_seconds(client) + sum(os.times()[:4]) - start


def plain_bulk(client: Elasticsearch, name: str, pulls: Sequence[PullRequest]) -> None:
    client.indices.create(
        index=name, mappings={"properties": {"title": {"type": "text"}, "body": {"type": "text"}}}
    )
    actions = ({"_id": pull.number, "title": pull.title, "body": pull.body} for pull in pulls)
    helpers.bulk(client, actions, index=name)
    client.indices.refresh(index=name)


def plain_match(client: Elasticsearch, name: str, pull: PullRequest) -> None:
    texts = {"title": pull.title, "body": pull.body or ""}
    client.search(index=name, size=K, query={"bool": {"should": [{"match": {f: texts[f]}} for f in texts]}})


def median_ms(searches: Sequence[Callable[[PullRequest], object]], pulls: list[PullRequest]) -> list[float]:
    """The searches take turns, so that all meet the same conditions. The first half only warms up."""
    times = [[seconds(search, pull) for search in searches] for pull in pulls]
    return [1000 * median(column) for column in zip(*times[len(times) // 2 :], strict=True)]


def measure(client: Elasticsearch, url: str, name: str, pulls: list[PullRequest], count: int) -> None:
    plain = f"{name}-plain"
    # A longer text would exceed the 1,024 clauses that the plain query is allowed.
    queries = random.Random(0).sample([pull for pull in pulls if len(pull.body or "") < 4000], 2 * count)
    with Index(f"{url}/{name}-warm-up") as index:  # the server compiles its code as it runs
        plain_bulk(client, f"{plain}-warm-up", pulls)
        index.add(REPO, pulls)
    with Index(f"{url}/{name}") as index, TemporaryDirectory() as cache:
        empty_cache(cache)
        bulk, bulk_cpu = wall_and_cpu(client, plain_bulk, client, plain, pulls)
        add, add_cpu = wall_and_cpu(client, index.add, REPO, pulls)
        match, tfidf, full = median_ms(
            [
                lambda pull: plain_match(client, plain, pull),
                lambda pull: index.find(REPO, pull.number, k=K, method="tfidf"),
                lambda pull: index.find(REPO, pull.number, k=K, method="full"),
            ],
            queries,
        )
        stats = client.indices.stats(index=[name, plain], metric="store")["indices"]
        sizes = {one == plain: about["primaries"]["store"]["size_in_bytes"] for one, about in stats.items()}
        extra = [structs.replace(pull, number=len(pulls) + n) for n, pull in enumerate(queries[:30], 1)]
        add_one = 1000 * median(seconds(index.add, REPO, [pull]) for pull in extra)
    print(f"| {len(pulls):,} pull requests | prdup | Plain | Ratio |\n|---|---|---|---|")
    for label, unit, ours, theirs in [
        ("Indexing, against `helpers.bulk` of titles and bodies", "s", add, bulk),
        ("Its CPU time, with the server's", "s", add_cpu, bulk_cpu),
        ("Median `find`, `tfidf`, against a BM25 `match`", "ms", tfidf, match),
        ("Median `find`, `full`, against the same", "ms", full, match),
        ("Disk for each, just after indexing", "kB", *(sizes[i] / 1000 / len(pulls) for i in (False, True))),
    ]:
        print(f"| {label} | {ours:.1f} {unit} | {theirs:.1f} {unit} | {ours / theirs:.1f} |")
    print(f"| Median `add` of one more | {add_one:.1f} ms | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="a server, without an index name")
    parser.add_argument("--queries", type=int, default=1000)
    options = parser.parse_args()
    with closing(connect(read_settings(options.url))) as client, scratch_name(client) as name:
        measure(client, options.url.rstrip("/"), name, shared_pulls(), options.queries)


if __name__ == "__main__":
    main()
