"""Plays the people on the GitLab stand-in, for the contract suite. Its owner is a subgroup."""

import json
from itertools import count

import pytest

from tests.support import gitlab_standin
from tests.support.forge_driver import MAINTAINER, STRANGER
from tests.support.gitlab_standin import BOT

_EVENTS = {"pull": "merge_request", "issue": "issue"}


def payload(project, kind, number, note=None):
    """The body of a webhook about an item, or about a note on it."""
    item = {"id": project.items[kind][number]["id"], "iid": number}
    event = {"object_kind": _EVENTS[kind], "object_attributes": item}
    if note:
        event = {"object_kind": "note", "object_attributes": {"id": 1, "note": note}, _EVENTS[kind]: item}
    where = {"id": project.id, "web_url": project.url, "path_with_namespace": project.path}
    return json.dumps(event | {"project": where}).encode()


class Project:
    def __init__(self, gitlab, path, parent=None):
        self._gitlab, self.inner = gitlab, gitlab.project(path, parent=parent)
        self.inner.members |= {
            MAINTAINER: gitlab_standin.MAINTAINER,
            f"{STRANGER}ley": gitlab_standin.DEVELOPER,
        }
        self._numbers = {kind: count(1) for kind in _EVENTS}

    @property
    def url(self):
        return self.inner.url

    def open(self, kind, title, body="", files=None):
        number = next(self._numbers[kind])
        files = (files or {f"file-{number}.txt": f"{title}\n"}) if kind == "pull" else None
        self.inner.put(kind, number, title, files, description=body or None, author=STRANGER)
        return number

    def edit(self, kind, number, title):
        self.inner.put(kind, number, title)

    def push(self, number, files):
        return self.inner.put("pull", number, files=files)["sha"]

    def set_state(self, kind, number, state):
        self.inner.set_state(kind, number, "opened" if state == "open" else state, MAINTAINER)

    def delete(self, kind, number):
        del self.inner.items[kind][number]

    def lock(self, kind, number):
        self.inner.put(kind, number, discussion_locked=True)

    def label(self, kind, number, name):
        self.inner.label(kind, number, MAINTAINER, [name])

    def comment(self, kind, number, author, text):
        self.inner.note(kind, number, author, text)

    def delete_comment(self, kind, number, comment):
        item = self.inner.put(kind, number)
        item["notes"] = [note for note in item["notes"] if str(note["id"]) != comment]

    def approve(self, number):
        self.inner.put("pull", number, approvers=[MAINTAINER])

    def report_checks(self, number, *, passing):
        self.inner.items["pull"][number]["pipeline"] = "success" if passing else "failed"

    def rename(self, name):
        self.inner.move(f"{self.inner.path.rpartition('/')[0]}/{name}")

    def make_private(self):
        self.inner.visibility = "private"

    def archive(self):
        self.inner.archived = True

    def fork(self):
        return Project(self._gitlab, f"{STRANGER}/{self.inner.path.rpartition('/')[2]}", self.inner)

    def remove(self):
        self._gitlab.remove(self.inner)

    def deliver(self, kind, number, secret, comment=""):
        if comment:
            self.comment(kind, number, MAINTAINER, comment)
        else:
            self.edit(kind, number, "Edited")
        return {"x-gitlab-token": secret}, payload(self.inner, kind, number, comment)


class Driver:
    kind, owner, bot, token_variable, shows_deletions = "gitlab", "acme/web", BOT, "GITLAB_TOKEN", False

    def __init__(self, gitlab):
        self._gitlab, self.api_url = gitlab, gitlab.api_url
        gitlab.largest_page = 3

    def create(self, name):
        return Project(self._gitlab, f"{self.owner}/{name}")


@pytest.fixture
def gitlab_driver(gitlab):
    return Driver(gitlab)
