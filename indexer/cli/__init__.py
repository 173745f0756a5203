"""Runs the command line. Each command parses, calls `Index` and renders."""

import gc
import os
import sys
from contextlib import suppress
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
    """Find duplicate pull requests.

    \b
      prdup index rails/rails
      prdup find rails/rails 10319
    """


def main() -> None:
    """Run the command in a process of its own, which it may tune as the library may not."""
    # Starting BLAS threads costs more than any product that we compute.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A worker pool's processes must not import from the current directory, which may be a clone.
    os.environ["PYTHONSAFEPATH"] = "1"
    bytes(30 << 20)  # having freed so much, glibc keeps scratch memory instead of faulting it in anew
    gc.set_threshold(100_000)  # start-up makes many objects and no garbage
    # Always buffered: a raw stream, as under PYTHONUNBUFFERED, may write only part of a line.
    sys.stdout = os.fdopen(1, "w", encoding=sys.stdout.encoding, errors="replace", closefd=False)
    try:
        prdup(prog_name="prdup")
    finally:
        with suppress(OSError):  # it has been reported, and Python would report it again
            sys.stdout.close()
