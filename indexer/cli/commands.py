"""Defines `prdup`, the group of all commands."""

import sys
from importlib import import_module
from typing import Any

import click

from indexer.cli.display import printable
from indexer.cli.options import fill_in_repo
from indexer.errors import PrdupError

# Each module and its commands, in the order of the help.
_MODULES = {
    "finding": ("find",),
    "indexing": ("index", "status", "export", "remove"),
    "triage": ("scan", "show"),
    "deciding": ("decide", "mark", "undo", "settings"),
    "closing": ("resolve",),
    "scoring": ("eval", "analyze"),
    "serving": ("serve", "mcp", "token", "comment", "action"),
}
_COMMANDS = {command: module for module, commands in _MODULES.items() for command in commands}


class _Commands(click.Group):
    """Imports only the command that runs, and turns an expected failure into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        members = vars(import_module(f"indexer.cli.{_COMMANDS[cmd_name]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        return name, command, fill_in_repo(ctx, command, words) if command else words

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # so that a full disk fails the command
        except BrokenPipeError:
            raise  # click ends quietly
        except (PrdupError, OSError) as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option("--store", metavar="DIR|URL", help="Where the index is. Every command takes it too.")
@click.option("--server", metavar="URL", help="Go through `prdup serve` there, with PRDUP_TOKEN.")
@click.version_option(package_name="prdup")
def prdup(store: str | None, server: str | None) -> None:
    """Find duplicate pull requests and issues.

    \b
      prdup index rails/rails
      prdup find rails/rails 10319
    """
