"""Compares the CPU time of a first sync's writes with that of one bulk add.

    python -m benchmarks.paged [FILE] [COUNT] [--store URL]

The first COUNT pull requests of the file are synced from the GitHub stand-in, and each write is noted. New
processes then store them in those writes and in one. The default is 20,000 of `benchmarks.speed`'s history.
With a server's URL they go to that cluster, and its CPU time counts too.
Exits with 1 if the ratio is over 1.5.
"""

import argparse
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain, islice
from multiprocessing import get_context
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.elastic import scratch_name, wall_and_cpu
from benchmarks.histories import REAL, history_file
from benchmarks.measuring import duration, print_table
from indexer import Index, PullRequest, read_pulls
from indexer.model import Record
from indexer.refs import parse_repo
from indexer.stores.elastic.connection import read_settings
from indexer.stores.elastic.transport import connect
from tests.support.github_standin import TOKEN, GitHub
from tests.support.quick_sync import REPO, run


def sync_writes(pulls: Iterable[PullRequest]) -> list[list[Record]]:
    """The records of each write that a first sync makes. It meets the open ones twice."""
    with GitHub() as github, TemporaryDirectory() as folder, Index(folder) as index:
        repo = github.repo(REPO)
        for pull in pulls:
            repo.put(pull.number, pull.title, body=pull.body, state="open" if pull.is_open else "closed")
        variables = {"GITHUB_API_URL": github.api_url, "GITHUB_TOKEN": TOKEN, "GH_CONFIG_DIR": folder}
        with (
            patch.dict(os.environ, variables, clear=True),
            patch.object(index, "add_to", wraps=index.add_to) as add_to,
        ):
            run(index)
        return [call.args[1] for call in add_to.call_args_list]


def store(location: str, writes: list[list[Record]]) -> None:
    with Index(location) as index:
        repo = index.catalog.reserve(parse_repo(REPO))
        with index.store.loading() if len(writes) > 1 else nullcontext():  # as a sync does
            for records in writes:
                index.add_to(repo, records)


def storing(url: str | None, writes: list[list[Record]]) -> float:
    """The CPU time of some writes to an empty store, with that of any workers and server."""
    if url:
        with closing(connect(read_settings(url))) as client, scratch_name(client) as name:
            return wall_and_cpu(client, store, f"{url.rstrip('/')}/{name}", writes)[1]
    with TemporaryDirectory() as folder:
        start = sum(os.times()[:4])
        store(folder, writes)
        return sum(os.times()[:4]) - start


def main(file: str | None, count: int, url: str | None) -> bool:
    writes = sync_writes(islice(read_pulls(file or history_file(REAL)), count))
    bulk = list({record.number: record for record in chain(*writes)}.values())
    # Each gets a new process, since the analysis remembers the words that it has met.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        times = list(pool.map(partial(storing, url), [writes, [bulk]] * 3))
    paged, whole = median(times[::2]), median(times[1::2])
    row = [f"{len(bulk):,}", len(writes), duration(paged), duration(whole), f"{paged / whole:.2f}"]
    print_table(["Pull requests", "Writes", "CPU time in pages", "In one add", "Ratio"], [row])
    return paged <= 1.5 * whole


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("count", nargs="?", type=int, default=20_000)
    parser.add_argument("--store", dest="url", help="a server, without an index name")
    sys.exit(not main(**vars(parser.parse_args())))
