"""Writes files of named arrays once, and then maps them into memory."""

import mmap
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray
from xxhash import xxh3_64

Arrays = Mapping[str, NDArray[Any]]
Stamp = tuple[int, int, int]


class DamagedError(Exception):
    """A derived file is gone or altered. The records can make it again."""


class ArrayFile(Struct, frozen=True):
    name: str
    layout: dict[str, tuple[str, tuple[int, ...], int]]  # dtype, shape and offset
    checksum: int
    stamp: Stamp


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._prefix = f"{path}{os.sep}"

    def write(self, arrays: Arrays) -> ArrayFile:
        self._path.mkdir(exist_ok=True)
        name, layout, checksum = f"{os.urandom(12).hex()}.arrays", {}, xxh3_64()
        with (self._path / name).open("xb") as file:
            for label, array in arrays.items():
                layout[label] = (array.dtype.str, array.shape, file.tell())
                for data in (array.reshape(-1).data, bytes(64 - array.nbytes % 64)):
                    file.write(data)
                    checksum.update(data)
            file.flush()
            os.fsync(file.fileno())
        return ArrayFile(name, layout, checksum.intdigest(), self.stamp(name))

    def read(self, file: ArrayFile) -> Arrays:
        data = self._map(file, verify=self.stamp(file.name) != file.stamp)
        return {
            label: np.frombuffer(data, dtype, prod(shape), offset).reshape(shape)
            for label, (dtype, shape, offset) in file.layout.items()
        }

    def verified(self, file: ArrayFile) -> ArrayFile:
        """Check a file and give it today's stamp, so that readers of a copied store need not check it."""
        stamp = self.stamp(file.name)
        if stamp != file.stamp:
            self._map(file, verify=True)
        return structs.replace(file, stamp=stamp)

    def stamp(self, name: str) -> Stamp:
        """Return a value that any write to the file changes, at far less cost than a checksum."""
        try:
            status = os.stat(self._prefix + name)  # noqa: PTH116 (on the path of every query)
        except FileNotFoundError:
            return (0, 0, 0)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def keep_only(self, names: Collection[str]) -> None:
        for path in self._path.glob("*.arrays"):
            if path.name not in names:
                with suppress(PermissionError):  # Windows keeps a mapped file; a later write removes it
                    path.unlink()

    def _map(self, file: ArrayFile, *, verify: bool) -> mmap.mmap:
        try:
            with (self._path / file.name).open("rb") as opened:
                data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedError(file.name) from error
        if verify and xxh3_64(data).intdigest() != file.checksum:
            raise DamagedError(file.name)
        return data
