"""xarray's objects on their way to being columns, read as a file of them would be."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from tensql._axes import is_xarray, keyed_dims
from tensql._extras import extra, is_instance
from tensql._native import Error

_ENCODING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


def decoded(array: Any) -> Any:
    """An array that was opened with `mask_and_scale=False` gets its scale, and NaN where it has no value."""
    if not is_xarray(array):
        return array
    if is_instance(array, "xarray", "Variable"):
        return _decoded_variable(array)
    coords = {
        dim: array[dim].variable for dim in keyed_dims(array) if _is_encoded(array.coords.variables[dim])
    }
    if coords:
        array = array.assign_coords({dim: _decoded_variable(each) for dim, each in coords.items()})
    if not _is_encoded(array):
        return array
    return extra("xarray").DataArray(_decoded_variable(array.variable), array.coords, name=array.name)


def _is_encoded(array: Any) -> bool:
    return array.dtype.kind in "iuf" and any(key in array.attrs for key in _ENCODING)


def _decoded_variable(variable: Any) -> Any:
    if not _is_encoded(variable):
        return variable
    xr = extra("xarray")
    alone = xr.Dataset({"": xr.Variable(variable.dims, variable.data, variable.attrs)})
    return xr.decode_cf(alone, decode_times=False, decode_coords=False, decode_timedelta=False)[""].variable


def without_coords(array: Any, dims: list[str] | None) -> Any:
    """Without the coordinates of these dimensions, or of all. Text labels stay."""
    gone = {
        dim
        for dim in keyed_dims(array)
        if (dims is None or str(dim) in dims)
        and not any(isinstance(value, str) for value in array.coords.variables[dim][:1].values)
    }
    if not gone:
        return array
    return array.drop_vars([name for name, coord in array.coords.items() if gone & set(coord.dims)])


def rows_dim(dataset: Any, along: str | None) -> Any:
    """The dimension that all variables start with, or else the one that a file's rows would run along."""
    dims = {str(dim): dim for dim in dataset.dims}
    if along is not None:
        if along not in dims:
            raise Error(f"option 'along': it has no dimension '{along}', only {', '.join(dims)}")
        return dims[along]
    variables = sorted(dataset.values(), key=lambda variable: -variable.size)
    firsts = [variable.dims[:1] for variable in variables]
    if firsts and firsts[0] and len(set(firsts)) == 1:
        return firsts[0][0]
    times = (dim for dim in keyed_dims(dataset) if dataset[dim].dtype.kind == "M" or _calendar(dataset[dim]))
    candidates = [*dataset.encoding.get("unlimited_dims", ()), *times, *(firsts[0] if firsts else ())]
    return next((dim for dim in candidates if dim in dataset.dims), None)


def columns(dataset: Any, dim: Any) -> dict[str, Any]:
    """With `dim` first: the coordinates along that, the data, and the coordinates that no type has."""
    if dim is None:
        return dict(dataset)
    along = [name for name, values in dataset.coords.items() if values.dims == (dim,)]
    if dim in along and len(dataset.xindexes.get_all_coords(dim, errors="ignore")) > 1:
        # Each level of a stacked dimension is a column.
        along.remove(dim)
    others = [name for name in dataset.coords if name not in dataset.dims]
    arrays, rows = {name: dataset[name] for name in (*along, *dataset, *others)}, {dim: dataset.sizes[dim]}
    return {
        name: values.transpose(dim, ...) if dim in values.dims else values.expand_dims(rows)
        for name, values in arrays.items()
    }


def attributes(arrays: Mapping[str, Any], dataset: Any = None, dim: Any = None) -> dict[str, str]:
    """The metadata in which a table keeps the attributes of these `DataArray`s, if there are any to keep."""
    dims = {
        str(dim): array.coords.variables[dim]
        for array in arrays.values()
        for dim in keyed_dims(array)
        if dim != array.dims[0]
    }
    if dataset is None and not any(
        each.attrs or _calendar(each) for each in (*arrays.values(), *dims.values())
    ):
        return {}
    notes = {
        "columns": {
            name: _about(array)
            | {"is_along": name == dim, "repeats": dim is not None and dim not in dataset[name].dims}
            for name, array in arrays.items()
        },
        "dims": {name: _about(array) | {"span": _span(array.values)} for name, array in dims.items()},
        "global": {} if dataset is None else _plain(dataset.attrs),
    }
    return {"tensql:attributes": json.dumps(notes)}


def _about(array: Any) -> dict[str, Any]:
    return {"attributes": _plain(array.attrs), "calendar": _calendar(array)}


def _calendar(array: Any) -> str | None:
    first = array.values.flat[0] if array.dtype == object and array.size else None
    return getattr(first, "calendar", None) or None


def _span(values: Any) -> list[float] | None:
    import numpy as np

    finite = values[np.isfinite(values)] if values.dtype.kind in "iuf" else []
    return [float(np.min(finite)), float(np.max(finite))] if len(finite) else None


def _plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        is_numbers = getattr(getattr(value, "dtype", None), "kind", "O") in "biufU"
        return value.tolist() if is_numbers else str(value)

    return {
        str(key): json.loads(json.dumps(value, default=plain, skipkeys=True)) for key, value in attrs.items()
    }
