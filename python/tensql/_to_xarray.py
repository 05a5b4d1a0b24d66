"""A frame as a `Dataset`, and a column as a `DataArray`."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any

from tensql import _native
from tensql._axes import has_keys
from tensql._columns import LIST_DIMS
from tensql._extras import extra
from tensql._formats import array_maker
from tensql._native import Error

if TYPE_CHECKING:
    import pyarrow as pa

    from tensql._native import Axis

_DATE = re.compile(r"(-?\d+)-(\d+)-(\d+)T(\d+):(\d+):(\d+)(?:\.(\d{1,6}))?")


def data_array(frame: _native.Frame, column: str, along: str | None) -> Any:
    import pyarrow as pa

    xr = extra("xarray")
    (axes,) = _axes(frame.select([column]))
    named = _named(axes, "dim_")
    row = _rows_dim(frame, along, named)
    beside = [
        field.name
        for field in frame.schema()
        if not _is_tensor(field) and not pa.types.is_nested(field.type) and field.name not in (column, *named)
    ]
    notes = json.loads(frame.attributes())
    arrays = _arrays(frame.select([column, *beside]), notes)
    coords = _coords(named, notes) | {
        name: (row, array, _attrs(notes["columns"], name))
        for name, array in arrays.items()
        if name != column or name == along
    }
    attrs = _attrs(notes["columns"], column)
    attrs.pop("coordinates", None)
    return xr.DataArray(arrays[column], coords, [row, *named], column, attrs)


def dataset(frame: _native.Frame, along: str | None) -> Any:
    xr = extra("xarray")
    names, notes = frame.schema().names, json.loads(frame.attributes())
    by_column = {name: _named(axes, f"{name}_dim_") for name, axes in zip(names, _axes(frame), strict=True)}
    shared: dict[str, Axis] = {}
    for dim, axis in (each for named in by_column.values() for each in named.items()):
        if not has_keys(shared.setdefault(dim, axis)):
            shared[dim] = axis
    if along is None:
        marked = (name for name in names if notes["columns"].get(name, {}).get("is_along"))
        along = next((name for name in marked if name not in shared), None)
    row = _rows_dim(frame, along, shared)
    variables = {}
    for name, values in _arrays(frame, notes).items():
        dims = [row, *by_column[name]]
        for position, (dim, axis) in enumerate(by_column[name].items(), 1):
            order = _native.axis_order(axis, shared[dim], f"a column before '{name}' and that one")
            values = values if order is None else values.take(order, position)
        if name != along and notes["columns"].get(name, {}).get("repeats") and _repeats(values):
            values, dims = values[0].copy() if values.ndim > 1 else values[:1].reshape(()), dims[1:]
        if name in shared and dims != [name]:
            raise Error(f"'{name}' is both a column and a dimension; give the column another name")
        variables[name] = (dims, values, _attrs(notes["columns"], name))
    coords = {dim: each for dim, each in _coords(shared, notes).items() if dim not in variables}
    try:
        whole = xr.Dataset(variables, coords, notes["global"])
    except ValueError as error:
        raise Error(f"the columns make no Dataset: {error}") from None
    listed = [str(each.attrs.pop("coordinates", "")) for each in (whole, *whole.variables.values())]
    return whole.set_coords([name for name in " ".join(listed).split() if name in whole.variables])


def _is_tensor(field: pa.Field) -> bool:
    name = getattr(field.type, "extension_name", None) or (field.metadata or {}).get(b"ARROW:extension:name")
    return "_shape_tensor" in str(name)


def _levels(kind: pa.DataType) -> tuple[int, pa.DataType]:
    """How deep lists are nested, and what they hold."""
    import pyarrow as pa

    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        return 0, kind.value_type if pa.types.is_dictionary(kind) else kind
    levels, leaf = _levels(kind.value_type)
    return levels + 1, leaf


def _axes(frame: _native.Frame) -> list[list[Axis]]:
    """For each column, those of its tensors or the levels of its lists."""

    def of_lists(field: pa.Field) -> list[Axis]:
        levels, names = _levels(field.type)[0], json.loads((field.metadata or {}).get(LIST_DIMS, "[]"))
        return [(name or "", None, None) for name in (names if len(names) == levels else [""] * levels)]

    return [axes or of_lists(field) for field, axes in zip(frame.schema(), frame.axes(), strict=True)]


def _named(axes: list[Axis], prefix: str) -> dict[str, Axis]:
    return {axis[0] or f"{prefix}{position}": axis for position, axis in enumerate(axes)}


def _rows_dim(frame: _native.Frame, along: str | None, dims: dict[str, Axis]) -> str:
    import pyarrow as pa

    if along is None:
        row = "row"
        while row in dims:
            row += "_"
        return row
    field = frame.select([along]).schema().field(0)
    if _is_tensor(field) or pa.types.is_nested(field.type):
        raise Error(f"along: column '{along}' must hold one number, time or text for each row")
    if along in dims:
        raise Error(f"along: '{along}' is also a dimension of the tensors; give the column another name")
    return along


def _arrays(frame: _native.Frame, notes: dict[str, Any]) -> dict[str, Any]:
    arrays = frame.arrays(array_maker("numpy"))
    return {
        field.name: _in_calendar(_one_array(field, arrays[field.name]), notes["columns"].get(field.name, {}))
        for field in frame.schema()
    }


def _one_array(field: pa.Field, values: Any) -> Any:
    """The loader gives times, text, lists and numbers with nulls as Python's objects."""
    import numpy as np
    import pyarrow as pa

    if isinstance(values, np.ndarray):
        return values
    (levels, leaf), shape = _levels(field.type), [len(values)]
    is_one = not _is_tensor(field) and not pa.types.is_nested(leaf) and not isinstance(values, dict)
    for _ in range(levels if is_one else 0):
        sizes = {None if row is None else len(row) for row in values} or {0}
        is_one = len(sizes) == 1 and None not in sizes
        if not is_one:
            break
        shape.append(sizes.pop() or 0)
        values = [item for row in values for item in row]
    if not is_one:
        raise Error(
            f"column '{field.name}' is not one array: it must hold plain values, or tensors of one shape and "
            "no null; use tensor_pad, or WHERE … IS NOT NULL"
        )
    # NumPy would make floats of integers with nulls, and round them.
    is_exact = not pa.types.is_integer(leaf) or all(value is not None for value in values)
    if is_exact and (pa.types.is_primitive(leaf) and not pa.types.is_interval(leaf)):
        return pa.array(values, leaf).to_numpy(False, True).reshape(shape)
    if pa.types.is_interval(leaf) and not any(value and value.months for value in values):
        spans = [value and value.days * 86_400 * 10**9 + value.nanoseconds for value in values]
        return pa.array(spans, pa.duration("ns")).to_numpy(False, True).reshape(shape)
    return np.fromiter(values, object, len(values)).reshape(shape)


