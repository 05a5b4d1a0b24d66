"""NaN, ties and empty dimensions in minima, maxima, their positions and top-k."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import tensql
from arrays import evaluate, rows_of, split
from support import FLOATS, assert_rows, assert_same, column, refused, variable_column

EXTREMES = ["min", "max", "argmin", "argmax"]


def awkward_lanes(rng, dtype, size):
    """Lanes that defeat shortcuts such as a running threshold, a sample or a sentinel."""
    floats, places = dtype in FLOATS, np.arange(size)
    least, most = (
        (-np.inf, np.inf)
        if floats
        else (0, 1)
        if dtype == "bool"
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    noise = rng.integers(max(least, -2000), min(most, 2000), size, endpoint=True).astype(dtype)
    zeros = np.zeros(size, dtype)
    lanes = [
        noise,
        np.sort(noise),
        np.sort(noise)[::-1],
        zeros,
        np.full(size, least, dtype),
        np.full(size, most, dtype),
    ]
    lanes += [np.where(rng.random(size) < 0.01, noise, zeros), np.where(places % 64 == 1, noise, zeros)]
    for value in [least, most] + [np.nan, -np.nan] * floats:
        for spots in (places == 0, places == size - 1, places % 31 == 30, places >= size // 2):
            lanes.append(np.where(spots, np.array(value, dtype), noise))
    if floats:
        signed = np.where(rng.random(size) < 0.5, zeros, -zeros)
        lanes += [
            signed,
            -signed,
            np.full(size, np.nan, dtype),
            np.where(places == size - 1, np.nan, lanes[5]),
        ]
    return np.array(lanes, dtype)


def descending(lanes):
    """Positions by falling value, NaN first, and equals in their own order."""
    ranks = np.unique(lanes, return_inverse=True)[1].reshape(lanes.shape)
    return np.argsort(-ranks, kind="stable")


every_lane = pytest.mark.parametrize(
    ("dtype", "size"),
    [
        *[(dtype, size) for dtype in ("float32", "float64") for size in (1, 5, 67, 9001)],
        *[
            (dtype, 4099)
            for dtype in ("bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "float16")
        ],
    ],
)


@every_lane
def test_extremes_of_awkward_lanes(session, rng, dtype, size):
    x = awkward_lanes(rng, dtype, size)
    keep = rng.random(size) < 0.5
    keep[size // 2] = True
    for name in EXTREMES:
        answer, masked = getattr(np, name)(x, 1), getattr(np, name)(x[:, keep], 1)
        masked = np.flatnonzero(keep)[masked] if name.startswith("arg") else masked
        answers = {"x, 1": answer, "y, 0": answer, "x, 1, keep": masked, "x": getattr(np, name)(x)}
        answers["tensor_swap(x, 0, 1)"] = getattr(np, name)(x.T)
        calls = [f"tensor_{name}({arguments})" for arguments in answers]
        for call, found, expected in zip(
            calls, evaluate(session, *calls, x=x, y=x.T, keep=keep), answers.values(), strict=True
        ):
            assert_same(found, np.asarray(expected), note=call)

    session.register("t", pa.table({"x": rows_of(x.T)}))
    found = session.sql("SELECT tensor_min_agg(x), tensor_max_agg(x) FROM t").to_arrow()
    assert_rows(found[0], [x.min(1)])
    assert_rows(found[1], [x.max(1)])


@every_lane
def test_top_k_of_awkward_lanes(session, rng, dtype, size):
    x = awkward_lanes(rng, dtype, size)
    order = descending(x)
    for k in {min(k, size) for k in (0, 1, 5, 40, 200, size)}:
        column, axis = ("x", 1) if k in (1, 200) or rng.random() < 0.6 else ("y", 0)
        calls = [f"tensor_top_k({column}, {axis}, {k})['{part}']" for part in ("indices", "values")]
        indices, values = (each if axis else each.T for each in evaluate(session, *calls, x=x, y=x.T))
        assert_same(indices, order[:, :k], note=calls[0])
        assert_same(values, np.take_along_axis(x, order[:, :k], 1), note=calls[1])


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_neighbouring_integers_that_float64_confuses(session, dtype):
    x = np.iinfo(dtype).max - np.array([2, 0, 3, 1], dtype)
    calls = ["tensor_argmax(x)", "tensor_argmin(x)", "tensor_top_k(x, 0, 4)['indices']", "x < tensor_max(x)"]
    assert [each.tolist() for each in evaluate(session, *calls, x=x)] == [
        1,
        2,
        [1, 3, 0, 2],
        [True, False, True, True],
    ]


@pytest.mark.parametrize("name", EXTREMES)
def test_an_extreme_of_no_elements_is_an_error(session, name):
    arrays = {"x": np.ones((2, 3)), "empty": np.ones((3, 0)), "keep": np.array([[True] * 3, [False] * 3])}
    for arguments in ("empty", "empty, 1", "x, 1, keep", "x, NULL, x < 0"):
        with refused(f"tensor_{name}"):
            evaluate(session, f"tensor_{name}({arguments})", **arrays)
    assert evaluate(session, f"tensor_{name}(empty, 0)", **arrays).shape == (0,)

    session.register(
        "t",
        pa.table({"id": range(3), "x": variable_column([np.ones(1), None, np.ones(0)], "float64", [None])}),
    )
    assert column(session, f"SELECT tensor_{name}(x) IS NULL FROM t WHERE id < 2").to_pylist() == [
        False,
        True,
    ]
    with refused(f"tensor_{name}"):
        column(session, f"SELECT tensor_{name}(x) FROM t")


@pytest.mark.parametrize(("name", "answer"), [("min", 3), ("max", 5)])
def test_a_pooled_extreme_needs_elements_in_one_row_only(session, name, answer):
    rows = [np.ones(0), np.array([3.0, 5.0]), None, np.ones(0)]
    session.register("t", pa.table({"id": range(4), "x": variable_column(rows, "float64", [None])}))
    parts = split("t", 1)
    assert column(session, f"SELECT tensor_{name}_agg(x, 0) FROM {parts}").to_pylist() == [answer]
    assert column(session, f"SELECT tensor_{name}_agg(x, 0) FROM t WHERE id = 2").to_pylist() == [None]
    with refused(f"tensor_{name}_agg"):
        column(session, f"SELECT tensor_{name}_agg(x, 0) FROM t WHERE id <> 1")


@pytest.mark.parametrize("arguments", ["empty, 1", "x, 1, x < 0"])
def test_other_reductions_of_no_elements(session, arguments):
    answers = {"sum": 0.0, "mean": np.nan, "std": np.nan, "var": np.nan, "norm": 0.0, "logsumexp": -np.inf}
    answers |= {"count_nonzero": 0, "any": False, "all": True}
    calls = [f"tensor_{name}({arguments})" for name in answers]
    found = evaluate(session, *calls, empty=np.ones((2, 0)), x=np.array([[1, np.nan], [np.inf, 0]]))
    for (name, answer), each in zip(answers.items(), found, strict=True):
        assert_same(each, np.full(2, answer), note=name)


@pytest.mark.parametrize("size", [0, 3])
def test_products_of_nothing_but_zeros(session, size):
    found = evaluate(
        session, "tensor_dot(x, y)", "tensor_cosine(x, y)", x=np.zeros((2, size)), y=np.ones(size)
    )
    assert_same(np.array(found), np.array([[0, 0], [np.nan, np.nan]]))


def test_k_must_fit_every_row(session):
    assert evaluate(session, "tensor_top_k(x, 1, 0)['values']", x=np.ones((2, 0))).shape == (2, 0)
    for k, word in [(-1, "negative"), (4, 4)]:
        with refused("tensor_top_k", word):
            evaluate(session, f"tensor_top_k(x, 0, {k})", x=np.ones(3))

    rows = [np.array([1.0, 3, 2]), None, np.array([4.0, 5])]
    session.register("t", pa.table({"x": variable_column(rows, "float64", [None])}))
    assert_rows(
        column(session, "SELECT tensor_top_k(x, 0, 2)['indices'] FROM t"),
        [np.array([1, 2]), None, np.array([1, 0])],
    )
    with refused("tensor_top_k", 3, 2):
        column(session, "SELECT tensor_top_k(x, 0, 3) FROM t")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_every_remainder_of_a_vector(dtype):
    """The last few totals of a tile, and its last few terms, each take another loop than the rest."""
    rng, session = np.random.default_rng(0), tensql.Session()
    for terms, totals in itertools.product([1, 3, 4, 9, 33], [1, 2, 3, 5, 18, 35]):
        x = rng.integers(-99, 99, (terms, totals)).astype(dtype)
        session.register("t", pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack([x, x]))}))
        calls = list(itertools.product([*EXTREMES, "sum"], [0, 1]))
        row = session.sql(f"SELECT {', '.join(f'tensor_{name}(x, {axis})' for name, axis in calls)} FROM t")[
            0
        ]
        for (name, axis), got in zip(calls, row.values(), strict=True):
            assert np.array_equal(got, getattr(x, name)(axis)), (name, axis, x.shape)
