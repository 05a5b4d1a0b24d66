"""AllenNLP's TensorField, in SQL."""

import numpy as np
import pyarrow as pa
import pytest
from cases import Inputs, array, assert_equal, call, each_case, recorded, tensor, value, verify
from support import assert_mentions, assert_same, list_column

FAULTS = {
    "as_tensor/too_few_lengths": ["1 length", "2 dimensions"],
    "as_tensor/fraction_into_integers": ["int64 cannot hold", "1.5"],
}


@pytest.fixture(params=["fixed", "variable"])
def inputs(request, session):
    return Inputs(session, request.param)


@each_case("AllenNLP", "new")
def test_new(session, inputs, case):
    expression = call("tensor_cast", inputs.add(*case["inputs"]), case["args"]["dtype"])
    results = {"new/dtype_of_a_list": recorded(np.array([1, 2], "int32"))}
    verify(case, lambda: tensor(session, expression), assert_equal, FAULTS, results)


@each_case("AllenNLP", "as_tensor")
def test_as_tensor(session, inputs, case):
    lengths, fill = case["args"]["padding_lengths"], case["args"]["padding_value"]
    expression = call("tensor_pad", inputs.add(*case["inputs"]), lengths, fill)
    verify(case, lambda: tensor(session, expression), assert_equal, FAULTS)


@each_case("AllenNLP", "batch")
def test_batch(session, inputs, case):
    rank, fill = max(len(row["shape"]) for row in case["inputs"]), case["args"]["padding_value"]

    # A column has one rank, so tensor_pad promotes the rows of a lower one.
    def promoted(row):
        lengths = row["shape"] + [1] * (rank - len(row["shape"]))
        return inputs.add(row) if lengths == row["shape"] else call("tensor_pad", inputs.add(row), lengths)

    rows = [f"SELECT {id} AS id, {promoted(row)} AS x FROM t" for id, row in enumerate(case["inputs"])]
    found = tensor(session, f"tensor_collate(x, NULL, {fill} ORDER BY id)", f"({' UNION ALL '.join(rows)})")
    # Arrow writes a dimension without a name as "".
    assert found == case["expect"] | {"dims": ["batch"] + [""] * rank}


@each_case("AllenNLP", "empty_field")
def test_empty_field(session, case):
    row, expected = array(*case["inputs"]), case["expect"]
    table = pa.table({"x": list_column([row, row[:0]], row.dtype, 1)})
    session.register("t", table, {"x": {"pad_value": case["args"]["padding_value"]}})
    assert tensor(session, "tensor_empty_like(x)", "(SELECT * FROM t LIMIT 1)") == expected["tensor"]
    # The fill belongs to the column, and pads its empty rows.
    [batch] = session.table("t").batches(2)
    assert_same(batch["x"][1], np.full_like(row, expected["padding_value"]))


@each_case("AllenNLP", "describe")
def test_describe(session, inputs, case):
    x, expected = inputs.add(*case["inputs"]), case["expect"]
    assert value(session, f"tensor_padding_lengths({x})") == expected["padding_lengths"]
    assert value(session, f"tensor_len({x})") == expected["len"]
    summary = expected["human_readable_repr"]
    moments = {
        key: pytest.approx(float(summary[key]), abs=1e-6, nan_ok=True)
        for key in ("element_mean", "element_std")
    }
    assert value(session, f"tensor_summary({x})") == summary | moments
    assert_mentions(value(session, f"tensor_describe({x})"), [summary["type"], summary["shape"]])


@each_case("AllenNLP", "eq")
def test_eq(session, inputs, case):
    a, b = map(inputs.add, case["inputs"])
    fills = zip((a, b), case["args"]["padding_values"], strict=True)
    session.register("t", pa.table(inputs.columns), {name: {"pad_value": fill} for name, fill in fills})
    for expression in (f"tensor_equal({a}, {b})", f"{a} = {b}"):
        verify(
            case, lambda sql=expression: value(session, sql), assert_equal, FAULTS, {"eq/fills_differ": True}
        )
