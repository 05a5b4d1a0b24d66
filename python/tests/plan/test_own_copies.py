"""A table that a statement fills has its own copy of the rows, and a name is replaced in one step."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import tensql
import torch
import xarray as xr
from support import assert_rows, column, records

VALUES = np.arange(1.0, 25.0).reshape(4, 2, 3)
FILLS = {
    "create": ["CREATE TABLE kept AS {}"],
    "replace": ["CREATE TABLE kept AS SELECT 1", "CREATE OR REPLACE TABLE kept AS {}"],
    "select into": ["SELECT * INTO kept FROM ({})"],
    "insert": ["CREATE TABLE kept AS SELECT * FROM ({}) WHERE false", "INSERT INTO kept {}"],
}
LIBRARIES = {
    "numpy": lambda buffer: buffer,
    "torch": torch.from_numpy,
    "xarray": lambda buffer: xr.DataArray(buffer, dims=["row", "t", "c"]),
    "pyarrow": pa.FixedShapeTensorArray.from_numpy_ndarray,
}


@pytest.fixture(params=FILLS)
def fill(request, session):
    """Stores a query's rows as the table `kept`."""

    def fill(query, params=None):
        for statement in FILLS[request.param]:
            session.sql(statement.format(query), params if "{}" in statement else None)

    return fill


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_registered_array_is_copied(session, fill, library):
    buffer = VALUES.copy()
    session.register("source", {"x": LIBRARIES[library](buffer)})
    fill("SELECT x FROM source")
    buffer[:] = -1
    assert_rows(column(session, "SELECT x FROM kept"), VALUES)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT x FROM source LIMIT 2 OFFSET 1", VALUES[1:3]),
        ("SELECT x FROM source WHERE tensor_sum(x) > 0", VALUES),
        ("SELECT tensor(x, ['t', 'c']) AS x FROM source", VALUES),
        ("SELECT tensor_flatten(x, [0, 1], 'flat') AS x FROM source", VALUES.reshape(4, 6)),
        ("SELECT tensor_swap(x, 0, 1) AS x FROM source", VALUES.swapaxes(1, 2)),
        ("SELECT x FROM unbatch((SELECT tensor(x, ['t', 'c']) AS x FROM source), 't')", VALUES.reshape(8, 3)),
    ],
    ids=["limit", "filter", "names", "flatten", "swap", "unbatch"],
)
def test_a_view_of_an_array_is_copied(session, fill, query, expected):
    buffer = VALUES.copy()
    session.register("source", {"x": buffer})
    fill(query)
    buffer[:] = -1
    assert_rows(column(session, "SELECT x FROM kept"), expected)


