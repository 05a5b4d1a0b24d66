"""Long rows of differing lengths are folded along their lengths where they lie, and give what NumPy does."""

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import assert_rows, column, random_array, refused, variable_column

# `x` is [pos, head, d], `m` a mask over pos, and `n` one over pos and head.
JOBS = {
    "tensor_sum(x, 'pos')": lambda x, m, n: x.sum(0),
    "tensor_sum(x, ['pos', 'head'])": lambda x, m, n: x.sum((0, 1)),
    "tensor_sum(x, ['pos', 'd'])": lambda x, m, n: x.sum((0, 2)),
    "tensor_sum(x, 'pos', m)": lambda x, m, n: x[m].sum(0),
    "tensor_sum(x, 'pos', n)": lambda x, m, n: (x * n[..., None]).sum(0),
    "tensor_sum(x, ['pos', 'head'], m)": lambda x, m, n: x[m].sum((0, 1)),
    "tensor_sum(x, ['pos', 'head'], n)": lambda x, m, n: x[n].sum(0),
    "tensor_norm(x, 'pos')": lambda x, m, n: np.linalg.norm(x, axis=0),
    "tensor_norm(x, 'pos', m)": lambda x, m, n: np.linalg.norm(x[m], axis=0),
}
JOBS_OF_SOME = {
    "tensor_mean(x, 'pos')": lambda x, m, n: x.mean(0),
    "tensor_mean(x, 'pos', m)": lambda x, m, n: x[m].mean(0),
    "tensor_min(x, 'pos')": lambda x, m, n: x.min(0),
    "tensor_max(x, 'pos', m)": lambda x, m, n: x[m].max(0),
    "tensor_max(x, ['pos', 'head'], n)": lambda x, m, n: x[n].max(0),
    "x - tensor_max(x, 'pos')": lambda x, m, n: x - x.max(0),
}


def drawn(rng, dtype, d, lengths):
    """The rows of `x`, `m` and `n`. A length of None is a null row, and each mask keeps a first position."""
    rows = []
    for length in lengths:
        m, n = rng.random(length or 0) < 0.7, rng.random((length or 0, 2)) < 0.7
        m[:1] = n[:1] = True
        rows.append([None] * 3 if length is None else [random_array(rng, dtype, (length, 2, d)), m, n])
    return rows


def session_of(rows, dtype, d):
    x, m, n = zip(*rows, strict=True)
    table = {
        "x": variable_column(x, dtype, [None, 2, d], ["pos", "head", "d"]),
        "m": variable_column(m, "bool", [None], ["pos"]),
        "n": variable_column(n, "bool", [None, 2], ["pos", "head"]),
    }
    session = tensql.Session()
    session.register("t", pa.table(table).slice(1))
    return session


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("d", "longest"), [(16, 600), (37, 300), (37, 9), (301, 40)])
@pytest.mark.parametrize("with_empty", [False, True])
def test_each_statistic(rng, dtype, d, longest, with_empty):
    lengths = [3, 1, None, *rng.integers(1, longest, 20), *[0] * with_empty, longest, None]
    rows = drawn(rng, dtype, d, lengths)
    session = session_of(rows, dtype, d)
    for call, job in (JOBS if with_empty else JOBS | JOBS_OF_SOME).items():
        expected = [None if x is None else job(x.astype("float64"), m, n) for x, m, n in rows[1:]]
        found = column(session, f"SELECT tensor_cast({call}, 'float64') FROM t")
        assert_rows(found, expected, 1e-6, call)


def test_what_a_mask_leaves_out_does_not_count(rng):
    rows = drawn(rng, "float32", 130, [2, 60, 35, 80])
    for x, m, _ in rows:
        x[~m] = rng.choice([np.nan, np.inf], x[~m].shape)
    session = session_of(rows, "float32", 130)
    assert_rows(
        column(session, "SELECT tensor_sum(x, 'pos', m) FROM t"), [x[m].sum(0) for x, m, _ in rows[1:]]
    )


def test_an_extreme_of_nothing_is_refused(rng):
    rows = drawn(rng, "float32", 130, [2, 60, 35, 80])
    rows[2][1][:] = False
    with refused("the mask leaves no elements"):
        column(session_of(rows, "float32", 130), "SELECT tensor_max(x, 'pos', m) FROM t")
