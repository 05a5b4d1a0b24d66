"""A loader's epoch, and the state that it is to go on from, in memory that a `DataLoader`'s workers share."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from tensql._native import Error

_STATE_BYTES = 1 << 17
_MOST_WORKERS = 1024


class _Fields(ctypes.Structure):
    _fields_ = (
        ("epoch", ctypes.c_uint64),
        ("is_epoch_set", ctypes.c_bool),
        # Whether the last pass ran in workers, which alone know how far it has come.
        ("is_in_workers", ctypes.c_bool),
        # How many workers share the saved state out, and which of them have started from it.
        ("workers", ctypes.c_uint32),
        ("have_taken", ctypes.c_bool * _MOST_WORKERS),
        ("saved_epoch", ctypes.c_uint64),
        ("saved", ctypes.c_char * _STATE_BYTES),
    )


class Progress:
    """Workers see what their parent changes. A copy in any other process goes its own way once it changes."""

    def __init__(self, contents: bytes | None = None) -> None:
        self._start(contents)

    def _start(self, contents: bytes | None) -> None:
        from multiprocessing.sharedctypes import RawValue

        self._fields: Any = RawValue(_Fields)
        self._owner = os.getpid()
        if contents is not None:
            ctypes.memmove(ctypes.addressof(self._fields), contents, len(contents))

    def __reduce_ex__(self, protocol: Any) -> Any:
        from multiprocessing.context import get_spawning_popen

        if get_spawning_popen() is not None:
            return super().__reduce_ex__(protocol)
        return Progress, (bytes(self._fields).rstrip(b"\0"),)

    def _own(self) -> Any:
        if self._owner != os.getpid():
            self._start(bytes(self._fields))
        return self._fields

    @property
    def epoch(self) -> int:
        return int(self._fields.epoch)

    @property
    def is_in_workers(self) -> bool:
        return bool(self._fields.is_in_workers)

    @property
    def saved(self) -> str | None:
        """The state from which no pass has started yet."""
        return None if self._fields.workers else self._fields.saved.decode() or None

    def set_epoch(self, epoch: int) -> bool:
        """Whether that is a change. A saved state of another epoch is dropped."""
        fields = self._own()
        changes = epoch != fields.epoch
        fields.epoch, fields.is_epoch_set = epoch, True
        fields.is_in_workers &= not changes
        if epoch != fields.saved_epoch:
            fields.saved = b""
        return bool(changes)

    def save(self, state: str, epoch: int) -> None:
        if len(state) >= _STATE_BYTES:
            raise Error(f"the state passes the limit of {_STATE_BYTES} bytes")
        fields = self._own()
        fields.saved, fields.saved_epoch, fields.workers = state.encode(), epoch, 0
        fields.have_taken[:] = [False] * _MOST_WORKERS
        fields.is_in_workers = False
        if not fields.is_epoch_set:
            fields.epoch = epoch

    def take(self) -> str | None:
        """Starts a pass in this process."""
        saved, fields = self.saved, self._own()
        fields.saved, fields.is_in_workers = b"", False
        return saved

    def take_in_worker(self, worker: int, workers: int) -> str | None:
        """Starts one worker's part of a pass."""
        fields = self._fields
        fields.is_in_workers = True
        if not fields.saved or fields.workers not in (0, workers):
            return None
        if workers > _MOST_WORKERS:
            raise Error(f"a pass can be resumed in at most {_MOST_WORKERS} workers")
        has_taken, fields.have_taken[worker], fields.workers = fields.have_taken[worker], True, workers
        return None if has_taken else str(fields.saved.decode())
