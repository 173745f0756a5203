"""Turns the pull requests, issues and files in GitHub's replies into records."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from indexer.forges.forge import Standing
from indexer.forges.rest import EVENTS, Json, make_record, with_paths
from indexer.model import Live, Record

_CHECKS = {"SUCCESS": "passing", "FAILURE": "failing", "ERROR": "failing", None: "none"}
_CONFLICTS = {"CONFLICTING": "yes", "MERGEABLE": "no"}


def from_graphql(node: Json) -> Record:
    """Read an item of the GraphQL API, where any list and any entry of one may be null."""
    files, issues = node.get("files"), node.get("closingIssuesReferences")
    home = node["url"].rsplit("/", 2)[0] + "/"  # another repository's numbers would pass for ours
    record = make_record(
        node["number"],
        node["title"],
        node["body"],
        kind="pull" if "isDraft" in node else "issue",
        state=node["state"].lower(),
        author=login(node["author"]),
        draft=node.get("isDraft"),
        url=node["url"],
        base=node.get("baseRefName"),
        head=node.get("headRefName"),
        closes=issues and [issue["number"] for issue in nodes(issues) if issue["url"].startswith(home)],
        declared_duplicate_of=node.get("timelineItems") and _originals(node),
        **{f"{event}_at": node.get(f"{event}At") for event in EVENTS},
    )
    if not files:
        return record
    paths = [file["path"] for file in nodes(files)]
    return with_paths(record, paths, cut=len(paths) < files["totalCount"])


def standing(node: Json, viewer: str, archived: bool) -> Standing:
    """Read an item of the standings query. A fact whose field is missing stays unknown."""
    live = {"conflicts": _CONFLICTS.get(node.get("mergeable", ""), "unknown")}
    if "statusCheckRollup" in node:
        live["checks"] = _CHECKS.get((node["statusCheckRollup"] or {}).get("state"), "pending")
    if "latestOpinionatedReviews" in node:
        reviews = nodes(node["latestOpinionatedReviews"])
        said = {review["state"].lower().replace("_", " ") for review in reviews}
        live["reviews"] = next((word for word in ("changes requested", "approved") if word in said), "none")
    ours = (event["createdAt"] for event in nodes(node["closings"]) if is_account(event["actor"], viewer))
    return Standing(
        from_graphql(node),
        node["locked"] or archived,
        tuple(label["name"] for label in nodes(node["labels"])),
        node.get("headRefOid"),
        next(map(datetime.fromisoformat, ours), None),
        msgspec.convert(live, Live),
    )


def _originals(node: Json) -> list[int]:
    """Replay an item's events, and return the others of its list that it is still a duplicate of."""
    closed_as = (node.get("duplicateOf") or {}).get("url", "")
    urls = {closed_as}
    for event in nodes(node["timelineItems"]):
        url = (event.get("canonical") or event.get("duplicateOf") or {}).get("url", "")
        if event["__typename"] == "UnmarkedAsDuplicateEvent":
            urls.discard(url)
        elif event["__typename"] == "ReopenedEvent":
            urls.discard(closed_as)
        else:
            urls.add(url)
        if event["__typename"] == "ClosedEvent":
            closed_as = url
    # An original's own events name itself.
    places = (url.rpartition("/") for url in urls - {node["url"]})
    return sorted(int(number) for home, _, number in places if home == node["url"].rpartition("/")[0])


def login(account: Json | None) -> str | None:
    """Return an account's name as REST writes it."""
    return account["login"] + ("[bot]" if account.get("__typename") == "Bot" else "") if account else None


def is_account(account: Json | None, viewer: str) -> bool:
    return login(account) in (viewer, f"{viewer}[bot]")


def nodes(connection: Json | None) -> Iterator[Json]:
    return filter(None, (connection or {}).get("nodes") or ())
