"""A chain of operators that would overflow the stack is refused, and the process lives."""

import pyarrow as pa
import pytest
from support import column, refused, run, session_of

CHAINS = {
    "sum": lambda count: f"SELECT {'+'.join(['a'] * count)} FROM t",
    "or": lambda count: f"SELECT a FROM t WHERE {' OR '.join(f'a = {n}' for n in range(count))}",
    "casts": lambda count: f"SELECT a{'::BIGINT' * count} FROM t",
    "union": lambda count: " UNION ALL ".join(["SELECT a FROM t"] * (count // 4)),
    "in a subquery": lambda count: f"EXPLAIN SELECT * FROM (SELECT {'-'.join(['a'] * count)} FROM t)",
}


@pytest.fixture
def session():
    return session_of(pa.table({"a": [1, 2]}))


@pytest.mark.parametrize("count", [4020, 100_000])
@pytest.mark.parametrize("kind", CHAINS)
def test_a_long_chain_is_refused(session, kind, count):
    with refused("nested too deeply", "4000 operators", "1000 set operations"):
        session.sql(CHAINS[kind](count))


def test_a_long_chain_with_a_fault_at_its_end(session):
    with refused("Expected"):
        session.sql(f"SELECT {'+'.join(['1'] * 300_000)} +")


def test_the_command_refuses_it_too():
    done = run(stdin=CHAINS["sum"](100_000))
    assert (done.returncode, "nested too deeply" in done.stderr) == (1, True)


def test_long_statements_that_are_not_deep(session):
    numbers = ", ".join(map(str, range(2, 5000)))
    assert column(session, f"SELECT a FROM t WHERE a IN ({numbers})").to_pylist() == [2]
    part = "+".join(["1"] * 70)
    assert column(session, f"SELECT {'+'.join([f'({part})'] * 70)} AS total").to_pylist() == [4900]
