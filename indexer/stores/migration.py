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

from indexer.forges import default_api_url, default_host, host_of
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

SAMPLE = 100  # records that are read for an address


def convert(
    notes: Iterable[Note], names: Iterable[str], records: Callable[[str], Iterable[PullRequest]]
) -> list[Note]:
    """Return format 2's entries for all the notes of a store, given its repositories and their records."""
    scopes: dict[str, dict[str, str]] = defaultdict(dict)
    for scope, name, text in notes:
        scopes[scope][name] = text
    shared = scopes.pop("", {})
    repos = {name: _repository(name, scopes[name], records) for name in names}
    for old, new in _renames(shared, repos):
        repos[new] = msgspec.structs.replace(repos[new], former_paths=(*repos[new].former_paths, old))
    values = [(key, *named) for key in repos for named in _of_repository(scopes[key])]
    values += [("", *named) for named in _of_store(shared, repos)]
    values += [(CATALOG, *named) for named in _catalog(repos)]
    return [(scope, entry_name(type(value), name), entry_text(value)) for scope, name, value in values]


def _repository(name: str, notes: Texts, records: Callable[[str], Iterable[PullRequest]]) -> Repository:
    """Take the host from the last sync or delivery, or else from the records, or else the default one."""
    api_url = _sync(notes)[0] or (default_api_url() if "webhook" in notes else None)
    if api_url:
        host = host_of(api_url)
        return Repository(key=name, host=host, path=name, forge="github", api_url=api_url, indexed=True)
    refs = (parse_ref(pull.url) for pull in islice(records(name), SAMPLE) if pull.url)
    hosts = (ref.repo.host for ref in refs if ref and ref.repo and ref.repo.host)
    return Repository(key=name, host=next(hosts, None) or default_host(), path=name, indexed=True)


def _sync(notes: Texts) -> tuple[str | None, SyncState | None]:
    with suppress(LookupError, TypeError, ValueError):  # format 1 also started over after an unreadable one
        note = json.loads(notes["github"])
        position = {name: note[name] for name in ("positions", "page_size") if name in note}
        return note["api_url"], msgspec.convert(note | {"position": position}, SyncState)
    return None, None


def _renames(notes: Texts, repos: Mapping[str, Repository]) -> Iterator[tuple[str, str]]:
    """Yield each former name, with the indexed name that it leads to."""
    steps = _family(notes, "renamed:")
    for old, new in steps.items():
        for _ in steps:  # no chain is longer, unless it is a circle
            new = new if new in repos else steps.get(new, new)
        if new in repos and new != old:
            yield old, new


def _of_repository(notes: Texts) -> Iterator[tuple[str, Value]]:
    for pair, text in _family(notes, "mark/").items():
        later, earlier = map(int, pair.split("/"))
        yield pair, Mark(later, earlier, "duplicate" if text == "duplicate" else "distinct")
    for number, text in _family(notes, "comment/").items():
        yield number, msgspec.json.decode(text, type=Comment)
    if settings := _family(notes, "comments/"):
        since = datetime.fromisoformat(settings["since"]) if "since" in settings else None
        yield "", CommentSettings("enabled" in settings, since)
    if state := _sync(notes)[1]:
        yield "", state


def _of_store(notes: Texts, repos: dict[str, Repository]) -> Iterator[tuple[str, Value]]:
    for digest, text in _family(notes, "token/").items():
        grant = msgspec.json.decode(text, type=Grant)
        scopes = {new for old in grant.scopes for new in _scopes(old, repos)}
        yield digest, msgspec.structs.replace(grant, scopes=tuple(sorted(scopes)))
    for digest, text in _family(notes, "session/").items():
        session = msgspec.json.decode(text, type=Session)
        yield digest, Session(session.token.removeprefix("token/"), session.expires_at)
    for digest, text in _family(notes, "link/").items():
        yield digest, msgspec.json.decode(text, type=SignInLink)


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


def _family(notes: Texts, prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): text for name, text in notes.items() if name.startswith(prefix)}
