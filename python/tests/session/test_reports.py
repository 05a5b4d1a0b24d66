"""DESCRIBE and SUMMARIZE, against NumPy."""

import datetime
import pickle
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import tensql
import torch
from support import DTYPES, FLOATS, fixed_column, random_array, records, refused, variable_column, write

FIGURES = ["shapes", "min", "max", "mean", "nans"]


def summary(session, subject="t"):
    return {row.pop("column_name"): row for row in records(session, f"SUMMARIZE {subject}")}


def types(session, subject="t"):
    return [(row["column_name"], row["data_type"]) for row in records(session, f"DESCRIBE {subject}")]


def assert_summarizes(line, rows, dtype):
    present = [row for row in rows if row is not None]
    assert (line["rows"], line["nulls"]) == (len(rows), len(rows) - len(present))
    sizes = [sorted({min(axis), max(axis)}) for axis in zip(*(row.shape for row in present), strict=True)]
    shapes = ", ".join(" to ".join(map(str, ends)) for ends in sizes)
    assert line["shapes"] == (f"[{shapes}]" if sizes else None)

    values = np.concatenate([np.zeros(0, dtype), *map(np.ravel, present)])
    is_float = values.dtype.kind == "f"
    assert (line["nans"] or 0) == np.isnan(values).sum()
    assert (line["nans"] is not None) == is_float or not present
    values = values[~np.isnan(values)]
    if not values.size:
        assert (line["min"], line["max"], line["mean"]) == (None, None, None)
        return
    parse = {"true": True, "false": False}.get if dtype == "bool" else values.dtype.type
    assert (parse(line["min"]), parse(line["max"])) == (values.min(), values.max())
    with np.errstate(invalid="ignore"):
        assert line["mean"] == pytest.approx(values.astype("float64").mean(), rel=1e-12, nan_ok=True)


def drawn(rng, dtype, shapes):
    rows = [None if shape is None else random_array(rng, dtype, shape) for shape in shapes]
    for row in rows:
        if row is not None and dtype in FLOATS:
            row[rng.random(row.shape) < 0.2] = np.nan
    return rows


@pytest.mark.parametrize("dtype", DTYPES)
def test_fixed_ragged_and_plain_columns(session, rng, dtype):
    fixed = drawn(rng, dtype, [(2, 3), None, (2, 3), (2, 3), (2, 3)])
    ragged = drawn(rng, dtype, [(4, 2, 1), (0, 2, 5), None, (12, 2, 3), None])
    plain = drawn(rng, dtype, [(), (), (), None, ()])
    numbers = np.array([0 if row is None else row for row in plain], dtype)
    table = {
        "fixed": fixed_column(fixed, dtype, (2, 3), ["y", "x"]),
        "ragged": variable_column(ragged, dtype, [None, 2, None]),
        "plain": pa.array(numbers, mask=np.array([row is None for row in plain])),
    }
    session.register("t", pa.Table.from_batches(pa.table(table).to_batches(2)))
    lines = summary(session)
    assert list(lines) == list(table)
    assert [lines[name]["data_type"] for name in ("fixed", "ragged")] == [
        f"{dtype}[y=2, x=3]",
        f"{dtype}[?, 2, ?]",
    ]
    for line, rows in zip(lines.values(), [fixed, ragged, plain], strict=True):
        assert_summarizes(line, rows, dtype)


@pytest.mark.parametrize(
    ("dtype", "rows"),
    [
        ("float32", [[np.nan, np.nan], [np.nan]]),
        ("float32", [[np.nan], [-3, -2], []]),
        ("float32", [[np.inf, 1], [2]]),
        ("float32", [[np.inf], [-np.inf, 1], [2]]),
        ("float32", [[3e38, 3e38], [3e38]]),
        ("float16", [[60000, 60000], [0.1]]),
        ("float64", [[], []]),
        ("int64", [[], []]),
        ("int64", [None, None]),
        ("int64", [[2**63 - 1, 2**63 - 2], [2**53 + 1]]),
        ("uint64", [[2**64 - 1], [2**64 - 2]]),
        ("bool", [[True], [], [True]]),
        ("float32", []),
        ("int8", []),
    ],
    ids=str,
)
def test_edges(session, dtype, rows):
    rows = [None if row is None else np.array(row, dtype) for row in rows]
    column = variable_column([*rows, np.zeros(1, dtype)], dtype, [None])[:-1]
    session.register("t", pa.table({"x": column}))
    assert_summarizes(summary(session)["x"], rows, dtype)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_fixed_size_of_0(session, dtype):
    session.register("t", {"x": np.zeros((3, 0, 2), dtype)})
    assert_summarizes(summary(session)["x"], list(np.zeros((3, 0, 2), dtype)), dtype)


