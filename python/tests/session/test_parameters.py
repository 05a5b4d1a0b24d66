"""Values and arrays as the parameters of a query."""

import datetime
import decimal
import math

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from support import DTYPES, assert_rows, random_array, records, refused

X = np.arange(12, dtype="float32").reshape(4, 3)
W = np.array([1, 10, 100], "float32")


@pytest.fixture
def session(session):
    session.register("t", {"id": np.arange(4), "x": X}, "x: {dims: [d], labels: {d: [u, v, w]}}")
    return session


def result(session, query, params):
    return session.sql(query, params).to_arrow().column(0)


def echoed(session, value):
    return result(session, "SELECT $1 AS v", [value])[0].as_py()


@pytest.mark.parametrize("sequence", [list, tuple])
def test_by_position(session, sequence):
    assert result(session, "SELECT $2 - $1 * $1", sequence([3, 20])).to_pylist() == [11]


def test_by_name(session):
    query = "SELECT $a - $b * $b AS n, '$a' AS \"$b\" -- $c"
    assert session.sql(query, {"b": 3, "a": 20}).to_arrow().to_pylist() == [{"n": 11, "$b": "$a"}]


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 0, -5, 2**63 - 1, -(2**63), 2**64 - 1, 0.1, 1e300, -5e-324, math.inf, -math.inf),
        *("", "é", "it's", "'; DROP TABLE t; --", '"id"', "\\'", "$1", "a\nb\0"),
        *([1, 2], [], [[1.5], []], ["a'", None], {"a": 1, 'it\'s "B"': ["c"]}),
        *(
            b"\0'",
            datetime.date(2020, 2, 29),
            datetime.datetime(2020, 1, 2, 3, 4, 5, 6),
            decimal.Decimal("1.10"),
        ),
    ],
    ids=ascii,
)
def test_a_value_comes_back_as_it_was(session, value):
    found = echoed(session, value)
    assert (found, type(found)) == (value, type(value))


def test_nan_and_negative_zero(session):
    assert math.isnan(echoed(session, math.nan))
    assert math.copysign(1, echoed(session, -0.0)) == -1
    assert_rows(result(session, "SELECT x * $1 FROM t", [math.nan]), list(X * np.nan))


@pytest.mark.parametrize("value", [2**64, -(2**63) - 1, 10**30])
def test_a_huge_integer_is_not_rounded(session, value):
    with refused("$1", "64 bits"):
        echoed(session, value)


def test_a_negative_number_is_one_value(session):
    assert result(session, "SELECT 1-$1", [-2]).to_pylist() == [3]
    assert result(session, "SELECT $1::TEXT", [-2]).to_pylist() == ["-2"]


@pytest.mark.parametrize(
    ("query", "params", "expected"),
    [
        ("SELECT x * $1 + $2 FROM t", [0.5, 2], X / 2 + 2),
        ("SELECT tensor_sum(x, $1) FROM t", ["d"], X.sum(1)),
        ("SELECT tensor_sum(x, $1) FROM t", [["d"]], X.sum(1)),
        ("SELECT tensor_sum(x, $1) FROM t", [-1], X.sum(1)),
        ("SELECT tensor_sum(x, $1) FROM t", [None], X.sum(1)),
        ("SELECT x[$1] FROM t", ["v"], X[:, 1]),
        ("SELECT x[$1] FROM t", [("w", "u")], X[:, [2, 0]]),
        ("SELECT tensor_cast(x, $1) FROM t", ["int8"], X.astype("int8")),
        ("SELECT tensor_rearrange(x, $1, $2) FROM t", ["(a b) -> a b", {"b": 1}], X[:, :, None]),
        ("SELECT x FROM t LIMIT $1 OFFSET $2", [2, 1], X[1:3]),
        ("SELECT x FROM t LIMIT $1", [np.int64(2)], X[:2]),
        ("SELECT x FROM t WHERE id IN ($1, $2) AND $3", [0, 3, True], X[[0, 3]]),
        ("SELECT x FROM t WHERE array_has($1, id)", [[0, 3]], X[[0, 3]]),
        ("SELECT x FROM unbatch(t, $1)", ["d"], X.ravel()),
    ],
)
def test_a_value_acts_as_its_literal(session, query, params, expected):
    assert_rows(result(session, query, params), [np.asarray(row) for row in expected])


