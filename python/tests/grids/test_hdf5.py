"""Plain HDF5 gives the values that h5py reads, or an error that names the dataset."""

import h5py
import numpy as np
import pytest
import tensql
from gridded import assert_values, opened, values
from support import DTYPES, assert_mentions, column, dim_names, random_array

SHAPE, CHUNKS = (7, 10, 13), (3, 4, 5)


@pytest.fixture(params=["earliest", "latest"])
def file(request, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w", libver=request.param) as file:
        yield file


def check(session, file):
    """Closes the file, and compares each dataset at its top."""
    path, expected = file.filename, {name: file[name][...] for name in file}
    file.close()
    opened(session, path)
    for name, x in expected.items():
        assert_values(values(session, f'SELECT "{name}" FROM t'), x, name)


def check_or_refused(session, file):
    file["plain"] = np.arange(len(file["x"]))
    try:
        check(session, file)
    except tensql.Error as error:
        assert_mentions(str(error), ["'x'"])


def test_each_dtype_in_both_byte_orders(session, file, rng):
    for dtype in DTYPES:
        for order in "<>":
            file[dtype + order] = random_array(rng, dtype, (4, 3)).astype(np.dtype(dtype).newbyteorder(order))
    file.create_dataset("enum", data=[0, 2, 1, 2], dtype=h5py.enum_dtype({"r": 0, "g": 1, "b": 2}, "i2"))
    check(session, file)


def test_layouts_and_filters(session, file, rng):
    layouts = {
        "contiguous": {},
        "chunked": {"chunks": CHUNKS},
        "single": {"chunks": SHAPE},
        "single_gzip": {"chunks": SHAPE, "compression": "gzip"},
        "gzip": {"chunks": CHUNKS, "compression": "gzip", "shuffle": True},
        "lzf": {"chunks": CHUNKS, "compression": "lzf", "shuffle": True},
        "checked": {"chunks": CHUNKS, "fletcher32": True},
        "growing": {"chunks": CHUNKS, "maxshape": (None, 10, 13), "compression": "gzip"},
        "growing_last": {"chunks": CHUNKS, "maxshape": (7, 10, None)},
        "growing_twice": {"chunks": CHUNKS, "maxshape": (None, None, 13), "compression": "gzip"},
        "roomy": {"chunks": CHUNKS, "maxshape": (20, 12, 15)},
        "roomy_and_growing": {"chunks": CHUNKS, "maxshape": (20, None, 40)},
    }
    for name, options in layouts.items():
        file.create_dataset(name, data=random_array(rng, "int32", SHAPE), **options)
        file.create_dataset(f"{name}_holes", SHAPE, "f4", fillvalue=2.5, **options)[4, 5:, :2] = 1
        file.create_dataset(f"{name}_unwritten", SHAPE, ">i2", fillvalue=3, **options)
    file.create_dataset(
        "incompressible", data=rng.integers(0, 256, SHAPE, "u1"), chunks=CHUNKS, compression="lzf"
    )
    check(session, file)


@pytest.mark.parametrize("maxshape", [None, (None, 40), (None, None)], ids=str)
def test_an_index_of_many_chunks(session, file, rng, maxshape):
    x, path = random_array(rng, "int16", (60, 40)), file.filename
    file.create_dataset("x", data=x, chunks=(1, 2), maxshape=maxshape)
    file.close()
    assert_values(values(session, f"SELECT tensor_take(x, 0, [39, 0]) FROM '{path}'"), x[:, [39, 0]])


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=str)
def test_room_to_grow(session, file, rng, options):
    file.create_dataset("x", data=rng.random(SHAPE), chunks=CHUNKS, maxshape=(20, 30, 40), **options)
    check(session, file)


@pytest.mark.parametrize("most", [None, (None, 40, 30), (None, None, 30), (50, None, 35)], ids=str)
def test_thousands_of_chunks_of_which_some_were_never_written(session, file, rng, most):
    x = file.create_dataset("x", (31, 40, 30), "int16", chunks=(2, 3, 2), maxshape=most, fillvalue=-7)
    x[3:20] = rng.integers(0, 999, (17, 40, 30))
    x[25:, 10:, :7] = rng.integers(0, 999, (6, 30, 7))
    check(session, file)


def test_a_dataset_that_was_shrunk_and_grown(session, file, rng):
    x = file.create_dataset("x", data=rng.random(SHAPE), chunks=CHUNKS, maxshape=(None, 10, 13), fillvalue=-1)
    x.resize(2, 0)
    x.resize(9, 0)
    check(session, file)


