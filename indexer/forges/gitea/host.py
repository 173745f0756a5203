"""Says where a Gitea is, and reads its webhooks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from indexer.forges import default_site
from indexer.forges.forge import Delivery, Forge
from indexer.forges.site import Site

if TYPE_CHECKING:
    from indexer.forges.http import Transport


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
        raise NotImplementedError

    def open(self, transport: "Transport") -> Forge:
        raise NotImplementedError
