"""Every key of col_cfg, the ways to give one, and its mistakes."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import assert_rows, column, dim_names, fixed_column, list_column, records, refused, write

ROWS = [np.arange(size * 6).reshape(size, 2, 3) for size in (1, 4)]
SWAPPED = [row.swapaxes(0, 1) for row in ROWS]
YAML = "x:\n  dyn_dim: 1\n  dims: [prompt, pos, vocab]\n"
SETTINGS = {"x": {"dyn_dim": 1, "dims": ["prompt", "pos", "vocab"]}}
LISTS = list_column(ROWS, "int64", 3)


@pytest.fixture
def store(tmp_path):
    write(pa.table({"x": LISTS, "text": ["a", "b"]}), tmp_path / "t.parquet")
    return tmp_path


@pytest.fixture
def select(session):
    """Registers columns under a col_cfg, and gives the values of one expression."""

    def select(expression, col_cfg, **columns):
        session.register("t", pa.table(columns or {"x": LISTS}), col_cfg)
        return column(session, f"SELECT {expression} FROM t")

    return select


def assert_formatted(found):
    assert_rows(found, SWAPPED)
    assert dim_names(found.type) == ["prompt", "pos", "vocab"]


TEXTS = {
    "yaml": YAML,
    "flow": "x: {dyn_dim: 1, dims: [prompt, pos, vocab]}",
    "json": json.dumps(SETTINGS),
    "json with tabs": json.dumps(SETTINGS, indent="\t"),
    "bom": "\ufeff" + YAML,
    "json with a bom": "\ufeff" + json.dumps(SETTINGS),
    "crlf": YAML.replace("\n", "\r\n"),
    "blank lines and comments": "\n# settings\n---\n" + YAML.replace("\n", "\n\n"),
    "output_schema": json.dumps({"output_schema": SETTINGS}),
    "anchors": "text: &shared {required: true}\nx: {<<: *shared, dyn_dim: 1, dims: [prompt, pos, vocab]}",
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("given_as", ["text", "path", "default"])
def test_yaml_and_json(session, store, text, given_as):
    path = store / ("col_cfg.yaml" if given_as == "default" else "other.cfg")
    path.write_bytes(text.encode())
    session.register("t", store, {"text": text, "path": path, "default": None}[given_as])
    assert_formatted(column(session, "SELECT x FROM t"))


@pytest.mark.parametrize("kind", [str, Path])
def test_a_path_may_start_with_a_tilde(session, store, monkeypatch, kind):
    (store / "cfg.yaml").write_text(YAML)
    monkeypatch.setenv("HOME", str(store))
    session.register("t", store, col_cfg=kind("~/cfg.yaml"))
    assert_formatted(column(session, "SELECT x FROM t"))


@pytest.mark.parametrize("dyn_dim", [1, np.int64(1)])
def test_a_dict(select, dyn_dim):
    assert_formatted(select("x", {"x": {"dyn_dim": dyn_dim, "dims": ("prompt", "pos", "vocab")}}))


@pytest.mark.parametrize("inline", [True, False])
def test_in_sql(session, store, inline):
    (store / "other.yaml").write_text(YAML)
    col_cfg = YAML if inline else store / "other.yaml"
    assert_formatted(column(session, f"SELECT x FROM read_tensors('{store}', '{col_cfg}')"))
    session.sql(f"CREATE EXTERNAL TABLE t STORED AS TENSORS LOCATION '{store}' OPTIONS (col_cfg '{col_cfg}')")
    assert_formatted(column(session, "SELECT x FROM t"))


@pytest.mark.parametrize("col_cfg", ["", {}, "x:", "# nothing\n", "text: {non_tensor: true}"])
def test_a_given_col_cfg_replaces_the_folders(session, store, col_cfg):
    (store / "col_cfg.yaml").write_text(YAML)
    session.register("t", store, col_cfg)
    assert_rows(column(session, "SELECT x FROM t"), ROWS)


@pytest.mark.parametrize(("k", "axis"), [(0, 0), (1, 1), (2, 2), (-1, 2), (3, 0), (9, 0), (None, 0)])
def test_dyn_dim_swaps_where_the_rank_allows(select, k, axis):
    assert_rows(select("x", {"x": {"dyn_dim": k}}), [row.swapaxes(0, axis) for row in ROWS])


def test_labels_by_name_and_position(select):
    col_cfg = "x: {dyn_dim: 1, dims: [y, n, f], labels: {y: [no, 007], 2: [u, v, 850]}}"
    assert select("tensor_labels(x, 'y')", col_cfg).to_pylist() == [["no", "007"]] * 2
    assert_rows(select("tensor_select(x, 'f', '850')", col_cfg), [row[..., 2] for row in SWAPPED])


@pytest.mark.parametrize("label", ["0.50", "1e3"])
def test_a_label_that_yaml_reads_as_a_fraction_needs_quotes(select, label):
    with refused("column 'x'", "labels", "put it in quotes"):
        select("x", f"x: {{labels: {{2: [u, v, {label}]}}}}")
    found = select("tensor_labels(x, 2)", f"x: {{labels: {{2: [u, v, '{label}']}}}}")
    assert found[0].as_py() == ["u", "v", label]


def test_labels_are_checked_against_each_row(select):
    with refused("column 'x', row 1", "shape [4, 2, 3] disagrees with its type"):
        select("x", "x: {labels: {0: [only]}}")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float64"])
def test_dtype(select, dtype):
    assert_rows(select("x", {"x": {"dyn_dim": 1, "dtype": dtype}}), [row.astype(dtype) for row in SWAPPED])


def test_a_dtype_that_cannot_hold_a_value(select):
    with refused("column 'x', row 2", "int8 cannot hold the value 300"):
        select("x", "x: {dtype: int8}", x=[[1], [2, 3], [300]])


@pytest.mark.parametrize(
    ("text", "value"), [("-100", -100), ("0.5", 0.5), (".nan", np.nan), ("-.inf", -np.inf)]
)
def test_pad_value_is_the_default_fill(select, text, value):
    col_cfg, x = f"x: {{pad_value: {text}}}", [[1.0], [2.0, 3.0]]
    padded = np.array([[1, value], [2, 3]], "float64")
    assert_rows(select("tensor_pad(x, [2])", col_cfg, x=x), list(padded))
    assert_rows(select("tensor_collate(x ORDER BY tensor_len(x))", col_cfg, x=x), [padded])
    assert_rows(select("tensor_pad(x, [2], 9)", col_cfg, x=x), list(np.array([[1.0, 9], [2, 3]])))


@pytest.mark.parametrize("rows", [[[[1, 2], [3]], None, []], [[0.5], [None]], [["a"], ["b", "c"]]])
def test_non_tensor_stays_a_plain_list(select, rows):
    assert select("x", "x: {non_tensor: true}", x=rows).to_pylist() == rows
    assert select("x[1]", "x: {non_tensor: true}", x=rows).to_pylist() == [
        row[0] if row else None for row in rows
    ]


@pytest.mark.parametrize("dtype", ["int64", "str"])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_non_tensor_with_dyn_dim(select, dtype, k):
    rows = [row.astype(dtype) for row in ROWS]
    found = select("x", {"x": {"non_tensor": True, "dyn_dim": k}}, x=[*(row.tolist() for row in rows), None])
    assert found.to_pylist() == [*(row.swapaxes(0, k % 3).tolist() for row in rows), None]


def test_non_tensor_unpacks_a_canonical_tensor(select):
    found = select("x", "x: {non_tensor: true, dyn_dim: 1}", x=fixed_column(ROWS[1:], "int64", [4, 2, 3]))
    assert found.to_pylist() == [SWAPPED[1].tolist()]


def test_dims_on_a_plain_list_serve_unbatch(session):
    table = pa.table({"x": [[1, 2], [3]], "words": [["a", "b"], ["c"]], "rest": [["p"], ["q", "r"]]})
    session.register("t", table, "x: {dims: [prompt]}\nwords: {non_tensor: true, dims: [prompt]}")
    assert records(session, "SELECT x, words, rest, prompt_index FROM unbatch(t, 'prompt') ORDER BY x") == [
        {"x": 1, "words": "a", "rest": ["p"], "prompt_index": 0},
        {"x": 2, "words": "b", "rest": ["p"], "prompt_index": 1},
        {"x": 3, "words": "c", "rest": ["q", "r"], "prompt_index": 0},
    ]


@pytest.mark.parametrize(
    ("col_cfg", "axes"),
    [
        ("acts: {dyn_dim: 1}", [1, 1, 1]),
        ("blocks.0.mlp: {dyn_dim: 1}", [1, 0, 0]),
        ("acts.blocks.0.mlp: {dyn_dim: 1}", [1, 0, 0]),
        ("attn: {dyn_dim: 2}", [0, 2, 2]),
        ("acts.attn.q: {dyn_dim: 2}", [0, 2, 0]),
        ("acts: {dyn_dim: 1}\nq: {dyn_dim: 2}", [1, 2, 1]),
        ("acts: {dyn_dim: 1}\nattn: {dyn_dim: 0}", [1, 0, 0]),
        ("acts: {dyn_dim: 1}\nq: {dims: [a, b, c]}", [1, 1, 1]),
    ],
)
def test_fields_by_name_and_by_inheritance(select, col_cfg, axes):
    attn = pa.StructArray.from_arrays([LISTS, LISTS], ["q", "k"])
    acts = pa.StructArray.from_arrays([LISTS, attn], ["blocks.0.mlp", "attn"])
    for path, axis in zip(["['blocks.0.mlp']", "['attn']['q']", "['attn']['k']"], axes, strict=True):
        assert_rows(select(f"acts{path}", col_cfg, acts=acts), [row.swapaxes(0, axis) for row in ROWS])


def test_a_field_overrides_non_tensor(select):
    col_cfg, rows = "s: {non_tensor: true}\nb: {non_tensor: false}", [{"a": [1], "b": [2]}]
    assert select("s['a']", col_cfg, s=rows).to_pylist() == [[1]]
    assert_rows(select("s['b']", col_cfg, s=rows), [np.array([2])])


def pairs(*rows):
    """A column with one hook, from (latents, per_latent) or None for each row."""
    return pa.array([{"hook": row and {"latents": row[0], "per_latent": row[1]}} for row in rows])


def test_per_latent_with_null_and_empty_rows(session):
    rows = pairs(([9, 2], [[1.5, 2.5], [3.5]]), None, ([], []), (None, None), ([4, 5], [[], None]))
    session.register("t", pa.table({"sae": rows}), "sae: {per_latent: true, dims: [prompt], dtype: float32}")
    found = column(session, "SELECT sae['hook'] FROM t").combine_chunks()
    assert column(session, "SELECT map_keys(sae['hook']) FROM t").to_pylist() == [
        [9, 2],
        None,
        [],
        None,
        [4, 5],
    ]
    assert dim_names(found.type.item_type) == ["prompt"]
    assert_rows(found.items, [*(np.array(row, "float32") for row in ([1.5, 2.5], [3.5], [])), None])


def test_per_latent_of_plain_numbers(select):
    found = select("sae['hook']", "sae: {per_latent: true}", sae=pairs(([7, 3], [0.5, 1.5]), ([1], [2.5])))
    assert found.to_pylist() == [[(7, 0.5), (3, 1.5)], [(1, 2.5)]]


def test_per_latent_with_dyn_dim_swaps_each_value(select):
    sae = pairs(([5, 6], [row.tolist() for row in ROWS]))
    assert_rows(select("sae['hook']", "sae: {per_latent: true, dyn_dim: 1}", sae=sae).chunk(0).items, SWAPPED)


def test_per_latent_with_non_tensor_maps_to_lists(select):
    found = select("sae['hook']", "sae: {per_latent: true, non_tensor: true}", sae=pairs(([5], [[1, 2]])))
    assert found.to_pylist() == [[(5, [1, 2])]]


@pytest.mark.parametrize("col_cfg", ["sae: {per_latent: true}", "hook: {per_latent: true}", None])
def test_per_latent_rows_of_the_mapped_and_the_raw_form(session, col_cfg):
    session.register(
        "t", pa.table({"sae": pairs(([9, 2], [[1, 2], [3, 4]]), None, ([], []), ([2], [[5]]))}), col_cfg
    )
    query = """SELECT e.hook, e.latent, tensor_values(e.value)
        FROM (SELECT unnest(per_latent_rows(sae)) AS e FROM t)"""
    found = sorted(tuple(row.values()) for row in records(session, query))
    assert found == [("hook", 2, [3, 4]), ("hook", 2, [5]), ("hook", 9, [1, 2])]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (([3, 4, 3], [[1], [2], [3]]), "the latent 3 is repeated"),
        (([3, None], [[1], [2]]), "a latent is null"),
        (([3], [[1], [2]]), "'latents' has 1 entries but 'per_latent' has 2"),
        (([3], []), "'latents' has 1 entries but 'per_latent' has 0"),
    ],
)
def test_bad_per_latent_rows(session, tmp_path, bad, cause):
    table = pa.table({"sae": pairs(([1, 2], [[1], [2]]), None, bad)})
    session.register("t", write(table, tmp_path / "t.parquet"), "sae: {per_latent: true}")
    with refused("t.parquet", "column 'sae', row 2", "'hook'", cause):
        session.table("t").to_arrow()


def test_interpretunes_other_keys_change_nothing(select):
    others = {
        "datasets_dtype": "float32",
        "required": True,
        "dyn_dim_ceil": "max_seq_len",
        "per_latent_model_hook": True,
        "intermediate_only": False,
        "connected_obj": "analysis_store",
        "array_shape": [None, "batch_size", "vocab_size"],
        "sequence_type": False,
        "array_dtype": "float16",
        "default": None,
    }
    assert_formatted(select("x", {"output_schema": {"x": SETTINGS["x"] | others}}))


@pytest.mark.parametrize("setting", ["required: false", "intermediate_only: true"])
def test_an_optional_column_may_be_absent(select, setting):
    assert_formatted(select("x", f"{YAML}cache: {{{setting}}}"))


@pytest.mark.parametrize(
    ("col_cfg", "causes"),
    [
        ("x: {dyn_dims: 1}", ["column 'x'", "unknown key 'dyn_dims'", "did you mean 'dyn_dim'"]),
        ("txet: {non_tensor: true}", ["'txet'", "no such column", "did you mean 'text'"]),
        ("output_schema: {x: {}}\nother: {}", ["unknown key 'other' beside output_schema"]),
        ("x: {dyn_dim: first}", ["column 'x'", "dyn_dim", "expected an integer"]),
        ("x: {non_tensor: 2}", ["column 'x'", "non_tensor", "expected true or false"]),
        ("x: {dtype: float8}", ["column 'x'", "no dtype 'float8'"]),
        ("x: {dims: [a, b]}", ["column 'x'", "2 names for the 3 dimensions"]),
        ("x: {dims: [a, b, a]}", ["column 'x'", "name 'a' is repeated"]),
        ("text: {dims: [a]}", ["column 'text'", "which has none"]),
        ("x: {labels: [u, v]}", ["column 'x'", "a list for each dimension"]),
        ("x: {labels: {1: [u, u]}}", ["column 'x'", "label 'u' is repeated"]),
        ("x: {dims: [a, b, wind], labels: {wnd: [u]}}", ["column 'x'", "did you mean 'wind'"]),
        ("x: {pad_value: none}", ["column 'x'", "pad_value", "expected a number"]),
        ("x: {pad_value: 0.5}", ["column 'x'", "pad_value", "int64 cannot hold the value 0.5"]),
        ("x: 1", ["column 'x'", "expected a mapping of settings"]),
        ("- x\n- text", ["expected a mapping from columns"]),
        ("x: {dyn_dim: 1}\nx: {dyn_dim: 2}", ["repeated"]),
        ("x:\n  dims: [a, b", ["line 2"]),
        ("x: !!python/object:builtins.dict {}", ["python/object"]),
    ],
)
def test_mistakes_name_the_file_and_the_cause(session, store, col_cfg, causes):
    (store / "col_cfg.yaml").write_text(col_cfg)
    with refused(store, *causes):
        session.register("t", store)


def test_a_missing_file(session, store):
    with refused("absent.yaml", "no such file"):
        session.register("t", store, store / "absent.yaml")


def test_a_dict_that_is_not_plain_data(select):
    with refused("col_cfg cannot hold"):
        select("x", {"x": {"dims": object()}})
