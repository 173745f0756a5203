"""The whole loop on a real Gitea: git pushes, its own webhooks, a real service and the real commands."""

import json
import os
import re
from html import unescape

import pytest
import requests

from indexer import Index
from indexer.bot.comments import Plan
from indexer.model import UNDATED
from indexer.sync import sync
from tests.conftest import ROOT
from tests.support.forge_driver import MAINTAINER, STRANGER
from tests.support.gitea_driver import BOT
from tests.support.gitrepo import GitRepo
from tests.support.quick_sync import Recorder, command
from tests.support.service_harness import SECRET, Service, eventually

TOTAL = "module Cart\n  class Total\n    def amount\n      {}\n    end\n  end\nend\n"
BEFORE = TOTAL.format("items.sum { |item| item.gross.round(2) }")
AFTER = TOTAL.format("items.sum(&:gross).round(2, half: :even)")
FIX = "Cart::Total rounds each line item before summing, so a basket can be a cent off."
REPORT = (
    "Checkout crashes with NoMethodError when the coupon has expired",
    "Applying an expired coupon at checkout crashes:\n\n```\nNoMethodError: undefined method `discount_rate' "
    "for nil\n  lib/checkout/coupon_applier.rb:42:in `apply_coupon'\n```",
)
OTHERS = (
    "Translate the imprint into Dutch",
    "Add a favicon",
    "Export orders as CSV",
    "Dark mode is unreadable",
)


def ours(project, number):
    """The ids and texts of the bot's comments."""
    comments = project.ask(MAINTAINER, "GET", f"/issues/{number}/comments")
    return [(one["id"], one["body"]) for one in comments if one["user"]["login"] == BOT]


def standing(project, number):
    item = project.ask(MAINTAINER, "GET", f"/issues/{number}")
    return item["state"], [label["name"] for label in item["labels"]]


@pytest.fixture
def service(gitea_driver, tmp_path):
    """It never syncs on a schedule, so all that it does follows from a delivery."""
    running = Service(os.environ["PRDUP_STORE"], tmp_path / "service.log", "--sync-every", 0).start()
    yield running
    running.kill()
    assert "Traceback" not in running.log, running.log
    assert gitea_driver.server.tokens[BOT] not in running.log


def test_from_nothing_to_a_resolved_duplicate_and_back(gitea_driver, service, prdup, tmp_path):
    project, tokens = gitea_driver.create("shop"), gitea_driver.server.tokens
    project.make_private()
    project.commit("Add the cart", {"lib/cart/total.rb": BEFORE})
    for title in OTHERS:
        project.open("issue", title)
    prdup("index", project.url)
    for kind in ("pull", "issue"):
        prdup("comment", project.url, "--kind", kind, "--enable")
    project.add_hook(f"{service.url}/webhooks/gitea", SECRET)
    work = GitRepo(tmp_path / "work")

    def open_the_fix(branch, title):
        remote = project.url.replace("://", f"://{MAINTAINER}:{tokens[MAINTAINER]}@")
        work.git("fetch", "--quiet", remote, "main")
        work.git("switch", "--quiet", "--create", branch, "FETCH_HEAD")
        work.commit(title, {"lib/cart/total.rb": AFTER})
        work.git("push", "--quiet", remote, branch)
        author = STRANGER if branch == "rounding" else MAINTAINER
        return project.ask(author, "POST", "/pulls", title=title, body=FIX, head=branch, base="main")[
            "number"
        ]

    def follow(kind, first, second, title):
        [(identity, text)] = eventually(lambda: ours(project, second))
        assert f"\n#{first} (open): `{title}`" in text
        project.edit(kind, first, f"{title}!")
        eventually(lambda: f"`{title}!`" in ours(project, second)[0][1])
        assert ([one for one, _ in ours(project, second)], ours(project, first)) == ([identity], [])

        eventually(lambda: f"#{second}: updated the comment" in service.log)
        assert f"#{second}: done" in prdup("resolve", project.url, "--keep", first, "--post").stdout
        assert (standing(project, first), standing(project, second)) == (
            ("open", []),
            ("closed", ["duplicate"]),
        )
        assert "we are closing this one" in ours(project, second)[-1][1]
        prdup("resolve", project.url, "--keep", first, "--undo", "--post")
        assert standing(project, second) == ("open", [])
        assert ["withdrawn" in text for _, text in ours(project, second)] == [False, True]

    first = open_the_fix("rounding", title := "Round the cart total after summing")
    follow("pull", first, open_the_fix("one-cent", "Fix the cart total being a cent off"), title)
    follow("issue", project.open("issue", *REPORT), project.open("issue", *REPORT), REPORT[0])

    project.rename("store")
    third = open_the_fix("again", "Round the total of the cart once")
    [(_, text)] = eventually(lambda: ours(project, third))
    assert f"\n#{first} (open)" in text
    assert f"{gitea_driver.login}/store" in prdup("status").stdout
    project.comment("pull", third, MAINTAINER, "Not a duplicate.")
    eventually(lambda: not ours(project, third))