def test_statements_take_parameters(session, tmp_path):
    path = tmp_path / "t.parquet"
    session.sql("CREATE VIEW scaled AS SELECT id, x * $w AS x FROM t WHERE id < $n", {"w": W, "n": 1})
    session.sql("CREATE TABLE made AS SELECT * FROM scaled")
    session.sql("INSERT INTO made SELECT id, x FROM t WHERE id = $1", [3])
    session.sql(f"COPY (SELECT x + $1 AS x FROM made ORDER BY id) TO '{path}'", [W])
    assert_rows(result(session, "FROM read_tensors($1)", [str(path)]), [X[0] * W + W, X[3] + W])


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_array_is_a_tensor_of_its_dtype(session, rng, dtype):
    values = random_array(rng, dtype, (3, 2)).T
    for array in (values, torch.from_numpy(values), xr.DataArray(values)):
        assert_rows(result(session, "SELECT $1 FROM t", [array]), [values] * 4)


def test_an_array_without_elements(session):
    values = np.zeros((2, 0), "int8")
    assert_rows(result(session, "SELECT $1", [values]), [values])


@pytest.mark.parametrize("two", [np.float64(2), np.array(2.0), torch.tensor(2.0)], ids=repr)
def test_an_array_of_rank_0_is_a_number(session, two):
    assert_rows(result(session, "SELECT x * $1 FROM t", [two]), list(X * 2))


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
@pytest.mark.parametrize("array", [np.array, xr.DataArray])
def test_a_time_of_rank_0_stays_a_time(session, array, unit):
    moment, span = datetime.datetime(2020, 1, 2, 3, 4, 5), datetime.timedelta(seconds=90)
    assert echoed(session, array(np.datetime64(moment, unit))) == moment
    assert echoed(session, array(np.timedelta64(span, unit))) == span


def test_a_date_of_rank_0_stays_a_date(session):
    assert echoed(session, np.array("2020-02-29", "datetime64[D]")) == datetime.date(2020, 2, 29)


def test_a_time_in_a_list_is_not_taken_for_a_number(session):
    with refused("$1", "expected a number"):
        echoed(session, [np.array("2020-01-02", "datetime64[ns]")])


def test_arrays_broadcast_by_name(session, rng):
    weights = random_array(rng, "float32", (3, 2))
    query = "SELECT tensor_dot(x, tensor($w, ['d', 'out'])) FROM t"
    assert_rows(result(session, query, {"w": weights}), list(X @ weights))
    reordered = xr.DataArray(weights[::-1].T, dims=["out", "d"], coords={"d": ["w", "v", "u"]})
    assert_rows(result(session, "SELECT tensor_dot(x, $w) FROM t", {"w": reordered}), list(X @ weights))


SCORES = X @ W


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT y FROM (SELECT x * $w AS y FROM t)", X * W),
        ("WITH c AS (SELECT $w AS w) SELECT x * w FROM t, c ORDER BY id", X * W),
        ("SELECT x * (SELECT $w) FROM t ORDER BY id", X * W),
        ("SELECT x FROM t WHERE tensor_sum(x * $w) > 500", X[SCORES > 500]),
        ("SELECT x FROM t ORDER BY tensor_sum(x * $w) DESC LIMIT 2", X[:1:-1]),
        ("SELECT tensor_sum_agg(x * $w) FROM t", [(X * W).sum(0)]),
        ("SELECT tensor_sum_agg($w) FROM t", [W * 4]),
        ("SELECT tensor_sum_agg(x) * $w FROM t GROUP BY id % 2 ORDER BY id % 2", (X[:2] + X[2:]) * W),
        ("SELECT tensor_sum(x * $w) AS s FROM t GROUP BY tensor_sum(x * $w) ORDER BY s", SCORES),
        ("SELECT x * $w FROM t GROUP BY x * $w ORDER BY min(id)", X * W),
        ("SELECT tensor_sum_agg(x * $w) OVER (ORDER BY id) FROM t ORDER BY id", (X * W).cumsum(0)),
        ("SELECT $w UNION ALL SELECT $w", [W, W]),
        ("SELECT CASE WHEN id = 1 THEN $w ELSE -$w END FROM t", [-W, W, -W, -W]),
    ],
)
def test_an_array_goes_wherever_a_tensor_does(session, query, expected):
    assert_rows(result(session, query, {"w": W}), [np.asarray(row) for row in expected])


