"""The loader."""

from __future__ import annotations

import functools
import json
import os
import random
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from tensql._arguments import whole_number
from tensql._batch_options import Options
from tensql._devices import Placement
from tensql._extras import when_imported
from tensql._formats import Format, array_maker
from tensql._native import Error, Frame
from tensql._progress import Progress

if TYPE_CHECKING:
    from torch.utils.data import IterableDataset

    from tensql._native import Loader, Pass

    _Dataset = IterableDataset[dict[str, Any]]
else:
    _Dataset = object

Batch = dict[str, Any]
# With whether the user chose it.
Seed = tuple[int, bool]


class Rows(Protocol):
    """A frame that can be pickled, and is then planned again in the other process."""

    @property
    def _frame(self) -> Frame: ...


@dataclass
class _Latest:
    """The pass that last started or handed out a batch."""

    batches: Pass | None = None


class _Iterator:
    """A pass, which stops working when it is dropped, though its position is still wanted."""

    def __init__(self, batches: Pass, placement: Placement | None, latest: _Latest) -> None:
        self._batches, self._placement, self._latest = batches, placement, latest
        latest.batches = batches

    def __iter__(self) -> _Iterator:
        return self

    def __next__(self) -> Batch:
        self._latest.batches = self._batches
        batch: Batch = next(self._batches)
        return batch if self._placement is None else dict(self._placement.apply(batch))

    def __del__(self) -> None:
        self._batches.close()


def _drawn_seed() -> int:
    return random.SystemRandom().getrandbits(64)


@dataclass
class _Here:
    """What one process knows of its own passes."""

    passes: int = 0
    # That of the next pass, if the user chose none.
    seed: int = field(default_factory=_drawn_seed)
    latest: _Latest = field(default_factory=_Latest)
    # The pass that `next` draws from.
    looking: _Iterator | None = None
    # A state that a worker has loaded for itself.
    saved: str | None = None
    counted: tuple[tuple[int, Seed | None], int] | None = None


class Batches(_Dataset):  # type: ignore[misc, valid-type]
    """A frame's rows as padded batches, which `Frame.batches` gives.

    Each `for` is a whole pass, or the rest of one after `load_state_dict`; `next` has a pass of its own.
    It is also a torch `IterableDataset`: `DataLoader(batches, batch_size=None, num_workers=n)` gives the
    same batches in the same order.
    """

    def __init__(
        self,
        frame: Rows,
        options: Options,
        format: Format,
        *,
        seed: int | None,
        pin_memory: bool,
        device: Any,
    ) -> None:
        array_maker(format)
        self._frame, self._options, self._format = frame, options, format
        self._seed = None if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
        self._placement = Placement.checked(format, pin_memory, device)
        # One that a worker makes has been told its shard already.
        self._splits_among_workers = _worker() is None
        self._progress = Progress()
        self._by_process: dict[int, _Here] = {}
        self._loader = frame._frame.loader(options)
        _register_with_torch()

    @functools.cached_property
    def _loader(self) -> Loader:
        """Only batches that were unpickled lack this."""
        return self._frame._frame.loader(self._options)

    @property
    def _here(self) -> _Here:
        return self._by_process.get(os.getpid()) or self._by_process.setdefault(os.getpid(), _Here())

    def __repr__(self) -> str:
        columns = ", ".join(f"{name}: {kind}" for name, kind in self._frame._frame.columns())
        return f"<tensql.Batches of {self._options.size} rows: {columns}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_loader", "_by_process")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _by_process={})
        _register_with_torch()

    def __len__(self) -> int:
        """The number of this rank's batches in a whole pass."""
        here, of_pass = self._here, (self.epoch, self._pass_seed())
        if here.counted is None or here.counted[0] != of_pass:
            here.counted = of_pass, self._loader.count(*of_pass)
        return here.counted[1]

    def __iter__(self) -> Iterator[Batch]:
        return self._start(self._take_saved())

    def __next__(self) -> Batch:
        here = self._here
        here.looking = here.looking or self._start(here.saved or self._progress.saved)
        try:
            return next(here.looking)
        except StopIteration:
            here.looking = None
            self._take_saved()
            raise

    @property
    def epoch(self) -> int:
        """What `set_epoch` was last given, or else the epoch of a state that was loaded, or 0."""
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Sets the order of later passes and the value of `epoch()` in the query, also in running workers."""
        if self._progress.set_epoch(whole_number("epoch", epoch, 0, 2**63 - 1)):
            self._here.latest.batches = self._here.looking = None

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, ready for JSON."""
        here = self._here
        if self._progress.is_in_workers and _worker() is None:
            raise Error(
                "these batches were read in a DataLoader's workers, which run ahead of the training loop; "
                "save the state of torchdata's StatefulDataLoader, or use no workers"
            )
        begun = None if here.latest.batches is None else here.latest.batches.position()
        position = begun or here.saved or self._progress.saved
        return dict(json.loads(position or self._loader.position(self.epoch, self._pass_seed())))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a position that `state_dict` gave, on any number of ranks."""
        try:
            position = json.dumps(dict(state))
        except (TypeError, ValueError) as error:
            raise Error(f"this is no state of tensql's batches: {error}") from None
        epoch, here = self._loader.epoch_of(position), self._here
        here.latest.batches = here.looking = None
        if self._worker() is None:
            self._progress.save(position, epoch)
        else:
            here.saved = position

    def _worker(self) -> Any:
        return _worker() if self._splits_among_workers else None

    def _take_saved(self) -> str | None:
        here, worker = self._here, self._worker()
        if worker is None:
            return self._progress.take()
        own, here.saved = here.saved, None
        shared = self._progress.take_in_worker(worker.id, worker.num_workers)
        return own or shared

    def _start(self, saved: str | None) -> _Iterator:
        if _worker() is not None and self._placement is not None:
            self._placement.check_in_worker()
        here, worker, seed = self._here, self._worker(), self._pass_seed()
        here.passes, here.seed = here.passes + 1, _drawn_seed()
        share = (0, 1) if worker is None else (worker.id, worker.num_workers)
        batches = self._loader.start(array_maker(self._format), self.epoch, seed, share, saved)
        return _Iterator(batches, self._placement, here.latest)

    def _pass_seed(self) -> Seed | None:
        """The seed that all the workers of the next pass have."""
        worker = self._worker()
        if not self._options.shuffle:
            return None
        if self._seed is not None:
            return self._seed, True
        if worker is None:
            return self._here.seed, False
        # torch draws one seed for each set of workers and adds their numbers. Persistent ones keep it.
        return (worker.seed - worker.id + self._here.passes) % 2**64, False


@functools.cache
def _register_with_torch() -> None:
    name = "torch.utils.data.dataset"
    when_imported(name, lambda: sys.modules[name].IterableDataset.register(Batches))


def _worker() -> Any:
    """torch's description of this process, if it is a `DataLoader`'s worker."""
    data = sys.modules.get("torch.utils.data")
    return None if data is None else data.get_worker_info()
