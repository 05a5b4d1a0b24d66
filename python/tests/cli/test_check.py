"""tensql check PATH SPEC lists the rows of a store that differ from a spec."""

import csv
import io
import json

import datasets
import numpy as np
import pyarrow as pa
import pytest
from saving import save
from support import assert_mentions, fixed_column, list_column, run, write

SPEC = "{x: float64[n, 3], y: int64[n]}"


def points(count=4, wide=(), short=()):
    """Rows that match SPEC, but for those whose `x` is too wide or whose `y` is too short."""
    x = [[[0.5] * (4 if row in wide else 3)] * (row % 3 + 2) for row in range(count)]
    y = [[1] * (row % 3 + 2 - (row in short)) for row in range(count)]
    return pa.table({"x": x, "y": y, "note": ["text"] * count})


@pytest.fixture
def good(tmp_path):
    return write(points(), tmp_path / "good.parquet")


@pytest.fixture
def bad(tmp_path):
    return write(points(wide=[1], short=[3]), tmp_path / "bad.parquet")


def reasons(path, spec, *flags):
    """The reason for each row that differs, in the order printed."""
    done = run("check", path, spec, "--format", "json", *flags)
    assert done.stdout, done.stderr
    rows = json.loads(done.stdout)
    assert done.returncode == (1 if rows else 0)
    assert_mentions(done.stderr, [f"{len(rows)} of " if rows else "match the spec"])
    return {row["row"]: row["reason"] for row in rows}


@pytest.mark.parametrize(("format", "printed"), [("table", ""), ("json", "[]"), ("csv", "row,reason")])
def test_a_store_that_matches(good, format, printed):
    done = run("check", good, SPEC, "--format", format)
    assert (done.returncode, "".join(done.stdout.split())) == (0, printed)
    assert_mentions(done.stderr, ["all 4 rows match"])


@pytest.mark.parametrize("format", ["table", "json", "csv"])
def test_rows_and_reasons(bad, format):
    done = run("check", bad, SPEC, "--format", format)
    assert done.returncode == 1
    assert_mentions(done.stderr, ["bad.parquet", "2 of 4 rows differ"])
    if format == "json":
        rows = [[str(row["row"]), row["reason"]] for row in json.loads(done.stdout)]
    elif format == "csv":
        rows = list(csv.reader(io.StringIO(done.stdout)))[1:]
    else:
        rows = [line.split("|")[1:3] for line in done.stdout.splitlines() if line.startswith("|")][1:]
    assert [row.strip() for row, _ in rows] == ["1", "3"]
    assert_mentions(rows[0][1], ["x has shape (3, 4)", "3)"])
    assert_mentions(rows[1][1], ["y has shape (1,)", "n=2"])


@pytest.mark.parametrize("kind", ["datasets", "t.parquet", "t.arrow"])
def test_rows_are_numbered_across_shards_and_groups(tmp_path, kind):
    table, path = points(300, wide=[0, 100, 299], short=[99, 217]), tmp_path / kind
    if kind == "datasets":
        datasets.Dataset(table).save_to_disk(path, num_shards=3)
    else:
        write(table, path, 32)
    assert list(reasons(path, SPEC, "--threads", "3")) == [0, 99, 100, 217, 299]


def test_rows_that_a_table_leaves_out_are_counted(tmp_path):
    done = run("check", write(points(2500), tmp_path / "t.parquet", 100), "{y: [9]}")
    assert done.returncode == 1
    assert_mentions(done.stderr, ["2500 of 2500 rows"])


def test_no_rows(tmp_path):
    assert reasons(write(points().slice(0, 0), tmp_path / "t.arrow"), SPEC) == {}


@pytest.fixture(
    params=[
        "t.npy",
        "t.npz",
        "t.safetensors",
        "t.parquet",
        "t.arrow",
        "t.arrows",
        "lists.parquet",
        "datasets",
    ]
)
def empty(request, tmp_path):
    """A store without rows, whose one column is `data`, of float32 and rank 2."""
    path = tmp_path / request.param
    if request.param == "datasets":
        features = datasets.Features(data=datasets.Array2D((2, 3), "float32"))
        datasets.Dataset.from_dict({"data": []}, features).save_to_disk(path, num_shards=1)
    elif path.stem == "lists":
        write(pa.table({"data": list_column([], "float32", 2)}), path)
    elif path.suffix in (".npy", ".npz", ".safetensors"):
        save(path, data=np.zeros((0, 2, 3), "float32"))
    else:
        write(pa.table({"data": fixed_column([], "float32", (2, 3))}), path)
    return path


