"""Times `prdup scan` against an earlier release: in full, and as a new process after each of some changes.

    python -m benchmarks.scan CHECKOUT STORE OWNER/NAME [COPY]

The release in CHECKOUT must have written STORE. Today's code works on a temporary copy of it, which it first
migrates, or on one of COPY if that holds the same records. Both keep their bytecode, as installed code does.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measuring import duration, print_table, seconds
from benchmarks.triage import cpu, take_back
from indexer import Index

RUNS = 3
CHANGES = 20

Times = tuple[float, float]  # wall and CPU


def run(checkout: Path, store: Path, scratch: str, *words: object) -> Times:
    variables = {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": scratch}
    command = [sys.executable, "-P", "-m", "indexer", *map(str, words), "--json", "--store", str(store)]
    walls = []

    def work() -> None:
        subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)

    spent = cpu(lambda: walls.append(seconds(work)))
    return walls[0], spent


def medians(runs: list[Times]) -> Times:
    return median(wall for wall, _ in runs), median(spent for _, spent in runs)


def main(checkout: str, store: str, repo: str, copy: str | None = None) -> None:
    with TemporaryDirectory() as scratch, Index(shutil.copytree(copy or store, f"{scratch}/store")) as index:
        theirs = Path(checkout), Path(store), scratch
        ours = Path(__file__).parents[1], Path(scratch, "store"), scratch
        *_, last = index.export(repo, diffs=False)
        index.add(repo, [last])  # a copied store is checked by each process until it is written to
        run(*theirs, "find", repo, last.number)
        run(*ours, "scan", repo, "--offline", "--fresh")
        released, full, after, finds = (list[Times]() for _ in range(4))
        for _ in range(RUNS):
            released.append(run(*theirs, "scan", repo))
            full.append(run(*ours, "scan", repo, "--offline", "--fresh"))
        events = take_back(index, repo)
        index.scan(repo)
        for event in events[:CHANGES]:
            index.add(repo, [event])
            after.append(run(*ours, "scan", repo, "--offline"))
            finds.append(run(*ours, "find", repo, event.number, "--offline"))
    rows = {"the release's `scan`": released, "full `scan`": full, "after one change": after, "`find`": finds}
    (old_wall, old_cpu), (find_wall, _) = medians(released), medians(finds)
    print_table(
        ["Median", "Wall", "CPU", "Times as fast as the release", "By CPU", "As long as so many `find`s"],
        [
            [name, duration(wall), duration(spent)]
            + [f"{ratio:.2f}" for ratio in (old_wall / wall, old_cpu / spent, wall / find_wall)]
            for name, (wall, spent) in zip(rows, map(medians, rows.values()), strict=True)
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
