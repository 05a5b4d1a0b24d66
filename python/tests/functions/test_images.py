"""`decode_image` and `tensor_resize` give what Pillow gives."""

import io
import struct
import zlib

import datasets
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps
from support import (
    assert_rows,
    assert_same,
    collated,
    column,
    fixed_column,
    records,
    refused,
    to_rows,
    variable_column,
    write,
)

ORIENTATION = 0x0112
METHODS = {"bilinear": Image.Resampling.BILINEAR, "nearest": Image.Resampling.NEAREST}


def noise(rng, mode="RGB", height=13, width=22):
    return Image.frombytes(mode, (width, height), rng.bytes(4 * height * width))


def waves(rng, height=37, width=53):
    """A smooth picture, in which no two channels are alike, and no two corners."""
    y, x = np.mgrid[:height, :width, :1][:2]
    angles = y * rng.uniform(0.04, 0.1, 3) + x * rng.uniform(0.04, 0.1, 3) + np.array([0, 2, 4])
    return Image.fromarray((128 + 100 * np.sin(angles)).astype("uint8"))


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def by_pillow(file, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    return np.atleast_3d(np.asarray(image.convert("RGBA").convert(mode)))


def decoded(session, files, mode="RGB"):
    session.register("t", pa.table({"file": pa.array(files, pa.binary())}))
    return to_rows(column(session, f"SELECT decode_image(file, '{mode}') FROM t"))


def assert_like_pillow(session, file, mode):
    """Decoders of JPEG may round differently, and interpolate colours differently."""
    [found], expected = decoded(session, [file], mode), by_pillow(file, mode)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    errors = np.abs(found.astype(int) - expected)
    assert errors.max() <= 8 and errors.mean() < 1


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, depth, colour, lines, interlaced=False):
    """For the kinds that Pillow does not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + line.tobytes() for line in lines))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def interlaced(rng):
    pixels = np.asarray(noise(rng))
    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    return png(
        22, 13, 8, 2, [line for y, down, x, across in passes for line in pixels[y::down, x::across]], True
    )


PNGS = {
    **{mode: lambda rng, mode=mode: encoded(noise(rng, mode)) for mode in ("1", "L", "LA", "RGB", "RGBA")},
    "palette": lambda rng: encoded(noise(rng).quantize(200)),
    "palette of 2 bits": lambda rng: encoded(noise(rng).quantize(4), bits=2),
    "palette with alpha": lambda rng: encoded(noise(rng).quantize(9), transparency=rng.bytes(9)),
    "a transparent grey": lambda rng: encoded(noise(rng, "L"), transparency=7),
    "grey of 4 bits": lambda rng: png(6, 5, 4, 0, rng.integers(256, size=(5, 3), dtype="uint8")),
    "RGB of 16 bits": lambda rng: png(6, 5, 16, 2, rng.integers(256, size=(5, 36), dtype="uint8")),
    "RGBA of 16 bits": lambda rng: png(6, 5, 16, 6, rng.integers(256, size=(5, 48), dtype="uint8")),
    "interlaced": interlaced,
    "animated": lambda rng: encoded(noise(rng), save_all=True, append_images=[noise(rng)]),
    "one pixel": lambda rng: encoded(noise(rng, "RGB", 1, 1)),
}


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("kind", PNGS)
def test_png(session, rng, kind, mode):
    file = PNGS[kind](rng)
    assert_same(decoded(session, [file], mode)[0], by_pillow(file, mode))


def test_grey_of_16_bits_keeps_its_high_byte(session, rng):
    """Pillow's own conversion clips these at 255."""
    pixels = rng.integers(2**16, size=(5, 7), dtype="uint16")
    [found] = decoded(session, [encoded(Image.fromarray(pixels))], "L")
    assert_same(found, (pixels >> 8).astype("uint8")[..., None])


