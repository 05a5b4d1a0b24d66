"""The rows of a query, read on demand."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from tensql import _native, _results
from tensql._arguments import whole_number
from tensql._formats import ArrayMaker, Format, array_maker, plain_values
from tensql._index import row_numbers

if TYPE_CHECKING:
    import pyarrow as pa

Hydrate = Callable[[dict[str, Any]], Any]

# The rows that iteration reads at once.
_CHUNK_ROWS = 32


class Frame:
    """A query that has been planned and checked.

    `to_arrow`, `batches` and `show` run it each time. Indexing, iteration and `map` read just the rows that
    they need if the frame is a table, or expressions over one; any other query runs once and is kept.
    """

    def __init__(self, frame: _native.Frame) -> None:
        self._frame = frame
        self._format: Format = "numpy"
        self._hydrate_row: Hydrate | None = None
        self._hydrate_batch: Hydrate | None = None

    def __repr__(self) -> str:
        columns = ", ".join(f"{name}: {type_}" for name, type_ in self._frame.columns())
        return f"<tensql.Frame {columns}>"

    def __len__(self) -> int:
        return self._frame.count()

    def __getitem__(self, index: Any) -> Any:
        """A row for an integer, a column for its name, and a batch for a slice, mask or list of integers.

        A row and a batch are dicts by column. In a batch or a column, tensors are one array where their
        shapes agree and none is null, and otherwise a list. Every array has its own memory.
        """
        maker = array_maker(self._format)
        if isinstance(index, str):
            column = self._frame.column(index).rows()
            return column.take(range(len(column)), True, maker)[index]
        rows = self._frame.rows()
        wanted = row_numbers(index, len(rows))
        if isinstance(wanted, int):
            row = {name: values[0] for name, values in rows.take([wanted], False, maker).items()}
            return _hydrated(row, self._hydrate_row)
        return _hydrated(rows.take(wanted, True, maker), self._hydrate_batch)

    def __iter__(self) -> Iterator[Any]:
        return (_hydrated(row, self._hydrate_row) for row in self._each_row(array_maker(self._format)))

    def _each_row(self, maker: ArrayMaker) -> Iterator[dict[str, Any]]:
        rows = self._frame.rows()
        for chunk in _chunks(len(rows), _CHUNK_ROWS):
            columns = rows.take(chunk, False, maker)
            yield from _results.split(columns, len(chunk))

    def with_format(self, format: Format) -> Frame:
        """The same rows, indexed and mapped as `"numpy"` arrays or `"torch"` tensors."""
        array_maker(format)
        frame = copy.copy(self)
        frame._format = format
        return frame

    def with_hydrate(self, row: Hydrate | None = None, batch: Hydrate | None = None) -> Frame:
        """The same rows, with a function that each formatted row, or batch, goes through when it is read.

        The function returns what to give in its place, or `None` after changing it.
        """
        if not all(hydrate is None or callable(hydrate) for hydrate in (row, batch)):
            raise _native.Error("with_hydrate takes functions, or None")
        frame = copy.copy(self)
        frame._hydrate_row, frame._hydrate_batch = row, batch
        return frame

    def map(
        self,
        fn: Callable[..., Any],
        with_indices: bool = False,
        batched: bool = False,
        materialize: bool = True,
        *,
        batch_size: int = 1000,
    ) -> list[Any] | dict[Any, list[Any]]:
        """Calls `fn` on each row, and gives a list of the results or, if they are dicts, a dict of lists.

        With `with_indices`, `fn` also gets the row's number. With `batched`, it gets a batch and the list of
        its rows' numbers, and returns a result for each row: as a sequence, or as a dict of sequences.
        Without `materialize`, rows are unformatted: Python's own numbers and lists, and not hydrated.
        """

        def call(value: Any, index: int | list[int]) -> Any:
            return fn(value, index) if with_indices else fn(value)

        if not batched:
            source = iter(self) if materialize else self._each_row(plain_values)
            return _results.gather(call(row, index) for index, row in enumerate(source))
        rows, results = self._frame.rows(), list[Any]()
        for chunk in _chunks(len(rows), whole_number("batch_size", batch_size, 1)):
            batch = self[chunk.start : chunk.stop] if materialize else rows.take(chunk, False, plain_values)
            results.extend(_results.split(call(batch, list(chunk)), len(chunk)))
        return _results.gather(results)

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
        format: Format = "numpy",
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
            array_maker(format),
            fill=None if pad_value is None or pad_value is by_column else _number_text(pad_value),
            fills={name: _number_text(value) for name, value in by_column.items()},
            side=str(side),
            drop_last=bool(drop_last),
        )


def _hydrated(value: dict[str, Any], hydrate: Hydrate | None) -> Any:
    result = None if hydrate is None else hydrate(value)
    return value if result is None else result


def _chunks(count: int, size: int) -> Iterator[range]:
    return (range(start, min(count, start + size)) for start in range(0, count, size))


def _number_text(value: Any) -> str:
    """A number as text, which keeps every 64-bit integer and float exact."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, int | float):
        raise _native.Error(f"pad_value must be a number, not {value!r}")
    return repr(number).lower()
