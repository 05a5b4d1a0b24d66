"""xtructure's instance layouts, in SQL."""

import pyarrow as pa
import pytest
from cases import Inputs, each_case, is_tensor, value


def spec(fields):
    def one(field):
        return f"{spec(field['fields']) if 'fields' in field else field['dtype']}{field['intrinsic_shape']}"

    return "{" + ", ".join(f"{name}: {one(field)}" for name, field in fields.items()) + "}"


def struct(inputs, fields):
    if is_tensor(fields):
        return inputs.add(fields)
    return "{" + ", ".join(f"{name}: {struct(inputs, field)}" for name, field in fields.items()) + "}"


def or_minus_one(shape):
    return -1 if shape is None else shape


def children(layout, parent):
    return [field for field in layout["fields"] if field["path"] == ".".join([*parent, field["name"]])]


def assert_fields(layout, values, shapes, parent=()):
    fields = children(layout, parent)
    assert [field["name"] for field in fields] == list(shapes)
    for field in fields:
        name = field["name"]
        if is_tensor(values[name]):
            assert (field["dtype"], field["shape"]) == (values[name]["dtype"], shapes[name])
        else:
            assert (field["dtype"], or_minus_one(field["shape"])) == (None, shapes[name]["batch_shape"])
            assert_fields(layout, values[name], shapes[name]["field_shapes"], (*parent, name))


@pytest.mark.parametrize("storage", ["fixed", "variable"])
@each_case("xtructure", "instance_layout")
def test_instance_layout(session, storage, case):
    values, expected = case["inputs"]["value"], case["expect"]
    if values:
        s = struct(Inputs(session, storage), values)
    else:
        s = "s"  # SQL has no literal for a struct without fields.
        session.register("t", pa.table({s: pa.array([{}], pa.struct([]))}))
    layout = value(session, f"tensor_layout({s}, '{spec(case['args']['fields'])}')")
    assert layout["structured_type"] == expected["structured_type"]
    assert or_minus_one(layout["batch_shape"]) == expected["batch_shape"]
    assert layout["mismatch_reason"] == expected["mismatch_reason"]
    top = children(layout, ())
    assert {field["name"]: or_minus_one(field["batch_shape"]) for field in top} == expected[
        "field_batch_shapes"
    ]
    assert [field["name"] for field in top if field["mismatch_reason"]] == expected["mismatched_fields"]
    assert_fields(layout, values, expected["field_shapes"])
