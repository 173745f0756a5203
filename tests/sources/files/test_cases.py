"""The exports that people have, each also in its other usual forms. Most hold one pair of duplicates."""

import csv
import io
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from indexer.errors import InputError
from indexer.model import Issue, PullRequest
from indexer.sources.files import from_json, read_pulls, read_records, select

CASES = Path(__file__).parent / "cases"
REPO = "acme/mill"
CONTROL = list(read_pulls(CASES / "control-rest.json"))
REST = json.loads((CASES / "control-rest.json").read_text())
DIFF = "--- a/a.rb\n+++ b/a.rb\n@@ -1 +1 @@\n-old\n+new\n"


def objects(name):
    """Return the records of a case, without the pages around them."""
    text = (CASES / name).read_text()
    if name.endswith(".csv"):
        rows = csv.DictReader(io.StringIO(text))
        return [{key: int(cell) if cell.isdigit() else cell or None for key, cell in r.items()} for r in rows]
    if name.endswith(".jsonl"):
        return list(map(json.loads, text.splitlines()))
    if "graphql" in name:
        pages = json.loads(f"[{text.replace('}{', '},{')}]")
        return [node for page in pages for node in page["data"]["repository"]["pullRequests"]["nodes"]]
    return json.loads(text)["items"] if "search" in name else json.loads(text)


def flattened(obj, prefix=""):
    row = {}
    for key, value in obj.items():
        row |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return row


def table(rows):
    file = io.StringIO()
    writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def with_json_cells(obj):
    return {key: json.dumps(value) if isinstance(value, dict) else value for key, value in obj.items()}


FORMS = {
    "as it is": lambda name: (CASES / name).read_text(),
    "array": lambda name: json.dumps(objects(name)),
    "lines": lambda name: "".join(json.dumps(obj) + "\n" for obj in objects(name)),
    "flat table": lambda name: table(list(map(flattened, objects(name)))),
    "table of JSON cells": lambda name: table(list(map(with_json_cells, objects(name)))),
    "table from pandas": lambda name: table(objects(name)),
}


def read(text, repo=REPO, **options):
    notes, text = [], text if isinstance(text, str) else json.dumps(text)
    return list(select(read_records(io.BytesIO(text.encode())), repo, notes, **options)), notes


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "lacks", "note"),
    [
        ("control-rest.json", "", None),
        ("description-column.csv", "state base head", None),
        ("gharchive-events.jsonl", "", None),
        ("github-migration.json", "state", None),
        ("github-to-sqlite.csv", "base head", None),
        ("gitlab-api.json", "", None),
        ("gitlab-export.csv", "", None),
        ("pr-number-column.csv", "body state base head", "No record has a 'body' or a 'description'"),
        ("several-repositories.json", "base head", "Skipped 1 of other repositories: acme/site (1)."),
        ("wrapped-graphql-pages.json", "base head", None),
        ("wrapped-search-api.json", "base head", None),
    ],
)
def test_each_export_gives_what_the_control_does(name, lacks, note, form):
    items, notes = read(FORMS[form](name))
    assert [type(item) for item in items] == [PullRequest] * 2
    for field in ("number", "title", "body", "state", "created_at", "base", "head"):
        expected = [None if field in lacks.split() else getattr(pull, field) for pull in CONTROL]
        assert [getattr(item, field) for item in items] == expected, field
    assert [item.author for item in items] == (["70", "71"] if "sqlite" in name else ["author-1", "author-2"])
    assert [said[: len(note or "")] for said in notes] == ([note] if note else [])


@pytest.mark.parametrize("form", FORMS)
def test_the_issues_endpoint_gives_each_as_what_it_is(form):
    text = FORMS[form]("issues-endpoint.json")
    assert [(item.kind, item.number) for item in read(text)[0]] == [("issue", 900001), ("pull", 900002)]
    assert [item.number for item in read(text, issues=False)[0]] == [900002]


@pytest.mark.parametrize("write", [json.dumps, table, lambda rows: table(list(map(flattened, rows)))])
def test_the_issues_endpoint_tells_of_a_merge(write):
    merged = {"state": "closed", "pull_request": {"merged_at": "2023-07-01T00:00:00Z"}}
    [pull], _ = read(write([objects("issues-endpoint.json")[1] | merged]))
    assert (pull.state, pull.merged_at) == ("merged", datetime(2023, 7, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("issue", {"kind": "issue"}),
        ("issue", {"Type": "Issue"}),
        ("issue", {"isPullRequest": False}),
        ("issue", {"url": "https://github.com/acme/mill/issues/5"}),
        ("issue", {"url": "https://api.github.com/repos/acme/mill/issues/5"}),
        ("issue", {"web_url": "https://gitlab.com/acme/mill/-/issues/5"}),
        ("issue", {"stateReason": "COMPLETED"}),
        ("pull", {"kind": "pull", "url": "https://github.com/acme/mill/issues/5"}),
        ("pull", {"url": "https://api.github.com/repos/acme/mill/issues/5", "pull_request": {"url": "x"}}),
        ("pull", {"url": "https://github.com/acme/issues/pull/5", "state_reason": None}),
        ("pull", {"kind": "bugfix", "type": {"name": "Bug"}, "issue_url": "https://github.com/a/b/issues/5"}),
        ("pull", {"Issue Number": 781}),
    ],
)
def test_the_kind_is_told_by_a_key_the_url_or_the_shape(kind, fields):
    record = {"number": 5, "title": "a"} | fields
    for text in (json.dumps(record) + "\n", [record], table([record])):
        assert [(item.kind, item.number) for item in read(text)[0]] == [(kind, 5)]


