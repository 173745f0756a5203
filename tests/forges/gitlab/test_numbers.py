"""Every feature, on a project in a subgroup that has both !5 and #5."""

import json
import os
import re
import subprocess
import sysconfig

import pytest
import requests
import yaml
from click.testing import CliRunner

from indexer import Index, PullRequest, mcp
from indexer.access import Tokens
from indexer.analysis.parts import references
from indexer.cli.commands import prdup
from indexer.forges.http import Transport
from indexer.model import Record, Repository
from indexer.ranking.wording import citations
from indexer.refs import url_path
from tests.conftest import ROOT
from tests.support.gitlab_driver import payload
from tests.support.gitlab_standin import MAINTAINER, TOKEN
from tests.support.issues import ISSUES
from tests.support.made_pulls import TOPICS
from tests.support.quick_sync import command
from tests.support.service_harness import SECRET, eventually

ON_GITLAB = Repository(key="", host="gitlab.com", path="acme/web/shop")


@pytest.fixture
def shop(gitlab, monkeypatch):
    """!7 repeats !6, and #7 repeats #5, which !2 closes."""
    monkeypatch.setattr(Transport, "write", lambda self, *request: self.exchange(*request))  # with no pause
    shop = gitlab.project(ON_GITLAB.path)
    shop.members["mona"] = MAINTAINER
    for number, topic in enumerate([*TOPICS, "cron"], 1):
        title, _, line = TOPICS[topic]
        body = {2: "Closes #5", 3: "Follow-up to !5"}.get(number)
        shop.put(
            "pull", number, title, {f"lib/{topic}.rb": f"{line}\n"}, description=body, author=f"dev{number}"
        )
    for number, one in zip((1, 2, 3, 4, 6, 5, 7), ISSUES, strict=True):
        shop.put("issue", number, one.title, description=one.body, author=one.author)
    command("index", shop.url)
    return shop


