"""Files that NumPy and safetensors write give their arrays as columns, with the first axis as the rows."""

import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import tensql
import torch
from saving import save
from support import (
    DTYPES,
    assert_rows,
    assert_same,
    column,
    output,
    random_array,
    records,
    refused,
    run,
    tensor_metadata,
)

ARCHIVES = ["t.npz", "deflated.npz", "t.safetensors"]
NUMPY = ["t.npy", "t.npz", "deflated.npz"]
NAMES = ["t.npy", *ARCHIVES]


def read(session, path, options=None):
    arguments = f"'{path}', NULL, {options}" if options else f"'{path}'"
    return session.sql(f"SELECT * FROM read_tensors({arguments})").to_arrow()


def assert_columns(table, **arrays):
    assert sorted(table.column_names) == sorted(arrays)
    for name, array in arrays.items():
        assert_rows(table[name], [np.asarray(row) for row in array], note=name)


def any_bits(rng, dtype, shape):
    """Values from the dtype's whole range, so that every byte matters."""
    if dtype == "bool":
        return random_array(rng, dtype, shape)
    return np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(session, tmp_path, rng, name, dtype):
    for shape in [(11,), (11, 3), (3, 2, 1, 5)]:
        data = any_bits(rng, dtype, shape)
        assert_columns(read(session, save(tmp_path / f"{len(shape)}{name}", data=data)), data=data)


@pytest.mark.parametrize("name", NUMPY)
@pytest.mark.parametrize("dtype", ["bool", "int16", "uint32", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize(("byte_order", "order"), [(">", "C"), ("<", "F"), (">", "F")])
def test_byte_order_and_fortran_order(session, tmp_path, rng, name, dtype, byte_order, order):
    data = any_bits(rng, dtype, (5, 2, 3, 4))
    stored = data.astype(data.dtype.newbyteorder(byte_order), order=order)
    assert_columns(read(session, save(tmp_path / name, data=stored)), data=data)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_npy(session, tmp_path, rng, version):
    data = random_array(rng, "float32", (3, 2))
    with (tmp_path / "t.npy").open("wb") as file:
        np.lib.format.write_array(file, data, version)
    assert_columns(read(session, tmp_path / "t.npy"), data=data)


def test_members_at_every_alignment(session, tmp_path, rng):
    arrays = {"x" * length: any_bits(rng, "int64", (3, 2)) for length in range(1, 17)}
    table = read(session, save(tmp_path / "t.npz", **arrays))
    assert table.column_names == list(arrays)
    assert_columns(table, **arrays)


def test_an_npz_file_with_zip64_records(session, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    arrays = {name: random_array(rng, "int32", (3, 2)) for name in "xy"}
    path = save(tmp_path / "t.npz", **arrays)
    assert b"PK\x06\x06" in path.read_bytes()
    assert_columns(read(session, path), **arrays)


def test_bfloat16_reaches_arrow_as_float32(session, tmp_path, rng):
    data = torch.tensor(any_bits(rng, "int16", (40, 3))).view(torch.bfloat16)
    safetensors.torch.save_file({"x": data, "plain": data[:, 0].clone()}, tmp_path / "t.safetensors")
    wide = data.float().numpy()
    assert_columns(read(session, tmp_path / "t.safetensors"), x=wide, plain=wide[:, 0])


def test_safetensors_columns_follow_their_data(session, tmp_path):
    path = save(tmp_path / "t.safetensors", a=np.zeros(2, "int8"), b=np.zeros(2), c=np.zeros(2, "int32"))
    with safetensors.safe_open(path, "np") as file:
        assert read(session, path).column_names == file.offset_keys() != ["a", "b", "c"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (3, 2, 0), (0, 0)])
def test_sizes_of_zero(session, tmp_path, name, shape):
    data = np.zeros(shape, "float32")
    table = read(session, save(tmp_path / name, data=data))
    assert_columns(table, data=data)
    if len(shape) > 1:
        metadata = tensor_metadata(table["data"].type)
        assert tuple(metadata.get("shape") or metadata["uniform_shape"]) == shape[1:]


@pytest.mark.parametrize("name", NAMES)
def test_a_lone_scalar_is_one_row(session, tmp_path, name):
    assert read(session, save(tmp_path / name, data=np.array(2.5))).to_pylist() == [{"data": 2.5}]


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_scalar_repeats_on_each_row(session, tmp_path, rng, name):
    x = random_array(rng, "int8", (4, 2))
    table = read(session, save(tmp_path / name, step=np.array(7, "int16"), x=x))
    assert_columns(table, step=np.full(4, 7, "int16"), x=x)


@pytest.mark.parametrize("name", NUMPY)
@pytest.mark.parametrize(
    ("dtype", "words"), [("<U9", ["é", "", "a 🙂 b"]), (">U3", ["abc", "μ"]), ("S4", ["abcd", "", "x"])]
)
def test_text(session, tmp_path, name, dtype, words):
    for number, values in enumerate([words, [words, words[::-1]]]):
        path = save(tmp_path / f"{number}{name}", data=np.array(values, dtype))
        assert read(session, path)["data"].to_pylist() == values


@pytest.mark.parametrize("name", ARCHIVES)
def test_first_sizes_that_differ_give_one_row(session, tmp_path, rng, name):
    weight, bias = random_array(rng, "float32", (2, 3)), random_array(rng, "float16", (3,))
    table = read(session, save(tmp_path / name, weight=weight, bias=bias, step=np.array(7)))
    assert_columns(table, weight=[weight], bias=[bias], step=[7])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(4,), (4, 2, 3), (0, 2)])
