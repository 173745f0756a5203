"""Implements the Forge protocol over GitLab's API."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from urllib.parse import quote

import msgspec

from indexer.forges.forge import Listed, Remark, Standing
from indexer.forges.gitlab.listing import PATHS, GitLabLister, encoded, login
from indexer.forges.http import Transport, passing_over
from indexer.forges.rest import Json, RestForge
from indexer.model import Kind, Live, Repository

_CHECKS = {"success": "passing", "failed": "failing", "canceled": "failing", "skipped": "none", None: "none"}
_CONFLICTS = {"can_be_merged": "no", "cannot_be_merged": "yes"}
_DEVELOPER = 30  # the least role that may close other people's merge requests
_QUICK_ACTION = re.compile(r"^([ \t\r]*)/", re.MULTILINE)


class Adapter(RestForge):
    """This is the forge for one GitLab. The Forge protocol documents each method."""

    fork_field, name_field, prunes_refs = "forked_from_project", "path_with_namespace", True

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._heads: dict[str, dict[int, str]] = {}  # by each project's path

    def repositories(self, owner: str) -> Iterator[Listed]:
        name, query = encoded(self._transport, owner), "order_by=id&sort=asc&per_page=100"
        path, group = f"/users/{name}/projects?{query}", None
        with self._transport.parsing():
            with passing_over(404):
                group = self._transport.read(f"/groups/{name}?with_projects=false").data["id"]
                path = f"/groups/{group:d}/projects?include_subgroups=true&with_shared=false&{query}"
            for one in self._transport.items(path):
                here, is_fork = self._site.address(one["path_with_namespace"]), "forked_from_project" in one
                owner_id = str(group or one["namespace"]["id"])
                yield Listed(here.path, str(one["id"]), owner_id, is_fork, one.get("archived", False))

    def lister(self, repo: Repository, kind: Kind) -> GitLabLister:
        return GitLabLister(self._transport, repo, kind, self._heads.setdefault(repo.path, {}))

    def heads(self, repo: Repository, numbers: Sequence[int]) -> dict[int, str]:
        known = self._heads.setdefault(repo.path, {})
        with self._transport.parsing():
            self.lister(repo, "pull").read_heads([number for number in numbers if number not in known])
        return {number: known[number] for number in numbers if known.get(number)}

    def standings(self, repo: Repository, kind: Kind, numbers: Sequence[int]) -> dict[int, Standing]:
        lister = self.lister(repo, kind)
        with self._transport.parsing():
            return {
                number: Standing(
                    lister.record(item),
                    lister.is_locked(item),
                    tuple(item["labels"]),
                    item.get("sha"),
                    self._our_closing(self._item(repo, kind, number)) if self.token else None,
                    self._live(self._item(repo, kind, number), item) if kind == "pull" else Live(),
                )
                for number in numbers
                if (item := lister.one(number))
            }

    def is_public(self, repo: Repository) -> bool:
        root, anybody = self._root(repo), self._transport.under(None)
        with anybody, anybody.parsing(), passing_over(401, 403, 404):
            anybody.exchange("GET", f"{root}/merge_requests?per_page=1")
            # Issues that are for members only look like none, and only somebody with a token is told which.
            return bool(anybody.exchange("GET", f"{root}/issues?per_page=1").data) or (
                self._transport.exchange("GET", root).data.get("issues_access_level", "private") != "private"
            )
        return False

    def is_maintainer(self, repo: Repository, account: str) -> bool:
        with self._transport.parsing():
            members = self._transport.items(f"{self._root(repo)}/members/all?query={quote(account)}")
            return any(one["username"] == account and one["access_level"] >= _DEVELOPER for one in members)

    def comments(self, repo: Repository, kind: Kind, number: int) -> list[Remark]:
        with self._transport.parsing():
            notes = self._transport.items(f"{self._item(repo, kind, number)}/notes?sort=asc&per_page=100")
            public = (one for one in notes if not (one["system"] or one.get("internal")))
            return [
                Remark(f"{n['id']:d}", login(n["author"]), n["body"], _time(n), self._is_us(n["author"]))
                for n in public
            ]

    def add_comment(self, repo: Repository, kind: Kind, number: int, text: str) -> None:
        self._transport.write("POST", f"{self._item(repo, kind, number)}/notes", _note(text))

    def edit_comment(self, repo: Repository, kind: Kind, number: int, comment: str, text: str) -> None:
        self._transport.write("PUT", f"{self._item(repo, kind, number)}/notes/{comment}", _note(text))

    def delete_comment(self, repo: Repository, kind: Kind, number: int, comment: str) -> None:
        with passing_over(404):
            self._transport.write("DELETE", f"{self._item(repo, kind, number)}/notes/{comment}")

    def set_label(self, repo: Repository, kind: Kind, number: int, label: str, *, on: bool) -> None:
        change = {"add_labels" if on else "remove_labels": label}
        self._transport.write("PUT", self._item(repo, kind, number), change)

    def close_as_duplicate(self, repo: Repository, kind: Kind, number: int, original: int) -> None:
        # Only a quick action can name the original.
        self._transport.write("PUT", self._item(repo, kind, number), {"state_event": "close"})

    def reopen(self, repo: Repository, kind: Kind, number: int) -> None:
        self._transport.write("PUT", self._item(repo, kind, number), {"state_event": "reopen"})

    def _our_closing(self, path: str) -> datetime | None:
        events = self._transport.items(f"{path}/resource_state_events?per_page=100")
        last = max((event for event in events if event["state"] == "closed"), key=_time, default=None)
        return _time(last) if last and self._is_us(last["user"]) else None

    def _live(self, path: str, item: Json) -> Live:
        live = {"conflicts": _CONFLICTS.get(item.get("merge_status", ""), "unknown")}
        if "head_pipeline" in item:  # which it is only for those who may read pipelines
            live["checks"] = _CHECKS.get((item["head_pipeline"] or {}).get("status"), "pending")
        if item.get("detailed_merge_status") == "requested_changes":
            live["reviews"] = "changes requested"
        elif self.token:
            approvers = self._transport.read(f"{path}/approvals").data["approved_by"]
            live["reviews"] = "approved" if approvers else "none"
        return msgspec.convert(live, Live)

    def _root(self, repo: Repository) -> str:
        """Name a project by its id where that is known, since a path may move or pass to another."""
        return f"/projects/{int(repo.forge_id) if repo.forge_id else encoded(self._transport, repo.path)}"

    def _item(self, repo: Repository, kind: Kind, number: int) -> str:
        return f"{self._root(repo)}/{PATHS[kind]}/{number}"


def _time(entry: Json) -> datetime:
    return datetime.fromisoformat(entry["created_at"])


def _note(text: str) -> Json:
    """Escape a slash that starts a line, where GitLab would run it as a quick action."""
    return {"body": _QUICK_ACTION.sub(r"\1\\/", text)}
