"""The Store protocol over a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from os import PathLike
from threading import Lock
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from indexer.errors import StoreError, UnknownRepositoryError
from indexer.model import MAX_NUMBER, Changes, PullRequest, Status
from indexer.stores.elastic import layout, records
from indexer.stores.elastic.client import connect
from indexer.stores.elastic.failures import BlockedError, IndexGoneError
from indexer.stores.elastic.frequencies import Frequencies
from indexer.stores.elastic.history import ElasticHistory
from indexer.stores.elastic.layout import Generation
from indexer.stores.elastic.notes import Notes
from indexer.stores.elastic.planning import adding, removing
from indexer.stores.elastic.rebuilding import rebuild
from indexer.stores.elastic.settings import read_settings
from indexer.stores.elastic.spool import spooled
from indexer.stores.elastic.state import State, read_state
from indexer.stores.elastic.writing import Writer

T = TypeVar("T")

CACHED_REPOSITORIES = 64


class ElasticStore:
    """`url` is https://[USER:PASSWORD@]HOST[:PORT][/INDEX], or several with commas between.

    Each keyword falls back on the variable PRDUP_STORE_<KEYWORD>. `shards` and `replicas` apply when the
    first write creates the index.
    """

    def __init__(
        self,
        url: str,
        *,
        user: str | None = None,
        password: str | None = None,
        api_key: str | None = None,
        ca_file: str | PathLike[str] | None = None,
        shards: int | None = None,
        replicas: int | None = None,
    ) -> None:
        self._settings = read_settings(
            url,
            user=user,
            password=password,
            api_key=api_key,
            ca_file=ca_file,
            shards=shards,
            replicas=replicas,
        )
        self._client = connect(self._settings)
        self._notes = Notes(self._client, layout.notes_alias(self._settings))
        self._generation: Generation | None = None
        self._has_served = False
        self._attaching = Lock()
        self._frequencies = lru_cache(CACHED_REPOSITORIES)(Frequencies)

    def __repr__(self) -> str:
        return f"ElasticStore({str(self._settings)!r})"

    def repositories(self) -> list[str]:
        return self._attached(lambda generation: list(generation.repositories()) if generation else [])

    def status(self, repo: str) -> Status:
        frequencies, state = self._known(repo)
        counts = {name: {"filter": {"term": {name: True}}} for name in ("open", "has_diff")}
        documents = frequencies.documents
        found = documents.search({"size": 0, "query": documents.where(), "aggs": counts})["aggregations"]
        return Status(
            repo=repo,
            pulls=state.size,
            open=found["open"]["doc_count"],
            diffs=found["has_diff"]["doc_count"],
            indexed_at=datetime.fromtimestamp(state.indexed_at or 0, UTC),
        )

    def history(self, repo: str) -> ElasticHistory:
        frequencies, state = self._known(repo)
        return ElasticHistory(frequencies, state, self._notes.marks(repo, state.marks))

    def records(self, repo: str, *, diffs: bool = True, only_open: bool = False) -> Iterator[PullRequest]:
        return records.every(self._known(repo)[0].documents, diffs=diffs, only_open=only_open)

    def add(self, repo: str, pulls: Iterable[PullRequest]) -> Changes:
        self._attached(lambda generation: None)  # a wrong address or password shows before the input is read
        with spooled(pulls) as spool:
            outcomes = self._write(repo, lambda writer: writer.run(spool.numbers(), adding(spool.versions)))
            self._notes.write(repo, spool.marks)
        return Changes(outcomes["added"], outcomes["updated"], outcomes["unchanged"])

    def remove(self, repo: str, numbers: Sequence[int]) -> int:
        indexed_at = self._known(repo)[1].indexed_at
        wanted = sorted({int(number) for number in numbers if 0 < number <= MAX_NUMBER})
        return self._write(repo, lambda writer: writer.run(wanted, removing, indexed_at=indexed_at))[
            "removed"
        ]

    def drop(self, repo: str) -> None:
        documents = self._known(repo)[0].documents
        self._notes.write(repo, dict.fromkeys(self.notes(repo, "")))
        documents.clear()
        self._frequencies.cache_clear()

    def notes(self, scope: str, prefix: str) -> dict[str, str]:
        with suppress(IndexGoneError):
            return self._notes.read(scope, prefix)
        return {}

    def set_note(self, scope: str, name: str, value: str | None) -> None:
        self._attached(lambda generation: self._notes.write(scope, {name: value}), create=True)

    def close(self) -> None:
        self._frequencies.cache_clear()
        self._client.close()

    def _known(self, repo: str) -> tuple[Frequencies, State]:
        def read(generation: Generation | None) -> tuple[Frequencies, State]:
            if generation:
                documents = generation.documents(repo)
                if (state := read_state(documents, self._notes.index)).indexed_at is not None:
                    return self._frequencies(documents), state
            raise UnknownRepositoryError(repo)

        return self._attached(read)

    def _write(self, repo: str, work: Callable[[Writer], T]) -> T:
        def attempt(generation: Generation | None) -> T:
            assert generation
            return work(Writer(self._frequencies(generation.documents(repo)), self._notes.index))

        return _while_blocked(lambda: self._attached(attempt, create=True))

    def _attached(self, work: Callable[[Generation | None], T], *, create: bool = False) -> T:
        """Do `work` on the current index, looking it up again if it has been replaced."""
        try:
            return work(self._generation or self._attach(create))
        except IndexGoneError:
            self._generation = None
            return work(self._attach(create))

    def _attach(self, create: bool) -> Generation | None:
        with self._attaching:
            found = layout.current(self._client, self._settings)
            if found is None and create:
                layout.create(self._client, self._settings)
                found = layout.current(self._client, self._settings)
            # Having served, this process is the older one; rebuilding now would undo the newer one's work.
            if found and found.version != layout.VERSION and not self._has_served:
                with suppress(IndexGoneError):
                    rebuild(found, layout.VERSION, self._settings)
                found = layout.current(self._client, self._settings)
            if found and found.version != layout.VERSION:
                raise StoreError(
                    f"Another version of prdup has rebuilt {self._settings}. Upgrade this one and restart it."
                )
            self._generation = found
            self._has_served |= found is not None
            return found


_while_blocked = Retrying(
    retry=retry_if_exception_type(BlockedError),
    stop=stop_after_delay(30),
    wait=wait_exponential(multiplier=0.1, max=2),
    reraise=True,
)
