"""A frame as a `Dataset`, and a column as a `DataArray`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from tensql import _native
from tensql._extras import extra
from tensql._formats import array_maker
from tensql._native import Error

if TYPE_CHECKING:
    from tensql._native import Axis


def data_array(frame: _native.Frame, column: str, along: str | None) -> Any:
    import pyarrow as pa

    xr = extra("xarray")
    (axes,) = frame.select([column]).axes()
    named = _named(axes, "dim_")
    row = _rows_dim(frame, along, named)
    beside = [
        field.name
        for field, its_axes in zip(frame.schema(), frame.axes(), strict=True)
        if its_axes is None and not pa.types.is_nested(field.type) and field.name not in (column, *named)
    ]
    arrays, notes = (
        frame.select([column, *beside]).arrays(array_maker("numpy")),
        json.loads(frame.attributes()),
    )
    values = _one_array(column, arrays[column])
    coords = _coords(named, notes) | {
        name: (row, array, _attrs(notes["columns"], name))
        for name, array in arrays.items()
        if name != column or name == along
    }
    return xr.DataArray(values, coords, [row, *named], column, _attrs(notes["columns"], column))


def dataset(frame: _native.Frame, along: str | None) -> Any:
    xr = extra("xarray")
    names, notes = frame.schema().names, json.loads(frame.attributes())
    by_column = {name: _named(axes, f"{name}_dim_") for name, axes in zip(names, frame.axes(), strict=True)}
    shared: dict[str, Axis] = {}
    for dim, axis in (each for named in by_column.values() for each in named.items()):
        if not _has_keys(shared.setdefault(dim, axis)):
            shared[dim] = axis
    if along is None:
        along = next((name for name in names if notes["columns"].get(name, {}).get("is_along")), None)
    row = _rows_dim(frame, along, shared)
    variables = {}
    for name, values in frame.arrays(array_maker("numpy")).items():
        values, dims = _one_array(name, values), [row, *by_column[name]]
        for position, (dim, axis) in enumerate(by_column[name].items(), 1):
            order = _native.axis_order(axis, shared[dim], f"a column before '{name}' and that one")
            values = values if order is None else values.take(order, position)
        if name != along and notes["columns"].get(name, {}).get("repeats") and _repeats(values):
            values, dims = values[0], dims[1:]
        if name in shared and dims != [name]:
            raise Error(f"'{name}' is both a column and a dimension; give the column another name")
        variables[name] = (dims, values, _attrs(notes["columns"], name))
    coords = {dim: each for dim, each in _coords(shared, notes).items() if dim not in variables}
    try:
        return xr.Dataset(variables, coords, notes["global"])
    except ValueError as error:
        raise Error(f"the columns make no Dataset: {error}") from None


def _named(axes: list[Axis] | None, prefix: str) -> dict[str, Axis]:
    return {axis[0] or f"{prefix}{position}": axis for position, axis in enumerate(axes or [])}


def _has_keys(axis: Axis) -> bool:
    return axis[1] is not None or axis[2] is not None


def _rows_dim(frame: _native.Frame, along: str | None, dims: dict[str, Axis]) -> str:
    import pyarrow as pa

    if along is None:
        row = "row"
        while row in dims:
            row += "_"
        return row
    if pa.types.is_nested(frame.select([along]).schema().field(0).type):
        raise Error(f"along: column '{along}' must hold one number, time or text for each row")
    if along in dims:
        raise Error(f"along: '{along}' is also a dimension of the tensors; give the column another name")
    return along


def _one_array(column: str, values: Any) -> Any:
    if isinstance(values, list | dict):
        raise Error(
            f"column '{column}' is not one array: it must hold tensors or numbers of one shape, and no null; "
            "use tensor_pad, or WHERE … IS NOT NULL"
        )
    return values


def _repeats(values: Any) -> bool:
    import numpy as np

    has_nan = values.dtype.kind in "fmM"
    return len(values) > 0 and all(np.array_equal(row, values[0], has_nan) for row in values[1:])


def _attrs(notes: dict[str, Any], name: str) -> dict[str, Any]:
    return dict(notes.get(name, {}).get("attributes", {}))


def _coords(axes: dict[str, Axis], notes: dict[str, Any]) -> dict[str, Any]:
    return {
        dim: (dim, labels if coords is None else coords.to_numpy(False, True), _attrs(notes["dims"], dim))
        for dim, (_, labels, coords) in axes.items()
        if labels is not None or coords is not None
    }
