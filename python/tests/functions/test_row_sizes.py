"""Short rows run as one long row, and a very large row in parts. Each must give what NumPy does."""

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import column, refused, to_rows, variable_column


def softmax(x, axis):
    terms = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return terms / terms.sum(axis, keepdims=True)


def padded(x, length, side):
    gap = np.full((max(length - len(x), 0), x.shape[1]), -7.0)
    return (
        np.concatenate([gap, x])[len(gap) + len(x) - length :] if side == "left" else np.r_[x, gap][:length]
    )


# `x` is [pos, d], `m` a mask over pos, and `n` a number for each row.
JOBS = {
    "x * 2 + n": lambda x, m, n: x * 2 + n,
    "n - x": lambda x, m, n: n - x,
    "x - tensor_mean(x, 'pos')": lambda x, m, n: x - x.mean(0),
    "x / tensor_norm(x, 'd')": lambda x, m, n: x / np.linalg.norm(x, axis=1, keepdims=True),
    "tensor_where(m, x, n)": lambda x, m, n: np.where(m[:, None], x, n),
    "tensor_sum(x, 'd')": lambda x, m, n: x.sum(1),
    "tensor_sum(x, 'pos')": lambda x, m, n: x.sum(0),
    "tensor_sum(x > 0, 'pos')": lambda x, m, n: (x > 0).sum(0),
    "tensor_sum(x, 'd', m)": lambda x, m, n: x.sum(1) * m,
    "tensor_mean(x, 'd', n > 0)": lambda x, m, n: x.mean(1) if n > 0 else np.full(len(x), np.nan),
    "tensor_mean(x, 'pos', m)": lambda x, m, n: x[m].mean(0),
    "tensor_max(x, 'pos', m)": lambda x, m, n: x[m].max(0),
    "tensor_std(x)": lambda x, m, n: x.std(ddof=1),
    "tensor_norm(x, 'pos')": lambda x, m, n: np.linalg.norm(x, axis=0),
    "tensor_argmax(x, 'pos')": lambda x, m, n: x.argmax(0),
    "tensor_argmin(x)": lambda x, m, n: x.argmin(),
    "tensor_argmax(tensor_swap(x, 0, 1))": lambda x, m, n: x.T.argmax(),
    "tensor_softmax(x, 'pos')": lambda x, m, n: softmax(x, 0),
    "tensor_softmax(tensor_swap(x, 0, 1), 'd')": lambda x, m, n: softmax(x.T, 0),
    "tensor_cumsum(tensor_swap(x, 0, 1), 'pos')": lambda x, m, n: x.T.cumsum(1),
    "tensor_dot(x, tensor_sum(x, 'pos'))": lambda x, m, n: x @ x.sum(0),
    "tensor_dot(x, x * 2, 'd')": lambda x, m, n: (x * x * 2).sum(1),
    "tensor_top_k(x, 'd', 2)['indices']": lambda x, m, n: np.argsort(-x, 1, kind="stable")[:, :2],
    "tensor_select(x + 1, 'pos', -1)": lambda x, m, n: x[-1] + 1,
    "tensor_select(x, 'd', 1)": lambda x, m, n: x[:, 1],
    "tensor_slice(x, 'pos', -2, NULL, -2) * 2": lambda x, m, n: x[-2::-2] * 2,
    "tensor_sum(tensor_slice(x, 'pos', 2), 'pos')": lambda x, m, n: x[2:].sum(0),
    "tensor_slice(x, 'd', 1)": lambda x, m, n: x[:, 1:],
    "tensor_take(x * 3, 'd', [-1, 0])": lambda x, m, n: x[:, [-1, 0]] * 3,
    "tensor_concat(x, -x, 'd')": lambda x, m, n: np.c_[x, -x],
    "tensor_concat(x, -x, 'pos')": lambda x, m, n: np.r_[x, -x],
    "tensor_pad(x, {pos: 3}, -7)": lambda x, m, n: padded(x, 3, "right"),
    "tensor_pad(x, {pos: 3}, -7, 'left')": lambda x, m, n: padded(x, 3, "left"),
    "tensor_swap(x + 1, 0, 1)": lambda x, m, n: x.T + 1,
}


def sample(lengths, d):
    """A length of None is a null row. Values often tie, and are never 0."""
    random = np.random.default_rng(0)
    rows = [None if length is None else random.integers(-9, 9, (length, d)) + 0.5 for length in lengths]
    masks = [None if row is None else np.r_[True, random.random(len(row)) < 0.6][: len(row)] for row in rows]
    return rows, masks, random.integers(-3, 4, len(rows)).astype(float)


def session_of(rows, masks, numbers, threads=1):
    d = next(row.shape[1] for row in rows if row is not None)
    session = tensql.Session(threads=threads)
    columns = {
        "x": variable_column(rows, "float64", [None, d], ["pos", "d"]),
        "m": variable_column(masks, "bool", [None], ["pos"]),
        "n": numbers,
    }
    session.register("t", pa.table(columns))
    return session