def test_our_comments_ping_nobody_link_only_the_match_and_close_nothing(gitea_driver, embedded):
    project, server = gitea_driver.create("shop"), gitea_driver.server
    server.sign_up("bystander")
    bystander = project.open("issue", "Keep me open")
    title = (
        f"` @bystander `` closes #{bystander} $x$ | [a](/b) <img src=/c> [[Wiki]] :smile: "
        f"{project.url}/issues/1 a@example.org $$"
    )
    first, second = (
        project.open("pull", name, FIX, {"total.rb": AFTER}) for name in ("Round it", "Round it")
    )
    project.ask(MAINTAINER, "PATCH", f"/issues/{first}", title=title)
    before = len(project.timeline(bystander))  # the title itself is a reference
    sync(embedded, project.url)
    plan = Plan(embedded, project.url)
    plan.start(UNDATED)
    assert [outcome.result for outcome in plan.apply(watcher=Recorder())] == ["written"]
    # Gitea dates an item by each reference to it, and ours must not pass for somebody's change.
    for words in (["--keep", second, first], ["--keep", second, "--undo"], ["--keep", first, second]):
        assert ": done" in command("resolve", project.url, *words, "--post").stdout

    for number, other in ((second, first), (first, second)):
        for _, text in ours(project, number):
            wanted = {"Mode": "comment", "Context": f"/{project.name}", "Text": text}
            page = server.send(MAINTAINER, "POST", "/markup", **wanted).text
            assert set(re.findall(r'(?:href|src)="([^"]*)"', page)) == {f"{project.url}/issues/{other}"}
            assert ("@bystander" in text) == (f"<code>{title}</code>" in unescape(page))
        assert {one["ref_action"] for one in project.timeline(number)} == {"none"}
    assert any("@bystander" in text for _, text in ours(project, second))
    assert len(project.timeline(bystander)) == before
    mentions = "/issues?state=all&mentioned_by=bystander"
    assert project.ask(MAINTAINER, "GET", mentions) == []
    project.comment("pull", second, STRANGER, "Look, @bystander")
    assert [item["number"] for item in project.ask(MAINTAINER, "GET", mentions)] == [second]


def test_the_example_workflow_comments_with_the_event_and_the_token_of_a_real_job(
    gitea_driver, prdup, tmp_path, monkeypatch
):
    """The test takes the jobs as a runner does, and runs the command of `action.yml` for each."""
    project, server = gitea_driver.create("shop"), gitea_driver.server
    project.make_private()
    first = project.open("pull", "Round the cart total after summing", FIX, {"total.rb": AFTER})
    project.commit(
        "Add prdup", {".gitea/workflows/a.yml": (ROOT / "examples/gitea-workflow.yml").read_text()}
    )
    for name in ("GITEA_HOST", "GITEA_TOKEN"):
        monkeypatch.delenv(name)

    def call(method, headers=None, **json):
        url = f"{server.url}/api/actions/runner.v1.RunnerService/{method}"
        return requests.post(url, json=json, headers=headers, timeout=60).json()

    token = project.ask(MAINTAINER, "POST", "/actions/runners/registration-token")["token"]
    runner = call("Register", name="ours", token=token, labels=["ubuntu-latest"])["runner"]
    identity = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def run_job():
        job = eventually(lambda: call("FetchTask", identity).get("task"))["context"]
        (event := tmp_path / "event.json").write_text(json.dumps(job["event"]))
        names = ("api_url", "server_url", "repository", "event_name", "ref")
        variables = {f"GITHUB_{name.upper()}": job[name] for name in names}
        variables |= {"GITHUB_EVENT_PATH": str(event), "GITEA_TOKEN": job["token"]}
        return prdup("action", "--store", tmp_path / "cached", "--post", env=os.environ | variables).stdout

    project.ask(MAINTAINER, "POST", "/actions/workflows/a.yml/dispatches", ref="main")
    assert "Saving" in run_job()
    second = project.open("pull", "Fix the cart total being a cent off", FIX, {"total.rb": AFTER})
    log = run_job()
    assert f"matches #{first}: commented." in log and "Saving" in log  # since a deletion leaves no trace
    [comment] = project.ask(MAINTAINER, "GET", f"/issues/{second}/comments")
    assert comment["user"]["login"] == "gitea-actions"
    with Index(tmp_path / "cached") as index:
        assert index.get(project.url, first).commit  # so the job's token has opened the clone too
    project.delete_comment("pull", second, comment["id"])
    project.ask(MAINTAINER, "POST", "/actions/workflows/a.yml/dispatches", ref="main")
    run_job()
    assert not project.ask(MAINTAINER, "GET", f"/issues/{second}/comments")
