"""Writes one small file of each format into a new folder: python make.py version-N.

Every later release must open them, so never write a folder again. When what tensql stores changes, add one.
"""

import sys
from pathlib import Path

import numpy as np
import tensql
import xarray as xr

COLUMNS = {
    "id": np.int32([7, 8, 9]),
    "grid": np.arange(18, dtype="float32").reshape(3, 3, 2) / 4,
    "tokens": [np.int16([[1, 2, 3], [4, 5, 6]]), None, np.int16([[7], [8]])],
    "field": xr.DataArray(
        np.arange(36, dtype="float32").reshape(3, 2, 3, 2) / 2,
        {
            "lead": np.array([0, 6], "m8[h]"),
            "lat": np.float32([50.1, 50.0, 45.0]),
            "day": np.array(["2020-02-28", "2020-02-29"], "M8[s]"),
        },
        ["id", "lead", "lat", "day"],
        attrs={"units": "K"},
    ),
    "text": ["one", None, "thrée"],
    "effect": [
        {"latents": [9, 4], "per_latent": [[0.5, 1.0], [2.0, 3.0]]},
        {"latents": [], "per_latent": []},
        {"latents": [4], "per_latent": [[-1.0, 0.25]]},
    ],
    "acts": np.float32([[1.5, -(2.0**100)], [2.0**-100, np.inf], [0, 255]]),
    "fired": [np.float32([[0, 0.5, 0], [-2, 0, 3]]), None, np.float32([[0, 0, 0]])],
    "code": np.float32([[0, 0, 0, 7], [0, 0, 0, 0], [-0.25, 0, 9, 0]]),
}
SETTINGS = {
    "grid": {"dims": ["time", "c"], "labels": {"c": ["u", "v"]}, "pad_value": -1},
    "tokens": {"dims": ["prompt", "pos"], "labels": {"prompt": ["a", "b"]}},
    "effect": {"per_latent": True, "dims": ["prompt"]},
    "acts": {"dims": ["d"], "dtype": "bfloat16"},
    "fired": {"dims": ["pos", "latent"], "labels": {"latent": ["p", "q", "r"]}, "sparse": True},
    "code": {"dims": ["latent"], "dtype": "bfloat16", "sparse": True},
}
SELECTED = {
    "parquet": "*",
    "arrow": "*",
    "arrows": "*",
    "datasets": "*",
    "jsonl": "id, grid, tokens, text",
    "npz": "id, grid, field",
    "safetensors": "id, grid, field, acts",
    "npy": "grid",
}

folder = Path(sys.argv[1])
folder.mkdir()
session = tensql.Session()
session.register("t", COLUMNS, SETTINGS)
for format, columns in SELECTED.items():
    session.sql(f"COPY (SELECT {columns} FROM t) TO '{folder}/table.{format}' STORED AS {format}")
for name, options in {"table.zarr": "", "table-2.zarr": ", zarr_format '2'", "table.nc": ""}.items():
    session.sql(f"COPY (SELECT id, grid, field FROM t) TO '{folder}/{name}' OPTIONS (along 'id'{options})")
