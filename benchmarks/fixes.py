"""Fits and measures the search between issues and pull requests: python -m benchmarks.fixes fit|measure|draw

`fit` writes the shipped weights, and others without each project. `measure` scores each project with weights
that have not seen it. `draw` prints a card for each fresh verdict that has no label. Run
`python -m benchmarks.issues fit` first.
"""

import csv
import random
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from sklearn.linear_model import LogisticRegression

from benchmarks import issues as duplicates
from benchmarks.cards import fix_card
from benchmarks.corpora import INDEX, MISS, WORK, Corpus, folder
from benchmarks.labels import FOLDER, lot
from benchmarks.learning import Search, fit_likeness
from benchmarks.measuring import print_table
from benchmarks.replay import Replay
from indexer.model import MAX_NUMBER, PullRequest, Record
from indexer.ranking import wording
from indexer.ranking.fixes import (
    ALIKE,
    FILE,
    IssueSearch,
    PullSearch,
    Weights,
    find_issues,
    find_pulls,
    is_umbrella,
)
from indexer.ranking.full import gather, rank
from indexer.stores.protocol import History

PROJECTS = {name: Corpus(name, True, name != "bitcoin") for name in ("ruff", "bitcoin", "ripgrep")}
STATED = 1200  # pairs from each project and kind of record
# By lot, the queries whose verdicts are measured. The labels for fitting were drawn from those before them.
FRESH = {"draft": slice(600, 3600), "issue": slice(1200, 1800), "pull": slice(1200, 3700)}

# A fix that names its issue nearly always follows it, so these are fitted apart for such pairs.
_DIFFERENT = ("time:", "cites a like issue")
_CITATION = re.compile(r"\S*(?:#|issues/|pull/|[gG][hH]-)\d+\S*")
_ODDS = {
    "pull": ("merit", "named", "umbrella"),
    "issue": ("log share", "named", "words: root cosine", "summary: root cosine"),
}


class Label(msgspec.Struct):
    project: str
    way: str
    issue: int
    pull: int
    label: str
    weight: int
    draw: str


@cache
def history(project: str, kind: str = "") -> History:
    """Return its pull requests, with its issues as their counterpart."""
    repo = PROJECTS[project].history(kind).repo.path
    if not INDEX.history(repo).counterpart:
        INDEX.add(repo, duplicates.issues(project))
    return INDEX.history(repo)


def unlinked(project: str) -> list[tuple[int, int]]:
    """Return each issue with the pull request that a comment says fixed it."""
    with (folder("PRDUP_CORPORA") / f"{project}.fixes.csv").open() as file:
        return [(int(row["issue"]), int(row["pull"])) for row in csv.DictReader(file)]


@cache
def stated(project: str) -> list[tuple[int, int]]:
    """Return each issue with a pull request that says it closes it."""
    pulls = history(project)
    issues = {issue.number for issue in INDEX.store.records(pulls.counterpart.collection)}
    return [
        (number, pull.number)
        for pull in INDEX.store.records(pulls.collection, diffs=False)
        for number, how in wording.citations(pull, pulls.repo).issues.items()
        if how == "closes" and number in issues
    ]


def alike(project: str, issues: History, issue: Record) -> dict[int, float]:
    """Return the scores of the issues that are most like one."""
    ranking = rank(gather(issues, issue, MAX_NUMBER + 1), duplicates.held_out(project))
    return dict(zip(ranking.numbers[:ALIKE].tolist(), ranking.scores[ranking.order].tolist(), strict=False))


@cache
def still_open(project: str, number: int) -> tuple[Record, dict[int, float]]:
    """Return an issue as though it had never been closed, and the scores of those like it."""
    issues = history(project).counterpart
    issue = replace(issues.pulls([number])[number], state="open", closed_at=None)
    return issue, alike(project, issues, issue)


def replayed(project: str, way: str, number: int) -> tuple[Replay, Record, dict[int, float]]:
    """Ask about a `pull` or a `draft` of an issue as it is opened, or about an open `issue` later.

    Return the history to search, the query, and for an issue the scores of those like it.
    """
    pulls = history(project)
    item = (pulls if way == "pull" else pulls.counterpart).pulls([number])[number]
    moment = item.created_at
    if way == "issue":
        moment += ((item.closed_at or _end(project)) - moment) * lot(project, number, 1)
    issues, item = Replay(pulls.counterpart, moment), replace(item, state="open", closed_at=None)
    if way == "pull":
        return issues, item, {}
    return (
        Replay(pulls, moment),
        replace(item, number=number * (way == "issue")),
        alike(project, issues, item),
    )


