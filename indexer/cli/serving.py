"""Defines `prdup serve`, `prdup token`, `prdup comment` and `prdup action`."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from indexer import refs
from indexer.access import Tokens
from indexer.cli import options
from indexer.cli.display import print_json, printable, say, show_table
from indexer.cli.indexing import raise_failures, report_owner
from indexer.cli.options import parse_repo, with_api, with_index
from indexer.cli.progress import watching
from indexer.errors import SourceError
from indexer.interface import NOUNS, Api, counted
from indexer.metadata import Owner
from indexer.model import Kind, Repository

if TYPE_CHECKING:
    from indexer.bot.comments import Outcome, Plan
    from indexer.index import Index


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 picks one.")
@click.option(
    "--sync-every",
    metavar="SECONDS",
    default=600,
    show_default=True,
    type=click.IntRange(0, 10**7),
    help="How often to sync with the forges. 0 never does.",
)
@click.option(
    "--public",
    multiple=True,
    type=parse_repo,
    metavar="OWNER/NAME",
    help="Let anyone search it, while its forge says that it is public. Repeatable.",
)
@options.no_diffs
@with_index
def serve(
    index: "Index", host: str, port: int, sync_every: int, public: tuple[str, ...], no_diffs: bool
) -> None:
    """Serve the API, the pages, MCP and the webhooks.

    \b
      prdup serve
      prdup serve --public acme/shop
      PRDUP_WEBHOOK_SECRET=... prdup serve --host 0.0.0.0
    """
    from indexer.server import app

    with suppress(KeyboardInterrupt):  # the way to stop it
        app.serve(index, host, port, sync_every=sync_every, diffs=not no_diffs, public=public, say=say)


@click.command()
@with_api
def mcp(index: Api) -> None:
    """Let a coding agent search, over MCP on stdin and stdout. It only reads.

    \b
      prdup mcp
      prdup mcp --server https://prdup.example.com
    """
    from indexer.mcp import serve_stdio

    with suppress(KeyboardInterrupt):
        serve_stdio(index)


@click.group()
def token() -> None:
    """Create, list and revoke the service's tokens.

    \b
      prdup token create shop-team --repo acme/shop --write
    """


def _parse_owner(value: str) -> str:
    if not (owner := refs.parse_owner(value)):
        raise click.BadParameter(f"{value[:250]!r} is not the name of an owner, like rails.")
    return f"{owner}/*"


@token.command("create")
@click.argument("name")
@click.option("--repo", "repos", multiple=True, type=parse_repo, metavar="OWNER/NAME", help="Repeatable.")
@click.option(
    "--owner",
    "owners",
    multiple=True,
    type=_parse_owner,
    metavar="[HOST/]OWNER",
    help="Every repository of this owner, now and later. Repeatable.",
)
@click.option("--write/--read", help="Whether it may also mark pairs and upload. Default: read.")
@click.option(
    "--resolve", is_flag=True, help="It may write, and also close on the forge, where its name is shown."
)
@with_index
def create_token(
    index: "Index", name: str, repos: tuple[str, ...], owners: tuple[str, ...], write: bool, resolve: bool
) -> None:
    """Print a new token. It cannot be shown again.

    \b
      prdup token create acme-ci --owner acme
    """
    if not (scopes := repos + owners):
        raise click.UsageError("Say what the token reaches, with --repo OWNER/NAME or --owner OWNER.")
    click.echo(Tokens(index).create(name, scopes, write=write, resolve=resolve))
    rights = "read, write and resolve" if resolve else "read and write" if write else "read"
    say(f"{name} can {rights} {', '.join(scopes)}. It is not shown again.")
    if resolve:
        say(f"The comments that it posts will say that {name} decided.")


@token.command("list")
@options.json
@with_index
def list_tokens(index: "Index", as_json: bool) -> None:
    """Show what each token reaches.

    \b
      prdup token list
    """
    grants = Tokens(index).grants()
    if as_json:
        print_json(*grants)
    elif grants:
        rows = [[one.name, one.access, f"{one.created_at:%Y-%m-%d}", ", ".join(one.scopes)] for one in grants]
        show_table(["Name", "Access", "Created", "Repositories"], rows)
    else:
        say("There are no tokens. Run `prdup token create NAME --repo OWNER/NAME`.")


@token.command("revoke")
@click.argument("name")
@with_index
def revoke_token(index: "Index", name: str) -> None:
    """End a token and its browser sessions, at once.

    \b
      prdup token revoke acme-ci
    """
    Tokens(index).revoke(name)
    say(f"{name} is revoked.")


@click.command()
@options.name()
@click.option("--post", is_flag=True, help="Write to the forge. Without it, only print what would change.")
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="Cover those opened from this day on. Default: from a day before the first run.",
)
@click.option("--enable/--disable", default=None, help="Turn the comments of `prdup serve` on or off.")
@options.kind("Each kind has its own settings. Default: pull.", "pull")
@options.no_diffs
@with_index
def comment(
    index: "Index",
    repo: str,
    post: bool,
    since: datetime | None,
    enable: bool | None,
    kind: Kind,
    no_diffs: bool,
) -> None:
    """Comment on new duplicates among the pull requests or issues. It syncs first.

    \b
      prdup comment acme/shop
      prdup comment acme/shop --post
      prdup comment acme --enable
      prdup comment acme/shop --kind issue --enable
    """
    from indexer.bot import comments
    from indexer.sync import sync

    if post and enable is not None:
        raise click.UsageError(
            "--post comments now, and --enable and --disable are for the service. Give one."
        )
    since, items = since and since.replace(tzinfo=UTC), f"{NOUNS[kind]}s"
    if owner := index.catalog.owner(repo):
        if enable is None:
            _comment_for(index, owner, kind, since, post=post, diffs=not no_diffs)
            return
        comments.switch(index, owner, kind, on=enable, since=since)
        verb, own = ("comments", "--disable") if enable else ("does not comment", "--enable")
        say(f"{repo}: the service {verb} on {items} of its repositories, except those with their own {own}.")
        return
    if "/" not in repo:
        raise click.ClickException(f"{repo} is not followed. Run `prdup index {repo}`.")
    found = index.catalog.find(refs.parse_repo(repo))
    if enable is None and (not found or found.api_url):  # one from files or a clone has no forge to sync from
        with watching() as watcher:
            repo = sync(index, repo, diffs=not no_diffs, watcher=watcher).repo
    plan = comments.Plan(index, repo, kind)
    if kind == "issue" and enable is not False and not index.syncs_issues(plan.repo):
        raise click.ClickException(f"The issues of {repo} are not synced. Run `prdup index {repo} --issues`.")
    since = since or plan.since()
    reach = f"{items} opened since {since:%Y-%m-%d %H:%M} UTC"
    if enable:
        plan.enable(since)
        say(f"{repo}: the service comments on {reach}.")
    elif enable is False:
        plan.disable()
        say(f"{repo}: the service does not comment on {items}.")
    elif post:
        say(f"{repo}: {counted(_show_outcomes(plan.post(since)), 'comment')} changed on {reach}.")
    else:
        say(f"{repo}: --post would change {counted(_show_changes(plan, since), 'comment')} on {reach}.")


@click.command()
@click.option("--store", required=True, type=Path, metavar="DIR", help="Where the workflow restores it.")
@click.option("--post", is_flag=True, envvar="INPUT_POST", help="Comment. Without it, only report.")
@click.option("--issues/--no-issues", default=True, envvar="INPUT_ISSUES", help="Cover issues too, or not.")
def action(store: Path, post: bool, issues: bool) -> None:
    """Report or comment in a workflow's job, as its event allows. `action.yml` runs it.

    \b
      prdup action --store "$RUNNER_TEMP/prdup" --post
    """
    from indexer.bot.action import Action

    if not Action(store, ("pull", "issue") if issues else ("pull",), post=post).run():
        raise click.exceptions.Exit(1)


def _comment_for(
    index: "Index", owner: Owner, kind: Kind, since: datetime | None, *, post: bool, diffs: bool
) -> None:
    from indexer.bot import comments
    from indexer.forges import connect
    from indexer.sync.owners import for_each, sync_owner

    def work(repo: Repository) -> None:
        plan, start = plans[repo], since or plans[repo].since()
        counts.append(_show_outcomes(plan.post(start)) if post else _show_changes(plan, start))

    if post:  # or else each repository would fail for it, after a long sync
        with closing(connect(owner.repo(owner.path))) as forge:
            forge.require_writer()
    with watching() as watcher:
        report_owner(done := sync_owner(index, owner, diffs=diffs, watcher=watcher))
    current, counts = {one.repo for one in done.synced}, list[int]()
    plans = {plan.repo: plan for plan in comments.plans(index, owner, kind) if plan.repo.name in current}
    failed = done.failed | for_each(plans, work)
    say(f"{owner.path}: {'changed' if post else '--post would change'} {counted(sum(counts), 'comment')}.")
    raise_failures(failed)


def _show_changes(plan: "Plan", since: datetime) -> int:
    changes = list(plan.changes(since))
    for number, before, after, _ in changes:
        verb = "remove the comment" if not after else "update the comment" if before else "comment"
        click.echo(f"{plan.name(number)}: would {verb}" + (f"\n\n{after.text}\n" if after else ""))
    return len(changes)


def _show_outcomes(outcomes: Iterable["Outcome"]) -> int:
    results: Counter[str] = Counter()
    for outcome in outcomes:
        click.echo(printable(outcome.message), err=outcome.result == "failed")
        results[outcome.result] += 1
    if failed := results["failed"]:
        raise SourceError(f"Could not write {counted(failed, 'comment')}. The next run tries again.")
    return results["written"]
