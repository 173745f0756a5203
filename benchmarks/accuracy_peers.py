"""Where other tools put each original. Each is given the records, oldest first."""

import re

import bm25s
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from tokenizers import Tokenizer, Truncation

from benchmarks.corpora import MISS, WORK, Corpus
from indexer import PullRequest
from indexer.analysis.analyzer import analyze

_CHANGED = re.compile(r"^[-+](?!-- |\+\+ )(.*)", re.MULTILINE)


def bm25_ranks(corpus: Corpus, pulls: list[PullRequest], *, diffs: bool = False) -> list[int]:
    """Ranks by the title and the description, and with `diffs` also by the paths and the changed lines."""
    terms = [_text(pull) + ([*_paths(pull), *_code(pull)] if diffs else []) or [""] for pull in pulls]
    model = bm25s.BM25()
    model.index(terms, show_progress=False)
    return _ranks(corpus, pulls, lambda row: model.get_scores(terms[row]))


def cosine_ranks(corpus: Corpus, pulls: list[PullRequest]) -> list[int]:
    """Adds scikit-learn's TF-IDF cosines of the text, the paths and the changed lines."""
    fields = [field for field in (_text, _paths, _code) if any(map(field, pulls))]
    vectorizers = (TfidfVectorizer(analyzer=field, sublinear_tf=True, dtype=np.float32) for field in fields)
    rows = hstack([vectorizer.fit_transform(pulls) for vectorizer in vectorizers], format="csr")
    columns = rows.T.tocsr()
    return _ranks(corpus, pulls, lambda row: (rows[row] @ columns).toarray()[0])


def minilm_ranks(corpus: Corpus, pulls: list[PullRequest]) -> list[int]:
    """Embeds each title with 1,000 characters of its description."""
    last = max(max(corpus.pairs()))
    pulls = [pull for pull in pulls if pull.number <= last]
    saved = WORK / f"minilm-{corpus.source}-{corpus.project}-{len(pulls)}.npy"
    if not saved.exists():
        np.save(saved, embed([f"{pull.title}\n{(pull.body or '')[:1000]}" for pull in pulls]))
    vectors = np.load(saved)
    return _ranks(corpus, pulls, lambda row: vectors @ vectors[row])


def embed(texts: list[str]) -> np.ndarray:
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model_quantized.onnx"), options)
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=256)
    tokens = [encoding.ids for encoding in tokenizer.compile().encode_batch(texts)]
    lengths, vectors = np.array([len(ids) for ids in tokens]), np.zeros((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # a batch of one length needs no padding
        rows = (lengths == length).nonzero()[0]
        for some in np.array_split(rows, len(rows) // 32 + 1):
            ids = np.array([tokens[row] for row in some])
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            vectors[some] = model.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _text(pull: PullRequest) -> list[str]:
    return analyze(f"{pull.title}\n{pull.body or ''}")


def _paths(pull: PullRequest) -> list[str]:
    return list(pull.files or ())


def _code(pull: PullRequest) -> list[str]:
    return re.findall(r"\w+", "\n".join(_CHANGED.findall(pull.diff or "")))


def _ranks(corpus: Corpus, pulls: list[PullRequest], scores_for) -> list[int]:
    """`pulls` ascend by number, so the earlier ones are the rows before."""
    row = {pull.number: place for place, pull in enumerate(pulls)}

    def place(duplicate: int, original: int) -> int:
        order = np.argsort(-scores_for(row[duplicate])[: row[duplicate]], kind="stable")
        return order.tolist().index(row[original]) + 1

    return [place(*pair) if row.keys() >= set(pair) else MISS for pair in corpus.pairs()]
