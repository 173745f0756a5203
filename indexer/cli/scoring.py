"""Defines `prdup eval` and `prdup analyze`."""

from typing import get_args

import click

import indexer
from indexer.cli import options
from indexer.cli.display import print_json, say, show_table
from indexer.cli.options import with_index
from indexer.cli.progress import progress
from indexer.interface import NOUNS, counted
from indexer.model import Kind, Method


@click.command("eval")
@options.repo
@click.argument("file", metavar="[PAIRS.csv]", required=False, type=click.Path(allow_dash=True))
@click.option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice(get_args(Method)),
    help="Repeatable. Default: all.",
)
@options.kind("Score pairs of pull requests, which is the default, or of issues.", "pull")
@options.json
@with_index
def evaluate(
    index: "indexer.Index",
    repo: str,
    file: str | None,
    methods: tuple[Method, ...],
    kind: Kind,
    as_json: bool,
) -> None:
    """Measure how often each method finds known duplicates.

    With no file, those are the pairs that are marked so, here or on the forge.

    \b
      prdup eval rails/rails pairs.csv
      prdup eval rails/rails --kind issue
    """
    pairs = indexer.read_pairs(file) if file else None
    methods = methods or get_args(Method)
    results = []
    with progress("Scoring methods", len(methods)) as advance:
        for method in methods:
            results.append(index.evaluate(repo, pairs, method=method, kind=kind))
            advance()
    first = results[0]
    if as_json:
        print_json(*results)
    else:
        show_table(
            ["Method", *(f"Recall@{k}>" for k in first.at), "MRR>"],
            [[r.method, *(f"{share:.1%}" for share in r.at.values()), f"{r.mrr:.3f}"] for r in results],
            title=f"{repo}: {counted(first.pairs, 'pair')} of {NOUNS[kind]}s",
        )
    if first.missing:
        say(f"Counted as misses: {counted(first.missing, 'pair')} not among the indexed {NOUNS[kind]}s.")


@click.command()
@click.argument("text", nargs=-1, required=True)
@click.option("--store", hidden=True, expose_value=False)
def analyze(text: tuple[str, ...]) -> None:
    """Print the terms that the analyzer makes of a text, one a line.

    \b
      prdup analyze "Fixes ActionDispatch::Http::URL, see #10319"
    """
    from indexer.analysis import analyzer

    for term in analyzer.analyze(" ".join(text)):
        click.echo(term)
