"""Measures what the trees read: how alike two pull requests are, and how they stand to each other."""

from collections.abc import Sequence
from itertools import takewhile
from math import log, log1p
from operator import eq

import numpy as np

from indexer.analysis.bags import term_keys
from indexer.analysis.fields import CONTENT_FIELDS, FIELD
from indexer.analysis.paths import is_source
from indexer.model import PullRequest, Repository
from indexer.ranking import wording
from indexer.ranking.changes import Change, term_frequencies
from indexer.ranking.evidence import Evidence
from indexer.ranking.likeness import Likeness
from indexer.ranking.pairs import Pair

PairFeatures = dict[str, float]  # by name

UNKNOWN = -1.0

_FIELD_FEATURES = [
    f"{field}: {measure}"
    for measure in ("cosine", "rarest shared", "rare shared", "share of the first", "share of the second")
    for field in CONTENT_FIELDS
]


def relation_features(evidence: Evidence, likeness: Likeness, pairs: Sequence[Pair]) -> list[PairFeatures]:
    """Return the features of each pair, by name."""
    history = evidence.query.history
    titles = {word for pair in pairs for change in pair.own_changes for word in change.title_words}
    # 1 for a word that nobody else uses and 0 for one that everybody does, in a history of any size.
    rarity = {
        word: 1 - log(max(count - 1, 1)) / log(max(history.size, 50))
        for word, count in term_frequencies(history, "words", titles).items()
    }
    return [
        {
            **standing,
            **_fields(evidence, pair),
            **_circumstances(evidence, pair),
            **_citations(pair),
            **_wording(*pair.own_changes),
            **_subjects(evidence, pair, rarity),
            **_files(*pair.own_changes),
            **(_lines(*pair.own_changes) if all(side.files for side in pair.own_changes) else _NO_LINES),
        }
        for pair, standing in zip(pairs, _standings(evidence, likeness, pairs), strict=True)
    ]


def _standings(evidence: Evidence, likeness: Likeness, pairs: Sequence[Pair]) -> list[PairFeatures]:
    """Measure each one's lead. A duplicate stands out from the rest, and one of a series does not."""
    others = evidence.numbers != evidence.query.pull.number
    # Where few share anything with the query, the rest of the history counts as rivals that share nothing.
    rivals, contents = (
        sorted(values[others].clip(0).tolist(), reverse=True) + [0] * 100 for values in likeness
    )
    best_stranger = likeness.total[others & (evidence.same_author == 0)].max(initial=0)
    namesakes = others & (evidence.cosine("title") > 0.9)
    counts = {
        "same title: candidates": int(namesakes.sum()),
        "same title: had ended": int((evidence.days_ended[namesakes] > 0).sum()),
    }
    return [
        {
            "likeness": (own := float(likeness.total[pair.row])),
            "lead over the best other": own - rivals[own >= rivals[0]],
            "lead over the best stranger": own - best_stranger,
            "lead over the third": own - rivals[2],
            "lead over the tenth": own - rivals[9],
            "lead over the fortieth": own - rivals[39],
            "lead over the hundredth": own - rivals[99],
            "content": likeness.content[pair.row],
            "content: lead over the fifth": likeness.content[pair.row] - contents[4],
            **counts,
        }
        for pair in pairs
    ]


def _fields(evidence: Evidence, pair: Pair) -> PairFeatures:
    ours, theirs = evidence.shares
    first, second = (theirs, ours) if pair.asked_second else (ours, theirs)
    measures = (evidence.cosines, evidence.rarest, evidence.mass, first, second)
    values = [value for measure in measures for value in measure[pair.row, : len(CONTENT_FIELDS)].tolist()]
    return dict(zip(_FIELD_FEATURES, values, strict=True))


def _circumstances(evidence: Evidence, pair: Pair) -> PairFeatures:
    first, second, row = pair.first.pull, pair.second.pull, pair.row
    dated = second.number and first.created_at and second.created_at
    merged = pair.was_merged(pair.first)
    alone = set(first.commit_fingerprints or ()) - pair.shared_commits
    return {
        "level": evidence.levels[row],
        "submitted": bool(second.number),
        "numbers between": log1p(evidence.distance[row]) if second.number else UNKNOWN,
        "hours between": log1p(24 * evidence.days_apart[row]) if dated else UNKNOWN,
        "hours since the first ended": log1p(24 * evidence.days_ended[row]) if dated else UNKNOWN,
        "first was merged": merged,
        "first was closed": pair.had_ended(pair.first) and not merged,
        "same author": evidence.same_author[row],
        "bots": sum((pull.author or "").endswith("[bot]") for pull in (first, second)),
        "other base": UNKNOWN if pair.other_base is None else pair.other_base,
        "same head": bool(first.head) and first.head == second.head,
        "empty": (first.files == ()) + (second.files == ()),
        "same patch": pair.same_patch,
        "shared commits": len(pair.shared_commits),
        "commits of the first alone": len(alone) if pair.shared_commits else UNKNOWN,
    }


def _citations(pair: Pair) -> PairFeatures:
    first, second = (change.citations for change in pair.own_changes)
    issues, either = first.closes & second.closes, first.closes | second.closes
    closing = [other for other in pair.others if issues and issues & other.citations.closes]
    return {
        "second names the first": pair.first.pull.number in pair.second.citations.numbers,
        "both close": len(issues) / len(either) if first.closes and second.closes else UNKNOWN,
        "sides that close an issue": bool(first.closes) + bool(second.closes),
        # An umbrella issue is closed by one merged pull request after another.
        "merged ones that close it": sum(map(pair.was_merged, closing)),
        "one closes what the other names": any(
            f"#{number}" in one.closes
            for one, other in ((first, second), (second, first))
            for number in other.issues
        ),
    }


