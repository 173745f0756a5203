"""Says what a front end may ask of an index, whether it is in this process or behind `prdup serve`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, Self

from indexer.model import Changes, Decision, Match, Method, PullRequest, Scan, Status


class Api(Protocol):
    """`Index` and `RemoteIndex` share these methods. `Index` documents each."""

    def add(self, repo: str, pulls: Iterable[PullRequest]) -> Changes: ...

    def find(
        self,
        repo: str,
        query: int | PullRequest,
        *,
        k: int = 10,
        method: Method = "full",
        earlier: bool = False,
        also_in: Sequence[str] = (),
        fetch: bool = False,
    ) -> list[Match]: ...

    def name(self, repo: str) -> str: ...

    def scan(self, repo: str, *, on_progress: Callable[[], object] | None = None) -> Scan: ...

    def mark(self, repo: str, a: int, b: int, mark: Decision | None) -> None: ...

    def status(self, repo: str | None = None) -> list[Status]: ...

    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
