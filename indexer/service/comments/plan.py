"""Decides which comments to write, change or remove, from the index and the repository's notes."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from indexer.index import Index
from indexer.model import PullRequest
from indexer.service.comments.text import MAX_MATCHES, comment_text

# How far back comments reach when they start, so that a first run leaves old pull requests alone.
FIRST_REACH = timedelta(days=1)

_ENABLED, _SINCE, _WRITTEN = "comments/enabled", "comments/since", "comment/"
_LOOKED_THROUGH = 20  # matches


class Written(msgspec.Struct, frozen=True):
    """The comment on one pull request. Its text is None while a write may or may not have happened."""

    text: str | None = None
    names: tuple[int, ...] = ()
    deleted: bool = False  # by a person, so it does not come back


class Change(NamedTuple):
    number: int
    before: Written | None
    after: Written | None


class Plan:
    def __init__(self, index: Index, repo: str) -> None:
        self._index, self._store = index, index.store
        self.repo = index.store.history(repo).repo  # which fails if it is not indexed

    @property
    def enabled(self) -> bool:
        """Whether the repository has asked the service for comments."""
        return bool(self._store.notes(self.repo, _ENABLED))

    def enable(self, since: datetime) -> None:
        self.start(since)
        self._store.set_note(self.repo, _ENABLED, "yes")

    def disable(self) -> None:
        for name in (_ENABLED, _SINCE):
            self._store.set_note(self.repo, name, None)

    def since(self) -> datetime:
        """Pull requests that were opened before this get no comment."""
        noted = self._store.notes(self.repo, _SINCE).get(_SINCE)
        return datetime.fromisoformat(noted) if noted else datetime.now(UTC) - FIRST_REACH

    def start(self, since: datetime) -> None:
        self._store.set_note(self.repo, _SINCE, since.isoformat())

    def changes(self, since: datetime, touched: Collection[int] | None = None) -> Iterator[Change]:
        """For every open pull request, or for those that a change to `touched` can affect."""
        notes = self._store.notes(self.repo, _WRITTEN)
        written = {
            int(name.removeprefix(_WRITTEN)): msgspec.json.decode(value, type=Written)
            for name, value in notes.items()
        }
        for pull in self._open() if touched is None else self._affected(touched, written):
            before = written.get(pull.number)
            due = not before.deleted if before else pull.created_at and pull.created_at >= since
            if due and (after := self._wanted(pull.number)) != before:
                yield Change(pull.number, before, after)

    def note(self, number: int, written: Written | None) -> None:
        value = msgspec.json.encode(written).decode() if written else None
        self._store.set_note(self.repo, f"{_WRITTEN}{number}", value)

    def _open(self) -> list[PullRequest]:
        return list(self._store.records(self.repo, diffs=False, only_open=True))

    def _affected(self, touched: Collection[int], written: dict[int, Written]) -> Iterable[PullRequest]:
        numbers = {
            number for number, comment in written.items() if not set(comment.names).isdisjoint(touched)
        }
        for number in touched:
            # Its duplicate may have been delivered first.
            matches = self._index.find(self.repo, number, k=_LOOKED_THROUGH)
            numbers |= {
                number,
                *(match.number for match in matches if match.verdict and match.number > number),
            }
        pulls = self._store.history(self.repo).pulls(list(numbers))
        return [pulls[number] for number in sorted(pulls) if pulls[number].is_open]

    def _wanted(self, number: int) -> Written | None:
        matches = self._index.find(self.repo, number, k=_LOOKED_THROUGH, earlier=True)
        likely = [match for match in matches if match.verdict == "likely"][:MAX_MATCHES]
        # By number, so that a drift in the scores is no reason to edit.
        likely.sort(key=lambda match: match.number)
        return Written(comment_text(likely), tuple(match.number for match in likely)) if likely else None