def results(session, query):
    found = column(session, query)
    return to_rows(found) if isinstance(found.type, pa.BaseExtensionType) else found.to_pylist()


def assert_close(found, expected, note):
    assert len(found) == len(expected), note
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours is None) == (theirs is None), note
        if theirs is not None:
            assert np.shape(ours) == np.shape(theirs), note
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, err_msg=note)


def check(data, threads=1, jobs=JOBS):
    session = session_of(*data, threads)
    for sql in jobs:
        expected = [None if row[0] is None else JOBS[sql](*row) for row in zip(*data, strict=True)]
        assert_close(results(session, f"SELECT {sql} FROM t"), expected, sql)


@pytest.mark.parametrize("d", [2, 5, 40])
@pytest.mark.parametrize(
    "lengths", [[3, 1, 7, 2], [None, 4, None, 1, 90, None], [1 + n % 6 for n in range(450)]]
)
def test_short_rows(lengths, d):
    check(sample(lengths[: 4000 // d], d))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rows_without_positions():
    needs_elements = ("max", "min", "'pos', -1")
    data = sample([0, 2, 0, 0, None, 3, 0], 4)
    check(data, jobs=[sql for sql in JOBS if not any(word in sql for word in needs_elements)])
    with refused("tensor_max", "no elements along dimension 'pos'"):
        column(session_of(*data), "SELECT tensor_max(x, 'pos') FROM t")
    with refused("index -1 is out of range", "whose size is 0"):
        column(session_of(*data), "SELECT tensor_select(x, 'pos', -1) FROM t")


@pytest.mark.parametrize("lengths", [[2101, None, 1, 1500], [None, 6001, 2, 2100]], ids=["joined", "apart"])
def test_rows_of_thousands_of_positions(lengths):
    """Rows are taken apart for a step along their dimension once they average over 4,096 elements."""
    check(sample(lengths, 2))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("longest", [3001, 11_001])
def test_long_rows_among_rows_without_positions(longest):
    needs_elements = ("max", "min", "'pos', -1")
    data = sample([0, longest, None, 0, 2100, 0], 2)
    check(data, jobs=[sql for sql in JOBS if not any(word in sql for word in needs_elements)])
    last = "SELECT tensor_select(x, 'pos', -1) FROM t"
    found = results(session_of(*data), f"{last} WHERE tensor_size(x) > 0")
    assert_close(found, [data[0][1][-1], data[0][4][-1]], last)
    with refused("index -1 is out of range", "whose size is 0"):
        column(session_of(*data), last)


def test_a_size_is_checked_in_each_row_and_not_in_their_sum():
    session = session_of(*sample([1, 2, 3], 2))
    with refused("dimension 'pos' has size 1", "and 6"):
        column(session, "SELECT m AND tensor([true, true, true, true, true, true], ['pos']) FROM t")


def test_short_rows_that_a_broadcast_makes_long():
    rows, *_ = data = sample([99, 101] * 10, 2)
    weights = np.arange(500.0)
    found = session_of(*data).sql("SELECT tensor_sum(x * tensor($w, ['k'])) FROM t", {"w": weights})
    assert_close(found.to_arrow().column(0).to_pylist(), [row.sum() * weights.sum() for row in rows], "")


@pytest.mark.parametrize("name", ["mean", "max", "std"])
def test_short_rows_pooled_by_group(name):
    rows, _, numbers = data = sample([None if n % 11 == 0 else n % 5 for n in range(900)], 3)
    session, reduce = session_of(*data), {"mean": np.mean, "max": np.max, "std": np.std}[name]

    def pooled(keys):
        kept = [row for row, n in zip(rows, numbers, strict=True) if row is not None and n in keys]
        return reduce(np.concatenate(kept), 0, **({"ddof": 1} if name == "std" else {}))

    query = f"SELECT tensor_{name}_agg(x, 'pos') FROM t"
    assert_close(results(session, query), [pooled(set(numbers))], query)
    assert_close(
        results(session, f"{query} GROUP BY n ORDER BY n"), [pooled([n]) for n in range(-3, 4)], query
    )


@pytest.mark.parametrize("shape", [(1201, 2003), (600_001, 4), (2, 1_200_007)])
def test_one_large_row(shape):
    data = sample(shape[:1], shape[1])
    check(data, threads=3)
    for name, reduce in [("sum", np.sum), ("min", np.min)]:
        query = f"SELECT tensor_{name}_agg(x, 'pos') FROM t"
        assert_close(results(session_of(*data, 3), query), [reduce(data[0][0], 0)], query)


def test_a_large_row_gives_the_same_bits_on_any_number_of_threads():
    x = np.random.default_rng(1).standard_normal((1, 3001, 1999))
    query = "SELECT tensor_sum(x), tensor_std(x, 0), tensor_sum(x, 1) FROM t"
    tables = []
    for threads in 1, 4:
        session = tensql.Session(threads=threads)
        session.register("t", {"x": x})
        tables.append(session.sql(query).to_arrow())
    assert tables[0].equals(tables[1])
