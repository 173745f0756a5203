"""`prdup index`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from indexer.cli.display import progress, say
from indexer.cli.options import repo_argument, with_index
from indexer.model import Changes, PullRequest

if TYPE_CHECKING:
    from indexer.index import Index


@click.command("index")
@repo_argument
@click.option(
    "--file",
    "files",
    multiple=True,
    required=True,
    type=click.Path(allow_dash=True),
    help="JSON Lines, JSON or CSV; may be gzipped, or - for stdin. Repeatable.",
)
@with_index
def index_command(index: "Index", repo: str, files: tuple[str, ...]) -> None:
    """Add a repository's pull requests to the index.

    \b
      prdup index acme/shop --file pulls.jsonl.gz
    """
    _report(repo, _index_files(index, repo, files))


def _index_files(index: "Index", repo: str, files: tuple[str, ...]) -> Changes:
    from indexer.sources.files import read_pulls

    with progress("Indexing") as advance:

        def pulls() -> Iterator[PullRequest]:
            for file in files:
                for pull in read_pulls(file):
                    yield pull
                    advance()

        return index.add(repo, pulls())


def _report(repo: str, changes: Changes) -> None:
    say(f"{repo}: {changes.added:,} added, {changes.updated:,} updated, {changes.unchanged:,} unchanged.")
