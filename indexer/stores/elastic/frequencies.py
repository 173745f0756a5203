"""Gives the exact document frequencies of one repository, with no lock between processes.

They are an immutable snapshot plus the few documents written since. Such a document carries the snapshot's
`generation`, and in `counted` the keys that the snapshot has for it. The sum is used only if it agrees with
the engine's checksum. After a race or a kill it may not, and then the documents are counted afresh.
"""

import time
from base64 import b64decode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from threading import Lock

import numpy as np
from xxhash import xxh3_64_intdigest

from indexer.analysis import tfidf
from indexer.analysis.bags import Bags, Floats, Ints, run_bounds
from indexer.stores.elastic.documents import WHOLE_BAG, binary, read_bags
from indexer.stores.elastic.shard import IS_PULL, Shard, Stats, doc_values, hits
from indexer.stores.elastic.transport import Json

PAGE_KEYS = 1024
# Each reader fetches the documents that the snapshot lacks, and saving rewrites all of the snapshot.
MIN_UNSAVED = 100
# Stored norms are renewed once this share of a repository has changed since they were computed.
MAX_LAG = 1 / 16
_ENTRY = np.dtype([("key", "<i8"), ("value", "<i4")])


@dataclass(frozen=True)
class Counts:
    """Says how many of `size` documents hold each of the ascending keys. Their digests sum to `checksum`."""

    keys: Ints
    values: Ints
    size: int = 0
    checksum: int = 0

    def get(self, keys: Ints) -> Ints:
        if not len(self.keys):
            return np.zeros(len(keys), np.int64)
        places = self.keys.searchsorted(keys)
        found = self.keys.take(places, mode="clip") == keys
        return np.where(found, self.values.take(places, mode="clip"), np.int64(0))

    def __neg__(self) -> "Counts":
        return Counts(self.keys, -self.values, -self.size, -self.checksum)


NOTHING = Counts(np.empty(0, np.int64), np.empty(0, np.int32))


def digests(bags: Bags) -> list[int]:
    spans = zip(bags.numbers.tolist(), pairwise(bags.offsets.tolist()), strict=True)
    return [_digest(number, bags.keys[start:end].tobytes()) for number, (start, end) in spans]


def _digest(number: int, keys: bytes) -> int:
    return xxh3_64_intdigest(keys, seed=number) >> 33  # small enough for the engine to sum exactly


def count(bags: Bags) -> Counts:
    return Counts(*np.unique(bags.keys, return_counts=True), len(bags), sum(digests(bags)))


def total(parts: Iterable[Counts]) -> Counts:
    """Sum counts with a few times the answer in memory, however many parts there are."""
    merged, waiting, length = NOTHING, [], 0
    for part in parts:
        waiting.append(part)
        length += len(part.keys)
        if length > max(len(merged.keys), 4_000_000):
            merged, waiting, length = _sum([merged, *waiting]), [], 0
    return _sum([merged, *waiting])


def _sum(parts: Sequence[Counts]) -> Counts:
    size, checksum = sum(part.size for part in parts), sum(part.checksum for part in parts)
    filled = [part for part in parts if len(part.keys)] or [NOTHING]
    if len(filled) == 1:
        return Counts(filled[0].keys, filled[0].values, size, checksum)
    keys = np.concatenate([part.keys for part in filled])
    order = keys.argsort(kind="stable")
    keys = keys[order]
    starts = run_bounds(keys)[:-1]
    values = np.add.reduceat(np.concatenate([part.values for part in filled])[order], starts, dtype=np.int32)
    return Counts(keys[starts[values != 0]], values[values != 0], size, checksum)


