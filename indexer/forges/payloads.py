"""Reads the payloads of webhooks, which have one shape on GitHub and on Gitea."""

import hmac
from urllib.parse import parse_qs

import msgspec

from indexer.errors import InputError
from indexer.forges.forge import SIGN, Delivery, SignatureError
from indexer.model import Address, Kind, Number


class _Repository(msgspec.Struct):
    full_name: str
    html_url: str = ""
    id: int = 0


class _Item(msgspec.Struct):
    number: Number
    pull_request: object = None  # a comment's event calls either kind an issue


class Payload(msgspec.Struct):
    """A payload is read only for what it names. The items themselves are then asked of the forge."""

    repository: _Repository
    pull_request: _Item | None = None
    issue: _Item | None = None
    comment: dict[str, object] | None = None

    def deliveries(self, event: str, address: Address) -> list[Delivery]:
        """Return the item or the repository that has changed, unless the change is a comment of ours."""
        if event == "repository":
            return [Delivery(address, forge_id=str(self.repository.id))]
        if self.comment and str(self.comment.get("body")).startswith(SIGN):
            return []
        if not (item := self.pull_request or self.issue):
            raise InputError("The delivery names no pull request or issue.")
        kind: Kind = "pull" if self.pull_request or item.pull_request is not None else "issue"
        return [Delivery(address, kind, item.number, str(self.repository.id))]


def check_signature(signature: str, signed: bytes, secret: bytes) -> None:
    if not hmac.compare_digest(signature.encode(), hmac.new(secret, signed, "sha256").hexdigest().encode()):
        raise SignatureError("The signature does not match the server's secret.")


def json_of(body: bytes) -> bytes:
    """Return a delivery's JSON, which may have been sent as a form."""
    if body.startswith(b"payload="):
        return parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    return body
