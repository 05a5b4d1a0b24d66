"""What `register` takes besides a path: streams, Polars frames, datasets and dicts of arrays."""

import gc

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr
from support import DTYPES, assert_rows, column, random_array, records, refused

VALUES = np.arange(24, dtype="float32").reshape(4, 2, 3)
WINDS = xr.DataArray(
    VALUES, dims=["sample", "time", "wind"], coords={"wind": ["u", "v", "w"], "time": [5, 6]}
)


def stored(session, values, col_cfg=None):
    session.register("t", {"x": values}, col_cfg)
    return column(session, "SELECT x FROM t")


def type_of(session):
    return column(session, "SELECT tensor_type(x) FROM t")[0].as_py()


def test_a_stream_is_read_at_once(session):
    read = []

    def batches():
        for number in range(3):
            read.append(number)
            yield pa.record_batch({"n": [number]})

    session.register("t", pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches()))
    assert read == [0, 1, 2]
    assert column(session, "SELECT n FROM t").to_pylist() == [0, 1, 2]


def test_a_stream_that_fails(session):
    def batches():
        yield pa.record_batch({"n": [1]})
        raise OSError("the disk is gone")

    with refused("the disk is gone"):
        session.register("t", pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches()))


def test_a_frame_of_the_same_session(session):
    stored(session, WINDS)
    session.register("t", session.sql("SELECT x * 2 AS x FROM t"))
    assert type_of(session) == "float32[time=(5, 6), wind={u, v, w}]"
    assert_rows(column(session, "FROM t"), list(VALUES * 2))


@pytest.mark.parametrize("lazy", [False, True])
def test_polars(session, lazy):
    uneven = [[1], [], None, [2, 3]]
    frame = pl.DataFrame({"x": VALUES, "uneven": uneven, "text": list("abcd")})
    session.register("t", (frame.lazy() if lazy else frame).slice(1), "x: {dims: [time, wind]}")
    assert type_of(session) == "float32[time=2, wind=3]"
    assert_rows(column(session, "SELECT x FROM t"), list(VALUES[1:]))
    assert records(session, "SELECT text, tensor_sum(uneven) AS n FROM t") == [
        {"text": "b", "n": 0},
        {"text": "c", "n": None},
        {"text": "d", "n": 5},
    ]


UNEVEN = [np.full((1 + number % 3, 2), number, "int16") for number in range(4)]


@pytest.fixture
def dataset():
    features = datasets.Features(
        id=datasets.Value("int64"),
        x=datasets.Array2D((2, 3), "float32"),
        uneven=datasets.Array2D((None, 2), "int16"),
        tokens=datasets.List(datasets.Value("int64")),
    )
    columns = {"id": range(4), "x": VALUES, "uneven": UNEVEN, "tokens": [[7] * size for size in range(4)]}
    return datasets.Dataset.from_dict(columns, features)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda rows: rows, id="whole"),
        pytest.param(lambda rows: rows.select([3, 0, 3]), id="select"),
        pytest.param(lambda rows: rows.select(range(1, 3)), id="range"),
        pytest.param(lambda rows: rows.select([]), id="none"),
        pytest.param(lambda rows: rows.shuffle(seed=1), id="shuffle"),
        pytest.param(lambda rows: rows.filter(lambda row: row["id"] % 2), id="filter"),
        pytest.param(lambda rows: rows.with_format("torch").select([2, 1]), id="formatted"),
        pytest.param(lambda rows: datasets.concatenate_datasets([rows, rows]).select([7, 1, 4]), id="joined"),
    ],
)
def test_a_dataset_has_the_rows_that_it_shows(session, dataset, change):
    dataset = change(dataset)
    order = [int(row["id"]) for row in dataset]
    session.register("t", dataset)
    table = session.table("t").to_arrow()
    assert table["id"].to_pylist() == order
    assert_rows(table["x"], [VALUES[number] for number in order])
    assert_rows(table["uneven"], [UNEVEN[number] for number in order])
    assert_rows(table["tokens"], [np.full(number, 7) for number in order])


