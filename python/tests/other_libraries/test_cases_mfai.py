"""mfai's NamedTensor, in SQL."""

import re

import numpy as np
import pyarrow as pa
import pytest
from cases import (
    Inputs,
    array,
    assert_equal,
    call,
    each_case,
    labelled,
    literal,
    recorded,
    short_id,
    tensor,
    tensors,
    value,
    verify,
)
from support import assert_mentions, variable_column

FAULTS = {
    "new/too_few_names": ["1 name", "2 dimensions"],
    "new/too_few_labels": ["tensor_label", "features=", "2]"],
    "new/no_feature_dim": ["no dimension", "'features'"],
    "new/repeated_label": ["'u'", "repeated"],
    "new/repeated_dim": ["'t'", "repeated"],
    "dim_size/unknown": ["no dimension", "'lat'"],
    "or/not_named": ["labels"],
    "or/shared_label": ["'u'", "repeated"],
    "or/sizes_differ": ["'t'", "3", "2"],
    "concat/none": ["tensor_concat(a, b"],
    "concat/shared_label": ["'q'", "repeated"],
    "concat/dims_differ": ["t=", "x=", "dimension"],
    "concat/labelled_dims_differ": ["label", "t={a, b, c}"],
    "stack/none": ["no tensor to join"],
    "stack/dims_differ": ["t=", "x=", "dimension"],
    "getitem/unknown": ["label", "'w'"],
    "unflatten_/wrong_size": ["size 6", "2 x 2"],
    "squeeze_/size_above_1": ["'t'", "size 3"],
    "select_dim/out_of_range": ["index 3", "out of range", "size is 3"],
    "index_select_dim/repeated_feature": ["'u'", "repeated"],
    "expand_to_batch_like/same_rank": ["need 3 dimensions"],
    "collate_fn/ragged_dim_not_padded": ["'x'", "2", "1"],
}

# mfai gives these as bare tensors, and we keep their names and labels.
KEPT_NAMES = {
    "getitem/keeps_the_axis": {"dims": ["lat", "lon", "features"], "labels": {"features": ["v"]}},
    "select_tensor_dim/features": {"dims": ["t"]},
    "index_select_tensor_dim/repeats": {
        "dims": ["lat", "lon", "features"],
        "labels": {"features": ["u", "v"]},
    },
    "iter_tensor_dim/features": {"dims": ["t"]},
}

# Each takes the SQL of the inputs, and then mfai's own keywords.
METHODS = {
    "new": lambda x, names, feature_names, feature_dim_name="features": call(
        "tensor_label", call("tensor", x, names), feature_dim_name, feature_names
    ),
    "dim_size": lambda x, dim_name: call("tensor_size", x, dim_name),
    "or": lambda a, b: f"{a} || {b}",
    "concat": lambda *parts: f"tensor_concat({', '.join(parts)})",
    "stack": lambda *parts, dim_name, dim=0: f"tensor_stack({', '.join([*parts, repr(dim_name), str(dim)])})",
    "clone": lambda x: f"tensor({x})",
    "getitem": lambda x, feature_name: f"{x}[{literal([feature_name])}]",
    "type_": lambda x, new_type: call("tensor_cast", x, new_type),
    "to_": lambda x, dtype: call("tensor_cast", x, dtype),
    "flatten_": lambda x, flatten_dim_name, start_dim=0, end_dim=-1: call(
        "tensor_flatten", x, [start_dim, end_dim], flatten_dim_name
    ),
    "unflatten_": lambda x, dim, unflattened_size, unflatten_dim_name: call(
        "tensor_unflatten", x, dim, unflattened_size, unflatten_dim_name
    ),
    "squeeze_": lambda x, dim_name: call("tensor_squeeze", x, dim_name),
    "unsqueeze_": lambda x, dim_name, dim_index: call("tensor_unsqueeze", x, dim_name, dim_index),
    "select_dim": lambda x, dim_name, index: call("tensor_select", x, dim_name, index),
    "select_tensor_dim": lambda x, dim_name, index: call("tensor_select", x, dim_name, index),
    "index_select_dim": lambda x, dim_name, indices: call("tensor_take", x, dim_name, indices),
    "index_select_tensor_dim": lambda x, dim_name, indices: call("tensor_take", x, dim_name, indices),
    "unsqueeze_and_expand_from_": lambda x, other: f"tensor_expand_like({x}, {other})",
    "rearrange_": lambda x, einops_str: call("tensor_rearrange", x, einops_str),
    "new_like": lambda values, x: f"tensor_like({values}, {x})",
    "expand_to_batch_like": lambda values, x: f"tensor_batch_like({values}, {x})",
}