def search_of(searched: History, item: Record, like: dict[int, float]) -> PullSearch | IssueSearch:
    if searched.kind == "pull":
        return PullSearch(searched, searched, item, like)
    return IssueSearch(searched, item, wording.citations(item, searched.repo).issues)


@cache
def _end(project: str):
    return max(pull.created_at for pull in INDEX.store.records(history(project).collection, diffs=False))


def searches(project: str, sought: str) -> Iterator[Search]:
    """Yield the candidates for each known pair, without others that cite the query or that it cites."""
    for kind in PROJECTS[project].kinds[: 2 if sought == "pull" else 1]:
        pulls, pairs = history(project, kind), stated(project)
        sample = random.Random(kind).sample(pairs, min(STATED, len(pairs)))
        for is_stated, some in enumerate((unlinked(project), sample)):
            for issue, pull in some:
                if sought == "pull":
                    search = search_of(pulls, *still_open(project, issue))
                else:
                    search = search_of(pulls.counterpart, pulls.pulls([pull])[pull], {})
                features = search.features()
                right = search.evidence.numbers == (pull if sought == "pull" else issue)
                kept = right | (features.pop("named") == 0)
                features.pop("umbrella", None)
                features |= {
                    f"time: stated, {name}": values * is_stated
                    for name, values in features.items()
                    if name.startswith(_DIFFERENT)
                }
                if right.any():
                    features = {name: values[kept] for name, values in features.items()}
                    yield Search(project, features, np.zeros(kept.sum(), int), right[kept])


def labels(draw: str) -> list[Label]:
    with (FOLDER / "fixes.csv").open(newline="") as file:
        found = msgspec.convert(list(csv.DictReader(file)), list[Label], strict=False)
    return [label for label in found if label.draw == draw]


def fit() -> None:
    """The odds are fitted on each project's merit as weights fitted on the others give it."""
    models: dict[str, dict[str, Weights]] = {name: {} for name in ("", *PROJECTS)}
    for sought in _ODDS:
        known = [search for name in PROJECTS for search in searches(name, sought)]
        for name, model in models.items():
            table = fit_likeness([search for search in known if search.project != name])
            merit = {feature: row[0] for feature, row in table.items() if row[0] and "stated" not in feature}
            model[sought] = Weights(merit, {})
        examples = list(_examples(sought, models))
        for name, model in models.items():
            model[sought].log_odds.update(_fit_odds(sought, [e for e in examples if e[0].project != name]))
    for name, model in models.items():
        _path(name).write_bytes(msgspec.json.format(msgspec.json.encode(model)) + b"\n")


def _examples(sought: str, models: dict[str, dict[str, Weights]]) -> Iterator[tuple[Label, list[float]]]:
    for label in labels("fitted"):
        asked, other = (label.pull, label.issue) if label.way == "pull" else (label.issue, label.pull)
        if (label.way == "pull") == (sought == "issue") and label.label != "unsure":
            search = search_of(*replayed(label.project, label.way, asked))
            features = models[label.project][sought].standing(search.features())
            issues = history(label.project).counterpart
            if sought == "pull" or not is_umbrella(issues, issues.pulls([other])[other]):
                for row in (search.evidence.numbers == other).nonzero()[0]:
                    yield label, [features[name][row] for name in _ODDS[sought]]


def _fit_odds(sought: str, examples: list[tuple[Label, list[float]]]) -> dict[str, float]:
    rows = np.array([row for _, row in examples])
    right, weights = zip(*((label.label == "fix", label.weight**0.5) for label, _ in examples), strict=True)
    fitted = LogisticRegression().fit(rows / rows.std(axis=0), right, weights)
    found = np.append(fitted.coef_[0] / rows.std(axis=0), fitted.intercept_).round(3)
    return dict(zip((*_ODDS[sought], "constant"), found.tolist(), strict=True))


