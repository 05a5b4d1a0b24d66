"""A function along a dimension sees all of it, also where the result is cut or the table is large."""

import numpy as np
import pyarrow as pa
import pytest
from drawn import assert_columns_agree
from numpy.lib.stride_tricks import sliding_window_view
from support import column, fixed_column, random_array, variable_column, write

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def after_a_gap(x):
    return np.concatenate([np.full_like(x[:1], np.nan), x])


# Each keeps both dimensions.
STEPS = {
    "tensor_sort(x, 'a')": lambda x: np.sort(x, 0),
    "tensor_argsort(x, 'b')": lambda x: np.argsort(x, 1, stable=True),
    "tensor_flip(x, 'a')": lambda x: x[::-1],
    "tensor_diff(x, 'a')": lambda x: np.diff(x, axis=0),
    "tensor_roll(x, 'b', 3)": lambda x: np.roll(x, 3, 1),
    "tensor_shift(x, 'a', 1)": lambda x: after_a_gap(x[:-1]),
    "tensor_rolling(x, 'a', 2)": lambda x: after_a_gap(sliding_window_view(x, 2, 0).mean(-1)),
    "tensor_coarsen(x, {b: 2}, 'sum')": lambda x: x[:, ::2] + x[:, 1::2],
    "tensor_isin(x + 1, x)": lambda x: np.isin(x + 1, x),
    "x - tensor_median(x, 'a')": lambda x: x - np.median(x, 0),
    "x - tensor_nanmax(x, 'b')": lambda x: x - np.nanmax(x, 1, keepdims=True),
    "x / 32 - tensor_nanmean(x / 32, 'a', x * x + 1)": lambda x: x / 32 - np.average(x / 32, 0, x * x + 1),
    "x + tensor_arange(tensor_size(x, 'a'), 'a')": lambda x: x + np.arange(len(x), dtype=x.dtype)[:, None],
}
CUTS = {
    "tensor_slice($, 'a', 1, 3)": lambda x: x[1:3],
    "tensor_select($, 'b', -2)": lambda x: x[:, -2],
    "tensor_take(tensor_select($, 'a', 2), 'b', [3, 0])": lambda x: x[2, [3, 0]],
}


def table(rng, lengths, width):
    rows = [None if id == 1 else random_array(rng, "float32", (n, width)) for id, n in enumerate(lengths)]
    build, length = (fixed_column, lengths[0]) if len(set(lengths)) == 1 else (variable_column, None)
    return pa.table({"x": build(rows, "float32", (length, width), ["a", "b"])}), rows


def check(session, rows, call, oracle):
    expected = [None if x is None else oracle(x) for x in rows]
    assert_columns_agree(column(session, f"SELECT {call} FROM t"), expected, True, call)


@pytest.mark.parametrize("lengths", [[6] * 4, [5, 4, 9, 6]], ids=["fixed", "ragged"])
def test_a_part_of_the_result_from_a_file(session, rng, tmp_path, lengths):
    data, rows = table(rng, lengths, 8)
    session.register("t", write(data, tmp_path / "t.arrow"))
    for sql, step in STEPS.items():
        for around, cut in CUTS.items():
            check(session, rows, around.replace("$", sql), lambda x, step=step, cut=cut: cut(step(x)))


@pytest.mark.parametrize(
    "lengths", [[1100] * 2, [20] * 60, [2, 2, 900, *range(2, 22)]], ids=["long", "many", "ragged"]
)
def test_across_tiles(session, rng, lengths):
    data, rows = table(rng, lengths, 66)
    session.register("t", data)
    for sql, step in STEPS.items():
        check(session, rows, sql, step)
