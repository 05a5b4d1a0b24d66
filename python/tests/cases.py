"""Reads tests/data/cases.json, which records what five libraries do, and compares our results with it."""

import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import DATA, assert_same, dim_names, fixed_column, records, refused, to_rows, variable_column

CASES = json.loads((DATA / "cases.json").read_text())


def each_case(system, *operations):
    """Parametrises a test over the cases of a library, or of some of its operations."""
    chosen = [case for case in CASES if case["system"] == system]
    chosen = [case for case in chosen if not operations or case["operation"] in operations]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=short_id)


def short_id(case):
    return case["id"].split("/", 1)[1]


def verify(case, compute, compare, faults, results=None):
    """Runs a case. `faults` has the words of each error, and `results` what a column gives instead."""
    name, wanted = short_id(case), case.get("instead", case)
    if name in (results or {}):
        wanted = {"expect": results[name]}
    if "error" in wanted:
        with refused(*faults[name]):
            compute()
    else:
        compare(compute(), wanted["expect"])


def is_tensor(value):
    return isinstance(value, dict) and "values" in value and "shape" in value


def array(tensor):
    return np.array(tensor["values"], tensor["dtype"]).reshape(tensor["shape"])


def recorded(values, dims=None, labels=None):
    """An array in the form that the cases use."""
    form = {"dtype": str(values.dtype), "shape": list(values.shape), "dims": dims, "labels": labels}
    return form | {"values": values.ravel().tolist()}


def literal(value):
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return "NULL" if value is None else repr(value)


def call(function, x, *constants):
    return f"{function}({', '.join([x, *map(literal, constants)])})"


def labelled(expression, tensor):
    for dim, labels in (tensor["labels"] or {}).items():
        expression = call("tensor_label", expression, dim, labels)
    return expression


class Inputs:
    """The table `t`, of one row, with a column for each tensor that a case takes."""

    def __init__(self, session, storage):
        self.session, self.storage, self.columns = session, storage, {"id": [0]}
        session.register("t", pa.table(self.columns))

    def add(self, tensor):
        """The SQL for this input."""
        if not is_tensor(tensor):
            return literal(tensor)
        name, values = f"c{len(self.columns)}", array(tensor)
        if values.ndim == 0:
            self.columns[name] = pa.array(values[None])
        elif self.storage == "fixed":
            self.columns[name] = fixed_column([values], values.dtype, values.shape, tensor["dims"])
        else:
            sizes = [None] * values.ndim
            self.columns[name] = variable_column([values], values.dtype, sizes, tensor["dims"])
        self.session.register("t", pa.table(self.columns))
        return labelled(name, tensor)


def value(session, expression):
    [row] = records(session, f"SELECT {expression} AS v FROM t")
    return row["v"]


def tensors(session, query):
    """Each row of the query's column `v`, in the form that the cases use."""
    column = session.sql(query).to_arrow()["v"]
    dims = dim_names(column.type)
    labels = {}
    for dim in filter(None, dims or []):
        [row, *_] = records(session, f"SELECT tensor_labels(v, '{dim}') AS labels FROM ({query})")
        if row["labels"] is not None:
            labels[dim] = row["labels"]
    return [None if row is None else recorded(row, dims, labels or None) for row in to_rows(column)]


def tensor(session, expression, source="t"):
    [found] = tensors(session, f"SELECT {expression} AS v FROM {source}")
    return found


def assert_equal(found, expected):
    assert found == expected


def assert_formatted(found, expected, format):
    """Rows and batches agree at every depth, and hold arrays just where the case has tensors."""
    if is_tensor(expected):
        kind = torch.Tensor if format == "torch" else np.ndarray if expected["shape"] else np.generic
        assert isinstance(found, kind)
        assert_same(found.numpy() if format == "torch" else np.asarray(found), array(expected))
    elif isinstance(expected, dict):
        assert isinstance(found, dict)
        # JSON writes the latents of a map as text.
        assert list(found) == [int(key) if key.isdigit() else key for key in expected]
        for ours, theirs in zip(found.values(), expected.values(), strict=True):
            assert_formatted(ours, theirs, format)
    elif isinstance(expected, list):
        assert isinstance(found, list)
        for ours, theirs in zip(found, expected, strict=True):
            assert_formatted(ours, theirs, format)
    else:
        assert (type(found), found) == (type(expected), expected)
