"""Zarr's layouts and codecs give the values that zarr reads."""

import json

import numcodecs
import numpy as np
import pytest
import zarr
from gridded import QUIET, assert_table, assert_values, load, opened, save, values, weather
from support import DTYPES, random_array
from zarr import codecs
from zarr.codecs import numcodecs as wrapped

pytestmark = QUIET

SHAPE, CHUNKS = (7, 10, 13), (3, 4, 5)
versions = pytest.mark.parametrize("version", [2, 3])


def check(session, path):
    assert_values(values(session, f"SELECT data FROM '{path}'"), zarr.open_array(path)[...])


def create(tmp_path, x, chunks=CHUNKS, **options):
    zarr.create_array(tmp_path / "x.zarr", shape=x.shape, dtype=x.dtype, chunks=chunks, **options)[...] = x
    return tmp_path / "x.zarr"


@pytest.mark.parametrize("consolidated", [True, False])
@versions
def test_a_dataset(session, tmp_path, rng, version, consolidated):
    data = weather(rng)
    path = save(
        data, tmp_path / f"{version}.zarr", {"time": 4, "lat": 3, "lon": 4}, consolidated=consolidated
    )
    assert_table(session.sql(f"FROM '{path}'"), data)
    assert_table(session.sql(f"FROM '{path}/'"), data)
    assert_table(opened(session, path.rename(tmp_path / "plain")), data)


@versions
def test_stale_consolidated_metadata_loses_no_rows(session, tmp_path, rng, version):
    data = weather(rng)[["t2m"]]
    path = save(data.isel(time=slice(6)), tmp_path / f"{version}.zarr")
    data.isel(time=slice(6, None)).to_zarr(path, append_dim="time", consolidated=False)
    assert_table(opened(session, path), load(path, consolidated=False))


@versions
def test_each_dtype(session, tmp_path, rng, version):
    for dtype in DTYPES:
        check(
            session, create(tmp_path / dtype, random_array(rng, dtype, (3, 5)), (2, 3), zarr_format=version)
        )


@versions
def test_big_endian(session, tmp_path, rng, version):
    options = {"serializer": codecs.BytesCodec(endian="big")} if version == 3 else {}
    for dtype in ["i2", "u4", "i8", "f2", "f4", "f8"]:
        x = random_array(rng, dtype, (3, 5)).astype(f">{dtype}")
        array = zarr.create_array(
            tmp_path / dtype,
            shape=(5, 5),
            chunks=(2, 3),
            dtype=x.dtype,
            fill_value=7,
            zarr_format=version,
            **options,
        )
        array[:3] = x
        check(session, tmp_path / dtype)


VERSION_2 = {
    "none": {"compressors": None},
    **{
        codec.codec_id: {"compressors": codec}
        for codec in [
            numcodecs.Zstd(checksum=True),
            numcodecs.Zlib(),
            numcodecs.GZip(),
            numcodecs.BZ2(),
            numcodecs.LZ4(),
        ]
    },
    **{
        f"blosc-{name}": {"compressors": numcodecs.Blosc(name, shuffle=number % 3)}
        for number, name in enumerate(["lz4hc", "lz4", "zstd", "zlib", "blosclz"])
    },
    "shuffle": {"filters": [numcodecs.Shuffle(4)], "compressors": numcodecs.Zlib()},
    "delta": {"filters": [numcodecs.Delta("<i4")]},
    "delta-shuffle": {"filters": [numcodecs.Delta("<i4"), numcodecs.Shuffle(4)]},
    "delta-fortran": {"filters": [numcodecs.Delta("<i4")], "order": "F"},
    "fortran": {"order": "F"},
    "nested": {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
}
VERSION_3 = {
    "none": {"compressors": None},
    "zstd": {"compressors": codecs.ZstdCodec(checksum=True)},
    "gzip": {"compressors": codecs.GzipCodec()},
    "blosc": {"compressors": codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")},
    "crc32c": {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "zlib": {"compressors": wrapped.Zlib(level=1)},
    "lz4": {"compressors": wrapped.LZ4()},
    "shuffle": {"compressors": [wrapped.Shuffle(elementsize=4), wrapped.BZ2(level=1)]},
    "delta": {"filters": [wrapped.Delta(dtype="int32")]},
    "transpose": {"filters": [codecs.TransposeCodec(order=(1, 2, 0))]},
    "transposes": {
        "filters": [codecs.TransposeCodec(order=(1, 2, 0)), codecs.TransposeCodec(order=(1, 0, 2))]
    },
    "dots": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "old-keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "shards": {"shards": (6, 8, 10)},
    "index-first": {"shards": {"shape": (6, 4, 15), "index_location": "start"}},
    "transposed-shards": {"shards": (6, 8, 10), "filters": [codecs.TransposeCodec(order=(2, 0, 1))]},
}


@pytest.mark.parametrize(
    ("version", "name"), [*((2, name) for name in VERSION_2), *((3, name) for name in VERSION_3)]
)
def test_codecs_and_layouts(session, tmp_path, rng, version, name):
    x = random_array(rng, "int32", SHAPE)
    path = create(tmp_path, x, zarr_format=version, **(VERSION_2 if version == 2 else VERSION_3)[name])
    check(session, path)
    part = "tensor_slice(tensor_take(data, 0, [9, 0, 5]), 1, 11, 2, -3)"
    assert_values(
        values(session, f"SELECT {part} FROM '{path}' LIMIT 4 OFFSET 2"), x[2:6, [9, 0, 5], 11:2:-3]
    )


@pytest.mark.parametrize("codec", [numcodecs.BitRound(5), numcodecs.Quantize(1, "<f8")], ids=repr)
def test_filters_of_floats(session, tmp_path, rng, codec):
    check(session, create(tmp_path, rng.normal(280, 10, (5, 6)), (2, 4), zarr_format=2, filters=[codec]))


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"shards": (6, 8, 10)}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("f4", np.nan), ("f8", -np.inf), ("f2", 0.1), ("i8", -(2**63) + 1), ("u8", 2**64 - 1), ("bool", True)],
)
def test_missing_chunks_are_the_fill(session, tmp_path, rng, dtype, fill, options):
    array = zarr.create_array(
        tmp_path / "x.zarr", shape=SHAPE, chunks=CHUNKS, dtype=dtype, fill_value=fill, **options
    )
    check(session, tmp_path / "x.zarr")
    array[2:4, 3:5, 11:] = random_array(rng, dtype, (2, 2, 2))
    check(session, tmp_path / "x.zarr")


