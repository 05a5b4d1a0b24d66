"""Writes random expressions as queries, and checks their results."""

import json
import os
import re

import numpy as np
import pyarrow as pa
import pytest
from support import dim_names, stored, to_rows

random_tests = [
    pytest.mark.parametrize("seed", range(int(os.environ.get("EXPRESSION_SEEDS", "1")))),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def statements_for(draw, tensors, select, split):
    """Statements that end in `select`, with `$0` for the first tensor and `$t` for the table.

    Each call is moved to a subquery, CTE or view of its own with the chance `split`.
    """
    layers, written = [], {}

    def write(x):
        if x not in written:
            written[x] = re.sub(r"\$(\d)", lambda match: write(x.parts[int(match[1])]), x.call)
            if x.parts and draw.coin(split):
                layers.append(f"SELECT *, {written[x]} AS e{len(layers)} FROM ")
                written[x] = f"e{len(layers) - 1}"
        return written[x]

    select = re.sub(r"\$(\d+)", lambda match: write(tensors[int(match[1])]), select)
    source, way, clauses = "t", draw.choice(["subquery", "with", "view"]), []
    for index, layer in enumerate(layers):
        clauses += [] if way == "subquery" else [f"v{index} AS ({layer}{source})"]
        source = f"({layer}{source})" if way == "subquery" else f"v{index}"
    select = select.replace("$t", source)
    if way == "view":
        return [*(f"CREATE OR REPLACE VIEW {clause}" for clause in clauses), select]
    return [f"WITH {', '.join(clauses)} {select}" if clauses else select]


def table_for(draw, text, **more):
    """The columns that `text` mentions. Most sizes on which the rows agree are fixed in the type."""
    columns = {"pos": range(len(draw.order)), **more}
    for name in dict.fromkeys(re.findall(r"\bc\d+", text)):
        x, loose = draw.columns[name], draw.coin(0.15)
        sizes = [None if loose or len(set(each)) > 1 else each[0] for each in zip(*x.shapes, strict=True)]
        rows = [None if row is None else row[0, ...].astype(x.dtype) for row in x.rows]
        columns[name] = stored(
            draw.rng, [rows[i] for i in draw.order], x.dtype, sizes, [n or "" for n in x.names]
        )
    return pa.table(columns)


def check_statements(draw, session, statements, expected, order=None, **more):
    """With fusion and without, the columns are the `expected` tensors, whose rows come in `order`."""
    table = table_for(draw, " ".join(statements), **more)
    session.register("t", table)
    for fuse in ("true", "false"):
        try:
            found = [session.sql(each) for each in [f"SET tensql.fuse = {fuse}", *statements]][-1].to_arrow()
            for index, x in enumerate(expected):
                assert_within(found.field(index), found.column(index), x, order or range(len(x.rows)))
        except Exception as error:
            error.add_note(
                "\n".join([f"fuse = {fuse}", *statements, table.schema.to_string(show_field_metadata=False)])
            )
            raise


def check(draw, session, tensors, split=0):
    results = ", ".join(f"${index} AS r{index}" for index in range(len(tensors)))
    select = f"SELECT {results} FROM $t ORDER BY pos"
    check_statements(draw, session, statements_for(draw, tensors, select, split), tensors, draw.order)


def assert_within(field, column, x, order):
    found, expected = to_rows(column), [x.rows[number] for number in order]
    for ours, theirs in zip(found, expected, strict=True):
        kind = None if ours is None else (ours.dtype, ours.shape)
        wanted = None if theirs is None else (x.dtype, theirs.shape[1:])
        assert kind == wanted, f"{field.name} has a row of {kind}, not {wanted}"
    if x.rank:
        assert dim_names(field.type) == (x.names if any(x.names) else None), field.name
        labels = json.loads((field.metadata or {}).get(b"tensql", "{}")).get("labels")
        assert (labels or [None] * x.rank) == list(map(x.labels.get, x.names)), field.name
    values = np.concatenate([[], *(row.ravel() for row in found if row is not None)], dtype="float64")
    low, high = np.concatenate(
        [np.zeros((2, 0)), *(row.reshape(2, -1) for row in expected if row is not None)], 1
    )
    wrong = np.flatnonzero(~((low <= values) & (values <= high) | np.isnan(low) & np.isnan(values)))
    shown = [f"element {i} is {values[i]}, not in [{low[i]}, {high[i]}]" for i in wrong[:5]]
    assert not shown, f"{field.name} has {wrong.size} of {values.size} elements wrong: {'; '.join(shown)}"
