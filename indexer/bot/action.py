"""Does one job of a workflow, on a store that comes from a cache and that most jobs do not save again."""

import re
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

from zstandard import ZstdCompressor

from indexer.bot.comments import Change, Plan
from indexer.bot.markdown import MARKER, link, literal
from indexer.errors import PrdupError
from indexer.forges import Job, connect, default_site
from indexer.forges.conventions import conventions
from indexer.forges.forge import Forge, LimitError, OwnComment
from indexer.index import Index
from indexer.metadata import Cached, Comment
from indexer.model import UNDATED, Issue, Item, Kind, PullRequest, now
from indexer.sync import CloneError, Watcher, sync
from indexer.sync.items import SyncedCollection
from indexer.sync.objections import hear, objections
from indexer.sync.paging import OVERLAP

# An entry leaves the cache a week after the next replaces it. So the cache holds a week's worth of saves,
# and one more at each end of that week: at most 1 GB.
WEEK, WEEKLY_BYTES, MAX_BYTES = timedelta(days=7), 500_000_000, 250_000_000
# These leave some of the 1,000 requests an hour to comments, and to the repository's other workflows.
PAGES, DIFFS, DIFFS_FOR_AN_ITEM = 200, 200, 30
_MOST_SLEEP = 180  # seconds in all
_HEAD_START = timedelta(minutes=15)  # so that a schedule and an item's own job do not both post
_MOST_SHOWN = 100  # items, since a summary may have 1 MiB


