"""Sorts, quantiles, shifts, windows, blocks and diagonals, against NumPy and xarray."""

import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
from arrays import evaluate
from drawn import ROWS, assert_agree, assert_columns_agree, draw, some_axes, tables
from dtypes import result_dtype
from numpy.lib.stride_tricks import sliding_window_view
from support import DTYPES, FLOATS, INTEGERS, column, fixed_column, refused

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

every_dtype = pytest.mark.parametrize("dtype", DTYPES)
HOWS = ["mean", "sum", "min", "max"]


def shifted(x, axis, by, fill):
    return xr.Variable(list("abcd"[: x.ndim]), x).shift({"abcd"[axis]: by}, fill_value=fill).values


def moves(t, rng, axis):
    dim, by = repr(t.names[axis]), int(rng.choice([-70, -3, -1, 0, 1, 2, 9, 64]))
    fill = np.nan if t.dtype in FLOATS else 0
    calls = {
        f"tensor_sort(x, {dim})": lambda x, _: np.sort(x, axis, stable=True),
        f"tensor_argsort(x, {dim})": lambda x, _: np.argsort(x, axis, stable=True),
        f"tensor_flip(x, {axis - len(t.names)})": lambda x, _: np.flip(x, axis),
        f"tensor_roll(x, {dim}, {by})": lambda x, _: np.roll(x, by, axis),
        f"tensor_roll(x, {dim}, id - 3)": lambda x, id: np.roll(x, id - 3, axis),
        f"tensor_shift(x, {dim}, {by})": lambda x, _: shifted(x, axis, by, fill),
        f"tensor_shift(x, {dim}, id - 3, id % 2)": lambda x, id: shifted(x, axis, id - 3, id % 2),
    }
    if not t.dtype.startswith("u") and t.dtype != "int8":
        calls[f"tensor_diff(x, {dim})"] = lambda x, _: np.diff(x, axis=axis)
    return {call: t.each(oracle) for call, oracle in calls.items()}


@every_dtype
def test_sorts_and_moves(session, rng, dtype):
    for t in tables(session, rng, dtype):
        for axis in some_axes(rng, len(t.names), 1)[:2]:
            t.check(moves(t, rng, axis))


def rolled(x, axis, length, how):
    result = np.full(x.shape, np.nan)
    if length <= x.shape[axis]:
        windows = sliding_window_view(x.astype("float64"), length, axis)
        result[(slice(None),) * axis + (slice(length - 1, None),)] = getattr(np, how)(windows, -1)
    return result.astype(result_dtype(x.dtype.name, True))


@every_dtype
def test_rolling(session, rng, dtype):
    for t in tables(session, rng, dtype):
        calls = {}
        for how in HOWS:
            axis, length = int(rng.integers(len(t.names))), int(rng.choice([1, 2, 2, 3, 4, 8, 16, 10**12]))
            calls[f"tensor_rolling(x, {axis}, {length}, '{how}')"] = t.each(
                lambda x, _, given=(axis, length, how): rolled(x, *given)
            )
        t.check(calls, close=True)


@pytest.mark.parametrize("how", HOWS)
def test_a_window_of_every_length_forgets_what_left_it(session, rng, how):
    x = rng.integers(-9, 9, (13, 3)).astype("float64")
    x[2] = [1e30, np.inf, np.nan]
    lengths = range(1, 15)
    results = evaluate(session, *(f"tensor_rolling(x, 0, {length}, '{how}')" for length in lengths), x=x)
    for found, length in zip(results, lengths, strict=True):
        assert_agree(found, rolled(x, 0, length, how), True, f"length {length}")


