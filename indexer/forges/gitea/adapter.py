"""Implements the Forge protocol over the API of Gitea, which is Forgejo's too."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import count
from multiprocessing.pool import ThreadPool
from urllib.parse import quote

import msgspec

from indexer.errors import InputError
from indexer.forges.forge import Listed, Standing
from indexer.forges.gitea.listing import PAGE, GiteaLister
from indexer.forges.http import passing_over
from indexer.forges.rest import HubForge, Json
from indexer.model import Kind, Live, Repository

_CHECKS = {"success": "passing", "skipped": "passing", "pending": "pending"}
_REVIEWS = {"REQUEST_CHANGES": "changes requested", "APPROVED": "approved"}  # the first outweighs
_LABEL_COLOR = "#cccccc"
_THREADS = 4


class Adapter(HubForge):
    """This is the forge for one Gitea. The Forge protocol documents each method."""

    def repositories(self, owner: str) -> Iterator[Listed]:
        with self._transport.parsing():
            yield from map(self._listed, self._entries(f"/users/{self._site.full_name(owner)}/repos"))

    def lister(self, repo: Repository, kind: Kind) -> GiteaLister:
        return GiteaLister(self._transport, repo, kind, self._root(repo))

    def standings(self, repo: Repository, kind: Kind, numbers: Sequence[int]) -> dict[int, Standing]:
        # Each takes up to four requests. Unlike an executor's, these threads let a command end without them.
        with self._transport.parsing(), ThreadPool(_THREADS) as pool:
            found = pool.map(partial(self._standing, repo, self.lister(repo, kind)), numbers)
        return {one.item.number: one for one in found if one}

    def is_public(self, repo: Repository) -> bool:
        # Gitea takes an id only with a token, but a former name leads to the repository until another has it.
        with self._transport.under(None) as anybody, anybody.parsing():
            with passing_over(401, 403, 404):
                facts = anybody.exchange("GET", self._root(repo)).data
                return facts["private"] is False and str(facts["id"]) == repo.forge_id
            return False

    def is_maintainer(self, repo: Repository, account: str) -> bool:
        root, read = self._root(repo), self._transport.read
        with self._transport.parsing(), passing_over(404):
            with passing_over(403):  # only an administrator of the repository may ask this
                role = read(f"{root}/collaborators/{quote(account)}/permission").data["permission"]
                return role in ("owner", "admin", "write")
            return any(one["login"] == account for one in read(f"{root}/assignees").data)
        return False

    def set_label(self, repo: Repository, kind: Kind, number: int, label: str, *, on: bool) -> None:
        path, write = f"{self._root(repo)}/issues/{number}/labels", self._transport.write
        with self._transport.parsing():
            labels = self._labels(repo) if on else self._transport.read(path).data
            found = next((one for one in labels if one["name"].lower() == label.lower()), None)
            if on:  # a name that the repository lacks would be passed over in silence
                new = {"name": label, "color": _LABEL_COLOR}
                found = found or write("POST", f"{self._root(repo)}/labels", new).data
                write("POST", path, {"labels": [found["id"]]})
            elif found:
                write("DELETE", f"{path}/{found['id']:d}")

    def close_as_duplicate(self, repo: Repository, kind: Kind, number: int, original: int) -> None:
        # As an issue, a pull request can be closed by a token that may not write to the code.
        self._transport.write("PATCH", f"{self._root(repo)}/issues/{number}", {"state": "closed"})

    def reopen(self, repo: Repository, kind: Kind, number: int) -> None:
        self._transport.write("PATCH", f"{self._root(repo)}/issues/{number}", {"state": "open"})

    def _root(self, repo: Repository) -> str:
        if self._site.full_name(repo.path).count("/") != 1:
            raise InputError(
                f"{repo.path} is not OWNER/NAME on {self._site.url}. If that Gitea is in a folder of its "
                "host, set GITEA_HOST to the folder's URL."
            )
        return super()._root(repo)

    def _standing(self, repo: Repository, lister: GiteaLister, number: int) -> Standing | None:
        if not (item := lister.one(number)):
            return None
        return Standing(
            lister.record(item),
            lister.is_locked(item),
            tuple(label["name"] for label in item["labels"]),
            item.get("head", {}).get("sha"),
            self._our_closing(repo, number),
            self._live(repo, item) if lister.kind == "pull" and item["state"] == "open" else Live(),
        )

    def _our_closing(self, repo: Repository, number: int) -> datetime | None:
        # With no page named, this list is whole. A mention from a comment that has been deleted is null.
        events = self._transport.read(f"{self._root(repo)}/issues/{number}/timeline").data
        last = next((event for event in reversed(events) if event and event["type"] == "close"), None)
        return datetime.fromisoformat(last["created_at"]) if last and self._is_us(last["user"]) else None

    def _live(self, repo: Repository, pull: Json) -> Live:
        # A draft is not `mergeable`, and nor is one that has yet to be tried, so that proves no conflict.
        root, live = self._root(repo), {"conflicts": "no" if pull["mergeable"] else "unknown"}
        with passing_over(400, 403, 404):
            checks = self._transport.read(f"{root}/commits/{quote(pull['head']['sha'])}/status").data
            live["checks"] = _CHECKS.get(checks["state"], "failing") if checks["statuses"] else "none"
        reviews = self._entries(f"{root}/pulls/{pull['number']:d}/reviews")
        said = {review["state"] for review in reviews if review["official"] and not review["dismissed"]}
        live["reviews"] = next((word for state, word in _REVIEWS.items() if state in said), "none")
        return msgspec.convert(live, Live)

    def _labels(self, repo: Repository) -> Iterator[Json]:
        yield from self._entries(f"{self._root(repo)}/labels")
        with passing_over(403, 404):  # the owner may be a person
            yield from self._entries(f"/orgs/{self._site.full_name(repo.path).partition('/')[0]}/labels")

    def _entries(self, path: str) -> Iterator[Json]:
        """Yield a list. Some have no links, and in others what the token may not see leaves a page empty."""
        read = 0
        for page in count(1):
            reply = self._transport.read(f"{path}?page={page}&limit={PAGE}")
            yield from reply.data
            read += len(reply.data)
            is_short = reply.data and read < int(reply.response.headers["X-Total-Count"])
            if not (is_short or reply.link("next")):
                return
