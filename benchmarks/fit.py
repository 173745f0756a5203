"""Refits the shipped weights on every labelled pair: python -m benchmarks.fit"""

import re

import msgspec

from benchmarks.corpora import CORPORA
from benchmarks.examples import examples
from benchmarks.learning import fit
from indexer.ranking.weights import FILE, Weights


def save(weights: Weights) -> None:
    text = msgspec.json.format(msgspec.json.encode(weights)).decode()
    FILE.write_text(re.sub(r"\[[^\]]*\]", lambda row: f"[{' '.join(row[0][1:-1].split())}]", text) + "\n")


if __name__ == "__main__":
    save(fit([example for corpus in CORPORA for example in examples(corpus)]))
    print(FILE.read_text())
