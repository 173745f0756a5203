"""Refits the shipped model: python -m benchmarks.fit [--held-out]

With --held-out it also fits a model for each project from the other projects, for the measurements.
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import msgspec

from benchmarks.corpora import CORPORA, LABELLED, WORK
from benchmarks.examples import Example, copied_examples, labelled_examples, made_up_examples, resent_examples
from benchmarks.learning import fit_likeness, fit_model, searches
from indexer.ranking.trees import FILE, Model, Table


@cache
def held_out(project: str) -> Model:
    """Return the model that was fitted without one project."""
    if not _path(project).exists():
        raise SystemExit("Run `python -m benchmarks.fit --held-out` first.")
    return msgspec.json.decode(_path(project).read_bytes(), type=Model)


def main(left_out: list[str]) -> None:
    """The trees learn from each project's likeness as weights fitted on the others give it."""
    known = [search for corpus in CORPORA for search in searches(corpus)]
    weights = {name: fit_likeness([one for one in known if one.project != name]) for name in ("", *LABELLED)}
    for corpus in LABELLED.values():  # so that no two workers index one history
        list(map(corpus.history, (*corpus.kinds, "undated")))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        examples = [example for some in pool.map(_examples, weights, weights.values()) for example in some]

    def write(project: str) -> None:
        model = fit_model(weights[project], [e for e in examples if not project or e.project != project])
        _path(project).parent.mkdir(exist_ok=True)
        _path(project).write_bytes(msgspec.json.encode(model) + b"\n")
        print(f"Wrote {_path(project)}", flush=True)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(write, left_out))


def _examples(project: str, weights: Table) -> list[Example]:
    if not project:
        return list(made_up_examples(weights))
    return [
        one
        for some in (labelled_examples, copied_examples, resent_examples)
        for one in some(project, weights)
    ]


def _path(project: str) -> Path:
    return WORK / "held-out" / f"{project}.json" if project else FILE


if __name__ == "__main__":
    main(["", *LABELLED] if sys.argv[1:] == ["--held-out"] else [""])
