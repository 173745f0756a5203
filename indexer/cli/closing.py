"""Defines `prdup resolve`."""

from collections import Counter

import click

from indexer.cli import options
from indexer.cli.display import Cell, Row, number_cell, print_json, printable, say, show_table
from indexer.cli.options import parse_number, with_api
from indexer.errors import InputError, SourceError
from indexer.interface import Api, cite
from indexer.model import Kind
from indexer.triage.values import Resolution


@click.command()
@options.repo
@options.numbers()
@click.option("--keep", type=parse_number, required=True, metavar="N", help="The one to go ahead with.")
@click.option("--post", is_flag=True, help="Write to the forge. Without it, only print the plan.")
@click.option("--undo", is_flag=True, help="Reopen, and take back the label, the comment and the mark.")
@options.kind_of_numbers
@options.json
@with_api
def resolve(
    index: Api,
    repo: str,
    numbers: tuple[int, ...],
    keep: int,
    post: bool,
    undo: bool,
    kind: Kind | None,
    as_json: bool,
) -> None:
    """Keep one, and thank, label and close the others. Name them, or it takes the rest of its group.

    \b
      prdup resolve rails/rails --keep 10227
      prdup resolve rails/rails --keep 10227 10319 10402 --post
    """
    plan = index.plan(repo, keep, numbers, kind=kind, undo=undo)
    if not (plan.targets or undo):
        raise InputError(f"{repo}{cite(plan.keep)} has no others in its group. Name the ones to close.")
    if not as_json:
        _show_plan(plan)
    planned = " ".join(map(str, plan.confirmation.seen))
    done = index.resolve(repo, plan.confirmation).targets if post and planned else ()
    outcomes = {target.number: target for target in (*plan.targets, *done)}
    if as_json:
        print_json(Resolution(plan.keep, tuple(outcomes.values()), undo))
    else:
        click.echo()
        for target in done:
            click.echo(printable(f"{cite(target)}: {target.status}: {target.note}"))
    counts = Counter(target.status for target in outcomes.values())
    totals = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    summary = f"{repo}: {totals or 'nothing to undo'}."
    flags = f"{f' --kind {kind}' if kind else ''}{' --undo' if undo else ''}"
    command = f"prdup resolve {repo} --keep {keep} {planned}{flags} --post"
    if counts["failed"]:
        raise SourceError(f"{summary} To finish: {command}")
    say(f"{summary} Nothing was changed. To do it: {command}" if counts["planned"] else summary)


def _show_plan(plan: Resolution) -> None:
    repo, keep = plan.keep.repo, plan.keep
    action = "was kept" if plan.undo else "keep"
    rows: list[Row] = [[action, number_cell(repo, keep), keep.author or "", keep.title]]
    comments: dict[str, list[str]] = {}
    for target in plan.targets:
        action = "undo" if plan.undo else "close" if target.close else "label"
        action = "skip" if target.status == "skipped" else action
        title = Cell(target.title, notes=(target.why, target.note))
        rows.append([action, number_cell(repo, target), target.author or "", title])
        if target.comment:
            comments.setdefault(target.comment, []).append(cite(target))
    show_table(["Plan", "Number>", "Author", "Title"], rows)
    for text, numbers in comments.items():
        quoted = "\n".join(f"  {printable(line)}".rstrip() for line in text.splitlines())
        click.echo(f"\nThe comment on {', '.join(numbers)}:\n\n{quoted}")
