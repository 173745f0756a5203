"""The world of the manual's examples: the made-up shop on a stand-in for GitHub, and a clone with work in it.

Each address that the manual uses leads to a server of the test's own, which starts when it is first named.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from functools import cached_property
from io import StringIO
from unittest.mock import patch

from click.testing import CliRunner

from indexer import read_pulls
from indexer.cli.commands import prdup
from indexer.sources.git import Clone
from tests.conftest import ROOT, SHOP
from tests.forges.github import test_app
from tests.support import gitlab_standin
from tests.support.gitea_driver import BOT
from tests.support.gitea_server import ADMIN
from tests.support.github_standin import TOKEN
from tests.support.gitrepo import GitRepo
from tests.support.service_harness import open_rounding_fix

PULLS = list(read_pulls(SHOP))
ISSUES = {
    760: ("Export orders as CSV", "Our accountant wants the admin order list as a CSV file."),
    781: ("The cart total is a cent off", "With three items at 0.335, Cart::Total differs from the invoice."),
    783: ("Cart total is off by a cent", "I put three items in my basket, and the invoice differs from it."),
}
# Of gh, the examples need only a list of pull requests.
_GH = f'#!/bin/sh\n[ "$1 $2" = "pr list" ] && cat {shlex.quote(str(SHOP))}\n'


def build_shop(path):
    """Make a repository in which each pull request's head has the diff of its record."""
    shop = GitRepo(path)
    for pull in PULLS:
        if pull.diff:
            shop.commit("Go on", _before(pull.diff))
            shop.git("switch", "--quiet", "--detach")
            shop.git("apply", "--unidiff-zero", input=pull.diff.encode())
            shop.commit(pull.title, {}, pull.author)
            shop.push(pull.number)
    return shop


def _before(diff):
    """Return files that a diff applies to. A line that it does not show is a comment."""
    files = {}
    for section in diff.split("diff --git a/")[1:]:
        lines = {}
        for start, heading, body in re.findall(r"^@@ -(\d+).*?@@ ?(.*)\n((?:[-+].*\n)*)", section, re.M):
            lines |= {int(start) - 1: heading} if heading else {}
            lines |= enumerate(re.findall(r"^-(.*)", body, re.M), int(start))
            lines.setdefault(int(start), "  # here")
        if "--- /dev/null" not in section:
            text = "".join(f"{lines.get(n, f'  # {n}')}\n" for n in range(1, max(lines, default=0) + 1))
            files[section.split()[0]] = text
    return files


