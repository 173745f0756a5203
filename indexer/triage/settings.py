"""Changes a repository's settings, and says which items and matches they leave out."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

import msgspec

from indexer.errors import InputError
from indexer.metadata import Metadata
from indexer.model import Match, PullRequest, Settings
from indexer.stores.protocol import History


def update_settings(metadata: Metadata, changes: Mapping[str, object]) -> Settings:
    """Return the settings with some fields changed, keeping what other writers have done to the rest."""
    if unknown := sorted(changes.keys() - Settings.__struct_fields__):
        raise InputError(f"{unknown[0]!r} is no setting. They are {', '.join(Settings.__struct_fields__)}.")
    while True:
        stored = metadata.get(Settings)
        try:
            changed = msgspec.convert(msgspec.structs.asdict(stored or Settings()) | dict(changes), Settings)
        except msgspec.ValidationError as error:
            raise InputError(f"The settings are not valid: {error}") from error
        if changed == (stored or Settings()) or metadata.swap(Settings, "", stored, changed):
            return changed


def only_ignore(names: Iterable[str]) -> bool:
    """Return whether a write token may change these. The others decide what is written on the forge."""
    return all(name.startswith("ignore_") for name in names)


def is_ignored(item: PullRequest, settings: Settings) -> bool:
    """Return whether the settings leave an item out."""
    return bool(
        (settings.ignore_drafts and item.draft)
        or (settings.ignore_bots and (item.author or "").endswith("[bot]"))
        or any(is_by(item, name) for name in settings.ignore_authors)
        or _all_ignored(item.files or (), settings)
    )


def is_ignored_match(item: PullRequest, other: PullRequest, settings: Settings) -> bool:
    """Return whether the settings leave a match out: for what it is, or for the files that the two share."""
    shared = set(item.files or ()).intersection(other.files or ()) if settings.ignore_paths else ()
    return is_ignored(other, settings) or _all_ignored(shared, settings)


def wanted_matches(
    pulls: History, item: PullRequest, matches: list[Match], settings: Settings
) -> list[Match]:
    """Return what the settings leave of an item's matches, which are all of one kind."""
    history = pulls.counterpart if matches and matches[0].kind == "issue" else pulls
    if not history or is_ignored(item, settings):
        return []
    others = history.pulls([match.number for match in matches])
    wanted = {other.number for other in others.values() if not is_ignored_match(item, other, settings)}
    return [match for match in matches if match.number in wanted]


def is_by(item: PullRequest, name: str) -> bool:
    """Return whether an item's author has a name, in any case and with or without "@" and "[bot]"."""
    ours, theirs = (
        text.lower().removeprefix("@").removesuffix("[bot]") for text in (item.author or "", name)
    )
    return ours == theirs


def fits(path: str, patterns: Iterable[str]) -> bool:
    """Return whether a pattern names the path or a folder above it. A `*` also matches a slash."""
    return any(fnmatchcase(f"{path}/", f"{pattern.strip('/')}/*") for pattern in patterns)


def _all_ignored(paths: Collection[str], settings: Settings) -> bool:
    return bool(paths and settings.ignore_paths) and all(fits(path, settings.ignore_paths) for path in paths)