class Action(Watcher):
    """An action syncs, comments or reports, and tells the runner whether to save the store."""

    def __init__(self, folder: Path, kinds: tuple[Kind, ...], *, post: bool) -> None:
        self._job, self._folder, self._kinds, self._post = Job(), folder, kinds, post
        self._notes, self._entries, self._slept, self._failed = list[str](), list[str](), 0.0, False
        self._has_news = False  # of comments, which only the store can remember

    def run(self) -> bool:
        """Say whether the job passes. One for an item always does, since its author can mend nothing."""
        with Index(self._folder) as index:
            cached = index.metadata().get(Cached) or Cached()
            through, saves = cached.through, self._job.may_save and now() >= cached.next_save
            try:
                if saves or index.status():
                    through = self._cover(index, through, saves)
                else:
                    self.message("There is no index yet. The next scheduled run builds it.")
            except LimitError as error:
                self.message(f"{error} A later run goes on.")
            except PrdupError as error:
                self.message(str(error.__cause__ if isinstance(error, CloneError) else error), failed=True)
            saves = saves and bool(index.status())
        # Jobs that began from the same entry choose the same key, and only one of them gets it.
        admitted = (saves or self._has_news) and self._admit(cached, through if saves else None)
        key = f"prdup-store-{cached.next_save.isoformat()}" if admitted else ""
        if self._entries[_MOST_SHOWN:]:
            self._entries[_MOST_SHOWN:] = ["- The log has the rest."]
        parts = ["## prdup", "\n".join(self._entries) or "Nothing to report.", *map(literal, self._notes)]
        self._job.finish("\n\n".join(parts), key)
        return bool(self._job.number) or not self._failed

    def message(self, text: str, *, failed: bool = False) -> None:
        self._failed |= failed
        self._notes.append(text)
        self._job.log(text)

    def wait(self, reason: str, seconds: float) -> None:
        self._slept += seconds if seconds > 1 else 0  # writes are a second apart
        if self._slept > _MOST_SLEEP:
            raise LimitError(f"{reason}.")
        super().wait(reason, seconds)

    def _cover(self, index: Index, through: datetime, saves: bool) -> datetime:
        """Deal with what has changed after a time, and return the time that is then covered."""
        job, is_first, issues = self._job, saves and through == UNDATED, "issue" in self._kinds
        name, pages = str(default_site().address(job.repo)), PAGES if saves else 0
        name = sync(index, name, diffs=is_first, issues=issues, pages=pages, watcher=self).repo
        changed = [one for one in index.export(name, diffs=False) if (one.updated_at or UNDATED) > through]
        pulls = [one.number for one in reversed(changed) if one.kind == "pull"]
        with closing(connect(repo := index.catalog.resolve(name), wait=self.wait)) as forge:
            if saves and not is_first and len(pulls) > DIFFS:
                sync(index, name, pages=0, watcher=self)  # which fetches the clone
            elif not is_first and (not job.number or job.kind == "pull"):
                wanted = {job.number, *pulls[:DIFFS_FOR_AN_ITEM]} if job.number else pulls[:DIFFS]
                SyncedCollection(index, repo, "pull", forge, self).fetch(wanted, diffs=True)
            for kind in self._kinds:
                if not job.number or kind == job.kind:
                    self._comment(index, name, kind, forge, [one for one in changed if one.kind == kind])
        return max([through, *(one.updated_at - OVERLAP for one in changed if one.updated_at)])

    def _comment(self, index: Index, repo: str, kind: Kind, forge: Forge, changed: list[Item]) -> None:
        plan, job, posts = Plan(index, repo, kind), self._job, self._post and self._job.may_comment
        if not self._post:
            plan.disable()  # so that posting, whenever it is turned on, leaves older items alone
        since, own = plan.since(), [job.number] if job.number else None
        if posts:
            plan.start(since)
            due = (one for one in changed if one.state == "open" and (one.created_at or UNDATED) >= since)
            noted = (one.number for one in plan.changes(since) if one.before)
            for number in own or sorted({*(one.number for one in due), *noted}):
                _recall(index, OwnComment(forge, plan.repo, kind, number, MARKER), self)
        for change in (one for one in plan.changes(since, own) if not own or one.number in own):
            item = index.get(repo, change.number, kind=kind)
            if not posts:
                why = "a fork's job cannot comment, so the schedule will" if self._post else "posting is off"
                self._show(item, change, f"not posted, because {why}.")
            elif job.is_scheduled and (item.created_at or UNDATED) > now() - _HEAD_START:
                self._show(item, change, "left to its own job, or to the next run.")
            else:
                said, result = plan.write(forge, change, self)
                self._failed |= result == "failed"
                self._has_news |= result == "written" and not conventions(plan.repo).shows_deletions
                self._show(item, change, literal(said) if result == "failed" else said)

    def _show(self, item: PullRequest | Issue, change: Change, outcome: str) -> None:
        cited = ", ".join(f"#{match.number}" for match in change.cited) or "nothing now"
        self._job.log(f"{item.url} matches {cited}: {outcome}")
        lines = [f"- {link(item)}: {outcome}"]
        for match in change.cited:
            verb = "may duplicate" if match.kind == item.kind else "may be fixed by"
            reasons = ", ".join(map(literal, match.reasons[:3]))
            lines.append(f"{verb} {link(match)} ({match.state or 'state unknown'}): {reasons}")
        self._entries.append("\n  - ".join(lines))

    def _admit(self, cached: Cached, through: datetime | None) -> bool:
        """Say whether the store fits the cache. The larger it is, the longer the next save must wait."""
        with (self._folder / "prdup.sqlite3").open("rb") as file:
            size = sum(map(len, ZstdCompressor().read_to_iter(file)))
        if size > MAX_BYTES:
            self.message(f"{size / 1e6:.0f} MB is too much to cache. Use `prdup serve`.", failed=True)
            return False
        if through:
            cached = Cached(through, now() + WEEK * (size / WEEKLY_BYTES))
        else:  # a save out of turn only needs to lead to a new key
            cached = Cached(cached.through, cached.next_save + timedelta.resolution)
        with Index(self._folder) as index:
            index.metadata().put(cached)
        self.message(f"Saving {size / 1e6:.1f} MB. The next save is after {cached.next_save:%F %R} UTC.")
        return True


def _recall(index: Index, comment: OwnComment, watcher: Watcher) -> None:
    """Learn from the forge what the jobs that saved nothing have done about an item's comment."""
    forge, repo, kind, number, _ = comment
    metadata, remarks = index.metadata(repo, kind), forge.comments(repo, kind, number)
    objectors = (one.author for one in remarks if one.is_by_a_person and list(objections(one.text)))
    if own := comment.copies(remarks):
        names = tuple(map(int, re.findall(r"^[#!](\d+) ", own[0].text, re.MULTILINE)))
        metadata.put(Comment(own[0].text, names), str(number))
        hear(index, repo, kind, forge, watcher, [number])
    elif any(author and forge.is_maintainer(repo, author) for author in objectors):
        metadata.put(Comment(deleted=True), str(number))
    elif conventions(repo).shows_deletions and not any(one.text.startswith(MARKER) for one in remarks):
        # One of those jobs may have removed it, and the item's history will say if a person did.
        noted = metadata.get(Comment, str(number))
        metadata.swap(Comment, str(number), noted, noted if noted and noted.deleted else None)
