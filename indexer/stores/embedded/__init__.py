"""The store that needs no server: records in SQLite, and postings in memory-mapped files beside it."""

from indexer.stores.embedded.store import EmbeddedStore

__all__ = ["EmbeddedStore"]