def test_whole_arrays(session, tmp_path, rng, name, shape):
    data = random_array(rng, "int32", shape)
    path = save(tmp_path / name, data=np.asfortranarray(data) if name in NUMPY else data)
    assert_columns(read(session, path, "{rows: 'whole'}"), data=[data])
    session.sql(f"CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{path}' OPTIONS (rows 'whole')")
    assert_columns(session.table("t").to_arrow(), data=[data])


def test_whole_arrays_of_a_folder_are_a_row_for_each_file(session, tmp_path, rng):
    rows = [random_array(rng, "float32", (size, 2)) for size in (3, 1, 4)]
    for number, row in enumerate(rows):
        save(tmp_path / f"{number}.npy", data=row)
    assert_columns(read(session, tmp_path, "{rows: 'whole'}"), data=rows)


@pytest.mark.parametrize(
    ("name", "dtype", "order"),
    [*((name, "<i4", "C") for name in NAMES), ("t.npy", ">i4", "F"), ("t.npz", "?", "C")],
)
def test_a_file_of_many_batches(session, tmp_path, name, dtype, order):
    data = np.arange(10_007 * 7 * 33).reshape(-1, 7, 33) % (3 if dtype == "?" else 1009)
    session.register("t", save(tmp_path / name, data=data.astype(dtype, order=order)))
    data = data.astype(np.dtype(dtype).newbyteorder("="))
    frame = session.table("t")
    assert len(frame) == len(data)
    assert_same(frame.to_numpy()["data"], data)
    assert_same(frame[[10_006, 0, 5001]]["data"], data[[10_006, 0, 5001]])
    assert_rows(column(session, "SELECT data FROM t LIMIT 3 OFFSET 9001"), data[9001:9004])


@pytest.mark.parametrize("name", [*NAMES, "t.jsonl", "t.ndjson", "T.NPY", "T.SafeTensors", "T.JSONL"])
@pytest.mark.parametrize(("pattern", "rows"), [("", range(6)), ("a*", range(4)), ("?1*", [0, 1, 4, 5])])
def test_folders_and_globs(session, tmp_path, rng, name, pattern, rows):
    data = random_array(rng, "int64", (6, 2))
    for prefix, start in [("b1", 4), ("a1", 0), ("a2", 2)]:
        save(tmp_path / f"{prefix}{name}", data=data[start : start + 2])
    (tmp_path / "README.md").write_text("not a shard")
    assert_columns(read(session, tmp_path / pattern), data=data[list(rows)])


