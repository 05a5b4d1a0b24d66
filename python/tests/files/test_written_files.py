"""Files that an earlier tensql wrote keep opening, with their values, names and labels."""

import numpy as np
import pytest
from support import DATA, assert_rows, column, dim_names, records

WRITTEN = DATA / "written" / "version-1"
LOSSLESS = ["parquet", "arrow", "arrows", "datasets"]

GRID = np.float32(
    [
        [[0.0, 0.25], [0.5, 0.75], [1.0, 1.25]],
        [[1.5, 1.75], [2.0, 2.25], [2.5, 2.75]],
        [[3.0, 3.25], [3.5, 3.75], [4.0, 4.25]],
    ]
)
TOKENS = [np.int16([[1, 2, 3], [4, 5, 6]]), None, np.int16([[7], [8]])]
TEXT = ["one", None, "thrée"]


def opened(session, format):
    session.register("t", WRITTEN / f"table.{format}")
    return session.table("t").to_arrow()


def type_of(session, name):
    return records(session, f"SELECT tensor_type({name}) AS t FROM t LIMIT 1")[0]["t"]


@pytest.mark.parametrize("format", [*LOSSLESS, "npz", "safetensors"])
def test_names_labels_and_the_pad_value(session, format):
    table = opened(session, format)
    assert_rows(table["id"], np.int32([7, 8, 9]))
    assert_rows(table["grid"], GRID)
    assert type_of(session, "grid") == "float32[time=3, c={u, v}]"
    padded = np.pad(GRID, [(0, 0), (0, 1), (0, 0)], constant_values=-1)
    assert_rows(column(session, "SELECT tensor_pad(grid, [4, 2]) FROM t"), padded)


@pytest.mark.parametrize("format", LOSSLESS)
def test_variable_shapes_nulls_and_maps(session, format):
    table = opened(session, format)
    assert table.column_names == ["id", "grid", "tokens", "text", "effect"]
    assert_rows(table["tokens"], TOKENS)
    assert type_of(session, "tokens") == "int16[prompt={a, b}, pos=?]"
    assert table["text"].to_pylist() == TEXT
    latent = column(session, "SELECT effect[4] FROM t")
    assert_rows(latent, [np.array([2.0, 3.0]), None, np.array([-1.0, 0.25])])
    assert dim_names(latent.type) == ["prompt"]


def test_npy(session):
    assert_rows(opened(session, "npy")["data"], GRID)
    assert type_of(session, "data") == "float32[3, 2]"


def test_jsonl(session):
    table = opened(session, "jsonl")
    assert_rows(table["id"], np.int64([7, 8, 9]))
    assert_rows(table["grid"], GRID.astype("float64"))
    assert_rows(table["tokens"], [None if row is None else row.astype("int64") for row in TOKENS])
    assert table["text"].to_pylist() == TEXT
