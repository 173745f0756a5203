"""Gives the exact document frequencies of one collection, with no lock between processes.

They are an immutable snapshot plus one change for each write since. The sum is used only if it agrees with
the engine's checksum. After a race or a kill it may not, and then the documents are counted afresh.
"""

import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np

from indexer.analysis import tfidf
from indexer.analysis.bags import Bags, Floats, Ints, run_bounds
from indexer.stores.elastic.documents import FIRST_OTHER_KEY, ROW, binaries, digests, read_bags
from indexer.stores.elastic.shard import HAS_TERMS, Shard, Stats
from indexer.stores.elastic.transport import Json

PAGE_KEYS = 32_768
# Stored norms are renewed once this share of a collection has changed since they were computed.
MAX_LAG = 1 / 16
_ENTRY = np.dtype([("key", "<i8"), ("value", "<i4")])


@dataclass(frozen=True)
class Counts:
    """Says how many of `size` documents hold each of the ascending keys."""

    keys: Ints
    values: Ints
    size: int = 0
    checksum: int = 0  # the sum of their digests
    lag: int = 0  # how many have changed since the stored norms were computed

    def get(self, keys: Ints) -> Ints:
        if not len(self.keys):
            return np.zeros(len(keys), np.int64)
        places = self.keys.searchsorted(keys)
        found = self.keys.take(places, mode="clip") == keys
        return np.where(found, self.values.take(places, mode="clip"), np.int64(0))

    def __neg__(self) -> "Counts":
        return Counts(self.keys, -self.values, -self.size, -self.checksum, self.lag)

    def totals(self) -> Json:
        return {"size": self.size, "checksum": self.checksum, "lag": self.lag}


NOTHING = Counts(np.empty(0, np.int64), np.empty(0, np.int32))


def count(bags: Bags, lag: int = 0) -> Counts:
    return Counts(*np.unique(bags.keys, return_counts=True), len(bags), sum(digests(bags)), lag)


def total(parts: Iterable[Counts]) -> Counts:
    """Sum counts with a few times the answer in memory, however many parts there are."""
    waiting = [NOTHING]
    for part in parts:
        waiting.append(part)
        if sum(len(one.keys) for one in waiting) > max(2 * len(waiting[0].keys), 4_000_000):
            waiting = [_sum(waiting)]
    return _sum(waiting)


def _sum(parts: Sequence[Counts]) -> Counts:
    keys = np.concatenate([part.keys for part in parts])
    order = keys.argsort(kind="stable")
    starts = run_bounds(keys := keys[order])[:-1]
    values = np.add.reduceat(np.concatenate([part.values for part in parts])[order], starts, dtype=np.int32)
    totals = {name: sum(getattr(part, name) for part in parts) for name in NOTHING.totals()}
    return Counts(keys[starts[values != 0]], values[values != 0], **totals)


def _unpack(hits: Iterable[Json], totals: Json) -> Counts:
    entries = np.frombuffer(b"".join(binaries(hits, "blob")), _ENTRY)
    return Counts(entries["key"].copy(), entries["value"].copy(), **totals)


