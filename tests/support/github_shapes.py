"""The stand-in's pull requests, in REST and in the part of GitHub's GraphQL schema that we use."""

import json
import os
from base64 import b64decode, b64encode
from functools import cache, partial
from pathlib import Path

import pytest
from graphql import GraphQLError, build_schema, execute_sync, parse, validate

SCHEMA = build_schema("""
scalar DateTime
scalar URI
enum IssueOrderField { CREATED_AT UPDATED_AT }
enum OrderDirection { ASC DESC }
enum PullRequestState { OPEN CLOSED MERGED }
input IssueOrder { field: IssueOrderField!, direction: OrderDirection! }
interface Actor { login: String! }
type User implements Actor { login: String! }
type Bot implements Actor { login: String! }
type PageInfo { hasNextPage: Boolean!, endCursor: String }
type Issue { number: Int!, url: URI! }
type IssueConnection { nodes: [Issue] }
type PullRequestChangedFile { path: String! }
type PullRequestChangedFileConnection { totalCount: Int!, nodes: [PullRequestChangedFile] }
type PullRequest {
  number: Int!, title: String!, body: String!, state: PullRequestState!, isDraft: Boolean!, url: URI!
  baseRefName: String!, headRefName: String!, author: Actor
  createdAt: DateTime!, updatedAt: DateTime!, closedAt: DateTime, mergedAt: DateTime
  files(first: Int): PullRequestChangedFileConnection
  closingIssuesReferences(first: Int): IssueConnection
}
type PullRequestConnection { totalCount: Int!, pageInfo: PageInfo!, nodes: [PullRequest] }
type Repository {
  databaseId: Int
  nameWithOwner: String!
  pullRequest(number: Int!): PullRequest
  pullRequests(first: Int, after: String, orderBy: IssueOrder): PullRequestConnection!
}
type Query { repository(owner: String!, name: String!): Repository }
""")


def execute(repos, query, variables):
    def repository(_, owner, name):
        if not (repo := repos.get(f"{owner}/{name}".lower())):
            raise _error("NOT_FOUND", f"Could not resolve to a Repository with the name '{owner}/{name}'.")
        return {
            "databaseId": repo.id,
            "nameWithOwner": repo.name,
            "pullRequest": partial(_one, repo),
            "pullRequests": partial(_list, repo),
        }

    result = execute_sync(SCHEMA, _parsed(query), {"repository": repository}, variable_values=variables)
    errors = [{"message": e.message, "path": e.path, **(e.extensions or {})} for e in result.errors or ()]
    return {"data": result.data} | ({"errors": errors} if errors else {})


@cache
def _parsed(query):
    document = parse(query)
    assert not validate(SCHEMA, document)
    return document


def _error(kind, message):
    return GraphQLError(message, extensions={"type": kind})


def _one(repo, _, number):
    if number not in repo.pulls:
        raise _error("NOT_FOUND", f"Could not resolve to a PullRequest with the number of {number}.")
    return _node(repo, repo.pulls[number])


def _list(repo, _, first, orderBy, after=None):
    """A cursor holds the sort key of the last row, so an edit moves a row without shifting the others."""
    if not 1 <= first <= 100:
        raise _error("EXCESSIVE_PAGINATION", "Requesting more than 100 records exceeds the limit.")
    field, descending = orderBy["field"].lower(), orderBy["direction"] == "DESC"
    keys = [(pull[field], number) for number, pull in repo.pulls.items()]
    if after:
        try:
            last = tuple(json.loads(b64decode(after)))
        except ValueError:
            raise _error(
                "INVALID_CURSOR_ARGUMENTS", f"`{after}` does not appear to be a valid cursor."
            ) from None
        keys = [key for key in keys if (key < last if descending else key > last)]
    page = sorted(keys, reverse=descending)[:first]
    cursor = b64encode(json.dumps(page[-1]).encode()).decode() if page else None
    return {
        "totalCount": len(repo.pulls),
        "pageInfo": {"hasNextPage": len(keys) > first, "endCursor": cursor},
        "nodes": [_node(repo, repo.pulls[number]) for _, number in page],
    }


def _node(repo, pull):
    author, paths = pull.get("author"), [*(pull.get("files") or pull.get("patches", ()))]
    return {
        "number": pull["number"],
        "title": pull["title"],
        "body": pull.get("body") or "",
        "state": pull["state"].upper(),
        "isDraft": pull.get("draft", False),
        "url": repo.url(pull["number"]),
        "baseRefName": pull["base"],
        "headRefName": pull.get("head", "patch-1"),
        "author": author and {"__typename": _kind(author), "login": author.removesuffix("[bot]")},
        **{f"{event}At": pull.get(f"{event}_at") for event in ("created", "updated", "closed", "merged")},
        "files": lambda _, first: {"totalCount": len(paths), "nodes": [{"path": p} for p in paths[:first]]},
        "closingIssuesReferences": {
            "nodes": [{"number": n, "url": repo.url(n, "issues")} for n in pull.get("closes", ())]
        },
    }


def rest_pull(repo, pull):
    author = pull.get("author")
    return {
        "url": f"{repo.github.api_url}/repos/{repo.name}/pulls/{pull['number']}",
        "html_url": repo.url(pull["number"]),
        "number": pull["number"],
        "title": pull["title"],
        "body": pull.get("body") or None,
        "state": "open" if pull["state"] == "open" else "closed",
        "draft": pull.get("draft", False),
        "user": author and {"login": author, "type": _kind(author)},
        "base": {"ref": pull["base"], "repo": {"id": repo.id, "full_name": repo.name}},
        "head": {"ref": pull.get("head", "patch-1"), "repo": None},
        **{name: pull.get(name) for name in ("created_at", "updated_at", "closed_at", "merged_at")},
    }


def rest_file(pull, path):
    patch = pull.get("patches", {}).get(path)
    return {"filename": path, "status": "modified"} | ({"patch": patch} if patch else {})


def _kind(login):
    return "Bot" if login.endswith("[bot]") else "User"


@pytest.fixture(scope="session")
def published():
    """The whole GraphQL schema, as GitHub publishes it."""
    if not os.environ.get("PRDUP_GITHUB_SCHEMA"):
        pytest.skip("PRDUP_GITHUB_SCHEMA does not name the file that .ci/github-schema prints")
    return build_schema(Path(os.environ["PRDUP_GITHUB_SCHEMA"]).read_text("utf-8"), assume_valid=True)
