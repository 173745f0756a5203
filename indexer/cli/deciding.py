"""Defines `prdup decide`, `prdup mark`, `prdup undo` and `prdup settings`."""

from typing import Any

import click
from msgspec.structs import asdict

from indexer.cli import options
from indexer.cli.display import print_json, say, show_table
from indexer.cli.options import parse_number, with_api
from indexer.interface import Api
from indexer.model import Decision, Kind
from indexer.triage.values import Choice


@click.command()
@options.repo
@options.numbers(required=True, metavar="NUMBER...")
@click.option(
    "--keep", type=parse_number, metavar="N", help="Keep this one, and mark the rest as duplicates."
)
@click.option("--take-out", type=parse_number, metavar="N", help="This one does not belong in the group.")
@click.option("--dismiss", is_flag=True, help="None of them duplicates another.")
@options.kind_of_numbers
@with_api
def decide(
    index: Api,
    repo: str,
    numbers: tuple[int, ...],
    keep: int | None,
    take_out: int | None,
    dismiss: bool,
    kind: Kind | None,
) -> None:
    """Decide on a group, so that it leaves the queue. This changes nothing on the forge.

    \b
      prdup decide rails/rails 10227 10319 10402 --keep 10227
    """
    if bool(keep) + bool(take_out) + dismiss != 1:
        raise click.UsageError("Give one of --keep, --take-out and --dismiss.")
    named = tuple(dict.fromkeys(filter(None, (*numbers, keep, take_out))))
    say(f"{repo}: {index.decide(repo, Choice(named, keep, take_out), kind=kind).summary}.")


@click.command()
@options.repo
@click.argument("a", type=parse_number)
@click.argument("b", type=parse_number)
@click.option("--duplicate", is_flag=True, help="They make the same change, or report the same thing.")
@click.option("--distinct", is_flag=True, help="They do not; stop suggesting it.")
@click.option("--clear", is_flag=True, help="Forget the mark.")
@options.kind_of_numbers
@with_api
def mark(
    index: Api, repo: str, a: int, b: int, duplicate: bool, distinct: bool, clear: bool, kind: Kind | None
) -> None:
    """Record that a pair is, or is not, a duplicate. Everyone who shares the index sees it.

    \b
      prdup mark rails/rails 10319 10227 --duplicate
    """
    if duplicate + distinct + clear != 1:
        raise click.UsageError("Give one of --duplicate, --distinct and --clear.")
    choice: Decision | None = "duplicate" if duplicate else "distinct" if distinct else None
    index.mark(repo, a, b, choice, kind=kind)
    sign = index.status(repo)[0].sign(kind)
    say(f"{repo}: {sign}{a} and {sign}{b} are {f'marked {choice}' if choice else 'not marked'}.")


@click.command()
@options.repo
@options.kind("Whether it was on pull requests, which is the default, or on issues.", "pull")
@with_api
def undo(index: Api, repo: str, kind: Kind) -> None:
    """Take back your latest decision or mark. Run it again for the one before.

    \b
      prdup undo rails/rails
    """
    say(f"{repo}: undone: {index.undo(repo, kind=kind).summary}.")


@click.command()
@options.repo
@click.option(
    "--ignore-path", "ignore_paths", multiple=True, metavar="PATTERN", help="Repeatable. '' for none."
)
@click.option(
    "--ignore-author", "ignore_authors", multiple=True, metavar="NAME", help="Repeatable. '' for none."
)
@click.option("--ignore-bots/--no-ignore-bots", default=None, help="Leave out what bots wrote.")
@click.option("--ignore-drafts/--no-ignore-drafts", default=None, help="Leave out drafts.")
@click.option("--comment", metavar="TEXT", help="The first line of a comment that lists duplicates.")
@click.option("--closing-comment", metavar="TEXT", help="What `resolve` says to each other author.")
@click.option("--label", metavar="NAME", help="The label that `resolve` adds.")
@click.option("--close/--label-only", default=None, help="Whether `resolve` closes, or only labels.")
@options.json
@with_api
def settings(index: Api, repo: str, as_json: bool, **given: Any) -> None:
    """Show or change a repository's settings. Everyone who shares the index shares them.

    \b
      prdup settings rails/rails --ignore-bots --ignore-path 'guides/*'
    """
    changes = {
        name: tuple(filter(None, value)) if isinstance(value, tuple) else value
        for name, value in given.items()
        if value not in (None, ())
    }
    current = index.settings(repo, **changes)
    if as_json:
        print_json(current)
    else:
        show_table(["Setting", "Value"], [[name, _shown(value)] for name, value in asdict(current).items()])


def _shown(value: bool | str | tuple[str, ...]) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (value if isinstance(value, str) else ", ".join(value)) or "-"
