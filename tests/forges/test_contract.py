"""What every forge must do. Gitea is the real server, here in a folder of its host and with small pages."""

import random
from contextlib import ExitStack, closing
from functools import partial

import pytest
from msgspec.structs import replace

from indexer import Index
from indexer.analysis.diffs import same_patch
from indexer.errors import InputError
from indexer.forges import connect, site_type
from indexer.forges.forge import (
    SIGN,
    Delivery,
    ForgeError,
    MissingError,
    MovedError,
    ReplacedError,
    SignatureError,
    UnavailableError,
)
from indexer.refs import parse_repo
from indexer.sync import sync
from tests.support.forge_driver import MAINTAINER, STRANGER
from tests.support.quick_sync import Recorder

GITEA_OPTIONS = {"folder": "/git", "page_size": 3}
KINDS = ("pull", "issue")
SECRET = "It's a Secret to Everybody"
LINES = "".join(f"line {number}\n" for number in range(12))

both_kinds = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(params=["github", "gitlab", pytest.param("gitea", marks=pytest.mark.slow)])
def driver(request):
    return request.getfixturevalue(f"{request.param}_driver")


@pytest.fixture
def project(driver):
    return driver.create("shop")


@pytest.fixture
def repo(project, embedded):
    """The project as a sync has noted it, while it was empty."""
    return embedded.catalog.resolve(run(embedded, project, diffs=False).repo)


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda repo: stack.enter_context(closing(connect(repo, wait=Recorder().wait)))


@pytest.fixture
def forge(repo, opened):
    return opened(repo)


def run(index, project, **options):
    return sync(index, getattr(project, "url", project), **{"watcher": Recorder()} | options)


def stored(index, project, kind):
    return {item.number: item for item in index.export(project.url, kind=kind)}


@both_kinds
def test_a_sync_stores_every_field(project, embedded, kind):
    number = project.open(kind, "Round the total \U0001f6d2", "It is a cent off.", {"cart.rb": "round\n"})
    run(embedded, project)
    [item] = stored(embedded, project, kind).values()
    assert (item.number, item.title, item.body) == (number, "Round the total \U0001f6d2", "It is a cent off.")
    assert (item.author, item.state, item.closed_at) == (STRANGER, "open", None)
    assert item.created_at <= item.updated_at
    assert item.url.startswith(f"{project.url}/")
    assert item.url.endswith(f"/{number}")
    if kind == "pull":
        assert (item.base, item.draft, item.files) == ("main", False, ("cart.rb",))
        assert item.head
        assert "\n+round\n" in item.diff


def test_the_life_of_a_pull_request(project, embedded):
    number = project.open("pull", "Round the total", files={"cart.rb": "round\n"})
    run(embedded, project)
    commit = project.push(number, {"tax.rb": "tax\n"})
    for state in ("closed", "open", "merged"):
        project.set_state("pull", number, state)
        run(embedded, project)
        pull = stored(embedded, project, "pull")[number]
        assert (pull.state, pull.commit, pull.files) == (state, commit, ("cart.rb", "tax.rb"))
        assert (bool(pull.closed_at), bool(pull.merged_at)) == (state != "open", state == "merged")


def test_one_item_has_the_diff_that_the_clone_gives(project, embedded, repo, forge):
    project.set_state("pull", project.open("pull", "Start", files={"lines": LINES}), "merged")
    files = {"lines": LINES.replace("line 1\n", "").replace("line 9", "nine"), "a b/caf\xe9.rb": "new\n"}
    number = project.open("pull", "Change it", files=files)
    [fetched], [bare] = (forge.item(repo, "pull", number, diff=diff).items for diff in (True, False))
    run(embedded, project)
    cloned = stored(embedded, project, "pull")[number]
    assert sorted(fetched.files) == sorted(cloned.files) == sorted(files)
    assert same_patch(fetched.diff, cloned.diff)
    assert "\n line" not in fetched.diff
    assert bare.diff is None


@both_kinds
def test_an_item_is_there_then_locked_then_gone(project, repo, forge, kind):
    number, other = project.open(kind, "Round the total"), "issue" if kind == "pull" else "pull"
    batch = forge.item(repo, kind, number, diff=False)
    assert (batch.forge_id, batch.gone, batch.locked) == (repo.forge_id, None, False)
    assert [(item.kind, item.title) for item in batch.items] == [(kind, "Round the total")]
    assert forge.item(repo, other, number).gone == number
    project.lock(kind, number)
    assert forge.item(repo, kind, number, diff=False).locked
    assert forge.standings(repo, kind, [number])[number].locked
    project.delete(kind, number)
    assert forge.item(repo, kind, number)[1:3] == ([], number)
    assert forge.standings(repo, kind, [number]) == {}


def test_all_of_an_archived_repository_is_locked(project, repo, forge):
    number = project.open("issue", "A cent off")
    project.archive()
    assert forge.item(repo, "issue", number).locked
    assert forge.standings(repo, "issue", [number])[number].locked


