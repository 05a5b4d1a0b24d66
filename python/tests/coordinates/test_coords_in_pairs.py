"""Functions of several tensors pair their elements by coordinate, as xarray does."""

import numpy as np
import pytest
import xarray as xr
from located import (
    COORDS,
    assert_grid,
    bare,
    flipped,
    grid,
    narrowed,
    scrambled,
    shuffled,
    value,
)
from support import column, refused

DIMS = ["lat", "time"]


def cosine(a, b):
    return xr.dot(a, b, dim=DIMS) / np.sqrt((a**2).sum(DIMS) * (b**2).sum(DIMS))


PAIRS = {
    "a - b": lambda a, b: a - b,
    "a / b": lambda a, b: a / b,
    "(a - b) * (b + 1) - tensor_sqrt(b)": lambda a, b: (a - b) * (b + 1) - np.sqrt(b),
    "tensor_pow(a, b / 64)": lambda a, b: a ** (b / 64),
    "tensor_maximum(a, b)": np.maximum,
    "tensor_atan2(a, b)": np.arctan2,
    "tensor_mod(a, b)": lambda a, b: a % b,
    "tensor_clip(a, b - 5, b + 5)": lambda a, b: a.clip(b - 5, b + 5),
    "tensor_fill_nan(tensor_sqrt(a - 40), b)": lambda a, b: np.sqrt(a.where(a >= 40) - 40).fillna(b),
    "a < b": lambda a, b: a < b,
    "a >= b": lambda a, b: a >= b,
    "tensor_eq(tensor_mod(a, 2), tensor_mod(b, 2))": lambda a, b: a % 2 == b % 2,
    "tensor_and(a > 40, b > 40)": lambda a, b: (a > 40) & (b > 40),
    "tensor_where(a > 40, b, -a)": lambda a, b: xr.where(a > 40, b, -a),
    "tensor_where(a > 40, 0, b)": lambda a, b: xr.where(a > 40, 0, b),
    "tensor_dot(a, b)": lambda a, b: xr.dot(a, b, dim=DIMS),
    "tensor_dot(a, b, 'lat')": lambda a, b: xr.dot(a, b, dim="lat"),
    "tensor_cosine(a, b)": cosine,
    "tensor_sum(a * b, 'time')": lambda a, b: (a * b).sum("time"),
    "tensor_stack(a, b, 'member')": lambda a, b: xr.concat([a, b], "member"),
    "tensor_concat(tensor_slice(a, 'time', 0, 2), tensor_sel(b, 'time', ['2020-02-01T18']), 'time')": (
        lambda a, b: xr.concat([a[:, :, :2], b[:, :, 5:]], "time")
    ),
    "tensor_sum(a, 'lat', b > 40)": lambda a, b: a.where(b > 40).sum("lat"),
    "tensor_mean(a, ['lat', 'time'], b > 40)": lambda a, b: a.where(b > 40).mean(DIMS),
    "tensor_std(a, ['lat', 'time'], b > 40)": lambda a, b: a.where(b > 40).std(DIMS, ddof=1),
    "tensor_max(a, ['lat', 'time'], b > 40)": lambda a, b: a.where(b > 40).max(DIMS),
    "tensor_weighted_mean(a, 'lat', b)": lambda a, b: a.weighted(b).mean("lat"),
    "tensor_weighted_mean(a, ['lat', 'time'], tensor_sum(b, 'time'), b > 40)": (
        lambda a, b: a.where(b > 40).weighted(b.sum("time")).mean(DIMS)
    ),
    "tensor_nanmean(tensor_sqrt(a - 20), 'time', b)": (
        lambda a, b: np.sqrt(a.where(a >= 20) - 20).weighted(b).mean("time")
    ),
    "tensor_gather(a, 'time', tensor_argmax(b, 'time') * 0 + tensor_count_nonzero(b > 80, 'time'))": (
        lambda a, b: a.isel(time=(b > 80).sum("time"))
    ),
    "tensor_like(b, a)": lambda a, b: b,
}
AGGREGATES = {
    "tensor_sum_agg(a - b)": lambda a, b: (a - b).sum("row"),
    "tensor_sum_agg(a) - tensor_max_agg(b)": lambda a, b: a.sum("row") - b.max("row"),
    "tensor_mean_agg(a, 'time', b > 30)": lambda a, b: a.where(b > 30).mean(["row", "time"]),
    "tensor_min_agg(a, 'time', b > 30)": lambda a, b: a.where(b > 30).min(["row", "time"]),
    "tensor_var_agg(a, 'time', b > 30)": lambda a, b: a.where(b > 30).var(["row", "time"], ddof=1),
    "tensor_weighted_mean_agg(a, [], b)": lambda a, b: a.weighted(b).mean("row"),
    "tensor_weighted_mean_agg(a, ['lat', 'time'], tensor_sum(b, 'time'))": (
        lambda a, b: a.weighted(b.sum("time")).mean(["row", *DIMS])
    ),
    "tensor_nanmean_agg(a, 'lat', b)": lambda a, b: a.weighted(b).mean(["row", "lat"]),
    "tensor_stack_agg(a, 'member') - tensor_sum_agg(b)": lambda a, b: a.rename(row="member") - b.sum("row"),
}


