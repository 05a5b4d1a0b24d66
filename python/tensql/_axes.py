"""The names, labels and coordinates of arrays' dimensions, and how those of several arrays meet."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from tensql._extras import extra, is_instance
from tensql._native import Error, axis_order

if TYPE_CHECKING:
    from tensql._native import Axis


def is_xarray(value: object) -> bool:
    return is_instance(value, "xarray", "DataArray", "Variable")


def keyed_dims(array: Any) -> list[Any]:
    """The dimensions that have a coordinate of their own."""
    coords: Any = getattr(array, "coords", {})
    return [dim for dim in getattr(array, "dims", ()) if dim in coords and coords.variables[dim].ndim == 1]


def axes_of(array: Any, first: int = 0) -> list[Axis]:
    """From the dimension `first` on, each one's name or "", its labels and its coordinates."""
    if not is_xarray(array):
        return [("", None, None)] * (int(array.ndim) - first)
    keyed = keyed_dims(array)
    return [_axis(array, dim) if dim in keyed else (str(dim), None, None) for dim in array.dims[first:]]


def has_keys(axis: Axis) -> bool:
    return axis[1] is not None or axis[2] is not None


def _axis(array: Any, dim: Any) -> Axis:
    """What is no number, time or duration is text, so that it is still aligned."""
    import pyarrow as pa

    values = _typed(array.coords.variables[dim])
    if len(values) == 0:
        return str(dim), None, None
    if values.dtype.kind in "iuf" and values.dtype.itemsize <= 8:
        return str(dim), None, pa.array(values.astype(values.dtype.newbyteorder("=")))
    if values.dtype.kind in "mM":
        in_nanoseconds = _in_nanoseconds(values)
        if in_nanoseconds is not None:
            return str(dim), None, pa.array(in_nanoseconds)
    labels = [_label(value) for value in values]
    # As in a file, what repeats names no position. Text that repeats is refused later.
    is_text = isinstance(values[0], str)
    return str(dim), labels if is_text or len(set(labels)) == len(labels) else None, None


def _typed(coordinate: Any) -> Any:
    """Its values. Objects become numbers, or times in UTC, if they all are."""
    import numpy as np

    pd = extra("pandas")
    values = np.asarray(coordinate, object if hasattr(coordinate.dtype, "tz") else None)
    if values.dtype != object or len(values) == 0:
        return values
    if all(isinstance(value, datetime.date) for value in values):
        return pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
    return np.asarray(pd.Index(values, tupleize_cols=False).infer_objects())


def _in_nanoseconds(times: Any) -> Any:
    """`None` with NaT, or a year that nanoseconds do not reach."""
    try:
        converted = times.astype(times.dtype.char + "8[ns]")
    except OverflowError:
        return None
    return converted if (converted.astype(times.dtype) == times).all() else None


def _label(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_label, value))})"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(as_text(value))


def as_text(value: Any) -> Any:
    """A date of a model's calendar is ISO text, as it is in a file. An interval or a period is text too."""
    if is_instance(value, "pandas", "Interval", "Period"):
        return str(value)
    return value.isoformat() if is_instance(value, "cftime", "datetime") else value


def _agree(a: Any, b: Any, dim: Any) -> bool:
    return bool(a.coords.variables[dim].equals(b.coords.variables[dim]))


def in_order_of(array: Any, model: Any, sides: str, unchecked: Collection[str] = ()) -> Any:
    """`array` with the order of dimensions, labels and coordinates that `model` has.

    Along the `unchecked` dimensions, other coordinates pair by position.
    """
    if not (is_xarray(array) and is_xarray(model)) or set(array.dims) != set(model.dims):
        return array
    array = array if array.dims == model.dims else array.transpose(*model.dims)
    keyed = keyed_dims(model)
    for dim in keyed_dims(array):
        if dim not in keyed or _agree(array, model, dim):
            continue
        try:
            own, wanted = _axis(array, dim), _axis(model, dim)
            if not (has_keys(own) and has_keys(wanted)):
                raise Error(f"dimension '{dim}' has different coordinates in {sides}")
            order = axis_order(own, wanted, sides)
        except Error as error:
            if str(dim) in unchecked:
                continue
            why = str(error).removesuffix("; pick the same ones with tensor_sel")
            raise Error(
                f"{why}; use xarray.align first, or pair by position with 'coords: false' in col_cfg"
            ) from None
        array = array if order is None else array.isel({dim: order})
    return array


def check_rows(arrays: Mapping[str, Any]) -> None:
    """The rows' coordinate is in no type, so it must agree between columns."""
    keyed = [(name, array) for name, array in arrays.items() if array.dims[0] in keyed_dims(array)]
    for name, array in keyed[1:]:
        (first, model), dim = keyed[0], array.dims[0]
        if not _agree(array, model, dim):
            raise Error(
                f"column '{first}' and column '{name}' have other coordinates along '{dim}'; "
                "use xarray.align first"
            )
