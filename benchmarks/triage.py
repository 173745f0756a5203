"""Replays the end of a history, and compares the kept scan with a fresh one. It also times a decision.

    python -m benchmarks.triage STORE OWNER/NAME

The embedded store is copied first. Times are CPU time.
"""

import resource
import shutil
import sys
import time
from collections.abc import Callable
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from benchmarks.measuring import duration, print_table
from indexer import Choice, Index, PullRequest, Scan

REPLAYED = 150  # pull requests; each is opened, and some later it ends as it really did
LAG = 5
CHECKS = (1, 40, 80, 120)
DECISIONS = 40


def cpu(work: Callable[[], object]) -> float:
    """Return the CPU time that some work takes, with that of the processes that it starts."""
    start = time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    work()
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def take_back(index: Index, repo: str) -> list[PullRequest]:
    """Remove the last pull requests, and return the writes that would bring them back one event at a time."""
    numbers = [pull.number for pull in index.export(repo, diffs=False)][-REPLAYED:]
    pulls, events = [index.get(repo, number) for number in numbers], []
    index.remove(repo, numbers)
    for place, pull in enumerate(pulls):
        events.append(pull if pull.is_open else replace(pull, state="open", merged_at=None, closed_at=None))
        if place >= LAG and not pulls[place - LAG].is_open:
            events.append(pulls[place - LAG])
    return events


def scores(scan: Scan) -> dict[tuple[int, int], float]:
    links = [link for group in scan.queue for link in (*group.links, *group.merged)]
    return {(link.pull.number, link.match.number): link.match.score for link in links}


def differences(kept: Scan, fresh: Scan) -> list[object]:
    ours, theirs = ({(g.numbers, g.verdict, g.keep) for g in scan.queue} for scan in (kept, fresh))
    old, new = scores(kept), scores(fresh)
    gaps = [abs(old[pair] - new[pair]) for pair in old.keys() & new.keys()]
    for only, groups in (("fresh", theirs - ours), ("kept", ours - theirs)):
        for group in groups:
            print(f"Only {only}: {group}", flush=True)
    return [len(theirs), len(theirs - ours), len(ours - theirs), f"{median(gaps):.4f}", f"{max(gaps):.4f}"]


def replay(store: str, repo: str) -> None:
    with Index(store) as index:
        events, rows, ranked = take_back(index, repo), [], []
        decisions(index, repo)
        for done, event in enumerate(events[: CHECKS[-1]], 1):
            index.add(repo, [event])
            kept = index.scan(repo, on_progress=(ticks := count()).__next__)
            ranked.append(next(ticks))
            if done in CHECKS:
                with TemporaryDirectory() as copy, Index(shutil.copytree(store, f"{copy}/store")) as other:
                    rows.append([done, *differences(kept, other.scan(repo, fresh=True))])
    print_table(["Changes", "Groups", "Only fresh", "Only kept", "Median score gap", "Largest"], rows)
    print(f"Ranked again for a change: median {median(ranked)}, most {max(ranked)}.")


def decisions(index: Index, repo: str) -> None:
    full, costs = cpu(lambda: index.scan(repo, fresh=True)), []
    for group in index.scan(repo).queue[:DECISIONS]:
        choice = Choice(group.numbers, keep=group.keep, seen=group.state)
        costs.append(cpu(lambda choice=choice: (index.decide(repo, choice), index.scan(repo))))
    for _ in costs:
        index.undo(repo)
    print(f"A full scan: {duration(full)}. A decision and the next queue: median {duration(median(costs))},")
    print(f"which is {median(costs) / full:.2%}; most {max(costs) / full:.2%}.\n", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        replay(shutil.copytree(sys.argv[1], f"{folder}/store"), sys.argv[2])
