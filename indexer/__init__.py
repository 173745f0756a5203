"""Find duplicate pull requests."""

from typing import TYPE_CHECKING

from indexer.errors import PrdupError
from indexer.model import Match, PullRequest, Verdict

if TYPE_CHECKING:
    from indexer.index import Index

__all__ = ["Index", "Match", "PrdupError", "PullRequest", "Verdict"]


def __getattr__(name: str) -> object:
    # Help and shell completion should not wait for NumPy.
    if name == "Index":
        from indexer.index import Index

        return Index
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
