"""The numbers that the model weighs, by the names that `weights.json` gives them."""

import numpy as np

from indexer.analysis.bags import Floats
from indexer.analysis.fields import FIELD
from indexer.ranking.evidence import Evidence


def ranking_features(evidence: Evidence) -> dict[str, Floats]:
    """Each is 0 when the two share nothing in its field, and grows with what they share."""
    cosine, root, rarest = evidence.cosines.T, np.sqrt(evidence.cosines.T), evidence.rarest.T
    return {
        "words: log cosine": _log(cosine[FIELD["words"]]),
        "words: root cosine": root[FIELD["words"]],
        "words: rarest shared": rarest[FIELD["words"]],
        "description: root cosine": root[FIELD["description"]],
        "description: rarest shared": rarest[FIELD["description"]],
        "spelling: root cosine": root[FIELD["spelling"]],
        "spelling: log rare shared": np.log1p(evidence.mass[:, FIELD["spelling"]]),
        "references: rarest shared": rarest[FIELD["references"]],
        "files: log cosine": _log(cosine[FIELD["files"]]),
        "files: root cosine": root[FIELD["files"]],
        "code: root cosine": root[FIELD["code"]],
        "net_change: root cosine": root[FIELD["net_change"]],
        "net_change: root cosine with our prose": np.sqrt(evidence.crossed[:, FIELD["net_change"]]),
        "removed: rarest shared": rarest[FIELD["removed"]],
        "location: root cosine": root[FIELD["location"]],
        "time: log numbers between": np.log1p(evidence.distance / 30),
        "time: log days between": np.log1p(evidence.days_apart),
        "time: first had ended": np.sign(evidence.days_ended),
        "time: log days since it ended": np.log1p(evidence.days_ended),
        "base: differs": evidence.other_base,
        "constant": np.ones(len(evidence.numbers)),
    }


def _log(cosines: Floats) -> Floats:
    """From 0 to 1, like the cosine itself."""
    return np.log1p(50 * cosines) / 3.932


def confidence_features(evidence: Evidence, scores: Floats) -> dict[str, Floats]:
    """The order needs only to compare candidates. A verdict needs to know how good the best one is."""
    return {
        "score": scores,
        "code: cosine": evidence.cosine("code"),
        "removed: cosine": evidence.cosine("removed"),
        "undoes: cosine of our removed lines with their added": evidence.crossed[:, FIELD["added"]],
        "constant": np.ones(len(scores)),
    }