@pytest.mark.parametrize("expression", PAIRS | AGGREGATES)
def test_another_order_is_aligned(session, rng, expression):
    a, b = grid(rng, *DIMS), grid(rng, *DIMS)
    for other in (flipped(b), scrambled(rng, b)):
        session.register("t", {"a": a, "b": other})
        assert_grid(value(session, expression), (PAIRS | AGGREGATES)[expression](a, b))


@pytest.mark.parametrize(
    "expression",
    [
        "a - b",
        "tensor_where(a > 3, 0, b)",
        "tensor_dot(a, b, 'level')",
        "tensor_stack(a, b, 'member')",
        "tensor_concat(a, b, 'level')",
        "tensor_sum(a, 'level', b > 3)",
        "tensor_weighted_mean(a, 'level', b)",
        "tensor_weighted_mean_agg(a, 'level', b)",
        "tensor_gather(a, 'level', tensor_argmax(b, 'level'))",
    ],
)
def test_other_coordinates_are_refused_and_none_pair_by_position(session, rng, expression):
    a, b = grid(rng, "lat", "level"), grid(rng, "lat", "level")
    session.register("t", {"a": a, "b": b.assign_coords(lat=[60.1, 30.2, 0.4, -29.6, -59.5])})
    with refused("'lat'", "0.3", "0.4", "tensor_sel"):
        value(session, expression)
    session.register("t", {"a": a, "b": b[:, 1:]})
    with refused("'lat'", "60.1", "tensor_sel"):
        value(session, expression)
    for sides in ({"a": bare(a, "lat"), "b": b}, {"a": a, "b": bare(b, "lat")}):
        session.register("t", sides)
        np.testing.assert_array_equal(value(session, expression).lat, COORDS["lat"])


@pytest.mark.parametrize("dim", COORDS)
def test_the_left_side_gives_the_order(session, rng, dim):
    a, b = shuffled(rng, grid(rng, dim)), shuffled(rng, grid(rng, dim, "level" if dim != "level" else "lat"))
    session.register("t", {"a": a, "b": b})
    assert_grid(value(session, "a - b"), a - b.reindex({dim: a[dim]}))
    assert_grid(value(session, "b - a"), b - a.reindex({dim: b[dim]}))


def test_a_side_without_coordinates_pairs_with_the_first_that_has_them(session, rng):
    a, b, c = (grid(rng, "lat") for _ in range(3))
    session.register("t", {"a": bare(a), "b": b, "c": shuffled(rng, c)})
    assert_grid(value(session, "tensor_where(a > 7, b, c)"), xr.where(a > 7, b, c))
    assert_grid(value(session, "tensor_stack(a, b, c, 'member')"), xr.concat([a, b, c], "member"))
    assert_grid(
        value(session, "tensor_weighted_mean(a, 'lat', b, c > 2)"), a.where(c > 2).weighted(b).mean("lat")
    )
    assert_grid(value(session, "a * b - c"), a * b - c)


@pytest.mark.parametrize("dtype", ["int16", "uint64", "float32", "float64"])
def test_numbers_of_any_dtype_meet(session, rng, dtype):
    a, b = grid(rng, "level"), grid(rng, "level")
    session.register("t", {"a": a, "b": shuffled(rng, b.assign_coords(level=b.level.astype(dtype)))})
    assert_grid(value(session, "a - b"), a - b)