JPEGS = {
    "4:4:4": ("RGB", {"subsampling": 0}),
    "4:2:2": ("RGB", {"subsampling": 1}),
    "4:2:0": ("RGB", {"subsampling": 2}),
    "progressive": ("RGB", {"progressive": True}),
    "optimized": ("RGB", {"optimize": True, "quality": 30}),
    "restarts": ("RGB", {"restart_marker_blocks": 2}),
    "stored as RGB": ("RGB", {"keep_rgb": True}),
    "grey": ("L", {}),
    "progressive grey": ("L", {"progressive": True}),
    "CMYK": ("CMYK", {}),
}


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("kind", JPEGS)
def test_jpeg(session, rng, kind, mode):
    stored, options = JPEGS[kind]
    for size in [(37, 53), (32, 48), (1, 1), (9, 2)]:
        image = waves(rng, *size).convert(stored)
        if stored == "CMYK":
            image = Image.merge("CMYK", [*image.split()[:3], waves(rng, *size).convert("L")])
        assert_like_pillow(session, encoded(image, "JPEG", **options), mode)


def test_bytes_after_the_end_of_an_image(session, rng):
    for format in ("JPEG", "PNG"):
        assert_like_pillow(session, encoded(waves(rng), format) + b"trailer", "RGB")


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(10))
def test_an_image_is_turned_upright(session, rng, format, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    for mode in ("RGB", "L"):
        assert_like_pillow(session, encoded(waves(rng), format, exif=exif), mode)


def test_damaged_exif_is_ignored(session, rng):
    image = waves(rng)
    plain, damaged = decoded(
        session, [encoded(image, "JPEG", exif=exif) for exif in (b"", b"Exif\0\0II*\0\xff")]
    )
    assert_same(damaged, plain)


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()], ids=str)
def test_a_column_of_many_sizes_with_nulls(session, rng, kind):
    images = [noise(rng, "RGB", 1 + number, 9 - number) if number % 3 else None for number in range(8)]
    session.register(
        "t", pa.table({"file": pa.array([image and encoded(image) for image in images], kind)})[1:]
    )
    assert_rows(
        column(session, "SELECT decode_image(file) FROM t"), [i and np.asarray(i) for i in images[1:]]
    )
    types = "SELECT tensor_type(decode_image(file)) AS a, tensor_type(decode_image(file, 'L')) AS b FROM t"
    assert records(session, types)[0] == {
        "a": "uint8[height=?, width=?, channel=3]",
        "b": "uint8[height=?, width=?, channel=1]",
    }


@pytest.mark.parametrize("store", ["folder", "parquet"])
def test_the_images_of_a_hugging_face_dataset(session, rng, tmp_path, store):
    images = [noise(rng, "RGB", 3, 5), None, noise(rng, "L", 4, 2)]
    dataset = datasets.Dataset.from_dict({"image": images}, datasets.Features({"image": datasets.Image()}))
    path = tmp_path / f"t.{store}"
    (dataset.save_to_disk if store == "folder" else dataset.to_parquet)(path)
    session.register("t", path)
    expected = [image and np.asarray(image.convert("RGB")) for image in images]
    assert_rows(column(session, "SELECT decode_image(image) FROM t"), expected)


def test_an_image_that_is_only_a_path(session, rng):
    rows = [{"bytes": encoded(noise(rng)), "path": None}, {"bytes": None, "path": "cat.png"}]
    session.register("t", pa.table({"image": rows}))
    with refused("decode_image", "row 1", "path"):
        column(session, "SELECT decode_image(image) FROM t")


def with_a_flipped_byte(file):
    return file[:60] + bytes([file[60] ^ 0xFF]) + file[61:]