@cache
def held_out(project: str) -> dict[str, Weights]:
    """Return the weights that were fitted without one project."""
    return msgspec.json.decode(_path(project).read_bytes(), type=dict[str, Weights])


def ranks(project: str, kind: str) -> list[int]:
    """Return the place of each unlinked fix in `pulls`."""
    found = []
    for issue, pull in unlinked(project):
        pulls, weights = history(project, kind), held_out(project)["pull"]
        listed = find_pulls([pulls], *still_open(project, issue), 20, weights)
        found.append(next((at for at, match in enumerate(listed, 1) if match.number == pull), MISS))
    return found


def verdicts() -> Iterator[tuple[str, str, int, int, str]]:
    """Yield each verdict on a fresh query, as its project, way, issue, pull request and verdict."""
    for project, (way, fresh) in product(("ruff", "bitcoin"), FRESH.items()):
        asked = history(project) if way == "pull" else history(project).counterpart
        numbers = (item.number for item in INDEX.store.records(asked.collection, diffs=False))
        for number in sorted(numbers, key=lambda number: lot(project, number, 7))[fresh]:
            searched, item, like = replayed(project, way, number)
            if way == "pull":
                found = find_issues(searched, item, 1, held_out(project)["issue"])
                yield from ((project, way, m.number, number, m.verdict) for m in found if m.verdict)
            else:
                found = find_pulls([searched], item, like, 10, held_out(project)["pull"])
                yield from [(project, way, number, m.number, m.verdict) for m in found if m.verdict][:1]


def hidden(project: str) -> list[tuple[bool, bool]]:
    """Hide the citations of pull requests. Say whether each names an issue, and whether it is its own."""
    found, pairs = [], stated(project)
    for pull in random.Random(0).sample(sorted({pull for _, pull in pairs}), 500):
        issues, item, _ = replayed(project, "pull", pull)
        title, body = (_CITATION.sub("", text) for text in (item.title, item.body))
        named = find_issues(
            issues,
            PullRequest(title=title, body=body, created_at=item.created_at),
            1,
            held_out(project)["issue"],
        )
        found.append((bool(named), any((match.number, pull) in pairs for match in named)))
    return found


def draw() -> None:
    known = {(label.project, label.issue, label.pull) for label in labels("fresh")}
    for project, way, issue, pull, _ in sorted(verdicts(), key=lambda found: lot(*found[:4])):
        if (project, issue, pull) not in known:
            pulls = history(project)
            sides = pulls.counterpart.pulls([issue])[issue], pulls.pulls([pull])[pull]
            print(fix_card(f"{project},{way},{issue},{pull}", *sides))


def measure() -> None:
    bitcoin, files, diffs = ranks("bitcoin", "text"), ranks("ruff", "files"), ranks("ruff", "diffs")
    sets = {
        "bitcoin, text": bitcoin,
        "ruff, text and files": files,
        "ruff, with diffs": diffs,
        "pooled, without diffs": bitcoin + files,
        "pooled, with ruff's diffs": bitcoin + diffs,
    }
    rows = [
        [name, len(found), *(f"{np.mean(np.array(found) <= k):.1%}" for k in (1, 5, 20))]
        for name, found in sets.items()
    ]
    print_table(["Set", "Pairs", "Top 1", "Top 5", "Top 20"], rows)

    known = {(label.project, label.issue, label.pull): label.label for label in labels("fresh")}
    counts = defaultdict(Counter)
    for project, way, issue, pull, verdict in verdicts():
        counts["a pull request" if way == "pull" else "an issue", verdict][
            known.get((project, issue, pull))
        ] += 1
    kinds = ("fix", "part", "other", "unsure", None)
    rows = [[*group, *(count[kind] for kind in kinds)] for group, count in sorted(counts.items())]
    print_table(["Asked about", "Verdict", "A fix", "A part of one", "Neither", "Unsure", "Unlabelled"], rows)

    named, right = np.sum(hidden("ruff") + hidden("bitcoin"), axis=0)
    print(
        f"Of 1,000 pull requests with their citations hidden, {named} name an issue, and {right} their own."
    )


def _path(project: str) -> Path:
    return WORK / "held-out" / f"{project}.fixes.json" if project else FILE


if __name__ == "__main__":
    {"fit": fit, "measure": measure, "draw": draw}[sys.argv[1]]()
