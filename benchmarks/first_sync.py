"""Times a first `prdup index` with no token against fetching and reading the clone alone.

    PRDUP_CORPORA=FOLDER python -m benchmarks.first_sync ~/src/rails.git

The stand-in has a pull request for each of the clone's refs, and an issue for each number between them.
One in 40 is open. It allows 60 requests, and git fetches from the clone itself.
The two run at the same time, so that they meet the same load.
Exits with 1 if a pull request or its diff is missing, the open ones are wrong, or the ratio is over 1.3.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.corpora import folder
from benchmarks.measuring import PRDUP, duration, print_table
from indexer import Index, read_pulls
from indexer.sources.git import Clone
from tests.support.github_standin import GitHub
from tests.support.quick_sync import REPO, allow

# The clone may be partial, so the fetch lets it leave out the blobs that it lacks.
GIT_CONFIG = """
[url "{remote}"]
insteadOf = {url}
[remote "{url}"]
promisor = true
partialCloneFilter = blob:limit=1g
[uploadpack]
allowFilter = true
packObjectsHook = "f() {{ \\"$@\\" --missing=allow-any; }}; f"
"""
# Only the fetch gets those settings. They would slow git's reading, and so flatter the ratio.
GIT = """#!/bin/sh
case " $* " in *" fetch "*) export GIT_CONFIG_GLOBAL="$0.config";; esac
exec {git} "$@"
"""
FETCH = """
import pathlib, sys
from indexer.sources.git.mirror import mirror
with mirror(pathlib.Path(sys.argv[1]), sys.argv[2], "refs/pull", None) as fetched:
    fetched(None)
"""


def timed(*commands: list[object]) -> tuple[float, float]:
    """The wall time and the CPU time of some commands in turn, with their children."""
    start, cpu = time.perf_counter(), 0.0
    for command in commands:
        process = subprocess.Popen(list(map(str, command)))
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            sys.exit(f"{command} failed")
        cpu += usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start, cpu


def bench(remote: Path, github: GitHub, scratch: Path) -> bool:
    heads, repo = Clone(remote).heads, github.repo(REPO)
    texts = cycle(read_pulls(folder("PRDUP_CORPORA") / "ruff.jsonl.gz"))
    for number, text in zip(range(1, max(heads) + 1), texts, strict=False):
        put = repo.put if number in heads else repo.issue
        put(number, text.title, body=text.body, state="closed" if number % 40 else "open")
    allow(github, 60)
    url = f"{github.site}/{REPO}.git"
    os.environ |= {
        "GITHUB_API_URL": github.api_url,
        "XDG_CACHE_HOME": str(scratch),
        "GH_CONFIG_DIR": str(scratch),
    }
    (scratch / "git.config").write_text(GIT_CONFIG.format(remote=remote.as_uri(), url=url))
    (scratch / "git").write_text(GIT.format(git=shutil.which("git")))
    (scratch / "git").chmod(0o755)
    os.environ["PATH"] = f"{scratch}{os.pathsep}{os.environ['PATH']}"
    for name in [name for name in os.environ if "_TOKEN" in name]:
        del os.environ[name]

    clone, command = scratch / "alone.git", [*PRDUP, "index", REPO, "--store"]
    with ThreadPoolExecutor() as pool:
        fetch = [sys.executable, "-c", FETCH, clone, url]
        baseline = pool.submit(timed, fetch, [*command, scratch / "alone", "--git", clone])
        synced, alone = timed([*command, scratch / "synced"]), baseline.result()

    ratios = [ours / theirs for ours, theirs in zip(synced, alone, strict=True)]
    rows = [["The clone alone", *map(duration, alone)], ["`prdup index`", *map(duration, synced)]]
    print_table(["", "Wall time", "CPU time"], [*rows, ["Ratio", *(f"{ratio:.2f}" for ratio in ratios)]])
    with Index(scratch / "synced") as index:
        [status] = index.status()
        still_open = {pull.number for pull in index.export(REPO, kind="pull", diffs=False, only_open=True)}
    is_right = still_open == {number for number, pull in repo.pulls.items() if pull["state"] == "open"}
    print(
        f"{status.pulls:,} of {len(heads):,} pull requests, {status.diffs:,} diffs, {status.issues:,} issues."
    )
    print(f"The {len(still_open):,} open ones are {'right' if is_right else 'WRONG'}.")
    return is_right and status.pulls == status.diffs == len(heads) and max(ratios) <= 1.3


if __name__ == "__main__":
    with GitHub() as running, TemporaryDirectory() as temporary:
        sys.exit(not bench(Path(sys.argv[1]).resolve(), running, Path(temporary)))
