"""Says how alike the query is to each candidate, by a weighted sum that is quick enough for all of them."""

from typing import NamedTuple

import numpy as np

from indexer.analysis.bags import Floats
from indexer.analysis.fields import FIELD
from indexer.ranking.evidence import Evidence
from indexer.ranking.trees import Table


class Likeness(NamedTuple):
    """These are arrays of [candidate]. `content` leaves out when each was opened, and for which branch."""

    total: Floats
    content: Floats


def measure_likeness(evidence: Evidence, weights: Table) -> Likeness:
    """Weigh each candidate by the column for the kind of record that both sides have."""
    features = likeness_features(evidence)
    terms = np.array([weights[name] for name in features])[:, evidence.levels] * list(features.values())
    return Likeness(
        terms.sum(axis=0), terms[[not name.startswith(("time", "base")) for name in features]].sum(axis=0)
    )


def likeness_features(evidence: Evidence) -> dict[str, Floats]:
    """Return the features by name. Each is 0 when the two share nothing in its field."""
    cosine, root, rarest = evidence.cosines.T, np.sqrt(evidence.cosines.T), evidence.rarest.T
    bases_known = evidence.has[:, FIELD["base"]] & bool(evidence.query.pull.base)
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
        "base: differs": np.where(bases_known & (cosine[FIELD["base"]] == 0), 1.0, 0.0),
        "constant": np.ones(len(evidence.numbers)),
    }


def _log(cosines: Floats) -> Floats:
    """The result runs from 0 to 1, like the cosine itself."""
    return np.log1p(50 * cosines) / 3.932