def test_one_missing_chunk_is_the_whole_array(session, tmp_path):
    for number, shape in enumerate([(1,), (2,), (1, 1), (1, 2), (4, 3)]):
        zarr.create_array(tmp_path / f"{number}.zarr", shape=shape, chunks=shape, dtype="i2", fill_value=5)
        check(session, tmp_path / f"{number}.zarr")


def test_a_fill_given_by_its_bits(session, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=(2, 3), dtype="f4")
    document = tmp_path / "x.zarr/zarr.json"
    document.write_text(json.dumps(json.loads(document.read_text()) | {"fill_value": "0x3fc00000"}))
    check(session, tmp_path / "x.zarr")


@pytest.mark.parametrize("dtype", ["T", "<U5", "S9"])
@versions
def test_text(session, tmp_path, version, dtype):
    words = np.array([["a", "", "né"], ["three", "x y", "日本"], ["p", "q", "r"]])
    x = np.char.encode(words) if dtype == "S9" else words.astype(dtype)
    array = zarr.create_array(
        tmp_path / "x.zarr", shape=(5, 3), chunks=(2, 2), dtype=x.dtype, zarr_format=version
    )
    array[:3] = x
    check(session, tmp_path / "x.zarr")


@pytest.mark.parametrize("dtype", ["M8[ns]", "M8[s]", "M8[D]", "m8[ms]", "m8[h]", "m8[m]"])
@versions
def test_numpys_times(session, tmp_path, version, dtype):
    x = np.array([0, -5, 18000, np.iinfo("int64").min, 7]).view(dtype)
    check(session, create(tmp_path, x, (2,), zarr_format=version))


@versions
def test_arrays_without_names_follow_npz(session, tmp_path, rng, version):
    root = zarr.create_group(tmp_path / "x.zarr", zarr_format=version)
    arrays = {"a": rng.random((4, 3)), "deep/er/b": np.arange(4), "scalar": np.array(2.5)}
    for name, x in arrays.items():
        root.create_array(name, data=x)
    assert set(opened(session, tmp_path / "x.zarr").to_arrow().column_names) == set(arrays)
    assert_values(values(session, "SELECT a FROM t"), arrays["a"])
    assert_values(values(session, 'SELECT "deep/er/b" FROM t'), np.arange(4))
    assert_values(values(session, "SELECT scalar FROM t"), np.full(4, 2.5))
    assert_values(values(session, f"FROM '{tmp_path}/x.zarr/a'"), arrays["a"])

    root.create_array("longer", data=np.arange(5))
    opened(session, tmp_path / "x.zarr")
    assert_values(values(session, "SELECT a FROM t"), arrays["a"][None])


@versions
def test_sizes_of_zero(session, tmp_path, rng, version):
    data = weather(rng)
    assert len(opened(session, save(data.isel(time=[]), tmp_path / f"rows{version}.zarr")).to_arrow()) == 0
    assert_table(opened(session, save(data.isel(lon=[]), tmp_path / f"lon{version}.zarr")), data.isel(lon=[]))
