"""Tells source files from tests, changelogs and generated files, by their paths and headers."""

import re

from indexer.analysis.caching import text_cache

HEADER_LINES = 20  # room for a licence above the notice

_GENERATED = re.compile(
    r"(?:^|/)(?:vendor|node_modules|third_party|dist|generated|__snapshots__|snapshots)/"
    r"|(?:[.-]lock(?:\.json|\.yaml|file|b)?|go\.sum|shrinkwrap\.json|\.min\.js|\.min\.css|\.map|\.snap|\.svg"
    r"|\.pb\.\w{1,3}|_pb2\.py|[._]generated\.\w{1,4})$"
)
_HEADER = re.compile(
    r"\s{0,8}(?://|/?\*|#|<!--|--|;|%|\.\.|\"\"\").{0,40}?"
    r"(?:@generated\b|\bthis (?:\w+ )?(?:file|code) (?:is|was|has been) (?:auto\w*[- ]?)?generated"
    r"|\b(?:auto\w*[- ]?)?generated\b.{0,200}\b(?:do not|don't) (?:\w+ )?(?:edit|modify|change)"
    r"|\b(?:do not|don't) (?:edit|modify).{0,60}generated|\bauto\w*[- ]?generated (?:file|by|from))",
    re.IGNORECASE,
)
# Whole segments, or whole words at the ends of one, so that inspector.rb and latest_price.rb are source.
_TEST = re.compile(
    r"(?:^|/)(?i:_*(?:(?:unit|md|doc|ui)?tests?|specs?|fixtures?|testdata|testsuite|testing|e2e)_*)/"
    r"|(?:^|/)(?:tests?[_.-]|conftest\.)[^/]*$"
    r"|(?:[_.-](?i:tests?|specs?)|(?<=[a-z\d])(?:Tests?|Spec))(?:/|\.\w{1,10}$)"
)
_CHANGELOG = re.compile(
    r"(?:^|/)(?:(?:\.?change(?:s|logs?|sets?)(?:\.d)?|news(?:fragments|\.d)|release-?notes)/"
    r"|(?:changelog[\w.-]*?|changes|news|history|release[_-]?notes)(?:\.(?:md|rst|txt|adoc|rdoc))?$)",
    re.IGNORECASE,
)


@text_cache(100_000)
def is_generated(path: str) -> bool:
    """Return whether the path is one that tools write in any project, such as a lock file's."""
    return bool(_GENERATED.search(path))


def is_generated_header(line: str) -> bool:
    """Return whether the line is a comment that says that its file is generated."""
    return bool(_HEADER.match(line))


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


@text_cache(100_000)
def is_source(path: str) -> bool:
    """Return whether the path is neither a test's nor a changelog's."""
    return not (is_test(path) or _CHANGELOG.search(path))
