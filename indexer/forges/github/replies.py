"""Turns the pull requests and files in GitHub's replies into records."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from indexer.analysis.diffs import fit, without_context
from indexer.forges.forge import ForgeError
from indexer.model import Origin, Record

Json = dict[str, Any]

_EVENTS = ("created", "updated", "closed", "merged")


def from_graphql(node: Json) -> Record:
    """Read a pull request of the GraphQL API, where any list and any entry of one may be null."""
    author, files, issues = node["author"], node.get("files"), node["closingIssuesReferences"]
    home = node["url"].rpartition("/pull/")[0] + "/"  # another repository's numbers would pass for ours
    record = _record(
        node,
        state=node["state"].lower(),
        author=author and author["login"] + ("[bot]" if author["__typename"] == "Bot" else ""),
        draft=node["isDraft"],
        url=node["url"],
        base=node["baseRefName"],
        head=node["headRefName"],
        closes=issues and [issue["number"] for issue in _nodes(issues) if issue["url"].startswith(home)],
        **{f"{event}_at": node[f"{event}At"] for event in _EVENTS},
    )
    if not files:
        return record
    paths = [file["path"] for file in _nodes(files)]
    return _with_paths(record, paths, cut=len(paths) < files["totalCount"])


def from_rest(pull: Json) -> Record:
    """Read a pull request of the REST API, which has no files or closing issues."""
    return _record(
        pull,
        state="merged" if pull["merged_at"] and pull["state"] != "open" else pull["state"],
        author=pull["user"] and pull["user"]["login"],
        draft=pull.get("draft"),
        url=pull["html_url"],
        base=pull["base"]["ref"],
        head=pull["head"]["ref"],
        **{f"{event}_at": pull[f"{event}_at"] for event in _EVENTS},
    )


def with_files(record: Record, files: list[Json], *, cut: bool) -> Record:
    """Add the paths and the diff from REST's list of a pull request's files."""
    diff = fit([_section(file).encode(errors="replace") for file in files])
    return _with_paths(replace(record, diff=diff), [file["filename"] for file in files], cut=cut)


def _record(pull: Json, **fields: object) -> Record:
    fields |= {"number": pull["number"], "title": _text(pull["title"]), "body": _text(pull["body"] or "")}
    try:
        return msgspec.convert(fields | {"source": "forge"}, Record)
    except msgspec.ValidationError as error:
        raise ForgeError(f"GitHub sent a record that cannot be read: {error}") from error


def _with_paths(record: Record, paths: list[str], *, cut: bool) -> Record:
    record = replace(record, files=tuple(map(_text, paths)))
    if not cut:
        return record
    return replace(
        record, inferred=("files",), origins={"files": Origin("forge", record.updated_at, cut=True)}
    )


def _nodes(connection: Json) -> Iterator[Json]:
    return filter(None, connection["nodes"] or ())


def _text(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can spell and no store takes."""
    return text.encode(errors="replace").decode()


def _section(file: Json) -> str:
    new = file["filename"].replace("\n", r"\n")
    old = file.get("previous_filename", new).replace("\n", r"\n")
    lines = ["", f"diff --git a/{old} b/{new}"]
    if file.get("patch"):
        lines.append("--- /dev/null" if file.get("status") == "added" else f"--- a/{old}")
        lines.append("+++ /dev/null" if file.get("status") == "removed" else f"+++ b/{new}")
        lines += without_context(file["patch"])
    return "\n".join(lines)
