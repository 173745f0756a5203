"""A GitHub App, against a stand-in that checks its signature and holds it to the manifest's permissions."""

import json
import re
import time
from datetime import timedelta
from itertools import count
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from indexer.errors import InputError, SourceError
from indexer.forges.github import installation as github_app
from indexer.sync import sync, sync_owner
from tests.conftest import ROOT
from tests.support.github_standin import NOT_FOUND, GitHub, Response
from tests.support.quick_sync import REPO, fill, on_github, run, titles
from tests.support.service_harness import delivery, eventually, open_rounding_fix, shop_on_github

MANIFEST = json.loads((ROOT / "examples" / "github-app.json").read_text())
APP = "Iv1.0123456789abcdef"


def new_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def pem(key):
    """The key as GitHub hands it out."""
    return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()


class App:
    """Gives out installation tokens, each of which reaches one owner for an hour of `self.time`."""

    def __init__(self, hub, key):
        self._hub, self._public, self._numbers = hub, key.public_key(), count(1)
        self.owners, self.issued, self.lapsed, self.used, self.ahead = ["acme"], {}, [], set(), 0
        hub.tokens, hub.always, self.left_out = set(), self._serve, set()

    def time(self):
        return time.time() + self.ahead

    def _serve(self, request, answer):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if found := re.fullmatch(r"/api/v3/(.+)/(installation|access_tokens)", request.path):
            return self._for_the_app(token, found[1].split("/"))
        owner, until = self.issued.get(token, (None, 0))
        if self.time() > until:
            self.lapsed.append(token)
            return Response(401, {"message": "Bad credentials"})
        if request.path == "/api/v3/installation/repositories":
            ids = [{"id": repo.id} for repo in self._named(owner) if repo.name not in self.left_out]
            page = self._hub.paged(request, ids)
            return Response(200, {"total_count": len(ids), "repositories": page.body}, page.headers)
        asked = request.variables.get("owner") or re.match(r"(?:/api/v3/repos/([^/]+))?", request.path)[1]
        if asked and not any(repo.name.startswith(f"{owner}/") for repo in self._named(asked)):
            return NOT_FOUND
        self.used.update(self._needs(request))
        return answer()

    def _named(self, owner):
        return [repo for name, repo in self._hub.repos.items() if name.startswith(f"{owner}/")]

    def _needs(self, request):
        """What GitHub's documents ask for each request."""
        if request.path == "/api/graphql":
            words = {": pullRequest": "pull_requests", ": issue": "issues", "repository(": "metadata"}
            return {(name, "read") for word, name in words.items() if word in request.json["query"]}
        number = re.search(r"/(?:issues|pulls)/(\d+)", request.path)
        if not number:
            return {("metadata", "read")} if "/comments/" not in request.path else set()
        is_pull = any(int(number[1]) in repo.pulls for repo in self._hub.repos.values())
        return {("pull_requests" if is_pull else "issues", "read" if request.method == "GET" else "write")}

    def _for_the_app(self, token, path):
        try:
            checks = {"verify_iat": False, "verify_exp": False}
            claims = jwt.decode(token, jwt.Key.load(self._public, "RS256"), issuer=APP, options=checks)
            assert claims["iat"] < self.time() - 30 and self.time() < claims["exp"] <= self.time() + 600
        except jwt.PyJWTError:
            return Response(401, {"message": "A JSON web token could not be decoded"})
        if path[0] == "app":
            self._hub.tokens.add(token := f"ghs_{next(self._numbers)}_{'x' * 500}")
            self.issued[token] = self.owners[int(path[2])], self.time() + 3600
            return Response(
                201, {"token": token, "expires_at": (self._hub.now + timedelta(hours=1)).isoformat()}
            )
        repo = self._hub.repos.get("/".join(path[1:]))
        owner = repo.name.partition("/")[0] if repo else path[1]
        return Response(200, {"id": self.owners.index(owner)}) if owner in self.owners else NOT_FOUND


@pytest.fixture(scope="module")
def key():
    return new_key()


@pytest.fixture
def app(github, key, monkeypatch):
    """The stand-in refuses GITHUB_TOKEN, which stays set."""
    installed = App(github, key)
    monkeypatch.setenv("GITHUB_APP_ID", APP)
    monkeypatch.setenv("GITHUB_APP_PRIVATE_KEY", pem(key))
    monkeypatch.setattr(github_app, "time", SimpleNamespace(time=installed.time))
    monkeypatch.setattr(github_app.Installation, "_tokens", {})
    return installed


def test_each_owner_has_one_token_of_its_own(github, app, embedded):
    app.owners.append("zeta")
    for name in (REPO, "acme/mill", "zeta/app"):
        repo = fill(github, 3, name)
        repo.private = True
        run(embedded, name)
        assert titles(embedded, name) == on_github(repo)
    assert [owner for owner, _ in app.issued.values()] == ["acme", "zeta"]


def test_a_sync_of_many_hours_never_sends_a_lapsed_token(github, app, embedded, shop):
    repo, serve = fill(github, 400), github.always
    repo.private, repo.git = True, shop.path / ".git"
    shop.pull(1, ("wip", {"cart.rb": "round\n"}))

    def slowly(request, answer):
        response = serve(request, answer)
        app.ahead += 0 if "install" in request.path else 1200
        return response

    github.always = slowly
    sync(embedded, REPO)
    assert titles(embedded) == on_github(repo) and embedded.get(REPO, 1).diff.endswith("+round\n")
    assert len(app.issued) > 4 and not app.lapsed


