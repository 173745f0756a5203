"""prdup beside its peers, in one run: python -m benchmarks.speed [SIZE]

It prints the first tables of docs/speed.md. The size is 100,000 by default; 46,028 needs no clones.
"""

import compileall
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from msgspec.structs import replace

import indexer
from benchmarks.histories import REPO, history_file
from benchmarks.measuring import PRDUP, duration, empty_cache, print_table, seconds
from benchmarks.speed_peers import PEERS, Bm25s, Sklearn, SklearnTransposed, Tantivy
from indexer import Index, PullRequest
from indexer.sources.files import read_pulls

PEER = [sys.executable, "-m", "benchmarks.speed_peers"]


def process(*command: object) -> float:
    return seconds(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True))


def in_turns(contenders: dict[str, Callable[[object], float]], rounds: list[list]) -> dict[str, list[float]]:
    """They take turns, so that a busy moment on the machine slows them all alike."""
    times = {name: [] for name in contenders}
    for inputs in rounds:
        for name, measure in contenders.items():
            times[name] += map(measure, inputs)
    return times


def indexing(file: Path, work: Path) -> dict[str, list[float]]:
    def peer(name: str, attempt: int) -> float:
        (folder := work / f"{name}-{attempt}").mkdir()
        return process(*PEER, name, "index", file, folder)

    def ours(attempt: int) -> float:
        empty_cache(work)
        return process(*PRDUP, "index", REPO, "--file", file, "--store", work / f"prdup-{attempt}")

    return in_turns({"prdup": ours} | {name: partial(peer, name) for name in PEERS}, [[0], [1], [2]])


def finding(work: Path, queries: list[PullRequest]) -> dict[str, list[float]]:
    def peer(name: str, pull: PullRequest) -> float:
        return process(
            *PEER, name, "find", work / f"{name}-0", pull.title, pull.body[:20_000].replace("\0", "")
        )

    def ours(method: str, pull: PullRequest) -> float:
        return process(
            *PRDUP, "find", REPO, pull.number, "-k", 20, "--method", method, "--store", work / "prdup-0"
        )

    contenders = {f"prdup {method}": partial(ours, method) for method in ("tfidf", "full")}
    return in_turns(contenders | {name: partial(peer, name) for name in PEERS}, [[pull] for pull in queries])


def querying(work: Path, index: Index, queries: list[PullRequest]) -> dict[str, list[float]]:
    def peer(model, pull: PullRequest) -> float:
        return seconds(lambda: model.find(pull.title, pull.body))

    def ours(method: str, pull: PullRequest) -> float:
        return seconds(lambda: index.find(REPO, pull.number, k=20, method=method))

    models = {
        "scikit-learn": Sklearn(work / "scikit-learn-0"),
        "scikit-learn, transposed": SklearnTransposed(work / "scikit-learn-0"),
        "bm25s": Bm25s(work / "bm25s-0", mmap=False),
        "bm25s, numba": Bm25s(work / "bm25s-0", backend="numba", mmap=False),
        "tantivy": Tantivy(work / "tantivy-0"),
    }
    contenders = {f"prdup {method}": partial(ours, method) for method in ("tfidf", "full")}
    contenders |= {name: partial(peer, model) for name, model in models.items()}
    rounds = [queries[start : start + 100] for start in range(0, len(queries), 100)]
    in_turns(contenders, rounds[:5])  # warmed on other queries than those timed
    return in_turns(contenders, rounds[5:])


def adding(index: Index, size: int, arriving: list[PullRequest]) -> list[float]:
    def add_and_find(pull: PullRequest) -> None:
        index.add(REPO, [pull])
        index.find(REPO, pull.number, k=20)

    renumbered = [replace(pull, number=number) for number, pull in enumerate(arriving, size + 1)]
    return [seconds(partial(add_and_find, pull)) for pull in renumbered]


def main(size: int) -> None:
    compileall.compile_dir(Path(indexer.__file__).parent, quiet=1)  # as an install does
    file = history_file(size)
    queries = random.Random(1).choices(list(read_pulls(file)), k=1500)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        work = Path(folder)
        built, whole = indexing(file, work), finding(work, queries[:15])
        with Index(work / "prdup-0") as index:
            warm, added = querying(work, index, queries), adding(index, size, queries[:200])
            scanned = seconds(lambda: index.scan(REPO, fresh=True)) / index.status(REPO)[0].open

    built["prdup tfidf"] = built["prdup full"] = built["prdup"]
    cells = [
        [duration(median(times[name])) if name in times else "" for times in (built, whole, warm)]
        for name in warm
    ]
    columns = [
        f"{size:,} pull requests",
        "Whole `index`",
        "Whole `find`",
        "Warm query",
        "Its 95th percentile",
    ]
    slow = [duration(sorted(times)[len(times) * 95 // 100]) for times in warm.values()]
    print_table(columns, [[name, *row, tail] for name, row, tail in zip(warm, cells, slow, strict=True)])

    usual = warm["scikit-learn"]
    ratios = [
        (
            "warm `tfidf` query",
            warm["prdup tfidf"],
            "scikit-learn, transposed",
            warm["scikit-learn, transposed"],
        ),
        ("warm `tfidf` query", warm["prdup tfidf"], "bm25s, numba", warm["bm25s, numba"]),
        ("warm `full` query", warm["prdup full"], "scikit-learn", usual),
        ("`scan`, for each open pull request", [scanned], "a scikit-learn query", usual),
        ("whole `index`", built["prdup"], "scikit-learn", built["scikit-learn"]),
        ("whole `find`", whole["prdup full"], "scikit-learn", whole["scikit-learn"]),
        ("whole `find`", whole["prdup full"], "bm25s", whole["bm25s"]),
        ("add one, then query", added, "indexing again", built["prdup"]),
        ("add one, then query", added, "ten warm `full` queries", [10 * median(warm["prdup full"])]),
    ]
    print_table(
        ["Measure", "prdup", "Against", "Times as fast"],
        [
            [what, duration(median(ours)), whom, f"{median(theirs) / median(ours):.2f}"]
            for what, ours, whom, theirs in ratios
        ],
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
