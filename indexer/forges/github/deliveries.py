"""Checks and reads the deliveries of GitHub's webhooks."""

import hmac
from collections.abc import Mapping
from urllib.parse import parse_qs

import msgspec

from indexer.errors import InputError
from indexer.forges.forge import Delivery, SignatureError
from indexer.forges.remarks import SIGN
from indexer.model import Address, Kind, Number
from indexer.refs import parse_repo


class _Repository(msgspec.Struct):
    full_name: str


class _Item(msgspec.Struct):
    number: Number
    pull_request: object = None  # a comment's event calls either kind an issue


class _Comment(msgspec.Struct):
    body: str | None = None


class _Delivery(msgspec.Struct):
    repository: _Repository
    pull_request: _Item | None = None
    issue: _Item | None = None
    comment: _Comment = msgspec.field(default_factory=_Comment)


def read_delivery(host: str, headers: Mapping[str, str], body: bytes, secret: bytes) -> list[Delivery]:
    """Return the item that a delivery from a host names, or nothing for another event."""
    expected = f"sha256={hmac.new(secret, body, 'sha256').hexdigest()}"
    if not hmac.compare_digest(headers.get("x-hub-signature-256", "").encode(), expected.encode()):
        raise SignatureError("The signature does not match the server's secret.")
    if headers.get("x-github-event") not in ("pull_request", "issues", "issue_comment"):
        return []
    if body.startswith(b"payload="):  # GitHub's other content type, which is its default
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    delivery = msgspec.json.decode(body, type=_Delivery)
    if (delivery.comment.body or "").startswith(SIGN):
        return []
    if not (item := delivery.pull_request or delivery.issue):
        raise InputError("The delivery names no pull request or issue.")
    address = Address(host, parse_repo(delivery.repository.full_name).path)
    kind: Kind = "pull" if delivery.pull_request or item.pull_request is not None else "issue"
    return [Delivery(address, kind, item.number)]
