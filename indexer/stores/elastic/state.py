"""What the engine says about a repository, in one request that it caches until the next write."""

from dataclasses import dataclass

from indexer.stores.elastic.documents import Documents, search

# Stored norms are renewed once this share of a repository has changed since they were computed.
MAX_LAG = 1 / 16


@dataclass(frozen=True)
class State:
    indexed_at: float | None  # None until an `add` has finished
    size: int
    checksum: int  # the sum of the rows' digests
    clock: int  # how many times any row has gained or lost keys
    lag: int  # how far the clock is from when the stalest norms were computed
    marks: tuple[int, int]  # changes when they do

    @property
    def stale(self) -> bool:
        return self.lag > self.size * MAX_LAG


def read_state(documents: Documents, notes_index: str) -> State:
    aggregations = {
        "indexed_at": {"max": {"field": "indexed_at"}},
        **{field: {"stats": {"field": field}} for field in ("digest", "edits", "normed_at", "mark_digest")},
    }
    body = {"size": 0, "query": documents.where(), "aggs": aggregations}
    found = search(documents.client, f"{documents.index},{notes_index}", body, documents.repo)["aggregations"]
    clock, normed = int(found["edits"]["sum"]), found["normed_at"]
    return State(
        indexed_at=found["indexed_at"]["value"],
        size=found["digest"]["count"],
        checksum=int(found["digest"]["sum"]),
        clock=clock,
        lag=int(max(clock - normed["min"], normed["max"] - clock)) if normed["count"] else 0,
        marks=(found["mark_digest"]["count"], int(found["mark_digest"]["sum"])),
    )
