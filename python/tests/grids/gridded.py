"""Grids as xarray writes them, and the comparison of a table with what xarray reads."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from support import assert_same, column, dim_names, to_rows

# The writers warn of codecs and dtypes that Zarr 3 has not yet specified.
QUIET = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::RuntimeWarning")

KINDS = ["2.zarr", "3.zarr", "classic.nc", "4.nc"]


def weather(rng, times=10, lats=7, lons=9, start="2020-01-01"):
    def field(dtype):
        return ("time", "lat", "lon"), rng.normal(280, 10, (times, lats, lons)).astype(dtype)

    return xr.Dataset(
        {
            "t2m": (*field("float32"), {"units": "K", "long_name": "température"}),
            "wind": field("float64"),
            "count": ("time", rng.integers(-99, 99, times, "int32")),
            "height": (("lat", "lon"), rng.random((lats, lons), "float32"), {"units": "m"}),
        },
        {
            "time": pd.date_range(start, periods=times, freq="6h", unit="ns"),
            "lat": ("lat", 60 - 2.5 * np.arange(lats), {"units": "degrees_north"}),
            "lon": ("lon", 10.0 * np.arange(lons), {"units": "degrees_east"}),
        },
        {"title": "a forecast", "run": 3},
    )


def save(dataset, path, chunks=None, encoding=None, **options):
    """The end of the file's name is one of KINDS. `chunks` gives the data variables' sizes by dimension."""
    is_zarr, is_classic = path.suffix == ".zarr", path.name.endswith("classic.nc")
    encoding = {name: dict(own) for name, own in (encoding or {}).items()}
    for name, variable in dataset.data_vars.items() if chunks and not is_classic else []:
        sizes = tuple(min(chunks.get(dim, size), size) for dim, size in variable.sizes.items())
        encoding.setdefault(name, {}).update(
            {"chunks": sizes} if is_zarr else {"chunksizes": sizes, "zlib": True}
        )
    if is_zarr:
        dataset.to_zarr(
            path, zarr_format=2 if path.name.endswith("2.zarr") else 3, encoding=encoding, **options
        )
    else:
        options.setdefault("format", "NETCDF3_64BIT" if is_classic else "NETCDF4")
        dataset.to_netcdf(path, engine="netcdf4", encoding=encoding, **options)
    return path


def load(path, **options):
    return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4", **options)


def stacked(found):
    """An Arrow column as one array, whose first axis is the rows."""
    kind = found.type
    if isinstance(kind, pa.BaseExtensionType):
        return np.stack(to_rows(found))
    if pa.types.is_nested(kind):
        while pa.types.is_nested(kind):
            kind = kind.value_type
        return np.array(found.to_pylist(), kind.to_pandas_dtype())
    return found.to_numpy()


def values(session, query):
    return stacked(column(session, query))


def assert_values(found, expected, note=""):
    """Text of any dtype is alike, as are times of any unit, and cftime's dates are ISO text."""
    expected = np.asarray(expected)
    if expected.dtype.kind in "OSUT":
        text = [
            each.decode()
            if isinstance(each, bytes)
            else each.isoformat()
            if hasattr(each, "calendar")
            else each
            for each in expected.ravel().tolist()
        ]
        assert (found.shape, found.ravel().tolist()) == (expected.shape, text), note
    elif expected.dtype.kind in "mM":
        assert_same(found, expected.astype(f"{expected.dtype.kind}8[ns]"), note=note)
    else:
        assert_same(found, expected.astype(expected.dtype.newbyteorder("=")), note=note)


def assert_table(frame, expected, along="time"):
    """A column for each variable but the coordinates of the tensors. Without `along` there is one row."""
    table, rows = frame.to_arrow(), along or "row"
    assert set(table.column_names) == set(expected.variables) - (set(expected.dims) - {along})
    for name in table.column_names:
        variable = expected.variables[name]
        inner = {dim: size for dim, size in variable.sizes.items() if dim != rows}
        variable = variable.to_base_variable().set_dims({rows: expected.sizes.get(rows, 1), **inner})
        assert_values(stacked(table[name]), variable.values, name)
        if isinstance(table[name].type, pa.BaseExtensionType):
            assert dim_names(table[name].type) == list(inner)


def opened(session, path, **options):
    session.register("t", path, **options)
    return session.table("t")


def scanned(session, query):
    plan = session.sql(f"EXPLAIN {query}").to_arrow()["plan"][-1].as_py()
    return plan[plan.index("TensorScanExec") :]
