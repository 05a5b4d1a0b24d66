"""Seeded random chains of shape, index and joining functions give what NumPy and einops give.

Set CHAIN_SEEDS to run more seeds than the default one.
"""

import math
import os
import random

import einops
import numpy as np
import pyarrow as pa
import pytest
from dtypes import promoted
from support import DTYPES, assert_rows, dim_names, random_array, resized, stored

ROWS = 5
IDS = range(ROWS)
SIZES = [0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 6, 9, 17]
MOST_ELEMENTS = 2000

pytestmark = [
    pytest.mark.parametrize("seed", range(int(os.environ.get("CHAIN_SEEDS", "1")))),
    pytest.mark.parametrize("dtype", DTYPES),
]


class Chain:
    """Calls on the column `x`, and the rows, names and labels that they should give. Row 0 is never null.

    Each step adds one call and returns True, or returns nothing if it does not apply to these rows.
    """

    def __init__(self, rng, dtype, rank, nulls=True):
        self.rng, self.random, self.nulls = rng, random.Random(int(rng.integers(2**63))), nulls
        self.calls, self.columns, self.count = [], {"id": pa.array(IDS)}, 0
        shape = self.random.choices(SIZES, k=rank)
        while math.prod(size + 1 for size in shape) > MOST_ELEMENTS:
            shape = self.random.choices(SIZES, k=rank)
        varying = self.some(range(rank)) if self.coin() else []
        shapes = [[self.near(n) if axis in varying else n for axis, n in enumerate(shape)] for _ in IDS]
        self.dtype, self.names, self.labels = dtype, [self.fresh() for _ in shape], {}
        self.rows = self.arrays(dtype, shapes)
        self.columns["x"] = self.store(self.rows, self.names)
        self.start = "x"
        for axis, name in enumerate(self.names):
            if axis not in varying and shape[axis] and self.coin(0.4):
                self.labels[name] = [self.fresh("k") for _ in range(shape[axis])]
                self.start = f"tensor_label({self.start}, '{name}', {self.labels[name]})"

    def coin(self, chance=0.5):
        return self.random.random() < chance

    def some(self, items, least=0):
        return self.random.sample(list(items), self.random.randint(least, len(items)))

    def shuffled(self, items):
        return self.some(items, len(items))

    def near(self, size):
        return self.random.choice([0, 1, size, size, size + 1, size + 1])

    def fresh(self, prefix="d"):
        self.count += 1
        return f"{prefix}{self.count}"

    @property
    def rank(self):
        return len(self.names)

    @property
    def shapes(self):
        """The shape of each row, with that of row 0 for null ones."""
        return [(self.rows[0] if row is None else row).shape for row in self.rows]

    def sizes(self, axis):
        return [shape[axis] for shape in self.shapes]

    def axis(self):
        """A random axis, and its name, its position or its position from the end."""
        axis = self.random.randrange(self.rank)
        return axis, repr(self.random.choice([self.names[axis] or axis, axis, axis - self.rank]))

    def dims(self, axes):
        return [self.names[axis] for axis in axes] if self.coin() else list(axes)

    def spliced(self, start, stop, names=()):
        return [*self.names[:start], *names, *self.names[stop:]]

    def arrays(self, dtype, shapes):
        return [
            None if id and self.nulls and self.coin(0.15) else random_array(self.rng, dtype, shapes[id])
            for id in IDS
        ]

    def store(self, rows, names):
        """A sliced and chunked column. Sizes on which the rows agree are usually fixed in its type."""
        shapes, loose = [row.shape for row in rows if row is not None], self.coin(0.25)
        sizes = [None if loose or len(set(each)) > 1 else each[0] for each in zip(*shapes, strict=True)]
        return stored(self.rng, rows, rows[0].dtype.name, sizes, names)

    def column(self, values, kind=None):
        name = self.fresh("c")
        self.columns[name] = values if kind is None else pa.array(values, kind)
        return name

    def argument(self, values, by_row, kind="int64"):
        """SQL for one value a row: a new column, or else row 0's as a literal."""
        if by_row:
            return self.column(values, kind), values
        return "NULL" if values[0] is None else repr(values[0]), values[:1] * ROWS

    def operand(self, rows, names, labels, free=None):
        """SQL for these rows, with the dimensions, and the labels of all but `free`, in another order."""
        given = {name: labels[name] for name in names if name in labels and (name == free or self.coin(0.8))}
        for name in given.keys() - {free}:
            given[name] = given[name][::-1] if len(given[name]) < 3 else given[name][1:] + given[name][:1]
            moved, axis = [labels[name].index(label) for label in given[name]], names.index(name)
            rows = [None if row is None else row.take(moved, axis) for row in rows]
        order = self.shuffled(range(len(names)))
        rows = [None if row is None else row.transpose(order) for row in rows]
        sql = self.column(self.store(rows, [names[axis] for axis in order]))
        for name, own in given.items():
            sql = f"tensor_label({sql}, '{name}', {own})"
        return sql

    def then(self, call, function, names=None, labels=None, needs=()):
        """`call` has `$` for the tensor, and `function` takes a row and its id. Nulls in `needs` spread."""
        self.rows = [
            None if any(rows[id] is None for rows in [self.rows, *needs]) else np.asarray(function(row, id))
            for id, row in enumerate(self.rows)
        ]
        self.names = self.names if names is None else names
        labels = self.labels | (labels or {})
        self.labels = {name: labels[name] for name in self.names if labels.get(name) is not None}
        self.dtype = self.rows[0].dtype.name
        self.calls.append(call)
        return True

    def swap(self):
        (first, one), (second, other), names = self.axis(), self.axis(), list(self.names)
        names[first], names[second] = names[second], names[first]
        return self.then(f"tensor_swap($, {one}, {other})", lambda row, _: row.swapaxes(first, second), names)

    def permute(self):
        order = self.shuffled(range(self.rank))
        names = [self.names[axis] for axis in order]
        return self.then(f"tensor_permute($, {self.dims(order)})", lambda row, _: row.transpose(order), names)

    def divisor(self, axis):
        return self.random.choice([n for n in (1, 2, 3, 4) if all(s % n == 0 for s in self.sizes(axis))][-2:])

    def rearrange(self):
        start, stop = sorted(self.random.choices(range(self.rank + 1), k=2))
        hidden = self.names[start:stop] if (dots := self.coin()) else []
        left, sizes, labels = [], {}, {}
        by_name = self.coin()
        for axis, name in enumerate(self.spliced(start, stop, ["..."]) if dots else self.names):
            axis += (stop - start - 1) * (dots and axis > start)
            if name == "...":
                left.append([name])
            elif set(self.sizes(axis)) == {1} and self.coin():
                left.append([])
            elif self.rank + len(sizes) < 6 and self.coin(0.3):
                left.append([self.fresh(), self.fresh()])
                sizes[self.random.choice(left[-1])] = self.divisor(axis)
            else:
                left.append([name if by_name else self.fresh()])
                labels[left[-1][0]] = self.labels.get(name)
        right = []
        for key in self.shuffled([key for group in left for key in group]):
            if right and self.coin(0.3):
                right[-1].append(key)
            else:
                right.append([key])
        if self.coin(0.3):
            right.insert(self.random.randint(0, len(right)), [])

        def written(groups):
            empty = self.random.choice(["1", "()"])
            return " ".join(f"({' '.join(g)})" if len(g) > 1 else g[0] if g else empty for g in groups)

        names = []
        for group in right:
            parts = [part for key in group for part in (hidden if key == "..." else [key])]
            names += parts if group == ["..."] else ["_".join(parts) or None]
        pattern = f"{written(left)} -> {written(right)}"
        call = f"tensor_rearrange($, '{pattern}'{f', {sizes}' if sizes else ''})"
        if None in names:
            axis = names.index(None)
            names[axis] = self.fresh()
            call = f"tensor_rename({call}, {axis}, '{names[axis]}')"
        return self.then(call, lambda row, _: einops.rearrange(row, pattern, **sizes), names, labels)

    def flatten(self):
        start, stop = sorted(self.random.sample(range(self.rank + 1), 2))
        name = self.fresh()
        return self.then(
            f"tensor_flatten($, {self.dims(range(start, stop))}, '{name}')",
            lambda row, _: row.reshape(
                *row.shape[:start], math.prod(row.shape[start:stop]), *row.shape[stop:]
            ),
            self.spliced(start, stop, [name]),
            {name: self.labels.get(self.names[start]) if stop == start + 1 else None},
        )

    def unflatten(self):
        axis, dim = self.axis()
        known, names = self.divisor(axis), [self.fresh(), self.fresh()]
        whole = len(set(self.sizes(axis))) == 1 and self.coin()
        sizes = self.shuffled([known, self.sizes(axis)[0] // known if whole else -1])

        def split(row, _):
            parts = [row.shape[axis] // known if size < 0 else size for size in sizes]
            return row.reshape(*row.shape[:axis], *parts, *row.shape[axis + 1 :])

        call = f"tensor_unflatten($, {dim}, {sizes}, {names})"
        return self.then(call, split, self.spliced(axis, axis + 1, names))

    def squeeze(self):
        if ones := [axis for axis in range(self.rank) if set(self.sizes(axis)) == {1}]:
            axes = tuple(self.some(ones, 1))
            names = [name for axis, name in enumerate(self.names) if axis not in axes]
            return self.then(f"tensor_squeeze($, {self.dims(axes)})", lambda row, _: row.squeeze(axes), names)

    def position(self):
        axis = self.random.randint(0, self.rank)
        return axis, axis - (self.rank + 1) * self.coin()

    def unsqueeze(self):
        (axis, position), name = self.position(), self.fresh()
        call = f"tensor_unsqueeze($, '{name}', {position})"
        return self.then(call, lambda row, _: np.expand_dims(row, axis), self.spliced(axis, axis, [name]))

    def expand_like(self):
        axis, name, size = self.random.randint(0, self.rank), self.fresh(), self.random.randint(1, 3)
        labels = {name: [self.fresh("k") for _ in range(size)]} if self.coin() else {}
        counts = [size if labels else self.near(size) for _ in IDS]
        before = self.names[:axis][-1:]
        rows = self.arrays("int8", [[2] * len(before) + [count] for count in counts])
        other = self.column(self.store(rows, [*before, name]))
        other = f"tensor_label({other}, -1, {labels[name]})" if labels else other
        return self.then(
            f"tensor_expand_like($, {other}, '{name}')",
            lambda row, id: np.expand_dims(row, axis).repeat(counts[id], axis),
            self.spliced(axis, axis, [name]),
            labels,
            [rows],
        )

    def cast(self):
        dtype = self.random.choice(DTYPES)
        if dtype[0] != "u" or all(row is None or (row >= 0).all() for row in self.rows):
            return self.then(f"tensor_cast($, '{dtype}')", lambda row, _: row.astype(dtype))

    def others(self, free=None):
        """SQL for one or two operands to join, their rows, the dtype of the result and `free`'s labels."""
        sqls, parts, dtype, joined = [], [], self.dtype, self.labels.get(free)
        for _ in range(self.random.randint(1, 2)):
            own = self.random.choice([dtype, self.random.choice([d for d in DTYPES if promoted(dtype, d)])])
            size, by_row = self.random.randint(bool(joined), 3), not joined and self.coin()
            shapes = [
                [
                    n if name != free else self.near(size) if by_row else size
                    for name, n in zip(self.names, shape, strict=True)
                ]
                for shape in self.shapes
            ]
            labels = {free: [self.fresh("k") for _ in range(size)]} if joined else {}
            parts.append(self.arrays(own, shapes))
            sqls.append(self.operand(parts[-1], self.names, self.labels | labels, free))
            dtype, joined = promoted(dtype, own), joined and joined + labels[free]
        return sqls, parts, dtype, joined

    def concat(self):
        axis, dim = self.axis()
        name = self.names[axis]
        sqls, parts, dtype, labels = self.others(name)
        operator = list(self.labels) == [name] and self.coin(0.7)
        return self.then(
            f"($ || {' || '.join(sqls)})" if operator else f"tensor_concat($, {', '.join(sqls)}, {dim})",
            lambda row, id: np.concatenate([row, *(part[id] for part in parts)], axis).astype(dtype),
            labels={name: labels},
            needs=parts,
        )

    def stack(self):
        (axis, position), name = self.position(), self.fresh()
        sqls, parts, dtype, _ = self.others()
        return self.then(
            f"tensor_stack($, {', '.join(sqls)}, '{name}', {position})",
            lambda row, id: np.stack([row, *(part[id] for part in parts)], axis).astype(dtype),
            self.spliced(axis, axis, [name]),
            needs=parts,
        )

    def select(self):
        (axis, dim), by_row = self.axis(), self.coin()
        sizes, labels = self.sizes(axis), self.labels.get(self.names[axis])
        if min(sizes):
            drawn = [self.random.randrange(-n, n) for n in (sizes if by_row else [min(sizes)])]
            sql, indices = self.argument(drawn, by_row, self.random.choice(["int32", "int64"]))
            call = f"tensor_select($, {dim}, {sql})"
            if labels and not by_row:
                label = repr(labels[indices[0]])
                call = self.random.choice([call, f"tensor_select($, {dim}, {label})", f"($)[{label}]"])
            return self.then(call, lambda row, id: row.take(indices[id], axis), self.spliced(axis, axis + 1))

    def take(self):
        (axis, dim), by_row = self.axis(), self.coin()
        name, sizes = self.names[axis], self.sizes(axis)
        labels = None if by_row else self.labels.get(name)
        if self.coin(0.4) and (by_row or len(set(sizes)) == 1):
            masks = [[self.coin() for _ in range(size)] for size in sizes]
            sql, masks = self.argument(masks, by_row, pa.list_(pa.bool_()))
            indices = [np.flatnonzero(mask) for mask in masks]
        else:
            # Labels must stay distinct, so only an unlabelled result repeats positions.
            drawn = [
                [
                    i - n * self.coin()
                    for i in self.some(range(n)) * (1 if labels else self.random.randint(1, 2))
                ]
                for n in (sizes if by_row else [min(sizes)])
            ]
            sql, indices = self.argument(drawn, by_row, pa.list_(pa.int32()))
        call, labels = f"tensor_take($, {dim}, {sql})", labels and [labels[i] for i in indices[0]]
        if labels == []:
            return None
        if labels:
            call = self.random.choice([call, f"tensor_take($, {dim}, {labels})", f"($)[{labels}]"])
        return self.then(
            call, lambda row, id: row.take(np.array(indices[id], int), axis), labels={name: labels}
        )

    def slice(self):
        axis, dim = self.axis()
        name, reach = self.names[axis], max(self.sizes(axis)) + 1
        ends = [None] * reach + list(range(-reach, reach + 1))
        by_row = [self.coin(0.25) for _ in range(3)]
        sqls, bounds = zip(
            *(
                self.argument(self.random.choices(options, k=ROWS), varies)
                for options, varies in zip([ends, ends, [None, 1, 2, 3, -1, -1, -2]], by_row, strict=True)
            ),
            strict=True,
        )
        slices = [slice(*each) for each in zip(*bounds, strict=True)]
        labels = self.labels[name][slices[0]] if name in self.labels and not any(by_row) else None
        if labels != []:
            call = f"tensor_slice($, {dim}, {', '.join(sqls)})"
            return self.then(
                call, lambda row, id: row[(np.s_[:],) * axis + (slices[id],)], labels={name: labels}
            )

    def gather(self):
        axis, dim = self.axis()
        if not min(self.sizes(axis)):
            return None
        added = [self.fresh()] * self.coin()
        names = self.spliced(axis, axis + 1, added)
        own = [name for name in names if name in added or self.coin()]
        dtype, full, indices = self.random.choice(["int16", "int64"]), [], []
        for shape in self.shapes:
            out = dict(zip(self.names, shape, strict=True)) | dict.fromkeys(added, self.near(2))
            indices.append(self.rng.integers(-shape[axis], shape[axis], [out[name] for name in own], dtype))
            spread = [
                out[name] if name in own else 1 for name in self.spliced(axis, axis + 1, added or [None])
            ]
            full.append(indices[-1].reshape(spread))

        def gathered(row, id):
            result = np.take_along_axis(row, full[id], axis)
            return result if added else result.squeeze(axis)

        return self.then(
            f"tensor_gather($, {dim}, {self.operand(indices, own, self.labels)})", gathered, names
        )

    def lengths(self, axis):
        return self.argument([self.near(size + 1) for size in self.sizes(axis)], self.coin())

    def pad(self):
        if free := [name for name in self.names if name not in self.labels]:
            lengths = {name: self.lengths(self.names.index(name)) for name in self.some(free, 1)}
            (value, values), side = self.argument([1, 0, 1, 1, 0], self.coin()), self.side()

            def padded(row, id):
                pairs = zip(self.names, row.shape, strict=True)
                shape = [lengths[name][1][id] if name in lengths else size for name, size in pairs]
                return resized(row, shape, values[id], side)

            given = ", ".join(f"{name}: {sql}" for name, (sql, _) in lengths.items())
            return self.then(f"tensor_pad($, {{{given}}}, {value}, '{side}')", padded)

    def side(self):
        return self.random.choice(["right", "left"])

    def pad_mask(self):
        (axis, dim), side = self.axis(), self.side()
        if self.names[axis] not in self.labels:
            sql, lengths = self.lengths(axis)
            return self.then(
                f"tensor_pad_mask($, {dim}, {sql}, '{side}')",
                lambda row, id: resized(np.ones(row.shape[axis], bool), [lengths[id]], False, side),
                [self.names[axis]],
            )

    def full(self):
        """Spreads a tensor of rank 0."""
        names = [self.fresh() for _ in range(self.random.randint(1, 3))]
        drawn = [[self.near(3) for _ in names] for _ in IDS]
        sql, shapes = self.argument(drawn, self.coin(), pa.list_(pa.int64()))
        return self.then(f"tensor_full({sql}, $, {names})", lambda row, id: np.full(shapes[id], row), names)

    def grow(self, count):
        while count:
            large = self.rank > 5 or max(map(math.prod, self.shapes)) > MOST_ELEMENTS
            steps = SHRINKING if large else STEPS if self.rank else FROM_RANK_0
            count -= bool(getattr(self, self.random.choice(steps))())
        return self

    def nested(self):
        """A query for `id` and `x` with every call in one expression, which is fused."""
        sql = self.start
        for call in self.calls:
            sql = call.replace("$", sql)
        return f"SELECT id, {sql} AS x FROM t"

    def layered(self, session=None):
        """The same with one call a subquery. With a session, each is run and its result read back."""
        kept, sql = ", ".join(name for name in self.columns if name != "x"), "t"
        for index, call in enumerate([self.start, *self.calls]):
            sql = f"(SELECT {kept}, {call.replace('$', 'x')} AS x FROM {sql})"
            if session:
                session.register(f"step{index}", session.sql(f"SELECT * FROM {sql}").to_arrow())
                sql = f"step{index}"
        return f"SELECT id, x FROM {sql}"

    def check(self, session, query):
        """The column `x` of the query has these rows, names and labels."""
        session.register("t", pa.table(self.columns))
        labels = "".join(f", tensor_labels(x, {axis}) AS l{axis}" for axis in range(self.rank))
        try:
            found = session.sql(f"SELECT x{labels} FROM ({query})").to_arrow()
            assert_rows(found["x"], self.rows)
            assert not self.names or dim_names(found["x"].type) == self.names
            assert [each[0].as_py() for each in found.columns[1:]] == list(map(self.labels.get, self.names))
        except Exception as error:
            error.add_note(f"{query}\n{pa.table(self.columns).schema}")
            raise


FROM_RANK_0 = ["full", "full", "unsqueeze", "expand_like", "cast", "stack"]
SHRINKING = ["permute", "flatten", "squeeze", "select", "slice"]
STEPS = [
    *SHRINKING,
    *["swap", "unflatten", "unsqueeze", "expand_like", "cast", "stack", "pad", "pad_mask"],
    *["rearrange", "concat", "take", "gather"] * 2,
]


@pytest.mark.parametrize("rank", range(6))
def test_a_chain(session, rng, seed, dtype, rank):
    for count in (1 + rank % 2, 3, 4 + rank % 2):
        chain = Chain(rng, dtype, rank).grow(count)
        chain.check(session, chain.nested())
        if count == 3:
            chain.check(session, chain.layered(session if chain.coin() else None))


def ranked(rng, dtype, nulls=True):
    """Short chains whose results have at least one dimension."""
    for rank in (1, 2, 3, 5):
        chain = Chain(rng, dtype, rank, nulls).grow(1 + rank % 2)
        if not chain.rank:
            chain.full()
        yield chain


def test_unstack(session, rng, seed, dtype):
    for chain in ranked(rng, dtype):
        axis, dim = chain.axis()
        session.register("t", pa.table(chain.columns))
        found = session.sql(f"SELECT unnest(tensor_unstack(x, {dim})) FROM ({chain.nested()})").to_arrow()[0]
        rows = [
            np.asarray(part) for row in chain.rows if row is not None for part in np.moveaxis(row, axis, 0)
        ]
        assert_rows(found, rows, note=chain.nested())
        assert chain.rank == 1 or dim_names(found.type) == chain.spliced(axis, axis + 1)


def test_cells(session, rng, seed, dtype):
    for chain in ranked(rng, dtype):

        def cell(row, index, chain=chain):
            pairs = zip(chain.names, index, strict=True)
            keys = {name: chain.labels[name][i] if name in chain.labels else i for name, i in pairs}
            return keys | {"value": row[index].item()}

        session.register("t", pa.table(chain.columns))
        found = session.sql(f"SELECT tensor_cells(x) FROM ({chain.nested()})").to_arrow()[0]
        expected = [
            None if row is None else [cell(row, i) for i in np.ndindex(row.shape)] for row in chain.rows
        ]
        assert found.to_pylist() == expected, chain.nested()
        assert found.type.value_type.field("value").type == pa.from_numpy_dtype(chain.dtype)


def test_padding_lengths(session, rng, seed, dtype):
    for chain in ranked(rng, dtype):
        session.register("t", pa.table(chain.columns))
        found = session.sql(f"SELECT tensor_padding_lengths(x) FROM ({chain.nested()})").to_arrow()[0]
        assert found.to_pylist() == [np.max(chain.shapes, 0).tolist()], chain.nested()


@pytest.mark.parametrize("function", ["stack", "concat"])
def test_joining_rows(session, rng, seed, dtype, function):
    for chain in ranked(rng, dtype, nulls=False):
        free = [axis for axis, name in enumerate(chain.names) if name not in chain.labels]
        axis = chain.random.choice(free) if function == "concat" and free else None

        # One group for each shape, or each shape but for the joined dimension.
        keys = [tuple(n for other, n in enumerate(shape) if other != axis) for shape in chain.shapes]
        group = chain.column([keys.index(key) for key in keys], "int64")
        groups = [[chain.rows[id] for id in IDS[::-1] if keys[id] == key] for key in dict.fromkeys(keys)]
        if axis is None:
            call, chain.names = "tensor_stack_agg(x, 'member'", ["member", *chain.names]
            chain.rows = [np.stack(rows) for rows in groups]
        else:
            call, chain.rows = f"tensor_concat_agg(x, {axis}", [np.concatenate(rows, axis) for rows in groups]
        source = chain.nested().replace("SELECT id", f"SELECT id, {group} AS g")
        chain.check(
            session, f"SELECT {call} ORDER BY id DESC) AS x FROM ({source}) GROUP BY g ORDER BY g LIMIT 9"
        )
