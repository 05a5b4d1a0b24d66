"""Sparse and bfloat16 data from other libraries, and sparse files whose indices cannot be trusted."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import xarray as xr
from encoded import assert_alike, mostly_zeros, result, sparse_field, table_of, type_of
from support import refused, write

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

TORCH_LAYOUTS = {
    "COO": lambda x: x.to_sparse(),
    "hybrid": lambda x: x.to_sparse(1),
    "CSR": lambda x: x.to_sparse_csr(),
    "CSC": lambda x: x.to_sparse_csc(),
    "BSR": lambda x: x.to_sparse_bsr((2, 3)),
}


@pytest.mark.parametrize("layout", TORCH_LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
@pytest.mark.parametrize("density", [0, 0.3])
def test_torch(session, rng, layout, dtype, density):
    x = mostly_zeros(rng, dtype.replace("bfloat16", "float32"), (8, 6), density)
    x[-1] = 0
    session.register("t", {"x": TORCH_LAYOUTS[layout](torch.from_numpy(x).to(getattr(torch, dtype)))})
    assert type_of(session, "x") == f"sparse {dtype}[6]"
    assert_alike(result(session, "SELECT x FROM t"), list(x))


@pytest.mark.parametrize("sparse_dims", [1, 2, 3, 4])
def test_torch_of_higher_rank(session, rng, sparse_dims):
    x = mostly_zeros(rng, "float32", (5, 2, 3, 4), 0.1, specials=True)
    session.register("t", {"x": torch.from_numpy(x).to_sparse(sparse_dims)}, {"x": {"dims": list("abc")}})
    assert type_of(session, "x") == "sparse float32[a=2, b=3, c=4]"
    assert_alike(result(session, "SELECT x FROM t"), list(x))


def test_entries_out_of_order_repeated_or_zero(session):
    at, values = [[1, 0, 1, 1, 0, 0], [2, 3, 0, 2, 1, 1]], np.float32([1, 2, 0, 4, 5, -5])
    sources = [
        torch.sparse_coo_tensor(at, values, (3, 4), requires_grad=True),
        scipy.sparse.coo_array((values, at), (3, 4)),
        scipy.sparse.csr_array((np.float32([5, 2, -5, 1, 0, 4]), [1, 3, 1, 2, 0, 2], [0, 3, 6, 6]), (3, 4)),
    ]
    for source in sources:
        session.register("t", {"x": source})
        expected = np.float32([[0, 0, 0, 2], [0, 0, 5, 0], [0, 0, 0, 0]])
        assert_alike(result(session, "SELECT x FROM t"), list(expected))
        assert result(session, "SELECT tensor_count_nonzero(x) FROM t") == [1, 1, 0]
        assert result(session, "SELECT cardinality(tensor_nonzero(x)) FROM t") == [1, 1, 0]
        assert result(session, "SELECT count(DISTINCT x * 0) FROM t") == [1]
    assert sources[2].nnz == 6, "the caller's array was changed"


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize(("kind", "dtype"), [("array", "float64"), ("matrix", "int16"), ("array", "bool")])
def test_scipy(session, rng, format, kind, dtype):
    x = mostly_zeros(rng, dtype, (8, 6))
    session.register("t", {"x": getattr(scipy.sparse, f"{format}_{kind}")(x)})
    assert type_of(session, "x") == f"sparse {dtype}[6]"
    assert_alike(result(session, "SELECT x FROM t"), list(x))


@pytest.mark.parametrize("make", [scipy.sparse.csr_array, lambda row: torch.from_numpy(row).to_sparse()])
def test_a_list_of_sparse_arrays_and_a_list_of_rows(session, rng, make):
    x = [mostly_zeros(rng, "float32", (length, 5)) for length in (2, 0, 3)] + [None]
    sparse = [None if row is None else make(row) for row in x]
    for source, column in [
        ({"x": sparse}, "x"),
        ([{"x": row} for row in sparse], "x"),
        ({"acts": {"mlp": sparse}}, "acts['mlp']"),
    ]:
        session.register("t", source)
        assert type_of(session, column) == "sparse float32[?, 5]"
        assert_alike(result(session, f"SELECT {column} FROM t"), x)


def test_sparse_rows_must_agree(session):
    with refused("'x'", "float32", "float64"):
        session.register("t", {"x": [torch.ones(2).to_sparse(), torch.ones(2).double().to_sparse()]})


def test_a_sparse_array_of_no_rows(session):
    session.register("t", {"x": scipy.sparse.csr_array((0, 4))})
    assert session.table("t").to_numpy("x").shape == (0, 4)


BFLOAT16 = {
    "torch": lambda x: torch.from_numpy(x).bfloat16(),
    "torch, strided": lambda x: torch.from_numpy(x.T.copy()).bfloat16().permute(2, 1, 0).requires_grad_(),
    "ml_dtypes": lambda x: x.astype(ml_dtypes.bfloat16),
    "ml_dtypes, strided": lambda x: x.astype(ml_dtypes.bfloat16, order="F"),
    "xarray": lambda x: xr.DataArray(x.astype(ml_dtypes.bfloat16)),
}


@pytest.mark.parametrize("library", BFLOAT16)
@pytest.mark.parametrize("form", ["array", "list", "rows"])
def test_bfloat16(session, rng, library, form):
    x = mostly_zeros(rng, "float32", (4, 3, 2), 0.9, specials=True) * np.float32(2.0**100)
    given = BFLOAT16[library](x)
    sources = {"array": {"x": given}, "list": {"x": list(given)}, "rows": [{"x": row} for row in given]}
    session.register("t", sources[form])
    assert type_of(session, "x").startswith("bfloat16[")
    assert_alike(result(session, "SELECT x FROM t"), list(x))


def test_one_bfloat16_for_each_row_is_a_float32(session):
    session.register(
        "t", {"x": torch.tensor([1.5, -2]).bfloat16(), "y": np.array([3, 4], ml_dtypes.bfloat16)}
    )
    assert_alike(session.sql("SELECT x * y AS z FROM t").to_numpy("z"), np.float32([4.5, -8]))


def test_pairs_of_bytes_are_no_numbers_unless_the_type_says_so(session):
    pairs = pa.array([[b"ab", b"cd"]], pa.list_(pa.binary(2), 2))
    session.register("t", pa.table({"x": pairs}))
    assert session.table("t").to_arrow()["x"].to_pylist() == [[b"ab", b"cd"]]


@pytest.mark.parametrize("first", ["", "import torch"], ids=["torch last", "torch first"])
def test_torch_gets_bfloat16_whatever_the_order_of_imports(first):
    script = f"""{first}
