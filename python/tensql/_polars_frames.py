"""Frames to and from Polars, which may be too old to hold tensor types, or be told to drop them.

A tensor without its type is a flat array, over which a function would give wrong values and no error.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from tensql._extras import extra
from tensql._native import Error, Table

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

_FIXED, _VARIABLE = "arrow.fixed_shape_tensor", "arrow.variable_shape_tensor"
_SPARSE = "tensql.sparse_tensor"
_NAME_KEY = b"ARROW:extension:name"


def require_tensor_types() -> None:
    if reason := _why_types_are_lost():
        raise Error(reason)


def polars_frame(table: Table) -> pl.DataFrame:
    """Refuses to hand Polars a tensor whose type it would drop."""
    import pyarrow as pa

    if reason := _why_types_are_lost():
        for field in pa.RecordBatchReader.from_stream(table).schema:
            if _holds_tensors(field):
                raise Error(f"cannot give column '{field.name}' to Polars: {reason}")
    frame: pl.DataFrame = extra("polars").DataFrame(table)
    return frame


def checked(frame: pl.DataFrame) -> pl.DataFrame:
    """Refuses a frame of Polars' in which a tensor may have lost its type."""
    if reason := _why_types_are_lost():
        for name, dtype in frame.schema.items():
            if _looks_like_storage(dtype):
                raise Error(f"column '{name}' may be tensors that lost their shape: {reason}")
    return frame


def _why_types_are_lost() -> str | None:
    """Asks Polars each time, because a program can register a type at any time."""
    polars = extra("polars")
    major = polars.__version__.partition(".")[0]
    if major in ("0", "1"):
        return f"Polars {polars.__version__} does not keep tensor types; run pip install 'polars>=2.2'"
    for name, dtype in polars.Schema(_samples()).items():
        if isinstance(dtype, polars.BaseExtension):
            continue
        cure = (
            f"remove the call of register_extension_type({name!r}, as_storage=True)"
            if polars.get_extension_type(name) == "storage"
            else "unset POLARS_UNKNOWN_EXTENSION_TYPE_BEHAVIOR before Polars is imported"
        )
        return f"Polars is set to load {name} as its storage, without shapes or names; {cure}"
    return None


@functools.cache
def _samples() -> pa.Schema:
    """A column of each tensor type, under the type's name."""
    import pyarrow as pa

    def field(name: str, storage: pa.DataType, settings: str) -> pa.Field:
        return pa.field(name, storage, metadata={_NAME_KEY: name, b"ARROW:extension:metadata": settings})

    parts = {"data": pa.list_(pa.float32()), "shape": pa.list_(pa.int32(), 1)}
    fixed = field(_FIXED, pa.list_(pa.float32(), 1), '{"shape": [1]}')
    return pa.schema([fixed, field(_VARIABLE, pa.struct(parts), "{}")])


def _holds_tensors(field: pa.Field) -> bool:
    # pyarrow leaves the name of a type that it does not know in the metadata.
    name = getattr(field.type, "extension_name", None) or (field.metadata or {}).get(_NAME_KEY, b"").decode()
    children = map(field.type.field, range(field.type.num_fields))
    return name in (_FIXED, _VARIABLE, _SPARSE) or any(map(_holds_tensors, children))


def _looks_like_storage(dtype: Any) -> bool:
    """Both tensor types are stored with an `Array`: of the elements, or of the sizes."""
    parts = [field.dtype for field in getattr(dtype, "fields", ())]
    parts += [getattr(dtype, name) for name in ("inner", "key", "value") if hasattr(dtype, name)]
    return isinstance(dtype, extra("polars").Array) or any(map(_looks_like_storage, parts))
