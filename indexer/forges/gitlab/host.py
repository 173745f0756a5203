"""Says where a GitLab is, and checks and reads its webhooks."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from indexer.forges.forge import SIGN, Delivery, SignatureError
from indexer.forges.site import Site
from indexer.model import Kind, Number
from indexer.refs import parse_repo

_KINDS: dict[str, Kind] = {"merge_request": "pull", "issue": "issue", "work_item": "issue"}


class _Part(msgspec.Struct):
    id: int | str | None = None
    iid: Number | None = None
    note: str | None = None
    web_url: str = ""


class _Event(msgspec.Struct):
    object_kind: str = ""
    object_attributes: _Part | None = None
    project: _Part | None = None  # an epic has none
    merge_request: _Part | None = None  # that a note is on
    issue: _Part | None = None
    # Only a group's or a site's news of a project has these.
    path_with_namespace: str = ""
    old_path_with_namespace: str = ""


class Host(Site):
    """A host is one GitLab."""

    kind, token_variable, host_variables = "gitlab", "GITLAB_TOKEN", ("GITLAB_HOST", "CI_API_V4_URL")

    @classmethod
    def read_delivery(cls, headers: Mapping[str, str], body: bytes, secret: bytes) -> list[Delivery]:
        if not _is_genuine(headers, body, secret):
            raise SignatureError("The token or the signature does not match the server's secret.")
        event = msgspec.json.decode(body, type=_Event)
        if paths := [path for path in (event.old_path_with_namespace, event.path_with_namespace) if path]:
            site = cls.stated() or cls(headers.get("x-gitlab-instance", "https://gitlab.com"))
            return [Delivery(site.address(path)) for path in paths]
        kind, item = _KINDS.get(event.object_kind), event.object_attributes
        if event.object_kind == "note" and item and not (item.note or "").startswith(SIGN):
            kind, item = "pull" if event.merge_request else "issue", event.merge_request or event.issue
        if not (kind and item and item.iid and event.project):
            return []
        return [Delivery(parse_repo(event.project.web_url), kind, item.iid, str(event.project.id))]


def _is_genuine(headers: Mapping[str, str], body: bytes, secret: bytes) -> bool:
    """Check a signature if there is one, and else the plain token. A replay only has an item read again."""
    if "webhook-signature" not in headers:
        return hmac.compare_digest(headers.get("x-gitlab-token", "").encode(), secret)
    signed = f"{headers.get('webhook-id')}.{headers.get('webhook-timestamp')}.".encode() + body
    with suppress(ValueError):  # the secret is no signing token
        if key := b64decode(secret.removeprefix(b"whsec_"), validate=True):
            expected = b"v1," + b64encode(hmac.digest(key, signed, "sha256"))
            given = headers["webhook-signature"].encode().split()
            return any(hmac.compare_digest(one, expected) for one in given)
    return False
