"""`export` and `index`: what a move carries, what an import may change, and what a sync then repairs."""

import io
import json
import random
import re
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from msgspec.structs import replace

from indexer import Index, Issue, PullRequest, RemoteIndex, moving, read_pulls
from indexer.access import Tokens
from indexer.errors import InputError
from indexer.metadata import Comment, CommentSettings, Grant, Removed, SyncSettings, SyncState
from indexer.model import MAX_NAME, Changes, Record, Settings
from indexer.sync import sync
from tests.conftest import ROOT
from tests.support.github_standin import TOKEN, GitHub
from tests.support.quick_sync import REPO, fill, on_github, run, titles
from tests.support.service_harness import open_rounding_fix, shop_on_github

DAY = datetime(2024, 1, 1, tzinfo=UTC)
FUTURE = datetime(2142, 1, 1, tzinfo=UTC)
PULLS = [PullRequest(number=number, title=f"Change {number}", body="") for number in (1, 2, 3)]
DIFF = "--- a/a.rb\n+++ b/a.rb\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.fixture
def other(tmp_path):
    with Index(tmp_path / "other") as opened:
        yield opened


@pytest.fixture
def github(github):
    github.now = datetime.now(UTC) - timedelta(hours=2)
    return github


def exported(index, repo=REPO):
    return b"".join(msgspec.json.encode(item) + b"\n" for item in index.backup(repo))


def load(index, data, repo=REPO):
    return index.add(repo, read_pulls(io.BytesIO(data)))


def everything(index):
    """Return what a team can see of its repository, without going through an export."""
    repo = index.catalog.resolve(REPO)
    families = (Settings, SyncState, SyncSettings, Removed, CommentSettings, Comment)
    return [replace(repo, key=""), list(index.export(REPO))] + [
        [index.marks(REPO, kind=kind), *map(index.metadata(repo, kind).list, families)]
        for kind in ("pull", "issue")
    ]


def work(index, repo, rng):
    """Do what a team does, at random."""
    kind = rng.choice(["pull", "issue"])
    a, b = rng.sample(sorted(titles(index, kind=kind)), 2)
    metadata = index.metadata(index.catalog.resolve(REPO), kind)
    rng.choice(
        [
            *[lambda: index.mark(REPO, a, b, rng.choice(["duplicate", "distinct", None]))] * 3,
            lambda: metadata.put(CommentSettings(rng.random() < 0.5, DAY)),
            lambda: metadata.put(Comment("A comment", (b,), rng.random() < 0.5), str(a)),
            lambda: index.metadata(index.catalog.resolve(REPO)).put(Settings(label=f"dup-{a}")),
            lambda: index.add(REPO, [PullRequest(number=1, title="Undated", diff=DIFF)]),
            lambda: (repo.put(1, f"Edited {a}"), run(index, issues=True)),
        ]
    )()


@pytest.mark.parametrize("seed", range(3))
def test_a_move_carries_everything_and_no_export_changes_or_reverses_anything(index, other, github, seed):
    rng, repo = random.Random(seed), fill(github, 4)
    for number in (11, 12, 13):
        repo.issue(number, f"Fault {number}")
    run(other, issues=True)
    other.remove(REPO, [4])
    exports = []
    for step in range(20):
        work(other, repo, rng)
        if step % 10 == 9:
            exports.append(exported(other))
    assert load(index, exports[-1]) == Changes(added=6)
    before = everything(other)
    assert everything(index) == before
    for store in (index, other):
        for data in exports:
            assert load(store, data).unchanged == 6
        assert everything(store) == before
        assert exported(store) == exports[-1]


@pytest.mark.parametrize("later", ["distinct", None])
def test_the_newer_mark_stays_and_a_cleared_one_does_not_come_back(index, other, later):
    index.add(REPO, PULLS)
    index.mark(REPO, 1, 2, "duplicate")
    old, as_released = exported(index), list(index.export(REPO))
    index.mark(REPO, 1, 2, later)
    marks = index.marks(REPO)
    assert load(index, old).notes == ("Kept the store's own version of 1 of the marks and settings.",)
    index.add(REPO, as_released)
    for data in (old, exported(index), old):
        load(other, data)
    assert index.marks(REPO) == other.marks(REPO) == marks
    assert [mark.decision for mark in marks] == [later] * bool(later)


def test_an_export_does_not_reverse_an_undo(embedded):
    embedded.add(REPO, PULLS)
    for decision in ("duplicate", "distinct"):
        embedded.mark(REPO, 1, 2, decision)
    data = exported(embedded)
    embedded.undo(REPO)
    load(embedded, data)
    assert [mark.decision for mark in embedded.marks(REPO)] == ["duplicate"]


