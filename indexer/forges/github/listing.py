"""Reads one repository's items of one kind: over GraphQL with a token, and over REST without."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import parse_qs, urlsplit

from indexer.forges.forge import ForgeError, Listing, Page, Standing
from indexer.forges.github import queries
from indexer.forges.github.replies import from_graphql, nodes, standing
from indexer.forges.http import OverloadError, Reply, passing_over
from indexer.forges.rest import MAX_FETCHED_FILES, Json, Lister, from_rest, with_files
from indexer.model import Record

MAX_PAGE = 50
GROW_AFTER = 4  # good pages in a row

_LISTS = {"open": "open&sort=created", "created": "all&sort=created", "updated": "all&sort=updated"}
# It starts our cursors. One without it is from when the history was read oldest first.
_NEWEST_FIRST = "<"


class RestLister(Lister):
    """This reads full pages, since it may have only 60 requests an hour."""

    fuller_api = "graphql"

    def _page(self, listing: Listing, cursor: str, only_one: bool, brief: bool, since: datetime) -> Page:
        if self.kind == "issue" and not self.look_up().get("has_issues", True):
            return self._off
        # Newest first, so a new or edited item shifts the pages towards a repeat, never a gap.
        query = cursor or f"state={_LISTS[listing]}&direction=desc&per_page={1 if only_one else 100}"
        if not (reply := self._read(f"/{self.kind}s?{query}")):
            return self._off
        items, last = list(map(self.record, reply.data[:])), parse_qs(urlsplit(reply.link("last")).query)
        total = int(last.get("page", [len(items)])[0]) if only_one and self.kind == "pull" else None
        if not items:
            self.look_up()
        return Page(items, urlsplit(reply.link("next")).query or None, total, reply.time)

    def one(self, number: int) -> Json | None:
        if not (reply := self._read(f"/{self.kind}s/{number}")):
            return None
        record = self.record(reply.data)
        # A transferred issue redirects to its new home, and a pull request answers as an issue too.
        is_here = str(record.url).lower().rsplit("/", 2)[0].endswith(f"/{self._repo.path}")
        return reply.data if is_here and record.kind == self.kind else None

    def is_locked(self, item: Json) -> bool:
        return bool(item.get("locked"))

    def with_diff(self, pull: Record) -> Record:
        with passing_over(406, 422):  # too large for GitHub to diff
            listed = self._transport.items(f"{self._root}/pulls/{pull.number}/files?per_page=100")
            files = list(islice(listed, MAX_FETCHED_FILES))
            return with_files(pull, files, cut=len(files) == MAX_FETCHED_FILES)
        return pull

    def record(self, item: Json) -> Record:
        if self.kind == "pull":
            self._identify(item["base"]["repo"]["id"], item["base"]["repo"]["full_name"])
        else:
            self.look_up()  # an issue does not give its repository's id
        return from_rest(item)


class GraphqlLister(RestLister):
    """This reads pages as large as GitHub can answer in time. REST explains a missing repository."""

    api, fuller_api, shifts = "graphql", "", False
    _streak, _on_trial = 0, False

    @cached_property
    def _graphql(self) -> queries.Graphql:
        return queries.Graphql(self._transport)

    def _page(self, listing: Listing, cursor: str, only_one: bool, brief: bool, since: datetime) -> Page:
        self.tuning = {"page_size": MAX_PAGE, "grow_after": GROW_AFTER} | self.tuning
        if brief:
            return self._list(queries.DATES, listing, cursor, 100, holes=True)
        fields = queries.FIELDS[self.kind] + queries.EVENTS + (queries.FILES if self.kind == "pull" else "")
        while True:
            size = 1 if only_one else self.tuning["page_size"]
            with suppress(OverloadError):
                page = self._list(fields, listing, cursor, size, attempts=1 if size > 1 else 3)
                self._grow()
                return page
            if size <= 1:  # with nothing left to give up, part of a reply is better than none
                return self._list(queries.FIELDS[self.kind], listing, cursor, 1, holes=True)
            self._shrink(size)

    def one(self, number: int) -> Json | None:
        query = queries.item_query(self.kind, queries.FIELDS[self.kind] + queries.EVENTS)
        found, errors, _ = self._ask(query, {"number": number})
        if node := found.get("item"):
            return {**node, "locked": node["locked"] or found["isArchived"]}
        if errors[0].get("type") != "NOT_FOUND":
            raise self._refusal(errors)
        return None

    def record(self, item: Json) -> Record:
        return from_graphql(item)

    def standings(self, numbers: Sequence[int]) -> dict[int, Standing]:
        found, errors, reply = self._ask(queries.standings_query(self.kind, numbers), {})
        if not found:
            raise self._refusal(errors)
        standings, viewer = {}, reply.data["data"]["viewer"]["login"]
        for number in numbers:
            own = [error for error in errors if f"n{number}" in error.get("path", ())]
            if node := found[f"n{number}"]:
                # What the token may not read is null, as is what an item has none of.
                denied = {error["path"][2] for error in own}
                readable = {name: value for name, value in node.items() if name not in denied}
                standings[number] = standing(readable, viewer, found["isArchived"])
            elif own[0].get("type") != "NOT_FOUND":
                raise self._refusal(own)
        return standings

    def deletions(self, number: int) -> list[Json]:
        """Return the events that tell of an item's deleted comments."""
        found = self._ask(queries.item_query(self.kind, queries.DELETIONS), {"number": number})[0]
        return list(nodes((found.get("item") or {}).get("timelineItems")))

    def _grow(self) -> None:
        self._streak += 1
        if self._on_trial and self._streak >= GROW_AFTER:
            self.tuning["grow_after"], self._on_trial = GROW_AFTER, False
        if self._streak >= self.tuning["grow_after"] and (size := self.tuning["page_size"]) < MAX_PAGE:
            self.tuning["page_size"], self._streak, self._on_trial = min(size * 2, MAX_PAGE), 0, True

    def _shrink(self, size: int) -> None:
        """Halve the pages. Each time that a larger size fails on trial, the next trial is put off longer."""
        if self._on_trial:
            self.tuning["grow_after"] = min(self.tuning["grow_after"] * 4, 1024)
        self.tuning["page_size"], self._streak, self._on_trial = size // 2, 0, False
        self._transport.wait(f"{self._repo.host} failed to answer", 0.25)

    def _list(self, fields: str, listing: Listing, cursor: str, size: int, **options: Any) -> Page:
        mark = _NEWEST_FIRST if listing == "created" and cursor[:1] in ("", _NEWEST_FIRST) else ""
        order = queries.ORDERS["oldest" if listing == "created" and not mark else listing]
        variables = {"size": size, "after": cursor.removeprefix(mark) or None, "order": order}
        query = queries.list_query(self.kind, fields, only_open=listing == "open")
        found, errors, reply = self._ask(query, variables, **options)
        if found.get("enabled") is False:
            return self._off
        if not (listed := found.get("items")):
            if cursor and errors[0].get("type") == "INVALID_CURSOR_ARGUMENTS":
                return self._list(fields, listing, "", size, **options)
            if self.kind == "issue" and errors[0].get("type") == "FORBIDDEN":
                return self._forbidden
            raise self._refusal(errors)
        after = mark + listed["pageInfo"]["endCursor"] if listed["pageInfo"]["hasNextPage"] else None
        if after == cursor:
            raise ValueError("the list does not advance")
        items = list(map(_dated if fields == queries.DATES else from_graphql, nodes(listed)))
        return Page(items, after, int(listed["totalCount"]), reply.time)

    def _ask(self, query: str, variables: Json, **options: Any) -> tuple[Json, list[Json], Reply]:
        owner, _, name = self._repo.path.partition("/")
        reply = self._graphql.ask(query, {"owner": owner, "name": name, **variables}, **options)
        found, errors = (reply.data.get("data") or {}).get("repository"), reply.data.get("errors") or []
        if found:
            self._identify(found["databaseId"], found["nameWithOwner"])
        elif errors[0].get("type") == "NOT_FOUND":
            self.look_up()
        return found or {}, errors, reply

    def _refusal(self, errors: list[Json]) -> ForgeError:
        return ForgeError(f"{self._repo.host} refused the query: {str(errors[0]['message'])[:300]}")


def _dated(node: Json) -> Record:
    return Record(number=node["number"], title="", updated_at=datetime.fromisoformat(node["updatedAt"]))
