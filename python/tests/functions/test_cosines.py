"""Cosines of stored 16-bit vectors, which take a single pass, and of vectors with extreme norms."""

import numpy as np
import pyarrow as pa
import pytest
from ml_dtypes import bfloat16
from support import refused, to_rows, variable_column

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


@pytest.mark.parametrize(
    ("dtype", "powers"), [(bfloat16, [123, -130]), (np.float32, [123, -145]), (np.float64, [1019, -1070])]
)
@pytest.mark.parametrize("size", [7, 300])
@pytest.mark.parametrize("dims", [["pos", "d"], ["d", "pos"]])
def test_norms_that_the_dtype_cannot_hold(session, rng, dtype, powers, size, dims):
    """A power of two changes no direction, so the oracle has the small integers before they are scaled."""
    x, y = rng.choice([-30.0, 29, 31], (2, 3, 3, size))
    scales = np.ldexp(1.0, [0, *powers])
    sides = {"x": x * scales[:, None], "y": y * scales[:, None, None]}
    sides = {
        name: (side if dims[0] == "pos" else side.swapaxes(1, 2)).astype(dtype)
        for name, side in sides.items()
    }
    session.register(
        "t", {name: side.copy() for name, side in sides.items()}, {name: {"dims": dims} for name in sides}
    )
    unit_x, unit_y = (side / np.linalg.norm(side, axis=-1, keepdims=True) for side in (x, y))
    others = ", ".join(f"tensor_cosine(x, tensor($v{number}, ['d'])) AS c{number}" for number in range(3))
    found = session.sql(
        f"""SELECT tensor_permute(tensor_normalize(x, 'd'), ['pos', 'd']) AS unit,
        tensor_cosine(x, y, 'd') AS pair, {others} FROM t""",
        {f"v{number}": (y[0, 0] * scale).astype(dtype) for number, scale in enumerate(scales)},
    ).to_numpy()
    error = 1e-14 if dtype == np.float64 else 1e-6
    np.testing.assert_allclose(found["unit"], unit_x, atol=4e-3 if dtype == bfloat16 else error)
    np.testing.assert_allclose(found["pair"], (unit_x * unit_y).sum(-1), atol=error)
    for number in range(3):
        np.testing.assert_allclose(found[f"c{number}"], unit_x @ unit_y[0, 0], atol=error)


@pytest.mark.parametrize("dim", ["pos", "d"])
@pytest.mark.parametrize("longest", [5, 400])
def test_ragged_rows_with_extreme_norms(session, rng, dim, longest):
    rows = [rng.choice([-30.0, 29, 31], (length, 40)) for length in [2, longest, 1, longest - 1]]
    scaled = [
        np.ldexp(row, power).astype("float32") for row, power in zip(rows, [0, 123, 0, -145], strict=True)
    ]
    session.register("t", pa.table({"x": variable_column(scaled, "float32", [None, 40], ["pos", "d"])}))
    found = session.sql(
        f"SELECT tensor_normalize(x, '{dim}'), tensor_cosine(x, -x, '{dim}') FROM t"
    ).to_arrow()
    for unit, cosine, row in zip(to_rows(found[0]), to_rows(found[1]), rows, strict=True):
        np.testing.assert_allclose(
            unit, row / np.linalg.norm(row, axis=int(dim == "d"), keepdims=True), atol=1e-6
        )
        np.testing.assert_allclose(cosine, -1, atol=1e-6)


def test_a_size_that_only_happens_to_be_1_is_not_stretched(session):
    columns = {name: [np.ones((length, 40), "float16")] for name, length in [("x", 5), ("y", 1)]}
    columns = {
        name: variable_column(rows, "float16", [None, 40], ["pos", "d"]) for name, rows in columns.items()
    }
    session.register("t", pa.table(columns))
    with refused("pos"):
        session.sql("SELECT tensor_cosine(x, y, 'd') FROM t").to_arrow()