def test_an_empty_store_that_fits(empty):
    assert reasons(empty, "{data: float32[n, 3]}") == {}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("{data: float32[2, 3], labels: []}", ["labels"]),
        ("{data: int64[2, 3]}", ["data", "float32", "int64"]),
        ("{data: float32[?]}", ["data"]),
        ("{data: {inner: []}}", ["data", "struct"]),
    ],
    ids=["column", "dtype", "rank", "struct"],
)
def test_an_empty_store_is_checked_by_its_types(empty, spec, words):
    done = run("check", empty, spec)
    assert done.returncode == 1, done.stderr
    assert_mentions(done.stdout + done.stderr, [empty.name, *words])


@pytest.mark.parametrize("format", ["table", "json", "csv"])
@pytest.mark.parametrize("content", ["", "\n\n"], ids=["no bytes", "blank lines"])
def test_an_empty_jsonl_file_has_none_of_the_columns(tmp_path, content, format):
    (tmp_path / "t.jsonl").write_text(content)
    done = run("check", tmp_path / "t.jsonl", "{tokens: int64[n]}", "--format", format)
    assert done.returncode == 1, done.stderr
    assert_mentions(done.stdout + done.stderr, ["t.jsonl", "no columns"])


def test_an_empty_store_lacks_a_nested_field(tmp_path):
    table = pa.table({"moves": [{"to": [1, 2]}]}).slice(0, 0)
    path = write(table, tmp_path / "t.parquet")
    assert reasons(path, "{moves: {to: int64[2]}}") == {}
    done = run("check", path, "{moves: {to: int64[2], cost: []}}")
    assert done.returncode == 1, done.stderr
    assert_mentions(done.stdout + done.stderr, ["cost"])


@pytest.mark.parametrize(
    ("spec", "rows"),
    [
        ("{x: [n, 3], y: [m]}", [1]),
        ("{x: [n, ?], y: [n]}", [3]),
        ("{x: [n, n]}", [0, 1, 2, 3]),
        ("{x: [?, ?], y: [?]}", []),
        ("{y: [2]}", [1, 2, 3]),
    ],
)
def test_size_variables(bad, spec, rows):
    assert list(reasons(bad, spec)) == rows


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("{x: float32[n, 3]}", ["x", "float64", "float32"]),
        ("{x: [3]}", ["x has shape", "not (3,)"]),
        ("{notes: []}", ["notes", "'note'"]),
        ("{note: []}", ["note", "not a tensor"]),
        ("{x: {inner: []}}", ["x", "not a struct"]),
    ],
)
def test_a_mismatch_of_the_types(good, spec, words):
    done = run("check", good, spec)
    assert done.returncode == 1
    assert_mentions(done.stdout + done.stderr, words)


@pytest.mark.parametrize(
    ("row", "words"), [(None, ["null"]), ([[1], [2, 3]], ["not rectangular"]), ([[1, None]], ["null"])]
)
def test_a_row_that_is_no_tensor_is_listed_with_the_rest(tmp_path, row, words):
    path = write(pa.table({"x": [[[1, 2]], row, [[1, 2, 3]]]}), tmp_path / "t.parquet")
    found = reasons(path, "{x: [?, 2]}")
    assert list(found) == [1, 2]
    assert_mentions(found[1], words)


def test_a_bad_column_outside_the_spec_is_not_read(tmp_path):
    path = write(pa.table({"x": [[1, 2]], "uneven": [[[1], [2, 3]]]}), tmp_path / "t.parquet")
    assert reasons(path, "{x: [2]}") == {}


@pytest.mark.parametrize("dotted", [True, False])
def test_a_nested_spec(tmp_path, dotted):
    to, cost = [[[1, 2]] * 3, [[1, 2]] * 2, [[1]] * 3], [[0.5] * 3, [0.5] * 2, [0.5] * 3]
    moves = pa.StructArray.from_arrays([pa.array(to), pa.array(cost)], ["to", "cost"])
    table = pa.table({"moves.to": to, "moves.cost": cost} if dotted else {"moves": moves})
    found = reasons(write(table, tmp_path / "t.parquet"), "{moves: {to: int64[2], cost: []}[3]}")
    assert list(found) == [1, 2]
    assert_mentions(found[1], ["moves", "(2,", "(3,"])
    assert_mentions(found[2], ["moves.to", "(3, 1)"])


