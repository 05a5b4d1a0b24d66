"""Seeded random expressions, each with the model's answer."""

import math
from contextlib import suppress

import numpy as np
from support import DTYPES, FLOATS

from model import elements, lanes
from model.bounds import Unfit, need, viewed
from model.operands import SIZES, Operands

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
OPERATORS |= {"and": "AND", "or": "OR", "neg": "-", "not": "NOT"}
BINARY = [*elements.ARITHMETIC, *elements.COMPARISONS, *elements.LOGIC]
ELEMENT_WISE = [*elements.UNARY, *BINARY, "where", "clip", "fill_nan", "cast"]
VIEWS = ["permute", "slice", "select", "take", "gather", "flatten", "unflatten"]
ALONG_DIMS = [*lanes.REDUCTIONS, *lanes.LANE_WISE, "cross_entropy", "top_k", "dot", "cosine"]
FUNCTIONS = [*ELEMENT_WISE, *VIEWS, *ALONG_DIMS]
SIMPLE = [*ELEMENT_WISE, *["add", "sub", "mul"] * 4, *VIEWS * 3]


def is_telling(x):
    """Whether the elements vary, and are mostly numbers."""
    values = x.values[0]
    finite = values[np.isfinite(values)]
    return 2 * finite.size > values.size and finite.min() < finite.max()


