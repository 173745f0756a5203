"""Reads and writes the documents of one repository, which all live on one shard."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from elasticsearch import Elasticsearch, helpers

from indexer.metadata import CATALOG
from indexer.model import MAX_NUMBER, Record
from indexer.stores.elastic.documents import WHOLE_BAG, read_record
from indexer.stores.elastic.transport import Json, refusal, until_deadline

PAGE = 1000
ROW = (*WHOLE_BAG, "generation")
IS_PULL = {"term": {"kind": "pull"}}
_REPLY_PARTS = "timed_out,_shards.failed,_shards.failures,hits.hits,aggregations"


def search(client: Elasticsearch, index: str, body: Json, routing: str | None = None) -> Json:
    """Return the whole answer to a search, and raise an error rather than return part of it."""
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
    client: Elasticsearch, index: str, body: Json, order: str | list[str], routing: str | None = None
) -> Iterator[list[Json]]:
    """Yield every hit, by a field that no two share. Unlike a scroll, this outlives any one node."""
    body = {"size": PAGE, "sort": order, **body}
    while page := hits(search(client, index, body, routing)):
        yield page
        if len(page) < body["size"]:
            break
        body["search_after"] = page[-1]["sort"]


def doc_values(fields: Sequence[str]) -> Json:
    """Return the part of a search that fetches these fields, and leaves the slower stored ones unread."""
    return {"stored_fields": "_none_", "docvalue_fields": fields}


def bulk(client: Elasticsearch, index: str, actions: Iterable[Json], **options: Any) -> list[Json]:
    """Return the items that met a conflict or were invalid. Those that must wait are sent again."""
    pending, failed = list(actions), list[Json]()
    options |= {"index": index, "require_alias": True, "timeout": "45s"}  # room for a slow failover
    options |= {"max_chunk_bytes": 8 << 20, "filter_path": "items.*._id,items.*.status,items.*.error"}

    def send() -> list[Json]:
        results = helpers.streaming_bulk(client, pending, raise_on_error=False, yield_ok=False, **options)
        errors = [item for _, result in results for item in result.values() if "error" in item]
        failed.extend(item for item in errors if item["status"] in (400, 409))
        waiting = {item["_id"]: item for item in errors if item["status"] not in (400, 409)}
        pending[:] = [action for action in pending if action["_id"] in waiting]
        raise_first(index, list(waiting.values()))
        return failed

    return until_deadline(send)


def write_guard(document: Json | None) -> Json:
    """Return the part of an action that fails it if another writer has come since `document` was read."""
    if document is None:
        return {"_op_type": "create"}
    return {"if_seq_no": document["_seq_no"], "if_primary_term": document["_primary_term"]}


def raise_first(index: str, failures: Sequence[Json]) -> None:
    if failures:
        raise refusal(index, failures[0]["status"], failures[0]["error"])


class Stats(NamedTuple):
    """The engine reports these for a repository in one request, which it caches until the next write."""

    indexed_at: float | None  # None for an unknown repository
    generation: int  # of the latest snapshot
    size: int
    checksum: int  # the sum of the documents' digests
    marks: tuple[int, int]  # changes when they do
    catalog: tuple[int, int]  # likewise


@dataclass(frozen=True)
class Shard:
    """A shard holds one repository. `index` is an alias, so no write can recreate a deleted index."""

    client: Elasticsearch
    index: str
    metadata_index: str
    repo: str

    def where(self, *conditions: Json, **more: Any) -> Json:
        return {"bool": {"filter": [{"term": {"repo": self.repo}}, *conditions], **more}}

    def search(self, body: Json) -> Json:
        return search(self.client, self.index, body, self.repo)

    def aggregate(self, aggregations: Json) -> Json:
        return dict(self.search({"size": 0, "query": self.where(), "aggs": aggregations})["aggregations"])

    def stats(self) -> Stats:
        fields = ("indexed_at", "latest_generation", "digest", "mark_digest", "catalog_digest")
        body = {"size": 0, "query": {"terms": {"repo": [self.repo, CATALOG]}}}
        body["aggs"] = {field: {"stats": {"field": field}} for field in fields}
        found = search(self.client, f"{self.index},{self.metadata_index}", body, self.repo)["aggregations"]
        return Stats(
            indexed_at=found["indexed_at"]["max"],
            generation=int(found["latest_generation"]["max"] or 0),
            size=found["digest"]["count"],
            checksum=int(found["digest"]["sum"]),
            marks=(found["mark_digest"]["count"], int(found["mark_digest"]["sum"])),
            catalog=(found["catalog_digest"]["count"], int(found["catalog_digest"]["sum"])),
        )

    def scan(self, body: Json, order: str) -> Iterator[Json]:
        return (hit for page in pages(self.client, self.index, body, order, self.repo) for hit in page)

    def pull_pages(self, *conditions: Json, **body: Any) -> Iterator[list[Json]]:
        """Yield hits for pull requests, by ascending number."""
        body["query"] = self.where(IS_PULL, *conditions)
        return pages(self.client, self.index, body, "number", self.repo)

    def records(self, *, diffs: bool, only_open: bool) -> Iterator[Record]:
        conditions = [{"term": {"open": True}}] if only_open else []
        for page in self.pull_pages(*conditions, _source=_parts(diffs), size=200 if diffs else PAGE):
            yield from (read_record(hit["_source"]) for hit in page)

    def pulls(self, numbers: Sequence[int], *, diffs: bool) -> Iterator[Record]:
        """Yield those of the records that exist, as searches see them."""
        for some in _in_pages(numbers):
            for found in self.get(some, realtime=False, source_includes=_parts(diffs)):
                if found and "record" in found.get("_source", ()):  # older indices hold tombstones
                    yield read_record(found["_source"])

    def rows(self, numbers: Sequence[int]) -> list[Json]:
        """Return hits that carry the term counts of those of the pull requests that exist."""
        queries = [self.where(IS_PULL, {"terms": {"number": some}}) for some in _in_pages(numbers)]
        replies = [self.search({"query": query, "size": PAGE, **doc_values(ROW)}) for query in queries]
        return [hit for reply in replies for hit in hits(reply)]

    def versions(self) -> dict[int, int]:
        """Map each pull request to the sequence number of its last write."""
        found = self.pull_pages(_source=False, seq_no_primary_term=True, size=10 * PAGE)
        return {hit["sort"][0]: hit["_seq_no"] for page in found for hit in page}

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

    def action(self, name: object, kind: str, source: Json) -> Json:
        return {"_id": self.id(name), "_source": {"repo": self.repo, "kind": kind, **source}}

    def bulk(self, actions: Iterable[Json], *, refresh: bool = False) -> list[Json]:
        return bulk(self.client, self.index, actions, routing=self.repo, refresh=refresh)

    def write(self, actions: Iterable[Json], *, refresh: bool = False) -> None:
        raise_first(self.index, self.bulk(actions, refresh=refresh))

    def delete(self, names: Iterable[object]) -> None:
        self.write(({"_op_type": "delete", "_id": self.id(name)} for name in names), refresh=True)

    def delete_where(self, *conditions: Json) -> None:
        """Delete what searches can see."""
        body = {"query": self.where(*conditions), "_source": False, "size": 10 * PAGE}
        while found := hits(self.search(body)):
            self.delete(hit["_id"].removeprefix(self.id("")) for hit in found)

    def clear(self) -> None:
        """Delete the repository's documents. It stays listed until the end, so a cut run can be repeated."""
        self.client.indices.refresh(index=self.index)
        self.delete_where({"bool": {"must_not": {"term": {"kind": "repo"}}}})
        self.delete(["repo"])


def _parts(diffs: bool) -> list[str]:
    return ["record", "diff"] if diffs else ["record"]


def _in_pages(numbers: Sequence[int]) -> list[list[int]]:
    valid = sorted({int(number) for number in numbers if 0 < number <= MAX_NUMBER})
    return [valid[start : start + PAGE] for start in range(0, len(valid), PAGE)]
