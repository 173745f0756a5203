"""How each command grows with the history: python -m benchmarks.scale [--cluster URL] [SIZE...]

Every figure but the warm query is a whole process. Memory is read from /proc, so it needs Linux.
"""

import argparse
import random
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.histories import REPO, history_file
from benchmarks.measuring import PRDUP, Cost, cost, duration, print_table, seconds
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
    built = run(store, "index", REPO, "--file", history_file(size))
    found = {"`index`": duration(built.seconds), "its peak memory": f"{built.megabytes:,.0f} MB"}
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
    run(store, "remove", REPO)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1000, 100_000, 1_000_000])
    parser.add_argument(
        "--cluster", help="a server with no password; indexes named prdup-scale-SIZE are made"
    )
    options = parser.parse_args()
    results = {}
    for size in options.sizes:
        with tempfile.TemporaryDirectory(dir=history_file(size).parent) as folder:
            store = f"{options.cluster}/prdup-scale-{size}" if options.cluster else f"{folder}/store"
            results[f"{size:,}"] = measure(store, size, Path(folder))
    names = next(iter(results.values()))
    print_table(
        ["Pull requests", *results], [[name, *(found[name] for found in results.values())] for name in names]
    )
