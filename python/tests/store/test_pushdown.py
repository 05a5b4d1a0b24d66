"""Filters and the choice of struct fields reach into the scan, and change nothing but the work done."""

import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from saving import save
from support import assert_rows, assert_same, column, random_array, records, refused, write

TABLES = ["parquet", "arrow", "zstd.arrows", "jsonl", "datasets"]
RNG = np.random.default_rng(0)
N = np.arange(600)
ID, KIND, SCORE, FLAG = N * 3, RNG.integers(0, 5, 600), RNG.random(600), RNG.random(600) < 0.5
X = random_array(RNG, "int64", (600, 2, 3))
# `kind` is null in a whole row group, and here and there.
GAPS = (N // 50 == 3) | (RNG.random(600) < 0.2)

# Each takes the rows where `kind` is not null.
FILTERS = {
    "id = 903": lambda known: ID == 903,
    "id < 0": lambda known: ID < 0,
    "id >= 0": lambda known: ID >= 0,
    "id BETWEEN 140 AND 1000 AND flag": lambda known: (ID >= 140) & (ID <= 1000) & FLAG,
    "score < 0.1 OR id > 1700": lambda known: (SCORE < 0.1) | (ID > 1700),
    "kind = 2": lambda known: known & (KIND == 2),
    "kind NOT IN (1, 3)": lambda known: known & (KIND != 1) & (KIND != 3),
    "kind IS NULL": lambda known: ~known,
    "kind IS DISTINCT FROM 2": lambda known: ~known | (KIND != 2),
    "NOT (kind > 1 AND flag)": lambda known: ~FLAG | (known & (KIND <= 1)),
    "CAST(id AS VARCHAR) LIKE '%11%'": lambda known: np.char.find(ID.astype(str), "11") >= 0,
    "n IN (0, 49, 50, 249, 250, 599)": lambda known: np.isin(N, [0, 49, 50, 249, 250, 599]),
    "n % 7 = kind": lambda known: known & (N % 7 == KIND),
    "n > 240 AND tensor_sum(x) > 0": lambda known: (N > 240) & (X.sum((1, 2)) > 0),
    "flag OR tensor_sum(x) > 0": lambda known: FLAG | (X.sum((1, 2)) > 0),
}


def store(folder, kind, table, first_shard=None, rows=50):
    """Saves a table in a folder, in two shards if the first one's length is given."""
    if kind == "datasets":
        datasets.Dataset(table).save_to_disk(folder, num_shards=2 if first_shard else 1)
        return folder
    for number, part in enumerate([table[:first_shard], table[first_shard:]] if first_shard else [table]):
        path = folder / f"part{number}.{kind}"
        if kind == "jsonl":
            path.write_text("\n".join(map(json.dumps, part.to_pylist())))
        else:
            write(part, path, rows, "zstd" if kind in ("parquet", "zstd.arrows") else None)
    return folder


def create(session, path):
    session.sql(f"CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{path}' OPTIONS (row_index 'n')")


@pytest.fixture(scope="module", params=[*TABLES, "npz", "safetensors"])
def saved(request, tmp_path_factory):
    """A store, and the rows where its `kind` is not null."""
    folder, plain = tmp_path_factory.mktemp("store"), {"id": ID, "kind": KIND, "score": SCORE, "flag": FLAG}
    if request.param in TABLES:
        table = pa.table({"x": X.tolist()} | plain | {"kind": pa.array(KIND, mask=GAPS)})
        return store(folder, request.param, table, first_shard=250), ~GAPS
    for number, part in enumerate([slice(250), slice(250, None)]):
        save(folder / f"{number}.{request.param}", x=X[part], **{key: x[part] for key, x in plain.items()})
    return folder, np.ones(600, bool)


def test_filters_give_what_numpy_gives(session, saved):
    create(session, saved[0])
    for condition, mask in FILTERS.items():
        kept = N[mask(saved[1])]
        table = session.sql(f"SELECT n, x, id FROM t WHERE {condition}").to_arrow()
        assert (table["n"].to_pylist(), table["id"].to_pylist()) == (list(kept), list(ID[kept])), condition
        assert_rows(table["x"], X[kept], note=condition)
        assert column(session, f"SELECT count(*) FROM t WHERE {condition}").to_pylist() == [len(kept)]


@pytest.mark.parametrize(("limit", "offset"), [(1, 0), (40, 20), (500, 70)])
def test_a_limit_counts_the_rows_that_pass(session, saved, limit, offset):
    create(session, saved[0])
    found = column(session, f"SELECT x FROM t WHERE kind = 2 LIMIT {limit} OFFSET {offset}")
    assert_rows(found, X[FILTERS["kind = 2"](saved[1])][offset : offset + limit])


def test_a_filtered_frame_by_length_index_and_loader(session, saved):
    create(session, saved[0])
    frame, kept = session.sql("SELECT n, x FROM t WHERE kind = 2"), N[FILTERS["kind = 2"](saved[1])]
    assert len(frame) == len(kept)
    assert_same(frame[[-1, 3]]["x"], X[kept[[-1, 3]]])
    assert_same(np.concatenate([batch["x"] for batch in frame.batches(16)]), X[kept])
    parts = [batch for rank in (0, 1) for batch in frame.batches(16, shuffle=True, seed=1, shard=(rank, 2))]
    numbers = np.concatenate([batch["n"] for batch in parts])
    assert sorted(numbers) == list(kept)
    assert_same(np.concatenate([batch["x"] for batch in parts]), X[numbers])


@pytest.mark.parametrize("order", ["C", "F"])
def test_row_index_in_an_npy_file_of_many_batches(session, tmp_path, order):
    data = np.arange(20_000 * 96, dtype="int32").reshape(-1, 8, 12)
    create(session, save(tmp_path / "t.npy", data=np.asarray(data, order=order)))
    query = "SELECT data FROM t WHERE n % 4999 = 3"
    assert_rows(column(session, query), data[3::4999])
    [scan] = [
        line
        for row in records(session, f"EXPLAIN FORMAT INDENT {query}")
        for line in row["plan"].splitlines()
        if "TensorScanExec" in line
    ]
    assert "filter=" in scan


@pytest.mark.parametrize("kind", TABLES)
def test_a_bad_row_matters_only_if_it_passes_and_keeps_its_number(session, tmp_path, kind):
    rows = [[[1, 2], [3]] if number == 473 else row for number, row in enumerate(X.tolist())]
    create(session, store(tmp_path, kind, pa.table({"id": ID, "x": rows}), first_shard=300))
    for condition in ["id <> 1419", "n <> 473", "n <> 473 AND tensor_len(x) = 2"]:
        assert_rows(column(session, f"SELECT x FROM t WHERE {condition}"), X[N != 473])
    for condition in ["id = 1419", "n % 2 = 1", "n > 470", "n % 11 = 0 AND tensor_len(x) = 2"]:
        with refused("00001-of" if kind == "datasets" else "part1", "column 'x', row 173", "not rectangular"):
            column(session, f"SELECT x FROM t WHERE {condition}")


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_a_row_that_fails_is_not_cast(session, tmp_path, suffix):
    x = np.where((N == 473)[:, None, None], 300, X)
    session.register("t", save(tmp_path / f"t.{suffix}", id=N, x=x), "x: {dtype: int8}")
    assert_rows(column(session, "SELECT x FROM t WHERE id % 2 = 0"), X[::2].astype("int8"))
    with refused("column 'x', row 473", "int8 cannot hold"):
        column(session, "SELECT x FROM t WHERE id % 2 = 1")


def wipe(path, start, length):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * length)


