"""The names, labels and coordinates of arrays' dimensions, and how those of several arrays meet."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from tensql._extras import is_instance
from tensql._native import Error, axis_order

if TYPE_CHECKING:
    from tensql._native import Axis


def is_xarray(value: object) -> bool:
    return is_instance(value, "xarray", "DataArray", "Variable")


def axes_of(array: Any, first: int = 0) -> list[Axis]:
    """From the dimension `first` on, each one's name or "", its labels and its coordinates."""
    if not is_xarray(array):
        return [("", None, None)] * (int(array.ndim) - first)
    return [(str(dim), *_keys(array, dim)) for dim in array.dims[first:]]


def _keys(array: Any, dim: Any) -> tuple[list[str] | None, Any]:
    import numpy as np
    import pyarrow as pa

    if dim not in getattr(array, "indexes", {}) or array.sizes[dim] == 0:
        return None, None
    values = array.coords[dim].values
    if values.dtype.kind in "mM":
        in_nanoseconds = values.astype(values.dtype.char + "8[ns]")
        if (in_nanoseconds.astype(values.dtype) == values).all():
            return None, pa.array(in_nanoseconds)
        # NaT, or a year that nanoseconds do not reach.
        values = np.array([str(value) for value in values])
    if values.dtype.kind in "iuf" and values.dtype.itemsize <= 8:
        return None, pa.array(values.astype(values.dtype.newbyteorder("=")))
    labels = [as_text(value) for value in values.tolist()]
    return (labels if all(isinstance(label, str) for label in labels) else None), None


def as_text(value: Any) -> Any:
    """A date of a model's calendar is ISO text, as it is in a file."""
    return value.isoformat() if is_instance(value, "cftime", "datetime") else value


def in_order_of(array: Any, model: Any, sides: str, unchecked: Collection[str] = ()) -> Any:
    """`array` with the order of dimensions, labels and coordinates that `model` has.

    Along the `unchecked` dimensions, other coordinates pair by position.
    """
    if not (is_xarray(array) and is_xarray(model)) or set(array.dims) != set(model.dims):
        return array
    array = array if array.dims == model.dims else array.transpose(*model.dims)
    own, wanted = (getattr(each, "indexes", {}) for each in (array, model))
    for dim in array.dims:
        if dim not in own or dim not in wanted or own[dim].equals(wanted[dim]):
            continue
        try:
            axes = [(str(dim), *_keys(each, dim)) for each in (array, model)]
            if any(axis[1] is None and axis[2] is None for axis in axes):
                raise Error(f"dimension '{dim}' has different coordinates in {sides}")
            order = axis_order(axes[0], axes[1], sides)
        except Error as error:
            if str(dim) in unchecked:
                continue
            why = str(error).removesuffix("; pick the same ones with tensor_sel")
            raise Error(
                f"{why}; use xarray.align first, or pair by position with 'coords: false' in col_cfg"
            ) from None
        array = array if order is None else array.isel({dim: order})
    return array


def check_unkept(arrays: Mapping[str, Any]) -> None:
    """What no type keeps must agree between columns: the rows' coordinate, and indexes such as intervals."""
    seen: dict[Any, tuple[str, Any]] = {}
    for name, array in arrays.items():
        for position, dim in enumerate(array.dims):
            if dim in array.indexes and (position == 0 or all(keys is None for keys in _keys(array, dim))):
                first, index = seen.setdefault(dim, (name, array.indexes[dim]))
                if len(index) == len(array.indexes[dim]) and not index.equals(array.indexes[dim]):
                    raise Error(
                        f"{first} and {name} have other coordinates along '{dim}'; use xarray.align first"
                    )
