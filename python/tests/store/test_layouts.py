"""Which files of a folder are a store's rows, and in what order: the Hub's splits, leftovers and settings."""

import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from saving import save
from support import assert_rows, column, records, refused


def put(folder, files):
    """Parquet files, each with one column of these ids."""
    for name, ids in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"id": ids}), folder / name)
    return folder


def ids(session, path, **options):
    given = ", ".join(f"{key}: '{value}'" for key, value in options.items())
    arguments = f", NULL, {{{given}}}" if options else ""
    return column(session, f"SELECT id FROM read_tensors('{path}'{arguments})").to_pylist()


def loaded(folder, *config):
    splits = datasets.load_dataset(str(folder), *config, cache_dir=str(folder.parent / "cache"))
    return {name: list(split["id"]) for name, split in splits.items()}


LAYOUTS = {
    "sharded": [
        "data/train-00000-of-00002.parquet",
        "data/train-00001-of-00002.parquet",
        "data/test-00000-of-00001.parquet",
        "data/extra_set-00000-of-00001.parquet",
    ],
    "folders": ["train/a.parquet", "train/deep/b.parquet", "test/a.parquet", "val/a.parquet"],
    "folders in data": ["data/train/0.parquet", "data/test/0.parquet"],
    "names": ["my_train_1.parquet", "train2.parquet", "dev.parquet", "imdb-test.parquet"],
    "names in data": ["data/train.parquet", "data/eval.parquet"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_are_those_of_datasets(session, tmp_path, layout):
    folder = put(tmp_path / "repo", {name: [n, 10 + n] for n, name in enumerate(LAYOUTS[layout])})
    expected = loaded(folder)
    assert len(expected) > 1
    for split, rows in expected.items():
        assert sorted(ids(session, folder, split=split)) == sorted(rows)
    with refused("splits", *expected):
        ids(session, folder)
    with refused("no split 'trian'", "train"):
        ids(session, folder, split="trian")


def test_the_data_folder_alone_has_splits_and_a_glob_takes_all(session, tmp_path):
    put(tmp_path, {"data/train-00000-of-00001.parquet": [1], "data/test-00000-of-00001.parquet": [2]})
    with refused("test, train"):
        ids(session, tmp_path / "data")
    assert ids(session, tmp_path / "data", split="train") == [1]
    assert ids(session, tmp_path / "data/*.parquet") == [2, 1]
    assert ids(session, tmp_path / "data/*.parquet", split="test") == [2]


def test_one_split_needs_no_option_unless_other_files_are_beside_it(session, tmp_path):
    assert ids(session, put(tmp_path, {"test-0.parquet": [1], "test-1.parquet": [2]})) == [1, 2]
    with refused("test", "rest.parquet"):
        ids(session, put(tmp_path, {"rest.parquet": [3]}))


def test_words_that_only_contain_a_split_name_none(session, tmp_path):
    assert ids(session, put(tmp_path, {"contest.parquet": [1], "trainer.parquet": [2]})) == [1, 2]


CARD = """---
license: mit
configs:
- config_name: en
  data_files:
  - {split: train, path: "en/a*.parquet"}
  - {split: holdout, path: [en/z.parquet, "en/more/**"]}
- config_name: de
  data_dir: de
- config_name: flat
  data_files: "en/*.parquet"
---
# A card
"""


def test_configurations_are_those_of_the_readme(session, tmp_path):
    names = ["en/a1", "en/a2", "en/z", "en/more/deep/y", "de/train", "de/test"]
    folder = put(tmp_path / "repo", {f"{name}.parquet": [n] for n, name in enumerate(names)})
    (folder / "README.md").write_text(CARD)
    for config in ["en", "de", "flat"]:
        for split, rows in loaded(folder, config).items():
            assert ids(session, folder, config=config, split=split) == rows
    with refused("en, de, flat", "'config'"):
        ids(session, folder)
    with refused("no configuration 'fr'"):
        ids(session, folder, config="fr")
    (folder / "README.md").write_text(CARD.replace("flat\n", "flat\n  default: true\n"), newline="\r\n")
    assert ids(session, folder) == [0, 1, 2]


def test_a_card_cannot_lead_out_of_its_folder(session, tmp_path):
    put(tmp_path, {"private.parquet": [1], "repo/a.parquet": [2]})
    (tmp_path / "repo/README.md").write_text("---\nconfigs:\n- data_files: ../*.parquet\n---\n")
    with refused("outside its folder"):
        ids(session, tmp_path / "repo")


def test_a_readme_that_is_no_card_changes_nothing(session, tmp_path):
    (tmp_path / "README.md").write_bytes(b"---\n: [not yaml \xe9\n---\n")
    assert ids(session, put(tmp_path, {"a.parquet": [1]})) == [1]


@pytest.mark.parametrize("pattern", ["", "*", "*.parquet", "**/*.parquet"])
def test_what_spark_leaves_is_not_read(session, tmp_path, pattern):
    put(tmp_path, {"part-0.parquet": [1], "_common.parquet": [2], "_temporary/0/part-1.parquet": [3]})
    (tmp_path / "_SUCCESS").touch()
    assert ids(session, tmp_path / pattern) == [1]
    assert ids(session, tmp_path / "_common.parquet") == ids(session, tmp_path / "_*.parquet") == [2]


def test_what_datasets_caches_is_not_read(session, tmp_path):
    datasets.Dataset.from_dict({"id": [1, 2]}).save_to_disk(tmp_path)
    datasets.load_from_disk(tmp_path).map(lambda row: {"id": -row["id"]})
    assert list(tmp_path.glob("cache-*.arrow"))
    assert ids(session, tmp_path / "*.arrow") == [1, 2]
    (tmp_path / "state.json").unlink()
    assert ids(session, tmp_path) == [1, 2]


@pytest.mark.parametrize("pattern", ["", "*.npy"])
def test_runs_of_digits_are_ordered_by_value(session, tmp_path, pattern):
    names = ["0", "1", "02", "10", "1" + "0" * 30, "a9_9", "a9_10", "a10_1", "b"]
    for number, name in enumerate(names):
        np.save(tmp_path / f"{name}.npy", [number])
    assert column(session, f"FROM '{tmp_path / pattern}'").to_pylist() == list(range(len(names)))


@pytest.mark.parametrize("path", ["run1", "run1/*.npy", "run1/0.npy", "run?/*.npy", "run*", "run1/*"])
def test_a_file_has_the_settings_of_its_folder_however_it_is_named(session, tmp_path, path):
    x = np.arange(24).reshape(2, 3, 4)
    (tmp_path / "run1").mkdir()
    save(tmp_path / "run1/0.npy", data=x)
    (tmp_path / "run1/col_cfg.yaml").write_text("data: {dyn_dim: 1}")
    assert_rows(column(session, f"FROM '{tmp_path / path}'"), x.swapaxes(1, 2))


def test_a_result_beside_a_saved_store_is_not_formatted_again(session, tmp_path):
    x = np.arange(24).reshape(2, 3, 4)
    datasets.Dataset.from_dict({"x": x.tolist()}).save_to_disk(tmp_path)
    (tmp_path / "col_cfg.yaml").write_text("x: {dyn_dim: 1}")
    session.sql(f"COPY (FROM '{tmp_path}') TO '{tmp_path}/result.parquet'")
    assert_rows(column(session, f"FROM '{tmp_path}/result.parquet'"), x.swapaxes(1, 2))


def test_csv_counts_only_where_no_other_format_is(session, tmp_path):
    (tmp_path / "notes.csv").write_text("id\n7\n")
    (tmp_path / "settings.json").write_text('{"id": 8}')
    assert ids(session, tmp_path) == [7]
    assert ids(session, put(tmp_path, {"a.parquet": [1]})) == ids(session, tmp_path / "*") == [1]
    assert ids(session, tmp_path, format="csv") == [7]


def test_file_name(session, tmp_path):
    put(tmp_path, {"a.parquet": [1, 2], "b.parquet": [3]})
    table = f"read_tensors('{tmp_path}', NULL, {{file_name: 'f', row_index: 'n'}})"
    assert records(session, f"SELECT * FROM {table} WHERE f LIKE '%b.parquet'") == [
        {"id": 3, "f": str(tmp_path / "b.parquet"), "n": 2}
    ]
    with refused("file_name 'id'"):
        ids(session, tmp_path, file_name="id")


def test_a_checkpoint_in_several_files_is_one_row(session, tmp_path, rng):
    weights = {"a.weight": rng.random((4, 3)), "b.weight": rng.random((4, 5)), "b.bias": rng.random(4)}
    files = {name: f"model-0000{1 + name.startswith('b')}-of-00002.safetensors" for name in weights}
    for file in set(files.values()):
        safetensors.numpy.save_file({k: v for k, v in weights.items() if files[k] == file}, tmp_path / file)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": files}))
    (tmp_path / "config.json").write_text("{}")
    for path in [tmp_path, index]:
        for name, array in weights.items():
            assert_rows(column(session, f"""SELECT "{name}" FROM '{path}'"""), [array])
    index.write_text(json.dumps({"weight_map": files | {"c": files["a.weight"]}}))
    with refused("'c'", files["a.weight"]):
        session.register("t", index)


OPERATIONS = """
forward:
  description: A pass
  aliases: []
  input_schema: {logits: {dyn_dim: 2}}
  output_schema:
    logits: {datasets_dtype: float32, dyn_dim: 1, array_shape: [null, batch_size]}
    index: {datasets_dtype: int64}
loss:
  output_schema:
    logits: {datasets_dtype: float32}
    loss: {datasets_dtype: float32}
    index: {datasets_dtype: int64, required: false}
composite_operations:
  both: {chain: forward.loss}
"""


def test_a_file_of_operations_gives_the_entries_that_the_columns_pick(session):
    x, n = np.arange(24.0).reshape(2, 3, 4), np.arange(2)
    for columns, expected in [({"index": n}, x.swapaxes(1, 2)), ({"loss": n, "index": n}, x)]:
        session.register("t", {"logits": x, "other": n, **columns}, OPERATIONS)
        assert_rows(column(session, "SELECT logits FROM t"), expected)
    with refused("'forward' and 'loss'", "'logits'"):
        session.register("t", {"logits": x}, OPERATIONS)
    with refused("no operation", "other"):
        session.register("t", {"other": x}, OPERATIONS)


def test_an_empty_file_of_settings_is_refused(session, tmp_path):
    (put(tmp_path, {"a.parquet": [1]}) / "col_cfg.yaml").write_text("\n")
    with refused("col_cfg.yaml", "empty"):
        ids(session, tmp_path)


def test_a_table_with_a_log_is_refused(session, tmp_path):
    put(tmp_path, {"part-0.parquet": [1], "_delta_log/0.checkpoint.parquet": [2]})
    with refused("_delta_log"):
        ids(session, tmp_path)
