"""Joins, windows and unnests that move numbers in place of large tensors give what plain loops give."""

import functools
import itertools

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import fixed_column, to_rows, variable_column, write

ROWS = 90

# The last two have too many bytes for the smaller limit, and the very last is a list of any length in a plan.
SHAPES = {"fixed": (5, 8), "variable": (None, 8), "large": (2000, 8), "listed": (8200, 8)}


@functools.cache
def tables(shape):
    """Rows of `(id, k, x)`, with null keys, null tensors and keys that only one side has."""
    rng, sizes = np.random.default_rng(0), SHAPES[shape]

    def row(id, keys):
        x = rng.integers(-50, 50, [size or 3 for size in sizes]).astype("float32")
        return (id, None if id % 11 == 5 else int(rng.choice(keys)), None if id % 7 == 3 else x)

    return {
        "a": [row(id, range(8)) for id in range(ROWS)],
        "b": [row(id, range(3, 12)) for id in range(ROWS // 3)],
    }


@pytest.fixture(scope="module", params=SHAPES)
def shape(request):
    return request.param


@pytest.fixture(scope="module", params=[None, "8MB"])
def session(request, shape, tmp_path_factory):
    session, folder = tensql.Session(memory_limit=request.param, threads=2), tmp_path_factory.mktemp("shared")
    for name, rows in tables(shape).items():
        ids, keys, xs = zip(*rows, strict=True)
        x = (variable_column if None in SHAPES[shape] else fixed_column)(
            xs, "float32", SHAPES[shape], ["p", "d"]
        )
        session.register(name, write(pa.table({"id": ids, "k": keys, "x": x}), folder / f"{name}.arrow", 7))
    return session


def check(session, query, expected):
    """`expected` has the tensor `y` by the tuple of the other columns."""
    table = session.sql(query).to_arrow()
    keys = list(zip(*(table[name].to_pylist() for name in table.column_names if name != "y"), strict=True))
    assert sorted(keys, key=repr) == sorted(expected, key=repr)
    for key, got in zip(keys, to_rows(table["y"]), strict=True):
        assert (got is None) == (expected[key] is None), key
        if got is not None:
            np.testing.assert_allclose(got, expected[key], rtol=1e-5, atol=1e-4, err_msg=str(key))


def minus(a, b):
    return None if a is None or b is None else a - b


def mean(rows):
    rows = [x for _, _, x in rows if x is not None]
    return np.mean(rows, 0, float) if rows else None


def matching(shape):
    return [
        (a, b) for a, b in itertools.product(*tables(shape).values()) if a[1] is not None and a[1] == b[1]
    ]


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL"])
def test_each_kind_of_join(session, shape, kind):
    pairs = matching(shape)
    expected = {(a[0], b[0]): minus(a[2], b[2]) if a[2] is not None else b[2] for a, b in pairs}
    expected |= {(a[0], b[0]): a[2] for a, b in pairs if b[2] is None}
    if kind in ("LEFT", "FULL"):
        expected |= {(id, None): x for id, _, x in tables(shape)["a"] if all(a[0] != id for a, _ in pairs)}
    if kind in ("RIGHT", "FULL"):
        expected |= {(None, id): x for id, _, x in tables(shape)["b"] if all(b[0] != id for _, b in pairs)}
    query = (
        f"SELECT a.id, b.id AS other, coalesce(a.x - b.x, a.x, b.x) AS y FROM a {kind} JOIN b ON a.k = b.k"
    )
    check(session, query, expected)


@pytest.mark.parametrize("negation", ["", "NOT"])
def test_a_subquery_keeps_some_rows(session, shape, negation):
    found = {a[0] for a, _ in matching(shape)}
    expected = {(id,): x for id, _, x in tables(shape)["a"] if (id in found) != bool(negation)}
    check(
        session,
        f"SELECT id, x AS y FROM a WHERE {negation} EXISTS (SELECT 1 FROM b WHERE b.k = a.k)",
        expected,
    )


def test_a_condition_on_both_tensors(session, shape):
    differences = {(a[0], b[0]): minus(a[2], b[2]) for a, b in matching(shape)}
    expected = {key: y for key, y in differences.items() if y is not None and y.sum() > 0}
    query = (
        "SELECT a.id, b.id AS other, a.x - b.x AS y FROM a JOIN b ON a.k = b.k AND tensor_sum(a.x - b.x) > 0"
    )
    check(session, query, expected)


@pytest.mark.parametrize(
    "query",
    [
        """SELECT id, x - other AS y FROM (
            SELECT a.id, a.x, b.x AS other, row_number() OVER (PARTITION BY a.id ORDER BY b.id DESC) AS n
            FROM a JOIN b ON b.id < a.id) WHERE n = 1""",
        """SELECT id, x - other AS y FROM (
            SELECT DISTINCT ON (a.id) a.id, a.x, b.x AS other
            FROM a JOIN b ON b.id < a.id ORDER BY a.id, b.id DESC)""",
        "SELECT a.id, a.x - b.x AS y FROM a, b WHERE b.id = (SELECT max(c.id) FROM b c WHERE c.id < a.id)",
    ],
    ids=["window", "distinct on", "subquery"],
)
def test_the_latest_earlier_row(session, shape, query):
    a, b = tables(shape).values()
    check(session, query, {(id,): minus(x, b[min(id, len(b)) - 1][2]) for id, _, x in a[1:]})


def test_an_aggregate_of_a_join(session, shape):
    groups = {}
    for a, b in matching(shape):
        groups.setdefault((a[1] % 2,), []).append((0, 0, minus(a[2], b[2])))
    query = "SELECT a.k % 2 AS odd, tensor_mean_agg(a.x - b.x) AS y FROM a JOIN b USING (k) GROUP BY 1"
    check(session, query, {key: mean(rows) for key, rows in groups.items()})


FRAMES = {
    "": lambda row, other: True,
    "PARTITION BY k": lambda row, other: row[1] == other[1],
    "PARTITION BY k ORDER BY id": lambda row, other: row[1] == other[1] and other[0] <= row[0],
    "ORDER BY id ROWS BETWEEN 20 PRECEDING AND 1 FOLLOWING": lambda row, other: -20 <= other[0] - row[0] <= 1,
    "ORDER BY id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING": lambda row, other: other[0] > row[0],
    "ORDER BY id / 4 RANGE CURRENT ROW": lambda row, other: other[0] // 4 == row[0] // 4,
}


@pytest.mark.parametrize("frame", FRAMES)
def test_a_mean_over_a_frame(session, shape, frame):
    rows = tables(shape)["a"]
    means = {row[0]: mean([other for other in rows if FRAMES[frame](row, other)]) for row in rows}
    expected = {(id,): minus(x, None if means[id] is None else 2 * means[id]) for id, _, x in rows}
    check(session, f"SELECT id, x - tensor_mean_agg(x * 2) OVER ({frame}) AS y FROM a", expected)


def test_the_tensors_of_other_rows(session, shape):
    xs = [x for _, _, x in tables(shape)["a"]]
    check(
        session,
        "SELECT id, lead(x, 2) OVER w - lag(x) IGNORE NULLS OVER w AS y FROM a WINDOW w AS (ORDER BY id)",
        {
            (id,): minus([*xs, None, None][id + 2], next((x for x in xs[:id][::-1] if x is not None), None))
            for id in range(ROWS)
        },
    )


def test_a_window_that_is_ordered_by_its_tensors(session, shape):
    rows = sorted((x.max(), x.sum(), id, x) for id, _, x in tables(shape)["a"] if x is not None)
    query = """SELECT id, lag(x) OVER (ORDER BY tensor_max(x), tensor_sum(x), id) AS y
        FROM a WHERE x IS NOT NULL"""
    check(session, query, {(row[2],): rows[at - 1][3] if at else None for at, row in enumerate(rows)})


def test_a_tensor_beside_its_own_parts(session, shape):
    query = """SELECT id, tensor_sum_agg(x * tensor_max(part)) AS y
        FROM (SELECT id, x, unnest(tensor_unstack(x, 'd')) AS part FROM a WHERE id < 9) GROUP BY id"""
    check(session, query, {(id,): x * x.max(0).sum() for id, _, x in tables(shape)["a"][:9] if x is not None})


def test_distinct_tensors(session, shape):
    rows = [row for row in tables(shape)["b"] if row[0] < 6]
    query = """SELECT min(id) AS id, count(*) AS n, x AS y
        FROM (SELECT * FROM b UNION ALL SELECT * FROM b) WHERE id < 6 GROUP BY x"""
    check(session, query, {(id, 2): x for id, _, x in rows})


def test_groups_tell_shapes_and_null_elements_apart():
    lists = [[[1, 2]], [[1], [2]], [[1, None]], [[1, 0]], [[1, None]], [[1, 2]], None, []]
    session = tensql.Session()
    session.register("t", pa.table({"l": pa.array(lists)}), {"l": {"non_tensor": True}})
    query = """SELECT tensor_to_list(tensor_fill_null(x, -1)) AS l, count(*) AS n
        FROM (SELECT tensor(l, ['p', 'd']) AS x FROM t) GROUP BY x"""
    got = {repr(row["l"]): row["n"] for row in session.sql(query).to_arrow().to_pylist()}
    assert got == {"[[1, 2]]": 2, "[[1], [2]]": 1, "[[1, -1]]": 2, "[[1, 0]]": 1, "None": 1, "[]": 1}


@pytest.mark.parametrize("counts", [(700, 300), (3, 50), (40, 1), (5, 0)])
@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("float16", "float64"), ("int16", "int32")])
def test_every_vector_with_every_other(counts, dtypes):
    rng, session, sides = np.random.default_rng(1), tensql.Session(threads=2), []
    for name, count, dtype in zip("ab", counts, dtypes, strict=True):
        values = rng.integers(1, 9, (count, 70))
        sides.append(np.where(np.arange(count)[:, None] % 9 == 2, np.nan, values))
        rows = [None if id % 9 == 2 else row for id, row in enumerate(values)]
        session.register(
            name, pa.table({"id": np.arange(count), "x": fixed_column(rows, dtype, [70], ["d"])})
        )
    dots = sides[0] @ sides[1].T
    cosines = dots / np.outer(*(np.linalg.norm(side, axis=1) for side in sides))

    def run(query):
        plan = session.sql(f"EXPLAIN {query}").to_arrow()["plan"][-1].as_py()
        assert ("PairsExec" in plan) == ("float" in dtypes[0]) or not counts[1]
        return session.sql(query).to_arrow()

    table = run(
        "SELECT tensor_dot(b.x, a.x) AS dot, tensor_cosine(a.x, b.x) AS c FROM a, b ORDER BY a.id, b.id"
    )
    np.testing.assert_array_equal(table["dot"].to_numpy(), dots.ravel())
    np.testing.assert_allclose(table["c"].to_numpy(), cosines.ravel(), rtol=2e-3)

    table = run("SELECT max(tensor_dot(a.x, b.x)) AS best FROM a, b GROUP BY b.id ORDER BY b.id")
    np.testing.assert_array_equal(table["best"].to_numpy(), np.fmax.reduce(dots, 0))

    table = run(
        "SELECT tensor_sum(a.x - b.x) AS y FROM a JOIN b ON tensor_dot(a.x, b.x) > 1500 ORDER BY a.id, b.id"
    )
    np.testing.assert_array_equal(
        table["y"], np.subtract.outer(*(side.sum(1) for side in sides))[dots > 1500]
    )


