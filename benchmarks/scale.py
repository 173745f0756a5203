"""How each command grows with the history: python -m benchmarks.scale [--cluster URL] [SIZE...]

Every figure but the warm query is a whole process. Memory is read from /proc, so it needs Linux.
"""

import argparse
import random
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.histories import REPO, history_file
from benchmarks.speed import PRDUP, timed
from benchmarks.tables import duration, print_table
from indexer import Index


def run(store: str, *arguments: object) -> tuple[float, int]:
    """Seconds, and the most that the process and its workers held in memory at once."""
    command, peak, started = [*PRDUP, *map(str, arguments), "--store", store], 0, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):  # it may have just ended
                peak = max(peak, _resident(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, peak


def _resident(pid: int) -> int:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 + sum(
        _resident(int(c)) for c in children
    )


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
    seconds, memory = run(store, "index", REPO, "--file", history_file(size))
    found = {"`index`": duration(seconds), "its peak memory": f"{memory / 1e6:,.0f} MB"}
    found["disk for each pull request"] = f"{disk(store) / size / 1000:.1f} kB"
    finds = [run(store, "find", REPO, rng.randint(1, size)) for _ in range(7)]
    found["`find`"] = duration(median(seconds for seconds, _ in finds))
    with Index(store) as index:
        for method in ("tfidf", "full"):
            times = [
                timed(partial(index.find, REPO, rng.randint(1, size), k=20, method=method))
                for _ in range(600)
            ]
            found[f"warm `{method}` query"] = duration(median(times[300:]))
        still_open = index.status(REPO)[0].open
    found["`scan`, for each open one"] = duration(run(store, "scan", REPO, "--json")[0] / still_open)
    found["`eval`, 200 pairs by 4 methods"] = duration(run(store, "eval", REPO, pairs)[0])
    found["`export`"] = duration(run(store, "export", REPO)[0])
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