class Snapshot:
    """Holds the counts of one moment, and fetches their pages as lookups need them."""

    def __init__(self, shard: Shard, generation: int, lag: int, counts: Counts, *, absent: int = 0) -> None:
        self.generation, self.lag, self.counts = generation, lag, counts
        self.shard, self._absent, self._read_ahead = shard, np.ones(absent, bool), 128
        self._fetching = Lock()

    @classmethod
    def open(cls, shard: Shard) -> "Snapshot":
        if not (head := shard.get(["snapshot"], realtime=False)[0]):
            return cls(shard, 0, 0, NOTHING)
        about = head["_source"]["snapshot"]
        first_keys = np.frombuffer(b64decode(about["first_keys"]), "<i8")
        # Until a page arrives its first key fills it, which keeps the whole array in order.
        keys = first_keys.repeat(PAGE_KEYS)[: about["length"]]
        counts = Counts(keys, np.zeros(len(keys), np.int32), about["size"], about["checksum"])
        return cls(shard, head["_source"]["latest_generation"], about["lag"], counts, absent=len(first_keys))

    def fetch(self, keys: Ints | None) -> bool:
        """Fetch the pages for some keys, or all, and return False if a page is gone."""
        if not self._absent.any():
            return True
        with self._fetching:
            wanted = absent = self._absent.nonzero()[0]
            if keys is not None:
                wanted = np.intersect1d(absent, self.counts.keys[::PAGE_KEYS].searchsorted(keys, "right") - 1)
            if not len(wanted):
                return True
            # Reading ever further ahead, a process needs only a few requests in all.
            ahead = np.setdiff1d(absent, wanted)[: max(self._read_ahead - len(wanted), 0)]
            self._read_ahead *= 8
            pages = np.union1d(wanted, ahead).tolist()
            conditions = [{"term": {"generation": self.generation}}, {"terms": {"page": pages}}]
            body = {"query": self.shard.where(*conditions), **doc_values(["blob"])}
            for hit in self.shard.scan(body, "page"):
                page, entries = hit["sort"][0], np.frombuffer(binary(hit, "blob"), _ENTRY)
                span = slice(page * PAGE_KEYS, (page + 1) * PAGE_KEYS)
                self.counts.keys[span], self.counts.values[span] = entries["key"], entries["value"]
                self._absent[page] = False
            return not self._absent[pages].any()

    def save(self) -> None:
        """Write the pages and then the head that names them. Of rival snapshots, the latest wins."""
        shard, counts, generation = self.shard, self.counts, self.generation
        entries = np.empty(len(counts.keys), _ENTRY)
        entries["key"], entries["value"] = counts.keys, counts.values
        blobs = (entries[start : start + PAGE_KEYS].tobytes() for start in range(0, len(entries), PAGE_KEYS))
        pages = ({"generation": generation, "page": page, "blob": blob} for page, blob in enumerate(blobs))
        shard.write(shard.action(f"page/{generation}/{page['page']}", "page", page) for page in pages)
        about: Json = {"size": counts.size, "checksum": counts.checksum, "lag": self.lag}
        about |= {"length": len(entries), "first_keys": counts.keys[::PAGE_KEYS].tobytes()}
        head = shard.action("snapshot", "snapshot", {"latest_generation": generation, "snapshot": about})
        shard.bulk([head | {"version": generation, "version_type": "external"}], refresh=True)
        shard.delete_where({"term": {"kind": "page"}}, {"range": {"generation": {"lt": generation}}})


