"""What is sparse or bfloat16 after a call, and the calls that have no dense twin, against NumPy and torch."""

import re

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import tensql
import torch
from encoded import assert_alike, mostly_zeros, result, rows_of, sparse_column, table_of, type_of
from support import records, refused

NAMES = ["pos", "latent"]


@pytest.fixture
def x(session, rng):
    """The rows of the sparse column `t.x`."""
    rows = [mostly_zeros(rng, "float32", (length, 7)) for length in (3, 0, 1, 2)]
    rows += [None, np.zeros((2, 7), "float32")]
    session.register("t", table_of(sparse_column("x", rows, "float32", [None, 7], NAMES)))
    return rows


@pytest.mark.parametrize(
    ("call", "is_sparse"),
    [
        *((call, True) for call in ["x * 2", "x + x", "x > 0", "tensor_relu(x)", "tensor_swap(x, 0, 1)"]),
        *((call, True) for call in ["tensor_take(x, 'latent', [3])", "tensor_cast(x, 'float64')"]),
        *((call, False) for call in ["x + 1", "x >= 0", "tensor_exp(x)", "tensor_dense(x)"]),
    ],
)
def test_what_keeps_zero_at_zero_stays_sparse(session, x, call, is_sparse):
    assert type_of(session, call).startswith("sparse ") == is_sparse


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        *(
            (call, "bfloat16")
            for call in ["tensor_swap(x, 0, 1)", "tensor_select(x, 0, 1)", "tensor_take(x, 1, [2, 0])"]
        ),
        *((call, "bfloat16") for call in ["tensor_min(x, 0)", "tensor_max(x, 1)", "tensor_concat(x, x, 0)"]),
        *((call, "bfloat16") for call in ["tensor_top_k(x, 1, 2)['values']", "tensor_pad(x, [3, 4])"]),
        *((call, "float32") for call in ["x + x", "x * 2", "tensor_sum(x, 0)", "tensor_exp(x)"]),
    ],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_what_keeps_bfloat16(session, call, dtype, sparse):
    session.register("t", {"x": torch.ones(4, 2, 3).bfloat16()}, {"x": {"sparse": sparse}})
    assert type_of(session, call).removeprefix("sparse ").partition("[")[0] == dtype


def test_every_bfloat16_is_read_exactly(session):
    x = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16).reshape(64, 1024)
    session.register("t", {"x": x})
    for call in "x", "x * 1", "tensor_cast(x, 'float32')", "tensor_dense(tensor_sparse(x))":
        assert_alike(session.sql(f"SELECT {call} AS x FROM t").to_numpy("x"), x.float().numpy(), note=call)


def test_a_cast_to_bfloat16_rounds_as_torch_does(session, rng):
    ends = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF, rng.integers(2**16)])
    x = (np.arange(2**16, dtype="uint32")[:, None] << 16 | ends).view("float32").reshape(64, -1)
    # As for float16, a finite value that would become infinite is refused.
    x[np.isfinite(x) & (abs(x) > 3.39e38)] = 0
    session.register("t", {"x": x})
    found = session.sql("SELECT tensor_cast(x, 'bfloat16') AS x FROM t").to_torch("x")
    torch.testing.assert_close(found, torch.from_numpy(x).bfloat16(), rtol=0, atol=0, equal_nan=True)


def test_nonzero(session, x):
    found = records(session, "SELECT tensor_nonzero(x) AS cells FROM t")
    for ours, row in zip(found, x, strict=True):
        cells = None if ours["cells"] is None else [tuple(cell.values()) for cell in ours["cells"]]
        assert cells == (None if row is None else list(zip(*row.nonzero(), row[row != 0], strict=True)))


