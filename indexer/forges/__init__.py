"""Chooses the site for a repository, and connects to it. A forge's code is loaded when it is first needed."""

import math
import os
import shutil
import time
from collections.abc import Callable
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from indexer.errors import InputError
from indexer.forges.conventions import CONVENTIONS, KNOWN_HOSTS
from indexer.forges.forge import Forge
from indexer.forges.github.runner import Job as Job
from indexer.model import Repository
from indexer.refs import parse_repo

if TYPE_CHECKING:
    from indexer.forges.site import Site

_PATIENCE_WITH_NO_TOKEN = 5  # seconds, since such a limit is soon used up again


def site_type(kind: str) -> "type[Site]":
    if kind not in CONVENTIONS:
        raise InputError(f"{kind!r} is not a forge that prdup knows. Those are {', '.join(CONVENTIONS)}.")
    host: type[Site] = import_module(f"indexer.forges.{kind}.host").Host
    return host


def site_at(api_url: str, kind: str | None = None) -> "Site":
    """Return the site of an API. Unless `kind` is given, the end of the URL tells which forge it is."""
    url = api_url.strip().rstrip("/")
    fitting = (name for name, one in CONVENTIONS.items() if url.endswith(one.api_path))
    return site_type(kind or next(fitting, "github"))(api_url)


def default_site() -> "Site":
    """Return the site that OWNER/NAME means when no indexed repository has that path."""
    return site_at(os.environ.get("GITHUB_API_URL") or "https://github.com")  # Gitea's runners set it too


def default_host() -> str:
    return default_site().name


def clone_folder(api_url: str, path: str) -> Path:
    """Return where this user keeps a repository's clone. A path from a shared store cannot lead elsewhere."""
    return site_at(api_url).cache / f"{parse_repo(f'https://host/{path}.git').path}.git"


def delete_clone(repo: Repository) -> None:
    for path in (repo.path, *repo.former_paths):
        if repo.api_url and (folder := clone_folder(repo.api_url, path)).exists():
            shutil.rmtree(folder)


def trusted_site(repo: Repository) -> "Site":
    """Return a repository's site, if the environment names it, it is well known or this user has chosen it.

    Anyone who shares a store can write to it, so the store alone never decides where a token goes.
    """
    if site := _trusted(repo):
        return site
    if not repo.api_url:
        advice = f"To read it from there, run `prdup index {repo.address}`."
        raise InputError(f"{repo.path} is on {repo.host}, which you have not named. {advice}")
    raise InputError(
        f"{repo.name} was synced from {site_at(repo.api_url).api_url}, which you have not named. "
        "If you trust it with your token, give it to `prdup index` as --api-url."
    )


def choose_site(repo: Repository, written: str, *, kind: str | None, api_url: str | None) -> "Site":
    """Return the site of a repository or an owner that the user has named, and trust it from now on.

    `written` is the name as it was typed, which may give the host and the scheme. Only a site whose `kind` or
    `api_url` is given can claim a token that has no host yet.
    """
    from indexer.forges.site import with_scheme

    scheme, has_scheme, _ = written.lower().partition("://")
    origin = f"{scheme}://{repo.host}" if has_scheme else with_scheme(repo.host)
    if api_url:
        site = site_at(api_url, kind)
        if site.kind != "github":
            site = _detected(site.url, kind := site.kind)
    elif has_scheme or written.lower().startswith(f"{repo.host}/"):
        site = _trusted(repo) or _known(repo.host) or _detected(origin, kind)
    elif kind in (None, (site := trusted_site(repo)).kind):
        return site  # the store says where it is, so it claims no token
    if kind not in (None, site.kind):
        raise InputError(f"{site.name} is a {site.conventions.title}, so its --forge is {site.kind}.")
    site.choose()
    if kind or api_url:
        site.claim_token(repo.path)
    return site


def connect(
    repo: Repository,
    *,
    site: "Site | None" = None,
    token: str | None = None,
    wait: Callable[[str, float], None] = lambda _, seconds: time.sleep(seconds),
    patience: float = math.inf,
    deadline: float = math.inf,
) -> Forge:
    """Open the forge that hosts a repository.

    Args:
        repo: The repository. To list an owner's, its path is the owner's.
        site: One that `choose_site` gave. The default is `trusted_site`.
        token: The default is the user's own for that site and owner.
        wait: Given a reason and seconds before each retry, it must sleep that long.
        patience: A rate limit that lasts more seconds than this is raised, and not waited out.
        deadline: The `time.monotonic` at which every request fails.
    """
    from indexer.forges.http import Transport

    site = site or trusted_site(repo)
    found = token or site.find_token(repo.path)
    patience = patience if found else min(patience, _PATIENCE_WITH_NO_TOKEN)
    return site.open(Transport(site, found, wait, patience, deadline))


def _trusted(repo: Repository) -> "Site | None":
    stated = chain([default_site()], (site_type(kind).stated() for kind in CONVENTIONS))
    if site := next((site for site in stated if site and site.name == repo.host), None):
        return site
    if (repo.api_url or not repo.indexed) and repo.host in KNOWN_HOSTS:
        return _known(repo.host)
    noted = site_at(repo.api_url) if repo.api_url else None
    return noted if noted and noted.name == repo.host and noted.is_chosen else None


def _known(host: str) -> "Site | None":
    return site_type(KNOWN_HOSTS[host])(f"https://{host}") if host in KNOWN_HOSTS else None


def _detected(url: str, kind: str | None) -> "Site":
    """Return the site that was chosen at a URL before, or else ask it, with no token, what it is."""
    from indexer.forges.http import has_api

    kinds = sorted(CONVENTIONS, key=lambda one: one != kind)
    sites = [site_at(url + CONVENTIONS[one].api_path) for one in kinds]
    chosen = (site for site in sites if site.is_chosen and kind in (None, site.kind))
    # Being chosen would give a GitHub the user's Enterprise token, so that takes --forge.
    answering = (site for site in sites if (site.kind != "github" or kind == "github") and has_api(site))
    if found := next(chain(chosen, answering), sites[0] if kind == "github" else None):
        return found
    advice = "Give --forge github for an Enterprise Server, or --api-url for a forge in a folder of its host."
    problem = sites[0].url_advice if kind else f"{sites[0].name} answers neither as GitLab nor as Gitea."
    raise InputError(f"{problem} {advice}")