@both_kinds
def test_the_life_of_a_comment(driver, project, repo, forge, kind):
    place = repo, kind, (number := project.open(kind, "Round the total"))
    project.label(kind, number, "bug")  # which is no comment
    for text in ("One", "Two", "Three"):
        project.comment(kind, number, STRANGER, text)
    forge.require_writer()
    forge.add_comment(*place, "First")
    forge.edit_comment(*place, forge.comments(*place)[-1].id, "Second")
    *theirs, ours = forge.comments(*place)
    assert [(one.author, one.text, one.ours) for one in theirs] == [
        (STRANGER, text, False) for text in ("One", "Two", "Three")
    ]
    assert (ours.author, ours.text, ours.ours) == (driver.bot, "Second", True)
    assert theirs[0].at <= ours.at
    for _ in range(2):
        forge.delete_comment(*place, ours.id)
    assert forge.comments(*place) == theirs
    assert not forge.comment_was_deleted(*place)
    forge.add_comment(*place, "Third")
    project.delete_comment(kind, number, forge.comments(*place)[-1].id)
    assert forge.comment_was_deleted(*place) == driver.shows_deletions


@both_kinds
def test_a_label_is_made_if_need_be_and_others_stay(project, repo, forge, kind):
    number, other = project.open(kind, "Round the total"), project.open("issue", "A cent off")
    for name in ("a", "b", "c", "same/twice"):
        project.label("issue", other, name)
    project.label(kind, number, "bug")
    for name, on, expected in [
        ("a duplicate", True, {"bug", "a duplicate"}),
        ("same/twice", True, {"bug", "a duplicate", "same/twice"}),
        ("same/twice", False, {"bug", "a duplicate"}),
        ("same/twice", False, {"bug", "a duplicate"}),
    ]:
        forge.set_label(repo, kind, number, name, on=on)
        assert sorted(forge.standings(repo, kind, [number])[number].labels) == sorted(expected)


@both_kinds
def test_a_standing_tells_our_closing_from_that_of_others(project, embedded, repo, forge, kind):
    original, number = project.open(kind, "Round the total"), project.open(kind, "Round it")
    for text in ("One", "Two", "Three"):
        project.comment(kind, number, STRANGER, text)

    def standing():
        return forge.standings(repo, kind, [original, number])[number]

    run(embedded, project)
    item, now = stored(embedded, project, kind)[number], standing()
    assert (now.item.title, now.item.body, now.item.updated_at) == (item.title, item.body, item.updated_at)
    assert (now.our_closing, now.locked) == (None, False)
    assert kind == "issue" or now.commit == item.commit
    forge.close_as_duplicate(repo, kind, number, original)
    closed = standing()
    assert (closed.item.state, bool(closed.our_closing)) == ("closed", True)
    assert len(forge.comments(repo, kind, number)) == 3
    forge.reopen(repo, kind, number)
    assert (standing().item.state, standing().our_closing) == ("open", closed.our_closing)
    project.set_state(kind, number, "closed")
    assert standing().our_closing is None


def test_a_standing_has_the_live_facts(project, repo, forge):
    number = project.open("pull", "Round the total")

    def live():
        facts = forge.standings(repo, "pull", [number])[number].live
        assert facts.conflicts != "yes"
        return facts.checks, facts.reviews

    assert live() == ("none", "none")
    project.report_checks(number, passing=False)
    assert live() == ("failing", "none")
    project.report_checks(number, passing=True)
    project.approve(number)
    assert live() == ("passing", "approved")


def test_only_those_with_rights_are_maintainers(repo, forge):
    assert [forge.is_maintainer(repo, login) for login in (MAINTAINER, STRANGER, "nobody")] == [
        True,
        False,
        False,
    ]


def test_a_fork_names_its_parent(project, embedded, repo, forge):
    fork = embedded.catalog.resolve(run(embedded, project.fork(), diffs=False).repo)
    assert (forge.parent(fork), forge.parent(repo)) == (repo.address, None)


def test_being_public_goes_with_the_repository_and_not_with_its_name(driver, project, repo, forge):
    assert forge.is_public(repo)
    project.rename("store")
    assert forge.is_public(repo)
    project.make_private()
    assert not forge.is_public(repo)
    driver.create("shop")
    assert not forge.is_public(repo)


def test_with_no_token_a_public_repository_is_read_and_nothing_is_written(
    driver, project, embedded, opened, monkeypatch
):
    numbers = {kind: project.open(kind, f"A new {kind}", files={"cart.rb": "round\n"}) for kind in KINDS}
    monkeypatch.delenv(driver.token_variable)
    forge = opened(embedded.catalog.resolve(run(embedded, project).repo))
    assert "+round" in stored(embedded, project, "pull")[numbers["pull"]].diff
    assert stored(embedded, project, "issue")[numbers["issue"]].title == "A new issue"
    with pytest.raises(InputError, match=driver.token_variable):
        forge.require_writer()
    project.make_private()
    with pytest.raises(MissingError, match=f"private and needs {driver.token_variable}"):
        run(embedded, project)


