"""Checks and reads the deliveries of GitHub's webhooks."""

import hmac
from collections.abc import Mapping

import msgspec

from indexer.forges.forge import Delivery, SignatureError
from indexer.forges.payloads import Payload, json_of
from indexer.model import Address
from indexer.refs import parse_repo


def read_delivery(host: str, headers: Mapping[str, str], body: bytes, secret: bytes) -> list[Delivery]:
    """Return what a delivery from a host names, or nothing for another event."""
    expected = f"sha256={hmac.new(secret, body, 'sha256').hexdigest()}"
    if not hmac.compare_digest(headers.get("x-hub-signature-256", "").encode(), expected.encode()):
        raise SignatureError("The signature does not match the server's secret.")
    if (event := headers.get("x-github-event")) not in (
        "pull_request",
        "issues",
        "issue_comment",
        "repository",
    ):
        return []
    payload = msgspec.json.decode(json_of(body), type=Payload)
    return payload.deliveries(event, Address(host, parse_repo(payload.repository.full_name).path))
