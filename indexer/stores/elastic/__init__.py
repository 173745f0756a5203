"""Many teams can share this store, which is one index on an Elasticsearch or OpenSearch cluster."""

from indexer.stores.elastic.store import ElasticStore

__all__ = ["ElasticStore"]
