"""The stand-in's items, in REST and in the part of GitHub's GraphQL schema that we use."""

import json
import os
import re
from base64 import b64decode, b64encode
from functools import cache, partial
from pathlib import Path

import pytest
from graphql import GraphQLError, build_schema, execute_sync, parse, validate

BOT = "github-actions[bot]"  # whose every token is

_SHARED = """
  number: Int!, title: String!, body: String!, url: URI!, locked: Boolean!, author: Actor
  createdAt: DateTime!, updatedAt: DateTime!, closedAt: DateTime, labels(first: Int): LabelConnection
"""
_EVENTS = """{
  MARKED_AS_DUPLICATE_EVENT UNMARKED_AS_DUPLICATE_EVENT CLOSED_EVENT REOPENED_EVENT COMMENT_DELETED_EVENT
}"""
_TIMELINE = (
    "MarkedAsDuplicateEvent | UnmarkedAsDuplicateEvent | ClosedEvent | ReopenedEvent | CommentDeletedEvent"
)
_OWNED = """repositories(
  first: Int, after: String, ownerAffiliations: [RepositoryAffiliation], orderBy: RepositoryOrder
): RepositoryConnection!"""
_SDL = f"""
scalar DateTime
scalar URI
scalar GitObjectID
enum MergeableState {{ CONFLICTING MERGEABLE UNKNOWN }}
enum StatusState {{ ERROR EXPECTED FAILURE PENDING SUCCESS }}
enum PullRequestReviewState {{ APPROVED CHANGES_REQUESTED COMMENTED DISMISSED PENDING }}
type StatusCheckRollup {{ state: StatusState! }}
type PullRequestReview {{ state: PullRequestReviewState! }}
type PullRequestReviewConnection {{ nodes: [PullRequestReview] }}
type Label {{ name: String! }}
type LabelConnection {{ nodes: [Label] }}
enum IssueOrderField {{ CREATED_AT UPDATED_AT }}
enum OrderDirection {{ ASC DESC }}
enum PullRequestState {{ OPEN CLOSED MERGED }}
enum IssueState {{ OPEN CLOSED }}
enum IssueTimelineItemsItemType {_EVENTS}
enum PullRequestTimelineItemsItemType {_EVENTS}
input IssueOrder {{ field: IssueOrderField!, direction: OrderDirection! }}
interface Actor {{ login: String! }}
interface UniformResourceLocatable {{ url: URI! }}
type User implements Actor & RepositoryOwner {{ login: String!, databaseId: Int, {_OWNED} }}
type Organization implements RepositoryOwner {{ databaseId: Int, {_OWNED} }}
type Bot implements Actor {{ login: String! }}
type PageInfo {{ hasNextPage: Boolean!, endCursor: String }}
union IssueOrPullRequest = Issue | PullRequest
type MarkedAsDuplicateEvent {{ canonical: IssueOrPullRequest }}
type UnmarkedAsDuplicateEvent {{ canonical: IssueOrPullRequest }}
type ReopenedEvent {{ actor: Actor }}
type CommentDeletedEvent {{ actor: Actor, deletedCommentAuthor: Actor }}
type ClosedEvent {{
  actor: Actor, createdAt: DateTime!
  duplicateOf: IssueOrPullRequest
}}
union IssueTimelineItems = {_TIMELINE}
union PullRequestTimelineItems = {_TIMELINE}
type IssueTimelineItemsConnection {{ nodes: [IssueTimelineItems] }}
type PullRequestTimelineItemsConnection {{ nodes: [PullRequestTimelineItems] }}
type Issue implements UniformResourceLocatable {{
  {_SHARED} state: IssueState!
  duplicateOf: Issue
  timelineItems(last: Int, itemTypes: [IssueTimelineItemsItemType!]): IssueTimelineItemsConnection!
}}
type IssueConnection {{ totalCount: Int!, pageInfo: PageInfo!, nodes: [Issue] }}
type PullRequestChangedFile {{ path: String! }}
type PullRequestChangedFileConnection {{ totalCount: Int!, nodes: [PullRequestChangedFile] }}
type PullRequest implements UniformResourceLocatable {{
  {_SHARED} state: PullRequestState!
  isDraft: Boolean!, baseRefName: String!, headRefName: String!, mergedAt: DateTime
  headRefOid: GitObjectID!, mergeable: MergeableState!
  statusCheckRollup: StatusCheckRollup
  latestOpinionatedReviews(last: Int, writersOnly: Boolean): PullRequestReviewConnection
  files(first: Int): PullRequestChangedFileConnection
  closingIssuesReferences(first: Int): IssueConnection
  timelineItems(last: Int, itemTypes: [PullRequestTimelineItemsItemType!]):
    PullRequestTimelineItemsConnection!
}}
type PullRequestConnection {{ totalCount: Int!, pageInfo: PageInfo!, nodes: [PullRequest] }}
type Repository {{
  databaseId: Int, nameWithOwner: String!, isArchived: Boolean!, hasIssuesEnabled: Boolean!
  hasPullRequestsEnabled: Boolean!
  isFork: Boolean!
  pullRequest(number: Int!): PullRequest
  pullRequests(first: Int, after: String, orderBy: IssueOrder, states: [PullRequestState!]):
    PullRequestConnection!
  issue(number: Int!): Issue
  issues(first: Int, after: String, orderBy: IssueOrder, states: [IssueState!]): IssueConnection!
}}
enum RepositoryAffiliation {{ OWNER }}
enum RepositoryOrderField {{ CREATED_AT }}
input RepositoryOrder {{ field: RepositoryOrderField!, direction: OrderDirection! }}
type RepositoryConnection {{ pageInfo: PageInfo!, nodes: [Repository] }}
interface RepositoryOwner {{ {_OWNED} }}
type Query {{
  repository(owner: String!, name: String!): Repository, viewer: User!
  repositoryOwner(login: String!): RepositoryOwner
}}
"""
SCHEMA = build_schema(_SDL)
OLD_SCHEMA = build_schema(re.sub(r"\n  (duplicateOf|hasPullRequestsEnabled|statusCheckRollup):.*", "", _SDL))


