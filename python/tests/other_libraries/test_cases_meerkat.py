"""Meerkat's indexing, mapping, attribute paths and YAML loader."""

import numpy as np
import pandas as pd
import pyarrow as pa
import tensql
import torch
from cases import array, assert_equal, call, each_case, is_tensor, value, verify
from support import assert_same

FAULTS = {
    "translate_index/slice_step_0": ["step", "zero"],
    "translate_index/list_out_of_range": ["row 9", "out of range", "5 rows"],
    "translate_index/mask_too_short": ["mask of 2", "5 rows"],
    "translate_index/two_axes": ["one axis", "(2, 1)"],
    # Text is a column's name here, and there is no such column.
    "translate_index/text": ["column", "'a'"],
    "convert_to_batch_fn/first_column_shorter": ["'a' has 1 row", "2"],
    "nested_getattr/missing": ["no field", "tail"],
    "load_yaml/foreign_name": ["elsewhere.Model", "not allowed"],
    "load_yaml/foreign_name_already_loaded": ["math.sqrt", "not allowed"],
}

INDEX_KINDS = {
    "int": int,
    "str": str,
    "list": list,
    "tuple": tuple,
    "slice": lambda bounds: slice(*bounds),
    "numpy_int": np.int64,
    "ndarray": array,
    "series": lambda tensor: pd.Series(array(tensor)),
    "torch": lambda tensor: torch.from_numpy(array(tensor)),
    "column": lambda tensor: pa.chunked_array([array(tensor)]),
}

FUNCTIONS = {
    "double": lambda row: 2 * row["x"],
    "with_index": lambda row, index: {"sum": row["x"] + index, "index": index},
    "sign_keys": lambda row: {"neg" if row["x"] < 0 else "pos": row["x"]},
    "a_plus_b": lambda row: row["a"] + row["b"],
    "a_with_index": lambda row, index: {"a": row["a"], "index": index},
}


def frame_of(session, columns):
    session.register("t", pa.table({name: pa.array(values, pa.int64()) for name, values in columns.items()}))
    return session.table("t")


@each_case("Meerkat", "translate_index")
def test_translate_index(session, case):
    positions = np.arange(case["args"]["length"])
    frame = frame_of(session, {"position": positions})
    index = INDEX_KINDS[case["args"]["kind"]](case["inputs"]["index"])

    def compare(found, expected):
        """Meerkat gives positions, which may be negative, and we give the rows at them."""
        wanted = positions[array(expected) if is_tensor(expected) else expected]
        assert type(found["position"]) is type(wanted)
        assert_same(found["position"], wanted)

    verify(case, lambda: frame[index], compare, FAULTS)


@each_case("Meerkat", "convert_to_batch_column_fn", "convert_to_batch_fn")
def test_map(session, case):
    batch, indices = case["inputs"]["batch"], case["args"]["indices"]
    columns = batch if isinstance(batch, dict) else {"x": batch}
    function = FUNCTIONS[case["args"]["function"]]

    def mapped():
        if "lazy" in case["inputs"]:
            # The stored rows are the lazy ones, and hydration materialises them.
            materialised = dict(zip(case["inputs"]["lazy"], batch, strict=True))
            frame = frame_of(session, {"x": case["inputs"]["lazy"]})
            frame = frame.with_hydrate(row=lambda row: {"x": materialised[row["x"]]})
            assert frame.map(function) == [2 * number for number in batch]
            return frame.map(function, materialize=case["args"]["materialize"])
        if len({len(column) for column in columns.values()}) > 1:
            # No table has uneven columns, so they can only come from a batched function.
            return frame_of(session, {"b": columns["b"]}).map(lambda _: columns, batched=True)
        if indices is None:
            return frame_of(session, columns).map(function)
        # The batch lies at these rows of a longer table.
        rows = range(max(indices) + 1)
        placed = {name: dict(zip(indices, column, strict=True)) for name, column in columns.items()}
        frame = frame_of(session, {name: [at.get(row, 0) for row in rows] for name, at in placed.items()})
        results = frame.map(function, with_indices=True)
        return {name: [column[row] for row in indices] for name, column in results.items()}

    verify(case, mapped, assert_equal, FAULTS)


@each_case("Meerkat", "nested_getattr")
def test_nested_getattr(session, case):
    session.register("t", pa.table({"s": [case["inputs"]["object"]]}))
    verify(case, lambda: value(session, call("field_at", "s", *case["args"].values())), assert_equal, FAULTS)


@each_case("Meerkat", "load_yaml")
def test_load_yaml(case):
    verify(case, lambda: tensql.load_yaml(case["inputs"]["text"]), assert_equal, FAULTS)
