"""The rows of a query, read on demand."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from tensql import _native
from tensql._arguments import whole_number

if TYPE_CHECKING:
    import pyarrow as pa


class Frame:
    """A query that has been planned and checked. Each method that reads it runs it again."""

    def __init__(self, frame: _native.Frame) -> None:
        self._frame = frame

    def __repr__(self) -> str:
        columns = ", ".join(f"{name}: {type_}" for name, type_ in self._frame.columns())
        return f"<tensql.Frame {columns}>"

    def __len__(self) -> int:
        return self._frame.count()

    @property
    def schema(self) -> pa.Schema:
        """The columns, with tensors as Arrow's canonical extension types."""
        return self._frame.schema()

    def show(self, rows: int = 20) -> None:
        """Prints the first rows, with each tensor as its type and a short preview."""
        print(self._frame.preview(whole_number("rows", rows, 0)), end="")

    def to_arrow(self) -> pa.Table:
        """All the rows. Tensors that the query left as they were stored are not copied."""
        return self._frame.to_arrow()

    def batches(
        self,
        size: int,
        format: Literal["numpy", "torch"] = "numpy",
        *,
        pad_value: float | Mapping[str, float] | None = None,
        side: Literal["right", "left"] = "right",
        drop_last: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Streams dicts of `size` rows, by column.

        Tensors are padded to the batch's largest sizes and stacked, and so are numbers. Each array is
        contiguous and writable, and is the one copy that is made of its elements. A struct is a dict.
        Any other column is a list, in which a map is a dict and a tensor is an array of its own.

        `pad_value` is one value or a dict by column; by default it is `col_cfg`'s, else 0. `side` is the
        end that is padded. `drop_last` leaves out a last batch of fewer rows.
        """
        by_column = pad_value if isinstance(pad_value, Mapping) else {}
        return self._frame.batches(
            whole_number("size", size, 1),
            _array_maker(format),
            fill=None if pad_value is None or pad_value is by_column else _number_text(pad_value),
            fills={name: _number_text(value) for name, value in by_column.items()},
            side=side,
            drop_last=drop_last,
        )


def _number_text(value: Any) -> str:
    """A number as text, which keeps every 64-bit integer and float exact."""
    number = value.item() if hasattr(value, "item") else value
    if not isinstance(number, int | float):
        raise _native.Error(f"pad_value must be a number, not {value!r}")
    return repr(number).lower()


def _array_maker(format: str) -> Callable[[Any, str, tuple[int, ...]], Any]:
    import numpy as np

    if format == "numpy":
        return lambda block, dtype, shape: np.ndarray(shape, dtype, block)
    if format == "torch":
        import torch

        return lambda block, dtype, shape: torch.from_numpy(np.ndarray(shape, dtype, block))
    raise _native.Error(f"format is 'numpy' or 'torch', not {format!r}")
