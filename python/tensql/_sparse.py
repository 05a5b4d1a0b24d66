"""The sparse arrays of torch and SciPy as columns of sparse tensors, without a dense copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensql import _columns
from tensql._extras import extra, is_instance
from tensql._native import Error

if TYPE_CHECKING:
    from tensql._columns import Column

_MOST_ELEMENTS = 2**56
_LARGEST_SIZE = 2**31 - 1


def of_rows(name: str, array: Any) -> Column:
    """A column whose rows lie along the first axis of an array that has more."""
    import numpy as np

    rows, *shape = array.shape
    coordinates, values = _entries(array)
    counts = np.bincount(coordinates[0], minlength=rows)
    indices = _flat(coordinates[1:], shape)
    return _column(name, np.tile(shape, (rows, 1)), counts, indices, values, np.ones(rows, bool), shape)


def of_list(name: str, rows: Sequence[Any]) -> Column:
    """A column with a sparse array, or `None`, for each row. If all agree, the first dimension is `?`."""
    import numpy as np

    given = [row for row in rows if row is not None]
    entries = [_entries(row) for row in given]
    kinds = {(str(row.dtype).removeprefix("torch."), row.ndim) for row in given}
    if len(kinds) > 1:
        found = " and ".join(f"{dtype} of rank {rank}" for dtype, rank in sorted(kinds)[:2])
        raise Error(f"its rows must agree in dtype and rank, but are {found}")
    valid = np.array([row is not None for row in rows])
    shapes, counts = np.zeros((len(rows), given[0].ndim), np.int64), np.zeros(len(rows), np.int64)
    shapes[valid], counts[valid] = [row.shape for row in given], [len(values) for _, values in entries]
    indices = np.concatenate([_flat(at, row.shape) for row, (at, _) in zip(given, entries, strict=True)])
    sizes = _columns.shared_sizes(shapes[valid])
    return _column(name, shapes, counts, indices, np.concatenate([own for _, own in entries]), valid, sizes)


def _entries(array: Any) -> tuple[Sequence[Any], Any]:
    """The coordinates along each axis and the values, in row-major order, with repeats added up."""
    import numpy as np

    if not is_instance(array, "torch", "Tensor"):
        if array.format == "csr" and array.ndim == 2 and array.has_canonical_format:
            rows = np.repeat(np.arange(array.shape[0]), np.diff(array.indptr))
            return (rows, array.indices[: array.nnz]), _columns.stored(array.data[: array.nnz])
        array = array.tocoo(copy=True)
        array.sum_duplicates()
        coordinates = getattr(array, "coords", None) or (array.row, array.col)
        order = np.lexsort(coordinates[::-1])
        return [along[order] for along in coordinates], _columns.stored(array.data[order])
    array = array.detach().cpu().to_sparse(layout=extra("torch").sparse_coo).coalesce()
    coordinates, values = array.indices().numpy(), _columns.stored(array.values())
    # Each entry of a hybrid tensor is a dense block.
    block = np.indices(values.shape[1:]).reshape(values.ndim - 1, math.prod(values.shape[1:]))
    return [*coordinates.repeat(block.shape[1], 1), *np.tile(block, len(values))], values.ravel()


def _flat(coordinates: Sequence[Any], shape: Sequence[int]) -> Any:
    import numpy as np

    if math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS or max(shape) > _LARGEST_SIZE:
        raise Error(
            f"a row of shape {tuple(shape)} passes the limit of 2^56 elements, or of 2^31 - 1 in a size"
        )
    try:
        return (
            np.ravel_multi_index(tuple(coordinates), shape) if len(coordinates[0]) else np.zeros(0, np.int64)
        )
    except ValueError:
        raise Error(f"it has an index that is out of range for the shape {tuple(shape)}") from None


def _column(
    name: str, shapes: Any, counts: Any, indices: Any, values: Any, valid: Any, sizes: Sequence[int | None]
) -> Column:
    import numpy as np
    import pyarrow as pa

    starts, elements = np.append(0, counts.cumsum()), _columns.elements_of(values, is_tensor=True)
    parts = {
        "shape": pa.FixedSizeListArray.from_arrays(pa.array(shapes.ravel(), pa.int32()), len(sizes)),
        "indices": pa.LargeListArray.from_arrays(starts, pa.array(indices, pa.int64())),
        "values": pa.LargeListArray.from_arrays(starts, elements),
    }
    storage = pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=pa.array(~valid))
    return _columns.tensors(name, storage, elements, sizes, [("", None, None)] * len(sizes), sparse=True)
