"""A selection or a slice of each tensor reaches npy and safetensors, which give those bytes alone."""

import numpy as np
import pytest
import tensql
from clusters import Cluster
from saving import save
from servers import forget_outside_settings, web_server
from support import assert_rows, column, dim_names, records

ROWS, LAYERS = 12, 6
NAMES = "x: {dims: [layer, pos, d]}"


@pytest.fixture
def x(rng):
    return rng.standard_normal((ROWS, LAYERS, 33, 131), "float32")


@pytest.fixture
def server(tmp_path, monkeypatch):
    forget_outside_settings(monkeypatch)
    with web_server(tmp_path, "ETag") as server:
        yield server


def scanned(session, query):
    plan = session.sql(f"EXPLAIN {query}").to_arrow()["plan"][-1].as_py()
    return plan[plan.index("TensorScanExec") :]


@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
@pytest.mark.parametrize(
    ("call", "index", "layers"),
    [
        ("tensor_select(data, 'layer', 3)", 3, 1),
        ("tensor_select(data, 0, -1)", -1, 1),
        ("tensor_slice(data, 'layer', 1, 3)", slice(1, 3), 2),
        ("tensor_slice(data, 'layer', -2, NULL)", slice(-2, None), 2),
        ("tensor_slice(data, 'layer', 0, NULL, 4)", slice(0, None, 4), LAYERS),
    ],
)
def test_a_server_sends_about_the_layers_bytes(session, server, x, name, call, index, layers):
    save(server.folder / name, data=x)
    session.register("t", f"{server.url}/{name}", {"data": {"dims": ["layer", "pos", "d"]}})
    server.sent.clear()
    assert_rows(column(session, f"SELECT {call} FROM t"), x[:, index])
    assert sum(server.sent) == x.nbytes // LAYERS * layers


def test_regions_among_other_clauses(session, tmp_path, x):
    session.register("t", save(tmp_path / "x.safetensors", id=np.arange(ROWS), x=x), NAMES)
    first, last = "tensor_select(x, 'layer', 0)", "tensor_select(u.x, 'layer', 5)"

    query = f"SELECT {last} - {first} FROM t u WHERE id % 3 = 1 AND tensor_max({first}) > 0 LIMIT 3"
    assert_rows(column(session, query), (x[:, 5] - x[:, 0])[1::3][:3])
    assert "columns=[id, x['layer': 5], x['layer': 0]]" in scanned(session, query)

    query = f"SELECT tensor_max_agg({last}) FROM t u GROUP BY id % 2 ORDER BY id % 2"
    assert_rows(column(session, query), [x[key::2, 5].max(0) for key in range(2)])
    assert "x['layer': 5]" in scanned(session, query)

    both = session.sql(f"SELECT *, {first} AS part FROM t").to_arrow()
    assert both.column_names == ["id", "x", "part"]
    assert_rows(both["x"], x)
    assert_rows(both["part"], x[:, 0])
    assert_rows(
        column(session, "SELECT tensor_select(x, 0, id % 6) FROM t"), x[range(ROWS), np.arange(ROWS) % 6]
    )


@pytest.mark.parametrize("settings", [{}, {"dyn_dim": 1}, {"dyn_dim": 1, "dtype": "float64"}])
def test_each_axis_of_a_formatted_column(session, tmp_path, rng, settings):
    x = rng.standard_normal((3, 4, 5, 4099), "float32")
    path = save(tmp_path / "x.safetensors", x=x)
    x = (x.swapaxes(1, 2) if settings else x).astype(settings.get("dtype", "float32"))
    labels = list("abcde"[: x.shape[1]])
    session.register("t", path, {"x": {"dims": ["p", "q", "d"], "labels": {"p": labels}, **settings}})
    for axis, dim in enumerate("pqd", 1):
        assert_rows(column(session, f"SELECT tensor_select(x, '{dim}', 2) FROM t"), x.take(2, axis), note=dim)
        assert_rows(
            column(session, f"SELECT tensor_slice(x, '{dim}', 1, 3) FROM t"), x.take([1, 2], axis), note=dim
        )
    assert_rows(column(session, "SELECT x['c'] FROM t"), x[:, 2])
    assert ("x['p': 2]" in scanned(session, "SELECT x['c'] FROM t")) == ("dtype" not in settings)
    part = "tensor_slice(x, 'p', 1, 3)"
    assert dim_names(column(session, f"SELECT {part} FROM t").type) == ["p", "q", "d"]
    assert records(session, f"SELECT tensor_labels({part}, 'p') AS own FROM t")[0]["own"] == ["b", "c"]


def test_shards_of_other_sizes_here_and_on_a_cluster(session, tmp_path, x):
    folder, ids = tmp_path / "store", np.arange(ROWS)
    folder.mkdir()
    save(folder / "0.safetensors", id=ids[:5], x=x[:5])
    save(folder / "1.safetensors", id=ids[5:], x=x[5:, :, :20].copy())
    query = f"SELECT tensor_select(x, 0, 4) FROM read_tensors('{folder}') ORDER BY id"
    expected = [*x[:5, 4], *x[5:, 4, :20]]
    assert "x[" in scanned(session, query)
    assert_rows(column(session, query), expected)
    with Cluster(tmp_path) as cluster:
        assert_rows(column(tensql.Session(cluster=cluster.url), query), expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_whole_array_in_either_order(session, tmp_path, rng, order):
    x = np.asarray(rng.standard_normal((9, 1031, 8)), order=order)
    np.save(tmp_path / "x.npy", x)
    session.sql(f"CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{tmp_path}' OPTIONS (rows 'whole')")
    queries = [f"SELECT tensor_select(data, {axis}, 7) FROM t" for axis in range(3)]
    for axis, query in enumerate(queries):
        assert_rows(column(session, query), [x.take(7, axis)])
    assert "data[" in scanned(session, queries[0 if order == "C" else 2])
