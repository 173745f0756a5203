"""Shows matches."""

from collections.abc import Sequence

from indexer.cli.display import Cell, show_table
from indexer.model import Heading, Match

_STYLES = {
    "likely": "bold red",
    "possible": "yellow",
    "related": "cyan",
    "open": "green",
    "merged": "magenta",
    "closed": "dim",
}
_FIELDS_A_LINE = 5


def show_matches(repo: str, matches: Sequence[Match], title: str) -> None:
    columns = {
        "PR>": [number_cell(repo, match) for match in matches],
        "Score>": [Cell(f"{match.score:.2f}") for match in matches],
        "Verdict": [_word_cell(match.verdict) for match in matches],
        "State": [_word_cell(match.state) for match in matches],
        "Title": [_explained(match) for match in matches],
    }
    if not any(match.verdict for match in matches):
        del columns["Verdict"]
    show_table(list(columns), list(zip(*columns.values(), strict=True)), title=title)


def number_cell(repo: str, pull: Heading) -> Cell:
    return Cell(f"{'' if pull.repo == repo else pull.repo}#{pull.number}", "bold", pull.url)


def _word_cell(word: str | None) -> Cell:
    return Cell(word, _STYLES[word]) if word else Cell("-", "dim")


def _explained(match: Match) -> Cell:
    fields = [f"{name} {cosine:.2f}" for name, cosine in match.fields.items()]
    lines = [", ".join(fields[at : at + _FIELDS_A_LINE]) for at in range(0, len(fields), _FIELDS_A_LINE)]
    return Cell(match.title, notes=[*match.reasons, *lines, match.url])
