"""A column as an xarray."""

from typing import Any

from tensql import _native
from tensql._extras import extra
from tensql._formats import array_maker
from tensql._native import Error


def data_array(frame: _native.Frame, column: str) -> Any:
    import pyarrow as pa

    xr = extra("xarray")
    (axes,) = frame.select([column]).axes()
    dims = [name or f"dim_{position}" for position, (name, _) in enumerate(axes or [])]
    labels = {dim: labels for dim, (_, labels) in zip(dims, axes or [], strict=True) if labels is not None}
    row = "row"
    while row in dims:
        row += "_"
    beside = [
        field.name
        for field, its_axes in zip(frame.schema(), frame.axes(), strict=True)
        if its_axes is None and not pa.types.is_nested(field.type) and field.name not in (column, *dims)
    ]
    arrays = frame.select([column, *beside]).arrays(array_maker("numpy"))
    values = arrays.pop(column)
    if isinstance(values, list | dict):
        raise Error(
            f"column '{column}' is not one array: it must hold tensors or numbers of one shape, and no null; "
            "use tensor_pad, or WHERE … IS NOT NULL"
        )
    coords = {**labels, **{name: (row, array) for name, array in arrays.items()}}
    return xr.DataArray(values, coords, [row, *dims], name=column)
