"""Times `prdup index --file` beside another version of prdup. Linux only.

    python -m benchmarks.file_source CHECKOUT FILE...

The checkout runs on this Python. The two take turns, three times, and the medians are printed.
"""

import compileall
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import indexer
from benchmarks.measuring import Cost, cost, duration, empty_cache, print_table


def indexing(checkout: Path, file: str) -> Cost:
    with TemporaryDirectory() as store:
        empty_cache(store)
        prdup = ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "indexer"]
        return cost([*prdup, "index", "bench/file", "--file", file, "--store", store])


def compare(checkouts: list[Path], file: str) -> None:
    turns = [[indexing(checkout, file) for checkout in checkouts] for _ in range(3)]
    ours, theirs = (Cost(*map(median, zip(*costs, strict=True))) for costs in zip(*turns, strict=True))
    rows = [
        [name, duration(taken.seconds), duration(taken.cpu), f"{taken.megabytes:.0f} MB"]
        for name, taken in (("This version", ours), ("The other", theirs))
    ]
    ratios = ["Times as fast", f"{theirs.seconds / ours.seconds:.2f}", f"{theirs.cpu / ours.cpu:.2f}", ""]
    print_table([Path(file).name, "Wall time", "CPU time", "Peak memory"], [*rows, ratios])


if __name__ == "__main__":
    other, *files = sys.argv[1:] if sys.argv[2:] else sys.exit(__doc__)
    both = [Path(indexer.__file__).parents[1], Path(other).resolve()]
    if not all((checkout / "indexer").is_dir() for checkout in both):
        sys.exit(f"{other} is not a checkout of prdup.")
    for checkout in both:
        compileall.compile_dir(checkout / "indexer", quiet=2)  # as an install does
    for file in files:
        compare(both, file)