class Expressions(Operands):
    """Each step takes a Tensor and gives one with a call around it, or raises Unfit."""

    def ancestors(self, x):
        return [x, *(each for part in x.parts for each in self.ancestors(part))]

    def operand(self, x, dtype=None, grows=True, positional=False):
        """Something that broadcasts with `x`: a number, a tensor, or an expression that shares its parts."""
        kind, free = self.random.random(), dtype is None
        if kind < 0.25:
            return self.scalar(dtype)
        if kind < 0.45 and free:
            other = self.choice(self.ancestors(x))
            need(len(self.ancestors(other)) < 8)
            return self.grow(other, self.choice([0, 1]), [*elements.UNARY, "mean", "max", "sum", "permute"])
        dtype = dtype or self.choice([x.dtype, x.dtype, self.choice(DTYPES)])
        if not all(x.names):
            first = self.random.randrange(x.rank)
            lead = [2] * (grows and not first and self.coin(0.3))
            shapes = [[*lead, *shape[first:]] for shape in x.shapes]
            other = self.unnamed(dtype, shapes, [axis for axis in range(5) if self.coin(0.3)])
        elif positional and self.coin(0.1):
            other = self.leaf(x, range(x.rank), dtype, named=False)
        else:
            axes = range(x.rank) if self.coin(0.4) else self.some(range(x.rank))
            other = self.leaf(x, axes, dtype, [self.choice([1, 2, 3, 5])] * (grows and self.coin(0.2)))
        return self.grow(other, free and self.coin(0.3), [*ELEMENT_WISE, "permute"])

    def mask(self, x, grows=True):
        if self.coin():
            return self.operand(x, "bool", grows)
        source = self.choice([x, self.operand(x, self.choice(DTYPES), grows)])
        return self.binary(self.choice(list(elements.COMPARISONS)), source, self.scalar())

    def unary(self, name, x):
        infix = name in OPERATORS and x.rank and self.coin(0.7)
        return elements.unary(name, x).sql(f"({OPERATORS[name]} $0)" if infix else f"tensor_{name}($0)", x)

    def binary(self, name, x, other=None):
        if name == "pow" and self.coin(0.7):
            a, b = x, self.literal(self.choice([0, 1, 2, 2, 3, -1, 0.5, 1.5, -2.0]))
        else:
            a, b = self.some(
                [x, other or self.operand(x, "bool" if name in elements.LOGIC else None, True, True)], 2
            )
        family = (
            elements.arithmetic
            if name in elements.ARITHMETIC
            else elements.logic
            if name in elements.LOGIC
            else elements.comparison
        )
        # Between two numbers, an operator is SQL's own.
        infix = name in OPERATORS and (a.rank or b.rank) and self.coin(0.7)
        return family(name, a, b).sql(
            f"($0 {OPERATORS[name]} $1)" if infix else f"tensor_{name}($0, $1)", a, b
        )

    def where(self, x):
        parts = self.mask(x), *self.some([x, self.operand(x)], 2)
        need(len({all(part.names) for part in parts if part.rank}) < 2)
        return elements.where(*parts).sql("tensor_where($0, $1, $2)", *parts)

    def clip(self, x):
        dtype = self.choice(["int64", "float64", x.dtype])
        low, high = (self.operand(x, dtype, False) if dtype == x.dtype else self.scalar(dtype) for _ in "lh")
        if self.coin(0.3):
            name, call = self.choice([("maximum", "$1, NULL"), ("minimum", "NULL, $1")])
            return elements.arithmetic(name, x, low).sql(f"tensor_clip($0, {call})", x, low)
        result = elements.arithmetic("minimum", elements.arithmetic("maximum", x, low), high)
        return result.sql("tensor_clip($0, $1, $2)", x, low, high)

    def fill_nan(self, x):
        need(x.dtype in FLOATS)
        value = self.scalar()
        filled = elements.where(elements.unary("isnan", x), elements.cast(value, x.dtype), x)
        return filled.sql("tensor_fill_nan($0, $1)", x, value)

    def cast(self, x):
        dtype = self.choice([*DTYPES, *FLOATS])
        return elements.cast(x, dtype).sql(f"tensor_cast($0, '{dtype}')", x)

    def axis(self, x):
        """A random axis, SQL for it, and its size in each row."""
        need(x.rank > 0)
        axis = self.random.randrange(x.rank)
        dim = self.choice([x.names[axis] or axis, axis, axis - x.rank])
        return axis, repr(dim), [shape[axis] for shape in x.shapes]

    def dims(self, x, axes):
        dims = [x.names[axis] for axis in axes] if all(x.names) and self.coin() else list(axes)
        return repr(dims[0] if len(dims) == 1 and self.coin() else dims)

    def permute(self, x):
        need(x.rank > 1)
        order = self.some(range(x.rank), x.rank)
        moved = viewed(x, lambda row, _: row.transpose(0, *np.add(order, 1)), [x.names[i] for i in order])
        return moved.sql(f"tensor_permute($0, {self.dims(x, order)})", x)

    def picked(self, x, axis, key):
        """`key` is a slice or a list of indices. Labels follow, and must stay distinct."""
        labels = x.labels.get(x.names[axis])
        if labels:
            labels = np.array(labels)[key].tolist()
            need(0 < len(labels) == len(set(labels)))
        return viewed(x, lambda row, _: row[(np.s_[:],) * (axis + 1) + (key,)], None, {x.names[axis]: labels})

    def slice(self, x):
        axis, dim, sizes = self.axis(x)
        step, margin = self.choice([1, 1, 2, 3, -1, -2]), max(sizes) // 4 + 1
        ends = [
            self.choice([None, self.random.randint(0, margin)]),
            self.choice([None, -self.random.randint(1, margin)]),
        ]
        bounds = [*ends[:: 1 if step > 0 else -1], step]
        call = (
            f"tensor_slice($0, {dim}, {', '.join('NULL' if each is None else str(each) for each in bounds)})"
        )
        return self.picked(x, axis, slice(*bounds)).sql(call, x)

    def take(self, x):
        axis, dim, sizes = self.axis(x)
        need(min(sizes) > 0)
        indices = self.random.choices(
            range(-min(sizes), min(sizes)), k=self.random.randint(1, min(sizes[0] + 1, 9))
        )
        result = self.picked(x, axis, indices)
        labels = result.labels.get(x.names[axis])
        return result.sql(f"tensor_take($0, {dim}, {labels if labels and self.coin() else indices})", x)

    def indices(self, sizes, signed=True):
        need(min(sizes) > 0)
        return lambda _, shapes: [
            self.rng.integers(-n * signed, n, shape) for n, shape in zip(sizes, shapes, strict=True)
        ]

    def select(self, x):
        axis, dim, sizes = self.axis(x)
        index = self.leaf(x, [], "int64", draw=self.indices(sizes))
        if self.coin(0.7):
            index = self.literal(self.random.randrange(-min(sizes), min(sizes)))
        return lanes.gather(x, axis, index).sql(f"tensor_select($0, {dim}, $1)", x, index)

    def gather(self, x):
        need(all(x.names))
        axis, dim, sizes = self.axis(x)
        added = [self.near(min(sizes[0], 40))] * self.coin(0.7)
        axes = self.some([other for other in range(x.rank) if other != axis])
        index = self.leaf(x, axes, self.choice(["int32", "int64"]), added, self.indices(sizes))
        return lanes.gather(x, axis, index).sql(f"tensor_gather($0, {dim}, $1)", x, index)

    def reshaped(self, x, start, stop, names, sizes):
        """The axes from `start` to `stop` become `names`, with the sizes that follow from their product."""
        need(all(x.names))

        def row(bounds, _):
            shape = bounds.shape[1:]
            return bounds.reshape(2, *shape[:start], *sizes(math.prod(shape[start:stop])), *shape[stop:])

        return viewed(x, row, [*x.names[:start], *names, *x.names[stop:]])

    def flatten(self, x):
        need(x.rank > 1)
        start, name = self.random.randrange(x.rank - 1), self.fresh()
        stop = self.random.randint(start + 2, x.rank)
        call = f"tensor_flatten($0, {self.dims(x, range(start, stop))}, '{name}')"
        return self.reshaped(x, start, stop, [name], lambda size: [size]).sql(call, x)

    def unflatten(self, x):
        (axis, dim, sizes), names, way = self.axis(x), [self.fresh(), self.fresh()], self.choice([1, -1])
        known = self.choice([n for n in range(1, 8) if all(size % n == 0 for size in sizes)][-2:])
        call = f"tensor_unflatten($0, {dim}, {[known, -1][::way]}, {names})"
        return self.reshaped(x, axis, axis + 1, names, lambda size: [known, size // known][::way]).sql(
            call, x
        )

    def reduction(self, name, x):
        axes = self.some(range(x.rank), 1)[: self.choice([1, 1, 2, 4])]
        dims = "NULL" if len(axes) == x.rank and self.coin() else self.dims(x, axes)
        if self.coin(0.4):
            mask = self.mask(x, grows=False)
            return lanes.reduction(name, x, axes, mask).sql(f"tensor_{name}($0, {dims}, $1)", x, mask)
        return lanes.reduction(name, x, axes).sql(f"tensor_{name}($0, {dims})".replace(", NULL", ""), x)

    def lane_wise(self, name, x):
        axis, dim, _ = self.axis(x)
        return lanes.lane_wise(name, x, axis).sql(f"tensor_{name}($0, {dim})", x)

    def cross_entropy(self, x):
        (axis, dim, sizes), ignore = self.axis(x), self.choice([None, None, -100, 0])
        axes = [other for other in range(x.rank) if other != axis and all(x.names) and self.coin(0.8)]

        def draw(dtype, shapes):
            rows = self.indices(sizes, signed=False)(dtype, shapes)
            return [np.where(self.rng.random(row.shape) < 0.2, ignore or row, row) for row in rows]

        targets = self.leaf(x, axes, self.choice(["int32", "int64"]), draw=draw)
        call = f"tensor_cross_entropy($0, {dim}, $1{'' if ignore is None else f', {ignore}'})"
        return lanes.cross_entropy(x, axis, targets, ignore).sql(call, x, targets)

    def top_k(self, x):
        (axis, dim, sizes), part = self.axis(x), self.choice(["values", "indices"])
        need(all(x.without([axis])) and "top" not in x.without([axis]))
        k = min(*sizes, self.choice([1, 2, 3, 5, 40, self.random.randint(0, min(sizes))]))
        return lanes.top_k(x, axis, k, part).sql(f"tensor_top_k($0, {dim}, {k})['{part}']", x)

    def contraction(self, name, x):
        need(x.rank > 0)
        dtype, added = (
            self.choice([x.dtype, x.dtype, self.choice(DTYPES)]),
            [self.choice(SIZES)] * self.coin(0.7),
        )
        if not all(x.names):
            lead = x.rank > 2 and added and self.coin()
            shapes = [[*shape[-3:-2] * bool(lead), shape[-1], *added] for shape in x.shapes]
            other = self.unnamed(dtype, shapes, [0] * bool(lead and self.coin()))
            return lanes.contraction(name, x, other).sql(f"tensor_{name}($0, $1)", x, other)
        shared = self.some(range(x.rank), 1)
        other = self.grow(
            self.leaf(x, shared, dtype, added), self.coin(0.3), [*elements.UNARY, "cast", "permute"]
        )
        a, b = self.some([x, other], 2)
        dims = [x.names[axis] for axis in self.some(shared, 1)]
        given = "" if len(dims) == len(shared) and self.coin(0.7) else f", {dims}"
        return lanes.contraction(name, a, b, dims).sql(f"tensor_{name}($0, $1{given})", a, b)

    def step(self, name, x):
        families = {
            self.unary: elements.UNARY,
            self.binary: BINARY,
            self.reduction: lanes.REDUCTIONS,
            self.lane_wise: lanes.LANE_WISE,
            self.contraction: ["dot", "cosine"],
        }
        family = next((method for method, names in families.items() if name in names), None)
        result = family(name, x) if family else getattr(self, name)(x)
        need(self.is_small(result))
        return result

    def is_small(self, x):
        return x.rank < 6 and max(map(math.prod, x.shapes)) <= 3 * self.most

    def grow(self, x, count, steps=FUNCTIONS + SIMPLE):
        """Up to `count` more calls. Few of them may wipe out what the earlier ones computed."""
        for _ in range(20 * count * self.is_small(x)):
            with suppress(Unfit):
                result = self.step(self.choice(steps), x)
                need(is_telling(result) or not is_telling(x) or self.coin(0.05))
                x, count = result, count - 1
            if not count:
                break
        return x

    def around(self, name, start, before=0, after=0):
        """A call of `name` among random ones, on what `start` gives. None if nothing fits."""
        for attempt in range(40):
            with suppress(Unfit):
                result = self.step(name, self.grow(start(), before, SIMPLE))
                need(is_telling(result) or attempt > 10)
                return self.grow(result, after)
