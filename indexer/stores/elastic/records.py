"""The user's data in a document. Every format must keep `kind`, `number`, `record` and `diff` readable."""

from collections.abc import Iterator, Sequence

from indexer.model import MAX_NUMBER, PullRequest
from indexer.stores.elastic.documents import Documents, Json
from indexer.stores.records import decode_record, encode_record


def encode(pull: PullRequest) -> Json:
    return {
        # As a string it comes back exactly as it went in: filtering `_source` drops empty lists.
        "record": encode_record(pull).decode(),
        "diff": pull.diff,
        "open": pull.is_open,
        "has_diff": pull.diff is not None,
        "title": pull.title,
        "description": pull.body,
    }


def decode(source: Json) -> PullRequest:
    return decode_record(source["record"], source.get("diff"))


def some(
    documents: Documents, numbers: Sequence[int], *, diffs: bool, realtime: bool = False
) -> dict[int, PullRequest]:
    """Without `realtime`, as searches see them."""
    wanted = [int(number) for number in numbers if 0 < number <= MAX_NUMBER]
    found = documents.get(wanted, realtime=realtime, source_includes=_parts(diffs))
    pulls = [decode(one["_source"]) for one in found if one and "record" in one.get("_source", ())]
    return {pull.number: pull for pull in pulls}


def every(documents: Documents, *, diffs: bool = True, only_open: bool = False) -> Iterator[PullRequest]:
    conditions = [{"term": {"open": True}}] if only_open else []
    for page in documents.pull_pages(*conditions, _source=_parts(diffs), size=200 if diffs else 1000):
        yield from (decode(hit["_source"]) for hit in page)


def _parts(diffs: bool) -> list[str]:
    return ["record", "diff"] if diffs else ["record"]
