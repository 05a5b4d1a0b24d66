"""Cosines of stored 16-bit vectors with one constant, which take a single pass."""

import numpy as np
import pyarrow as pa
import pytest
from ml_dtypes import bfloat16
from support import to_rows, variable_column

HALVES = [np.float16, bfloat16]


def cosines(x, vector):
    x, vector = x.astype("float64"), vector.astype("float64")
    with np.errstate(invalid="ignore"):
        return x @ vector / np.linalg.norm(x, axis=-1) / np.linalg.norm(vector)


def check(session, x, vector):
    session.register("t", {"x": x}, {"x": {"dims": ["pos", "d"]}})
    for sides in ["x, tensor($v, ['d'])", "tensor($v, ['d']), x"]:
        found = session.sql(f"SELECT tensor_cosine({sides}) FROM t", {"v": vector}).to_arrow()[0]
        found = np.stack(to_rows(found))
        assert found.dtype == "float32" and not (abs(found) > 1).any()
        np.testing.assert_allclose(found, cosines(x, vector), rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "shape", [(5, 3, 31), (5, 3, 32), (7, 1, 33), (3, 2, 4099), (1, 9001, 1021), (4, 0, 64)]
)
def test_any_size(session, rng, dtype, shape):
    check(session, rng.normal(size=shape).astype(dtype), rng.normal(size=shape[-1]).astype("float32"))


@pytest.mark.parametrize(
    ("dtype", "scales"), [(np.float16, [2e-7, 1e4]), (bfloat16, [1e-37, 1e-22, 1e19, 1e37])]
)
def test_extreme_vectors(session, rng, dtype, scales):
    vector = rng.normal(size=70).astype(dtype)
    x = np.stack([rng.normal(size=70) * scale for scale in [0, 1, 1, *scales]] + [vector, -vector])
    x[1, 69], x[2, 0] = np.nan, np.inf
    check(session, x.astype(dtype)[None], vector)
    check(session, x.astype(dtype)[None], vector * dtype(0))


def test_ragged_and_null_rows(session, rng):
    rows = [
        None if length == 2 else rng.normal(size=(length, 40)).astype("float16") for length in [3, 0, 2, 1, 9]
    ]
    vector = rng.normal(size=40).astype("float32")
    session.register("t", pa.table({"x": variable_column(rows, "float16", [None, 40], ["pos", "d"])}))
    found = session.sql("SELECT tensor_cosine(x, tensor($v, ['d'])) FROM t", {"v": vector}).to_arrow()[0]
    for ours, row in zip(to_rows(found), rows, strict=True):
        if row is None:
            assert ours is None
        else:
            np.testing.assert_allclose(ours, cosines(row, vector), rtol=0, atol=1e-6)
