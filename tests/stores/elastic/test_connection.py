"""Signing in, TLS, and what each failure says."""

import ssl
import subprocess
import time
import traceback
from base64 import b64encode
from collections import Counter
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from indexer import Index
from indexer.errors import InputError, StoreError
from indexer.model import Changes
from indexer.stores.elastic import ElasticStore, transport
from indexer.stores.elastic.connection import read_settings
from tests.support.elastic_checks import REPO, assert_sound, key_of, name_of
from tests.support.elastic_proxy import error, proxy_for, refusing_items, self_signed
from tests.support.reference import random_pulls
from tests.support.search_server import client_for, free_ports

PASSWORD = "s3cret/p@ss,word"
IN_URL = "team:s3cret%2Fp%40ss%2Cword@"
KEY = "aWQ6s3cretkey=="
BASIC = "Basic " + b64encode(f"team:{PASSWORD}".encode()).decode()


@pytest.fixture
def proxy(elastic_url):
    with proxy_for(elastic_url) as proxy:
        yield proxy


def demand(proxy, authorization):
    def answer(request):
        sent = request.headers.get("authorization")
        return proxy.forward(request) if sent == authorization else (401, error("security_exception", sent))

    proxy.answer = answer


def failure(url, **options):
    """The message, which must come quickly and hold no secret anywhere in its traceback."""
    start = time.monotonic()
    with pytest.raises(StoreError) as caught, closing(ElasticStore(url, **options)) as store:
        Index(store).status()
    assert time.monotonic() - start < 10
    shown = "".join(traceback.format_exception(caught.value))
    assert "s3cret" not in shown and BASIC not in shown
    return str(caught.value)


@pytest.mark.parametrize(
    ("in_url", "options", "variables", "authorization"),
    [
        (IN_URL, {}, {"API_KEY": "ignored"}, BASIC),
        ("team@", {}, {"PASSWORD": PASSWORD}, BASIC),
        ("", {}, {"USER": "team", "PASSWORD": PASSWORD}, BASIC),
        ("", {"user": "team", "password": PASSWORD}, {"USER": "ignored"}, BASIC),
        ("", {}, {"API_KEY": KEY}, f"ApiKey {KEY}"),
        ("", {"api_key": KEY}, {"USER": "ignored"}, f"ApiKey {KEY}"),
    ],
)
def test_each_way_of_signing_in(proxy, monkeypatch, in_url, options, variables, authorization):
    demand(proxy, authorization)
    for name, value in variables.items():
        monkeypatch.setenv(f"PRDUP_STORE_{name}", value)
    with closing(ElasticStore(proxy.url.replace("://", f"://{in_url}"), **options)) as store:
        assert store.add(REPO, random_pulls([1, 2])) == Changes(added=2)
        assert repr(store) == f"ElasticStore('{proxy.url}')"


def test_a_wrong_password_is_named_and_never_shown(proxy, prdup):
    demand(proxy, "Basic other")
    url = proxy.url.replace("://", f"://{IN_URL}")
    assert "Authentication failed" in failure(url)
    assert "Authentication failed" in failure(proxy.url, api_key=KEY)
    done = prdup("find", REPO, 1, "--store", url, code=1)
    assert "PRDUP_STORE_PASSWORD" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_tls_is_verified(elastic_url, tmp_path, monkeypatch):
    certificate, key = self_signed(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with proxy_for(elastic_url, tls) as proxy:
        assert "certificate verify failed" in failure(proxy.url)
        assert "mismatch" in failure(proxy.url.replace("127.0.0.1", "localhost"), ca_file=certificate)
        assert "CA file" in failure(proxy.url, ca_file=tmp_path / "absent.pem")
        assert "CA file" in failure(proxy.url, ca_file=key)
        assert proxy.requests == []
        monkeypatch.setenv("PRDUP_STORE_CA_FILE", str(certificate))
        with Index(proxy.url) as index:
            assert index.add(REPO, random_pulls([1])) == Changes(added=1)


def test_an_authority_without_key_usage_is_trusted_and_all_else_is_checked(
    elastic_url, tmp_path, monkeypatch
):
    """Elasticsearch made such authorities until April 2025, and Python is strict about them from 3.13."""

    def openssl(name, options):
        command = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -out {name}.pem -keyout {name}.key"
        )
        subprocess.run(f"{command} {options}".split(), cwd=tmp_path, check=True, capture_output=True)
        return tmp_path / f"{name}.pem"

    def strict(*given, real=ssl.create_default_context, **options):
        context = real(*given, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    authority, stranger = openssl("ca", ""), openssl("stranger", "")
    leaf = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(openssl("node", f"-CA ca.pem -CAkey ca.key {leaf}"), tmp_path / "node.key")
    monkeypatch.setattr(ssl, "create_default_context", strict)
    with proxy_for(elastic_url, tls) as proxy:
        with pytest.raises(OSError, match="key usage"):
            HTTPSConnection(*proxy.server_address, context=strict(cafile=authority)).connect()
        with Index(ElasticStore(proxy.url, ca_file=authority)) as index:
            assert index.status() == []
        assert "certificate verify failed" in failure(proxy.url, ca_file=stranger)


def test_plain_http_to_a_tls_port_suggests_https(elastic_url, tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*self_signed(tmp_path))
    with proxy_for(elastic_url, tls) as proxy:
        assert "use https:// and set PRDUP_STORE_CA_FILE" in failure(proxy.url.replace("https", "http"))


def test_no_server_is_named():
    [port] = free_ports(1)
    message = failure(f"http://{IN_URL}127.0.0.1:{port}")
    assert message.startswith(f"Cannot reach http://127.0.0.1:{port}") and "refused" in message


def test_a_server_that_never_answers_times_out(proxy, monkeypatch):
    monkeypatch.setattr(transport, "FIRST_REPLY_SECONDS", 0.2)
    proxy.answer = lambda request: time.sleep(1)
    assert "timed out" in failure(proxy.url)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((200, "<html>Welcome</html>"), "does not answer like Elasticsearch"),
        ((200, {"hello": "world"}), "not made by prdup"),
        ((502, f"<html>{BASIC}</html>"), "502"),
        ((403, error("security_exception", "action is unauthorized")), "denied permission"),
    ],
)
def test_other_refusals_are_named(proxy, reply, cause):
    proxy.answer = lambda request: reply
    assert cause in failure(proxy.url)


