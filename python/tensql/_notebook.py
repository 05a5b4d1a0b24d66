"""A frame's first rows as HTML, with a small heat map of each tensor."""

import math
from html import escape
from typing import Any

from tensql import _native
from tensql._formats import array_maker

_ROWS = 10
_MOST_CHARACTERS = 200

# The most cells down and across a heat map, and the side of each in pixels.
_CELLS = (12, 24)
_CELL_PIXELS = 6

# From the least value to the greatest. Their brightness rises evenly, and none is the red of a NaN.
_SHADES = ((68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37))
_NOT_FINITE = "#ff0000"

# Notebooks would typeset text between dollar signs, unless it has one of these classes.
_TABLE = '<table class="tex2jax_ignore mathjax_ignore">'
_LEFT = 'style="text-align:left;vertical-align:top"'


def table(frame: _native.Frame) -> str:
    head = "".join(
        f"<th {_LEFT}>{_text(name)}<br><small>{_text(kind)}</small></th>" for name, kind in frame.columns()
    )
    columns = frame.head(_ROWS + 1, array_maker("numpy"))
    count = len(columns[0][0]) if columns else 0
    rows = (
        "".join(_cell(texts[row], values[row] if values else None) for texts, values in columns)
        for row in range(min(count, _ROWS))
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    note = f"<p>Only the first {_ROWS} rows are shown.</p>" if count > _ROWS else ""
    return f"<div>{_TABLE}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{note}</div>"


def _text(text: str) -> str:
    return escape(text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…")


def _cell(text: str, tensor: Any) -> str:
    if tensor is None or tensor.size == 0:
        return f"<td {_LEFT}>{_text(text)}</td>"
    return f"<td {_LEFT}>{_heat_map(tensor)}<br><small>{_text(text)}</small></td>"


def _heat_map(tensor: Any) -> str:
    """Its two largest dimensions, evenly sampled, at index 0 of the others."""
    import numpy as np

    kept = sorted(range(tensor.ndim), key=lambda axis: tensor.shape[axis])[-2:]
    plane = np.atleast_2d(tensor[tuple(slice(None) if axis in kept else 0 for axis in range(tensor.ndim))])
    samples = (
        np.linspace(0, size - 1, min(size, most)).round().astype(int)
        for size, most in zip(plane.shape, _CELLS, strict=True)
    )
    plane = plane[np.ix_(*samples)].astype(float)
    finite = np.isfinite(plane)
    low, high = (plane[finite].min(), plane[finite].max()) if finite.any() else (np.nan, np.nan)
    # Halved, so that the difference of two large values is finite.
    levels = (plane / 2 - low / 2) / (high / 2 - low / 2 or 1)
    cells = "".join(
        f'<rect x="{x}" y="{y}" width="1" height="1" fill="{_colour(level)}"/>'
        for (y, x), level in np.ndenumerate(levels)
    )
    height, width = plane.shape
    size = f'width="{width * _CELL_PIXELS}" height="{height * _CELL_PIXELS}" viewBox="0 0 {width} {height}"'
    return f'<svg {size} shape-rendering="crispEdges"><title>{low:.4g} to {high:.4g}</title>{cells}</svg>'


def _colour(level: float) -> str:
    """The shade of a level from 0 to 1."""
    if not math.isfinite(level):
        return _NOT_FINITE
    step = min(int(level * (len(_SHADES) - 1)), len(_SHADES) - 2)
    share = level * (len(_SHADES) - 1) - step
    return (
        "#" + bytes(round(a + (b - a) * share) for a, b in zip(*_SHADES[step : step + 2], strict=True)).hex()
    )