def test_scatter_inverts_top_k(session, rng):
    x = torch.from_numpy(rng.normal(size=(9, 4, 30)).astype("float32"))
    session.register("t", {"x": x}, {"x": {"dims": NAMES}})
    query = """
        SELECT tensor_scatter(top['values'], 'top', top['indices'], 'latent', 30)
        FROM (SELECT tensor_top_k(x, 'latent', 3) AS top FROM t)
    """
    values, indices = x.topk(3)
    assert_alike(result(session, query), list(torch.zeros_like(x).scatter(-1, indices, values).numpy()))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_scatter_adds_values_at_one_index(session, rng, dtype):
    values, at = mostly_zeros(rng, dtype, (30, 8, 2), 0.9), rng.integers(0, 4, (30, 8, 2))
    session.register("t", {"v": values, "at": at}, {name: {"dims": ["top", "c"]} for name in ("v", "at")})
    expected = torch.from_numpy(np.zeros((30, 5, 2), dtype))
    expected.scatter_add_(1, torch.from_numpy(at), torch.from_numpy(values))
    found = result(session, "SELECT tensor_scatter(v, 'top', at, 'latent', 5) FROM t")
    assert_alike(found, list(expected.numpy()))


def test_scatter_refuses_an_index_past_the_size(session):
    with refused("tensor_scatter", 5, "latent"):
        result(session, "SELECT tensor_scatter([1, 2], 0, [0, 5], 'latent', 5)")


def test_to_latents_and_back(session, x):
    def latents(row):
        return [{"key": int(at), "value": row[:, at]} for at in np.flatnonzero(row.any(0))]

    expected = [None if row is None else latents(row) for row in x]
    assert_alike(result(session, "SELECT tensor_to_latents(x, 'latent') FROM t"), expected)
    back = result(session, "SELECT tensor_from_latents(tensor_to_latents(x, 'latent'), 'latent', 7) FROM t")
    # A map without latents does not say how many positions there were.
    assert_alike(back, [row if row is None or row.any() else row[:0] for row in x])


def test_a_per_latent_column_becomes_sparse(session):
    effects = [
        {"latents": [5, 1], "per_latent": [[0.5, 0.0], [2.0, -3.0]]},
        {"latents": [0], "per_latent": [[1.0, 4.0]]},
    ]
    session.register("t", {"effect": effects}, {"effect": {"per_latent": True, "dims": ["prompt"]}})
    expected = np.zeros((2, 2, 6))
    for row, effect in zip(expected, effects, strict=True):
        row[:, effect["latents"]] = np.transpose(effect["per_latent"])
    assert_alike(result(session, "SELECT tensor_from_latents(effect, 'latent', 6) FROM t"), list(expected))


@pytest.mark.parametrize(
    ("latents", "words"), [([1, 4], ["4", "0 to 3"]), ([-1, 2], ["-1"]), ([2, 2], ["2"])]
)
def test_from_latents_refuses_a_latent_that_has_no_place_of_its_own(session, latents, words):
    with refused("tensor_from_latents", *words):
        result(session, f"SELECT tensor_from_latents({{latents: {latents}, per_latent: [7, 5]}}, 'l', 4)")


def test_a_table_of_locations_and_values_becomes_a_sparse_column(session, rng):
    x = mostly_zeros(rng, "float32", (20, 5, 11))
    found = rng.permutation(np.argwhere(x))
    session.register("t", dict(zip(["example", *NAMES], found.T, strict=True)) | {"value": x[tuple(found.T)]})
    query = """
        SELECT tensor_unflatten(
            tensor_scatter(array_agg(value), 0, array_agg(pos * 11 + latent), 'flat', 55),
            'flat', [5, 11], ['pos', 'latent']) AS x
        FROM t GROUP BY example ORDER BY example
    """
    assert_alike(result(session, query), list(x))
    assert type_of(session, "x", f"({query})") == "sparse float32[pos=5, latent=11]"


