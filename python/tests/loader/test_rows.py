"""frame[index], iteration, with_format, with_hydrate and map, over every kind of source."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensql
import torch
from support import DTYPES, assert_same, fixed_column, list_column, random_array, refused, write

COUNT = 70
STORES = ["datasets", "parquet", "zstd.arrow", "lz4.arrows"]
QUERIES = {
    "expressions": ("SELECT id, name, tensor_swap(tensor_swap(x, 0, 1), 1, 0) AS x, y FROM t", range(COUNT)),
    "filtered": ("SELECT * FROM t WHERE id % 7 <> 0", [id for id in range(COUNT) if id % 7]),
    "sorted": ("SELECT * FROM t ORDER BY id DESC", range(COUNT)[::-1]),
    "limited": ("SELECT * FROM t LIMIT 50 OFFSET 9", range(9, 59)),
}


def x_of(id):
    return np.arange(2 * (id % 3 + 1), dtype="float32").reshape(-1, 2) + int(id)


def y_of(id):
    return np.array([id, -id, 7], "int16")


def sample():
    ids = range(COUNT)
    x, y = list_column([x_of(id) for id in ids], "float32", 2), list_column(map(y_of, ids), "int16", 1)
    return pa.table({"id": ids, "name": [f"row {id}" for id in ids], "x": x, "y": y})


def save(table, folder, kind):
    if kind == "datasets":
        datasets.Dataset(table).save_to_disk(folder, num_shards=3)
        return folder
    if kind == "parquet":
        return write(table, folder / "t.parquet", 16)
    return write(table, folder / kind, 16, kind.split(".")[0])


@pytest.fixture(scope="module", params=["memory", *STORES, *QUERIES])
def source(request, tmp_path_factory):
    """A frame, and the ids of its rows."""
    session, kind = tensql.Session(threads=3), request.param
    if kind == "memory":
        session.register("t", pa.Table.from_batches(sample().to_batches(16)))
    else:
        folder = tmp_path_factory.mktemp("rows")
        session.register("t", save(sample(), folder, kind if kind in STORES else "datasets"))
    query, ids = QUERIES.get(kind, ("SELECT * FROM t", range(COUNT)))
    return session.sql(query), np.array(ids)


@pytest.fixture
def frame(session):
    session.register("t", sample())
    return session.table("t")


def assert_row(row, id):
    assert list(row) == ["id", "name", "x", "y"]
    assert (type(row["id"]), row["id"], row["name"]) == (np.int64, id, f"row {id}")
    assert_same(row["x"], x_of(id))
    assert_same(row["y"], y_of(id))


def assert_tensors(found, rows):
    """One array where the shapes agree, and otherwise a list."""
    assert isinstance(found, np.ndarray if len({row.shape for row in rows}) == 1 else list)
    for ours, theirs in zip(found, rows, strict=True):
        assert_same(ours, theirs)


def assert_batch(batch, ids):
    assert list(batch) == ["id", "name", "x", "y"]
    assert_same(batch["id"], ids)
    assert batch["name"] == [f"row {id}" for id in ids]
    assert_tensors(batch["x"], [x_of(id) for id in ids])
    assert_tensors(batch["y"], [y_of(id) for id in ids])


def test_every_row_in_any_order(source, rng):
    frame, ids = source
    assert len(frame) == len(ids)
    for index in rng.permutation(range(-len(ids), len(ids))).tolist():
        assert_row(frame[index], ids[index])


@pytest.mark.parametrize("index", [np.uint8(17), np.int64(-2), np.array(33), torch.tensor(-1)], ids=repr)
def test_other_integers(source, index):
    frame, ids = source
    assert_row(frame[index], ids[int(index)])


def test_slices_and_lists(source):
    frame, ids = source
    slices = [np.s_[:], np.s_[10:40], np.s_[::3], np.s_[::-1], np.s_[-5:999], np.s_[40:3:-9], np.s_[4:5]]
    for index in [*slices, [48, 0, -1, 48, 16, 15], [3], range(14, 18)]:
        assert_batch(frame[index], ids[index])


@pytest.mark.parametrize("kind", [np.ndarray.tolist, np.asarray, torch.from_numpy, pa.array])
def test_masks_and_index_arrays(source, rng, kind):
    frame, ids = source
    for index in (rng.random(len(ids)) < 0.3, rng.integers(-len(ids), len(ids), 20, "int32")):
        assert_batch(frame[kind(index)], ids[index])


def test_no_rows(source):
    frame, ids = source
    for index in ([], np.s_[5:5], np.zeros(len(ids), bool)):
        assert {name: len(column) for name, column in frame[index].items()} == dict.fromkeys(frame[0], 0)


def test_columns(source):
    frame, ids = source
    assert_batch({name: frame[name] for name in ("id", "name", "x", "y")}, ids)


def test_iteration(source):
    frame, ids = source
    for _ in range(2):
        for row, id in zip(frame, ids, strict=True):
            assert_row(row, id)


def test_the_ends_are_checked(source):
    frame, ids = source
    for index in (len(ids), -len(ids) - 1):
        with pytest.raises(IndexError, match=f"row {index} is out of range for {len(ids)} rows"):
            frame[index]


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ([0, 70], ["row 70", "70 rows"]),
        (2**70, [2**70, "out of range"]),
        ([2**70], [2**70, "out of range"]),
        (np.array([2**64 - 1], "uint64"), [2**64 - 1, "out of range"]),
        ([True, False], ["mask of 2", "70 rows"]),
        (np.zeros(0, bool), ["mask of 0", "70 rows"]),
        (np.s_[::0], ["step", "zero"]),
        (np.s_[0.5:], ["slice", "integers"]),
        ([[0], [1]], ["one axis", "(2, 1)"]),
        ([[0], [1, 2]], ["one axis", "uneven"]),
        (1.0, ["float"]),
        ([0.5], ["float64"]),
        (True, ["bool"]),
        (None, ["NoneType"]),
        (["id", "x"], ["cannot index", "column's name"]),
        ("nane", ["'nane'", "'name'"]),
    ],
    ids=repr,
)
def test_bad_indices(frame, index, words):
    with refused(*words):
        frame[index]


def test_a_column_name_is_taken_as_it_is(session):
    session.register("t", pa.table({"a.b": [1], "Up": [2], "up": [3]}))
    assert [session.table("t")[name].tolist() for name in ("a.b", "Up", "up")] == [[1], [2], [3]]


def test_a_window_sees_the_whole_table(session, frame):
    totals = session.sql("SELECT sum(id) OVER () AS total, row_number() OVER () AS n FROM t")
    assert totals[5] == {"total": sum(range(COUNT)), "n": 6}


def test_an_empty_frame(session, frame):
    empty = session.sql("SELECT * FROM t WHERE id < 0")
    assert (list(empty), empty.map(len), empty.map(len, batched=True), len(empty["x"])) == ([], [], [], 0)
    with refused("row 0", "0 rows"):
        empty[0]


def test_null_rows(session):
    session.register("t", pa.table({"n": [1, None, 3], "x": [[1, 2], None, [3, 4]]}))
    frame = session.table("t")
    assert frame[1] == {"n": None, "x": None}
    assert frame["n"] == [1, None, 3]
    assert [None if row is None else row.tolist() for row in frame["x"]] == [[1, 2], None, [3, 4]]
    assert_same(frame[[2, 0]]["x"], np.array([[3, 4], [1, 2]]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_formats_keep_the_dtype(session, rng, dtype):
    values = random_array(rng, dtype, (4, 2, 3))
    session.register("t", pa.table({"x": fixed_column(values, dtype, [2, 3]), "n": values[:, 0, 0]}))
    frame = session.sql("SELECT tensor_swap(x, 0, 1) AS x, n FROM t")
    in_torch = frame.with_format("torch")
    for index in (2, [3, 1]):
        for name, expected in {"x": values.swapaxes(1, 2)[index], "n": values[index, 0, 0]}.items():
            assert type(frame[index][name]) is type(expected)
            assert_same(frame[index][name], expected)
            assert in_torch[index][name].is_contiguous()
            assert_same(in_torch[index][name].numpy(), expected)


def test_an_unknown_format(frame):
    with refused("'jax'", "'numpy' or 'torch'"):
        frame.with_format("jax")


@pytest.mark.parametrize("format", ["numpy", "torch"])
def test_arrays_own_their_memory(source, format):
    frame, ids = source
    formatted = frame.with_format(format)
    twice = formatted[[0, 0, 1]]["x"]
    for array in (
        formatted[0]["x"],
        formatted[:2]["y"],
        formatted["y"],
        next(iter(formatted))["y"],
        twice[0],
    ):
        array[...] = 99
    assert_same(np.asarray(twice[1]), x_of(ids[0]))
    assert_batch(frame[:], ids)


@pytest.mark.parametrize("kind", STORES)
def test_a_row_outlives_its_store(tmp_path, kind):
    session = tensql.Session(threads=1)
    session.register("t", save(sample(), tmp_path, kind))
    row = session.table("t")[40]
    del session
    for path in tmp_path.iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    assert_row(row, 40)


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("selected", ["x", "tensor_swap(x, 0, 1)"])
def test_a_bad_row_does_not_hide_the_others(session, tmp_path, kind, selected):
    rows = [[[id, 1], [2] if id == 37 else [2, 3]] for id in range(COUNT)]
    path = save(pa.table({"id": range(COUNT), "x": rows}), tmp_path, kind)
    session.register("t", path, {"x": {"dims": ["a", "b"]}})
    frame = session.sql(f"SELECT id, {selected} AS x FROM t")
    axes = (0, 1, 2) if selected == "x" else (0, 2, 1)
    expected = np.array([rows[id] for id in (0, 36, 38, 69)]).transpose(axes)
    assert_same(frame[36]["x"], expected[1])
    assert_same(frame[[0, 36, 38, 69]]["x"], expected)
    assert_same(frame["id"], np.arange(COUNT))
    for index in (37, [2, 37], "x"):
        with refused("'x'", "row 37", "not rectangular"):
            frame[index]


def test_hydrate(frame):
    hydrated = frame.with_hydrate(row=lambda row: ("row", row["id"]), batch=lambda batch: len(batch["id"]))
    assert (hydrated[3], hydrated[2:6]) == (("row", 3), 4)
    assert list(hydrated) == hydrated.map(lambda row: row) == [("row", id) for id in range(COUNT)]
    assert_same(hydrated["id"], np.arange(COUNT))
    assert_row(frame[3], 3)
    assert_row(hydrated.with_hydrate()[3], 3)


def test_hydrate_in_place_after_formatting(frame):
    hydrated = frame.with_hydrate(row=lambda row: row.update(kind=type(row["x"])))
    assert (hydrated[0]["kind"], hydrated.with_format("torch")[0]["kind"]) == (np.ndarray, torch.Tensor)
    assert_batch(hydrated[:2], np.arange(2))


def test_map(source):
    frame, ids = source
    assert frame.map(lambda row: row["x"].sum()) == [x_of(id).sum() for id in ids]
    found = frame.map(lambda row, index: {"id": row["id"], "index": index}, with_indices=True)
    assert found == {"id": ids.tolist(), "index": list(range(len(ids)))}


def test_map_in_batches(source):
    frame, ids = source

    def describe(batch, indices):
        return {"first": batch["y"][:, 0], "index": indices, "size": [len(indices)] * len(indices)}

    found = frame.with_format("torch").map(describe, with_indices=True, batched=True, batch_size=32)
    assert torch.stack(found["first"]).tolist() == ids.tolist()
    assert found["index"] == list(range(len(ids)))
    assert found["size"] == [32] * (len(ids) // 32 * 32) + [len(ids) % 32] * (len(ids) % 32)


@pytest.mark.parametrize("batched", [False, True])
def test_map_without_materialising(frame, batched):
    frame = frame.with_format("torch").with_hydrate(pytest.fail, pytest.fail)
    found = frame.map(lambda rows: rows, batched=batched, materialize=False)
    assert repr(found) == repr(sample().to_pydict())


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda batch: [1], {"batched": True}, ["1 row", "70"]),
        (lambda batch: {"total": batch["id"].sum()}, {"batched": True}, ["'total'", "no rows"]),
        (lambda row: {"a": 1} if row["id"] else 0, {}, ["dict for some rows"]),
        (len, {"batched": True, "batch_size": 0}, ["batch_size", "1 or more"]),
    ],
)
def test_bad_maps(frame, function, options, words):
    with refused(*words):
        frame.map(function, **options)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_mapped_table_is_not_taken_for_its_rows(frame, table):
    def result(batch):
        return table({"a": batch["id"], "b": -batch["id"]})

    with refused("the result is a", "dict"):
        frame.map(result, batched=True)
    with refused("column 'inner' is a", "dict"):
        frame.map(lambda batch: {"inner": result(batch)}, batched=True)


def test_the_errors_of_callbacks_pass_through(frame):
    with pytest.raises(KeyError, match="absent"):
        frame.map(lambda row: row["absent"])
    with pytest.raises(KeyError, match="absent"):
        frame.with_hydrate(batch=lambda batch: batch["absent"])[:1]
