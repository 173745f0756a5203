"""Defines `prdup index`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from indexer.cli.display import progress, say
from indexer.cli.options import repo_argument, with_index
from indexer.errors import InputError
from indexer.model import Changes, PullRequest
from indexer.plurals import counted

if TYPE_CHECKING:
    from indexer.index import Index


@click.command("index")
@repo_argument
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(allow_dash=True),
    help="JSON Lines, JSON or CSV; may be gzipped, or - for stdin. Repeatable.",
)
@click.option(
    "--git",
    "clone",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Read refs/pull/*/head of a clone: commits, files and diffs.",
)
@click.option("--no-diffs", is_flag=True, help="Sync the text only, and keep no clone.")
@click.option(
    "--api-url", metavar="URL", help="For Enterprise Server: https://HOST/api/v3. Default: GITHUB_API_URL."
)
@with_index
def index_command(
    index: "Index", repo: str, files: tuple[str, ...], clone: Path | None, no_diffs: bool, api_url: str | None
) -> None:
    """Index a repository's pull requests. By default, from GitHub.

    \b
      prdup index rails/rails
      prdup index rails/rails --git ~/src/rails
      prdup index acme/shop --file pulls.jsonl.gz
    """
    if (files or clone) and (no_diffs or api_url):
        raise click.UsageError(
            "--no-diffs and --api-url are for a sync from GitHub, not for --file or --git."
        )
    if files:
        _report(repo, _index_files(index, repo, files))
    if clone:
        _index_clone(index, repo, clone)
    if not (files or clone):
        _sync(index, repo, api_url, diffs=not no_diffs)


def _sync(index: "Index", repo: str, api_url: str | None, *, diffs: bool) -> None:
    from indexer.cli.watching import watching
    from indexer.sync import sync

    with watching() as watcher:
        done = sync(index, repo, api_url=api_url, diffs=diffs, watcher=watcher)
    _report(done.repo, done.text)
    if done.diffs and done.diffs.updated:
        say(f"{done.repo}: read {counted(done.diffs.updated, 'diff')}.")


def _index_clone(index: "Index", repo: str, clone: Path) -> None:
    from indexer.cli.watching import watching
    from indexer.sync import index_clone

    with watching() as watcher:
        changes = index_clone(index, repo, clone, watcher=watcher)
    _report(repo, changes)


def _index_files(index: "Index", repo: str, files: tuple[str, ...]) -> Changes:
    from indexer.sources.files import read_pulls

    with progress("Indexing") as advance:

        def pulls() -> Iterator[PullRequest]:
            pull = None
            for pull in chain.from_iterable(map(read_pulls, files)):
                yield pull
                advance()
            if pull is None:  # which is how a failed `gh ... |` looks
                raise InputError("The input holds no pull requests.")

        return index.add(repo, pulls())


def _report(repo: str, changes: Changes) -> None:
    say(f"{repo}: {changes.added:,} added, {changes.updated:,} updated, {changes.unchanged:,} unchanged.")
