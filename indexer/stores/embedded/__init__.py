"""This store needs no server. It keeps records in SQLite, and postings in memory-mapped files."""

from indexer.stores.embedded.store import EmbeddedStore

__all__ = ["EmbeddedStore"]
