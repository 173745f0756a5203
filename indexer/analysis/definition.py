"""Reads `mappings/`, the one definition of the analyzer and the index."""

import json
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it alongside.
_FOLDER = _PACKAGE / "mappings" if (_PACKAGE / "mappings").is_dir() else _PACKAGE.parent / "mappings"


def read_mapping(name: str) -> Any:
    return json.loads((_FOLDER / f"{name}.json").read_bytes())


ANALYZER = read_mapping("analyzer")

# These are in Java's syntax, as the search server reads them.
# Two parts change no term, and halve the server's work: the lookaheads in front, and "plain_word".
_ANY_TOKEN = "|".join(ANALYZER["tokens"].values()).replace("<W>", ANALYZER["word_characters"])
TOKEN_PATTERN: str = rf"(?![ \n\r])(?:{_ANY_TOKEN})"
BIGRAM_PATTERN: str = ANALYZER["bigram_pattern"].replace("<B>", ANALYZER["bigram_characters"])
UNSTEMMED_PATTERN: str = ANALYZER["unstemmed_pattern"]
STOP_WORDS: frozenset[str] = frozenset(ANALYZER["stop_words"])


def index_definitions() -> Any:
    """Return `index.json` with the analyzer filled into its blanks."""
    words = ANALYZER["word_characters"]
    blanks = {
        # Java tries the ranges of a class one by one, so ASCII is settled before any of them.
        "<TOKEN_PATTERN>": TOKEN_PATTERN.replace(words, rf"\w[[^\x00-\x7f]&&[{words}]]"),
        "<BIGRAM_PATTERN>": BIGRAM_PATTERN,
        "<UNSTEMMED_PATTERN>": UNSTEMMED_PATTERN,
        "<STOP_WORDS>": sorted(STOP_WORDS),
    }

    def fill(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: fill(value) for name, value in part.items()}
        return blanks.get(part, part) if isinstance(part, str) else part

    return fill(read_mapping("index"))
