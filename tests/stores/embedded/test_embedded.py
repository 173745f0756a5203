"""What is particular to the embedded store: its segments, and how it meets faults."""

import os
import random
import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from indexer import Index, PullRequest
from indexer.analysis import batches
from indexer.errors import StoreError
from indexer.stores.embedded import derived, segment, writing
from tests.conftest import FORMATS
from tests.support.reference import Reference, assert_exact, random_pulls, write_lines

REPO = "acme/shop"


@pytest.fixture
def folder():
    return Path(os.environ["PRDUP_STORE"])


def test_many_segments_score_as_one(embedded, monkeypatch):
    monkeypatch.setattr(writing, "SEGMENT_KEYS", 20_000)
    rng, held = random.Random(0), {}
    for step, count in enumerate([2500, 1, 700, 3, 40, 2, 1500, 1]):
        arriving = random_pulls([rng.randint(1, 4000) for _ in range(count)], seed=step)
        embedded.add(REPO, arriving)
        held |= {pull.number: pull for pull in arriving}
        embedded.remove(REPO, [held.pop(rng.choice(sorted(held))).number])
        reference = Reference(list(held.values()))
        for number in rng.sample(sorted(held), 4):
            assert_exact(embedded, REPO, reference, held[number], k=20)
        assert embedded.history(REPO).size == len(held)
    assert len(embedded.store.snapshot(embedded.catalog.resolve(REPO).pulls)._segments) > 3


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=600))
def test_the_quick_sort_orders_keys_that_differ_only_in_their_last_bits(pairs):
    keys = np.array([high << 50 | low for high, low in pairs], np.int64)
    order, ordered = segment._sorted(keys)
    assert order.tolist() == keys.argsort(kind="stable").tolist()
    assert ordered.tolist() == sorted(keys.tolist())


def test_a_large_segment_has_the_postings_that_a_small_one_would(monkeypatch):
    bags = batches.count_terms(random_pulls(range(1, 101)))
    whole = segment.invert(bags)
    monkeypatch.setattr(segment, "_LARGE", 1)
    for name in ("vocabulary", "starts", "holders", "held"):
        assert getattr(segment.invert(bags), name).tolist() == getattr(whole, name).tolist() != []


def test_adding_one_pull_request_analyses_only_that_one(embedded, monkeypatch):
    embedded.add(REPO, random_pulls(range(1, 101)))
    analysed, count_terms = [], batches.count_terms
    monkeypatch.setattr(batches, "count_terms", lambda pulls: analysed.extend(pulls) or count_terms(pulls))
    for number in range(101, 111):
        embedded.add(REPO, random_pulls([number]))
    assert [pull.number for pull in analysed] == list(range(101, 111))


def test_a_number_that_is_removed_twice_at_once_counts_once(embedded):
    embedded.add(REPO, random_pulls([1, 2, 3]))
    assert embedded.store.remove(embedded.catalog.resolve(REPO).pulls, [2, 2, 1 << 32 | 3]) == 1
    assert [pull.number for pull in embedded.export(REPO)] == [1, 3]


def test_readers_see_the_old_state_while_a_writer_works(embedded, prdup):
    embedded.add(REPO, random_pulls(range(1, 51)))
    before = prdup("find", REPO, 7, "--json").stdout

    def slowly():
        yield from random_pulls(range(51, 2000), seed=1)
        assert prdup("find", REPO, 7, "--json").stdout == before

    embedded.add(REPO, slowly())
    assert prdup("find", REPO, 7, "--json").stdout != before


@pytest.mark.slow
@pytest.mark.parametrize("room", [100_000, 1_500_000])
def test_a_full_disk_loses_nothing(embedded, prdup, tmp_path, folder, room):
    held = random_pulls(range(1, 51))
    embedded.add(REPO, held)
    files = sorted(folder.rglob("*.arrays"))
    more = write_lines(tmp_path / "more", random_pulls(range(40, 4000), seed=1))
    no_room = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))}
    assert "Cannot write the store" in prdup("index", REPO, "--file", more, code=1, **no_room).stderr
    assert list(embedded.export(REPO)) == held
    assert sorted(folder.rglob("*.arrays")) == files
    assert_exact(embedded, REPO, Reference(held), held[0])


