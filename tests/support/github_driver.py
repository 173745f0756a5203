"""Plays the people on the GitHub stand-in, as `forge_driver` describes."""

import hmac
import json

import pytest

from tests.support.forge_driver import MAINTAINER, STRANGER
from tests.support.github_shapes import BOT, rest_issue, rest_pull
from tests.support.gitrepo import GitRepo


class GitHubDriver:
    kind, owner, bot, token_variable, shows_deletions = "github", "acme", BOT, "GITHUB_TOKEN", True

    def __init__(self, hub, comments, folder):
        self.hub, self.comments, self.api_url, self._folder = hub, comments, hub.api_url, folder
        comments.roles[MAINTAINER] = "admin"

    def create(self, name):
        work = GitRepo(self._folder / f"{name}-{len(self.hub.repos)}-{self.hub.tick()}")
        return GitHubProject(self, self.hub.repo(f"{self.owner}/{name}", git=work.path / ".git"), work)


class GitHubProject:
    def __init__(self, driver, repo, work):
        self._driver, self._hub, self._comments = driver, driver.hub, driver.comments
        self._repo, self._work, self._last = repo, work, 0

    @property
    def url(self):
        return f"{self._hub.site}/{self._repo.name}"

    def open(self, kind, title, body="", files=None):
        self._last = number = self._last + 1
        self._put(kind, number, title=title, body=body, author=STRANGER)
        if kind == "pull":
            self._commit(number, title, files or {f"topic-{number}": f"{title}\n"}, "main")
        return number

    def edit(self, kind, number, title):
        self._put(kind, number, title=title)

    def push(self, number, files):
        return self._commit(number, "Go on", files, f"refs/pull/{number}/head")

    def set_state(self, kind, number, state):
        item = self._put(kind, number)
        self._comments.set_state(item, "open" if state == "open" else "closed", MAINTAINER)
        if state == "merged":
            self._work.merge(number)
            item |= {"state": state, "merged_at": item["closed_at"]}

    def delete(self, kind, number):
        del getattr(self._repo, f"{kind}s")[number]

    def lock(self, kind, number):
        self._put(kind, number, locked=True)

    def label(self, kind, number, name):
        self._put(kind, number, labels=[*self._put(kind, number).get("labels", ()), name])

    def comment(self, kind, number, author, text):
        self._comments.reply(self._repo, number, author, text)

    def delete_comment(self, kind, number, comment):
        self._comments.on[number] = [one for one in self._comments.on[number] if one["id"] != int(comment)]

    def approve(self, number):
        self._repo.put(number, reviews=["APPROVED"])

    def report_checks(self, number, *, passing):
        self._repo.put(number, checks="SUCCESS" if passing else "FAILURE")

    def rename(self, name):
        self._hub.rename(self._repo.name, f"{self._driver.owner}/{name}")

    def make_private(self):
        self._repo.private = True

    def archive(self):
        self._repo.archived = True

    def fork(self):
        name = f"{STRANGER}/{self._repo.name.partition('/')[2]}"
        return GitHubProject(self._driver, self._hub.repo(name, parent=self._repo), self._work)

    def remove(self):
        self._hub.repos = {name: repo for name, repo in self._hub.repos.items() if repo is not self._repo}

    def deliver(self, kind, number, secret, comment=""):
        item, payload = (
            self._put(kind, number),
            {"repository": {"id": self._repo.id, "full_name": self._repo.name}},
        )
        if comment:
            self.comment(kind, number, STRANGER, comment)
            event, more = (
                "issue_comment",
                {"issue": rest_issue(self._repo, item), "comment": {"body": comment}},
            )
        elif kind == "pull":
            event, more = "pull_request", {"pull_request": rest_pull(self._repo, item)}
        else:
            event, more = "issues", {"issue": rest_issue(self._repo, item)}
        body = json.dumps(payload | more).encode()
        signature = f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"
        return {"x-github-event": event, "x-hub-signature-256": signature}, body

    def _put(self, kind, number, **fields):
        return (self._repo.put if kind == "pull" else self._repo.issue)(number, **fields)

    def _commit(self, number, message, files, start):
        head = self._work.pull(number, (message, files), start=start)
        paths = self._work.git("diff", "--name-only", "-z", f"main...{head}").split("\0")[:-1]
        patches = {path: self._work.git("diff", f"main...{head}", "--", path) for path in paths}
        patches = {path: patch[patch.index("@@") :] for path, patch in patches.items()}
        self._repo.put(number, commit=head, patches=patches)
        return head


@pytest.fixture
def github_driver(github, comments, tmp_path):
    return GitHubDriver(github, comments, tmp_path / "projects")
