"""Says what the contract suite needs in order to play the people on a forge.

A driver's fixture points prdup at its forge through the environment, with the token of `bot`. Each method
returns once the forge shows the change.
"""

from typing import Protocol

from indexer.model import Kind

# The first owns the repositories. The second has no rights, and opens every item.
MAINTAINER, STRANGER = "mona", "stan"

Files = dict[str, str]  # new contents, by path


class Project(Protocol):
    """A repository. Its branch main starts with the README of `GitRepo`, and the bot may write to it."""

    url: str  # of its page, under today's name

    def open(self, kind: Kind, title: str, body: str = "", files: Files | None = None) -> int:
        """Open an item. A pull request has one commit on a branch of its own."""

    def edit(self, kind: Kind, number: int, title: str) -> None: ...

    def push(self, number: int, files: Files) -> str:
        """Add a commit to a pull request, and return its id."""

    def set_state(self, kind: Kind, number: int, state: str) -> None:
        """As the maintainer, make an item "open", "closed" or "merged"."""

    def delete(self, kind: Kind, number: int) -> None: ...

    def lock(self, kind: Kind, number: int) -> None: ...

    def label(self, kind: Kind, number: int, name: str) -> None: ...

    def comment(self, kind: Kind, number: int, author: str, text: str) -> None: ...

    def delete_comment(self, kind: Kind, number: int, comment: str) -> None:
        """As the maintainer, delete the comment that has this `Remark.id`."""

    def approve(self, number: int) -> None: ...

    def report_checks(self, number: int, *, passing: bool) -> None: ...

    def rename(self, name: str) -> None:
        """Change the last part of its path."""

    def make_private(self) -> None: ...

    def archive(self) -> None: ...

    def fork(self) -> "Project":
        """Fork it as the stranger."""

    def remove(self) -> None: ...

    def deliver(
        self, kind: Kind, number: int, secret: str, comment: str = ""
    ) -> tuple[dict[str, str], bytes]:
        """Edit an item, or comment on it, and return the webhook's headers, in lower case, and its body."""


class Driver(Protocol):
    kind: str
    api_url: str
    owner: str  # the path of a new owner for each test, as it stands in a repository's address
    bot: str  # the login of prdup's token
    token_variable: str
    # Whether an item's history tells of deleted comments.
    shows_deletions: bool

    def create(self, name: str) -> Project:
        """Make a public repository of the owner."""
