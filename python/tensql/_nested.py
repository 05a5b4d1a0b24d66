"""Rows, and dicts within columns, as Arrow structs and maps. A column's name here is its dotted path."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, chain
from numbers import Integral
from typing import TYPE_CHECKING, Any

from tensql._columns import is_array
from tensql._native import Error

if TYPE_CHECKING:
    import pyarrow as pa

    from tensql._columns import Column

    # Reads a named list with an array, a plain value or `None` for each row.
    Flat = Callable[[str, list[Any]], Column]

_MOST_NESTING = 16
# What pyarrow reads by itself may be as deep as Arrow passes on.
_MOST_PLAIN_NESTING = 64


class _NamedError(Error):
    """It has its path already."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Errors start with the innermost name."""
    import pyarrow as pa

    try:
        yield
    except _NamedError:
        raise
    except (Error, pa.ArrowException, TypeError, OverflowError) as error:
        raise _NamedError(f"column '{name}': {error}") from None


def check_depth(depth: int, most: int = _MOST_NESTING) -> None:
    if depth > most:
        raise Error(f"its dicts and lists are nested more than {_MOST_NESTING} deep")


def _examples(values: list[Any], depth: int = 0, most: int = _MOST_NESTING) -> list[Any]:
    """One value of each type among `values`, and within their dicts and lists, which may be `most` deep."""
    examples: dict[type, Any] = {}
    while values:
        kinds = set(map(type, values))
        examples |= {kind: next(value for value in values if type(value) is kind) for kind in kinds}
        dicts = {kind for kind in kinds if issubclass(kind, Mapping)}
        nested = dicts | {kind for kind in kinds if issubclass(kind, list | tuple)}
        if not nested:
            break
        depth += 1
        check_depth(depth, most)
        # Each once, or one that holds itself twice would double at every level.
        distinct = {id(value): value for value in values if type(value) in nested}.values()
        values = list(
            chain.from_iterable(each.values() if type(each) in dicts else each for each in distinct)
        )
    return list(examples.values())


def of_rows(rows: Sequence[Any], flat: Flat) -> list[Column]:
    """The columns of a list with a dict for each row, or `None` for a row of nulls."""
    given = [(number, row) for number, row in enumerate(rows) if row is not None]
    if not given:
        raise Error("the list has no row to take the columns from")
    (first, model), columns = given[0], []
    for number, row in given:
        if not isinstance(row, Mapping):
            raise Error(
                f"a list must have a dict for each row, but row {number} is of type {type(row).__name__}"
            )
        if row.keys() != model.keys():
            for key in chain(model, row):
                if (key in row) != (key in model):
                    has, lacks = (number, first) if key in row else (first, number)
                    raise Error(f"row {lacks} lacks the key {key!r}, which row {has} has")
    check_names(model)
    for name in model:
        values = [None if row is None else row[name] for row in rows]
        with naming(name):
            _examples(values)
        columns.append(_of_values(name, values, flat))
    return columns


def check_names(names: Collection[Any]) -> None:
    if not names:
        raise Error("it has no columns")
    for name in names:
        if not isinstance(name, str):
            raise Error(f"a column's name must be text, not {name!r}")


def of_list(name: str, values: list[Any], flat: Flat, depth: int) -> Column:
    """A column within `depth` dicts. It is taken apart only if pyarrow refuses it, or would drop a mask."""
    import numpy as np

    examples = _examples(values, depth, _MOST_PLAIN_NESTING)
    if not any(isinstance(example, Mapping | list | tuple) for example in examples):
        return flat(name, values)
    if not any(map(np.ma.isMaskedArray, examples)):
        with suppress(Error), naming(name):
            return flat(name, values)
    _examples(values, depth)
    return _of_values(name, values, flat)


def _of_values(name: str, values: list[Any], flat: Flat) -> Column:
    import pyarrow as pa

    with naming(name):
        given = [value for value in values if value is not None]
        kinds = set(map(type, given))
        if any(issubclass(kind, Mapping) for kind in kinds):
            for kind in kinds:
                if not issubclass(kind, Mapping):
                    raise Error(f"it has both dicts and values of type {kind.__name__}")
            return _of_dicts(name, values, given, flat)
        if all(issubclass(kind, list | tuple) for kind in kinds) and any(
            is_array(example) or isinstance(example, Mapping) for example in _examples(given)
        ):
            field, items = _of_values(name, list(chain.from_iterable(given)), flat)
            kind = pa.list_(field.with_name("item"))
            return pa.field(name, kind), pa.ListArray.from_arrays(_offsets(values), items, kind)
        return flat(name, values)


def _of_dicts(name: str, values: list[Any], given: list[Any], flat: Flat) -> Column:
    import pyarrow as pa

    keys = list(chain.from_iterable(given))
    if are_latents(keys):
        items = _of_values(name, [item for row in given for item in row.values()], flat)
        return _map(name, _offsets(values), pa.array(keys, pa.int64()), items)
    parts = {
        key: _of_values(f"{name}.{key}", [None if row is None else row.get(key) for row in values], flat)
        for key in dict.fromkeys(keys)
    }
    return _struct(name, parts, pa.array([row is None for row in values]))


def are_latents(keys: Collection[Any]) -> bool:
    """Whether the keys are all integers, and not all text."""
    examples = dict(zip(map(type, keys), keys, strict=True)).values()
    if all(isinstance(key, Integral) and not isinstance(key, bool) for key in examples):
        return True
    if all(isinstance(key, str) for key in examples):
        return False
    raise Error(f"its keys must be all text or all integers, not {' and '.join(map(repr, examples))}")


def of_columns(name: str, parts: Mapping[Any, Column]) -> Column:
    """Columns of one length as the fields of a struct, or as the latents of a map."""
    import numpy as np
    import pyarrow as pa

    parts = {
        key: (field, array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)
        for key, (field, array) in parts.items()
    }
    if not are_latents(parts):
        return _struct(name, parts)
    first, (model, rows) = next(iter(parts.items()))
    for key, (field, _) in parts.items():
        if not field.with_name(model.name).equals(model, check_metadata=True):
            raise Error(f"the latents {first} and {key} differ in dtype, shape or dimensions")
    by_row = np.arange(len(parts) * len(rows)).reshape(len(parts), len(rows)).T.ravel()
    items = pa.concat_arrays([array for _, array in parts.values()]).take(by_row)
    keys = pa.array(np.tile(pa.array(list(parts), pa.int64()), len(rows)))
    return _map(name, pa.array(np.arange(len(rows) + 1) * len(parts), pa.int32()), keys, (model, items))


def _offsets(rows: list[Any]) -> pa.Array:
    """Where each row's items start. A null there makes the row null."""
    import numpy as np
    import pyarrow as pa

    starts = np.array([0, *accumulate(0 if row is None else len(row) for row in rows)])
    return pa.array(starts, pa.int32(), mask=np.array([*(row is None for row in rows), False]))


def _struct(name: str, parts: Mapping[str, Column], nulls: pa.Array | None = None) -> Column:
    import pyarrow as pa

    fields = [field.with_name(key) for key, (field, _) in parts.items()]
    structs = pa.StructArray.from_arrays([array for _, array in parts.values()], fields=fields, mask=nulls)
    return pa.field(name, structs.type), structs


def _map(name: str, offsets: pa.Array, keys: pa.Array, items: Column) -> Column:
    import pyarrow as pa

    kind = pa.map_(pa.int64(), items[0].with_name("value"))
    return pa.field(name, kind), pa.MapArray.from_arrays(offsets, keys, items[1], kind)
