"""Defines what prdup needs from a site that hosts pull requests, and the ways in which one fails."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from indexer.errors import SourceError
from indexer.model import Record, Repository


class ForgeError(SourceError):
    """A request failed. `status` is the HTTP status, or 0 when there was no usable reply."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(ForgeError):
    """Any other request would fail as well: the forge is out of reach, or refuses us for now."""


class MovedError(ForgeError):
    """The repository has another path now."""

    def __init__(self, repo: Repository, path: str) -> None:
        super().__init__(
            f"{repo.name} is now {path}. Run `prdup index {repo.name}` to move its history.", 301
        )
        self.path = path


class ReplacedError(ForgeError):
    """The path now belongs to another repository than the indexed one."""

    def __init__(self, repo: Repository) -> None:
        super().__init__(
            f"Another repository has taken the name {repo.path} on {repo.host}, so nothing was read or "
            "written. If the indexed one was renamed, run `prdup index` with its new name, and its history "
            f"follows. If it is gone, run `prdup remove {repo.name}` first."
        )


class SignatureError(ForgeError):
    """A webhook's delivery was not signed with our secret."""


class Batch(NamedTuple):
    """A batch holds the pull requests of one reply, and the id of the repository that they are in."""

    forge_id: str
    pulls: list[Record]
    position: dict[str, Any]  # where a sync goes on from, once they are stored
    total: int | None = None  # in the repository, if the reply says
    newest: datetime | None = None  # the latest change that the position covers


class Forge(Protocol):
    """A forge is one site, with the user's token. Reading may raise MovedError or ReplacedError."""

    kind: str
    api_url: str
    token: str | None

    def limitation(self) -> str | None:
        """Say what a sync will lack for want of a token, and how to give one."""

    def changes(self, repo: Repository, position: dict[str, Any]) -> Iterator[Batch]:
        """Yield what has changed since a position, in at least one batch. The empty position is the start."""

    def pull(self, repo: Repository, number: int) -> Batch | None:
        """Fetch one pull request with its diff, or return None if there is none."""

    def clone_url(self, repo: Repository) -> str: ...

    def require_writer(self) -> None:
        """Raise InputError, with what to do, unless there is a token to comment with."""

    def own_comments(self, repo: Repository, number: int) -> dict[str, str]:
        """Return the text of each comment by the token's account, by id, oldest first."""

    def add_comment(self, repo: Repository, number: int, text: str) -> None: ...

    def edit_comment(self, repo: Repository, comment: str, text: str) -> None: ...

    def delete_comment(self, repo: Repository, comment: str) -> None: ...

    def close(self) -> None: ...
