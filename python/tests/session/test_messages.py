"""What errors suggest and leave out, and how binary values are shown."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import assert_mentions, output, refused

INNARDS = (
    r"Error during planning|Execution error|External error|Arrow error|Schema error|Internal error|Cast error"
    r"|bug report"
    r"|Invalid argument error|SQL error|ParserError|This feature is not|datafusion\.public|caused by"
    r"|FixedSizeList|FixedSizeBinary|Struct\(|List\(|tensql[:.]|ARROW:|TypeSignature|NativeType|type_coercion"
)


@pytest.fixture
def message(session):
    columns = {"name": ["a"], "logits": np.ones((1, 2, 3), "float32"), "tokens": [np.arange(3)]}
    session.register("runs", columns, {"logits": {"dims": ["layer", "vocab"]}, "tokens": {"dims": ["pos"]}})

    def of(query):
        with pytest.raises(tensql.Error) as caught:
            session.sql(query).to_arrow()
        return str(caught.value)

    return of


@pytest.mark.parametrize(
    ("expression", "meant"),
    [
        ("tensor_sum(logits, 'vocba')", "vocab"),
        ("tensor_sum(logits, 'Layer')", "layer"),
        ("tensor_sum(logits, 'layers')", "layer"),
        ("tensor_sum(logits, 'vocabulary')", "vocab"),
        ("tensor_sum(tokens, 'position')", "pos"),
        ("tensor_sum(logits, 'lat')", None),
        ("tensor_sum(logits, 'label')", None),
        ("tensor_sum(tokens, 'p')", None),
        ("tensor_maen(logits)", "tensor_mean"),
        ("tensor_softmx(logits, 0)", "tensor_softmax"),
        ("tensor_fft(logits)", None),
        ("tensor_inverse(logits)", None),
        ("frobnicate(name)", None),
        ("lenght(name)", "length"),
        ("logtis", "logits"),
        ("runs.tokns", "tokens"),
        ("loss", None),
        ("time", None),
    ],
)
def test_only_a_close_name_is_suggested(message, expression, meant):
    suggested = re.findall(
        r"did you mean '(?:runs\.)?(.*?)'\?", message(f"SELECT {expression} FROM runs"), re.I
    )
    assert suggested == ([meant] if meant else [])


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("FROM absent", ["'absent' not found"]),
        ("SELECT nope FROM runs", ["nope"]),
        ("SELEC 1", ["syntax error", "SELEC"]),
        ("SELECT 'open", ["syntax error"]),
        ("SELECT 1 / (length(name) - 1) FROM runs", ["zero"]),
        ("SELECT CAST(name AS INT) FROM runs", ["'a'"]),
        ("SELECT CAST('a' AS INT)", ["'a'"]),
        ("SELECT to_timestamp(name) FROM runs", ["'a'"]),
        ("SELECT regexp_like(name, '(') FROM runs", ["("]),
        ("SELECT sqrt(name, 1) FROM runs", ["sqrt"]),
        ("SELECT sum(name) FROM runs", ["sum"]),
        ("SELECT name, count(*) FROM runs", ["name", "GROUP BY"]),
        ("CREATE TABLE runs AS SELECT 1", ["runs", "exists"]),
        ("DROP TABLE absent", ["absent"]),
        ("FROM 'absent.npy'", ["absent.npy"]),
        ("GRANT SELECT ON runs TO ann", ["support"]),
        ("SET tensql_fuse = false", ["tensql_fuse"]),
    ],
)
def test_no_prefixes(message, query, words):
    text = message(query)
    assert_mentions(text, words)
    assert not re.search(INNARDS, text)


@pytest.mark.parametrize(
    ("column", "kind"), [("logits", "float32[layer=2, vocab=3]"), ("tokens", "int64[pos=?]")]
)
@pytest.mark.parametrize(
    "query",
    [
        *(
            f"SELECT {expression} FROM runs"
            for expression in [
                "sum(@)",
                "avg(@)",
                "median(@)",
                "max(@)",
                "stddev(@)",
                "corr(@, @)",
                "bool_and(@)",
                "string_agg(@, ',')",
                "sqrt(@)",
                "abs(@)",
                "round(@, 2)",
                "isnan(@)",
                "upper(@)",
                "length(@)",
                "date_part('day', @)",
                "@ % 2",
                "@ LIKE 'a'",
                "@ = name",
                "@ IN (1, 2)",
                "@ IS TRUE",
                "@[1]",
                "CAST(@ AS INT)",
                "coalesce(@, 0)",
                "nullif(@, 0)",
                "CASE WHEN @ THEN 1 END",
                "CASE WHEN name = 'a' THEN @ ELSE name END",
                "[@, name]",
                "tensor_sum(@, 'nope')",
            ]
        ),
        "SELECT * FROM runs WHERE @",
        "SELECT * FROM runs WHERE @ > 0",
        "SELECT * FROM runs ORDER BY @",
        "SELECT @ FROM runs UNION ALL SELECT name FROM runs",
        "SELECT * FROM runs a JOIN runs b ON a.@ = b.name",
        "INSERT INTO runs (name) SELECT @ FROM runs",
    ],
)
def test_a_tensor_is_shown_in_its_notation(message, query, column, kind):
    text = message(query.replace("@", column))
    assert kind[kind.index("[") :] in text
    assert not re.search(INNARDS, text)


BYTES = bytes(range(200)) * 50
SHORT = f"{BYTES[:16].hex()}… ({len(BYTES)} bytes)"


@pytest.mark.parametrize(
    "values",
    [
        *(pa.array([BYTES], kind) for kind in [pa.binary(), pa.large_binary(), pa.binary_view()]),
        pa.array([BYTES], pa.binary(len(BYTES))),
        pa.array([BYTES]).dictionary_encode(),
        pa.array([[BYTES]]),
        pa.array([{"bytes": BYTES, "path": "cat.png"}]),
        pa.array([{"file": BYTES}]),
    ],
    ids=lambda values: str(values.type),
)
def test_a_binary_value_has_a_short_preview(session, capsys, values):
    session.register("t", pa.table({"b": values}))
    frame = session.table("t")
    frame.show()
    shown = capsys.readouterr().out
    assert SHORT in shown and ("cat.png" in shown) == ("path" in str(values.type))
    assert SHORT in frame._repr_html_()
    for text in [shown, repr(frame), frame._repr_html_()]:
        assert BYTES[:8].hex() in text and BYTES[:17].hex() not in text


def test_short_and_null_binary_values_are_shown_whole(session, capsys):
    session.register("t", {"b": [BYTES[:16], b"", None]})
    session.table("t").show()
    assert re.findall(r"\| (\S*) +\|", capsys.readouterr().out) == ["b", BYTES[:16].hex(), "", "NULL"]


def test_json_and_csv_give_every_byte():
    query = f"SELECT X'{BYTES[:40].hex()}' AS b"
    assert json.loads(output("--format", "json", "-c", query)) == [{"b": BYTES[:40].hex()}]
    assert output("--format", "csv", "-c", query).split() == ["b", BYTES[:40].hex()]
    assert "… (40 bytes)" in output("-c", query)


def test_spellings_from_duckdb(session):
    session.register("a", {"k": np.arange(4)})
    session.register("b", {"k": np.array([1, 1, 3])})
    for kind, expected in {"SEMI": [1, 3], "ANTI": [0, 2]}.items():
        found = session.sql(f"SELECT a.k FROM a {kind} JOIN b ON a.k = b.k ORDER BY 1")
        assert found.to_numpy("k").tolist() == expected
    with refused("POSITIONAL JOIN", "row_index"):
        session.sql("SELECT * FROM a POSITIONAL JOIN b")
    with refused("single quotes"):
        session.sql("FROM run.npz")
    with refused("read_parquet", "FROM 'path'"):
        session.sql("SELECT * FROM read_parquet('run.parquet')")
