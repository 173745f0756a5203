"""Files of known duplicates."""

import gzip
import io

import pytest

from indexer.errors import InputError
from indexer.sources.files import read_pairs

PULL = "https://github.com/acme/shop/pull"


@pytest.mark.parametrize(
    "text",
    [
        "duplicate,original\n812,790\n2400,1200\n",
        "812,790\n1200,2400\n790,812",
        "#812, #790\n2400.0,1200.0\n",
        " Original ;Note;DUPLICATE\r\n790;a, b;812\r\n1,200;;2,400\r\n",
        "sep=;\n812;790\n;\n2 400;1 200\n",
        'Year,2024\n\nduplicate,original\n812,790\n"2,400","1,200"\n',
        '#TYPE Pair\n"duplicate"\t"original"\n"812"\t"790"\n"2400"\t"1200"\n',
        "later,earlier\n8.12e+02,7.90e+02\n2400,1200\n",
        f"{PULL}/812/files,{PULL}/790\n{PULL}/2400#issuecomment-1,1200\n",
    ],
)
def test_pairs_come_out_once_with_the_later_first(text):
    for data in (
        text.encode(),
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        gzip.compress(text.encode()),
    ):
        assert read_pairs(io.BytesIO(data)) == [(812, 790), (2400, 1200)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("duplicate,original\n812,soon\n", ", line 2: field 'original' must be a whole number"),
        ("soon,790\n3,2\n", ", line 1: field 'duplicate' must be a whole number"),
        ("812\n3,2\n", ", line 1: expected two numbers"),
        ("3,2,1\n", ", line 1: expected two numbers"),
        ("duplicate,original\n2,400,1,200\n", ", line 2: the row has more than 2 cells"),
        ("3,2\n5,5\n", ", line 2: #5 is paired with itself."),
        ("duplicate,original\n", ": no pairs found"),
        ("", ": no pairs found"),
    ],
)
def test_a_fault_is_named_with_its_place(text, message, tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text(text)
    with pytest.raises(InputError) as caught:
        read_pairs(path)
    assert str(caught.value).startswith(f"{path}{message}")


def test_real_pairs(corpora):
    assert len(read_pairs(corpora / "bitcoin.pairs.csv")) == 223
