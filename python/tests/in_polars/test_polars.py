"""The `.tensor` expressions of Polars, against NumPy."""

import io
import json
import operator
import pickle
import subprocess
import sys
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
import tensql
import torch
import xarray as xr
from support import (
    DTYPES,
    FIXED,
    VARIABLE,
    assert_mentions,
    assert_rows,
    fixed_column,
    list_column,
    random_array,
    refused,
    variable_column,
)

ENGINES = ["eager", "in-memory", "streaming"]
KINDS = {
    "array": lambda rows, dtype: list_column(rows, dtype, 2).cast(arrays_of(dtype)),
    "list": lambda rows, dtype: list_column(rows, dtype, 2),
    "fixed": lambda rows, dtype: fixed_column(rows, dtype, (2, 3)),
    "variable": lambda rows, dtype: variable_column(rows, dtype, (None, 3)),
}
# Each gives the same rows of a list as of a frame. The offsets are not multiples of a bitmap's 8 bits.
PARTS = {
    "sliced": [slice(3, 30)],
    "from a null": [slice(9, 14)],
    "chunked": [slice(21, 40), slice(0, 0), slice(1, 2), slice(5, 18)],
    "one row": [slice(11, 12)],
    "one null": [slice(9, 10)],
    "empty": [slice(7, 7)],
}
X, Y = pl.col("x"), pl.col("y")


def arrays_of(dtype):
    return pa.list_(pa.list_(pa.from_numpy_dtype(np.dtype(dtype)), 3), 2)


def draw(rng, kind, count, dtype="float32"):
    """Rows of shape (2, 3), or (1 to 4, 3) if the kind allows. Every fifth is null."""
    sizes = [2 if kind in ("array", "fixed") else 1 + row % 4 for row in range(count)]
    return [None if row % 5 == 4 else random_array(rng, dtype, (size, 3)) for row, size in enumerate(sizes)]


def frame_of(kind, dtype="float32", **columns):
    return pl.DataFrame(pa.table({name: KINDS[kind](rows, dtype) for name, rows in columns.items()}))


def each(function, *columns):
    rows = zip(*columns, strict=True)
    return [None if any(x is None for x in row) else np.asarray(function(*row)) for row in rows]


def check(frame, expression, expected, rtol=0):
    """Every engine gives these rows, in the type that the plan promised."""
    lazy = frame.lazy().select(expression)
    for engine in ENGINES:
        found = frame.select(expression) if engine == "eager" else lazy.collect(engine=engine)
        assert found.schema == lazy.collect_schema()
        assert_rows(tensql.to_arrow(found).column(0), expected, rtol, engine)


def type_of(frame, expression):
    return frame.select(expression.tensor.type()).item(0, 0)


@contextmanager
def fails(*words):
    with pytest.raises(pl.exceptions.ComputeError) as caught:
        yield
    assert_mentions(str(caught.value), words)


@pytest.fixture
def x(rng):
    return random_array(rng, "float32", (6, 2, 3))


