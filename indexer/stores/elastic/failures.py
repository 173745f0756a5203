"""Says what went wrong on the way to the cluster, or in it."""

from typing import Any

from elastic_transport import ConnectionTimeout, SerializationError, TlsError, TransportError

from indexer.errors import StoreError


class IndexGoneError(StoreError):
    """The index was never made, or a rebuild has replaced it."""


class BlockedError(StoreError):
    """The index takes no writes, as in the last moments of a rebuild."""


class ConflictError(StoreError):
    """Another writer got there first."""


_MISSING_SHARD = (
    *("no_shard_available", "unavailable_shards", "missing shards", "all shards failed", "Partial shards"),
    *("node_not_connected", "node_disconnected", "node_closed", "connect_transport"),
)


def refusal(where: object, status: int, error: Any) -> StoreError:
    """For a reply, or one item of a reply, that holds an error."""
    cause = describe(error)
    if status == 401:
        return StoreError(
            f"Authentication failed at {where} (401). "
            "Check PRDUP_STORE_USER and PRDUP_STORE_PASSWORD, or PRDUP_STORE_API_KEY."
        )
    if "index_not_found" in cause or "aliases_not_found" in cause:
        return IndexGoneError(f"The index at {where} is gone ({cause}).")
    if "flood-stage" in cause:
        return StoreError(f"The store at {where} is out of disk space ({cause}).")
    if "cluster_block" in cause and status == 403:
        return BlockedError(
            f"The index at {where} takes no writes ({cause}). "
            "If a rebuild was cut short, any command of the newer prdup finishes it."
        )
    if status == 409 or "resource_already_exists" in cause:
        return ConflictError(f"Another writer is changing {where} ({cause}).")
    if status not in (400, 429) and any(sign in cause for sign in _MISSING_SHARD):
        return StoreError(
            f"A shard of the store at {where} is unavailable, so no answer would be complete ({cause})."
        )
    problem = {403: "denied permission", 429: "is overloaded"}.get(status, "refused a request")
    return StoreError(f"The store at {where} {problem} ({status} {cause}).")


def unreachable(where: object, error: TransportError) -> StoreError:
    if isinstance(error, SerializationError):
        return StoreError(f"The server at {where} does not answer like Elasticsearch.")
    if isinstance(error, TlsError):
        return StoreError(
            f"TLS failed with {where}: {error.message}. For a private authority, set PRDUP_STORE_CA_FILE."
        )
    if isinstance(error, ConnectionTimeout):
        return StoreError(f"Cannot reach {where}: the connection timed out.")
    return StoreError(f"Cannot reach {where}: {str(error.message).rpartition('>: ')[2]}")


def describe(error: Any) -> str:
    """The chain of causes. A reply in any other shape comes from a proxy, and may echo our headers."""
    if not isinstance(error, dict) or "type" not in error:
        return "with no reason given"
    text = f"{error['type']}: {str(error.get('reason') or '')[:300]}".removesuffix(": ")
    deeper = error.get("caused_by") or (error.get("failed_shards") or [{}])[0].get("reason")
    return f"{text}; {describe(deeper)}" if deeper else text
