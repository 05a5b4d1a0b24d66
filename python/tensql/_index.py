"""Turns what stands in `frame[…]` into row numbers."""

from typing import Any

from tensql._native import Error


class RowError(Error, IndexError):
    """An index that denotes no rows of the frame."""


def row_numbers(index: Any, count: int) -> int | list[int]:
    """One row for an integer; otherwise those of a slice, a mask or a list of integers."""
    if isinstance(index, tuple) and len(index) == 1:
        index = index[0]
    if type(index) is int:
        return _row_number(index, count)
    if isinstance(index, slice):
        try:
            return list(range(*index.indices(count)))
        except (TypeError, ValueError) as error:
            raise RowError(f"bad slice of rows: {error}") from None

    if isinstance(index, list | tuple):
        kinds = {type(item) for item in index}
        if kinds == {int}:
            return [_row_number(row, count) for row in index]
        if bool in kinds and len(kinds) > 1:
            raise RowError("cannot index by a mix of booleans and other values")
    return _from_array(index, count)


def _from_array(index: Any, count: int) -> int | list[int]:
    import numpy as np

    try:
        array = np.asarray(index)
    except ValueError:
        raise RowError("an index must have one axis, but this one is uneven") from None
    if array.ndim > 1:
        raise RowError(f"an index must have one axis, but this one has the shape {array.shape}")
    if array.dtype == bool and array.ndim == 1:
        if len(array) != count:
            raise RowError(f"a mask of {len(array)} entries for {count} rows")
        return [int(row) for row in np.flatnonzero(array)]
    if array.size and array.dtype.kind not in "iu":
        held = f" of {array.dtype}" if array.dtype.kind in "bfc" else ""
        raise RowError(
            f"cannot index by this {type(index).__name__}{held}; "
            "use an integer, a slice, a mask, a list of integers or a column's name"
        )
    if array.ndim == 0:
        return _row_number(int(array), count)
    return [_row_number(row, count) for row in array.tolist()]


def _row_number(row: int, count: int) -> int:
    if not -count <= row < count:
        raise RowError(f"row {row} is out of range for {count} rows")
    return row % count
