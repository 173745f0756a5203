"""Pull requests, and work that is not one yet, read from git."""

from indexer.sources.git.branch import branch_work, default_repo
from indexer.sources.git.clone import Clone

__all__ = ["Clone", "branch_work", "default_repo"]
