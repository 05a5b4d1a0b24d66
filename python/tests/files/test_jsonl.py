"""JSON Lines gives the values that Python's json reads, however the file was saved."""

import json

import numpy as np
import pyarrow as pa
import pytest
from support import VARIABLE, assert_rows, assert_same, column, dim_names, records, refused

SAVED = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no final newline": str.rstrip,
    "all at once": lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n\r\n").rstrip(),
}


def lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


@pytest.fixture
def load(session, tmp_path):
    """Makes a text the table `t`."""

    def load(text):
        (tmp_path / "t.jsonl").write_bytes(text.encode(errors="surrogateescape"))
        session.register("t", tmp_path / "t.jsonl")
        return session.table("t")

    return load


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_data_and_col_cfg_however_they_were_saved(session, tmp_path, saved):
    rows = [np.arange(2 * size).reshape(size, 2) for size in (3, 1, 2)]
    data = lines({"x": row.tolist(), "text": "a\r\n"} for row in rows)
    col_cfg = "x:\n  dyn_dim: 1\n  dims:\n    - wind\n    - pos\n  labels:\n    wind: [u, v]\n"
    (tmp_path / "t.jsonl").write_bytes(saved(data).encode())
    (tmp_path / "col_cfg.yaml").write_bytes(saved(col_cfg).encode())
    query = f"""SELECT *, tensor_labels(x, 'wind') AS labels
        FROM read_tensors('{tmp_path}', NULL, {{row_index: 'n'}})"""
    table = session.sql(query).to_arrow()
    assert_rows(table["x"], [row.T for row in rows])
    assert dim_names(table["x"].type) == ["wind", "pos"]
    assert table.drop_columns("x").to_pylist() == [
        {"text": "a\r\n", "n": number, "labels": ["u", "v"]} for number in range(3)
    ]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([True, False], "bool"),
        ([-(2**63), 2**53 + 1, 2**63 - 1], "int64"),
        ([0, 2**63 + 1, 2**64 - 1], "uint64"),
        ([1, 2, 0.5], "float64"),
        ([1, 2.0], "float64"),
        ([1, np.nan, np.inf, -np.inf], "float64"),
        ([5e-324, 1.7976931348623157e308, 0.1 + 0.2, 2**64 - 2**11, -1], "float64"),
    ],
)
def test_the_dtype_fits_every_line(load, values, dtype):
    table = load(lines({"plain": value, "x": [[value]]} for value in values)).to_arrow()
    assert_rows(table["plain"], [np.array(value, dtype) for value in values])
    assert_rows(table["x"], [np.array([[value]], dtype) for value in values])


def test_floats_are_exact(load, rng):
    values = np.frombuffer(rng.bytes(8 * 2000), "float64").reshape(20, 100)
    assert_rows(load(lines({"x": row} for row in values.tolist())).to_arrow()["x"], values)


def test_numbers_as_other_writers_spell_them(load):
    text = '{ "x" :\t[1E2,-1e-2 , 1.5e+3,-0.0 ] }'
    [row] = load(text).to_numpy()["x"]
    assert row.tobytes() == np.array(json.loads(text)["x"]).tobytes()


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_text_stays_text(load, ensure_ascii):
    texts = ["NaN", "-Infinity", 'say "NaN", \\', "\\", "[1, 2]", "12", "", "é🙂\u2028\n\t\x00/"]
    rows = [{"NaN": text, 'a "b".é': [text, None], "number": np.inf} for text in texts]
    assert load(lines(rows, ensure_ascii=ensure_ascii)).to_arrow().to_pylist() == rows


@pytest.mark.parametrize(
    "text",
    ["\U00020bb7", "\U0001f600", "\U00010000\U0010ffff", "\\ud842", "\\ud842\\udfb7", "a\\\U00020bb7é\\"],
    ids=ascii,
)
def test_escaped_surrogate_pairs(load, text):
    line = json.dumps({"text": text, "list": ["a", text], "s": {"inner": text}, text: 1})
    assert line.isascii()
    assert load(line).to_arrow().to_pylist() == [json.loads(line)]


