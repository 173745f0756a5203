"""Times the API and the pages of a real `prdup serve`, and the same queries in process.

PRDUP_CORPORA=FOLDER python -m benchmarks.service --size 20000 --cluster http://127.0.0.1:9200
"""

import argparse
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import msgspec
from msgspec import structs

from benchmarks.elastic import scratch_name, shared_pulls
from benchmarks.measuring import seconds
from indexer import Index, PullRequest
from indexer.access import Tokens
from indexer.client import RemoteIndex
from indexer.server.guards import COOKIE
from indexer.stores.elastic.connection import read_settings
from indexer.stores.elastic.transport import connect

REPO = "benchmark/all"
OPEN = 300  # the latest pull requests

Call = Callable[[PullRequest], object]


def history(size: int) -> list[PullRequest]:
    """The shared pull requests as one repository, repeated if there are too few."""
    return [
        structs.replace(pull, number=number, state="open" if number > size - OPEN else "merged")
        for number, pull in enumerate(islice(cycle(shared_pulls()), size), 1)
    ]


@contextmanager
def serving(store: str) -> Iterator[str]:
    """The host and port of a service that never syncs, and logs to a file."""
    command = [sys.executable, "-m", "indexer", "serve", "--store", store, "--port", "0", "--sync-every", "0"]
    with TemporaryDirectory() as folder, (path := Path(folder, "log")).open("w") as log:
        process = subprocess.Popen(command, stderr=log)
        try:
            while not (found := re.search(r"http://(\S+)\n", path.read_text())):
                assert process.poll() is None, path.read_text()
                time.sleep(0.1)
            yield found[1]
        finally:
            process.terminate()
            process.wait()


class Caller:
    """One connection that is kept open."""

    def __init__(self, address: str, tokens: Tokens, token: str) -> None:
        self._connection = HTTPConnection(address)
        self._api = {"Authorization": f"Bearer {token}"}
        self._pages = {"Cookie": f"{COOKIE}={tokens.sign_in(token)}"}

    def api(self, path: str, body: object = None) -> object:
        sent = msgspec.json.encode(body) if body else None
        return msgspec.json.decode(self._send(f"/api/repos/{REPO}{path}", sent, self._api))

    def page(self, path: str) -> bytes:
        return self._send(f"/repos/{REPO}{path}", None, self._pages)

    def _send(self, path: str, body: bytes | None, headers: dict[str, str]) -> bytes:
        self._connection.request("POST" if body else "GET", path, body, headers)
        reply = self._connection.getresponse()
        assert reply.status == 200, reply.read()
        return reply.read()


def medians(calls: Sequence[Call], pulls: Sequence[PullRequest]) -> list[float]:
    """In milliseconds. Each is warmed up. Then they take turns, so that all meet the same conditions."""
    for call in calls:
        for pull in pulls:
            call(pull)
    times: list[list[float]] = [[] for _ in calls]
    for start in range(0, len(pulls), 20):
        for call, own in zip(calls, times, strict=True):
            own += [1000 * seconds(call, pull) for pull in pulls[start : start + 20]]
    return list(map(median, times))


def draft(pull: PullRequest) -> PullRequest:
    return PullRequest(title=pull.title, body=pull.body)


def queries(index: Index, http: Caller, remote: RemoteIndex) -> dict[str, tuple[Call, Call]]:
    return {
        "By number": (
            lambda pull: index.find(REPO, pull.number),
            lambda pull: http.api(f"/pulls/{pull.number}/duplicates"),
        ),
        "By text": (
            lambda pull: index.find(REPO, draft(pull)),
            lambda pull: http.api("/duplicates", draft(pull)),
        ),
        "By number, `method=tfidf`": (
            lambda pull: index.find(REPO, pull.number, method="tfidf"),
            lambda pull: http.api(f"/pulls/{pull.number}/duplicates?method=tfidf"),
        ),
        "By number, from the client of `--server`": (
            lambda pull: index.find(REPO, pull.number),
            lambda pull: remote.find(REPO, pull.number),
        ),
    }


def views(http: Caller) -> dict[str, Call]:
    return {
        "Scan, unchanged": lambda _: http.api("/scan"),
        "Status": lambda _: http.api(""),
        "Triage page": lambda _: http.page(""),
        "Page of any pair": lambda pull: http.page(f"/pairs/{pull.number}/{2 if pull.number == 1 else 1}"),
        "Search page": lambda pull: http.page(f"/search?{urlencode({'q': pull.title})}"),
    }


def measure(name: str, store: str, pulls: list[PullRequest], count: int) -> None:
    sample = random.Random(0).sample(pulls, min(count, len(pulls)))
    with Index(store) as index:
        index.add(REPO, pulls)
        token = (tokens := Tokens(index)).create("benchmark", [REPO])
        with serving(store) as address, RemoteIndex(f"http://{address}", token) as remote:
            http = Caller(address, tokens, token)
            for what, calls in queries(index, http, remote).items():
                local, served = medians(calls, sample)
                print(f"| {name} | {what} | {local:.2f} | {served:.2f} | {served / local:.2f} |", flush=True)
            http = Caller(address, tokens, token)  # the first may have been idle for too long
            first = 1000 * seconds(lambda _: http.api("/scan"), sample[0])
            print(f"| {name} | First scan of {min(OPEN, len(pulls))} open | | {first:.0f} | |")
            for what, call in views(http).items():
                print(f"| {name} | {what} | | {medians([call], sample[:30])[0]:.1f} | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help="pull requests in the repository")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--cluster", metavar="URL", help="time this search server too")
    options = parser.parse_args()
    pulls = history(options.size)
    print("| Store | Request | In process, ms | HTTP, ms | Ratio |\n|---|---|--:|--:|--:|")
    with TemporaryDirectory() as folder:
        measure("embedded", folder, pulls, options.queries)
    if options.cluster:
        with closing(connect(read_settings(options.cluster))) as client, scratch_name(client) as name:
            measure("cluster", f"{options.cluster.rstrip('/')}/{name}", pulls, options.queries)


if __name__ == "__main__":
    main()
