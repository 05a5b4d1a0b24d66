"""Every operation, on seeded random columns of every dtype, rank and layout, gives what NumPy gives."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from dtypes import result_dtype
from support import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_rows,
    collated,
    column,
    dim_names,
    random_array,
    refused,
    resized,
    stored,
    to_rows,
    variable_column,
)

# Empty and single, and each side of the widths of vectors and tiles.
SIZES = [0, 1, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 63, 64, 65]
MOST_ELEMENTS = 5000
ROWS = 7

every_dtype = pytest.mark.parametrize("dtype", DTYPES)


@dataclass
class Case:
    """The column `x` of the table `t`, or an expression over it, with the rows that it should give."""

    sql: str
    rows: list
    names: list
    dtype: str
    rtol: float = 0

    def then(self, sql, function, names=None, dtype=None, rtol=0):
        """`sql` has `$` for this expression, and `function` takes a row and its id."""
        rows = [
            None if row is None else np.asarray(function(row, index)) for index, row in enumerate(self.rows)
        ]
        return Case(
            sql.replace("$", self.sql),
            rows,
            self.names if names is None else names,
            dtype or self.dtype,
            rtol,
        )

    def dim(self, rng, axis):
        """An axis as its name, its position or its position from the end."""
        return [repr(self.names[axis]), str(axis), str(axis - len(self.names))][rng.integers(3)]

    def dims(self, rng, axes):
        """A list of axes, all as names or all as positions."""
        return str([self.names[axis] for axis in axes] if rng.integers(2) else list(axes))

    def without(self, axes):
        return [name for axis, name in enumerate(self.names) if axis not in axes]

    def check(self, session, rest="FROM t"):
        found = column(session, f"SELECT {self.sql} {rest}")
        assert_rows(found, self.rows, self.rtol, f"of {self.sql}")
        assert not self.names or dim_names(found.type) == self.names


def draw(session, rng, dtype, rank, varying=(), nulls=True):
    """Registers `t`, with `id`, `x` and a `mask` of the same shape. Gives `x` and the masks."""
    shape = rng.choice(SIZES, rank).tolist()
    while np.maximum(shape, 1).prod() > MOST_ELEMENTS:
        shape = rng.choice(SIZES, rank).tolist()
    names, sizes = list("abcd"[:rank]), [None if axis in varying else size for axis, size in enumerate(shape)]

    def row():
        own = [
            rng.choice([0, 1, size, size, size + 1]) if axis in varying else size
            for axis, size in enumerate(shape)
        ]
        return None if nulls and rng.random() < 0.2 else random_array(rng, dtype, own)

    rows = [row() for _ in range(ROWS)]
    masks = [None if row is None else random_array(rng, "bool", row.shape) for row in rows]
    columns = {"x": stored(rng, rows, dtype, sizes, names), "mask": stored(rng, masks, "bool", sizes, names)}
    session.register("t", pa.table({"id": range(ROWS), **columns}))
    return Case("x", rows, names, dtype), masks


def some_axes(rng, rank, least=0):
    return rng.permutation(rank)[: rng.integers(min(least, rank), rank + 1)].tolist()


def cases(session, rng, dtype, lowest_rank=0, nulls=True):
    """A column of each rank with a fixed shape, and one with some sizes by row."""
    for rank in range(lowest_rank, 5):
        for varying in [[], some_axes(rng, rank, 1)][: rank + 1]:
            yield draw(session, rng, dtype, rank, varying, nulls)


def reduced(array, axes, mean, mask=True):
    axes, mask = tuple(axes), np.broadcast_to(mask, array.shape)
    total = np.sum(array, axes, "float64" if mean or array.dtype.kind == "f" else None, where=mask)
    with np.errstate(invalid="ignore"):
        return np.asarray(total / mask.sum(axes) if mean else total).astype(
            result_dtype(array.dtype.name, mean)
        )


def swap(rng, x):
    first, second = rng.integers(len(x.names), size=2).tolist()
    names = list(x.names)
    names[first], names[second] = names[second], names[first]
    return x.then(
        f"tensor_swap($, {x.dim(rng, first)}, {x.dim(rng, second)})",
        lambda row, _: row.swapaxes(first, second),
        names,
    )


def permute(rng, x):
    order = rng.permutation(len(x.names)).tolist()
    return x.then(
        f"tensor_permute($, {x.dims(rng, order)})",
        lambda row, _: row.transpose(order),
        [x.names[axis] for axis in order],
    )


def select(rng, x):
    axis = int(rng.integers(len(x.names)))
    size = min((row.shape[axis] for row in x.rows if row is not None), default=0)
    if size == 0:
        return x
    by_row, start = rng.integers(2), int(rng.integers(2 * size))
    index = f"(id + {start}) % {2 * size} - {size}" if by_row else start - size
    return x.then(
        f"tensor_select($, {x.dim(rng, axis)}, {index})",
        lambda row, id: row.take((id * by_row + start) % (2 * size) - size, axis),
        x.without([axis]),
    )


def pad(rng, x):
    side, rank = str(rng.choice(["right", "left"])), len(x.names)
    by_name, lengths_by_row, value_by_row = rng.integers(2, size=3)
    axes = some_axes(rng, rank, 1) if by_name else range(rank)
    lengths = {axis: int(rng.choice(SIZES[: 12 if rank > 2 else None])) for axis in axes}
    items = [
        f"{x.names[axis]}: " * by_name + f"{size}" + " + id % 2" * lengths_by_row
        for axis, size in lengths.items()
    ]
    given = ("{%s}" if by_name else "[%s]") % ", ".join(items)

    def padded(row, id):
        shape = [
            lengths[axis] + id % 2 * lengths_by_row if axis in lengths else row.shape[axis]
            for axis in range(rank)
        ]
        return resized(row, shape, id % 2 if value_by_row else 1, side)

    return x.then(f"tensor_pad($, {given}, {'id % 2' if value_by_row else 1}, '{side}')", padded)


def cast(rng, x):
    dtype = str(rng.choice(["bool", "int32", "int64", "float32", "float64"]))
    return x.then(f"tensor_cast($, '{dtype}')", lambda row, _: row.astype(dtype), dtype=dtype)


def reduce(rng, x, mean=False):
    axes = some_axes(rng, len(x.names), 1)
    dims = rng.choice(["", ", NULL"]) if len(axes) == len(x.names) else f", {x.dims(rng, axes)}"
    return x.then(
        f"tensor_{'mean' if mean else 'sum'}(${dims})",
        lambda row, _: reduced(row, axes, mean),
        x.without(axes),
        result_dtype(x.dtype, mean),
        rtol=1e-6 * mean,
    )


def average(rng, x):
    return reduce(rng, x, mean=True)


@every_dtype
@pytest.mark.parametrize("step", [swap, permute, select, pad, cast, reduce, average])
def test_one_operation(session, rng, dtype, step):
    for x, _ in cases(session, rng, dtype, lowest_rank=int(step in (swap, permute, select, pad))):
        step(rng, x).check(session)


@every_dtype
@pytest.mark.parametrize("seed", range(2))
def test_a_chain(session, rng, dtype, seed):
    for x, _ in cases(session, rng, dtype, lowest_rank=1):
        for step in [*rng.choice([swap, permute, select, pad, cast, reduce], 4), rng.choice([swap, average])]:
            x = step(rng, x) if x.names else x
        x.check(session)


@every_dtype
@pytest.mark.parametrize("function", ["sum", "mean"])
def test_a_mask_is_aligned_by_name(session, rng, dtype, function):
    for x, masks in cases(session, rng, dtype):
        mask = Case("mask", masks, x.names, "bool")
        for step in (permute, select):
            mask = step(rng, mask) if mask.names and rng.integers(2) else mask
        axes = some_axes(rng, len(x.names), 1)

        def masked(row, id, x=x, mask=mask, axes=axes):
            aligned = mask.rows[id].transpose(np.argsort(mask.names))
            missing = [axis for axis, name in enumerate(x.names) if name not in mask.names]
            return reduced(row, axes, function == "mean", np.expand_dims(aligned, missing))

        sql = f"tensor_{function}($, {x.dims(rng, axes) if axes else 'NULL'}, {mask.sql})"
        x.then(sql, masked, x.without(axes), rtol=1e-6).check(session)


# For each form of aggregate: what follows the call, the rest of the query, and the ids behind each result.
IDS = list(range(ROWS))
FORMS = {
    "all": ("", "FROM t", [IDS]),
    "grouped": ("", "FROM t GROUP BY id % 3 ORDER BY id % 3", [IDS[group::3] for group in range(3)]),
    "filter": ("FILTER (WHERE id <> 2)", "FROM t", [[id for id in IDS if id != 2]]),
    "grouped filter": (
        "FILTER (WHERE id IN (0, 2, 3))",
        "FROM t GROUP BY id % 3 ORDER BY id % 3",
        [[0, 3], [], [2]],
    ),
    "no rows": ("", "FROM t WHERE id < 0", [[]]),
    "running": ("OVER (ORDER BY id)", "FROM t ORDER BY id", [IDS[: id + 1] for id in IDS]),
    "sliding": (
        "OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING)",
        "FROM t ORDER BY id",
        [IDS[max(id - 2, 0) : id] for id in IDS],
    ),
    "partition": (
        "OVER (PARTITION BY id % 2 ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
        "FROM t ORDER BY id",
        [IDS[id % 2 :: 2] for id in IDS],
    ),
}


def check_aggregate(session, form, x, call, names, function, rtol=0):
    after, rest, groups = FORMS[form]
    members = [[x.rows[id] for id in ids if x.rows[id] is not None] for ids in groups]
    Case(
        f"{call} {after}", [function(rows) if rows else None for rows in members], names, x.dtype, rtol
    ).check(session, rest)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("function", ["sum", "mean"])
def test_sums_over_rows(session, rng, form, function):
    for index, dtype in enumerate(rng.permutation(DTYPES).tolist()):
        pooled = some_axes(rng, index % 5)
        x, _ = draw(session, rng, dtype, index % 5, varying=pooled[: rng.integers(3)])

        def pool(rows, pooled=pooled):
            def flat(row):
                moved = np.moveaxis(row, pooled, range(len(pooled)))
                return moved.reshape(math.prod(moved.shape[: len(pooled)]), *moved.shape[len(pooled) :])

            return reduced(np.concatenate([flat(row) for row in rows]), [0], function == "mean")

        call = f"tensor_{function}_agg(x{f', {x.dims(rng, pooled)}' if pooled else ''})"
        check_aggregate(session, form, x, call, x.without(pooled), pool, rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("side", ["right", "left"])
def test_collate_and_its_mask(session, rng, form, side):
    order = "" if "OVER" in FORMS[form][0] else " ORDER BY id"
    for index, dtype in enumerate(rng.permutation(DTYPES).tolist()):
        rank = index % 5
        varying = some_axes(rng, rank)
        x, _ = draw(session, rng, dtype, rank, varying, nulls=False)
        call = f"tensor_collate(x, {x.dims(rng, varying) if varying else 'NULL'}, 1, '{side}'{order})"
        check_aggregate(session, form, x, call, ["batch", *x.names], lambda rows: collated(rows, 1, side))
        for axis in varying[:1]:

            def mask(rows, axis=axis):
                return collated([np.ones(row.shape[axis], bool) for row in rows], False, side)

            call = f"tensor_collate_mask(x, {x.dim(rng, axis)}, '{side}'{order})"
            check_aggregate(session, form, x, call, ["batch", x.names[axis]], mask)


def register(session, *rows):
    """Registers `t`, with `id` and these rows as `x`."""
    first = next(row for row in rows if row is not None)
    session.register(
        "t", pa.table({"id": range(len(rows)), "x": variable_column(rows, first.dtype, [None] * first.ndim)})
    )


def test_collate_follows_order_by(session):
    rows = [np.arange(size) for size in (2, 5, 0, 3)]
    register(session, *rows)
    assert_rows(column(session, "SELECT tensor_collate(x ORDER BY id DESC) FROM t"), [collated(rows[::-1])])


def test_a_longer_list_of_lengths_adds_dimensions(session):
    register(session, np.array([7, 8]))
    assert_rows(column(session, "SELECT tensor_pad(x, [3, 2]) FROM t"), [np.array([[7, 0], [8, 0], [0, 0]])])


@pytest.mark.parametrize(
    ("call", "second", "causes"),
    [
        ("tensor_collate(x)", None, ["a row is null", "IS NOT NULL"]),
        ("tensor_collate_mask(x, 0)", None, ["a row is null", "IS NOT NULL"]),
        ("tensor_collate(x, [0])", (2, 4), ["sizes 3 and 4", "not among those to pad"]),
        ("tensor_sum_agg(x)", (3, 2), ["[2, 3]", "[3, 2]"]),
        ("tensor_mean_agg(x, 0)", (5, 4), ["[3]", "[4]", "pool the dimensions that differ"]),
        ("tensor_select(x, 0, -2)", (1, 3), ["index -2 is out of range", "size is 1"]),
        ("tensor_pad(x, [id - 1, 3])", (2, 3), ["length -1 is negative"]),
        ("tensor_sum(x, 1, [true, false, true])", (2, 4), ["mask", "3", "4"]),
    ],
)
def test_rows_that_do_not_fit(session, call, second, causes):
    register(session, np.ones((2, 3)), second and np.ones(second))
    with refused(*causes):
        column(session, f"SELECT {call} FROM t")


def edge_values(dtype):
    """The limits of every dtype and their neighbours, as far as this dtype holds them."""
    limits = [
        sign * 2**bits + step
        for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        return np.array(
            [
                value
                for value in [*limits, 65519, 65520]
                if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
            ],
            dtype,
        )
    fractions = [-0.9, 0.5, 1e-30, 127.9, -128.9, 255.9, 65519.9, 65520, 1e39, np.nan, np.inf, -np.inf]
    with np.errstate(over="ignore"):
        return np.unique(np.array([*map(float, limits), *fractions]).astype(dtype))


def fits(value, dtype):
    if dtype in INTEGERS:
        return bool(np.isfinite(value)) and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max
    with np.errstate(over="ignore"):
        return dtype == "bool" or np.isfinite(value.astype(dtype)) == np.isfinite(value)


@every_dtype
@pytest.mark.parametrize("target", DTYPES)
def test_a_cast_converts_what_fits_and_refuses_the_rest(session, dtype, target):
    values, query = edge_values(dtype), f"SELECT tensor_cast(x, '{target}') FROM t"
    fitting = np.array([fits(value, target) for value in values])
    register(session, np.resize(values[fitting], 131))
    assert_rows(column(session, query), [np.resize(values[fitting], 131).astype(target)])

    # The nearest values beyond each limit, and those that are not finite, each among good values.
    beyond = np.sort(values[~fitting])
    for value in [*beyond[beyond < 0][-1:], *beyond[beyond > 0][:1], *beyond[~np.isfinite(beyond)]]:
        register(session, np.insert(np.zeros(130, dtype), 77, value))
        with refused(f"{target} cannot hold the value"):
            column(session, query)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float16_converts_exactly_and_rounds_ties_to_even(session, dtype):
    halves = np.arange(0x7C00, dtype="uint16").view("float16")
    register(session, halves)
    assert_rows(column(session, f"SELECT tensor_cast(x, '{dtype}') FROM t"), [halves.astype(dtype)])

    ties = (halves[:-1].astype(dtype) + halves[1:].astype(dtype)) / 2
    rows = [ties, -ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    register(session, *rows)
    assert_rows(
        column(session, "SELECT tensor_cast(x, 'float16') FROM t"), [row.astype("float16") for row in rows]
    )


# Ways to add up a column of values: as one row, along each axis of a matrix, and over rows.
SUMS = {
    "whole": (lambda values: [values], "tensor_sum(x)"),
    "inner": (lambda values: [np.tile(values, (9, 1))], "tensor_select(tensor_sum(x, 1), 0, 8)"),
    "outer": (lambda values: [np.tile(values, (9, 1)).T], "tensor_select(tensor_sum(x, 0), 0, 8)"),
    "rows": (lambda values: list(values.reshape(-1, 1)), "tensor_select(tensor_sum_agg(x), 0, 0)"),
    "pooled": (lambda values: np.array_split(values, 3), "tensor_sum_agg(x, 0)"),
}


def total(session, way, values):
    rows, call = SUMS[way]
    register(session, *rows(values))
    return to_rows(column(session, f"SELECT {call} FROM t"))[0].item()


@pytest.mark.parametrize("way", SUMS)
@pytest.mark.parametrize("dtype", INTEGERS[:3] + INTEGERS[4:7])
def test_narrow_integers_are_summed_in_64_bits(session, way, dtype):
    extreme = np.iinfo(dtype).min or np.iinfo(dtype).max
    assert total(session, way, np.full(1000, extreme, dtype)) == 1000 * extreme


@pytest.mark.parametrize("way", SUMS)
@pytest.mark.parametrize(
    ("dtype", "limit", "step"), [("int64", 2**63 - 1, 1), ("int64", -(2**63), -1), ("uint64", 2**64 - 1, 1)]
)
def test_an_integer_sum_reaches_its_limit_and_overflows_past_it(session, way, dtype, limit, step):
    assert total(session, way, np.array([limit - 69 * step] + [step] * 69, dtype)) == limit
    with refused(f"overflows {dtype}"):
        total(session, way, np.array([limit - 69 * step] + [step] * 70, dtype))


@pytest.mark.parametrize("call", ["tensor_mean(x)", "tensor_mean_agg(x, 0)"])
def test_a_mean_of_large_integers_does_not_overflow(session, call):
    register(session, np.full(70, 2**62))
    assert column(session, f"SELECT {call} FROM t").to_pylist() == [2.0**62]


@pytest.mark.parametrize("way", SUMS)
@pytest.mark.parametrize(("dtype", "rtol"), [("float16", 2e-7), ("float32", 2e-7), ("float64", 1e-15)])
def test_float_sums_are_as_accurate_as_pairwise_ones(session, way, dtype, rtol):
    values = np.full(20_000, 0.1, dtype)
    assert total(session, way, values) == pytest.approx(math.fsum(values.tolist()), rel=rtol, abs=0)


@pytest.mark.parametrize("way", SUMS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_propagate(session, way, dtype):
    for specials in ([np.nan], [np.inf], [np.inf, -np.inf]):
        values = np.array([1] * 40 + specials + [1] * 40, dtype)
        np.testing.assert_equal(total(session, way, values), sum(specials))


def test_a_masked_nan_does_not_count(session):
    register(session, np.array([1, np.nan, np.inf, 3]))
    assert column(session, "SELECT tensor_mean(x, 0, [true, false, false, true]) FROM t").to_pylist() == [2]


def test_a_sliding_frame_never_subtracts(session):
    values = [1e30, 1, np.nan, 2, 3, 4]
    register(session, *np.array(values).reshape(-1, 1))
    found = column(session, "SELECT tensor_sum_agg(x) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t ORDER BY id")
    assert_rows(found, [np.array([sum(values[max(id - 1, 0) : id + 1])], "float64") for id in range(6)])
