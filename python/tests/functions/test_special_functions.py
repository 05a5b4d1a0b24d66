"""Trigonometry, activations, rounding, remainders and membership, against NumPy and the C library."""

import math

import numpy as np
import pyarrow as pa
import pytest
from arrays import evaluate
from drawn import assert_agree, assert_columns_agree, draw, tables
from dtypes import result_dtype
from support import DTYPES, FLOATS, INTEGERS, column, variable_column

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ULPS = 4
erfc = np.vectorize(math.erfc, otypes=["float64"])


def gelu(x):
    x = x.astype("float64")
    return 0.5 * x * erfc(-x / math.sqrt(2))


SMOOTH = {
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "radians": np.radians,
    "degrees": np.degrees,
    "log1p": np.log1p,
    "expm1": np.expm1,
    "gelu": gelu,
    "silu": lambda x: x / (1 + np.exp(-x)),
}
WHOLE = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "sign": np.sign}


def edges(dtype):
    kind = np.finfo(dtype)
    sizes = [0, kind.smallest_subnormal, kind.tiny, kind.eps, 0.5, 1, 1.5, 2.5, 3, kind.max, np.inf, np.nan]
    return np.concatenate([sizes, np.negative(sizes)]).astype(dtype)


def arguments(rng, dtype):
    """Every `float16`, or else every magnitude and the neighbours of the points where a method changes."""
    if dtype == "float16":
        return np.arange(2**16, dtype="uint16").view(dtype)
    turns = np.concatenate([np.arange(40), rng.integers(0, 700_000, 1500)]) * (np.pi / 4)
    points = [1, 0.5, 2**0.5 - 1, 1 - 0.5**0.5, 2 - 3**0.5, 60, 88.72, 700, 709.78, 1e6, 2**23, 2**52]
    points = np.concatenate([turns, np.arange(40) * math.log(2) / 2, points]).astype(dtype)
    sizes = np.concatenate(
        [
            *(np.nextafter(points, np.array(side, dtype)) for side in (0, np.inf)),
            points,
            np.frombuffer(rng.bytes(16_000), dtype),
            10 ** rng.uniform(-18, 7, 3000),
            1 - 10 ** rng.uniform(-16, 0, 500),
            rng.uniform(0, 1.5, 4000),
            rng.uniform(0, 40, 2000),
        ]
    ).astype(dtype)
    return np.concatenate([edges(dtype), sizes, -sizes])


