"""NumPy, torch and xarray arrays as Arrow columns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensql._extras import is_instance
from tensql._native import Error, tensor_metadata

if TYPE_CHECKING:
    import pyarrow as pa

    Column = tuple[pa.Field, pa.Array]

# Arrow counts the elements of a row, and its sizes, in 32 bits.
_MOST_ELEMENTS = 2**31 - 1


def is_array(value: object) -> bool:
    return (
        is_instance(value, "numpy", "ndarray")
        or is_instance(value, "torch", "Tensor")
        or is_instance(value, "xarray", "DataArray", "Variable")
    )


def as_numpy(array: Any) -> Any:
    """An array's elements in this machine's byte order. Arrow has no bfloat16; float32 holds it."""
    if is_instance(array, "torch", "Tensor"):
        widened = array.is_floating_point() and str(array.dtype) not in ("torch.float16", "torch.float64")
        try:
            return (array.float() if widened else array).numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise Error(f"torch cannot give its elements: {error}") from None
    array = array.values if is_instance(array, "xarray", "DataArray", "Variable") else array
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def of_rows(name: str, array: Any) -> Column:
    """A column whose rows lie along an array's first axis."""
    if array.ndim == 0:
        raise Error("an array of rank 0 has no rows")
    values = as_numpy(array)
    return _of_one_shape(name, values, values.shape[0], values.shape[1:], _axes(array)[1:])


def of_one_row(name: str, array: Any) -> Column:
    values = as_numpy(array)
    return _of_one_shape(name, values, 1, values.shape, _axes(array))


def of_list(name: str, rows: Sequence[Any]) -> Column:
    """A column with an array, or `None`, for each row. If all agree, the first dimension is `?`."""
    import numpy as np

    given = [row for row in rows if row is not None]
    arrays, axes = [as_numpy(row) for row in given], _axes(given[0])
    for row, array in zip(given, arrays, strict=True):
        if (array.dtype, _axes(row)) != (arrays[0].dtype, axes):
            kinds = (
                f"{each.dtype} of shape {each.shape} with {its}"
                if any(name for name, _ in its)
                else f"{each.dtype} of shape {each.shape}"
                for each, its in ((arrays[0], axes), (array, _axes(row)))
            )
            raise Error(
                "its rows must agree in dtype, rank, names and labels, but are {} and {}".format(*kinds)
            )
    valid = np.array([row is not None for row in rows])
    shapes = np.zeros((len(rows), len(axes)), np.int64)
    shapes[valid] = [array.shape for array in arrays]
    uniform = [int(sizes[0]) if (sizes == sizes[0]).all() else None for sizes in shapes[valid].T]
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, arrays)) else np.concatenate
    elements = _elements(join([array.ravel() for array in arrays]), is_tensor=True)
    return _variable(
        name, elements, shapes, valid, uniform if None in uniform else [None, *uniform[1:]], axes
    )


Axis = tuple[str, list[str] | None]


def _axes(array: Any) -> list[Axis]:
    """Each dimension's name, or "", and its labels."""
    if not is_instance(array, "xarray", "DataArray", "Variable"):
        return [("", None)] * int(array.ndim)

    def labels(dim: Any) -> list[str] | None:
        coordinate = getattr(array, "coords", {}).get(dim) if dim in getattr(array, "indexes", {}) else None
        values = (
            [] if coordinate is None or coordinate.dtype.kind not in "OUT" else coordinate.values.tolist()
        )
        return values if values and all(isinstance(value, str) for value in values) else None

    return [(str(dim), labels(dim)) for dim in array.dims]


def check_coordinates(arrays: Mapping[str, Any], has_rows: bool) -> None:
    """Coordinates that are not labels pair by position, so they must agree where xarray would align."""
    seen: dict[Any, tuple[str, Any]] = {}
    for name, array in arrays.items():
        for position, (dim, (_, labels)) in enumerate(zip(array.dims, _axes(array), strict=True)):
            if dim in array.indexes and (labels is None or (has_rows and position == 0)):
                first, index = seen.setdefault(dim, (name, array.indexes[dim]))
                if len(index) == len(array.indexes[dim]) and not index.equals(array.indexes[dim]):
                    raise Error(
                        f"{first} and {name} have other coordinates along '{dim}'; use xarray.align first"
                    )


def _elements(values: Any, is_tensor: bool) -> pa.Array:
    import numpy as np
    import pyarrow as pa

    is_number = values.dtype.kind in "biuf" and values.dtype.itemsize <= 8
    if not is_number and (is_tensor or values.dtype.kind in "cf"):
        raise Error(f"a tensor holds booleans, integers or floats of up to 64 bits, not {values.dtype}")
    return pa.array(values.ravel() if np.ma.isMaskedArray(values) else np.ravel(values))


def _of_one_shape(name: str, values: Any, rows: int, shape: tuple[int, ...], axes: list[Axis]) -> Column:
    import numpy as np
    import pyarrow as pa

    if math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS:
        raise Error(f"a row of shape {shape} passes the limit of {_MOST_ELEMENTS} elements")
    elements = _elements(values, is_tensor=bool(shape))
    if not shape:
        return pa.field(name, elements.type), elements
    # A fixed-size list of no elements loses its number of rows.
    if 0 in shape:
        return _variable(name, elements, np.tile(shape, (rows, 1)), np.ones(rows, bool), shape, axes)
    storage = pa.FixedSizeListArray.from_arrays(elements, math.prod(shape))
    return _tensors(name, storage, shape, axes)


def _variable(
    name: str, elements: pa.Array, shapes: Any, valid: Any, uniform: Sequence[int | None], axes: list[Axis]
) -> Column:
    import numpy as np
    import pyarrow as pa

    data = pa.LargeListArray.from_arrays(np.append(0, shapes.prod(1).cumsum()), elements)
    sizes = pa.FixedSizeListArray.from_arrays(pa.array(shapes.ravel(), pa.int32()), len(axes))
    storage = pa.StructArray.from_arrays([data, sizes], ["data", "shape"], mask=pa.array(~valid))
    return _tensors(name, storage, uniform, axes)


def _tensors(name: str, storage: pa.Array, sizes: Sequence[int | None], axes: list[Axis]) -> Column:
    """The type is in the field's metadata alone, where pyarrow passes it on unread."""
    import pyarrow as pa

    return pa.field(name, storage.type, metadata=tensor_metadata(sizes, axes)), storage


def record_batch(columns: Sequence[Column]) -> pa.RecordBatch:
    import pyarrow as pa

    return pa.RecordBatch.from_arrays(
        [array for _, array in columns], schema=pa.schema(field for field, _ in columns)
    )