def test_a_null_element_does_not_stop_it(session):
    session.register("t", pa.table({"id": [1, 2], "x": [[1.0, None], [4.0]]}))
    lines = summary(session)
    assert (lines["id"]["mean"], lines["x"]["min"], lines["x"]["max"]) == (1.5, "1.0", "4.0")


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int16"])
def test_bfloat16_and_sparse(session, rng, dtype, sparse):
    plain = dtype.replace("bfloat16", "float32")
    rows = [np.abs(row) * (rng.random(row.shape) < 0.5) for row in drawn(rng, plain, [(3, 9), (7, 9)])]
    tensors = [torch.from_numpy(row).to(getattr(torch, dtype)) for row in rows]
    session.register("t", {"x": [*tensors, None]}, {"x": {"dims": ["pos", "d"], "sparse": sparse}})
    line, kind = summary(session)["x"], f"{'sparse ' * sparse}{dtype}[pos=?, d=9]"
    assert line["data_type"] == kind and types(session) == [("x", kind)]
    assert_summarizes(line, [*rows, None], plain)


def test_a_sparse_tensor_is_not_made_dense():
    session, size = tensql.Session(memory_limit="100MB"), 2**26
    rows = f"tensor_scatter(tensor([6.0, -2.0], ['k']), 'k', [value, 9], 'z', {size})"
    line = summary(session, f"SELECT {rows} AS z FROM range(4)")["z"]
    assert [line[figure] for figure in FIGURES] == [f"[{size}]", "-2.0", "6.0", pytest.approx(4 / size), 0]


def test_a_struct_has_a_line_for_each_field(session, rng):
    mlp, ids = drawn(rng, "float32", [(2, 3), (5, 3)]), drawn(rng, "int64", [(4,), (4,)])
    rows = [{"cache": {"a.mlp": x, "it's": {"ids": k}}} for x, k in zip(mlp, ids, strict=True)]
    session.register("t", [*rows, {"cache": None}])
    lines = summary(session)
    assert list(lines) == ["cache['a.mlp']", "cache['it''s']['ids']"]
    for (name, line), values in zip(lines.items(), [mlp, ids], strict=True):
        assert_summarizes(line, [*values, None], values[0].dtype.name)
        assert summary(session, f"SELECT {name} AS x FROM t")["x"] == line


DAYS = [datetime.datetime(2021, 3, 4, 5), None, datetime.datetime(2020, 1, 31)]
WORDS = ["pear", None, "apple"]


@pytest.mark.parametrize(
    ("column", "figures"),
    [
        *((pa.array(WORDS, kind), ["apple", "pear", None]) for kind in ["string", "large_string"]),
        (pa.array(WORDS, pa.string_view()), ["apple", "pear", None]),
        (pa.array(WORDS).dictionary_encode(), ["apple", "pear", None]),
        (pa.array(DAYS), ["2020-01-31T00:00:00", "2021-03-04T05:00:00", None]),
        (pa.array(DAYS, pa.timestamp("s", "UTC")), ["2020-01-31T00:00:00Z", "2021-03-04T05:00:00Z", None]),
        (pa.array([day and day.date() for day in DAYS]), ["2020-01-31", "2021-03-04", None]),
        (pa.array([Decimal("10.50"), None, Decimal("9.00")]), ["9.00", "10.50", 9.75]),
        (pa.array([b"\xff", None, b"a"]), [None] * 3),
        (pa.array([["a"], None, []]), [None] * 3),
        (pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())), [None] * 3),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_other_columns(session, column, figures):
    session.register("t", pa.table({"x": column}))
    line = summary(session)["x"]
    assert [line[name] for name in ["rows", "nulls", *FIGURES]] == [3, 1, None, *figures, None]


def test_a_column_of_nulls(session):
    session.register("t", pa.table({"x": pa.nulls(3)}))
    assert [summary(session)["x"][name] for name in ["rows", "nulls", "min"]] == [3, 3, None]


def test_odd_names(session):
    names = ['say "hi"', "it's", "a.b", "Upper", "upper", "rows", "1", "2", "min", "größe", " ", "summarize"]
    session.register('"My t"', {name: np.full((2, 2), at) for at, name in enumerate(names)})
    assert types(session, '"My t"') == [(name, "int64[2]") for name in names]
    means = {name: line["mean"] for name, line in summary(session, '"My t"').items()}
    assert list(means.items()) == [(name, at) for at, name in enumerate(names)]


def test_two_columns_of_one_name(session):
    query = "SUMMARIZE SELECT * FROM (SELECT 1 AS k) a, (SELECT 2 AS k) b"
    assert [(row["column_name"], row["mean"]) for row in records(session, query)] == [("k", 1), ("k", 2)]


def test_many_columns_keep_their_order(session):
    session.register("t", {f"c{at}": np.full((2, 2), at, "float32") for at in range(60)})
    assert [line["mean"] for line in summary(session).values()] == list(range(60))


def test_a_store_of_many_groups(session, rng, tmp_path):
    rows = drawn(rng, "float32", [None if at % 50 == 7 else (at % 13, 4) for at in range(3000)])
    path = write(pa.table({"x": variable_column(rows, "float32", [None, 4])}), tmp_path / "t.parquet", 100)
    assert_summarizes(summary(session, f"'{path}'")["x"], rows, "float32")


