"""Chooses the records in some files that belong to one repository, and says what it passed over."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from tempfile import TemporaryFile

from indexer.analysis.diffs import diff_fault, has_hunks
from indexer.errors import InputError
from indexer.forges.conventions import sign_of
from indexer.model import Issue, Item
from indexer.refs import parse_ref, parse_repo
from indexer.sources.files.cells import shown
from indexer.sources.files.shapes import Parsed

_NAMED = 5  # of a list in a message


def select(records: Iterable[Parsed], repo: str, notes: list[str], *, issues: bool = True) -> Iterator[Item]:
    """Yield a repository's items. Those of a single other one count as its own, under a new name.

    Args:
        records: What `read_records` yields.
        repo: The repository that they are for.
        notes: Gains a sentence for each thing that was skipped or is lacking.
        issues: Whether to keep issues.
    """
    path, homes = parse_repo(repo).path, Counter[str | None]()
    with TemporaryFile() as others:  # whether they are wanted is known only at the end
        for item, home in _checked(records, notes):
            if issues or not isinstance(item, Issue):
                homes[home] += 1
                if home in (None, path):
                    yield item
                else:
                    pickle.dump(item, others)
        if not homes:  # which is how a failed `gh ... |` looks
            raise InputError(f"The input holds no pull requests{' or issues' if issues else ''}.")
        foreign = Counter({home: count for home, count in homes.items() if home not in (None, path)})
        listed = ", ".join(f"{home} ({count:,})" for home, count in foreign.most_common(_NAMED))
        if foreign and path in homes:
            notes.append(f"Skipped {foreign.total():,} of other repositories: {listed}.")
        elif len(foreign) > 1:
            raise InputError(f"The input holds nothing of {path}. It is of several repositories: {listed}.")
        else:
            others.seek(0)
            yield from (pickle.load(others) for _ in range(foreign.total()))


def _checked(records: Iterable[Parsed], notes: list[str]) -> Iterator[tuple[Item, str | None]]:
    """Yield each item with the path of its repository, and note what could not be read in any."""
    is_export, has_bodies, unread, no_diffs = False, False, dict[str, None](), []
    item = None
    for item, named, keys in records:
        # An export is of one repository whatever its names were, and its store has taken all of it before.
        if is_export := is_export or item.prdup_metadata is not None:
            yield item, None
            continue
        if not (has_bodies := has_bodies or item.body is not None) and len(unread) < _NAMED * 2:
            unread |= dict.fromkeys(keys)
        if (diff := getattr(item, "diff", None)) and (fault := diff_fault(diff)):
            which = f"{sign_of(item)}{item.number}"
            if has_hunks(diff):
                raise InputError(f"The diff of {which} {fault}")
            no_diffs.append(which)
        yield item, _home(item.url.rpartition("/")[0] if item.url else "", named)
    if item and not (has_bodies or is_export):
        ignored = f" Ignored: {', '.join(map(shown, islice(unread, _NAMED * 2)))}." if unread else ""
        notes.append(f"No record has a 'body' or a 'description', so matches will be poorer.{ignored}")
    if no_diffs:
        notes.append(f"Could not parse {len(no_diffs):,} of the diffs, first that of {no_diffs[0]}.")


@lru_cache(maxsize=1024)
def _home(folder: str, named: str) -> str | None:
    """Return the path of a repository, from the address that its items are under or else from its name."""
    if (ref := parse_ref(f"{folder}/1")) and ref.repo:
        return ref.repo.path
    with suppress(InputError):
        return parse_repo(named).path
    return None