def test_missing_keys_are_null_and_their_order_is_free(load):
    table = load(lines([{"a": 1}, {}, {"x": [1], "a": None}, {"a": 4, "x": None, "void": None}])).to_arrow()
    assert table.column_names == ["a", "x", "void"]
    assert table["a"].to_pylist() == [1, None, None, 4]
    assert table["void"].to_pylist() == [None] * 4
    assert_rows(table["x"], [None, None, np.array([1]), None])


def test_empty_lists_take_the_rank_of_the_others(load):
    found = load(lines({"x": row} for row in [[], [[], []], [[1.5, 2]]])).to_arrow()["x"]
    assert found.type.extension_name == VARIABLE
    assert_rows(found, [np.zeros((0, 0)), np.zeros((2, 0)), np.array([[1.5, 2]])])


def test_objects_are_structs(session, load):
    items = [{"k": "a", "v": 1}, {"k": "b", "v": None}]
    load(lines([{"s": {"a.b": [1, 2], "in": {"n": 3}}}, {"s": None, "items": items}, {"s": {"in": {}}}]))
    assert_rows(column(session, "SELECT s['a.b'] FROM t"), [np.array([1, 2]), None, None])
    assert column(session, "SELECT s['in'] FROM t").to_pylist() == [{"n": 3}, None, {"n": None}]
    assert column(session, "SELECT items FROM t").to_pylist() == [None, items, None]


def test_a_file_of_many_batches_whose_last_line_changes_the_types(session, load):
    x = np.arange(9001 * 80).reshape(-1, 80) * 1000
    rows = [{"id": number, "x": row} for number, row in enumerate(x.tolist())]
    rows[-1] |= {"x": [0.5] * 80, "late": "here"}
    x = np.array([row["x"] for row in rows])
    frame = load(SAVED["all at once"](lines(rows)))
    assert_same(frame.to_numpy()["x"], x)
    assert_same(frame[[9000, 0, 4500]]["x"], x[[9000, 0, 4500]])
    assert records(session, "SELECT id, late FROM t WHERE late IS NOT NULL") == [{"id": 9000, "late": "here"}]


def test_uneven_lists_can_stay_lists(session, tmp_path):
    rows = [{"x": [[1, 2], [3]]}, {"x": [[None]]}]
    (tmp_path / "t.jsonl").write_text(lines(rows))
    session.register("t", tmp_path, "x: {non_tensor: true}")
    table = session.table("t").to_arrow()
    assert (table.to_pylist(), table["x"].type.value_type.value_type) == (rows, pa.int64())


@pytest.mark.parametrize("saved", ["clean", "bom", "crlf"])
@pytest.mark.parametrize(
    "bad",
    [
        '{"n": "one"}',
        '{"n": [1]}',
        '{"x": 1}',
        '{"x": [[1]]}',
        '{"x": ["a"]}',
        '{"n": {"a": 1}}',
        "[1, 2]",
        "3",
        "n,x",
        '{"n": 1',
        '{"n": 1,}',
        "{'n': 1}",
        '{"n": 1} {"n": 2}',
        '{"n": nan}',
        '{"text": "\udcff"}',
        pytest.param('{"deep": ' + "[" * 70 + "]" * 70 + "}", id="deep"),
        pytest.param(json.dumps(dict.fromkeys(map(str, range(10_001)), 1)), id="wide"),
    ],
)
def test_a_bad_line_is_named_with_blank_lines_counted(load, saved, bad):
    good = '{"n": 1, "x": [1]}'
    with refused("t.jsonl", "line 4"):
        load(SAVED[saved](f"{good}\n\n{good}\n{bad}\n{good}\n")).to_arrow()
