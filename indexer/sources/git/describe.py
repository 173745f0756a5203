"""Turns commits and their diff into records."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from indexer.model import PullRequest
from indexer.sources.git.command import git, text
from indexer.sources.git.generated import GeneratedFiles
from indexer.sources.git.graph import Work
from indexer.sources.git.patches import read_patches

MAX_MESSAGES = 50
MAX_SUBJECT = 1000
MAX_TEXT = 16 * 1024

_LAST_MOMENT = 253_402_300_799  # a commit may claim any date, and Python's end with the year 9999


class _Message(NamedTuple):
    author: str
    written: datetime
    subject: str
    body: str

    @property
    def fingerprint(self) -> str:
        return xxh3_64_hexdigest(f"{self.author} {self.written} {self.subject}".encode())[:12]


def describe(directory: Path, works: Sequence[Work], generated: GeneratedFiles) -> list[PullRequest]:
    """One record for each, without a number."""
    messages = _messages(directory, {sha for work in works for sha in work.commits[:MAX_MESSAGES]})
    patches, records = read_patches(directory, works), []
    by_tools = generated.among({path for patch in patches for path in patch.files or ()})
    for work, patch in zip(works, patches, strict=True):
        own = [messages[sha] for sha in work.commits[:MAX_MESSAGES]]
        rest = [part for message in own for part in (message.subject, message.body)][1:]
        records.append(
            PullRequest(
                title=own[0].subject[:MAX_SUBJECT] if own else "",
                body="\n\n".join(filter(None, rest))[:MAX_TEXT],
                author=own[0].author if own else None,
                created_at=min((message.written for message in own), default=None),
                files=patch.files,
                diff=patch.diff,
                commit=None if patch.diff is None else work.head,  # so that a later run tries again
                commit_fingerprints=tuple(message.fingerprint for message in own),
                generated_files=patch.files and tuple(path for path in patch.files if path in by_tools),
            )
        )
    return records


def moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(min(max(seconds, 0), _LAST_MOMENT), UTC)


def _messages(directory: Path, shas: set[str]) -> dict[str, _Message]:
    if not shas:
        return {}
    layout = "--format=%x00%H%x00%an%x00%at%x00%s%x00%b%x00"
    fields = text(git(directory, "rev-list", "--no-walk=unsorted", "--stdin", layout, lines=shas)).split("\0")
    return {
        sha: _Message(author[:MAX_SUBJECT], moment(int(time or 0)), subject.strip(), body.strip()[:MAX_TEXT])
        for sha, author, time, subject, body in zip(*(fields[n::6] for n in range(1, 6)), strict=True)
    }
