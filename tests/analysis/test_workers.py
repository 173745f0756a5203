"""The worker processes that analyse a long stream of pull requests, or share a long scan."""

import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import active_children
from pathlib import Path

import pytest

from indexer.analysis.bags import count_terms, join
from indexer.analysis.batches import batches, count_batches
from indexer.model import Record
from indexer.triage import findings
from tests.support.made_pulls import REPO, TOPICS, made
from tests.support.reference import random_pulls, write_lines

pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="one core starts no workers")

# It has no guard around its body. It prints its workers' ids in mid-write, and waits for a line.
SCRIPT = """
import multiprocessing, sys
from indexer import Index, PrdupError, PullRequest

def pulls():
    for number in range(1, 40_000):
        if number == 30_000:
            print(*(child.pid for child in multiprocessing.active_children()), flush=True)
            sys.stdin.readline()
        yield PullRequest(number=number, title="Cart")

print("started", flush=True)
try:
    Index().add("acme/shop", pulls())
except (PrdupError, KeyboardInterrupt) as error:
    print(repr(error))
print(len(multiprocessing.active_children()), "left")
"""


@pytest.fixture
def writer(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], text=True, **pipes) as process:
        assert process.stdout.readline() == "started\n"
        process.workers = list(map(int, process.stdout.readline().split()))
        assert len(process.workers) > 1
        yield process


def test_workers_give_the_bags_that_one_process_does():
    pulls = random_pulls(range(1, 3501))
    bags, alone = join(list(count_batches([pulls[:3000], pulls[3000:]]))), count_terms(pulls)
    for name in ("numbers", "offsets", "keys", "counts"):
        assert getattr(bags, name).tolist() == getattr(alone, name).tolist()


def test_workers_end_with_the_call_and_do_not_run_the_script_again(writer):
    assert writer.communicate("\n", timeout=120) == ("0 left\n", "")


@pytest.mark.slow
def test_workers_hold_no_lock_and_end_with_a_killed_parent(writer, embedded):
    for worker in writer.workers:
        os.kill(worker, signal.SIGSTOP)
    try:
        writer.kill()
        writer.wait()
        assert embedded.add("acme/shop", random_pulls([1])).added == 1
    finally:
        for worker in writer.workers:
            os.kill(worker, signal.SIGCONT)
    # Every process that the script started shares its stderr, which ends when the last of them does.
    while select.select([writer.stderr], [], [], 120)[0]:
        if not os.read(writer.stderr.fileno(), 4096):
            return
    pytest.fail("A worker outlived its parent.")


@pytest.mark.slow
def test_a_killed_worker_is_one_clear_error(writer):
    os.kill(writer.workers[0], signal.SIGKILL)
    printed, errors = writer.communicate("\n", timeout=120)
    assert "ended early" in printed and printed.endswith("0 left\n")
    assert "Traceback" not in errors


def test_ctrl_c_reaches_only_the_parent(writer):
    for process in (*writer.workers, writer.pid):
        os.kill(process, signal.SIGINT)
    assert writer.communicate(timeout=120) == ("KeyboardInterrupt()\n0 left\n", "")


def test_the_command_imports_nothing_from_the_current_directory(tmp_path):
    for name in ("loky", "multiprocessing", "signal", "regex"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w').close()")
    file = write_lines(tmp_path / "in", random_pulls(range(1, 3501)))
    command = [Path(sys.executable).with_name("prdup"), "index", "acme/shop", "--file", file]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_long_scan_is_shared_among_workers_except_in_a_thread(embedded, monkeypatch):
    monkeypatch.setattr(findings, "_ALONE", 10)
    monkeypatch.setattr(findings, "_PAGE", 4)
    embedded.add(REPO, [made(number, [*TOPICS][number % 4]) for number in range(1, 13)])

    def scan():
        workers = []
        found = embedded.scan(REPO, fresh=True, on_progress=lambda: workers.append(len(active_children())))
        return found, workers

    with ThreadPoolExecutor() as threads:
        (shared, some), (alone, none) = scan(), threads.submit(scan).result()
    assert shared == alone
    assert shared.queue
    assert ([*map(bool, some)], none) == ([True] * 12, [0] * 12)


def test_long_diffs_make_short_batches_and_start_workers_sooner():
    diff = "--- a/a.rb\n+++ b/a.rb\n@@ -1 +1 @@\n" + "+total += price\n" * 10_000
    records = [Record(number=number, title="Cart", diff=diff) for number in range(1, 61)]
    runs = list(batches(records))
    assert [record for run in runs for record in run] == records
    assert max(map(len, runs)) < 10
    assert [bool(active_children()) for _ in count_batches(runs)] == [True] * len(runs)
