"""The loader."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from tensql._arguments import whole_number
from tensql._devices import Placement
from tensql._formats import Format, array_maker
from tensql._native import Error, Frame

if TYPE_CHECKING:
    from torch.utils.data import IterableDataset

    _Dataset = IterableDataset[dict[str, Any]]
else:
    _Dataset = object

Batch = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """What the engine is told. The fills are numbers as text: one for all columns, or some by column."""

    size: int
    fill: str | None
    fills: dict[str, str]
    side: str
    masks: bool
    bucket_by: str | None
    drop_last: bool
    shard: tuple[int, int]

    @staticmethod
    def checked(
        size: Any, pad_value: Any, side: Any, masks: Any, bucket_by: Any, drop_last: Any, shard: Any
    ) -> Options:
        by_column = pad_value if isinstance(pad_value, Mapping) else {}
        if not isinstance(bucket_by, str | None):
            raise Error(f"bucket_by must be a column's name, not {bucket_by!r}")
        return Options(
            size=whole_number("size", size, 1),
            fill=None if pad_value is None or pad_value is by_column else _number_text(pad_value),
            fills={name: _number_text(value) for name, value in by_column.items()},
            side=str(side),
            masks=bool(masks),
            bucket_by=bucket_by,
            drop_last=bool(drop_last),
            shard=(0, 1) if shard is None else _shard(shard),
        )


class Rows(Protocol):
    """A frame that can be pickled, and is then planned again in the other process."""

    @property
    def _frame(self) -> Frame: ...


class Batches(_Dataset):  # type: ignore[misc, valid-type]
    """A frame's rows as padded batches, which `Frame.batches` gives.

    Each `for` makes a new pass, unless `next` has begun one. It is also a torch `IterableDataset`: the
    workers of `DataLoader(batches, batch_size=None, num_workers=n)` share its rows out among themselves.
    """

    def __init__(
        self,
        frame: Rows,
        options: Options,
        format: Format,
        *,
        shuffle: bool,
        seed: int | None,
        pin_memory: bool,
        device: Any,
    ) -> None:
        array_maker(format)
        self._frame, self._options, self._format = frame, options, format
        self._shuffle = bool(shuffle)
        self._seed = None if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
        self._placement = Placement.checked(format, pin_memory, device)
        # One that a worker makes has been told its shard already.
        self._splits_among_workers = _worker() is None
        self._passes = 0
        self._begun: dict[int, Iterator[Batch]] = {}
        frame._frame.loader(options)
        if sys.modules.get("torch") is not None:
            sys.modules["torch"].utils.data.IterableDataset.register(Batches)

    def __repr__(self) -> str:
        return f"<tensql.Batches of {self._options.size} rows from {self._frame!r}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_begun": {}}

    def __iter__(self) -> Iterator[Batch]:
        return self._begun.pop(os.getpid(), None) or self._start()

    def __next__(self) -> Batch:
        if os.getpid() not in self._begun:
            self._begun[os.getpid()] = self._start()
        try:
            return next(self._begun[os.getpid()])
        except StopIteration:
            self._begun.pop(os.getpid(), None)
            raise

    def _start(self) -> Iterator[Batch]:
        worker = _worker()
        if worker is not None and self._placement is not None:
            self._placement.check_in_worker()
        worker = worker if self._splits_among_workers else None
        self._passes += 1
        batches = self._frame._frame.loader(self._options).start(
            array_maker(self._format),
            self._pass_seed(worker) if self._shuffle else None,
            (0, 1) if worker is None else (worker.id, worker.num_workers),
        )
        return batches if self._placement is None else map(self._placement.apply, batches)

    def _pass_seed(self, worker: Any) -> tuple[int, bool]:
        """A seed that all the workers of this pass have, and whether the user chose it."""
        if self._seed is not None:
            return self._seed, True
        if worker is None:
            return random.SystemRandom().getrandbits(64), False
        # torch draws one seed for each set of workers and adds their numbers. Persistent ones keep it.
        return (worker.seed - worker.id + self._passes) % 2**64, False


def _worker() -> Any:
    """torch's description of this process, if it is a `DataLoader`'s worker."""
    data = sys.modules.get("torch.utils.data")
    return None if data is None else data.get_worker_info()


def _shard(shard: Any) -> tuple[int, int]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise Error(f"shard must be (rank, world_size), not {shard!r}")
    world_size = whole_number("the shard's world_size", shard[1], 1)
    return whole_number("the shard's rank", shard[0], 0, world_size - 1), world_size


def _number_text(value: Any) -> str:
    """A number as text, which keeps every 64-bit integer and float exact."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, int | float):
        raise Error(f"pad_value must be a number, not {value!r}")
    return repr(number).lower()
