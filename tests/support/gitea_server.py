"""A real Gitea for the tests, from the conda prefix in PRDUP_GITEA or from one that micromamba installs."""

import os
import pwd
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
import requests

from tests.support.search_server import AS_ROOT, NOBODY, conda_prefix, free_ports
from tests.support.service_harness import eventually

GITEA = "1.25.5"
ADMIN, PASSWORD = "keeper", "only-for-these-tests"

_SETTINGS = """RUN_USER = {user}
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
LOCAL_ROOT_URL = {url}/
USE_SUB_URL_PATH = {in_folder}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = {page_size}
[git.config]
core.hooksPath = {home}/hooks
[queue]
TYPE = channel
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
"""
# Each of Gitea's own git hooks starts the whole program. Only this one matters where no branch is protected.
_POST_RECEIVE = '#!/bin/sh\n[ "$GITEA_INTERNAL_PUSH" = true ] || exec "$GIT_DIR/hooks/post-receive"\n'


class Gitea:
    """One Gitea process on loopback, with its files in a temporary folder."""

    def __init__(self, prefix, folder="", page_size=50):
        [port] = free_ports(1)
        self.url = f"http://127.0.0.1:{port}{folder}"
        self.api_url = f"{self.url}/api/v1"
        self._folder = tempfile.TemporaryDirectory(prefix="prdup-gitea-")
        self._process, self._session = None, requests.Session()
        self._session.trust_env = False
        home, user = Path(self._folder.name), pwd.getpwuid(NOBODY if AS_ROOT else os.geteuid()).pw_name
        facts = {"url": self.url, "port": port, "in_folder": bool(folder), "page_size": page_size}
        (home / "app.ini").write_text(_SETTINGS.format(user=user, home=home, **facts))
        (home / "hooks").mkdir()
        (home / "hooks/post-receive").write_text(_POST_RECEIVE)
        (home / "hooks/post-receive").chmod(0o755)
        self._log, self._command = home / "console.log", [prefix / "bin/gitea", "--config", home / "app.ini"]
        self._options = {
            "cwd": home,
            "env": {"HOME": str(home), "USER": user, "PATH": f"{prefix}/bin:/usr/bin:/bin"},
            "stdin": subprocess.DEVNULL,
        }
        if AS_ROOT:  # as which Gitea refuses to run
            self._options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in (home, *home.rglob("*")):
                os.chown(path, NOBODY, NOBODY)

    def start(self):
        account = ["--username", ADMIN, "--password", PASSWORD, "--email", f"{ADMIN}@example.org"]
        self._run("migrate")
        self._run("admin", "user", "create", "--admin", *account)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen([*self._command, "web"], stdout=log, stderr=log, **self._options)
        eventually(self._answers)
        self.tokens = {ADMIN: self.token(ADMIN, "all")}
        return self

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self._session.close()
        self._folder.cleanup()

    def settle(self):
        """Wait for the queues. If a repository moves or goes while a push is handled, later pushes hang."""
        self._run("manager", "flush-queues")

    def sign_up(self, login, *scopes):
        account = {"username": login, "password": PASSWORD, "email": f"{login}@example.org"}
        self.ask(ADMIN, "POST", "/admin/users", **account, must_change_password=False)
        self.tokens[login] = self.token(login, *scopes or ["all"])

    def token(self, login, *scopes):
        wanted = {"name": os.urandom(4).hex(), "scopes": scopes}
        made = self._session.post(f"{self.api_url}/users/{login}/tokens", json=wanted, auth=(login, PASSWORD))
        assert made.ok, made.text
        return made.json()["sha1"]

    def send(self, login, method, path, **json):
        headers = {"Authorization": f"token {self.tokens[login]}"}
        return self._session.request(method, self.api_url + path, json=json or None, headers=headers)

    def ask(self, login, method, path, **json):
        """Send a request that must succeed, and return its JSON if it has any."""
        reply = self.send(login, method, path, **json)
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def _run(self, *words):
        done = subprocess.run([*self._command, *words], capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stdout + done.stderr

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()[-3000:]
        with suppress(requests.ConnectionError):
            return self._session.get(f"{self.api_url}/version").ok


@pytest.fixture(scope="session")
def gitea_prefix():
    return conda_prefix("gitea", GITEA)


@pytest.fixture(scope="module")
def gitea_server(request, gitea_prefix):
    """A Gitea for one file of tests, whose GITEA_OPTIONS, if it has any, are those of the class."""
    with closing(Gitea(gitea_prefix, **getattr(request.module, "GITEA_OPTIONS", {}))) as server:
        yield server.start()
