"""One damaged record stops nothing but itself."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import structs

from indexer import Issue
from tests.support.reference import random_pulls
from tests.support.search_server import client_for

REPO = "acme/shop"
DIFF = "--- a/total.rb\n+++ b/total.rb\n@@ -1 +1 @@\n-floor\n+round\n"
PULLS = [structs.replace(pull, diff=DIFF) for pull in random_pulls(range(1, 10))]


def damage(location, part, number):
    if not location.startswith("http"):
        with closing(sqlite3.connect(Path(location, "prdup.sqlite3"))) as connection, connection:
            connection.execute(f"UPDATE records SET {part} = x'0102' WHERE id & 0xFFFF = ?", [number])
        return
    with closing(client_for(location)) as client:
        name = location.rpartition("/")[2]
        [hit] = client.search(index=name, query={"term": {"number": number}})["hits"]["hits"]
        source = hit["_source"] | {part: 12}
        client.index(index=name, id=hit["_id"], routing=hit.get("_routing"), document=source, refresh=True)


@pytest.mark.parametrize("part", ["diff", "record"])
def test_export_names_it_and_gives_the_rest_and_indexing_mends_it(index, store_location, prdup, part):
    items = [*PULLS, Issue(number=10, title="Fault")]
    index.add(REPO, items)
    damage(store_location, part, 4)
    done = prdup("export", REPO, "--store", store_location, code=1)
    assert "item 4 is damaged" in done.stderr
    exported = {
        line["number"]: line for line in map(json.loads, done.stdout.splitlines()) if "number" in line
    }
    assert [number for number, line in exported.items() if line.get("diff") == DIFF] == [
        1,
        2,
        3,
        *range(5, 10),
    ]
    assert 10 in exported
    assert exported.get(4, {}).get("title") == (PULLS[3].title if part == "diff" else None)
    index.add(REPO, [PULLS[3]])
    assert list(index.export(REPO)) == items
    assert index.history(REPO).size == len(PULLS)


def test_derived_files_are_made_again_without_it(embedded, tmp_path):
    embedded.add(REPO, PULLS)
    damage(str(tmp_path / "store"), "record", 4)
    shutil.rmtree(tmp_path / "store" / "derived")
    assert len(embedded.find(REPO, 1)) == len(PULLS) - 2
