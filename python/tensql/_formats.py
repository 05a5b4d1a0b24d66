"""Makes the arrays of each format over the memory that the engine hands out."""

import functools
from collections.abc import Callable
from typing import Any, Literal

from tensql._extras import extra
from tensql._native import Error

Format = Literal["numpy", "torch"]
ArrayMaker = Callable[[Any, str, tuple[int, ...]], Any]


def array_maker(format: str) -> ArrayMaker:
    if format not in ("numpy", "torch"):
        raise Error(f"format is 'numpy' or 'torch', not {format!r}")
    return _numpy_maker() if format == "numpy" else _torch_maker()


@functools.cache
def _numpy_maker() -> ArrayMaker:
    import numpy as np

    def make(block: Any, dtype: str, shape: tuple[int, ...]) -> Any:
        if dtype == "bfloat16":
            # It is the upper half of a float32.
            return np.left_shift(np.ndarray(shape, np.uint16, block), 16, dtype=np.uint32).view(np.float32)
        # An empty index leaves an array as it is, and turns one of rank 0 into a scalar.
        return np.ndarray(shape, dtype, block)[()]

    return make


@functools.cache
def _torch_maker() -> ArrayMaker:
    import numpy as np

    torch = extra("torch")

    def make(block: Any, dtype: str, shape: tuple[int, ...]) -> Any:
        if dtype == "bfloat16":
            return torch.from_numpy(np.ndarray(shape, np.int16, block)).view(torch.bfloat16)
        return torch.from_numpy(np.ndarray(shape, dtype, block))

    return make


def plain_values(block: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    """The maker of unformatted rows: Python's own numbers, in nested lists."""
    return _numpy_maker()(block, dtype, shape).tolist()
