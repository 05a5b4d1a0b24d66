"""Seeded random expressions give what the NumPy model allows, with fusion and without.

Set EXPRESSION_SEEDS to run more seeds than the default one.
"""

import math

import numpy as np
import pytest
from model import lanes
from model.expressions import ALONG_DIMS, ELEMENT_WISE, FUNCTIONS, SIMPLE, Expressions
from model.operands import ROWS
from model.queries import check, random_tests
from support import DTYPES, FLOATS

pytestmark = random_tests

# Tiles hold 1,024 to 4,096 elements. These counts of rows and shapes cross their edges on each axis.
TILED = {
    "inner": (ROWS, [2, 4099]),
    "whole_tiles": (ROWS, [8192]),
    "middle": (ROWS, [2, 1543, 3]),
    "outer": (ROWS, [4111, 2]),
    "square": (ROWS, [97, 101]),
    "rows": (1531, [3]),
    "rows_of_matrices": (307, [5, 7]),
}


def refusals(dtype):
    return {"neg", "abs", "relu", "fill_nan"} if dtype == "bool" else {"not", "and", "or", "fill_nan"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_function_on_a_dtype(session, rng, seed, dtype):
    """Lanes are longer than the widest vector of bytes, and no multiple of any."""
    draw = Expressions(rng)
    starts = [draw.start(dtype, shape, named=True, fixed=True) for shape in [[3, 67], [67, 3]] * 3]
    results = {name: draw.around(name, lambda: draw.choice(starts)) for name in [*ELEMENT_WISE, *ALONG_DIMS]}
    refused = {name for name, result in results.items() if result is None}
    assert refused <= refusals(dtype) | ({"neg"} if dtype[0] == "u" else set())
    check(draw, session, [result for result in results.values() if result])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_among_others(session, rng, seed, name):
    for split, before, after in [(0, 2, 2), (0.5, 1, 2)]:
        draw = Expressions(rng)
        dtypes = ["bool"] if name in ("and", "or", "not") else [*DTYPES, *FLOATS * 2]
        result = draw.around(name, lambda d=draw, own=dtypes: d.start(d.choice(own)), before, after)
        check(draw, session, [result], split)


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed", "by_row"])
@pytest.mark.parametrize("layout", TILED)
def test_across_tiles(session, rng, seed, layout, fixed):
    rows, shape = TILED[layout]
    draw = Expressions(rng, rows, math.prod(shape))
    starts = [draw.start(dtype, shape, fixed=fixed) for dtype in ["float32", *draw.random.sample(DTYPES, 2)]]
    names = draw.random.sample(SIMPLE, 2) + draw.random.sample(ALONG_DIMS, 5)
    results = [
        draw.around(name, lambda: draw.choice(starts), draw.choice([0, 1, 2]), draw.coin()) for name in names
    ]
    check(draw, session, [result for result in results if result], split=0.1)


@pytest.mark.parametrize(
    "sides",
    [(1, 150, 1), (1, 67, 149), (131, 33, 1), (97, 1, 65), (5, 1109, 37), (64, 128, 96), (149, 151, 131)],
    ids=str,
)
def test_matrix_products(session, rng, seed, sides):
    """Each side is stored either way round, and the right one is also a constant, as weights are."""
    draw, (m, k, n), results = Expressions(rng), sides, []
    for name, dtype in [("dot", "float32"), ("dot", "float64"), ("dot", None), ("cosine", None)]:
        dtype = dtype or draw.choice(DTYPES)
        heights = [m, *(draw.near(m) for _ in range(ROWS - 1))] if draw.coin(0.3) else [m] * ROWS
        shapes = [[(height, k) for height in heights], [(k, n)] * ROWS]
        least, scale = (0 if dtype[0] in "bu" else -9), (4 if dtype in FLOATS else 1)
        left, right = (
            [np.asarray(rng.integers(least, 2 if dtype == "bool" else 10, shape) / scale) for shape in each]
            for each in shapes
        )
        names = draw.choice([(["m", "k"], ["k", "n"]), ([None] * 2, [None] * 2)])
        a, b = draw.column(left, dtype, names[0]), draw.placed(right, dtype, names[1], {})
        if all(a.names):
            a, b = (draw.grow(x, draw.coin(), ["permute"]) for x in (a, b))
        product = lanes.contraction(name, a, b, ["k"] if all(a.names) else None)
        results.append(product.sql(f"tensor_{name}($0, $1)", a, b))
    check(draw, session, results)
