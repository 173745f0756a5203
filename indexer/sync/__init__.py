"""Fills an index from forges and from clones, and keeps it current."""

from indexer.interface import Watcher
from indexer.sync.clones import index_clone
from indexer.sync.owners import OwnerSynced, sync_owner
from indexer.sync.syncing import CloneError, Synced, catch_up, sync

__all__ = ["CloneError", "OwnerSynced", "Synced", "Watcher", "catch_up", "index_clone", "sync", "sync_owner"]
