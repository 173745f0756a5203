"""Finds the files that a repository itself calls generated, in `.gitattributes` or in their headers."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from indexer.analysis.paths import HEADER_LINES, is_generated_header
from indexer.sources.git.command import GitError, ask, git, text

_ATTRIBUTES = ("linguist-generated", "linguist-vendored", "gitlab-generated")
_MAX_PATHSPECS = 200  # with more, searching the whole tree once is quicker
_MATCH = re.compile(r"^\w+:([^\0\n]*)\0(\d+)\0(.*)", re.MULTILINE)


class GeneratedFiles:
    """Asks the tip of the default branch. What a partial clone lacks counts as written by hand."""

    def __init__(self, directory: Path, commit: str | None) -> None:
        self._directory = Path(ask(directory, "rev-parse", "--show-toplevel") or directory)
        self._commit = commit

    def among(self, paths: Collection[str]) -> set[str]:
        """Return those of the paths that are generated or vendored."""
        plain = [path for path in paths if path.isprintable() and not path.startswith('"')]
        if not (self._commit and plain):
            return set()
        headed = self._headed(plain) if len(plain) <= _MAX_PATHSPECS else self._all_headed
        return headed.intersection(plain) | self._declared(self._commit, plain)

    def _declared(self, commit: str, paths: Sequence[str]) -> set[str]:
        # Before 2.40, git reads a commit's attributes only through an index.
        with TemporaryDirectory() as folder, suppress(GitError):
            index = {"GIT_INDEX_FILE": f"{folder}/index"}
            whole = {"core.splitIndex": "false", "core.sparseCheckout": "false"}
            git(
                self._directory,
                "read-tree",
                "--no-recurse-submodules",
                commit,
                settings=whole,
                variables=index,
            )
            arguments = ("check-attr", "--cached", "--stdin", *_ATTRIBUTES)
            answers = git(self._directory, *arguments, lines=paths, variables=index).splitlines()
            declared = (row for row, line in enumerate(answers) if line.endswith((b": set", b": true")))
            return {paths[row // len(_ATTRIBUTES)] for row in declared}
        return set()

    @cached_property
    def _all_headed(self) -> set[str]:
        return self._headed([])

    def _headed(self, paths: Sequence[str]) -> set[str]:
        options = ("-I", "-i", "-n", "-z", "-F", "--no-color", "--no-column", "--no-recurse-submodules")
        search = (*options, "-e", "generated", self._commit or "", "--", *(f":(literal){p}" for p in paths))
        with suppress(GitError):  # which is also how git says that nothing matched
            return {
                path
                for path, number, line in _MATCH.findall(text(git(self._directory, "grep", *search)))
                if int(number) <= HEADER_LINES and is_generated_header(line)
            }
        return set()
