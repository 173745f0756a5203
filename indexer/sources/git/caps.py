"""How much of a diff is kept."""

from collections.abc import Sequence

MAX_FILES = 3000
MAX_DIFFED_FILES = 256
MAX_DIFF = 128 * 1024
MAX_FILE_DIFF = 16 * 1024


def fit(sections: Sequence[bytes]) -> str:
    """One diff from those of its files, in which every line has its line end in front of it."""
    sections = sections[:MAX_DIFFED_FILES]
    share = _fair_share([len(section) for section in sections])
    kept = (part if len(part) <= share else part[: part.rfind(b"\n", 0, share + 1)] for part in sections)
    diff = b"".join(kept)
    return (diff[1:] + b"\n").decode(errors="replace") if diff else ""


def _fair_share(sizes: list[int]) -> int:
    """The most that one file may take: small files stay whole, and large ones share what is left."""
    left = MAX_DIFF
    for done, size in enumerate(sorted(sizes)):
        share = min(left // (len(sizes) - done), MAX_FILE_DIFF)
        if size > share:
            return share
        left -= size
    return MAX_FILE_DIFF
