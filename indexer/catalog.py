"""Decides which repository a name means, and adds, renames and ties repositories to their forge."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec.structs import replace

from indexer.errors import InputError, NotIndexedError, UnknownRepositoryError
from indexer.forges import default_host, delete_clone
from indexer.forges.forge import Batch, Forge, ReplacedError
from indexer.metadata import CATALOG, Lookup, Owner, Removed
from indexer.model import Address, Record, Repository
from indexer.refs import parse_owner, parse_repo
from indexer.stores.protocol import History, Store

# Records that tell whether a forge has the same history. Fewer could all have been deleted or retitled.
_FEWEST_SAMPLED, _MOST_SAMPLED = 3, 8


class Catalog:
    """A catalog lists a store's repositories. One that `visible` refuses seems not to exist."""

    def __init__(self, store: Store) -> None:
        self.visible: Callable[[Repository], bool] = lambda _: True
        self.store, self._metadata = store, store.metadata(CATALOG)
        # Each recent path has a list: a revision of the catalog, and the path's holders as of then or later.
        self._queried: Callable[[str], list[Any]] = lru_cache(1024)(lambda _: [None, []])
        self._only: Lookup | None = None

    def only(self, repos: list[Repository]) -> "Catalog":
        """Return a catalog of these, while they keep their sources. It spends no time on any other."""
        view, sources = Catalog(self.store), {(repo.key, repo.forge_id, repo.api_url) for repo in repos}
        view.visible = lambda repo: (repo.key, repo.forge_id, repo.api_url) in sources
        view._only = Lookup(tuple({repo.key for repo in repos}))
        return view

    def repositories(self) -> list[Repository]:
        """Return the indexed repositories, by name."""
        stored = self._holders("") if self._only else self._metadata.list(Repository).values()
        indexed = list(filter(self._shows, map(self._checked, stored)))
        paths = Counter(repo.path for repo in indexed)
        named = [replace(repo, shares_path=paths[repo.path] > 1) for repo in indexed]
        return sorted(named, key=lambda repo: repo.name)

    def by_key(self, key: str) -> Repository | None:
        repo = self._metadata.get(Repository, key)
        return repo and self._checked(repo)

    def find(self, address: Address) -> Repository | None:
        """Return the indexed repository at an address, if there is one."""
        return self._choose(address, self._holders(address.path))

    def resolve(self, name: str) -> Repository:
        """Return the indexed repository that a name means, or say why there is none."""
        address = parse_repo(name)
        if repo := self.find(address):
            return repo
        raise self._absence(address)

    def select(self, name: str) -> list[Repository]:
        """Return the repository that a name means, or else all the indexed ones of that owner."""
        try:
            return [self.resolve(name)]
        except (InputError, NotIndexedError):
            if not (owner := parse_owner(name)):
                raise
            if owned := [repo for repo in self.repositories() if repo.address.is_under(owner)]:
                _require_one_host(owner, {repo.host for repo in owned})
                return owned
            raise UnknownRepositoryError(str(owner)) from None

    def others(self, home: Repository, names: Iterable[str]) -> list[History]:
        """Open the repositories that some names select, without the query's own."""
        found = {repo.key: repo for name in sorted(set(names)) for repo in self.select(name)}
        return [History(self.store, repo) for key, repo in found.items() if key != home.key]

    def owners(self) -> list[Owner]:
        return list(self._metadata.list(Owner).values())

    def owner(self, name: str) -> Owner | None:
        """Return the followed owner that a name means."""
        given = parse_owner(name)
        found = [one for one in self.owners() if given in (one.address, (None, one.path))]
        _require_one_host(given, {one.host for one in found})
        return found[0] if found else None

    def follower(self, repo: Address) -> Owner | None:
        """Return the nearest followed owner of a repository."""
        above = (one for one in self.owners() if repo.is_under(one.address))
        return max(above, key=lambda one: one.path, default=None)

    def follow(self, owner: Owner) -> None:
        self._metadata.put(owner, str(owner.address))

    def unfollow(self, owner: Owner) -> None:
        self._metadata.delete(Owner, str(owner.address))

    def synced(self, host: str, forge_id: str | None) -> Repository | None:
        """Return the repository that is synced under a forge's id, whatever its name is there now."""
        return next((r for r in self._holders(f"{host}#{forge_id}") if r.indexed and r.api_url), None)

    def synced_under(self, owner: Owner) -> list[Repository]:
        """Return an owner's repositories that have a source, which only a sync gives and no upload."""
        return [repo for repo in self.repositories() if repo.api_url and repo.address.is_under(owner.address)]

    def remove(self, repo: Repository) -> None:
        """Forget a repository with its clone, and note that no owner's list should bring it back."""
        if repo.forge_id:
            self._metadata.put(Removed(), f"{repo.host}#{repo.forge_id}")
        delete_clone(repo)
        self.store.drop(repo.collection("issue"))
        self.store.drop(repo.pulls)
        self.update(repo, indexed=False, api_url=None)

    def was_removed(self, repo: Repository) -> bool:
        """Say whether it was removed, and has not been synced by its name since."""
        removed = self._metadata.get(Removed, f"{repo.host}#{repo.forge_id}")
        return bool(removed) and not self.synced(repo.host, repo.forge_id)

    def history(self, name: str) -> History:
        """Open a repository for a query. While the catalog is unchanged, the name is not looked up again."""
        address, revision = parse_repo(name), None
        checked, holders = self._queried(address.path)
        with suppress(InputError, NotIndexedError):
            if repo := self._choose(address, holders):
                history = History(self.store, repo)
                if (revision := history.snapshot.catalog_revision) == checked:
                    return history
        holders = self._holders(address.path)
        with suppress(NotIndexedError):  # it was removed a moment ago
            if repo := self._choose(address, holders):
                self._queried(address.path)[:] = revision, holders
                return History(self.store, repo)
        raise self._absence(address)

    def require_reach(self, address: Address) -> Repository:
        """Return the repository that a write to an address would go to. A new one has no key yet."""
        if repo := self.find(address):
            return repo
        host = address.host or default_host()
        repo = self._at(Address(host, address.path)) or Repository(key="", host=host, path=address.path)
        if not self.visible(repo):
            raise self._absence(address)
        return repo

    def reserve(self, address: Address) -> Repository:
        """Return the repository at an address, giving it a key if it has none. That does not index it."""
        while not (repo := self.require_reach(address)).key:
            # Read before the second look, so that the swap fails if another writer comes after it.
            lookup = self._metadata.get(Lookup, address.path)
            if not self._at(repo.address):
                repo = replace(repo, key=os.urandom(8).hex())
                self._metadata.put(repo, repo.key)
                if self._enter(repo.key, address.path, lookup):
                    break
                self._metadata.delete(Repository, repo.key)
        return repo

    def update(self, repo: Repository, **changes: Any) -> Repository:
        """Change some of a repository's fields, keeping what other writers have done to the rest."""
        while stored := self._metadata.get(Repository, repo.key):
            changed = replace(stored, **changes)
            if changed == stored or self._metadata.swap(Repository, repo.key, stored, changed):
                break
        return replace(repo, **changes)

    def rename(self, repo: Repository, path: str) -> Repository:
        """Give a repository another path on its host. Two histories are never merged."""
        if path == repo.path:
            return repo
        while True:
            lookup, held = self._metadata.get(Lookup, path), self._at(Address(repo.host, path))
            if held and held.key != repo.key:
                if held.indexed:
                    raise InputError(
                        f"{repo.name} cannot take the name {path}, because another repository is indexed "
                        "under it. Remove one of the two with `prdup remove`."
                    )
                self._metadata.delete(Repository, held.key)
            if self._enter(repo.key, path, lookup):
                break
        former = tuple(old for old in (*repo.former_paths, repo.path) if old != path)
        renamed = self.update(repo, path=path, former_paths=former)
        return self.find(renamed.address) or renamed

    def bind(self, repo: Repository, forge: Forge, batch: Batch) -> Repository:
        """Record the id in a forge's answer. A repository that has that id already is renamed to this one."""
        if (repo.forge_id, repo.api_url) == (batch.forge_id, forge.api_url):
            return repo
        if repo.indexed and not (repo.api_url and repo.forge_id) and self._contradicts(repo, forge, batch):
            if repo.api_url:
                raise ReplacedError(repo)
            raise InputError(
                f"{repo.path} on {repo.host} has another history than the one indexed as {repo.name}, so "
                "nothing was changed. To keep both, export yours and index it under another name. Then run "
                f"`prdup remove {repo.name}`, and sync again."
            )
        name, held = f"{repo.host}#{batch.forge_id}", self._at(repo.address)
        for same in self._holders(name):
            if same.indexed or not (held and held.indexed):
                held = self.rename(same, repo.path)
        if held and not held.indexed and held.forge_id not in (None, batch.forge_id):
            # The tokens of a removed repository must not reach the one that took its name.
            self._metadata.delete(Repository, held.key)
        repo = self.reserve(repo.address)
        self._metadata.put(Lookup((repo.key,)), name)
        return self.update(repo, forge=forge.kind, forge_id=batch.forge_id, api_url=forge.api_url)

    def adopt(self, repo: Repository, forge: str | None, forge_id: str | None, api_url: str | None) -> bool:
        """Take the source that an export names, unless the repository has one. Say whether the two agree.

        As with any stored source, `connect` sends a token there only if the user has chosen that API.
        """
        if repo.forge_id and forge_id not in (None, repo.forge_id):
            return False
        if not repo.api_url:
            self.update(repo, forge=repo.forge or forge, forge_id=repo.forge_id or forge_id, api_url=api_url)
        if forge_id:  # so that `bind` finds it after a rename
            self._metadata.swap(Lookup, f"{repo.host}#{forge_id}", None, Lookup((repo.key,)))
        return True

    def _contradicts(self, repo: Repository, forge: Forge, batch: Batch) -> bool:
        """Say whether the forge knows none of a sample of records, where a file or format 1 gave no id."""
        records = self.store.records(repo.pulls, diffs=False)
        ours = {one.number: one for one in records if "title" not in one.inferred}
        if len(ours) < (1 if repo.api_url else _FEWEST_SAMPLED):
            return False
        sample = sorted(ours, reverse=True)[:: math.ceil(len(ours) / _MOST_SAMPLED)]
        batches = chain([batch], (forge.item(repo, "pull", number, diff=False) for number in sample))
        theirs = (one for some in batches for one in some.items if one.number in ours)
        slack = timedelta(days=0 if repo.api_url else 1)  # a file's date can have lost its time or its zone
        return not any(_is_same(ours[one.number], one, slack) for one in theirs)

    def _checked(self, repo: Repository) -> Repository:
        """Notice the records of a first write that was cut short before it could say that they are there."""
        with suppress(NotIndexedError):
            if not repo.indexed and self.store.status(repo.pulls):
                return replace(repo, indexed=True)
        return repo

    def _holders(self, name: str) -> list[Repository]:
        lookup = self._only or self._metadata.get(Lookup, name) or Lookup()
        return list(filter(None, map(self.by_key, lookup.keys)))

    def _at(self, address: Address) -> Repository | None:
        """Return the repository that holds an address, even if it is not indexed or not visible."""
        return next((repo for repo in self._holders(address.path) if repo.address == address), None)

    def _enter(self, key: str, path: str, lookup: Lookup | None) -> bool:
        """Add a key to a path's lookup, unless that has changed since it was read."""
        keys = tuple(dict.fromkeys((*(lookup.keys if lookup else ()), key)))
        return self._metadata.swap(Lookup, path, lookup, Lookup(keys))

    def _shows(self, repo: Repository) -> bool:
        return repo.indexed and self.visible(repo)

    def _choose(self, address: Address, holders: list[Repository]) -> Repository | None:
        namesakes = [repo for repo in holders if repo.path == address.path and self._shows(repo)]
        fitting = [repo for repo in namesakes if address.host in (None, repo.host)]
        if len(fitting) > 1:
            names = " and ".join(sorted(str(repo.address) for repo in fitting))
            raise InputError(f"{address} is the name of {names}. Write the one that you mean.")
        if not fitting:
            return None
        return replace(fitting[0], shares_path=True) if len(namesakes) > 1 else fitting[0]

    def _absence(self, address: Address) -> NotIndexedError:
        for repo in reversed(self._holders(address.path)):
            if address.path in repo.former_paths and address.host in (None, repo.host) and self._shows(repo):
                new = (self.find(repo.address) or repo).name
                return NotIndexedError(f"{address} was renamed. Ask for {new} instead.")
        return UnknownRepositoryError(str(address))


def _require_one_host(owner: Address | None, hosts: set[str]) -> None:
    if len(hosts) > 1:
        raise InputError(f"{owner} is on {' and '.join(sorted(hosts))}. Write HOST/OWNER.")


def _is_same(ours: Record, theirs: Record, slack: timedelta) -> bool:
    """Say whether two records of a number are of one item, whose title may have been edited."""
    a, b = ours.created_at, theirs.created_at
    return ours.title == theirs.title or bool(a and b and abs(a - b) <= slack)
