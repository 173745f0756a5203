"""A stand-in for GitLab on loopback: its REST API, and git over HTTP.

It follows GitLab's source and documents, and `glab` is run against it. It has GitLab's awkward ways too:
nested groups, two runs of numbers, times that it cuts to milliseconds, no totals for long lists, confidential
issues, internal and system notes, quick actions, redirects for GET alone, and refs that expire.

def test_something(gitlab):
    shop = gitlab.project("acme/web/shop")
    shop.put("pull", 5, "Round the total", files={"cart.rb": "round\\n"})
    shop.put("issue", 5, "A cent off", confidential=True)
"""

import re
from base64 import b64decode
from collections import defaultdict
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import count
from urllib.parse import unquote, urlencode

import pytest

from tests.support.gitrepo import GitRepo
from tests.support.loopback import Response, StandIn, serve_git

TOKEN, BOT = "glpat-standin0123456789", "prdup-bot"
PATHS = {"pull": "merge_requests", "issue": "issues"}
KINDS = {path: kind for kind, path in PATHS.items()}
SIGNS = {"pull": "!", "issue": "#"}
REPORTER, DEVELOPER, MAINTAINER = 20, 30, 40

_BOUNDS = {f"{field}_{side}" for field in ("created", "updated") for side in ("before", "after")}


class RefusalError(Exception):
    def __init__(self, status, message):
        self.response = Response(status, {"message": message})


class Project:
    """`access` has "enabled", "private" or "disabled" for each kind."""

    def __init__(self, gitlab, path, visibility="public", parent=None):
        self.gitlab, self.path, self.visibility, self.parent = gitlab, path, visibility, parent
        self.id, self.archived = next(gitlab.ids), False
        self.members, self.access = {BOT: DEVELOPER}, dict.fromkeys(PATHS, "enabled")
        self.items = {kind: {} for kind in PATHS}

    @property
    def url(self):
        return f"{self.gitlab.site}/{self.path}"

    @cached_property
    def git(self):
        repo = GitRepo(self.gitlab.folder / str(self.id))
        repo.git("config", "uploadpack.allowAnySHA1InWant", "true")  # as Gitaly has it
        repo.git("config", "transfer.hideRefs", "refs/keep-around/")
        return repo

    def put(self, kind, number, title=None, files=None, **fields):
        """Open or edit an item. Fields are GitLab's, and `files` make a commit."""
        now = self.gitlab.moment()
        blank = {"id": next(self.gitlab.ids), "kind": kind, "iid": number, "state": "opened", "author": "ana"}
        blank |= {"created_at": now, "labels": [], "notes": [], "events": [], "approvers": []}
        item = self.items[kind].setdefault(number, defaultdict(lambda: None, blank))
        item |= {"updated_at": now} | fields | ({"title": title} if title else {})
        if files:
            item["base_sha"] = item["base_sha"] or self.git.git("rev-parse", "main")
            self.git.git("switch", "--quiet", "--detach", item["sha"] or "main")
            item["sha"] = self.git.commit(item["title"], files, item["author"])
            self.git.git("update-ref", f"refs/merge-requests/{number}/head", "HEAD")
            self.git.git("switch", "--quiet", "main")
        return item

    def set_state(self, kind, number, state, by):
        item, now = self.put(kind, number, state=state), self.gitlab.now
        item["events"].append({"user": by, "created_at": now, "state": state.replace("opened", "reopened")})
        item |= {f"{end}_at": now if state == end else None for end in ("closed", "merged")}
        if state == "merged" and item["sha"]:
            self.git.merge(item["sha"], f"Merge branch 'topic-{number}' into 'main'")

    def note(self, kind, number, author, body, **flags):
        """Add a note. A line that starts with a slash is run, and is not kept."""
        item = self.items[kind][number]
        note = {"id": next(self.gitlab.ids), "author": author, "created_at": self.gitlab.moment(), **flags}
        item["notes"].append(note | {"body": self.gitlab.run_quick_actions(body)})
        item["updated_at"] = self.gitlab.now
        return item["notes"][-1]

    def label(self, kind, number, by, added=(), removed=()):
        item = self.put(kind, number)
        item["labels"] = sorted({*item["labels"], *added} - {*removed})
        self.note(kind, number, by, "changed the labels", system=True)

    def expire_refs(self):
        """Let a fortnight pass, after which GitLab deletes the refs of those that have ended."""
        self.gitlab.tick(15 * 24 * 3600)
        for number, item in self.items["pull"].items():
            if item["state"] != "opened" and item["sha"]:
                self.git.git("update-ref", f"refs/keep-around/{item['sha']}", item["sha"])
                self.git.git("update-ref", "-d", f"refs/merge-requests/{number}/head")

    def move(self, path):
        self.path, self.gitlab.projects[path] = path, self

    def is_open_to(self, user):
        return user in self.members or self.visibility == "public" or (user and self.visibility == "internal")

    def offers(self, kind, user):
        return self.access[kind] == "enabled" or (self.access[kind] == "private" and user in self.members)

    def visible(self, kind, user):
        is_trusted = self.members.get(user, 0) >= REPORTER
        items = self.items[kind] if self.offers(kind, user) else {}
        return {number: one for number, one in items.items() if is_trusted or not one["confidential"]}


