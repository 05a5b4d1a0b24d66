"""NumPy, torch and xarray arrays as Arrow columns."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from tensql._axes import as_text, axes_of, in_order_of, is_xarray, keyed_dims
from tensql._extras import extra, is_instance
from tensql._native import Error, tensor_metadata

if TYPE_CHECKING:
    import pyarrow as pa

    from tensql._native import Axis

    Column = tuple[pa.Field, pa.Array]

# Arrow counts the elements of a row, and its sizes, in 32 bits.
_MOST_ELEMENTS = 2**31 - 1

# NumPy has no such dtype. This stands for it, and no user's array has it.
_BFLOAT16 = [("bfloat16", "V2")]

# The metadata in which plain lists have the names of their levels.
LIST_DIMS = b"tensql:dims"


def is_array(value: object) -> bool:
    return (
        is_instance(value, "numpy", "ndarray")
        or is_instance(value, "torch", "Tensor")
        or is_instance(value, "xarray", "DataArray", "Variable")
        or is_sparse(value)
    )


def is_small_float(value: object) -> bool:
    """Whether it is an array or a scalar of ml_dtypes' `bfloat16`, or of one of its smaller floats."""
    kind = getattr(getattr(value, "dtype", None), "type", object)
    return kind.__module__ == "ml_dtypes" and "float" in kind.__name__


def as_numpy(array: Any) -> Any:
    """An array's elements in this machine's byte order. Floats that NumPy lacks become float32."""
    if is_instance(array, "torch", "Tensor"):
        array = array.to_dense() if is_sparse(array) else array
        widened = array.is_floating_point() and str(array.dtype) not in ("torch.float16", "torch.float64")
        try:
            return (array.float() if widened else array).numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise Error(f"torch cannot give its elements: {error}") from None
    array = array.values if is_xarray(array) else array.toarray() if is_sparse(array) else array
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return array.astype("float32") if is_small_float(array) else array


def is_sparse(value: Any) -> bool:
    if is_instance(value, "torch", "Tensor"):
        return "sparse" in str(value.layout)
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def stored(array: Any) -> Any:
    """As `as_numpy`, but the elements of bfloat16 stay two bytes each, of the dtype `_BFLOAT16`."""
    if str(array.dtype) == "torch.bfloat16" and not is_sparse(array):
        return as_numpy(array.detach().resolve_neg().view(extra("torch").int16)).view(_BFLOAT16)
    if is_small_float(array) and array.dtype.name == "bfloat16" and array.dtype.isnative:
        return (array.values if is_xarray(array) else array).view(_BFLOAT16)
    return as_numpy(array)


def of_rows(name: str, array: Any) -> Column:
    """A column whose rows lie along an array's first axis."""
    if array.ndim == 0:
        raise Error("an array of rank 0 has no rows")
    values = stored(array) if array.ndim > 1 else as_numpy(array)
    return _of_one_shape(name, values, values.shape[0], values.shape[1:], axes_of(array, 1))


def of_lists(name: str, array: Any) -> Column:
    """A `DataArray` of what no tensor holds, such as the bounds of times, as lists with named levels."""
    import numpy as np
    import pyarrow as pa

    values = as_numpy(array).ravel()
    lists = pa.array(list(map(as_text, values)) if values.dtype == object else values, from_pandas=True)
    for axis in reversed(range(1, array.ndim)):
        lists = pa.ListArray.from_arrays(
            np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis], lists
        )
    return pa.field(name, lists.type, metadata={LIST_DIMS: json.dumps(list(map(str, array.dims[1:])))}), lists


def of_one_row(name: str, array: Any) -> Column:
    values = as_numpy(array)
    return _of_one_shape(name, values, 1, values.shape, axes_of(array))


def of_list(name: str, rows: Sequence[Any], unchecked: Collection[str] = ()) -> Column:
    """A column with an array, or `None`, for each row. If all agree, the first dimension is `?`.

    Along the `unchecked` dimensions, rows with other coordinates pair by position.
    """
    import numpy as np

    given = [(number, row) for number, row in enumerate(rows) if row is not None]
    (first, model), arrays = given[0], []
    axes = axes_of(model)
    for number, row in given:
        row = in_order_of(row, model, f"rows {first} and {number}", unchecked)
        arrays.append(stored(row))
        if _kind(row, arrays[-1]) != _kind(model, arrays[0]):
            raise Error(
                "its rows must agree in dtype, rank, names and which dimensions have labels or coordinates, "
                f"but are {_describe(model, arrays[0])} and {_describe(row, arrays[-1])}"
            )
    valid = np.array([row is not None for row in rows])
    shapes = np.zeros((len(rows), len(axes)), np.int64)
    shapes[valid] = [array.shape for array in arrays]
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, arrays)) else np.concatenate
    elements = elements_of(join([array.ravel() for array in arrays]), is_tensor=True)
    return _variable(name, elements, shapes, valid, shared_sizes(shapes[valid]), axes)