def _in_calendar(values: Any, about: dict[str, Any]) -> Any:
    """Text that was dates of a model's calendar is such dates again."""
    import numpy as np

    if not about.get("calendar") or values.dtype.kind not in "OU":
        return values
    try:
        cftime = extra("cftime")
        matches = [_DATE.fullmatch(text) for text in values.flat]
        fields = [
            [*map(int, each.groups()[:6]), int((each[7] or "").ljust(6, "0"))] for each in matches if each
        ]
        kind = type(cftime.num2date(0, "days since 2000-01-01", about["calendar"]))
        return np.array([kind(*each) for each in fields], object).reshape(values.shape)
    except (ImportError, TypeError, ValueError):
        return values


def _repeats(values: Any) -> bool:
    import numpy as np

    has_nan = values.dtype.kind in "fmM"
    return len(values) > 0 and all(np.array_equal(row, values[0], has_nan) for row in values[1:])


def _attrs(notes: dict[str, Any], name: str) -> dict[str, Any]:
    return dict(notes.get(name, {}).get("attributes", {}))


def _coords(axes: dict[str, Axis], notes: dict[str, Any]) -> dict[str, Any]:
    import numpy as np

    def keys(dim: str, labels: list[str] | None, coords: pa.Array | None) -> Any:
        if coords is not None:
            return coords.to_numpy(False, True)
        return _in_calendar(np.array(labels, str), notes["dims"].get(dim, {}))

    return {
        dim: (dim, keys(dim, *axis[1:]), _attrs(notes["dims"], dim))
        for dim, axis in axes.items()
        if has_keys(axis)
    }
