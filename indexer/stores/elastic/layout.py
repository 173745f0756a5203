"""The indexes of a store named NAME.

NAME               alias of the current NAME.pulls-*
NAME.pulls-ID      the pull requests of every repository
NAME.v-ID          alias of that index alone, which all requests use
NAME.notes         alias of NAME.notes-1
"""

import json
from contextlib import suppress
from dataclasses import dataclass

from elasticsearch import Elasticsearch
from xxhash import xxh3_64_hexdigest

from indexer.analysis.bags import FINGERPRINT
from indexer.analysis.definition import index_definitions
from indexer.analysis.fields import REVISION
from indexer.errors import StoreError
from indexer.stores.elastic.client import impatient
from indexer.stores.elastic.documents import Documents, Json, pages
from indexer.stores.elastic.failures import ConflictError, IndexGoneError
from indexer.stores.elastic.settings import Settings

FORMAT = 1

DEFINITIONS = index_definitions()
# Kept in the index's `_meta`. An index that says anything else is rebuilt from its records.
VERSION: Json = {
    "format": FORMAT,
    "revision": REVISION,
    "fingerprint": xxh3_64_hexdigest(json.dumps([FINGERPRINT, DEFINITIONS["pulls"]]).encode()),
}
_SIZING = ("number_of_shards", "number_of_replicas", "auto_expand_replicas")


@dataclass(frozen=True)
class Generation:
    """One index of pull requests."""

    client: Elasticsearch
    index: str
    version: Json
    sizing: Json

    @property
    def alias(self) -> str:
        return self.index.replace(".pulls-", ".v-")

    def documents(self, repo: str) -> Documents:
        return Documents(self.client, self.alias, repo)

    def repositories(self) -> dict[str, int]:
        """Each one, and when it was last indexed."""
        found = pages(self.client, self.alias, {"query": {"term": {"kind": "repo"}}}, "repo")
        return {hit["_source"]["repo"]: hit["_source"]["indexed_at"] for page in found for hit in page}

    def create(self, *aliases: str) -> None:
        definition = DEFINITIONS["pulls"]
        self.client.indices.create(
            index=self.index,
            settings=definition["settings"] | self.sizing,
            mappings=definition["mappings"] | {"_meta": {"prdup": self.version}},
            aliases={name: {} for name in (self.alias, *aliases)},
        )


def notes_alias(settings: Settings) -> str:
    return f"{settings.index}.notes"


def current(client: Elasticsearch, settings: Settings) -> Generation | None:
    try:
        found = impatient(client).indices.get(index=settings.index).body
    except IndexGoneError:
        return None
    index = next(iter(found), "")
    if len(found) != 1 or not index.startswith(f"{settings.index}.pulls-"):
        raise StoreError(f"{settings} was not made by prdup. End the URL with another index name.")
    about = found[index]
    version = about["mappings"]["_meta"]["prdup"]
    if version["format"] > VERSION["format"] or version["revision"] > VERSION["revision"]:
        raise StoreError(
            f"A newer prdup wrote the store at {settings} (format {version['format']}, analysis "
            f"{version['revision']}; this one reads up to {FORMAT} and {REVISION}). Upgrade prdup."
        )
    sizing = {name: value for name, value in about["settings"]["index"].items() if name in _SIZING}
    return Generation(client, index, version, sizing)


def create(client: Elasticsearch, settings: Settings) -> None:
    """The first indexes have fixed names, so writers that start together agree on them."""
    copies: Json = {"number_of_replicas": settings.replicas}
    if settings.replicas is None:
        copies = {"auto_expand_replicas": "0-1"}
    notes, first = f"{notes_alias(settings)}-1", f"{settings.index}.pulls-1"
    with suppress(ConflictError):
        client.indices.create(
            index=notes,
            settings=DEFINITIONS["notes"]["settings"] | copies | {"number_of_shards": 1},
            mappings=DEFINITIONS["notes"]["mappings"],
            aliases={notes_alias(settings): {}},
        )
    with suppress(ConflictError):
        Generation(client, first, VERSION, copies | {"number_of_shards": settings.shards}).create(
            settings.index
        )
