"""Other libraries' tables, dicts of columns and lists of rows, as Arrow batches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from tensql import _columns, _from_xarray, _native, _nested, _sparse
from tensql._axes import as_text, check_rows, is_xarray
from tensql._extras import is_instance
from tensql._native import Error
from tensql._polars_frames import checked

if TYPE_CHECKING:
    import pyarrow as pa

# Rows smaller than this are copied together, when a selection has left each in a batch of its own.
_SMALL_ROW_BYTES = 16 << 10


@dataclass(frozen=True)
class Reading:
    """What a caller has asked that bears on xarray's objects."""

    col_cfg: str | None = None
    along: str | None = None
    decode: bool = True


def arrow_table(source: Any, purpose: str, reading: Reading | None = None) -> _native.Table:
    """All the rows of `source`. Errors start with `purpose`."""
    try:
        # Arrow's own stream would widen its bfloat16.
        if is_instance(source, "tensql", "Frame"):
            compact: _native.Table = source._frame.collect_compact()
            return compact
        return _native.Table(_stream(source, reading or Reading()))
    except Error as error:
        raise Error(f"cannot {purpose}: {error}") from None


def _stream(source: Any, reading: Reading) -> Any:
    if is_instance(source, "xarray", "Dataset"):
        dim = _from_xarray.rows_dim(source, reading.along)
        return _of_columns(_from_xarray.columns(source, dim), reading, source, dim)
    if reading.along is not None:
        raise Error("the option 'along' is for a grid's file or an xarray Dataset")
    if is_instance(source, "polars", "LazyFrame"):
        source = source.collect()
    if is_instance(source, "polars", "DataFrame"):
        return checked(source)
    if is_instance(source, "polars", "Series"):
        checked(source.to_frame())
    if is_instance(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise Error(f"it has the splits {', '.join(map(str, source))}; give one of them")
    if is_instance(source, "datasets", "IterableDataset"):
        raise Error("an IterableDataset can be read only in order; give a Dataset, or the path of its files")
    if is_instance(source, "datasets", "Dataset"):
        return _of_dataset(source)
    if _columns.is_array(source):
        raise Error(f"one {type(source).__name__} is no table; name it, as in {{'x': array}}")
    if hasattr(source, "__arrow_c_stream__"):
        return source
    if isinstance(source, Mapping):
        return _of_columns(source, reading)
    if isinstance(source, list | tuple):
        return _columns.record_batch(_nested.of_rows(source, partial(_of_list, reading=reading)))
    raise Error(
        f"it is of type {type(source).__name__}; give a path, a dict of arrays, a list of rows, or a table "
        "with __arrow_c_stream__, such as pyarrow's or Polars'"
    )


def _of_dataset(dataset: Any) -> pa.Table:
    if dataset.format["type"] == "custom":
        raise Error("its transform would be left out; apply it with map(), or drop it with with_format(None)")
    # Slicing honours a select or shuffle, and gives views of the files.
    table = dataset.with_format("arrow")[:]
    is_scattered = len(table) > 1 and table.num_columns > 0 and table.column(0).num_chunks == len(table)
    sample = table.slice(0, 100)
    return (
        table.combine_chunks() if is_scattered and sample.nbytes < len(sample) * _SMALL_ROW_BYTES else table
    )


def _of_columns(
    source: Mapping[Any, Any], reading: Reading, dataset: Any = None, dim: Any = None
) -> pa.Table:
    import pyarrow as pa

    _nested.check_names(source)
    arrays: dict[str, Any] = {}

    def read(name: str, values: Any, depth: int) -> _columns.Column:
        # One of SciPy's sparse formats is a dict.
        if isinstance(values, Mapping) and not _columns.is_sparse(values):
            return read_dict(name, values, depth + 1)
        with _nested.naming(name):
            if is_instance(values, "xarray", "DataArray"):
                values = arrays[name] = _from_xarray.decoded(values) if reading.decode else values
            is_lists = dataset is not None and values.ndim > 1 and values.dtype.kind in "mMOSUT"
            return _columns.of_lists(name, values) if is_lists else _column(name, values, reading, depth)

    def read_dict(name: str, values: Mapping[Any, Any], depth: int) -> _columns.Column:
        with _nested.naming(name):
            _nested.check_depth(depth)
            if not values:
                raise Error("an empty dict has no rows")
        parts = {key: read(f"{name}.{key}", part, depth) for key, part in values.items()}
        _check_lengths(parts.values())
        with _nested.naming(name):
            return _nested.of_columns(name, parts)

    columns = [read(name, values, 0) for name, values in source.items()]
    _check_alike({name: array.dims[0] for name, array in arrays.items()}, "has its rows along '{}'")
    _check_lengths(columns)
    check_rows(arrays)
    outer = {name: array for name, array in arrays.items() if name in source}
    schema = pa.schema((field for field, _ in columns), _from_xarray.attributes(outer, dataset, dim) or None)
    return pa.table([array for _, array in columns], schema)


def _check_lengths(columns: Iterable[_columns.Column]) -> None:
    _check_alike({field.name: len(array) for field, array in columns}, "has {} rows")


def _check_alike(by_column: dict[str, Any], phrase: str) -> None:
    examples = {value: name for name, value in reversed(by_column.items())}
    if len(examples) > 1:
        raise Error(
            ", but ".join(
                f"column '{name}' {phrase.format(value)}" for value, name in list(examples.items())[:2]
            )
        )


def _as_asked(name: str, arrays: list[Any], reading: Reading) -> tuple[list[Any], list[str]]:
    """A column's arrays, decoded and without the coordinates that `col_cfg` drops, and those that it sets."""
    if not any(map(is_xarray, arrays)):
        return arrays, []
    stated, dropped = _native.coords_in_col_cfg(reading.col_cfg, name) if reading.col_cfg else ([], [])
    arrays = [_from_xarray.decoded(array) for array in arrays] if reading.decode else arrays
    return [_from_xarray.without_coords(array, dropped) for array in arrays], stated


def _column(name: str, values: Any, reading: Reading, depth: int) -> _columns.Column:
    import pyarrow as pa

    if _columns.is_sparse(values) and values.ndim > 1:
        return _sparse.of_rows(name, values)
    if _columns.is_array(values) and not (values.ndim == 1 and _columns.as_numpy(values).dtype == object):
        (array,), _ = _as_asked(name, [values], reading)
        return _columns.of_rows(name, array)
    if isinstance(values, str | bytes):
        raise Error(f"a value of type {type(values).__name__} has no rows; give a list or an array")
    if hasattr(values, "__arrow_c_stream__") and not is_xarray(values):
        # As a table, so that a tensor's type is not read, and its labels lost, by pyarrow.
        is_series = is_instance(values, "polars", "Series")
        array = (
            _native.Table(checked(values.to_frame(name))).canonical().to_arrow()
            if is_series
            else pa.table({name: pa.chunked_array(values)})
        )
        return array.field(0), array.column(0)
    if isinstance(values, pa.Array):
        return pa.field(name, values.type), values
    # xarray marks missing text with NaN.
    flat = partial(_of_list, reading=reading, has_nan_for_null=is_xarray(values))
    values = list(map(as_text, _columns.as_numpy(values)) if _columns.is_array(values) else values)
    return _nested.of_list(name, values, flat, depth)


def _of_list(
    name: str, values: list[Any], reading: Reading, has_nan_for_null: bool = False
) -> _columns.Column:
    import pyarrow as pa

    given = [row for row in values if row is not None]
    if given and all(_columns.is_sparse(row) and row.ndim > 0 for row in given):
        return _sparse.of_list(name, values)
    if given and all(_columns.is_array(row) or _columns.is_small_float(row) for row in given):
        values, stated = _as_asked(name, values, reading)
        if given[0].ndim > 0:
            return _columns.of_list(name, values, stated)
        values = [None if row is None else _columns.as_numpy(row)[()] for row in values]
    array = pa.array(values, from_pandas=has_nan_for_null)
    return pa.field(name, array.type), array
