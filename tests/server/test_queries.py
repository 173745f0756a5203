"""A query is read or refused, however it arrives. It never gets "nothing is like that" unread."""

import json
import random
import textwrap

import pytest
from click.testing import CliRunner

from indexer import InputError, Issue, PullRequest, RemoteIndex
from indexer.cli.commands import prdup as command
from tests.support.service_harness import REPO, stock

API = f"/api/repos/{REPO}"
METHODS = {"full": {"title", "body", "files", "diff"}, "tfidf": {"title", "body"}, "title": {"title"}}
METHODS["description"] = {"body"}
MISSPELT = {
    "title": ["Title", "subject"],
    "body": ["description", "Body"],
    "files": ["paths"],
    "diff": ["patch"],
}
UNRELATED = "Quokka wombat"


def queries(index, count):
    """Yield a query with one field of a pull request, a method, the number, and whether it is well formed."""
    chance, pulls = random.Random(5), [index.get(REPO, number) for number in (796, 802, 807, 812)]
    for _ in range(count):
        pull, field = chance.choice(pulls), chance.choice(list(MISSPELT))
        method = chance.choice(["full"] * 4 + list(METHODS))
        value = whole = list(pull.files) if field == "files" else getattr(pull, field)
        if field == "diff":
            shapes = [textwrap.indent(whole, "    "), whole[whole.index("@@") :], f"```diff\n{whole}```"]
            value = chance.choice([whole, *shapes, whole.replace("\n", "\r\n"), whole.replace("\n", " ")])
        name = chance.choice([field] * 3 + MISSPELT[field])
        query = {name: value}
        if chance.random() < 0.2:
            query, value = (
                chance.choice([{}, {field: [" "] if field == "files" else " \n"}, {"number": 1}]),
                None,
            )
        elif method == "full" and chance.random() < 0.5:
            query = {"title": UNRELATED} | query
        yield query, method, pull.number, name == field and value == whole and field in METHODS[method]


def by_python(index, query, method):
    try:
        return [m.number for m in index.find(REPO, PullRequest(**{"title": ""} | query), method=method, k=20)]
    except (InputError, TypeError) as error:  # Python's own word on a keyword that does not exist
        return str(error)


def by_command(query, method):
    options = [word for name, value in query.items() for word in (f"--{name}", str(value))]
    done = CliRunner().invoke(command, ["find", REPO, "--json", "-k20", "--method", method, *options])
    assert not isinstance(done.exception, Exception), done.exception
    return (
        done.stderr if done.exit_code else [match["number"] for match in json.loads(done.stdout)["matches"]]
    )


def test_a_query_finds_what_it_was_copied_from_or_is_refused(embedded, serve):
    token, service, refused = stock(embedded), serve(), 0
    for query, method, number, well_formed in queries(embedded, 150):
        reply = service.request("POST", f"{API}/duplicates?k=20&method={method}", token, json=query)
        by_http = (
            [match["number"] for match in reply.json()["matches"]] if reply.ok else reply.json()["detail"]
        )
        assert reply.status_code in (200, 422)
        outcomes = [by_http, by_python(embedded, query, method)]
        if not {"files", "diff"} & query.keys():  # only --branch gives the command those
            outcomes.append(by_command(query, method))
        assert len({type(outcome) for outcome in outcomes}) == 1, (query, outcomes)
        if reply.ok:
            assert number in by_http and all(outcome == by_http for outcome in outcomes), (query, method)
        else:
            assert not well_formed, (query, by_http)
            refused += 1
    assert 30 < refused < 120


def test_a_refusal_names_its_cause(embedded, serve):
    token, service = stock(embedded), serve()
    for method, path, body, words in [
        ("POST", "/duplicates", {}, "no title or body or files or diff"),
        ("POST", "/duplicates", {"description": "Round the total"}, "`description`"),
        ("POST", "/duplicates", {"Title": "Round the total"}, "`Title`"),
        ("POST", "/duplicates", {"number": 812}, "To ask about #812"),
        ("POST", "/duplicates", {"kind": "issue", "title": "x", "files": ["a.rb"]}, "An issue has no files"),
        ("POST", "/duplicates?method=title", {"body": "Round the total"}, "no title to search by"),
        ("POST", "/duplicates?title=Round", {}, "'title' is not a parameter. This takes "),
        ("GET", "/pulls/812/duplicates?limit=3", None, "'limit' is not a parameter"),
        ("GET", "/pulls/812/duplicates?kind=issues", None, "kind: "),
        ("GET", "/scan?state=closed", None, "This takes kind, "),
        ("GET", "?k=1", None, "This takes none."),
        ("PUT", "/marks/812/790", {"mark": "duplicate", "keep": 790}, "`keep`"),
    ]:
        reply = service.request(method, API + path, token, json=body)
        assert reply.status_code == 422 and words in reply.json()["detail"], (path, reply.text)
    assert service.get("/api/repos?owner=acme", token).status_code == 422
    assert service.request("HEAD", f"{API}/pulls/812/duplicates?k=1", token).status_code == 200
    assert embedded.marks(REPO) == []

    with RemoteIndex(service.url, token) as remote:
        for index in (embedded, remote):
            for query in ("812", {"Title": "Round the total"}, None, Issue(title="")):
                with pytest.raises(InputError):
                    index.find(REPO, query)
            with pytest.raises(InputError, match="kind"):
                index.find(REPO, 812, kind="issues")
            with pytest.raises((InputError, TypeError), match="limit"):
                index.find(REPO, 812, limit=3)
