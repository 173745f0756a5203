"""Opens a file as blocks of text or as the rows of a table, in bounded memory."""

import codecs
import csv
import io
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from indexer.errors import InputError

File = str | os.PathLike[str] | BinaryIO
Row = tuple[int, list[str]]  # its first line, and its cells

MAX_RECORD = 16_000_000
MAX_EXPANSION = 200
MAX_HEADER_LINE = 50
MAX_COLUMNS = 16_384
BLOCK = 1 << 16
_FREE_EXPANSION = 4_000_000  # one long, repetitive record is no bomb
_DELIMITERS = "\t;|,"  # the comma is last because it also groups digits


class LineError(InputError):
    def __init__(self, line: int, problem: object) -> None:
        super().__init__(f"line {line}: {problem}")


class TooLongError(LineError):
    def __init__(self, line: int) -> None:
        super().__init__(line, f"the record is over the limit of {MAX_RECORD:,} characters.")


@contextmanager
def opened(file: File, name: str | None = None) -> Iterator[Iterator[str]]:
    """The text of a file, block by block. Any failure inside the `with` gets the file's name."""
    if file == "-":
        if sys.stdin is None:
            raise InputError("standard input is closed.")
        file, name = sys.stdin.buffer, name or "standard input"
    try:
        with ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                name = name or os.fspath(file)
                file = stack.enter_context(Path(file).open("rb"))
            name = name or str(getattr(file, "name", "input"))
            yield _decoded(_unzipped(file))
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}.") from None
    except InputError as error:
        raise InputError(f"{name}{',' if isinstance(error, LineError) else ':'} {error}") from None


def _unzipped(file: BinaryIO) -> Iterator[bytes]:
    blocks = _full(iter(partial(file.read, BLOCK), b""))
    first = next(blocks, b"")
    if first.startswith(b"PK\x03\x04"):
        raise InputError("this is a workbook or a zip archive. Save it as CSV, or unpack it.")
    blocks = chain([first], blocks)
    yield from _full(_inflated(blocks)) if first.startswith(b"\x1f\x8b") else blocks


def _full(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Whole blocks however a pipe hands them over, so that the first is enough to tell the format."""
    block = b""
    for piece in pieces:
        block += piece
        if len(block) >= BLOCK:
            yield block
            block = b""
    yield block


def _inflated(blocks: Iterable[bytes]) -> Iterator[bytes]:
    # zlib itself, because the gzip module does not tell how much input its output came from.
    member, allowed = zlib.decompressobj(wbits=31), _FREE_EXPANSION
    for data in blocks:
        while data:
            if member.eof:  # `cat a.gz b.gz` is valid
                member = zlib.decompressobj(wbits=31)
            try:
                block = member.decompress(data, BLOCK)
            except zlib.error as error:
                raise InputError(f"the gzip data is damaged ({error}).") from None
            rest = member.unused_data if member.eof else member.unconsumed_tail
            allowed += MAX_EXPANSION * (len(data) - len(rest)) - len(block)
            if allowed < 0:
                raise InputError(f"the gzip data is over the limit of {MAX_EXPANSION} times its packed size.")
            data = rest
            yield block
    if not member.eof:
        raise InputError("the gzip data is cut short.")


def _decoded(blocks: Iterable[bytes]) -> Iterator[str]:
    decoder, line = None, 1
    try:
        for block in blocks:
            # ASCII says nothing about the encoding, so the choice waits for a block that does.
            if decoder is None and (not block.isascii() or b"\0" in block[:2]):
                decoder = codecs.getincrementaldecoder(_encoding(block))()
            yield decoder.decode(block) if decoder else block.decode()
            line += block.count(b"\n")
        if decoder:
            decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise LineError(line, f"this is not valid {error.encoding}. Save the file as UTF-8.") from None


def _encoding(block: bytes) -> str:
    if (marked := json.detect_encoding(block)) != "utf-8":  # a byte-order mark, or the zeros of UTF-16
        return marked
    # Text with any UTF-8 in it is UTF-8: one damaged byte must not turn the rest into another encoding.
    valid, used = codecs.utf_8_decode(block, "ignore", len(block) < BLOCK)
    if not valid.isascii() or len(valid) == used:
        return "utf-8"
    from charset_normalizer import from_bytes

    # The default threshold suits prose, and refuses descriptions that are full of code.
    guess = from_bytes(block, cp_isolation=["cp1252"], threshold=0.5).best()
    if guess is None:
        raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return guess.encoding


def lines(blocks: Iterable[str]) -> Iterator[str]:
    """Lines that end in \\n, whichever ending the file has."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    begun, count = io.StringIO(), 0
    for block in blocks:
        *ends, rest = newlines.decode(block).split("\n")
        if ends:
            ends[0], begun = begun.getvalue() + ends[0], io.StringIO()
        yield from (line + "\n" for line in ends)
        count += len(ends)
        begun.write(rest)
        if begun.tell() > MAX_RECORD:
            raise TooLongError(count + 1)
    if last := begun.getvalue() + newlines.decode("", final=True):
        yield last


def table(blocks: Iterable[str], *starts: Callable[[Sequence[str]], bool]) -> Iterator[Row]:
    """The rows that are not empty, from the first that one of `starts` accepts; none if there is none.

    That row also settles the delimiter, and what stands above it (`sep=;`, `#TYPE`, a title) is skipped.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    rest, head, size = lines(blocks), [], 0
    for line in rest:
        head.append(line)
        size += len(line)
        if len(head) == MAX_HEADER_LINE or size > BLOCK:
            break
    for start in starts:
        for above, line in enumerate(head):
            for delimiter in _DELIMITERS:
                if start(next(csv.reader([line[:BLOCK]], delimiter=delimiter, skipinitialspace=True))):
                    return _rows(chain(head[above:], rest), delimiter, above)
    return iter(())


def _rows(source: Iterable[str], delimiter: str, above: int) -> Iterator[Row]:
    first, size, width = above + 1, 0, 0

    def limited() -> Iterator[str]:  # quoted cells let one row run over any number of lines
        nonlocal size
        for line in source:
            size += len(line)
            if size > MAX_RECORD:
                raise TooLongError(first)
            yield line

    reader = csv.reader(limited(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise LineError(first, f"the row is over the limit of {MAX_COLUMNS:,} cells.")
            width = width or len(cells)
            if any(map(str.strip, cells[width:])):
                raise LineError(
                    first, f"the row has more than {width} cells. Quote any cell with {delimiter!r}."
                )
            if any(map(str.strip, cells)):
                yield first, cells
            first, size = above + reader.line_num + 1, 0
    except csv.Error as error:
        raise LineError(first, f"the quotes in this row do not match ({error}).") from None
