"""Keeps what strangers wrote from acting on a terminal."""

import re
import sys

import msgspec

# Control characters, line separators and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ACTIVE_IN_JSON = re.compile(rb"\xc2[\x80-\x9f]")


def printable(text: str) -> str:
    """Return the text with a space for each character that a terminal would act on."""
    return _ACTIVE.sub(" ", text)


def print_json(value: object) -> None:
    """Print the value as one line of JSON in UTF-8, whatever the locale."""
    line = _ACTIVE_IN_JSON.sub(lambda found: b"\\u%04x" % found[0][1], msgspec.json.encode(value))
    sys.stdout.buffer.write(line + b"\n")