BAD = {
    "empty": (lambda image: b"", "neither"),
    "GIF": (lambda image: encoded(image, "GIF"), "neither"),
    "half a JPEG": (lambda image: encoded(image, "JPEG", quality=100)[:-600], "JPEG"),
    "the start of a JPEG": (lambda image: encoded(image, "JPEG")[:30], "JPEG"),
    "half a PNG": (lambda image: encoded(image)[:-600], "PNG"),
    "a changed PNG": (lambda image: with_a_flipped_byte(encoded(image)), "PNG"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_image_is_an_error(session, rng, kind):
    spoil, word = BAD[kind]
    file = spoil(waves(rng))
    with refused("decode_image", "row 2", word):
        decoded(session, [encoded(noise(rng)), None, file])


READERS = {
    "query": lambda frame: frame.to_arrow(),
    "index": lambda frame: frame[25:39],
    "batches": lambda frame: list(frame.batches(8)),
    "shard": lambda frame: list(frame.batches(8, shard=(1, 2))),
    "shuffle": lambda frame: list(frame.batches(8, shuffle=True, seed=0)),
    "blocks": lambda frame: list(frame.batches(8, shuffle="blocks", seed=0)),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("store", ["memory", "t.parquet", "t.arrow"])
@pytest.mark.parametrize("condition", ["true", "id % 5 <> 4"])
def test_a_bad_image_names_its_row_in_the_table(session, rng, tmp_path, store, reader, condition):
    files = [b"spoilt" if number == 37 else encoded(noise(rng, "L", 2, 2)) for number in range(50)]
    table = pa.table({"id": range(50), "file": files})
    in_memory = pa.Table.from_batches(table.to_batches(max_chunksize=10))
    session.register("t", in_memory if store == "memory" else write(table, tmp_path / store, 10))
    frame = session.sql(f"SELECT decode_image(file) AS image FROM t WHERE {condition}")
    with refused("decode_image", "row 37"):
        READERS[reader](frame)


def test_a_filter_keeps_a_bad_image_from_being_decoded(session, rng, tmp_path):
    image = noise(rng)
    table = pa.table({"id": [0, 1], "file": [b"spoilt", encoded(image)]})
    session.register("t", write(table, tmp_path / "t.parquet"))
    [batch] = session.sql("SELECT decode_image(file) AS x FROM t WHERE id > 0").batches(2, shuffle=True)
    assert_same(batch["x"], np.asarray(image)[None])


def jpeg_that_claims(width, height):
    file = encoded(Image.new("RGB", (8, 8)), "JPEG")
    sizes = file.index(b"\xff\xc0") + 5
    return file[:sizes] + struct.pack(">HH", height, width) + file[sizes + 4 :]


@pytest.mark.parametrize(
    ("make", "width", "height"),
    [
        (jpeg_that_claims, 65535, 65000),
        (jpeg_that_claims, 20000, 10000),
        (lambda width, height: png(width, height, 8, 2, []), 20000, 10000),
        (lambda width, height: png(width, height, 16, 6, []), 2**31 - 1, 2**31 - 1),
    ],
)
def test_a_huge_size_is_refused_before_decoding(session, make, width, height):
    """The files lack their pixels, which would be another error."""
    with refused("decode_image", "row 0", f"{width} x {height}", "limit"):
        decoded(session, [make(width, height)])


def resized_by_pillow(pixels, height, width, method):
    """Bytes are rounded after each axis, and which of them Pillow takes first depends on its version."""
    planes = [Image.fromarray(pixels[..., channel]) for channel in range(pixels.shape[-1])]
    planes = [plane.resize((width, plane.height), METHODS[method]) for plane in planes]
    return np.stack([plane.resize((width, height), METHODS[method]) for plane in planes], -1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_resizing(session, rng, method, dtype, channels):
    shapes = [(1, 1), (2, 300), (224, 100), *rng.integers(1, 70, (12, 2))]
    rows = [rng.uniform(0, 256, (*shape, channels)).astype(dtype) for shape in shapes]
    x = variable_column(rows, dtype, [None, None, channels], ["height", "width", "channel"])
    session.register("t", pa.table({"x": x}))
    for height, width in [(1, 1), (7, 100), (32, 24), *rng.integers(1, 90, (3, 2))]:
        found = column(
            session, f"SELECT tensor_resize(x, {{height: {height}, width: {width}}}, '{method}') FROM t"
        )
        assert found.type.shape == [height, width, channels]
        expected = [resized_by_pillow(row, height, width, method) for row in rows]
        assert_rows(found, expected, 1e-5 if method == "bilinear" else 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("permutation", [None, [2, 0, 1]])
def test_resizing_goes_by_name(session, rng, method, permutation):
    pixels = rng.integers(256, size=(3, 9, 14, 2), dtype="uint8")
    names, stored = ["height", "width", "channel"], pixels
    if permutation is None:
        names, stored = ["channel", "height", "width"], pixels.transpose(0, 3, 1, 2)
    x = fixed_column([*stored, None], "uint8", stored.shape[1:], names, permutation)
    session.register("t", pa.table({"x": x}))
    for sizes, size in {"width: 5, height: 20": (20, 5), "height: 4": (4, 14), "width: 14": (9, 14)}.items():
        expected = [resized_by_pillow(row, *size, method).transpose(2, 0, 1) for row in pixels]
        assert_rows(
            column(session, f"SELECT tensor_resize(x, {{{sizes}}}, '{method}') FROM t"), [*expected, None]
        )


@pytest.mark.parametrize(
    ("dtype", "bilinear"),
    [("int16", "float32"), ("int32", "float64"), ("float16", "float16"), ("bool", "float32")],
)
def test_the_dtype_of_a_resized_tensor(session, dtype, bilinear):
    session.register("t", pa.table({"x": fixed_column([np.array([0, 1])], dtype, [2], ["width"])}))
    query = "SELECT tensor_resize(x, {{width: 4}}, '{}') FROM t"
    assert_rows(column(session, query.format("nearest")), [np.array([0, 0, 1, 1], dtype)])
    assert_rows(column(session, query.format("bilinear")), [np.array([0, 0.25, 0.75, 1], bilinear)])


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 0}], ids=str)
def test_batches_of_images(session, rng, tmp_path, options):
    images = [noise(rng, "RGB", *map(int, rng.integers(3, 40, 2))) for _ in range(20)]
    table = pa.table({"id": range(20), "file": [encoded(image) for image in images]})
    session.register("t", write(table, tmp_path / "t.parquet", 6))
    query = (
        "SELECT id, x, tensor_resize(x, {height: 8, width: 12}) AS small "
        "FROM (SELECT id, decode_image(file) AS x FROM t)"
    )
    batches = list(session.sql(query).batches(7, **options))
    assert sorted(number for batch in batches for number in batch["id"]) == list(range(20))
    for batch in batches:
        own = [np.asarray(images[number]) for number in batch["id"]]
        assert_same(batch["x"], collated(own))
        assert_same(batch["small"], np.stack([resized_by_pillow(row, 8, 12, "bilinear") for row in own]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("decode_image(file, 'CMYK')", ["'RGB' or 'L'", "CMYK"]),
        ("decode_image('cat.png')", ["bytes"]),
        ("decode_image(x)", ["bytes"]),
        ("tensor_resize(x, [2, 2])", ["struct"]),
        ("tensor_resize(x, {hight: 2})", ["did you mean 'height'"]),
        ("tensor_resize(x, {height: 0})", ["0"]),
        ("tensor_resize(x, {height: -1})", ["-1"]),
        ("tensor_resize(x, {height: 1.5})", ["1.5"]),
        ("tensor_resize(x, {height: 2}, 'bicubic')", ["'bilinear' or 'nearest'", "bicubic"]),
        ("tensor_resize(x, {height: 2000000000, width: 2000000000})", []),
        ("tensor_resize(tensor_slice(x, 'height', 0, 0), {height: 2})", ["height"]),
    ],
)
def test_bad_calls(session, call, words):
    x = variable_column([np.ones((2, 3))], "uint8", [None, None], ["height", "width"])
    session.register("t", pa.table({"file": [b""], "x": x}))
    with refused(call.split("(")[0], *words):
        column(session, f"SELECT {call} FROM t")


def test_a_bad_image_names_its_row_after_a_join(session, rng, tmp_path):
    files = [b"spoilt" if number == 37 else encoded(noise(rng, "L", 2, 2)) for number in range(50)]
    session.register("t", write(pa.table({"id": range(50), "file": files}), tmp_path / "t.parquet", 10))
    session.register("labels", {"id": np.arange(5000)[::-1]})
    with refused("decode_image", "t.parquet", "row 37"):
        session.sql("SELECT decode_image(file) FROM t JOIN labels USING (id)").to_arrow()
