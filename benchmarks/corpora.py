"""The real histories and labelled pairs that the benchmarks read.

PRDUP_CORPORA names a folder of NAME.jsonl.gz and NAME.pairs.csv. PRDUP_CLONES names a folder of git
directories, each called NAME, that hold refs/pull/*. What is made from them is kept in .tools/bench.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from indexer import Index, PullRequest
from indexer.model import combine
from indexer.sources.files import read_pairs, read_pulls

WORK = Path(__file__).parents[1] / ".tools" / "bench"
MISS = 10**6  # the rank of an original that was not found


class Corpus(NamedTuple):
    project: str
    text: bool
    clone: bool

    @property
    def repo(self) -> str:
        return f"{'both' if self.text and self.clone else 'text' if self.text else 'clone'}/{self.project}"

    def pairs(self) -> list[tuple[int, int]]:
        return read_pairs(folder("PRDUP_CORPORA") / f"{self.project}.pairs.csv")

    def pulls(self) -> list[PullRequest]:
        commits = {pull.number: pull for pull in clone_pulls(self.project)} if self.clone else {}
        if not self.text:
            return list(commits.values())
        return [combine(p, commits[p.number]) if p.number in commits else p for p in text_pulls(self.project)]


SETS = {
    "four clones": [Corpus(name, False, True) for name in ("rails", "angular.js", "terraform", "symfony")],
    "symfony, text and files": [Corpus("symfony", True, False)],
    "ruff, bips and ripgrep, with diffs": [Corpus(name, True, True) for name in ("ruff", "bips", "ripgrep")],
    "bitcoin, text only": [Corpus("bitcoin", True, False)],
}
CORPORA = [corpus for corpora in SETS.values() for corpus in corpora]


def folder(variable: str) -> Path:
    if not os.environ.get(variable):
        raise SystemExit(f"Set {variable}. {__doc__}")
    return Path(os.environ[variable])


def text_pulls(project: str) -> Iterator[PullRequest]:
    return read_pulls(folder("PRDUP_CORPORA") / f"{project}.jsonl.gz")


def clone_pulls(project: str) -> Iterator[PullRequest]:
    from indexer.sync import index_clone

    repo = f"clone/{project}"
    with Index(WORK / "clones") as index:
        if not index.store.notes(repo, "read"):
            index_clone(index, repo, folder("PRDUP_CLONES") / project)
            index.store.set_note(repo, "read", "whole")
        yield from index.export(repo)
