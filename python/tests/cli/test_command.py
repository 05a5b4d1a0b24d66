"""The tensql command: its sources of SQL, its formats and its failures."""

import csv
import io
import json
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from support import COMMAND, assert_mentions, fixed_column, output, run, write

QUERY = "SELECT 1 AS id, tensor([[1, 2], [3, 4]], ['y', 'x']) AS x, 'a,\"b\"' AS text, NULL AS nothing"


def as_json(*arguments, stdin=""):
    return json.loads(output("--format", "json", *arguments, stdin=stdin), parse_constant=pytest.fail)


def as_csv(query):
    return list(csv.reader(io.StringIO(output("--format", "csv", "-c", query))))


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    values = np.arange(2_000_000, dtype="float32").reshape(2, 1000, 1000)
    x = fixed_column(values, "float32", [1000, 1000], ["lat", "lon"])
    table = pa.table({"x": x, "s": pa.StructArray.from_arrays([x], ["inner"])})
    return write(table, tmp_path_factory.mktemp("huge") / "t.arrow")


@pytest.mark.parametrize("source", ["-c", "-f", "stdin"])
def test_statements_share_their_tables(tmp_path, source):
    script = "\ufeff-- one; comment\r\nCREATE TABLE t AS VALUES ('a;b');\r\n\r\nSELECT column1 AS text FROM t"
    (tmp_path / "script.sql").write_bytes(script.encode())
    arguments = {"-c": ["-c", script], "-f": ["-f", tmp_path / "script.sql"], "stdin": []}[source]
    assert as_json(*arguments, stdin=script if source == "stdin" else "") == [{"text": "a;b"}]


def test_files_run_before_commands(tmp_path):
    (tmp_path / "setup.sql").write_text("CREATE VIEW a AS SELECT 1 AS n")
    commands = ["-c", "CREATE VIEW b AS SELECT n + 1 AS n FROM a", "-c", "SELECT n FROM b"]
    assert as_json(*commands, "-f", tmp_path / "setup.sql", "--threads", "2", "--memory-limit", "1GB") == [
        {"n": 2}
    ]


@pytest.mark.parametrize("script", ["", "-- only a comment\n", ";"])
def test_no_statements_print_nothing(script):
    assert output(stdin=script) == ""


@pytest.mark.parametrize("flags", [[], ["--format", "table"]])
def test_a_table(flags):
    lines = [line for line in output(*flags, "-c", QUERY).splitlines() if line.startswith("|")]
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines] == [
        ["id", "x", "text", "nothing"],
        ["1", "int64[y=2, x=2] [[1, 2], [3, 4]]", 'a,"b"', "NULL"],
    ]


def test_json():
    assert as_json("-c", QUERY) == [{"id": 1, "x": [[1, 2], [3, 4]], "text": 'a,"b"', "nothing": None}]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (
            "tensor(['NaN'::DOUBLE, 'inf'::DOUBLE, '-inf'::DOUBLE, 1e-7, 1e300])",
            ["NaN", "Infinity", "-Infinity", 1e-7, 1e300],
        ),
        ("tensor([9223372036854775807])", [2**63 - 1]),
        ("tensor_cast([0.5, 0], 'float16')", [0.5, 0]),
        ("tensor_swap([[true, false]], 0, 1)", [[True], [False]]),
        ("tensor_pad([[1], [2]], [2, 0])", [[], []]),
        ("{s: per_latent({latents: [5], per_latent: [[1, 2]]})}", {"s": {"5": [1, 2]}}),
        ("'é' || chr(10) || chr(27)", "é\n\x1b"),
    ],
)
def test_json_values(expression, expected):
    assert as_json("-c", f"SELECT {expression} AS v") == [{"v": expected}]


def test_negation_and_a_query_without_select():
    query = "FROM (SELECT -x AS minus, NOT (x > 1) AS small FROM (SELECT tensor([1, 2]) AS x))"
    assert as_json("-c", query) == [{"minus": [-1, -2], "small": [True, False]}]


def test_csv():
    assert as_csv(QUERY) == [["id", "x", "text", "nothing"], ["1", "[[1, 2], [3, 4]]", 'a,"b"', ""]]


def test_no_rows():
    assert as_json("-c", "SELECT 1 AS n WHERE false") == []
    assert as_csv("SELECT 1 AS n WHERE false") == [["n"]]


def test_csv_guards_text_that_starts_like_a_formula(tmp_path):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", '=A1,"b"']
    table = pa.table(
        {"=name": texts, "coded": pa.array(texts).dictionary_encode(), "n": [-1] * 6, "safe": ["a=1"] * 6}
    )
    header, *rows = as_csv(f"SELECT * FROM read_tensors('{write(table, tmp_path / 't.arrow')}')")
    assert header == ["'=name", "coded", "n", "safe"]
    assert rows == [[f"'{text}", f"'{text}", "-1", "a=1"] for text in texts]