class GitLab(StandIn):
    """`users` own projects, and any other start of a path is a group."""

    def __init__(self, folder):
        super().__init__()
        self.api_url, self.folder, self.ids = f"{self.site}/api/v4", folder, count(101)
        self.projects = {}  # by every path that each has had
        self.tokens, self.users = {TOKEN: BOT}, defaultdict(partial(next, self.ids))
        self.most_counted, self.largest_page = 10_000, 100
        self.quick_actions = []

    def project(self, path, **options):
        """The project that has this path now. A new one may take another's former path."""
        if path not in self.projects or self.projects[path].path != path:
            self.projects[path] = Project(self, path, **options)
        return self.projects[path]

    def remove(self, project):
        self.projects = {path: one for path, one in self.projects.items() if one is not project}

    def moment(self):
        self.now += timedelta(seconds=61, microseconds=137)
        return self.now

    def run_quick_actions(self, body):
        body = body.replace("\r", "")
        self.quick_actions += re.findall(r"^/\w+.*", body, re.MULTILINE)
        return re.sub(r"^/\w+.*\n?", "", body, flags=re.MULTILINE).rstrip()

    def _api(self, request):
        token = request.headers.get("Private-Token") or request.headers.get("Authorization", "")[7:]
        try:
            if token and token not in self.tokens:
                raise RefusalError(401, "401 Unauthorized")
            return Call(self, request, self.tokens.get(token)).answer()
        except RefusalError as refusal:
            return refusal.response

    def _git(self, request):
        path, _, rest = request.path[1:].partition(".git/")
        token = b64decode(request.headers.get("Authorization", "")[6:]).decode().partition(":")[2]
        if not ((project := self.projects.get(path)) and project.is_open_to(self.tokens.get(token))):
            return Response(401, b"HTTP Basic: Access denied", {"WWW-Authenticate": 'Basic realm="GitLab"'})
        return serve_git(project.git.path, rest, request)