ENCODINGS = {
    "dense": {},
    "sparse": {"sparse": True},
    "bfloat16": {"dtype": "bfloat16"},
    "sparse bfloat16": {"sparse": True, "dtype": "bfloat16"},
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("sizes", [(3, 2), (40, 33)], ids=["thin", "wide"])
@pytest.mark.parametrize("specials", [False, True], ids=["finite", "NaN"])
@pytest.mark.parametrize("lengths", [[4], [0, 1, 5]], ids=["fixed", "ragged"])
def test_the_sum_of_a_product(session, rng, encoding, sizes, specials, lengths):
    a, b = ([mostly_zeros(rng, "float32", (n, size)) for n in np.resize(lengths, 60)] for size in sizes)
    if specials:
        a[2][0, 1], b[5][1, 0] = np.nan, np.inf
    a[7] = b[11] = None
    settings = {"a": {"dims": ["pos", "i"]} | ENCODINGS[encoding], "b": {"dims": ["pos", "j"]}}
    session.register("t", {"id": np.arange(60), "a": a, "b": b}, settings)

    def total(ids, change=lambda row: row):
        both = [(change(a[row]), change(b[row])) for row in ids if row not in (7, 11)]
        with np.errstate(invalid="ignore"):
            return sum((left[:, :, None] * right[:, None]).sum(0) for left, right in both)

    query = "SELECT tensor_sum_agg(a * b, 'pos') FROM t"
    assert_alike(result(session, query), [total(range(60))])
    found = result(session, f"{query} GROUP BY id % 7 ORDER BY id % 7")
    assert_alike(found, [total(range(group, 60, 7)) for group in range(7)])
    found = result(session, "SELECT tensor_sum_agg(a * b, 'pos') FILTER (WHERE id > 20) FROM t")
    assert_alike(found, [total(range(21, 60))])
    found = result(session, "SELECT tensor_sum_agg((a > 0) * (b > 0), 'pos') FROM t")
    assert_alike(found, [total(range(60), lambda row: row > 0)])


def top_two(x, ids):
    order = np.argsort(-x, axis=0, kind="stable")[:2]
    return {"values": np.take_along_axis(x, order, 0).T, "ids": ids[order].T, "indices": 0 * order.T}


SPILLED = {
    "tensor_sum_agg(x)": lambda x, _: x.sum(0),
    "tensor_max_agg(x)": lambda x, _: x.max(0),
    "tensor_top_k_agg(x, 2, id)": top_two,
    "tensor_histogram_agg(x, [-4, 0, 4])": lambda x, _: np.stack([(x < 0).sum(0), (x >= 0).sum(0)], -1),
    "tensor_stack_agg(x, 'row' ORDER BY id)": lambda x, _: x,
}


@pytest.mark.parametrize("encoding", ["sparse", "bfloat16"])
@pytest.mark.parametrize("call", SPILLED)
def test_groups_that_spill(rng, call, encoding):
    groups, session = 2000, tensql.Session(memory_limit="3MB", threads=2)
    session.sql("SET datafusion.execution.batch_size = 64")
    x, ids = mostly_zeros(rng, "float32", (3 * groups, 120)), np.arange(3 * groups)
    session.register("t", {"id": ids, "x": x}, {"x": ENCODINGS[encoding]})
    query = f"SELECT {call} AS r, id % {groups} AS g FROM t GROUP BY g"
    plan = session.sql(f"EXPLAIN ANALYZE {query}").to_arrow()["plan"][0].as_py()
    assert re.search("spill_count=[1-9]", plan)
    table = session.sql(query).to_arrow().sort_by("g")
    assert table["g"].to_pylist() == list(range(groups))
    expected = [SPILLED[call](x[group::groups], ids[group::groups]) for group in range(0, groups, 29)]
    assert_alike(rows_of(table.take(np.arange(0, groups, 29))), expected)


POSITIONS, LATENTS = 2**16, 2**24


@pytest.fixture
def huge(session):
    """Rows of 2^40 elements in `t.x`."""
    rows = [
        scipy.sparse.coo_array(
            (np.float32([3, -2, 5]) * scale, ([0, 7, POSITIONS - 1], [9, 9, LATENTS - 1])),
            (POSITIONS, LATENTS),
        )
        for scale in (1, 2)
    ]
    session.register("t", {"id": [0, 1], "x": rows}, {"x": {"dims": NAMES}})


HUGE = {
    "tensor_size(x)": [2**40, 2**40],
    "tensor_shape(x)": [[POSITIONS, LATENTS]] * 2,
    "tensor_sum(x)": [6, 12],
    "tensor_mean(x)": [6 / 2**40, 12 / 2**40],
    "tensor_count_nonzero(x)": [3, 3],
    "tensor_max(x)": [5, 10],
    "tensor_min(tensor_abs(x))": [0, 0],
    "tensor_any(x < 0)": [True, True],
    "tensor_sum(tensor_relu(x) * 2 + x * x)": [54, 184],
    "tensor_sum(x * id)": [0, 12],
    "tensor_sum(tensor_cast(x, 'bfloat16'))": [6, 12],
    "tensor_select(tensor_sum(x, 'latent'), 'pos', 7)": [-2, -4],
    "tensor_sum(tensor_select(x, 'latent', 9))": [1, 2],
    "tensor_sum(tensor_slice(tensor_swap(x, 0, 1), 'pos', 1))": [3, 6],
    "tensor_sum(tensor_take(x, 'latent', [-1, 9, -1]))": [11, 22],
    "tensor_select(tensor_select(x, 'pos', 7), 'latent', 9)": [-2, -4],
    "tensor_max(tensor_argmax(x, 'latent'))": [LATENTS - 1] * 2,
    "tensor_to_list(tensor_select(tensor_top_k(x, 'latent', 2)['indices'], 'pos', 0))": [[9, 0]] * 2,
    "tensor_min(tensor_dot(x, tensor_cast(tensor_arange(65536, 'pos'), 'float32')))": [-14, -28],
    "tensor_nonzero(x)[3]['latent']": [LATENTS - 1] * 2,
    "map_keys(tensor_to_latents(x, 'latent'))": [[9, LATENTS - 1]] * 2,
    "tensor_sum_agg(x, ['pos', 'latent'])": [18],
    "tensor_sum(tensor_max_agg(x, 'latent'))": [16],
    "tensor_sum(tensor_sum_agg(x > 0, 'latent'))": [4],
    "tensor_to_list(tensor_sum(tensor_histogram_agg(x, [-9, 0, 1, 11], 1), 0))": [[2, 2**41 - 6, 4]],
    "tensor_to_list(tensor_select(tensor_top_k_agg(x, 3, id, 1)['indices'], 0, 0))": [[9, 9, 0]],
}


@pytest.mark.parametrize("call", HUGE)
def test_far_past_the_dense_limit(session, huge, call):
    assert session.sql(f"SELECT {call} FROM t").to_arrow()[0].to_pylist() == HUGE[call]


@pytest.mark.parametrize("call", ["tensor_dense(x)", "x + 1", "tensor_softmax(x, 'latent')"])
def test_what_needs_the_dense_tensor_names_the_limit(session, huge, call):
    with refused("limit"):
        session.sql(f"SELECT {call} FROM t").to_arrow()


@pytest.mark.parametrize(
    "call", ["tensor_histogram_agg(x, [0, 1], [0, 1])", "tensor_top_k_agg(x, 2, id, [0, 1])"]
)
def test_the_dimensions_that_a_tally_pools_have_the_dense_limit(session, huge, call):
    with refused("limit", 2**31 - 1):
        session.sql(f"SELECT {call} FROM t").to_arrow()


def test_a_huge_tensor_is_stored_and_shown_in_little_room(session, huge, tmp_path):
    session.sql(f"COPY t TO '{tmp_path}/t.parquet'")
    assert (tmp_path / "t.parquet").stat().st_size < 10_000
    session.register("back", tmp_path / "t.parquet")
    frame = session.sql("SELECT x FROM back ORDER BY id DESC")
    indices = [9, 7 * LATENTS + 9, 2**40 - 1]
    expected = {"shape": [POSITIONS, LATENTS], "indices": indices, "values": [6, -4, 10]}
    assert pa.table(frame)["x"][0].as_py() == expected
    assert "sparse" in repr(frame)
    with refused("limit"):
        frame.to_numpy()
