"""Real git repositories for tests."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from indexer.sources.git import Clone

START = datetime(2024, 1, 1, tzinfo=UTC)


class GitRepo:
    """A work tree on the branch main. Each git command happens a minute after the last."""

    def __init__(self, path: Path, *, create: bool = True) -> None:
        self.path, self.now = path, START
        if create:
            path.mkdir(parents=True)
            self.git("init", "--quiet", "--initial-branch=main")
            self.commit("Start", {"README": "A shop\n"})

    def git(self, *arguments, author="Maintainer", input=None) -> str:
        self.now += timedelta(minutes=1)
        who = {"NAME": author, "EMAIL": "someone@example.org", "DATE": self.now.isoformat()}
        variables = {f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who}
        variables |= {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(
            ["git", *arguments], cwd=self.path, env=variables, capture_output=True, input=input
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace").strip()

    def commit(self, message, files, author="Maintainer") -> str:
        """`files` maps paths to text, to bytes, or to None to delete them."""
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message, author=author)
        return self.git("rev-parse", "HEAD")

    def pull(self, number, *commits, start="main", author="Alice") -> str:
        """Make each (message, files) a commit from `start`, as the head of a pull request."""
        self.git("switch", "--quiet", "--detach", start)
        for message, files in commits:
            self.commit(message, files, author)
        return self.push(number)

    def push(self, number) -> str:
        """Make HEAD the head of a pull request, and go back to main."""
        self.git("update-ref", f"refs/pull/{number}/head", "HEAD")
        self.git("switch", "--quiet", "main")
        return self.git("rev-parse", f"refs/pull/{number}/head")

    def merge(self, what, message=None) -> None:
        """Merge a pull request as GitHub does, or any revision, into HEAD."""
        if isinstance(what, int):
            what, message = f"refs/pull/{what}/head", message or f"Merge pull request #{what} from fork/topic"
        self.git("merge", "--quiet", "--no-ff", "--message", message or f"Merge branch '{what}'", what)

    def squash(self, number, subject) -> None:
        self.git("merge", "--quiet", "--squash", f"refs/pull/{number}/head")
        self.commit(f"{subject} (#{number})", {})

    def clone(self, path: Path, *options) -> "GitRepo":
        self.git("clone", "--quiet", *options, self.path.as_uri(), str(path))
        return GitRepo(path, create=False)

    def fingerprint(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}


def read(repo):
    clone = Clone(repo.path)
    return {pull.number: pull for pull in clone.read(sorted(clone.heads))}


@pytest.fixture
def shop(tmp_path):
    return GitRepo(tmp_path / "shop")