def execute(hub, query, variables):
    def repository(_, owner, name):
        if not (repo := hub.repos.get(f"{owner}/{name}".lower())):
            raise _error("NOT_FOUND", f"Could not resolve to a Repository with the name '{owner}/{name}'.")
        return {
            "databaseId": repo.id,
            "nameWithOwner": repo.name,
            "isArchived": repo.archived,
            "isFork": repo.fork,
            "hasPullRequestsEnabled": "pulls" not in repo.off,
            "hasIssuesEnabled": "issues" not in repo.off,
            "pullRequest": partial(_one, repo, repo.listed("pulls")),
            "pullRequests": partial(_list, repo, repo.listed("pulls")),
            "issue": partial(_one, repo, repo.listed("issues")),
            "issues": partial(_list, repo, repo.listed("issues")),
        }

    def owner(_, login):
        def repositories(_, first, after=None, **__):
            rest = [repo for repo in hub.owned(login) if repo.id > int(after or 0)]
            page = {"hasNextPage": len(rest) > first, "endCursor": str(rest[:first][-1].id)}
            return {"pageInfo": page, "nodes": [repository(_, *r.name.split("/")) for r in rest[:first]]}

        found = {"__typename": "Organization", "databaseId": hub.owner_ids[login.lower()]}
        return found | {"repositories": repositories} if hub.owned(login) else None

    document, unknown = _parsed(hub.schema, query)
    if unknown:
        about = [{"code": "undefinedField", "fieldName": name} for name in unknown]
        return {
            "errors": [{"message": f"Field '{a['fieldName']}' doesn't exist", "extensions": a} for a in about]
        }
    root = {"repository": repository, "repositoryOwner": owner, "viewer": {"login": BOT}}
    result = execute_sync(hub.schema, document, root, variable_values=variables)
    errors = [{"message": e.message, "path": e.path, **(e.extensions or {})} for e in result.errors or ()]
    return {"data": result.data} | ({"errors": errors} if errors else {})


@cache
def _parsed(schema, query):
    """The query, and the fields in it that the schema lacks."""
    document = parse(query)
    assert not validate(SCHEMA, document)
    return document, [error.nodes[0].name.value for error in validate(schema, document)]


def _error(kind, message):
    return GraphQLError(message, extensions={"type": kind})


def _one(repo, items, _, number):
    if number not in items:
        raise _error("NOT_FOUND", f"Could not resolve to an item with the number of {number}.")
    return _node(repo, items[number])


