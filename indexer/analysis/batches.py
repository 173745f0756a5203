"""Analyses a stream of batches, on several cores once it proves long.

The workers are plain subprocesses that end with their pipe. Those of `multiprocessing` would outlive a
killed parent holding its write lock, or would run the calling script again.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from queue import SimpleQueue

import msgspec

from indexer.analysis.bags import Bags, count_terms
from indexer.errors import PrdupError
from indexer.model import PullRequest

_ALONE = 3000  # pull requests, which take about as long as starting the workers
_MAX_WORKERS = 3  # as many as one reader can feed


def count_batches(batches: Iterable[list[PullRequest]]) -> Iterator[Bags]:
    """The bags of each batch, in order."""
    remaining, first, count = iter(batches), list[list[PullRequest]](), 0
    for batch in remaining:
        first.append(batch)
        if (count := count + len(batch)) >= _ALONE:
            break
    workers = min(os.cpu_count() or 1, _MAX_WORKERS) if count >= _ALONE else 1
    everything = chain(first, remaining)
    yield from _in_parallel(everything, workers) if workers > 1 else map(count_terms, everything)


def _in_parallel(batches: Iterable[list[PullRequest]], workers: int) -> Iterator[Bags]:
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def ask(message: bytes) -> Bags:
        worker = idle.get()
        assert worker.stdin and worker.stdout
        try:
            pickle.dump(message, worker.stdin)
            worker.stdin.flush()
            bags: Bags = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise PrdupError("A process that analyses text ended early. Is memory short?") from error
        finally:
            idle.put(worker)
        return bags

    with ExitStack() as stack:
        for _ in range(workers):
            idle.put(worker := _start_worker())
            stack.callback(_stop_worker, worker)
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        waiting: deque[Future[Bags]] = deque()
        for batch in batches:
            waiting.append(threads.submit(ask, msgspec.msgpack.encode(batch)))
            if len(waiting) > 8 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _start_worker() -> "subprocess.Popen[bytes]":
    # It imports from where we did, and in a session of its own it leaves Ctrl-C to us.
    path = [*filter(None, sys.path), str(Path(__file__).parents[2])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", __name__]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)


def _stop_worker(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


if __name__ == "__main__":
    import gc

    gc.disable()  # the caches hold no cycles, and walking them again and again is slow
    # Under PYTHONUNBUFFERED, sys.stdout may write only part of a message.
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), os.fdopen(1, "wb") as answers:
        while True:
            pulls = msgspec.msgpack.decode(pickle.load(sys.stdin.buffer), type=list[PullRequest])
            pickle.dump(count_terms(pulls), answers, protocol=5)
            answers.flush()
