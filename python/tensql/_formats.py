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

    # An empty index leaves an array as it is, and turns one of rank 0 into a scalar.
    return lambda block, dtype, shape: np.ndarray(shape, dtype, block)[()]


@functools.cache
def _torch_maker() -> ArrayMaker:
    import numpy as np

    torch = extra("torch")

    return lambda block, dtype, shape: torch.from_numpy(np.ndarray(shape, dtype, block))


def plain_values(block: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    """The maker of unformatted rows: Python's own numbers, in nested lists."""
    return _numpy_maker()(block, dtype, shape).tolist()