@pytest.mark.parametrize(("dim", "unit"), [("time", "M8[s]"), ("time", "M8[us]"), ("step", "m8[s]")])
def test_times_of_any_unit_meet(session, rng, dim, unit):
    a, b = grid(rng, dim), grid(rng, dim)
    session.register("t", {"a": a, "b": shuffled(rng, b.assign_coords({dim: COORDS[dim].astype(unit)}))})
    assert_grid(value(session, "a - b"), a - b)


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ([0.1, 0.2], [0.1, 0.2 + 1e-12], ["0.200000000001"]),
        ([2**53, 0], [2**53 + 1, 0], [2**53 + 1]),
        ([1, 1, 2], [1, 2, 1], ["position 1"]),
        ([1, 2], np.array([1, 2], "m8[ns]"), ["numbers", "durations"]),
        (np.array([1, 2], "M8[ns]"), np.array([1, 2], "m8[ns]"), ["times", "durations"]),
        ([1, 2], ["1", "2"], ["text labels", "tensor_label"]),
        ([1], [1, 2], ["tensor_sel"]),
        (np.float32([1, 2]), [1.0, 1.0 + 1e-12], ["position 1"]),
    ],
)
def test_nothing_is_bent_to_fit(session, ours, theirs, words):
    a, b = (xr.DataArray(np.ones((1, len(keys))), {"x": keys}, ["row", "x"]) for keys in (ours, theirs))
    session.register("t", {"a": a, "b": b})
    for expression in ("a + b", "b + a"):
        with refused("'x'", *words):
            value(session, expression)


def test_nan_zero_and_repeats_pair_with_themselves(session):
    a = xr.DataArray([[1.0, 2.0, 4.0]], {"x": [np.nan, 0.0, 1.0]}, ["row", "x"])
    twice = a.assign_coords(x=[5, 5, 6])
    session.register("t", {"a": a, "b": flipped(a.assign_coords(x=[np.nan, -0.0, 1.0])), "c": twice})
    assert_grid(value(session, "a * b"), a * a)
    assert_grid(value(session, "c * c"), twice * twice)


def test_whole_tensors_are_compared_by_coordinate(session, rng):
    a = grid(rng, *DIMS)
    session.register("t", {"a": a, "same": scrambled(rng, a), "turned": flipped(a).copy(data=a.values)})
    for function in ("tensor_equal", "tensor_allclose"):
        assert value(session, f"{function}(a, same)").all()
        assert not value(session, f"{function}(a, turned)").any()


def test_a_mask_for_take_is_aligned(session, rng):
    a, b = grid(rng, "lat"), grid(rng, "lat")
    session.register("t", {"a": a, "b": scrambled(rng, b)})
    assert_grid(value(session, "tensor_sum(tensor_take(a, 'lat', b > 6))"), a.where(b > 6).sum("lat"))


def test_a_diagonal_is_aligned(session, rng):
    a, b = grid(rng, "lat"), grid(rng, "lat")
    session.register("t", {"x": a * shuffled(rng, b).rename(lat="other")})
    assert_grid(value(session, "tensor_diagonal(x, 'lat', 'other', 'lat')"), a * b)


@pytest.mark.parametrize("rows", [1, 40])
def test_products_over_a_join_are_aligned(session, rng, rows):
    a, b = grid(rng, *DIMS, rows=rows), grid(rng, *DIMS, rows=40)
    session.register("p", {"i": np.arange(rows), "a": a})
    session.register("q", {"j": np.arange(40), "b": scrambled(rng, b)})
    found = column(session, "SELECT tensor_dot(a, b) FROM p, q ORDER BY i, j")
    np.testing.assert_array_equal(found, xr.dot(a, b.rename(row="j"), dim=DIMS).values.ravel())


@pytest.mark.parametrize("size", [5, 400], ids=["small", "large"])
def test_a_parameter_is_aligned(session, rng, size):
    lat = np.linspace(80, -80, size) + 0.1
    a = xr.DataArray(rng.integers(1, 99, (2, size)) / 4, {"lat": lat}, ["row", "lat"])
    w = a[0] + 1
    session.register("t", {"a": a})
    params = {"w": narrowed(shuffled(rng, w)), "v": w, "turned": flipped(w).copy(data=w.values)}
    assert_grid(value(session, "a * $w - $v", params), a * w - w)
    assert_grid(value(session, "a * $v - a * $turned", params), a * w - a * params["turned"].reindex_like(w))
    assert_grid(value(session, "tensor_weighted_mean_agg(a, 'lat', $w)", params), a.weighted(w).mean())
    assert_grid(value(session, "tensor_dot(a, $w)", params), xr.dot(a, w))


def test_weights_and_a_mask_meet_on_a_dimension_without_a_name(session, rng):
    a, b, c = (grid(rng, "lat") for _ in range(3))
    session.register("t", {"a": a.values, "b": b, "c": shuffled(rng, c)})
    found = value(session, "tensor_weighted_mean(a, 0, tensor(b, [NULL]), tensor(c, [NULL]) > 6)")
    assert_grid(found, a.where(c > 6).weighted(b).mean("lat"))