def test_a_dataset_keeps_its_declared_shapes(session, dataset):
    session.register("t", dataset.shuffle(seed=0), "x: {dims: [time, wind]}")
    assert repr(session.sql("SELECT x FROM t")).splitlines()[2] == "float32[time=2, wind=3]"
    assert repr(session.sql("SELECT uneven FROM t")).splitlines()[2] == "int16[?, 2]"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: datasets.DatasetDict(train=rows, test=rows), "split"),
        (lambda rows: rows.to_iterable_dataset(), "IterableDataset"),
        (lambda rows: rows.with_transform(lambda batch: batch), "transform"),
    ],
)
def test_datasets_that_are_not_one_table(session, dataset, change, cause):
    with refused(cause):
        session.register("t", change(dataset))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "kind", [np.asarray, torch.from_numpy, xr.DataArray], ids=["numpy", "torch", "xarray"]
)
def test_the_first_axis_is_the_rows(session, rng, dtype, kind):
    for shape in [(5,), (5, 1), (3, 2, 5)]:
        values = random_array(rng, dtype, shape)
        assert_rows(stored(session, kind(values)), [np.asarray(row) for row in values])


LAYOUTS = {
    "transposed": VALUES.transpose(2, 0, 1),
    "fortran": np.asfortranarray(VALUES),
    "strided": VALUES[::2, :, ::2],
    "reversed": VALUES[::-1, ::-1],
    "one column": VALUES[:, 0, 1],
    "broadcast": np.broadcast_to(VALUES[0], (5, 2, 3)),
    "big-endian": VALUES.astype(">f4"),
    "big-endian numbers": np.arange(3, dtype=">i8"),
    "unaligned": np.frombuffer(b"\0" + VALUES.tobytes(), "float32", offset=1).reshape(4, 6),
    "transposed bool": (VALUES % 5 > 2).T,
    "no rows": VALUES[:0],
    "no elements": VALUES[:, :0],
    "no elements at the end": VALUES[:, :, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(session, layout):
    values = LAYOUTS[layout]
    native = values.astype(values.dtype.newbyteorder("="))
    assert_rows(stored(session, values), [np.asarray(row) for row in native])


def test_torch_views_and_gradients(session):
    weights = torch.tensor(VALUES, requires_grad=True)
    assert_rows(
        stored(session, (weights * 2).permute(1, 2, 0)[1:]), list((VALUES * 2).transpose(1, 2, 0)[1:])
    )


def test_bfloat16_reaches_arrow_as_float32(session):
    values = np.array([[1.5, -(2.0**100)], [2.0**-100, np.inf]], "float32")
    assert_rows(stored(session, torch.from_numpy(values).bfloat16()), list(values))


@pytest.mark.parametrize(
    "kind", [np.asarray, torch.from_numpy, xr.DataArray], ids=["numpy", "torch", "xarray"]
)
def test_a_contiguous_array_is_shared(session, kind):
    values = VALUES.copy()
    found = stored(session, kind(values)).chunk(0).storage.values
    assert found.buffers()[1].address == values.ctypes.data


def test_the_table_keeps_its_arrays_alive(session):
    session.register("t", {"x": torch.ones(100, 1000), "y": np.ones((100, 1000))})
    gc.collect()
    assert column(session, "SELECT sum(tensor_sum(x + y)) FROM t").to_pylist() == [200_000]


def test_masked_elements_are_null(session):
    assert stored(session, np.ma.masked_equal([1, 2, 3], 2)).to_pylist() == [1, None, 3]
    masked = np.ma.masked_where(VALUES % 5 == 0, VALUES).swapaxes(1, 2)
    session.register("t", {"x": masked})
    assert_rows(column(session, "SELECT tensor_fill_null(x, -1) FROM t"), list(masked.filled(-1)))
    with refused("tensor_fill_null"):
        column(session, "SELECT tensor_sum(x) FROM t")


def test_xarray_gives_names_labels_and_coordinates(session):
    stored(session, WINDS.transpose("sample", "wind", "time"))
    assert type_of(session) == "float32[wind={u, v, w}, time=(5, 6)]"
    assert_rows(column(session, "SELECT x['v'] FROM t"), list(VALUES[:, :, 1]))


def test_an_xarray_dataset(session):
    session.register("t", xr.Dataset({"x": WINDS, "scale": ("sample", np.arange(4, dtype="float32"))}))
    assert_rows(column(session, "SELECT x['w'] * scale FROM t"), [VALUES[n, :, 2] * n for n in range(4)])


def test_col_cfg_applies_to_arrays(session):
    found = stored(session, VALUES, {"x": {"dyn_dim": 1, "dims": ["wind", "time"], "dtype": "int8"}})
    assert type_of(session) == "int8[wind=3, time=2]"
    assert_rows(found, list(VALUES.swapaxes(1, 2).astype("int8")))


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(2,), (0,), (3,)], "?"),
        ([None, (1, 3), (4, 3), None], "?, 3"),
        ([(2, 3, 1), (2, 3, 4)], "2, 3, ?"),
    ],
)
def test_a_list_of_arrays(session, rng, kind, shapes, expected):
    rows = [shape and random_array(rng, "float16", shape[::-1]).T for shape in shapes]
    assert_rows(stored(session, [None if row is None else kind(row) for row in rows]), rows)
    assert repr(session.table("t")).splitlines()[2] == f"float16[{expected}]"


