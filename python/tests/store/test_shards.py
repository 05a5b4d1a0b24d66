"""Shards that differ only in sizes make one column, and any other disagreement names both files."""

import datasets
import numpy as np
import pyarrow as pa
import pytest
from saving import save
from support import (
    assert_rows,
    assert_same,
    collated,
    column,
    fixed_column,
    random_array,
    refused,
    variable_column,
    write,
)

SUFFIXES = ["npy", "npz", "safetensors", "parquet", "arrow"]


def type_of(session, x="data"):
    [found] = set(column(session, f"SELECT tensor_type({x}) FROM t").to_pylist()) - {None}
    return found


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("shapes", "sizes"),
    [
        ([(3, 2), (3, 2)], "3, 2"),
        ([(3, 2), (3, 2), (1, 2)], "?, 2"),
        ([(3, 2), (3, 4)], "3, ?"),
        ([(3, 2), (2, 3), (1, 1)], "?, ?"),
    ],
)
def test_only_the_sizes_that_differ_become_per_row(session, tmp_path, rng, suffix, shapes, sizes):
    parts = [random_array(rng, "float32", (2 + number, *shape)) for number, shape in enumerate(shapes)]
    for number, part in enumerate(parts):
        save(tmp_path / f"{number}.{suffix}", data=part)
    rows = [row for part in parts for row in part]
    session.register("t", tmp_path)
    frame = session.table("t")
    assert type_of(session) == f"float32[{sizes}]"
    assert_rows(frame.to_arrow()["data"], rows)
    assert_same(frame[-1]["data"], rows[-1])
    assert_same(next(iter(frame.batches(len(rows))))["data"], collated(rows))


def test_formats_and_layouts_in_one_folder(session, tmp_path, rng):
    parts = [random_array(rng, "int16", (2, size, 3)) for size in (2, 2, 0, 4, 1)]
    save(tmp_path / "a.npy", data=parts[0])
    save(tmp_path / "b.npz", data=np.asfortranarray(parts[1]))
    save(tmp_path / "c.safetensors", data=parts[2])
    save(tmp_path / "d.parquet", data=parts[3])
    write(pa.table({"data": variable_column(list(parts[4]), "int16", [None, 3])}), tmp_path / "e.arrows")
    session.register("t", tmp_path)
    assert type_of(session) == "int16[?, 3]"
    assert_rows(column(session, "SELECT data FROM t"), [row for part in parts for row in part])


def test_c_and_fortran_order_of_one_shape_stay_fixed(session, tmp_path, rng):
    data = random_array(rng, "int16", (4, 2, 3))
    save(tmp_path / "a.npy", data=np.asfortranarray(data[:2]))
    save(tmp_path / "b.npy", data=data[2:])
    session.register("t", tmp_path)
    assert type_of(session) == "int16[2, 3]"
    assert_rows(column(session, "SELECT data FROM t"), data)


@pytest.mark.parametrize("suffix", ["parquet", "arrows"])
def test_sizes_inside_structs_with_names_labels_and_nulls(session, tmp_path, rng, suffix):
    rows = []
    for size in (1, 4):
        own = [random_array(rng, "int8", (size, 2)), None]
        inner = pa.StructArray.from_arrays([fixed_column(own, "int8", [size, 2], ["pos", "wind"])], ["x"])
        same = fixed_column([[size, 0]] * 2, "int8", [2])
        outer = pa.StructArray.from_arrays([inner, same], ["inner", "same"])
        write(pa.table({"s": outer}), tmp_path / f"{size}.{suffix}")
        rows += own
    session.register("t", tmp_path, "x: {labels: {wind: [u, v]}}")
    assert type_of(session, "s['inner']['x']") == "int8[pos=?, wind={u, v}]"
    assert type_of(session, "s['same']") == "int8[2]"
    assert_rows(column(session, "SELECT s['inner']['x'] FROM t"), rows)
    assert_rows(column(session, "SELECT s FROM t").combine_chunks().field("inner").field("x"), rows)


def test_datasets_shards_through_a_glob_with_dyn_dim(session, tmp_path, rng):
    rows = [random_array(rng, "int32", (size, 2)) for size in (3, 5)]
    for number, row in enumerate(rows):
        features = datasets.Features(data=datasets.Array2D(row.shape, "int32"))
        datasets.Dataset.from_dict({"data": [row]}, features).save_to_disk(tmp_path / str(number))
    session.register("t", tmp_path / "*" / "*.arrow", "data: {dyn_dim: 1}")
    assert type_of(session) == "int32[2, ?]"
    assert_rows(column(session, "SELECT data FROM t"), [row.T for row in rows])


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("other", "causes"),
    [
        ({"x": np.ones((1, 3), "bool")}, ["column 'x'", "int64[", "bool["]),
        ({"x": np.ones((1, 2, 1), "int64")}, ["column 'x'"]),
        ({"x": np.ones(1, "int64")}, ["column 'x'"]),
        ({"other": np.ones((1, 2), "int64")}, ["other"]),
        ({"x": np.ones((1, 2), "int64"), "extra": np.ones(1)}, ["extra"]),
    ],
    ids=["dtype", "rank", "plain", "renamed", "added"],
)
def test_other_disagreements_name_both_files(session, tmp_path, suffix, other, causes):
    save(tmp_path / f"first.{suffix}", x=np.ones((1, 2), "int64"))
    save(tmp_path / f"second.{suffix}", **other)
    with refused(f"first.{suffix}", f"second.{suffix}", *causes):
        session.register("t", tmp_path)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("tensor([1, 2, 3], ['time'])", "time"),
        ("tensor_label(tensor([1, 2], ['wind']), 0, ['north', 'east'])", "north"),
        ("tensor_label(tensor([1, 2, 3], ['wind']), 0, ['u', 'v', 'w'])", "{u, v, w}"),
        ("tensor([1, 2], ['wind'])", "{u, v}"),
    ],
)
def test_names_and_labels_must_agree(session, tmp_path, nested, other, cause):
    for name, x in [("first", "tensor_label(tensor([1, 2], ['wind']), 0, ['u', 'v'])"), ("second", other)]:
        x = f"{{field: {x}}}" if nested else x
        write(session.sql(f"SELECT {x} AS x").to_arrow(), tmp_path / f"{name}.arrow")
    with refused("first.arrow", "second.arrow", "column 'x'", cause):
        session.register("t", tmp_path)