@pytest.mark.parametrize("name", [*NAMES, "t.jsonl", "t.parquet", "t.arrows"])
def test_every_way_to_open_a_path_with_a_quote(session, tmp_path, rng, name):
    data = random_array(rng, "int64", (3, 2))
    path = save(tmp_path / f"it's {name}", data=data)
    literal = "'" + str(path).replace("'", "''") + "'"
    session.register("registered", path)
    session.sql(f"CREATE EXTERNAL TABLE created STORED AS TENSORS LOCATION {literal}")
    session.register("scanned", tensql.scan_polars(path).collect())
    for source in [literal, f"read_tensors({literal})", "registered", "created", "scanned"]:
        assert_columns(session.sql(f"SELECT * FROM {source}").to_arrow(), data=data)
    assert json.loads(output("--format", "json", "-c", f"SELECT * FROM {literal}")) == [
        {"data": row} for row in data.tolist()
    ]
    assert "int64[" in output("inspect", path)
    assert "all 3 rows match" in run("check", path, "{data: int64[2]}").stderr


def test_paths_in_joins_and_subqueries(session, tmp_path):
    left = save(tmp_path / "Left.npz", id=np.arange(3), x=np.arange(6).reshape(3, 2))
    right = save(tmp_path / "right.jsonl", id=np.array([2, 0]), word=np.array(["two", "zero"]))
    query = f"""WITH sums AS (SELECT id, tensor_sum(x) AS total FROM '{left}')
        SELECT word, total FROM sums JOIN '{right}' AS r ON sums.id = r.id ORDER BY total"""
    assert records(session, query) == [{"word": "zero", "total": 1}, {"word": "two", "total": 9}]


@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors", "jsonl"])
def test_a_file_without_an_extension(session, tmp_path, rng, kind):
    data = random_array(rng, "int64", (3, 2))
    path = save(tmp_path / f"t.{kind}", data=data).rename(tmp_path / "t")
    assert_columns(read(session, path, f"{{format: '{kind}'}}"), data=data)
    if kind in ("npy", "npz"):
        assert_columns(read(session, path), data=data)


def test_the_format_picks_among_a_folders_files(session, tmp_path):
    save(tmp_path / "a.npy", data=np.array([1]))
    save(tmp_path / "b.jsonl", data=np.array([2]))
    assert read(session, tmp_path, "{format: 'npy'}").to_pylist() == [{"data": 1}]
    assert read(session, tmp_path, "{format: 'jsonl'}").to_pylist() == [{"data": 2}]


def test_col_cfg_applies(session, tmp_path, rng):
    x = random_array(rng, "int16", (2, 3, 2))
    save(tmp_path / "t.npz", x=np.asfortranarray(x))
    (tmp_path / "col_cfg.yaml").write_text("x: {dyn_dim: 1, dims: [wind, pos], labels: {wind: [u, v]}}")
    assert_rows(column(session, f"SELECT tensor_select(x, 'wind', 'v') FROM '{tmp_path}'"), x[:, :, 1])


@pytest.mark.parametrize("dtype", ["O", "i4,f4", "complex64", "datetime64[s]", "timedelta64[s]", "V3"])
def test_an_array_that_is_no_tensor_is_named(session, tmp_path, dtype):
    with refused("t.npz", "'odd'"):
        read(session, save(tmp_path / "t.npz", good=np.zeros(2), odd=np.zeros((2, 2), dtype)))


def test_float8_is_named(session, tmp_path):
    safetensors.torch.save_file({"odd": torch.zeros(2).to(torch.float8_e4m3fn)}, tmp_path / "t.safetensors")
    with refused("t.safetensors", "'odd'", "F8_E4M3"):
        read(session, tmp_path / "t.safetensors")


def test_a_bad_value_of_rows(session, tmp_path):
    with refused("'all'", "whole"):
        read(session, save(tmp_path / "t.npy", data=np.zeros(2)), "{rows: 'all'}")


def test_a_changed_bit_in_an_npz_is_noticed(session, tmp_path):
    path = tmp_path / "t.npz"
    np.savez(path, a=np.arange(100))
    data = bytearray(path.read_bytes())
    data[300] ^= 1
    path.write_bytes(data)
    with refused("t.npz", "array 'a'", "checksum"):
        session.sql(f"SELECT sum(a) FROM '{path}'").to_arrow()
