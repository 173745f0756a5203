"""Defines `prdup scan` and `prdup show`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any, get_args

import click

from indexer.bot import markdown
from indexer.cli import options
from indexer.cli.display import NUMBERS, Cell, Row, number_cell, print_json, say, say_notes, show_table
from indexer.cli.options import caught_up, with_api
from indexer.cli.progress import progress
from indexer.forges.conventions import sign_of
from indexer.interface import NOUNS, Api, cite, counted, counted_open
from indexer.model import Group, GroupVerdict, Heading, Kind, Scan
from indexer.triage.values import Comparison, Side

_SHOWN = {"Open duplicates": 6, "Already covered": 4, "Partly covered": 2}  # groups, unless --all is given
_SHOWN_MEMBERS = 8


@click.command()
@options.name()
@options.kind("Scan pull requests, which is the default, or issues.", "pull")
@click.option(
    "--since", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="Opened from this day on."
)
@click.option("--author", metavar="NAME", help="Written by this person.")
@click.option("--path", metavar="PATTERN", help="Changing this file or folder.")
@click.option("--verdict", type=click.Choice(get_args(GroupVerdict)), help="With this verdict.")
@click.option("--all", "whole", is_flag=True, help="Print the whole queue, and the decided groups.")
@click.option("--fresh", is_flag=True, help="Rank everything again, and not just what has changed.")
@options.offline
@options.json
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown, to paste into an issue.")
@with_api
def scan(
    index: Api,
    repo: str,
    kind: Kind,
    since: datetime | None,
    whole: bool,
    offline: bool,
    as_json: bool,
    as_markdown: bool,
    **filters: Any,
) -> None:
    """List the groups of duplicates that are left to decide. The surest and newest come first.

    \b
      prdup scan rails/rails
      prdup scan rails --kind issue
      prdup scan rails/rails --since 2026-01-01 --path actionpack
    """
    if as_json and as_markdown:
        raise click.UsageError("Give --json or --markdown, not both.")

    def ask(name: str) -> Scan:
        with progress(f"Scanning {name}") as advance:
            day = since and since.replace(tzinfo=UTC)
            return index.scan(name, kind=kind, since=day, on_progress=advance, **filters)

    statuses, listed, behind = index.select(repo), 0, 0
    is_one = len(statuses) == 1
    for status in (one for one in statuses if is_one or kind == "pull" or one.issues):
        found = caught_up(index, offline or not is_one, partial(ask, status.repo))
        behind += bool(found.freshness and found.freshness.note)
        listed += (has_groups := bool(_sections(found, whole)))
        if as_json:
            print_json(found)
        elif as_markdown and (is_one or has_groups):
            click.echo(("" if is_one else f"\n## {found.repo}\n\n") + "\n".join(_markdown(found, whole)))
        elif is_one or has_groups:
            _show_queue(found, whole, "" if is_one else f"{found.repo}: ")
    if is_one:
        say_notes(found.freshness)
    else:
        lag = f" In {behind:,} the index is stale or partial: run `prdup index {repo}`." if behind else ""
        say(f"{repo}: groups were found in {listed:,} of {len(statuses):,} repositories.{lag}")


@click.command()
@options.repo
@options.numbers(required=True, metavar="NUMBER...")
@options.kind_of_numbers
@options.json
@with_api
def show(index: Api, repo: str, numbers: tuple[int, ...], kind: Kind | None, as_json: bool) -> None:
    """Describe one item, or compare several and suggest which to keep.

    \b
      prdup show rails/rails 10227 10319
    """
    comparison = index.compare(repo, numbers, kind=kind)
    if as_json:
        print_json(comparison)
    else:
        _show_comparison(comparison)
    say_notes(comparison.freshness)


def _summary(found: Scan) -> str:
    groups, noun = counted(len(found.groups), "group"), NOUNS[found.kind]
    partly = f", and {len(found.partly_covered):,} in part" if found.partly_covered else ""
    covered = f"; {len(found.covered):,} covered by a merged one{partly}" if found.kind == "pull" else ""
    decided = sum(group.decided for group in found.groups)
    groups += f" of duplicates, {decided:,} decided," if decided else " of duplicates"
    return f"{found.repo}: {groups} among {counted_open(found, noun)}{covered}."


def _sections(found: Scan, whole: bool) -> dict[str, list[Group]]:
    alone = [group for group in found.queue if not group.pulls[1:]]
    sections = {
        "Open duplicates": [group for group in found.queue if group.pulls[1:]],
        "Already covered": [group for group in alone if group.covered_by],
        "Partly covered": [group for group in alone if not group.covered_by],
        "Decided": [group for group in found.groups if whole and group.decided],
    }
    return {title: groups for title, groups in sections.items() if groups}


def _entries(group: Group, most: int | None = None) -> Iterator[tuple[Heading, list[str]]]:
    """Yield each member and each merged one, with what there is to say of it."""
    for pull in group.pulls:
        if pull.number == group.keep or pull in group.pulls[:most]:
            yield pull, list(group.reasons[pull.number])
    for link in group.merged:
        if link.match.number == group.keep or link in group.merged[:most]:
            yield link.match, [f"merged, and like {cite(link.pull)}"] if group.pulls[1:] else ["merged"]


def _advice(group: Group) -> str:
    if group.decided:
        return "Marked as duplicates."
    keep = f"{sign_of(group.pulls[0])}{group.keep}"
    if group.covered_by:
        return f"Close {'them all' if group.pulls[1:] else 'it'}: {keep} is {group.why}."
    doubt = "Possible duplicates. " if group.verdict == "possible" else ""
    return f"{doubt}Keep {keep}: {group.why}."


def _show_queue(found: Scan, whole: bool, prefix: str) -> None:
    hidden = 0
    for title, groups in _sections(found, whole).items():
        rows: list[Row] = []
        for group in (shown := groups if whole else groups[: _SHOWN[title]]):
            entries = list(_entries(group, None if whole else _SHOWN_MEMBERS))
            rows += [
                [number_cell(found.repo, item), Cell(item.title, notes=why[:2])] for item, why in entries
            ]
            more = len(group.numbers) - len(entries)
            rows += [["", f"And {more:,} more."]] if more else []
            rows += [["=>", _advice(group)], ["", ""]]
            hidden += more
        show_table([NUMBERS[found.kind], "Title"], rows, title=f"{prefix}{title} ({len(groups):,})")
        hidden += len(groups) - len(shown)
    say(_summary(found))
    if hidden:
        say("There is more. Give --all, or narrow it with --since, --author, --path or --verdict.")
    if found.queue:
        first = " ".join(map(str, found.queue[0].numbers[:_SHOWN_MEMBERS]))
        say(f"To compare a group: prdup show {found.repo} {first}{' --kind issue' * (found.kind == 'issue')}")


def _markdown(found: Scan, whole: bool) -> Iterator[str]:
    yield _summary(found)
    if found.freshness and found.freshness.note:
        yield f"\n{found.freshness.note}"
    for title, groups in _sections(found, whole).items():
        yield f"\n### {title}"
        for group in groups:
            yield f"\n{_advice(group)}\n"
            for item, why in _entries(group):
                yield f"- {markdown.link(item)}\n  - {', '.join(map(markdown.literal, why))}"


def _show_comparison(comparison: Comparison) -> None:
    sides, numbers = comparison.sides, NUMBERS[comparison.kind]
    cells = {side: number_cell(comparison.repo, side) for side in sides}
    show_table([numbers, *_facts(sides[0])], [[cells[side], *_facts(side).values()] for side in sides])
    click.echo()
    titles = [[cells[side], Cell(side.title, notes=[*_notes(comparison, side)])] for side in sides]
    show_table([numbers, "Title"], titles)
    if comparison.keep:
        click.echo(f"\nIf they are duplicates, keep {sign_of(sides[0])}{comparison.keep}: {comparison.why}.")


def _facts(side: Side) -> dict[str, str]:
    facts: dict[str, object] = {
        "Author": side.author,
        "State": "draft" if side.draft and side.state == "open" else side.state,
        "Age>": _days(side.created_at),
        "Idle>": _days(side.updated_at),
    }
    if side.kind == "pull":
        lines = None if side.added is None else f"+{side.added:,} -{side.removed:,}"
        facts |= {"Lines>": lines, "Files>": side.files, "Tests>": side.tests}
        facts |= {"Checks": side.live.checks, "Reviews": side.live.reviews, "Conflicts": side.live.conflicts}
    return {name: "unknown" if fact is None else str(fact) for name, fact in facts.items()}


def _notes(comparison: Comparison, side: Side) -> Iterator[str]:
    sign = sign_of(side)
    if side.identical_to:
        yield f"identical patch: {', '.join(f'{sign}{number}' for number in side.identical_to)}"
    yield from (f"only here: {text}" for text in side.only)
    for mark in comparison.marks:
        if mark.later == side.number:
            yield f"marked {mark.decision} with {sign}{mark.earlier}" + (f" by {mark.by}" if mark.by else "")
    yield side.url


def _days(moment: datetime | None) -> str | None:
    return counted(max((datetime.now(UTC) - moment).days, 0), "day") if moment else None