def test_other_columns_are_as_pyarrow_reads_them(session):
    columns = {"a": ["é", None], "b": np.array(["x", "yz"]), "c": pa.array([1, None]), "d": [{"n": 1}, None]}
    session.register("t", columns | {"e": pa.chunked_array([[0.5], [1.5]]), "f": [[1], [2, 3]]})
    assert records(session, "SELECT a, b, c, d, e, tensor_sum(f) AS f FROM t") == [
        {"a": "é", "b": "x", "c": 1, "d": {"n": 1}, "e": 0.5, "f": 1},
        {"a": None, "b": "yz", "c": None, "d": None, "e": 1.5, "f": 5},
    ]


@pytest.mark.parametrize(
    "bad",
    [
        pytest.param(np.zeros((3, 2)), id="longer"),
        pytest.param(np.zeros((2, 2), "complex64"), id="complex"),
        pytest.param(torch.zeros(2, dtype=torch.complex64), id="complex torch"),
        pytest.param(np.array(1.0), id="rank 0"),
        pytest.param(7, id="a number"),
        pytest.param("ab", id="text"),
        pytest.param([np.zeros(2), np.zeros((2, 2))], id="two ranks"),
        pytest.param([1, "a"], id="mixed"),
        pytest.param(np.array([["a"], ["b"]]), id="a tensor of text"),
    ],
)
def test_a_bad_column_is_named(session, bad):
    with refused("'culprit'"):
        session.register("t", {"id": [1, 2], "culprit": bad})


@pytest.mark.parametrize("columns", [{}, {1: [1]}], ids=str)
def test_a_dict_needs_named_columns(session, columns):
    with refused("column"):
        session.register("t", columns)


def test_the_coordinates_of_the_rows_must_agree(session):
    grid = xr.DataArray(np.eye(2), coords={"time": ["a", "b"], "lat": [10.0, 20.0]})
    with refused("'x'", "'y'", "coordinates along 'time'"):
        session.register("t", {"x": grid, "y": grid.sortby("time", ascending=False)})


def test_one_array_is_no_table(session):
    with refused("{'x': array}"):
        session.register("t", xr.DataArray(np.eye(2)))


def test_a_column_that_lacks_the_rows_is_named(session):
    grids = xr.Dataset({"x": (("time", "lat"), np.zeros((3, 2))), "height": ("lat", [5.0, 6.0])})
    with refused("column 'height' has its rows along 'lat'"):
        session.register("t", dict(grids))
