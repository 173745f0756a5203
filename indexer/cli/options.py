"""Defines the arguments and options that several commands take."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

import indexer
from indexer import refs
from indexer.cli.progress import watching
from indexer.errors import InputError, PrdupError, UnknownCloneError
from indexer.interface import Api
from indexer.model import Kind

Found = TypeVar("Found")
Command = Callable[..., None]

_WRITTEN = "prdup.numbers"  # where the context keeps them as they were typed
HERE = "."  # stands for the repository of the clone


def parse_repo(value: str) -> str:
    if (ref := refs.parse_ref(value)) and ref.repo:
        raise click.BadParameter(
            f"That is number {ref.number} of {ref.repo}. Here, name only the repository."
        )
    try:
        return str(refs.parse_repo(value))
    except InputError as error:
        raise click.BadParameter(str(error)) from error


def parse_name(value: str) -> str:
    """Read a repository's name, or an owner's."""
    owner = refs.parse_owner(value)
    return value if value == HERE else str(owner) if owner and "/" not in owner.path else parse_repo(value)


def parse_ref(value: str) -> refs.Ref:
    ref = refs.parse_ref(str(value))
    if not ref or ref.repo:
        raise click.BadParameter(f"{value!r} is not the number of a pull request or an issue.")
    return ref


def parse_number(value: str) -> int:
    click.get_current_context().meta.setdefault(_WRITTEN, []).append(str(value))
    return parse_ref(value).number


def complete_repo(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    store = context.params.get("store") or context.find_root().params.get("store")
    with suppress(PrdupError), _open(store, None) as index:
        return [status.repo for status in index.status() if status.repo.startswith(typed.lower())]
    return []


def kind(text: str, default: Kind | None = None) -> Callable[[Command], Any]:
    return click.option("--kind", type=click.Choice(get_args(Kind)), default=default, help=text)


name = partial(
    click.argument, "repo", metavar="[OWNER[/NAME]]", type=parse_name, shell_complete=complete_repo
)
repo = name(metavar="[OWNER/NAME]", type=lambda value: value if value == HERE else parse_repo(value))
numbers = partial(click.argument, "numbers", nargs=-1, metavar="[NUMBER]...", type=parse_number)
kind_of_numbers = kind("What the numbers are, where a forge numbers the two apart.")
no_diffs = click.option("--no-diffs", is_flag=True, help="Sync the text only, and keep no clone.")
offline = click.option("--offline", is_flag=True, help="Read nothing from the forge, however old the index.")
json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one value a line.")


def with_api(command: Command) -> Command:
    """Add --store and --server, and pass the open `Index` or `RemoteIndex` as the first argument."""
    return with_index(command, can_be_remote=True)


def with_index(command: Command, *, can_be_remote: bool = False) -> Command:
    """Add --store, and pass the open `Index` as the first argument."""

    @click.option(
        "--store",
        metavar="DIR|URL",
        help="A directory, or the URL of a cluster. Default: PRDUP_STORE, or your data directory.",
    )
    @click.option(
        "--server",
        metavar="URL",
        hidden=not can_be_remote,
        help="Go through `prdup serve` there, with PRDUP_TOKEN. Default: PRDUP_SERVER.",
    )
    @wraps(command)
    def run(store: str | None, server: str | None, **options: Any) -> None:
        root = click.get_current_context().find_root().params
        store, server = store or root["store"], server or root["server"]
        if store and server:
            raise click.UsageError("Give --store or --server, not both.")
        server = server or (None if store else os.environ.get("PRDUP_SERVER"))
        if server and (not can_be_remote or options.get("files") == () or options.get("clone")):
            raise click.UsageError(
                "This does not go through a server. Run it where the store is, with --store."
            )
        with _open(store, server) as index:
            try:
                command(index, **_completed(index, options))
            except UnknownCloneError as error:
                if command.__name__ == "index_command":
                    return command(index, **options | {"repo": error.repo})
                if server or command.__name__ == "remove" or not _offer_to_index(error.repo, store):
                    raise
                command(index, **_completed(index, options))

    return run


def caught_up(index: Api, offline: bool, ask: Callable[[], Found]) -> Found:
    """Ask, and if the answer is stale, catch up and ask again. So a fresh index pays nothing."""
    found = ask()
    answer: Any = getattr(found, "answer", found)
    age = answer.freshness
    if offline or not (age and age.stale and age.synced and isinstance(index, indexer.Index)):
        return found
    # Those that `--in OWNER` brings may be hundreds, so they are left to `prdup index OWNER`.
    named = (answer.repo, *click.get_current_context().params.get("also_in", ()))
    if not any(name.endswith(age.repo) for name in named):
        return found
    with watching() as watcher:
        has_news = indexer.catch_up(index, age.repo, watcher=watcher)
    return caught_up(index, offline, ask) if has_news else found


def fill_in_repo(context: click.Context, command: click.Command, words: list[str]) -> list[str]:
    """Put HERE first if OWNER/NAME was left out, since click takes no optional argument before others."""
    if not any(param.name == "repo" and param.required for param in command.params):
        return words
    lenient = click.Context(command, context, resilient_parsing=True)
    first = command.make_parser(lenient).parse_args(list(words))[0].get("repo")
    if isinstance(first, str):
        ref = refs.parse_ref(first)
        is_file = command.name == "eval" and (first == "-" or Path(first).is_file())
        if not (is_file or (ref and not ref.repo)):
            return words
    return words if context.resilient_parsing else [HERE, *words]


def _completed(index: Api, options: dict[str, Any]) -> dict[str, Any]:
    """Fill in the clone's repository, and the kind that the signs give. Guess none to close or to remove."""
    if options.get("repo") == HERE:
        options = options | {"repo": indexer.repo_of_clone(index, options.get("clone") or HERE)}
    context = click.get_current_context()
    if not ("kind" in options and (written := context.meta.get(_WRITTEN))):
        return options
    [status] = index.status(options["repo"])
    kinds = {options["kind"], *map(status.kind_of, written)} - {None}
    is_final = options.get("post") or context.command.name == "remove"
    if len(kinds) > 1 or (not kinds and is_final and status.issues and status.pull_sign != "#"):
        raise click.UsageError(
            f"{status.repo} numbers its issues apart. Write each number as '{status.pull_sign}5' for a pull "
            "request, or each as '#5' for an issue."
        )
    return options | {"kind": kinds.pop() if kinds else "pull" if status.pull_sign != "#" else None}


def _offer_to_index(repo: str, store: str | None) -> bool:
    """Ask a person at a terminal, and return whether the repository has been indexed."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    if agreed := click.confirm(f"{repo} is not indexed. Index it now?", default=True, err=True):
        context = click.get_current_context()
        group: Any = context.find_root().command
        context.invoke(group.get_command(context, "index"), repo=repo, store=store)
    return agreed


def _open(store: str | None, server: str | None) -> Api:
    return indexer.RemoteIndex(server, os.environ.get("PRDUP_TOKEN", "")) if server else indexer.Index(store)
