"""Gathers what a mapped function returns into a list, or into columns."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from tensql._extras import is_instance
from tensql._native import Error


def gather(results: Iterable[Any]) -> list[Any] | dict[Any, list[Any]]:
    """Dicts become a dict of lists, with `None` where a row lacks a key. Anything else stays a list."""
    rows = list(results)
    dicts = [row for row in rows if isinstance(row, Mapping)]
    if not dicts:
        return rows
    if len(dicts) != sum(row is not None for row in rows):
        raise Error("map: the function gave a dict for some rows, and something else for others")
    keys = dict.fromkeys(key for row in dicts for key in row)
    return {key: [None if row is None else row.get(key) for row in rows] for key in keys}


def split(result: Any, count: int) -> Iterator[Any]:
    """The result for each of the `count` rows of a batch."""
    columns = result if isinstance(result, Mapping) else {None: result}
    for name, column in columns.items():
        what = "the result" if name is None else f"column {name!r}"
        if _is_table(column):
            raise Error(f"map: {what} is a {type(column).__name__}; return its columns in a dict")
        has_rows = isinstance(column, Sized) and getattr(column, "shape", None) != ()
        found = len(column) if has_rows else "no"
        if found != count:
            raise Error(f"map: {what} has {found} rows, but the batch has {count}")
    if isinstance(result, Mapping):
        return ({name: column[row] for name, column in result.items()} for row in range(count))
    return (row for row in result)


def _is_table(value: object) -> bool:
    """These count their rows, but iterate over their columns."""
    return (
        is_instance(value, "pandas", "DataFrame")
        or is_instance(value, "polars", "DataFrame")
        or is_instance(value, "pyarrow", "Table", "RecordBatch")
    )
