"""Files as each format's own library writes them, and what a folder then holds."""

import json

import numpy as np
import pyarrow as pa
import safetensors.numpy
from support import write


def save(path, **arrays):
    """Saves arrays as columns, with the library of the format that the file's name gives."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, *arrays.values())
    elif suffix == ".npz":
        with path.open("wb") as file:
            (np.savez_compressed if "deflated" in path.name else np.savez)(file, **arrays)
    elif suffix == ".safetensors":
        safetensors.numpy.save_file(arrays, path)
    elif suffix in (".jsonl", ".ndjson"):
        rows = zip(*(array.tolist() for array in arrays.values()), strict=True)
        path.write_text("".join(json.dumps(dict(zip(arrays, row, strict=True))) + "\n" for row in rows))
    else:
        tensors = pa.FixedShapeTensorArray.from_numpy_ndarray
        write(pa.table({key: tensors(x) if x.ndim > 1 else x for key, x in arrays.items()}), path)
    return path


def contents(folder):
    """Everything below a folder, hidden or not."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
