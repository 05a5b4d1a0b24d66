"""A Polars that drops tensor types is refused, so that nothing is computed over a tensor's flat storage."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tensql
from support import FIXED, VARIABLE, assert_rows, fixed_column, records, refused, variable_column, write

ROWS = np.arange(12.0).reshape(2, 2, 3) ** 0.5
SOFTMAX = np.exp(ROWS) / np.exp(ROWS).sum(-1, keepdims=True)
SETTING = "POLARS_UNKNOWN_EXTENSION_TYPE_BEHAVIOR"
TABLE = pa.table({"x": fixed_column(ROWS, "float64", (2, 3))})


@pytest.fixture(params=["0.20.31", "1.44.2", FIXED, VARIABLE])
def words(request, monkeypatch):
    """Makes Polars an old one, or has it load a type as storage. Gives the cause and the cure."""
    if request.param[0].isdigit():
        monkeypatch.setattr(pl, "__version__", request.param)
        yield [f"Polars {request.param}", "pip install 'polars>=2.2'"]
    else:
        pl.register_extension_type(request.param, as_storage=True)
        yield [request.param, "as its storage", "as_storage=True"]
        pl.unregister_extension_type(request.param)


EXPRESSIONS = {
    "a method": lambda: pl.col("x").tensor.softmax(-1),
    "names": lambda: pl.col("x").tensor(["t", "c"]),
    "an operator": lambda: tensql.col("x") + 1,
    "a function of NumPy's": lambda: np.exp(tensql.col("x")),
    "an aggregate": lambda: pl.col("x").tensor.mean_agg(),
    "a plain result": lambda: pl.col("x").tensor.shape(),
    "a constant": lambda: tensql.lit([[1, 2]]),
}


@pytest.mark.parametrize("make", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_expressions_are_refused(words, make):
    with refused(*words):
        make()


@pytest.mark.parametrize("value", ["x", "v", "{inner: x}", "[v]", "map(['key'], [x])"])
def test_tensors_are_not_given_to_polars(words, session, value):
    session.register("t", TABLE.append_column("v", variable_column(ROWS, "float64", (None, 3))))
    frame = session.sql(f"SELECT 1 AS id, {value} AS found FROM t")
    for convert in frame.to_polars, lambda: tensql.to_polars(frame):
        with refused("column 'found'", *words):
            convert()
    with refused(*words):
        tensql.scan_polars(frame)


def test_a_scan_is_checked_again_when_it_runs():
    scan = tensql.scan_polars(TABLE)
    pl.register_extension_type(FIXED, as_storage=True)
    try:
        with pytest.raises((tensql.Error, pl.exceptions.ComputeError), match="as its storage"):
            scan.collect()
    finally:
        pl.unregister_extension_type(FIXED)
    assert_rows(tensql.to_arrow(scan.select(pl.col("x").tensor.softmax(-1)))["x"], SOFTMAX, 1e-12)


STORAGE = {
    "fixed": pl.col("x"),
    "variable": pl.struct(data=pl.col("x").arr.to_list(), shape=pl.lit([2, 3], pl.Array(pl.Int32, 2))),
    "in a struct": pl.struct("x"),
    "in a list": pl.col("x").implode(),
}


@pytest.mark.parametrize("column", STORAGE.values(), ids=STORAGE)
def test_what_may_have_been_tensors_is_not_taken_from_polars(words, session, column):
    frame = pl.DataFrame({"x": ROWS.reshape(2, 6)}).select(found=column)
    for source in frame, frame.lazy(), frame.to_struct("found"), {"found": frame["found"]}:
        with refused("column 'found'", *words):
            session.register("t", source)
        with refused("column 'found'", *words):
            tensql.to_arrow(source)


def test_frames_without_tensors_still_go_both_ways(words, session):
    session.register("t", pl.DataFrame({"name": ["a", "b"], "x": ROWS.tolist()}))
    frame = session.sql("SELECT name, tensor_argmax(tensor_sum(x, 0), 0) AS best FROM t")
    assert frame.to_polars().rows() == [("a", 2), ("b", 2)]


def test_a_class_of_the_users_own_keeps_the_type(session):
    class Tensor(pl.BaseExtension):
        pass

    pl.register_extension_type(FIXED, Tensor)
    try:
        frame = tensql.to_polars(TABLE).select(pl.col("x").tensor.softmax(-1))
        assert isinstance(frame["x"].dtype, Tensor)
        assert_rows(tensql.to_arrow(frame)["x"], SOFTMAX, 1e-12)
        session.register("t", frame)
        assert records(session, "SELECT tensor_type(x) AS t FROM t LIMIT 1") == [{"t": "float64[2, 3]"}]
    finally:
        pl.unregister_extension_type(FIXED)


SCRIPT = """
import os, sys, polars as pl, tensql
# Polars has read it by now, so its present value says nothing.
del os.environ[sys.argv[2]]
frame = pl.read_parquet(sys.argv[1])
try:
    frame.select(pl.col("x").tensor.softmax(-1)).write_parquet(sys.argv[1] + ".out")
except tensql.Error as error:
    print(error)
"""


@pytest.mark.parametrize("value", ["load_as_storage", "load_as_extension"])
def test_the_environment_variable(tmp_path, value):
    path = write(TABLE, tmp_path / "t.parquet")
    command = [sys.executable, "-c", SCRIPT, path, SETTING]
    printed = subprocess.check_output(command, env=os.environ | {SETTING: value}, text=True, timeout=120)
    if value == "load_as_storage":
        assert "as its storage" in printed and f"unset {SETTING}" in printed
    else:
        assert_rows(tensql.to_arrow(pl.read_parquet(f"{path}.out"))["x"], SOFTMAX, 1e-12)
