"""Lists how each forge names its pages, refs and numbers. Code outside this package asks here."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from indexer.model import Heading, Item, Kind, PullRequest, Repository, State


class Conventions(NamedTuple):
    """These are one forge's names. Where `pull_sign` is not "#", the two kinds are numbered apart."""

    title: str
    public_host: str | None  # the site that the forge's own tools take a token to be for
    api_path: str
    pull_page: str
    issue_page: str = "issues"
    pull_refs: str = "refs/pull"
    pull_sign: str = "#"
    fast_forwards: bool = False  # whether a merge can put the very commits on the base branch, and no other
    shows_deletions: bool = False  # whether an item's history tells of deleted comments

    @property
    def numbers_apart(self) -> bool:
        return self.pull_sign != "#"


CONVENTIONS = {
    "github": Conventions("GitHub", "github.com", "/api/v3", "pull", shows_deletions=True),
    "gitlab": Conventions(
        "GitLab", "gitlab.com", "/api/v4", "-/merge_requests", "-/issues", "refs/merge-requests", "!", True
    ),
    "gitea": Conventions("Gitea", None, "/api/v1", "pulls", fast_forwards=True),
}
KNOWN_HOSTS = {"github.com": "github", "gitlab.com": "gitlab", "codeberg.org": "gitea", "gitea.com": "gitea"}
PULL_REFS = tuple(dict.fromkeys(names.pull_refs for names in CONVENTIONS.values()))
MERGE_SUBJECT = re.compile(rb"Merge pull request #(\d{1,10})\b")  # of the commit that GitHub's button makes

_WEB_ADDRESS = re.compile(r"https?://[\w./:%~?=&#+-]+", re.ASCII)
_MERGE_REQUEST = re.compile(r"/merge_requests/\d+$")


def conventions(repo: Repository) -> Conventions:
    """Return those of a repository's forge. One that is not known is taken for a GitHub."""
    return CONVENTIONS.get(repo.forge or KNOWN_HOSTS.get(repo.host, ""), CONVENTIONS["github"])


def forge_of_page(url: str | None) -> str | None:
    """Return the kind of forge, if the address of an item's page shows it."""
    return "gitlab" if url and ("/-/" in url or _MERGE_REQUEST.search(url)) else None


def forge_of_refs(names: Iterable[str]) -> str | None:
    """Return the kind of forge, if the names of a clone's refs show it."""
    return "gitlab" if any(name.startswith(CONVENTIONS["gitlab"].pull_refs) for name in names) else None


def pull_refs_at(url: str) -> str:
    """Return where a remote probably keeps its pull requests, by its address."""
    return CONVENTIONS["gitlab" if "gitlab" in url.lower() else "github"].pull_refs


def sign(repo: Repository, kind: Kind) -> str:
    """Return what stands before the number of an item, as in #5 or !5."""
    return conventions(repo).pull_sign if kind == "pull" else "#"


def sign_of(item: Heading | Item) -> str:
    """Return the same to a caller who has no `Repository`, such as the client of a service."""
    return "!" if _MERGE_REQUEST.search(item.url or "") else "#"


def cite(repo: Repository, number: int, kind: Kind) -> str:
    return f"{sign(repo, kind)}{number}"


def link(repo: Repository, number: int, kind: Kind = "pull") -> str:
    """Return the address of an item's page."""
    scheme, names = "http" if (repo.api_url or "").startswith("http:") else "https", conventions(repo)
    page = names.pull_page if kind == "pull" else names.issue_page
    return f"{scheme}://{repo.host}/{repo.path}/{page}/{number}"


def heading(repo: Repository, pull: PullRequest) -> tuple[str, int, str, str, State | None, str | None, Kind]:
    """Return the fields of a Heading, which are also the first of a Match."""
    # The address becomes a link in pages and terminals, so only a plain web address will do.
    url = pull.url if pull.url and _WEB_ADDRESS.fullmatch(pull.url) else None
    url = url or link(repo, pull.number, pull.kind)
    return repo.name, pull.number, pull.title, url, pull.state, pull.author, pull.kind
