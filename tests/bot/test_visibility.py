"""What prdup writes on a public repository is the same whatever a private one beside it holds."""

import pytest

from indexer import Index, sync_owner
from indexer.bot.comments import Plan
from tests.bot.test_issue_comments import REPORTS, TRACE
from tests.support.quick_sync import command
from tests.support.service_harness import REPO, open_rounding_fix, shop_on_github

SECRET = "acme/vault"


@pytest.fixture
def shop(github, monkeypatch):
    """The private repository has closer copies under the same numbers, and the two cite each other."""
    monkeypatch.setattr("indexer.interface.Watcher.wait", lambda *_: None)
    shop, vault = shop_on_github(github), github.repo(SECRET, private=True)
    for number, (title, body) in REPORTS.items():
        shop.issue(number, title, body=body, created_at="2024-01-01T00:00:00Z")
    title = "Cart::Total is off by a cent when tax is added"
    shop.issue(820, title, body=TRACE, author="bob", closed_as=vault.url(600, "issues"))
    open_rounding_fix(shop, 790)
    open_rounding_fix(shop, 812, events=[("MarkedAsDuplicate", vault.url(700))])
    vault.issue(600, f"{title} (embargoed)", body=f"{TRACE}\nDuplicate of {REPO}#820", author="insider")
    for number in (700, 790, 812):
        body = f"Embargoed. Fixes {REPO}#820, fixes {REPO}#781 and replaces {REPO}#812."
        open_rounding_fix(vault, number, "Round the cart total after summing (embargoed)", body=body)
    return shop


def would_write(store, name):
    words = ("comment", name, "--no-diffs", "--store", store)
    return [command(*words, "--kind", kind).stdout for kind in ("pull", "issue")]


def test_comments_do_not_depend_on_any_other_repository(shop, embedded, tmp_path):
    alone = would_write(tmp_path / "alone", REPO)
    assert "#790 (open)" in alone[0] and "#781 (open)" in alone[1]
    sync_owner(embedded, "acme", diffs=False)
    embedded.mark(SECRET, 812, 700, "duplicate")
    embedded.mark(SECRET, 812, 790, "distinct")
    # A search across the two does find them, so they would show if a comment could name them.
    assert SECRET in {match.repo for match in embedded.find(REPO, 812, also_in=["acme"]) if match.verdict}
    assert SECRET in {pull.repo for pull in embedded.answer(REPO, 820, also_in=["acme"]).fixes}
    assert would_write(embedded.store.directory, REPO) == alone


def test_nothing_that_is_posted_for_an_owner_or_by_resolve_names_the_private_one(shop, github, comments):
    command("index", "acme", "--no-diffs")
    for kind in ("pull", "issue"):
        command("comment", "acme", "--kind", kind, "--no-diffs", "--post")
    with Index() as index:
        for keep, other in ((790, 812), (781, 820)):
            index.resolve(REPO, index.plan(REPO, keep, [other]).confirmation)
    posted = [
        r.json["body"]
        for r in github.requests
        if r.method == "POST" and f"/{REPO}/issues/" in r.path and "body" in r.json
    ]
    assert len(posted) >= 4
    assert not any(
        word in text.lower() for text in posted for word in ("vault", "embargo", "insider", "#700", "#600")
    )


def test_an_issue_that_has_moved_to_the_private_one_is_not_named(shop, github, comments, embedded):
    sync_owner(embedded, "acme", diffs=False)
    plan = Plan(embedded, REPO, "issue")
    assert [match.number for change in plan.changes(plan.since()) for match in change.cited][:1] == [781]
    shop.transfer(781, github.repo(SECRET), 601)
    list(plan.apply())
    assert "cent off" not in str(comments.texts()) and "#781 (" not in str(comments.texts())
