"""Defines `prdup status`, `prdup export` and `prdup remove`."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING

import click

from indexer.cli.display import print_json, say, show_table
from indexer.cli.options import (
    complete_repo,
    json_option,
    parse_number,
    parse_repo,
    repo_argument,
    with_index,
)
from indexer.interface import Api
from indexer.model import Status
from indexer.plurals import counted

if TYPE_CHECKING:
    from indexer.index import Index


@click.command()
@click.argument("repo", metavar="[OWNER/NAME]", required=False, type=parse_repo, shell_complete=complete_repo)
@json_option
@with_index
def status(index: Api, repo: str | None, as_json: bool) -> None:
    """Show how complete and how fresh each repository is.

    \b
      prdup status
    """
    statuses = index.status(repo)
    if as_json:
        for one in statuses:
            print_json(one)
    elif statuses:
        show_table(
            ["Repository", "PRs>", "Open>", "Diffs>", "Marks>", "Indexed", "GitHub"],
            [
                [
                    s.repo,
                    *(f"{n:,}" for n in (s.pulls, s.open, s.diffs, s.marks)),
                    _when(s.indexed_at),
                    _sync(s),
                ]
                for s in statuses
            ],
        )
    else:
        say("Nothing is indexed yet. Run `prdup index OWNER/NAME`.")


@click.command()
@repo_argument
@with_index
def export(index: "Index", repo: str) -> None:
    """Print every record with its marks. `index --file` reads them back.

    \b
      prdup export rails/rails | gzip > rails.jsonl.gz
    """
    for pull in index.export(repo):
        print_json(pull)


@click.command()
@repo_argument
@click.argument("numbers", nargs=-1, metavar="[NUMBER...]", type=parse_number)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@with_index
def remove(index: "Index", repo: str, numbers: tuple[int, ...], yes: bool) -> None:
    """Forget some pull requests, or a whole repository. Their marks go too.

    \b
      prdup remove rails/rails 10319
    """
    if not (numbers or yes) and sys.stdin.isatty():
        [held] = index.status(repo)
        what = f"{counted(held.pulls, 'pull request')} and {counted(held.marks, 'mark')}"
        click.confirm(f"Remove {repo}, with {what}?", abort=True, err=True)
    say(f"{repo}: removed {counted(index.remove(repo, numbers or None), 'pull request')}.")


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "-"


def _sync(status: Status) -> str:
    if status.synced_at:
        return f"synced {_when(status.synced_at)}"
    if status.on_github:
        return f"unfinished: {status.pulls:,} of {status.on_github:,}"
    return "-"
