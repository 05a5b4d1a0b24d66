"""The sweep's inputs: rows of `[pos, d]` in each layout and dtype, as tensql and as its peers hold them."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensql
import torch
from contest import Setting
from ml_dtypes import bfloat16
from tables import Column, aligned, as_batch, floats, groups, integers

GROUPS = 1000


@dataclass(frozen=True)
class Layout:
    """`usual` and `odd` are the rows, their fewest and most positions, and `d`."""

    name: str
    dtype: type
    usual: tuple[int, int, int, int]
    odd: tuple[int, int, int, int]


WIDE = (1300, 64, 64, 768), (1301, 61, 61, 769)
SHORT = (2_000_000, 1, 15, 4), (1_999_993, 1, 13, 5)
LAYOUTS = {
    layout.name: layout
    for layout in [
        Layout("wide", np.float32, *WIDE),
        Layout("wide_float16", np.float16, *WIDE),
        Layout("wide_bfloat16", bfloat16, *WIDE),
        Layout("wide_float64", np.float64, *WIDE),
        Layout("wide_uint8", np.uint8, *WIDE),
        Layout("narrow_8", np.float32, (2_000_000, 4, 4, 8), (1_999_993, 5, 5, 7)),
        Layout("narrow_3", np.float32, (2_000_000, 11, 11, 3), (1_999_993, 11, 11, 3)),
        Layout("ragged", np.float32, (3500, 16, 128, 256), (3499, 17, 127, 257)),
        Layout("short", np.float32, *SHORT),
        Layout("short_int64", np.int64, *SHORT),
        Layout("one_row", np.float32, (1, 8000, 8000, 8000), (1, 7993, 7993, 8009)),
    ]
}


def tensor(array: np.ndarray) -> torch.Tensor:
    """The same memory. `from_numpy` does not know `bfloat16`."""
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def values(shape: tuple[int, ...], dtype: type, seed: int = 0) -> np.ndarray:
    """Floats from -1 to 1, or integers that `x * 2 + 1` keeps within a byte."""
    if np.issubdtype(dtype, np.integer):
        return integers(shape, 1, 100, dtype, seed)
    converted = aligned(shape, dtype)
    tensor(converted).copy_(tensor(floats(shape, seed=seed)))
    return converted


class Input:
    """One layout's data. `x` is `[rows, pos, d]` or, where rows differ in length, `[all positions, d]`.

    What a holder of such an array would keep beside it, such as each position's row, is made once and is not
    timed. `real` is the dtype in which a function of floats takes `x`.
    """

    def __init__(self, layout: Layout, setting: Setting) -> None:
        self.rows, fewest, self.longest, self.d = setting.sizes(layout.usual, layout.odd)
        if layout.usual[0] == 1:
            fewest = self.longest = max(2, round(self.longest * setting.scale))
            self.rows = 1
        self.is_ragged = fewest < self.longest
        self.lengths = integers((self.rows,), fewest, self.longest)
        self.starts = self.lengths.cumsum() - self.lengths
        outer = (int(self.lengths.sum()),) if self.is_ragged else (self.rows, self.longest)
        self.x = values((*outer, self.d), layout.dtype)
        self.is_float = not np.issubdtype(self.x.dtype, np.integer)
        self.real = self.x.dtype if self.is_float else np.result_type(self.x.dtype, np.float32)
        self.vector = values((self.d,), self.real, seed=2)
        self.scales = np.abs(values((self.d,), self.real, seed=3)) + 1
        self.mask = floats(outer, 0, 1, seed=4) < 0.8
        self.mask.reshape(-1)[self.starts] = True
        self.keys = groups(self.rows, GROUPS) if self.rows > 1 else np.zeros(1, np.int64)

    @functools.cached_property
    def row_of(self) -> np.ndarray:
        return np.arange(self.rows).repeat(self.lengths)

    @functools.cached_property
    def place(self) -> np.ndarray:
        """Each position's number within its row."""
        return np.arange(len(self.x)) - self.starts.repeat(self.lengths)

    @functools.cached_property
    def session(self) -> tensql.Session:
        table = {"x": self.x, "mask": self.mask, "k": self.keys}
        if self.is_ragged:
            x, mask = Column(self.x, "pos d", self.lengths), Column(self.mask, "pos", self.lengths)
            table = as_batch({"x": x, "mask": mask, "k": Column(self.keys)})
        session = tensql.Session()
        session.register("t", table, {"x": {"dims": ["pos", "d"]}, "mask": {"dims": ["pos"]}})
        return session

    def query(self, sql: str, **params: Any) -> Any:
        session = self.session
        return lambda: session.sql(sql, params or None).to_arrow()

    def select(self, expression: str, **params: Any) -> Any:
        return self.query(f"SELECT {expression} FROM t", **params)