def assert_within_ulps(found, exact, at, most=ULPS):
    expected = exact.astype(found.dtype)
    is_finite = np.isfinite(expected)
    assert_agree(found[~is_finite], expected[~is_finite])
    assert_agree(found[(exact == 0) & (found == 0)], expected[(exact == 0) & (found == 0)])
    spacing = np.spacing(np.minimum(np.abs(expected), np.finfo(found.dtype).max / 2))
    ulps = np.where(is_finite, np.abs(found - exact) / spacing, 0)
    worst = np.argmax(ulps / most)
    assert (ulps <= most).all(), (
        f"{ulps[worst]} units at {at[worst]!r}: {found[worst]!r}, not {exact[worst]!r}"
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SMOOTH)
def test_results_are_within_a_few_units_in_the_last_place(session, rng, name, dtype):
    x, most = arguments(rng, dtype), 1 if dtype == "float16" else ULPS
    if (name, dtype) == ("gelu", "float64"):
        # The tail magnifies the rounding of erfc's argument, the oracle's too.
        most = ULPS + 4 * np.clip(np.nan_to_num(x), -40, 0) ** 2
    found = evaluate(session, f"tensor_{name}(x)", x=x)
    assert found.dtype == dtype
    assert_within_ulps(found, SMOOTH[name](x.astype("longdouble")), x, most)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_floats(session, rng, dtype):
    drawn = rng.choice(arguments(rng, dtype), (2, 20_000))
    alike = np.stack([drawn[0], drawn[0] * rng.uniform(-4, 4, 20_000)]).astype(dtype)
    y, x = np.concatenate([np.reshape(np.meshgrid(edges(dtype), edges(dtype)), (2, -1)), drawn, alike], 1)
    angle, rest = evaluate(session, "tensor_atan2(y, x)", "tensor_mod(y, x)", y=y, x=x)
    assert angle.dtype == dtype
    assert_within_ulps(angle, np.arctan2(y.astype("longdouble"), x), np.stack([y, x], 1))
    assert_agree(rest, np.mod(y, x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_whole_numbers_are_exact(session, rng, dtype):
    x = np.concatenate([arguments(rng, dtype), np.arange(-20, 20, 0.5, dtype)])
    oracles = WHOLE | {"isfinite": np.isfinite}
    results = evaluate(session, *(f"tensor_{name}(x)" for name in oracles), x=x)
    for found, (name, oracle) in zip(results, oracles.items(), strict=True):
        assert_agree(found, oracle(x), note=name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_to_decimals(session, rng, dtype):
    x = np.concatenate([rng.normal(0, 300, 500), np.arange(-50, 50) / 8, [np.nan, np.inf, -0.0]]).astype(
        dtype
    )
    places = [-3, -1, 0, 1, 2, 5]
    results = evaluate(session, *(f"tensor_round(x, {count})" for count in places), x=x)
    for found, count in zip(results, places, strict=True):
        expected = np.round(x.astype(result_dtype(dtype, True)), count).astype(dtype)
        assert_agree(found, expected, note=f"{count} places")


@pytest.mark.parametrize(("dtype", "large"), [("float32", 3e37), ("float64", 1e307)])
def test_rounding_leaves_a_number_without_decimals_finite(session, dtype, large):
    x = np.array([large, -large, np.finfo(dtype).max], dtype)
    expected = np.array([round(float(value), 2) for value in x], dtype)
    assert_agree(evaluate(session, "tensor_round(x, 2)", x=x), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout(session, rng, dtype):
    floats = dtype if dtype in FLOATS else result_dtype(dtype, True)
    for t in tables(session, rng, dtype):
        smooth = {
            f"tensor_{name}(x)": t.each(lambda x, _, f=SMOOTH[name]: f(x.astype("float64")).astype(floats))
            for name in rng.choice(list(SMOOTH), 4, replace=False)
        }
        smooth["tensor_atan2(x, -2.0)"] = t.each(
            lambda x, _: np.arctan2(x.astype("float64"), -2).astype(floats)
        )
        t.check(smooth, close=True)
        exact = {
            f"tensor_{name}(x)": t.each(lambda x, _, f=f: f(x.astype("float64")).astype(dtype))
            for name, f in WHOLE.items()
        }
        exact["tensor_isfinite(x)"] = t.each(lambda x, _: np.isfinite(x))
        exact["tensor_mod(x, id + 1)"] = t.each(lambda x, id: np.mod(x, id + 1))
        exact["tensor_isin(x, id)"] = t.each(lambda x, id: np.isin(x, id))
        exact["tensor_isin(x, w)"] = t.each(lambda x, id, t=t: np.isin(x, t.w[id]))
        t.check(exact)


def test_a_chain_gives_what_its_steps_give(session, rng):
    t = draw(session, rng, "float64", 2, [0], sizes=[5, 17])
    call = "tensor_sin(tensor_radians(tensor_mod(x * 1e7, 360))) * tensor_cos(x * 1e7) + tensor_floor(x)"
    expected = t.each(lambda x, _: np.sin(np.radians(x * 1e7 % 360)) * np.cos(x * 1e7) + np.floor(x))
    t.check({call: expected}, close=True)


def integer_edges(dtype):
    kind = np.iinfo(dtype)
    values = {kind.min, kind.min + 1, kind.max - 1, kind.max, 1, 2, 7, -1, -2, -7}
    return np.array(sorted(value for value in values if kind.min <= value), dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_keep_all_their_digits(session, dtype):
    values = integer_edges(dtype)
    x, y = np.meshgrid(values, values[values != 0])
    calls = {f"tensor_{name}(x)": x for name in ("floor", "ceil", "round")} | {
        "tensor_round(x, 3)": x,
        "tensor_sign(x)": np.sign(x),
        "tensor_mod(x, y)": (x.astype(object) % y.astype(object)).astype(dtype),
        "tensor_isin(x, z)": x == values[-2],
        f"tensor_isin(x, {values[-2]})": x == values[-2],
        "tensor_isin(x, -1)": x == -1,
        "tensor_isin(x, 18446744073709551615)": x == 2**64 - 1,
    }
    results = evaluate(session, *calls, x=x, y=y, z=values[-2:-1])
    for found, (call, expected) in zip(results, calls.items(), strict=True):
        assert_agree(found, expected, note=call)


@pytest.mark.parametrize("dtype", DTYPES)
def test_membership_in_a_list(session, dtype):
    x = np.arange(2100).astype(dtype)
    lists = [[], [1], [3, 1, 3, 300, -1], [0.5, 2.0], list(range(-8, 8)), list(range(-9, 2000, 37))]
    results = evaluate(session, *(f"tensor_isin(x, {values})" for values in lists), x=x)
    for found, values in zip(results, lists, strict=True):
        assert_agree(found, np.isin(x.astype("float64"), values), note=str(values))


@pytest.mark.parametrize("dtype", FLOATS)
def test_membership_among_floats(session, dtype):
    x = np.array([np.nan, -0.0, 0.0, np.inf, -np.inf, 0.1, 5], dtype)
    few = np.array([np.nan, 0.0, -np.inf], dtype)
    many = np.concatenate([-few, np.arange(1, 30, dtype=dtype)])
    calls = ["tensor_isin(x, few)", "tensor_isin(x, many)", "tensor_isin(x, [0.1])", "tensor_isin(x, 0.1)"]
    results = evaluate(session, *calls, x=x, few=few, many=many)
    for found, values in zip(results, [few, many, x[5], x[5]], strict=True):
        assert_agree(found, np.isin(x, values))


def test_each_row_has_its_own_members(session):
    sets = [np.array(values, "int32") for values in ([1, 2], [2, 3], [], range(3, 40))] + [None]
    session.register("t", pa.table({"id": range(5), "x": variable_column(sets, "int32", [None])}))
    for sql, x in [("[1, 2, 3]", lambda _: [1, 2, 3]), ("id * 2", lambda id: id * 2)]:
        expected = [None if values is None else np.isin(x(id), values) for id, values in enumerate(sets)]
        assert_columns_agree(column(session, f"SELECT tensor_isin({sql}, x) FROM t"), expected)
