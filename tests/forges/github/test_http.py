"""The HTTP client, hosts and tokens, and patches from the API."""

import random
from contextlib import closing

import pytest

from indexer.analysis.diffs import without_context
from indexer.errors import InputError
from indexer.forges import default_site
from indexer.forges.forge import ForgeError
from indexer.forges.github.host import PUBLIC, Host
from indexer.forges.github.queries import Graphql
from indexer.forges.http import Transport, check_token
from tests.support.github_standin import TOKEN, GitHub, Response, bad_gateway, cut_short, secondary_limit
from tests.support.quick_sync import fill, run


@pytest.fixture
def waits():
    return []


@pytest.fixture
def client(github, waits):
    with closing(Transport(default_site(), TOKEN, wait=lambda _, seconds: waits.append(seconds))) as opened:
        yield opened


@pytest.mark.parametrize(
    ("given", "graphql", "site"),
    [
        (None, "https://api.github.com/graphql", "https://github.com"),
        ("https://GitHub.com/", "https://api.github.com/graphql", "https://github.com"),
        ("https://api.acme.ghe.com", "https://api.acme.ghe.com/graphql", "https://acme.ghe.com"),
        ("https://api.example.org/api/v3/", "https://api.example.org/api/graphql", "https://api.example.org"),
        (
            "https://example.org:8443/api/graphql",
            "https://example.org:8443/api/graphql",
            "https://example.org:8443",
        ),
    ],
)
def test_the_api_url_gives_the_other_addresses(given, graphql, site):
    with Transport(Host(given or PUBLIC), None, print) as transport:
        assert (Graphql(transport).url, transport.site.url) == (graphql, site)


@pytest.mark.parametrize(
    "url",
    [
        "example.org",
        "ftp://example.org",
        "https://u:secret@example.org",
        "https://[",
        "https://[::::]",
        "https://h?x",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match=r"^The API URL must look like https://HOST/api/v3, with no"):
        Host(url)


def test_a_token_that_cannot_be_sent_safely_is_refused():
    with pytest.raises(InputError, match="unencrypted"):
        check_token(Host("http://example.org/api/v3"), TOKEN)
    with pytest.raises(InputError, match="characters that no token has"):
        check_token(Host("https://example.org/api/v3"), "ghp_a\nb")


def test_the_token_comes_from_the_variables_in_ghs_order_and_then_from_gh(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", "https://example.org/api/v3")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert default_site().find_token() is None
    (tmp_path / "gh").write_text('#!/bin/sh\necho "$*"\n')
    (tmp_path / "gh").chmod(0o755)
    assert default_site().find_token() == "auth token --hostname example.org"
    for name in ("GITHUB_TOKEN", "GH_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GH_ENTERPRISE_TOKEN"):
        monkeypatch.setenv(name, f"{name}\n")
        assert default_site().find_token() == name


@pytest.mark.parametrize(
    ("default", "other"),
    [
        (None, "https://example.org/api/v3"),
        (None, "https://api.acme.ghe.com"),
        ("https://example.org/api/v3", "https://api.github.com"),
    ],
)
def test_the_default_githubs_token_is_found_for_no_other(tmp_path, monkeypatch, default, other):
    (tmp_path / "gh").write_text('#!/bin/sh\necho "$GH_TOKEN$GITHUB_TOKEN"\n')
    (tmp_path / "gh").chmod(0o755)
    variables = {"PATH": str(tmp_path), "GITHUB_API_URL": default or "", "GH_TOKEN": "a", "GITHUB_TOKEN": "b"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (default_site().find_token(), Host(other).find_token()) == ("a", None)


def test_an_enterprise_token_is_not_found_for_github_com(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "a")
    assert default_site().find_token() is None


def test_a_list_is_followed_over_its_pages_through_failures(github, client, waits):
    fill(github, 250)
    github.faults += [
        bad_gateway,
        None,
        cut_short,
        lambda *_: Response(200, b"[{", {"Content-Type": "application/json"}),
    ]
    assert [item["number"] for item in client.items("/repos/acme/shop/pulls?per_page=100")] == list(
        range(250, 0, -1)
    )
    assert waits == [0.5, 0.5, 1]


@pytest.mark.parametrize("header", ["Location", "Link"])
def test_a_reply_cannot_send_us_to_another_host(github, client, header):
    with GitHub() as other:
        value = other.api_url if header == "Location" else f'<{other.api_url}>; rel="next"'
        github.faults.append(lambda *_: Response(301 if header == "Location" else 200, [], {header: value}))
        with pytest.raises(ForgeError, match="points to another host"):
            list(client.items("/repos/acme/shop/pulls"))
        assert other.requests == []


def test_writes_are_paced_and_a_post_is_repeated_only_after_a_rate_limit(github, client, waits):
    github.repo("acme/shop")
    github.rename("acme/shop", "acme/store")
    github.route("POST", "/notes")(lambda request, _: Response(201, request.json))
    github.faults += [bad_gateway, lambda *given: secondary_limit(*given, seconds=7)]
    with pytest.raises(ForgeError, match="502"):
        client.write("POST", "/repos/acme/shop/notes", json={"a": 1})
    assert len(github.requests) == 1
    assert client.write("POST", "/repos/acme/shop/notes", json={"a": 2}).data == {"a": 2}
    assert 0 < waits[0] <= 1 and waits[1] == 7


def test_a_refusal_gives_githubs_reason_at_once(github, client, waits):
    github.always = lambda *_: Response(403, {"message": "Resource protected by SAML enforcement"})
    with pytest.raises(ForgeError, match="HTTP 403: Resource protected by SAML") as raised:
        client.read("/repos/acme/shop")
    assert (raised.value.status, waits) == (403, [])


def test_a_patch_loses_its_context_as_git_would_drop_it(shop):
    dice = random.Random(1)
    old = {f"f{n}": [f"{line}\n" for line in range(dice.randrange(40))] for n in range(60)}
    shop.commit("Old", {name: "".join(lines) for name, lines in old.items()})

    def edited(line):
        return dice.choices([line, "", f"0.{line}", f"{line}1.{line}"], [12, 1, 1, 1])[0]

    shop.commit(
        "New", {name: "".join(map(edited, lines)) + dice.choice(["", "2.\n"]) for name, lines in old.items()}
    )
    wide, narrow = (shop.git("diff", f"-U{n}", "HEAD~").split("diff --git ")[1:] for n in (3, 0))
    assert len(wide) > 50
    for with_context, without in zip(wide, narrow, strict=True):
        patch = with_context[with_context.index("@@") :]
        assert list(without_context(patch)) == without[without.index("@@") :].splitlines()


def test_netrc_replaces_no_token_even_after_a_redirect(github, client, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login somebody password theirs\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    github.repo("acme/shop")
    github.rename("acme/shop", "acme/store")
    client.read("/repos/acme/shop")
    assert [request.headers["Authorization"] for request in github.requests] == [f"Bearer {TOKEN}"] * 2


def test_each_owner_can_have_its_own_token(github, embedded, monkeypatch):
    github.tokens.add("github_pat_platform")
    monkeypatch.setenv("GITHUB_TOKEN_ACME_PLATFORM", "github_pat_platform")
    for name, token in [("acme-platform/deploy", "github_pat_platform"), ("acme/shop", TOKEN)]:
        fill(github, 1, name)
        github.requests.clear()
        run(embedded, name)
        assert {request.headers["Authorization"] for request in github.requests} == {f"Bearer {token}"}
    monkeypatch.setenv("PATH", "")
    assert Host("https://example.org/api/v3").find_token("acme-platform") is None
