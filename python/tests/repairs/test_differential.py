"""Seeded random queries give the rows that DuckDB gives. `scripts/differential` runs more of them."""

from dataclasses import replace

import pytest
from differential.cases import BLOCK, Case
from differential.comparison import agree, allows
from differential.dialects import Spelling
from differential.runner import AGREED, BROKEN, DIFFERENT, Runner
from differential.shrinker import shrink
from differential.tables import LAYOUTS, Data, Settings
from differential.tree import INT, Aliased, Column, Key, Query, Select, Table, call

SEEDS = [block * BLOCK + i for block in range(20) for i in range(15)]
K = Column(INT, "t", "k")
SORTED = Query(Select((K,), ("k",), Aliased(Table("a"), "t")), (Key("k", "NULLS LAST"),))


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


def test_random_queries_agree_with_duckdb(runner):
    outcomes = {seed: runner.run(Case.draw(seed)) for seed in SEEDS}
    failures = [
        f"-- Seed {seed}: {outcome.verdict}\n{Case.draw(seed).script()}\n{outcome.detail}"
        for seed, outcome in outcomes.items()
        if outcome.verdict in (DIFFERENT, BROKEN)
    ]
    assert not failures, "\n\n".join(failures)
    # Refusing a query must not be a way to pass.
    assert sum(outcome.verdict == AGREED for outcome in outcomes.values()) >= 0.8 * len(SEEDS)


def test_the_seeds_cover_the_settings():
    settings = {Case.draw(seed).settings for seed in SEEDS}
    assert {each.layout for each in settings} == set(LAYOUTS)
    assert len({(each.threads, each.fuse) for each in settings}) == 4
    assert len({(each.threads, each.tight) for each in settings}) == 4


def case_of(query):
    return Case(query, {"a": Data(("k", "n"), tuple((k, 0) for k in (2, None, 1, 3, 1)))}, Settings())


def test_a_wrong_row_is_found_and_shrunk(runner):
    assert runner.run(case_of(SORTED)).verdict == AGREED
    wrong = call(INT, Spelling("nullif({0}, 3)", "{0}"), K)
    case = case_of(replace(SORTED, body=replace(SORTED.body, items=(K, wrong), names=("k", "n"))))
    outcome = runner.run(case)
    assert outcome.verdict == DIFFERENT
    small, _ = shrink(runner, case, outcome)
    assert (small.query.names, small.query.keys, small.tables) == (("n",), (), {"a": Data(("k",), ((3,),))})


@pytest.mark.parametrize("by", ["k", call(INT, "({0} + 1)", K)])
@pytest.mark.parametrize("ours", ["NULLS FIRST", "DESC NULLS LAST"])
def test_a_wrong_order_is_found(runner, by, ours):
    query = replace(SORTED, keys=(Key(by, Spelling(ours, "NULLS LAST")),))
    assert runner.run(case_of(query)).verdict == DIFFERENT


@pytest.mark.parametrize(
    ("rows", "limit", "offset", "allowed"),
    [
        ("abbcd", None, 0, True),
        ("acbbd", None, 0, True),
        ("babcd", None, 0, False),
        ("abccd", None, 0, False),
        ("abbc", None, 0, False),
        ("abbcdd", None, 0, False),
        ("ac", 2, 0, True),
        ("ad", 2, 0, False),
        ("bd", 2, 3, True),
        ("ad", 2, 3, False),
        ("", 2, 5, True),
    ],
)
def test_only_ties_may_fall_either_way(rows, limit, offset, allowed):
    assert allows(list(zip([1, 2, 2, 2, 3], "abbcd", strict=True)), list(rows), limit, offset) == allowed


def test_a_missing_column_is_a_difference():
    assert not agree(SORTED, {"k": [1]}, {"k": [1], "n": [2]})