import tensql
frame = tensql.sql("SELECT tensor_cast([1.5, -2.0], 'bfloat16') AS x")
print(frame.to_numpy("x").dtype)
x = frame.to_torch("x")
print(x.dtype, x.tolist())
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert printed.stdout == "float32\ntorch.bfloat16 [[1.5, -2.0]]\n", printed.stderr


STORAGE = pa.struct(
    {"shape": pa.list_(pa.int32(), 2), "indices": pa.list_(pa.int64()), "values": pa.list_(pa.float32())}
)
GOOD = {"shape": [2, 3], "indices": [1, 4], "values": [5, 6]}
FAULTS = {
    "past the end": ({"indices": [1, 6]}, ["index 6", "out of range"]),
    "far past the end": ({"indices": [1, 2**62]}, [2**62, "out of range"]),
    "negative": ({"indices": [-1, 4]}, ["index -1", "out of range"]),
    "in no elements": ({"shape": [0, 3]}, ["out of range"]),
    "unsorted": ({"indices": [4, 1]}, ["ascend", "1 follows 4"]),
    "repeated": ({"indices": [4, 4]}, ["ascend"]),
    "too few values": ({"values": [5]}, ["2 indices", "1 values"]),
    "null index": ({"indices": [1, None]}, ["null"]),
    "null value": ({"values": [None, 1]}, ["null"]),
    "null indices": ({"indices": None}, ["'indices'"]),
    "negative size": ({"shape": [-2, 3]}, ["-2"]),
    "another size": ({"shape": [2, 4]}, ["4"]),
}


def faulty(change, row=7):
    rows = [GOOD | change if number == row else GOOD for number in range(10)]
    return table_of((sparse_field("x", STORAGE, [None, 3]), pa.array(rows, STORAGE)))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_a_faulty_row_is_named(session, tmp_path, fault, format):
    change, words = FAULTS[fault]
    session.register("t", write(faulty(change), tmp_path / f"t.{format}", rows=3))
    for call in "x", "tensor_sum(x)", "tensor_dense(x)", "tensor_select(x, 1, 1)", "tensor_max_agg(x, 0)":
        with refused("row 7", *words):
            session.sql(f"SELECT {call} FROM t").to_arrow()


def test_every_way_out_refuses_a_faulty_row(session, tmp_path):
    session.register("t", write(faulty({"indices": [4, 1]}), tmp_path / "t.parquet", rows=3))
    frame = session.table("t")
    for read in [
        frame.to_numpy,
        frame.to_polars,
        lambda: frame[7],
        lambda: list(frame.batches(2, format="numpy")),
        lambda: session.sql(f"COPY t TO '{tmp_path}/copy.parquet'"),
    ]:
        with refused("row 7", "ascend"):
            read()


def test_a_faulty_row_in_memory_is_named(session):
    with refused("row 7", "out of range"):
        session.register("t", faulty({"indices": [1, 6]}))
        result(session, "SELECT tensor_sum(x) FROM t")


def test_narrow_indices_stored_zeros_and_what_lies_under_a_null(session, tmp_path):
    kind = pa.struct([STORAGE[0], ("indices", pa.list_(pa.uint16())), STORAGE[2]])
    parts = pa.array([GOOD | {"values": [0, 6]}, GOOD | {"indices": [9, 2]}, GOOD], kind).flatten()
    array = pa.StructArray.from_arrays(parts, fields=kind, mask=pa.array([False, True, False]))
    session.register("t", write(table_of((sparse_field("x", kind, [2, 3]), array)), tmp_path / "t.arrow"))
    expected = [np.float32([[0, 0, 0], [0, 6, 0]]), None, np.float32([[0, 5, 0], [0, 6, 0]])]
    assert_alike(result(session, "SELECT tensor_dense(x) FROM t"), expected)
    assert result(session, "SELECT tensor_count_nonzero(x) FROM t") == [1, None, 2]
