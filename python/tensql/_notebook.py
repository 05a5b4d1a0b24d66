"""A frame's first rows as HTML, with a small heat map of each tensor."""

from html import escape
from typing import Any

from tensql import _native
from tensql._formats import array_maker
from tensql._heat_map import Axis, axes_by_column, heat_map

_ROWS = 10
_MOST_CHARACTERS = 200

# Notebooks would typeset text between dollar signs, unless it has one of these classes.
_TABLE = '<table class="tex2jax_ignore mathjax_ignore">'
_LEFT = 'style="text-align:left;vertical-align:top"'


def table(frame: _native.Frame) -> str:
    head = "".join(
        f"<th {_LEFT}>{_text(name)}<br><small>{_text(kind)}</small></th>" for name, kind in frame.columns()
    )
    columns = frame.head(_ROWS + 1, array_maker("numpy"))
    count = len(columns[0][0]) if columns else 0
    axes = axes_by_column(frame)
    rows = (
        "".join(
            _cell(texts[row], values[row] if values else None, dims)
            for (texts, values), dims in zip(columns, axes, strict=True)
        )
        for row in range(min(count, _ROWS))
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    note = f"<p>Only the first {_ROWS} rows are shown.</p>" if count > _ROWS else ""
    return f"<div>{_TABLE}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{note}</div>"


def _text(text: str) -> str:
    return escape(text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…")


def _cell(text: str, tensor: Any, axes: list[Axis]) -> str:
    if tensor is None or tensor.size == 0:
        return f"<td {_LEFT}>{_text(text)}</td>"
    return f"<td {_LEFT}>{heat_map(tensor, axes)}<br><small>{_text(text)}</small></td>"
