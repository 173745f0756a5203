"""A stand-in for GitHub Enterprise Server on loopback: REST, GraphQL and git over HTTP.

def test_something(github):                        # import the fixture from this module
    github.repo("acme/shop").put(1, "Fix the cart", files=["cart.rb"])
    github.faults += [bad_gateway, None, secondary_limit]   # for the next three requests

    @github.route("POST", r"/issues/(\\d+)/comments")       # under /repos/OWNER/NAME
    def comment(request, repo, number):
        return Response(201, {"body": request.json["body"]})
"""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest

from tests.support.github_shapes import SCHEMA, execute, rest_file, rest_issue, rest_pull
from tests.support.loopback import Fault, Request, Response, StandIn, serve_git

TOKEN = "ghp_standin0123456789"


@dataclass
class Repo:
    github: "GitHub"
    name: str
    id: int
    private: bool = False
    git: Path | None = None
    archived: bool = False
    fork: bool = False
    parent: "Repo | None" = None
    off: set[str] = field(default_factory=set)  # "pulls" or "issues"
    pulls: dict[int, dict[str, Any]] = field(default_factory=dict)
    issues: dict[int, dict[str, Any]] = field(default_factory=dict)
    transferred: dict[int, str] = field(default_factory=dict)  # to a path of the API

    def put(self, number: int, title: str | None = None, **fields: Any) -> dict[str, Any]:
        """Open or edit a pull request. Fields are a record's, and `patches` maps paths to their hunks."""
        return self._put(self.pulls, number, title, {"base": "main"}, fields)

    def issue(self, number: int, title: str | None = None, **fields: Any) -> dict[str, Any]:
        """Open or edit an issue. `closed_as` is the URL of its original."""
        return self._put(self.issues, number, title, {}, fields)

    def transfer(self, number: int, to: "Repo", new_number: int) -> None:
        to.issue(new_number, self.issues.pop(number)["title"])
        self.transferred[number] = f"/repositories/{to.id}/issues/{new_number}"

    def listed(self, name: str) -> dict[int, dict[str, Any]]:
        return {} if name in self.off else getattr(self, name)

    def _put(self, items, number, title, usual, fields):
        now = self.github.tick()
        blank = {"number": number, "state": "open", "author": "alice", "created_at": now, **usual}
        items[number] = (
            items.get(number, blank) | {"updated_at": now} | fields | ({"title": title} if title else {})
        )
        return items[number]

    def url(self, number: int, kind: str = "pull") -> str:
        return f"{self.github.site}/{self.name}/{kind}/{number}"


