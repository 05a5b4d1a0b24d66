"""Every example of the function reference gives the same values and types in Polars as in SQL."""

import json

import polars as pl
import pyarrow as pa
import pytest
import tensql
from sql_to_polars import Example, constant, expression, sql, take_first_argument
from support import tensor_metadata

EXAMPLES = {function["name"]: function["example"] for function in tensql._native.registry()}
PLAIN = {"x": {"non_tensor": True}}


def arrow_type(field):
    """A type in terms that both libraries have. A tensor is its extension's name, storage and settings."""
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):
        settings = tensor_metadata(kind)
        if b"tensql" in (field.metadata or {}):
            settings["tensql"] = json.loads(field.metadata[b"tensql"])
        return kind.extension_name, arrow_type(pa.field("", kind.storage_type)), settings
    # pyarrow leaves a type that it does not know in the metadata.
    if name := (field.metadata or {}).get(b"ARROW:extension:name"):
        settings = json.loads(field.metadata[b"ARROW:extension:metadata"])
        if b"tensql" in field.metadata:
            settings["tensql"] = json.loads(field.metadata[b"tensql"])
        return name.decode(), arrow_type(pa.field("", kind)), settings
    if pa.types.is_map(kind):
        return "map", arrow_type(kind.key_field), arrow_type(kind.item_field)
    if pa.types.is_struct(kind):
        return [(child.name, arrow_type(child)) for child in kind]
    if pa.types.is_nested(kind):
        return "list", getattr(kind, "list_size", None), arrow_type(kind.value_field)
    return pl.Series(pa.array([], kind)).dtype


def polars_type(dtype):
    match dtype:
        case pl.BaseExtension():
            settings = json.loads(dtype.ext_metadata() or "{}")
            # The standard makes this key optional, and pyarrow drops it if no size is fixed.
            if all(size is None for size in settings.get("uniform_shape", [])):
                settings.pop("uniform_shape", None)
            return dtype.ext_name(), polars_type(dtype.ext_storage()), settings
        case pl.Map():
            return "map", polars_type(dtype.key), polars_type(dtype.value)
        case pl.Struct():
            return [(child.name, polars_type(child.dtype)) for child in dtype.fields]
        case pl.List() | pl.Array():
            return "list", getattr(dtype, "size", None), polars_type(dtype.inner)
    return dtype


def assert_agrees(session, query, frame, tree):
    table = session.sql(f"SELECT {query}").to_arrow()
    kind, values = arrow_type(table.field(0)), table.column(0).to_pylist(maps_as_pydicts="strict")
    result = expression(tree).alias("result")
    lazy = frame.lazy().select(result)
    assert polars_type(lazy.collect_schema()["result"]) == kind
    for found in frame.select(result), lazy.collect(engine="streaming"):
        assert polars_type(found["result"].dtype) == kind
        # As text, NaN equals NaN and 1 differs from 1.0.
        assert repr(found["result"].to_list()) == repr(values)


def mirrored(value):
    """Another value of the same type and shape, which the same function accepts."""
    if isinstance(value, dict):
        return {name: mirrored(field) for name, field in value.items()}
    return [mirrored(item) for item in reversed(value)] if isinstance(value, list) else value


def fixed_sizes(value):
    """The type of `value`, with fixed-size lists."""
    if isinstance(value, dict):
        return pa.struct({name: fixed_sizes(field) for name, field in value.items()})
    return pa.list_(fixed_sizes(value[0]), len(value)) if isinstance(value, list) else pa.scalar(value).type


def with_rows(example, kind_of=lambda value: None):
    """A table for the example, whose innermost first argument becomes a column unless it is one."""
    if example.columns:
        return pa.table({name: rows[::-1] for name, rows in example.columns.items()})
    value = constant(take_first_argument(list(example.calls())[-1]))
    return pa.table({"x": pa.array([mirrored(value), None, value, mirrored(value), value], kind_of(value))})


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, session):
    example = Example.parse(EXAMPLES[name])
    assert_agrees(session, EXAMPLES[name], pl.DataFrame(example.columns), example.tree)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_over_a_column_of_plain_lists(name, session):
    example = Example.parse(EXAMPLES[name])
    table = with_rows(example)
    session.register("t", table, col_cfg=PLAIN)
    assert_agrees(session, f"{sql(example.tree)} FROM t", pl.DataFrame(table), example.tree)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_over_a_stored_column(name, session):
    """The first argument is computed beforehand: a tensor with its names and labels, or fixed-size lists."""
    example = Example.parse(EXAMPLES[name])
    session.register("plain", with_rows(example, fixed_sizes), col_cfg=PLAIN)
    first = take_first_argument(next(example.calls()))
    session.sql(f"CREATE TABLE t AS SELECT * REPLACE ({sql(first)} AS x) FROM plain")
    assert_agrees(session, f"{sql(example.tree)} FROM t", session.table("t").to_polars(), example.tree)
