"""The analyzer of `mappings/analyzer.json`, run in Python. The search server makes the same terms."""

import builtins
import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

from indexer.analysis.definition import BIGRAM_PATTERN, STOP_WORDS, TOKEN_PATTERN, UNSTEMMED_PATTERN

_TOKEN = re.compile(TOKEN_PATTERN.replace(r"\p{L}\p{N}_", r"\w"))
_UNSTEMMED = re.compile(UNSTEMMED_PATTERN)
# Porter's rules change no word that ends otherwise, and trying them all is slow.
_SUFFIX_ENDS = (*"seyi", "ed", "ing", "al", "ul", "ll", "er", "or", "ic", "nt", "ion", "ism", "ou")
# Java lowercases one letter at a time; Python treats these two by their context.
_AS_IN_JAVA = str.maketrans("İΣ", "iσ")


def analyze(text: str) -> list[str]:
    """The terms of a text, in order."""
    return [term for token in tokenize(text) for term in token_terms(token)]


def tokenize(text: str) -> list[str]:
    """No token holds white space, so a text may be cut there first."""
    if not text.isascii():
        text = re.sub(BIGRAM_PATTERN, r" \1\2\3 ", text).translate(_AS_IN_JAVA)
    return _TOKEN.findall(text)


@lru_cache(maxsize=200_000)
def token_terms(token: str) -> tuple[str, ...]:
    """One term, or none for a stop word."""
    word = token.lower()
    if word != token:
        return token_terms(word)
    if word in STOP_WORDS:
        return ()
    return (_stemmer()(word) if word.endswith(_SUFFIX_ENDS) and not _UNSTEMMED.match(word) else word,)


class _RestOfNltk:
    """The stemmer takes from the rest of nltk only an abstract base class, and helpers for its demo."""

    def __getattr__(self, name: str) -> type:
        return object


@cache
def _stemmer() -> Callable[[str], str]:
    """Runs nltk's `porter.py` alone, because `import nltk` takes longer than a whole `prdup find`."""

    def import_lightly(name: str, *rest: Any) -> object:
        return _RestOfNltk() if name.startswith("nltk") else __import__(name, *rest)

    nltk = find_spec("nltk")
    assert nltk and nltk.submodule_search_locations
    spec = PathFinder.find_spec("porter", [f"{folder}/stem" for folder in nltk.submodule_search_locations])
    assert spec and spec.loader
    porter = module_from_spec(spec)
    vars(porter)["__builtins__"] = vars(builtins) | {"__import__": import_lightly}
    spec.loader.exec_module(porter)
    # This mode is the one that agrees with Lucene.
    stem: Callable[[str], str] = porter.PorterStemmer(mode="MARTIN_EXTENSIONS").stem
    return stem