@pytest.fixture
def vectors():
    rng, session = np.random.default_rng(2), tensql.Session(threads=2)
    sides = {
        "a": rng.normal(size=(203, 384)).astype("float32"),
        "b": rng.normal(size=(50, 384)).astype("float32"),
    }
    for name, x in sides.items():
        session.register(name, {"id": np.arange(len(x)), "x": x}, {"x": {"dims": ["d"]}})
    return session, sides["a"].astype(float), sides["b"].astype(float)


@pytest.mark.parametrize(
    "best",
    [
        "tensor_dot(a.x, b.x) = (SELECT max(tensor_dot(a.x, c.x)) FROM b c)",
        "tensor_dot(a.x, b.x) >= (SELECT max(tensor_dot(a.x, c.x)) FROM b c)",
        "NOT EXISTS (SELECT 1 FROM b c WHERE tensor_dot(a.x, c.x) > tensor_dot(a.x, b.x))",
    ],
)
def test_a_product_equals_itself(vectors, best):
    session, a, b = vectors
    found = session.sql(f"SELECT b.id FROM a, b WHERE {best} ORDER BY a.id").to_numpy("id")
    np.testing.assert_array_equal(found, (a @ b.T).argmax(1))


def test_a_subquery_with_shelves_beside_a_product(vectors):
    session, a, b = vectors
    query = """SELECT count(*) AS n FROM a, b WHERE tensor_dot(a.x, b.x) > (
        SELECT max(tensor_max(y)) FROM (SELECT tensor_sum_agg(x) OVER (ORDER BY id) AS y FROM b))"""
    assert session.sql(query).to_numpy("n") == [(a @ b.T > b.cumsum(0).max()).sum()]


