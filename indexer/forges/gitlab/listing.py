"""Reads one GitLab project's merge requests or issues, without ever giving a confidential one."""

import re
from datetime import datetime, timedelta
from itertools import islice
from urllib.parse import parse_qsl, quote, urlencode

from msgspec.structs import replace

from indexer.forges.forge import Listing, Page
from indexer.forges.http import Reply, Transport
from indexer.forges.rest import EVENTS, MAX_FETCHED_FILES, Json, Lister, make_record, with_files
from indexer.model import MAX_BODY, Kind, Origin, Record, Repository

PATHS = {"pull": "merge_requests", "issue": "issues"}

_STATES = {"opened": "open", "locked": "open"}  # a merge request is locked while it is being merged
_BOT = re.compile(r"(?:project|group)_\d+_bot\w*|service_account_\w+")
# GitLab's default closing pattern. Asking which issues a merge request closes would cost a request each.
_CLOSING = re.compile(
    r"\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?):? +"
    r"(?:(?:issues? +)?[\w.:/-]{0,300}(?:#|/issues/|/work_items/)\d+,? *(?:and +)?)+",
    re.IGNORECASE,
)


class GitLabLister(Lister):
    """This pages by dates, since an offset skips an item when another leaves the list."""

    shifts, name_field, lock_field = False, "path_with_namespace", "discussion_locked"

    def __init__(self, transport: Transport, repo: Repository, kind: Kind, heads: dict[int, str]) -> None:
        """`heads` is given the head commit of each merge request that is read."""
        super().__init__(transport, repo, kind, f"/projects/{encoded(transport, repo.path)}")
        self._heads = heads

    def _page(self, listing: Listing, cursor: str, only_one: bool, brief: bool, since: datetime) -> Page:
        field, place = "updated" if listing == "updated" else "created", dict(parse_qsl(cursor))
        query = {"state": "opened" if listing == "open" else "all", "order_by": f"{field}_at", "sort": "desc"}
        query |= {"confidential": "false"} if self.kind == "issue" else {}
        query |= {"per_page": "1" if only_one else "100", **place}
        is_on = self.look_up().get(f"{PATHS[self.kind]}_enabled", True)
        if not (reply := is_on and self._read(f"/{PATHS[self.kind]}?{urlencode(query)}")):
            return self._off
        total = None if cursor or listing == "open" else self._total(reply)
        items = [self.record(item) for item in reply.data[:] if not item.get("confidential")]
        following = _following(field, place, reply.data[-1]) if reply.link("next") else None
        return Page(items, following, total, reply.time)

    def one(self, number: int) -> Json | None:
        reply = self._read(f"/{PATHS[self.kind]}/{number}")
        return reply.data if reply and not reply.data.get("confidential") else None

    def is_for_members(self) -> bool:
        return self.look_up().get(f"{PATHS[self.kind]}_access_level") == "private"

    def read_heads(self, numbers: list[int]) -> None:
        for start in range(0, len(numbers), 100):
            wanted = ",".join(map(str, numbers[start : start + 100]))
            reply = self._read(f"/merge_requests?iids={wanted}&per_page=100")
            for item in reply.data if reply else ():
                self.record(item)

    def record(self, item: Json) -> Record:
        fields = {f"{event}_at": item.get(f"{event}_at") for event in EVENTS}
        body = (item["description"] or "")[:MAX_BODY]  # GitLab allows a little more
        if self.kind == "pull":
            self._heads[item["iid"]] = item["sha"] or ""
            is_final = item["target_branch"] == self.look_up().get("default_branch")
            fields |= {"draft": item["draft"], "base": item["target_branch"], "head": item["source_branch"]}
            fields["closes"] = self._closed_by(f"{item['title']}\n{body}", _CLOSING) if is_final else []
            fields["closed_at"] = item["closed_at"] or item["merged_at"]
        elif self._transport.token:  # nobody else is told
            home, _, number = (item["_links"].get("closed_as_duplicate_of") or "").rpartition("/issues/")
            fields["declared_duplicate_of"] = [int(number)] if home.endswith(f"/{self.forge_id}") else []
        fields |= {"state": _STATES.get(item["state"], item["state"]), "author": login(item["author"])}
        return make_record(item["iid"], item["title"], body, kind=self.kind, url=item["web_url"], **fields)

    def with_diff(self, pull: Record) -> Record:
        path = f"{self._root}/merge_requests/{pull.number}/diffs?per_page=25"  # some versions fail on more
        listed = list(islice(self._transport.items(path), MAX_FETCHED_FILES))
        pull = with_files(pull, list(map(_file, listed)), cut=not 0 < len(listed) < MAX_FETCHED_FILES)
        if any(file["diff"] for file in listed) and not any(file.get("too_large") for file in listed):
            return pull
        # A diff with holes must not replace a stored one.
        return replace(pull, origins=pull.origins | {"diff": Origin("forge", pull.updated_at, cut=True)})

    def _read(self, path: str) -> Reply | None:
        self._root = f"/projects/{self.look_up()['id']:d}"  # the path could pass to another during a sync
        return super()._read(path)

    def _total(self, page: Reply) -> int | None:
        """Count a list, which gives no total above 10,000. Only a count shows that an issue was hidden."""
        if total := page.response.headers.get("X-Total"):
            return int(total)
        counts = self._read("/issues_statistics?confidential=false") if self.kind == "issue" else None
        return int(counts.data["statistics"]["counts"]["all"]) if counts else None


def encoded(transport: Transport, path: str) -> str:
    """Return a project's or a group's path as the API takes it."""
    return quote(transport.site.full_name(path), safe="")


def login(account: Json | None) -> str | None:
    """Return an account's name. That of an access token or a service account is marked as a bot's."""
    return account["username"] + "[bot]" * bool(_BOT.fullmatch(account["username"])) if account else None


def _file(file: Json) -> Json:
    """Describe a changed file as GitHub does."""
    status = "added" if file["new_file"] else "removed" if file["deleted_file"] else "modified"
    names = {"filename": file["new_path"], "previous_filename": file["old_path"]}
    return names | {"status": status, "patch": file["diff"].startswith("@@") and file["diff"]}


def _following(field: str, place: dict[str, str], last: Json) -> str:
    """Return the cursor after a page. Only items of one moment, as after an import, are told by offsets."""
    # GitLab keeps microseconds, and shows milliseconds.
    bound = (datetime.fromisoformat(last[f"{field}_at"]) + timedelta(microseconds=999)).isoformat()
    page = int(place["page"]) + 1 if place.get(f"{field}_before") == bound else 1
    return urlencode({f"{field}_before": bound, "page": page})