def test_a_table_escapes_control_characters():
    shown = output("-c", "SELECT chr(27) || '[2J' AS text")
    assert "[2J" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("selected", ["x", "s", "array_agg(x)"])
def test_a_huge_tensor_prints_short_in_a_table(huge, selected):
    shown = output("-c", f"SELECT {selected} AS v FROM read_tensors('{huge}')")
    assert "float32[lat=1000, lon=1000] [[0.0, 1.0, 2.0" in shown
    assert "…" in shown
    assert len(shown) < 2000


def test_only_a_table_leaves_out_rows_and_elements():
    query = "SELECT value AS n FROM range(1500)"
    assert output("-c", query).endswith("Only the first 1000 rows are shown.\n")
    assert as_json("-c", query) == [{"n": number} for number in range(1500)]
    assert as_csv("SELECT tensor(range(1500)) AS x")[1] == [str(list(range(1500)))]


def test_a_reader_that_stops_early_is_no_error():
    arguments = [COMMAND, "--format", "csv", "-c", "SELECT value AS n FROM range(1000000)"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"n\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_inspect():
    words = [
        "14 rows",
        "float32[prompt=4, pos=?, vocab=256]",
        "mlp_acts['blocks.1.mlp.hook_post']",
        "After Kate",
    ]
    assert_mentions(output("inspect", "tests/data/gpt2"), words)


def test_inspect_with_a_split_and_col_cfg():
    lines = as_json(
        "inspect", "tests/data/files/hf/splits", "--split", "test", "--col-cfg", "x: {dims: [pos, d]}"
    )
    assert {line["column"]: line["type"] for line in lines}["x"] == "float32[pos=?, d=4]"


def test_inspect_with_a_format_and_whole_arrays(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((4, 3), "int8"))
    write(pa.table({"id": [1]}), tmp_path / "b.parquet")

    def types(*flags):
        return {line["column"]: line["type"] for line in as_json("inspect", tmp_path, *flags)}

    assert types("--stored-as", "parquet") == {"id": "int64"}
    assert types("--stored-as", "npy") == {"data": "int8[3]"}
    assert types("--stored-as", "npy", "--rows", "whole") == {"data": "int8[4, 3]"}


@pytest.mark.parametrize("flag", ["--stored-as", "--rows"])
def test_inspect_with_a_bad_option_of_the_store(flag):
    done = run("inspect", "tests/data/gpt2", flag, "odd")
    assert done.returncode in (1, 2)
    assert_mentions(done.stderr, ["odd", "parquet" if flag == "--stored-as" else "whole"])


def test_inspect_prints_huge_tensors_short(huge):
    shown = output("inspect", huge)
    assert_mentions(shown, ["2 rows", "s['inner']", "float32[lat=1000, lon=1000]"])
    assert len(shown) < 2000


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        (["-c", "SELEC 1"], ["Expected", "SELEC"]),
        (["-c", "SELECT tensor([[1], [2, 3]])"], ["not rectangular"]),
        (["-c", "SELECT tensor_cast([300], 'int8')"], ["int8 cannot hold the value 300"]),
        (["-c", "SELECT tensor_pad([1], [1000000000000])"], ["passes the limit"]),
        (["-c", "SELECT tensor_sum()"], ["tensor_sum"]),
        (["-c", "SELECT * FROM read_tensors('absent')"], ["absent", "no such file"]),
        (["-c", "SELECT * FROM read_tensors()"], ["read_tensors(path"]),
        (["-f", "absent.sql"], ["absent.sql", "No such file"]),
        (["-f", "tests/data/files/arrow/named.arrow"], ["named.arrow", "UTF-8"]),
        (["inspect", "absent"], ["absent", "no such file"]),
        (["inspect", "LICENSE"], ["LICENSE", "not a Parquet, Arrow IPC, NetCDF, HDF5, npy or npz file"]),
        (["inspect", "tests/data/gpt2", "--col-cfg", "logit: {}"], ["did you mean 'logits'"]),
        (["--format", "xml", "-c", "SELECT 1"], ["xml", "table, json, csv"]),
        (["--threads", "0", "-c", "SELECT 1"], ["--threads", "1..=4096"]),
        (["--memory-limit", "plenty", "-c", "SELECT 1"], ["--memory-limit", "2GB"]),
    ],
)
def test_bad_input(arguments, causes):
    done = run(*arguments)
    assert done.returncode in (1, 2)
    assert done.stdout == ""
    assert_mentions(done.stderr, ["error: ", *causes])


def test_a_script_stops_at_its_first_failure(tmp_path):
    (tmp_path / "script.sql").write_text("SELECT 1 AS n; SELECT absent; SELECT 3 AS n;")
    done = run("--format", "csv", "-f", tmp_path / "script.sql")
    assert (done.returncode, done.stdout) == (1, "n\n1\n")
    assert_mentions(done.stderr, ["script.sql, statement 2", "No field named absent"])
