"""Wherever SQL puts tensors in one column or compares them, they meet by coordinate."""

import numpy as np
import pytest
from located import ROWS, assert_grid, bare, flipped, grid, result, rows_of, scrambled, shuffled
from support import column, refused

MIXTURES = {
    "SELECT a AS r, id FROM t UNION ALL SELECT b, id + 3 FROM t ORDER BY id": rows_of,
    "SELECT a AS r, id FROM t UNION ALL BY NAME SELECT id + 3 AS id, b AS r FROM t ORDER BY id": rows_of,
    "SELECT CASE WHEN id = 1 THEN a ELSE b END AS r FROM t": lambda a, b: rows_of(b[0], a[1], b[2]),
    "SELECT CASE id WHEN 0 THEN a WHEN 1 THEN b ELSE a + b END AS r FROM t": (
        lambda a, b: rows_of(a[0], b[1], (a + b)[2])
    ),
    "SELECT coalesce(CASE WHEN id = 1 THEN a END, b) AS r FROM t": lambda a, b: rows_of(b[0], a[1], b[2]),
    "SELECT [a, b][2] AS r FROM t": lambda a, b: b,
    "SELECT unnest([a, b]) AS r FROM t WHERE id = 0": lambda a, b: rows_of(a[0], b[0]),
    "SELECT s['x'] AS r FROM (SELECT {x: a} AS s, id FROM t "
    "UNION ALL SELECT {x: b}, id + 3 FROM t) ORDER BY id": (rows_of),
    "SELECT lag(a, 1, $last) OVER (ORDER BY id) AS r FROM t ORDER BY id": lambda a, b: rows_of(b[2], a[:2]),
    "SELECT * FROM (VALUES ($first), ($last)) v(r)": lambda a, b: rows_of(a[0], b[2]),
    "SELECT p.a - q.b AS r FROM t p JOIN t q ON p.id = q.id + 1 ORDER BY p.id": lambda a, b: a[1:] - b[:2],
    "SELECT coalesce(p.a, q.b) AS r FROM (SELECT * FROM t WHERE id = 0) p FULL JOIN t q ON p.id = q.id "
    "ORDER BY q.id": (lambda a, b: rows_of(a[0], b[1:])),
    "SELECT a - (SELECT tensor_mean_agg(b) FROM t) AS r FROM t ORDER BY id": lambda a, b: a - b.mean("row"),
    "SELECT a - (SELECT tensor_sum_agg(b) FROM t q WHERE q.id = t.id) AS r FROM t ORDER BY id": lambda a, b: (
        a - b
    ),
    "SELECT a - tensor_sum_agg(b) OVER (ORDER BY id) AS r FROM t ORDER BY id": lambda a, b: (
        a - b.cumsum("row")
    ),
    "SELECT a - first_value(b) OVER (ORDER BY id) AS r FROM t ORDER BY id": lambda a, b: a - b[0],
    "SELECT tensor_sum_agg(x) AS r FROM (SELECT a AS x, id FROM t UNION ALL SELECT b, id FROM t) "
    "GROUP BY id ORDER BY id": lambda a, b: a + b,
    "WITH RECURSIVE c AS (SELECT a AS r, 0 AS n FROM t WHERE id = 0 UNION ALL "
    "SELECT b + r, n + 1 FROM c JOIN t ON id = n WHERE n < 2) SELECT r FROM c ORDER BY n": (
        lambda a, b: rows_of(a[0], a[0] + b[0], a[0] + b[0] + b[1])
    ),
}


def tables(session, a, b):
    session.register("t", {"id": np.arange(ROWS), "a": a, "b": b})
    return {"first": a[0], "last": b[2]}


@pytest.mark.parametrize("query", MIXTURES)
def test_tensors_in_one_column_are_aligned(session, rng, query):
    a, b = grid(rng, "lat", "step"), grid(rng, "lat", "step")
    for other in (flipped(b), scrambled(rng, b)):
        assert_grid(result(session, query, tables(session, a, other)), MIXTURES[query](a, b))
    with refused("'lat'", "61.1"):
        result(session, query, tables(session, a, b.assign_coords(lat=b.lat + 1)))


