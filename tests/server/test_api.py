"""The API, and the commands that go through it."""

import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest

from indexer import Index, PullRequest
from indexer.client import RemoteIndex
from indexer.errors import InputError
from tests.conftest import SHOP
from tests.support.service_harness import REPO, eventually, stock

API = f"/api/repos/{REPO}"


def plain(value):
    return json.loads(msgspec.json.encode(value))


def test_queries_give_what_the_python_api_gives(index, store_location, serve):
    token, service = stock(index), serve(store_location)
    found = service.get(f"{API}/pulls/812/duplicates?k=3&earlier=true", token).json()
    assert found == plain(index.answer(REPO, 812, k=3, earlier=True))
    assert found["matches"] == plain(index.find(REPO, 812, k=3, earlier=True))
    assert found["matches"][0]["number"] == 790
    for draft in ({"title": "coupon codes in lower case"}, {"diff": index.get(REPO, 802).diff}):
        matches = service.request("POST", f"{API}/duplicates", token, json=draft).json()["matches"]
        assert matches == plain(index.find(REPO, PullRequest(**{"title": ""} | draft)))
        assert matches[0]["number"] in (764, 802)
    assert service.get(f"{API}/scan", token).json() == plain(index.scan(REPO))
    assert service.get("/api/repos/ACME/Shop", token).json()["pulls"] == 40


def test_a_query_may_be_a_record_but_is_documented_by_its_own_fields(embedded, serve):
    token, service = stock(embedded), serve()
    draft = service.get("/openapi.json").json()["components"]["schemas"]["Draft"]
    assert list(draft["properties"]) == ["title", "body", "files", "diff", "kind"]
    assert service.request("POST", f"{API}/duplicates", token, json=plain(embedded.get(REPO, 812))).ok


def test_an_address_or_cookies_over_the_limit_are_refused(embedded, serve):
    token, service = stock(embedded), serve()
    assert service.get(f"{API}/comparison?live=false{'&number=812' * 500}", token).ok
    for reply in (
        service.get(f"/signin?code={'x' * 40_000}"),
        service.get(f"{API}/scan?{'a&' * 2000}", token),
        service.request("GET", "/", cookies={"a": "x" * 40_000}),
    ):
        assert reply.status_code == 431 and "32,000 bytes" in reply.text


@pytest.mark.slow
def test_commands_print_the_same_through_a_server(index, store_location, serve, prdup, monkeypatch, tmp_path):
    monkeypatch.setenv("PRDUP_TOKEN", stock(index))
    url = serve(store_location).url
    (tmp_path / "bad.jsonl").write_text('{"number": 900, "title": "Fine"}\n{"number": 901}\n')
    for code, *command in [
        (0, "find", REPO, 812, 802),
        (0, "find", REPO, 812, "--json", "--earlier", "-k", 2, "--method", "tfidf"),
        (0, "find", REPO, "--title", "Coupons in lower case", "--body", "Ünïcode"),
        (3, "find", REPO, 812, "--check"),
        (1, "find", REPO, 99999),
        (1, "find", "acme/nothing", 1),
        (0, "scan", REPO),
        (0, "mark", REPO, 812, 790, "--distinct"),
        (0, "scan", REPO, "--json"),
        (0, "status"),
        (0, "mark", REPO, 812, 790, "--clear"),
        (1, "mark", REPO, 812, 812, "--duplicate"),
        (0, "index", REPO, "--file", SHOP),
        (1, "index", REPO, "--file", tmp_path / "bad.jsonl"),
    ]:
        remote = prdup("--server", url, *command, code=code)
        local = prdup(*command, "--store", store_location, code=code)
        assert (remote.stdout, remote.stderr) == (local.stdout, local.stderr)
        assert remote.stdout or remote.stderr
    assert index.status(REPO)[0].pulls == 40


@pytest.mark.slow
def test_the_environment_names_the_server_and_store_overrides_it(
    embedded, serve, prdup, monkeypatch, tmp_path
):
    monkeypatch.setenv("PRDUP_TOKEN", stock(embedded))
    monkeypatch.setenv("PRDUP_SERVER", url := serve().url)
    monkeypatch.setenv("PRDUP_STORE", str(tmp_path / "empty"))
    assert REPO in prdup("status").stdout
    assert "Nothing is indexed" in prdup("status", "--store", tmp_path / "empty").stderr
    assert "not both" in prdup("status", "--store", tmp_path, "--server", url, code=2).stderr
    for command in (["export", REPO], ["index", REPO], ["index", REPO, "--git", "."], ["token", "list"]):
        assert "go through a server" in prdup(*command, code=2).stderr
    monkeypatch.setenv("PRDUP_TOKEN", "prdup_wrong")
    assert "missing, wrong or revoked" in prdup("status", code=1).stderr
    monkeypatch.delenv("PRDUP_TOKEN")
    assert "Set PRDUP_TOKEN" in prdup("status", code=1).stderr