def test_a_token_that_is_revoked_in_the_middle_of_a_sync_is_replaced(github, app, embedded):
    repo = fill(github, 200)

    def revoke(request, answer):
        app.issued.clear()
        return github.always(request, answer)

    github.faults += [github.always] * 5 + [revoke]
    run(embedded)
    assert titles(embedded) == on_github(repo) and len(app.lapsed) == 1


def test_an_owner_has_only_the_repositories_that_the_app_was_installed_on(github, app, embedded):
    for name in (*(f"acme/part-{number}" for number in range(101)), REPO):
        github.repo(name, archived=name not in ("acme/part-7", REPO))
    fill(github, 1), fill(github, 1, "acme/part-7")
    app.left_out = {"acme/part-7"}
    done = sync_owner(embedded, "acme", diffs=False)
    assert ([one.repo for one in done.synced], done.failed) == ([REPO], {})


def test_a_renamed_owner_is_followed(github, app, embedded):
    repo = fill(github, 2)
    run(embedded)
    github.rename(REPO, "apex/shop")
    app.owners, app.ahead = ["apex"], 3000
    assert run(embedded).repo == "apex/shop" and titles(embedded, "apex/shop") == on_github(repo)


def test_an_owner_without_the_app_is_named_and_no_person_s_token_stands_in(github, app, embedded):
    fill(github, 1, "zeta/app")
    with pytest.raises(SourceError, match=r"^The GitHub App is not installed on zeta\."):
        run(embedded, "zeta/app")
    assert all(request.path.endswith("/installation") for request in github.requests)


@pytest.mark.parametrize("form", ["file", "one line", "windows"])
def test_the_key_may_be_given_as_people_keep_it(github, app, key, embedded, monkeypatch, tmp_path, form):
    (tmp_path / "app.pem").write_text(pem(key))
    forms = {"one line": pem(key).replace("\n", r"\n"), "windows": pem(key).replace("\n", "\r\n")}
    monkeypatch.setenv("GITHUB_APP_PRIVATE_KEY", forms.get(form, str(tmp_path / "app.pem")))
    repo = fill(github, 1)
    run(embedded)
    assert titles(embedded) == on_github(repo)


def test_a_bad_key_gets_one_message_that_does_not_show_it(github, app, key, embedded, monkeypatch):
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    for bad in (pem(key)[:200], "".join(pem(key).splitlines()[1:-1]), "missing.pem", public):
        monkeypatch.setenv("GITHUB_APP_PRIVATE_KEY", bad)
        with pytest.raises(
            InputError, match=r"^GITHUB_APP_PRIVATE_KEY must be the App's private key"
        ) as error:
            run(embedded)
        assert error.value.__suppress_context__
    monkeypatch.delenv("GITHUB_APP_PRIVATE_KEY")
    with pytest.raises(InputError, match="needs both"):
        run(embedded)
    assert not github.requests
    monkeypatch.setenv("GITHUB_APP_PRIVATE_KEY", pem(new_key()))
    with pytest.raises(SourceError, match=r"rejected the token.* Check GITHUB_APP_ID"):
        run(embedded)


def test_another_github_gets_nothing_of_the_app(github, app, embedded):
    with GitHub() as other:
        fill(other, 1)
        run(embedded, api_url=other.api_url)
    assert other.requests and not any("Authorization" in request.headers for request in other.requests)


@pytest.mark.slow
def test_the_service_needs_each_permission_of_the_manifest_and_no_other(
    github, app, comments, serve, prdup, shop
):
    repo = shop_on_github(github)
    repo.private, repo.git = True, shop.path / ".git"
    open_rounding_fix(repo, 900)
    report = {"body": "The checkout page shows 9.99 where the invoice shows 10.00, for two items at 4.995."}
    for number in (910, 911):
        repo.issue(number, "The total is a cent off at checkout", author=f"reporter-{number}", **report)
    prdup("index", REPO)
    prdup("comment", REPO, "--enable")
    service = serve(None, "--sync-every", 0)
    open_rounding_fix(repo, 901)
    assert service.deliver(delivery(repo, 901)).status_code == 202
    eventually(lambda: 901 in comments.texts())
    prdup("resolve", REPO, "--keep", 910, 911, "--post")
    assert repo.issues[911]["state"] == "closed"
    app.used.update(("contents", "read") for request in github.requests if ".git/" in request.path)
    assert dict(sorted(app.used)) == MANIFEST["default_permissions"]  # "write" sorts after "read"
    assert "ghs_" not in service.log and "PRIVATE KEY" not in service.log


def test_the_manual_s_link_registers_what_the_manifest_says():
    [link] = re.findall(
        r"https://github\.com/\S+/apps/new\?[^\s)]+", (ROOT / "docs" / "github.md").read_text()
    )
    given = parse_qs(urlsplit(link).query)
    assert given.pop("events[]") == MANIFEST["default_events"]
    assert (given.pop("public"), given.pop("webhook_active")) == (["false"], ["true"])
    assert {name: level for name, [level] in given.items()} == MANIFEST["default_permissions"]