class GitHub(StandIn):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.schema = {TOKEN}, SCHEMA
        self.deleted_comments = lambda number: []  # who deleted each, and whose it was
        self.repos: dict[str, Repo] = {}  # by every name that each has had
        self._routes: list[tuple[str, str, Callable[..., Response]]] = []
        self._ids, self.owner_ids = count(1), defaultdict(count(9001).__next__)
        self.api_url = f"{self.site}/api/v3"
        self.route("GET", "")(self._get_repo)
        self.route("GET", "/users/([^/]+)/repos", in_repo=False)(self._list_repos)
        self.route("GET", "/(pulls|issues)")(self._list)
        self.route("GET", r"/issues/(\d+)")(self._get_issue)
        self.route("GET", r"/pulls/(\d+)(/files)?")(self._get_pull)

    def repo(self, name: str, **options: Any) -> Repo:
        """The repository that has this name now. A new one may take another's former name."""
        if name.lower() not in self.repos or self.repos[name.lower()].name.lower() != name.lower():
            self.repos[name.lower()] = Repo(self, name, next(self._ids), **options)
        return self.repos[name.lower()]

    def owned(self, owner: str) -> list[Repo]:
        """An owner's repositories, oldest first."""
        owned = {r.id: r for r in self.repos.values() if r.name.lower().startswith(f"{owner.lower()}/")}
        return [owned[identity] for identity in sorted(owned)]

    def rename(self, old: str, new: str) -> None:
        self.repos[new.lower()] = self.repos[old.lower()]
        self.repos[new.lower()].name = new

    def route(self, method: str, pattern: str, *, in_repo: bool = True) -> Callable[[Any], Any]:
        """The handler gets the request, the repository if `in_repo`, and the pattern's groups."""
        prefix = r"(/repos/[^/]+/[^/]+|/repositories/\d+)" if in_repo else "()"
        return lambda handler: (
            self._routes.insert(0, (method, f"/api/v3{prefix}{pattern}", handler)) or handler
        )

    def paged(
        self, request: Request, items: list[Any], shape: Callable[[Any], Any] = lambda x: x
    ) -> Response:
        size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
        last = -(-len(items) // size)
        pages = {"next": page + 1, "last": last} if page < last else {}
        pages |= {"prev": page - 1, "first": 1} if page > 1 else {}
        path = re.sub(
            r"/repos/([^/]+/[^/]+)", lambda m: f"/repositories/{self.repos[m[1].lower()].id}", request.path
        )
        links = [
            f'<{self.site}{path}?{urlencode({**request.query, "page": n})}>; rel="{rel}"'
            for rel, n in pages.items()
        ]
        body = [shape(item) for item in items[(page - 1) * size : page * size]]
        return Response(200, body, {"Link": ", ".join(links)} if links else {})

    def _api(self, request: Request) -> Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.tokens and (token or request.path == "/api/graphql"):
            return Response(401, {"message": "Bad credentials" if token else "Requires authentication"})
        if request.path == "/api/graphql":
            return Response(200, execute(self, request.json["query"], request.variables))
        for method, pattern, handler in self._routes:
            if method == request.method and (found := re.fullmatch(pattern, request.path)):
                where, *groups = found.groups()
                if not where:
                    return handler(request, *groups)
                by_id = {f"/repositories/{repo.id}": repo for repo in self.repos.values()}
                repo = by_id.get(where) or self.repos.get(where.removeprefix("/repos/").lower())
                if not repo or (repo.private and not token):
                    break
                if where not in by_id and where.lower() != f"/repos/{repo.name.lower()}":
                    path = request.path.replace(where, f"/repositories/{repo.id}")
                    moved = {"Location": f"{self.site}{path}?{urlencode(request.query)}".rstrip("?")}
                    return Response(301 if method == "GET" else 307, {"message": "Moved Permanently"}, moved)
                return handler(request, repo, *groups)
        return NOT_FOUND

    def _get_repo(self, request: Request, repo: Repo) -> Response:
        facts = {"id": repo.id, "full_name": repo.name, "has_issues": "issues" not in repo.off}
        facts |= {"parent": {"full_name": repo.parent.name}} if repo.parent else {}
        return Response(
            200, facts | {"private": repo.private, "visibility": "private" if repo.private else "public"}
        )

    def _list_repos(self, request: Request, owner: str) -> Response:
        public = [
            {"id": repo.id, "full_name": repo.name, "fork": repo.fork, "archived": repo.archived}
            | {"owner": {"id": self.owner_ids[owner.lower()]}}
            for repo in self.owned(owner)
            if not repo.private
        ]
        return self.paged(request, public) if self.owned(owner) else NOT_FOUND

    def _list(self, request: Request, repo: Repo, name: str) -> Response:
        if name == "pulls" and name in repo.off:
            return NOT_FOUND
        state, key = request.query.get("state", "open"), f"{request.query.get('sort', 'created')}_at"
        items = (repo.listed("pulls") | repo.listed(name)).values()
        items = [one for one in items if state == "all" or (one["state"] == "open") == (state == "open")]
        items.sort(key=lambda one: (one[key], one["number"]), reverse=request.query.get("direction") != "asc")
        return self.paged(request, items, partial(rest_pull if name == "pulls" else rest_issue, repo))

    def _get_issue(self, request: Request, repo: Repo, number: str) -> Response:
        if path := repo.transferred.get(int(number)):
            return Response(301, {"message": "Moved Permanently"}, {"Location": self.api_url + path})
        item = (repo.listed("pulls") | repo.listed("issues")).get(int(number))
        return (
            Response(200, rest_issue(repo, item))
            if item
            else Response(410, {"message": "This issue was deleted"})
        )

    def _get_pull(self, request: Request, repo: Repo, number: str, files: str | None) -> Response:
        if not (pull := repo.listed("pulls").get(int(number))):
            return NOT_FOUND
        if files:
            paths = [*(pull.get("files") or pull.get("patches", ()))][:3000]
            return self.paged(request, paths, lambda path: rest_file(pull, path))
        return Response(200, rest_pull(repo, pull))

    def _git(self, request: Request) -> Response:
        name, _, rest = request.path[1:].partition(".git/")
        if not (repo := self.repos.get(name.lower())) or not repo.git:
            return Response(404, b"<h1>Not Found</h1>", {"Content-Type": "text/html"})
        accepted = {
            f"Basic {b64encode(f'x-access-token:{token}'.encode()).decode()}" for token in self.tokens
        }
        if repo.private and request.headers.get("Authorization") not in accepted:
            return Response(401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        return serve_git(repo.git, rest, request)


NOT_FOUND = Response(404, {"message": "Not Found"})


def bad_gateway(request, answer):
    return Response(502, b"<html>Unicorn!</html>", {"Content-Type": "text/html"})


def cut_short(request, answer):
    return Response(**vars(answer()) | {"cut": True})


def partial_reply(request, answer):
    """Data with holes in it, and an error."""
    body = answer().body
    nodes = body["data"]["repository"]["items"]["nodes"]
    nodes[::2] = [None] * len(nodes[::2])
    return Response(200, body | {"errors": [{"message": "Something went wrong while executing your query."}]})


def secondary_limit(request, answer, seconds=1):
    told = {} if seconds is None else {"Retry-After": str(seconds)}
    return Response(403, {"message": "You have exceeded a secondary rate limit."}, told)


def primary_limit(reset: datetime, kind: str = "RATE_LIMITED") -> Fault:
    def fault(request, answer):
        headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(reset.timestamp()))}
        said = {"message": "API rate limit exceeded for user ID 1."}
        if request.path == "/api/graphql":
            return Response(200, {"errors": [said | {"type": kind}]}, headers)
        return Response(403, said, headers)

    return fault


@pytest.fixture
def github(monkeypatch, tmp_path, own_environment):
    """A running stand-in that prdup is pointed at, with a token that it accepts."""
    with GitHub() as running:
        monkeypatch.setenv("GITHUB_API_URL", running.api_url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("GH_CONFIG_DIR", str(tmp_path / "gh"))
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        yield running
