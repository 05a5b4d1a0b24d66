"""The jobs that read a saved store, and yield torch tensors."""

import collections
import json
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import tensql
import torch
from contest import Setting, Workload
from torch.nn.utils.rnn import pad_sequence

datasets.disable_progress_bars()
warnings.filterwarnings("ignore", message="The given NumPy array is not writable")

# Its threads last from round to round, as torch's do. Each round opens the store and plans the query anew.
SESSION = tensql.Session()

# An analysis keeps every result. A training loop drops each when the next comes, so memory can be reused.
USES = {"kept": list, "dropped": lambda results: collections.deque(results, 1)}

# A padded batch and its mask.
Masked = tuple[torch.Tensor, torch.Tensor]


def all_equal(results: Iterable[torch.Tensor], expected: Iterable[np.ndarray]) -> bool:
    return all(
        got.is_contiguous() and got.dtype == torch.float32 and np.array_equal(got.numpy(), array)
        for got, array in zip(results, expected, strict=True)
    )


def saved_store(folder: Path, rows: list[np.ndarray], feature: Any) -> str:
    store = datasets.Dataset.from_dict({"x": rows}, features=datasets.Features({"x": feature}))
    store.save_to_disk(folder)
    return str(folder)


def random_rows(count: int, lengths: tuple[int, int], inner: tuple[int, ...]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    sizes = random.integers(*lengths, size=count, endpoint=True)
    return [random.random((size, *inner), dtype=np.float32) for size in sizes]


def our_batches(path: str, size: int, col_cfg: str | None = None) -> Iterator[torch.Tensor]:
    SESSION.register("store", path, col_cfg)
    for batch in SESSION.sql("SELECT x FROM store").batches(size, "torch"):
        yield batch["x"]


def format_store(setting: Setting) -> Workload:
    count, shortest, longest, *inner = setting.sizes((500, 16, 64, 8, 512), (499, 17, 61, 5, 821))
    rows, folder = random_rows(count, (shortest, longest), tuple(inner)), setting.folder
    path = saved_store(folder, rows, datasets.Array3D((None, *inner), "float32"))

    def with_datasets() -> Iterator[torch.Tensor]:
        for row in datasets.load_from_disk(path).with_format("torch"):
            yield row["x"].transpose(0, 1).contiguous()

    def by_hand() -> Iterator[torch.Tensor]:
        for shard in json.loads((folder / "state.json").read_text())["_data_files"]:
            for batch in pa.ipc.open_stream(pa.memory_map(str(folder / shard["filename"]))):
                lists = batch["x"].storage
                cells = torch.from_numpy(lists.flatten().flatten().flatten().to_numpy()).view(-1, *inner)
                for row in cells.split(np.diff(lists.offsets).tolist()):
                    yield row.transpose(0, 1).contiguous()

    return Workload(
        ours=lambda: (batch[0] for batch in our_batches(path, 1, "x: {dyn_dim: 1}")),
        peers={"pyarrow and torch": [by_hand], "datasets": [with_datasets]},
        agrees=lambda results: all_equal(results, (row.swapaxes(0, 1) for row in rows)),
        bytes_moved=2 * sum(row.nbytes for row in rows),
        target=1.5,
        targets_by_peer={"datasets": 8},
        uses=USES,
    )


def sequences(setting: Setting) -> tuple[list[np.ndarray], str, int]:
    """Rows of differing lengths, the path of their store, and the size of a batch."""
    count, *lengths, width, size = setting.sizes((4000, 16, 128, 256, 32), (4001, 17, 127, 251, 31))
    rows = random_rows(count, tuple(lengths), (width,))
    return rows, saved_store(setting.folder, rows, datasets.Array2D((None, width), "float32")), size


def padded(rows: list[np.ndarray], size: int) -> Iterator[np.ndarray]:
    for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
        longest = max(map(len, batch))
        yield np.stack([np.pad(row, [(0, longest - len(row))] + [(0, 0)] * (row.ndim - 1)) for row in batch])


def collate(setting: Setting) -> Workload:
    rows, path, size = sequences(setting)
    in_memory = [torch.from_numpy(row) for row in rows]

    def from_memory() -> Iterator[torch.Tensor]:
        for start in range(0, len(rows), size):
            yield pad_sequence(in_memory[start : start + size], batch_first=True)

    def with_datasets() -> Iterator[torch.Tensor]:
        for batch in datasets.load_from_disk(path).with_format("torch").iter(size):
            yield pad_sequence(list(batch["x"]), batch_first=True)

    return Workload(
        ours=lambda: our_batches(path, size),
        peers={"pad_sequence": [from_memory], "datasets": [with_datasets]},
        agrees=lambda results: all_equal(results, padded(rows, size)),
        bytes_moved=sum(row.nbytes for row in rows) + sum(batch.nbytes for batch in padded(rows, size)),
        target=1.5,
        targets_by_peer={"datasets": 5},
        uses=USES,
    )


def shuffled(setting: Setting) -> Workload:
    """`collate` in a random order, with masks. The peers shuffle all rows, and tensql blocks and a window."""
    rows, path, size = sequences(setting)
    in_memory = [torch.from_numpy(row) for row in rows]
    numbers = {row[0].tobytes(): number for number, row in enumerate(rows)}

    def ours() -> Iterator[Masked]:
        SESSION.register("store", path)
        for batch in SESSION.sql("SELECT x FROM store").batches(
            size, "torch", masks=True, shuffle=True, seed=0
        ):
            yield batch["x"], batch["x_mask"]

    def with_mask(batch: list[torch.Tensor]) -> Masked:
        x = pad_sequence(batch, batch_first=True)
        return x, torch.arange(x.shape[1]) < torch.tensor([len(row) for row in batch])[:, None]

    def from_memory() -> Iterator[Masked]:
        for chosen in torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)).split(size):
            yield with_mask([in_memory[number] for number in chosen.tolist()])

    def with_datasets() -> Iterator[Masked]:
        store = datasets.load_from_disk(path).shuffle(seed=0, keep_in_memory=True)
        for batch in store.with_format("torch").iter(size):
            yield with_mask(list(batch["x"]))

    def agrees(results: Iterable[Masked]) -> bool:
        """Each contender has its own order, which the rows' first vectors reveal."""
        batches, masks = zip(*results, strict=True)
        order = [numbers.get(row[0].numpy().tobytes(), -1) for batch in batches for row in batch]
        if sorted(order) != list(range(len(rows))) or (len(rows) > size and order == sorted(order)):
            return False
        ones = padded([np.ones(len(rows[number]), bool) for number in order], size)
        right_masks = all(np.array_equal(got, mask) for got, mask in zip(masks, ones, strict=True))
        return right_masks and all_equal(batches, padded([rows[number] for number in order], size))

    return Workload(
        ours=ours,
        peers={"pad_sequence": [from_memory], "datasets": [with_datasets]},
        agrees=agrees,
        bytes_moved=sum(row.nbytes for row in rows) + sum(batch.nbytes for batch in padded(rows, size)),
        uses=USES,
    )


WORKLOADS = {"format_store": format_store, "collate": collate}
EXTRAS = {"shuffled": shuffled}