def coarsened(x, sizes, how):
    shape = [part for axis, n in enumerate(x.shape) for part in (n // sizes.get(axis, 1), sizes.get(axis, 1))]
    result = getattr(np, how)(x.astype("float64").reshape(shape), tuple(range(1, 2 * x.ndim, 2)))
    return result.astype(x.dtype if how in ("min", "max") else result_dtype(x.dtype.name, how == "mean"))


@every_dtype
def test_coarsen(session, rng, dtype):
    for t in tables(session, rng, dtype, sizes=[0, 1, 1, 1, 2, 3, 11], multiple=6):
        calls = {}
        for how in HOWS:
            sizes = {axis: int(rng.choice([1, 2, 3, 6])) for axis in some_axes(rng, len(t.names), 1)}
            struct = ", ".join(f"{t.names[axis]}: {size}" for axis, size in sizes.items())
            calls[f"tensor_coarsen(x, {{{struct}}}, '{how}')"] = t.each(
                lambda x, _, given=(sizes, how): coarsened(x, *given)
            )
        t.check(calls, close=True)


def quantiles(x, axes, q):
    """NumPy gives NaN beside an infinity, so a huge number stands in for it."""
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    if not x.size:
        result = np.full([*np.shape(q), *kept], np.nan)
    else:
        result = np.quantile(np.clip(x.astype("float64"), -1e300, 1e300), q, tuple(axes))
        low, high = (np.quantile(x.astype("float64"), q, tuple(axes), method=m) for m in ("lower", "higher"))
        result = np.where(np.abs(result) > 1e200, result * np.inf, result)
        result = np.where((low == -np.inf) & (high == np.inf), np.nan, result)
    return (np.moveaxis(result, 0, -1) if np.ndim(q) else result).astype(result_dtype(x.dtype.name, True))


@every_dtype
def test_quantiles(session, rng, dtype):
    for t in tables(session, rng, dtype):
        axes = some_axes(rng, len(t.names), 1)

        def calls(*shares, t=t, axes=axes):
            return {
                f"tensor_quantile(x, {t.dims(axes)}, {q})": t.each(lambda x, _, q=q: quantiles(x, axes, q))
                for q in shares
            }

        median = {
            f"tensor_median(x, {t.dims(axes)})": t.each(lambda x, _, axes=axes: quantiles(x, axes, 0.5))
        }
        t.check(calls(1, 0.3) | median, t.without(axes), close=True)
        lists = calls([0.5], [0.9, 0.0, 0.9], [1.0, 0.0, 0.01, 0.25, 0.5, 0.77])
        t.check(lists, [*t.without(axes), "quantile"], close=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_median_of_the_largest_floats_does_not_overflow(session, dtype):
    most = np.finfo(dtype).max
    x = np.array([[most, most], [-most, most]], dtype)
    assert_agree(
        evaluate(session, "tensor_median(x, 1)", x=x), np.array([most, 0], result_dtype(dtype, True))
    )


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_a_long_sort_of_any_bits(session, rng, dtype):
    x = rng.choice(np.frombuffer(rng.bytes(8000), dtype), 5000)
    values, order = evaluate(session, "tensor_sort(x, 0)", "tensor_argsort(x, 0)", x=x)
    assert_agree(values, np.sort(x, stable=True))
    assert_agree(order, np.argsort(x, stable=True))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_difference_of_integers_is_exact_or_refused(session, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([0, 1, most - 1, most], dtype)
    assert_agree(evaluate(session, "tensor_diff(x, 0)", x=x), np.diff(x))
    with refused("overflow"):
        evaluate(session, "tensor_diff(x, 0)", x=np.array([most, least], dtype))


@every_dtype
def test_diagonal(session, rng, dtype):
    for rank in (2, 3, 4):
        t = draw(session, rng, dtype, rank, some_axes(rng, rank))
        first, second = rng.permutation(rank)[:2].tolist()
        expected = t.each(lambda x, _, axes=(first, second): x.diagonal(0, *axes))
        t.check({f"tensor_diagonal(x, {first}, {second}, 'z')": expected}, [*t.without([first, second]), "z"])


def test_a_diagonal_pairs_labels(session):
    x = "tensor_label(tensor_label(tensor([[1, 2], [3, 4]], ['a', 'b']), 'a', ['u', 'v']), 'b', ['v', 'u'])"
    for dims, expected in [("'a', 'b'", [2, 3]), ("'b', 'a'", [3, 2])]:
        assert_columns_agree(column(session, f"SELECT tensor_diagonal({x}, {dims}, 'c')"), [expected])


@pytest.mark.parametrize("varying", [[], [0], [1], [0, 1]], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_in_a_chain(session, rng, varying, axis):
    """Before and after each step are others, with which it is fused."""
    t = draw(session, rng, "float64", 2, varying, sizes=[4, 6], multiple=2)
    steps = {
        "tensor_sort($, @)": lambda x: np.sort(x, axis),
        "tensor_argsort($, @)": lambda x: np.argsort(x, axis, stable=True),
        "tensor_flip($, @)": lambda x: np.flip(x, axis),
        "tensor_diff(tensor_diff($, @), @)": lambda x: np.diff(x, 2, axis),
        "tensor_roll($, @, 3)": lambda x: np.roll(x, 3, axis),
        "tensor_shift($, @, -1, 5)": lambda x: shifted(x, axis, -1, 5),
        "tensor_rolling(tensor_flip($, @), @, 2)": lambda x: rolled(np.flip(x, axis), axis, 2, "mean"),
        "tensor_coarsen($, {b: 2})": lambda x: coarsened(x, {1: 2}, "mean"),
        "tensor_quantile($, @, [0, 1])": lambda x: quantiles(x, [axis], [0, 1]),
        "tensor_isin($, [1, 3])": lambda x: np.isin(x, [1, 3]),
    }
    calls = {
        f"tensor_nansum({sql.replace('$', '(x * 2 + id)').replace('@', str(axis))} * 3, 0)": t.each(
            lambda x, id, step=step: np.nansum(step(x * 2 + id) * 3, 0)
        )
        for sql, step in steps.items()
    }
    t.check(calls, [], close=True)


def test_a_constant_moves_by_each_rows_own_count(session):
    counts = [0, 1, None, -4, 2**63 - 1, -(2**63)]
    session.register("t", pa.table({"n": counts}))
    x = np.array([1, 2, 3])
    for name, oracle in {
        "roll": lambda n: np.roll(x, n % 3),
        "shift": lambda n: shifted(x, 0, max(-3, min(n, 3)), 0),
    }.items():
        expected = [None if n is None else oracle(n) for n in counts]
        assert_columns_agree(column(session, f"SELECT tensor_{name}([1, 2, 3], 0, n) FROM t"), expected)


def test_arange(session):
    sizes = [3, 3, 0, None, 1, 70, 70]
    session.register("t", pa.table({"id": range(ROWS), "n": pa.array(sizes, pa.int16())}))
    for call, oracle in {
        "tensor_arange(n, 'step')": np.arange,
        "tensor_sum(tensor_arange(n, 'step') * 2)": lambda n: np.arange(n).sum() * 2,
        "tensor_arange(n, 'i') >= tensor_arange(2, 'j')": lambda n: np.tri(n, 2, dtype=bool),
        "tensor_arange(0, 'step') + n": lambda _: np.arange(0),
    }.items():
        expected = [None if n is None else oracle(n) for n in sizes]
        assert_columns_agree(column(session, f"SELECT {call} FROM t"), expected, note=call)


@pytest.mark.parametrize(
    ("call", "oracle"),
    [
        ("tensor_diff(x, 'lat')", lambda x: x.diff("lat")),
        ("tensor_roll(x, 'lon', 2)", lambda x: x.roll(lon=2)),
        ("tensor_shift(x, 'lat', -1)", lambda x: x.shift(lat=-1)),
        ("tensor_rolling(x, 'lon', 3)", lambda x: x.rolling(lon=3).mean()),
        ("tensor_coarsen(x, {lon: 3, lat: 2})", lambda x: x.coarsen(lon=3, lat=2).mean()),
        ("tensor_quantile(x, 'lat', [0.1, 0.5])", lambda x: x.quantile([0.1, 0.5], "lat").T),
        ("tensor_flip(x, 'lat')", lambda x: x[::-1].drop_vars("lat")),
        ("tensor_sort(x, 'lon')", lambda x: x.copy(data=np.sort(x.values)).drop_vars("lon")),
        ("x - tensor_flip(x, 'lat')", lambda x: x - x.values[::-1]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_coordinates_are_those_of_xarray(session, rng, call, oracle):
    lat, lon = [60.0, 20.0, -20.0, -60.0], [0, 1, 3, 10, 20, 35]
    x = xr.DataArray(rng.normal(size=(4, 6)), {"lat": lat, "lon": lon})
    session.register("t", pa.table({"x": fixed_column([x.values], "float64", x.shape, x.dims)}))
    table = f"(SELECT tensor_label(tensor_label(x, 'lat', {lat}), 'lon', {lon}) AS x FROM t)"
    found = session.sql(f"SELECT {call} AS r FROM {table}").to_xarray("r")
    xr.testing.assert_allclose(found[0], oracle(x), rtol=1e-12)
