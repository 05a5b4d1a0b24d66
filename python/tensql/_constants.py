"""Python values as the engine's constants, for query parameters and Polars expressions."""

import datetime
import pickle
import sys
from collections.abc import Mapping, Sequence, Set
from typing import Any

from tensql import _columns, _from_xarray
from tensql._axes import as_text
from tensql._extras import is_instance
from tensql._native import Error

# Its kind, and then what that kind holds. The native module reads them.
Node = tuple[Any, ...]

_MOST_NESTING = 32

# The arrays for which Arrow costs more than their elements do.
_BARE_RANK, _BARE_ELEMENTS = 4, 1 << 16


def constant(value: Any) -> Node:
    """A value that SQL could spell out, or else a row of Arrow."""
    import numpy as np
    import pyarrow as pa

    value = _from_xarray.decoded(value)
    if is_instance(value, "pandas", "Index"):
        value = list(value) if getattr(value, "tz", None) else value.to_numpy()
    if _columns.is_array(value) and value.ndim == 0:
        value = _columns.as_numpy(value)[()]
    if _is_times(value):
        if is_instance(value, "xarray", "DataArray") and value.dims != (value.name,):
            raise Error(
                f"times along '{value.dims[0]}' would lose that dimension; "
                "register them as a table and join it, or pass their .values as a list"
            )
        times = _numpy_times(value) if isinstance(value, list | tuple) else np.asarray(value)
        lists = pa.ListArray.from_arrays([0, len(times)], pa.array(_in_arrow_units(times)))
        column = pa.field("value", lists.type), lists
    elif _columns.is_array(value) and value.ndim > 0 and _columns.as_numpy(value).dtype.kind not in "OUT":
        column = _columns.of_one_row("value", value)
    elif _is_plain(as_text(value)):
        return "constant", plain(value)
    elif isinstance(value, Set):
        raise Error("a set has no order; give a list")
    else:
        if _is_pandas_time(value) and getattr(value, "tz", None) is None:
            value = value.to_numpy()
        # pyarrow reads NumPy's dates from an array, but not from a list.
        is_time = is_instance(value, "numpy", "datetime64", "timedelta64")
        row = _in_arrow_units(value.reshape(1)) if is_time else [value]
        try:
            array = pa.repeat(value if isinstance(value, pa.Scalar) else pa.array(row)[0], 1)
        except (pa.ArrowException, TypeError):
            raise Error(f"a value of type {type(value).__name__} cannot be a constant") from None
        column = pa.field("value", array.type), array
    batch, stream = _columns.record_batch([column]), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write(batch)
    return "typed", stream.getvalue().to_pybytes()


def setting(value: Any) -> Node:
    """An argument that must be a constant. Times and vectors of `float32` keep their type."""
    if getattr(value, "dtype", None) == "float32" and value.ndim == 1:
        return constant(value.to_numpy() if hasattr(value, "to_numpy") else value)
    if _is_times(value) or _is_times([value]) or is_instance(value, "pandas", "Index"):
        return constant(value)
    return "constant", plain(value)


def _is_times(value: Any) -> bool:
    """Whether it is a list or a vector of times, or of durations."""
    if isinstance(value, list | tuple):
        first = next(iter(value), None)
        return isinstance(first, datetime.date | datetime.timedelta) or is_instance(
            first, "numpy", "datetime64", "timedelta64"
        )
    return getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M") and value.ndim == 1


def _is_pandas_time(value: Any) -> bool:
    return isinstance(value, datetime.datetime | datetime.timedelta) and hasattr(value, "to_numpy")


def _numpy_times(values: Sequence[Any]) -> Any:
    import numpy as np

    times = list(map(_numpy_time, values))
    if len({time.dtype.kind for time in times}) > 1:
        raise Error("a list cannot hold both times and durations")
    return np.array(times)


def _numpy_time(value: Any) -> Any:
    import numpy as np

    if _is_pandas_time(value):
        return value.to_numpy()
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | np.datetime64):
        return np.datetime64(value)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return np.timedelta64(value)
    raise Error(f"a list of times or durations cannot also hold {value!r}")


def _in_arrow_units(times: Any) -> Any:
    """Arrow has days for dates, and otherwise nothing longer than a second."""
    import numpy as np

    if times.dtype in ("m8[M]", "m8[Y]"):
        raise Error("a duration in months or years has no one length")
    return times if times.dtype == "M8[D]" else times.astype(np.result_type(times, times.dtype.char + "8[s]"))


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
    value = as_text(value)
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


def _bare_array(value: Any) -> Node | None:
    """A plain NumPy array of numbers, which needs no way through Arrow."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) is not numpy.ndarray:
        return None
    kind = value.dtype
    is_plain = kind.kind in "fiu" and kind.isbuiltin == 1 and kind.itemsize <= 8
    if not (is_plain and 0 < value.ndim <= _BARE_RANK and 0 < value.size <= _BARE_ELEMENTS):
        return None
    return "array", kind.kind, kind.itemsize, list(value.shape), value.tobytes()


def parameters(params: Mapping[str, Any] | Sequence[Any] | None) -> bytes:
    if not isinstance(params, Mapping | list | tuple | None):
        raise Error(f"params must be a dict or a list, not {type(params).__name__}")
    nodes = {}
    for name, value in params.items() if isinstance(params, Mapping) else enumerate(params or (), 1):
        try:
            nodes[str(name)] = _bare_array(value) or constant(value)
        except Error as error:
            raise Error(f"the parameter ${name}: {error}") from None
    return pickle.dumps(nodes, protocol=5)
