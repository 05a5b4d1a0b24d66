"""Grids with coordinates, in any order, and comparisons with what xarray gives."""

import numpy as np
import xarray as xr

COORDS = {
    "lat": np.array([60.1, 30.2, 0.3, -29.6, -59.5]),
    "level": np.array([500, 700, 850, 1000]),
    "time": np.datetime64("2020-01-31T12", "ns") + np.arange(6) * np.timedelta64(6, "h"),
    "step": np.array([0, 90, 360, 1440], "m8[m]").astype("m8[ns]"),
}
ROWS = 3


def grid(rng, *dims, rows=ROWS, dtype="float64"):
    """Distinct values whose sums are exact. Without `rows`, it is one tensor."""
    shape = [rows] * bool(rows) + [len(COORDS[dim]) for dim in dims]
    values = (rng.permutation(int(np.prod(shape))).reshape(shape) + 1).astype(dtype)
    return xr.DataArray(values, {dim: COORDS[dim] for dim in dims}, ["row"] * bool(rows) + list(dims))


def flipped(array):
    return array.isel({dim: slice(None, None, -1) for dim in array.indexes if dim != "row"})


def shuffled(rng, array):
    """Each dimension is in an order that is not its own inverse, so that an alignment the wrong way shows."""

    def order(size):
        while True:
            found = rng.permutation(size)
            if size < 3 or (found[found] != np.arange(size)).any():
                return found

    return array.isel({dim: order(array.sizes[dim]) for dim in array.indexes if dim != "row"})


def narrowed(array):
    return array.assign_coords(lat=array.lat.astype("float32")) if "lat" in array.dims else array


def transposed(array):
    first = [dim for dim in array.dims if dim == "row"]
    return array.transpose(*first, *(dim for dim in array.dims[::-1] if dim != "row"))


def scrambled(rng, array):
    """The same grid, with all that may differ."""
    return narrowed(transposed(shuffled(rng, array)))


def bare(array, *dims):
    return array.drop_vars(dims or list(array.coords))


def result(session, query, params=None):
    """The column `r`."""
    return session.sql(query, params).to_xarray("r")


def value(session, expression, params=None):
    return result(session, f"SELECT {expression} AS r FROM t", params)


def rows_of(*arrays):
    return xr.concat(arrays, "row", join="exact")


def assert_grid(found, expected, rtol=1e-12):
    """The dimensions in any order, their coordinates in the same one, and the values agree."""
    found, expected = (each.reset_coords(drop=True) for each in (found, expected))
    if "row" in found.dims and "row" not in expected.dims:
        expected = expected.expand_dims(row=found.sizes["row"])
    assert set(found.dims) == set(expected.dims)
    assert set(found.indexes) == set(expected.indexes)
    for dim in expected.indexes:
        assert found[dim].dtype.kind == expected[dim].dtype.kind or found[dim].dtype.kind in "OU"
        np.testing.assert_array_equal(found[dim].values, expected[dim].values, err_msg=dim)
    assert found.shape == expected.transpose(*found.dims).shape
    np.testing.assert_allclose(found.values, expected.transpose(*found.dims).values, rtol=rtol)
