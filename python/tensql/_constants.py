"""Python values as the engine's constants, for query parameters and Polars expressions."""

import pickle
from collections.abc import Mapping, Sequence, Set
from typing import Any

from tensql import _columns
from tensql._extras import is_instance
from tensql._native import Error

# Its kind, and then what that kind holds. The native module reads them.
Node = tuple[Any, ...]

_MOST_NESTING = 32


def constant(value: Any) -> Node:
    """A value that SQL could spell out, or else a row of Arrow."""
    import pyarrow as pa

    if _columns.is_array(value) and value.ndim == 0:
        value = _columns.as_numpy(value)[()]
    if _columns.is_array(value) and value.ndim > 0 and _columns.as_numpy(value).dtype.kind not in "OUT":
        column = _columns.of_one_row("value", value)
    elif _is_plain(value):
        return "constant", plain(value)
    elif isinstance(value, Set):
        raise Error("a set has no order; give a list")
    else:
        # pyarrow reads NumPy's dates from an array, but not from a list.
        row = value.reshape(1) if is_instance(value, "numpy", "datetime64") else [value]
        try:
            array = pa.repeat(value if isinstance(value, pa.Scalar) else pa.array(row)[0], 1)
        except (pa.ArrowException, TypeError):
            raise Error(f"a value of type {type(value).__name__} cannot be a constant") from None
        column = pa.field("value", array.type), array
    batch, stream = _columns.record_batch([column]), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write(batch)
    return "typed", stream.getvalue().to_pybytes()


def _is_plain(value: Any) -> bool:
    # NumPy gives a time or a duration in nanoseconds to Python as a bare integer.
    if getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M"):
        return False
    return (
        is_instance(value, "numpy", "bool_", "integer", "floating")
        or _columns.is_array(value)
        or isinstance(value, int | float | str | list | tuple | range | Mapping | None)
    )


def plain(value: Any, depth: int = 0) -> Any:
    """`value` in Python's own types, where a struct is a tuple of pairs."""
    if depth > _MOST_NESTING:
        raise Error(f"a constant is nested more than {_MOST_NESTING} deep")
    if not _is_plain(value):
        raise Error(f"expected a number, text, or a list or dict of them, not {type(value).__name__}")
    if hasattr(value, "dtype"):
        return plain(
            _columns.as_numpy(value).tolist() if _columns.is_array(value) else value.item(), depth + 1
        )
    if isinstance(value, Mapping):
        return tuple((str(name), plain(item, depth + 1)) for name, item in value.items())
    if isinstance(value, list | tuple | range):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise Error(f"{value} does not fit in 64 bits")
    # A subclass, such as an enum's member, would be pickled by its name.
    if isinstance(value, str):
        return str.encode(value).decode()
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), None)


def parameters(params: Mapping[str, Any] | Sequence[Any] | None) -> bytes:
    if not isinstance(params, Mapping | list | tuple | None):
        raise Error(f"params must be a dict or a list, not {type(params).__name__}")
    nodes = {}
    for name, value in params.items() if isinstance(params, Mapping) else enumerate(params or (), 1):
        try:
            nodes[str(name)] = constant(value)
        except Error as error:
            raise Error(f"the parameter ${name}: {error}") from None
    return pickle.dumps(nodes, protocol=5)
