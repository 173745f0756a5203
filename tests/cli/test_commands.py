"""The commands, run as a user runs them."""

import gzip
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

from indexer import PullRequest
from indexer.cli.commands import prdup as group
from indexer.sources.files import read_pulls
from tests.conftest import SHOP

REPO = "acme/shop"
PAIRS = SHOP.with_name("shop.pairs.csv")
HOSTILE = "@everyone <script> =cmd() [bold]x[/bold] `code` \x1b]0;owned\x07\x9b2J\u202e\nrounding"


@pytest.fixture
def shop(embedded):
    embedded.add(REPO, read_pulls(SHOP))
    return embedded


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "110"}
    command = [sys.executable, "-m", "indexer", *map(str, arguments)]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):
            while True:
                shown += screen.read(65536)
    return shown.decode()


def test_the_main_job_on_each_store(prdup, store_location):
    store = ("--store", store_location)
    assert "40 added" in prdup("index", "Acme/Shop", "--file", SHOP, *store).stderr
    [answer] = lines(prdup(*store, "find", REPO, 812, "--json"))
    best = answer["matches"][0]
    assert (answer["repo"], answer["number"], best["number"], best["verdict"]) == (REPO, 812, 790, "likely")
    assert (best["url"], best["state"]) == ("https://github.com/acme/shop/pull/790", "open")
    assert best["reasons"][:2] == ["both close #781", "same lines of lib/cart/total.rb"]
    assert re.search(r"full +100.0%", prdup("eval", REPO, PAIRS, *store).stdout)
    assert re.search(r"acme/shop +40 ", prdup("status", *store).stdout)
    assert "removed 1 pull request" in prdup("remove", REPO, 790, *store).stderr
    assert "#790" not in prdup("find", REPO, 812, *store).stdout
    assert "removed 39 pull requests" in prdup("remove", REPO, "--yes", *store).stderr


def test_tfidf_is_the_sum_of_two_fields_with_no_verdict(prdup, shop):
    answers = lines(prdup("find", REPO, 812, "#807", "--method", "tfidf", "-k", 3, "--json"))
    assert [(answer["number"], len(answer["matches"])) for answer in answers] == [(812, 3), (807, 3)]
    for match in answers[0]["matches"]:
        assert match["score"] == pytest.approx(match["fields"]["title"] + match["fields"]["description"])
        assert match["verdict"] is None


@pytest.mark.parametrize("target", ["https://github.com/Acme/shop/pull/812/files#diff-1", "acme/shop#812"])
def test_an_address_names_a_pull_request(prdup, shop, target):
    assert prdup("find", target).stdout == prdup("find", REPO, 812).stdout


def test_free_text_from_options_or_stdin(prdup, shop):
    body = "Cart::Total loses a cent when it rounds each line."
    given = prdup("find", REPO, "--title", "Cart rounding", "--body", body, "--json")
    assert (
        given.stdout
        == prdup("find", REPO, "--title", "Cart rounding", "--body-file", "-", "--json", input=body).stdout
    )
    assert lines(given)[0]["number"] is None
    assert {match["number"] for match in lines(given)[0]["matches"][:2]} == {790, 812}


def test_check_exits_3_only_for_a_likely_duplicate(prdup, shop):
    prdup("find", REPO, 812, "--check", code=3)
    prdup("find", REPO, 790, "--check", "--earlier")
    prdup("find", REPO, 701, "--check")


def test_export_feeds_index_with_nothing_lost(prdup, shop, tmp_path):
    prdup("mark", REPO, 812, 790, "--distinct")
    exported = prdup("export", REPO).stdout
    (tmp_path / "shop.gz").write_bytes(gzip.compress(exported.encode()))
    prdup("index", "acme/piped", "--file", "-", input=exported)
    prdup("index", "acme/zipped", "--file", tmp_path / "shop.gz")
    assert list(shop.export("acme/piped")) == list(shop.export("acme/zipped")) == list(shop.export(REPO))
    assert shop.status("acme/piped")[0].marks == 1


def test_an_export_to_a_full_disk_fails_with_one_message(shop):
    with Path("/dev/full").open("wb") as full:
        command = [sys.executable, "-m", "indexer", "export", REPO]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: [Errno 28] No space left on device\n")


def test_a_bad_record_is_named_and_nothing_is_stored(prdup, shop, tmp_path):
    bad = tmp_path / "bad.jsonl"
    bad.write_text('{"number": 1, "title": "Fine"}\n{"number": "two", "title": "Not fine"}\n')
    message = prdup("index", REPO, "--file", bad, code=1).stderr
    assert re.search(r"bad.jsonl.*line 2.*number", message)
    assert shop.status(REPO)[0].pulls == 40


def test_scan_in_each_format(prdup, shop):
    [found] = lines(prdup("scan", REPO, "--json"))
    groups = [[pull["number"] for pull in group["pulls"]] for group in found["groups"]]
    assert groups == [[764, 802], [773, 807], [790, 812]]
    assert [(link["pull"]["number"], link["match"]["number"]) for link in found["covered"]] == [(796, 758)]
    assert re.search("like #790\n +both close #781", prdup("scan", REPO).stdout)
    assert (
        "- [#790](https://github.com/acme/shop/pull/790) `Fix rounding"
        in prdup("scan", REPO, "--markdown").stdout
    )


