"""Turns format 1's notes into format 2's metadata, for both stores.

No record moves: a repository's name in format 1 becomes its key.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import islice

import msgspec

from indexer.forges import default_host, default_site, site_at
from indexer.metadata import (
    CATALOG,
    Comment,
    CommentSettings,
    Grant,
    Lookup,
    Session,
    SignInLink,
    SyncState,
    Value,
    entry_name,
    entry_text,
    owner_scope,
)
from indexer.model import Mark, PullRequest, Repository
from indexer.refs import parse_ref

Note = tuple[str, str, str]  # a scope, a name and a text
Texts = Mapping[str, str]

_SAMPLE = 100  # records that are read for an address


def convert(
    notes: Iterable[Note], names: Iterable[str], records: Callable[[str], Iterable[PullRequest]]
) -> dict[str, dict[str, str]]:
    """Return format 2's entries by scope and name, from a store's notes, repositories and records."""
    scopes: dict[str, dict[str, str]] = defaultdict(dict)
    for scope, name, text in notes:
        scopes[scope][name] = text
    repos = {name: _repository(name, scopes[name], records) for name in names}
    for old, new in _renames(scopes[""], repos):
        repos[new] = msgspec.structs.replace(repos[new], former_paths=(*repos[new].former_paths, old))
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for scope, texts in scopes.items():
        for name, text in texts.items():
            try:
                if converted := _convert(name, texts, repos):
                    entries[scope][entry_name(type(converted[1]), converted[0])] = entry_text(converted[1])
            except (LookupError, TypeError, ValueError):  # it is of no use, but it is not ours to delete
                entries[scope][f"note/{name}"] = text
    for name, value in _catalog(repos):
        entries[CATALOG][entry_name(type(value), name)] = entry_text(value)
    return dict(entries)


def _convert(note: str, notes: Texts, repos: dict[str, Repository]) -> tuple[str, Value] | None:
    """Return the name and the value that a note becomes, or None if it becomes part of a repository."""
    text, (family, _, name) = notes[note], note.partition("/")
    match family:
        case "mark":
            later, earlier = map(int, name.split("/"))
            return name, Mark(later, earlier, "duplicate" if text == "duplicate" else "distinct")
        case "comment":
            return name, msgspec.json.decode(text, type=Comment)
        case "comments":
            since = notes.get("comments/since")
            enabled = "comments/enabled" in notes
            return "", CommentSettings(enabled, datetime.fromisoformat(since) if since else None)
        case "github":
            state = json.loads(text)
            position = {key: state[key] for key in ("positions", "page_size") if key in state}
            return "", msgspec.convert(state | {"position": position}, SyncState)
        case "token":
            grant = msgspec.json.decode(text, type=Grant)
            scopes = {new for old in grant.scopes for new in _scopes(old, repos)}
            return name, msgspec.structs.replace(grant, scopes=tuple(sorted(scopes)))
        case "session":
            session = msgspec.json.decode(text, type=Session)
            return name, Session(session.token.removeprefix("token/"), session.expires_at)
        case "link":
            return name, msgspec.json.decode(text, type=SignInLink)
    if note == "webhook" or note.startswith("renamed:"):
        return None
    raise LookupError(note)


def _repository(name: str, notes: Texts, records: Callable[[str], Iterable[PullRequest]]) -> Repository:
    """Take the host from the last sync, or else from the records' addresses, or else the default one."""
    api_url = None
    with suppress(LookupError, TypeError, ValueError):
        api_url = json.loads(notes["github"])["api_url"]
    refs = (parse_ref(pull.url) for pull in islice(records(name), _SAMPLE) if pull.url)
    hosts = (ref.repo.host for ref in refs if ref and ref.repo and ref.repo.host)
    host = site_at(api_url).name if api_url else next(hosts, None) or default_host()
    if not api_url and "webhook" in notes and host == default_host():
        api_url = default_site().api_url
    return Repository(key=name, host=host, path=name, api_url=api_url, indexed=True)


def _renames(notes: Texts, repos: Mapping[str, Repository]) -> Iterator[tuple[str, str]]:
    """Yield each former name, with the indexed name that it leads to."""
    steps = {name.removeprefix("renamed:"): new for name, new in notes.items() if name.startswith("renamed:")}
    for old, new in steps.items():
        for _ in steps:  # no chain is longer, unless it is a circle
            new = new if new in repos else steps.get(new, new)
        if new in repos and new != old:
            yield old, new


def _scopes(scope: str, repos: dict[str, Repository]) -> list[str]:
    """Bind a token's scope to what it reached. A name that is not indexed yet is reserved in `repos`."""
    if scope.endswith("/*"):
        hosts = {repo.host for repo in repos.values() if repo.indexed and repo.path.startswith(scope[:-1])}
        return [owner_scope(host, scope) for host in hosts or [default_host()]]
    if scope == "*" or scope in repos:
        return [scope]
    if followed := [repo.key for repo in repos.values() if scope in repo.former_paths]:
        return followed
    repos[scope] = Repository(key=scope, host=default_host(), path=scope)
    return [scope]


def _catalog(repos: dict[str, Repository]) -> Iterator[tuple[str, Value]]:
    holders = defaultdict(list)
    for key, repo in repos.items():
        yield key, repo
        for path in (repo.path, *repo.former_paths):
            holders[path].append(key)
    for path, keys in holders.items():
        yield path, Lookup(tuple(keys))
