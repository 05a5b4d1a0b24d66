"""A frame's `repr`: its first rows under their names and types, in bounded size."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from support import write


def lines(session, col_cfg=None, /, **columns):
    session.register("t", columns, col_cfg)
    return repr(session.table("t")).splitlines()


def test_names_types_and_rows(session):
    x, uneven = np.int8([[1, 2], [3, 4]]), [np.int8([5]), np.int8([6, 7])]
    assert lines(session, "x: {dims: [pos]}", id=[7, None], x=x, uneven=uneven) == [
        "<tensql.Frame>",
        "id     x            uneven",
        "int64  int8[pos=2]  int8[?]",
        "-----  -----------  --------------",
        "7      [1, 2]       int8[1] [5]",
        "NULL   [3, 4]       int8[2] [6, 7]",
    ]


@pytest.mark.parametrize(
    ("count", "notes"),
    [
        (0, ["There are no rows."]),
        (5, []),
        (6, ["Only the first 5 rows are shown."]),
        (10**15, ["Only the first 5 rows are shown."]),
    ],
)
def test_only_the_first_rows_are_read(session, count, notes):
    shown = repr(session.sql(f"SELECT value FROM range({count})")).splitlines()
    assert shown[4:] == [*map(str, range(min(count, 5))), *notes]


def test_its_size_is_bounded(session):
    columns = {f"{number}{'n' * 500}": ["a\nb" * 10_000] * 9 for number in range(100)}
    shown = lines(session, x=np.ones((9, 300, 300)), **columns)
    assert len(shown) < 250
    assert max(map(len, shown)) <= 100
    assert "Only the first 24 of 101 columns are shown." in shown


def test_columns_that_do_not_fit_go_below(session):
    shown = lines(session, **{name: [name * 40] for name in "abc"})
    assert [line.split() for line in shown if line[:40] in ("a" * 40, "c" * 40)] == [
        ["a" * 40, "b" * 40],
        ["c" * 40],
    ]


def test_wide_letters_keep_the_columns_straight(session):
    assert lines(session, a=["温度温度", "abcdefgh"], b=[1, 2])[4:] == ["温度温度  1", "abcdefgh  2"]


def test_text_cannot_move_the_cursor(session):
    shown = lines(session, **{"a\x1b[2J": ["b\n\r\x1b[31m\u202e"]})
    assert len(shown) == 5
    assert all(line.isprintable() for line in shown)


def test_a_query_that_fails_shows_its_types_and_the_error(session):
    session.register("t", {"word": ["seven"]})
    _, name, kind, _, error = repr(session.sql("SELECT CAST(word AS BIGINT) AS n FROM t")).splitlines()
    assert (name, kind) == ("n", "int64")
    assert error.startswith("error: ") and "seven" in error


def test_a_pickled_frame_whose_file_has_gone(session, tmp_path):
    session.register("t", write(pa.table({"a": [1]}), tmp_path / "t.arrow"))
    saved = pickle.dumps(session.table("t"))
    (tmp_path / "t.arrow").unlink()
    assert "t.arrow" in repr(pickle.loads(saved))


@pytest.mark.parametrize(
    "statement", ["CREATE TABLE t AS SELECT 1", "EXPLAIN SELECT 1", "SELECT * FROM range(2) a, range(3) b"]
)
def test_other_statements(session, statement):
    assert "error" not in repr(session.sql(statement))
