"""Reads pull requests, and work that is not one yet, from git."""

from indexer.sources.git.clone import Clone, branch_work, default_repo

__all__ = ["Clone", "branch_work", "default_repo"]
