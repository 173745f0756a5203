"""What several commands take."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from indexer.errors import InputError
from indexer.model import MAX_NUMBER, repo_name

if TYPE_CHECKING:
    from indexer.index import Index


def parse_repo(value: str) -> str:
    try:
        return repo_name(value)
    except InputError as error:
        raise click.BadParameter(str(error)) from error


def parse_number(value: str) -> int:
    digits = str(value).removeprefix("#")
    if not (digits.isdecimal() and len(digits) <= 10 and 0 < int(digits) <= MAX_NUMBER):
        raise click.BadParameter(f"{value!r} is not a pull-request number.")
    return int(digits)


repo_argument = click.argument("repo", metavar="OWNER/NAME", type=parse_repo)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one value a line.")


def with_index(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --store, and passes the open `Index` as the first argument."""

    @click.option(
        "--store",
        metavar="DIR|URL",
        help="A directory, or the URL of a cluster. Default: PRDUP_STORE, or your data directory.",
    )
    @wraps(command)
    def run(store: str | None, **options: Any) -> None:
        with _open(store) as index:
            command(index, **options)

    return run


def _open(store: str | None) -> "Index":
    from indexer.index import Index

    return Index(store or click.get_current_context().find_root().params["store"])
