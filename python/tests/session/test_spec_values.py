"""Specs of text, timestamps, finite values and ranges."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import DTYPES, FLOATS, assert_mentions, column, random_array, refused, variable_column

NOON = datetime.datetime(2020, 1, 31, 12)


def mismatches(session, values, spec, col_cfg=None):
    session.register("t", {"x": values}, col_cfg)
    found = session.sql("SELECT tensor_mismatch(x, $1), tensor_matches(x, $1) FROM t", [spec]).to_arrow()
    reasons, matches = (part.to_pylist() for part in found.columns)
    assert [reason is None for reason in reasons] == [match is not False for match in matches]
    return reasons


def assert_breaches(reasons, rows, takes):
    """Each reason gives the number of values that `takes` refuses."""
    breaches = [row[~takes(row)] for row in rows]
    assert [reason is not None for reason in reasons] == [bad.size > 0 for bad in breaches]
    for reason, bad in zip(reasons, breaches, strict=True):
        if bad.size:
            assert ("has the value" if bad.size == 1 else f"has {bad.size} values") in reason


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("ends", "low", "high"),
    [("0..50", 0, 50), ("1..", 1, np.inf), ("..1", -np.inf, 1), ("-10.5 .. 0.5", -10.5, 0.5)],
)
def test_ranges(session, rng, dtype, ends, low, high):
    rows = [random_array(rng, dtype, (at % 4, 1)) for at in range(60)]
    rows += [np.array([[end]]).astype(dtype) for end in (0, 1, 49, 50)]
    reasons = mismatches(session, variable_column(rows, dtype, [None, 1]), f"{dtype}[n, 1] in {ends}")
    assert_breaches(reasons, rows, lambda row: (row.astype(float) >= low) & (row.astype(float) < high))


@pytest.mark.parametrize("dtype", [*FLOATS, "bfloat16"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("words", "takes"),
    [
        ("finite", np.isfinite),
        ("in 0..", lambda x: x >= 0),
        ("in 1..4", lambda x: (x >= 1) & (x < 4)),
        ("in 0.. finite", lambda x: (x >= 0) & np.isfinite(x)),
        ("FINITE IN ..2", lambda x: (x < 2) & np.isfinite(x)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nan_and_infinities(session, rng, dtype, sparse, words, takes):
    rows = rng.choice([0, 0, 1, 1, 1.5, 1.5, 4, -2, np.nan, np.inf, -np.inf], (80, 2))
    values = torch.from_numpy(rows).to(getattr(torch, dtype))
    assert_breaches(mismatches(session, values, f"[2] {words}", {"x": {"sparse": sparse}}), rows, takes)


@pytest.mark.parametrize(
    ("dtype", "edge"), [("int64", 2**53 + 1), ("int64", -(2**63) + 1), ("uint64", 2**64 - 1)]
)
def test_large_integers_are_not_rounded(session, dtype, edge):
    values = np.array([[edge - 1], [edge]], dtype)
    assert mismatches(session, values, f"[1] in ..{edge}") == [
        None,
        f"the tensor has the value {edge}, which is not in ..{edge}",
    ]
    assert [reason is None for reason in mismatches(session, values, f"[1] in {edge}..")] == [False, True]


def test_the_ends_are_rounded_to_the_dtype_as_in_a_comparison(session):
    values = np.float32([[0.7], [0.9]])
    reasons = mismatches(session, values, "[1] in 0.7..0.9")
    assert_breaches(reasons, values, lambda row: (row >= 0.7) & (row < 0.9))


def test_a_long_row_is_seen_to_its_end(session):
    values = np.zeros((2, 50_000), "int32")
    values[1, [20_000, -1]] = 50_257, -1
    assert mismatches(session, values, "[?] in 0..50_257") == [
        None,
        "the tensor has 2 values that are not in 0..50_257, such as 50257",
    ]


def test_plain_numbers_and_a_wrong_shape_beside_a_wrong_value(session):
    assert [reason is None for reason in mismatches(session, [0.5, 1.0], "float64 in 0..1")] == [True, False]
    (reason,) = mismatches(session, [[1, 2, 7]], "[2] in 0..5")
    assert_mentions(reason, ["shape (3,)", "the value 7"])


@pytest.mark.parametrize("wrap", ["x", "{x: x}"])
def test_check_sees_the_values_of_a_fixed_shape(session, wrap):
    session.register("t", {"id": [0, 1], "x": np.array([[1, 2], [np.nan, 3]])})
    spec = "[2] finite" if wrap == "x" else "{x: [2] finite}"
    query = f"SELECT tensor_check({wrap}, '{spec}') FROM t"
    assert len(column(session, f"{query} WHERE id = 0")) == 1
    with refused("NaN", "finite"):
        column(session, query)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        *((pa.array(["a"], kind), "text") for kind in [pa.string(), pa.large_string(), pa.string_view()]),
        (pa.array(["a"]).dictionary_encode(), "text"),
        (pa.array([NOON], pa.timestamp("s")), "timestamp"),
        (pa.array([NOON], pa.timestamp("ns", "UTC")), "timestamp"),
        (pa.array([NOON.date()]), None),
        (pa.array([b"a"]), None),
        (pa.array([1]), None),
        (pa.array([[1.0]]), None),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_text_and_timestamps(session, values, kind):
    for spec in ["text", "timestamp"]:
        (reason,) = mismatches(session, pa.StructArray.from_arrays([values], ["v"]), f"{{v: {spec}}}")
        if spec == kind:
            assert reason is None
        else:
            assert_mentions(reason, ["v is ", spec])


@pytest.mark.parametrize(("spec", "value"), [("text", "a"), ("timestamp", NOON)])
def test_lists_of_them_share_sizes_with_tensors(session, spec, value):
    lists = [[value] * 9, [value] * 2, [value] * 3, [value, None], None]
    rows = pa.array([{"ids": [1, 2], "v": values} for values in lists])[1:]
    good, long, holed, null = mismatches(session, rows, f"{{ids: [n], v: {spec}[n]}}")
    assert good is None
    assert_mentions(long, ["v has shape (3,)", "n=2"])
    assert_mentions(holed, ["v ", "null"])
    assert_mentions(null, ["v ", "null"])
    assert_mentions(mismatches(session, rows, f"{{v: {spec}}}")[0], ["v has shape (2,)"])


def test_nested_lists_of_text(session):
    good, narrow = mismatches(session, [[["a", "b"]], [["a"], ["b"]]], "text[?, 2]")
    assert good is None and "shape (2, 1)" in narrow


def test_fields_may_be_called_as_the_new_words(session):
    row = {"text": "a", "finite": 1.0, "in": 3, "timestamp": NOON}
    spec = "{text: text, finite: [] finite, in: int64 in 0..3, timestamp: timestamp}"
    assert mismatches(session, pa.array([row]), spec) == ["in has the value 3, which is not in 0..3"]


def test_a_layout_does_not_look_at_values(session):
    query = "SELECT tensor_layout({id: [7, 8], name: ['a', 'b']}, '{id: [] in 0..1, name: text}')"
    (layout,) = column(session, query).to_pylist()
    assert (layout["structured_type"], layout["batch_shape"]) == ("BATCHED", [2])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        *((f"[1] in {ends}", "a range such as") for ends in ["", "5", "0..=5", "0...5", "a..b", "nan..1"]),
        ("[1] in 3..3", "empty"),
        ("[1] in 5..-5", "empty"),
        ("[1] finite finite", "expected the end"),
        ("[1] in 0..1 in 0..2", "expected the end"),
        ("text finite", "expected the end"),
        ("{x: [1]} in 0..1", "expected the end"),
        ("txet", "text"),
    ],
)
def test_malformed_specs(session, spec, words):
    with refused(words):
        mismatches(session, [[1]], spec)