@dataclass(frozen=True)
class Frequencies:
    """Adds the changes that `included` names to the snapshot of one generation."""

    generation: int = 0
    snapshot: Counts = NOTHING
    recent: Counts = NOTHING
    included: tuple[int, ...] = ()
    recounted: bool = False  # so the cluster holds no such snapshot

    @property
    def size(self) -> int:
        return self.snapshot.size + self.recent.size

    @property
    def lag(self) -> int:
        return self.snapshot.lag + self.recent.lag

    @property
    def stale_norms(self) -> bool:
        return self.lag > self.size * MAX_LAG

    @property
    def snapshot_due(self) -> bool:
        """Each reader fetches every change, and saving rewrites all of the snapshot."""
        return self.recent.lag > max(100, self.size // 200)

    def get(self, keys: Ints) -> Ints:
        return self.snapshot.get(keys) + self.recent.get(keys)

    def inverse_norms(self, bags: Bags) -> Floats:
        keys, places = np.unique(bags.keys, return_inverse=True)
        size = max(self.size, 1)
        return tfidf.inverse_norms(bags, self.get(keys).clip(1, size)[places], size)

    def plus(self, changes: dict[int, Counts]) -> "Frequencies":
        recent = total([self.recent, *changes.values()])
        return replace(self, recent=recent, included=(*self.included, *changes))

    def match(self, stats: Stats) -> bool:
        ours = (self.generation, self.size, self.snapshot.checksum + self.recent.checksum)
        return ours == (stats.generation, stats.analysed, stats.checksum)


class FrequencyTable:
    """Follows a collection's frequencies on the cluster. With `text_only`, it fetches far fewer pages."""

    def __init__(self, shard: Shard, text_only: bool = False) -> None:
        self.shard, self._end = shard, FIRST_OTHER_KEY if text_only else 2**62
        self._known, self._loading = Frequencies(), Lock()

    def at(self, stats: Stats) -> Frequencies:
        """Return the frequencies as of `stats`, or a little later."""
        with self._loading:
            known = self._known
            while not known.match(stats) and not (known := self._fetch(known, stats)).match(stats):
                if stats == (stats := self.shard.stats()):
                    # A writer may be about to publish its change, and this costs less than counting.
                    time.sleep(min(stats.size / 50_000, 1))
                    if stats == (stats := self.shard.stats()):
                        known = self._recount(known, stats)
                        break
            self._known = known
            return known

    def commit(self, before: Frequencies, change: Counts, listing: Json, *, renewed: bool) -> Frequencies:
        """Publish a write's change with its documents. `renewed` says that every norm is up to date."""
        changes = {secrets.randbits(62): change} if change.lag else {}
        now = before.plus(changes)
        if not (save := renewed or now.recounted or now.snapshot_due):
            actions = [self._page("change", now.generation, name, change) for name in changes]
            self.shard.write([*actions, listing])
            self._known = now
            now = self.at(self.shard.stats())
        while save or now.recounted:  # again if a rival's change went to the last snapshot
            counts = total([now.snapshot, now.recent])
            generation = max(time.time_ns() // 1000, now.generation + 1)
            self._save(generation, counts := replace(counts, lag=0) if renewed else counts, listing)
            self._known, save, renewed = Frequencies(generation, counts), False, False
            now = self.at(self.shard.stats())
        return now

    def _save(self, generation: int, counts: Counts, listing: Json) -> None:
        """Write the pages and then the head that names them. Of rival snapshots, the latest wins."""
        spans = (slice(start, start + PAGE_KEYS) for start in range(0, len(counts.keys), PAGE_KEYS))
        pieces = (Counts(counts.keys[span], counts.values[span]) for span in spans)
        pages = [self._page("page", generation, int(piece.keys[0]), piece) for piece in pieces]
        self.shard.write(pages, refresh=False)
        first_keys = counts.keys[::PAGE_KEYS].tolist()
        about = {"latest_generation": generation, "totals": counts.totals(), "first_keys": first_keys}
        head = self.shard.action("snapshot", "snapshot", about)
        self.shard.write([head | {"version": generation, "version_type": "external"}, listing])
        older = {"range": {"generation": {"lt": generation}}}
        self.shard.delete_where({"terms": {"kind": ["page", "change"]}}, older)

    def _page(self, kind: str, generation: int, page: int, counts: Counts) -> Json:
        blob = np.rec.fromarrays([counts.keys, counts.values], dtype=_ENTRY).tobytes()
        source = {"generation": generation, "page": page, "totals": counts.totals(), "blob": blob}
        return self.shard.action(f"{kind}/{generation}/{page}", kind, source)

    def _read(self, kind: str, generation: int, condition: Json) -> list[Json]:
        query = self.shard.where({"term": {"kind": kind}}, {"term": {"generation": generation}}, condition)
        body = {"query": query, "size": 32, "_source": "totals", "docvalue_fields": ["blob"]}
        return list(self.shard.scan(body, "page"))

    def _fetch(self, known: Frequencies, stats: Stats) -> Frequencies:
        """Read what the cluster holds beyond `known`."""
        if known.generation != stats.generation or known.recounted:
            known = Frequencies()
            for head in self.shard.get([self.shard.id("snapshot")], realtime=False).values():
                about = head["_source"]
                wanted = [first for first in about["first_keys"] if first < self._end]
                pages = self._read("page", about["latest_generation"], {"terms": {"page": wanted}})
                if len(pages) == len(wanted):
                    known = Frequencies(about["latest_generation"], _unpack(pages, about["totals"]))
        unseen = {"bool": {"must_not": {"terms": {"page": known.included}}}}
        changes = self._read("change", known.generation, unseen)
        return known.plus({hit["sort"][0]: _unpack([hit], hit["_source"]["totals"]) for hit in changes})

    def _recount(self, known: Frequencies, stats: Stats) -> Frequencies:
        def counted(page: list[Json]) -> Counts:
            bags, _, generations = read_bags(page)
            return count(bags, int((generations >= known.generation).sum()))

        counts = total(map(counted, self.shard.pull_pages(HAS_TERMS, **ROW)))
        lag = known.snapshot.lag + max(counts.lag, abs(counts.size - known.snapshot.size))
        return Frequencies(stats.generation, replace(counts, lag=lag), recounted=True)
