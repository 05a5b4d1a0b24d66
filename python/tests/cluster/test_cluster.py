"""Queries on a cluster give what NumPy gives, or what they give in one process."""

import pickle
import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
import tensql
from clusters import Cluster
from support import ROOT, assert_rows, fixed_column, output, random_array, refused, variable_column, write

ROWS, SHARDS = 600, 5


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Shards of Parquet, and the columns in them."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("store")
    x = random_array(rng, "float32", (ROWS, 3, 4))
    ragged = [None if row % 17 == 0 else random_array(rng, "int32", (row % 5, 2)) for row in range(ROWS)]
    columns = {
        "id": np.arange(ROWS),
        "g": np.arange(ROWS) % 7,
        "k": pa.array([None if row % 11 == 0 else row % 40 for row in range(ROWS)]),
        "word": pa.array([f"w{row % 9}" for row in range(ROWS)]).dictionary_encode(),
        "x": fixed_column(list(x), "float32", [3, 4], ["t", "c"]),
        "r": variable_column(ragged, "int32", [None, 2], ["pos", "d"]),
    }
    for shard, batch in enumerate(pa.table(columns).to_batches(ROWS // SHARDS)):
        write(pa.table(batch), folder / f"{shard}.parquet", rows=50)
    (folder / "col_cfg.yaml").write_text("x: {labels: {c: [n, e, s, w]}}")
    return folder, x


def opened(path, cluster=None):
    session = tensql.Session(threads=2, cluster=cluster and cluster.url)
    session.register("t", path)
    session.register("names", {"g": np.arange(3, 10), "name": list("abcdefg")})
    return session


def plan(session, query, how="EXPLAIN"):
    return session.sql(f"{how} {query}").to_arrow()["plan"][-1].as_py()


def shuffled_bytes(session, query):
    size, unit = re.search(
        r"shuffled_bytes=([\d.]+) ?([KM]?)", plan(session, query, "EXPLAIN ANALYZE")
    ).groups()
    return float(size) * {"": 1, "K": 1e3, "M": 1e6}[unit]


# Each query, and an operator that must run on the executors.
QUERIES = [
    ("SELECT * FROM t", "Scan"),
    ("SELECT id, x['e'] * 2 AS e, tensor_sum(r, 'pos') AS r FROM t WHERE id % 3 = 1", "Projection"),
    ("SELECT id, x FROM t LIMIT 7 OFFSET 250", "Scan"),
    ("SELECT x FROM t WHERE id < 0", "Filter"),
    ("SELECT count(*) AS n FROM t WHERE g = 2", "Aggregate"),
    ("SELECT tensor_max_agg(x) AS x FROM t", "Aggregate"),
    ("SELECT tensor_sum_agg(x) AS x FROM t WHERE id < 0", "Aggregate"),
    ("SELECT word, tensor_sum_agg(x * x) AS x FROM t GROUP BY word ORDER BY word", "Aggregate"),
    ("SELECT k, count(DISTINCT g) AS n FROM t GROUP BY ROLLUP (k) ORDER BY k, n", "Aggregate"),
    (
        "SELECT g, tensor_collate(r ORDER BY id DESC) AS r FROM t WHERE r IS NOT NULL GROUP BY g ORDER BY g",
        "Aggregate",
    ),
    ("SELECT DISTINCT tensor_shape(r) AS shape FROM t ORDER BY shape", "Aggregate"),
    ("SELECT id, x FROM t ORDER BY tensor_sum(x) DESC, id", "Sort"),
    ("SELECT id, r FROM t ORDER BY tensor_sum(x), id LIMIT 5", "Sort"),
    ("SELECT id, x - (SELECT tensor_max_agg(x) FROM t) AS x FROM t", "Projection"),
    ("SELECT id, name, x FROM t JOIN names USING (g) ORDER BY id", "Join"),
    ("SELECT id, name FROM t LEFT JOIN names USING (g) ORDER BY id", "Join"),
    ("SELECT id, name FROM names LEFT JOIN t USING (g) ORDER BY id, name", "Join"),
    ("SELECT id, r FROM names LEFT JOIN t USING (g) ORDER BY id", "Join"),
    ("SELECT id, name FROM t FULL JOIN names USING (g) ORDER BY id, name", "Join"),
    ("SELECT name FROM names WHERE g IN (SELECT g FROM t) ORDER BY name", "Join"),
    ("SELECT name FROM names WHERE g NOT IN (SELECT g FROM t) ORDER BY name", "Scan"),
    ("SELECT id FROM t WHERE id NOT IN (SELECT k FROM t) ORDER BY id", "Scan"),
    ("SELECT id FROM t WHERE k NOT IN (SELECT g FROM names) ORDER BY id", "Scan"),
    ("SELECT name, count(id) AS n FROM names LEFT JOIN t ON t.g > names.g GROUP BY 1 ORDER BY 1", "Scan"),
    ("SELECT a.id, a.x * b.x AS x FROM t a JOIN t b ON a.id = b.id * 2 + 1 ORDER BY 1", "Join"),
    ("SELECT a.id, b.id AS b FROM t a FULL JOIN t b ON a.k = b.id - 5 ORDER BY 1, 2", "Join"),
    ("SELECT id, x FROM t WHERE g = 1 UNION ALL SELECT -id, -x FROM t WHERE g = 2 ORDER BY id", "Union"),
    ("SELECT g FROM t UNION SELECT g FROM names ORDER BY g", "Union"),
    ("SELECT k FROM t EXCEPT SELECT g FROM t ORDER BY k", "Join"),
    ("SELECT id, x - lag(x) OVER (PARTITION BY g ORDER BY id) AS x FROM t ORDER BY id", "Window"),
    ("SELECT id, tensor_sum_agg(x) OVER (ORDER BY id ROWS 2 PRECEDING) AS x FROM t ORDER BY id", "Sort"),
    ("SELECT id, lag(k) IGNORE NULLS OVER (ORDER BY id) AS k FROM t ORDER BY id", "Scan"),
    ("SELECT id, count(*) FILTER (WHERE g = 1) OVER (ORDER BY id) AS n FROM t ORDER BY id", "Scan"),
    ("SELECT id, x FROM unbatch(t, 't')", "Unnest"),
    ("SELECT id, tensor_take(x, 'c', [id % 4]) AS x FROM t", "Projection"),
    ("SELECT g, array_agg(x ORDER BY id) AS x FROM t GROUP BY g ORDER BY g", "Scan"),
    ("SELECT id FROM t LIMIT 4294967298", "Scan"),
    (
        "SELECT id, r - m AS r FROM t JOIN (SELECT g, tensor_max_agg(r, 'pos') AS m FROM t GROUP BY g) c "
        "USING (g) ORDER BY id",
        "Join",
    ),
    ("SELECT id, r - tensor_max_agg(r, 'pos') OVER (PARTITION BY g) AS r FROM t ORDER BY id", "Scan"),
    (
        "SELECT id, r, c.value FROM (SELECT id, r, unnest(tensor_cells(r)) AS c FROM t) ORDER BY id, c.value",
        "Unnest",
    ),
    (
        "SELECT a.id, b.id AS b, tensor_dot(a.v, b.v) AS y FROM (SELECT id, x['e'] AS v FROM t) a, "
        "(SELECT id, x['n'] AS v FROM t WHERE id < 5) b ORDER BY 1, 2",
        "CrossJoin",
    ),
    (
        "SELECT a.id, b.r FROM t a JOIN t b ON a.g = b.g AND b.id < a.id "
        "QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY b.id DESC) = 1 ORDER BY 1",
        "Join",
    ),
]


@pytest.mark.parametrize(("query", "operator"), QUERIES)
def test_same_values_names_and_labels_as_in_one_process(cluster, store, query, operator):
    session = opened(store[0], cluster)
    assert operator in plan(session, query).partition("ClusterExec")[2]
    found, expected = session.sql(query).to_arrow(), opened(store[0]).sql(query).to_arrow()
    assert found.schema.equals(expected.schema, check_metadata=True)
    assert found.to_pylist() == expected.to_pylist()


@pytest.mark.parametrize("query", [query for query, _ in QUERIES if "ORDER BY" in query or "_agg" in query])
def test_the_same_from_several_partitions(cluster, store, query):
    """So small a store is one partition, but a union of its shards is several."""
    session, folder = opened(store[0], cluster), store[0]
    shards = (f"FROM read_tensors('{path}', '{folder}/col_cfg.yaml')" for path in folder.glob("*.parquet"))
    session.sql(f"CREATE OR REPLACE VIEW t AS SELECT * {' UNION ALL SELECT * '.join(shards)}")
    found, expected = (
        session.sql(query).to_arrow().to_pylist(),
        opened(folder).sql(query).to_arrow().to_pylist(),
    )
    assert found == expected if "ORDER BY" in query else sorted(found, key=str) == sorted(expected, key=str)


@pytest.mark.parametrize("example", sorted(ROOT.glob("sql/examples/*.sql")), ids=lambda path: path.stem)
def test_examples(cluster, example):
    """The table format shows each tensor's names, and JSON all its elements."""

    def printed(*flags):
        text = output(*flags, "-f", example)
        number = r"-?\d+(?:\.\d+)?(?:e-?\d+)?"
        return re.sub(f"{number}|[ -]+", "", text), [float(each) for each in re.findall(number, text)]

    for form in ("table", "json"):
        words, numbers = printed("--format", form)
        assert printed("--format", form, "--cluster", cluster.url) == (
            words,
            pytest.approx(numbers, rel=1e-5),
        )


@pytest.mark.parametrize("name", ["a.arrow", "a.parquet", "a.npz", "a.safetensors", "a.jsonl", "folder"])
def test_each_format(cluster, store, tmp_path, name):
    kind = " STORED AS DATASETS" if name == "folder" else ""
    opened(store[0]).sql(f"COPY (SELECT id, x FROM t) TO '{tmp_path / name}'{kind}")
    query = "SELECT tensor_to_list(x) AS x FROM t WHERE id % 2 = 1"
    found = opened(tmp_path / name, cluster).sql(query).to_arrow()
    np.testing.assert_array_equal(found["x"].to_pylist(), store[1][1::2])


def test_shards_whose_columns_come_in_another_order(cluster, tmp_path):
    write(pa.table({"a": [1, 2], "b": [10, 20]}), tmp_path / "0.parquet")
    write(pa.table({"b": [30, 40], "a": [3, 4]}), tmp_path / "1.parquet")
    found = opened(tmp_path, cluster).sql("SELECT b FROM t WHERE a > 1").to_arrow()
    assert found["b"].to_pylist() == [20, 30, 40]


def test_executors_use_the_time_zone_of_the_session(cluster, tmp_path):
    write(pa.table({"at": ["2024-01-01 09:00:00"]}), tmp_path / "0.parquet")
    session, query = opened(tmp_path, cluster), "SELECT to_unixtime(to_timestamp(at)) AS s FROM t"
    session.sql("SET datafusion.execution.time_zone = '+09:00'")
    assert session.sql(query).to_arrow()["s"].to_pylist() == [datetime(2024, 1, 1, tzinfo=UTC).timestamp()]


def test_a_shuffle_grows_with_the_groups_and_not_the_rows(cluster, tmp_path):
    def measured(rows, groups):
        x = (np.arange(rows * 256) % 61).astype("float32").reshape(rows, 256)
        folder, g = tmp_path / f"{rows}-{groups}", np.arange(rows) % groups
        folder.mkdir()
        table = pa.table({"g": g, "x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)})
        for shard, batch in enumerate(table.to_batches(4096)):
            write(pa.table(batch), folder / f"{shard:03}.arrow")
        session, query = opened(folder, cluster), "SELECT tensor_sum_agg(x) AS x FROM t GROUP BY g ORDER BY g"
        assert_rows(session.sql(query).to_arrow()["x"], [x[g == each].sum(0) for each in range(groups)])
        return shuffled_bytes(session, query)

    base = measured(40_000, 10)
    assert measured(120_000, 10) == base > 0
    assert measured(40_000, 100) == pytest.approx(10 * base, rel=0.1)


def test_rows_larger_than_a_message_pass_a_shuffle(tmp_path):
    limits = [f"--grpc-server-max-{way}coding-message-size={16 << 20}" for way in ("de", "en")]
    x = np.arange(4 * 5_000_000, dtype="int32").reshape(4, -1)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(x)
    write(pa.table({"id": np.arange(4), "x": column}), tmp_path / "t.arrow", rows=1)
    query = "SELECT lag(x) OVER (PARTITION BY id % 2 ORDER BY id) AS x FROM t ORDER BY id"
    with Cluster(tmp_path, flags=limits) as cluster:
        session = opened(tmp_path / "t.arrow", cluster)
        assert_rows(session.sql(query).to_arrow()["x"], [None, None, x[0], x[1]])
        assert shuffled_bytes(session, query) >= x.nbytes


def test_parameters_batches_rows_and_pickles(cluster, store):
    weights = np.arange(4, dtype="float32")
    frame = opened(store[0], cluster).sql("SELECT x * tensor($w, ['c']) AS x FROM t", {"w": weights})
    expected = store[1] * weights
    for each in (frame, pickle.loads(pickle.dumps(frame))):
        np.testing.assert_array_equal(np.concatenate([b["x"] for b in each.batches(64, "numpy")]), expected)
    np.testing.assert_array_equal(frame.with_format("numpy")[311]["x"], expected[311])


def test_copy(cluster, store, tmp_path):
    opened(store[0], cluster).sql(f"COPY (SELECT x + 1 AS x FROM t) TO '{tmp_path / 'x.npy'}'")
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), store[1] + 1, strict=True)


def test_a_rows_fault_has_the_same_message(cluster, store):
    query = "SELECT tensor_select(r, 'pos', 0) FROM t WHERE id = 305"
    with pytest.raises(tensql.Error) as here:
        opened(store[0]).sql(query).to_arrow()
    with refused(here.value):
        opened(store[0], cluster).sql(query).to_arrow()


def test_distribute_can_be_turned_off(cluster, store):
    session = opened(store[0], cluster)
    session.sql("SET tensql.distribute = false")
    assert "ClusterExec" not in plan(session, "SELECT x FROM t")
