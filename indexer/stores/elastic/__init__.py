"""The store that many teams share: one index on an Elasticsearch or OpenSearch cluster."""

from indexer.stores.elastic.store import ElasticStore

__all__ = ["ElasticStore"]