class Call:
    """One request to the API, by one user or by nobody."""

    def __init__(self, gitlab, request, user):
        self.gitlab, self.request, self.query, self.user = gitlab, request, request.query, user

    def answer(self):
        path, item = self.request.path.removeprefix("/api/v4"), r"/projects/([^/]+)/(merge_requests|issues)"
        routes = {
            "GET /version": lambda: self.signed_in() and {"version": "19.0.0", "revision": "0"},
            "GET /user": lambda: self.account(self.signed_in()),
            "GET /groups/([^/]+)": lambda name: {"id": self.group(name)[0], "full_path": unquote(name)},
            "GET /groups/([^/]+)/projects": lambda name: self.projects_in(self.group(name)[1]),
            "GET /users/([^/]+)/projects": self.projects_of,
            "GET /projects/([^/]+)": lambda name: self.project_json(self.find(name)),
            "GET /projects/([^/]+)/labels": self.labels,
            "GET /projects/([^/]+)/members/all": self.members,
            "GET /projects/([^/]+)/issues_statistics": self.statistics,
            f"GET {item}": self.items,
            rf"GET {item}/(\d+)": lambda *place: self.item_json(*self.item(*place), whole=True),
            rf"PUT {item}/(\d+)": self.update,
            rf"GET {item}/(\d+)/notes": self.notes,
            rf"GET {item}/(\d+)/discussions": self.discussions,
            rf"POST {item}/(\d+)/notes": self.add_note,
            rf"(?:PUT|DELETE) {item}/(\d+)/notes/(\d+)": self.change_note,
            rf"GET {item}/(\d+)/resource_state_events": self.events,
            rf"GET {item}/(\d+)/approvals": self.approvals,
            rf"GET {item}/(\d+)/diffs": self.diffs,
            rf"GET {item}/(\d+)/versions(/\d+)?": self.versions,
        }
        for pattern, handler in routes.items():
            if found := re.fullmatch(pattern, f"{self.request.method} {path}"):
                body = handler(*found.groups())
                return body if isinstance(body, Response) else Response(200, body)
        return Response(404, {"error": "404 Not Found"})

    def signed_in(self):
        if not self.user:
            raise RefusalError(401, "401 Unauthorized")
        return self.user

    def find(self, name):
        by_id = {str(one.id): one for one in self.gitlab.projects.values()}
        project = by_id.get(name) or self.gitlab.projects.get(unquote(name).lower())
        if not (project and project.is_open_to(self.user)):
            raise RefusalError(404, "404 Project Not Found")
        if name not in by_id and unquote(name).lower() != project.path:
            if self.request.method != "GET":
                raise RefusalError(405, "Non GET methods are not allowed for moved projects")
            url = f"{self.gitlab.site}{self.request.path.replace(name, str(project.id))}"
            moved = RefusalError(301, "")
            moved.response = Response(301, b"Moved", {"Location": f"{url}?{urlencode(self.query)}"})
            raise moved
        return project

    def item(self, name, path, number):
        if not (item := (project := self.find(name)).visible(KINDS[path], self.user).get(int(number))):
            raise RefusalError(404, "404 Not found")
        return project, item

    def writable(self, *place):
        self.signed_in()
        project, item = self.item(*place)
        if project.archived or project.members.get(self.user, 0) < DEVELOPER:
            raise RefusalError(403, "403 Forbidden")
        return project, item

    def group(self, name):
        paths = {one.path.rsplit("/", up)[0] for one in self.gitlab.projects.values() for up in range(1, 9)}
        ids = {path: self.gitlab.users[f"group {path}"] for path in paths - self.gitlab.users.keys()}
        for path, number in ids.items():
            if unquote(name) in (path, str(number)):
                return number, path
        raise RefusalError(404, "404 Group Not Found")

    def projects_of(self, name):
        if name not in self.gitlab.users:
            raise RefusalError(404, "404 User Not Found")
        return self.projects_in(name)

    def projects_in(self, owner):
        below = ".+" if self.query.get("include_subgroups") == "true" else "[^/]+"
        found = {one for one in self.gitlab.projects.values() if re.fullmatch(f"{owner}/{below}", one.path)}
        shown = sorted((one for one in found if one.is_open_to(self.user)), key=lambda one: one.id)
        return self.paged(shown, self.project_json)

    def labels(self, name):
        used = {
            label for items in self.find(name).items.values() for i in items.values() for label in i["labels"]
        }
        return self.paged(
            [{"id": n, "name": one, "color": "#6699cc"} for n, one in enumerate(sorted(used), 1)]
        )

    def members(self, name):
        self.signed_in()
        found = [one for one in self.find(name).members.items() if self.query.get("query", "") in one[0]]
        return self.paged(found, lambda one: self.account(one[0]) | {"access_level": one[1]})

    def statistics(self, name):
        return {"statistics": {"counts": {"all": len(self.filtered(self.find(name), "issue"))}}}

    def items(self, name, path):
        project, kind = self.find(name), KINDS[path]
        if kind == "pull" and not project.offers(kind, self.user):  # issues would be an empty list
            raise RefusalError(403, "403 Forbidden")
        key, items = self.query.get("order_by", "created_at"), self.filtered(project, kind)
        items.sort(key=lambda one: -one["id"])
        items.sort(key=lambda one: one[key], reverse=self.query.get("sort", "desc") == "desc")
        return self.paged(items, partial(self.item_json, project))

    def filtered(self, project, kind):
        query, items = self.query, list(project.visible(kind, self.user).values())
        if query.get("state", "all") != "all":
            items = [one for one in items if one["state"] == query["state"]]
        if "confidential" in query:
            items = [one for one in items if bool(one["confidential"]) == (query["confidential"] == "true")]
        if "iids" in query:
            items = [one for one in items if str(one["iid"]) in query["iids"].split(",")]
        if "labels" in query:
            items = [one for one in items if {*query["labels"].split(",")} <= {*one["labels"]}]
        for name in _BOUNDS & query.keys():
            field, bound = f"{name[:7]}_at", datetime.fromisoformat(query[name])
            items = [
                one for one in items if (one[field] <= bound if "before" in name else one[field] >= bound)
            ]
        return items

    def update(self, *place):
        (project, item), change = self.writable(*place), self.request.json
        if event := change.get("state_event"):
            project.set_state(
                item["kind"], item["iid"], {"close": "closed", "reopen": "opened"}[event], self.user
            )
        if change.keys() & {"add_labels", "remove_labels"}:
            names = (
                re.findall(r"[^, ][^,]*", change.get(f"{way}_labels") or "") for way in ("add", "remove")
            )
            project.label(item["kind"], item["iid"], self.user, *names)
        return self.item_json(project, item, whole=True)

    def notes(self, *place):
        self.signed_in()  # even for a public project
        project, item = self.item(*place)
        is_trusted = project.members.get(self.user, 0) >= REPORTER
        notes = [note for note in item["notes"] if is_trusted or not note.get("internal")]
        return self.paged(notes if self.query.get("sort") == "asc" else notes[::-1], self.note_json)

    def discussions(self, *place):
        notes = self.notes(*place)
        notes.body = [
            {"id": str(note["id"]), "individual_note": True, "notes": [note]} for note in notes.body
        ]
        return notes

    def add_note(self, *place):
        project, item = self.writable(*place)
        note = project.note(item["kind"], item["iid"], self.user, self.request.json["body"])
        return Response(201, self.note_json(note))

    def change_note(self, name, path, number, identity):
        project, item = self.writable(name, path, number)
        if not (note := next((note for note in item["notes"] if note["id"] == int(identity)), None)):
            raise RefusalError(404, "404 Not found")
        project.put(item["kind"], item["iid"])
        if self.request.method == "DELETE":
            item["notes"].remove(note)
            return Response(204)
        note["body"] = self.gitlab.run_quick_actions(self.request.json["body"])
        return self.note_json(note)

    def events(self, *place):
        self.signed_in()
        return self.paged(
            self.item(*place)[1]["events"],
            lambda one: one | {"user": self.account(one["user"]), "created_at": _time(one["created_at"])},
        )

    def approvals(self, *place):
        self.signed_in()
        return {"approved_by": [{"user": self.account(name)} for name in self.item(*place)[1]["approvers"]]}

    def diffs(self, *place):
        if int(self.query.get("per_page", 20)) > 30:
            raise RefusalError(500, "500 Internal Server Error")
        return self.paged(_files(*self.item(*place)))

    def versions(self, name, path, number, version):
        project, item = self.item(name, path, number)
        facts = {"id": 1, "head_commit_sha": item["sha"], "base_commit_sha": item["base_sha"]}
        return facts | {"diffs": _files(project, item)} if version else self.paged([facts])

    def paged(self, entries, shape=lambda entry: entry):
        page = int(self.query.get("page", 1))
        size = min(int(self.query.get("per_page", 20)), self.gitlab.largest_page)
        last, is_counted = max(-(-len(entries) // size), 1), len(entries) <= self.gitlab.most_counted
        links = {"prev": page - 1, "next": (page + 1) * (page < last), "first": 1, "last": last * is_counted}
        url = f"{self.gitlab.site}{self.request.path}?"
        headers = {
            "Link": ", ".join(
                f'<{url}{urlencode(self.query | {"page": number, "per_page": size})}>; rel="{name}"'
                for name, number in links.items()
                if number
            ),
            "X-Page": page,
            "X-Per-Page": size,
            "X-Next-Page": links["next"] or "",
            "X-Prev-Page": links["prev"] or "",
        }
        headers |= {"X-Total": len(entries), "X-Total-Pages": last} if is_counted else {}
        return Response(200, list(map(shape, entries[(page - 1) * size : page * size])), headers)

    def account(self, name):
        page = f"{self.gitlab.site}/{name}"
        return {"id": self.gitlab.users[name], "username": name, "name": name.title(), "web_url": page}

    def project_json(self, project):
        owner, _, name = project.path.rpartition("/")
        facts = {"id": project.id, "name": name, "path": name, "path_with_namespace": project.path}
        facts |= {"web_url": project.url, "http_url_to_repo": f"{project.url}.git", "default_branch": "main"}
        facts |= {"visibility": project.visibility, "namespace": {"full_path": owner}}
        facts["namespace"]["id"] = self.gitlab.users.get(owner) or self.gitlab.users[f"group {owner}"]
        if not self.user:  # who gets only the basic details
            return facts
        for kind, path in PATHS.items():
            facts[f"{path}_enabled"] = project.offers(kind, self.user)
            facts[f"{path}_access_level"] = project.access[kind]
        parent = {"forked_from_project": self.project_json(project.parent)} if project.parent else {}
        return facts | {"archived": project.archived} | parent

    def item_json(self, project, item, whole=False):
        kind, api = item["kind"], f"{self.gitlab.api_url}/projects"
        short = f"{SIGNS[kind]}{item['iid']}"
        copied = ("id", "iid", "title", "description", "state", "labels", "discussion_locked")
        facts = {name: item[name] for name in copied} | {
            "project_id": project.id,
            "author": self.account(item["author"]),
            "assignees": [],
            "user_notes_count": sum(not note.get("system") for note in item["notes"]),
            "references": {"short": short, "relative": short, "full": project.path + short},
            "web_url": f"{project.url}/-/{'work_items' if kind == 'issue' else PATHS[kind]}/{item['iid']}",
            **{f"{event}_at": _time(item[f"{event}_at"]) for event in ("created", "updated", "closed")},
        }
        if kind == "issue":
            original = self.user and item["duplicate_of"]  # a project and a number
            link = original and f"{api}/{original[0].id}/issues/{original[1]}"
            return facts | {
                "issue_type": "issue",
                "confidential": bool(item["confidential"]),
                "_links": {"closed_as_duplicate_of": link},
            }
        pipeline = {"head_pipeline": item["pipeline"] and {"id": 1, "status": item["pipeline"]}}
        return facts | {
            "merged_at": _time(item["merged_at"]),
            "draft": bool(item["draft"]),
            "sha": item["sha"],
            "source_branch": item["source_branch"] or f"topic-{item['iid']}",
            "target_branch": item["target_branch"] or "main",
            "source_project_id": project.id,
            "target_project_id": project.id,
            "merge_status": item["merge_status"] or "can_be_merged",
            "detailed_merge_status": item["detailed_merge_status"] or "mergeable",
            **(pipeline if whole else {}),
        }

    def note_json(self, note):
        facts = {"author": self.account(note["author"]), "system": bool(note.get("system"))}
        facts |= dict.fromkeys(("internal", "confidential"), bool(note.get("internal")))
        return note | facts | dict.fromkeys(("created_at", "updated_at"), _time(note["created_at"]))


def _time(moment):
    return moment and moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _files(project, item):
    """GitLab keeps these in its database, so they outlive the commits. Each diff starts at its first hunk."""
    if item["diffs"] is not None or not item["base_sha"]:
        return item["diffs"] or []
    ends, files = (item["base_sha"], item["sha"]), []
    listed = project.git.git("diff", "--name-status", "--no-renames", "-z", *ends).split("\0")
    for status, path in zip(listed[::2], listed[1::2], strict=False):
        hunks = "".join(project.git.git("diff", *ends, "--", path).partition("\n@@")[1:])[1:]
        facts = {"old_path": path, "new_path": path, "new_file": status == "A", "deleted_file": status == "D"}
        files.append(facts | {"renamed_file": False, "diff": hunks and f"{hunks}\n"})
    return files


@pytest.fixture
def gitlab(monkeypatch, tmp_path, own_environment):
    """A running stand-in that the environment names, with a token that it accepts."""
    with GitLab(tmp_path / "gitlab") as running:
        monkeypatch.setenv("GITLAB_HOST", running.site)
        monkeypatch.setenv("GITLAB_TOKEN", TOKEN)
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        yield running
