"""Every command, on a repository that has issues."""

import json
import os
import re

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from indexer import InputError, Issue, NotIndexedError, PullRequest, RemoteIndex, read_pulls
from indexer.access import Tokens
from indexer.cli.commands import prdup as command
from indexer.sync import sync
from tests.conftest import SHOP
from tests.support.issues import ISSUES, MAIL_FIX, issue

REPO = "acme/shop"


def run(*arguments, code=0, **options):
    done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, **options)
    assert done.exit_code == code, done.output
    return done.output


def numbers(lines):
    return [json.loads(line)["number"] for line in lines.splitlines()]


def fill(index):
    index.add(REPO, [*read_pulls(SHOP), MAIL_FIX, *ISSUES])
    return index


@pytest.fixture
def shop(embedded):
    return fill(embedded)


@pytest.fixture
def both(index, store_location, monkeypatch):
    monkeypatch.setenv("PRDUP_STORE", store_location)
    return fill(index)


def test_an_issue_gets_its_duplicates_and_then_who_is_working_on_it(both):
    shown = run("find", REPO, 781)
    assert shown == run("find", f"https://github.com/{REPO}/issues/781#issuecomment-1")
    duplicates, work = shown.split("\n\n")
    assert re.match(r"Like acme/shop#781: Cart::Total is a cent off.*\nIssue .*\n +#820 ", duplicates)
    assert work.startswith("Somebody is working on it: ")
    for number in (790, 812):
        author = both.get(REPO, number).author
        assert f"#{number} by {author}" in work and re.search(rf"#{number} +closes .* open +{author} ", work)
    answer = json.loads(run("find", REPO, 781, "--json"))
    assert (answer["kind"], answer["item"]["url"]) == ("issue", f"https://github.com/{REPO}/issues/781")
    assert {pull["number"] for pull in answer["pulls"][:2]} == {790, 812}


def test_a_merged_fix_is_said_first_and_an_abandoned_one_is_no_fix(shop):
    shop.add(
        REPO, [replace(MAIL_FIX, number=611, state="open"), replace(MAIL_FIX, number=612, state="closed")]
    )
    run("find", REPO, 601, "--check", code=3)
    assert re.search(
        r"Already fixed by a merged pull request: #610 by mira\.\n.*\n#610 ", run("find", REPO, 601)
    )
    shop.remove(REPO, [610, 611])
    assert re.search(
        r"No open or merged pull request (?s:.*)\n#612 +closes .* closed", run("find", REPO, 601, "--check")
    )
    assert "No open or merged" in run("find", REPO, 603, "--check")
    assert "pull request" not in run("find", REPO, 601, "--method", "tfidf")


def test_a_report_that_is_not_filed_yet_is_searched_among_issues(shop):
    text = ("--title", ISSUES[-1].title, "--body", ISSUES[-1].body)
    printed, decision = run("find", REPO, *text, "--kind", "issue", "--json", "--check", code=3).splitlines()
    assert decision.startswith("Check failed: #")
    answer = json.loads(printed)
    assert (answer["kind"], answer["number"], answer["item"]) == ("issue", None, None)
    assert [match["number"] for match in answer["matches"][:2]] == [820, 781]
    assert {match["kind"] for match in json.loads(run("find", REPO, *text, "--json"))["matches"]} == {"pull"}


def test_a_pull_request_is_told_the_open_issue_that_it_closes(shop):
    assert re.search(r"Open issues that it may fix\nIssue .*\n +#781 +closes ", run("find", REPO, 812))
    assert "Open issues" not in run("find", REPO, 610)  # its issue is closed


def test_repositories_without_issues_take_part_in_a_search_for_one(shop):
    shop.add("fork/shop", [PullRequest(number=1, title="Send one reset mail")])
    assert shop.find(REPO, 820, also_in=["fork/shop"]) == shop.find(REPO, 820)
    asked = ("find", "fork/shop", "--kind", "issue", "--title", ISSUES[2].title)
    assert "No issue of fork/shop is indexed" in run(*asked, code=1)
    assert "acme/shop#602" in run(*asked, "--in", REPO)
    assert "acme/void is not indexed" in run("find", REPO, 820, "--in", "acme/void", code=1)


def test_issues_are_scanned_marked_moved_and_removed(both):
    assert "602 and #603 are marked duplicate" in run("mark", REPO, 602, 603, "--duplicate")
    groups = json.loads(run("scan", REPO, "--kind", "issue", "--json"))["groups"]
    assert [602, 603] in [[item["number"] for item in group["pulls"]] for group in groups]
    shown = run("scan", REPO, "--kind", "issue")
    assert "among 6 open issues." in shown and not re.search("PR|pull request", shown)
    assert re.search(r"acme/shop +41 +14 +36 +7 +6 +1 ", run("status"))

    exported = run("export", REPO)
    pulls, issues = (numbers(run("export", REPO, "--kind", kind)) for kind in ("pull", "issue"))
    assert numbers(exported) == pulls + issues and issues == [one.number for one in ISSUES]
    run("index", "acme/moved", "--file", "-", input=exported)
    assert list(both.export("acme/moved")) == list(both.export(REPO))
    assert [(mark.later, mark.earlier) for mark in both.marks("acme/moved", kind="issue")] == [(603, 602)]

    assert "removed 1 pull request and 2 issues." in run("remove", REPO, 602, 604, 610)
    assert both.marks(REPO, kind="issue") == []
    assert "removed 40 pull requests and 5 issues." in run("remove", REPO, "--yes")
    both.add(REPO, [MAIL_FIX])
    assert both.status(REPO)[0].issues == 0