def test_a_guarded_product_of_integers_is_not_computed():
    session = tensql.Session()
    session.register("w", {"id": np.arange(2), "x": np.array([[2**40] * 16, [1] * 16])})
    query = "SELECT sum(CASE WHEN a.id + b.id > 0 THEN tensor_dot(a.x, b.x) END) AS n FROM w a, w b"
    assert session.sql(query).to_numpy("n") == [2 * 16 * 2**40 + 16]


@pytest.mark.parametrize(
    "source", ["a JOIN a b USING (id)", "a QUALIFY lag(a.x) OVER (ORDER BY id) IS NOT NULL OR true"]
)
def test_the_order_of_a_sort_of_numbers_is_kept(source):
    session, ids = tensql.Session(threads=4), np.random.default_rng(3).permutation(3000)
    session.register("a", {"id": ids, "x": ids[:, None] + np.zeros(1000)})
    session.sql("SET datafusion.execution.batch_size = 16")
    np.testing.assert_array_equal(
        session.sql(f"SELECT a.x FROM {source} ORDER BY id").to_numpy("x")[:, 0], range(3000)
    )


@pytest.mark.parametrize("ending", ["WHERE c.value > 0", "ORDER BY c.value DESC LIMIT 1"])
def test_a_large_table_is_not_copied_for_each_cell(ending):
    session, x = tensql.Session(memory_limit="50MB"), np.zeros((1000, 65_536), "float32")
    x[1, 7] = 3
    session.register("a", {"id": np.arange(len(x)), "x": x})
    query = f"SELECT x FROM (SELECT x, unnest(tensor_cells(x)) AS c FROM a WHERE id < 2) {ending}"
    assert "tensql_stow" in session.sql(f"EXPLAIN {query}").to_arrow()["plan"][-1].as_py()
    np.testing.assert_array_equal(session.sql(query).to_numpy("x"), x[1:2])


