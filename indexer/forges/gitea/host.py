"""Says where a Gitea is, and reads its webhooks."""

from collections.abc import Mapping
from typing import Self

import msgspec

from indexer.forges import default_site
from indexer.forges.forge import Delivery
from indexer.forges.payloads import Payload, check_signature, json_of
from indexer.forges.site import Site


class Host(Site):
    """A host is one Gitea."""

    kind, token_variable, host_variables = "gitea", "GITEA_TOKEN", ("GITEA_HOST",)

    @classmethod
    def stated(cls) -> Self | None:
        """Return the site that GITEA_HOST names, or else the one whose runner this is."""
        default = default_site()
        return super().stated() or (default if isinstance(default, cls) else None)

    @classmethod
    def read_delivery(cls, headers: Mapping[str, str], body: bytes, secret: bytes) -> list[Delivery]:
        body = json_of(body)  # of a form, only this is signed
        check_signature(
            headers.get("x-forgejo-signature") or headers.get("x-gitea-signature", ""), body, secret
        )
        event = headers.get("x-forgejo-event") or headers.get("x-gitea-event", "")
        if not event.startswith(("issue", "pull_request", "repository")):
            return []
        payload = msgspec.json.decode(body, type=Payload)
        site = cls(payload.repository.html_url.rsplit("/", 2)[0])
        # We may know it by an inner name, and not by its public one.
        site = site if site.is_chosen else cls.stated() or site
        return payload.deliveries(event, site.address(payload.repository.full_name))