def test_kind_tells_an_issue_from_a_pull_request_of_the_same_number(shop):
    shop.add(
        REPO, [issue(790, "Gift cards expire early", ""), issue(812, "Gift cards expire a day early", "")]
    )
    assert [json.loads(run("find", REPO, *words, "--json"))["kind"] for words in ([812], ["!812"])] == [
        "pull"
    ] * 2
    assert json.loads(run("find", REPO, 812, "--kind", "issue", "--json"))["matches"][0]["title"].startswith(
        "Gift"
    )
    run("mark", REPO, 812, 790, "--distinct", "--kind", "issue")
    assert (len(shop.marks(REPO, kind="issue")), shop.marks(REPO)) == (1, [])
    assert "removed 1 issue." in run("remove", REPO, 812, "--kind", "issue")
    assert isinstance(shop.get(REPO, 812), PullRequest)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["find", f"https://github.com/{REPO}/pull/781"], "acme/shop#781 is an issue, not a pull request."),
        (["find", REPO, 812, "--kind", "issue"], "acme/shop#812 is a pull request, not an issue."),
        (["mark", REPO, 781, 812, "--duplicate"], "Only one of #781 and #812 is an issue"),
        (["remove", REPO, "--kind", "issue", "--yes"], "Give the numbers of the issues"),
        (["remove", REPO, 781, 9999], "#9999 is not indexed"),
        (["eval", REPO, "--kind", "issue"], "no pairs of issues"),
    ],
)
def test_a_mistake_names_the_kind_and_changes_nothing(shop, arguments, message):
    assert message in run(*arguments, code=1)
    assert (shop.status(REPO)[0].issues, shop.status(REPO)[0].marks) == (len(ISSUES), 0)


def test_an_unknown_number_advises_only_what_can_help(embedded, github):
    embedded.add("acme/files", [MAIL_FIX])
    assert run("find", "acme/files", 601, code=1).endswith("did not hold it, or any issue.\n")
    github.repo(REPO).put(1, "Add a cart")
    sync(embedded, REPO, diffs=False)
    refusal = run("find", REPO, 9999, code=1)
    assert "has no pull request or issue of that number" in refusal and "prdup index" not in refusal
    github.repo(REPO).put(2, "Add a basket")
    with pytest.raises(NotIndexedError, match="`prdup find acme/shop 2` fetches it"):
        embedded.mark(REPO, 2, 1, "duplicate")
    run("find", REPO, 2)
    embedded.mark(REPO, 2, 1, "duplicate")


@pytest.mark.parametrize(
    ("kind", "alike", "unlike"), [("issue", (820, 781), (604, 600)), ("pull", (812, 790), (807, 701))]
)
def test_eval_scores_marks_and_the_forges_decisions_and_neither_leaks_into_the_score(
    both, kind, alike, unlike
):
    other = (603, 601) if kind == "issue" else (802, 704)

    # One pair at a time, so that a leak in one cannot be hidden by a loss in another.
    def scores():
        return [both.evaluate(REPO, [pair], kind=kind) for pair in (alike, unlike, other)]

    blind, together = scores(), both.evaluate(REPO, [alike, unlike, other], kind=kind)
    assert [score.at[1] for score in blind] == [1, 0, 0]

    def declare(number, *originals):
        both.add(REPO, [replace(both.get(REPO, number), declared_duplicate_of=originals)])

    declare(*alike, 9999)  # one that is not indexed makes no pair
    declare(*unlike)
    both.mark(REPO, *other, "duplicate")
    both.mark(REPO, *alike, "duplicate")
    assert scores() == blind
    assert both.evaluate(REPO, kind=kind) == together
    assert json.loads(run("eval", REPO, "--kind", kind, "--method", "full", "--json"))["mrr"] == together.mrr
    both.mark(REPO, *unlike, "distinct")
    assert both.evaluate(REPO, kind=kind).pairs == 2
    with pytest.raises(InputError, match="no pairs"):
        both.evaluate(REPO, kind="pull" if kind == "issue" else "issue")


def test_eval_does_not_follow_a_match_to_its_declared_original_as_find_does(shop):
    blind = shop.evaluate(REPO, [(820, 600)], kind="issue")
    assert 600 not in [match.number for match in shop.find(REPO, 820, k=2)]
    shop.add(REPO, [replace(shop.get(REPO, 781), state="closed", declared_duplicate_of=(600,))])
    assert 600 in [match.number for match in shop.find(REPO, 820, k=2)]
    assert shop.evaluate(REPO, [(820, 600)], kind="issue") == blind


def test_the_commands_print_the_same_about_issues_through_a_server(
    both, store_location, serve, monkeypatch, tmp_path
):
    monkeypatch.setenv("PRDUP_TOKEN", Tokens(both).create("shop", [REPO], write=True))
    url = serve(store_location).url
    (tmp_path / "issues.jsonl").write_text(run("export", REPO, "--kind", "issue"))
    for code, *words in [
        (3, "find", REPO, 781, 601, 812, "--check"),
        (0, "find", REPO, "--title", "Blurry thumbnails", "--kind", "issue", "--json"),
        (1, "find", REPO, 812, "--kind", "issue"),
        (0, "scan", REPO),
        (0, "mark", REPO, 602, 603, "--duplicate", "--kind", "issue"),
        (0, "scan", REPO, "--kind", "issue"),
        (0, "mark", REPO, 602, 603, "--clear"),
        (0, "status"),
        (0, "index", REPO, "--file", tmp_path / "issues.jsonl"),
    ]:
        assert run("--server", url, *words, code=code) == run(*words, code=code)
    with RemoteIndex(url, os.environ["PRDUP_TOKEN"]) as remote:
        assert remote.find(REPO, Issue(title="Blurry thumbnails"))[0].url.endswith("/issues/604")
