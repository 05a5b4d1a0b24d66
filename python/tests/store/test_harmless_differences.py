"""Shards whose types differ, though their values fit one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from support import assert_rows, column, records, refused

KINDS = {
    "number": [1.5],
    "text": ["a"],
    "texts": [["a", "b"]],
    "struct": [{"a": 1, "b": "x"}],
    "structs": [[{"a": 1}]],
}


def shards(folder, *columns):
    for number, values in enumerate(columns):
        pq.write_table(pa.table({"x": values}), folder / f"{number}.parquet")
    return f"SELECT x FROM '{folder}'"


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_that_is_all_null(session, tmp_path, kind):
    query = shards(tmp_path, [None], KINDS[kind], [None, None])
    assert column(session, query).to_pylist() == [None, *KINDS[kind], None, None]


@pytest.mark.parametrize("kind", ["texts", "structs"])
def test_plain_lists_that_are_all_empty(session, tmp_path, kind):
    assert column(session, shards(tmp_path, [[]], KINDS[kind])).to_pylist() == [[], *KINDS[kind]]


@pytest.mark.parametrize("col_cfg", ["{}", "x: {dims: [a, b], dyn_dim: 1}"])
def test_tensors_that_are_all_null_or_empty(session, tmp_path, col_cfg):
    x = np.arange(6.0).reshape(2, 3)
    query = shards(tmp_path, [None], [[], None], [x.tolist()], [[[], []]])
    (tmp_path / "col_cfg.yaml").write_text(col_cfg)
    rows = [None, np.zeros((0, 0)), None, x, np.zeros((2, 0))]
    assert_rows(column(session, query), [r if r is None or col_cfg == "{}" else r.T for r in rows])


def test_empty_lists_keep_the_inner_sizes(session, tmp_path):
    x = np.ones((1, 2, 3), "float32")
    query = shards(tmp_path, pa.FixedShapeTensorArray.from_numpy_ndarray(x), [[]])
    assert_rows(column(session, query), [x[0], np.zeros((0, 3), "float32")])


def test_fields_in_another_order(session, tmp_path):
    rows = [{"a": 1, "b": 2, "c": {"p": "x", "q": None}}, {"c": {"q": 1.5, "p": "y"}, "b": 3, "a": 4}]
    query = shards(tmp_path, rows[:1], rows[1:], [None])
    (tmp_path / "col_cfg.yaml").write_text("x.a: {dtype: int32}")
    assert column(session, query).to_pylist() == [*rows, None]
    assert column(session, f"SELECT x['b'] FROM '{tmp_path}'").to_pylist() == [2, 3, None]


@pytest.mark.parametrize("suffix", ["parquet", "safetensors"])
def test_labels_in_another_order(session, tmp_path, rng, suffix):
    x = xr.DataArray(rng.random((2, 3, 9000)), dims=["row", "f", "d"], coords={"f": ["u", "v", "w"]})
    for number, labels in enumerate([["u", "v", "w"], ["w", "u", "v"]]):
        session.register("t", {"x": x[number : number + 1].sel(f=labels)})
        session.sql(f"COPY t TO '{tmp_path}/{number}.{suffix}'")
    for labels in [None, ["v", "w", "u"]]:
        session.register("t", tmp_path, {"x": {"labels": labels and {"f": labels}}})
        assert_rows(column(session, "FROM t"), x.sel(f=labels or x.f).values)
        assert_rows(column(session, "SELECT x['w'] FROM t"), x.sel(f="w").values)
    with refused("move the label 'v'"):
        session.register("t", tmp_path, "x: {labels: {f: [v, other, w]}}")


def test_dictionaries_and_plain_text(session, tmp_path):
    coded = [
        pa.array([text], pa.dictionary(key, pa.string()))
        for text, key in [("a", pa.int8()), ("b", pa.uint32())]
    ]
    assert column(session, shards(tmp_path, *coded, ["c"])).to_pylist() == ["a", "b", "c"]


def test_an_empty_text_file_among_others(session, tmp_path):
    (tmp_path / "0.jsonl").touch()
    (tmp_path / "1.jsonl").write_text('{"n": 1}')
    assert records(session, f"FROM '{tmp_path}'") == [{"n": 1}]


def test_whole_numbers_in_one_text_file_are_floats_like_the_others(session, tmp_path):
    (tmp_path / "0.jsonl").write_text('{"n": 1, "x": [1, 2]}')
    (tmp_path / "1.jsonl").write_text('{"n": 0.5, "x": [0.5]}')
    assert records(session, f"SELECT n FROM '{tmp_path}'") == [{"n": 1.0}, {"n": 0.5}]
    assert_rows(column(session, f"SELECT x FROM '{tmp_path}'"), [np.array([1.0, 2.0]), np.array([0.5])])
    (tmp_path / "0.jsonl").write_text(f'{{"n": {2**53 + 1}, "x": [{2**53 + 1}]}}')
    for name in "nx":
        with refused("0.jsonl", 2**53 + 1, "rounded"):
            column(session, f"SELECT {name} FROM '{tmp_path}'")


def test_a_true_conflict_names_the_files_that_have_types(session, tmp_path):
    with refused("1.parquet", "2.parquet"):
        column(session, shards(tmp_path, [None], [1], ["a"]))