@pytest.fixture
def frame(x):
    """`x` is [t, c], and `y` is half of each of its elements, as [c, t]."""
    y = fixed_column(x.transpose(0, 2, 1) / 2, "float32", (3, 2), ["c", "t"])
    return pl.DataFrame(
        pa.table({"id": range(6), "x": fixed_column(x, "float32", (2, 3), ["t", "c"]), "y": y})
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_dtype_in_every_kind_of_column(kind, dtype, rng):
    rows = draw(rng, kind, 14, dtype)
    frame, rows = frame_of(kind, dtype, x=rows)[3:], rows[3:]
    check(frame, X.tensor(), rows)
    check(frame, X.tensor.swap(0, 1), each(np.transpose, rows))
    check(frame, X.tensor.max(), each(np.max, rows))


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("kind", KINDS)
def test_parts_of_a_frame(kind, part, rng):
    rows = draw(rng, kind, 40)
    whole = frame_of(kind, x=rows)
    frame = pl.concat([whole[span] for span in PARTS[part]], rechunk=False)
    rows = [row for span in PARTS[part] for row in rows[span]]
    check(frame, X.tensor(), rows)
    check(frame, X.tensor * 2 + X, each(lambda x: x * 3, rows))
    check(frame, X.tensor.sum(), each(np.sum, rows))
    assert frame.select(X.tensor.to_list())["x"].to_list() == [x if x is None else x.tolist() for x in rows]


@pytest.mark.parametrize("kind", KINDS)
def test_inputs_with_different_chunks_and_nulls(kind, rng):
    def chunked(series, *ends):
        return pl.concat([series[a:b] for a, b in zip((0, *ends), (*ends, 20), strict=True)], rechunk=False)

    a, b = draw(rng, kind, 20), draw(rng, kind, 24)[4:]
    scale = pl.Series("scale", [None if row == 7 else row for row in range(20)], pl.Float32)
    whole = frame_of(kind, x=a, y=b)
    frame = pl.DataFrame([chunked(whole["x"], 3, 11), chunked(whole["y"], 1, 12, 19), chunked(scale, 10)])
    assert frame.n_chunks("all") == [3, 4, 2]
    check(frame, (X.tensor - Y) * pl.col("scale"), each(lambda a, b, s: (a - b) * s, a, b, scale))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_that_polars_has_moved_or_made_null(kind, rng):
    rows = draw(rng, kind, 12)
    frame = frame_of(kind, x=rows)
    sums = each(lambda x: x.sum(0), rows)
    check(frame, X.gather([7, 4, 0, 7]).tensor.sum(0), [sums[at] for at in (7, 4, 0, 7)])
    check(frame, X.shift(2).tensor.sum(0), [None, None, *sums[:-2]])
    odd = pl.when(pl.int_range(pl.len()) % 2 == 1).then(X)
    check(frame, odd.tensor.sum(0), [row if at % 2 else None for at, row in enumerate(sums)])
    check(frame.clear(3), X.tensor.sum(0), [None] * 3)


@pytest.mark.parametrize("dtype", [pl.List(pl.Int32), pl.Array(pl.Int32, 2)])
def test_null_elements(dtype):
    frame = pl.DataFrame({"x": [[1, None], None, [3, 4]]}, {"x": dtype})
    with fails("tensor_fill_null"):
        frame.select(X.tensor.sum())
    check(frame, X.tensor.fill_null(9), [np.array([1, 9], "int32"), None, np.array([3, 4], "int32")])
    check(frame[1:], X.tensor.sum(), [None, np.array(7)])


def test_lists_of_one_level_and_mixed_nesting(x):
    ragged = [np.arange(size) for size in (2, 0, 3)]
    check(pl.DataFrame({"x": [row.tolist() for row in ragged]}), X.tensor.cumsum(0), each(np.cumsum, ragged))
    mixed = {"[?, 3]": pl.List(pl.Array(pl.Float32, 3)), "[2, ?]": pl.Array(pl.List(pl.Float32), 2)}
    for sizes, dtype in mixed.items():
        frame = pl.DataFrame({"x": x.tolist()}, {"x": dtype})
        assert type_of(frame, X) == f"float32{sizes}"
        check(frame[1:], X.tensor.sum(0), x[1:].sum(1))


def test_a_stored_permutation_is_honoured(x):
    frame = pl.DataFrame(pa.table({"x": fixed_column(x, "float32", (2, 3), ["t", "c"], [1, 0])}))
    assert type_of(frame, X) == "float32[c=3, t=2]"
    check(frame, X.tensor + 1, x.transpose(0, 2, 1) + 1)


@pytest.mark.parametrize("dtype", [pl.Array(pl.Float32, 1024), pl.List(pl.Float32)])
def test_a_column_that_is_split_over_threads_keeps_its_order(dtype, rng):
    x = random_array(rng, "float32", (2203, 1024))
    frame = pl.DataFrame({"x": x, "id": range(len(x))})
    frame = frame.with_columns(pl.when(pl.col("id") % 97 != 0).then(X.cast(dtype)))[5:]
    ends = (X.tensor + pl.col("id").cast(pl.Float32)).tensor.take(0, [0, -1])
    check(frame, ends, [x[id, [0, -1]] + id if id % 97 else None for id in range(5, len(x))])


def test_an_error_on_one_thread_fails_the_query():
    x = np.zeros((1100, 1024), "int64")
    x[-1, -1] = 300
    with fails("300", "int8"):
        pl.DataFrame({"x": x}).select(X.tensor.cast("int8"))


def test_results_are_canonical_tensors_named_after_the_first_column(frame):
    labelled = X.tensor.label("c", ["u", "v", "w"])
    schema = frame.select(labelled, Y.tensor.slice("c", pl.col("id")), sum=X.tensor.sum()).schema
    assert (schema.names(), schema["sum"]) == (["x", "y", "sum"], pl.Float32)
    assert (schema["x"].ext_name(), schema["y"].ext_name()) == (FIXED, VARIABLE)
    assert json.loads(schema["x"].ext_metadata()) == {
        "shape": [2, 3],
        "dim_names": ["t", "c"],
        "tensql": {"version": 1, "labels": [None, ["u", "v", "w"]]},
    }
    assert json.loads(schema["y"].ext_metadata()) == {"dim_names": ["c", "t"], "uniform_shape": [None, 2]}
    for expression in 1 - Y.tensor, np.float32(2) * Y.tensor, tensql.lit([1, 2], ["t"]) + Y, Y.tensor + X:
        assert frame.select(expression).columns == ["y"]


def test_plain_columns_come_back(frame, x):
    assert frame.select(X.tensor.neg().ext.storage())["x"].to_list() == (-x).reshape(6, 6).tolist()
    assert frame.select(X.tensor.neg().tensor.to_list())["x"].to_list() == (-x).tolist()
    assert frame.select(X.tensor.shape().list.last())["x"].to_list() == [3] * 6
    # Polars divides by the floor, and SQL's integers towards zero.
    assert frame.select(-X.tensor.len() // 3)["x"].to_list() == [-1] * 6
    assert type(X.tensor.len()) is pl.Expr


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_filters(engine, frame, x):
    def ids(lazy):
        return lazy.collect(engine=engine)["id"].to_list()

    sums, total = x.sum((1, 2)), X.tensor.sum()
    middle = float(np.median(sums))
    above = np.flatnonzero(sums > middle).tolist()
    assert ids(frame.lazy().filter(total > middle)) == above
    assert ids(frame.lazy().filter((total > middle) & (pl.col("id") != above[0]))) == above[1:]
    assert ids(frame.lazy().with_columns(-X.tensor).filter(total < -middle).head(2)) == above[:2]
    assert ids(frame.lazy().sort(total, "id")) == np.argsort(sums, stable=True).tolist()


@pytest.mark.parametrize(
    "columns", [pl.col("x", "y"), cs.exclude("id"), pl.col("^[xy]$"), pl.nth(1, 2)], ids=str
)
def test_several_columns_at_once(columns, frame, x):
    found = tensql.to_arrow(frame.select((columns.tensor * pl.col("id").cast(pl.Float32)).tensor.sum("t")))
    expected = x.sum(1) * np.arange(6, dtype="float32")[:, None]
    assert found.column_names == ["x", "y"]
    assert_rows(found["x"], expected)
    assert_rows(found["y"], expected / 2)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge"])
def test_operators_match_dimensions_by_name(name, rng):
    apply = getattr(operator, name)
    a, b = rng.integers(1, 4, (2, 2, 3, 3)).astype("float64")
    frame = pl.DataFrame({"x": a, "y": b.transpose(0, 2, 1)})
    frame = frame.select(X.tensor(["i", "j"]), Y.tensor.named(dims=["j", "i"]))
    # Python turns `Y < ours` into `ours > Y`, which has our order of dimensions.
    order = (0, 1, 2) if name in ("lt", "le", "gt", "ge") else (0, 2, 1)
    check(frame, apply(Y, X.tensor.abs()), apply(b, a).transpose(order), 1e-14)
    for ours in X.tensor, tensql.col("x"):
        check(frame, apply(ours, Y), apply(a, b), 1e-14)
        for other in 2, np.float64(2), b[0]:
            check(frame, apply(ours, other), apply(a, other), 1e-14)
            check(frame, apply(other, ours), apply(other, a), 1e-14)


def test_the_bare_namespace_cannot_stand_right_of_a_plain_expression(frame, x):
    with pytest.raises(TypeError, match="TensorNamespace"):
        X - Y.tensor
    check(frame, X - Y.tensor(), x / 2)
    check(frame, X.tensor - Y.tensor, x / 2)


def test_unary_and_logical_operators(frame, x):
    for ours in X.tensor, tensql.col("x"):
        check(frame, -ours, -x)
        check(frame, abs(ours), abs(x))
    check(frame, (X.tensor > -9) & (Y.tensor < 4), (x > -9) & (x < 8))
    check(frame, ~(X.tensor > -9) | (Y.tensor > 4), (x <= -9) | (x > 8))
    check(frame, (pl.col("id") < 3) & (X.tensor > 0), (np.arange(6) < 3)[:, None, None] & (x > 0))


def test_logic_on_plain_booleans_has_three_values():
    frame = pl.DataFrame({"x": [None, None, [1], [0]], "y": [False, True, None, None]})
    found = frame.select(both=X.tensor.any() & Y, either=X.tensor.any() | Y, swapped=Y & X.tensor.any())
    assert found["both"].to_list() == found["swapped"].to_list() == [False, None, None, False]
    assert found["either"].to_list() == [None, True, True, None]


def test_plain_expressions_and_equality_stay_with_polars():
    frame = pl.DataFrame({"x": [[127], [1]], "y": [[1], [1]]}).cast(pl.List(pl.Int8))
    assert frame.select(X + Y)["x"].to_list() == [[-128], [2]]
    assert frame.select(X.tensor.sum() == 1)["x"].to_list() == [False, True]
    with fails("overflow"):
        frame.select(X.tensor + Y)


def test_labels_index(frame, x):
    frame = frame.with_columns(X.tensor.label("c", ["u", "v", "w"]))
    check(frame, X.tensor["v"], x[:, :, 1])
    check(frame, X.tensor[["w", "u"]], x[:, :, [2, 0]])
    assert type_of(frame, X.tensor[["w", "u"]]) == "float32[t=2, c={w, u}]"


def test_arguments(frame, x):
    check(frame, X.tensor.sum(dims=("c", "t")), x.sum((1, 2)))
    check(frame, X.tensor.sum(mask=Y.tensor > 0), (x * (x > 0)).sum((1, 2)))
    check(frame, X.tensor.clip(None, high=2), x.clip(None, 2))
    check(frame, X.tensor.select("c", pl.col("id") % 3), [row[:, id % 3] for id, row in enumerate(x)])
    check(frame, X.tensor.pad({"t": 3}, side="left"), np.pad(x, [(0, 0), (1, 0), (0, 0)]))
    check(frame, X.tensor.concat(Y, X, dim="c"), np.concatenate([x, x / 2, x], 2))
    check(frame, X.tensor.stack(Y, name="k", position=-1), np.stack([x, x / 2], -1))
    check(frame, X.tensor.add(None), [None] * 6)
    assert type_of(frame, X.tensor.rename("t", "id")) == "float32[id=2, c=3]"


def test_a_null_expression_gives_null(frame):
    check(frame, X.tensor + pl.lit(None), [None] * 6)


def test_constants(frame, x, rng):
    w = random_array(rng, "float32", (4, 3)).T
    check(frame, X.tensor.dot(tensql.lit(w, ["c", "out"])), x @ w)
    check(frame, X.tensor.dot(xr.DataArray(w.T, dims=["out", "c"])), x @ w)
    check(frame, X.tensor * torch.tensor(x[0]), x * x[0])
    check(frame, X.tensor * x[0].astype("float64"), x * x[0].astype("float64"))
    check(frame, X.tensor * 0.5, x / 2)
    check(frame, X.tensor - X.first(), x - x[0])
    check(frame[:0], X.tensor * x[0], [])
    scales = xr.DataArray(np.array([3, 1, 2], "float32"), {"c": ["w", "u", "v"]})
    check(frame, X.tensor.label("c", ["u", "v", "w"]) * scales, x * np.array([1, 2, 3], "float32"))
    check(frame.with_columns(w=tensql.lit(w)), pl.col("w"), [w] * 6)


def test_lit_leaves_the_callers_expression_as_it_was():
    given = pl.lit([1, 2])
    check(pl.DataFrame(), tensql.lit(given, ["c"]) * 2, [np.array([2, 4])])
    assert type(given) is pl.Expr


def test_our_expressions_add_only_the_namespace_to_those_of_polars():
    added = set(dir(type(tensql.col("x")))) - set(dir(pl.Expr))
    assert {name for name in added if not name.startswith("_")} <= {"tensor"}


def test_constants_keep_extreme_values():
    for values in np.array([np.nan, -np.inf, 5e-324, 0.1]), np.array([2**64 - 1], "uint64"):
        check(pl.DataFrame(), tensql.lit(values), [values])
    check(pl.DataFrame({"x": [[1.0]]}), X.tensor * float("-inf"), [np.array([-np.inf])])
    check(pl.DataFrame({"x": [[0]]}), X.tensor + (2**63 - 1), [np.array([2**63 - 1])])


def test_a_long_chain(frame, x):
    chain = X
    for _ in range(500):
        chain = chain.tensor + 1
    assert_rows(tensql.to_arrow(frame.select(chain))["x"], x + 500)


def test_any_link_of_a_chain_can_be_used_later(frame, x):
    weights = np.ones((2, 3), "float32")
    links = [X.tensor * weights]
    weights[:] = 7
    for _ in range(300):
        links.append(links[-1] + 1)
    for number in [300, 0, 126, 127, 128, 129]:
        check(frame, deepcopy(links[number]), x + number)
        check(frame, links[number] - links[1], np.full_like(x, number - 1))


def test_a_reused_subexpression_is_computed_once(frame, x):
    doubled = X.tensor()
    for _ in range(40):
        doubled = doubled + doubled
    check(frame, doubled, x * 2.0**40)


def test_a_chain_is_one_plugin_call(frame, x):
    def calls(expression):
        return frame.lazy().select(expression).explain().count("_native")

    chain = ((X.tensor - Y) * 2).tensor.relu().tensor.sum("t")
    assert calls(chain) == 1
    assert calls(chain.alias("z").tensor.max()) == 2
    check(frame, chain.alias("z").tensor.max(), x.clip(0).sum(1).max(1))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (X.tensor.mean("tt"), ["no dimension 'tt' in float32[t=2, c=3]", "did you mean 't'?"]),
        (X.tensor.exp().tensor.sum("t").tensor.softmax("t"), ["softmax", "float32[c=3]"]),
        (X.tensor + tensql.lit([1, 2], ["c"]), ["c=3", "c=2"]),
        (X.tensor.cast("float31"), ["float31"]),
        (X.tensor.sum(pl.col("id")), ["constant"]),
        (pl.col("id").cast(pl.String).tensor.sum(), ["sum", "tensor"]),
    ],
    ids=["name", "late in a chain", "sizes", "dtype", "column for a constant", "text"],
)
def test_type_mistakes_fail_before_any_row_is_read(expression, words, frame):
    with fails(*words):
        pl.LazyFrame(schema=frame.schema).select(expression).collect_schema()