@pytest.mark.parametrize(
    "subject",
    [
        "t",
        "public.t",
        "v",
        "'{path}'",
        "FROM read_tensors('{path}')",
        "FROM t",
        "FROM '{path}'",
        "(SELECT * FROM t)",
        "SELECT x FROM t ORDER BY tensor_sum(x);",
        "WITH c AS (FROM t) SELECT * FROM c",
        "SELECT -(-x) AS x FROM t",
        "/* the table */\n t -- of two rows",
    ],
)
def test_each_kind_of_subject(session, tmp_path, subject):
    rows = np.arange(6, dtype="int32").reshape(2, 3)
    table = pa.table({"x": fixed_column(rows, "int32", (3,), ["d"])})
    subject = subject.format(path=write(table, tmp_path / "it is.arrow"))
    session.register("t", table)
    session.sql("CREATE VIEW v AS FROM t")
    assert_summarizes(summary(session, subject)["x"], list(rows), "int32")
    assert types(session, subject) == [("x", "int32[d=3]")]


def test_the_word_elsewhere_is_left_alone(session):
    query = "SELECT 'é; summarize t' AS summarize -- ; summarize"
    assert records(session, query) == [{"summarize": "é; summarize t"}]
    assert records(session, f"/* é */ Summarize {query}")[0]["min"] == "é; summarize t"


def test_describe_shows_types_in_our_notation_and_runs_nothing(session):
    wind = "tensor_label(tensor([1, 2], ['c']), 'c', ['u', 'v'])"
    grid = "tensor_label(tensor([1.0, 2.0], ['lat']), 'lat', [60, 30])"
    query = f"SELECT {wind} AS wind, {{t: {grid}}} AS s, [{wind}] AS l, 1 / value AS n FROM range(2)"
    found = dict(types(session, query))
    assert (found["wind"], found["n"]) == ("int64[c={u, v}]", "Int64")
    assert "float64[lat=(60, 30)]" in found["s"] and "int64[c={u, v}]" in found["l"]
    assert not any("FixedSizeList" in kind or "tensql" in kind for kind in found.values())
    with refused("zero"):
        summary(session, query)


def test_describe_tells_which_columns_may_be_null(session):
    session.sql("CREATE TABLE t (a INT NOT NULL, b TEXT)")
    assert [row["is_nullable"] for row in records(session, "DESCRIBE t")] == ["NO", "YES"]


@pytest.mark.parametrize("word", ["DESCRIBE", "SUMMARIZE"])
def test_mistakes(session, word):
    for subject, cause in [("absent", "absent"), ("'absent.npy'", "no such file"), ("SELECT nope", "nope")]:
        with refused(cause):
            session.sql(f"{word} {subject}")
    for subject in ["", "DROP TABLE t", "CREATE TABLE made AS SELECT 1"]:
        with pytest.raises(tensql.Error):
            session.sql(f"{word} {subject}").to_arrow()


def test_variables_parameters_and_pickles():
    points = {"x": np.array([[1.0, 2.0], [3.0, 6.0]])}
    assert tensql.sql("DESCRIBE points")[0]["data_type"] == "float64[2]"
    assert tensql.sql("SUMMARIZE points")[0]["mean"] == points["x"].mean()
    doubled = tensql.sql("SUMMARIZE SELECT x * $k FROM points", {"k": 2})
    assert pickle.loads(pickle.dumps(doubled))[0]["mean"] == 2 * points["x"].mean()
    assert tensql.sql("SELECT max FROM doubled")[0]["max"] == "12.0"


def test_from_takes_a_condition_and_describe_a_function(session, tmp_path):
    session.register("t", {"n": np.arange(5)})
    assert records(session, "-- the last\n from t WHERE n > (SELECT 2) ORDER BY n DESC") == [
        {"n": 4},
        {"n": 3},
    ]
    assert records(session, "FROM t SELECT -n AS m WHERE n = 1") == [{"m": -1}]
    np.save(tmp_path / "x.npy", np.zeros((2, 3), "int8"))
    assert types(session, f"read_tensors('{tmp_path}/x.npy')") == [("data", "int8[3]")]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k FROM ( from t WHERE k > 1) WHERE k < 4",
        "WITH é AS (FROM t WHERE k > 1) FROM é WHERE k < 4",
        "FROM t WHERE k IN (FROM t WHERE k IS DISTINCT FROM 2) AND trim(BOTH 'x' FROM 'FROM t WHERE') > ''",
        "FROM (SELECT * EXCEPT (j) FROM (SELECT k, k AS j FROM t) WHERE k > 2) WHERE k < 5",
    ],
)
def test_any_query_may_open_with_from(session, query):
    t = pa.table({"k": range(6)})
    session.register("t", t)
    expected = duckdb.sql(query.replace("EXCEPT", "EXCLUDE")).fetchnumpy()["k"]
    session.sql(f"CREATE TABLE kept AS {query}")
    for frame in session.sql(query), session.table("kept"):
        assert sorted(frame.to_numpy("k")) == sorted(expected)
    assert len(session.sql(f"DESCRIBE {query}")) == len(session.sql(f"SUMMARIZE {query}")) == 1
