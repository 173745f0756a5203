"""A manifest names a collection's derived files. It is committed with the records, so the two agree."""

from collections.abc import Iterator

from msgspec import Struct

from indexer.analysis.bags import FINGERPRINT
from indexer.stores.embedded.arrays import ArrayFile, Folder
from indexer.stores.embedded.segment import Segment

# Derived files of another version are made again from the records.
VERSION = f"1-{FINGERPRINT}"


class Part(Struct, frozen=True):
    segment: ArrayFile
    norms: ArrayFile


class Manifest(Struct, frozen=True):
    """The repository is `settled`, less the rows in `gone`, plus `recent`.

    The norms of the settled parts date from when they were all there was. Small changes touch only the
    other two, and everything settles again when those outgrow a few percent.
    """

    version: str = VERSION
    settled: tuple[Part, ...] = ()
    recent: Part | None = None
    gone: ArrayFile | None = None

    def parts(self) -> tuple[Part, ...]:
        return (*self.settled, self.recent) if self.recent else self.settled

    def files(self) -> Iterator[ArrayFile]:
        for part in self.parts():
            yield from (part.segment, part.norms)
        if self.gone:
            yield self.gone


def read_segment(folder: Folder, file: ArrayFile) -> Segment:
    return Segment(**folder.read(file))
