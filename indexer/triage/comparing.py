"""Sets items side by side, and suggests which to keep."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from threading import Thread

from msgspec.structs import replace

from indexer.analysis.diffs import hunks, same_patch, split_files
from indexer.analysis.paths import is_test
from indexer.errors import PrdupError, SourceError
from indexer.forges import connect
from indexer.forges.conventions import heading
from indexer.forges.forge import MAX_STANDINGS, Standing
from indexer.model import Live, Mark, PullRequest
from indexer.ranking.changes import Change, read_changes
from indexer.ranking.reasons import differences
from indexer.stores.protocol import History
from indexer.triage.decisions import marks_among, state_of
from indexer.triage.values import Comparison, Side

LIVE_PATIENCE = 5  # seconds

MergedBy = Mapping[str | None, int]  # how many of each author's pull requests have been merged


def suggest_keeper(items: Sequence[PullRequest], merged_by: MergedBy) -> tuple[int, str]:
    """Return the number to keep, and the reasons."""
    if done := next((item for item in items if item.state == "merged"), None):
        return done.number, "merged already"
    if items[0].kind == "issue":
        return min(item.number for item in items), "reported first"

    def merits(item: PullRequest) -> tuple[bool, int, bool]:
        return not item.draft, merged_by.get(item.author, 0), any(map(is_test, item.files or ()))

    best = max(map(merits, items))
    equals = sorted((item for item in items if merits(item) == best), key=lambda item: item.number)
    # Somebody who sends the same work twice means the second.
    kept = [item for item in equals if item.author == equals[0].author][-1 if equals[0].author else 0]
    phrases = ("not a draft", f"its author has {best[1]:,} merged here", "touches tests")
    reasons = [
        phrase
        for place, phrase in enumerate(phrases)
        if any(merits(item)[place] < best[place] for item in items)
    ]
    if any(item.author != kept.author or not item.author for item in equals if item is not kept):
        reasons.append("came first among equals" if reasons else "came first")
    if kept is not equals[0]:
        reasons.append("its author's latest")
    return kept.number, "; ".join(reasons) or "the only one open"


def fetch_standings(history: History, numbers: Sequence[int]) -> dict[int, Standing]:
    """Ask the forge, once, how some items stand. Return none if it cannot say, or does not in time."""
    found: dict[int, Standing] = {}

    def give_up(reason: str, seconds: float) -> None:
        raise SourceError(reason)

    def fetch() -> None:
        with suppress(PrdupError), closing(connect(history.repo, wait=give_up)) as forge:
            if forge.token:
                found.update(forge.standings(history.repo, history.kind, numbers[:MAX_STANDINGS]))

    if numbers and history.repo.forge_id:
        (thread := Thread(target=fetch, daemon=True)).start()  # a timeout bounds only the gaps in a reply
        thread.join(LIVE_PATIENCE)
    return found.copy()


def compare(
    history: History, items: Sequence[PullRequest], merged_by: MergedBy, today: Mapping[int, Standing]
) -> Comparison:
    """Describe each item beside the others, from what is stored and from how some stand today."""
    items = [_as_of(item, today[item.number].item) if item.number in today else item for item in items]
    rivals = [item for item in items if item.is_open or item.state == "merged"]
    keep, why = suggest_keeper(rivals, merged_by) if rivals and items[1:] else (None, None)
    made = history.store.metadata(history.collection).list(Mark)
    marks, changes = marks_among(made.values(), [item.number for item in items]), read_changes(history, items)
    return Comparison(
        repo=history.repo.name,
        kind=history.kind,
        sides=tuple(_side(change, changes, merged_by, today.get(change.pull.number)) for change in changes),
        keep=keep,
        why=why,
        marks=marks,
        state=state_of(marks),
    )


def _as_of(item: PullRequest, now: PullRequest) -> PullRequest:
    return replace(item, state=now.state, draft=now.draft, updated_at=now.updated_at)


def _side(ours: Change, sides: list[Change], merged_by: MergedBy, today: Standing | None) -> Side:
    item, others = ours.pull, [other for other in sides if other is not ours]
    twins = [other.pull.number for other in others if _are_identical(ours, other)]
    rivals = [other for other in others if other.pull.number not in twins]
    changed = split_files(item.diff or "")
    signs = [line[0] for _, text in changed for hunk in hunks(text) for line in hunk.lines]
    paths = item.files if item.files is not None or not item.diff else [path for path, _ in changed]
    return Side(
        *heading(ours.repo, item),
        created_at=item.created_at,
        updated_at=item.updated_at,
        draft=item.draft,
        files=None if paths is None else len(paths),
        added=None if item.diff is None else signs.count("+"),
        removed=None if item.diff is None else signs.count("-"),
        tests=None if paths is None else sum(map(is_test, paths)),
        author_merged=merged_by.get(item.author, 0),
        identical_to=tuple(twins),
        only=tuple(differences(ours, rivals)) if rivals else (),
        live=today.live if today else Live(),
    )


def _are_identical(ours: Change, theirs: Change) -> bool:
    same_lines = ours.has_patch_of(theirs) and {*ours.paths} == {*theirs.paths}
    return same_lines and same_patch(ours.pull.diff or "", theirs.pull.diff or "")
