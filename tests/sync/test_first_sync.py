"""A first sync reads what matters most first, stops at the limit with no token, and is completed later."""

import json
import random
from contextlib import suppress

import pytest

from indexer import Index, PullRequest, SourceError, index_clone
from indexer.forges.github import listing
from indexer.metadata import SyncState
from indexer.sync import paging, sync, syncing
from tests.support.github_standin import TOKEN
from tests.support.quick_sync import REPO, Recorder, allow, command, interrupt_at, on_github, run, titles

OPEN, DELETED = {2, 5, 9, 14, 17, 20}, {3, 19}


@pytest.fixture
def busy(github, shop, monkeypatch):
    """20 refs and 8 issues, on pages of 3, for somebody with no token."""
    repo, paged = github.repo(REPO, git=shop.path / ".git"), github.paged

    def small(request, *more):
        request.query["per_page"] = str(min(int(request.query["per_page"]), 3))
        return paged(request, *more)

    monkeypatch.setattr(github, "paged", small)
    monkeypatch.setattr(listing, "MAX_PAGE", 3)
    monkeypatch.setattr(paging, "_SMALL", 3)
    monkeypatch.setattr(syncing, "_NEWEST", 1)
    monkeypatch.delenv("GITHUB_TOKEN")
    for number in range(1, 21):
        shop.pull(number, (f"wip {number}", {f"file{number}.rb": f"line {number}\n"}))
        if number not in DELETED:
            repo.put(number, f"Change {number}", state="open" if number in OPEN else "closed")
    shop.merge(1)
    repo.put(1, state="merged", merged_at=github.tick())
    for number in range(21, 29):
        repo.issue(number, f"Fault {number}", state="closed" if number % 3 else "open")
    github.tick(3600)
    return repo


def still_open(index):
    return {pull.number for pull in index.export(REPO, kind="pull", only_open=True)}


def test_with_no_token_it_ends_at_the_limit_with_every_diff_and_the_right_open_ones(github, busy, embedded):
    allow(github, 12)
    said = command("index", REPO).stderr
    assert "Going on in" not in said and "read 20 diffs" in said
    assert "Still to come in acme/shop: the text of 12 pull requests" in said and "; older issues." in said
    assert all(f"+line {pull.number}\n" in pull.diff for pull in embedded.export(REPO, kind="pull"))
    assert still_open(embedded) == OPEN and set(titles(embedded, kind="issue")) >= {21, 24, 27}
    draft = PullRequest(title="", diff=embedded.get(REPO, 4).diff)
    assert [(match.number, match.state) for match in embedded.find(REPO, draft, k=1)] == [(4, "closed")]
    assert "older pull requests are known only by their commits" in embedded.answer(REPO, 2).freshness.note
    assert "unfinished: 8 of 18" in command("status").stdout


def test_a_limit_that_is_used_up_already_leaves_the_clone_and_no_guess_about_states(github, busy, embedded):
    allow(github, 0)
    with pytest.raises(SourceError, match="Try again in 60 minutes"):
        run(embedded)
    assert embedded.status() == []
    sync(embedded, REPO, watcher=Recorder())
    assert [pull.state for pull in embedded.export(REPO)] == ["merged", *[None] * 19]
    allow(github, 4)
    sync(embedded, REPO, watcher=Recorder())
    assert still_open(embedded) == OPEN


def test_a_new_one_is_not_called_closed_because_the_changes_were_cut_short(github, busy, embedded, shop):
    allow(github, 4)
    sync(embedded, REPO, watcher=Recorder())
    shop.pull(30, ("wip", {"cart.rb": "round\n"}))
    for number in (30, *OPEN):
        busy.put(number, "Changed")
    allow(github, 1)
    sync(embedded, REPO, watcher=Recorder())
    assert still_open(embedded) == OPEN | {30}


def test_no_clone_is_fetched_under_a_name_that_the_forge_has_not_confirmed(github, busy, embedded):
    allow(github, 3)
    run(embedded)
    github.requests.clear()
    sync(embedded, REPO, watcher=Recorder())
    assert len(github.requests) == 1


