"""A session that was used before a fork, as torch's DataLoader does with workers."""

import pyarrow as pa
import pytest
import tensql
from support import in_child


@pytest.fixture
def frame():
    session = tensql.Session()
    session.register("t", pa.table({"x": [[1], [2, 3]]}))
    return session.sql("SELECT x FROM t")


def test_batches_run_in_a_child(frame):
    def first_batch():
        return next(frame.batches(2))["x"].tolist()

    assert [first_batch(), in_child(first_batch), first_batch()] == [[[1, 0], [2, 3]]] * 3


def test_a_child_has_its_own_pass(frame):
    batches = frame.batches(1)

    def next_batch():
        return next(batches)["x"].tolist()

    assert [next_batch(), in_child(next_batch), next_batch()] == [[[1]], [[1]], [[2, 3]]]


def test_an_iterator_that_was_started_before_the_fork_says_so(frame):
    started = iter(frame.batches(1))
    assert "worker" in in_child(lambda: next(started))