@pytest.mark.slow
def test_eval_with_no_file_scores_the_marks(prdup, shop):
    assert "prdup mark" in prdup("eval", REPO, code=1).stderr
    prdup("mark", REPO, 790, 812, "--duplicate")
    prdup("mark", REPO, 701, 704, "--duplicate")
    [result] = lines(prdup("eval", REPO, "--method", "title", "--json"))
    assert (result["pairs"], result["at"]["20"]) == (2, 0.5)


def test_a_pair_that_is_not_indexed_is_a_miss(prdup, shop):
    done = prdup("eval", REPO, "-", "--method", "full", "--json", input="812,790\n9000,790\n")
    assert (lines(done)[0]["at"]["1"], lines(done)[0]["mrr"]) == (0.5, 0.5)
    assert "1 pair" in done.stderr


def test_analyze_prints_one_term_a_line(prdup):
    assert prdup("analyze", "Fixes the Cart::Total, #7").stdout == "fix\ncart::total\n#7\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["find", "acme/none", 1], 1, "Run `prdup index acme/none`"),
        (["find", REPO, 812, 9999], 1, "acme/shop#9999 is not indexed. The files or the clone"),
        (["export", "acme/none"], 1, "is not indexed"),
        (["remove", REPO, 812, 9999], 1, "#9999 is not indexed"),
        (["mark", REPO, 812, 812, "--duplicate"], 1, "two different"),
        (["index", REPO, "--file", "absent.jsonl"], 1, "absent.jsonl"),
        (["find", REPO, "--title", os.fsdecode(b"\xff")], 1, "not valid"),
        (["index", "acme/new", "--file", "-"], 1, "holds no pull requests"),
        (["find", "shop", 1], 2, "OWNER/NAME"),
        (["find", REPO], 2, "--title"),
        (["find", REPO, "12", "twelve"], 2, "not the number of a pull request"),
        (["find", REPO, "9" * 30], 2, "not the number of a pull request"),
        (["find", REPO, 812, "--title", "both"], 2, "either"),
        (["find", REPO, 812, "-k", 0], 2, "-k"),
        (["find", REPO, 812, "--check", "--method", "tfidf"], 2, "--method full"),
        (["mark", REPO, 812, 790], 2, "--duplicate"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(prdup, shop, arguments, code, message):
    done = prdup(*arguments, code=code)
    assert message in done.stderr
    assert done.stdout == ""
    assert shop.status(REPO)[0].pulls == 40


@pytest.mark.slow
def test_a_terminal_gets_links_and_progress_and_a_pipe_gets_plain_text(prdup, shop):
    assert "Indexing" in on_a_terminal("index", REPO, "--file", SHOP)
    shown = on_a_terminal("find", REPO, 812, "--method", "tfidf")
    assert re.search(r"\x1b\]8;[^;]*;https://github.com/acme/shop/pull/790", shown)
    assert re.search(r"title 0\.\d\d, description 0\.\d\d", shown)
    assert prdup("find", REPO, 812).stdout.isascii()
    assert "\x1b" not in prdup("find", REPO, 812).stdout


@pytest.mark.slow
def test_a_hostile_title_stays_text(prdup, shop):
    url = "https://example.com/\x1b]0;owned\x07"
    shop.add(
        REPO, [PullRequest(number=n, title=HOSTILE, body=HOSTILE, url=url, state="open") for n in (900, 901)]
    )
    shop.mark(REPO, 900, 901, "duplicate")
    commands = [
        ["find", REPO, 901],
        ["scan", REPO, "--all"],
        ["scan", REPO, "--all", "--markdown"],
        ["show", REPO, 900, 901],
        ["find", REPO, 901, "--json"],
    ]
    for command in [*commands, ["export", REPO]]:
        for shown in (prdup(*command).stdout, on_a_terminal(*command)):
            assert "[bold]x[/bold]" in shown
            assert not re.search("\x1b]0|\x07|\x9b", shown)
    assert "`` @everyone <script> =cmd()" in prdup("scan", REPO, "--all", "--markdown").stdout
    assert lines(prdup("find", REPO, 901, "--json"))[0]["matches"][0]["title"] == HOSTILE


@pytest.mark.parametrize("name", group.list_commands(None))
def test_each_command_has_an_example_in_its_help(prdup, name):
    assert re.search(rf"^ +(\S+ )?prdup {name}\b", prdup(name, "--help").stdout, re.MULTILINE)


def test_no_summary_is_cut_short_in_the_list_of_commands(prdup):
    assert not re.search(r"\.\.\.$", prdup("--help").stdout.partition("Commands:")[2], re.MULTILINE)


def test_shell_completion_offers_commands_and_repositories(prdup, shop):
    def complete(typed):
        words = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" ")), "_PRDUP_COMPLETE": "bash_complete"}
        return prdup(env=os.environ | words).stdout.split()

    assert complete("prdup fi") == ["plain,find"]
    assert complete("prdup find ac") == complete("prdup scan ac") == ["plain,acme/shop"]
    assert complete("prdup find --method tf") == ["plain,tfidf"]