@pytest.mark.slow
def test_a_moved_repository_syncs_and_comments_where_it_left_off(
    github, comments, prdup, store_location, other, tmp_path
):
    repo, old = shop_on_github(github), ("--store", tmp_path / "other")
    for number in (900, 901):
        open_rounding_fix(repo, number)
    sync(other, REPO, diffs=False)
    prdup("comment", REPO, "--post", "--no-diffs", *old)
    prdup("index", REPO, "--file", "-", "--store", store_location, input=prdup("export", REPO, *old).stdout)
    open_rounding_fix(repo, 902)
    posted = prdup("comment", REPO, "--post", "--no-diffs", "--store", store_location).stdout
    assert posted == f"{REPO}#902: commented.\n"


def test_a_moved_repository_and_its_marks_follow_a_rename(embedded, other, github):
    fill(github, 2)
    run(other)
    other.mark(REPO, 1, 2, "duplicate")
    load(embedded, exported(other))
    github.rename(REPO, "acme/store")
    run(embedded, "acme/store")
    assert [(one.repo, one.marks) for one in embedded.status()] == [("acme/store", 1)]


def test_a_forge_whose_clock_is_ahead_of_ours_loses_no_date_in_a_move(embedded, other, github):
    github.now = FUTURE
    fill(github, 2)
    run(other)
    load(embedded, exported(other))
    assert embedded.get(REPO, 2) == other.get(REPO, 2)


def test_a_repository_of_issues_alone_keeps_its_settings(index, other):
    other.add(REPO, [Issue(number=1, title="Fault")])
    other.metadata(other.catalog.resolve(REPO)).put(Settings(label="dupe"))
    assert load(index, exported(other)) == Changes(added=1)
    assert everything(index) == everything(other)


def test_two_repositories_exports_are_not_merged(embedded, other):
    for repo in (REPO, "acme/site"):
        other.add(repo, PULLS)
    with pytest.raises(InputError, match="an export of another repository came before"):
        load(embedded, exported(other) + exported(other, "acme/site"))


@pytest.mark.parametrize(("settings", "arrives"), [({"ignore_bots": True}, True), ({"comment": "Hi"}, False)])
def test_a_token_brings_only_the_settings_that_it_could_make(embedded, other, settings, arrives):
    other.add(REPO, PULLS)
    other.settings(REPO, **settings)
    changes = load(embedded.within(Grant("ci", ("*",), True, DAY)), exported(other))
    assert (embedded.settings(REPO) == other.settings(REPO), not changes.notes) == (arrives, arrives)


def test_every_family_of_metadata_is_carried_or_known_not_to_be():
    source = "".join(path.read_text() for path in (ROOT / "indexer").rglob("*.py"))
    families = set(re.findall(r'family: ClassVar\[str\] = "(\w+)"', source))
    secret = {"token", "session", "link"}
    of_one_store = {"repository", "lookup", "undo", "turn", "owner", "stamp", "cached"}
    assert families - secret - of_one_store == set(moving._FAMILIES)


def test_every_line_is_still_a_record_and_holds_no_secret(embedded, github, prdup):
    fill(github, 3)
    run(embedded)
    embedded.mark(REPO, 1, 2, "duplicate")
    secret = Tokens(embedded).create("ci", [REPO], write=True)
    printed = prdup("export", REPO).stdout
    lines = [
        (line["number"], line["title"], line.get("duplicate_of"))
        for line in map(json.loads, printed.splitlines())
    ]
    assert lines == [(1, "Change 1", [2]), (2, "Change 2", [1]), (3, "Change 3", None)]
    assert not any(word in printed for word in (secret, TOKEN, "token"))


def test_an_imported_source_does_not_decide_where_a_token_goes(embedded, other, github, monkeypatch):
    fill(github, 3)
    run(other)
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    with GitHub() as stranger:
        fill(stranger, 3)
        host = other.catalog.resolve(REPO).host
        load(embedded, exported(other).replace(host.encode(), stranger.api_url.split("/")[2].encode()))
        with pytest.raises(InputError, match="If you trust it with your token"):
            run(embedded)
        assert stranger.requests == []


def test_under_a_new_name_an_export_brings_its_marks_and_not_its_source(embedded, other, github):
    fill(github, 3)
    run(other)
    other.mark(REPO, 1, 2, "duplicate")
    other.metadata(other.catalog.resolve(REPO)).put(CommentSettings(enabled=True))
    [note] = load(embedded, exported(other), "acme/new").notes
    moved = embedded.catalog.resolve("acme/new")
    assert "another repository" in note and embedded.marks("acme/new") == other.marks(REPO)
    assert (moved.api_url, embedded.metadata(moved).get(CommentSettings)) == (None, None)


def test_a_filtered_export_does_not_make_a_sync_skip_the_rest(embedded, other, github):
    repo = fill(github, 5)
    run(other)
    first, *_, last = exported(other).splitlines(True)
    load(embedded, first + last)
    run(embedded)
    assert titles(embedded) == on_github(repo)


