"""Made-up histories, and scikit-learn's answer to the base method."""

import random

import msgspec
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from indexer import PullRequest
from indexer.analysis.analyzer import analyze

SYLLABLES = ["ba", "ko", "ri", "mu", "te", "sol", "van", "dex", "pi", "gor", "lu", "nef"]
WORDS = [a + b + c for a in SYLLABLES for b in SYLLABLES for c in SYLLABLES]
random.Random(0).shuffle(WORDS)
WEIGHTS = np.cumsum([1 / rank for rank in range(1, len(WORDS) + 1)]).tolist()


def words(rng, count):
    return " ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=count))


def random_pulls(numbers, seed=0):
    rng = random.Random(seed)
    return [
        PullRequest(number=number, title=words(rng, rng.randint(1, 7)), body=words(rng, rng.randint(0, 30)))
        for number in numbers
    ]


def write_lines(path, pulls):
    path.write_bytes(b"\n".join(map(msgspec.json.encode, pulls)))
    return path


class Reference:
    def __init__(self, pulls):
        self.numbers = np.array([pull.number for pull in pulls])
        self.fields = {}
        for name, text in (("title", lambda pull: pull.title), ("description", lambda pull: pull.body or "")):
            vectorizer = TfidfVectorizer(analyzer=analyze)
            self.fields[name] = text, vectorizer, vectorizer.fit_transform(map(text, pulls))

    def best(self, pull, k, method="tfidf", earlier=False):
        """(number, score), best first."""
        scores = sum(
            (matrix @ vectorizer.transform([text(pull)]).T).toarray().ravel()
            for name, (text, vectorizer, matrix) in self.fields.items()
            if method in (name, "tfidf")
        )
        scores[self.numbers >= pull.number if earlier else self.numbers == pull.number] = 0
        order = np.lexsort((self.numbers, -scores.round(8)))[:k]
        return [(int(self.numbers[row]), float(scores[row])) for row in order if scores[row] > 0]


def assert_exact(index, repo, reference, pull, k=10, **options):
    expected = reference.best(pull, k, **options)
    found = index.find(repo, pull.number or pull, k=k, **{"method": "tfidf"} | options)
    assert [match.number for match in found] == [number for number, _ in expected]
    np.testing.assert_allclose([match.score for match in found], [score for _, score in expected], atol=1e-5)