def test_two_arrays_are_told_apart(session):
    first, second = np.zeros(5000), np.zeros(5000)
    second[2500] = 1
    table = session.sql("SELECT tensor_sum_agg($1), tensor_sum_agg($2) FROM t", [first, second]).to_arrow()
    assert_rows(table.column(0), [first])
    assert_rows(table.column(1), [second * 4])


def test_a_large_array_does_not_fill_names_or_plans(session):
    query, params = "SELECT x * tensor($w, ['other']) FROM t", {"w": np.arange(50_000.0)}
    assert len(session.sql(query, params).schema.names[0]) < 200
    plans = str(session.sql(f"EXPLAIN {query}", params).to_arrow().to_pylist())
    assert "tensor" in plans
    assert len(plans) < 5000


@pytest.mark.parametrize("index", [[2, 0], [-1, 0], [True, False, True]], ids=str)
def test_a_list_of_indices_keeps_labels_and_an_array_takes_the_same_elements(session, index):
    query = "SELECT y, tensor_labels(y, 'd') AS labels FROM (SELECT tensor_take(x, 'd', $1) AS y FROM t)"
    for kind in (list, np.array, torch.tensor):
        assert_rows(result(session, query, [kind(index)]), list(X[:, index]))
    assert session.sql(query, [index])[0]["labels"] == np.array(["u", "v", "w"])[index].tolist()


@pytest.mark.parametrize(
    ("query", "params", "causes"),
    [
        ("SELECT $scale", None, ["$scale"]),
        ("SELECT $scale", {"scales": 1}, ["$scale"]),
        ("SELECT $scale", [1], ["$scale"]),
        ("SELECT $1, $2", [1], ["$2"]),
        ("SELECT $0", [1], ["$0"]),
        ("SELECT $1", "a", ["params"]),
        ("SELECT $1", W, ["params"]),
        ("SELECT $odd", {"odd": object()}, ["odd"]),
        ("SELECT $odd", {"odd": np.zeros(2, "complex64")}, ["odd", "complex"]),
        ("SELECT x * $w FROM t", {"w": W[:2]}, ["float32[2]"]),
    ],
)
def test_mistakes_fail_when_the_query_is_planned(session, query, params, causes):
    with refused(*causes):
        session.sql(query, params)


def test_parameters_do_not_outlast_their_query(session):
    first, second = (session.sql("SELECT $w", {"w": w}) for w in (W, W * 2))
    assert_rows(first.to_arrow().column(0), [W])
    assert_rows(second.to_arrow().column(0), [W * 2])
    with refused("$w"):
        records(session, "SELECT $w")


def test_times_keep_their_nanoseconds(session):
    for given in (pd.Timestamp(1), pd.Timedelta(1)):
        assert echoed(session, given) == given
        assert echoed(session, [given]) == echoed(session, pd.Index([given])) == [given]
    assert echoed(session, pd.NaT) is None


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([datetime.date(2020, 1, 1), datetime.timedelta(1)], "both times and durations"),
        ([datetime.date(2020, 1, 1), 3], "cannot also hold 3"),
        (np.timedelta64(1, "M"), "months"),
    ],
)
def test_times_that_no_one_type_holds(session, given, words):
    with refused("$1", words):
        echoed(session, given)


@pytest.mark.parametrize("dtype", ["int8", "uint16", ">i4", "longlong", "float16", "float32", "float64"])
def test_an_array_in_any_layout(session, dtype):
    whole = np.arange(120).astype(dtype).reshape(4, 5, 6)
    for array in (whole, whole.T, whole[::-1, 1:, ::2], whole[0, 0], np.broadcast_to(whole[0], (3, 5, 6))):
        [found] = session.sql("SELECT $x AS y", {"x": array}).to_numpy("y")
        np.testing.assert_array_equal(found, array.astype(array.dtype.newbyteorder("=")), strict=True)
