"""Seeded random columns, constants and numbers."""

import math
import random

import numpy as np
from support import DTYPES

from model.bounds import Tensor, exactly, need, viewed

# The table repeats this many different rows, so that a long one costs the model no more than a short one.
ROWS = 5
SIZES = [0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 13, 17, 31, 67]


def number(value):
    return f"({value})" if value < 0 else str(value)


class Operands:
    """The columns of a table `t`, which gains one for each operand that needs it."""

    def __init__(self, rng, rows=ROWS, most_elements=2000):
        self.rng, self.random, self.most = rng, random.Random(int(rng.integers(2**63))), most_elements
        self.choice, self.columns, self.count, self.nulls = self.random.choice, {}, 0, self.coin(0.6)
        self.order = [*range(ROWS), *self.random.choices(range(ROWS), k=rows - ROWS)]

    def coin(self, chance=0.5):
        return self.random.random() < chance

    def some(self, items, least=0):
        need(least <= len(items))
        return self.random.sample(list(items), self.random.randint(least, len(items)))

    def fresh(self, prefix="d"):
        self.count += 1
        return f"{prefix}{self.count}"

    def values(self, dtype, shapes):
        """Mostly small, so that they tie, add exactly and do not overflow; at times as large as they come."""
        kind, wide, special = np.dtype(dtype).kind, self.coin(0.25), self.coin(0.15)
        least, most = self.choice([0, 0, 1] if kind == "u" else [-9, -9, -9, 1]), 9
        if kind == "b":
            return [self.rng.random(shape) < self.choice([0.5, 0.5, 0.9]) for shape in shapes]
        if wide and kind != "f":
            least, most = max(np.iinfo(dtype).min, -(2**33)), min(np.iinfo(dtype).max, 2**33)
        rows = [np.array(self.rng.integers(least, most, shape, endpoint=True), "float64") for shape in shapes]
        if kind == "f":
            rows = [np.array((row + wide * self.rng.random(row.shape)) / 4).astype(dtype) for row in rows]
            for row in rows[1:] * special:
                row.flat[self.rng.permutation(row.size)[:2]] = self.choice([np.nan, np.inf, -np.inf])
        return rows

    def column(self, rows, dtype, names, labels=None):
        rows = [None if i and self.nulls and self.coin(0.1) else exactly(row) for i, row in enumerate(rows)]
        name = self.fresh("c")
        self.columns[name] = x = Tensor(rows, dtype, names, call=name)
        return self.labelled(x, labels or {})

    def labelled(self, x, labels):
        for name, own in labels.items():
            call = f"tensor_label($0, '{name}', {own})"
            x = viewed(x, lambda row, _: row, labels={name: own}).sql(call, x)
        return x

    def start(self, dtype, shape=None, named=None, fixed=None):
        """A column. Unless it is fixed, some of its sizes differ by row."""
        while shape is None:
            shape = self.random.choices(SIZES, k=self.choice([1, 2, 2, 3, 3, 4]))
            shape = shape if math.prod(size + 1 for size in shape) <= self.most else None
        varying = [] if fixed or (fixed is None and self.coin(0.6)) else self.some(range(len(shape)), 1)
        shapes = [shape] + [
            [self.near(n) if axis in varying else n for axis, n in enumerate(shape)] for _ in range(ROWS - 1)
        ]
        named = self.coin(0.8) if named is None else named
        names = [self.fresh() if named else None for _ in shape]
        labels = {
            name: [self.fresh("k") for _ in range(size)]
            for axis, (name, size) in enumerate(zip(names, shape, strict=True))
            if name and axis not in varying and 0 < size < 8 and self.coin(0.4)
        }
        return self.column(self.values(dtype, shapes), dtype, names, labels)

    def near(self, size):
        return self.choice([0, 1, size // 2 + 1, size, size, size, size + 1, size + 1, size + 2])

    def literal(self, value):
        dtype = {bool: "bool", int: "int64", float: "float64"}[type(value)]
        return Tensor([exactly(value)] * ROWS, dtype, [], call=number(value))

    def scalar(self, dtype=None):
        """A literal, or a column with one number a row."""
        dtype = dtype or self.choice(["int64", "float64", self.choice(DTYPES)])
        literals = {"int64": [-2, 0, 1, 2, 3, 300], "float64": [-1.5, 0.1, 0.5, 2.0], "bool": [False, True]}
        if dtype in literals and self.coin(0.7):
            return self.literal(self.choice(literals[dtype]))
        return self.column(self.values(dtype, [()] * ROWS), dtype, [])

    def leaf(self, x, axes, dtype, added=(), draw=None, named=True):
        """A column or a constant with these dimensions of `x`, and new ones of the sizes `added`."""
        names = [*(x.names[axis] for axis in axes), *(self.fresh() for _ in added)]
        shapes = [[*(shape[axis] for axis in axes), *added] for shape in x.shapes]
        if not named:
            names = [None] * len(names)
        elif all(x.names):
            order = self.some(range(len(names)), len(names))
            names, shapes = [names[i] for i in order], [[shape[i] for i in order] for shape in shapes]
        labels = {n: self.some(own, len(own)) for n, own in x.labels.items() if n in names and self.coin(0.8)}
        return self.placed((draw or self.values)(dtype, shapes), dtype, names, labels, constant=not draw)

    def placed(self, rows, dtype, names, labels, constant=True):
        if not (constant and names and len({row.shape for row in rows}) == 1 and self.coin(0.35)):
            return self.column(rows, dtype, names, labels)
        first = rows[0].astype(dtype)
        if not 0 < first.size <= 24:
            call = f"(SELECT {self.column(rows, dtype, names).call} FROM t WHERE pos = 0)"
        else:
            call = f"tensor({first.tolist()}, {names})" if all(names) else f"tensor({first.tolist()})"
            call = call if dtype in ("bool", "int64", "float64") else f"tensor_cast({call}, '{dtype}')"
        return self.labelled(Tensor([exactly(first)] * ROWS, dtype, names, call=call), labels)

    def unnamed(self, dtype, shapes, stretch):
        """A tensor without names, of size 1 along the axes in `stretch`."""
        shapes = [[1 if axis in stretch else n for axis, n in enumerate(shape)] for shape in shapes]
        return self.placed(self.values(dtype, shapes), dtype, [None] * len(shapes[0]), {})
