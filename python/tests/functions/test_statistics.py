"""Statistics that skip NaN, take a mask or weigh, of each row and over rows, against NumPy and xarray."""

import math

import numpy as np
import pyarrow as pa
import pytest
import tensql
import xarray as xr
from arrays import evaluate, rows_of, split
from drawn import ROWS, SIZES, assert_agree, assert_columns_agree, draw, some_axes, tables
from dtypes import result_dtype
from support import DTYPES, FLOATS, column, fixed_column, refused, to_rows, variable_column

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = np.nan, np.inf


def wide(x):
    return x.astype("float64")


def as_mean(result, x):
    return np.asarray(result).astype(result_dtype(x.dtype.name, True))


def total(x, keep):
    dtype = result_dtype(x.dtype.name, False)
    return np.sum(x, 0, "float64" if dtype in FLOATS else dtype, where=keep).astype(dtype)


def mean(x, keep):
    return as_mean(np.mean(wide(x), 0, where=keep), x)


def spread(function, ddof):
    return lambda x, keep: as_mean(function(wide(x), 0, ddof=ddof, where=keep), x)


def extreme(function, start):
    def of(x, keep):
        return np.where(keep.any(0), function(wide(x), 0, initial=start, where=keep), NAN).astype(x.dtype)

    return of


def weighted(x, w, keep):
    return as_mean(np.sum(wide(x) * w, 0, where=keep) / np.sum(wide(w), 0, where=keep), x)


# Each takes the terms along the first axis, and which of them count.
MASKED = {
    "sum": total,
    "mean": mean,
    "std": spread(np.std, 1),
    "var": spread(np.var, 1),
    "std_pop": spread(np.std, 0),
    "var_pop": spread(np.var, 0),
    "min": extreme(np.min, INF),
    "max": extreme(np.max, -INF),
}


def oracles(x, mask, w):
    """Each call's value, or None for an error. `@` marks the place of `_agg`, and `$` that of `dims`."""
    present, every = ~np.isnan(x), np.ones(x.shape, bool)
    values = {f"tensor_{name}@(x, $, mask)": f(x, mask) for name, f in MASKED.items()}
    values |= {f"tensor_{name}@(x, $)": MASKED[name](x, every) for name in ("std_pop", "var_pop")}
    for name in ("sum", "mean", "std", "min", "max"):
        values[f"tensor_nan{name}@(x, $)"] = MASKED[name](x, present)
    for name in ("min", "max"):
        if not mask.any(0).all() or not len(x):
            values[f"tensor_{name}@(x, $, mask)"] = None
        if not len(x) and x.dtype.kind != "f":
            values[f"tensor_nan{name}@(x, $)"] = None
    return values | {
        "tensor_weighted_mean@(x, $, w)": weighted(x, w, every),
        "tensor_weighted_mean@(x, $, w, mask)": weighted(x, w, mask),
        "tensor_nanmean@(x, $, w)": weighted(x, w, present),
    }


def pooled(rows, axes):
    moved = [np.moveaxis(row, axes, range(len(axes))) for row in rows]
    return np.concatenate([x.reshape(math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :]) for x in moved])


def check(t, axes, groups, suffix="", after="", rest="FROM t ORDER BY id"):
    """Each group is the ids behind one row of the result."""
    members = [[id for id in ids if t.x[id] is not None] for ids in groups]
    results = [
        oracles(*(pooled([rows[id] for id in ids], axes) for rows in (t.x, t.mask, t.w))) if ids else None
        for ids in members
    ]
    present = [result for result in results if result]
    calls = {
        f"{call.replace('@', suffix).replace('$', t.dims(axes))} {after}": [
            result and result[call] for result in results
        ]
        for call in oracles(*np.ones((3, 1), bool))
        if all(result[call] is not None for result in present)
    }
    t.check(calls, t.without(axes), rest, close=True)


@pytest.mark.parametrize("dtype", DTYPES + FLOATS[1:] * 2)
def test_of_each_row(session, rng, dtype):
    for t in tables(session, rng, dtype):
        check(t, some_axes(rng, len(t.names), 1), [[id] for id in range(ROWS)])


IDS = list(range(ROWS))
BY_THREE = [IDS[group::3] for group in range(3)]
# For each form of aggregate: the ids behind each result, what follows the call, and the rest of the query.
FORMS = {
    "all": ([IDS], "", "FROM t"),
    "merged": ([IDS], "", f"FROM {split('t', 3)}"),
    "grouped": (BY_THREE, "", "FROM t GROUP BY id % 3 ORDER BY id % 3"),
    "grouped and merged": (BY_THREE, "", f"FROM {split('t', 4)} GROUP BY id % 3 ORDER BY id % 3"),
    "filter": ([[0, 3], [], [2]], "FILTER (WHERE id IN (0, 2, 3))", "FROM t GROUP BY id % 3 ORDER BY id % 3"),
    "running": ([IDS[: id + 1] for id in IDS], "OVER (ORDER BY id)", "FROM t ORDER BY id"),
    "sliding": (
        [IDS[max(id - 3, 0) : id] for id in IDS],
        "OVER (ORDER BY id ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)",
        "FROM t ORDER BY id",
    ),
    "partition": ([IDS[id % 2 :: 2] for id in IDS], "OVER (PARTITION BY id % 2)", "FROM t ORDER BY id"),
}


