"""Defines the commands that manage what is indexed: `index`, `status`, `export` and `remove`."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import click

import indexer
from indexer.cli import options
from indexer.cli.display import print_json, say, show_table
from indexer.cli.options import parse_name, parse_repo, with_api, with_index
from indexer.cli.progress import progress, watching
from indexer.errors import InputError, SourceError
from indexer.forges.conventions import CONVENTIONS
from indexer.interface import Api, counted
from indexer.model import Changes, Item, Kind, Status

_NAMED = 10  # of those that are left out for one reason
_LEFT_OUT = {
    "fork": "Left out as forks: {}. `prdup index OWNER/NAME` adds one.",
    "archived": "Left out as archived: {}. `prdup index OWNER/NAME` adds one.",
    "removed": "Left out as removed: {}. `prdup index OWNER/NAME` brings one back.",
    "gone": "Deleted, or hidden from the token: {}. What is indexed stays, until `prdup remove OWNER/NAME`.",
}


def _as_typed(name: str) -> str:
    """Check a name, and keep the scheme of a URL, which a sync needs."""
    return name if parse_name(name) and "://" in name else parse_name(name)


@click.command("index")
@options.name(type=_as_typed)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(allow_dash=True),
    help="JSON Lines, JSON or CSV; may be gzipped, a folder, or - for stdin. Repeatable.",
)
@click.option(
    "--git",
    "clone",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Read refs/pull/*/head of a clone: commits, files and diffs.",
)
@options.no_diffs
@click.option("--issues/--no-issues", default=None, help="Whether to read issues too. A sync remembers it.")
@click.option("--from-start", is_flag=True, help="Read everything again. Marks and settings stay.")
@click.option(
    "--forge", type=click.Choice(list(CONVENTIONS)), help="What the host is, and that your token is for it."
)
@click.option("--api-url", metavar="URL", help="The forge's API, if it is not in the usual place.")
@with_api
def index_command(
    index: "indexer.Index",
    repo: str,
    files: Sequence[str],
    clone: Path | None,
    issues: bool | None,
    **sync: Any,
) -> None:
    """Index a repository's pull requests and issues. They come from its forge by default.

    Name an owner to index all of its repositories.

    \b
      prdup index rails/rails
      prdup index rails
      prdup index https://git.example.com/acme/shop --forge gitea
      prdup index rails/rails --git ~/src/rails
      prdup index acme/shop --file pulls.jsonl.gz
    """
    if (files or clone) and any(sync.values()):
        raise click.UsageError(
            "--no-diffs, --from-start, --forge and --api-url are for a sync, not for --file or --git."
        )
    repo = parse_repo(repo) if files or clone else repo
    if files:
        _index_files(index, repo, files, issues=issues is not False)
    if clone:
        with watching() as watcher:
            changes = indexer.index_clone(index, repo, clone, watcher=watcher)
        _report(repo, changes)
    elif not files:
        _sync(index, repo, issues=issues, **sync)


@click.command()
@options.name(required=False)
@options.json
@with_api
def status(index: Api, repo: str | None, as_json: bool) -> None:
    """Show how complete and how fresh each repository is.

    \b
      prdup status
    """
    statuses = index.select(repo) if repo else index.status()
    if as_json:
        print_json(*statuses)
    elif statuses:
        columns = ["Repository", "PRs>", "Open>", "Diffs>", "Issues>", "Open>", "Marks>", "Indexed", "Forge"]
        show_table(columns, list(map(_row, statuses)))
    else:
        say("Nothing is indexed yet. Run `prdup index OWNER/NAME`.")


@click.command()
@options.repo
@options.kind("Only pull requests, or only issues.")
@with_index
def export(index: "indexer.Index", repo: str, kind: Kind | None) -> None:
    """Print every record, with the marks and settings. `index --file` reads them back.

    \b
      prdup export rails/rails | gzip > rails.jsonl.gz
    """
    for item in index.backup(repo, kind=kind):
        print_json(item)


@click.command()
@options.name()
@options.numbers()
@options.kind_of_numbers
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@with_index
def remove(index: "indexer.Index", repo: str, numbers: tuple[int, ...], kind: Kind | None, yes: bool) -> None:
    """Forget some pull requests or issues, or a whole repository. Their marks go too.

    For an owner, it only stops following: the repositories stay.

    \b
      prdup remove rails/rails 10319
    """
    if not (numbers or kind) and (owner := index.catalog.owner(repo)):
        index.catalog.unfollow(owner)
        say(f"{repo} is no longer followed, and no `comment {repo} --enable` holds. What is indexed stays.")
        return
    if "/" not in repo:
        raise InputError(f"{repo} is not followed. To remove a repository, write OWNER/NAME.")
    [held] = index.status(repo)
    if not (numbers or yes or kind):
        what = f"{_items(held.pulls, held.issues)}, and {counted(held.marks, 'mark')}"
        if not (sys.stdin and sys.stdin.isatty()):
            raise InputError(f"With no numbers this removes all of {repo}: {what}. Add --yes to do that.")
        click.confirm(f"Remove {repo}, with {what}?", abort=True, err=True)
    removed = index.remove(repo, numbers or None, kind=kind)
    issues = held.issues - (index.status(repo)[0].issues if numbers else 0)
    say(f"{repo}: removed {_items(removed - issues, issues)}.")


def _sync(index: "indexer.Index", name: str, *, no_diffs: bool, **sync: Any) -> None:
    from indexer.sync.owners import sync_named

    with watching() as watcher:
        done = sync_named(index, name, diffs=not no_diffs, watcher=watcher, **sync)
    if isinstance(done, indexer.OwnerSynced):
        report_owner(done)
        raise_failures(done.failed)
    else:
        _report(done.repo, done.text)
        if read := done.diffs and done.diffs.added + done.diffs.updated:
            say(f"{done.repo}: read {counted(read, 'diff')}.")


def report_owner(done: "indexer.OwnerSynced") -> None:
    changed = sum(one.has_news for one in done.synced)
    say(f"{done.owner}: synced {len(done.synced):,} of its repositories, and {changed:,} had changed.")
    for reason, names in done.left_out.items():
        more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
        say(_LEFT_OUT[reason].format(", ".join(names[:_NAMED]) + more))


def raise_failures(failed: dict[str, str]) -> None:
    if failed:
        lines = (f"{name}: {' '.join(cause.split())}" for name, cause in failed.items())
        raise SourceError("\n".join([f"{len(failed):,} failed, and the rest are done.", *lines]))


def _items(pulls: int, issues: int) -> str:
    counts = {"pull request": pulls, "issue": issues}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count) or "no records"


def _index_files(index: Api, repo: str, files: Sequence[str], *, issues: bool) -> None:
    from indexer.sources.files import read_records, select

    def items() -> Iterator[Item]:
        for item in select(chain.from_iterable(map(read_records, files)), repo, notes, issues=issues):
            yield item
            advance()

    notes: list[str] = []
    with progress("Indexing") as advance:
        changes = index.add(repo, items())
    _report(repo, changes)
    for note in dict.fromkeys([*notes, *(changes.notes or ())]):  # a server repeats some
        say(note)


def _report(repo: str, changes: Changes) -> None:
    say(f"{repo}: {changes.added:,} added, {changes.updated:,} updated, {changes.unchanged:,} unchanged.")


def _row(status: Status) -> list[str]:
    counts = (f"{count:,}" for count in (status.diffs, status.issues, status.open_issues, status.marks))
    unknown = f" ({status.unknown:,} unknown)" if status.unknown else ""
    pulls = (f"{status.pulls:,}", f"{status.open - status.unknown:,}{unknown}")
    return [status.repo, *pulls, *counts, _when(status.indexed_at), _sync_state(status)]


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "-"


def _sync_state(status: Status) -> str:
    if status.missing_since:
        return f"not found since {_when(status.missing_since)}"
    if status.synced_at:
        return f"synced {_when(status.synced_at)}"
    if status.on_github:
        return f"unfinished: {status.pulls - status.from_git:,} of {status.on_github:,}"
    return "-"