def assert_only_read_around(session, path, condition, expected):
    create(session, path)
    assert_rows(column(session, f"SELECT x FROM t WHERE {condition}"), expected)
    with refused(path.name):
        column(session, "SELECT x FROM t")


@pytest.mark.parametrize("condition", ["id < 150 OR id >= 300", "n / 50 <> 1", "id / 150 <> 1"])
@pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows"])
def test_a_damaged_group_without_a_match_is_not_decoded(session, tmp_path, suffix, condition):
    path = write(pa.table({"id": ID, "x": X.tolist()}), tmp_path / f"t.{suffix}", 50, "zstd")
    if suffix == "parquet":
        chunk = pq.read_metadata(path).row_group(1).column(1)
        wipe(path, chunk.dictionary_page_offset, chunk.total_compressed_size)
    else:
        # The second batch's values follow the second mention of their size in bytes.
        content, mark = path.read_bytes(), X[:50].nbytes.to_bytes(8, "little") + b"\x28\xb5\x2f\xfd"
        wipe(path, content.index(mark, content.index(mark) + 1) + 8, 40)
    assert_only_read_around(session, path, condition, X[N // 50 != 1])


def test_a_damaged_page_without_a_match_is_not_decoded(session, tmp_path, rng):
    x, path = rng.random((600, 100)), tmp_path / "t.parquet"
    options = {"data_page_size": 4096, "use_dictionary": False, "write_page_index": True}
    pq.write_table(pa.table({"id": N, "x": x.tolist()}), path, **options)
    chunk = pq.read_metadata(path).row_group(0).column(1)
    wipe(path, chunk.data_page_offset + chunk.total_compressed_size // 2, 30_000)
    assert_only_read_around(session, path, "id < 20 OR id >= 580", x[(N < 20) | (N >= 580)])


# Every row of `bad` is uneven, so a query that formats it fails.
def structs(bad):
    return pa.table(
        {
            "id": range(6),
            "s": [
                None
                if number == 4
                else {
                    "bad": bad,
                    "a": [number, 1],
                    "inner": {"bad": bad, "b.c": [10 * number], "k": number % 2},
                }
                for number in range(6)
            ],
        }
    )


SUMS = [1, 2, 3, 4, None, 6]
FIELD_QUERIES = {
    "SELECT tensor_sum(s['a']) FROM t": SUMS,
    "SELECT tensor_sum(s.a) FROM t": SUMS,
    "SELECT tensor_sum(s['inner']['b.c']) + tensor_sum(s['a']) FROM t": [1, 12, 23, 34, None, 56],
    "SELECT id FROM t WHERE tensor_sum(s['a']) > 3": [3, 5],
    "SELECT tensor_sum(s['a']) FROM t WHERE s['inner']['k'] = 1 AND id > 1": [4, 6],
    "SELECT tensor_sum(u['a']) FROM (SELECT s AS u FROM t WHERE id < 3)": SUMS[:3],
    "SELECT tensor_sum(s['a']) FROM (SELECT * FROM t LIMIT 2)": SUMS[:2],
    "WITH w AS (SELECT s['inner'] AS i FROM t WHERE id < 4) SELECT i['k'] FROM w": [0, 1, 0, 1],
    "SELECT tensor_sum(s['a']) FROM v": SUMS[1:],
    "SELECT tensor_sum(s['a']) FROM t ORDER BY id DESC": SUMS[::-1],
    "SELECT id FROM t ORDER BY tensor_sum(s['a']) DESC NULLS LAST LIMIT 2": [5, 3],
    """SELECT tensor_sum(tensor_sum_agg(s['a'])) AS total FROM t WHERE id <> 4 GROUP BY s['inner']['k']
        ORDER BY total""": [4, 12],
    """SELECT tensor_sum(l.s['a']) + tensor_sum(r.s['inner']['b.c'])
        FROM t l JOIN t r ON l.id + 1 = r.id ORDER BY l.id""": [11, 22, 33, None, None],
}


@pytest.mark.parametrize("kind", TABLES)
def test_unused_fields_are_not_formatted(session, tmp_path, kind):
    session.register("t", store(tmp_path, kind, structs([[1, 2], [3]]), first_shard=3))
    session.sql("CREATE VIEW v AS SELECT * FROM t WHERE id > 0")
    for query, expected in FIELD_QUERIES.items():
        assert column(session, query).to_pylist() == expected, query
    for selected in ["s", "s['bad']", "s['a'], s['inner']", "s['a'], s"]:
        with refused("column 's'", "'bad'", "not rectangular"):
            session.sql(f"SELECT {selected} FROM t").to_arrow()


@pytest.mark.parametrize("kind", TABLES)
def test_a_field_of_a_null_struct_is_null(session, tmp_path, kind):
    session.register("t", store(tmp_path, kind, pa.table({"s": [{"k": 1, "inner": {"k": 2}}, None]})))
    assert column(session, "SELECT s['k'] FROM t").to_pylist() == [1, None]
    assert column(session, "SELECT s['inner']['k'] FROM t").to_pylist() == [2, None]


def test_unused_fields_in_an_in_subquery(session, tmp_path):
    session.register("t", store(tmp_path, "arrow", structs([[1, 2], [3]])))
    query = "SELECT id FROM t WHERE id IN (SELECT s['inner']['k'] FROM t) ORDER BY id"
    assert column(session, query).to_pylist() == [0, 1]


def test_unused_fields_of_parquet_are_not_read(session, tmp_path):
    path = write(structs([[1, 2]]), tmp_path / "t.parquet")
    group = pq.read_metadata(path).row_group(0)
    for chunk in map(group.column, range(group.num_columns)):
        if ".bad." in chunk.path_in_schema:
            wipe(path, chunk.dictionary_page_offset, chunk.total_compressed_size)
    session.register("t", path)
    session.sql("CREATE VIEW v AS SELECT * FROM t WHERE id > 0")
    for query, expected in FIELD_QUERIES.items():
        assert column(session, query).to_pylist() == expected, query
    with refused("t.parquet"):
        column(session, "SELECT s FROM t")


@pytest.mark.parametrize("kind", ["parquet", "arrow", "jsonl"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT s, s['a'] FROM t WHERE id = 3",
        "SELECT s FROM t WHERE tensor_sum(s['a']) = 4",
        "SELECT s FROM t ORDER BY tensor_sum(s['a']) LIMIT 1 OFFSET 3",
        "SELECT r.s FROM t l JOIN t r ON tensor_sum(l.s['a']) = r.id WHERE l.id = 2",
        "SELECT (SELECT s FROM t WHERE id = 3), s['a'] FROM t WHERE id = 0",
        "SELECT s FROM t WHERE s['inner']['k'] = 7 UNION ALL SELECT s FROM t WHERE id = 3",
        "SELECT first_value(s ORDER BY id), max(s['inner']['k']) FROM t WHERE id > 2",
        "SELECT w['whole'] FROM (SELECT {whole: s, k: s['inner']['k']} AS w FROM t WHERE id = 3)",
    ],
)
def test_a_struct_that_is_also_used_whole_keeps_every_field(session, tmp_path, kind, query):
    session.register("t", store(tmp_path, kind, structs([[7, 8]])))
    found = column(session, query).combine_chunks()
    assert_rows(found.field("a"), [np.array([3, 1])])
    assert_rows(found.field("bad"), [np.array([[7, 8]])])
    assert_rows(found.field("inner").field("b.c"), [np.array([30])])
    assert_rows(found.field("inner").field("bad"), [np.array([[7, 8]])])


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_functions_of_a_whole_struct_beside_one_of_its_fields(session, tmp_path, kind):
    table = pa.table({"s": [{"a": [1], "b": [2, 3]}, None, {"a": None, "b": [4]}]})
    session.register("t", store(tmp_path, kind, table), "b: {dims: [pos]}")
    query = "SELECT tensor_sum(s['a']) AS a, s IS NULL AS absent, tensor_sum(field_at(s, 'b')) AS b FROM t"
    assert [tuple(row.values()) for row in records(session, query)] == [
        (1, False, 5),
        (None, True, None),
        (None, False, 4),
    ]
    found = column(session, "SELECT tensor_sum(s['a']) FROM unbatch(t, 'pos') WHERE pos_index IS NOT NULL")
    assert found.to_pylist() == [1, 1, None]
