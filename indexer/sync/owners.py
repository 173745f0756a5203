"""Follows an owner: lists its repositories, and syncs those that are new or have changed."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import Any, ClassVar, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from indexer.errors import InputError, NotIndexedError, SourceError
from indexer.forges import choose_site, connect, default_host, site_at
from indexer.forges.forge import ForgeError, MissingError, UnavailableError, concerns_all
from indexer.forges.http import OverloadError
from indexer.index import Index
from indexer.interface import Watcher
from indexer.metadata import Owner, SyncState, Unconfirmed
from indexer.model import Changes, Kind, Repository, now
from indexer.refs import parse_owner
from indexer.sync.syncing import Synced, locate, sync


class _Stamp(Struct, frozen=True):
    family: ClassVar[str] = "stamp"

    text: str


class OwnerSynced(NamedTuple):
    """This says what became of each of an owner's repositories, by name."""

    owner: str
    synced: list[Synced]
    left_out: dict[str, list[str]]  # by the reason: "fork", "archived", "removed" or "gone"
    failed: dict[str, str]  # with the cause


def sync_owner(
    index: Index,
    owner: str | Owner,
    *,
    forge: str | None = None,
    api_url: str | None = None,
    token: str | None = None,
    issues: bool | None = None,
    watcher: Watcher | None = None,
    **options: Any,
) -> OwnerSynced:
    """Sync the repositories of a user, organization or group, and follow it from now on.

    One that fails stops no other. A rate limit or a rejected token, which would fail all, is raised.

    Args:
        index: The index to bring up to date.
        owner: OWNER, HOST/OWNER or a URL. The host of an `Owner` is trusted only if it was before.
        forge: As for `sync`.
        api_url: As for `sync`.
        token: As for `sync`.
        issues: Whether to sync the issues too. It is remembered for the repositories that appear later.
        watcher: As for `sync`. It hears of each repository that has changed.
        options: `diffs` and `from_start`, as for `sync`.
    """
    watcher = watcher or Watcher()
    wanted = owner if isinstance(owner, Owner) else _chosen(index, owner, forge, api_url)
    wanted, due, left_out = list_owner(index, wanted, watcher, token)
    index.catalog.follow(wanted if issues is None else replace(wanted, issues=issues))
    options |= {"token": token, "issues": issues, "watcher": watcher, "must_finish": True}
    synced = list[Synced]()

    def work(repo: Repository) -> None:
        try:
            synced.append(done := sync_listed(index, repo, due[repo], **options))
        except MissingError:
            if due[repo] is not None:
                raise
            left_out.setdefault("gone", []).append(repo.name)
        except OverloadError:
            try:
                list_owner(index, wanted, watcher, token)
            except OverloadError as error:  # so the fault is the forge's, and not this repository's
                raise UnavailableError(str(error)) from error
            raise
        else:
            if done.text.added or done.text.updated:
                watcher.message(f"{done.repo}: {done.text.added:,} added, {done.text.updated:,} updated.")

    return OwnerSynced(
        str(wanted.address) if "/" in wanted.path else wanted.path, synced, left_out, for_each(due, work)
    )


def sync_named(index: Index, name: str, **options: Any) -> Synced | OwnerSynced:
    """Sync a repository or an owner. Where groups nest, only the forge can say which a new name is."""
    owner, is_repo = parse_owner(name), False
    with suppress(InputError, NotIndexedError):
        is_repo = bool(index.catalog.resolve(name))
    if api_url := options.get("api_url"):  # where "my.team/shop" is a repository, and names no host
        is_repo |= owner is not None and owner.host not in (None, site_at(api_url, options.get("forge")).name)
    if not owner or is_repo:
        return sync(index, name, **options)
    if index.catalog.owner(name) or "/" not in owner.path:
        return sync_owner(index, name, **options)
    try:
        return sync(index, name, **options)
    except (MissingError, InputError) as missing:  # the second is from a forge in a folder of its host
        try:
            return sync_owner(index, name, **options)
        except ForgeError as error:
            raise (error if concerns_all(error) else missing) from None