class World:
    def __init__(self, fixture, shop):
        self._fixture, self._shown, self._token = fixture, {}, None
        self._patch, self._home, self._hub = map(fixture, ("monkeypatch", "tmp_path", "github"))
        fixture("comments")
        self._fill_github(shop)
        self._check_out(shop)
        (self._home / "bin").mkdir()
        for name, script in {
            "gh": _GH,
            "prdup": f'#!/bin/sh\nexec {sys.executable} -m indexer "$@"\n',
        }.items():
            (self._home / "bin" / name).write_text(script)
            (self._home / "bin" / name).chmod(0o755)
        self._patch.setenv("PATH", str(self._home / "bin"), prepend=os.pathsep)
        self._patch.setenv("LOGNAME", "ana")
        # For the examples alone, since a fixture may have to install its server. With these proxies, a
        # request for any other host ends at the stand-in.
        self._own = {"HOME": str(self._home), "http_proxy": self._hub.site, "https_proxy": self._hub.site}

    def shell(self, line):
        """Run a line, and return its exit code and output. A plain `prdup` command runs in this process."""
        line = self._localized(line.removeprefix("docker compose exec prdup "))
        words = shlex.split(line, comments=True)
        if words[0] == "export":
            for word in words[1:]:
                self._patch.setenv(*os.path.expandvars(word).split("=", 1))
            return 0, ""
        if words[:2] == ["prdup", "serve"]:
            self._service = self._fixture("serve")(None, *words[2:], diffs=True)
            return 0, self._as_shown(self._service.log)
        if words[0] == "prdup" and words[1] != "mcp" and not re.search("[|<>$~]", line):
            done = CliRunner().invoke(prdup, words[1:], env=self._own, catch_exceptions=False)
            code, output = done.exit_code, done.output
        else:
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            command = ["bash", "-o", "pipefail", "-c", line]
            done = subprocess.run(command, env=os.environ | self._own, text=True, timeout=300, **options)
            code, output = done.returncode, done.stdout
        if words[1:3] == ["token", "create"] and not code:
            self._token = output.split()[0]
        return code, self._as_shown(output)

    def python(self, code):
        code = self._localized(code)
        with redirect_stdout(StringIO()) as output, patch.dict(os.environ, self._own):
            exec(code, {})
        return 0, self._as_shown(output.getvalue())

    def _localized(self, text):
        """Put this world's addresses and secrets in place of the manual's."""
        places = {
            r"https://github(\.example)?\.com": lambda: self._hub.site,
            r"(https://)?gitlab\.example\.com": lambda: self._gitlab.site,
            r"https://git\.example\.com": lambda: self._gitea.url,
            r"https://prdup\.example\.com": lambda: self._service.url,
            r"https://search\.example\.com:9200|http://127\.0\.0\.1:9200": lambda: self._fixture(
                "elastic_url"
            ),
            r"(?<=GITHUB_TOKEN=)\.\.\.": lambda: TOKEN,
            r"(?<=GITLAB_TOKEN=)\.\.\.": lambda: gitlab_standin.TOKEN,
            r"(?<=GITEA_TOKEN=)\.\.\.": lambda: self._gitea.tokens[BOT],
            r"(?<=GITHUB_APP_ID=)\d+": lambda: test_app.APP,
            r"/run/secrets/prdup\.pem": self._register_app,
            r"prdup_\.\.\.": lambda: self._token or self._team_token(),
        }
        for pattern, place in places.items():
            if found := re.search(pattern, text):
                text = re.sub(pattern, real := place(), text)
                if "://" in real:
                    host = found[0].rpartition("/")[2]
                    self._shown |= {real: f"https://{host}", real.partition("://")[2]: host}
        for address in re.findall(r"\w+://[^\s\"']*", text):
            assert address.startswith(tuple(self._shown)), f"No server stands in for {address}"
        return text

    def _as_shown(self, output):
        for real, shown in self._shown.items():
            output = output.replace(real, shown)
        return output

    def _fill_github(self, shop):
        """The shop's dates are moved, so that its last change was always two hours ago."""
        self._shown[self._hub.site] = "https://github.com"
        shift = datetime.now(UTC) - timedelta(hours=2) - max(pull.updated_at for pull in PULLS)
        repo, heads = self._hub.repo("acme/shop", git=shop.path / ".git"), Clone(shop.path).heads
        for pull in PULLS:
            names = ("body", "author", "state", "files", "base", "head", "closes")
            fields = {name: value for name in names if (value := getattr(pull, name))}
            for name in ("created_at", "updated_at", "closed_at", "merged_at"):
                fields |= {name: f"{at + shift:%FT%TZ}"} if (at := getattr(pull, name)) else {}
            fields |= {"commit": heads.get(pull.number), "checks": "SUCCESS", "mergeable": "MERGEABLE"}
            repo.put(pull.number, pull.title, **fields)
        for number, (title, body) in ISSUES.items():
            at = next(pull for pull in repo.pulls.values() if pull["number"] > number)["created_at"]
            repo.issue(number, title, body=body, author=f"customer-{number}", created_at=at, updated_at=at)
        empty = GitRepo(self._home / "empty").path / ".git"
        for name in ("acme/docs", "acme-platform/deploy"):
            self._hub.repo(name, git=empty).put(1, "Explain how totals are rounded")
        for number in (10227, 10319):
            open_rounding_fix(self._hub.repo("rails/rails", git=empty), number)

    def _check_out(self, shop):
        """The reader is in ~/src/shop, on a branch that repeats #790."""
        clone = shop.clone(self._home / "src" / "shop")
        clone.git("fetch", "--quiet", "origin", "refs/pull/*:refs/pull/*")
        clone.git("remote", "set-url", "origin", f"{self._hub.site}/acme/shop.git")
        clone.git("switch", "--quiet", "--create", "round-once")
        clone.git("checkout", "refs/pull/790/head", "--", "lib/cart/total.rb", "spec/cart/total_spec.rb")
        clone.commit("Round the total once", {}, "Ana")
        (clone.path / ".git/info/exclude").write_text("*\n")  # what the examples read and write
        shutil.copytree(ROOT / "examples", clone.path / "examples")
        (clone.path / "notes.md").write_text("Fixes #781\n")
        self._patch.chdir(clone.path)

    def _team_token(self):
        return self.shell("prdup token create team --owner acme")[1].split()[0]

    def _register_app(self):
        test_app.App(self._hub, key := test_app.new_key())
        (file := self._home / "prdup.pem").write_text(test_app.pem(key))
        return str(file)

    @cached_property
    def _service(self):
        return self._fixture("serve")(diffs=True)

    @cached_property
    def _gitlab(self):
        gitlab = self._fixture("gitlab")
        self._patch.delenv("GITLAB_HOST")  # which the page must set
        self._patch.delenv("GITLAB_TOKEN")
        project = gitlab.project("acme/web/store")
        for number in (4, 5):
            project.put(
                "pull", number, "Round the total once", {"total.rb": "sum.round(2)\n"}, author=f"u{number}"
            )
        project.put("issue", 5, "The total is a cent off")
        return gitlab

    @cached_property
    def _gitea(self):
        gitea = self._fixture("gitea_server")
        if BOT not in gitea.tokens:
            gitea.sign_up(BOT)
            gitea.ask(ADMIN, "POST", "/orgs", username="acme")
            gitea.ask(ADMIN, "POST", "/orgs/acme/repos", name="tools", auto_init=True)
            gitea.ask(ADMIN, "POST", "/repos/acme/tools/issues", title="The total is a cent off")
        return gitea