def test_bad_rows_fail_when_they_are_read():
    lazy = pl.LazyFrame({"x": [[[1], [2]], [[3], [4, 5]]]}).select(X.tensor.sum())
    assert lazy.collect_schema() == {"x": pl.Int64}
    with fails("not rectangular"):
        lazy.collect()


@pytest.mark.parametrize(
    "argument", [object(), {1, 2}, np.array([1j]), 2**64], ids=lambda x: type(x).__name__
)
def test_bad_arguments_fail_at_once(argument):
    with refused():
        X.tensor.add(argument)


def test_expressions_and_plans_are_serialised(frame, x):
    expression = (X.tensor * x[0]).tensor.sum("t")
    expected = (x * x[0]).sum(1)
    for format, file in ("binary", io.BytesIO), ("json", io.StringIO):
        copy = pl.Expr.deserialize(file(expression.meta.serialize(format=format)), format=format)
        check(frame, copy, expected)
    check(frame, pickle.loads(pickle.dumps(expression)).tensor + 1, expected + 1)
    check(pickle.loads(pickle.dumps(frame.lazy().select(expression))).collect(), X, expected)


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize("imports", ["tensql, polars", "polars, tensql"])
def test_either_order_of_imports(imports):
    query = "polars.DataFrame({'x': [[1, 2]]}).select(polars.col('x').tensor.sum()).item()"
    assert python(f"import {imports}; print({query})") == "3"


