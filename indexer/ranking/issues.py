"""Says how alike two issues are, and how probably they report one thing."""

from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

import msgspec
import numpy as np

from indexer.analysis.bags import HASH_BITS, Floats, Ints, count_parts, field_of, term_key, term_range
from indexer.analysis.fields import FIELD
from indexer.ranking.evidence import DAY, Evidence, has_place
from indexer.ranking.verdicts import POSSIBLE

FILE = Path(__file__).with_name("issues.json")

_SAME_AUTHOR_MERIT = -2.0  # people know what they have reported
_VERDICT_MERIT = 100.0  # so that whatever has a verdict comes first
_ONE_ERROR = 8  # rare terms. Two traces that share more mostly share their program's way of crashing
_CROWD = 15  # the candidate in this place shows how alike the issues on one subject are anyway
_UNFILLED = 0.5  # the highest score of a closed issue, for a query with no words of its own

Features = dict[str, Floats]  # by name, an array of [candidate]


class IssueModel(msgspec.Struct, frozen=True):
    """These are the weights of two sums. `python -m benchmarks.issues fit` writes them to `issues.json`."""

    likeness: dict[str, float]
    log_odds: dict[str, float]

    def assess(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """Return the merit that orders the candidates, and the probability that each is a duplicate."""
        merit, features = self.measure(evidence)
        scores = 1 / (1 + np.exp(-weighted(features, self.log_odds)))
        if not evidence.query.parts["body"]:  # one form that was sent unfilled is just like the last
            scores = np.where(_days(evidence)[1] > 0, scores.clip(max=_UNFILLED), scores)
        return merit + _VERDICT_MERIT * (scores >= POSSIBLE), scores

    def measure(self, evidence: Evidence) -> tuple[Floats, Features]:
        """Return the merit of every candidate, and the features of its odds."""
        features = likeness_features(evidence)
        timeless = {name: values for name, values in features.items() if not name.startswith("time")}
        merit = weighted(features, self.likeness) + _SAME_AUTHOR_MERIT * evidence.same_author
        return merit, {"content": weighted(timeless, self.likeness)} | _odds_features(evidence, features)


@cache
def issue_model() -> IssueModel:
    return msgspec.json.decode(FILE.read_bytes(), type=IssueModel)


def likeness_features(evidence: Evidence) -> Features:
    """Return what tells a duplicate's original from its other candidates."""
    root, rarest = np.sqrt(evidence.cosines.T), evidence.rarest.T
    numbers, (apart, ended) = evidence.numbers, _days(evidence)
    text = evidence.cosine("words") + evidence.cosine("summary") + 0.3 * evidence.cosine("spelling")
    text *= numbers != evidence.query.pull.number
    as_close_and_older = (text > 0.9 * text[:, None]) & (numbers < numbers[:, None])
    return {
        "words: distinctive": _distinctive_words(evidence),
        "words: share of our title": our_title_held(evidence),
        "description: root cosine": root[FIELD["description"]],
        "description: rarest shared": rarest[FIELD["description"]],
        "spelling: root cosine": root[FIELD["spelling"]],
        "summary: root cosine": root[FIELD["summary"]],
        "summary: log rare shared": np.log1p(evidence.mass[:, FIELD["summary"]]),
        "phrases: rarest shared": rarest[FIELD["phrases"]],
        "phrases: brevity": np.log(evidence.norms[:, FIELD["phrases"]].clip(1e-3, 0.1)),
        "errors: root cosine": root[FIELD["errors"]],
        # Of several reports of one fault, the original is the first, and the one that the others cite.
        "place: first of its kind": -np.log1p(as_close_and_older.sum(axis=1)),
        "place: log citations": np.log1p(_citations(evidence)),
        "time: log days between": np.log1p(apart),
        "time: first had ended": np.sign(ended),
        "time: log days since it ended": np.log1p(ended),
    }


def _odds_features(evidence: Evidence, likeness: Features) -> Features:
    """Return what tells a duplicate from an issue that is only the closest."""
    query, everywhere = evidence.query, np.ones(len(evidence.numbers))
    others = evidence.numbers != query.pull.number
    telling = len(query.parts["title"]) > 2  # every crash holds the title "[Panic]"
    copied = (evidence.cosine("title") * evidence.cosine("words") ** 2) ** 2
    our_title = telling * likeness["words: share of our title"]
    spelling = telling * evidence.cosine("spelling")
    crowd = np.sort(np.append(spelling[others], np.zeros(_CROWD)))[-_CROWD]
    return {
        "words: distinctive": likeness["words: distinctive"],
        "words: share of our title": our_title,
        # Of two faults in one rule, each title names something that the other issue lacks.
        "words: share of either title": np.maximum(our_title, _their_title_held(evidence)),
        "spelling: cosine": spelling,
        "spelling: lead over the crowd": spelling - crowd,
        "errors: log rare shared": np.log1p(evidence.mass[:, FIELD["errors"]].clip(max=_ONE_ERROR)),
        "time: log days since it ended": likeness["time: log days since it ended"],
        # Who has reported much nearby, or cites an issue, knows what is there, unless they sent it twice.
        "author: same, in other words": evidence.same_author * (1 - copied),
        "author: log candidates": np.log1p(evidence.same_author[others].sum()) * (1 - copied),
        "query: cites": everywhere * bool(query.citations),
        "constant": everywhere,
    }


def weighted(features: Features, weights: Mapping[str, float]) -> Floats:
    """Return each candidate's sum. A feature that has no weight adds nothing."""
    total: Floats = np.dot([weights.get(name, 0) for name in features], list(features.values()))
    return total


def _distinctive_words(evidence: Evidence) -> Floats:
    """This cosine discounts the words that many candidates share, as those of a form or a log are."""
    vector, size = evidence.query.direct, len(evidence.numbers)
    holders = np.bincount(evidence.terms, minlength=len(vector.keys))
    weights = vector.weights * np.log((size + 2) / (holders + 1)) * (field_of(vector.keys) == FIELD["words"])
    length = np.linalg.norm((holders > 0) * weights / evidence.idf)
    sums = np.bincount(evidence.rows, weights[evidence.terms], size)
    return np.sqrt(sums * evidence.norms[:, FIELD["words"]] / (length or 1))


def our_title_held(evidence: Evidence) -> Floats:
    """Return how much of our title's weight each candidate holds anywhere."""
    vector = evidence.query.direct
    keys, _ = count_parts({"title": evidence.query.parts["title"]})
    places = vector.keys.searchsorted(keys[term_range(keys, FIELD["words"])])
    weights = np.zeros(len(vector.keys))
    weights[places] = evidence.idf[places] ** 2
    return np.bincount(evidence.rows, weights[evidence.terms], len(evidence.numbers)) / (weights.sum() or 1)


def _their_title_held(evidence: Evidence) -> Floats:
    """Return the share of each candidate's title that we hold anywhere, or 0 for a title of one word."""
    (rows, keys), size = evidence.entries("title"), len(evidence.numbers)
    held = evidence.holds(None, keys + (FIELD["words"] - FIELD["title"] << HASH_BITS))
    lengths = np.bincount(rows, minlength=size)
    shares: Floats = np.bincount(rows, held, size) * (lengths > 1) / lengths.clip(1)
    return shares


def _citations(evidence: Evidence) -> Ints:
    """Count the candidates that cite each one."""
    cited = np.sort(evidence.entries("references")[1])
    own = np.array(list(map(_reference, evidence.numbers.tolist())))
    return cited.searchsorted(own, "right") - cited.searchsorted(own)


@lru_cache(maxsize=50_000)
def _reference(number: int) -> int:
    return term_key(FIELD["references"], str(number))


def _days(evidence: Evidence) -> tuple[Floats, Floats]:
    """Return the days between the two, and since the first ended. A draft comes after all that is known."""
    if has_place(evidence.query.pull):
        return evidence.days_apart, evidence.days_ended
    written, times = evidence.query.pull.created_at, evidence.bags.times
    now = written.timestamp() if written else np.nan_to_num(times).max(initial=0)
    apart, ended = np.fmax(now - times, 0).T / DAY
    return apart, ended