def flip_a_byte(path):
    before = path.stat()
    with path.open("r+b") as file:
        byte = file.read(before.st_size // 2)[-1]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 0x40]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "damage",
    [Path.unlink, flip_a_byte, lambda path: os.truncate(path, 100), lambda path: os.truncate(path, 0)],
)
@pytest.mark.parametrize("then_write", [False, True])
def test_damaged_derived_files_are_made_again(embedded, folder, damage, then_write):
    pulls = random_pulls(range(1, 301))
    for victim in range(5):
        embedded.add(REPO, pulls)
        pulls[victim] = random_pulls([victim + 1], seed=victim + 1)[0]
        embedded.add(REPO, [pulls[victim]])
        embedded.find(REPO, 9)
        path = sorted(folder.rglob("*.arrays"), key=lambda path: path.stat().st_size)[victim]
        damage(path)
        if then_write:
            embedded.add(REPO, pulls[:3])
        assert_exact(embedded, REPO, Reference(pulls), pulls[9])
        assert not path.exists()


def test_a_copied_store_is_used_as_it_is(embedded, folder, tmp_path):
    embedded.add(REPO, random_pulls(range(1, 51)))
    copy = shutil.copytree(folder, tmp_path / "copy")
    with Index(copy) as index:
        assert index.find(REPO, 7) == embedded.find(REPO, 7)
    assert {path.name for path in copy.rglob("*.arrays")} == {path.name for path in folder.rglob("*.arrays")}


def test_a_changed_analyzer_rebuilds_from_the_records(embedded, folder):
    pulls = random_pulls(range(1, 51))
    embedded.add(REPO, pulls)
    old_files = set(folder.rglob("*.arrays"))
    with closing(sqlite3.connect(folder / "prdup.sqlite3")) as connection, connection:
        connection.execute(
            "UPDATE collections SET manifest = CAST(replace(manifest, ?, 'other') AS BLOB)", [derived.VERSION]
        )
    assert_exact(embedded, REPO, Reference(pulls), pulls[0])
    assert old_files.isdisjoint(folder.rglob("*.arrays"))


def test_a_store_in_format_1_opens_whole(folder, embedded):
    folder.mkdir()
    with closing(sqlite3.connect(folder / "prdup.sqlite3")) as connection:
        connection.executescript((FORMATS / "embedded-1.sql").read_text("utf-8"))
    first, second, third = embedded.export(REPO)
    assert (first.number, first.title, first.state, first.duplicate_of) == (
        1,
        "Round the 合计",
        "merged",
        (2,),
    )
    assert (first.files, first.closes, first.merged_at.isoformat()) == (
        ("total.rb",),
        (9,),
        "2026-03-02T00:00:00+00:00",
    )
    assert first.diff == "--- a/total.rb\n+++ b/total.rb\n@@ -1 +1 @@\n-floor\n+round\n"
    assert (second.inferred, third.distinct_from) == (("title",), (2,))
    with closing(sqlite3.connect(folder / "prdup.sqlite3")) as connection:
        kept = connection.execute("SELECT name, value FROM metadata WHERE scope = ''").fetchall()
    assert kept == [("note/kept", "for the whole store")]
    assert [match.number for match in embedded.find(REPO, 2, method="tfidf")] == [1]
    assert embedded.add(REPO, [PullRequest(number=4, title="More")]).added == 1


def test_a_later_format_is_refused_untouched(embedded, folder):
    embedded.add(REPO, random_pulls([1]))
    with closing(sqlite3.connect(folder / "prdup.sqlite3")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with Index() as index:
        for action in (index.status, lambda: index.add(REPO, random_pulls([2]))):
            with pytest.raises(StoreError, match=r"format 99.*Upgrade prdup"):
                action()


def test_what_is_not_a_store_is_named(prdup, tmp_path, folder):
    (tmp_path / "file").write_text("text")
    assert "it is a file" in prdup("status", "--store", tmp_path / "file", code=1).stderr
    prdup("status")
    assert not folder.exists()
    folder.mkdir()
    (folder / "prdup.sqlite3").write_text("not SQLite" * 100)
    assert "not a database" in prdup("status", code=1).stderr


@pytest.mark.parametrize("size", [1, 2, 3, 255, 256, 257])
def test_many_keys_are_searched_as_numpy_does(size):
    ascending, keys = np.arange(size) * 2, np.arange(-1, 600)
    assert segment._search(ascending, keys).tolist() == ascending.searchsorted(keys).tolist()
