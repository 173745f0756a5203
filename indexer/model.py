"""Defines the frozen values that pass between all parts of prdup."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from msgspec import UNSET, Meta, Struct, UnsetType, structs

State = Literal["open", "closed", "merged"]
Method = Literal["full", "tfidf", "title", "description"]
Verdict = Literal["likely", "possible", "related"]
Relation = Literal["own", "resubmit", "backport", "builds", "series", "closes", "mentions", "fixes"]
# From the surest down. In a `possible` group, only an issue that they close holds some members together.
GroupVerdict = Literal["covered", "likely", "possible", "partly-covered"]
Decision = Literal["duplicate", "distinct"]
Kind = Literal["pull", "issue"]
Source = Literal["forge", "file", "git"]  # an upload and a call of `Index.add` count as files

MAX_NUMBER = 2**31 - 1
AFTER_ALL = MAX_NUMBER + 1  # searching below this number searches everything
MAX_TITLE = 10_000
MAX_BODY = 1_000_000
MAX_DIFF = 8_000_000
MAX_NAME = 4_096
MAX_ITEMS = 100_000
MAX_K = 1000

DATES = ("created_at", "updated_at", "closed_at", "merged_at")
UNDATED = datetime.min.replace(tzinfo=UTC)

_DELETED_ACCOUNTS = {"", "ghost", "app/", "[bot]"}  # as REST, gh and format 1 spell them

Number = Annotated[int, Meta(ge=1, le=MAX_NUMBER)]
Moment = Annotated[datetime, Meta(tz=True)]
Name = Annotated[str, Meta(max_length=MAX_NAME)]  # a path, a login, a branch, a URL or a commit
Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_ITEMS)]
Numbers = Annotated[tuple[Number, ...], Meta(max_length=MAX_ITEMS)]
_Names = Annotated[tuple[Annotated[str, Meta(min_length=1, max_length=500)], ...], Meta(max_length=1000)]


class Address(NamedTuple):
    """An address is a repository as somebody wrote it, in lower case. A short name has no host."""

    host: str | None
    path: str

    @property
    def last_name(self) -> str:
        return self.path.rpartition("/")[2]

    def is_under(self, owner: "Address") -> bool:
        """Say whether it is an owner's, or in one of its subgroups."""
        return owner.host in (None, self.host) and self.path.startswith(f"{owner.path}/")

    def __str__(self) -> str:
        if not self.host:
            return self.path
        could_be_an_owner = self.host.replace("-", "").isalnum()
        return f"{'https://' if could_be_an_owner else ''}{self.host}/{self.path}"


