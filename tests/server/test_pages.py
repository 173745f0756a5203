"""The triage page, in a real browser."""

import re
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from indexer import PullRequest
from indexer.access import Tokens
from indexer.server.highlight import MAX_LINES_SHOWN, side_by_side
from indexer.server.review import review
from tests.support.service_harness import REPO, stock

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=20_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=OFFLINE) as running,
    ):
        yield running


@pytest.fixture
def page(browser):
    """It must load nothing from elsewhere, and break no rule of its content policy."""
    trouble = []
    with browser.new_context(viewport={"width": 1400, "height": 850}) as context:
        page = context.new_page()
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("console", lambda note: "Content Security Policy" in note.text and trouble.append(note.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or trouble.append(sent.url))
        yield page
    assert trouble == []


def enter(page, service, token, path=f"/repos/{REPO}"):
    page.goto(service.url + path)
    page.get_by_label("Token").fill(token)
    press(page, "Enter")


def press(page, key):
    """A key that leads to another page."""
    with page.expect_navigation():
        page.keyboard.press(key)


def test_a_maintainer_works_through_the_pairs_by_keyboard(index, store_location, serve, page):
    enter(page, serve(store_location), stock(index))
    heading, summary = page.locator("h1"), page.locator(".summary")
    expect(heading).to_have_text("#812 and #790")
    page.wait_for_load_state()
    expect(summary).to_contain_text("4 pairs to review among 14 open")
    expect(page.locator(".fresh")).to_have_text(re.compile(r"Indexed (just now|\d minutes? ago) · 40 pull"))
    press(page, "j")
    expect(heading).to_have_text("#807 and #773")
    press(page, "k")
    press(page, "d")
    expect(heading).to_have_text("#807 and #773")
    press(page, "n")
    expect(page.locator(".notice")).to_contain_text("#807 and #773 are marked not duplicates")
    expect(page.locator("a.pair", has_text="#807")).to_have_count(0)
    assert (index.history(REPO).marks[812], index.history(REPO).marks[807]) == (
        {790: "duplicate"},
        {773: "distinct"},
    )
    press(page, "u")
    expect(heading).to_have_text("#807 and #773")
    assert 807 not in index.history(REPO).marks


def test_the_buttons_empty_the_list(embedded, serve, page):
    enter(page, serve(), stock(embedded))
    for name in ("Duplicate", "Not a duplicate") * 2:
        with page.expect_navigation():
            page.get_by_role("button", name=name, exact=True).click()
    expect(page.locator(".summary")).to_contain_text("0 pairs to review")
    assert embedded.status(REPO)[0].marks == 4


def test_a_pair_is_side_by_side_with_what_they_share_highlighted(embedded, serve, page):
    enter(page, serve(), stock(embedded), f"/repos/{REPO}/pairs/812/790")
    left, right = page.locator("article").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert left.locator("h2 mark").all_inner_texts()[:1] == ["Cart::Total"]
    assert right.locator("h3 mark").all_inner_texts() == ["lib/cart/total.rb"]
    assert right.locator("h3").count() == 2
    lines = [side.locator(".diff mark").all_inner_texts() for side in (left, right)]
    assert lines[0] == lines[1] != []
    assert "Checklist" in left.inner_text() and "Checklist" not in left.locator("mark").all_inner_texts()

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert colours == {"rgb(246, 247, 249)", "rgb(16, 18, 23)"}
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_reader_searches_for_work_that_is_not_submitted(embedded, serve, page):
    stock(embedded)
    enter(page, serve(), Tokens(embedded).create("reader", [REPO]))
    expect(page.get_by_text("Your token can only read")).to_be_visible()
    page.wait_for_load_state()
    page.keyboard.type("/download orders as csv")
    press(page, "Enter")
    expect(page.locator(".result").first).to_have_text(re.compile("#807|#773"))
    page.get_by_label("Title").fill("")
    page.get_by_text("Description and diff").click()
    page.get_by_label("Output of git diff").fill(embedded.get(REPO, 796).diff)
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".result").first).to_have_text(re.compile("#796|#758"))
    page.get_by_role("searchbox").fill("#727")
    press(page, "Enter")
    page.get_by_role("link", name="Compare", exact=True).first.click()
    expect(page.locator("h1")).to_have_text("#727 and #725")


def test_what_strangers_wrote_stays_text(embedded, serve, page):
    token, text = (
        stock(embedded),
        '"></textarea><script>alert(1)</script><img src=x> @everyone {{7*7}} [bold]',
    )
    hostile = dict.fromkeys(("title", "body", "author", "base"), f"{text}\x1b[2J\u202e")
    hostile |= {"url": "javascript:alert(1)", "diff": f"--- a/{text}\n+++ b/{text}\n@@ -1 +1 @@\n+{text}\n"}
    embedded.add(REPO, [PullRequest(number=number, **hostile) for number in (900, 901)])
    enter(page, serve(), token, f"/repos/{REPO}/pairs/901/900")
    for _ in ("pair", "search"):
        assert page.locator("main").inner_text().count(text) >= 2
        assert page.locator("body script, main img, [href^=javascript]").count() == 0
        assert not {"\x1b", "\u202e"} & set(page.content())
        page.get_by_role("searchbox").fill(text)
        press(page, "Enter")


def test_the_api_is_documented_without_another_host(serve, page):
    reply = page.goto(f"{serve().url}/docs")
    assert reply.headers["content-security-policy"].startswith("default-src 'none'")
    expect(page.get_by_text("/api/repos/{owner}/{name}/pulls/{number}/duplicates")).to_be_visible()
    page.get_by_text("/api/repos/{owner}/{name}/pulls/{number}/duplicates").click()
    expect(page.get_by_text("How many matches to list.")).to_be_visible()
    expect(page.locator(".responses-table").first).to_contain_text('"matches"')


def test_a_large_group_asks_one_question_for_each_later_member(embedded):
    stock(embedded)
    original = embedded.get(REPO, 812)
    embedded.add(REPO, [replace(original, number=n, author=f"user-{n}") for n in range(900, 904)])
    group = review(embedded.scan(REPO), {}).groups[0]
    assert [pair.numbers[0] for pair in group] == [903, 902, 901, 900, 812]


def test_highlights_follow_the_analyzer_and_a_long_diff_is_cut(embedded):
    stock(embedded)
    diff = "--- a/x\n+++ b/x\n@@ -0,0 +1,9000 @@\n" + "+a line\n" * 9000
    a = PullRequest(number=1, title="Stop the leaking of İD 修复内存泄漏", diff=diff)
    b = PullRequest(number=2, title="The pool leaks 内存泄漏问题")
    left, right = side_by_side(embedded, REPO, a, b)
    assert "".join(piece.text for piece in left.title) == a.title
    assert [piece.text for piece in left.title if piece.shared] == ["leaking", "内存泄漏"]
    assert (len(left.files[0].lines), left.cut, right.cut) == (MAX_LINES_SHOWN, True, False)