def list_owner(
    index: Index, owner: Owner, watcher: Watcher, token: str | None = None
) -> tuple[Owner, dict[Repository, str | None], dict[str, list[str]]]:
    """Return the owner with its id, what to sync (with a stamp, if it is listed), and what is left out."""
    with closing(connect(owner.repo(owner.path), token=token, wait=watcher.wait)) as forge:
        try:
            listed = {one.forge_id: one for one in forge.repositories(owner.path)}
        except ForgeError as error:
            if error.status != 404:
                raise
            raise ForgeError(f"{owner.host} has no user, organization or group {owner.path}.", 404) from None
    forge_id = next((one.owner_id for one in listed.values()), owner.forge_id)
    if owner.forge_id not in (None, forge_id):
        advice = f"Index the new name, and run `prdup remove {owner.address}`."
        raise ForgeError(f"Another account has taken the name {owner.path} on {owner.host}. {advice}")
    ours = {repo.forge_id: repo for repo in index.catalog.synced_under(owner)}
    # A sync of one that is not listed finds out whether it was transferred or deleted.
    due: dict[Repository, str | None] = {repo: None for repo in ours.values() if repo.forge_id not in listed}
    left_out = dict[str, list[str]]()
    # A renamed one goes first, since a new one may have taken its name.
    for one in sorted(listed.values(), key=lambda one: (one.forge_id not in ours, one.path)):
        held, new = ours.get(one.forge_id), owner.repo(one.path, one.forge_id)
        reasons = {
            "removed": index.catalog.was_removed(new),
            "fork": one.is_fork,
            "archived": one.is_archived,
        }
        if not held and (why := next(filter(reasons.get, reasons), None)):
            left_out.setdefault(why, []).append(new.name)
        else:
            due[held if held and held.path == one.path else new] = one.stamp
    return replace(owner, forge_id=forge_id), due, left_out


def sync_listed(index: Index, repo: Repository, stamp: str | None, **options: Any) -> Synced:
    """Sync a repository, unless its stamp in the owner's list is the one that its last sync started from."""
    if index.catalog.was_removed(repo):
        raise NotIndexedError(f"{repo.name} was removed while it waited for its sync.")
    if options.get("issues") is None and not (repo.indexed or index.catalog.synced(repo.host, repo.forge_id)):
        options["issues"] = not (owner := index.catalog.follower(repo.address)) or owner.issues
    # With the date in it, each day's first run asks the repository itself, in case a stamp missed a change.
    noted = _Stamp(f"{stamp} {now():%F} {options.get('diffs', True)}")
    if repo.indexed and index.metadata(repo).get(_Stamp) == noted and not options.get("from_start"):
        kinds = get_args(Kind)[: 1 + (has_issues := index.syncs_issues(repo))]
        scopes = [index.metadata(repo, kind) for kind in kinds]
        if options.get("issues") in (None, has_issues) and not any(one.get(Unconfirmed) for one in scopes):
            for scope in scopes:
                if (state := scope.get(SyncState)) and state.synced_at:
                    scope.swap(SyncState, "", state, replace(state, synced_at=now(), missing_since=None))
            return Synced(repo.name, Changes(), None)
    done = sync(index, repo, **options)
    if stamp:
        index.metadata(index.catalog.resolve(done.repo)).put(noted)
    return done


def for_each(repos: Iterable[Repository], work: Callable[[Repository], object]) -> dict[str, str]:
    """Work on each repository, and return the failures. One that all the rest would share is raised."""
    failed, repos = dict[str, str](), list(repos)
    for place, repo in enumerate(repos):
        try:
            work(repo)
        except (SourceError, InputError, NotIndexedError) as error:
            if concerns_all(error):
                before = f" Before that, {', '.join(failed)} failed." if failed else ""
                raise SourceError(
                    f"Stopped at {repo.name}, after {place:,} of {len(repos):,} repositories. {error}{before}"
                ) from error
            failed[repo.name] = str(error)
    return failed


def _chosen(index: Index, name: str, forge: str | None, api_url: str | None) -> Owner:
    """Return the owner that the user has named, and trust its site from now on."""
    if not (written := parse_owner(name)):
        raise InputError("That is not an owner's name. Write it as OWNER, like rails, or as HOST/OWNER.")
    host, path = address = locate(written, forge, api_url)
    owner = index.catalog.owner(str(address)) or Owner(host=host or default_host(), path=path)
    site = choose_site(owner.repo(path), name, kind=forge, api_url=api_url)
    return replace(owner, forge=site.kind, api_url=site.api_url)
