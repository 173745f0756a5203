"""Reads and writes the documents of one repository, which all live on one shard."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from elasticsearch import Elasticsearch, helpers

from indexer.stores.elastic.failures import refusal

Json = dict[str, Any]

PAGE = 1000
ITEM_RETRIES = 10  # after a 429; about a minute in all
_REPLY_PARTS = "timed_out,_shards.failed,_shards.failures,hits.hits,aggregations"


def search(client: Elasticsearch, index: str, body: Json, routing: str | None = None) -> Json:
    """A whole answer or none."""
    reply: Json = client.search(
        index=index,
        body={"track_total_hits": False} | body,
        routing=routing,
        preference=routing and _copy_for(routing),
        allow_partial_search_results=False,
        filter_path=_REPLY_PARTS,
    ).body
    if reply["timed_out"] or reply["_shards"]["failed"]:
        raise refusal(index, 503, reply["_shards"].get("failures", [{}])[0].get("reason"))
    return reply


def _copy_for(repo: str) -> str:
    """Staying with one copy of a shard keeps reads in order, and its caches warm."""
    return f"for-{repo}"


def hits(reply: Json) -> list[Json]:
    found: list[Json] = reply.get("hits", {}).get("hits", [])
    return found


def pages(
    client: Elasticsearch, index: str, body: Json, order: str, routing: str | None = None
) -> Iterator[list[Json]]:
    """Every hit, by a field that no two share. Unlike a scroll, this outlives the node that began it."""
    body = {"size": PAGE, "sort": order, **body}
    while page := hits(search(client, index, body, routing)):
        yield page
        if len(page) < body["size"]:
            break
        body["search_after"] = page[-1]["sort"]


def bulk(client: Elasticsearch, index: str, actions: Iterable[Json], **options: Any) -> list[Json]:
    """Returns the items that failed. Deleting what is not there is no failure."""
    results = helpers.streaming_bulk(
        client,
        actions,
        index=index,
        max_chunk_bytes=8 << 20,
        max_retries=ITEM_RETRIES,
        initial_backoff=0.1,
        max_backoff=15,
        raise_on_error=False,
        yield_ok=False,
        require_alias=True,
        timeout="45s",  # room for a slow failover
        filter_path="items.*._id,items.*.status,items.*.error",
        **options,
    )
    return [item for _, result in results for item in result.values() if "error" in item]


def raise_first(index: str, failures: Sequence[Json]) -> None:
    if failures:
        raise refusal(index, failures[0]["status"], failures[0]["error"])


@dataclass(frozen=True)
class Documents:
    """`index` is an alias: a write to a deleted index would create it afresh, and an alias forbids that."""

    client: Elasticsearch
    index: str
    repo: str

    def where(self, *conditions: Json, **more: Any) -> Json:
        return {"bool": {"filter": [{"term": {"repo": self.repo}}, *conditions], **more}}

    def search(self, body: Json) -> Json:
        return search(self.client, self.index, body, self.repo)

    def pull_pages(self, *conditions: Json, **body: Any) -> Iterator[list[Json]]:
        """Hits for pull requests, by ascending number."""
        query = self.where({"term": {"kind": "pull"}}, *conditions)
        return pages(self.client, self.index, {"query": query, **body}, "number", self.repo)

    def get(self, names: Sequence[object], **options: Any) -> list[Json | None]:
        found: list[Json | None] = []
        for start in range(0, len(names), PAGE):
            ids = [self.id(name) for name in names[start : start + PAGE]]
            reply = self.client.mget(
                index=self.index, ids=ids, routing=self.repo, preference=_copy_for(self.repo), **options
            )
            for document in reply["docs"]:
                if "error" in document:
                    raise refusal(self.index, 503, document["error"])
                found.append(document if document["found"] else None)
        return found

    def id(self, name: object) -> str:
        return f"{self.repo}/{name}"

    def put(self, name: object, kind: str, source: Json) -> Json:
        return {"_id": self.id(name), "_source": {"repo": self.repo, "kind": kind, **source}}

    def bulk(self, actions: Iterable[Json], *, refresh: bool = False) -> list[Json]:
        return bulk(self.client, self.index, actions, routing=self.repo, refresh=refresh)

    def write(self, actions: Iterable[Json], *, refresh: bool = False) -> None:
        raise_first(self.index, self.bulk(actions, refresh=refresh))

    def delete(self, ids: Iterable[str], *, refresh: bool = False) -> None:
        self.write(({"_op_type": "delete", "_id": one} for one in ids), refresh=refresh)

    def ids(self, *kinds: str) -> list[str]:
        """Of up to 100,000 documents."""
        body = {"query": self.where({"terms": {"kind": kinds}}), "_source": False, "size": 100_000}
        return [hit["_id"] for hit in hits(self.search(body))]

    def clear(self) -> None:
        """The repository stays listed until the end, so an interrupted run can be repeated."""
        while True:
            self.client.indices.refresh(index=self.index)
            if not (ids := self.ids("table", "page", "retired", "removed", "pull")):
                return self.delete([self.id("repo")], refresh=True)
            self.delete(ids)


def unless_changed(document: Json | None) -> Json:
    """The part of a bulk action that makes it fail if anyone has written since `document` was read."""
    if document is None:
        return {"_op_type": "create"}
    return {"if_seq_no": document["_seq_no"], "if_primary_term": document["_primary_term"]}