def test_a_compact_dataset(session, file, rng):
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_layout(h5py.h5d.COMPACT)
    file.create_dataset("x", data=rng.random((4, 3)), dcpl=settings)
    check(session, file)


def test_text(session, file):
    words = ["a", "", "né ", "日本"]
    file.create_dataset("any", data=words, dtype=h5py.string_dtype())
    file.create_dataset("chunked", data=words, dtype=h5py.string_dtype(), chunks=(3,), compression="gzip")
    file.create_dataset("grid", data=[[word, "z"] for word in words], dtype=h5py.string_dtype())
    file["fixed"] = np.char.encode(words)
    file["letters"] = np.array([b"a", b"b", b"c", b"d"])
    check(session, file)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("i4", {"scaleoffset": 0}),
        ("f4", {"scaleoffset": 2}),
        ("f8", {"scaleoffset": 1, "fillvalue": 3}),
        ("i4", {"compression": "szip"}),
    ],
    ids=str,
)
def test_rare_filters(session, file, rng, dtype, options):
    file.create_dataset("x", data=random_array(rng, dtype, SHAPE), chunks=CHUNKS, **options)
    check_or_refused(session, file)


def test_a_virtual_dataset(session, file, tmp_path, rng):
    with h5py.File(tmp_path / "source.h5", "w") as source:
        source["x"] = rng.random((4, 3))
        layout = h5py.VirtualLayout((4, 3), "f8")
        layout[:] = h5py.VirtualSource(source["x"])
    file.create_virtual_dataset("x", layout)
    check_or_refused(session, file)


def test_elements_in_another_file(session, file, tmp_path, rng):
    file.create_dataset("x", data=rng.random((4, 3)), external=[(str(tmp_path / "x.bin"), 0, 96)])
    check_or_refused(session, file)


@pytest.mark.parametrize("kind", ["12 bits", "bfloat16"])
def test_numbers_with_unusual_bits(session, file, kind):
    if kind == "bfloat16":
        stored = h5py.h5t.IEEE_F32LE.copy()
        stored.set_fields(15, 7, 8, 0, 7)
        stored.set_size(2)
    else:
        stored = h5py.h5t.STD_I16LE.copy()
        stored.set_precision(12)
        stored.set_offset(2)
    h5py.h5d.create(file.id, b"x", stored, h5py.h5s.create_simple((4,)))
    file["x"][...] = [1, -2, 3, 100]
    check_or_refused(session, file)


def test_groups_and_links(session, file, rng):
    x, path = rng.random((4, 3)), file.filename
    file["run/one/x"], file["run/step"], file["rate"] = x, np.arange(4), 0.5
    file["run/one/up"] = file["run"]
    file["soft"], file["dangling"] = h5py.SoftLink("/run/one/x"), h5py.SoftLink("/nowhere")
    file["outside"] = h5py.ExternalLink("absent.h5", "/x")
    file["nothing"] = h5py.Empty("f4")
    file.close()
    opened(session, path)
    for name, expected in {
        "run/one/x": x,
        "soft": x,
        "run/step": np.arange(4),
        "rate": np.full(4, 0.5),
    }.items():
        assert_values(values(session, f'SELECT "{name}" FROM t'), expected, name)
    opened(session, path, group="/run", rows="whole")
    assert_values(values(session, 'SELECT "one/x" FROM t'), x[None])


def test_labels_and_scales_name_dimensions(session, file, rng):
    x, path = rng.random((4, 3, 2)), file.filename
    file["x"], file["depth"] = x, [5.0, 10.0, 20.0]
    file["depth"].make_scale()
    file["x"].dims[1].attach_scale(file["depth"])
    file["x"].dims[0].label, file["x"].dims[2].label = "cast", "sensor"
    file.close()
    opened(session, path)
    assert dim_names(column(session, "SELECT x FROM t").type) == ["depth", "sensor"]
    assert_values(values(session, "SELECT tensor_sel(x, 'depth', 10) FROM t"), x[:, 1])


def test_a_user_block(session, tmp_path, rng):
    file = h5py.File(tmp_path / "x.h5", "w", userblock_size=512)
    file["x"] = rng.random((4, 3))
    file.create_dataset("chunked", data=rng.random((4, 3)), chunks=(3, 2))
    check(session, file)