def _list(repo, items, _, first, orderBy, after=None, states=None):
    """A cursor holds the sort key of the last row, so an edit moves a row without shifting the others."""
    if not 1 <= first <= 100:
        raise _error("EXCESSIVE_PAGINATION", "Requesting more than 100 records exceeds the limit.")
    items = {number: one for number, one in items.items() if not states or one["state"].upper() in states}
    field, descending = orderBy["field"].lower(), orderBy["direction"] == "DESC"
    keys = [(pull[field], number) for number, pull in items.items()]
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
        "totalCount": len(items),
        "pageInfo": {"hasNextPage": len(keys) > first, "endCursor": cursor},
        "nodes": [_node(repo, items[number]) for _, number in page],
    }


def _node(repo, pull):
    author, paths = pull.get("author"), [*(pull.get("files") or pull.get("patches", ()))]
    return {
        "number": pull["number"],
        "title": pull["title"],
        "body": pull.get("body") or "",
        "state": pull["state"].upper(),
        "isDraft": pull.get("draft", False),
        "url": _url(repo, pull),
        "locked": pull.get("locked", False),
        "duplicateOf": pull.get("closed_as") and {"url": pull["closed_as"]},
        "timelineItems": partial(_timeline, repo, pull),
        "baseRefName": pull.get("base"),
        "headRefName": pull.get("head", "patch-1"),
        "headRefOid": pull.get("commit") or "0" * 40,
        "mergeable": pull.get("mergeable", "UNKNOWN"),
        "statusCheckRollup": partial(_checks, pull.get("checks")),
        "latestOpinionatedReviews": {"nodes": [{"state": state} for state in pull.get("reviews", ())]},
        "labels": {"nodes": [{"name": name} for name in pull.get("labels", ())]},
        "author": _actor(author),
        **{f"{event}At": pull.get(f"{event}_at") for event in ("created", "updated", "closed", "merged")},
        "files": lambda _, first: {"totalCount": len(paths), "nodes": [{"path": p} for p in paths[:first]]},
        "closingIssuesReferences": {
            "nodes": [{"number": n, "url": repo.url(n, "issues")} for n in pull.get("closes", ())]
        },
    }


def _checks(state, _):
    if state == "FORBIDDEN":
        raise _error(state, "Resource not accessible by personal access token")
    return state and {"state": state}


def _actor(login):
    return login and {"__typename": _kind(login), "login": login.removesuffix("[bot]")}


def _url(repo, item):
    return repo.url(item["number"], "pull" if item["number"] not in repo.issues else "issues")


def _timeline(repo, item, _, last, itemTypes):
    """An item's `events` are pairs, such as ("MarkedAsDuplicate", URL) or ("Reopened", None).

    Who did it and when may follow.
    """
    events = [
        {
            "__typename": f"{name}Event",
            "actor": _actor((by and by[0]) or None),
            "createdAt": [item["updated_at"], *by][-1],
        }
        | dict.fromkeys(("canonical", "duplicateOf"), url and {"__typename": "Issue", "url": url})
        for name, url, *by in item.get("events", ())
    ] + [
        {"__typename": "CommentDeletedEvent", "actor": _actor(actor), "deletedCommentAuthor": _actor(author)}
        for actor, author in repo.github.deleted_comments(item["number"])
    ]
    wanted = {name.replace("_", "") for name in itemTypes}
    return {"nodes": [event for event in events if event["__typename"].upper() in wanted][-last:]}


def rest_issue(repo, item):
    """To this part of the API, a pull request is an issue too."""
    return {
        "id": 10**10 + item["number"],
        "html_url": _url(repo, item),
        "number": item["number"],
        "title": item["title"],
        "body": item.get("body") or None,
        "state": "open" if item["state"] == "open" else "closed",
        "locked": item.get("locked", False),
        "user": {"login": item.get("author") or "ghost", "type": _kind(item.get("author") or "")},
        **{name: item.get(name) for name in ("created_at", "updated_at", "closed_at")},
    } | ({"pull_request": {"merged_at": item.get("merged_at")}} if item["number"] not in repo.issues else {})


def rest_pull(repo, pull):
    return {name: value for name, value in rest_issue(repo, pull).items() if name != "pull_request"} | {
        "url": f"{repo.github.api_url}/repos/{repo.name}/pulls/{pull['number']}",
        "draft": pull.get("draft", False),
        "base": {"ref": pull["base"], "repo": {"id": repo.id, "full_name": repo.name}},
        "head": {"ref": pull.get("head", "patch-1"), "repo": None},
        "merged_at": pull.get("merged_at"),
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
