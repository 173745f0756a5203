"""How every store keeps a record: as JSON, apart from its diff."""

import msgspec

from indexer.errors import StoreError
from indexer.model import PullRequest, combine

_decode = msgspec.json.Decoder(PullRequest).decode


def encode_record(pull: PullRequest) -> bytes:
    return msgspec.json.encode(msgspec.structs.replace(pull, diff=None))


def decode_record(record: bytes | str, diff: str | None) -> PullRequest:
    try:
        pull = _decode(record)
    except (ValueError, TypeError) as error:
        raise damaged(error) from error
    return pull if diff is None else msgspec.structs.replace(pull, diff=diff)


def damaged(cause: Exception) -> StoreError:
    return StoreError(f"A stored record is damaged ({cause}). Remove the repository and index it again.")


def update(stored: PullRequest | None, arriving: PullRequest) -> tuple[PullRequest, str]:
    """What to store, and the field of `Changes` that counts it."""
    if stored is None:
        return arriving, "added"
    new = stored if stored == arriving else combine(stored, arriving)
    return new, "unchanged" if new == stored else "updated"
