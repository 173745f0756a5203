"""Plays the people on a real Gitea, as `forge_driver` describes."""

import json
import os
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import Queue
from urllib.parse import urlsplit

import pytest

from tests.support.forge_driver import MAINTAINER, STRANGER
from tests.support.service_harness import eventually

BOT, SCOPES = "prdup-bot", ("read:repository", "write:issue", "read:user", "read:organization")
# Those that docs/gitea.md names.
EVENTS = [
    "issues",
    "issue_comment",
    "pull_request",
    "pull_request_comment",
    "pull_request_sync",
    "repository",
]


class GiteaDriver:
    kind, bot, token_variable, shows_deletions = "gitea", BOT, "GITEA_TOKEN", False

    def __init__(self, server):
        self.server, self.api_url, self.login = server, server.api_url, f"acme-{os.urandom(3).hex()}"
        self.owner = f"{urlsplit(server.url).path}/{self.login}"[1:]
        if BOT not in server.tokens:
            for account in ((MAINTAINER,), (STRANGER,), (BOT, *SCOPES)):
                server.sign_up(*account)
        server.ask(MAINTAINER, "POST", "/orgs", username=self.login)

    def create(self, name):
        self.server.ask(MAINTAINER, "POST", f"/orgs/{self.login}/repos", name=name, default_branch="main")
        project = GiteaProject(self.server, f"{self.login}/{name}")
        # The stranger's branches are kept in the repository, which only a collaborator may open them from.
        for login, permission in ((BOT, "write"), (STRANGER, "read")):
            project.ask(MAINTAINER, "PUT", f"/collaborators/{login}", permission=permission)
        project.commit("Start", {"README": "A shop\n"})
        return project


class GiteaProject:
    def __init__(self, server, name):
        self.server, self.name = server, name

    @property
    def url(self):
        return f"{self.server.url}/{self.name}"

    def ask(self, login, method, path="", **json):
        return self.server.ask(login, method, f"/repos/{self.name}{path}", **json)

    def commit(self, message, files, **branches):
        changes = [
            {"operation": "upload", "path": path, "content": b64encode(text.encode()).decode()}
            for path, text in files.items()
        ]
        made = self.ask(MAINTAINER, "POST", "/contents", message=message, files=changes, **branches)
        return made["commit"]["sha"]

    def open(self, kind, title, body="", files=None):
        if kind == "issue":
            return self.ask(STRANGER, "POST", "/issues", title=title, body=body)["number"]
        head = f"topic-{os.urandom(3).hex()}"
        self.commit(title, files or {head: f"{title}\n"}, new_branch=head)
        return self.ask(STRANGER, "POST", "/pulls", title=title, body=body, head=head, base="main")["number"]

    def edit(self, kind, number, title):
        self.ask(MAINTAINER, "PATCH", f"/{kind}s/{number}", title=title)

    def push(self, number, files):
        commit = self.commit("Go on", files, branch=self._head(number)["ref"])
        eventually(lambda: commit in json.dumps(self.timeline(number)))
        return commit

    def set_state(self, kind, number, state):
        if state == "merged":
            self.merge(number, "merge")
        else:
            self.ask(MAINTAINER, "PATCH", f"/{kind}s/{number}", state=state)

    def merge(self, number, style, **options):
        """Gitea refuses while it looks for conflicts."""
        path = f"/repos/{self.name}/pulls/{number}/merge"
        eventually(lambda: self.server.send(MAINTAINER, "POST", path, Do=style, **options).ok)

    def delete(self, kind, number):
        self.ask(MAINTAINER, "DELETE", f"/issues/{number}")

    def lock(self, kind, number):
        self.ask(MAINTAINER, "PUT", f"/issues/{number}/lock", lock_reason="Resolved")

    def label(self, kind, number, name):
        label = self.ask(MAINTAINER, "POST", "/labels", name=name, color="#00aabb")
        self.ask(MAINTAINER, "POST", f"/issues/{number}/labels", labels=[label["id"]])

    def comment(self, kind, number, author, text):
        self.ask(author, "POST", f"/issues/{number}/comments", body=text)

    def delete_comment(self, kind, number, comment):
        self.ask(MAINTAINER, "DELETE", f"/issues/comments/{comment}")

    def approve(self, number):
        self.ask(MAINTAINER, "POST", f"/pulls/{number}/reviews", event="APPROVED")

    def report_checks(self, number, *, passing):
        state = "success" if passing else "failure"
        self.ask(MAINTAINER, "POST", f"/statuses/{self._head(number)['sha']}", state=state, context="tests")

    def rename(self, name):
        self.server.settle()
        self.name = self.ask(MAINTAINER, "PATCH", name=name)["full_name"]

    def make_private(self):
        self.ask(MAINTAINER, "PATCH", private=True)

    def archive(self):
        self.ask(MAINTAINER, "PATCH", archived=True)

    def fork(self):
        made = self.ask(STRANGER, "POST", "/forks", name=self.name.replace("/", "-"))
        return GiteaProject(self.server, made["full_name"])

    def remove(self):
        self.server.settle()
        self.ask(MAINTAINER, "DELETE")

    def deliver(self, kind, number, secret, comment="", content_type="json"):
        with receiver() as (url, received):
            hook = self.add_hook(url, secret, content_type)
            if comment:
                self.comment(kind, number, STRANGER, comment)
            else:
                self.edit(kind, number, f"Edited for {url}")
            delivery = received.get(timeout=60)
            self.ask(MAINTAINER, "DELETE", f"/hooks/{hook}")
        return delivery

    def add_hook(self, url, secret, content_type="json"):
        config = {"url": url, "secret": secret, "content_type": content_type}
        return self.ask(
            MAINTAINER, "POST", "/hooks", type="gitea", active=True, events=EVENTS, config=config
        )["id"]

    def timeline(self, number):
        return self.ask(MAINTAINER, "GET", f"/issues/{number}/timeline")

    def _head(self, number):
        return self.ask(MAINTAINER, "GET", f"/pulls/{number}")["head"]


@contextmanager
def receiver():
    """Yield a URL, and a queue of the headers and bodies that are posted to it."""
    received = Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            received.put((headers, self.rfile.read(int(headers["content-length"]))))
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", received
        finally:
            server.shutdown()


@pytest.fixture
def gitea_driver(gitea_server, monkeypatch, own_environment):
    driver = GiteaDriver(gitea_server)
    monkeypatch.setenv("GITEA_HOST", gitea_server.url)
    monkeypatch.setenv("GITEA_TOKEN", gitea_server.tokens[BOT])
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return driver
