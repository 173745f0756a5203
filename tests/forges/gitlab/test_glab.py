"""GitLab's own client must be content with the stand-in, and must see what prdup writes there."""

import json
import os
import subprocess
from contextlib import closing

import pytest

from indexer.forges import connect
from tests.support.gitlab_standin import BOT, TOKEN
from tests.support.quick_sync import Recorder, run
from tests.support.search_server import conda_prefix

pytestmark = pytest.mark.slow

GLAB, PATH = "1.91.0", "acme/web/shop"
SETTINGS = "check_update: false\ntelemetry: false\nhost: {0}\nhosts:\n  {0}:\n    api_protocol: http\n"


@pytest.fixture
def shop(gitlab):
    shop = gitlab.project(PATH)
    shop.put("pull", 5, "Round the total", {"cart.rb": "round\n"}, description="Closes #5", labels=["bug"])
    shop.put("issue", 5, "A cent off", description="The total is wrong.")
    return shop


@pytest.fixture
def glab(gitlab, shop, tmp_path):
    """Runs it with no settings of the user's, no update check and no telemetry."""
    program, folder = conda_prefix("glab", GLAB) / "bin/glab", tmp_path / "glab"
    folder.mkdir()
    (folder / "config.yml").write_text(SETTINGS.format(gitlab.site.partition("//")[2]))
    (folder / "config.yml").chmod(0o600)
    variables = {"GLAB_CONFIG_DIR": str(folder), "HOME": str(folder), "PATH": os.environ["PATH"]}
    variables |= {"GLAB_CHECK_UPDATE": "false", "GLAB_SEND_TELEMETRY": "false", "NO_COLOR": "1"}
    variables |= {"GITLAB_HOST": gitlab.site, "GITLAB_TOKEN": TOKEN}

    def call(*words, repo=PATH):
        command = [program, *map(str, words), *(("--repo", f"{gitlab.site}/{repo}") if repo else ())]
        options = {"env": variables, "cwd": folder, "stdin": subprocess.DEVNULL, "timeout": 60}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, (done.stderr, gitlab.requests[-1:])
        return done.stdout

    return call


@pytest.mark.parametrize(
    ("noun", "other", "name", "title"),
    [("mr", "issue", "!5", "Round the total"), ("issue", "pull", "#5", "A cent off")],
)
def test_glab_lists_views_notes_labels_closes_and_reopens(glab, shop, noun, other, name, title):
    assert any(name in line and title in line for line in glab(noun, "list").splitlines())
    glab(noun, "note", 5, "--message", "Seen twice")
    glab(noun, "update", 5, "--label", "duplicate")
    glab(noun, "close", 5)
    shown = glab(noun, "view", 5, "--comments")
    for said in (f"title:\t{title}", "state:\tclosed", "author:\tana", "duplicate", "Seen twice", BOT):
        assert said in shown
    assert title not in glab(noun, "list")
    assert title in glab(noun, "list", "--closed")
    glab(noun, "reopen", 5)
    glab(noun, "update", 5, "--unlabel", "duplicate")
    shown = glab(noun, "view", 5)
    assert "state:\topen" in shown
    assert "duplicate" not in shown
    assert shop.items[other][5]["notes"] == []


def test_glab_shows_a_diff_after_its_ref_has_gone(glab, shop):
    shop.set_state("pull", 5, "closed", "mona")
    shop.expire_refs()
    assert "+++ cart.rb\n@@ -0,0 +1 @@\n+round\n" in glab("mr", "diff", 5)


def test_glab_lists_labels_and_a_groups_projects(gitlab, glab):
    gitlab.project("acme/tools")
    assert "bug" in glab("label", "list")

    def projects(*options):
        listed = glab("repo", "list", "--group", "acme", "--output", "json", *options, repo=None)
        return [one["path_with_namespace"] for one in json.loads(listed)]

    assert projects() == ["acme/tools"]
    assert projects("--include-subgroups") == [PATH, "acme/tools"]


def test_glab_turns_pages_with_and_without_totals(gitlab, glab, shop):
    for number in range(6, 12):
        shop.put("issue", number, f"Report {number}")
    second = glab("issue", "list", "--per-page", 3, "--page", 2)
    assert [number for number in range(5, 12) if f"#{number}\t" in second] == [6, 7, 8]
    gitlab.most_counted, gitlab.largest_page = 2, 3
    pages = glab("api", "--paginate", f"projects/{shop.id}/issues", repo=None)
    assert [one["iid"] for one in json.loads(pages.replace("][", ","))] == [11, 10, 9, 8, 7, 6, 5]


def test_glab_follows_a_move_and_sees_what_prdup_wrote(glab, shop, embedded):
    repo = embedded.catalog.resolve(run(embedded, shop.url).repo)
    with closing(connect(repo, wait=Recorder().wait)) as forge:
        forge.add_comment(repo, "pull", 5, "The same as !4")
        forge.set_label(repo, "pull", 5, "duplicate", on=True)
        forge.close_as_duplicate(repo, "pull", 5, 4)
    shop.move("acme/store")
    shown = glab("mr", "view", 5, "--comments")
    for said in ("state:\tclosed", "labels:\tbug, duplicate", "The same as !4", "store/-/merge_requests/5"):
        assert said in shown
