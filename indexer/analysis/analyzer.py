"""Runs the analyzer of `mappings/analyzer.json` in Python. The search server makes the same terms."""

import re
from functools import lru_cache

from Stemmer import Stemmer  # type: ignore[import-not-found]

from indexer.analysis.definition import BIGRAM_PATTERN, STOP_WORDS, TOKEN_PATTERN, UNSTEMMED_PATTERN

_TOKEN = re.compile(TOKEN_PATTERN.replace(r"\p{L}\p{N}_", r"\w"))
_UNSTEMMED = re.compile(UNSTEMMED_PATTERN)
_DOUBLED = re.compile(r"([^aeioulszbdfgmnprt])\1(?:ed|ing)s?$")
_BLI_OR_LOGI = re.compile(r"(bl|log)(?:ies|[iy](?:ed|ing)?s?)$")
_VOWEL_Y = re.compile(r"[^aeiou]y")
# Java lowercases one letter at a time; Python treats these two by their context.
_AS_IN_JAVA = str.maketrans("İΣ", "iσ")


def analyze(text: str) -> list[str]:
    """Return the terms of a text, in order."""
    return [term for token in tokenize(text) for term in token_terms(token)]


def tokenize(text: str) -> list[str]:
    """Return the tokens of a text. None holds white space, so a text may be cut there first."""
    if not text.isascii():
        text = re.sub(BIGRAM_PATTERN, r" \1\2\3 ", text).translate(_AS_IN_JAVA)
    return _TOKEN.findall(text)


@lru_cache(maxsize=200_000)
def token_terms(token: str) -> tuple[str, ...]:
    """Return the one term of a token, or none for a stop word."""
    word = token.lower()
    if word in STOP_WORDS:
        return ()
    return (word if len(word) < 3 or _UNSTEMMED.match(word) else _stem(word),)


def _stem(word: str) -> str:
    """Stem as Lucene does. It follows Porter's own program, which has three more rules than Snowball's."""
    if (found := _DOUBLED.search(word)) and _has(r"[aeiou].*[^aeiou]$", word[: found.start() + 2]):
        word = word[: found.start() + 1]
    if (found := _BLI_OR_LOGI.search(word)) and _has(r"[aeiou][^aeiou]", word[: found.start()]):
        word = word[: found.start()] + ("ble" if found[1] == "bl" else "log")
    return str(Stemmer("porter", maxCacheSize=0).stemWord(word))  # threads may not share a stemmer


def _has(pattern: str, root: str) -> bool:
    """Search the start of a word for vowels and consonants. A y after a consonant is a vowel."""
    return bool(re.search(pattern, _VOWEL_Y.sub("ba", root)))
