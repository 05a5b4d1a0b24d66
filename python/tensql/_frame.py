"""The rows of a query, read on demand."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from tensql import _native, _notebook, _results, _text, _to_xarray
from tensql._arguments import whole_number
from tensql._batch_options import Options
from tensql._batches import Batches
from tensql._extras import extra
from tensql._formats import ArrayMaker, Format, array_maker, plain_values
from tensql._index import row_numbers
from tensql._polars_frames import polars_frame

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa
    import torch
    import xarray as xr

    from tensql._recipes import Query

Hydrate = Callable[[dict[str, Any]], Any]

# The rows that iteration reads at once.
_CHUNK_ROWS = 32


class Frame:
    """A query that has been planned and checked.

    The `to_` methods, `batches` and `show` run it each time. Indexing, iteration and `map` read just the rows
    that they need if the frame is a table, or expressions over one; any other query runs once and is kept.
    A frame pickles as its query and the tables that it reads.
    """

    def __init__(self, frame: _native.Frame, query: Query) -> None:
        self._frame = frame
        self._query = query
        self._format: Format = "numpy"
        self._hydrate_row: Hydrate | None = None
        self._hydrate_batch: Hydrate | None = None

    @functools.cached_property
    def _frame(self) -> _native.Frame:
        """Only a frame that was unpickled lacks this. It is planned when it is first used."""
        return self._query.plan()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_frame"}

    def __copy__(self) -> Frame:
        frame = Frame(self._frame, self._query)
        vars(frame).update(vars(self))
        return frame

    def __repr__(self) -> str:
        return _text.table(lambda: self._frame)

    def _repr_html_(self) -> str:
        return _notebook.table(self._frame)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams the rows to any library that reads Arrow."""
        return self._frame.stream().capsule()

    def __len__(self) -> int:
        return self._frame.count()

    def __getitem__(self, index: Any) -> Any:
        """A row for an integer, a column for its name, and a batch for a slice, mask or list of integers.

        A row and a batch are dicts by column. In a batch or a column, tensors are one array where their
        shapes agree and none is null, and otherwise a list. Every array has its own memory.
        """
        maker = array_maker(self._format)
        if isinstance(index, str):
            column = self._frame.select([index]).rows()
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
        return self._frame.collect().to_arrow()

    def to_polars(self) -> pl.DataFrame:
        """All the rows, with tensors as extension types that keep their names and labels."""
        extra("polars")
        return polars_frame(self._frame.collect())

    def to_numpy(self, column: str | None = None) -> Any:
        """A dict by column, or the one column that is named.

        Tensors and numbers are one array where their shapes agree and none is null, and a struct without
        nulls is a dict. Anything else is a list. Every array has its own memory.
        """
        return self._arrays(column, "numpy")

    def to_torch(self, column: str | None = None) -> Any:
        """As `to_numpy`, with torch's tensors."""
        return self._arrays(column, "torch")

    def _arrays(self, column: str | None, format: Format) -> Any:
        if column is None:
            return self._frame.arrays(array_maker(format))
        return self._frame.select([column]).arrays(array_maker(format))[column]

    @overload
    def to_xarray(self, column: None = None, *, along: str | None = None) -> xr.Dataset: ...

    @overload
    def to_xarray(self, column: str, *, along: str | None = None) -> xr.DataArray: ...

    def to_xarray(self, column: str | None = None, *, along: str | None = None) -> xr.Dataset | xr.DataArray:
        """All columns as a `Dataset`, or one as a `DataArray` that has the plain columns as coordinates.

        The column `along` becomes the first dimension and its coordinate. By default that dimension is `row`,
        or in a `Dataset` the one that a grid's rows came along. Each column's rows must have one shape.
        """
        if column is None:
            return _to_xarray.dataset(self._frame, along)
        return _to_xarray.data_array(self._frame, column, along)

    def batches(
        self,
        size: int,
        format: Format = "numpy",
        *,
        pad_value: float | Mapping[str, float] | None = None,
        side: Literal["right", "left"] = "right",
        masks: bool = False,
        shuffle: bool | Literal["blocks"] = False,
        window: int | str | None = None,
        seed: int | None = None,
        bucket_by: str | None = None,
        max_tokens: int | None = None,
        sequence: int | None = None,
        sequence_by: str | None = None,
        pack: tuple[str, int] | None = None,
        drop_last: bool = False,
        shard: tuple[int, int] | None = None,
        even: bool = True,
        pin_memory: bool = False,
        device: str | int | torch.device | None = None,
    ) -> Batches:
        """Streams dicts of `size` rows, by column.

        Tensors are padded to the batch's largest sizes and stacked, and so are numbers. Each array is
        contiguous and writable, and is the one copy that is made of its elements. A struct is a dict.
        Any other column is a list, in which a map is a dict and a tensor is an array of its own.

        Args:
            pad_value: One value or a dict by column; by default `col_cfg`'s, else 0.
            side: The end that is padded.
            masks: Adds `<name>_mask` beside each tensor of per-row sizes, true where it has data.
            shuffle: `True` is a uniformly random order. `"blocks"` reads blocks in a random order and mixes
                them in a window, for stores that can be neither read at random nor copied.
            window: The bytes that `"blocks"` mixes at once, such as `"1GB"`; by default 128 MB.
            seed: With the epoch, fixes the order of a shuffle. Without one, each pass has a new order.
            bucket_by: Puts rows of like size together, by a column of tensors or of numbers.
            max_tokens: The most that a batch's rows times its longest size in `bucket_by` may be.
            sequence: Makes a sample of this many neighbouring rows, starting at every row.
            sequence_by: Keeps the sequences whose steps in this column are all its smallest step.
            pack: `(dimension, length)`. Joins rows along the dimension and cuts them into samples of this
                length. `<name>_segments` numbers the rows in each from 1, and is 0 for padding.
            drop_last: Leaves out a last batch of fewer rows.
            shard: `(rank, world_size)`. The ranks cover each row once.
            even: Gives every rank the same number of batches, by making the last ones smaller.
            pin_memory: Gives torch's tensors in page-locked memory.
            device: Moves torch's tensors there.
        """
        options = Options.checked(
            size=size,
            pad_value=pad_value,
            side=side,
            masks=masks,
            bucket_by=bucket_by,
            drop_last=drop_last,
            shard=shard,
            even=even,
            shuffle=shuffle,
            window=window,
            max_tokens=max_tokens,
            sequence=sequence,
            sequence_by=sequence_by,
            pack=pack,
        )
        return Batches(self, options, format, seed=seed, pin_memory=pin_memory, device=device)


def _hydrated(value: dict[str, Any], hydrate: Hydrate | None) -> Any:
    result = None if hydrate is None else hydrate(value)
    return value if result is None else result


def _chunks(count: int, size: int) -> Iterator[range]:
    return (range(start, min(count, start + size)) for start in range(0, count, size))
