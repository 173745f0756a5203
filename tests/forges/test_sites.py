"""Which site a repository is on, and which site gets a token."""

import pytest

from indexer.errors import InputError
from indexer.forges import choose_site, default_site, trusted_site
from indexer.model import Repository

FORGES = pytest.mark.parametrize(("kind", "api"), [("gitlab", "/api/v4"), ("gitea", "/api/v1")])


@pytest.fixture(autouse=True)
def hosts_are_what_they_are_said_to_be(monkeypatch):
    """None of these exists. `test_choosing` asks real ones."""
    monkeypatch.setattr("indexer.forges.http.has_api", lambda site: True)


def new(host, **fields):
    return Repository(key="", host=host, path="acme/shop", **fields)


def stored(host, api_url):
    return new(host, api_url=api_url, indexed=True)


def name(host, kind=None):
    """Do what `prdup index https://HOST/acme/shop` does, with --forge if there is a kind."""
    return choose_site(new(host), f"https://{host}/acme/shop", kind=kind, api_url=None)


@FORGES
def test_a_token_stays_with_the_first_host_that_was_named_with_it(kind, api, monkeypatch, tmp_path):
    monkeypatch.setenv(f"{kind.upper()}_TOKEN", "first-secret")
    assert name("a.example", kind).find_token() == "first-secret"
    assert name("b.example", kind).find_token() is None
    assert name("gitlab.com").find_token() is name("codeberg.org").find_token() is None
    assert trusted_site(stored("a.example", f"https://a.example{api}")).find_token() == "first-secret"
    monkeypatch.setenv(f"{kind.upper()}_TOKEN", "second-secret")
    assert trusted_site(stored("a.example", f"https://a.example{api}")).find_token() is None
    assert name("b.example", kind).find_token() == "second-secret"
    files = [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert files and not any("secret" in f"{file} {file.read_text()}" for file in files)


@FORGES
@pytest.mark.parametrize("spelling", ["a.example", "https://A.example/", "https://a.example{}"])
def test_a_variable_that_names_the_host_decides(kind, api, spelling, monkeypatch):
    monkeypatch.setenv(f"{kind.upper()}_TOKEN", "secret")
    monkeypatch.setenv(f"{kind.upper()}_TOKEN_ACME", "acme's")
    monkeypatch.setenv(f"{kind.upper()}_HOST", spelling.format(api))
    assert name("b.example", kind).find_token() is name("gitlab.com").find_token() is None
    site = trusted_site(stored("a.example", "http://a.example/elsewhere/api/v3"))
    assert (site.api_url, site.find_token("zeta/app")) == (f"https://a.example{api}", "secret")
    assert site.find_token("acme/shop") == "acme's"


@FORGES
def test_a_store_leads_to_no_site_that_the_user_has_not_named(kind, api, monkeypatch):
    for variable in ("GITLAB_TOKEN", "GITEA_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN"):
        monkeypatch.setenv(variable, variable)
    name("a.example", kind)
    for host, api_url in [
        ("b.example", f"https://b.example{api}"),
        ("b.example", f"https://a.example{api}"),
        ("a.example", f"https://b.example{api}"),
        ("a.example", f"http://a.example{api}"),
        ("a.example", f"https://a.example/eve{api}"),
        ("a.example", "https://a.example/api/v3"),
        ("a.example", f"https://a.example/api/v{5 - int(api[-1])}"),
    ]:
        with pytest.raises(InputError, match="If you trust it with your token"):
            trusted_site(stored(host, api_url))
        with pytest.raises(InputError, match="If you trust it with your token"):
            choose_site(stored(host, api_url), "acme/shop", kind=None, api_url=None)


def test_a_short_name_claims_no_token_for_the_host_that_a_store_gives(monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", "secret")
    public = stored("codeberg.org", "https://codeberg.org/api/v1")
    assert choose_site(public, "acme/shop", kind="gitea", api_url=None).find_token() is None
    with pytest.raises(InputError, match="which you have not named"):
        choose_site(
            stored("127.0.0.1:9", "http://127.0.0.1:9/api/v1"), "acme/shop", kind="gitea", api_url=None
        )


def test_a_store_alone_sends_no_token_to_a_public_site(monkeypatch):
    monkeypatch.setenv("GITLAB_TOKEN", "secret")
    monkeypatch.setenv("GITEA_TOKEN", "other")
    repo = stored("gitlab.com", "https://gitlab.com/api/v4")
    assert choose_site(repo, "acme/shop", kind=None, api_url=None).find_token() is None
    assert name("codeberg.org").find_token() is None
    assert name("gitlab.com").find_token() == trusted_site(repo).find_token() == "secret"
    assert name("a.example", "gitlab").find_token() is None


def test_on_a_runner_of_gitea_a_short_name_is_on_that_gitea(monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", "https://a.example/api/v1")
    monkeypatch.setenv("GITHUB_TOKEN", "the job's")
    monkeypatch.setenv("GITEA_TOKEN", "secret")
    monkeypatch.setenv("PATH", "")
    assert (default_site().kind, default_site().find_token()) == ("gitea", "secret")
    assert name("github.com").find_token() is name("b.example", "gitea").find_token() is None


@pytest.mark.parametrize(
    ("written", "kind", "api_url"),
    [
        ("https://a.example/acme/shop", "github", "https://a.example/api/v3"),
        ("acme.ghe.com/acme/shop", "github", "https://api.acme.ghe.com"),
        ("github.com/acme/shop", "github", "https://api.github.com"),
        ("http://a.example/acme/shop", "gitea", "http://a.example/api/v1"),
        ("a.example:8443/acme/shop", "gitlab", "https://a.example:8443/api/v4"),
        ("127.0.0.1:3000/acme/shop", "gitea", "http://127.0.0.1:3000/api/v1"),
        ("https://localhost:3000/acme/shop", "gitea", "https://localhost:3000/api/v1"),
    ],
)
def test_a_name_and_a_forge_give_the_api(written, kind, api_url):
    host = written.split("://")[-1].partition("/")[0]
    assert choose_site(new(host), written, kind=kind, api_url=None).api_url == api_url