def test_the_url_gives_the_number_before_an_issue_that_it_closes():
    [pull], _ = read("Title,Issue Number,URL\na,781,https://github.com/acme/mill/pull/812\n")
    assert (pull.kind, pull.number) == ("pull", 812)


def test_issues_are_told_by_what_holds_them():
    issue = {"number": 5, "title": "a"}
    for text in (
        {"action": "opened", "issue": issue, "repository": {"full_name": REPO}},
        {"data": {"repository": {"issues": {"edges": [{"node": issue}, None]}}}},
        "Issue ID,Title\n5,a\n",
    ):
        assert read(text)[0] == [Issue(**issue)]


def test_other_events_and_empty_pages_are_passed_over():
    others = [{"type": "PushEvent", "payload": {"size": 1}}, {"total_count": 0, "items": []}]
    assert read([*others, *objects("gharchive-events.jsonl")]) == (CONTROL, [])


def test_a_folder_of_one_file_each_is_read(tmp_path):
    for obj in REST:
        (tmp_path / f"{obj['number']}.json").write_text(json.dumps(obj))
    (tmp_path / "README.md").write_text("Fetched by hand")
    (tmp_path / ".DS_Store").write_bytes(b"\0\1")
    assert list(read_pulls(tmp_path)) == CONTROL


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((CASES / "gh-colour-codes.json").read_text(), "colour codes.*NO_COLOR=1"),
        ((CASES / "gh-plain-list.tsv").read_text(), "plain output of `gh pr list`.*--json number,title"),
        (f"Here they are:\n```json\n{FORMS['lines']('control-rest.json')}```\n", "Markdown code fence. Keep"),
        ({"message": "Bad credentials", "status": "401"}, "error from the API.*Bad credentials"),
        ({"data": None, "errors": [{"message": "No such field"}]}, "error from the API.*No such field"),
        ("```csv\nnumber,title\n1,a\n```\n", "line 4: this is inside a Markdown code fence"),
        (f"Fetching...\n{json.dumps(REST, indent=1)}", "other text above the JSON"),
        ({"type": "PullRequestEvent", "payload": {"pull_request": {"number": 1}}}, "has no 'title'"),
        ([], "holds no pull requests"),
    ],
    ids=range(9),
)
def test_a_refusal_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_one_repository_may_take_a_new_name_and_several_may_not():
    assert read(REST, "acme/new") == (CONTROL, [])
    with pytest.raises(InputError, match=r"nothing of acme/new.*acme/mill \(2\), acme/site \(1\)"):
        read(objects("several-repositories.json"), "acme/new")


def test_a_repository_is_told_without_urls_and_wherever_its_records_stand():
    without_urls = [obj | {"url": None} for obj in reversed(objects("several-repositories.json"))]
    assert [item.title for item in read(without_urls)[0]] == [pull.title for pull in reversed(CONTROL)]


def test_a_missing_body_names_the_columns_that_were_ignored():
    [note] = read("number,title,Details\n1,a,Why\n")[1]
    assert note.endswith("Ignored: 'Details'.")


@pytest.mark.parametrize(
    ("diff", "message"),
    [
        ("".join(f"    {line}" for line in DIFF.splitlines(True)), "is indented"),
        (DIFF[DIFF.index("@@") :], "starts at @@"),
        ("".join(f"\x1b[1m{line}" for line in DIFF.splitlines(True)), "holds a terminal's colour codes"),
    ],
)
def test_a_spoilt_diff_is_refused_by_name(diff, message):
    with pytest.raises(InputError, match=f"The diff of #900001 {message}"):
        read([REST[0] | {"diff": diff}])


def test_a_merge_request_is_named_as_gitlab_writes_it():
    record = {"number": 4, "title": "a", "body": "", "url": f"https://gitlab.com/{REPO}/-/merge_requests/4"}
    assert read([record | {"diff": "Too large"}])[1] == ["Could not parse 1 of the diffs, first that of !4."]
    with pytest.raises(InputError, match="The diff of !4 starts"):
        read([record | {"diff": DIFF[DIFF.index("@@") :]}])


def test_text_in_place_of_a_diff_is_said_so():
    diffs = [DIFF, "", "diff --git a/a b/b\nrename from a\nrename to b\n", "Sorry, this diff is too large"]
    records = [REST[0] | {"number": number, "diff": diff} for number, diff in enumerate(diffs, 1)]
    assert read(records)[1] == ["Could not parse 1 of the diffs, first that of #4."]


@pytest.mark.parametrize("user", [{"login": "app/", "is_bot": True}, {"login": "ghost"}, "app/", "ghost", ""])
def test_a_deleted_account_is_no_author(user):
    assert from_json({"number": 1, "title": "a", "author": user}).author is None


def test_cells_as_r_and_pandas_write_them():
    [pull], _ = read("number,title,user,closed_at,merged_at,draft\n1,NA,70.0,NA,NaT,NULL\n")
    assert pull == PullRequest(number=1, title="NA", author="70")


@pytest.mark.slow
def test_the_command_leaves_out_issues_and_says_what_it_skipped(prdup, embedded):
    files = ("--file", CASES / "issues-endpoint.json", "--file", CASES / "several-repositories.json")
    assert "Skipped 1 of other repositories" in prdup("index", REPO, *files, "--no-issues").stderr
    assert [(item.kind, item.title) for item in embedded.export(REPO)] == [("pull", p.title) for p in CONTROL]
    prdup("index", REPO, *files[:2])
    assert embedded.get(REPO, 900001, kind="issue").author == "author-3"
