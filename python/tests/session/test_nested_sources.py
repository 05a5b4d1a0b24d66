"""Lists of rows, dicts within columns, and NumPy's small floats, as sources."""

from collections import UserDict
from types import MappingProxyType

import numpy as np
import pyarrow as pa
import pytest
import tensql
import torch
import xarray as xr
from support import ROOT, column, refused

VALUES = np.arange(24, dtype="float32").reshape(4, 2, 3)
HOOK = "blocks.0.hook_resid_pre"
ROWS = [
    {
        "id": np.int32(7),
        "text": "a",
        "x": VALUES[0],
        "cache": {HOOK: VALUES[1], "more": {"loss": np.float16(0.5)}},
        "effect": {HOOK: {9: VALUES[2], 5: VALUES[3]}},
        "steps": [{"at": np.uint8(1), "x": VALUES[0]}],
        "vectors": [np.arange(2), np.arange(3)],
    },
    dict.fromkeys(["id", "text", "x", "cache", "effect", "steps", "vectors"]),
    {
        "id": np.int32(8),
        "text": "b",
        "x": VALUES[1, :1],
        "cache": {HOOK: None, "more": None},
        "effect": {HOOK: {}},
        "steps": [],
        "vectors": [None, np.arange(1)],
    },
    {
        "id": np.int32(9),
        "text": "c",
        "x": VALUES[2],
        "cache": {HOOK: VALUES[3], "more": {"loss": None}},
        "effect": {HOOK: {2: None, 3: VALUES[0, :1]}},
        "steps": [None],
        "vectors": [],
    },
]