class Frequencies:
    """Adds the changes of `unsaved` recent documents to a snapshot."""

    def __init__(self, snapshot: Snapshot, recent: Counts, unsaved: int, *, due: bool = False) -> None:
        self.shard, self.generation, self.lag = snapshot.shard, snapshot.generation, snapshot.lag + unsaved
        self.size = snapshot.counts.size + recent.size
        self.checksum = snapshot.counts.checksum + recent.checksum
        self.stale_norms = self.lag > self.size * MAX_LAG
        self.snapshot_due = due or unsaved > max(MIN_UNSAVED, self.size // 200)
        self.snapshot, self._recent, self._unsaved = snapshot, recent, unsaved
        self._successor: Frequencies | None = None

    @property
    def live(self) -> "Frequencies":
        """Return these frequencies, or the later ones that took over when a page was found gone."""
        return self._successor.live if self._successor else self

    def get(self, keys: Ints) -> Ints:
        live = self._fetched(keys)
        return live.snapshot.counts.get(keys) + live._recent.get(keys)

    def whole(self) -> Counts:
        live = self._fetched(None)
        return total([live.snapshot.counts, live._recent])

    def inverse_norms(self, bags: Bags) -> Floats:
        keys, places = np.unique(bags.keys, return_inverse=True)
        frequencies, size = self.get(keys), max(self.live.size, 1)
        return tfidf.inverse_norms(bags, frequencies.clip(1, size)[places], size)

    def plus(self, change: Counts, documents: int) -> "Frequencies":
        recent, unsaved = total([self._recent, change]), self._unsaved + documents
        return Frequencies(self.snapshot, recent, unsaved, due=self.snapshot_due)

    def match(self, stats: Stats) -> bool:
        ours = (self.generation, self.size, self.checksum)
        return ours == (stats.generation, stats.size, stats.checksum) and not self._successor

    def _fetched(self, keys: Ints | None) -> "Frequencies":
        while not (live := self.live).snapshot.fetch(keys):
            latest = Snapshot.open(self.shard)
            live._successor = _load(latest, damaged=latest.generation == live.generation)
        return live


def _load(snapshot: Snapshot, *, damaged: bool = False) -> Frequencies:
    """Read the recent documents and the checksum in one search, so that they describe one moment."""
    shard, recent_pulls = snapshot.shard, [IS_PULL, {"term": {"generation": snapshot.generation}}]
    reply = shard.search(
        {
            "query": shard.where(),
            "aggs": {"digest": {"stats": {"field": "digest"}}},
            "post_filter": {"bool": {"filter": recent_pulls}},
            "size": 10_000,
            **doc_values([*WHOLE_BAG, "number", "counted"]),
        }
    )
    found, engine = hits(reply), reply["aggregations"]["digest"]
    old = {hit["fields"]["number"][0]: binary(hit, "counted") for hit in found if "counted" in hit["fields"]}
    keys, holders = np.unique(np.frombuffer(b"".join(old.values()), "<i8"), return_counts=True)
    replaced = Counts(keys, holders, len(old), sum(map(_digest, old, old.values())))
    recent = total([count(read_bags(found, WHOLE_BAG)[0]), -replaced])
    frequencies = Frequencies(snapshot, recent, len(found))
    if not damaged and (frequencies.size, frequencies.checksum) == (engine["count"], engine["sum"]):
        return frequencies
    counts = total(count(read_bags(page, WHOLE_BAG)[0]) for page in shard.pull_pages(**doc_values(WHOLE_BAG)))
    lag = snapshot.lag + max(len(found), abs(counts.size - snapshot.counts.size))
    return Frequencies(Snapshot(shard, snapshot.generation, lag, counts), NOTHING, 0, due=True)


class FrequencyCache:
    """Keeps a repository's frequencies until the engine's statistics change."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.latest = Frequencies(Snapshot(shard, 0, 0, NOTHING), NOTHING, 0)
        self._loading = Lock()

    def at(self, stats: Stats, expected: Frequencies | None = None) -> Frequencies:
        """Return the frequencies as of `stats`, or a little later. A writer says what it expects."""
        with self._loading:
            known = self.latest.live
            if expected and expected.match(stats):
                known = expected
            elif not known.match(stats):
                reusable = known.generation == stats.generation and not known.snapshot_due
                known = _load(known.snapshot if reusable else Snapshot.open(self.shard))
            self.latest = known
            return known

    def save(self, *, renewed: int) -> None:
        """Save a snapshot. `renewed` is how much of the lag the stored norms have just made up."""
        while True:
            now = self.latest
            generation = max(time.time_ns() // 1000, now.generation + 1)
            snapshot = Snapshot(self.shard, generation, max(now.lag - renewed, 0), now.whole())
            snapshot.save()
            # A write that finished meanwhile is stamped for the last snapshot, and would force recounts.
            if not self.at(self.shard.stats(), Frequencies(snapshot, NOTHING, 0)).snapshot_due:
                return
            renewed = 0
