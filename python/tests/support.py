"""What the tests share: conversions between Arrow and NumPy, comparisons, and a runner for the command."""

import json
import math
import multiprocessing
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensql

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
COMMAND = ROOT / "target" / "debug" / "tensql"

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]

FIXED = "arrow.fixed_shape_tensor"
VARIABLE = "arrow.variable_shape_tensor"


def random_array(rng, dtype, shape):
    """Small values that every dtype holds exactly, and whose float sums are exact in any order."""
    kind = np.dtype(dtype).kind
    values = rng.integers(0 if kind in "bu" else -100, 2 if kind == "b" else 100, shape)
    return np.asarray(values / 4 if kind == "f" else values).astype(dtype)


def null_mask(rows):
    return pa.array([row is None for row in rows], pa.bool_()) if any(row is None for row in rows) else None


def fixed_column(rows, dtype, shape, names=None, permutation=None):
    """A fixed_shape_tensor array. The rows, shape and names are as stored, and None is a null row."""
    size = math.prod(shape)
    parts = [np.zeros(size, dtype) if row is None else np.ravel(row) for row in rows]
    values = pa.array(np.concatenate([np.zeros(0, dtype), *parts]).astype(dtype))
    kind = pa.fixed_shape_tensor(values.type, shape, dim_names=names, permutation=permutation)
    valid = pa.array([row is not None for row in rows], pa.bool_()).buffers()[1]
    storage = pa.Array.from_buffers(kind.storage_type, len(rows), [valid], children=[values])
    return pa.ExtensionArray.from_storage(kind, storage)


def variable_column(rows, dtype, sizes, names=None, permutation=None):
    """A variable_shape_tensor array. `sizes` has None for each dimension whose size may differ by row."""
    filled = [np.zeros([size or 0 for size in sizes], dtype) if row is None else row for row in rows]
    values = pa.array(np.concatenate([np.zeros(0, dtype), *map(np.ravel, filled)]).astype(dtype))
    data = pa.ListArray.from_arrays(np.cumsum([0, *(row.size for row in filled)], dtype="int32"), values)
    shapes = pa.array([row.shape for row in filled], pa.list_(pa.int32(), len(sizes)))
    storage = pa.StructArray.from_arrays([data, shapes], ["data", "shape"], mask=null_mask(rows))
    settings = {"dim_names": names, "permutation": permutation, "uniform_shape": list(sizes)}
    metadata = {
        "ARROW:extension:name": VARIABLE,
        "ARROW:extension:metadata": json.dumps({key: value for key, value in settings.items() if value}),
    }
    # pyarrow has no constructor for this type, but builds it when it reads a schema.
    schema = pa.schema([pa.field("x", storage.type, metadata=metadata)])
    return pa.ExtensionArray.from_storage(pa.ipc.read_schema(schema.serialize()).field(0).type, storage)


def stored(rng, rows, dtype, sizes, names):
    """The rows as a canonical column, perhaps permuted, in chunks that are slices of a longer array."""
    if not sizes:
        array = pa.array(
            np.array([row or 0 for row in rows], dtype), mask=np.array([row is None for row in rows])
        )
        array = pa.concat_arrays([array[:3], array])
    else:
        permutation = rng.permutation(len(sizes)).tolist() if rng.integers(2) else None
        inverse = np.argsort(permutation or range(len(sizes)))
        physical = [None if row is None else row.transpose(inverse) for row in rows[:3] + rows]
        build = variable_column if None in sizes else fixed_column
        array = build(physical, dtype, [sizes[i] for i in inverse], [names[i] for i in inverse], permutation)
    cut = rng.integers(3, len(array) + 1)
    return pa.chunked_array([array[3:cut], array[cut:]])


def list_column(rows, dtype, rank):
    """Plain nested lists."""
    kind = pa.from_numpy_dtype(np.dtype(dtype))
    for _ in range(rank):
        kind = pa.list_(kind)
    return pa.array([None if row is None else np.asarray(row).tolist() for row in rows], kind)


def write(table, path, rows=None, compression=None):
    """Saves a table as Parquet, an IPC file (.arrow) or an IPC stream (.arrows), in groups of `rows`."""
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=rows, compression=compression)
    else:
        start = pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream
        with start(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table, max_chunksize=rows)
    return path


def tensor_metadata(kind):
    """The JSON of a canonical tensor type, which pyarrow gives only inside a serialised schema."""
    message = pa.schema([pa.field("x", kind)]).serialize().to_pybytes()
    start = message.find(b'{"')
    if start < 0:
        return {}
    return json.JSONDecoder().raw_decode(message[start:].decode(errors="replace"))[0]