def _wording(first: Change, second: Change) -> PairFeatures:
    a, b = first.title_terms, second.title_terms
    start = _common_start(a, b)
    pattern = start + _common_start(a[start:][::-1], b[start:][::-1])
    these, those = wording.figures(first.pull.title), wording.figures(second.pull.title)
    copied = sum(map(len, first.sentences & second.sentences))
    lengths = [sum(map(len, change.sentences)) for change in (first, second)]
    return {
        "title: shorter": min(len(a), len(b)),
        "title: not ASCII": not (first.pull.title.isascii() or second.pull.title.isascii()),
        "title: words of one pattern": pattern,
        "title: smaller slot": min(len(a), len(b)) - pattern,
        "title: larger slot": max(len(a), len(b)) - pattern,
        "title: swapped words": _swapped(first.title_words, second.title_words),
        "title: opposite": wording.are_opposite(first.title_words, second.title_words),
        "title: sides with figures": bool(these) + bool(those),
        "title: swapped figures": _swapped(set(these), set(those)),
        "title: same last figure": these[-1] == those[-1] if these and those else UNKNOWN,
        "bumps": bool(first.bump) + bool(second.bump),
        "same bump": first.bump == second.bump if first.bump and second.bump else UNKNOWN,
        "backports": wording.is_backport(first.pull) + wording.is_backport(second.pull),
        "one is a revert": wording.is_revert(first.pull) != wording.is_revert(second.pull),
        "description: shorter": log1p(min(lengths)),
        "description: copied": copied / (max(lengths) or 1),
    } | {
        f"sort: {sort}": bool(words & first.title_words) + bool(words & second.title_words)
        for sort, words in wording.SORTS.items()
    }


def _subjects(evidence: Evidence, pair: Pair, rarity: dict[str, float]) -> PairFeatures:
    """These say how much of each title's rare words the other pull request holds anywhere."""
    first, second = pair.own_changes
    holders = (None, pair.row) if pair.asked_second else (pair.row, None)
    rarest, shares = [], []
    for words, holder in zip((list(first.title_words), list(second.title_words)), holders, strict=True):
        held = evidence.holds(holder, term_keys(FIELD["words"], words))
        absent = [rarity[word] for word, found in zip(words, held, strict=True) if not found]
        rarest.append(max(absent, default=0))
        shares.append(sum(value**2 for value in absent) / (sum(rarity[word] ** 2 for word in words) or 1))
    shared = [rarity[word] for word in first.title_words & second.title_words]
    return {
        "subject: rarest missing of the first": rarest[0],
        "subject: rarest missing of the second": rarest[1],
        "subject: rarest missing of both": min(rarest),
        "subject: missing of the first": shares[0],
        "subject: missing of the second": shares[1],
        "subject: least missing": min(shares),
        "subject: most missing": max(shares),
        "subject: rarest shared": max(shared, default=0),
        "subject: rare shared": sum(value**2 for value in shared),
    }


def _files(first: Change, second: Change) -> PairFeatures:
    known = first.paths and second.paths
    without_source = sum(not any(map(is_source, change.paths)) for change in (first, second))
    a, b = first.core_paths, second.core_paths
    return _overlap("core files", len(a & b), len(a), len(b)) | {
        "core files: first": len(a) if known else UNKNOWN,
        "core files: second": len(b) if known else UNKNOWN,
        "sides without source": without_source if known else UNKNOWN,
    }


def _lines(first: Change, second: Change) -> PairFeatures:
    a, b = first.hashed, second.hashed
    sets = {
        "patch": (first.patch, second.patch),
        "core added": (a.added, b.added),
        "core removed": (a.removed, b.removed),
        "second removes what the first added": (a.added, b.removed),
        "second adds what the first removed": (a.removed, b.added),
        "tokens gained": (a.gained, b.gained),
        "tokens lost": (a.lost, b.lost),
        "second loses what the first gained": (a.gained, b.lost),
        "hunks": (a.hunks, b.hunks),
    }
    # One sort intersects them all: each hash ends in four bits that say which two sets it is of.
    hashes = [one for both in sets.values() for one in both]
    tagged = np.concatenate(hashes) << 4 | (np.arange(len(hashes)) // 2).repeat([*map(len, hashes)])
    tagged.sort()
    shared = np.bincount(tagged[1:][tagged[1:] == tagged[:-1]] & 15, minlength=len(sets)).tolist()
    sizes = [log1p(len(side.added) + len(side.removed)) for side in (a, b)]
    features = {"size: first": sizes[0], "size: second": sizes[1], "size: ratio": sizes[1] - sizes[0]}
    for (name, (ours, theirs)), count in zip(sets.items(), shared, strict=True):
        features |= _overlap(name, count, len(ours), len(theirs))
    return features


def _overlap(name: str, shared: int, first: int, second: int) -> PairFeatures:
    """These are containment both ways, and the shared part of the union."""
    return {
        f"{name}: of the first": shared / first if first and second else UNKNOWN,
        f"{name}: of the second": shared / second if first and second else UNKNOWN,
        f"{name}: of either": shared / (first + second - shared) if first and second else UNKNOWN,
    }


def _swapped(ours: set[str], theirs: set[str]) -> int:
    return min(len(ours - theirs), len(theirs - ours))


def _common_start(ours: list[str], theirs: list[str]) -> int:
    return sum(takewhile(bool, map(eq, ours, theirs)))


_NO_LINES = _lines(*[Change(PullRequest(title=""), Repository(key="", host="", path=""), (), [], ())] * 2)
