"""Stores keep records, metadata and term statistics, and retrieve candidates."""

from os import PathLike

from indexer.stores.protocol import Store


def open_store(location: str | PathLike[str]) -> Store:
    """Open the cluster at a URL, or at several with commas between. Anything else names a directory."""
    if str(location).lower().startswith(("http://", "https://")):
        from indexer.stores.elastic import ElasticStore

        return ElasticStore(str(location))
    from indexer.stores.embedded import EmbeddedStore

    return EmbeddedStore(location)
