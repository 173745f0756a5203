"""Finds the files that a repository itself calls generated, in `.gitattributes` or in their headers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from indexer.analysis.paths import HEADER_LINES, is_generated_header
from indexer.sources.git.command import GitError, ask, git, present

_ATTRIBUTES = ("linguist-generated", "linguist-vendored", "gitlab-generated")
_WHOLE_INDEX = {"core.splitIndex": "false", "core.sparseCheckout": "false"}
_GREP = ("grep", "-I", "-i", "-n", "-z", "-F", "--no-color", "--no-column", "-e", "generated")
_BLOBS_PER_GREP = 500  # which fit on any system's command line
_ENTRY = re.compile(r"\d+ blob (\w+)\t([^\0]*)\0")
_MATCH = re.compile(r"^(\w+)\0(\d+)\0(.*)", re.MULTILINE)


class GeneratedFiles:
    """This tells generated files by the default branch's tip. Files that a partial clone lacks are not."""

    def __init__(self, directory: Path, commit: str | None) -> None:
        self._directory = Path(ask(directory, "rev-parse", "--show-toplevel") or directory)
        self._commit = commit or ""
        self._checked, self._generated, self._checking = set[str](), set[str](), Lock()

    def among(self, paths: set[str]) -> set[str]:
        """Return those of the paths that are generated or vendored."""
        with self._checking:
            new = [path for path in paths - self._checked if path.isprintable() and not path.startswith('"')]
            if self._commit and new:
                self._generated |= self._headed(new) | self._declared(new)
            self._checked |= paths
            return self._generated & paths

    def _declared(self, paths: Sequence[str]) -> set[str]:
        # Before 2.40, git reads a commit's attributes only through an index.
        with TemporaryDirectory() as folder, suppress(GitError):
            run = partial(git, settings=_WHOLE_INDEX, variables={"GIT_INDEX_FILE": f"{folder}/index"})
            run(self._directory, "read-tree", "--no-recurse-submodules", self._commit)
            answers = run(self._directory, "check-attr", "--cached", "--stdin", *_ATTRIBUTES, lines=paths)
            rows = (n for n, line in enumerate(answers.splitlines()) if line.endswith((b": set", b": true")))
            return {paths[row // len(_ATTRIBUTES)] for row in rows}
        return set()

    def _headed(self, paths: Sequence[str]) -> set[str]:
        blobs = {path: self._blobs[path] for path in paths if path in self._blobs}
        unread = list(present(self._directory, blobs.values()))  # a missing one would stop `git grep`
        headed = set[str]()
        for start in range(0, len(unread), _BLOBS_PER_GREP):
            found = ask(self._directory, *_GREP, *unread[start : start + _BLOBS_PER_GREP], "--")
            tops = ((blob, line) for blob, at, line in _MATCH.findall(found) if int(at) <= HEADER_LINES)
            headed.update(blob for blob, line in tops if is_generated_header(line))
        return {path for path, blob in blobs.items() if blob in headed}

    @cached_property
    def _blobs(self) -> dict[str, str]:
        entries = _ENTRY.findall(ask(self._directory, "ls-tree", "-r", "-z", self._commit))
        return {path: blob for blob, path in entries}
