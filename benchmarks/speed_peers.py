"""The scripts that one would write instead: python -m benchmarks.speed_peers PEER index|find ARGUMENTS

Each imports its library only when it runs, so that a whole process can be timed fairly.
"""

import json
import pickle
import sys
from pathlib import Path


def read(file):
    with Path(file).open("rb") as lines:
        return [json.loads(line) for line in lines]


def top_20(scores):
    best = scores.argpartition(-20)[-20:]
    return best[(-scores[best]).argsort()]


class Sklearn:
    @staticmethod
    def index(file, folder):
        import numpy as np
        from sklearn.feature_extraction.text import TfidfVectorizer

        pulls, fields = read(file), []
        for name in ("title", "body"):
            vectorizer = TfidfVectorizer(stop_words="english", dtype=np.float32)
            fields.append((vectorizer, vectorizer.fit_transform([pull[name] for pull in pulls])))
        (Path(folder) / "model").write_bytes(pickle.dumps(fields, protocol=5))

    def __init__(self, folder):
        self.fields = pickle.loads((Path(folder) / "model").read_bytes())

    def find(self, *texts):
        scores = (m @ v.transform([text]).T for (v, m), text in zip(self.fields, texts, strict=True))
        return top_20(sum(score.toarray().ravel() for score in scores))


class SklearnTransposed(Sklearn):
    def __init__(self, folder):
        super().__init__(folder)
        self.fields = [(vectorizer, matrix.T.tocsr()) for vectorizer, matrix in self.fields]

    def find(self, *texts):
        scores = (v.transform([text]) @ m for (v, m), text in zip(self.fields, texts, strict=True))
        return top_20(sum(score.toarray().ravel() for score in scores))


class Bm25s:
    @staticmethod
    def index(file, folder):
        import bm25s

        model = bm25s.BM25()
        texts = [f"{pull['title']}\n{pull['body']}" for pull in read(file)]
        model.index(bm25s.tokenize(texts, stopwords="en", show_progress=False), show_progress=False)
        model.save(folder, show_progress=False)

    def __init__(self, folder, backend="numpy", mmap=True):
        import bm25s

        self.tokenize, self.model = bm25s.tokenize, bm25s.BM25.load(folder, mmap=mmap, show_progress=False)
        self.model.backend = backend

    def find(self, *texts):
        words = self.tokenize("\n".join(texts), stopwords="en", return_ids=False, show_progress=False)
        return self.model.retrieve([words[0] or ["none"]], k=20, show_progress=False).documents[0]


class Tantivy:
    @staticmethod
    def index(file, folder):
        import tantivy

        schema = tantivy.SchemaBuilder().add_text_field("text", tokenizer_name="en_stem", index_option="freq")
        writer = tantivy.Index(schema.build(), path=str(folder), reuse=False).writer(256_000_000)
        for pull in read(file):
            writer.add_document(tantivy.Document(text=f"{pull['title']}\n{pull['body']}"))
        writer.commit()
        writer.wait_merging_threads()

    def __init__(self, folder):
        import tantivy

        self.opened = tantivy.Index.open(str(folder))
        self.searcher = self.opened.searcher()

    def find(self, *texts):
        import re

        words = " ".join(re.findall(r"[^\W_]+", " ".join(texts).lower())) or "none"
        return self.searcher.search(self.opened.parse_query(words, ["text"]), 20, count=False).hits


PEERS = {"scikit-learn": Sklearn, "bm25s": Bm25s, "tantivy": Tantivy}

if __name__ == "__main__":
    peer, action, *arguments = sys.argv[1:]
    if peer == "bm25s":  # it imports these if they are installed, and starts sooner without them
        sys.modules.update(numba=None, jax=None, tqdm=None, scipy=None)
    if action == "index":
        PEERS[peer].index(*arguments)
    else:
        print(PEERS[peer](arguments[0]).find(*arguments[1:]))