def test_a_large_constant_does_not_cut_the_results():
    session = tensql.Session()
    session.register("a", {"x": np.ones((100, 1000), "float32")})
    session.register("w", {"w": np.ones((1, 1000, 1000), "float32")})
    result = session.sql("SELECT tensor_dot(x, (SELECT w FROM w)) FROM a").to_arrow()
    assert [len(batch) for batch in result.to_batches()] == [100]


def test_the_order_of_stowed_results_from_plain_lists_is_kept():
    session = tensql.Session(threads=4)
    session.sql("SET datafusion.execution.batch_size = 2")
    query = """SELECT tensor_sum_agg([value, 1]) OVER (ORDER BY -value ROWS 1 PRECEDING) AS y
        FROM range(500) ORDER BY -value"""
    assert [row[0] for row in to_rows(session.sql(query).to_arrow()["y"])] == [499, *range(997, 0, -2)]


def test_the_side_with_fewer_bytes_is_built_on():
    session = tensql.Session(memory_limit="4MB", threads=2)
    x = np.arange(40, dtype="float32")[:, None] + np.zeros(100_000, "float32")
    session.register("large", {"k": np.arange(40), "x": x})
    session.register("many", {"k": np.arange(5000)})
    got = session.sql("SELECT x FROM large JOIN many USING (k)").to_numpy("x")
    np.testing.assert_array_equal(got[np.argsort(got[:, 0])], x)


def test_two_sides_past_the_limit_are_sorted():
    session, keys = tensql.Session(memory_limit="8MB", threads=2), np.arange(600_000)
    session.register("a", {"k": keys[::-1].copy()})
    session.register("b", {"k": keys * 3})
    got = session.sql("SELECT count(*) AS n, sum(k) AS total FROM a JOIN b USING (k)").to_arrow().to_pylist()
    assert got == [{"n": len(keys[::3]), "total": keys[::3].sum()}]


def test_a_sorted_join_keeps_the_columns_of_its_condition():
    session, n = tensql.Session(memory_limit="8MB", threads=2), np.arange(300_000)
    session.register("a", {"id": n + n % 3 - 1, "n": n})
    session.register("b", {"k": n})
    query = "SELECT count(*) AS c, max(a.n + b.k) AS m FROM a JOIN b ON b.k = a.n AND b.k > a.id"
    assert "SortMergeJoin" in session.sql(f"EXPLAIN {query}").to_arrow()["plan"][-1].as_py()
    assert session.sql(query).to_arrow().to_pylist() == [{"c": len(n[::3]), "m": 2 * n[::3].max()}]
