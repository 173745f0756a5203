"""Indexes many small repositories from the GitHub stand-in, and has one service sync and search them all.

PRDUP_CORPORA=FOLDER python -m benchmarks.repositories 2000
"""

import os
import resource
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from msgspec import structs

from benchmarks.elastic import shared_pulls
from benchmarks.measuring import duration, print_table
from indexer import Index, RemoteIndex
from indexer.access import Tokens
from indexer.sync import sync
from tests.support.github_standin import TOKEN, GitHub
from tests.support.service_harness import Service

SIZE = 50
DESCRIPTORS = 1024


def held(pid: int) -> list[object]:
    """A process's open descriptors, its own resident memory, and that of the files that it maps."""
    resident, mapped = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    sizes = [f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f} MB" for pages in (resident - mapped, mapped)]
    return [len(list(Path(f"/proc/{pid}/fd").iterdir())), *sizes]


def first_syncs(index: Index, github: GitHub, names: list[str]) -> list[float]:
    """The CPU time of each. All repositories take their text from the same 5,000 pull requests."""
    texts, taken = cycle(list(shared_pulls())[:5000]), []
    for name in names:
        for number, pull in zip(range(1, SIZE + 1), texts, strict=False):
            github.repo(name).put(number, pull.title, body=pull.body)
        start = time.thread_time()
        sync(index, name, diffs=False)
        taken.append(time.thread_time() - start)
        github.repo(name).put(SIZE + 1, "Left for the service to sync")
        github.requests.clear()
    return taken


def additions(full: Index, empty: Index) -> list[list[str]]:
    """The CPU time of adding a repository to each of two stores, in turns."""
    pulls = [structs.replace(pull, number=n) for n, pull in enumerate(islice(shared_pulls(), SIZE), 1)]
    taken = {"empty": list[float](), "full": list[float]()}
    for number in range(50):
        for index, times in zip((empty, full), taken.values(), strict=True):
            start = time.thread_time()
            index.add(f"benchmark/more{number}", pulls)
            times.append(time.thread_time() - start)
    return [[name, duration(median(times))] for name, times in taken.items()]


def main(count: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    names = [f"benchmark/r{number:05}" for number in range(count)]
    with TemporaryDirectory() as folder, GitHub() as github, Index(store := f"{folder}/store") as index:
        os.environ.update(GITHUB_API_URL=github.api_url, GITHUB_TOKEN=TOKEN)
        taken = first_syncs(index, github, names)
        # The first hundred also fill the analyzer's caches.
        spans = {f"{n + 1} to {n + 100}": taken[n : n + 100] for n in (0, 100, count - 100)}
        print_table(
            ["Repositories", "Median CPU of a first sync"],
            [[k, duration(median(v))] for k, v in spans.items()],
        )
        token = Tokens(index).create("benchmark", ["*"], write=False)
        service = Service(store, Path(folder, "log"), "--no-diffs").start()
        try:
            while index.status(names[-1])[0].pulls == SIZE:
                time.sleep(1)
            remote, rows = RemoteIndex(service.url, token), []
            assert [status.pulls for status in remote.status()] == [SIZE + 1] * count
            for done, name in enumerate(names, 1):
                assert remote.find(name, SIZE)
                if done in (100, count // 2, count):
                    rows.append([done, *held(service.process.pid)])
            assert service.get("/healthz").ok and "ERROR" not in service.log
        finally:
            service.kill()
        print_table(["Searched, after syncing all", "Descriptors", "Own memory", "Mapped files"], rows)
        with Index(f"{folder}/empty") as empty:
            print_table(["Store", "Median CPU of adding a repository"], additions(index, empty))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
