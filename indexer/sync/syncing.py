"""Syncs one repository from its forge: the text from the API, and diffs from a cached clone."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

from filelock import Timeout
from msgspec.structs import replace

from indexer.errors import InputError, PrdupError, SourceError, StoreError
from indexer.forges import choose_site, clone_folder, connect, default_host, site_at, trusted_site
from indexer.forges.conventions import CONVENTIONS, conventions
from indexer.forges.forge import Forge, LimitError, MissingError, MovedError
from indexer.index import Index
from indexer.interface import Watcher, counted
from indexer.metadata import SyncSettings, SyncState
from indexer.model import Address, Changes, Kind, Repository, now
from indexer.refs import parse_repo
from indexer.sources.git import Clone
from indexer.sources.git.mirror import mirror
from indexer.sync.clones import index_heads
from indexer.sync.items import SyncedCollection
from indexer.sync.objections import hear

_ASKED = 100  # diffs for each write
_NEWEST = 10  # pages of each kind's history, which are read while the clone is fetched
# Catching up reads at most these pages of each kind, in these seconds, and is not tried again for this long.
_QUICK_PAGES, _QUICK_SECONDS, _PAUSE = 10, 10, timedelta(minutes=10)


class CloneError(SourceError):
    """The text is synced, but the diffs are not."""


class Synced(NamedTuple):
    """This says what a sync changed. `text` counts both kinds. After a rename, `repo` is the new name."""

    repo: str
    text: Changes
    diffs: Changes | None

    @property
    def has_news(self) -> bool:
        return any(one and (one.added or one.updated) for one in (self.text, self.diffs))


def sync(
    index: Index,
    repo: str | Repository,
    *,
    forge: str | None = None,
    api_url: str | None = None,
    token: str | None = None,
    diffs: bool = True,
    issues: bool | None = None,
    from_start: bool = False,
    pages: int | None = None,
    must_finish: bool = False,
    watcher: Watcher | None = None,
) -> Synced:
    """Fetch what changed on the repository's forge, and what no run has read yet, the open items first.

    With no token it ends at the rate limit, and tells the watcher what a later run will add.

    Args:
        index: The index to bring up to date.
        repo: The repository, which is created if it is new. The host of a name is trusted from now on, and
            that of a `Repository`, which may come from a shared store, only if it was before.
        forge: "github", "gitlab" or "gitea", for a host that does not show which it is. It is remembered.
        api_url: The forge's API, which also gives the repository's host. It is remembered.
        token: The default is the user's own for that host.
        diffs: Whether to keep a clone, and read the diffs from it.
        issues: Whether to sync the issues too. It is remembered, and at first they are.
        from_start: Whether to read every item again, even those that were removed. Marks and settings stay.
        pages: The most to read of each kind's older items, which leaves the rest to later runs.
        must_finish: Whether to raise at the rate limit even with no token.
        watcher: Hears of progress, messages and waits.
    """
    watcher = watcher or Watcher()
    if isinstance(repo, str):
        found = _indexed_or_new(index, locate(parse_repo(repo), forge, api_url))
        site = choose_site(found, repo, kind=forge, api_url=api_url)
    else:
        found, site = _indexed_or_new(index, repo.address), trusted_site(repo)
    with closing(connect(found, site=site, token=token, wait=watcher.wait)) as opened, index.store.loading():
        if limitation := opened.limitation():
            watcher.message(limitation)
        run = _Run(index, found, opened, watcher)
        pulls = run.pulls
        run.attempt(lambda: run.begin(from_start=from_start))
        settings = index.metadata(pulls.repo).get(SyncSettings) if pulls.repo.indexed else None
        with_issues = (settings or SyncSettings()).issues if issues is None else issues
        others = SyncedCollection(index, pulls.repo, "issue", opened, watcher)
        collections = [pulls, others] if with_issues else [pulls]
        run.remember(issues)
        with run.fetching(diffs):
            run.attempt(pulls.read_open)
            if with_issues:
                run.attempt(lambda: others.begin(from_start=from_start), others.read_open)
            run.attempt(*(partial(one.read_history, _NEWEST) for one in collections if pages is None))
        if run.limit and not pulls.repo.indexed:
            raise run.limit
        run.remember(issues)
        run.attempt(partial(pulls.finish, pages))
        with run.fetching(diffs and not run.limit):  # what was pushed while the history was read
            if with_issues:
                run.attempt(partial(others.finish, pages))
        if diffs:
            run.attempt(run.recover)
        for kind in get_args(Kind):
            hear(index, pulls.repo, kind, opened, watcher)
    name = (index.catalog.find(pulls.repo.address) or pulls.repo).name
    if run.limit and must_finish:
        raise run.limit
    if run.limit or not all(one.state.synced_at for one in collections):
        watcher.message(f"Still to come in {name}: {_still_to_come(collections)}. {run.limit or ''}".strip())
    if run.failure:
        problem = f"The text of {name} is indexed, but not its diffs (--no-diffs skips them)."
        raise CloneError(f"{problem} {run.failure}") from run.failure
    return Synced(name, sum((one.changes for one in collections), Changes()), run.diffs if diffs else None)


def locate(address: Address, forge: str | None, api_url: str | None) -> Address:
    """Put the address of a repository or an owner on the host of the API, if one is given."""
    if not api_url:
        return address
    if address.host not in (None, (named := site_at(api_url, forge)).name):
        raise InputError(f"{address} is not on {named.name}, which the API URL names.")
    return Address(named.name, named.prefix + named.full_name(address.path))


def catch_up(index: Index, repo: str, *, watcher: Watcher | None = None) -> bool:
    """Read a synced repository's latest changes if that is quick, and say whether the forge answered.

    It waits for no limit and repeats no request. A failure is only told to the watcher.

    Args:
        index: The index, which may be read-only.
        repo: An indexed repository.
        watcher: Hears of progress and messages.
    """
    found, deadline = index.catalog.resolve(repo), time.monotonic() + _QUICK_SECONDS
    state = index.metadata(found).get(SyncState)
    if not (found.api_url and state) or (state.tried_at and now() - state.tried_at < _PAUSE):
        return False
    if index.store.awaits_rebuild():
        return False
    has_clone = clone_folder(found.api_url, found.path).exists()
    if not has_clone and state.diffs_through:  # the diffs come from another machine, and cloning is slow
        return False
    try:
        index.metadata(found).put(replace(state, tried_at=now()))
    except StoreError:
        return False
    run, watcher = None, watcher or Watcher()
    try:
        with closing(connect(found, wait=_give_up, patience=0, deadline=deadline)) as forge:
            run = _Run(index, found, forge, watcher)
            collections = [run.pulls]
            run.pulls.begin(pages=_QUICK_PAGES)
            with run.fetching(has_clone, deadline):
                if index.syncs_issues(found):
                    collections.append(SyncedCollection(index, found, "issue", forge, watcher))
                    collections[1].begin(pages=_QUICK_PAGES)
        if run.failure:
            raise run.failure
        for one in collections:
            if one.pager.has_open:
                one.save(current_at=now())
    except (PrdupError, OSError) as error:
        watcher.message(f"Could not catch up, which `prdup index {found.name}` does. {error}")
    return bool(run and run.pulls.is_confirmed)


def _give_up(reason: str, _: float) -> None:
    raise SourceError(f"{reason}.")


class _Run:
    """A run is one sync of a repository. It goes on with the clone after the API's limit, and the reverse."""

    def __init__(self, index: Index, repo: Repository, forge: Forge, watcher: Watcher) -> None:
        self._index, self._forge, self._watcher = index, forge, watcher
        self.pulls, self.diffs = SyncedCollection(index, repo, "pull", forge, watcher), Changes()
        self.limit: LimitError | None = None
        self.failure: SourceError | None = None  # of the clone

    def attempt(self, *stages: Callable[[], None]) -> None:
        """Go through some stages, as far as the limit for those who have no token allows."""
        try:
            for stage in () if self.limit else stages:
                stage()
        except LimitError as error:
            if self._forge.token:
                raise
            self.limit = error

    def begin(self, *, from_start: bool) -> None:
        """Begin the pull requests, and follow a rename, whether the caller gave the old name or the new."""
        pulls, repo = self.pulls, self.pulls.repo
        try:
            pulls.begin(from_start=from_start)
        except MissingError:
            if repo.indexed and not pulls.state.missing_since:
                pulls.save(missing_since=now())
            raise
        except MovedError as moved:
            if repo.indexed:
                self._index.catalog.rename(repo, moved.path)
            _follow(repo.path, moved.path, self._forge, self._watcher)
            pulls.repo = _indexed_or_new(self._index, Address(repo.host, moved.path))
            pulls.begin(from_start=from_start)
        else:
            if not repo.indexed and pulls.repo.former_paths:
                _follow(pulls.repo.former_paths[-1], repo.path, self._forge, self._watcher)

    def remember(self, issues: bool | None) -> None:
        if issues is not None and self.pulls.repo.indexed:
            self._index.metadata(self.pulls.repo).put(SyncSettings(issues))

    def recover(self) -> None:
        """Read the diffs whose refs the forge has deleted: from their commits, or else from its API."""
        pulls, forge = self.pulls, self._forge
        if self.failure or not (forge.prunes_refs and (lacking := pulls.without_files())):
            return
        heads = forge.heads(pulls.repo, lacking)
        with self._surviving(), self._mirror(heads) as fetched:
            self._watcher.progress("Fetching commits", 0, None)
            self._read(Clone(fetched(None)))
            self._ask_for_diffs(pulls.without_files())

    @contextmanager
    def fetching(self, wanted: bool, deadline: float = math.inf) -> Iterator[None]:
        """Fetch the clone during a block if any head may have moved, and read it afterwards."""
        pulls, fetched = self.pulls, None
        newest, repo = pulls.pager.newest, pulls.repo
        # A push counts as a change. If the API has not answered, another repository may have taken the name.
        is_due = newest != pulls.state.diffs_through if pulls.is_confirmed else not repo.api_url
        with ExitStack() as stack:
            with self._surviving():
                if wanted and is_due and not self.failure:
                    fetched = stack.enter_context(self._mirror({}))
            yield
            with self._surviving():
                if fetched:
                    self._watcher.progress("Fetching commits", 0, None)
                    self._read(Clone(fetched(None if deadline == math.inf else deadline - time.monotonic())))
                    pulls.save(diffs_through=newest if pulls.pager.has_open else None)

    def _mirror(self, heads: dict[int, str]) -> AbstractContextManager[Callable[[float | None], Path]]:
        forge, repo = self._forge, self.pulls.repo
        folder, refs = clone_folder(forge.api_url, repo.path), CONVENTIONS[forge.kind].pull_refs
        return mirror(folder, forge.clone_url(repo), refs, forge.token, heads)

    def _read(self, clone: Clone) -> None:
        index, pulls, forge = self._index, self.pulls, self._forge
        if not pulls.repo.api_url:  # the limit was used up before the first request
            repo = index.catalog.reserve(pulls.repo.address)
            index.add_to(repo, [])
            pulls.repo = index.catalog.update(repo, forge=forge.kind, api_url=forge.api_url, indexed=True)
        # Once the forge has given every number, the other refs are those of deleted pull requests.
        new = () if pulls.state.synced_at or pulls.pager.has_all else clone.heads.keys() - pulls.removed()
        ended_by = pulls.pager.newest if pulls.pager.has_open and not pulls.state.synced_at else None
        try:
            self.diffs += index_heads(index, pulls.repo, clone, self._watcher, new=new, ended_by=ended_by)
        finally:
            pulls.count_from_git()
            pulls.save()
        if conventions(pulls.repo).fast_forwards:
            self.attempt(partial(self._ask_for_lost_diffs, clone))

    def _ask_for_lost_diffs(self, clone: Clone) -> None:
        """Get from the API the diffs of which git has only the last commit."""
        if lost := list(filter(clone.graph.is_fast_forwarded, clone.heads)):
            stored = self._index.store.snapshot(self.pulls.repo.pulls).pulls(lost).values()
            self._ask_for_diffs([one.number for one in stored if one.origin("diff").source == "git"])

    def _ask_for_diffs(self, numbers: list[int]) -> None:
        for done in range(0, len(numbers), _ASKED):
            self._watcher.progress("Diffs from the API", done, len(numbers))
            self.pulls.fetch(numbers[done : done + _ASKED], diffs=True)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            name = self.pulls.repo.name
            self._watcher.message(f"Another run is reading the diffs of {name}, so this one leaves them out.")
        except SourceError as error:
            self.failure = error


def _still_to_come(collections: list[SyncedCollection]) -> str:
    lacking = []
    for one, noun in zip(collections, ("pull requests", "issues"), strict=False):
        if one.state.from_git:
            count = counted(one.state.from_git, "pull request")
            lacking.append(f"the text of {count}, which until then are found by their commits and diffs")
        elif not one.state.synced_at:
            lacking.append(f"{'older' if one.state.current_at else 'more'} {noun}")
    return "; ".join(lacking) or "the latest changes"


def _indexed_or_new(index: Index, address: Address) -> Repository:
    """Return the repository at an address. A new one has no key yet, so that a typo leaves nothing."""
    host = address.host or default_host()
    return index.catalog.find(address) or Repository(key="", host=host, path=address.path)


def _follow(old: str, new: str, forge: Forge, watcher: Watcher) -> None:
    """Announce a rename, and move the cached clone along."""
    watcher.message(f"{old} is now {new}, and is indexed under that name.")
    source, target = clone_folder(forge.api_url, old), clone_folder(forge.api_url, new)
    if source.exists() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