def test_the_token_opens_a_private_repository_and_a_wrong_one_is_named(
    driver, project, embedded, monkeypatch
):
    number = project.open("pull", "Round the total", files={"cart.rb": "round\n"})
    project.make_private()
    run(embedded, project)
    assert "+round" in stored(embedded, project, "pull")[number].diff
    monkeypatch.setenv(driver.token_variable, "0" * 40)
    with pytest.raises(UnavailableError, match=f"rejected the token.*{driver.token_variable}"):
        run(embedded, project)


@both_kinds
def test_a_repository_that_is_renamed_replaced_or_removed_is_not_mistaken(driver, project, repo, forge, kind):
    number = project.open(kind, "Round the total")
    reads = [
        partial(forge.item, repo, kind, number),
        partial(forge.standings, repo, kind, [number]),
        lambda: forge.lister(repo, kind).page("updated", ""),
    ]

    def assert_all_raise(error):
        for read in reads:
            with pytest.raises(error):
                read()

    project.rename("store")
    assert_all_raise(MovedError)
    other = driver.create("shop")
    assert_all_raise(ReplacedError)
    other.remove()
    project.remove()
    assert_all_raise(MissingError)


def test_a_write_under_a_former_name_arrives_or_fails(project, embedded, repo, forge):
    number = project.open("issue", "A cent off")
    project.rename("store")
    try:
        forge.add_comment(repo, "issue", number, "Hello")
        expected = ["Hello"]
    except ForgeError:
        expected = []
    renamed = replace(repo, path=parse_repo(project.url).path)
    assert [one.text for one in forge.comments(renamed, "issue", number)] == expected


def test_a_sync_follows_a_rename_with_the_marks(project, embedded):
    first, second = (project.open("issue", title) for title in ("A cent off", "Off by a cent"))
    run(embedded, old := project.url)
    embedded.mark(old, second, first, "duplicate", kind="issue")
    project.rename("store")
    assert parse_repo(run(embedded, old).repo).last_name == "store"
    assert stored(embedded, project, "issue")[second].duplicate_of == (first,)


def test_an_owners_repositories(driver, project, repo, forge):
    driver.create("old").archive()
    driver.create("secret").make_private()
    driver.create("tools").fork()
    listed = {one.path.removeprefix(f"{driver.owner}/"): one for one in forge.repositories(driver.owner)}
    assert {name: (one.is_fork, one.is_archived) for name, one in listed.items()} == {
        name: (False, name == "old") for name in ("shop", "old", "secret", "tools")
    }
    assert listed["shop"].forge_id == repo.forge_id
    with pytest.raises(ForgeError) as raised:
        list(forge.repositories(f"{driver.owner}-and-sons"))
    assert raised.value.status == 404


@both_kinds
def test_a_delivery_names_its_item_if_it_has_our_secret(driver, project, repo, kind):
    number, read = project.open(kind, "Round the total"), site_type(driver.kind).read_delivery
    for comment in ("", "Not a duplicate"):
        headers, body = project.deliver(kind, number, SECRET, comment)
        assert read(headers, body, SECRET.encode()) == [Delivery(repo.address, kind, number, repo.forge_id)]
    for wrong in ((headers, body, b"another"), ({}, body, SECRET.encode())):
        with pytest.raises(SignatureError):
            read(*wrong)
    assert read(*project.deliver(kind, number, SECRET, f"{SIGN} --> Ours"), SECRET.encode()) == []


@pytest.mark.parametrize("seed", range(2))
def test_syncs_during_a_storm_of_changes_end_equal_to_a_clean_one(project, embedded, tmp_path, seed):
    rng, states, titles = random.Random(seed), {}, {}
    for step in range(40):
        kind, number = place = rng.choice(sorted(states)) if states else ("", 0)
        action = rng.choice(["open", "edit", "toggle", "comment", "push", "merge", "delete"])
        if action == "open" or len(states) < 8:
            place = (kind := KINDS[step % 2]), project.open(kind, f"Change {step}")
            states[place], titles[place] = "open", f"Change {step}"
        elif action == "delete":
            project.delete(kind, number)
            del states[place], titles[place]
        elif action == "comment":
            project.comment(kind, number, STRANGER, "Any news?")
        elif action == "push" and (kind, states[place]) == ("pull", "open"):
            project.push(number, {f"file-{step}": "more\n"})
        elif action == "edit" or states[place] == "merged":
            titles[place] = f"Edited at {step}"
            project.edit(kind, number, titles[place])
        else:
            ended = "merged" if (action, kind) == ("merge", "pull") else "closed"
            states[place] = ended if states[place] == "open" else "open"
            project.set_state(kind, number, states[place])
        if rng.random() < 0.2:
            run(embedded, project)
    run(embedded, project)
    with Index(str(tmp_path / "clean")) as clean:
        run(clean, project)
        ours, theirs = (
            {(kind, n): item for kind in KINDS for n, item in stored(index, project, kind).items()}
            for index in (embedded, clean)
        )
    assert {place: (item.state, item.title) for place, item in ours.items()} == {
        place: (states[place], titles[place]) for place in states
    }
    assert ours == theirs