MATCHES = {
    "SELECT id FROM t WHERE a = b": [0],
    "SELECT id FROM t WHERE b <> a": [1, 2],
    "SELECT id FROM t WHERE a IS NOT DISTINCT FROM b": [0],
    "SELECT id FROM t WHERE a IN (b, b + 1000)": [0],
    "SELECT id FROM t WHERE a = $last": [1],
    "SELECT id FROM t WHERE a IN ($last, $last * 2, $last * 3, $last * 4, $first)": [0, 1],
    "SELECT id FROM t WHERE a IN (SELECT b FROM t)": [0, 1],
    "SELECT id FROM t WHERE a NOT IN (SELECT b FROM t)": [2],
    "SELECT id FROM t WHERE a = ANY (SELECT b FROM t)": [0, 1],
    "SELECT id FROM t WHERE a = (SELECT b FROM t WHERE id = 2)": [1],
    "SELECT id FROM t WHERE EXISTS (SELECT 1 FROM t q WHERE q.b = t.a)": [0, 1],
    "SELECT id FROM t WHERE nullif(a, b) IS NULL": [0],
    "SELECT id FROM t WHERE CASE a WHEN b THEN true ELSE false END": [0],
    "SELECT id FROM t WHERE {x: a} = {x: b}": [0],
    "SELECT p.id * 10 + q.id FROM t p JOIN t q ON p.a = q.b": [0, 12],
    "SELECT p * 10 + q FROM (SELECT id AS p, a AS x FROM t) l "
    "JOIN (SELECT id AS q, b AS x FROM t) r USING (x)": [
        0,
        12,
    ],
    "SELECT count(*) FROM (SELECT a FROM t UNION SELECT b FROM t)": [4],
    "SELECT count(*) FROM (SELECT a FROM t INTERSECT SELECT b FROM t)": [2],
    "SELECT count(*) FROM (SELECT a FROM t EXCEPT SELECT b FROM t)": [1],
    "SELECT count(DISTINCT a) FROM (SELECT a FROM t UNION ALL SELECT b FROM t)": [4],
    "SELECT count(*) FROM (SELECT a FROM t UNION ALL SELECT b FROM t) GROUP BY a": [1, 1, 2, 2],
}


@pytest.mark.parametrize("query", MATCHES)
def test_equality_goes_by_coordinate(session, rng, query):
    """The middle row of `b` is stored as the last of `a` is, but is another grid."""
    a = grid(rng, "lat", "time")
    b = shuffled(rng, rows_of(a[0], a[2], a[1]))
    b[1] = a[2].values
    found = session.sql(query, tables(session, a, b)).to_arrow().column(0)
    assert sorted(found.to_pylist()) == MATCHES[query]


def test_branches_without_coordinates_take_those_of_the_first_that_has_them(session, rng):
    a, b, c = (grid(rng, "lat") for _ in range(3))
    session.register("t", {"id": np.arange(ROWS), "a": bare(a), "b": b, "c": shuffled(rng, c)})
    expected = rows_of(a[0], b[1], c[2])
    assert_grid(
        result(session, "SELECT CASE id WHEN 0 THEN a WHEN 1 THEN b ELSE c END AS r FROM t"), expected
    )
    parts = [f"SELECT id, {name} AS r FROM t WHERE id = {row}" for row, name in enumerate("abc")]
    assert_grid(result(session, " UNION ALL ".join(parts) + " ORDER BY id"), expected)


def test_rows_of_another_size_cannot_take_coordinates(session, rng):
    a = grid(rng, "lat")
    session.register("t", {"id": np.arange(ROWS), "a": a, "b": [bare(a[0, :size]) for size in (5, 4, 5)]})
    for expression in ("a + b", "CASE WHEN id = 0 THEN a ELSE b END", "tensor_stack(b, a, 'member')"):
        with refused("4"):
            column(session, f"SELECT {expression} FROM t")


def test_insert_aligns_to_the_table(session, rng):
    a, b = grid(rng, "lat", "time"), grid(rng, "lat", "time")
    params = tables(session, a, scrambled(rng, b))
    session.sql("CREATE TABLE kept AS SELECT id, a AS r FROM t")
    session.sql("INSERT INTO kept SELECT id + 3, b FROM t")
    session.sql("INSERT INTO kept VALUES (6, $last), (7, $first)", params)
    with refused("'lat'"):
        session.sql("INSERT INTO kept SELECT 9, tensor_label(a, 'lat', [1, 2, 3, 4, 5]) FROM t")
    assert_grid(result(session, "SELECT r FROM kept ORDER BY id"), rows_of(a, b, b[2], a[0]))


def test_a_view_keeps_coordinates(session, rng):
    a, b = grid(rng, "lat", "time"), grid(rng, "lat", "time")
    tables(session, a, scrambled(rng, b))
    session.sql("CREATE VIEW v AS SELECT id, tensor_sel(b, 'time', '2020-02-01T06') AS c FROM t")
    found = result(session, "SELECT a - c AS r FROM t JOIN v USING (id) ORDER BY id")
    assert_grid(found, a - b.sel(time="2020-02-01T06", drop=True))


@pytest.mark.parametrize(
    ("wrap", "unwrap"), [("{{x: {}}}", "s['x']"), ("[{}]", "s[1]")], ids=["struct", "list"]
)
def test_nested_branches_without_coordinates_take_those_of_the_first_that_has_them(
    session, rng, wrap, unwrap
):
    a, b, c = (grid(rng, "lat") for _ in range(3))
    session.register("t", {"id": np.arange(ROWS), "a": bare(a), "b": b, "c": shuffled(rng, c)})
    parts = [f"SELECT id, {wrap.format(name)} AS s FROM t WHERE id = {row}" for row, name in enumerate("abc")]
    found = result(session, f"SELECT {unwrap} AS r FROM ({' UNION ALL '.join(parts)}) ORDER BY id")
    assert_grid(found, rows_of(a[0], b[1], c[2]))
