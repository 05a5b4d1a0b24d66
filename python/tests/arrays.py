"""Tables straight from NumPy arrays, for tests of chosen values and lanes."""

import numpy as np
import pyarrow as pa
from support import fixed_column, to_rows


def evaluate(session, *calls, **arrays):
    """The value of each call, where each array is a column without names."""
    columns = {name: fixed_column([x], x.dtype, x.shape) for name, x in arrays.items()}
    session.register("t", pa.table(columns))
    select = ", ".join(f"{call} AS r{index}" for index, call in enumerate(calls))
    found = [to_rows(each)[0] for each in session.sql(f"SELECT {select} FROM t").to_arrow().columns]
    return found[0] if len(calls) == 1 else found


def rows_of(array):
    """A column with one row for each index of the first axis, which shares the array's memory."""
    values = pa.array(np.ravel(array))
    storage = pa.FixedSizeListArray.from_arrays(values, array[0].size)
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type, array.shape[1:]), storage)


def split(table, id):
    """The table in two partitions, whose partial aggregates must be merged."""
    return f"(SELECT * FROM {table} WHERE id < {id} UNION ALL SELECT * FROM {table} WHERE id >= {id})"
