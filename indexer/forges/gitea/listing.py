"""Reads one repository's items of one kind from Gitea."""

import re
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from indexer.analysis.diffs import FILE_START, fit, split_files, without_context
from indexer.forges.forge import Listing, Page
from indexer.forges.http import passing_over
from indexer.forges.rest import Json, Lister, from_rest, with_paths
from indexer.model import Record, now

PAGE = 50  # the most that a server gives by default. It cuts a larger limit down to its own.

_LISTS = {"open": "state=open", "created": "state=all", "updated": "state=all&sort=recentupdate"}
_RECENT = timedelta(days=30)  # where a deletion is looked for first
_MAX_DIFF = 8 << 20  # bytes
_GHOST = -1  # the id that stands for every deleted account
# The API does not say which issues a pull request closes, so these are Gitea's default keywords.
_CLOSES = re.compile(r"(?<![^\s(\[])(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? [\w./-]{0,200}#\d+\b", re.I)


class GiteaLister(Lister):
    """This follows page numbers, since the server's links name its public URL, which may not be ours."""

    def _page(self, listing: Listing, cursor: str, only_one: bool, brief: bool, since: datetime) -> Page:
        if listing != "updated" or self.kind == "pull" or only_one:
            return self._numbered(_LISTS[listing], int(cursor or 1), 1 if only_one else PAGE)
        if brief and not cursor:
            return self._changed(now() - _RECENT)._replace(next="all")
        return self._changed(since)

    def one(self, number: int) -> Json | None:
        reply = self._read(f"/{self.kind}s/{number}")
        return reply.data if reply and self.record(reply.data).kind == self.kind else None

    def record(self, item: Json) -> Record:
        home, user = item.get("repository") or item["base"]["repo"], item["user"]
        self._identify(home["id"], home["full_name"])
        fields = {"author": item.get("original_author") or (user["login"] if user["id"] != _GHOST else None)}
        if "base" in item:
            closes = self._closed_by(f"{item['title']}\n{item['body']}", _CLOSES)
            # Once the branch is deleted, only its label has the name.
            fields |= {"closes": closes, "head": item["head"]["label"] or None}
        return from_rest(item, **fields)

    def with_diff(self, pull: Record) -> Record:
        raw = self._transport.read(f"{self._root}/pulls/{pull.number}.diff", _MAX_DIFF).data
        start = FILE_START.decode()
        files = [start + text for text in f"\n{raw.decode(errors='replace')}".split(start)[1:]]
        sections = ["\n".join([text.partition("\n@@ ")[0], *without_context(text)]) for text in files]
        paths = [path for path, _ in split_files("".join(sections))]  # not a picture, nor a mere rename
        pull = replace(pull, diff=fit([section.encode() for section in sections]))
        return with_paths(pull, paths, cut=len(paths) < len(files) or len(raw) >= _MAX_DIFF)

    def _numbered(self, query: str, number: int, size: int = PAGE) -> Page:
        if self.kind == "pull":
            return self._ask(f"/pulls?{query}&page={number}&limit={size}", number)
        with passing_over(403):
            return self._ask(f"/issues?type=issues&{query}&page={number}&limit={size}", number)
        return self._forbidden

    def _ask(self, path: str, number: int) -> Page:
        if not (reply := self._read(path)):
            return Page([], total=0) if self.kind == "pull" and self.look_up()["empty"] else self._off
        if not (items := [self.record(item) for item in reply.data[:] if item]):
            self.look_up()
        following = str(number + 1) if reply.link("next") else None
        return Page(items, following, int(reply.response.headers["X-Total-Count"]), reply.time)

    def _changed(self, since: datetime) -> Page:
        """Read all the issues that changed after a time as one page, since Gitea cannot sort them by that."""
        query = f"state=all&since={since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        pages = [self._numbered(query, 1)]
        while pages[-1].next:
            pages.append(self._numbered(query, len(pages) + 1))
            if (pages[-1].total or 0) < (pages[-2].total or 0):  # a deletion has pulled one onto a read page
                pages = [self._numbered(query, 1)]
        found = {item.number: item for page in pages for item in page.items}
        items = sorted(found.values(), key=lambda item: item.updated_at or since, reverse=True)
        total = self._numbered("state=all", 1, 1).total
        return pages[0]._replace(items=items, next=None, total=total, since=since)
