"""Decides which comments to write, change or remove, and makes the forge agree."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from msgspec.structs import replace

from indexer.bot.markdown import MARKER, MAX_MATCHES, comment_text
from indexer.errors import NotIndexedError
from indexer.forges import connect
from indexer.forges.conventions import cite
from indexer.forges.forge import Batch, Forge, ForgeError, OwnComment, UnavailableError
from indexer.index import Index
from indexer.metadata import Comment, CommentSettings, Owner
from indexer.model import Kind, Match, Record
from indexer.sync import Watcher
from indexer.sync.items import SyncedCollection
from indexer.sync.objections import hear
from indexer.triage.settings import wanted_matches

# How far back comments reach when they start, so that a first run leaves old items alone.
FIRST_LOOKBACK = timedelta(days=1)

_CANDIDATES = 20
_CLAIM = timedelta(minutes=2)  # how long other runs leave a comment to one that may have been killed


class Change(NamedTuple):
    number: int
    before: Comment | None
    after: Comment | None
    cited: list[Match]


class Outcome(NamedTuple):
    message: str
    result: Literal["written", "skipped", "failed"] = "written"


class Plan:
    """A plan holds a collection's comment settings, works out what to say, and writes it."""

    def __init__(self, index: Index, repo: str, kind: Kind = "pull") -> None:
        self.repo, self._kind = index.catalog.resolve(repo), kind
        self._index, self._metadata = index, index.metadata(self.repo, kind)
        self._address = str(self.repo.address)
        self._hides_pulls = False  # from the readers of an issue, as the forge may turn out to

    @property
    def enabled(self) -> bool:
        """Say whether the service comments, by the repository's own word or else by its owner's."""
        if self.choice is not None:
            return self.choice
        # One that was only uploaded gets none, or a team's token could have it synced.
        owners = (one for one in self._index.catalog.owners() if self.repo.address.is_under(one.address))
        return bool(self.repo.api_url) and any(self._kind in one.comments for one in owners)

    @property
    def choice(self) -> bool | None:
        return self._settings().enabled

    def name(self, number: int) -> str:
        return self.repo.name + cite(self.repo, number, self._kind)

    def enable(self, since: datetime) -> None:
        self._metadata.put(CommentSettings(True, since))

    def disable(self) -> None:
        self._metadata.put(CommentSettings(False))

    def since(self) -> datetime:
        """Return the time before which opened items get no comment."""
        return self._settings().since or datetime.now(UTC) - FIRST_LOOKBACK

    def start(self, since: datetime | None) -> None:
        self._metadata.put(replace(self._settings(), since=since))

    def changes(self, since: datetime, touched: Collection[int] | None = None) -> Iterator[Change]:
        """Yield the changes for all open items, or for those that the `touched` numbers can affect."""
        written = {int(number): comment for number, comment in self._metadata.list(Comment).items()}
        for item in self._affected(touched, written):
            before = written.get(item.number)
            due = not before.deleted if before else item.created_at and item.created_at >= since
            with suppress(NotIndexedError):  # it has gone meanwhile
                if due and (change := self._change(item, before)).after != before:
                    yield change

    def post(self, since: datetime) -> Iterator[Outcome]:
        """Write the comments on items opened since a time, and remember that time for later runs."""
        self.start(since)
        return self.apply()

    def apply(
        self, touched: Collection[int] | None = None, watcher: Watcher | None = None
    ) -> Iterator[Outcome]:
        """Make the changes. One that fails does not stop the rest, and the next pass retries it."""
        watcher = watcher or Watcher()
        with closing(connect(self.repo, wait=watcher.wait)) as forge:
            forge.require_writer()
            if not self._settings().since:
                self.start(self.since())
            for change in self.changes(self.since(), touched):
                outcome = self.write(forge, change, watcher)
                yield outcome._replace(message=f"{self.name(change.number)}: {outcome.message}")

    def write(self, forge: Forge, change: Change, watcher: Watcher) -> Outcome:
        try:
            return self._confirm_and_write(forge, change, watcher)
        except UnavailableError:
            raise
        except ForgeError as error:
            return Outcome(str(error), "failed")

    def _confirm_and_write(self, forge: Forge, change: Change, watcher: Watcher) -> Outcome:
        """Ask the forge for the item and for each that the comment cites, and drop those that have gone."""

        def confirm(kind: Kind, number: int) -> Batch:
            batch = forge.item(self.repo, kind, number, diff=False)
            if batch.gone:
                SyncedCollection(self._index, self.repo, kind, forge, Watcher()).accept([batch])
            return batch

        if (own := confirm(self._kind, change.number)).gone or own.locked:
            return Outcome(f"skipped, because it is {'gone' if own.gone else 'locked'}.", "skipped")
        if change.before:  # a reply is about what the comment has cited until now
            hear(self._index, self.repo, self._kind, forge, watcher, [change.number])
            change = self._change(own.items[0], change.before)

        def is_hidden(match: Match) -> bool:
            other = confirm(match.kind, match.number)
            is_secret = match.kind != self._kind and other.for_members and not own.for_members
            self._hides_pulls |= is_secret
            return bool(other.gone or is_secret)

        while any(map(is_hidden, change.cited)):
            change = self._change(own.items[0], change.before)
        if change.after == change.before:
            return Outcome("skipped, because its match is gone.", "skipped")
        outcome = self._write(forge, change.number, change.before, change.after)
        # Our comment has moved the item's date, and on Gitea that of each one that it newly cites. `resolve`
        # would take that for somebody's change.
        known = change.before.names if change.before else ()
        cited = [(match.kind, match.number) for match in change.cited if match.number not in known]
        for kind, number in [(self._kind, change.number), *cited]:
            SyncedCollection(self._index, self.repo, kind, forge, watcher).fetch([number])
        return outcome

    def _write(self, forge: Forge, number: int, before: Comment | None, after: Comment | None) -> Outcome:
        # The forge, not our record, says whether there is a comment: we may have been killed between the two.
        comment = OwnComment(forge, self.repo, self._kind, number, MARKER)
        own, now = comment.copies(), datetime.now(UTC)
        if not own and ((before and before.text) or forge.comment_was_deleted(self.repo, self._kind, number)):
            self._metadata.swap(Comment, str(number), before, Comment(deleted=True))
            return Outcome("somebody deleted the comment, so there will be no other.", "skipped")
        # Only posting does harm if it is done twice, so a claim holds off nothing else.
        claim = Comment(claimed_until=now + _CLAIM)
        taken = not own and before and before.claimed_until and before.claimed_until > now
        if taken or not self._metadata.swap(Comment, str(number), before, claim):
            return Outcome("skipped, because another run is writing the comment.", "skipped")
        noted: Comment | None = Comment()
        try:
            comment.publish(own, after.text if after else None)
            noted = after
        finally:
            self._metadata.swap(Comment, str(number), claim, noted)
        done = "removed the comment" if not after else "updated the comment" if own else "commented"
        return Outcome(f"{done}.")

    def _settings(self) -> CommentSettings:
        return self._metadata.get(CommentSettings) or CommentSettings()

    def _affected(self, touched: Collection[int] | None, written: dict[int, Comment]) -> list[Record]:
        try:
            history = self._index.history(self._address, self._kind)
        except NotIndexedError:  # it has none of this kind
            return []
        if touched is None:
            still_open = self._index.export(self._address, kind=self._kind, diffs=False, only_open=True)
            numbers = {item.number for item in still_open}
        else:
            numbers = {
                *touched,
                *(number for number, one in written.items() if {*one.names, *one.pulls} & {*touched}),
            }
            for number in history.pulls(list(touched)):  # its duplicate may have been delivered first
                matches = self._index.find(self._address, number, k=_CANDIDATES, kind=self._kind)
                numbers.update(match.number for match in matches if match.verdict and match.number > number)
        return [item for _, item in sorted(history.pulls(list(numbers)).items()) if item.is_open]

    def _change(self, item: Record, before: Comment | None) -> Change:
        number = item.number
        answer = self._index.answer(self._address, number, k=_CANDIDATES, earlier=True, kind=self._kind)
        # A reporter needs no word of their own pull request.
        shown = () if self._hides_pulls else answer.pulls
        news = (p for p in shown if p.state != "closed" and not (p.author and p.author == item.author))
        settings, history = self._index.settings(self._address), self._index.history(self._address)
        matches, pulls = (
            _likely(wanted_matches(history, item, list(found), settings)) for found in (answer.matches, news)
        )
        if not (cited := matches + pulls):
            return Change(number, before, None, [])
        text = comment_text(matches, pulls, settings.comment if self._kind == "pull" else "")
        names, fixes = (tuple(match.number for match in found) for found in (matches, pulls))
        return Change(number, before, Comment(text, names, pulls=fixes), cited)


def _likely(matches: Iterable[Match]) -> list[Match]:
    """Return the surest few by number, so that a drift in the scores is no reason to edit."""
    likely = [match for match in matches if match.verdict == "likely" or match.relation == "closes"]
    return sorted(likely[:MAX_MATCHES], key=lambda match: match.number)


def plans(index: Index, owner: Owner, kind: Kind) -> list[Plan]:
    """Return those of an owner's repositories that sync the kind, and have not turned comments off."""
    synced = index.catalog.synced_under(owner)
    found = (Plan(index, str(r.address), kind) for r in synced if kind == "pull" or index.syncs_issues(r))
    return [plan for plan in found if plan.choice is not False]


def switch(index: Index, owner: Owner, kind: Kind, *, on: bool, since: datetime | None = None) -> None:
    """Turn the service's comments on or off for each repository, now or later, that makes no choice."""
    for plan in plans(index, owner, kind):
        if plan.choice is None:
            plan.start(since)
    index.catalog.follow(replace(owner, comments=owner.comments | {kind} if on else owner.comments - {kind}))
