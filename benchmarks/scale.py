"""Measures how each command grows with the history.

    python -m benchmarks.scale [--cluster URL] [--released CHECKOUT] [SIZE...]

Every figure but the warm query is a whole process. Memory is read from /proc, so it needs Linux.
"""

import argparse
import random
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.histories import REPO, history_file
from benchmarks.measuring import PRDUP, Cost, cost, duration, empty_cache, print_table, seconds
from indexer import Index


def run(store: str, *arguments: object) -> Cost:
    return cost([*PRDUP, *arguments, "--store", store])


def disk(store: str) -> int:
    if not store.startswith("http"):
        return sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())
    import requests

    return requests.get(f"{store}/_stats/store", timeout=60).json()["_all"]["primaries"]["store"][
        "size_in_bytes"
    ]


def measure(store: str, size: int, work: Path) -> dict[str, str]:
    rng = random.Random(1)
    pairs = work / "pairs.csv"
    pairs.write_text("".join("{},{}\n".format(*rng.sample(range(1, size + 1), 2)) for _ in range(200)))
    issues = history_file(size // 2, "issue")
    empty_cache(work)
    found = _both("`index`", run(store, "index", REPO, "--file", history_file(size)))
    found["disk for each pull request"] = f"{disk(store) / size / 1000:.1f} kB"
    finds = [run(store, "find", REPO, rng.randint(1, size)) for _ in range(7)]
    found["`find`"] = duration(median(one.seconds for one in finds))
    with Index(store) as index:
        for method in ("tfidf", "full"):
            times = [
                seconds(partial(index.find, REPO, rng.randint(1, size), k=20, method=method))
                for _ in range(600)
            ]
            found[f"warm `{method}` query"] = duration(median(times[300:]))
        still_open = index.status(REPO)[0].open
    found["`scan`, for each open one"] = duration(run(store, "scan", REPO, "--json").seconds / still_open)
    found["`eval`, 200 pairs by 4 methods"] = duration(run(store, "eval", REPO, pairs).seconds)
    found["`export`"] = duration(run(store, "export", REPO).seconds)
    found |= _both("`index` of half as many issues", run(store, "index", REPO, "--file", issues))
    finds = [run(store, "find", REPO, size + rng.randint(1, size // 2)) for _ in range(7)]
    found["`find` for an issue"] = duration(median(one.seconds for one in finds))
    run(store, "remove", REPO, "--yes")
    return found


def migrate(store: str, size: int, checkout: str) -> dict[str, str]:
    """Time the first write to a store that a release has filled, which migrates it and indexes it again."""
    released = ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "indexer"]
    cost([*released, "index", REPO, "--file", history_file(size), "--store", store])
    taken = [run(store, "mark", REPO, 1, 2, "--distinct"), run(store, "find", REPO, 1)]
    with Index(store) as index:
        if index.status(REPO)[0].pulls != size:
            sys.exit("The migration lost records.")
    total = Cost(sum(one.seconds for one in taken), max(one.megabytes for one in taken), 0)
    return _both("upgrading a store of format 1", total)


def _both(name: str, taken: Cost) -> dict[str, str]:
    return {name: duration(taken.seconds), f"{name}: peak memory": f"{taken.megabytes:,.0f} MB"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1000, 100_000, 1_000_000])
    parser.add_argument(
        "--cluster", help="a server with no password; indexes named prdup-scale-SIZE are made"
    )
    parser.add_argument("--released", help="a checkout that writes format 1, to time the migration")
    options = parser.parse_args()
    results = {}
    for size in options.sizes:
        with tempfile.TemporaryDirectory(dir=history_file(size).parent) as folder:
            store = f"{options.cluster}/prdup-scale-{size}" if options.cluster else f"{folder}/store"
            results[f"{size:,}"] = measure(store, size, Path(folder))
            if options.released:
                results[f"{size:,}"] |= migrate(f"{store}-old", size, options.released)
    names = next(iter(results.values()))
    print_table(
        ["Pull requests", *results], [[name, *(found[name] for found in results.values())] for name in names]
    )
