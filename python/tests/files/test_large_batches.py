"""A record batch of Arrow IPC that is too large to read at once is read in runs of rows."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from support import assert_rows, fixed_column, write

ROWS = 1003
TEXTS = ["", "short", None, "a text that is too long to stand inside a view", "é" * 40]
LISTS = [[], None, ["a", None], TEXTS]
COLUMNS = {
    "null": (pa.null(), [None]),
    "bool": (pa.bool_(), [True, False, None]),
    "int8": (pa.int8(), [1, None, -3]),
    "decimal": (pa.decimal128(20, 2), [decimal.Decimal("1.25"), None]),
    "date": (pa.date32(), [datetime.date(2300, 1, 1), None, datetime.date(1, 1, 1)]),
    "fixed_binary": (pa.binary(3), [b"abc", None, b"xyz"]),
    "string": (pa.string(), TEXTS),
    "large_string": (pa.large_string(), TEXTS),
    "string_view": (pa.string_view(), TEXTS),
    "dictionary": (pa.dictionary(pa.int16(), pa.string()), TEXTS),
    "list": (pa.list_(pa.string()), LISTS),
    "large_list": (pa.large_list(pa.string_view()), LISTS),
    "list_view": (pa.list_view(pa.string()), LISTS),
    "fixed_list": (pa.list_(pa.string(), 2), [["a", None], None, ["b", "c"]]),
    "map": (pa.map_(pa.string(), pa.bool_()), [[], None, [("a", True), ("b", None)]]),
    "struct": (
        pa.struct({"flag": pa.bool_(), "words": pa.list_(pa.string())}),
        [None, *({"flag": True, "words": words} for words in LISTS)],
    ),
}


@pytest.mark.parametrize("suffix", ["arrow", "arrows"])
@pytest.mark.parametrize("name", COLUMNS)
def test_each_run_has_its_own_values(session, tmp_path, rng, name, suffix):
    kind, choices = COLUMNS[name]
    values = [choices[index] for index in rng.integers(0, len(choices), ROWS)]
    # Rows of 12 kB make runs that start inside a byte of the null mask.
    x = rng.integers(0, 256, (ROWS, 12_001), np.uint8)
    table = pa.table({"value": pa.array(values, kind), "x": fixed_column(x, "uint8", x.shape[1:])})
    session.register("t", write(table, tmp_path / f"t.{suffix}"))
    found = session.table("t").to_arrow()
    assert found["value"].to_pylist() == values
    assert_rows(found["x"], x)
    some = session.sql("SELECT value, x FROM t LIMIT 5 OFFSET 701").to_arrow()
    assert some["value"].to_pylist() == values[701:706]
