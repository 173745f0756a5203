"""The fields beyond TEXT_FIELDS, as `rank_features`: each key holds its tf times the row's inverse norm."""

from collections.abc import Iterator
from itertools import pairwise
from string import ascii_letters, digits

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from indexer.analysis.bags import HASH_BITS, Bags, Floats, Ints, field_of
from indexer.analysis.fields import TEXT_FIELDS
from indexer.analysis.tfidf import tf

FIRST_FEATURE = len(TEXT_FIELDS) << HASH_BITS

_LETTERS = np.frombuffer(f"{ascii_letters}{digits}-_".encode(), np.uint8)
# Members of one width let NumPy write the JSON of millions at once.
_MEMBER = np.frombuffer(b'"KKKKKKKKKK":0.00000,', np.uint8)
_NAME, _DECIMALS = slice(1, 11), range(15, 20)


def feature_names(repo: str, keys: Ints) -> list[str]:
    return [name.decode() for name in _names(repo, keys).view("S10").ravel().tolist()]


def feature_objects(repo: str, bags: Bags, inverse_norms: Floats) -> Iterator[msgspec.Raw]:
    """The JSON for each row."""
    places = (bags.keys >= FIRST_FEATURE).nonzero()[0]
    keys = bags.keys[places]
    fields = field_of(keys)
    values = tf(bags.counts[places], fields) * inverse_norms[bags.rows()[places], fields]
    scaled = (values * 1e5).round().clip(1, 99_999).astype(np.int32)
    members = np.tile(_MEMBER, (len(keys), 1))
    members[:, _NAME] = _names(repo, keys)
    for column in reversed(_DECIMALS):
        scaled, digit = np.divmod(scaled, 10)
        members[:, column] = digit + ord("0")
    text = members.tobytes()
    for start, end in pairwise((places.searchsorted(bags.offsets) * len(_MEMBER)).tolist()):
        yield msgspec.Raw(b"{%s}" % text[start:end][:-1])


def _names(repo: str, keys: Ints) -> NDArray[np.uint8]:
    """Each repository spells a key its own way, so that a search never walks another's postings."""
    bits = keys ^ xxh3_64_intdigest(repo.encode()) >> 4
    return np.stack([_LETTERS.take(bits >> shift & 63) for shift in range(0, 60, 6)], axis=1)
