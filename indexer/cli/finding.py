"""Defines `prdup find`."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import click
from msgspec.structs import replace

import indexer
from indexer import interface, refs
from indexer.cli import options
from indexer.cli.display import NUMBERS, Cell, number_cell, print_json, printable, say, say_notes, show_table
from indexer.cli.options import HERE, caught_up, complete_repo, parse_name, parse_ref, parse_repo, with_api
from indexer.errors import NoWorkError
from indexer.interface import NOUNS, Api, Threshold, cite, counted
from indexer.model import MAX_K, Answer, Kind, Match, Method, PullRequest

_DUPLICATE = 3
_PUSHED = "PRE_COMMIT_LOCAL_BRANCH"  # where pre-commit names what is being pushed
_LONGEST_LOGIN = 40


@click.command()
@click.argument(
    "targets", nargs=-1, metavar="[OWNER/NAME] [NUMBER... | WORDS | URL]", shell_complete=complete_repo
)
@click.option("--title", help="Search by this title instead of a number.")
@click.option("--body", help="Search by this description.")
@click.option("--body-file", type=click.Path(allow_dash=True), help="Read the description from a file, or -.")
@click.option("--branch", is_flag=True, help="Search by the work in this clone, committed or not.")
@click.option(
    "--base", metavar="REF", help="What the branch starts from. Default: the branch that it is for."
)
@click.option(
    "--head",
    metavar="REF",
    envvar=_PUSHED,
    help="Search by this branch's commits, and not by the working tree.",
)
@options.kind("What the text is, by default a pull request. Also a number, where a forge numbers them apart.")
@click.option("-k", default=10, show_default=True, type=click.IntRange(1, MAX_K), help="Matches to list.")
@click.option("--earlier", is_flag=True, help="Only duplicates with lower numbers.")
@click.option(
    "--method", default="full", show_default=True, type=click.Choice(get_args(Method)), help="How to score."
)
@click.option(
    "--in",
    "also_in",
    multiple=True,
    type=parse_name,
    metavar="OWNER[/OTHER]",
    help="Search this repository too, or all of this owner's. Repeatable.",
)
@click.option("--check", is_flag=True, help="Exit with 3 for a likely duplicate, or an issue that has a fix.")
@click.option(
    "--threshold", type=click.Choice(get_args(Threshold)), help="Check, and fail from this verdict up."
)
@options.offline
@options.json
@with_api
def find(
    index: Api,
    targets: tuple[str, ...],
    title: str | None,
    body: str | None,
    body_file: str | None,
    branch: bool,
    base: str | None,
    head: str | None,
    kind: Kind | None,
    check: bool,
    threshold: Threshold | None,
    offline: bool,
    as_json: bool,
    **search: Any,
) -> None:
    """List the duplicates of a pull request, issue, text or branch.

    For an issue, also list the pull requests that address it.

    \b
      prdup find rails/rails 10319
      prdup find https://github.com/rails/rails/pull/10319
      prdup find rails/rails "port in url_for"
      prdup find rails/rails --title "url_for drops the port" --kind issue
      prdup find --branch --check
    """
    threshold = threshold or ("likely" if check else None)
    if threshold and search["method"] != "full":
        raise click.UsageError("--check needs verdicts, and only --method full gives them.")
    if not branch and (base or head not in (None, os.environ.get(_PUSHED))):
        raise click.UsageError("--base and --head go with --branch.")
    repo, asked, words = _parse_targets(targets)
    if words and title is not None:
        raise click.UsageError("Give words or --title, not both.")
    title, body = words or title, _body(body, body_file)
    if bool(asked) == (branch or title is not None or body is not None):
        raise click.UsageError("Give either numbers, or words, --title, --body or --branch.")
    if branch:
        work = {"base": base, "title": title, "body": body, "kind": kind}
        answers = _check_branch(index, offline, repo=repo, head=head, **work, **search)
    else:
        repo = repo or indexer.repo_of_clone(index)
        ask, signed = partial(index.answer, repo, **search), asked and "#" in "".join(targets)
        usual = index.status(repo)[0].kind_of("#") if signed else None
        questions = [
            partial(ask, one.number, kind=kind or one.kind or usual, fetch=not offline) for one in asked
        ]
        questions = questions or [partial(ask, PullRequest(title=title or "", body=body), kind=kind)]
        answers = [caught_up(index, offline, question) for question in questions]
    for answer in answers:
        if as_json:
            print_json(answer)
        elif branch and threshold:  # a hook's output should be short
            _show(replace(answer, matches=[match for match in answer.matches if match.verdict]), "full")
        else:
            _show(answer, search["method"])
    say_notes(*(answer.freshness for answer in answers))
    if threshold:
        sys.stdout.flush()
        click.echo(interface.decision(answers, threshold), err=as_json)
        if any(interface.duplicates(answer, threshold) for answer in answers):
            raise click.exceptions.Exit(_DUPLICATE)


def _parse_targets(targets: tuple[str, ...]) -> tuple[str | None, list[refs.Ref], str]:
    """Return the repository, unless it is left out, and then either numbers or words."""
    first, *rest = targets or [HERE]
    ref, repo = refs.parse_ref(first), None
    if ref and ref.repo:
        return str(ref.repo), [ref, *map(parse_ref, rest)], ""
    if ref or (first != HERE and not rest and (" " in first or "/" not in first)):
        rest = list(targets)
    elif first != HERE:
        repo = parse_repo(first)
    if rest and not refs.parse_ref(rest[0]) and any(map(str.isalpha, rest[0])):
        return repo, [], " ".join(rest)
    return repo, list(map(parse_ref, rest)), ""


def _body(body: str | None, body_file: str | None) -> str | None:
    if body_file is None:
        return body
    if body is not None:
        raise click.UsageError("Give --body or --body-file, not both.")
    from indexer.sources.files import read_text

    return read_text(body_file)


def _check_branch(index: Api, offline: bool, *, head: str | None, **search: Any) -> list[Answer]:
    try:
        found = caught_up(index, offline, lambda: indexer.check_branch(index, head=head, **search))
    except NoWorkError:
        if not head:
            raise
        say(f"{head} has no changes of its own.")  # a hook must let a tag or an updated main through
        return []
    pending = f" and {counted(len(found.uncommitted), 'uncommitted file')}" if found.uncommitted else ""
    say(f"Read {counted(found.commits, 'commit')}{pending} since {found.start[:10]}.")
    if found.left_out:
        say(f"Not sent to the server: {counted(found.left_out, 'untracked file')}. `git add` includes one.")
    for own in found.own:
        say(f"Left out as this branch's own: {cite(own, found.answer.repo)} by {own.author or 'somebody'}.")
    return [found.answer]


def _show(answer: Answer, method: Method) -> None:
    repo, item = answer.repo, answer.item
    title = f"Like {repo}{cite(item)}: {item.title}" if item else f"In {repo}"
    if not answer.matches:
        asked = cite(item) if item else "that"
        say(f"Nothing is close. No {NOUNS[answer.kind]} in {repo} is like {asked}.")
    else:
        if method == "full" and not any(match.verdict for match in answer.matches):
            close = any(map(interface.is_close, answer.matches))
            say(f"{'No duplicate was found' if close else 'Nothing is close'}. These are only the nearest.")
        _show_matches(repo, answer.matches, title)
    # Only the full method looks at the other kind.
    if method == "full" and (answer.kind == "issue" or answer.issues):
        if answer.matches:
            click.echo()
        title = interface.work_on(answer) if answer.kind == "issue" else "Open issues that it may fix"
        _show_matches(repo, interface.worth_listing(answer), title, counterparts=True)


def _show_matches(repo: str, matches: Sequence[Match], title: str, *, counterparts: bool = False) -> None:
    if not matches:
        click.echo(printable(title))
        return
    columns: dict[str, Sequence[Cell | str | None]] = {
        NUMBERS[matches[0].kind]: [number_cell(repo, match) for match in matches],
        "Link": [interface.link_word(match) for match in matches if counterparts],
        "Score>": [f"{match.score:.2f}" for match in matches],
        "Verdict": [match.verdict for match in matches],
        "State": [match.state or "unknown" for match in matches],
        "Author": [match.author and match.author[:_LONGEST_LOGIN] for match in matches if counterparts],
        "Title": list(map(_explained, matches)),
    }
    shown = {name: [cell or "-" for cell in cells] for name, cells in columns.items() if any(cells)}
    show_table(list(shown), list(zip(*shown.values(), strict=True)), title=title)


def _explained(match: Match) -> Cell:
    fields = ", ".join(f"{name} {cosine:.2f}" for name, cosine in match.fields.items())
    return Cell(match.title, notes=[*match.reasons, fields, match.url])
