"""Formats, encodings and the files that spreadsheets save."""

import gzip
import io
import json
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from indexer.errors import InputError
from indexer.model import PullRequest
from indexer.sources.files import read_pairs, read_pulls, read_text
from indexer.sources.files.streams import BLOCK
from tests.conftest import ROOT

EXAMPLES = ROOT / "examples"
A = {"number": 790, "title": "Fix rounding", "body": "Café prices,\n“twice”", "draft": False}
B = {"number": 1812, "title": "Round once", "body": "Closes #781", "draft": True}
BOTH = [PullRequest(**A), PullRequest(**B)]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in (A, B))
HEADER = "number,title,body,draft\n"
ROWS = '790,Fix rounding,"Café prices,\n“twice”",false\n1812,Round once,Closes #781,true\n'
TABLE = HEADER + ROWS


def read(data):
    return list(read_pulls(io.BytesIO(data.encode() if isinstance(data, str) else data), name="prs"))


def refusal(data):
    with pytest.raises(InputError) as caught:
        read(data)
    return str(caught.value)


SHAPES = {
    "lines": LINES,
    "no last line end": LINES.strip(),
    "blank lines": "\n" + LINES.replace("\n", "\n \n"),
    "array": json.dumps([A, B]),
    "pretty array": json.dumps([A, B], indent=2),
    "pretty objects": json.dumps(A, indent=2) + json.dumps(B, indent=2),
    "paginated": json.dumps([A]) + json.dumps([B]) + "[]",
    "slurped": json.dumps([[A], [], [B]]),
    "csv": TABLE,
    "semicolons": 'sep=;\nnumber;title;body;draft\n790;Fix rounding;"Café prices,\n“twice”";FALSE\n'
    "1,812;Round once;Closes #781;TRUE\n",
    "tabs": 'Title\t Number \tBODY\tIs Draft\nFix rounding\t790.0\t"Café prices,\n“twice”"\tFalse\n'
    " Round once \t#1812\tCloses #781\tTrue\n",
    "export-csv": "#TYPE System.Management.Automation.PSCustomObject\n" + TABLE,
    "title and empty rows": "Pull requests, by number\n,,,\n\n" + HEADER + ",,,\n" + ROWS + "\n,,,\n",
    "joined tables": HEADER + HEADER + ROWS,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_records(shape):
    text = SHAPES[shape]
    assert read(text) == BOTH
    assert read(gzip.compress(text.encode())) == BOTH
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"):
        assert read(text.replace("\n", "\r\n").encode(encoding)) == BOTH, encoding


def test_content_and_not_the_extension_tells_the_format(tmp_path):
    path = tmp_path / "pulls.csv"
    path.write_bytes(b"".join(gzip.compress(line.encode()) for line in LINES.splitlines(True)))
    assert list(read_pulls(path)) == list(read_pulls(str(path))) == BOTH


def test_dash_reads_a_pipe_that_gives_one_byte_at_a_time(monkeypatch):
    data = io.BytesIO(gzip.compress(TABLE.encode("utf-16")))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=SimpleNamespace(read=lambda _: data.read(1))))
    assert list(read_pulls("-")) == BOTH


@pytest.mark.parametrize("text", ["", " \n", "[]", HEADER])
def test_a_file_may_hold_no_records(text):
    assert read(text) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("shape", ["lines", "array", "csv"])
def test_records_span_blocks_and_the_first_accent_may_come_late(shape, encoding):
    records = [
        {"number": n, "title": "Plain" if n < 60 else "Café", "body": "word " * 300} for n in range(1, 99)
    ]
    text = {
        "lines": "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
        "array": json.dumps(records, ensure_ascii=False),
        "csv": "number,title,body\n" + "".join("{number},{title},{body}\n".format(**r) for r in records),
    }[shape]
    assert text.index("é") > BLOCK
    assert read(text.encode(encoding)) == [PullRequest(**record) for record in records]


@pytest.mark.parametrize("text", ["é", "Ã©", "\ufffd", "修复", "🙂", "a" * (BLOCK - 1) + "é"], ids=range(6))
def test_valid_utf8_is_never_taken_for_another_encoding(text):
    assert read_text(io.BytesIO(text.encode())) == text


