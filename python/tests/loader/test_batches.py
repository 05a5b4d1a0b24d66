"""Frame.batches gives what padding and stacking the rows with NumPy gives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import tensql
import torch
from support import (
    DTYPES,
    assert_rows,
    assert_same,
    collated,
    fixed_column,
    list_column,
    random_array,
    refused,
    variable_column,
    write,
)

pytestmark = pytest.mark.filterwarnings("error")

X = [np.array([1, 2]), np.array([3]), np.array([4, 5, 6])]


@pytest.fixture(params=["numpy", "torch"])
def format(request):
    return request.param


def as_numpy(array, format):
    """A batch's array, once it is found to be of the format, contiguous and writable."""
    assert type(array) is {"numpy": np.ndarray, "torch": torch.Tensor}[format]
    array = array.numpy() if format == "torch" else array
    assert array.flags.c_contiguous and array.flags.writeable and array.flags.aligned
    return array


def frame_of(session, col_cfg=None, **columns):
    session.register("t", pa.table(columns), col_cfg)
    return session.table("t")


@pytest.mark.parametrize("size", [1, 4, 11, 23, 100])
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_span_shards(session, tmp_path, rng, format, size, side, drop_last):
    rows = [random_array(rng, "float32", (rng.integers(0, 9), 3, rng.integers(1, 4))) for _ in range(23)]
    table = pa.table({"id": range(23), "x": variable_column(rows, "float32", [None, 3, None])})
    for start in range(0, 23, 5):
        write(table.slice(start, 5), tmp_path / f"{start:02}.arrow", rows=3)
    session.register("t", tmp_path, "x: {dyn_dim: 1}")
    batches = list(session.table("t").batches(size, format, pad_value=-1, side=side, drop_last=drop_last))
    for batch, start in zip(batches, range(0, 23 - (size - 1) * drop_last, size), strict=True):
        assert list(batch) == ["id", "x"]
        assert_same(as_numpy(batch["id"], format), np.arange(23)[start : start + size])
        swapped = [row.swapaxes(0, 1) for row in rows[start : start + size]]
        assert_same(as_numpy(batch["x"], format), collated(swapped, -1, side))


def test_large_rows_arrive_in_order_under_a_filter(session):
    rows = [np.full((30_000 + number % 5, 2), number, "int32") for number in range(90)]
    frame_of(session, id=range(90), x=variable_column(rows, "int32", [None, 2]))
    kept = [row for number, row in enumerate(rows) if number % 3]
    batches = session.sql("SELECT x FROM t WHERE id % 3 > 0").batches(7)
    for batch, start in zip(batches, range(0, 60, 7), strict=True):
        assert_same(batch["x"], collated(kept[start : start + 7]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(session, rng, format, dtype):
    uneven = [random_array(rng, dtype, (size, 3)) for size in (2, 0, 9)]
    even, numbers = random_array(rng, dtype, (3, 2, 5)), random_array(rng, dtype, 3)
    frame = frame_of(
        session,
        uneven=variable_column(uneven, dtype, [None, 3]),
        even=fixed_column(even, dtype, [2, 5]),
        number=numbers,
    )
    [batch] = frame.batches(3, format, pad_value=1)
    for name, expected in {"uneven": collated(uneven, 1), "even": even, "number": numbers}.items():
        assert_same(as_numpy(batch[name], format), expected)


def test_a_batch_without_elements(session, format):
    [batch] = frame_of(session, x=list_column([[], []], "float32", 1)).batches(2, format)
    assert_same(as_numpy(batch["x"], format), np.zeros((2, 0), "float32"))


def test_no_rows_give_no_batches(session):
    frame_of(session, x=X)
    assert list(session.sql("SELECT x FROM t WHERE tensor_len(x) > 9").batches(2)) == []


@pytest.mark.parametrize(
    ("pad_value", "a", "b"),
    [
        (None, -100, 0),
        (7, 7, 7),
        (0, 0, 0),
        (np.int8(-3), -3, -3),
        (2.0, 2, 2),
        (torch.tensor(5), 5, 5),
        ({"b": 9}, -100, 9),
        ({"a": 1, "b": 2}, 1, 2),
        ({}, -100, 0),
    ],
)
def test_pad_value_forms(session, pad_value, a, b):
    [batch] = frame_of(session, "a: {pad_value: -100}", a=X, b=X).batches(3, pad_value=pad_value)
    assert_same(batch["a"], collated(X, a))
    assert_same(batch["b"], collated(X, b))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint64", 2**64 - 1),
        ("int64", -(2**63)),
        ("int64", 2**53 + 1),
        ("float64", 0.1),
        ("float32", 0.1),
        ("float32", np.nan),
        ("float16", -np.inf),
        ("float64", 1e-300),
        ("bool", True),
    ],
)
def test_pad_values_are_exact(session, dtype, value):
    rows = [row.astype(dtype) for row in X]
    [batch] = frame_of(session, x=variable_column(rows, dtype, [None])).batches(3, pad_value=value)
    assert_same(batch["x"], collated(rows, value))


def test_one_pad_value_need_not_suit_columns_that_are_never_padded(session):
    [batch] = frame_of(session, x=X, flag=[True, False, True]).batches(3, pad_value=-100)
    assert_same(batch["x"], collated(X, -100))
    assert_same(batch["flag"], np.array([True, False, True]))


