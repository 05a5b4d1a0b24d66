"""What cannot be read is an error that names it, and only for a query that reads it."""

import json
import shutil
import struct

import h5py
import numcodecs
import numpy as np
import pytest
import tensql
import zarr
from gridded import KINDS, QUIET, assert_values, opened, save, values, weather
from support import assert_mentions, refused

pytestmark = QUIET


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_only_t2m_fails(session, path, data, *words):
    opened(session, path)
    assert_values(values(session, "SELECT wind FROM t"), data.wind)
    with refused(path.name, "'t2m'", *words):
        values(session, "SELECT t2m FROM t")


@pytest.mark.parametrize(
    "codec",
    [
        None,
        numcodecs.Blosc(),
        numcodecs.Zstd(),
        numcodecs.Zlib(),
        numcodecs.GZip(),
        numcodecs.BZ2(),
        numcodecs.LZ4(),
    ],
    ids=lambda codec: getattr(codec, "codec_id", "none"),
)
def test_a_damaged_zarr_chunk(session, tmp_path, rng, codec):
    data = weather(rng)[["t2m", "wind"]]
    path = save(data, tmp_path / "2.zarr", {"time": 4}, {"t2m": {"compressors": codec}})
    chunk, encode = path / "t2m/1.0.0", codec.encode if codec else bytes
    whole = chunk.read_bytes()
    for content in [b"", whole[:-9], whole[:10], encode(bytes(8)), encode(bytes(1 << 20))]:
        chunk.write_bytes(content)
        assert_only_t2m_fails(session, path, data, "chunk [1, 0, 0]", "damaged")
    assert_values(values(session, "SELECT t2m FROM t WHERE time < '2020-01-02'"), data.t2m[:4])


@pytest.mark.parametrize(
    "codec",
    [
        numcodecs.Quantize(1, "<f4", "<f2"),
        numcodecs.FixedScaleOffset(280, 100, "<f4", "<i4"),
        numcodecs.Delta("<f4"),
        numcodecs.Fletcher32(),
        numcodecs.LZMA(),
    ],
    ids=lambda codec: codec.codec_id,
)
def test_a_filter_that_is_not_read(session, tmp_path, rng, codec):
    data = weather(rng)[["t2m", "wind"]]
    path = save(data, tmp_path / "2.zarr", encoding={"t2m": {"filters": [codec]}})
    assert_only_t2m_fails(session, path, data, codec.codec_id)


def test_a_damaged_shard(session, tmp_path, rng):
    data = weather(rng)
    path = save(data, tmp_path / "3.zarr", {"time": 2}, {"t2m": {"shards": (4, 7, 9)}})
    shard = path / "t2m/c/1/0/0"
    whole = shard.read_bytes()
    for content in [b"", whole[:-1], whole[:-10] + b"\x01" + whole[-9:], whole[-36:]]:
        shard.write_bytes(content)
        assert_only_t2m_fails(session, path, data, "chunk [2, 0, 0]")


@pytest.mark.parametrize("encoding", [{"zlib": True}, {"fletcher32": True}], ids=str)
def test_a_damaged_hdf5_chunk(session, tmp_path, rng, encoding):
    data = weather(rng)
    path = save(data, tmp_path / "4.nc", encoding={"t2m": encoding | {"chunksizes": (4, 7, 9)}})
    with h5py.File(path) as file:
        start = file["t2m"].id.get_chunk_info(1).byte_offset
    with path.open("r+b") as file:
        file.seek(start + 100)
        file.write(b"damage")
    assert_only_t2m_fails(session, path, data, "chunk [1, 0, 0]")
    assert_values(values(session, "SELECT t2m FROM t WHERE time >= '2020-01-03'"), data.t2m[8:])