def assert_alike(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_alike(list(found.values()), list(expected.values()))
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_alike(ours, theirs)
    elif expected is None:
        assert found is None
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def rows_of(session, source, col_cfg=None):
    session.register("t", source, col_cfg)
    return list(session.table("t"))


def plain_rows(frame):
    return frame.map(lambda row: [row], materialize=False)


def nested(depth, value):
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize("format", ["numpy", "torch"])
def test_rows_come_back_as_they_went(session, format):
    assert_alike(rows_of(session, ROWS), ROWS)
    assert_alike(rows_of(session, list(session.table("t").with_format(format))), ROWS)


@pytest.mark.parametrize("format", ["plain", "numpy", "torch"])
def test_the_rows_of_a_store(session, format):
    store = session.sql(f"SELECT * EXCLUDE (logits) FROM '{ROOT}/tests/data/gpt2' LIMIT 2")
    plain = plain_rows(store)
    session.register("t", [row for (row,) in plain] if format == "plain" else list(store.with_format(format)))
    assert plain_rows(session.table("t")) == plain
    effect = session.sql("SELECT tensor_sum(ablation_effect['blocks.3.mlp.hook_post'][44]) AS s FROM t")
    expected = store[0]["ablation_effect"]["blocks.3.mlp.hook_post"][44].sum()
    assert effect[0]["s"] == pytest.approx(expected, rel=1e-5)


def test_rows_pair_by_key_and_none_is_a_row_of_nulls(session):
    rows = rows_of(session, (None, {"a": 1, "b": 2}, UserDict(b=4, a=3)))
    assert rows == [{"a": None, "b": None}, {"a": 1, "b": 2}, {"a": 3, "b": 4}]


def test_a_column_of_dicts_with_arrays(session):
    assert_alike(
        rows_of(session, {name: [row[name] for row in ROWS] for name in list(ROWS[0])[:-1]}),
        [dict(list(row.items())[:-1]) for row in ROWS],
    )
    rows = rows_of(session, {"c": [{"a": VALUES[0]}, {"b": torch.from_numpy(VALUES[1])}]})
    assert_alike(rows, [{"c": {"a": VALUES[0], "b": None}}, {"c": {"a": None, "b": VALUES[1]}}])
    assert rows_of(session, {"c": [{}, {np.int32(3): 1.5}]}) == [{"c": {}}, {"c": {3: 1.5}}]


def test_a_mask_within_a_dict_is_not_dropped(session):
    session.register("t", {"c": [{"a": np.ma.masked_equal([1, 2, 3], 2)}]})
    with refused("null"):
        session.sql("SELECT tensor_sum(c['a']) FROM t").to_numpy()


@pytest.mark.parametrize(
    "values",
    [[{"a": 1}, None, {"b": "x", "a": 2.5}], [{}], [{b"a": 1}], [{"a": np.array(["x"])}], [[np.ones(2)]]],
    ids=str,
)
def test_what_pyarrow_reads_is_left_to_it(session, values):
    session.register("ours", {"x": values})
    session.register("theirs", pa.table({"x": values}))
    assert session.table("ours").to_arrow() == session.table("theirs").to_arrow()


def test_a_dict_of_hooks(session):
    cache = MappingProxyType(
        {HOOK: torch.from_numpy(VALUES), "more": {"n": pa.chunked_array([[0], [1, 2, 3]])}}
    )
    rows = rows_of(session, {"cache": cache}, {HOOK: {"dims": ["pos", "d"]}})
    assert_alike(rows, [{"cache": {HOOK: VALUES[n], "more": {"n": np.int64(n)}}} for n in range(4)])
    kind = column(session, f"SELECT tensor_type(cache['{HOOK}']) FROM t")[0].as_py()
    assert kind == "float32[pos=2, d=3]"


@pytest.mark.parametrize("count", [0, 4])
def test_a_dict_of_latents(session, count):
    values = VALUES[:count]
    rows = rows_of(session, {"e": {HOOK: {9: values, np.int64(5): -values}}}, {"e": {"dims": ["pos", "d"]}})
    assert_alike(rows, [{"e": {HOOK: {9: row, 5: -row}}} for row in values])
    sums = session.sql(f"SELECT tensor_sum(e['{HOOK}'][5], 'd') AS s FROM t")
    assert_alike([row["s"] for row in sums], list(-values.sum(2)))


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_a_writer_takes_rows_and_dicts(session, tmp_path, format):
    with tensql.writer(tmp_path / "rows", format=format) as writer:
        writer.write(ROWS)
        writer.write(ROWS[:1])
    assert_alike(rows_of(session, tmp_path / "rows"), ROWS + ROWS[:1])
    with tensql.writer(tmp_path / "dicts", format=format) as writer:
        for chunk in (VALUES[:1], VALUES[1:]):
            writer.write({"cache": {HOOK: chunk}, "effect": {3: chunk}})
    expected = [{"cache": {HOOK: row}, "effect": {3: row}} for row in VALUES]
    assert_alike(rows_of(session, tmp_path / "dicts"), expected)


TIMES = xr.DataArray([1.0, 2.0], {"time": [5, 6]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no row"),
        ([{}], "no columns"),
        ([{1: 2}], "must be text, not 1"),
        ([{"a": 1}, 2], "row 1 is of type int"),
        ([{"a": 1, "b": 2}, None, {"a": 1}], "row 2 lacks the key 'b', which row 0 has"),
        ([{"a": 1}, {"a": 1, "b": 2}], "row 0 lacks the key 'b', which row 1 has"),
        (
            [{"c": {"h": {1: 2}}}, {"c": {"h": {"x": 2}}}],
            "'t': column 'c.h': its keys must be all text or all",
        ),
        ([{"c": {"h": {1: 2}}}, {"c": {"h": 3}}], "column 'c.h': it has both dicts and values of type int"),
        ({"c": [{"h": VALUES}, {"h": VALUES[0]}]}, "'t': column 'c.h': its rows must agree"),
        ({"c": [{True: 1}]}, "column 'c': its keys must be all text or all integers, not True"),
        ({"c": [{2**63: 1}]}, "column 'c'"),
        ({"c": {"h": {1: VALUES, "x": VALUES}}}, "column 'c.h': its keys must be all text or all integers"),
        ({"c": {"h": {}}}, "column 'c.h': an empty dict"),
        ({"c": {"h": 1}}, "column 'c.h'"),
        ({"c": {"a": VALUES, "b": {"h": VALUES[:3]}}}, "column 'c.b' has 3 rows"),
        ({"c": {1: VALUES, 2: VALUES[:3]}}, "column 'c.2' has 3 rows"),
        ({"id": [1], "c": {"a": VALUES}}, "column 'c' has 4 rows"),
        ({"c": {1: VALUES, 2: VALUES.reshape(4, 3, 2)}}, "column 'c': the latents 1 and 2 differ"),
        ({"x": TIMES, "c": {"y": TIMES[::-1]}}, "column 'c.y' have other coordinates"),
    ],
)
def test_errors_say_where(session, source, message):
    with refused(message):
        session.register("t", source)


def test_nesting_has_a_limit(session):
    expected = [{"c": nested(16, VALUES[0])}]
    for source in (expected, {"c": nested(16, VALUES[:1])}, {"c": nested(8, [nested(8, VALUES[0])])}):
        assert_alike(rows_of(session, source), expected)
    session.register("plain", {"c": [nested(17, 1)]})
    dicts, lists = {}, []
    dicts.update(a=dicts, b=dicts)
    lists.extend([lists, lists])
    for deep in (nested(17, VALUES), nested(1000, [1]), nested(8, [nested(9, VALUES)]), dicts, lists):
        for source in ({"c": deep}, {"c": [deep]}, [{"c": deep}]):
            with refused("column 'c", "more than 16 deep"):
                session.register("t", source)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_every_value_of_a_small_float(session, name):
    dtype = np.dtype(getattr(pytest.importorskip("ml_dtypes"), name))
    bits = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").reshape(4, -1)
    values = bits.view(dtype)
    expected = torch.from_numpy(bits).view(getattr(torch, name)).float().numpy()
    source = {"x": values, "rows": list(values), "one": values[:, 9], "scalars": list(values[:, 9])}
    session.register("t", source | {"c": {"x": xr.DataArray(values)}})
    found = session.table("t").to_numpy()
    assert_alike([found["x"], found["rows"], found["c"]["x"]], [expected] * 3)
    assert_alike([found["one"], found["scalars"]], [expected[:, 9]] * 2)
    assert_alike(session.sql("SELECT $x AS x", {"x": values})[0]["x"], expected)