def shared_sizes(shapes: Any) -> list[int | None]:
    """The sizes that all of a list's rows have. If they agree in every one, the first is left open."""
    uniform = [int(sizes[0]) if (sizes == sizes[0]).all() else None for sizes in shapes.T]
    return uniform if None in uniform else [None, *uniform[1:]]


def _kind(row: Any, values: Any) -> tuple[Any, ...]:
    dims = getattr(row, "dims", None) or [None] * values.ndim
    keyed = keyed_dims(row)
    return values.dtype, [(dim, dim in keyed) for dim in dims]


def _describe(row: Any, values: Any) -> str:
    dims = [f"{dim}{' (indexed)' * has_index}" for dim, has_index in _kind(row, values)[1] if dim is not None]
    dtype = "bfloat16" if values.dtype == _BFLOAT16 else values.dtype
    return f"{dtype} of shape {values.shape}" + (f" along {', '.join(dims)}" if dims else "")


def elements_of(values: Any, is_tensor: bool) -> pa.Array:
    import numpy as np
    import pyarrow as pa

    if values.dtype == _BFLOAT16:
        if np.ma.is_masked(values["bfloat16"]):
            raise Error("a tensor has no masked elements")
        bits = np.ravel(np.asarray(values).view(np.uint16))
        return pa.Array.from_buffers(pa.binary(2), bits.size, [None, pa.py_buffer(bits)])
    is_number = values.dtype.kind in "biuf" and values.dtype.itemsize <= 8
    if not is_number and (is_tensor or values.dtype.kind in "cf"):
        raise Error(f"a tensor holds booleans, integers or floats of up to 64 bits, not {values.dtype}")
    return pa.array(values.ravel() if np.ma.isMaskedArray(values) else np.ravel(values))


def _of_one_shape(name: str, values: Any, rows: int, shape: tuple[int, ...], axes: list[Axis]) -> Column:
    import numpy as np
    import pyarrow as pa

    if math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS:
        raise Error(f"a row of shape {shape} passes the limit of {_MOST_ELEMENTS} elements")
    elements = elements_of(values, is_tensor=bool(shape))
    if not shape:
        return pa.field(name, elements.type), elements
    # A fixed-size list of no elements loses its number of rows.
    if 0 in shape:
        return _variable(name, elements, np.tile(shape, (rows, 1)), np.ones(rows, bool), shape, axes)
    storage = pa.FixedSizeListArray.from_arrays(elements, math.prod(shape))
    return tensors(name, storage, elements, shape, axes)


def _variable(
    name: str, elements: pa.Array, shapes: Any, valid: Any, uniform: Sequence[int | None], axes: list[Axis]
) -> Column:
    import numpy as np
    import pyarrow as pa

    data = pa.LargeListArray.from_arrays(np.append(0, shapes.prod(1).cumsum()), elements)
    sizes = pa.FixedSizeListArray.from_arrays(pa.array(shapes.ravel(), pa.int32()), len(axes))
    storage = pa.StructArray.from_arrays([data, sizes], ["data", "shape"], mask=pa.array(~valid))
    return tensors(name, storage, elements, uniform, axes)


def tensors(
    name: str,
    storage: pa.Array,
    elements: pa.Array,
    sizes: Sequence[int | None],
    axes: list[Axis],
    sparse: bool = False,
) -> Column:
    """The type is in the field's metadata alone, where pyarrow passes it on unread."""
    import pyarrow as pa

    metadata = tensor_metadata(sizes, axes, bfloat16=elements.type == pa.binary(2), sparse=sparse)
    return pa.field(name, storage.type, metadata=metadata), storage


def record_batch(columns: Sequence[Column]) -> pa.RecordBatch:
    import pyarrow as pa

    return pa.RecordBatch.from_arrays(
        [array for _, array in columns], schema=pa.schema(field for field, _ in columns)
    )
