"""The queue on the command line, and through a server."""

import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from indexer import Choice, ConflictError, InputError, RemoteIndex
from indexer.access import Tokens
from indexer.cli.commands import prdup
from tests.support.made_pulls import REPO, START, made, members


def run(command, *words, code=0):
    done = CliRunner().invoke(prdup, [command, REPO, *map(str, words)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def test_from_scan_to_decision_and_back(embedded):
    embedded.add(REPO, [made(1, "pool"), made(2, "pool"), made(3, "pool", also=["slug"])])
    assert "Keep #1: came first." in run("scan") and f"prdup show {REPO} 1 2 3" in run("scan")
    shown = run("show", 1, 2, 3)
    assert all(
        text in shown for text in ("identical patch: #2", "only here: the change to lib/slug.rb", "unknown")
    )
    assert "kept #2 over #1, #3" in run("decide", 1, 3, "--keep", 2)
    assert "Keep #" not in run("scan") and "1 decided" in run("scan")
    found = json.loads(run("scan", "--json"))
    assert ([group["decided"] for group in found["groups"]], found["queue"]) == ([True], [])
    assert "kept #2" in run("undo")
    assert "Keep #1" in run("scan", "--since", "2025-01-04") and "Keep" not in run(
        "scan", "--since", "2025-01-05"
    )
    assert "Give one of" in run("decide", 1, 2, code=2)


def test_the_terminal_shows_the_start_of_a_long_queue_and_says_so(embedded):
    embedded.add(REPO, [made(number, "pool") for number in range(1, 21)])
    start, whole = run("scan"), run("scan", "--all")
    assert "And 12 more." in start and "--all" in start and "\n#20 " not in start
    assert "\n#20 " in whole and "--all" not in whole


def test_settings_are_shown_set_and_cleared(embedded):
    embedded.add(REPO, [made(1, "pool")])
    run("settings", "--ignore-path", "docs", "--ignore-path", "*.md", "--label-only", "--ignore-bots")
    assert "docs, *.md" in run("settings")
    changed = json.loads(run("settings", "--ignore-path", "", "--json"))
    assert (changed["ignore_paths"], changed["close"], changed["ignore_bots"]) == ([], False, True)


def test_a_server_gives_what_the_python_api_gives(index, store_location, serve):
    index.add(REPO, [made(1, "pool"), made(2, "pool"), made(3, "slug"), made(4, "slug")])
    secrets, url = (
        [Tokens(index).create(name, [REPO], write=True) for name in ("ana", "bo")],
        serve(store_location).url,
    )
    with RemoteIndex(url, secrets[0]) as ana, RemoteIndex(url, secrets[1]) as bo:
        assert ana.scan(REPO) == index.scan(REPO)
        for filters in ({"since": START + timedelta(days=3)}, {"author": "author-4"}, {"path": "*slug*"}):
            assert members(ana.scan(REPO, verdict="likely", **filters).queue) == [[3, 4]]
        pair = ana.compare(REPO, [1, 2])
        assert pair == index.compare(REPO, [1, 2])
        step = ana.decide(REPO, Choice((1, 2), keep=1, seen=pair.state))
        assert list(step.after) == index.marks(REPO) and step.after[0].by == "ana"
        with pytest.raises(ConflictError, match="ana marked"):
            bo.mark(REPO, 1, 2, None, seen=pair.state)
        assert (ana.undo(REPO), index.marks(REPO)) == (step, [])
        assert bo.settings(REPO, ignore_bots=True) == ana.settings(REPO) == index.settings(REPO)
        with pytest.raises(InputError, match="only what is ignored"):
            bo.settings(REPO, comment="@everyone")
