"""Analyses a stream of batches, on several cores once it proves long."""

import atexit
import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import msgspec

from indexer.analysis.bags import Bags, count_terms
from indexer.errors import PrdupError
from indexer.model import PullRequest, Record

_ALONE = 3000  # pull requests, which take about as long as starting the workers
_MAX_WORKERS = 3  # as many as one reader can feed


def count_batches(batches: Iterable[Sequence[PullRequest]]) -> Iterator[Bags]:
    """Yield the bags of each batch, in order."""
    remaining, first, count = iter(batches), list[Sequence[PullRequest]](), 0
    for batch in remaining:
        first.append(batch)
        if (count := count + len(batch)) >= _ALONE:
            break
    yield from _in_parallel(chain(first, remaining)) if count >= _ALONE else map(count_terms, first)


def _in_parallel(batches: Iterable[Sequence[PullRequest]]) -> Iterator[Bags]:
    # Unlike those of multiprocessing, loky's workers inherit no lock and do not run the calling script again.
    from multiprocessing import current_process

    import loky  # type: ignore[import-untyped]

    workers = min(os.cpu_count() or 1, _MAX_WORKERS)
    if workers == 1 or current_process().daemon:  # which may have no children
        yield from map(count_terms, batches)
        return
    variables = {"OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}
    waiting: deque[loky.Future] = deque()
    with loky.ProcessPoolExecutor(workers, initializer=_start, initargs=[os.getpid()], env=variables) as pool:
        try:
            for batch in batches:
                waiting.append(pool.submit(_count, msgspec.msgpack.encode(batch)))  # quicker than a pickle
                if len(waiting) > 8 * workers:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)
        except loky.BrokenProcessPool as error:
            raise PrdupError("A process that analyses text ended early. Is memory short?") from error


def _start(parent: int) -> None:
    """Tune a worker for analysis, and make it end when its parent does."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    atexit.register(os._exit, 0)  # the parent would wait while the caches are freed
    bytes(30 << 20)  # having freed so much, glibc keeps scratch memory instead of faulting it in anew
    gc.disable()


def _count(batch: bytes) -> Bags:
    bags = count_terms(msgspec.msgpack.decode(batch, type=list[Record]))
    gc.freeze()  # the caches hold no cycles, and loky would have them walked every second
    return bags
