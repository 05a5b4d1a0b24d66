"""Writes one small file of each format into a new folder: python make.py version-N.

Every later release must open them, so never write a folder again. When what tensql stores changes, add one.
"""

import sys
from pathlib import Path

import numpy as np
import tensql

COLUMNS = {
    "id": np.int32([7, 8, 9]),
    "grid": np.arange(18, dtype="float32").reshape(3, 3, 2) / 4,
    "tokens": [np.int16([[1, 2, 3], [4, 5, 6]]), None, np.int16([[7], [8]])],
    "text": ["one", None, "thrée"],
    "effect": [
        {"latents": [9, 4], "per_latent": [[0.5, 1.0], [2.0, 3.0]]},
        {"latents": [], "per_latent": []},
        {"latents": [4], "per_latent": [[-1.0, 0.25]]},
    ],
}
SETTINGS = {
    "grid": {"dims": ["time", "c"], "labels": {"c": ["u", "v"]}, "pad_value": -1},
    "tokens": {"dims": ["prompt", "pos"], "labels": {"prompt": ["a", "b"]}},
    "effect": {"per_latent": True, "dims": ["prompt"]},
}
SELECTED = {
    "parquet": "*",
    "arrow": "*",
    "arrows": "*",
    "datasets": "*",
    "jsonl": "id, grid, tokens, text",
    "npz": "id, grid",
    "safetensors": "id, grid",
    "npy": "grid",
}

folder = Path(sys.argv[1])
folder.mkdir()
session = tensql.Session()
session.register("t", COLUMNS, SETTINGS)
for format, columns in SELECTED.items():
    session.sql(f"COPY (SELECT {columns} FROM t) TO '{folder}/table.{format}' STORED AS {format}")
