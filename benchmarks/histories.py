"""One repository of any size, made of real text."""

import random
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec

from benchmarks.corpora import WORK, clone_pulls, text_pulls
from indexer import Issue, PullRequest
from indexer.model import Kind

REPO = "bench/history"
REAL = 100_000
OPEN = 5000


def history_file(size: int, kind: Kind = "pull") -> Path:
    """The shared items, then for pull requests the clones' commit text, and then the same text recombined.

    Issues are numbered from twice their count, so that they can join twice as many pull requests.
    """
    file = WORK / f"{'history' if kind == 'pull' else 'issues'}-{size}.jsonl"
    if not file.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        still_open = set(random.Random(0).sample(range(1, size + 1), min(OPEN, size // 10)))
        with file.with_suffix(".part").open("wb") as lines:
            for number, item in enumerate(islice(_texts(kind), size), 1):
                record = (PullRequest if kind == "pull" else Issue)(
                    number=number if kind == "pull" else 2 * size + number,
                    title=item.title,
                    body=item.body or "",
                    author=item.author,
                    state="open" if number in still_open else "closed",
                    created_at=item.created_at,
                )
                lines.write(msgspec.json.encode(record) + b"\n")
        file.with_suffix(".part").rename(file)
    return file


def _texts(kind: Kind) -> Iterator[PullRequest | Issue]:
    shared = map(text_pulls, ("bitcoin", "ruff", "symfony", "bips", "ripgrep"))
    clones = map(clone_pulls, ("rails", "terraform", "angular.js"))
    issues = (text_pulls(f"{project}.issues") for project in ("bitcoin", "ruff", "ty", "clap", "ripgrep"))
    real = []
    for item in islice(chain.from_iterable(chain(shared, clones) if kind == "pull" else issues), REAL):
        real.append(msgspec.structs.replace(item, diff=None) if kind == "pull" else item)
        yield item
    rng = random.Random(0)
    while True:
        a, b, c, d = rng.choices(real, k=4)
        title = " ".join(_splice(a.title.split(), b.title.split()))
        body = " ".join(_splice((c.body or "").split(" "), (d.body or "").split(" ")))
        yield msgspec.structs.replace(a, title=title, body=body)


def _splice(first: list[str], second: list[str]) -> list[str]:
    return first[: len(first) // 2] + second[len(second) // 2 :]
