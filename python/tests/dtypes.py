"""The dtypes that the manual gives to results."""

import numpy as np
from support import FLOATS


def result_dtype(dtype, mean):
    if dtype in FLOATS:
        return "float64" if dtype == "float64" else "float32"
    if mean:
        return "float32" if np.dtype(dtype).itemsize <= 2 else "float64"
    return "uint64" if dtype.startswith("u") else "int64"


def promoted(first, second):
    """NumPy's rule, but an integer never widens a float. None for uint64 with a signed type."""
    if (first in FLOATS) != (second in FLOATS):
        return first if first in FLOATS else second
    result = np.result_type(first, second).name
    return None if result in FLOATS and first not in FLOATS else result
