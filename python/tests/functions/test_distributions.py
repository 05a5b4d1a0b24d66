"""The largest values, histograms, covariances and counts of each element, against NumPy."""

import numpy as np
import polars as pl
import pytest
import tensql
import xarray as xr
from support import records, refused

DTYPES = ["bool", "int8", "uint64", "int64", "float16", "float32", "float64"]
SOURCE = "(SELECT id, g, tensor(x, ['pos', 'a', 'd']) AS x FROM t)"


def few_values(rng, dtype, shape):
    """Mostly ties, with the ends of the dtype's range among them."""
    if dtype == "bool":
        return rng.random(shape) < 0.2
    ends = (
        [np.nan, np.inf, -np.inf, -0.0, 0.5]
        if "float" in dtype
        else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    return rng.choice(np.array([0] * 30 + [1, 2, 3] * 4 + ends, dtype), shape)


def registered(rows, ids, groups, **settings):
    """A session that reads the rows in batches of seven, on three threads, and so merges states."""
    session = tensql.Session(threads=3, **settings)
    session.sql("SET datafusion.execution.batch_size = 7")
    session.register("t", {"id": ids, "g": groups, "x": rows})
    return session


def by_group(session, call, source=SOURCE):
    frame = session.sql(f"SELECT {call} AS y FROM {source} GROUP BY g ORDER BY g").with_format("numpy")
    return [row["y"] for row in frame]


def leaders(rows, ids, k):
    """Each row is [positions, elements]."""
    values = np.concatenate(rows)
    id = np.repeat(ids, [len(row) for row in rows])
    index = np.concatenate([np.arange(len(row)) for row in rows])
    found = {"values": np.zeros((values.shape[1], k), values.dtype)}
    found |= {name: np.full((values.shape[1], k), -1) for name in ("ids", "indices")}
    for element, own in enumerate(values.T):
        best = np.lexsort([index, id, -np.unique(own, return_inverse=True)[1]])[:k]
        for part, source in zip(found.values(), (own, id, index), strict=True):
            part[element, : len(best)] = source[best]
    return found


@pytest.mark.parametrize("order", ["ascending", "shuffled", "repeated"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_with_ties_nulls_and_ragged_rows(rng, dtype, order):
    rows = [
        few_values(rng, dtype, (rng.integers(0, 5), 2, 67)) if rng.random() < 0.9 else None for _ in range(60)
    ]
    ids = {
        "ascending": np.arange(60),
        "shuffled": rng.permutation(60) - 9,
        "repeated": rng.integers(0, 9, 60),
    }[order]
    groups = np.arange(60) % 2
    session = registered(rows, ids, groups)
    for k in (1, 6, 90):
        for group, found in enumerate(by_group(session, f"tensor_top_k_agg(x, {k}, id, 'pos')")):
            own = [at for at in range(60) if groups[at] == group and rows[at] is not None]
            for name, expected in leaders([rows[at].reshape(-1, 134) for at in own], ids[own], k).items():
                np.testing.assert_array_equal(found[name], expected.reshape(2, 67, k), strict=True)


@pytest.mark.parametrize("source", ["x", "tensor_sparse(x)"])
@pytest.mark.parametrize("kind", ["distinct", "rising", "few"])
@pytest.mark.parametrize("k", [1, 8, 20, 64, 65])
def test_top_k_of_many_more_samples(rng, k, kind, source):
    x = {
        "distinct": rng.normal(size=(90, 11, 5)) * (rng.random((90, 11, 5)) < 0.7),
        "rising": np.arange(90 * 11 * 5).reshape(90, 11, 5) // 20,
        "few": rng.integers(-1, 2, (90, 11, 5)),
    }[kind].astype("float32")
    for ids in (np.arange(90), np.arange(90)[::-1]):
        session = registered(x, ids, np.zeros(90, int))
        [found] = by_group(session, f"tensor_top_k_agg({source}, {k}, id, 0)", "t")
        for name, expected in leaders(list(x), ids, k).items():
            np.testing.assert_array_equal(found[name], expected, strict=True)


@pytest.mark.parametrize(
    ("dims", "axes"), [("[]", []), ("['d', 'pos']", [2, 0]), ("['pos', 'a', 'd']", [0, 1, 2])]
)
def test_indices_are_flat_in_the_order_of_dims(rng, dims, axes):
    x = rng.random((20, 3, 4, 5), np.float32)
    (found,) = by_group(registered(x, np.arange(20), np.zeros(20)), f"tensor_top_k_agg(x, 4, id, {dims})")
    rows = [np.moveaxis(row, axes, range(len(axes))) for row in x]
    kept = rows[0].shape[len(axes) :]
    for name, expected in leaders(
        [row.reshape(-1, int(np.prod(kept))) for row in rows], np.arange(20), 4
    ).items():
        np.testing.assert_array_equal(found[name], expected.reshape(*kept, 4))


@pytest.mark.parametrize(
    "edges", [[0, 1], [-1.5, 0, 0, 0.5, 3], [-np.inf, 1, np.inf], np.float32([0.1, 0.7, 2])], ids=str
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_histograms(rng, dtype, edges):
    rows = [few_values(rng, dtype, (rng.integers(1, 9), 2, 3)) for _ in range(40)]
    session = registered(rows, np.arange(40), np.arange(40) % 3)
    query = f"SELECT tensor_histogram_agg(x, $1, ['pos', 'a']) AS y FROM {SOURCE} GROUP BY g ORDER BY g"
    for group, found in enumerate(session.sql(query, [np.asarray(edges)]).to_numpy("y")):
        values = np.concatenate(rows[group::3]).reshape(-1, 3).astype(float)
        np.testing.assert_array_equal(found, [np.histogram(own, np.float64(edges))[0] for own in values.T])


@pytest.mark.parametrize("size", [1, 5, 97, 200])
@pytest.mark.parametrize(("dtype", "tolerance"), [("int16", 2e-6), ("float32", 2e-6), ("float64", 1e-13)])
def test_covariances_far_from_zero(rng, dtype, tolerance, size):
    mixing = rng.normal(size=(size, size)) / size**0.5
    drifting = (rng.normal(size=(rng.integers(0, 300), 2, size)) @ mixing * 9 + 3000 + at for at in range(30))
    rows = [row.astype(dtype) for row in drifting]
    session = registered(rows, np.arange(30), np.arange(30) % 2)
    for group, found in enumerate(by_group(session, "tensor_cov_agg(x, 'd', 'pos')")):
        values = np.concatenate(rows[group::2]).astype(float) - 3000
        expected = np.stack([np.cov(values[:, at].T).reshape(size, size) for at in range(2)])
        assert found.dtype == ("float64" if dtype == "float64" else "float32")
        np.testing.assert_allclose(found, expected, 0, 10 * tolerance * expected.max())


def test_a_covariance_keeps_labels_and_confines_nan(session, rng):
    x = xr.DataArray(rng.normal(size=(9, 3, 4)), {"f": ["u", "v", "w"]}, ["row", "f", "pos"])
    x[2, 1, 0] = np.nan
    session.register("t", {"x": x})
    found = session.sql("SELECT tensor_cov_agg(x, 'f', 'pos') AS y FROM t").to_xarray("y")[0]
    assert found.dims == ("f", "f_2") and found.f_2.values.tolist() == ["u", "v", "w"]
    np.testing.assert_allclose(found, np.cov(x.transpose("f", ...).values.reshape(3, -1)))


def test_groups_may_differ_in_shape(rng):
    rows = [rng.normal(size=(3, 2 + at % 2)) for at in range(20)]
    session = registered([*rows, np.zeros((0, 0))], np.arange(21), np.arange(21) % 2)
    for group, found in enumerate(by_group(session, "tensor_cov_agg(x, 1, 0)", "t")):
        np.testing.assert_allclose(found, np.cov(np.concatenate(rows[group::2]).T))


def test_one_sample_and_none(session):
    query = """SELECT tensor_cov_agg(x, 0) AS c, tensor_top_k_agg(x, 1, 5) AS t,
        tensor_histogram_agg(x, [0, 9]) AS h FROM t"""
    session.register("t", {"x": np.ones((1, 2))})
    assert np.isnan(session.sql(query).to_numpy("c")).all()
    assert records(session, f"{query} WHERE tensor_sum(x) < 0") == [{"c": None, "t": None, "h": None}]


def test_groups_that_spill(rng):
    x, groups = rng.random((16000, 3, 2, 40), np.float32), rng.permutation(16000) % 4000
    session = tensql.Session(memory_limit="24MB", threads=2)
    session.sql("SET datafusion.execution.batch_size = 256")
    session.register("t", {"id": np.arange(16000), "g": groups, "x": x})
    query = f"SELECT g, tensor_sum(tensor_top_k_agg(x, 5, id, 'pos')['values']) AS y FROM {SOURCE} GROUP BY g"
    found = session.sql(query).to_numpy()
    expected = np.sort(x[np.argsort(groups)].reshape(4000, 12, 80), 1)[:, -5:].sum((1, 2))
    np.testing.assert_allclose(found["y"][np.argsort(found["g"])], expected, 1e-5)


def test_over_a_sliding_window(session, rng):
    x = rng.normal(size=(12, 3))
    session.register("t", {"id": np.arange(12), "x": x})
    query = """SELECT tensor_cov_agg(x, 0) OVER w AS c, tensor_top_k_agg(x, 1, id) OVER w AS t
        FROM t WINDOW w AS (ORDER BY id ROWS 3 PRECEDING) ORDER BY id"""
    for end, row in list(enumerate(session.sql(query).with_format("numpy"), 1))[4:]:
        np.testing.assert_allclose(row["c"], np.cov(x[end - 4 : end].T))
        np.testing.assert_array_equal(row["t"]["ids"][:, 0], end - 4 + x[end - 4 : end].argmax(0))


def test_in_polars(rng):
    x = rng.normal(size=(30, 4, 3))
    frame = tensql.to_polars({"id": np.arange(30), "g": np.arange(30) % 2, "x": x})
    column = pl.col("x").tensor
    totals = frame.group_by("g").agg(
        c=column.cov_agg(1, 0), t=column.top_k_agg(2, pl.col("id"), 0), h=column.histogram_agg([-9, 0, 9], 0)
    )
    session = tensql.Session()
    session.register("t", totals.sort("g"))
    for group, row in enumerate(session.table("t").with_format("numpy")):
        own = x[group::2].reshape(-1, 3)
        np.testing.assert_allclose(row["c"], np.cov(own.T))
        np.testing.assert_array_equal(row["t"]["values"], -np.sort(-own, 0)[:2].T)
        np.testing.assert_array_equal(row["h"][:, 1], (own >= 0).sum(0))


@pytest.mark.parametrize("is_ragged", [False, True])
def test_bincount(session, rng, is_ragged):
    rows = [rng.integers(0, 11, (rng.integers(0, 6) if is_ragged else 4, 3), "uint8") for _ in range(20)]
    weights = rng.random((20, 3))
    session.register("t", {"x": [*rows, None], "w": np.vstack([weights, weights[:1]])})
    query = """SELECT tensor_bincount(x, 11) AS n,
        tensor_bincount(tensor(x, ['pos', 'k']), 12, tensor(w, ['k'])) AS s,
        tensor_bincount(3, 4, tensor_select(w, 0, 0)) AS one FROM t"""
    *found, last = session.sql(query).with_format("numpy")
    assert last["n"] is None and last["s"] is None
    for row, x, w in zip(found, rows, weights, strict=True):
        np.testing.assert_array_equal(row["n"], np.bincount(x.ravel(), minlength=11), strict=True)
        np.testing.assert_allclose(row["s"], np.bincount(x.ravel(), np.tile(w, len(x)), 12))
        np.testing.assert_array_equal(row["one"], [0, 0, 0, w[0]])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("tensor_top_k_agg(x, 0, id, 0)", ["'k'", "at least 1"]),
        ("tensor_top_k_agg(x, 2, id)", ["[1, 2]", "[2, 2]", "tensor_pad"]),
        ("tensor_top_k_agg(x, 2, nullif(id, 1), 0)", ["id cannot be NULL"]),
        ("tensor_top_k_agg(x, 2, 'a', 0)", ["'id'"]),
        ("tensor_top_k_agg(x, 3000000000, id, 0)", ["limit"]),
        ("tensor_histogram_agg(x, [1, 0], 0)", ["ascend"]),
        ("tensor_histogram_agg(x, 10, 0)", ["two or more"]),
        ("tensor_cov_agg(x, 1, [0, 1])", ["both"]),
        ("tensor_bincount(x, 3)", ["3 is not from 0 to 2"]),
        ("tensor_bincount(-x, 9)", ["-1 is not from 0 to 8"]),
        ("tensor_bincount(x * 0.5, 9)", ["integers"]),
    ],
)
def test_refusals(session, call, words):
    session.register("t", {"id": [0, 1], "x": [np.array([[1, 2]]), np.array([[0, 1], [3, 2]])]})
    with refused(*words):
        session.sql(f"SELECT {call} FROM t").to_arrow()
