"""Keeps metadata in an index of its own, which no rebuild of the pull requests touches."""

import os
from collections.abc import Collection, Mapping
from hashlib import sha256

import msgspec
from xxhash import xxh32_intdigest

from indexer.metadata import CATALOG, entry_name, entry_text
from indexer.model import Mark
from indexer.stores import migration
from indexer.stores.elastic.indices import PullIndex
from indexer.stores.elastic.shard import bulk, pages, raise_first, search, write_guard
from indexer.stores.elastic.transport import Json, refusal

_MARK = entry_name(Mark, "")


class ClusterEntries:
    """These entries are the documents of the index of metadata, one for each."""

    def __init__(self, index: PullIndex, alias: str | None = None) -> None:
        self._client, self._alias = index.client, alias or index.metadata_alias

    def get(self, scope: str, name: str) -> str | None:
        document = self._document(scope, name)
        return str(document["_source"]["value"]) if document else None

    def starting_with(self, scope: str, prefix: str) -> dict[str, str]:
        conditions = [{"term": {"repo": scope}}, *([{"prefix": {"name": prefix}}] if prefix else [])]
        found = pages(self._client, self._alias, {"query": {"bool": {"filter": conditions}}}, "name")
        return {hit["_source"]["name"]: hit["_source"]["value"] for page in found for hit in page}

    def write(self, scope: str, texts: Mapping[str, str | None]) -> None:
        actions = (_action(scope, name, text) for name, text in texts.items())
        raise_first(self._alias, bulk(self._client, self._alias, actions, refresh=True))

    def swap(self, scope: str, name: str, expected: str | None, text: str | None) -> bool:
        held = self._document(scope, name)
        if (held["_source"]["value"] if held else None) != expected:
            return False
        if expected == text:
            return True
        action = _action(scope, name, text) | write_guard(held)
        writer = os.urandom(8).hex()
        action.get("_source", {})["writer"] = writer
        failures = bulk(self._client, self._alias, [action], refresh=True)
        raise_first(self._alias, [item for item in failures if item["status"] != 409])
        # A request that was sent again, after its reply was lost, conflicts with itself.
        now = self._document(scope, name) if failures else None
        return not failures or bool(now and now["_source"].get("writer") == writer)

    def _document(self, scope: str, name: str) -> Json | None:
        [document] = self._client.mget(index=self._alias, ids=[_identity(scope, name)])["docs"]
        if "error" in document:
            raise refusal(self._alias, 503, document["error"])
        return document if document["found"] else None


class ConvertedNotes:
    """Reads the notes of a cluster in format 1 as the metadata that a writer will make of them."""

    def __init__(self, index: PullIndex) -> None:
        self._index = index
        self._latest: tuple[object, dict[str, dict[str, str]]] = None, {}

    def get(self, scope: str, name: str) -> str | None:
        return self.current()[1].get(scope, {}).get(name)

    def starting_with(self, scope: str, prefix: str) -> dict[str, str]:
        texts = self.current()[1].get(scope, {})
        return {name: text for name, text in texts.items() if name.startswith(prefix)}

    def current(self) -> tuple[object, dict[str, dict[str, str]]]:
        """Return a revision and the entries by scope. They are converted again when an old prdup writes."""
        index, body = self._index, {"size": 0, "aggs": {"writes": {"stats": {"field": "_seq_no"}}}}
        names = list(index.repositories())
        revision = names, search(index.client, index.metadata_alias, body)["aggregations"]
        if revision != self._latest[0]:
            found = pages(index.client, index.metadata_alias, {}, ["repo", "name"])
            sources = (hit["_source"] for page in found for hit in page)
            self._latest = (
                revision,
                migration.convert(
                    ((note["repo"], note["name"], note["value"]) for note in sources),
                    names,
                    lambda name: index.shard(name).records(diffs=False, only_open=False),
                ),
            )
        return self._latest


def revision_of(marks: Collection[Mark]) -> tuple[int, int]:
    """Return the count and checksum that the engine reports while these are a collection's marks."""
    return len(marks), sum(_digest(entry_text(mark)) for mark in marks)


def _digest(text: str) -> int:
    return xxh32_intdigest(text.encode())


def _identity(scope: str, name: str) -> str:
    return sha256(msgspec.json.encode([scope, name])).hexdigest()


def _action(scope: str, name: str, text: str | None) -> Json:
    if text is None:
        return {"_op_type": "delete", "_id": _identity(scope, name)}
    source: Json = {"repo": scope, "name": name, "value": text}
    # Each query sums these along with its statistics, and so learns of a change with no request of its own.
    if scope == CATALOG or name.startswith(_MARK):
        source["catalog_digest" if scope == CATALOG else "mark_digest"] = _digest(text)
    return {"_id": _identity(scope, name), "_source": source}