@pytest.mark.parametrize("form", FORMS)
def test_over_rows(session, rng, form):
    groups, after, rest = FORMS[form]
    for index, dtype in enumerate([*FLOATS, "float32", *rng.choice(DTYPES[:-3], 3).tolist()]):
        rank = (index + int(rng.integers(2))) % 4
        axes = some_axes(rng, rank)
        t = draw(session, rng, dtype, rank, axes[: rng.integers(3)], SIZES[rng.integers(2) :])
        check(t, axes, groups, "_agg", after, rest)


def test_over_no_rows(session, rng):
    check(draw(session, rng, "float32", 2), [0], [[]], "_agg", "", "FROM t WHERE id < 0")


@pytest.mark.parametrize("dtype", FLOATS[1:])
@pytest.mark.parametrize("axes", [[0], [1], [0, 1]], ids=str)
def test_long_rows(session, rng, dtype, axes):
    t = draw(session, rng, dtype, 2, sizes=[34])
    check(t, axes, [[id] for id in IDS])
    t = draw(session, rng, dtype, 1, axes[1:] and [0], sizes=[1100])
    check(t, [0], [[id] for id in IDS])
    check(t, [0], BY_THREE, "_agg", "", FORMS["grouped"][2])


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_every_pair_of_odd_values(session, dtype):
    values = [NAN, INF, -INF, 0, 2]
    x = np.reshape(np.meshgrid(values, values), (2, -1)).astype(dtype)
    for rows in (x, x[:1]):
        mask, w = np.ones(rows.shape, bool), np.ones(rows.shape, "float32")
        expected = oracles(rows, mask, w)
        calls = [call.replace("@", "").replace("$", "0") for call in expected]
        each_row = evaluate(session, *calls, x=rows, mask=mask, w=w)
        columns = {"x": rows_of(rows), "mask": rows_of(mask), "w": rows_of(w)}
        session.register("t", pa.table({"id": range(len(rows)), **columns}))
        select = ", ".join(call.replace("@", "_agg").replace("$", "[]") for call in expected)
        over_rows = session.sql(f"SELECT {select} FROM {split('t', 1)}").to_arrow().columns
        for call, first, second in zip(expected, each_row, over_rows, strict=True):
            assert_agree(first, expected[call], True, call)
            assert_columns_agree(second, [expected[call]], True, call)


@pytest.mark.parametrize(("dtype", "centre", "rtol"), [("float32", 1e4, 1e-5), ("float64", 1e9, 1e-6)])
def test_deviations_survive_a_large_mean_in_many_batches(rng, dtype, centre, rtol):
    session = tensql.Session(threads=3)
    session.sql("SET datafusion.execution.batch_size = 200")
    x = (centre + rng.normal(size=(1501, 19))).astype(dtype)
    gaps = np.where(rng.random(x.shape) < 0.3, NAN, x)
    gaps[:700, 0] = NAN
    noise, keep = wide(x) - centre, ~np.isnan(gaps)
    expected = {
        "tensor_std_pop@(x, $)": lambda rows, axis: np.std(noise[rows], axis),
        "tensor_nanstd@(gaps, $)": lambda rows, axis: np.std(noise[rows], axis, ddof=1, where=keep[rows]),
        "tensor_var_pop@(gaps, $, keep)": lambda rows, axis: np.var(noise[rows], axis, where=keep[rows]),
        "tensor_nanmean@(gaps, $)": lambda rows, axis: np.nanmean(wide(gaps[rows]), axis),
    }
    columns = {"x": rows_of(x), "gaps": rows_of(gaps), "keep": rows_of(keep)}
    table = pa.table({"id": range(len(x)), **columns})
    session.register("t", pa.Table.from_batches(table.to_batches(200)))
    for call, oracle in expected.items():
        for suffix, dims, rest, answers in [
            ("", "0", "t ORDER BY id", oracle(..., 1)),
            ("_agg", "[]", split("t", 600), [oracle(..., 0)]),
            ("_agg", "0", "t", [oracle(..., None)]),
            ("_agg", "[]", "t GROUP BY id % 2 ORDER BY id % 2", [oracle(np.s_[i::2], 0) for i in (0, 1)]),
        ]:
            query = f"SELECT {call.replace('@', suffix).replace('$', dims)} FROM {rest}"
            np.testing.assert_allclose(to_rows(column(session, query)), answers, rtol, err_msg=query)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_mask_keeps_all_the_digits_of_integers(session, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[most, least, most - 1, least + 1], [most - 2, most, most, least]], dtype)
    mask = np.array([[1, 1, 1, 1], [0, 0, 0, 0]], "uint8")
    session.register("t", pa.table({"x": rows_of(x), "mask": rows_of(mask)}))
    for name in ("min", "max", "sum"):
        assert_columns_agree(column(session, f"SELECT tensor_{name}_agg(x, [], mask) FROM t"), [x[0]])
    for name, oracle in [("nanmin", np.min), ("nanmax", np.max)]:
        assert_columns_agree(column(session, f"SELECT tensor_{name}_agg(x) FROM t"), [oracle(x, 0)])
    with refused("overflow"):
        column(session, "SELECT tensor_sum_agg(x, [], mask >= 0) FROM t")


