"""Seeded tables whose floats include NaN, infinities and both zeros, with masks and weights."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from support import dim_names, random_array, stored, to_rows

ROWS = 7
# Empty and single, and each side of the widths of vectors.
SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 64, 65]
MOST_ELEMENTS = 1200
ODD = [np.nan, np.nan, np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]


@dataclass
class Drawn:
    """The table `t`. In the lists of rows, `mask` and `w` are stretched to the shape of `x`."""

    session: object
    dtype: str
    names: list
    x: list
    mask: list
    w: list

    def each(self, function):
        """`function` of each row of `x` and its id."""
        return [None if x is None else np.asarray(function(x, id)) for id, x in enumerate(self.x)]

    def without(self, axes):
        return [name for axis, name in enumerate(self.names) if axis not in axes]

    def dims(self, axes):
        return str([self.names[axis] for axis in axes])

    def check(self, calls, names=None, rest="FROM t ORDER BY id", close=False):
        """`calls` has the rows that each expression should give."""
        select = ", ".join(f"{call} AS r{index}" for index, call in enumerate(calls))
        result = self.session.sql(f"SELECT {select} {rest}").to_arrow()
        for (call, expected), found in zip(calls.items(), result.columns, strict=True):
            note = f"{call} {rest}, of {self.dtype} {[getattr(x, 'shape', None) for x in self.x]}"
            assert_columns_agree(found, expected, close, note)
            wanted = self.names if names is None else names
            assert not wanted or dim_names(found.type) == wanted, note


def assert_columns_agree(found, expected, close=False, note=""):
    for id, (ours, theirs) in enumerate(zip(to_rows(found), expected, strict=True)):
        if ours is None or theirs is None:
            assert ours is theirs, f"row {id} of {note}"
        else:
            assert_agree(ours, np.asarray(theirs), close, f"row {id} of {note}")


def assert_agree(found, expected, close=False, note=""):
    """The same, down to the sign of 0, or else `close` for the dtype."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), note
    if close and expected.dtype.kind == "f":
        error = 16 * np.finfo(expected.dtype).eps
        if not np.allclose(found, expected, error, error, equal_nan=True):
            np.testing.assert_allclose(found, expected, error, error, err_msg=note)
        return
    if not np.array_equal(found, expected, equal_nan=True):
        np.testing.assert_array_equal(found, expected, err_msg=note)
    assert ((np.signbit(found) == np.signbit(expected)) | np.isnan(expected)).all(), (
        f"a zero's sign in {note}"
    )


def some_axes(rng, rank, least=0):
    return rng.permutation(rank)[: rng.integers(least, rank + 1)].tolist()


def sprinkled(rng, array, odd):
    if array.dtype.kind == "f":
        chosen = rng.random(array.shape) < rng.choice([0, 0.03, 0.3, 0.9])
        array[chosen] = rng.choice(odd, chosen.sum())
    return array


def draw(session, rng, dtype, rank, varying=(), sizes=SIZES, multiple=1):
    """Registers `t`: `id`, `x`, and a `mask` and weights `w` that may lack some of its dimensions."""
    shape = rng.choice(sizes, rank)
    while np.maximum(shape * multiple, 1).prod() > MOST_ELEMENTS:
        shape = rng.choice(sizes, rank)
    names, odd = list("abcd"[:rank]), ODD if rng.integers(2) else [np.nan, 0.0, -0.0]

    def row():
        own = [rng.choice([min(sizes), 1, n, n, n + 1]) if at in varying else n for at, n in enumerate(shape)]
        return sprinkled(rng, random_array(rng, dtype, np.array(own, int) * multiple), odd)

    x = [None if rng.random() < 0.15 else row() for _ in range(ROWS)]

    def column(rows, dtype, axes):
        sizes = [None if axis in varying else int(shape[axis] * multiple) for axis in axes]
        return stored(rng, rows, dtype, sizes, [names[axis] for axis in axes])

    def beside(dtype, values):
        axes = some_axes(rng, rank)
        lacking = [axis for axis in range(rank) if axis not in axes]
        rows = [
            None if row is None else np.array(rng.choice(values, [row.shape[axis] for axis in axes]), dtype)
            for row in x
        ]
        stretched = [
            None if row is None else np.expand_dims(row.transpose(np.argsort(axes)), lacking) for row in rows
        ]
        return column(rows, dtype, axes), [
            None if row is None else np.broadcast_to(row, whole.shape)
            for row, whole in zip(stretched, x, strict=True)
        ]

    mask, masks = beside(str(rng.choice(["bool", "int16", "int64"])), [0, 0, 1, -1, 256, 2])
    w, weights = beside("float32", [0, 0.25, 1, 1, 3, 7.5])
    columns = {"id": range(ROWS), "x": column(x, dtype, range(rank)), "mask": mask, "w": w}
    session.register("t", pa.table(columns))
    return Drawn(session, dtype, names, x, [None if row is None else row != 0 for row in masks], weights)


def tables(session, rng, dtype, **options):
    """A table of each rank: one with fixed sizes, and the others with some that differ by row."""
    fixed = rng.integers(1, 4)
    for rank in range(1, 4):
        yield draw(session, rng, dtype, rank, [] if rank == fixed else some_axes(rng, rank, 1), **options)
