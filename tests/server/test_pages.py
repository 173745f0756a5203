"""Signing in, searching and failures, in a real browser."""

import re
import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from indexer import PullRequest
from indexer.access import Tokens
from indexer.forges.conventions import link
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
    """Press a key that leads to another page, once this one has been in view for long enough."""
    page.wait_for_selector("body[data-settled]")
    with page.expect_navigation():
        page.keyboard.press(key)


def click(page, target):
    page.wait_for_selector("body[data-settled]")
    with page.expect_navigation():
        target.click()


def look_for(page, words):
    page.get_by_role("searchbox").fill(words)
    press(page, "Enter")


def test_a_reader_searches_for_work_that_is_not_submitted(index, store_location, serve, page):
    stock(index)
    enter(page, serve(store_location), Tokens(index).create("reader", [REPO]))
    expect(page.get_by_text("Your token can only read")).to_be_visible()
    page.wait_for_load_state()
    page.keyboard.type("/download orders as csv")
    press(page, "Enter")
    expect(page.locator(".result").first).to_have_text(re.compile("#807|#773"))
    assert "reader" not in page.content()
    page.get_by_label("Title").fill("")
    page.get_by_text("Description and diff").click()
    page.get_by_label("Output of git diff").fill(index.get(REPO, 796).diff)
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".result").first).to_have_text(re.compile("#796|#758"))
    first = page.locator(".result").first.inner_text()
    page.goto(page.url.partition("/search")[0] + "/marks")
    page.go_back()
    expect(page.locator(".result").first).to_have_text(first)
    page.get_by_role("searchbox").fill("#727")
    press(page, "Enter")
    page.get_by_role("link", name="Compare", exact=True).first.click()
    expect(page.locator("h1")).to_have_text("#727 and #725")


def test_what_strangers_wrote_stays_text(index, store_location, serve, page):
    token, text = (
        stock(index),
        '"></textarea><script>alert(1)</script><img src=x> @everyone {{7*7}} [bold]',
    )
    hostile = dict.fromkeys(("title", "body", "author", "base"), f"{text}\x1b[2J\u202e")
    hostile |= {"url": "javascript:alert(1)", "diff": f"--- a/{text}\n+++ b/{text}\n@@ -1 +1 @@\n+{text}\n"}
    index.add(REPO, [PullRequest(number=number, **hostile) for number in (900, 901)])
    enter(page, serve(store_location), token, f"/repos/{REPO}/pairs/901/900")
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


def test_the_first_request_in_the_documentation_works(embedded, serve, page):
    token, service = stock(embedded), serve()
    page.goto(f"{service.url}/docs")
    *_, body, url = shlex.split(page.locator("#first-request").inner_text().replace("\\\n", ""))
    reply = service.request("POST", url.removeprefix(service.url), token, data=body)
    assert reply.json()["matches"][0]["number"] in (790, 812)


def test_pasted_references_are_read_and_dead_ends_help(index, store_location, serve, page):
    stock(index)
    index.add("acme/docs", [PullRequest(number=812, title="Mend a link")])
    service = serve(store_location)
    enter(page, service, Tokens(index).create("both", ["acme/*"]), f"/repos/{REPO}/search")
    url = link(index.catalog.resolve(REPO), 812)
    for words in (f"{url}/files", f"{url}#issuecomment-1", f"{url}/", f"{REPO}#812"):
        look_for(page, words)
        expect(page.locator("h1")).to_contain_text("#812: Cart::Total")
    for words, help in {
        "#99999": "#99999 is not indexed",
        "zeta/app#1": "zeta/app is not indexed",
        "x" * 10_001: "Shorten it to 10,000",
    }.items():
        look_for(page, words)
        assert help in (said := page.get_by_role("alert").inner_text()) and "prdup" not in said
        expect(page.get_by_label("Title")).to_have_value(words)
    look_for(page, url.replace(REPO, "acme/docs"))
    expect(page.locator("h1")).to_contain_text("#812: Mend a link")
    assert page.goto(f"{service.url}/repos/{REPO}/search/").ok
    page.goto(f"{service.url}/repos/acme/")
    expect(page.get_by_role("alert")).to_have_text("There is no page at this address.")


def test_typing_on_the_empty_search_page_goes_into_the_field(index, store_location, serve, page):
    enter(page, serve(store_location), stock(index), f"/repos/{REPO}/search")
    expect(page.get_by_label("Title")).to_be_focused()
    page.keyboard.type("json export needs a date")
    expect(page.get_by_label("Title")).to_have_value("json export needs a date")
    assert index.marks(REPO) == []


def test_signing_in_returns_to_the_search_and_an_unsaved_decision_is_named(
    index, store_location, serve, page
):
    enter(page, service := serve(store_location), stock(index), f"/repos/{REPO}/search?q=orders+as+csv")
    expect(page.locator(".result").first).to_have_text(re.compile("#807|#773"))
    page.goto(pair := f"{service.url}/repos/{REPO}/pairs/812/790")
    Tokens(index).revoke("shop")
    press(page, "d")
    expect(page.get_by_role("alert")).to_contain_text("was not saved")
    page.get_by_label("Token").fill(Tokens(index).create("new", [REPO], write=True))
    press(page, "Enter")
    assert (page.url, index.marks(REPO)) == (pair, [])


def test_pages_are_readable_on_a_phone(index, store_location, serve, page):
    stock(index)
    index.add("acme/documentation", [PullRequest(number=1, title="Mend a link")])
    page.set_viewport_size({"width": 390, "height": 800})
    enter(page, service := serve(store_location), Tokens(index).create("both", ["acme/*"], write=True), "/")
    for path in ("/", f"/repos/{REPO}/search?q=812"):
        page.goto(service.url + path)
        box = page.locator(".result").first.bounding_box()
        assert box["width"] > 250 and box["height"] < 70
    page.goto(f"{service.url}/repos/{REPO}/pairs/812/790")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for scheme, colour in {"light": "rgb(246, 247, 249)", "dark": "rgb(16, 18, 23)"}.items():
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)