def test_a_write_token_brings_records_and_marks_and_no_settings(embedded, other, github, serve):
    fill(github, 3).issue(11, "Fault")
    run(other, issues=True)
    other.mark(REPO, 1, 2, "duplicate")
    other.metadata(other.catalog.resolve(REPO)).put(CommentSettings(enabled=True))
    with RemoteIndex(serve().url, Tokens(embedded).create("ci", [REPO], write=True)) as remote:
        [note] = load(remote, exported(other)).notes
        for item in (PULLS[0], next(other.backup(REPO))):  # which claims a forge as its source
            with pytest.raises(InputError, match="in the future"):
                remote.add(REPO, [replace(item, updated_at=FUTURE)])
    moved = embedded.catalog.resolve(REPO)
    assert "A token may not" in note
    assert embedded.marks(REPO) == [replace(mark, by="ci") for mark in other.marks(REPO)] != other.marks(REPO)
    assert list(embedded.export(REPO)) == list(other.export(REPO))
    assert (moved.api_url, embedded.metadata(moved).get(CommentSettings)) == (None, None)


@pytest.mark.parametrize("count", [3, 120])
def test_a_sync_repairs_what_a_file_did_after_a_move(embedded, other, github, count):
    repo = fill(github, count)
    run(other)
    load(embedded, exported(other))
    later = embedded.get(REPO, count).updated_at + timedelta(hours=1)
    embedded.add(REPO, [PullRequest(number=n, title="Forged", updated_at=later) for n in range(1, count)])
    assert titles(embedded)[1] == "Forged"
    github.requests.clear()
    run(embedded)
    assert titles(embedded) == on_github(repo) and len(github.requests) < 10


def test_an_older_undated_file_does_not_reopen_a_synced_pull_request(index, github):
    fill(github, 1).put(1, "New", state="merged")
    run(index)
    assert load(index, b'[{"number": 1, "title": "Old", "state": "OPEN"}]') == Changes(unchanged=1)


@pytest.mark.parametrize(
    "fault", [{"updated_at": FUTURE}, {"author": "a" * 5000}, {"prdup_metadata": {"mark/2/1": {}}}]
)
def test_a_refused_merge_request_is_named_as_gitlab_writes_it(embedded, fault):
    url = "https://gitlab.com/acme/shop/-/merge_requests/5"
    with pytest.raises(InputError, match=r"^!5 "):
        embedded.add("gitlab.com/acme/shop", [replace(PULLS[0], number=5, url=url, **fault)])


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (replace(PULLS[0], updated_at=FUTURE), "updated_at 2142-01-01, which is in the future"),
        (Issue(number=1, title="a", closed_at=FUTURE), "closed_at 2142-01-01"),
        (replace(PULLS[0], author="a" * 5000), r"4096.*author"),
        (replace(PULLS[0], files=("a" * 5000,)), r"4096.*files"),
        *[
            (replace(PULLS[0], prdup_metadata={"mark/2/1": mark | {"decision": "distinct"}}), "mark/2/1")
            for mark in ({}, {"later": 3, "earlier": 1}, {"later": 2, "earlier": 1, "at": FUTURE.isoformat()})
        ],
    ],
    ids=range(7),
)
def test_what_a_file_may_not_hold_cannot_be_added(embedded, item, message):
    with pytest.raises(InputError, match=message):
        embedded.add(REPO, [PULLS[1], item])
    assert embedded.status() == []


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"files": ("word " * 40_000,)}, r"4096.*files"),
        ({"diff": "  " + DIFF.replace("\n", "\n  ")}, "The diff is indented"),
        ({"diff": DIFF[DIFF.index("@@") :]}, "The diff starts at @@"),
        ({"diff": "I changed the rounding"}, "The diff is not a unified diff"),
    ],
    ids=range(4),
)
def test_a_query_has_the_limits_of_a_file(embedded, query, message):
    embedded.add(REPO, PULLS)
    with pytest.raises(InputError, match=message):
        embedded.find(REPO, PullRequest(title="Change", **query))


def test_what_the_release_stored_beyond_the_limits_opens_and_exports(index, other):
    index.add(REPO, PULLS)
    stored = Record(number=9, title="Big", author="a" * 5000, files=("b" * 5000,), updated_at=FUTURE)
    index.store.add(index.catalog.resolve(REPO).pulls, [stored])
    assert index.get(REPO, 9) == stored.as_item()
    load(other, exported(index))
    assert other.get(REPO, 9) == PullRequest(
        number=9, title="Big", author="a" * MAX_NAME, files=("b" * MAX_NAME,)
    )


def test_with_no_terminal_only_yes_removes_a_whole_repository(embedded, prdup):
    embedded.add(REPO, PULLS)
    assert "Add --yes" in prdup("remove", REPO, code=1).stderr
    assert embedded.status(REPO)[0].pulls == 3
    prdup("remove", REPO, "--yes")
    assert embedded.status() == []