def test_a_branch_is_checked_through_a_server(embedded, serve, prdup, monkeypatch, shop):
    monkeypatch.setenv("PRDUP_TOKEN", stock(embedded))
    shop.git("switch", "--quiet", "--create", "topic")
    shop.commit("Accept coupon codes in any case", {"lib/promotions/coupon.rb": "code.upcase\n"})
    command = ("find", REPO, "--branch", "--json")
    remote = prdup(*command, "--server", serve().url, cwd=shop.path).stdout
    assert remote == prdup(*command, cwd=shop.path).stdout
    assert json.loads(remote)["matches"][0]["number"] in (764, 802)


def test_the_client_explains_a_wrong_server_and_follows_no_redirect(prdup, monkeypatch):
    seen = []

    class Elsewhere(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            self.send_response_only(307 if self.path.startswith("/moved") else 200)
            self.send_header("Location", "/taken")
            self.end_headers()

    monkeypatch.setenv("PRDUP_TOKEN", "prdup_secret")
    with HTTPServer(("127.0.0.1", 0), Elsewhere) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        moved, other = (prdup("status", "--server", at, code=1).stderr for at in (f"{url}/moved", url))
        server.shutdown()
    assert "does not follow redirects" in moved and "not as `prdup serve` does" in other
    assert seen == ["/moved/api/repos", "/api/repos"]
    assert "refused" in prdup("status", "--server", url, code=1).stderr
    wrong = prdup("status", "--server", url.replace("//", "//me:hunter2@"), code=1).stderr
    assert "must be an address" in wrong and "hunter2" not in wrong


@pytest.mark.parametrize(
    "address", ["localhost", "ftp://h", "http://", "http://h:0", "http://h:x", "http://h?q"]
)
def test_the_client_refuses_a_malformed_address(address):
    with pytest.raises(InputError, match="must be an address"):
        RemoteIndex(address, "prdup_any")


def test_an_upload_takes_any_file_and_is_all_or_nothing(embedded, serve):
    token, service = stock(embedded), serve()
    table = gzip.compress(b"number,title\n900,Add a basket\n901,Empty the basket\n")
    assert service.request("POST", f"{API}/pulls", token, data=table).json()["added"] == 2
    bad = service.request("POST", f"{API}/pulls", token, data=b'{"number": 902, "title": "x"}\n{"number": 0}')
    assert bad.status_code == 422 and bad.json()["detail"].startswith("upload, line 2:")
    assert embedded.status(REPO)[0].pulls == 42


def test_bad_input_gets_one_message(embedded, serve):
    token, service = stock(embedded), serve()
    for method, path, body, words in [
        ("GET", "/pulls/0/duplicates", None, "number: "),
        ("GET", "/pulls/812/duplicates?k=many", None, "k: Expected `int`"),
        ("GET", "/pulls/812/duplicates?in=../x", None, "not a repository name"),
        ("POST", "/duplicates", b'{"title": 1}', "title: Expected `str`"),
        ("POST", "/duplicates", b'{"title": "\\ud800"}', "not the JSON"),
        ("POST", "/duplicates", b'{"title": "\xff"}', "not the JSON"),
        ("POST", "/duplicates", b'{"x":' + b"[" * 500_000, "not the JSON"),
        ("PUT", "/marks/812/790", b'{"mark": "maybe"}', "maybe"),
        ("PUT", "/marks/812/790", b"", "must be a JSON object"),
    ]:
        reply = service.request(method, API + path, token, data=body)
        assert reply.status_code == 422 and words in reply.json()["detail"]
    assert service.get(API, token, headers={"Host": "a b"}).json() == {"detail": "Invalid host header"}


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_gets_413_before_it_has_all_been_sent(embedded, serve, chunked):
    token, service = stock(embedded), serve()
    [session] = service.sign_in(token).values()
    limits = {
        f"POST {API}/duplicates": 10**7,
        f"PUT {API}/marks/812/790": 10**4,
        "POST /webhooks/github": 25 * 2**20,
        "POST /signin": 10**4,
        f"POST /repos/{REPO}/search": 10**7,
    } | ({} if chunked else {f"POST {API}/pulls": 10**9})
    for target, limit in limits.items():
        length = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {limit + 1}"
        keys = f"Authorization: Bearer {token}\r\nCookie: prdup_session={session}"
        with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
            connection.sendall(f"{target} HTTP/1.1\r\nHost: x\r\n{keys}\r\n{length}\r\n\r\n".encode())
            if chunked:  # with no last chunk
                connection.sendall(b"%x\r\n%s\r\n" % (limit + 1, b"x" * (limit + 1)))
            assert connection.recv(12) == b"HTTP/1.1 413", target


def test_head_is_answered_as_get_is(serve):
    service = serve()
    for path, status in {"/healthz": 200, "/static/prdup.css": 200, API: 401}.items():
        reply = service.request("HEAD", path)
        assert (reply.status_code, reply.content) == (status, b"")


def test_a_request_that_is_cut_short_is_logged_as_400(embedded, serve):
    token, service = stock(embedded), serve()
    head = f"POST {API}/pulls HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: 99"
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        connection.sendall(f"{head}\r\n\r\n{{".encode())
    eventually(lambda: f"POST {API}/pulls 400" in service.log)


def test_a_failing_store_is_503_and_its_address_stays_in_the_log(embedded, serve, tmp_path):
    stock(embedded)
    embedded.close()
    service = serve(None, "--sync-every", 0)
    for file in (tmp_path / "store").glob("prdup.sqlite3*"):
        with file.open("r+b") as opened:
            opened.write(b"damaged" * 10_000)
    for reply in (service.get("/healthz"), service.get(API, "prdup_any")):
        assert reply.status_code == 503 and str(tmp_path) not in reply.text
    assert str(tmp_path) in service.log


@pytest.mark.slow
def test_schemathesis_finds_no_500(embedded, serve, tmp_path):
    token, service = stock(embedded), serve()
    operations = sum(map(len, service.get("/openapi.json").json()["paths"].values()))
    # The second run keeps to a real repository and a title: a made-up name is 404, and an empty query 422.
    real = '[parameters]\nowner = "acme"\nname = "shop"\nnumber = 812\na = 812\n"body.title" = "Cart total"\n'
    for pinned in ("", real):
        (tmp_path / "schemathesis.toml").write_text(pinned)
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        options = ["-H", f"Authorization: Bearer {token}", "--checks", checks, "-n", "40", "--seed", "1"]
        options += ["--phases", "examples,coverage,fuzzing"]
        done = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr
        assert f"Tested: {operations}\n" in done.stdout
    assert service.log.count(f"POST {API}/duplicates 200") > 20
    assert " 500 " not in service.log.replace(" 500 ms", "")


def test_a_port_in_use_is_one_message_and_ctrl_c_ends_quietly(serve, prdup):
    service = serve()
    assert "Cannot listen on 127.0.0.1" in prdup("serve", "--port", service.port, code=1).stderr
    service.process.send_signal(signal.SIGINT)
    assert service.process.wait(60) == 0


def test_odd_addresses_of_pages_are_no_500(embedded, serve):
    service = serve()
    cookies, home = service.sign_in(stock(embedded)), f"/repos/{REPO}"
    for path, status in {
        "/static/%00": 404,
        "/static/..%2Fapp.py": 404,
        f"/static/{'x' * 5000}": 404,
        "/repos/%ff/%0a": 422,
        f"{home}?since=x": 422,
        f"{home}?marked=1-2": 200,
        f"{home}/pairs/812/812": 422,
        f"{home}/pairs/812/1": 404,
        f"{home}/search?q=0": 200,
        f"{home}/search?q=9999999999": 200,  # as words, since no pull request has such a number
        f"{home}/search?q=999999999": 404,
        f"{home}/search?q=https://gitlab.com/{REPO}/-/merge_requests/812": 404,
        f"{home}/search?q=%00%ed%a0%80": 200,
        f"{home}/search?q={'x' * 10_001}": 422,
    }.items():
        assert service.get(path, cookies=cookies).status_code == status, path[:80]


def test_a_local_find_does_not_load_the_service():
    with Index() as index:
        stock(index)
    command = [sys.executable, "-X", "importtime", "-m", "indexer", "find", REPO, "812"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"litestar", "requests", "indexer.server", "indexer.client"} & set(imports.split())
