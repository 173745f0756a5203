"""`prdup index` is killed at random moments."""

import random
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.support.elastic_checks import records
from tests.support.reference import Reference, assert_exact, random_pulls, write_lines
from tests.support.search_server import client_for

REPO = "acme/shop"
# It prints when its imports are done, so that a kill falls inside the write and not in start-up.
COMMAND = "import filelock, indexer.index, indexer.stores.{}, indexer.cli as c; print(flush=True); c.main()"


def assert_answers_match_records(index):
    pulls = records(index)
    assert_exact(index, REPO, Reference(pulls), pulls[2])


def wait_for_writes(url):
    """The server may still be at work on the last request of a killed client."""
    with closing(client_for(url)) as client:
        time.sleep(0.3)
        while client.perform_request("GET", "/_tasks?actions=indices:data/write/*")["nodes"]:
            time.sleep(0.1)


@pytest.mark.slow
def test_fifty_kills_lose_nothing_and_leave_exact_answers(index, store_location, tmp_path):
    kind = "elastic" if store_location.startswith("http") else "embedded"
    held = random_pulls(range(1, 601))
    index.add(REPO, held)
    index.mark(REPO, 1, 2, "duplicate")
    rng, outcomes, durations = random.Random(0), set(), {}
    for step in range(52):
        count = (600, 5)[step % 2]
        arriving = random_pulls(range(1, count + 1), seed=step + 1)
        file = write_lines(tmp_path / "in", arriving)
        arguments = ["index", REPO, "--file", file, "--store", store_location]
        command = [sys.executable, "-c", COMMAND.format(kind), *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            process.stdout.readline()
            started = time.monotonic()
            if count in durations:  # the first of each size runs whole, to time it
                time.sleep(rng.uniform(0, durations[count]))
                process.kill()
        durations.setdefault(count, time.monotonic() - started)
        if kind == "elastic":
            wait_for_writes(store_location)
            assert_answers_match_records(index)
            index.add(REPO, [])  # shows what was written but not yet searchable

        stored, new = records(index), arriving + held[count:]
        if process.returncode == 0:
            assert stored == new
        elif kind == "embedded":
            assert stored in (held, new)
        else:
            assert all(pull in versions for pull, *versions in zip(stored, held, new, strict=True))
        outcomes.add(stored == new)
        held = stored
        assert_answers_match_records(index)
    assert outcomes == {True, False}
    assert index.status(REPO)[0].marks == 1
