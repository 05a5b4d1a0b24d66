"""Files that are valid for their writers, and easily misread."""

import json
import struct
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest
import safetensors.torch
import torch
from support import assert_rows, column, records, refused, write

X = np.arange(24, dtype="float32").reshape(4, 2, 3)

RAY = """if True:
    import sys, numpy as np, pyarrow as pa, pyarrow.parquet as pq
    from ray.data.extensions import ArrowTensorArray
    x = np.arange(24, dtype="float32").reshape(4, 2, 3)
    ragged = np.empty(4, object)
    ragged[:] = [row[:, :n] for n, row in zip([1, 3, 2, 1], x)]
    columns = {"x": x, "mask": x > 5, "ragged": ragged}
    table = pa.table({name: ArrowTensorArray.from_numpy(rows) for name, rows in columns.items()})
    assert all(field.type.extension_name.startswith("ray.") for field in table.schema)
    pq.write_table(table, sys.argv[1])"""


def test_rays_tensors(session, tmp_path):
    # Importing Ray changes what pyarrow makes of these types.
    subprocess.run([sys.executable, "-c", RAY, tmp_path / "t.parquet"], check=True)
    session.register("t", tmp_path / "t.parquet")
    assert_rows(column(session, "SELECT x FROM t"), X)
    assert_rows(column(session, "SELECT mask FROM t"), X > 5)
    assert_rows(
        column(session, "SELECT ragged FROM t"), [X[n, :, :size] for n, size in enumerate([1, 3, 2, 1])]
    )


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_rays_pickled_shapes_are_refused(session, tmp_path, suffix):
    metadata = {
        "ARROW:extension:name": "ray.data.arrow_tensor_v2",
        "ARROW:extension:metadata": b"\x80\x05K\x02.",
    }
    schema = pa.schema([pa.field("x", pa.large_list(pa.int64()), metadata=metadata)])
    with refused("Ray", "pickle"):
        session.register("t", write(pa.table({"x": [[1, 2]]}, schema), tmp_path / f"t.{suffix}"))


