"""Sparse and bfloat16 columns, made and read with pyarrow and NumPy alone, as the format describes them."""

import json

import numpy as np
import pyarrow as pa
from support import null_mask, to_rows

SPARSE = "tensql.sparse_tensor"


def mostly_zeros(rng, dtype, shape, density=0.35, specials=False):
    """Values that bfloat16 holds exactly, and whose sums are exact in any order. There is no -0."""
    kind = np.dtype(dtype).kind
    values = rng.integers(1, 13, shape) * (1 if kind in "bu" else rng.choice([-1, 1], shape))
    values = values / 4 if kind == "f" else values
    if specials:
        values = np.where(rng.random(shape) < 0.12, rng.choice([np.nan, np.inf, -np.inf], shape), values)
    return np.where(rng.random(shape) < density, values, 0).astype(dtype)


def upper_halves(values):
    """float32 values as the elements of bfloat16."""
    bits = (np.ascontiguousarray(values, "<f4").view("<u4") >> 16).astype("<u2")
    return pa.Array.from_buffers(pa.binary(2), bits.size, [None, pa.py_buffer(bits.tobytes())])


def sparse_field(name, kind, sizes, names=None):
    ours = {"version": 3}
    if kind.field("values").type.value_type == pa.binary(2):
        ours["dtype"] = "bfloat16"
    settings = {"uniform_shape": list(sizes), "tensql": ours} | ({"dim_names": list(names)} if names else {})
    metadata = {"ARROW:extension:name": SPARSE, "ARROW:extension:metadata": json.dumps(settings)}
    return pa.field(name, kind, metadata=metadata)


def sparse_column(name, rows, dtype, sizes, names=None, bfloat16=False):
    """The field and the array. None is a null row."""
    filled = [np.zeros([size or 0 for size in sizes], dtype) if row is None else row for row in rows]
    indices = [np.flatnonzero(row) for row in filled]
    values = np.concatenate([row.ravel()[kept] for row, kept in zip(filled, indices, strict=True)])
    starts = np.cumsum([0, *map(len, indices)], dtype="int32")
    parts = {
        "shape": pa.array([row.shape for row in filled], pa.list_(pa.int32(), len(sizes))),
        "indices": pa.ListArray.from_arrays(starts, np.concatenate(indices)),
        "values": pa.ListArray.from_arrays(starts, upper_halves(values) if bfloat16 else pa.array(values)),
    }
    array = pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=null_mask(rows))
    return sparse_field(name, array.type, sizes, names), array


def table_of(*encoded, **plain):
    """A table of plain arrays, followed by pairs of a field and an array."""
    table = pa.table(plain or {"id": np.arange(len(encoded[0][1]))})
    for field, array in encoded:
        table = table.append_column(field, array)
    return table


def is_sparse(field):
    return (field.metadata or {}).get(b"ARROW:extension:name") == SPARSE.encode()


def elements(array):
    if array.type == pa.binary(2):
        return (np.frombuffer(b"".join(array.to_pylist()), "<u2").astype("<u4") << 16).view("<f4")
    return array.to_numpy(zero_copy_only=False)


def sparse_rows(array):
    """Each row as a dense array or None. The indices must ascend, and no zero may be kept."""

    def dense(row):
        indices, values = row["indices"].values.to_numpy(), elements(row["values"].values)
        assert (np.diff(indices, prepend=-1) > 0).all() and (values != 0).all()
        result = np.zeros(row["shape"].as_py(), values.dtype)
        result.flat[indices] = values
        return result

    return [dense(row) if row.is_valid else None for row in array]


def decoded(field, array):
    """Each row as Python's values, with a NumPy array for a tensor of either encoding at any depth."""
    if isinstance(array, pa.ChunkedArray):
        return [row for chunk in array.chunks for row in decoded(field, chunk)]
    kind = array.type
    if is_sparse(field):
        return sparse_rows(array)
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_floating(kind):
        return to_rows(array)
    if pa.types.is_struct(kind):
        columns = {child.name: decoded(child, own) for child, own in zip(kind, array.flatten(), strict=True)}
        return [
            {name: rows[number] for name, rows in columns.items()} if valid else None
            for number, valid in enumerate(array.is_valid().to_pylist())
        ]
    if pa.types.is_nested(kind):
        return [decoded(kind.field(0), row.values) if row.is_valid else None for row in array]
    return array.to_pylist()


def rows_of(table, name=0):
    return decoded(table.field(name), table.column(name))


def result(session, query):
    """The rows of a query's first column."""
    return rows_of(session.sql(query).to_arrow())


def type_of(session, column, source="t"):
    return session.sql(f"SELECT max(tensor_type({column})) FROM {source}").to_arrow()[0][0].as_py()


def assert_alike(found, expected, rtol=0, note=""):
    """Nested values agree, and their arrays in shape and dtype too."""
    if isinstance(expected, np.ndarray | np.generic):
        assert isinstance(found, np.ndarray | np.generic), f"{note}: {found} is not {expected}"
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), note
        if found.tobytes() != expected.tobytes():
            slack = rtol if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(found, expected, rtol=slack, atol=slack, err_msg=note)
    elif isinstance(expected, dict):
        assert isinstance(found, dict) and list(found) == list(expected), note
        for key in expected:
            assert_alike(found[key], expected[key], rtol, f"{note}[{key!r}]")
    elif isinstance(expected, list):
        assert isinstance(found, list) and len(found) == len(expected), f"{note}: {found} is not {expected}"
        for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            assert_alike(ours, theirs, rtol, f"{note}[{number}]")
    else:
        assert type(found) is type(expected) and found == expected, f"{note}: {found} is not {expected}"
