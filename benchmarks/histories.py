"""One repository of any size, made of real text."""

import random
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec

from benchmarks.corpora import WORK, clone_pulls, text_pulls
from indexer import PullRequest

REPO = "bench/history"
REAL = 100_000
OPEN = 5000


def history_file(size: int) -> Path:
    """The shared pull requests, then the clones' commit text, and past 100,000 the same text recombined."""
    file = WORK / f"history-{size}.jsonl"
    if not file.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        still_open = set(random.Random(0).sample(range(1, size + 1), min(OPEN, size // 10)))
        with file.with_suffix(".part").open("wb") as lines:
            for number, pull in enumerate(islice(_texts(), size), 1):
                state = "open" if number in still_open else "closed"
                record = PullRequest(
                    number=number,
                    title=pull.title,
                    body=pull.body or "",
                    author=pull.author,
                    state=state,
                    created_at=pull.created_at,
                )
                lines.write(msgspec.json.encode(record) + b"\n")
        file.with_suffix(".part").rename(file)
    return file


def _texts() -> Iterator[PullRequest]:
    shared = map(text_pulls, ("bitcoin", "ruff", "symfony", "bips", "ripgrep"))
    clones = map(clone_pulls, ("rails", "terraform", "angular.js"))
    real = []
    for pull in islice(chain.from_iterable(chain(shared, clones)), REAL):
        real.append(msgspec.structs.replace(pull, diff=None))
        yield pull
    rng = random.Random(0)
    while True:
        a, b, c, d = rng.choices(real, k=4)
        title = " ".join(_splice(a.title.split(), b.title.split()))
        body = " ".join(_splice((c.body or "").split(" "), (d.body or "").split(" ")))
        yield msgspec.structs.replace(a, title=title, body=body)


def _splice(first: list[str], second: list[str]) -> list[str]:
    return first[: len(first) // 2] + second[len(second) // 2 :]
