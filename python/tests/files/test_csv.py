"""CSV and TSV as spreadsheets and libraries save them, and compressed text."""

import datetime
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from support import column, records, refused

ROWS = [
    {"name": "Zoë, Jr.", "n": 1200, "score": 0.5, "ok": True, "day": datetime.date(2024, 1, 31)},
    {"name": 'say "hi"\nthere', "n": -3, "score": None, "ok": False, "day": datetime.date(2024, 2, 1)},
]
FRAME = pd.DataFrame(ROWS)
CLEAN = FRAME.to_csv(index=False)
DATED = FRAME.assign(day=pd.to_datetime(FRAME["day"]))


def read(session, path, content, options="NULL"):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return records(session, f"FROM read_tensors('{path}', NULL, {options})")


SAVED = {
    "clean": CLEAN,
    "bom": FRAME.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "bare cr": FRAME.to_csv(index=False, lineterminator="\r"),
    "unicode text": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "german": DATED.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american": DATED.to_csv(index=False, date_format="%m/%d/%Y").replace("1200", '"1,200"'),
    "month names": DATED.to_csv(index=False, date_format="%b %d, %Y"),
    "quoted": FRAME.to_csv(index=False, quoting=1, na_rep="NA").replace("True", "TRUE"),
    "sep line": "sep=|\r\n" + FRAME.to_csv(index=False, sep="|"),
    "title": "Results, by name\n\n" + CLEAN,
    "padded title": "Results,,,,\nMade by,me,,,\n,,,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,\n\n", 1) + ",,,,\n\n",
    "trailing delimiter": FRAME.assign(**{"": ""}).to_csv(index=False),
    "gzip": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_rows(session, tmp_path, form):
    assert read(session, tmp_path / "t.csv", SAVED[form]) == ROWS


def test_a_large_file_agrees_with_pyarrow(session, tmp_path, rng):
    count = 120_000
    texts = [f"line\n{n}" if n % 7 else " padded " for n in range(count)]
    table = pa.table({"n": rng.integers(-(2**63), 2**63 - 1, count), "x": rng.normal(size=count), "t": texts})
    pyarrow.csv.write_csv(table, tmp_path / "t.csv")
    assert session.sql(f"FROM '{tmp_path}/t.csv'").to_arrow().to_pydict() == table.to_pydict()
    assert column(session, f"SELECT count(*) FROM '{tmp_path}/t.csv'").to_pylist() == [count]


@pytest.mark.parametrize(
    "cells", [["007", "12"], [str(2**70 + 1)], ["10.100.200.250"], ["1.2.3"], ["NA", "DE"], ["101 202"]]
)
def test_what_only_looks_like_a_number_stays_text(session, tmp_path, cells):
    assert read(session, tmp_path / "t.csv", "\n".join(["a", *cells])) == [{"a": cell} for cell in cells]


def test_negatives_and_wide_digits(session, tmp_path):
    rows = read(session, tmp_path / "t.csv", "a,b\nx,(1.50)\ntotal,2.5-\ny,\uff13\uff0e\uff15\nsum,9\n")
    assert [row["b"] for row in rows] == [-1.5, -2.5, 3.5, 9]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize("mark", "|;,")
def test_one_column_whose_values_all_hold_a_delimiter(session, tmp_path, suffix, mark):
    frame = pd.DataFrame({"n": [f"a{mark}b", f"c{mark}d", f"e{mark}f"]})
    text = frame.to_csv(index=False, sep="," if suffix == "csv" else "\t")
    assert read(session, tmp_path / f"t.{suffix}", text) == frame.to_dict("records")
    with refused("line 1", "title", "delimiter"):
        read(session, tmp_path / "t.csv", "name\nSmith, John\nDoe, Jane\n")


def test_a_decimal_comma_in_every_row(session, tmp_path):
    assert read(session, tmp_path / "t.csv", "a;b;c\nx;0,5;p\ny;1,25;q\n") == [
        {"a": "x", "b": 0.5, "c": "p"},
        {"a": "y", "b": 1.25, "c": "q"},
    ]


def test_tsv_without_quoting(session, tmp_path):
    rows = read(session, tmp_path / "t.tsv", 'a\tb\n"Up" is good\t1\n"open\t2\n')
    assert rows == [{"a": '"Up" is good', "b": 1}, {"a": '"open', "b": 2}]


def test_times(session, tmp_path):
    rows = read(session, tmp_path / "t.tsv", "a\tb\n2024-01-02 1:04 PM\t2024-01-02T03:04:05.5+02:00\n")
    zoned = datetime.datetime.fromisoformat("2024-01-02T03:04:05.5+02:00")
    assert rows == [{"a": datetime.datetime(2024, 1, 2, 13, 4), "b": zoned}]


def test_files_of_numbers_alone(session, tmp_path):
    x = np.array([[0.5, 1], [2, 3]])
    np.savetxt(tmp_path / "t.csv", x, delimiter=",")
    assert [list(row.values()) for row in records(session, f"FROM '{tmp_path}/t.csv'")] == x.tolist()
    assert read(session, tmp_path / "t.csv", pd.DataFrame(x).to_csv())[1] == {"column_1": 1, "0": 2, "1": 3}


