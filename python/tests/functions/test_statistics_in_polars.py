"""A sample of the special functions, statistics and series as Polars expressions, against NumPy."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tensql
from drawn import assert_columns_agree
from support import random_array, variable_column

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, ID = pl.col("x"), pl.col("id")


@pytest.fixture
def rows(rng):
    rows = [random_array(rng, "float64", (2 + id % 4, 4)) for id in range(9)]
    return [None if id == 4 else np.where(rng.random(x.shape) < 0.1, np.nan, x) for id, x in enumerate(rows)]


@pytest.fixture
def frame(rows):
    x = variable_column(rows, "float64", (None, 4), ["pos", "c"])
    frame = pl.DataFrame(pa.table({"id": range(len(rows)), "x": x}))
    return pl.concat([frame[:6], frame[6:]], rechunk=False)


OF_ROWS = {
    "sin": (lambda x: x.sin(), lambda x, _: np.sin(x)),
    "atan2": (lambda x: x.atan2(ID), np.arctan2),
    "round": (lambda x: x.round(1), lambda x, _: np.round(x, 1)),
    "mod": (lambda x: x.mod(-3), lambda x, _: x % -3),
    "isin": (lambda x: x.floor().tensor.isin([1, 2, 3]), lambda x, _: np.isin(np.floor(x), [1, 2, 3])),
    "nanstd": (lambda x: x.nanstd("pos"), lambda x, _: np.nanstd(x, 0, ddof=1)),
    "var_pop": (lambda x: x.var_pop(), lambda x, _: np.var(x)),
    "weighted_mean": (lambda x: x.weighted_mean("c", X.tensor.abs()), lambda x, _: np.average(x, 1, abs(x))),
    "quantile": (lambda x: x.quantile("pos", [0.2, 1.0]), lambda x, _: np.quantile(x, [0.2, 1], 0).T),
    "argsort": (lambda x: x.argsort("pos"), lambda x, _: np.argsort(x, 0, stable=True)),
    "diff": (lambda x: x.diff("pos"), lambda x, _: np.diff(x, axis=0)),
    "roll": (lambda x: x.roll("pos", ID), lambda x, id: np.roll(x, id, 0)),
    "coarsen": (lambda x: x.coarsen({"c": 2}, "max"), lambda x, _: x.reshape(-1, 2, 2).max(2)),
    "diagonal": (lambda x: x.diagonal("pos", "c", "d"), lambda x, _: x.diagonal()),
}
OVER_ROWS = {
    "nanmean": (lambda x: x.nanmean_agg("pos"), lambda x, _: np.nanmean(x, 0)),
    "nanmax": (lambda x: x.nanmax_agg("pos"), lambda x, _: np.nanmax(x, 0)),
    "std_pop": (lambda x: x.std_pop_agg("pos"), lambda x, _: np.std(x, 0)),
    "masked": (lambda x: x.mean_agg("pos", X.tensor.gt(0)), lambda x, _: np.mean(x, 0, where=x > 0)),
    "weighted": (lambda x: x.weighted_mean_agg("pos", ID), lambda x, ids: np.average(x, 0, ids)),
}


def check(query, expected):
    for engine in ("in-memory", "streaming"):
        assert_columns_agree(tensql.to_arrow(query.collect(engine=engine))["r"], expected, True, engine)


@pytest.mark.parametrize("name", OF_ROWS)
def test_of_each_row(frame, rows, name):
    call, oracle = OF_ROWS[name]
    check(
        frame.lazy().select(r=call(X.tensor)),
        [x if x is None else oracle(x, id) for id, x in enumerate(rows)],
    )


@pytest.mark.parametrize("name", OVER_ROWS)
def test_over_rows(frame, rows, name):
    call, oracle = OVER_ROWS[name]

    def of(ids):
        ids = [id for id in ids if rows[id] is not None]
        return oracle(np.concatenate([rows[id] for id in ids]), np.repeat(ids, [len(rows[id]) for id in ids]))

    check(frame.lazy().select(r=call(X.tensor)), [of(range(9))])
    grouped = frame.lazy().group_by(key=ID % 2).agg(r=call(X.tensor)).sort("key")
    check(grouped, [of(range(key, 9, 2)) for key in (0, 1)])