def test_importing_tensql_imports_no_extra():
    extras = "{'polars', 'torch', 'xarray', 'datasets'}"
    assert python(f"import sys, tensql; print(sorted({extras} & set(sys.modules)))") == "[]"


def test_numpys_functions_are_ours_where_we_have_them():
    x = np.array([[1.0, 4.0], [9.0, 16.0]])
    roots = np.sqrt(tensql.col("x"))
    found = pl.DataFrame({"x": x}).select(roots=roots.tensor.to_list(), sine=np.sin(roots.tensor.sum()))
    assert found["roots"].to_list() == np.sqrt(x).tolist()
    assert found["sine"].to_list() == pytest.approx(np.sin(np.sqrt(x).sum(1)))


def test_the_matrix_operator_is_a_product_for_each_row():
    """With as many rows as elements, a product with the column's storage would succeed and mix the rows."""
    x, w = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[0.0, 1.0], [5.0, 0.0]])
    found = pl.DataFrame({"x": x}).select(
        left=(w @ tensql.col("x")).tensor.to_list(), right=(tensql.col("x") @ w).tensor.to_list()
    )
    assert found["left"].to_list() == [(w @ row).tolist() for row in x]
    assert found["right"].to_list() == (x @ w).tolist()


def test_what_could_be_misread_is_refused():
    with pytest.raises(tensql.Error, match="to_numpy"):
        tensql.col("x") - pl.Series([1.0, 2.0])
    with pytest.raises(TypeError, match=r"numpy\.argmax"):
        np.argmax(tensql.col("x"))
