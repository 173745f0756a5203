"""The real histories and known duplicates that the benchmarks read.

PRDUP_CORPORA names a folder of NAME.jsonl.gz and NAME.pairs.csv. PRDUP_CLONES names a folder of git
directories, each called NAME, that hold refs/pull/*. What is made from them is kept in .tools/bench.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from indexer import Index, PullRequest
from indexer.metadata import SyncState
from indexer.model import Record
from indexer.refs import parse_repo
from indexer.sources.files import read_pairs, read_pulls
from indexer.stores.combining import combine
from indexer.stores.protocol import History

WORK = Path(__file__).parents[1] / ".tools" / "bench"
MISS = 10**6  # the rank of an original that was not found
INDEX = Index(WORK / "accuracy")

# What each kind of record lacks.
_FROM_GIT = ("diff", "commit", "commit_fingerprints", "generated_files")
_LEFT_OUT = {
    "diffs": (),
    "files": _FROM_GIT,
    "text": (*_FROM_GIT, "files"),
    "undated": (*_FROM_GIT, "state", "created_at", "updated_at", "closed_at", "merged_at", "base", "head"),
}


class Corpus(NamedTuple):
    project: str
    text: bool
    clone: bool
    beyond_text: bool = False  # whether it also holds the clone's pull requests that have no real text

    @property
    def source(self) -> str:
        if self.beyond_text:
            return "all"
        return "both" if self.text and self.clone else "text" if self.text else "clone"

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of record that it can give, the richest first."""
        return ("diffs", "files", "text") if self.clone else ("files", "text")[self.project == "bitcoin" :]

    def pairs(self) -> list[tuple[int, int]]:
        path = folder("PRDUP_CORPORA") / f"{self.project}.pairs.csv"
        return read_pairs(path) if path.exists() else []

    def pulls(self) -> list[PullRequest]:
        commits = {pull.number: pull for pull in clone_pulls(self.project)} if self.clone else {}
        pulls = dict(commits) if self.beyond_text or not self.text else {}
        for pull in text_pulls(self.project) if self.text else ():
            old, new = (Record(**asdict(one)) for one in (pull, commits.get(pull.number, pull)))
            pulls[pull.number] = combine(old, new).as_item()
        return sorted(pulls.values(), key=lambda pull: pull.number)

    def history(self, kind: str = "") -> History:
        """Return it indexed with one kind of record, by default the richest."""
        return _history(self, kind or self.kinds[0])


SETS = {
    "four clones": [Corpus(name, False, True) for name in ("rails", "angular.js", "terraform", "symfony")],
    "symfony, text and files": [Corpus("symfony", True, False)],
    "ruff, bips and ripgrep, with diffs": [Corpus(name, True, True) for name in ("ruff", "bips", "ripgrep")],
    "bitcoin, text only": [Corpus("bitcoin", True, False)],
}
# These have labels, but no duplicates that their maintainers named.
_OTHER_KINDS = [Corpus(name, False, True) for name in ("python-sdk", "click", "scoop", "gitignore", "tldr")]
CORPORA = [*(corpus for corpora in SETS.values() for corpus in corpora), *_OTHER_KINDS]
# The history that each project's labels were drawn from.
LABELLED = {
    corpus.project: corpus._replace(beyond_text=corpus.text and corpus.clone)
    for corpus in CORPORA
    if corpus != Corpus("symfony", True, False)
}


def thinned(pull: PullRequest, kind: str) -> PullRequest:
    """Return the record as one kind. A "mixed" history holds all three."""
    kind = ("text", "files", "diffs", "diffs")[pull.number % 4] if kind == "mixed" else kind
    return replace(pull, **dict.fromkeys(_LEFT_OUT[kind]))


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
        found = index.catalog.find(parse_repo(repo))
        if not (found and index.metadata(found).get(SyncState)):
            index_clone(index, repo, folder("PRDUP_CLONES") / project)
            index.metadata(index.catalog.resolve(repo)).put(SyncState())  # it has been read whole
        yield from index.export(repo)


@cache
def _history(corpus: Corpus, kind: str) -> History:
    return _indexed(
        f"{corpus.source}-{kind}/{corpus.project}", lambda: (thinned(p, kind) for p in corpus.pulls())
    )


def _indexed(repo: str, pulls: Callable[[], Iterable[PullRequest]]) -> History:
    if not INDEX.catalog.find(parse_repo(repo)):
        INDEX.add(repo, pulls())
    return INDEX.history(repo)
