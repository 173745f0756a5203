"""Holds what the forges' REST APIs have in common. Gitea's is modelled on GitHub's, and shares the most."""

import re
from abc import ABC, abstractmethod
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from indexer.analysis.diffs import fit, without_context
from indexer.errors import InputError
from indexer.forges.forge import (
    LONG_AGO,
    Batch,
    Forge,
    ForgeError,
    Listed,
    Listing,
    MissingError,
    MovedError,
    Page,
    Remark,
    ReplacedError,
)
from indexer.forges.http import Reply, Transport, passing_over
from indexer.model import Address, Kind, Origin, Record, Repository
from indexer.refs import citations

Json = dict[str, Any]

MAX_FETCHED_FILES, _MAX_CLOSED = 300, 100
EVENTS = ("created", "updated", "closed", "merged")
PLURALS = {"pull": "pull requests", "issue": "issues"}


class Lister(ABC):
    """A lister reads one repository's items of one kind, and raises if it is gone, moved or another.

    `sync/paging.py` decides which pages it reads.
    """

    api = "rest"  # names the positions, since one API cannot read the cursors of another
    fuller_api = ""  # one that gives all that this one does
    shifts = True  # whether cursors count items, so that one that leaves a list moves the rest
    name_field, lock_field = "full_name", "is_locked"

    def __init__(self, transport: Transport, repo: Repository, kind: Kind, root: str) -> None:
        """`root` is the repository's path in the API."""
        self._transport, self._repo, self.kind, self._root = transport, repo, kind, root
        self._off = Page([], notice=f"{repo.name} has its {PLURALS[kind]} turned off.")
        self._forbidden = Page([], notice=f"The token may not read the issues of {repo.name}.")
        self._facts: Json = {}
        self.tuning: Json = {}  # what it has learned, such as a page size, which is kept for later runs
        self.forge_id = repo.forge_id or ""  # the repository's, once a page has been read

    def page(
        self,
        listing: Listing,
        cursor: str,
        *,
        only_one: bool = False,
        brief: bool = False,
        since: datetime = LONG_AGO,
    ) -> Page:
        """Read a page, where "" is the first. If `brief`, items need only their numbers and `updated_at`.

        The list of changes may leave out those from before `since`, if the page says so.
        """
        with self._transport.parsing():
            return self._page(listing, cursor, only_one, brief, since)

    @abstractmethod
    def _page(self, listing: Listing, cursor: str, only_one: bool, brief: bool, since: datetime) -> Page: ...

    @abstractmethod
    def one(self, number: int) -> Json | None:
        """Return an item as the API has it, if it is there and of this kind."""

    @abstractmethod
    def record(self, item: Json) -> Record: ...

    @abstractmethod
    def with_diff(self, pull: Record) -> Record: ...

    def is_locked(self, item: Json) -> bool:
        return bool(item[self.lock_field] or self.look_up().get("archived"))

    def is_for_members(self) -> bool:
        return False

    def look_up(self) -> Json:
        """Ask once for the repository itself, which also answers to its former names."""
        with passing_over(404):
            self._facts = self._facts or self._transport.read(self._root).data
            self._identify(self._facts["id"], self._facts[self.name_field])
            return self._facts
        private = f"it is private and needs {self._transport.site.token_advice}"
        raise MissingError(self._repo, "the token has no access to it" if self._transport.token else private)

    def _read(self, path: str) -> Reply | None:
        """Get a path under the root. Return None for what the repository lacks, unless it is gone itself."""
        with passing_over(404, 410):
            return self._transport.read(self._root + path)
        self._facts = {}
        self.look_up()
        return None

    def _closed_by(self, text: str, keywords: re.Pattern[str]) -> list[int]:
        """Return the repository's own issues among those that are cited in a match of the keywords."""
        refs = (ref for found in keywords.finditer(text) for _, ref in citations(found[0]))
        own = (ref.number for ref in refs if not ref.repo or ref.repo.path == self._repo.path)
        return sorted(set(islice(own, _MAX_CLOSED)))

    def _identify(self, forge_id: int, name: str) -> None:
        """Note the id in a reply, and check that the reply is about the repository that was asked for."""
        if self.forge_id not in ("", str(forge_id)):
            raise ReplacedError(self._repo)
        if (path := self._transport.site.address(name).path) != self._repo.path:
            raise MovedError(self._repo, path)
        self.forge_id = str(int(forge_id))


