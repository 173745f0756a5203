"""A repository's Counts, saved in the index as pages and fetched as queries need them."""

import os
from base64 import b64decode
from threading import Lock

import numpy as np

from indexer.analysis.bags import Ints
from indexer.stores.elastic.counts import Counts
from indexer.stores.elastic.documents import Documents, Json, unless_changed
from indexer.stores.elastic.failures import ConflictError

PAGE_KEYS = 1024
_ENTRY = np.dtype([("key", "<i8"), ("value", "<i4")])
_NO_TABLE = {"token": "", "first_keys": "", "length": 0, "size": 0, "checksum": 0, "clock": 0}


class OutdatedError(Exception):
    """A derived document is gone, most likely because a writer has saved a newer table."""


def read_head(documents: Documents) -> Json | None:
    """The document that names the current table."""
    return documents.get(["table"])[0]


def token_of(head: Json | None) -> str:
    return str(head["_source"]["table"]["token"]) if head else ""


class Table:
    """Never changes once saved. With `blank`, it stands in for a saved one that cannot be used."""

    def __init__(self, documents: Documents, head: Json | None, *, blank: bool = False) -> None:
        about: Json = head["_source"]["table"] if head and not blank else _NO_TABLE
        self.head, self.token = head, token_of(head)
        self.size: int = about["size"]
        self.checksum: int = about["checksum"]
        self.clock: int = about["clock"]
        self._documents = documents
        self._first_keys = np.frombuffer(b64decode(about["first_keys"]), "<i8")
        # Until a page arrives its first key fills it, which keeps the whole array in order.
        keys = self._first_keys.repeat(PAGE_KEYS)[: about["length"]]
        self._counts = Counts(keys, np.zeros(len(keys), np.int32), self.size, self.checksum)
        self._absent = np.ones(len(self._first_keys), bool)
        self._fetches = 0
        self._fetching = Lock()

    def get(self, keys: Ints) -> Ints:
        if self._absent.any():
            self._fetch(np.unique(self._first_keys.searchsorted(keys, "right").clip(1) - 1))
        return self._counts.get(keys)

    def whole(self) -> Counts:
        self._fetch(np.arange(len(self._absent)))
        return self._counts

    def _fetch(self, pages: Ints) -> None:
        if not self._absent[pages].any():
            return
        with self._fetching:
            self._fetches += 1
            if self._fetches > 4:  # this process runs many queries, so read ahead
                pages = np.union1d(pages, self._absent.nonzero()[0][:2000])
            wanted = pages[self._absent[pages]].tolist()
            found = self._documents.get([f"page/{self.token}/{page}" for page in wanted])
            for page, document in zip(wanted, found, strict=True):
                if document is None:
                    raise OutdatedError
                entries = np.frombuffer(b64decode(document["_source"]["blob"]), _ENTRY)
                span = slice(page * PAGE_KEYS, (page + 1) * PAGE_KEYS)
                self._counts.keys[span], self._counts.values[span] = entries["key"], entries["value"]
                self._absent[page] = False


def save(documents: Documents, counts: Counts, clock: int, replacing: Table) -> None:
    """Write the pages, and then name them in the head, unless another writer has saved first."""
    token = os.urandom(8).hex()
    entries = np.empty(len(counts.keys), _ENTRY)
    entries["key"], entries["value"] = counts.keys, counts.values
    starts = {f"page/{token}/{at // PAGE_KEYS}": at for at in range(0, len(entries), PAGE_KEYS)}
    documents.write(
        documents.put(name, "page", {"blob": entries[at : at + PAGE_KEYS].tobytes()})
        for name, at in starts.items()
    )
    about = {
        "token": token,
        "first_keys": entries["key"][::PAGE_KEYS].tobytes(),
        "length": len(entries),
        "size": counts.size,
        "checksum": counts.checksum,
        "clock": clock,
    }
    try:
        documents.write([documents.put("table", "table", {"table": about}) | unless_changed(replacing.head)])
    except ConflictError:
        # A request that was sent again, after its node died, conflicts with itself.
        if token_of(read_head(documents)) != token:
            documents.delete(map(documents.id, starts))
            raise
