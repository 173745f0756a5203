"""Stems words with nltk, and saves the stems in the user's cache.

Importing nltk takes longer than a whole `prdup find`, so a process imports it only for a word that no
earlier one saved. A table that is missing, damaged or read-only costs that time and changes no stem.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path
from xxhash import xxh32_intdigest

_MAX_UNSAVED = 200_000  # words
_SET_UP = """
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = MEMORY;
    PRAGMA max_page_count = 25000;  -- 100 MB
    CREATE TABLE IF NOT EXISTS stems (word TEXT PRIMARY KEY, stem TEXT, checksum INT) WITHOUT ROWID;
"""

_unsaved: dict[str, str] = {}


def stem(word: str) -> str:
    """Return the Porter stem of a word in lower case."""
    if not _stemmer.cache_info().currsize:  # once it is loaded, nltk is about as quick as the table
        with suppress(sqlite3.Error, UnicodeError):
            for saved, checksum in _table().execute(
                "SELECT stem, checksum FROM stems WHERE word = ?", [word]
            ):
                if checksum == _checksum(word, saved):
                    return str(saved)
    found = _stemmer()(word)
    if len(_unsaved) < _MAX_UNSAVED:
        _unsaved[word] = found
        if found not in _unsaved:  # the ranking analyses the terms of a title again
            _unsaved[found] = _stemmer()(found)
    return found


def save_stems() -> None:
    """Add the stems that nltk has given since the last call to the table."""
    global _unsaved
    stems, _unsaved = _unsaved.copy(), {}
    if not stems:
        return
    rows = [(word, found, _checksum(word, found)) for word, found in sorted(stems.items())]
    with suppress(OSError):
        _path().parent.mkdir(parents=True, exist_ok=True)
        _path().touch(0o600)  # the words may come from private repositories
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
    return sqlite3.connect(f"{_path().as_uri()}?mode=ro", uri=True, timeout=0.1, check_same_thread=False)


def _path() -> Path:
    return user_cache_path("prdup", appauthor=False).absolute() / "stems.sqlite3"


def _checksum(word: str, found: str) -> int:
    return xxh32_intdigest(f"{word} {found}".encode())