def test_an_integer_mask_chooses_where_it_is_not_zero(session):
    mask, x = np.array([0, 256, -1, 2**32, -(2**63), 0]), np.array([9.0, 1, 2, 3, 0, -9])
    calls = {
        "tensor_where(mask, x, 7)": np.where(mask, x, 7),
        "tensor_argmax(x, 0, mask)": 3,
        "tensor_count_nonzero(x, 0, mask)": 3,
        "tensor_norm(x, 0, mask)": 14**0.5,
    }
    for found, expected in zip(evaluate(session, *calls, mask=mask, x=x), calls.values(), strict=True):
        assert_agree(found, np.asarray(expected))


def test_a_null_mask_or_weight_leaves_its_row_out(session):
    x = variable_column([np.array(row, "float64") for row in ([1, 2], [50], [3, 4, 8])], "float64", [None])
    session.register("t", pa.table({"x": x, "w": [1, None, 2], "mask": [True, None, True]}))
    kept, w = np.array([1.0, 2, 3, 4, 8]), [1, 1, 2, 2, 2]
    calls = {f"tensor_{name}_agg(x, 0, mask)": f(kept, kept > 0) for name, f in MASKED.items()}
    calls |= {
        f"tensor_{name}_agg(x, 0, w)": np.average(kept, weights=w) for name in ("weighted_mean", "nanmean")
    }
    for call, expected in calls.items():
        assert_columns_agree(column(session, f"SELECT {call} FROM t"), [expected], True, call)


@pytest.mark.parametrize("dims", [["lat"], ["lon"], ["lat", "lon"]], ids=str)
def test_an_area_mean_is_that_of_xarray(session, rng, dims):
    lat = np.linspace(80, -80, 9)
    x = xr.DataArray(rng.normal(280, 10, (6, 9, 12)), {"lat": lat}, ["time", "lat", "lon"])
    x = x.where(rng.random(x.shape) < 0.8)
    x[2], x[:, 3] = NAN, NAN
    session.register("raw", pa.table({"x": fixed_column(list(x.values), "float64", (9, 12), ["lat", "lon"])}))
    table = f"(SELECT tensor_label(x, 'lat', {lat.tolist()}) AS x FROM raw)"
    weights = np.cos(np.radians(x.lat)) + x.lat / 1000
    turned = f"tensor_label(tensor({weights.values[::-1].tolist()}, ['lat']), 'lat', {lat[::-1].tolist()})"
    for sql in ("tensor_cos(tensor_radians(tensor_coord(x, 'lat'))) + tensor_coord(x, 'lat') / 1000", turned):
        for call, expected in {
            f"tensor_nanmean(x, {dims}, {sql})": x.weighted(weights).mean(dims).values,
            f"tensor_nanmean_agg(x, {dims}, {sql})": [x.weighted(weights).mean([*dims, "time"]).values],
            f"tensor_weighted_mean(x, {dims}, {sql})": x.weighted(weights).mean(dims, skipna=False).values,
        }.items():
            assert_columns_agree(column(session, f"SELECT {call} FROM {table}"), expected, True, call)


@pytest.mark.parametrize("name", ["nanmean", "nanmean_agg"])
def test_weights_that_cancel_give_nan_as_in_xarray(session, name):
    x, w = np.array([1.0, 2, NAN]), np.array([1.0, -1, 5])
    expected = xr.DataArray(x).weighted(xr.DataArray(w)).mean().values
    assert_agree(evaluate(session, f"tensor_{name}(x, 0, w)", x=x, w=w), expected)


@pytest.mark.parametrize("name", ["weighted_mean", "nanmean"])
@pytest.mark.parametrize("scale", [1e-44, 1e-200, 1e60])
def test_a_rows_weight_may_lie_outside_the_range_of_float32(session, name, scale):
    """Likelihoods do."""
    x, w = np.array([[0.25, 1], [0.5, 7]], "float32"), np.array([1, 0.37]) * scale
    session.register("t", pa.table({"x": rows_of(x), "w": w}))
    expected = np.average(wide(x), 0, w).astype("float32")
    assert_columns_agree(column(session, f"SELECT tensor_{name}_agg(x, [], w) FROM t"), [expected], True)
