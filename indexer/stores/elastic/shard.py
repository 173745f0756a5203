"""Reads and writes documents: those behind any alias, and those of one collection, which share a shard."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

from elasticsearch import Elasticsearch, helpers
from xxhash import xxh32_intdigest

from indexer.metadata import CATALOG
from indexer.model import MAX_NUMBER, Record
from indexer.stores.codec import readable
from indexer.stores.elastic.documents import ROW, read_record
from indexer.stores.elastic.transport import Json, refusal, until_deadline

PAGE = 1000
_SUMMED = ("indexed_at", "latest_generation", "checksum", "mark_digest", "catalog_digest")
_IS_PULL = {"term": {"kind": "pull"}}
HAS_TERMS = {"exists": {"field": "checksum"}}


@dataclass(frozen=True)
class Alias:
    """Requests go to an alias, so that no write can recreate an index that a rebuild has deleted."""

    client: Elasticsearch
    name: str
    repo: str = ""  # the routing, if there is any

    def search(self, body: Json) -> Json:
        """Return the whole answer to a search, and raise an error rather than return part of it."""
        reply: Json = self.client.search(
            body={"track_total_hits": False} | body,
            allow_partial_search_results=False,
            filter_path="timed_out,_shards.failed,_shards.failures,hits.hits,aggregations",
            **self._target(),
        ).body
        if reply["timed_out"] or reply["_shards"]["failed"]:
            raise refusal(self.name, 503, reply["_shards"].get("failures", [{}])[0].get("reason"))
        return reply

    def hits(self, body: Json) -> list[Json]:
        return list(self.search(body).get("hits", {}).get("hits", ()))

    def pages(self, body: Json, *order: str) -> Iterator[list[Json]]:
        """Yield every hit, by fields that no two share. Unlike a scroll, this outlives any one node."""
        body = {"size": PAGE, "sort": order, **body}
        while page := self.hits(body):
            yield page
            if len(page) < body["size"]:
                break
            body["search_after"] = page[-1]["sort"]

    def scan(self, body: Json, *order: str) -> Iterator[Json]:
        return chain.from_iterable(self.pages(body, *order))

    def get(self, ids: Sequence[str | Json], **options: Any) -> dict[str, Json]:
        """Return those of the documents that exist, by id."""
        wanted = [{"_id": one} if isinstance(one, str) else one for one in ids]
        documents = self.client.mget(docs=wanted, **self._target(), **options)["docs"] if ids else []
        self.check([document for document in documents if "error" in document])
        return {document["_id"]: document for document in documents if document["found"]}

    def bulk(self, actions: Iterable[Json], *, refresh: bool = False) -> list[Json]:
        """Return the items that met a conflict or were invalid. Those that must wait are sent again."""
        pending, failed, writer = list(actions), list[Json](), os.urandom(8).hex()
        for action in pending:
            action.get("_source", {})["writer"] = writer
        options: Json = {
            "index": self.name,
            "routing": self.repo or None,
            "refresh": refresh,
            "require_alias": True,
        }
        options |= {"max_chunk_bytes": 8 << 20, "filter_path": "items.*._id,items.*.status,items.*.error"}

        def send() -> None:
            # The timeout leaves room for a slow failover.
            results = helpers.streaming_bulk(
                self.client, pending, raise_on_error=False, timeout="45s", **options
            )
            errors = [item for _, result in results for item in result.values() if "error" in item]
            failed.extend(item for item in errors if item["status"] in (400, 409))
            waiting = {item["_id"]: item for item in errors if item["status"] not in (400, 409)}
            pending[:] = [action for action in pending if action["_id"] in waiting]
            self.check(list(waiting.values()))

        until_deadline(send)
        # A request that was sent again, after its reply was lost, conflicts with itself.
        rivals = self.get([item["_id"] for item in failed], source_includes="writer")
        ours = {name for name, document in rivals.items() if document["_source"].get("writer") == writer}
        return [item for item in failed if item["_id"] not in ours]

    def write(self, actions: Iterable[Json], *, refresh: bool = True) -> bool:
        """Carry out some actions, and say whether none met a conflict."""
        failed = self.bulk(actions, refresh=refresh)
        self.check([item for item in failed if item["status"] != 409])
        return not failed

    def check(self, failures: Sequence[Json]) -> None:
        if failures:
            raise refusal(self.name, failures[0].get("status", 503), failures[0]["error"])

    def _target(self) -> Json:
        """Staying with one copy of a shard keeps reads in order, and its caches warm."""
        return {"index": self.name} | (
            {"routing": self.repo, "preference": f"for-{self.repo}"} if self.repo else {}
        )


def write_guard(document: Json | None) -> Json:
    """Return the part of an action that fails it if another writer has come since `document` was read."""
    if document is None:
        return {"_op_type": "create"}
    return {"if_seq_no": document["_seq_no"], "if_primary_term": document["_primary_term"]}


class Stats(NamedTuple):
    """The engine reports these for a collection in one request, which it caches until the next write."""

    indexed_at: datetime  # the epoch for an unknown collection
    generation: int  # of the latest snapshot
    size: int
    analysed: int  # how many of them have their terms, which a first load and a `_reindex` leave out
    checksum: int  # the sum of their digests
    marks: tuple[int, int]  # changes when they do
    catalog: tuple[int, int]  # likewise

    @property
    def listed(self) -> bool:
        return bool(self.indexed_at.timestamp())

    @property
    def searchable(self) -> bool:
        return self.analysed == self.size


@dataclass(frozen=True, kw_only=True)
class Shard(Alias):
    """These are the documents of one collection."""

    metadata: str

    def where(self, *conditions: Json, **more: Any) -> Json:
        return {"bool": {"filter": [{"term": {"repo": self.repo}}, *conditions], **more}}

    def aggregate(self, aggregations: Json) -> Json:
        return dict(
            self.search({"size": 0, "query": self.where(_IS_PULL), "aggs": aggregations})["aggregations"]
        )

    def writes(self) -> Json:
        """Return a value that differs after any write of a record."""
        return self.aggregate({"writes": {"stats": {"field": "_seq_no"}}})

    def stats(self) -> Stats:
        sums = {field: {"stats": {"field": field}} for field in _SUMMED}
        records = {"size": {"value_count": {"field": "has_diff"}}}
        body = {"size": 0, "query": {"terms": {"repo": [self.repo, CATALOG]}}, "aggs": sums | records}
        found = replace(self, name=f"{self.name},{self.metadata}").search(body)["aggregations"]
        return Stats(
            indexed_at=datetime.fromtimestamp(found["indexed_at"]["max"] or 0, UTC),
            generation=int(found["latest_generation"]["max"] or 0),
            size=found["size"]["value"],
            analysed=found["checksum"]["count"],
            checksum=int(found["checksum"]["sum"]),
            marks=(found["mark_digest"]["count"], int(found["mark_digest"]["sum"])),
            catalog=(found["catalog_digest"]["count"], int(found["catalog_digest"]["sum"])),
        )

    def pull_pages(self, *conditions: Json, **body: Any) -> Iterator[list[Json]]:
        """Yield hits for records, by ascending number."""
        return self.pages({"query": self.where(_IS_PULL, *conditions), **body}, "number")

    def records(self, *, diffs: bool, only_open: bool = False) -> Iterator[Record]:
        conditions = [{"term": {"open": True}}] if only_open else []
        pages = self.pull_pages(*conditions, _source=_parts(diffs), size=200 if diffs else PAGE)
        return readable(read_record, chain.from_iterable(pages))

    def sources(self, numbers: Sequence[int], *, diffs: bool, also: Sequence[int] = ()) -> dict[int, Json]:
        """Return the documents of the records that exist, as searches see them. `also` come without diffs."""
        parts = dict.fromkeys(also, _parts(False)) | dict.fromkeys(numbers, _parts(diffs))
        wanted = [{"_id": self.id(number), "_source": fields} for number, fields in parts.items()]
        found = self.get(wanted, realtime=False)
        # Older indices hold tombstones, which have no record.
        return {n: one for n in parts if (one := found.get(self.id(n))) and one.get("_source")}

    def rows(self, numbers: Sequence[int]) -> list[Json]:
        """Return hits that carry the term counts of those of the records that exist."""
        valid = [int(number) for number in numbers if 0 < number <= MAX_NUMBER]
        batches = ({"terms": {"number": valid[start : start + PAGE]}} for start in range(0, len(valid), PAGE))
        return [hit for some in batches for page in self.pull_pages(some, HAS_TERMS, **ROW) for hit in page]

    def versions(self) -> dict[int, int]:
        """Map each record's number to a name for its last write, which no other index gives it."""
        found = self.pull_pages(stored_fields="_none_", seq_no_primary_term=True, size=10 * PAGE)
        index = xxh32_intdigest(self.name.encode()) << 31
        return {hit["sort"][0]: index ^ hit["_seq_no"] for page in found for hit in page}

    def id(self, name: object) -> str:
        return f"{self.repo}/{name}"

    def action(self, name: object, kind: str, source: Json) -> Json:
        return {"_id": self.id(name), "_source": {"repo": self.repo, "kind": kind, **source}}

    def delete(self, ids: Iterable[str], *, refresh: bool = True) -> None:
        self.write(({"_op_type": "delete", "_id": one} for one in ids), refresh=refresh)

    def delete_where(self, *conditions: Json) -> None:
        """Delete what searches can see."""
        while found := self.hits({"query": self.where(*conditions), "_source": False, "size": 10 * PAGE}):
            self.delete(hit["_id"] for hit in found)

    def clear(self) -> None:
        """Delete the collection's documents. It stays listed until the end, so a cut run can be repeated."""
        self.client.indices.refresh(index=self.name)
        self.delete_where({"bool": {"must_not": {"term": {"kind": "repo"}}}})
        self.delete([self.id("repo")])


def _parts(diffs: bool) -> list[str] | bool:
    return diffs or ["record"]  # the rest is small, and a whole source is sent unparsed
