"""Runs the analyzer of `mappings/analyzer.json` in Python. The search server makes the same terms."""

import re

from indexer.analysis.caching import text_cache
from indexer.analysis.definition import BIGRAM_PATTERN, STOP_WORDS, TOKEN_PATTERN, UNSTEMMED_PATTERN
from indexer.analysis.stems import stem

_TOKEN = re.compile(TOKEN_PATTERN.replace(r"\p{L}\p{N}_", r"\w"))
_UNSTEMMED = re.compile(UNSTEMMED_PATTERN)
# Porter's rules change no word that ends otherwise, and trying them all is slow.
_SUFFIX_ENDS = (*"seyi", "ed", "ing", "al", "ul", "ll", "er", "or", "ic", "nt", "ion", "ism", "ou")
# Nor do they tell one start of two syllables from another, so all snake_case names with one end are one word.
_SYLLABLES, _STAND_IN = re.compile(r"[aeiou][^aeiouy].*?[aeiou][^aeiouy]"), "abab"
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


@text_cache(200_000)
def token_terms(token: str) -> tuple[str, ...]:
    """Return the one term of a token, or none for a stop word."""
    word = token.lower()
    if word != token:
        return token_terms(word)
    if word in STOP_WORDS:
        return ()
    if not word.endswith(_SUFFIX_ENDS) or _UNSTEMMED.match(word):
        return (word,)
    start, _, end = word.rpartition("_")
    if start not in ("", _STAND_IN) and not start.endswith("_") and _SYLLABLES.search(start):
        return (start + token_terms(f"{_STAND_IN}_{end}")[0].removeprefix(_STAND_IN),)
    return (stem(word),)