def dim_names(kind):
    """The names in logical order, or None if the type has none."""
    metadata = tensor_metadata(kind)
    names = metadata.get("dim_names")
    return [names[axis] for axis in metadata.get("permutation") or range(len(names))] if names else None


def to_rows(column):
    """Each row of a column of canonical tensors or plain numbers as a NumPy array, or None.

    pyarrow's own conversion misreads some permutations, so this follows the specification: shapes are stored
    in physical order, and logical axis i is physical axis permutation[i].
    """
    if isinstance(column, pa.ChunkedArray):
        return [row for chunk in column.chunks for row in to_rows(chunk)]
    column.validate(full=True)
    valid = column.is_valid().to_pylist()
    if not isinstance(column.type, pa.BaseExtensionType):
        assert pa.types.is_primitive(column.type), f"{column.type} is neither a tensor nor a number"
        dtype = column.type.to_pandas_dtype()
        return [None if value is None else np.array(value, dtype) for value in column.to_pylist()]
    metadata = tensor_metadata(column.type)
    if column.type.extension_name == FIXED:
        data, shapes = column.storage, [metadata["shape"]] * len(column)
    else:
        assert column.type.extension_name == VARIABLE
        data, shapes = column.storage.field("data"), column.storage.field("shape").to_pylist()

    def row(index):
        values, shape = data[index].values, shapes[index]
        assert values.null_count == 0
        assert all(
            fixed in (None, size)
            for fixed, size in zip(metadata.get("uniform_shape") or shape, shape, strict=True)
        )
        return (
            values.to_numpy(zero_copy_only=False)
            .reshape(shape)
            .transpose(metadata.get("permutation") or range(len(shape)))
        )

    return [row(index) if present else None for index, present in enumerate(valid)]


def assert_same(found, expected, rtol=0, note=""):
    """Shape, dtype and values agree."""
    if found is None or expected is None:
        assert found is expected, note
    elif rtol and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=rtol, strict=True, err_msg=note)
    else:
        np.testing.assert_array_equal(found, expected, strict=True, err_msg=note)


def assert_rows(column, expected, rtol=0, note=""):
    found = to_rows(column)
    assert len(found) == len(expected), note
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert_same(ours, theirs, rtol, f"row {index} {note}")


def resized(array, shape, value=0, side="right"):
    """`array` padded or cut to `shape` at that end of each dimension."""
    result = np.full(shape, value, array.dtype)
    kept = np.minimum(array.shape, shape).astype(int)

    def corner(sizes):
        starts = [0 if side == "right" else size - count for size, count in zip(sizes, kept, strict=True)]
        return tuple(slice(start, start + count) for start, count in zip(starts, kept, strict=True))

    result[corner(shape)] = array[corner(array.shape)]
    return result


def collated(rows, value=0, side="right"):
    shape = np.max([row.shape for row in rows], axis=0).astype(int)
    return np.stack([resized(row, shape, value, side) for row in rows])


def session_of(table, threads=2, **settings):
    """A new session, with the table as `t`."""
    session = tensql.Session(threads=threads, **settings)
    session.register("t", table)
    return session


def records(session, query):
    return session.sql(query).to_arrow().to_pylist()


def column(session, query):
    """The first column of a query's result."""
    return session.sql(query).to_arrow().column(0)


def assert_mentions(message, words):
    assert "panic" not in message
    for word in words:
        assert str(word) in message


@contextmanager
def refused(*words):
    """The block raises tensql.Error, with all of these in its message."""
    with pytest.raises(tensql.Error) as caught:
        yield
    assert_mentions(str(caught.value), words)


def in_child(function):
    """What a function gives in a forked process, or the message of its error."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()

    def report():
        try:
            sender.send(function())
        except tensql.Error as error:
            sender.send(str(error))

    child = context.Process(target=report)
    child.start()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def run(*arguments, stdin=""):
    """Runs the command in the repository's root."""
    assert COMMAND.is_file(), f"{COMMAND} is missing; run `cargo test --features cluster --no-run` first"
    return subprocess.run(
        [COMMAND, *arguments], input=stdin, cwd=ROOT, capture_output=True, encoding="utf-8", timeout=120
    )


def output(*arguments, stdin=""):
    """What a successful run of the command prints."""
    done = run(*arguments, stdin=stdin)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
