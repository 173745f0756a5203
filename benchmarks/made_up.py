"""Stages the made-up pairs, which stand in for kinds of pull request that the real histories hardly hold."""

import json
import random
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.corpora import LABELLED, thinned
from benchmarks.labels import FOLDER
from indexer import Index, PullRequest
from indexer.analysis.analyzer import analyze
from indexer.stores.protocol import History

# Each pair is set on top of this many of a project's last pull requests.
_BACKGROUNDS = {
    "bitcoin": 20_000,
    "ruff": 15_000,
    "tldr": 20_000,
    "scoop": 3000,
    "python-sdk": 2000,
    "ripgrep": 600,
    "click": 100,
    "bips": 30,
}
_KINDS = ("diffs", "files", "text")
_CROWD = 25  # pull requests of other pairs, which half of the pairs follow
_FIRST_NUMBER = 900_001
_START = datetime(2026, 9, 1, tzinfo=UTC)


class Staged(NamedTuple):
    case: int
    history: History
    kind: str
    first: PullRequest
    second: PullRequest
    label: str
    numbers: set[int]  # of the pair and its context; anything else in the history is unrelated to it


class _Scene(NamedTuple):
    kind: str
    pulls: list[PullRequest]  # the last is the second of the pair
    first: PullRequest
    label: str


def staged(name: str, *, varied: bool = False) -> Iterator[Staged]:
    """Yield each pair while it is indexed, under every kind of record that can settle it.

    With `varied`, also yield variations of it whose labels follow from the rubric.
    """
    rng, lines = random.Random(0), (FOLDER / f"{name}.jsonl").read_text().splitlines()
    with TemporaryDirectory() as folder, Index(Path(folder)) as index:
        starts = dict(_backgrounds(index))
        for case, line in enumerate(lines):
            kinds = _KINDS[: _KINDS.index(json.loads(line)["needs"]) + 1]
            plans: list[tuple[str, Callable]] = [(kind, lambda scene, rng: scene) for kind in kinds]
            if varied:
                plans += [(rng.choice(kinds), _flooded), (kinds[-1], _flooded), (kinds[-1], _titles_alone)]
                plans += [("diffs", _patch_again), (rng.choice(_KINDS), _sent_again), ("text", _sent_again)]
                plans += [(rng.choice(_KINDS), partial(_with_a_stranger, lines)), ("diffs", _long_ended)]
            for kind, vary in plans:
                repo = rng.choice(list(starts))
                start = rng.choice([_FIRST_NUMBER, starts[repo]])
                if scene := vary(_scene(line, start, kind), rng):
                    others = [other for other in rng.sample(lines, rng.choice([0, _CROWD])) if other != line]
                    crowd = [
                        replace(_scene(other, 1, kind).first, number=start - place)
                        for place, other in enumerate(others, 1)
                    ]
                    own = {pull.number: pull for pull in scene.pulls}
                    # `add` would refuse the scenes that are set years after the real histories end.
                    index.add_to(index.catalog.resolve(repo), [*crowd, *scene.pulls])
                    history = index.history(repo)
                    yield Staged(
                        case, history, kind, own[scene.first.number], scene.pulls[-1], scene.label, set(own)
                    )
                    index.remove(repo, [*own, *(pull.number for pull in crowd)])


def _backgrounds(index: Index) -> Iterator[tuple[str, int]]:
    """Index each background, and yield its name and a free number that follows it."""
    for project, size in _BACKGROUNDS.items():
        pulls = [
            thinned(pull, "files" if size > 5000 else "diffs") for pull in LABELLED[project].pulls()[-size:]
        ]
        if project == "tldr":  # written backwards, it stands for a history in another language
            pulls = [replace(pull, title=pull.title[::-1], body=pull.body[::-1]) for pull in pulls]
        index.add(f"under/{project}", pulls)
        yield f"under/{project}", pulls[-1].number + _CROWD + 1


def _titles_alone(scene: _Scene, rng: random.Random) -> _Scene | None:
    """Without descriptions, a duplicate can be told only when its title is much the same."""
    ours, theirs = (set(analyze(pull.title)) for pull in (scene.first, scene.pulls[-1]))
    unclear = scene.label == "same" and len(ours & theirs) < max(3, 0.35 * len(ours | theirs))
    if scene.kind != "text" or scene.label not in ("same", "series", "unrelated") or unclear:
        return None
    return scene._replace(pulls=[replace(pull, body=None) for pull in scene.pulls])