WORDS = ["the first text, longer than twelve bytes", None, "the third text, as long as the first one"]
COLUMNS = {
    "numbers": pa.array([1, 2, 3]),
    "nulls": pa.array([0.5, None, 2.5]),
    "booleans": pa.array([True, False, True]),
    "text": pa.array(WORDS),
    "large text": pa.array(WORDS, pa.large_string()),
    "text views": pa.array(WORDS, pa.string_view()),
    "bytes": pa.array([b"ab", b"cd", None], pa.binary(2)),
    "dictionary": pa.array(["cat", "dog", "dog"]).dictionary_encode(),
    "lists of numbers": pa.array([[1, 2], [3], [4, 5, 6]]),
    "lists of text": pa.array([["a", "b"], None, ["c"]]),
    "lists of views": pa.array([WORDS, None, WORDS[:1]], pa.list_(pa.string_view())),
    "struct": pa.array([{"n": 1, "inner": {"word": word}} for word in WORDS]),
    "struct of a dictionary": pa.StructArray.from_arrays([pa.array(WORDS).dictionary_encode()], ["word"]),
    "map": pa.array([[("a", 1)], [], [("b", 2), ("c", 3)]], pa.map_(pa.string(), pa.int64())),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_every_buffer_of_a_column_is_copied(session, fill, name):
    # A table read from a stream points into it, with its offsets, nulls and dictionaries.
    table, stream = pa.table({"c": COLUMNS[name]}), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    buffer = pa.allocate_buffer(stream.tell())
    memory = np.frombuffer(buffer, "uint8")
    memory[:] = np.frombuffer(stream.getvalue(), "uint8")
    session.register("source", pa.ipc.open_stream(buffer).read_all(), {"c": {"non_tensor": True}})
    fill("SELECT c FROM source")
    memory[:] = 0
    assert records(session, "SELECT c FROM kept") == table.to_pylist()


@pytest.mark.parametrize("library", ["numpy", "torch", "xarray"])
def test_a_parameter_is_copied(session, fill, library):
    buffer = VALUES.copy()
    fill("SELECT $x AS x", {"x": LIBRARIES[library](buffer)})
    buffer[:] = -1
    assert_rows(column(session, "SELECT x FROM kept"), [VALUES])


def test_one_buffer_is_reused_for_every_insert(session):
    buffer, ids = np.zeros((1, 2, 3)), np.zeros(1, "int64")
    session.register("step", {"id": ids, "x": buffer})
    session.sql("CREATE TABLE kept AS SELECT * FROM step WHERE false")
    for id, row in enumerate(VALUES):
        buffer[0], ids[0] = row, id
        session.register("step", {"id": ids, "x": buffer})
        session.sql("INSERT INTO kept SELECT * FROM step")
    assert column(session, "SELECT id FROM kept ORDER BY id").to_pylist() == [0, 1, 2, 3]
    assert_rows(column(session, "SELECT x FROM kept ORDER BY id"), VALUES)


def test_an_analysed_insert_copies_too(session):
    ids = np.arange(4)
    session.register("source", {"id": ids})
    session.sql("CREATE TABLE kept (id BIGINT)")
    session.sql("EXPLAIN ANALYZE INSERT INTO kept SELECT id FROM source")
    ids[:] = -1
    assert column(session, "SELECT id FROM kept").to_pylist() == [0, 1, 2, 3]


def test_every_branch_of_a_union_is_copied(session):
    first, second = VALUES[:2].copy(), VALUES[2:].copy()
    session.register("a", {"x": first})
    session.register("b", {"x": second})
    session.sql("CREATE TABLE kept AS SELECT x FROM a UNION ALL SELECT x FROM b")
    first[:], second[:] = -1, -2
    assert_rows(column(session, "SELECT x FROM kept ORDER BY tensor_sum(x)"), VALUES)


@pytest.mark.parametrize("kind", ["arrays", "a path", "TABLE", "VIEW", "EXTERNAL TABLE"])
def test_a_name_is_never_missing_while_it_is_replaced(session, tmp_path, kind):
    for number in (1, 2):
        np.save(tmp_path / f"{number}.npy", [number])

    def replace(number):
        path = tmp_path / f"{number}.npy"
        if kind in ("arrays", "a path"):
            session.register("t", {"data": np.array([number])} if kind == "arrays" else path)
        elif kind == "EXTERNAL TABLE":
            session.sql(f"CREATE OR REPLACE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{path}'")
        else:
            session.sql(f"CREATE OR REPLACE {kind} t AS SELECT {number} AS data")

    def look_up():
        while not done.is_set():
            session.table("t")

    def query():
        while not done.is_set():
            assert records(session, "SELECT data FROM t") in ([{"data": 1}], [{"data": 2}])

    replace(1)
    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read) for read in (look_up, look_up, query)]
        try:
            for number in range(200):
                replace(number % 2 + 1)
        finally:
            done.set()
    for reader in readers:
        reader.result()


def test_a_failed_replacement_keeps_the_table(session):
    session.sql("CREATE TABLE kept AS VALUES ('1'), ('x')")
    with pytest.raises(tensql.Error, match="'x'"):
        session.sql("CREATE OR REPLACE TABLE kept AS SELECT column1::INT FROM kept")
    assert session.table("kept").to_arrow()["column1"].to_pylist() == ["1", "x"]
