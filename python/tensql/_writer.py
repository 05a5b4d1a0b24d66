"""Saves a run that is larger than memory, chunk by chunk."""

from __future__ import annotations

import os
import weakref
from typing import Any

from tensql import _native
from tensql._session import ColCfg, Session, col_cfg_text
from tensql._sources import Reading, arrow_table


class Writer:
    """What `tensql.writer` gives."""

    def __init__(self, native: _native.Writer, col_cfg: str | None) -> None:
        self._native, self._reading = native, Reading(col_cfg)
        # Rows are not lost to a writer that is never closed.
        self._finish = weakref.finalize(self, _flush_in, os.getpid(), native)

    @property
    def rows(self) -> int:
        """The rows that the store had, and those written since. A run that was killed goes on from here."""
        return self._native.rows()

    def write(self, columns: Any) -> None:
        """Adds a chunk: anything that `Session.register` takes. It is copied before this returns.

        A chunk lies whole in one shard. One that is refused changes nothing.
        """
        if not self._finish.alive:
            raise _native.Error("the writer is closed")
        if isinstance(columns, str | os.PathLike):
            session = Session()
            session.register("chunk", columns)
            columns = session.table("chunk")
        self._native.write(arrow_table(columns, "write the chunk", self._reading))

    def flush(self) -> None:
        """Finishes the shard now, so that all rows so far survive a crash."""
        self._native.flush()

    def close(self) -> None:
        """Finishes the last shard."""
        self._finish()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _flush_in(process: int, native: _native.Writer) -> None:
    if os.getpid() == process:
        native.flush()


def writer(
    path: str | os.PathLike[str],
    col_cfg: ColCfg = None,
    *,
    format: str | None = None,
    append: bool = False,
    shard_bytes: int | str | None = None,
) -> Writer:
    """Starts a store in a folder or, with `append`, goes on after the last shard of any that is there.

    `col_cfg` formats each chunk, as in `Session.register`. `format` is `"parquet"`, the default, `"arrow"`
    or `"datasets"`. A shard is finished when it holds `shard_bytes`, by default 512 MB. It then survives a
    crash.
    """
    size = None if shard_bytes is None else str(shard_bytes)
    text = col_cfg_text(col_cfg)
    return Writer(_native.Writer(os.path.expanduser(path), text, format, bool(append), size), text)
