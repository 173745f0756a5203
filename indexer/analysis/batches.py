"""Shares long work among several cores, such as analysing a stream of batches."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

import msgspec

from indexer.analysis.bags import Bags, count_terms
from indexer.analysis.stems import save_stems
from indexer.errors import PrdupError
from indexer.model import PullRequest, Record

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
R = TypeVar("R")

# These are amounts of `_work`.
_BATCH = 512
_ALONE = 3000  # which takes about as long as starting the workers
_MAX_WORKERS = 3  # as many as one reader can feed


def batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Yield runs of records that take about equally long to analyse."""
    batch, work = [], 0
    for record in records:
        batch.append(record)
        if (work := work + _work(record)) >= _BATCH:
            yield batch
            batch, work = [], 0
    if batch:
        yield batch


def _work(pull: PullRequest) -> int:
    """Return how many pull requests without a diff take as long to analyse as this one."""
    return 1 + len(pull.diff or "") // 2000


def count_batches(batches: Iterable[Sequence[PullRequest]]) -> Iterator[Bags]:
    """Yield the bags of each batch, in order, and save the stems so that a query needs no stemmer.

    Much work goes to processes that end with the last batch.
    """
    remaining, first, count = iter(batches), list[Sequence[PullRequest]](), 0
    for batch in remaining:
        first.append(batch)
        if (count := count + sum(map(_work, batch))) >= _ALONE:
            break
    batches = chain(first, remaining)
    if count < _ALONE or not can_have_workers():
        yield from map(count_terms, batches)
        save_stems()
        return
    workers, waiting = min(os.cpu_count() or 1, _MAX_WORKERS), deque["Future[Bags]"]()
    with _pool(workers, waiting) as pool:
        for task in map(msgspec.msgpack.encode, batches):  # quicker than a pickle
            waiting.append(pool.submit(_run, _count, task))
            # A long queue keeps them busy while the caller writes a segment, but must not fill the memory.
            while len(waiting) > workers * (16 if len(task) < 2_000_000 else 4):
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def can_have_workers() -> bool:
    from multiprocessing import current_process

    return (os.cpu_count() or 1) > 1 and not current_process().daemon  # which may have no children


def with_help(own_work: Callable[[T], R], work: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """Yield the results in any order. Workers start at the first task, and this process at the last."""
    left, waiting = list(tasks), deque["Future[R]"]()
    with _pool(min(os.cpu_count() or 2, _MAX_WORKERS) - 1, waiting) as pool:
        waiting += (pool.submit(_run, work, task) for task in left)
        while waiting:
            if not waiting[0].done() and waiting[-1].cancel():
                waiting.pop()
                yield own_work(left.pop())
            else:
                yield waiting.popleft().result()


@contextmanager
def _pool(workers: int, waiting: Iterable["Future[R]"]) -> Iterator["Executor"]:
    # Unlike those of multiprocessing, loky's workers inherit no lock and do not run the calling script again.
    import loky  # type: ignore[import-untyped]

    variables = {"OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}
    with loky.ProcessPoolExecutor(workers, initializer=_start, initargs=[os.getpid()], env=variables) as pool:
        try:
            yield pool
        except loky.BrokenProcessPool as error:
            raise PrdupError("A process that analyses text ended early. Is memory short?") from error
        finally:
            for future in waiting:  # so that Ctrl-C does not wait for them
                future.cancel()


def _start(parent: int) -> None:
    """Tune a worker for analysis, and make it end when its parent does."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    atexit.register(os._exit, 0)  # the parent would wait while the caches are freed
    atexit.register(save_stems)
    bytes(30 << 20)  # having freed so much, glibc keeps scratch memory instead of faulting it in anew
    gc.disable()
    sys.modules.update(scipy=None, sklearn=None)  # type: ignore[call-overload]  # as the command does


def _run(work: Callable[[T], R], task: T) -> R:
    result = work(task)
    gc.freeze()  # the caches hold no cycles, and loky would have them walked every second
    return result


def _count(batch: bytes) -> Bags:
    return count_terms(msgspec.msgpack.decode(batch, type=list[Record]))