@pytest.mark.parametrize(
    ("text", "words", "option", "first"),
    [
        (
            "a,b\nx,01/02/2024\n",
            ["line 2", "01/02/2024"],
            "date_format: '%d/%m/%Y'",
            datetime.date(2024, 2, 1),
        ),
        ("a;b\nx;1.234\n", ["line 2", "1.234"], "decimal: ','", 1234),
        ("a;b\r\n\r\nx;1,234\r\n", ["line 3", "1,234"], "decimal: ','", 1.234),
        ("a,b\nx,1\ny,2\nTotal,3\n\n", ["line 4", "totals"], "header: true", 1),
        ("a,b\n,kg\nx,1\ny,2\n", ["line 2", "units"], "header: true", "kg"),
        ("x,2020\ny,5\n", ["line 1", "2020"], "header: false", 2020),
        ("x,2020\ny,5\n", ["line 1", "2020"], "header: 'true'", 5),
    ],
)
def test_what_is_ambiguous_needs_an_option(session, tmp_path, text, words, option, first):
    with refused("t.csv", option.split(":")[0], *words):
        read(session, tmp_path / "t.csv", text)
    assert [*read(session, tmp_path / "t.csv", text, f"{{{option}}}")[0].values()][1] == first


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", ["no rows"]),
        ("a,b\n1,2\n3,4\n5\n", ["line 4", "1 cells"]),
        ("a,b\n1,2\n3,4\n5,6,7\n", ["line 4", "3 cells"]),
        ('a,b\n1,2\n3,"open\n5,6\n', ["line 3", "quote"]),
        ("a,a\n1,2\n", ["two columns", "'a'"]),
        (f"a\n0.5\n{2**53 + 1}\n", ["line 3", "rounded"]),
        ("a,b\nx,é\n".encode("cp1252"), ["line 2", "UTF-8"]),
        (gzip.compress(CLEAN.encode())[:-9], ["decompressed"]),
        (pa.compress(CLEAN.encode(), "lz4", asbytes=True), ["LZ4"]),
    ],
)
def test_refusals_name_the_cause(session, tmp_path, content, words):
    with refused("t.csv", *words):
        read(session, tmp_path / "t.csv", content)


@pytest.mark.parametrize("packing", ["gz", "zst"])
@pytest.mark.parametrize("stored_as", ["", "STORED AS {}"])
@pytest.mark.parametrize(
    ("format", "text"), [("jsonl", '{"a":1,"b":"x"}\n'), ("csv", "a,b\n1,x\n"), ("tsv", "a\tb\n1\tx\n")]
)
def test_copy_compresses_as_the_name_says(session, tmp_path, packing, stored_as, format, text):
    path = tmp_path / f"t.{format}.{packing}"
    session.sql(f"COPY (SELECT 1 AS a, 'x' AS b) TO '{path}' {stored_as.format(format)}")
    assert pa.input_stream(path).read().decode().replace(" ", "") == text
    assert records(session, f"FROM '{tmp_path}'") == [{"a": 1, "b": "x"}]


@pytest.mark.parametrize(("name", "word"), [("t.npy.gz", "npy"), ("t.jsonl.xz", "xz")])
def test_what_copy_cannot_compress(session, tmp_path, name, word):
    with refused(name, word):
        session.sql(f"COPY (SELECT 1 AS a) TO '{tmp_path / name}'")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz"])
@pytest.mark.parametrize("names", [["n", "word"], ["word", "n"], ["word", "other"], ["n"], ["word"]])
def test_rows_of_nulls_are_read_back(session, tmp_path, name, names):
    words = [None, "a", None, None, "b", None]
    table = pa.table({"n": [None, 1, None, None, 2, None], "word": words, "other": words}).select(names)
    session.register("t", table)
    session.sql(f"COPY t TO '{tmp_path / name}'")
    assert records(session, f"FROM '{tmp_path / name}'") == table.to_pylist()
    by_pandas = pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name else ",")
    assert by_pandas.isna().all(axis=1).tolist() == [word is None for word in words]


def test_rows_of_spaces_are_read_back(session, tmp_path):
    table = pa.table({"a": ["x", " ", "y"], "b": ["z", "  ", "w"]})
    session.register("t", table)
    session.sql(f"COPY t TO '{tmp_path}/t.csv'")
    assert len(session.sql(f"FROM '{tmp_path}/t.csv'")) == 3


def test_an_empty_line_with_all_cells_quoted_is_no_row(session, tmp_path):
    assert read(session, tmp_path / "t.csv", '"a","b"\r\n"1","x"\r\n"",""\r\n,\r\n') == [{"a": 1, "b": "x"}]


def test_a_row_that_spells_the_header_is_read_back(session, tmp_path):
    table = pa.table({"text": ["a", "text", None], "label": ["x", "label", None]})
    session.register("t", table)
    session.sql(f"COPY t TO '{tmp_path}/t.csv'")
    assert records(session, f"FROM '{tmp_path}/t.csv'") == table.to_pylist()


def test_0_and_1_above_integers_may_be_a_row(session, tmp_path):
    with refused("a name or a value"):
        read(session, tmp_path / "t.csv", "0,1\n1,0\n1,1\n")
    assert len(read(session, tmp_path / "t.csv", "0,1\n1,0\n1,1\n", "{header: false}")) == 3


def test_a_code_in_the_first_row_is_no_unit(session, tmp_path):
    found = read(session, tmp_path / "t.csv", "code,n\n007,a\n12,b\n345,c\n6,d\n")
    assert [row["code"] for row in found] == ["007", "12", "345", "6"]
