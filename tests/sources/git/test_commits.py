"""What is read from awkward commits and clones."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from indexer.analysis.diffs import (
    MAX_KEPT_BYTES,
    MAX_KEPT_FILE_BYTES,
    Hunk,
    fit,
    hunks,
    split_files,
    without_context,
)
from indexer.sources.git.describe import MAX_LISTED_FILES
from tests.support.gitrepo import read

CART = "def total\n  items.sum\nend\n"


def test_the_diff_has_headers_and_functions_and_no_context(shop):
    shop.commit("Add", {"cart.rb": CART, "old.rb": "gone\n"})
    shop.pull(1, ("Round", {"cart.rb": CART.replace("sum", "sum.round"), "old.rb": None}))
    assert read(shop)[1].diff == (
        "diff --git a/cart.rb b/cart.rb\n--- a/cart.rb\n+++ b/cart.rb\n"
        "@@ -2 +2 @@ def total\n-  items.sum\n+  items.sum.round\n"
        "diff --git a/old.rb b/old.rb\ndeleted file mode 100644\n--- a/old.rb\n+++ /dev/null\n"
        "@@ -1 +0,0 @@\n-gone\n"
    )


def test_a_rename_is_listed_by_its_new_name_with_only_its_edits(shop):
    lines = "".join(f"line {n}\n" for n in range(20))
    shop.commit("Add", {"old.rb": lines})
    shop.pull(1, ("Move", {"old.rb": None, "new.rb": lines + "extra\n"}))
    pull = read(shop)[1]
    assert pull.files == ("new.rb",)
    assert pull.diff.endswith("+extra\n") and "-line" not in pull.diff


@pytest.mark.parametrize("git_lines", [True, False])
def test_a_diff_splits_into_files_hunks_and_lines(shop, git_lines):
    shop.commit("Add", {"cart.rb": CART, "old.rb": "gone"})
    shop.commit("Round", {"cart.rb": CART.replace("sum", "max"), "old.rb": None})
    lines = shop.git("diff", "HEAD~").split("\n")
    files = dict(split_files("\n".join(line for line in lines if git_lines or line[0] in "+-@ \\")))
    assert {path: list(hunks(text)) for path, text in files.items()} == {
        "cart.rb": [Hunk("@@ -1,3 +1,3 @@", [" def total", "-  items.sum", "+  items.max", " end"])],
        "old.rb": [Hunk("@@ -1 +0,0 @@", ["-gone"])],
    }
    assert list(without_context(files["cart.rb"])) == ["@@ -2 +2 @@", "-  items.sum", "+  items.max"]


def test_odd_names_and_contents_survive(shop):
    names = ["-rf", "a b.txt", 'q"uote', "tab\there", "new\nline", "back\\slash", "购物车.rb", ":(glob)*"]
    files = dict.fromkeys(names, "x\n") | {
        os.fsdecode(b"caf\xe9"): b"caf\xe9\r\n",
        "logo.png": b"\x89PNG\0\0",
        "fake.patch": "diff --git =next\n:100644 100644 a b M\tfake\nindex 1..2\n",
    }
    shop.pull(1, ("Odd", files))
    shop.pull(2, ("After", {"a": "1\n"}))
    pulls = read(shop)
    assert set(pulls[1].files) == {*names, "caf\ufffd", "logo.png", "fake.patch"}
    assert {"购物车.rb", "a b.txt"} < set(dict(split_files(pulls[1].diff)))
    assert "+caf\ufffd\r\n" in pulls[1].diff and "+index 1..2\n" in pulls[1].diff
    assert "PNG" not in pulls[1].diff
    assert pulls[2].files == ("a",)


def test_odd_messages_and_dates_survive(shop):
    tree, parent = shop.git("rev-parse", "HEAD^{tree}", "HEAD").split()
    who = b"Ren\xe9 <r@example.org> 999999999999 +0000"
    for number, rest in enumerate(
        [b"encoding ISO-8859-1\n\nCaf\xe9\n", b"\n", b"\n" + b"x" * 50_000 + b"\0y"], 1
    ):
        raw = b"tree %s\nparent %s\nauthor %s\ncommitter %s\n%s" % (
            tree.encode(),
            parent.encode(),
            who,
            who,
            rest,
        )
        shop.pull(
            number, start=shop.git("hash-object", "-w", "-t", "commit", "--literally", "--stdin", input=raw)
        )
    pulls = read(shop)
    assert [pull.title for pull in pulls.values()] == ["Café", "", "x" * 1000]
    assert (pulls[1].author, pulls[1].created_at.year) == ("René", 9999)


def test_huge_files_do_not_push_out_small_ones(shop):
    files = {f"big{n}.js": f"var generated = {n};\n" * 40_000 for n in range(10)}
    shop.pull(1, ("Huge", files | {"giant.csv": "1,2\n" * 300_000, "z.rb": "the real change\n"}))
    pull = read(shop)[1]
    assert len(pull.files) == 12
    assert MAX_KEPT_BYTES - 500 < len(pull.diff) <= MAX_KEPT_BYTES
    assert pull.diff.endswith("+the real change\n") and "+1,2" not in pull.diff
    assert {line for line in pull.diff.splitlines() if line.startswith("+v")} == {
        f"+var generated = {n};" for n in range(10)
    }


def test_a_sweeping_change_is_capped(shop):
    blob = shop.git("hash-object", "-w", "--stdin", input=b"x\n")
    tree = shop.git("mktree", input="".join(f"100644 blob {blob}\tf{n:04}\n" for n in range(3100)).encode())
    shop.git("update-ref", "refs/pull/1/head", shop.git("commit-tree", "-p", "main", "-m", "Sweep", tree))
    pull = read(shop)[1]
    assert (len(pull.files), len(split_files(pull.diff))) == (MAX_LISTED_FILES, 256)


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 200)), max_size=40))
def test_any_diff_fits_and_is_cut_at_line_ends(shapes):
    sections = [
        b"\ndiff %d" % n + (b"\n+" + b"x" * width + b";") * count for n, (count, width) in enumerate(shapes)
    ]
    diff = fit(sections)
    kept = ("\n" + diff.removesuffix("\n")).split("\ndiff ")[1:]
    assert len(diff) <= MAX_KEPT_BYTES
    for section, part in zip(sections, kept, strict=True):
        assert (section.decode() + "\n").startswith(f"\ndiff {part}\n") and len(part) <= MAX_KEPT_FILE_BYTES
        assert len(section) > MAX_KEPT_BYTES // 40 or section.decode() == f"\ndiff {part}"


def test_a_missing_blob_costs_only_its_own_diff_and_is_not_fetched(shop, tmp_path):
    shop.pull(1, ("Before", {"a": "1\n"}))
    shop.pull(2, ("Both", {"big.sql": "insert\n" * 1000, "small.rb": "kept\n"}))
    shop.pull(3, ("Only big", {"big.sql": "update\n" * 1000}))
    shop.pull(4, ("After", {"b": "2\n"}))
    shop.git("config", "uploadpack.allowFilter", "true")
    partial = shop.clone(tmp_path / "partial", "--mirror", "--filter=blob:limit=1k")
    before = partial.fingerprint()
    pulls = read(partial)
    assert [pull.files for pull in pulls.values()] == [("a",), ("big.sql", "small.rb"), ("big.sql",), ("b",)]
    assert [list(dict(split_files(pull.diff or ""))) for pull in pulls.values()] == [
        ["a"],
        ["small.rb"],
        [],
        ["b"],
    ]
    assert (pulls[3].title, pulls[3].diff, pulls[3].commit) == ("Only big", None, None)
    assert partial.fingerprint() == before


def test_the_users_settings_change_nothing_and_run_nothing(shop, tmp_path, monkeypatch):
    shop.commit("Add", {"cart.rb": CART, ".gitattributes": "*.rb diff=mine\n"})
    shop.pull(1, ("Café", {"cart.rb": CART.replace("sum", "max"), "é.txt": "x\n"}))
    plain = read(shop)
    program, ran = tmp_path / "program", tmp_path / "ran"
    program.write_text(f"#!/bin/sh\ntouch {ran}\n")
    program.chmod(0o755)
    settings = dict.fromkeys(
        ["diff.external", "diff.mine.textconv", "diff.mine.command", "core.fsmonitor", "core.pager"],
        str(program),
    )
    settings |= {"diff.noprefix": "true", "color.ui": "always", "diff.context": "9", "core.quotePath": "true"}
    settings |= {"i18n.logOutputEncoding": "ISO-8859-1", "diff.renames": "copies", "core.abbrev": "4"}
    for name, value in settings.items():
        shop.git("config", name, value)
    for name, value in {"GIT_DIFF_OPTS": "-u5", "GIT_DIR": tmp_path, "GIT_EXTERNAL_DIFF": program}.items():
        monkeypatch.setenv(name, str(value))
    assert read(shop) == plain
    assert not ran.exists()