class RestForge(Forge):
    """This is the part of the Forge protocol that is the same for all."""

    fork_field, name_field = "parent", "full_name"

    def __init__(self, transport: Transport) -> None:
        self._transport, self._site = transport, transport.site
        self.kind, self.api_url = transport.site.kind, transport.site.api_url

    @property
    def token(self) -> str | None:
        return self._transport.token

    def item(self, repo: Repository, kind: Kind, number: int, *, diff: bool = True) -> Batch:
        lister = self.lister(repo, kind)
        with self._transport.parsing():
            if not (item := lister.one(number)):
                return Batch(lister.forge_id, [], gone=number)
            record = lister.with_diff(lister.record(item)) if diff and kind == "pull" else lister.record(item)
            return Batch(lister.forge_id, [record], None, lister.is_locked(item), lister.is_for_members())

    def parent(self, repo: Repository) -> Address | None:
        with self._transport.parsing():
            parent = self._transport.exchange("GET", self._root(repo)).data.get(self.fork_field)
            return self._site.address(parent[self.name_field]) if parent else None

    def clone_url(self, repo: Repository) -> str:
        return f"{self._site.url}/{self._site.full_name(repo.path)}.git"

    def require_writer(self) -> None:
        if not self.token:
            need = f"a {self._site.conventions.title} token that may write to pull requests or issues"
            raise InputError(f"Writes need {need}. Set {self._site.token_advice}.")

    def close(self) -> None:
        self._transport.close()

    def _root(self, repo: Repository) -> str:
        return f"/repos/{self._site.full_name(repo.path)}"

    def _is_us(self, account: Json | None) -> bool:
        return bool(self.token and account and account["id"] == self._id)

    @cached_property
    def _id(self) -> int:
        return int(self._transport.read("/user").data["id"])


class HubForge(RestForge):
    """This is the part of the Forge protocol for which GitHub and Gitea take the same requests."""

    def comments(self, repo: Repository, kind: Kind, number: int) -> list[Remark]:
        with self._transport.parsing():
            listed = self._transport.items(f"{self._root(repo)}/issues/{number}/comments?per_page=100")
            return list(map(self._remark, listed))

    def add_comment(self, repo: Repository, kind: Kind, number: int, text: str) -> None:
        self._transport.write("POST", f"{self._root(repo)}/issues/{number}/comments", {"body": text})

    def edit_comment(self, repo: Repository, kind: Kind, number: int, comment: str, text: str) -> None:
        self._transport.write("PATCH", f"{self._root(repo)}/issues/comments/{comment}", {"body": text})

    def delete_comment(self, repo: Repository, kind: Kind, number: int, comment: str) -> None:
        with passing_over(404):
            self._transport.write("DELETE", f"{self._root(repo)}/issues/comments/{comment}")

    def _listed(self, one: Json) -> Listed:
        path = self._site.address(one["full_name"]).path
        return Listed(path, str(one["id"]), str(one["owner"]["id"]), one["fork"], one["archived"])

    def _remark(self, comment: Json) -> Remark:
        user, at = comment["user"], datetime.fromisoformat(comment["created_at"])
        author, text = user and user["login"], comment.get("body") or ""
        return Remark(str(int(comment["id"])), author, text, at, self._is_us(user))


def from_rest(item: Json, **fields: object) -> Record:
    """Read an item of GitHub or Gitea, which has no files. `fields` replace what would be read."""
    usual = {
        "kind": "pull" if "base" in item or item.get("pull_request") is not None else "issue",
        "state": "merged" if item.get("merged_at") and item["state"] != "open" else item["state"],
        "author": item["user"] and item["user"]["login"],
        "draft": item.get("draft"),
        "url": item["html_url"],
        "base": item.get("base", {}).get("ref"),
        "head": item.get("head", {}).get("ref"),
        **{f"{event}_at": item.get(f"{event}_at") for event in EVENTS},
    }
    return make_record(item["number"], item["title"], item["body"], **usual | fields)


def make_record(number: int, title: str, body: str | None, **fields: object) -> Record:
    """Make a record of a reply's values, and refuse any that no record may hold."""
    fields |= {"number": number, "title": _text(title), "body": _text(body or ""), "source": "forge"}
    try:
        return msgspec.convert(fields, Record)
    except msgspec.ValidationError as error:
        raise ForgeError(f"The forge sent a record that cannot be read: {error}") from error


def with_files(record: Record, files: list[Json], *, cut: bool) -> Record:
    """Add the paths and the diff from REST's list of a pull request's files."""
    diff = fit([_section(file).encode(errors="replace") for file in files])
    return with_paths(replace(record, diff=diff), [file["filename"] for file in files], cut=cut)


def with_paths(record: Record, paths: list[str], *, cut: bool) -> Record:
    """Add a pull request's files. A list that is `cut` gives way to a whole one."""
    record = replace(record, files=tuple(map(_text, paths)))
    origin = Origin("forge", record.updated_at, cut=True)
    return replace(record, inferred=("files",), origins={"files": origin}) if cut else record


def _section(file: Json) -> str:
    new = file["filename"].replace("\n", r"\n")
    old = file.get("previous_filename", new).replace("\n", r"\n")
    lines = ["", f"diff --git a/{old} b/{new}"]
    if file.get("patch"):
        lines.append("--- /dev/null" if file.get("status") == "added" else f"--- a/{old}")
        lines.append("+++ /dev/null" if file.get("status") == "removed" else f"+++ b/{new}")
        lines += without_context(file["patch"])
    return "\n".join(lines)


def _text(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can spell and no store takes."""
    return text.encode(errors="replace").decode()
