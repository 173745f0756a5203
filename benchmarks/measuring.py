"""Times calls and processes, and prints results as the docs hold them."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed code keeps its bytecode
PRDUP = [str(Path(sys.executable).with_name("prdup"))]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu: float  # seconds, with those of its children


def empty_cache(folder: Path | str) -> None:
    """Give later processes a new cache there, as for a user's first index. Saved stems would flatter it."""
    os.environ["XDG_CACHE_HOME"] = mkdtemp(dir=folder)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def cost(command: Sequence[object], stdin: Path = Path(os.devnull)) -> Cost:
    """With the most memory that the process and all below it held at once. Linux only."""
    words, start, peak = list(map(str, command)), time.perf_counter(), 0
    cpu = sum(os.times()[2:4])
    with stdin.open("rb") as given:
        process = subprocess.Popen(words, stdin=given, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, _resident(process.pid))
            time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{' '.join(words)} failed")
    return Cost(time.perf_counter() - start, peak / 1e6, sum(os.times()[2:4]) - cpu)


def _resident(pid: int | str) -> int:
    """Pages that processes share count once for each."""
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(_resident, children.split()))
    return 0


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (columns, ["---"] * len(columns), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def duration(taken: float) -> str:
    return f"{taken:.3g} s" if taken >= 1 else f"{taken * 1000:.3g} ms"