def _sent_again(scene: _Scene, rng: random.Random) -> _Scene | None:
    """A whole copy is a duplicate, unless it goes to another branch or its author had closed the first."""
    first, second = scene.first, scene.pulls[-1]
    if scene.label != "same" or first.state == "merged" or len(analyze(f"{first.title} {first.body}")) < 8:
        return None
    author, base = rng.choice([first.author, "stranger"]), rng.choice([first.base] * 4 + ["release"])
    opened = rng.choice([second.created_at, first.created_at + timedelta(minutes=2 ** rng.uniform(-5, 9))])
    copy = replace(
        first, number=second.number, author=author, base=base, created_at=opened, state="open", closed_at=None
    )
    reopened = author == first.author and first.closed_at and first.closed_at < opened
    label = "backport" if base != first.base else "resubmit" if reopened else "same"
    again = _Scene(scene.kind, [*scene.pulls[:-1], copy], first, label)
    return (label == "same" and rng.random() < 0.4 and _flooded(again, rng)) or again


def _long_ended(scene: _Scene, rng: random.Random) -> _Scene | None:
    """A stranger's duplicate stays one when the first was merged or rejected before it."""
    first, second = scene.first, scene.pulls[-1]
    if scene.label != "same" or first.author == second.author:
        return None
    ended, merged = first.created_at + timedelta(days=2), rng.random() < 0.7
    first = replace(
        first, state="merged" if merged else "closed", closed_at=ended, merged_at=ended if merged else None
    )
    days = 2 ** rng.uniform(0, 8)
    second = replace(second, number=second.number + int(3 * days), created_at=ended + timedelta(days=days))
    return _Scene(scene.kind, [first, second], first, "same")


def _with_a_stranger(lines: list[str], scene: _Scene, rng: random.Random) -> _Scene | None:
    """One from another made-up project shares a word or two with the first, and is unrelated to it."""
    first, second = scene.first, scene.pulls[-1]
    words = set(analyze(first.title))
    for line in rng.sample(lines, 60):
        other = _scene(line, 1, scene.kind).first
        if 0 < len(words.intersection(analyze(other.title))) < min(3, len(words) / 2):
            body = rng.choice([other.body, None])
            stranger = replace(second, title=other.title, body=body, files=other.files, diff=other.diff)
            return _Scene(scene.kind, [*scene.pulls[:-1], stranger], first, "unrelated")
    return None


def _flooded(scene: _Scene, rng: random.Random) -> _Scene | None:
    """Strangers send copies of both, which changes nothing about the pair."""
    *earlier, second = scene.pulls
    if (
        scene.first.author == second.author
        or scene.first.state != "open"
        or (scene.label != "same" and rng.random() < 0.5)
    ):
        return None
    count, span = rng.choice([1, 2, 4, 10, 20, 40, 80]), second.created_at - scene.first.created_at
    copies = [
        replace(
            (second, scene.first)[place % 2],
            number=second.number + place,
            author=f"stranger-{place}",
            created_at=scene.first.created_at + span * (place + 1) / (count + 1),
        )
        for place in range(count)
    ]
    first = rng.choice([scene.first, copies[-1]])
    return _Scene(
        scene.kind, [*earlier, *copies, replace(second, number=second.number + count)], first, scene.label
    )


def _patch_again(scene: _Scene, rng: random.Random) -> _Scene | None:
    """Whatever its text says, the patch of an open pull request, sent to the same branch, is a duplicate."""
    (*earlier, second), first = scene.pulls, scene.first
    if scene.label not in ("same", "series", "unrelated") or (first.state, first.base) != (
        "open",
        second.base,
    ):
        return None
    author = rng.choice([first.author, second.author])
    return _Scene(
        scene.kind,
        [*earlier, replace(second, files=first.files, diff=first.diff, author=author)],
        first,
        "same",
    )


def _scene(line: str, start: int, kind: str) -> _Scene:
    pair = json.loads(re.sub(r"\b9000\d\d\b", lambda found: str(int(found[0]) - _FIRST_NUMBER + start), line))
    pulls = [thinned(_record(start + place, one), kind) for place, one in enumerate(pair["records"])]
    return _Scene(kind, pulls, pulls[pair.get("first", -2)], pair["label"])


def _record(number: int, given: dict) -> PullRequest:
    opened, state, hunks = (
        _START + timedelta(days=given["day"]),
        given.get("state", "open"),
        given.get("diff"),
    )
    ended = None if state == "open" else opened + timedelta(days=0.2)
    return PullRequest(
        number=number,
        title=given["title"],
        body=given.get("body"),
        author=given["author"],
        state=state,
        created_at=opened,
        closed_at=ended,
        merged_at=ended if state == "merged" else None,
        base=given.get("base", "main"),
        files=tuple(hunks) if hunks else None,
        diff="".join(f"--- a/{path}\n+++ b/{path}\n{text}\n" for path, text in hunks.items())
        if hunks
        else None,
    )