def test_columns_called_row_and_reason(tmp_path):
    path = write(pa.table({"row": [[1], [1, 2]], "reason": [7, 8]}), tmp_path / "t.parquet")
    assert list(reasons(path, "{row: [1], reason: int64[]}")) == [1]


def test_col_cfg_applies_first(good):
    flags = ["--col-cfg", "x: {dyn_dim: 1, dims: [axis, point]}"]
    assert reasons(good, "{x: [axis=3, point=?]}", *flags) == {}
    assert list(reasons(good, SPEC, *flags)) == [0, 2, 3]


def test_a_split():
    assert reasons("tests/data/files/hf/splits", "{x: float32[?, 4]}", "--split", "test") == {}


def test_a_spec_in_a_file(bad, tmp_path):
    path = tmp_path / "layout [v2].spec"
    path.write_bytes("\ufeff{\r\n  x: float64[n, 3],\r\n  y: int64[n]\r\n}\r\n".encode())
    assert list(reasons(bad, path)) == [1, 3]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("{x: [n, 3]", ["spec", "expected", "'}'"]),
        ("{x [3]}", ["spec", "expected ':'"]),
        ("{x: flaot32[3]}", ["flaot32", "float32"]),
        ("{x: [-1]}", ["spec", "expected", "-1"]),
        ("{x: [3], x: [3]}", ["'x'", "repeated"]),
        ("{x: [3]} more", ["expected the end", "more"]),
        ("float64[n, 3]", ["must name the columns"]),
        ("absent.spec", ["absent.spec", "No such file"]),
        pytest.param("{x: " * 1000, ["nested more than"], id="deep"),
    ],
)
def test_a_malformed_spec(good, spec, words):
    done = run("check", good, spec)
    assert done.returncode in (1, 2)
    assert done.stdout == ""
    assert_mentions(done.stderr, ["error: ", *words])


def test_a_format_and_whole_arrays(good):
    folder, npy = good.parent, ["--stored-as", "npy"]
    np.save(folder / "a.npy", np.zeros((2, 3), "int8"))
    assert reasons(folder, SPEC, "--stored-as", "parquet") == {}
    assert reasons(folder, "{data: int8[3]}", *npy) == {}
    assert reasons(folder, "{data: int8[2, 3]}", *npy, "--rows", "whole") == {}
    assert list(reasons(folder, "{data: int8[3]}", *npy, "--rows", "whole")) == [0]


def test_a_missing_store():
    done = run("check", "absent", SPEC)
    assert done.returncode in (1, 2)
    assert_mentions(done.stderr, ["absent", "no such file"])


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
def test_text_times_ranges_and_nan(tmp_path, rng, name):
    count = 300
    tokens, x = rng.integers(0, 50257, (count, 4)), rng.normal(size=(count, 2, 3)).astype("float32")
    tokens[[5, 299], [3, 0]], x[[5, 140], 1, 2] = (50257, -1), (np.nan, np.inf)
    table = {
        "tokens": tokens.tolist(),
        "x": fixed_column(x, "float32", (2, 3)),
        "words": [["a"] * (4 - (row == 77)) for row in range(count)],
        "title": [None if row == 200 else "a" for row in range(count)],
        "time": np.arange(count).astype("datetime64[ms]"),
    }
    spec = """{
        tokens: int64[n] in 0..50257, x: float32[2, 3] finite, words: text[n], title: text, time: timestamp
    }"""
    found = reasons(write(pa.table(table), tmp_path / name, 32), spec, "--threads", "3")
    assert list(found) == [5, 77, 140, 200, 299]
    for row, words in [
        (5, ["tokens has the value 50257", "x has the value NaN"]),
        (77, ["words has shape (3,)"]),
        (140, ["x has the value inf"]),
        (200, ["title", "null"]),
        (299, ["tokens has the value -1"]),
    ]:
        assert_mentions(found[row], words)


def test_a_spec_of_text_alone(good, empty):
    assert reasons(good, "{note: text}") == {}
    for path, spec in [(good, "{note: timestamp}"), (good, "{y: text[n]}"), (empty, "{data: text[2, 3]}")]:
        done = run("check", path, spec)
        assert done.returncode == 1
        assert_mentions(done.stdout + done.stderr, [", not "])


def test_uneven_lists_of_text_are_listed_with_the_rest(tmp_path):
    path = write(pa.table({"x": [[["a", "b"]], [["a"], ["b", "c"]], [["a"]]]}), tmp_path / "t.parquet")
    found = reasons(path, "{x: text[?, 2]}")
    assert list(found) == [1, 2]
    assert_mentions(found[1], ["not rectangular"])