def test_arrays_saved_one_after_another_are_refused(session, tmp_path):
    with (tmp_path / "t.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, X)
    with refused("t.npy", "second array"):
        session.register("t", tmp_path / "t.npy")


def test_joined_streams_are_refused(session, tmp_path):
    path = write(pa.table({"a": [1]}), tmp_path / "t.arrows")
    path.write_bytes(2 * path.read_bytes())
    with refused("second stream"):
        session.register("t", path)


def test_compression_from_before_arrow_1_is_refused(session, tmp_path):
    batch = pa.record_batch({"a": [1]})
    with pa.ipc.new_file(tmp_path / "t.feather", batch.schema) as writer:
        writer.write_batch(batch, custom_metadata={"ARROW:experimental_compression": "lz4"})
    with refused("ARROW:experimental_compression"):
        session.register("t", tmp_path / "t.feather")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_feather_1_is_refused(session, tmp_path):
    pyarrow.feather.write_feather(pa.table({"a": [1]}), tmp_path / "t.feather", version=1)
    with refused("Feather version 1"):
        session.register("t", tmp_path / "t.feather")


@pytest.mark.parametrize("name", ["t.arrow", "t.arrows", "t"])
def test_a_stream_from_before_arrow_0_15(session, tmp_path, name):
    table = pa.table({"x": X.tolist()})
    options = pa.ipc.IpcWriteOptions(use_legacy_format=True, metadata_version=pa.ipc.MetadataVersion.V4)
    with pa.ipc.new_stream(tmp_path / name, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=3)
    assert_rows(column(session, f"FROM '{tmp_path / name}'"), X.astype(float))


def test_integers_of_128_bits_are_refused(session, tmp_path):
    pl.DataFrame({"big": pl.Series([[1]], dtype=pl.List(pl.Int128))}).write_ipc(tmp_path / "t.arrow")
    with refused("'big'", "128 bits"):
        session.register("t", tmp_path / "t.arrow")


def test_big_endian_is_refused(session, tmp_path):
    # No writer here has that order. This is a Message whose Schema has endianness 1 and no fields.
    message = struct.pack("<I5H2xihBxI", 16, 10, 12, 4, 6, 8, 12, 4, 1, 12)
    message += struct.pack("<3H2xih2x", 6, 8, 4, 8, 1) + bytes(4)
    (tmp_path / "t.arrows").write_bytes(struct.pack("<ii", -1, len(message)) + message)
    with refused("big-endian"):
        session.register("t", tmp_path / "t.arrows")


@pytest.mark.parametrize("view", [pa.ListViewArray, pa.LargeListViewArray])
@pytest.mark.parametrize("suffix", [None, "arrow"])
def test_list_views(session, tmp_path, view, suffix):
    inner = view.from_arrays([4, 0, 1], [2, 2, 2], pa.array(np.arange(6.0)))
    outer = view.from_arrays([1, 0, 0], [2, 0, 3], inner, mask=pa.array([False, True, False]))
    table = pa.table({"x": outer})
    session.register("t", write(table, tmp_path / f"t.{suffix}") if suffix else table)
    assert_rows(column(session, "FROM t"), [row and np.array(row) for row in outer.to_pylist()])


@pytest.mark.parametrize("rows", [[[[1], [2, 3]]], [[1, None]], [[[1], None]]])
def test_lists_that_are_no_tensors_name_the_setting(session, rows):
    session.register("t", pa.table({"x": rows}))
    with refused("column 'x'", "non_tensor"):
        column(session, "FROM t")
    session.register("t", pa.table({"x": rows}), "x: {non_tensor: true}")
    assert column(session, "FROM t").to_pylist() == rows


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_an_unreadable_array_blocks_only_itself(session, tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    if suffix == "npz":
        np.savez(path, odd=np.array([{}], object), x=X)
    else:
        odd = torch.zeros(1, dtype=torch.float8_e4m3fn)
        safetensors.torch.save_file({"odd": odd, "x": torch.from_numpy(X)}, path)
    assert_rows(column(session, f"SELECT x FROM '{path}'"), X)
    with refused("array 'odd'", "dtype"):
        column(session, f"FROM '{path}'")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([{"a": 1}, {"a": 2**64 + 1}], ["line 2", 2**64 + 1]),
        ([{"s": "\\", "a": [-(2**63) - 1]}], ["line 1", -(2**63) - 1]),
        ([{"a": 1}, {"a": 2**53 + 1}, {"a": 0.5}], ["line 2", 2**53 + 1, "'a'"]),
        ([{"a": [0.5, 2**63 + 1]}], ["line 1", 2**63 + 1]),
    ],
)
def test_an_integer_in_jsonl_is_never_rounded(session, tmp_path, lines, words):
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with refused("rounded", *words):
        session.register("t", tmp_path / "t.jsonl")


def test_large_numbers_that_jsonl_keeps(session, tmp_path):
    rows = [
        {"a": 2**70, "b": 1e300, "c": f'"{2**70 + 1}', "d": 2**64 - 1},
        {"a": 0.5, "b": 2**60, "c": "", "d": 1},
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert records(session, f"FROM '{tmp_path}/t.jsonl'") == rows


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": 1}\r{"a": 2}\r', ["bare CR"]),
        ('{"a": 1}\n# note\n', ["line 2", "comment"]),
        ('{"a": 1} // note\n', ["line 1", "comment"]),
        ('{\n "a": 1\n}\n', ["line 1", "not JSONL"]),
    ],
)
def test_jsonl_names_what_is_wrong(session, tmp_path, text, words):
    (tmp_path / "t.jsonl").write_bytes(text.encode())
    with refused(*words):
        session.register("t", tmp_path / "t.jsonl")
