"""A plane of a tensor as SVG. A grid's has its coordinates on the axes, and a scale."""

from __future__ import annotations

import base64
import dataclasses
import itertools
import json
import re
import struct
import zlib
from collections.abc import Iterator
from html import escape
from typing import Any

from tensql import _native

# The most cells down and across a plain map, and the side of each in pixels.
_CELLS = (12, 24)
_CELL_PIXELS = 6

# The most cells and pixels down and across a grid's map, and the bounds of a side that has few cells.
_GRID_CELLS = (72, 144)
_GRID_PIXELS = (144, 288)
_GRID_CELL_PIXELS = 36
_LEAST_SIDE = 72

# The height of a line of text, and a generous width of a letter.
_LINE = 14
_LETTER = 7
_MOST_LETTERS = 20

# From the least value to the greatest. Their brightness rises evenly, and none is grey or red.
_SHADES = ((68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37))
_NAN_COLOUR, _INFINITE_COLOUR = bytes([176, 176, 176]), bytes([255, 0, 0])

# A pixel is one of these many shades, or one of the two colours after them.
_LEVELS = 254

_NORTH = re.compile(r"(.*_)?(r?lat|latitude|northing)(_.*)?|y|degrees?_?n(orth)?", re.IGNORECASE)
_EAST = re.compile(r"(.*_)?(r?lon|longitude|easting)(_.*)?|x|degrees?_?e(ast)?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Axis:
    """A dimension, with its labels or coordinates as a NumPy array, if it has any."""

    name: str = ""
    keys: Any = None
    is_north: bool = False
    is_east: bool = False


def axes_by_column(frame: _native.Frame) -> list[list[Axis]]:
    import numpy as np

    notes = json.loads(frame.attributes() or "{}").get("dims", {})

    def axis(name: str, labels: list[str] | None, coords: Any) -> Axis:
        if coords is None:
            return Axis(name, None if labels is None else np.array(labels, object))
        keys, attributes = coords.to_numpy(zero_copy_only=False), notes.get(name, {}).get("attributes", {})
        words = [name, *(str(attributes.get(key)) for key in ("standard_name", "units"))]
        is_north, is_east = (any(map(way.fullmatch, words)) for way in (_NORTH, _EAST))
        return Axis(name, keys, is_north, is_east) if keys.dtype.kind in "iuf" else Axis(name, keys)

    return [[axis(*dim) for dim in dims or ()] for dims in frame.axes()]


def heat_map(tensor: Any, axes: list[Axis]) -> str:
    """Its latitude and longitude, or else its two largest dimensions, at index 0 of the others."""
    import numpy as np

    axes = axes or [Axis()] * tensor.ndim
    # One latitude is a point, and no side of a map.
    ranks = [
        (size > 1 and (axis.is_north or axis.is_east), size)
        for axis, size in zip(axes, tensor.shape, strict=True)
    ]
    kept = sorted(sorted(range(tensor.ndim), key=ranks.__getitem__)[-2:])
    plane = np.atleast_2d(tensor[tuple(slice(None) if at in kept else 0 for at in range(tensor.ndim))])
    down, across = [Axis(), Axis(), *(axes[at] for at in kept)][-2:]
    finite = plane[np.isfinite(plane)]
    span = (float(finite.min()), float(finite.max())) if finite.size else None
    if down.keys is None and across.keys is None:
        levels = _levels(plane, span, _CELLS)
        height, width = (size * _CELL_PIXELS for size in levels.shape)
        return _svg(width, height, span, _image(levels, 0, 0, width, height))
    others = (axis for at, axis in enumerate(axes) if at not in kept)
    where = ", ".join(f"{axis.name}={_labels(axis, [0])[0]}" for axis in others if axis.name)
    return _grid(*_upright(plane, down, across), span, where)


def _upright(plane: Any, down: Axis, across: Axis) -> tuple[Any, Axis, Axis]:
    """With north up and east to the right. Other dimensions stay as they are stored."""
    import numpy as np

    if len(plane) > 1 and ((across.is_north and not down.is_north) or (down.is_east and not across.is_east)):
        plane, down, across = plane.T, across, down
    if down.is_north:
        order = np.argsort(down.keys)[::-1]
        plane, down = plane[order], dataclasses.replace(down, keys=down.keys[order])
    # Longitudes are not sorted, because a region may cross the meridian where they start again.
    if across.is_east and 2 * (across.keys[1:] < across.keys[:-1]).sum() > len(across.keys) - 1:
        plane, across = plane[:, ::-1], dataclasses.replace(across, keys=across.keys[::-1])
    return plane, down, across


def _grid(plane: Any, down: Axis, across: Axis, span: tuple[float, float] | None, where: str) -> str:
    rows, columns = plane.shape
    cell = min(_GRID_PIXELS[0] / rows, _GRID_PIXELS[1] / columns, _GRID_CELL_PIXELS)
    height = max(round(rows * cell), _LEAST_SIDE if rows > 1 else _GRID_CELL_PIXELS)
    width = max(round(columns * cell), _LEAST_SIDE)
    x_ticks = _ticks(across, columns, width, is_across=True)
    y_ticks = _ticks(down, rows, height, is_across=False) if rows > 1 or down.name else []
    margins = [_pixels(down.name), *(_pixels(label) for _, label in y_ticks), _pixels(x_ticks[0][1]) // 2]
    left, top = max(margins) + 8, _LINE + 6
    right, bottom = left + width, top + height
    parts = [_image(_levels(plane, span, _GRID_CELLS), left, top, width, height)]
    for y, label in y_ticks:
        parts += [_mark(f"M{left} {top + y}h-4"), _text(label, left - 6, top + y, "end", "y")]
    for x, label in x_ticks:
        parts += [_mark(f"M{left + x} {bottom}v4"), _text(label, left + x, bottom + 12, "middle", "x")]
    parts += [
        _text(down.name, left - 6, _LINE // 2, "end", "name"),
        _text(across.name, left + width // 2, bottom + 12 + _LINE, "middle", "name"),
        _text(where, left + 6, _LINE // 2, "start", "where", 3 * _MOST_LETTERS),
    ]
    scale = right + max(16, x_ticks[-1][0] + _pixels(x_ticks[-1][1]) // 2 - width + 4)
    parts += _scale(plane, span, scale, top, height)
    full_width = max(scale + 16 + 12 * _LETTER, left + 6 + _pixels(where, 3 * _MOST_LETTERS))
    return _svg(full_width, bottom + 3 * _LINE, span, "".join(parts))


def _scale(plane: Any, span: tuple[float, float] | None, x: int, top: int, height: int) -> Iterator[str]:
    """A bar of the shades, and below it the colours of what is not finite."""
    import numpy as np

    if span is not None:
        low, high = span
        shades = np.arange(_LEVELS)[::-1, None] if low < high else np.zeros((1, 1))
        yield _image(shades, x, top, 10, height)
        values = [high, low / 2 + high / 2, low] if low < high else [low]
        places = [top, top + height // 2, top + height] if low < high else [top + height // 2]
        for y, label in zip(places, _numbers(values, 4), strict=True):
            yield _mark(f"M{x + 10} {y}h3") + _text(label, x + 16, y, "start", "scale")
    odd = [("NaN", _NAN_COLOUR, np.isnan), ("±inf", _INFINITE_COLOUR, np.isinf)]
    for line, (label, colour) in enumerate(key[:2] for key in odd if key[2](plane).any()):
        y = top + height + (line + 1) * _LINE + 2
        yield f'<rect x="{x}" y="{y - 5}" width="10" height="10" fill="#{colour.hex()}"/>'
        yield _text(label, x + 16, y, "start", "key")


def _ticks(axis: Axis, size: int, pixels: int, is_across: bool) -> list[tuple[int, str]]:
    """The middles and labels of as many evenly spaced cells as have room."""
    ticks = []
    for count in range(min(size, 5), 0, -1):
        positions = [round(step * (size - 1) / max(count - 1, 1)) for step in range(count)]
        ticks = list(
            zip(
                (round((at + 0.5) * pixels / size) for at in positions), _labels(axis, positions), strict=True
            )
        )
        room = max(_pixels(label) for _, label in ticks) + 4 if is_across else _LINE
        if all(after[0] - before[0] >= room for before, after in itertools.pairwise(ticks)):
            break
    return ticks


def _labels(axis: Axis, positions: list[int]) -> list[str]:
    import numpy as np

    keys = np.array(positions) if axis.keys is None else axis.keys[positions]
    if keys.dtype.kind == "f":
        return _numbers(keys.tolist(), 6)
    if keys.dtype.kind in "mM":
        units = (keys.astype(f"{keys.dtype.kind}8[{unit}]") for unit in ("D", "h", "m", "s", "ms", "us"))
        keys = next((coarse for coarse in units if (coarse == keys).all()), keys)
        # A bare hour, as in 2020-01-01T06, is hard to read.
        keys = keys.astype("M8[m]") if keys.dtype == "M8[h]" else keys
    return [str(key) for key in keys]


def _numbers(values: list[float], least_digits: int) -> list[str]:
    """With enough digits to tell them apart."""
    tries = ([f"{value:.{digits}g}" for value in values] for digits in range(least_digits, 18))
    return next(texts for texts in tries if len(set(texts)) == len(set(values)))


def _levels(plane: Any, span: tuple[float, float] | None, most: tuple[int, int]) -> Any:
    """The colours of evenly sampled cells, by number."""
    import numpy as np

    counts = np.minimum(plane.shape, most)
    samples = ((2 * np.arange(n) + 1) * size // (2 * n) for size, n in zip(plane.shape, counts, strict=True))
    cells = plane[np.ix_(*samples)].astype(float)
    low, high = span or (0, 0)
    # Halved, so that the difference of two large values is finite.
    shares = (cells / 2 - low / 2) / (high / 2 - low / 2 or 1)
    return np.select(
        [np.isnan(cells), np.isinf(cells)], [_LEVELS, _LEVELS + 1], np.round(shares * (_LEVELS - 1))
    )


def _image(levels: Any, x: int, y: int, width: int, height: int) -> str:
    box = f'x="{x}" y="{y}" width="{width}" height="{height}"'
    source = f"data:image/png;base64,{base64.b64encode(_png(levels)).decode()}"
    return (
        f'<image {box} preserveAspectRatio="none" style="image-rendering:pixelated" href="{source}"/>'
        f'<rect {box} fill="none" stroke="currentColor" stroke-opacity="0.5"/>'
    )


def _png(levels: Any) -> bytes:
    import numpy as np

    steps = np.linspace(0, len(_SHADES) - 1, _LEVELS)
    shades = np.transpose([np.interp(steps, range(len(_SHADES)), part) for part in np.transpose(_SHADES)])
    height, width = levels.shape
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),
        b"PLTE" + shades.round().astype("uint8").tobytes() + _NAN_COLOUR + _INFINITE_COLOUR,
        # Each line starts with its filter, and 0 is none.
        b"IDAT" + zlib.compress(np.pad(levels.astype("uint8"), [(0, 0), (1, 0)]).tobytes()),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def _svg(width: int, height: int, span: tuple[float, float] | None, content: str) -> str:
    """Its text and lines take the page's colour, so they suit light and dark themes."""
    title = " to ".join(_numbers(list(span), 4)) if span else "no finite values"
    # Notebooks would shrink it to the width of its cell.
    style = 'style="max-width:none;overflow:visible" font-size="11" fill="currentColor"'
    return f'<svg width="{width}" height="{height}" {style}><title>{title}</title>{content}</svg>'


def _mark(path: str) -> str:
    return f'<path d="{path}" stroke="currentColor"/>'


def _text(text: str, x: int, y: int, anchor: str, role: str, most: int = _MOST_LETTERS) -> str:
    """`y` is the middle of the line."""
    shown = escape(text if len(text) <= most else text[: most - 1] + "…")
    return f'<text class="tensql-{role}" x="{x}" y="{y}" dy="0.35em" text-anchor="{anchor}">{shown}</text>'


def _pixels(text: str, most: int = _MOST_LETTERS) -> int:
    return min(len(text), most) * _LETTER