def test_a_dead_node_in_the_list_is_passed_over(proxy):
    with Index(f"http://127.0.0.1:{free_ports(1)[0]},{proxy.url}") as index:
        assert index.add(REPO, random_pulls([1, 2])) == Changes(added=2)


def test_an_index_that_belongs_to_someone_else_is_left_alone(elastic_url):
    with closing(client_for(elastic_url)) as raw:
        raw.indices.create(index=name_of(elastic_url))
    assert "not made by prdup" in failure(elastic_url)


def test_reading_creates_nothing_and_writing_takes_the_sizes_given(elastic_url):
    with (
        closing(ElasticStore(elastic_url, shards=2, replicas=0)) as store,
        closing(client_for(elastic_url)) as raw,
    ):
        assert Index(store).status() == []
        assert raw.indices.get(index=f"{name_of(elastic_url)}*").body == {}
        store.add(REPO, [])
        [about] = raw.indices.get(index=name_of(elastic_url)).body.values()
    assert [about["settings"]["index"][f"number_of_{part}"] for part in ("shards", "replicas")] == ["2", "0"]


def test_overload_is_waited_out(proxy, elastic_url):
    tries = Counter()

    def busy(key):
        tries[key] += 1
        return tries[key] <= 2

    items = refusing_items(proxy, lambda one: one.endswith("7") and busy(one) and (429, "rejected_execution"))
    proxy.answer = lambda request: (429, error("circuit_breaking")) if busy(request.path) else items(request)
    pulls = random_pulls(range(1, 41))
    with Index(proxy.url) as index:
        assert index.add(REPO, pulls) == Changes(added=40)
        assert tries[f"{key_of(index)}/17"] == 3
    assert assert_sound(elastic_url) == pulls


def test_lasting_overload_stops_the_load(proxy, monkeypatch):
    monkeypatch.setattr(transport, "DEADLINE_SECONDS", 0.1)
    proxy.answer = refusing_items(proxy, lambda one: one[-1].isdigit() and (429, "cluster_block_exception"))
    with Index(proxy.url) as index, pytest.raises(StoreError, match=r"overloaded \(429 cluster_block"):
        index.add(REPO, random_pulls(range(1, 2501)))
    # The listing, and then two batches that are each sent three times: no outer retry repeats them.
    assert sum(request.is_bulk for request in proxy.requests) == 7


def test_every_rejected_item_is_reported_and_the_rest_are_kept(proxy, elastic_url):
    rejected = (3, 640, 1100)
    refused = {str(number): (400, "mapper_parsing_exception") for number in rejected}
    proxy.answer = refusing_items(proxy, lambda one: refused.get(one.partition("/")[2]))
    pulls = random_pulls(range(1, 1101))
    with Index(proxy.url) as index, pytest.raises(StoreError, match="rejected 3 ") as caught:
        index.add(REPO, pulls)
    assert str(caught.value).splitlines()[1:] == [
        f"  item {n}: 400 mapper_parsing_exception" for n in rejected
    ]
    assert assert_sound(elastic_url, pulls) == [pull for pull in pulls if pull.number not in rejected]


def test_a_url_names_nodes_and_an_index():
    settings = read_settings(f"https://{IN_URL}a.example:9200, https://b.example,https://[::1]:9201/team-2/")
    assert str(settings) == "https://a.example:9200,https://b.example:443,https://[::1]:9201/team-2"
    assert settings.basic_auth == ("team", PASSWORD)
    assert "s3cret" not in repr(settings)
    assert read_settings("http://a.example:9200").index == "prdup"


@pytest.mark.parametrize(
    "url",
    [
        "https://team:s3cret/x@a.example",
        "https://team:12/s3cret@a.example",
        "https://team:s3cret#x@a.example",
        "https://team:12,s3cret@a.example",
        "https://s3cret@a.example",
        "https://a.example?password=s3cret",
        "https://a.example/Upper",
        "https://a.example/pr*",
        "https://a.example/one,https://b.example/two",
        "https://a.example,http://b.example",
        "https://",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError) as caught:
        read_settings(url)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
