"""Runs the command line. Each command parses, calls `Index` and renders."""

import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    """Run the command in a process of its own, which it may tune as the library may not."""
    # Starting BLAS threads costs more than any product that we compute.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A worker pool's processes must not import from the current directory, which may be a clone.
    os.environ["PYTHONSAFEPATH"] = "1"
    bytes(30 << 20)  # having freed so much, glibc keeps scratch memory instead of faulting it in anew
    # Where these are installed, nltk would spend a second on loading them.
    sys.modules.update(scipy=None, sklearn=None)  # type: ignore[call-overload]
    gc.set_threshold(100_000)  # start-up makes many objects and no garbage
    # Always buffered: a raw stream, as under PYTHONUNBUFFERED, may write only part of a line.
    sys.stdout = os.fdopen(1, "w", encoding=sys.stdout.encoding, errors="replace", closefd=False)
    from indexer.cli.commands import prdup  # only now, so that it loads under these settings

    try:
        prdup(prog_name="prdup")
    finally:
        if stems := sys.modules.get("indexer.analysis.stems"):  # so that the next query needs nltk less
            stems.save_stems()
        with suppress(OSError):  # it has been reported, and Python would report it again
            sys.stdout.close()
        gc.freeze()  # or Python's last collections take a fifth as long as all of a `find`
