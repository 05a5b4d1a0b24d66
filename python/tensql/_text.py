"""A frame's first rows as text of bounded size."""

import unicodedata
from collections.abc import Callable, Iterator

from tensql import _native

_ROWS = 5
_MOST_COLUMNS = 24
_LINE_WIDTH = 100
_CELL_WIDTH = 40
_GAP = "  "


def table(plan: Callable[[], _native.Frame]) -> str:
    """If the frame cannot be planned or run, the error stands in place of its rows."""
    columns: list[list[str]] = []
    notes = []
    try:
        frame = plan()
        columns = [list(header) for header in frame.columns()]
        count = 0
        for column, (texts, _) in zip(columns, frame.head(_ROWS + 1, lambda *_: None), strict=True):
            column.extend(_without_type(text, column[1]) for text in texts[:_ROWS])
            count = len(texts)
        if count == 0:
            notes.append("There are no rows.")
        elif count > _ROWS:
            notes.append(f"Only the first {_ROWS} rows are shown.")
    except _native.Error as error:
        notes.append(_cut(f"error: {error}", 5 * _LINE_WIDTH))
    if len(columns) > _MOST_COLUMNS:
        notes.insert(0, f"Only the first {_MOST_COLUMNS} of {len(columns)} columns are shown.")
    blocks = "\n\n".join(_blocks([_padded(column) for column in columns[:_MOST_COLUMNS]]))
    return "\n".join(filter(None, ["<tensql.Frame>", blocks, *notes]))


def _without_type(preview: str, kind: str) -> str:
    """A tensor's preview starts with its own type, which adds nothing if it is the column's."""
    return preview.removeprefix(kind + " ") if kind.endswith("]") else preview


def _padded(column: list[str]) -> list[str]:
    """A name, a type and cells as lines of one width, with a rule after the type."""
    header = [_cut(text, _LINE_WIDTH) for text in column[:2]]
    # A cell may start with a type, and should still show some values.
    most = min(_LINE_WIDTH, _CELL_WIDTH + _width(header[1]))
    cells = [_cut(text, most) for text in column[2:]]
    width = max(map(_width, header + cells))
    return [text + " " * (width - _width(text)) for text in (*header, "-" * width, *cells)]


def _blocks(columns: list[list[str]]) -> Iterator[str]:
    """The columns side by side, as many at a time as a line holds."""
    while columns:
        lines = columns.pop(0)
        while columns and _width(lines[0] + _GAP + columns[0][0]) <= _LINE_WIDTH:
            lines = [left + _GAP + right for left, right in zip(lines, columns.pop(0), strict=True)]
        yield "\n".join(line.rstrip() for line in lines)


def _cut(text: str, width: int) -> str:
    """One line that fits, with escapes for what a terminal would act on."""
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[: width + 1])
    if len(text) <= width and _width(shown) <= width:
        return shown
    shown = shown[: width - 1]
    while _width(shown) >= width:
        shown = shown[:-1]
    return shown + "…"


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(letter) in "WF" else 1
        for letter in text
        if not unicodedata.combining(letter)
    )
