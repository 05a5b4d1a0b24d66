"""Everyday jobs on rows of per-row length. The peers hold the rows end to end, as Arrow's lists do."""

import numpy as np
import torch
from contest import Setting, Workload
from tables import Column, floats, in_memory, integers
from torch.nn import functional


def masked_pooling(setting: Setting) -> Workload:
    rows, shortest, longest, width = setting.sizes((1000, 16, 112, 384), (997, 17, 113, 383))
    lengths = integers((rows,), shortest, longest)
    starts = lengths.cumsum() - lengths
    x = floats((lengths.sum(), width))
    mask = floats((len(x),), 0, 1, seed=2) < 0.8
    mask[starts] = True
    each_row = list(zip(np.split(x, starts[1:]), np.split(mask, starts[1:]), strict=True))
    t, t_mask, t_starts = map(torch.from_numpy, (x, mask, starts))

    def with_numpy() -> np.ndarray:
        sums = np.stack([keep.astype(np.float32) @ row for row, keep in each_row])
        return sums / np.add.reduceat(mask, starts, dtype=np.float32)[:, None]

    def with_torch() -> torch.Tensor:
        kept = t_mask.nonzero()[:, 0]
        return functional.embedding_bag(kept, t, torch.searchsorted(kept, t_starts), mode="mean")

    return in_memory(
        "SELECT tensor_mean(x, 'pos', mask) FROM t",
        {"t": {"x": Column(x, "pos d", lengths), "mask": Column(mask, "pos", lengths)}},
        np.stack([row[keep].mean(0) for row, keep in each_row]),
        {"NumPy": [with_numpy], "torch": [with_torch]},
    )


def short_rows(setting: Setting) -> Column:
    rows, shortest, longest = setting.sizes((1_000_000, 8, 40), (999_983, 7, 41))
    lengths = integers((rows,), shortest, longest)
    return Column(floats((lengths.sum(),)), "pos", lengths)


def short_rows_scaled(setting: Setting) -> Workload:
    column = short_rows(setting)
    x, t = column.values, torch.from_numpy(column.values)
    peers = {"NumPy": [lambda: x * 2 + 1], "torch": [lambda: (t * 2).add_(1)]}
    return in_memory("SELECT x * 2 + 1 FROM t", {"t": {"x": column}}, x * 2 + 1, peers)


def short_rows_centred(setting: Setting) -> Workload:
    column = short_rows(setting)
    x, lengths = column.values, column.lengths
    starts = lengths.cumsum() - lengths
    t, t_lengths = torch.from_numpy(x), torch.from_numpy(lengths)

    def with_numpy() -> np.ndarray:
        means = (np.add.reduceat(x, starts) / lengths).astype(np.float32).repeat(lengths)
        return np.subtract(x, means, out=means)

    def with_torch() -> torch.Tensor:
        means = torch.segment_reduce(t, "mean", lengths=t_lengths).repeat_interleave(t_lengths)
        return torch.sub(t, means, out=means)

    peers = {"NumPy": [with_numpy], "torch": [with_torch]}
    return in_memory("SELECT x - tensor_mean(x) FROM t", {"t": {"x": column}}, with_numpy(), peers)


WORKLOADS = {build.__name__: build for build in (masked_pooling, short_rows_scaled, short_rows_centred)}