def test_a_struct_is_a_dict(session, format):
    rows = [{"a.b": row.tolist(), "inner": {"n": len(row), "word": "w" * len(row)}} for row in X]
    [batch] = frame_of(session, s=rows).batches(3, format, pad_value={"s": -1})
    assert_same(as_numpy(batch["s"]["a.b"], format), collated(X, -1))
    assert_same(as_numpy(batch["s"]["inner"]["n"], format), np.array([2, 1, 3]))
    assert batch["s"]["inner"]["word"] == ["ww", "w", "www"]


def test_a_map_is_a_dict_of_unpadded_arrays_for_each_row(session, format):
    maps = [{8: X[0], 3: X[1]}, None, {}, {5: X[2]}]
    rows = [None if row is None else {"latents": list(row), "per_latent": list(row.values())} for row in maps]
    batches = frame_of(session, "sae: {per_latent: true}", sae=rows).batches(3, format)
    found = [row for batch in batches for row in batch["sae"]]
    assert [row and list(row) for row in found] == [[8, 3], None, {}, [5]]
    for ours, theirs in zip(found, maps, strict=True):
        for latent in theirs or ():
            assert_same(as_numpy(ours[latent], format), theirs[latent])


def test_text_and_plain_lists_are_lists(session, format):
    columns = {
        "text": ["é", None, ""],
        "words": [["a"], [], None],
        "ids": [[1], [2, 3], []],
        "raw": [b"\0", b"", b"x"],
    }
    batches = list(frame_of(session, "ids: {non_tensor: true}", **columns).batches(2, format))
    assert batches == [{name: rows[start : start + 2] for name, rows in columns.items()} for start in (0, 2)]


@pytest.mark.parametrize("rows", [[[1], [2], None], [1, 2, None], [{"a": [1]}, {"a": [2]}, None]])
def test_a_null_row_is_an_error_that_suggests_a_filter(session, rows):
    batches = frame_of(session, x=rows).batches(2)
    assert list(next(batches)) == ["x"]
    with refused("column 'x'", "null", "IS NOT NULL"):
        next(batches)
    with refused("have failed"):
        next(batches)
    assert len(list(session.sql("SELECT x FROM t WHERE x IS NOT NULL").batches(1))) == 2


@pytest.mark.parametrize(
    ("bad", "cause"), [([[1], [2, 3]], "not rectangular"), ([[None]], "tensor_fill_null")]
)
def test_a_bad_row_is_an_error(session, bad, cause):
    with refused("column 'x'", cause):
        list(frame_of(session, x=[[[1]], bad]).batches(1))


@pytest.mark.parametrize("on_disk", [True, False])
@pytest.mark.parametrize("size", [1, 2, 4])
def test_writing_to_an_array_changes_nothing_else(session, tmp_path, format, on_disk, size):
    values = np.arange(1, 65, dtype="float32").reshape(4, 16)
    table = pa.table({"x": fixed_column(values, "float32", [16]), "n": values[:, 0].copy()})
    path = write(table, tmp_path / "t.arrow")
    saved = path.read_bytes()
    session.register("t", path if on_disk else table)
    frame = session.sql("SELECT x, x AS twin, n FROM t")
    (first, *later), again = list(frame.batches(size, format)), next(frame.batches(size, format))
    first["x"][...] = 0
    first["n"][...] = 0

    assert not first["x"].any()
    assert_same(as_numpy(first["twin"], format), values[:size])
    assert_same(np.concatenate([as_numpy(batch["x"], format) for batch in [again, *later]]), values)
    for source in (table, frame.to_arrow()):
        assert_rows(source["x"], list(values))
        assert source["n"].to_pylist() == values[:, 0].tolist()
    assert path.read_bytes() == saved


def test_loaders_are_independent_and_may_be_abandoned(session):
    frame = frame_of(session, n=range(50_000))
    first, second = frame.batches(10), frame.batches(10)
    assert [next(loader)["n"][0] for loader in (first, first, second, first)] == [0, 10, 0, 20]
    del first
    assert next(second)["n"][0] == 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"size": 0}, "size must be a whole number of 1 or more"),
        ({"size": 2.5}, "size must be a whole number"),
        ({"size": True}, "size must be a whole number"),
        ({"format": "jax"}, "format is 'numpy' or 'torch'"),
        ({"side": "top"}, "the side is 'right' or 'left'"),
        ({"side": None}, "'right' or 'left'"),
        ({"pad_value": "0"}, "pad_value must be a number"),
        ({"pad_value": np.zeros(2)}, "pad_value must be a number"),
        ({"pad_value": 0.5}, "int64 cannot hold the value 0.5"),
        ({"pad_value": 2**63}, "int64 cannot hold the value"),
        ({"pad_value": {"token": 0}}, "did you mean 'tokens'"),
    ],
)
def test_bad_arguments_fail_before_the_first_batch(session, arguments, cause):
    with refused(cause):
        frame_of(session, tokens=X).batches(**{"size": 2} | arguments)


def test_two_columns_of_one_name(session):
    frame_of(session, x=[1])
    with refused("two columns are called 'x'"):
        session.sql("SELECT a.x, b.x FROM t a, t b").batches(1)


def test_threads_that_share_a_pass_are_told_so_and_lose_no_row(session):
    batches, ids = session.sql("SELECT value AS id FROM range(200000)").batches(1000, "numpy"), []

    def read(_):
        try:
            for batch in batches:
                ids.extend(batch["id"].tolist())
        except tensql.Error as error:
            assert "another thread is reading" in str(error)

    batches = iter(batches)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(read, range(3)))
    assert sorted(ids) == list(range(200000))
