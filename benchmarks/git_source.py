"""Times `prdup index --git` against git alone, and checks what it stored. Linux only.

    python -m benchmarks.git_source ~/src/rails ~/src/ruff=ruff.jsonl.gz

After "=" comes a file of records whose lists of files are compared with the clone's.
Exits with 1 if a pull request is missing, or if under 93% of those lists are equal.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import Cost, cost, empty_cache
from indexer import Index
from indexer.sources.files import read_pulls
from indexer.sources.git import Clone
from indexer.sources.git.command import MAX_BLOB
from indexer.sources.git.describe import PATCH, request, until_failure

REPO = "bench/clone"


def git_alone(directory: Path, scratch: Path) -> Cost:
    """One process prints the same diffs to nowhere. It is told each base, which prdup has to find."""
    clone, requests = Clone(directory), scratch / "requests"
    works = [clone.graph.work(number) for number in sorted(clone.heads)]
    lines = []
    while works:  # a missing blob would stop git, so a pull request that needs one is left out
        whole = sum(1 for _ in until_failure(directory, works[:500], PATCH))
        lines += map(request, works[:whole])
        works = works[min(whole + 1, 500) :]
    requests.write_text("".join(f"{line}\n" for line in lines))
    git = ["git", "-C", str(directory), "-c", f"core.bigFileThreshold={MAX_BLOB}"]
    return cost([*git, "diff-tree", "--stdin", "--root", *PATCH], requests)


def bench(directory: Path, corpus: str, scratch: Path) -> bool:
    store = scratch / "store"
    command = [sys.executable, "-m", "indexer", "index", REPO, "--git", str(directory), "--store", str(store)]
    empty_cache(scratch)
    first, second = cost(command), cost(command)
    with Index(store) as index:
        files = {pull.number: set(pull.files or ()) for pull in index.export(REPO, diffs=False)}
    alone = git_alone(directory, scratch)
    heads = Clone(directory).heads
    print(
        f"{directory}: {len(files):,} of {len(heads):,} pull requests\n"
        f"  git alone {alone.seconds:.1f} s\n"
        f"  prdup {first.seconds:.1f} s, "
        f"{first.seconds / alone.seconds:.2f} times as long, in {first.megabytes:.0f} MB\n"
        f"  CPU time {alone.cpu:.1f} s and {first.cpu:.1f} s, {first.cpu / alone.cpu:.2f} times as much\n"
        f"  a second run {second.seconds:.1f} s"
    )
    same = (
        [set(pull.files) == files.get(pull.number) for pull in read_pulls(corpus) if pull.files]
        if corpus
        else []
    )
    if same:
        print(f"  files equal for {sum(same):,} of {len(same):,} ({sum(same) / len(same):.1%})")
    return files.keys() == heads.keys() and sum(same) >= 0.93 * len(same)


if __name__ == "__main__":
    passed = []
    for argument in sys.argv[1:] or sys.exit(__doc__):
        clone, _, records = argument.partition("=")
        with TemporaryDirectory() as folder:
            passed.append(bench(Path(clone), records, Path(folder)))
    sys.exit(not all(passed))
