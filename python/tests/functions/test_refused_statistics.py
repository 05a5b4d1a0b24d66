"""Bad arguments to the special functions, statistics and series get an error that says what is wrong."""

import numpy as np
import pyarrow as pa
import pytest
from support import column, fixed_column, refused, variable_column

REFUSED = {
    "tensor_sin('a')": ["tensor_sin"],
    "tensor_atan2(x, [1, 2])": ["tensor_atan2", "names"],
    "tensor_round(x, 23)": ["'decimals'", 23],
    "tensor_round(x, 1.5)": ["1.5"],
    "tensor_round(x, id)": ["constant"],
    "tensor_round(n, -1)": ["tensor_cast"],
    "tensor_mod(n, 0)": ["tensor_mod", "0"],
    "tensor_mod(n, id)": ["tensor_mod", "0"],
    "tensor_mod(x > 0, x > 1)": ["bool"],
    "tensor_isin(x, ['a'])": ["tensor_isin"],
    "tensor_nansum(x, 'z')": ["'z'"],
    "tensor_nanmin(tensor_slice(n, 'a', 0, 0))": ["no elements"],
    "tensor_nanmax_agg(tensor_slice(n, 'a', 0, 0), 'a')": ["no elements"],
    "tensor_mean(x, 'a', x)": ["mask", "float"],
    "tensor_mean_agg(x, 'a', x)": ["mask", "float"],
    "tensor_min_agg(x, 'a', x > 99)": ["mask"],
    "tensor_max_agg(n, [], n > 0)": ["mask"],
    "tensor_mean_agg(x, 'a', tensor([1, 0], ['z']))": ["mask"],
    "tensor_mean_agg(v, 'a', tensor([1, 0], ['a']))": ["mask", "'a'"],
    "tensor_nanmean_agg(v)": ["shapes"],
    "tensor_std_pop_agg(v)": ["shapes"],
    "tensor_weighted_mean_agg(v, [], id)": ["shapes"],
    "tensor_weighted_mean(x, 'a', NULL)": ["weights"],
    "tensor_weighted_mean(x, 'a', tensor([1, 2, 3], ['a']))": ["weights", "'a'"],
    "tensor_weighted_mean(x, 'a', tensor([1], ['a']))": ["weights", "'a'"],
    "tensor_weighted_mean(x, 'a', tensor([1, 2], ['z']))": ["weights"],
    "tensor_weighted_mean(x, 'a', [1, 2])": ["weights"],
    "tensor_weighted_mean(v, 'a', tensor([1, 2], ['a']))": ["weights", "'a'"],
    "tensor_weighted_mean_agg(v, 'a', tensor([1, 2], ['a']))": ["weights", "'a'"],
    "tensor_weighted_mean_agg(x, ['a', 'b'], v)": ["weights", "'a'"],
    "tensor_quantile(x, 'a', 50)": ["'q'", 50],
    "tensor_quantile(x, 'a', [0.5, -0.1])": ["'q'", -0.1],
    "tensor_quantile(x, 'a', 'NaN'::DOUBLE)": ["'q'"],
    "tensor_quantile(x, 'a', 'half')": ["'q'"],
    "tensor_quantile(x, 'a', NULL)": ["NULL"],
    "tensor_quantile(x, 'a', id)": ["constant"],
    "tensor_quantile(tensor_quantile(x, 'a', [0.5]), 'b', [0.5])": ["quantile"],
    "tensor_median(x, ['a', 'a'])": ["'a'"],
    "tensor_sort(x, 2)": ["tensor_sort", 2],
    "tensor_sort(id, 0)": ["tensor_sort"],
    "tensor_argsort(x, NULL)": ["tensor_argsort"],
    "tensor_flip(x, ['a', 'b'])": ["tensor_flip"],
    "tensor_diff(x, 'z')": ["'z'"],
    "tensor_roll(x, 'a', 1.5)": ["integer"],
    "tensor_roll(x, 'a', [1, 2])": ["tensor_roll"],
    "tensor_shift(n, 'a', 1, 0.5)": ["0.5"],
    "tensor_shift(n, 'a', 1, 300)": [300],
    "tensor_shift(n, 'a', 1, id + 300)": [300],
    "tensor_coarsen(x, 2)": ["struct"],
    "tensor_coarsen(x, {b: 2})": ["'b'", 2, 3],
    "tensor_coarsen(v, {a: 2})": ["'a'", 2, 3],
    "tensor_coarsen(x, {b: 0})": ["at least 1"],
    "tensor_coarsen(x, {b: 9223372036854775807})": ["tensor_coarsen"],
    "tensor_coarsen(x, {z: 2})": ["'z'"],
    "tensor_coarsen(x, {a: 2}, 'median')": ["'median'", "'mean'"],
    "tensor_rolling(x, 'a', 0)": ["at least 1"],
    "tensor_rolling(x, 'a', -2)": ["at least 1"],
    "tensor_rolling(x, 'a', id)": ["constant"],
    "tensor_rolling(x, 'a', 2, 'std')": ["'std'", "'mean'"],
    "tensor_diagonal(x, 'a', 'a', 'z')": ["'a'"],
    "tensor_diagonal(x, 'a', 'z', 'c')": ["'z'"],
    "tensor_diagonal(tensor([[[1]]], ['a', 'b', 'c']), 'a', 'b', 'c')": ["'c'"],
    "tensor_arange(-1, 'a')": ["negative"],
    "tensor_arange(id - 1, 'a')": ["negative"],
    "tensor_arange(2.5, 'a')": ["2.5"],
    "tensor_arange(9223372036854775807, 'a')": ["tensor_arange"],
    "tensor_arange(id + 4611686018427387904, 'a')": ["tensor_arange"],
}


@pytest.mark.parametrize("call", REFUSED)
def test_refused(session, call):
    rows = list(np.arange(12).reshape(2, 2, 3) % 6)
    columns = {
        "id": [0, 1],
        "x": fixed_column(rows, "float32", (2, 3), ["a", "b"]),
        "n": fixed_column(rows, "int8", (2, 3), ["a", "b"]),
        "v": variable_column([np.ones(2), np.ones(3)], "float64", [None], ["a"]),
    }
    session.register("t", pa.table(columns))
    with refused(*REFUSED[call]):
        column(session, f"SELECT {call} FROM t")