def test_one_that_is_closed_while_the_open_ones_are_listed_hides_no_other(github, busy, embedded, shop):
    def close_one(request, answer):
        busy.put(20, state="closed")
        return answer()

    index_clone(embedded, REPO, shop.path)
    github.faults += [None, None, close_one]
    allow(github, 5)
    sync(embedded, REPO, watcher=Recorder())
    assert still_open(embedded) == OPEN - {20}


def test_with_a_token_another_process_gets_answers_from_the_first_page_on(github, busy, embedded, prdup):
    answers = []

    def ask(request, answer):
        answers.append(json.loads(prdup("find", REPO, "--title", "Change 20", "--json").stdout))
        return answer()

    github.faults += [None, None, ask]
    sync(embedded, REPO, token=TOKEN)
    assert (answers[0]["matches"][0]["number"], answers[0]["freshness"]["partial"]) == (20, True)
    queries = [request for request in github.requests if request.variables]
    asked = [
        ("issues" if "items: issues" in one.json["query"] else "pulls", "[OPEN]" in one.json["query"])
        for one in queries
        if one.variables["order"]["field"] == "CREATED_AT"
    ]
    assert asked[:5] == [("pulls", True)] * 2 + [("issues", True), ("pulls", False), ("issues", False)]


def test_a_history_that_was_being_read_oldest_first_goes_on_from_there(github, busy, embedded):
    with suppress(KeyboardInterrupt):
        run(embedded, token=TOKEN, watcher=interrupt_at(1))
    lister = syncing.connect(repo := embedded.catalog.resolve(REPO), token=TOKEN).lister(repo, "pull")
    oldest = lister.page("created", "WyIiLCAwXQ==")  # the stand-in's cursor before the first item
    embedded.add_to(repo, oldest.items)
    position = {"positions": {"graphql": {"since": "2030-01-01T00:00:00Z", "backfill": oldest.next}}}
    embedded.metadata(repo).put(SyncState(position=position))
    github.requests.clear()
    run(embedded, token=TOKEN)
    assert titles(embedded) == on_github(busy) and [item.number for item in oldest.items] == [1, 2, 4]
    assert oldest.next in [request.variables["after"] for request in github.requests]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_whatever_happens_between_runs_they_end_equal_to_a_clean_import(
    github, busy, shop, embedded, tmp_path, seed
):
    dice, token = random.Random(seed), TOKEN if seed % 3 == 2 else None

    def push(number):
        shop.pull(number, ("wip", {"cart.rb": f"{dice.random()}\n"}))
        busy.put(number, f"Change {dice.random()}")

    actions = [
        lambda: push(100 + len(github.requests)),
        lambda: push(dice.choice(sorted(busy.pulls)[1:])),
        lambda: busy.put(dice.choice(sorted(busy.pulls)[1:]), state=dice.choice(["open", "closed"])),
        lambda: busy.pulls.pop(dice.choice(sorted(busy.pulls)[1:])),
        lambda: busy.issues.pop(dice.choice(sorted(busy.issues))),
        lambda: busy.issue(dice.choice(sorted(busy.issues)), "Edited"),
    ]
    for _ in range(4):
        allow(github, 999 if token else dice.randrange(12))
        with suppress(KeyboardInterrupt):
            sync(embedded, REPO, token=token, watcher=interrupt_at(dice.randrange(1, 14 if token else 60)))
        if not token and embedded.status() and embedded.status()[0].synced_at:
            break  # from here on, only a token or --from-start finds every deletion
        for action in dice.sample(actions, 2):
            action()
        github.tick(3600)
    github.always = None
    sync(embedded, REPO, token=token, watcher=Recorder())
    with Index(tmp_path / "clean") as clean:
        sync(clean, REPO, token=token, watcher=Recorder())
        assert list(embedded.export(REPO)) == list(clean.export(REPO))
    assert (titles(embedded), titles(embedded, kind="issue")) == (on_github(busy), on_github(busy, "issue"))
    assert embedded.answer(REPO, 1).freshness.note is None
