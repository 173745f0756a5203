"""Keeps notes in an index of their own, which no rebuild touches."""

from collections.abc import Mapping
from hashlib import sha256

import msgspec
from elasticsearch import Elasticsearch
from xxhash import xxh32_intdigest

from indexer.stores.elastic.shard import bulk, pages, raise_first
from indexer.stores.elastic.transport import Json
from indexer.stores.marks import MARK_PREFIX, read_marks
from indexer.stores.protocol import Marks


class Notes:
    def __init__(self, client: Elasticsearch, index: str) -> None:
        self.client, self.index = client, index
        self._marks: dict[str, tuple[tuple[int, int], Marks]] = {}

    def marks(self, repo: str, revision: tuple[int, int]) -> Marks:
        """`revision` is their count and the sum of their digests, as the engine reports them."""
        known, marks = self._marks.get(repo, ((0, 0), {}))
        if known != revision:
            notes = self.read(repo, MARK_PREFIX)
            marks = read_marks(notes)
            self._marks[repo] = (len(notes), sum(_digest(*note) for note in notes.items())), marks
        return marks

    def read(self, scope: str, prefix: str) -> dict[str, str]:
        conditions = [{"term": {"repo": scope}}, *([{"prefix": {"name": prefix}}] if prefix else [])]
        found = pages(self.client, self.index, {"query": {"bool": {"filter": conditions}}}, "name")
        return {hit["_source"]["name"]: hit["_source"]["value"] for page in found for hit in page}

    def write(self, scope: str, values: Mapping[str, str | None]) -> None:
        """None deletes a note."""
        actions = (_action(scope, name, value) for name, value in values.items())
        raise_first(self.index, bulk(self.client, self.index, actions, refresh=True))


def _digest(name: str, value: str) -> int:
    return xxh32_intdigest(f"{name} {value}".encode())


def _action(scope: str, name: str, value: str | None) -> Json:
    identity = sha256(msgspec.json.encode([scope, name])).hexdigest()
    if value is None:
        return {"_op_type": "delete", "_id": identity}
    source: Json = {"repo": scope, "name": name, "value": value}
    if name.startswith(MARK_PREFIX):
        source["mark_digest"] = _digest(name, value)
    return {"_id": identity, "_source": source}
