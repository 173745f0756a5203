"""Stems words with nltk, and saves the stems in the user's cache.

Importing nltk takes longer than a whole `prdup find`, so a process imports it only for a word that no
earlier one saved. A table that is missing, damaged or read-only costs that time and changes no stem.
It holds no words, so that it outlives a removed repository harmlessly: "happy" is a hash and "....i".
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path
from xxhash import xxh3_64_intdigest, xxh32_intdigest

_MAX_UNSAVED = 20_000  # words
_SET_UP = """
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = MEMORY;
    PRAGMA max_page_count = 25000;  -- 100 MB
    CREATE TABLE IF NOT EXISTS stems (word INTEGER PRIMARY KEY, stem TEXT, checksum INT);
"""

_unsaved: dict[str, str] = {}


def stem(word: str) -> str:
    """Return the Porter stem of a word in lower case."""
    if not _stemmer.cache_info().currsize:  # once it is loaded, nltk is about as quick as the table
        with suppress(sqlite3.Error, UnicodeError):
            query = "SELECT CAST(stem AS TEXT), checksum FROM stems WHERE word = ? AND stem NOT NULL"
            for masked, checksum in _table().execute(query, [_key(word)]):
                found: str = word[: masked.count(".")] + masked.lstrip(".")
                if checksum == _checksum(word, found):
                    return found
    _unsaved[word] = found = _stemmer()(word)
    if len(_unsaved) >= _MAX_UNSAVED:
        save_stems()
    return found


def save_stems() -> None:
    """Add the stems that nltk has given since the last call to the table."""
    global _unsaved
    stems, _unsaved = _unsaved.copy(), {}
    if not stems:
        return
    rows = sorted((_key(word), _masked(word, found), _checksum(word, found)) for word, found in stems.items())
    with suppress(OSError):
        _path().parent.mkdir(parents=True, exist_ok=True)
        _path().touch(0o600)  # a hash still confirms a guess at a private word
        try:
            with closing(sqlite3.connect(_path(), timeout=1)) as table, table:
                table.executescript(_SET_UP).executemany("REPLACE INTO stems VALUES (?, ?, ?)", rows)
        except (sqlite3.Error, UnicodeError) as error:
            if getattr(error, "sqlite_errorcode", None) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY):
                _path().unlink()  # it is damaged or full, so the next call starts a new one


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem import PorterStemmer  # type: ignore[import-untyped]

    # This mode is the one that agrees with Lucene.
    porter: Callable[[str], str] = PorterStemmer(mode=PorterStemmer.MARTIN_EXTENSIONS).stem
    return porter


@cache
def _table() -> sqlite3.Connection:
    # Locking would take most of a lookup's time, and the checksums show what a write has torn.
    return sqlite3.connect(f"{_path().as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False)


def _path() -> Path:
    return user_cache_path("prdup", appauthor=False).absolute() / "stems.sqlite3"


def _key(word: str) -> int:
    return xxh3_64_intdigest(word.encode()) >> 1


def _masked(word: str, found: str) -> str:
    """Return a stem with a dot for each letter that it shares with the start of its word."""
    shared = len(found)
    while not word.startswith(found[:shared]):
        shared -= 1
    return "." * shared + found[shared:]


def _checksum(word: str, found: str) -> int:
    return xxh32_intdigest(f"{word} {found}".encode())
