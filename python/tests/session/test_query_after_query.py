"""A query takes nothing over from the one before it."""

import time

import numpy as np
import pytest
from support import column, refused


def value(session, expression):
    return column(session, f"SELECT {expression}")[0].as_py()


def test_each_has_its_own_time(session):
    held = session.sql("SELECT now()")
    times = []
    for _ in range(3):
        time.sleep(0.002)
        times.append(value(session, "CAST(now() AS BIGINT)"))
    assert held.to_arrow()[0][0].value < times[0] < times[1] < times[2]


@pytest.mark.parametrize("is_held", [False, True])
def test_settings_and_prepared_statements_count_at_once(session, is_held):
    held = [session.sql("SELECT 1")] * is_held
    session.sql("SET datafusion.sql_parser.default_null_ordering = 'nulls_first'")
    held.clear()
    assert value(session, "* FROM (VALUES (1), (NULL)) ORDER BY 1") is None
    session.sql("RESET datafusion.sql_parser.default_null_ordering")
    assert value(session, "* FROM (VALUES (1), (NULL)) ORDER BY 1") == 1
    session.sql("PREPARE seven AS SELECT 7")
    assert value(session, "1") == 1
    assert column(session, "EXECUTE seven")[0].as_py() == 7


def test_a_parameter_belongs_to_its_own_query(session):
    frames = [session.sql("SELECT tensor_sum($v)", {"v": np.full(99, number)}) for number in (1, 2)]
    assert [frame.to_arrow()[0][0].as_py() for frame in frames] == [99, 198]
    frames.clear()
    with refused(":v"):
        value(session, '":v"()')