def test_a_damaged_coordinate(session, tmp_path, rng):
    data = weather(rng)
    path = save(data, tmp_path / "2.zarr")
    (path / "lat/0").write_bytes(b"damaged")
    assert_values(values(session, f"SELECT count FROM '{path}'"), data["count"])
    with refused("'lat'", "damaged"):
        values(session, f"SELECT t2m FROM '{path}'")
    with refused("'lat'", "damaged"):
        values(session, f"SELECT tensor_mean(t2m, 'lon') FROM '{path}'")


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"codecs": [{"name": "bytes"}, {"name": "squeeze"}]}, "squeeze"),
        ({"data_type": "complex64"}, "complex64"),
        ({"chunk_grid": {"name": "rectilinear"}}, "rectilinear"),
        ({"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [0, 7, 9]}}}, "chunks"),
        ({"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [7, 9]}}}, "chunks"),
        ({"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2**40, 2**40, 9]}}}, "limit"),
        ({"shape": [10, 2**62, 2**62]}, "too large"),
        ({"shape": [10, -7, 9]}, "shape"),
        ({"shape": [11, 7, 9]}, "11"),
        ({"shape": [10, 8, 9]}, "'lat'"),
        ({"dimension_names": ["time"]}, "dimensions"),
        ({"fill_value": "plenty"}, "fill_value"),
    ],
    ids=str,
)
def test_a_zarr_array_that_cannot_be_read(session, tmp_path, rng, changes, word):
    data = weather(rng)[["t2m", "wind"]]
    path = save(data, tmp_path / "3.zarr")
    edit(path / "t2m/zarr.json", **changes)
    assert_only_t2m_fails(session, path, data, word)


def test_a_document_that_is_no_json(session, tmp_path, rng):
    path = save(weather(rng), tmp_path / "3.zarr")
    (path / "t2m/zarr.json").write_text('{"shape": [')
    with refused("t2m", "JSON"):
        values(session, f"SELECT t2m FROM '{path}'")


@pytest.mark.parametrize(
    ("dtype", "word"),
    [
        ([("a", "i4"), ("b", "f4")], "compound"),
        ("c8", "compound"),
        (h5py.vlen_dtype("i4"), "varlen"),
        ("g", "float"),
    ],
    ids=["compound", "complex", "ragged", "long double"],
)
def test_an_hdf5_type_that_no_column_holds(session, tmp_path, dtype, word):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["plain"] = np.arange(4)
        file.create_dataset("odd", (4,), dtype)
    opened(session, tmp_path / "x.h5")
    assert_values(values(session, "SELECT plain FROM t"), np.arange(4))
    with refused("'odd'", word):
        session.table("t").to_arrow()
    with refused("'odd'", word):
        values(session, "SELECT tensor_sum(odd) FROM t")


@pytest.mark.parametrize("shape", [(2**50,), (3, 2**40), (2**31, 2**31), (2, 2**20, 2**20)], ids=str)
@pytest.mark.parametrize("name", ["x.zarr", "x.h5"])
def test_absurd_shapes(session, tmp_path, shape, name):
    settings = {"shape": shape, "chunks": (1,) * len(shape), "dtype": "u1"}
    if name == "x.zarr":
        zarr.create_array(tmp_path / name, **settings)
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("data", **settings)
    with refused(name):
        values(session, f"SELECT data FROM '{tmp_path / name}' LIMIT 1")


def test_absurd_counts_in_a_classic_header(session, tmp_path, rng):
    path = save(weather(rng), tmp_path / "classic.nc", unlimited_dims=["time"])
    whole = path.read_bytes()
    # The numbers of records and of dimensions, a name's length, and a dimension's size.
    for at in [4, 12, 16, whole.index(b"lat") + 4]:
        path.write_bytes(whole[:at] + struct.pack(">i", 2**31 - 9) + whole[at + 4 :])
        with refused("classic.nc"):
            opened(session, path).to_arrow()


@pytest.mark.parametrize("kind", ["classic.nc", "4.nc"])
def test_a_file_that_is_cut_short(session, tmp_path, rng, kind):
    path = save(weather(rng), tmp_path / kind, unlimited_dims=["time"])
    whole = path.read_bytes()
    for size in [0, 3, 9, 100, len(whole) // 2, len(whole) - 20]:
        path.write_bytes(whole[:size])
        with refused(kind):
            opened(session, path).to_arrow()


@pytest.mark.parametrize("kind", ["classic.nc", "4.nc"])
def test_random_damage_is_an_error_or_goes_unnoticed(session, tmp_path, rng, kind):
    path = save(weather(rng, 2, 2, 2), tmp_path / kind, {"time": 1})
    whole = np.fromfile(path, "u1")
    for _ in range(60):
        damaged = whole.copy()
        damaged[rng.choice(np.flatnonzero(whole), 2)] = rng.choice([0, 1, 127, 255], 2)
        damaged.tofile(path)
        try:
            opened(session, path).to_arrow()
        except tensql.Error as error:
            assert_mentions(str(error), [kind])


@pytest.mark.parametrize("kind", KINDS)
def test_a_store_that_is_replaced_while_open(session, tmp_path, rng, kind):
    path = save(weather(rng), tmp_path / kind, {"time": 4})
    opened(session, path)
    save(weather(rng, start="2021-01-01"), path, {"time": 4}, mode="w")
    with refused(kind, "changed"):
        session.table("t").to_arrow()


def test_a_store_that_is_deleted_while_open_gives_no_fill(session, tmp_path, rng):
    path = save(weather(rng), tmp_path / "3.zarr")
    opened(session, path)
    shutil.rmtree(path)
    with refused("3.zarr"):
        values(session, "SELECT count FROM t")