class Repository(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """This identifies a repository. Its records and tokens name its `key`, which no rename changes."""

    family: ClassVar[str] = "repository"

    key: str
    host: str
    path: str
    former_paths: tuple[str, ...] = ()
    forge: str | None = None  # the kind, such as "github"
    # Both are known once the forge has been read.
    forge_id: str | None = None
    api_url: str | None = None
    # False while only a token names it: before its first records, and after its removal.
    indexed: bool = False
    # Whether the caller can also see this path on another host. This is never stored.
    shares_path: bool = False

    @property
    def address(self) -> Address:
        return Address(self.host, self.path)

    @property
    def name(self) -> str:
        """Return the shortest name that means this repository."""
        return str(self.address) if self.shares_path or self.path.count("/") > 1 else self.path

    @property
    def pulls(self) -> str:
        return self.collection("pull")

    def collection(self, kind: Kind) -> str:
        """Return what a store calls the repository's items of one kind, which are weighted together."""
        return self.key if kind == "pull" else f"{self.key}#{kind}"


class Item(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """In a pull request or an issue, None is a field that no source has given, and number 0 is a draft."""

    number: Number = 0
    title: Annotated[str, Meta(max_length=MAX_TITLE)]
    body: Annotated[str, Meta(max_length=MAX_BODY)] | None = None
    author: Name | None = None
    state: State | None = None
    created_at: Moment | None = None
    updated_at: Moment | None = None
    closed_at: Moment | None = None
    url: Name | None = None
    # What the forge has it closed or marked as a duplicate of. No ranking that is scored may read this.
    declared_duplicate_of: Numbers | None = None
    # Marks ride on the records in an export; a store keeps them apart.
    duplicate_of: Numbers = ()
    distinct_from: Numbers = ()
    # So does the rest of what a team has set up, by the names of its entries. See `moving.py`.
    prdup_metadata: dict[Name, dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        """Put what every source spells in its own way in one form."""
        if self.author in _DELETED_ACCOUNTS:
            structs.force_setattr(self, "author", None)
        if self.state != "open" and getattr(self, "merged_at", None):
            structs.force_setattr(self, "state", "merged")
        elif self.closed_at and not self.state:
            structs.force_setattr(self, "state", "closed")


class Issue(Item, frozen=True, kw_only=True, omit_defaults=True, gc=False, tag_field="kind", tag="issue"):
    """An issue reports a fault or asks for a change."""

    @property
    def kind(self) -> Kind:
        return "issue"


class PullRequest(Item, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A pull request proposes a change."""

    draft: bool | None = None
    merged_at: Moment | None = None
    base: Name | None = None
    head: Name | None = None
    files: Names | None = None
    diff: Annotated[str, Meta(max_length=MAX_DIFF)] | None = None
    # The issues that the forge will close with it.
    closes: Numbers | None = None
    # The head commit that the diff was read from.
    commit: Name | None = None
    # One for each of its commits, oldest first. A commit keeps its own through a rebase or a cherry-pick.
    # A branch that is sent as a query adds the ids of its commits.
    commit_fingerprints: Names | None = None
    # Those of its files that the repository calls generated or vendored.
    generated_files: Names | None = None
    # The fields above that were guessed from commits, and so give way to any other source.
    inferred: Names = ()

    @property
    def kind(self) -> Kind:
        return "pull"

    @property
    def is_open(self) -> bool:
        """Say whether it counts as open, which it does unless some source says that it has ended."""
        return self.state in ("open", None)


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    """An origin says where a field's value came from, how recent it is, and whether a list was cut."""

    source: Source
    as_of: Moment | None = None
    cut: bool = False


class Record(PullRequest, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A record is a stored item of either kind. A field not in `origins` is from `source` at `updated_at`."""

    kind: Kind = "pull"
    source: Source = "file"
    origins: dict[str, Origin] = {}
    # Its repository's path when it was first stored, which tells its own citations from those of others.
    home: str | None = None
    # Format 1 had no limits on these.
    author: str | None = None
    url: str | None = None
    base: str | None = None
    head: str | None = None
    files: tuple[str, ...] | None = None
    diff: str | None = None
    closes: tuple[Number, ...] | None = None
    commit: str | None = None
    inferred: tuple[str, ...] = ()

    def origin(self, field: str) -> Origin:
        return self.origins.get(field) or Origin(self.source, self.updated_at)

    def as_item(self) -> PullRequest | Issue:
        """Return the values alone. A file cannot vouch for their origins, so exports leave those out."""
        item = Issue if self.kind == "issue" else PullRequest
        return item(**{name: getattr(self, name) for name in item.__struct_fields__})


def now() -> datetime:
    """Return this moment in whole seconds, as it is stored."""
    return datetime.now(UTC).replace(microsecond=0)


def latest_date() -> datetime:
    """Return the last moment that is not in the future, allowing for a date that has lost its zone."""
    return datetime.now(UTC) + timedelta(days=1)


class Live(Struct, frozen=True):
    """These are the facts about a pull request that only its forge knows."""

    checks: Literal["passing", "failing", "pending", "none", "unknown"] = "unknown"
    reviews: Literal["approved", "changes requested", "none", "unknown"] = "unknown"
    conflicts: Literal["yes", "no", "unknown"] = "unknown"


class Mark(Struct, frozen=True, omit_defaults=True):
    """A mark is somebody's decision about two items. Who and when are unknown for one from format 1."""

    family: ClassVar[str] = "mark"

    later: int
    earlier: int
    decision: Decision
    by: Name | None = None
    at: Moment | None = None
    keep: int | None = None  # which of two duplicates was chosen, if one was


class Settings(Struct, frozen=True, kw_only=True):
    """These are a team's choices for one repository.

    Attributes:
        ignore_paths: Patterns such as "docs/*". Pull requests that share only such files are no duplicates.
        ignore_authors: Their items are left out of scans and comments.
        ignore_bots: Whether to leave out what bots wrote.
        ignore_drafts: Whether to leave out drafts.
        comment: The first line of a comment that lists duplicates, in place of the usual one.
        closing_comment: What `resolve` says to each other author, in place of the usual thanks.
        label: The label that `resolve` adds.
        close: Whether `resolve` closes, or only labels.
    """

    family: ClassVar[str] = "settings"

    ignore_paths: _Names = ()
    ignore_authors: _Names = ()
    ignore_bots: bool = False
    ignore_drafts: bool = False
    comment: Annotated[str, Meta(max_length=10_000)] = ""
    closing_comment: Annotated[str, Meta(max_length=10_000)] = ""
    label: Annotated[str, Meta(min_length=1, max_length=50)] = "duplicate"
    close: bool = True


class Changes(Struct, frozen=True):
    """These count the items that a write added, updated and left unchanged. `notes` say what it left out."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    notes: tuple[str, ...] | UnsetType = UNSET

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(
            self.added + other.added, self.updated + other.updated, self.unchanged + other.unchanged
        )


class Heading(Struct, frozen=True):
    """A heading holds the fields of an item that a list shows."""

    repo: str
    number: int
    title: str
    url: str
    state: State | None
    author: str | None
    kind: Kind


class Match(Heading, frozen=True):
    """A match is an item that resembles the query.

    `fields` holds the cosine of each field. `relation` says what a `related` match is, and `covers` says
    whether a `likely` one does all that the query does.
    """

    score: float
    verdict: Verdict | None
    fields: dict[str, float]
    reasons: tuple[str, ...]
    relation: Relation | None = None
    covers: bool = False


class Freshness(Struct, frozen=True, kw_only=True):
    """Freshness says how far an answer can be trusted to know of everything.

    Attributes:
        repo: Of the repositories that were searched, the one that is furthest behind.
        as_of: When the changes on its forge were last read, or else when it was last written to.
        synced: Whether it comes from a forge.
        stale: Whether that was over an hour ago, or over a day if it comes from files or a clone.
        partial: Whether its first sync is unfinished.
        note: What to tell the reader, if it is stale or partial.
    """

    repo: str
    as_of: datetime
    synced: bool
    stale: bool
    partial: bool
    note: str | None


class Answer(Struct, frozen=True, kw_only=True):
    """An answer holds all that is known about one query, as `prdup find --json` prints it.

    `matches` are of the query's own kind. For an issue, `pulls` address it. For a pull request, `issues` are
    the open ones that it seems to fix. `item` is the one that was asked about by its number.
    """

    repo: str
    number: int | None
    kind: Kind
    item: Heading | None = None
    matches: list[Match]
    pulls: list[Match] = []
    issues: list[Match] = []
    indexed_at: datetime | None = None
    freshness: Freshness | None = None

    @property
    def fixes(self) -> list[Match]:
        """These are the `pulls` that close the issue or are likely to fix it, and have not been abandoned."""
        sure = (pull for pull in self.pulls if pull.relation == "closes" or pull.verdict == "likely")
        return [pull for pull in sure if pull.state != "closed"]


class Link(Struct, frozen=True):
    """A link joins an open item to one that it duplicates."""

    pull: Heading
    match: Match


class Group(Struct, frozen=True, kw_only=True):
    """A group holds open items that are the same work, oldest first, and the links between them.

    Attributes:
        reasons: Why each member belongs, by its number.
        merged: A link to each merged pull request that does some or all of the work.
        covered_by: The number of the one that makes every member needless, if there is one.
        keep: The number that is suggested, which is `covered_by` if there is that.
        why: The reasons for the suggestion, in one line.
        decided: Whether marks have settled it.
        place: Where it stands in the queue, lowest first. No decision on a group changes that.
        numbers: The members and the merged ones, which a decision names.
        state: The marks among those, in short. A decision gives it as `seen`.
    """

    pulls: tuple[Heading, ...]
    links: tuple[Link, ...]
    reasons: dict[int, tuple[str, ...]]
    merged: tuple[Link, ...]
    covered_by: int | None
    verdict: GroupVerdict
    keep: int
    why: str
    decided: bool
    place: int
    numbers: tuple[int, ...]
    state: str


class Scan(Struct, frozen=True):
    """A scan holds the duplicates among `open` items.

    Attributes:
        groups: Those with two members or more, decided or not, oldest first.
        covered: Links to a merged pull request that does all that an open one does.
        partly_covered: Links to one that does some of it.
        queue: What is left to decide. An item that only a merged one duplicates is a group of one here.
        scanning: Whether this is an earlier scan, or an empty one, because the caller would not wait.
        unknown: How many of the `open` count only because no source has given their state.
    """

    repo: str
    open: int
    groups: tuple[Group, ...]
    covered: tuple[Link, ...]
    partly_covered: tuple[Link, ...] = ()
    queue: tuple[Group, ...] = ()
    kind: Kind = "pull"
    scanning: bool = False
    unknown: int = 0
    indexed_at: datetime | None = None
    freshness: Freshness | None = None


class Status(Struct, frozen=True, kw_only=True):
    """A status says how complete and how fresh a repository is."""

    repo: str
    host: str = ""
    pulls: int
    open: int
    diffs: int
    issues: int = 0
    open_issues: int = 0
    unknown: int = 0  # how many of the `open` count only because no source has given their state
    marks: int = 0
    indexed_at: datetime | None = None
    # Only for a repository synced from a forge: how many it has there, and when a sync last finished.
    on_github: int | None = None
    synced_at: datetime | None = None
    # How many of `pulls` an unfinished first sync knows from the clone alone.
    from_git: int = 0
    # Since when its forge has not shown it, because it was deleted or made private.
    missing_since: datetime | None = None
    # What stands before a pull request's number. If it is not "#", the issues are numbered apart.
    pull_sign: str = "#"

    def sign(self, kind: Kind | None) -> str:
        return "#" if kind == "issue" else self.pull_sign

    def kind_of(self, written: str) -> Kind | None:
        """Return the kind that the sign in a reference gives, where the two kinds are numbered apart."""
        if self.pull_sign == "#":
            return None
        return "pull" if self.pull_sign in written else "issue" if "#" in written else None


class Recall(Struct, frozen=True):
    """Recall says how well a method finds known originals. `at` maps k to the share in the top k."""

    method: Method
    pairs: int
    missing: int
    at: dict[int, float]
    mrr: float
