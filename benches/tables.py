"""Random NumPy data as tables in memory, and queries over them as workloads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import tensql
from contest import POLARS_ENGINES, InPolars, Workload
from timing import Job

# JAX shares a NumPy buffer that is aligned to this many bytes, and copies any other.
ALIGNMENT = 64

# The error allowed in a float, as a share of the largest value expected.
TOLERANCES = {np.dtype(np.float16): 2e-3, np.dtype(np.float32): 2e-5}


def aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    return buffer[-buffer.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def floats(shape: tuple[int, ...], low: float = -1, high: float = 1, seed: int = 0) -> np.ndarray:
    """Uniform `float32`, which is several times quicker to draw than normal."""
    values = np.random.default_rng(seed).random(dtype=np.float32, out=aligned(shape, np.float32))
    values *= high - low
    values += low
    return values


def integers(
    shape: tuple[int, ...], low: int, high: int, dtype: type = np.int64, seed: int = 1
) -> np.ndarray:
    """From `low` to `high`, both included."""
    values = aligned(shape, dtype)
    values[...] = np.random.default_rng(seed).integers(low, high, shape, dtype, endpoint=True)
    return values


def groups(rows: int, count: int) -> np.ndarray:
    """A group for each row, at random, with at least two rows in every group."""
    return np.random.default_rng(1).permutation(rows) % min(count, rows // 2)


def constant(values: np.ndarray, dim: str) -> str:
    """A vector as SQL. A list literal alone is `float64`, and would widen the result."""
    return f"tensor_cast(tensor([{', '.join(map(str, values))}], ['{dim}']), 'float32')"


@dataclass
class Column:
    """The first axis of `values` is the rows; or, with `lengths`, their first dimensions end to end."""

    values: np.ndarray
    dims: str = ""
    lengths: np.ndarray | None = None

    def to_arrow(self) -> pa.Array:
        """Shares the values, but for booleans, which Arrow packs."""
        array, shape = pa.array(self.values.reshape(-1, copy=False)), self.values.shape[1:]
        if shape:
            array = pa.FixedSizeListArray.from_arrays(array, math.prod(shape))
        if self.lengths is not None:
            return pa.ListArray.from_arrays(np.append(0, self.lengths.cumsum()).astype(np.int32), array)
        if not shape:
            return array
        tensor = pa.fixed_shape_tensor(array.type.value_type, shape, dim_names=self.dims.split())
        return pa.ExtensionArray.from_storage(tensor, array)


Table = dict[str, Column]


def as_batch(table: Table) -> pa.RecordBatch:
    return pa.record_batch({key: column.to_arrow() for key, column in table.items()})


def query(sql: str, tables: dict[str, Table]) -> Job:
    """Registers each table now, as one batch. The job plans the query and collects its result."""
    session = tensql.Session()
    for name, table in tables.items():
        lists = {
            key: {"dims": column.dims.split()} for key, column in table.items() if column.lengths is not None
        }
        session.register(name, as_batch(table), lists or None)
    return lambda: session.sql(sql).to_arrow()


def in_each_engine(plan: Callable[[], pl.LazyFrame]) -> list[Job]:
    """Jobs that build the plan and collect it."""
    return [lambda engine=engine: plan().collect(engine=engine) for engine in POLARS_ENGINES]


def collected(table: Table, plan: Callable[[pl.LazyFrame], pl.LazyFrame]) -> list[Job]:
    """Shares the table with Polars now."""
    frame = tensql.to_polars(as_batch(table)).lazy()
    return in_each_engine(lambda: plan(frame))


def as_numpy(result: Any) -> Any:
    """A contender's result as an array, or a tuple of them. Rows of per-row length are laid end to end."""
    if isinstance(result, tuple):
        return tuple(map(as_numpy, result))
    if isinstance(result, pl.DataFrame):
        return result.to_series().to_numpy() if result.dtypes == [pl.Array] else as_numpy(result.to_arrow())
    if isinstance(result, pa.Table):
        (column,) = result.columns
        return as_numpy(column.combine_chunks())
    if isinstance(result, pa.FixedShapeTensorArray):
        return result.to_numpy_ndarray()
    if isinstance(result, pa.ExtensionArray):
        return result.storage.field("data").flatten().to_numpy()
    if isinstance(result, pa.StructArray):
        return as_numpy(tuple(result.flatten()))
    return np.asarray(result.to_numpy() if hasattr(result, "to_numpy") else result)


def matches(got: np.ndarray, expected: np.ndarray) -> bool:
    """Whether `got` is row-major, and has the shape, dtype and values expected."""
    if not (got.flags.c_contiguous and got.shape == expected.shape and got.dtype == expected.dtype):
        return False
    if got.dtype not in TOLERANCES:
        return np.array_equal(got, expected)
    errors = got - expected
    return np.abs(errors, out=errors).max() <= TOLERANCES[got.dtype] * max(expected.max(), -expected.min())


def in_memory(
    sql: str,
    tables: dict[str, Table],
    expected: np.ndarray | tuple[np.ndarray, ...],
    peers: dict[str, list[Job]],
    target: float | None = None,
    agrees: Callable[[Any, Any], bool] = matches,
    tuned: dict[str, list[Job]] | None = None,
    in_polars: InPolars | None = None,
) -> Workload:
    read = sum(column.values.nbytes for table in tables.values() for column in table.values())
    written = sum(array.nbytes for array in (expected if isinstance(expected, tuple) else [expected]))
    return Workload(
        ours=query(sql, tables),
        peers=peers,
        agrees=lambda result: agrees(as_numpy(result), expected),
        bytes_moved=read + written,
        target=target,
        in_polars=in_polars,
        tuned=tuned or {},
    )
