"""Keeps prdup's own bare clone of a repository."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from indexer.sources.git.command import GitError, git, started

_FETCH = ("fetch", "--quiet", "--prune", "--no-recurse-submodules", "--no-write-fetch-head")
_REFSPECS = ("+HEAD:refs/remotes/origin/HEAD", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_COMMIT, _BATCH = re.compile(r"[0-9a-f]{40}"), 1000
_SETTINGS = {
    "credential.helper": "",  # the user's own helpers would save the token
    "fetch.fsckObjects": "false",  # old histories hold malformed commits
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "600",
}
# The token stays in the environment, and git asks for it only when the one host wants it.
_HELPER = '!f() { echo username=x-access-token; echo "password=$PRDUP_GIT_TOKEN"; }; f'


@contextmanager
def mirror(
    directory: Path, url: str, pull_refs: str, token: str | None, heads: Mapping[int, str] | None = None
) -> Iterator[Callable[[float | None], Path]]:
    """Start to create or update the clone, and yield a function that waits for that, for some seconds.

    `heads` are those of pull requests whose refs have been deleted. The clone has them until its next fetch.
    While the clone is in use, another run gets filelock's Timeout at once.
    """
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(directory.with_name(f"{directory.name}.lock"), timeout=0):
        # What a killed fetch leaves behind would stop the next one, or fill the disk.
        for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
            for leftover in directory.glob(pattern):
                leftover.unlink()
        # HEAD names no branch, so the default one is always the remote's.
        git(directory, "init", "--bare", "--template=", "--object-format=sha1", "--initial-branch=prdup/none")
        host, variables = urlsplit(url), {"PRDUP_GIT_TOKEN": token or "", "GIT_ASKPASS": ""}
        settings = _SETTINGS | {f"credential.{host.scheme}://{host.netloc}.helper": _HELPER if token else ""}
        refspecs = (*_REFSPECS, f"+{pull_refs}/*/head:{pull_refs}/*/head")
        with started(directory, *_FETCH, url, *refspecs, settings=settings, variables=variables) as finish:

            def fetched(seconds: float | None) -> Path:
                finish(b"", seconds)
                fetch = partial(
                    started, directory, *_FETCH, "--stdin", url, settings=settings, variables=variables
                )
                _restore(fetch, {f"{pull_refs}/{number}/head": sha for number, sha in (heads or {}).items()})
                git(directory, "pack-refs", "--all")
                return directory

            yield fetched


def _restore(fetch: Callable[[], AbstractContextManager[Callable[..., bytes]]], refs: dict[str, str]) -> None:
    """Fetch commits by their ids. If the server says that it lacks one, fetch the others again."""
    rest = (f"+{sha}:{name}\n" for name, sha in refs.items() if _COMMIT.fullmatch(sha))
    while wanted := list(islice(rest, _BATCH)):
        while wanted:
            try:
                with fetch() as finish:
                    finish("".join(wanted).encode(), None)
                break
            except GitError as error:
                named = _COMMIT.search(str(error))
                others = [line for line in wanted if named and named[0] not in line]
                wanted = others if others != wanted else []