@pytest.fixture(params=["fixed", "variable"])
def inputs(request, session):
    return Inputs(session, request.param)


def aligned(name, parts):
    """The results of two joins that mfai refuses, and that we align by name and by label."""
    if name == "or/dims_in_other_order":
        joined = np.concatenate([array(parts[0]), array(parts[1]).T], axis=1)
        return {name: recorded(joined, ["t", "features"], {"features": ["u", "v", "q"]})}
    if name == "stack/labels_differ":
        joined = np.stack([array(parts[0]), array(parts[1])[:, ::-1]])
        return {name: recorded(joined, ["member", "t", "features"], {"features": ["u", "v"]})}
    return {}


@each_case("mfai", *METHODS)
def test_method(session, inputs, case):
    name, operation = short_id(case), case["operation"]
    parts = case["inputs"][0] if operation in ("concat", "stack") else case["inputs"]
    expression = METHODS[operation](*map(inputs.add, parts), **case["args"])

    def compare(found, expected):
        assert found == expected | KEPT_NAMES.get(name, {})

    verify(case, lambda: tensor(session, expression), compare, FAULTS, aligned(name, parts))


@each_case("mfai", "iter_dim", "iter_tensor_dim")
def test_iteration(session, inputs, case):
    slices = call("tensor_unstack", inputs.add(*case["inputs"]), case["args"]["dim_name"])
    expected = [part | KEPT_NAMES.get(short_id(case), {}) for part in case["expect"]]
    assert tensors(session, f"SELECT unnest({slices}) AS v FROM t") == expected


@each_case("mfai", "describe")
def test_properties(session, inputs, case):
    x = inputs.add(*case["inputs"])
    dims = value(session, f"tensor_dims({x})")
    [feature_dim] = [dim for dim in dims if value(session, call("tensor_labels", x, dim))]
    assert case["expect"] == {
        "ndims": value(session, f"tensor_rank({x})"),
        "num_spatial_dims": value(session, f"cardinality(tensor_spatial_dims({x}))"),
        "feature_dim_idx": value(session, call("tensor_dim_index", x, feature_dim)),
        "spatial_dim_idx": value(session, f"tensor_spatial_dims({x})"),
        "dim_index": {dim: value(session, call("tensor_dim_index", x, dim)) for dim in dims},
        "dim_size": {dim: value(session, call("tensor_size", x, dim)) for dim in dims},
    }


@each_case("mfai", "str")
def test_text(session, inputs, case):
    heading, *lines = value(session, f"tensor_describe({inputs.add(*case['inputs'])})").splitlines()
    assert_mentions(heading, ["t=3", "features={u, v}"])
    extremes = re.findall(r"│ (\w) +│ +(\S+) +│ +(\S+) +│", case["expect"])
    assert len(extremes) == 2
    assert lines == [f"{label}: min {low}, max {high}" for label, low, high in extremes]


@each_case("mfai", "collate_fn")
def test_collate(session, case):
    [rows], args = case["inputs"], case["args"]
    first = rows[0] if rows else {"dims": ["t", "features"], "labels": {"features": ["u", "v"]}}
    x = variable_column([array(row) for row in rows], "float32", [None] * len(first["dims"]), first["dims"])
    session.register("t", pa.table({"id": pa.array(range(len(rows)), pa.int64()), "x": x}))
    settings = f"{literal(args.get('pad_dims', []))}, {args.get('pad_value', 0)}"
    expression = f"tensor_collate({labelled('x', first)}, {settings} ORDER BY id)"
    verify(case, lambda: tensor(session, expression), assert_equal, FAULTS, {"collate_fn/none": None})
