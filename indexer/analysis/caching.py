"""Caches functions of a word or a path. Strangers write those, so a count of entries bounds no memory."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

T = TypeVar("T")

_SHORT = 64  # characters that an entry may have for free
_MAX_EXCESS = 8_000_000


def text_cache(entries: int) -> Callable[[Callable[[str], T]], Callable[[str], T]]:
    """Act as `lru_cache`, but start again once long texts have taken their share. A hit costs no more."""

    def decorate(function: Callable[[str], T]) -> Callable[[str], T]:
        excess = 0

        @lru_cache(entries)
        @wraps(function)
        def cached(text: str) -> T:
            nonlocal excess
            if len(text) > _SHORT and (excess := excess + len(text) - _SHORT) > _MAX_EXCESS:
                excess = 0
                cached.cache_clear()
            return function(text)

        return cached

    return decorate