def say(shop, name, *words, code=0):
    done = CliRunner().invoke(prdup, [name, shop.url, *map(str, words)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def cited(text):
    return set(re.findall(r"[#!]\d+\b(?!;)", text))


def states(shop):
    return {(kind, n) for kind, items in shop.items.items() for n in items if items[n]["state"] == "closed"}


def test_a_sign_or_a_url_gives_the_kind_and_a_bare_number_is_a_merge_request(shop):
    for asked, kind in [("!7", "pull"), ("7", "pull"), ("#7", "issue")]:
        answer = json.loads(say(shop, "find", asked, "--json"))
        assert (answer["kind"], answer["matches"][0]["number"]) == (kind, 6 if kind == "pull" else 5)
        assert json.loads(say(shop, "show", asked, "--json"))["kind"] == kind
    for page, kind in [("merge_requests", "pull"), ("issues", "issue"), ("work_items", "issue")]:
        assert json.loads(command("find", f"{shop.url}/-/{page}/7", "--json").stdout)["kind"] == kind
    assert json.loads(command("find", f"{shop.url}#7", "--json").stdout)["kind"] == "issue"
    assert "!6 (open) is a likely duplicate" in say(shop, "find", 7, "--check", code=3)
    assert "numbers its issues apart" in say(shop, "show", "!6", "#7", code=2)


def test_a_new_merge_request_is_fetched_though_an_issue_has_its_number(shop):
    shop.put("issue", 8, "Gift cards")
    command("index", shop.url)
    assert "has no pull request of that number" in say(shop, "find", "!8", code=1)
    shop.put("pull", 8, "Sell vouchers")
    assert json.loads(say(shop, "find", "!8", "--json"))["item"]["title"] == "Sell vouchers"


def test_what_is_printed_has_the_right_sign(shop):
    for words in (["scan"], ["scan", "--markdown"], ["show", 6, 7], ["resolve", "--keep", 6]):
        assert cited(say(shop, *words)) == {"!6", "!7"}
    for words in (["scan", "--kind", "issue"], ["show", "#5", "#7"], ["resolve", "--keep", "#5"]):
        assert cited(say(shop, *words)) == {"#5", "#7"}
    assert "--kind issue" in say(shop, "scan", "--kind", "issue")
    assert "Somebody is working on it: !2 by dev2." in say(shop, "find", "#5")


def test_marks_and_decisions_stay_with_their_kind_through_an_export(shop, embedded, tmp_path):
    assert "!5 and !7 are marked distinct" in say(shop, "mark", 5, 7, "--distinct")
    assert "kept #5 over #7" in say(shop, "decide", "#5", "#7", "--keep", 5)
    assert "kept !6 over !7" in say(shop, "decide", "!6", "!7", "--keep", "!6")
    assert "undone: kept !6 over !7" in say(shop, "undo")
    (file := tmp_path / "shop.jsonl").write_text(say(shop, "export"))
    say(shop, "index", "--file", file, "--store", tmp_path / "other")
    with Index(tmp_path / "other") as other:
        assert list(other.export(shop.url)) == list(embedded.export(shop.url))
        for kind, decision in [("pull", "distinct"), ("issue", "duplicate")]:
            assert [(m.later, m.earlier, m.decision) for m in other.marks(shop.url, kind=kind)] == [
                (7, 5, decision)
            ]
        assert other.status()[0].pull_sign == "!"


def test_a_file_of_merge_requests_shows_its_forge(index):
    url = "https://git.example.com/acme/web/shop"
    index.add(url, [PullRequest(number=5, title="Round it", url=f"{url}/-/merge_requests/5")])
    assert index.status(url)[0].pull_sign == "!"


def test_nothing_is_closed_or_removed_by_a_bare_number(shop, embedded):
    for words in (["resolve", "--keep", 5, 7, "--post"], ["remove", 5]):
        assert "'!5'" in say(shop, *words, code=2)
    assert "--keep 6 7 --kind pull --post" in say(shop, "resolve", "--keep", 6)
    assert "removed 1 issue" in say(shop, "remove", "#5")
    assert (states(shop), embedded.status()[0].pulls) == (set(), 7)


@pytest.mark.parametrize(("kind", "keep"), [("pull", "!6"), ("issue", "#5")])
def test_resolve_and_undo(gitlab, shop, kind, keep):
    item = shop.items[kind][7]
    say(shop, "settings", "--closing-comment", "Thanks!\n/confidential")
    say(shop, "resolve", "--keep", keep, "--post")
    assert (states(shop), item["labels"], cited(item["notes"][0]["body"])) == (
        {(kind, 7)},
        ["duplicate"],
        {keep},
    )
    say(shop, "resolve", "--keep", keep, "--undo", "--post")
    assert (states(shop), item["labels"], gitlab.quick_actions) == (set(), [], [])
    assert f"the same as {keep}, and have withdrawn" in item["notes"][0]["body"]


def test_comments_cite_each_kind_and_a_reply_marks_only_its_own(shop, embedded):
    assert "shop!7: commented." in say(shop, "comment", "--post")
    shop.put("pull", 6, description="Fixes #7")
    say(shop, "comment", "--post", "--kind", "issue")
    on_pull, on_issue = (shop.items[kind][7]["notes"][0]["body"] for kind in ("pull", "issue"))
    assert "\n!6 (open): " in on_pull
    assert "\n#5 (open): " in on_issue
    assert "\n!6 (open, by " in on_issue
    for reply, marked in [("Not a duplicate of !5.", []), ("Not a duplicate.", [(7, 5)])]:
        shop.note("issue", 7, "mona", reply)
        command("index", shop.url)
        assert [(mark.later, mark.earlier) for mark in embedded.marks(shop.url, kind="issue")] == marked
    assert embedded.marks(shop.url) == []


def test_citations_keep_the_two_kinds_apart():
    text = "Replaces !1 (!2). Fixes !3, fixes #4. Reverts #5\n"
    text += "Reverts acme/web/shop!6 and acme/tools!7, at last!8 x=!9"
    pulls = {1: "replaces", 2: "mentions", 3: "closes", 6: "reverts"}
    issues = {4: "closes", 5: "reverts"}
    assert citations(PullRequest(title=text), ON_GITLAB) == (pulls, {"#4"}, issues)
    assert citations(Record(title=text, kind="issue"), ON_GITLAB).numbers == issues
    assert references(PullRequest(title=text)) == ["!1", "!2", "!3", "4", "5", "!6", "!7"]


def test_citing_a_merge_request_says_nothing_of_the_issue_and_the_reverse(shop, embedded):
    assert [
        one.number for one in embedded.answer(shop.url, 5, kind="issue").pulls if one.relation != "fixes"
    ] == [2]
    [built_on] = [one for one in embedded.find(shop.url, 3) if one.verdict]
    assert (built_on.number, built_on.reasons[0]) == (5, "this one builds on !5")
    assert 5 not in [one.number for one in embedded.find(shop.url, PullRequest(title="Reverts #5"))]


def test_a_branch_in_a_clone_finds_its_project_and_its_duplicate(shop, tmp_path, monkeypatch):
    clone, (title, _, line) = shop.git.clone(tmp_path / "clone"), TOPICS["slug"]
    clone.git("remote", "set-url", "origin", f"{shop.url}.git")
    clone.git("switch", "--quiet", "--create", "accents")
    clone.commit(title, {"lib/slug.rb": f"{line}\n"}, "Bo")
    monkeypatch.chdir(clone.path)
    done = CliRunner().invoke(prdup, ["find", "--branch", "--check"])
    assert (done.exit_code, "!3 (open) is a likely duplicate" in done.output) == (3, True)
    assert json.loads(command("show", "#5", "--json").stdout)["kind"] == "issue"


def test_a_commit_that_names_an_issue_merges_no_merge_request(shop, tmp_path):
    shop.git.commit("Round the total (#5)", {"cart.rb": "round\n"})
    say(shop, "index", "--git", shop.git.path, "--store", tmp_path / "other")
    with Index(tmp_path / "other") as other:
        assert other.get(shop.url, 5).state is None


def test_an_agent_is_told_the_right_sign(shop, embedded):
    assert mcp.FindDuplicates(repo=shop.url, number=7).run(embedded)["summary"] == "Duplicates: !6 (likely)."
    summary = mcp.WorkOnIssue(repo=shop.url, number=5).run(embedded)["summary"]
    assert summary == "Somebody is working on it: !2. Duplicates: #7 (likely)."


@pytest.mark.slow
def test_the_service(shop, embedded, serve, monkeypatch):
    for kind in ("pull", "issue"):
        say(shop, "comment", "--enable", "--kind", kind)
    token = Tokens(embedded).create("mona", [shop.url], write=True, resolve=True)
    service, root = serve(None, "--sync-every", 0, "--public", shop.url), f"/repos/{url_path(shop.url)}"
    cookies = service.sign_in(token)

    def page(path, **query):
        reply = eventually(lambda: service.get(root + path, cookies=cookies, params=query))
        return re.sub(r"<[^>]*>", " ", reply.text)

    eventually(lambda: "Keep !6" in page("") or "Keep !7" in page(""))
    assert cited(page("")) == cited(page("/resolution", keep=6)) == {"!6", "!7"}
    assert cited(page("/pairs/5/7", kind="issue")) == {"#5", "#7"}
    assert {"#5", "#7", "!2"} <= cited(page("/search", q="#7"))
    assert "Like pull request  !7" in page("/search", q="7")
    monkeypatch.setenv("PRDUP_TOKEN", token)
    assert "#5 and #7" in say(shop, "mark", "#5", "#7", "--duplicate", "--server", service.url)
    assert "!6 and !7" in say(shop, "mark", 6, 7, "--duplicate", "--server", service.url)
    assert cited(page("/marks")) == {"!6", "!7"}

    def deliver(kind, number):
        sent = {"data": payload(shop, kind, number), "headers": {"X-Gitlab-Token": SECRET}, "timeout": 60}
        assert requests.post(f"{service.url}/webhooks/gitlab", **sent).status_code == 202

    def seen_by_anybody():
        return service.get(f"{root}/search", params={"q": "#7"}).text

    deliver("pull", 7)
    assert "\n!6 (open)" in eventually(lambda: shop.items["pull"][7]["notes"])[0]["body"]
    assert ISSUES[5].title in seen_by_anybody()
    shop.put("issue", 5, confidential=True)
    deliver("issue", 5)
    eventually(lambda: ISSUES[5].title not in seen_by_anybody())


@pytest.mark.slow
def test_the_example_pipeline_reports_then_posts_and_keeps_all_in_its_cache(gitlab, shop, tmp_path):
    job, folder = yaml.safe_load((ROOT / "examples/gitlab-ci.yml").read_text())["prdup"], tmp_path / "build"
    folder.mkdir()
    given = {"CI_API_V4_URL": gitlab.api_url, "CI_PROJECT_URL": shop.url, "GITLAB_TOKEN": TOKEN}
    given |= {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}", "HOME": str(folder)}
    given |= {name: text.replace("$CI_PROJECT_DIR", str(folder)) for name, text in job["variables"].items()}
    for post, count in [(given["POST"], 0), ("--post", 1)]:
        script = ["bash", "-ec", "\n".join(job["script"])]
        done = subprocess.run(script, env=given | {"POST": post}, cwd=folder, capture_output=True, text=True)
        assert (done.returncode, "shop!7: " in done.stdout) == (0, True), done.stderr
        assert [len(shop.items[kind][7]["notes"]) for kind in ("pull", "issue")] == [count, count]
    assert [path.name for path in folder.iterdir()] == job["cache"]["paths"]
    assert not any(TOKEN.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())
