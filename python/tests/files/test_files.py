"""Files from real writers give exactly the values of their source arrays, and the bad ones are refused."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from support import DATA, assert_mentions, assert_rows, dim_names, list_column, records, refused, run, write

FILES = DATA / "files"
EXPECTED = json.loads((FILES / "expected.json").read_text())


def as_read(column):
    """The one array of an npy file is named `data`."""
    return column | {"path": column["path"] or ["data"]}


COLUMNS = [
    pytest.param(name, as_read(column), id=f"{name}:{'/'.join(column['path'])}")
    for name, entry in EXPECTED["files"].items()
    for column in entry["columns"]
]

# For each bad file, the words that give its cause.
CAUSES = {
    "bad/latents_mismatch": ["'latents' has 3 entries but 'per_latent' has 2"],
    "bad/ragged_row.parquet": ["not rectangular"],
    "bad/ragged_array2d": ["not rectangular"],
    "bad/fixed_shape_mismatch.arrow": ["shape [5, 3] disagrees with the 10 values"],
    "bad/variable_shape_mismatch.arrow": ["shape [6, 2] disagrees with the row's 10 values"],
    "bad/ragged_row.jsonl": ["not rectangular"],
    "bad/truncated.npy": ["cut short"],
    "bad/object.npy": ["pickle"],
}


def expected_rows(column):
    def array(row):
        values = [float(value) if isinstance(value, str) else value for value in row["values"]]
        return np.array(values, column["dtype"].replace("bfloat16", "float32")).reshape(row["shape"])

    return [row and array(row) for row in column["rows"]]


def expression(path):
    return f'"{path[0]}"' + "".join(f"['{key}']" for key in path[1:])


def fault_words(name):
    bad = EXPECTED["bad"][name]
    if bad["path"] is None:
        return [name, *CAUSES[name]]
    column, *fields = bad["path"]
    row = [] if bad["row"] is None else [f"row {bad['row']}"]
    return [name, f"column '{column}'", *fields, *row, *CAUSES[name]]


def test_every_file_is_covered():
    assert len({case.values[0] for case in COLUMNS}) == 53
    assert len(EXPECTED["bad"]) == 8


@pytest.mark.parametrize(("name", "column"), COLUMNS)
def test_a_column_as_arrow(session, name, column):
    session.register("t", FILES / name)
    found = session.table("t").to_arrow()[column["path"][0]]
    for key in column["path"][1:]:
        found = pc.struct_field(found, [key])
    assert_rows(found, expected_rows(column))
    assert dim_names(found.type) == column["dim_names"]


@pytest.mark.parametrize(("name", "column"), COLUMNS)
def test_a_column_through_sql(session, name, column):
    facts = ["shape", "values", "dtype", "dims"]
    calls = ", ".join(f'tensor_{fact}({expression(column["path"])}) AS "{fact}"' for fact in facts)
    shared = {"dtype": column["dtype"], "dims": column["dim_names"] or [None] * len(column["shape"])}
    expected = [
        dict.fromkeys(facts)
        if row is None
        else shared | {"shape": list(row.shape), "values": row.ravel().tolist()}
        for row in expected_rows(column)
    ]
    np.testing.assert_equal(records(session, f"SELECT {calls} FROM read_tensors('{FILES / name}')"), expected)


@pytest.mark.parametrize("name", [name for name, entry in EXPECTED["files"].items() if "split_of" in entry])
def test_a_split_by_its_name(session, name):
    entry, split = EXPECTED["files"][name], name.rpartition("/")[2]
    query = f"SELECT x FROM read_tensors('{FILES / entry['split_of']}', NULL, {{split: '{split}'}})"
    assert_rows(session.sql(query).to_arrow()["x"], expected_rows(entry["columns"][0]))


def test_an_array_without_rows_keeps_its_type(session):
    session.register("t", FILES / "numpy/no_rows.npy")
    assert session.table("t").to_arrow()["data"].type == pa.fixed_shape_tensor(pa.float32(), [2, 4])


def test_text_beside_the_arrays_of_an_npz_file_is_on_every_row(session):
    entry = EXPECTED["files"]["numpy/dotted.npz"]
    session.register("t", FILES / "numpy/dotted.npz")
    found = records(session, 'SELECT model, "config.json" FROM t')
    assert found == [entry["metadata"]] * len(entry["columns"][0]["rows"])


@pytest.mark.parametrize("name", EXPECTED["bad"])
@pytest.mark.parametrize("selected", ["*", "tensor_values({})", "tensor_shape({})"])
def test_a_bad_file_is_refused(session, name, selected):
    path = EXPECTED["bad"][name]["path"] or ["data"]
    selected = selected.format(expression(path + ["per_latent"] * ("latents" in name)))
    with refused(*fault_words(name)):
        session.sql(f"SELECT {selected} FROM read_tensors('{FILES / name}')").to_arrow()


@pytest.mark.parametrize("name", EXPECTED["bad"])
def test_a_bad_file_fails_the_command(name):
    done = run("-c", f"SELECT * FROM read_tensors('{FILES / name}')")
    assert done.returncode == 1
    assert_mentions(done.stderr, fault_words(name))


@pytest.mark.parametrize("name", [name for name, bad in EXPECTED["bad"].items() if bad["row"] is not None])
def test_the_other_columns_beside_a_bad_row_are_read(session, tmp_path, name):
    [file] = (FILES / name).glob("*.arrow") if (FILES / name).is_dir() else [FILES / name]
    if file.suffix == ".parquet":
        table = pq.read_table(file)
    elif file.suffix == ".jsonl":
        table = pyarrow.json.read_json(file)
    else:
        table = (pa.ipc.open_file if file == FILES / name else pa.ipc.open_stream)(file).read_all()
    good = [np.arange(row) for row in range(len(table))]
    table, path = table.append_column("good", list_column(good, "int64", 1)), tmp_path / file.name
    if file.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    else:
        write(table, path)
    session.register("t", path)
    assert_rows(session.sql("SELECT good FROM t").to_arrow()["good"], good)
    with refused(file.name, *fault_words(name)[1:]):
        session.table("t").to_arrow()
