"""Whatever comes in, the result is sound records or an InputError."""

import csv
import gzip
import io
import json
from contextlib import suppress
from datetime import UTC, datetime
from unittest.mock import patch

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from indexer.errors import InputError
from indexer.model import DATES, MAX_NUMBER, PullRequest
from indexer.sources.files import from_json, read_pairs, read_pulls, read_text, streams
from indexer.sources.files.shapes import parse, parse_lines

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=settings().max_examples * 2)

numbers = st.integers(1, MAX_NUMBER)
moments = st.datetimes(min_value=datetime(2000, 1, 1), timezones=st.just(UTC))
number_lists = st.lists(numbers, max_size=3).map(tuple)
pulls = st.builds(
    PullRequest,
    number=numbers,
    title=st.text(),
    # Beside an unknown key, an author such as "NULL" or a profile's address is respelled on purpose.
    author=st.none() | st.from_regex(r"[a-z]{5,9}(-\w{1,5})?(\[bot\])?", fullmatch=True),
    **dict.fromkeys(["body", "base", "head", "url", "diff", "commit"], st.none() | st.text()),
    **dict.fromkeys(DATES[:3], st.none() | moments),
    state=st.sampled_from([None, "open", "closed", "merged"]),
    draft=st.none() | st.booleans(),
    files=st.none() | st.lists(st.text(), max_size=3).map(tuple),
    closes=st.none() | number_lists,
    inferred=st.lists(st.sampled_from(["title", "body"]), unique=True).map(tuple),
    duplicate_of=number_lists,
    distinct_from=number_lists,
)

GITHUB_KEYS = ["user", "login", "ref", "path", "nodes", "html_url", "createdAt", "closingIssuesReferences"]
keys = st.sampled_from([*PullRequest.__struct_fields__, *GITHUB_KEYS, "pull_request", "repo"])
PIECES = [*"0129/-.:,+ TZ[]'\";\n\0\ud800٣²", "12", "31", "2024", "0001", "9999", "Mar", "PM", "GMT", "E+99"]
scraps = st.lists(st.sampled_from([*PIECES, "app/", "open", "2024-03-25T17:05:00Z"]), max_size=9).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | scraps,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)
wrappers = keys | st.sampled_from(["data", "items", "issue", "payload", "type", "errors", "repository"])
nests = st.recursive(
    values | st.just({"number": 1, "title": "a"}) | st.sampled_from(["{1: 2}", "{'a'}", "[{'title': b''}]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(wrappers, inner, max_size=2),
    max_leaves=4,
)
SAMPLES = [
    b'{"number": 1, "title": "caf\xc3\xa9", "created_at": "2024-03-25T17:05:00Z", "files": ["a"]}\n' * 2,
    b'[{"number": 1, "title": "\\ud83d", "user": {"login": "a"}}, {"number": 2, "title": ""}][]',
    b'sep=;\r\nnumber;title;created_at;files\r\n1;"a\nb";25/12/2024 9:30;["a"]\r\n2;\xe9;1/2/24;a,b\r\n',
    b"duplicate,original\n812,https://github.com/acme/shop/pull/790\n#3,2.0\n",
]
SAMPLES += [gzip.compress(SAMPLES[0], mtime=0), SAMPLES[0].decode().encode("utf-16")]


def assert_sound(pull):
    assert msgspec.json.decode(msgspec.json.encode(pull), type=type(pull)) == pull
    assert all(moment.tzinfo is UTC for name in DATES if (moment := getattr(pull, name, None)))


@seeded
@given(
    st.lists(pulls, max_size=3),
    st.sampled_from([{}, {"repo": "acme/shop"}, {"other": 1}]),
    st.integers(4, 99),
)
def test_an_export_reads_back_whole_wherever_the_blocks_end(exported, extra, block):
    lines = [msgspec.json.encode(extra | msgspec.to_builtins(pull)) for pull in exported]
    with patch.object(streams, "BLOCK", block):
        for data in (b"\n".join([*lines, b""]), b"[" + b",\n".join(lines) + b"]"):
            assert list(read_pulls(io.BytesIO(data))) == exported


@seeded
@given(st.text(st.sampled_from('a ,;\t|"\né\u2028')).filter(str.strip), st.sampled_from(",;\t|"))
def test_any_text_survives_a_table(body, delimiter):
    file = io.StringIO()
    rows = [["number", "title", "body"], [1, "a", body]]
    csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    assert [pull.body for pull in read_pulls(io.BytesIO(file.getvalue().encode()))] == [body]


@seeded
@given(st.dictionaries(keys, values, max_size=2))
def test_any_object_is_read_or_refused_and_the_fast_way_agrees(fields):
    record = {"number": 1, "title": "a"} | fields
    fast, general = parse_lines(json.dumps(record)), None
    with suppress(InputError):
        general = from_json(record)
        assert_sound(general)
    assert [item for item, _, _ in fast] in ([], [general])


@seeded
@given(st.dictionaries(wrappers, nests, max_size=3))
def test_any_nest_of_wrappers_is_read_or_refused(obj):
    with suppress(InputError):
        for item, _, _ in parse(obj):
            assert_sound(item)


@seeded
@given(st.sampled_from(["created_at", "number", "files", "closes"]), scraps)
def test_any_cell_is_read_or_refused(field, cell):
    with suppress(InputError):
        assert_sound(from_json({"number": 1, "title": "a", field: cell}))


@seeded
@given(st.sampled_from(SAMPLES), st.integers(0, 170), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused(sample, at, cut, noise):
    data = sample[:at] + noise + sample[at + cut :]
    with suppress(InputError):
        for pull in read_pulls(io.BytesIO(data)):
            assert_sound(pull)
    with suppress(InputError):
        assert all(later > earlier >= 1 for later, earlier in read_pairs(io.BytesIO(data)))
    with suppress(InputError):
        read_text(io.BytesIO(data)).encode()
