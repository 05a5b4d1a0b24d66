"""A set of tables, and the threads that query them."""

import json
import os
from collections.abc import Mapping
from typing import Any

from tensql import _native
from tensql._arguments import whole_number
from tensql._frame import Frame

_MOST_THREADS = 4096


class Session:
    """Tables by name, and SQL over them.

    `memory_limit` bounds sorts, joins and aggregates; it is bytes, or a size such as `"2GB"`.
    `threads` is by default one for each core.
    """

    def __init__(self, memory_limit: int | str | None = None, threads: int | None = None) -> None:
        self._session = _native.Session(
            None if memory_limit is None else str(memory_limit),
            None if threads is None else whole_number("threads", threads, 1, _MOST_THREADS),
        )

    def register(
        self,
        name: str,
        source: Any,
        col_cfg: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    ) -> None:
        """Makes `source` a table, in place of any other of that name.

        `source` is the path of a `datasets` folder, or of a file, folder or glob of Parquet or Arrow
        IPC; or any object with `__arrow_c_stream__`, such as a pyarrow table, which is not copied.
        `col_cfg` is a dict, YAML or JSON text, or a path. By default a folder's `col_cfg.yaml` applies.
        """
        settings = _col_cfg_text(col_cfg)
        if isinstance(source, str | os.PathLike):
            self._session.register_path(name, os.path.expanduser(source), settings)
        elif hasattr(source, "__arrow_c_stream__"):
            self._session.register_stream(name, source, settings)
        else:
            raise _native.Error(
                f"cannot register a {type(source).__name__}; give a path, or an object with "
                "__arrow_c_stream__ such as a pyarrow table"
            )

    def sql(self, query: str) -> Frame:
        """Plans and checks one statement.

        A query runs when its frame is read. Any other statement runs now.
        """
        return Frame(self._session.sql(query))

    def table(self, name: str) -> Frame:
        """All of a table or view."""
        return Frame(self._session.table(name))


def _col_cfg_text(col_cfg: str | os.PathLike[str] | Mapping[str, Any] | None) -> str | None:
    if col_cfg is None or isinstance(col_cfg, str | os.PathLike):
        return None if col_cfg is None else os.fspath(col_cfg)
    return json.dumps(col_cfg, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    """Other mappings, and NumPy's numbers and arrays, as what JSON can write."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise _native.Error(f"col_cfg cannot hold {value!r}; use numbers, text, lists and dicts")
