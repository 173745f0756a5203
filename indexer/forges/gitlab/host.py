"""Says where a GitLab is, and reads its webhooks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from indexer.forges.forge import Delivery, Forge
from indexer.forges.site import Site

if TYPE_CHECKING:
    from indexer.forges.http import Transport


class Host(Site):
    """A host is one GitLab."""

    kind, token_variable, host_variables = "gitlab", "GITLAB_TOKEN", ("GITLAB_HOST", "CI_API_V4_URL")

    @classmethod
    def read_delivery(cls, headers: Mapping[str, str], body: bytes, secret: bytes) -> list[Delivery]:
        raise NotImplementedError

    def open(self, transport: "Transport") -> Forge:
        raise NotImplementedError