def test_text_is_decoded_like_records():
    assert read_text(io.BytesIO("Un\r\ncafé".encode("cp1252"))) == "Un\ncafé"
    assert read_text(io.BytesIO("修复\r\n".encode("utf-16"))) == "修复\n"
    with pytest.raises(InputError, match="binary"):
        read_text(io.BytesIO(b"\x7fELF\0\0"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LINES + '\n{"number": 3}\n', "prs, line 4: field 'title' is missing."),
        (json.dumps([A, B | {"state": "lost"}], indent=1), "line 8: field 'state' must be open, closed or"),
        (TABLE + "x,Title\n", "prs, line 5: field 'number' must be a whole number"),
        ("sep=,\n" + TABLE + "3,a,b,true,c\n", "prs, line 6: the row has more than 4 cells"),
        (TABLE + '3,"never closed\n4,Title\n', "prs, line 5: the quotes in this row do not match"),
        ("number,title,title\n1,a,b\n", "line 1: two columns have the same name"),
        ("id,name\n1,a\n", "prs: this is neither JSON nor a table with the columns 'number' and 'title'."),
        (LINES + '{"number": 3, "tit', "prs, line 3: this is not valid JSON"),
        ('{\n"number": 3,\n"title" "a"\n}', "prs, line 3: this is not valid JSON"),
        (json.dumps([A, B])[:-1], "cut short"),
        ("[1, 2]", "line 1: expected a pull request as a JSON object"),
        (LINES.encode() + b'{"number": 3, "title": "\xff"}', "prs, line 3: this is not valid utf-8"),
        ("number,title\n1,Исправить округление суммы\n".encode("cp1251"), "Save it as UTF-8"),
        (gzip.compress(LINES.encode())[:-9], "prs: the gzip data is cut short."),
        (gzip.compress(LINES.encode())[:-8] + bytes(8), "prs: the gzip data is damaged"),
        (b"PK\x03\x04", "Save it as CSV"),
    ],
    ids=range(16),
)
def test_a_fault_is_named_with_its_place(data, message):
    assert message in refusal(data)


def test_lines_are_counted_across_blocks():
    assert refusal(LINES * 2000 + '{"title": "a"}') == "prs, line 4001: field 'number' is missing."


def test_a_path_that_cannot_be_read_is_named(tmp_path):
    for path in (tmp_path / "absent.jsonl", tmp_path):
        with pytest.raises(InputError) as caught:
            list(read_pulls(path))
        assert str(caught.value).startswith(f"{path}: ")


@pytest.mark.parametrize(("other", "month", "day"), [("25/12/2024", 2, 1), ("12/25/2024", 1, 2)])
def test_a_later_date_settles_day_and_month(other, month, day):
    first, _ = read(f"number,title,created_at,closed_at\n1,a,01/02/2024 9:30,\n2,b,,{other}\n")
    assert first.created_at == datetime(2024, month, day, 9, 30, tzinfo=UTC)


def test_day_and_month_are_never_guessed():
    assert refusal("number,title,Created At\n1,a,01/02/2024\n") == (
        "prs, line 2: field 'Created At' has '01/02/2024', which may be 2024-01-02 or 2024-02-01. "
        "Write dates year first."
    )
    assert "line 3" in refusal("number,title,created_at\n1,a,25/12/2024\n2,b,12/25/2024\n")


def test_an_empty_cell_gives_nothing():
    assert read("number,title,body,files\n1,a,,\n") == [PullRequest(number=1, title="a")]


def test_the_example_history_holds_its_pairs():
    pulls = {pull.number: pull for pull in read_pulls(EXAMPLES / "shop.jsonl")}
    pairs = read_pairs(EXAMPLES / "shop.pairs.csv")
    assert len(pulls) == 40
    assert (812, 790) in pairs
    assert all(pulls[later].author != pulls[earlier].author for later, earlier in pairs)
    assert pulls[812].closes == pulls[790].closes == (781,)


def test_real_rest_objects(corpora):
    paths = sorted((corpora / "github-rest").iterdir())
    pulls = [pull for path in paths for pull in read_pulls(path)]
    assert [pull.state for pull in pulls] == ["merged", "merged", "closed", "open"]
    assert [pull.base for pull in pulls] == ["master", "release-0.12", "master", "master"]
    assert pulls[0].author == "dependabot[bot]"
    assert all(pull.url == f"https://github.com/neovim/neovim/pull/{pull.number}" for pull in pulls)
    assert read("\n".join(json.dumps(json.loads(path.read_bytes())) for path in paths)) == pulls


def test_a_real_history_reads_the_same_as_lines_and_as_an_array(corpora):
    path = corpora / "bips.jsonl.gz"
    pulls = list(read_pulls(path))
    assert len(pulls) == 2104
    assert read(b"[" + b",".join(gzip.decompress(path.read_bytes()).splitlines()) + b"]") == pulls
