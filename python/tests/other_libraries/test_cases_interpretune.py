"""interpretune's formatter, over stores that datasets writes."""

import json

import datasets
import pyarrow as pa
import pytest
from cases import array, assert_equal, assert_formatted, each_case, is_tensor, verify
from support import list_column, write

FAULTS = {
    "apply_dynamic_dimension/rank_disagrees_with_schema": ["'x'", "3 dimensions"],
    "format_row/per_latent_length_mismatch": ["'latents' has 2", "'per_latent' has 1"],
    "format_row/per_latent_repeated_latent": ["latent 3", "repeated"],
}


def feature(declared):
    match declared:
        case {"array": shape, "dtype": dtype}:
            return getattr(datasets, f"Array{len(shape)}D")(tuple(shape), dtype)
        case {"list": item}:
            return datasets.List(feature(item))
        case {"struct": fields}:
            return {name: feature(field) for name, field in fields.items()}
    return datasets.Value(declared)


def plain(value):
    if is_tensor(value):
        return array(value).tolist()
    if isinstance(value, dict):
        return {name: plain(field) for name, field in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("format", ["numpy", "torch"])
@each_case("interpretune", "format_row", "format_batch", "format_column")
def test_formatter(session, tmp_path, format, case):
    features = datasets.Features(feature({"struct": case["inputs"]["features"]}))
    datasets.Dataset.from_list(plain(case["inputs"]["rows"]), features).save_to_disk(tmp_path)

    def read():
        session.register("t", tmp_path, case["args"]["col_cfg"])
        frame = session.table("t").with_format(format)
        if case["args"].get("hydrate"):
            frame = frame.with_hydrate(
                row=lambda row: row | {"row_shape": list(row["x"].shape)},
                batch=lambda batch: batch | {"batch_shape": list(batch["x"].shape)},
            )
        return frame[{"format_row": 0, "format_batch": slice(None), "format_column": "x"}[case["operation"]]]

    verify(case, read, lambda found, expected: assert_formatted(found, expected, format), FAULTS)


@each_case("interpretune", "apply_dynamic_dimension")
def test_a_rank_other_than_the_declared_one(session, tmp_path, case):
    values, shape = array(case["inputs"]["tensor"]), case["args"]["declared_shape"]
    x = list_column([values], values.dtype, values.ndim)
    metadata = {
        "ARROW:extension:name": f"datasets.features.features.Array{len(shape)}DExtensionType",
        "ARROW:extension:metadata": json.dumps([shape, str(values.dtype)]),
    }
    path = write(
        pa.table([x], schema=pa.schema([pa.field("x", x.type, metadata=metadata)])), tmp_path / "t.arrow"
    )

    def read():
        session.register("t", path, {"x": {"dyn_dim": case["args"]["dyn_dim"]}})
        return session.table("t")[0]

    verify(case, read, assert_equal, FAULTS)
