"""Float results are as close to the truth as the precision allows, where the textbook formula is not."""

import numpy as np
import pyarrow as pa
import pytest
from arrays import evaluate, rows_of, split
from ml_dtypes import bfloat16
from model.bounds import ULPS
from model.elements import APPROXIMATE
from support import FLOATS, assert_same, column, to_rows

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN = np.inf, np.nan
wide_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def assert_close(found, expected, dtype, rtol, atol=0):
    np.testing.assert_allclose(found, np.asarray(expected).astype(dtype), rtol, atol, strict=True)


@pytest.fixture(scope="module")
def hundred_million():
    """A running float32 sum of these stops growing after a third of them."""
    block = 1 + np.random.default_rng(0).random(10**6, "float32")
    return np.tile(block, 100), block.astype("float64")


@pytest.mark.parametrize(
    ("shape", "call", "lanes"),
    [
        ((1, -1), "tensor_mean(x)", ()),
        ((1, -1), "tensor_mean(tensor_relu(x))", ()),
        ((1, -1, 4), "tensor_mean(x, 0)", (4,)),
        ((10**4, -1), "tensor_mean_agg(x, 0)", ()),
        ((-1, 20), "tensor_mean_agg(x)", (20,)),
    ],
    ids=["row", "fused", "outer_dimension", "pooled", "over_rows"],
)
def test_a_float32_mean_of_a_hundred_million_has_six_digits(session, hundred_million, shape, call, lanes):
    values, block = hundred_million
    session.register("t", pa.table({"x": rows_of(values.reshape(shape))}))
    [found] = to_rows(column(session, f"SELECT {call} FROM t"))
    assert_close(found, block.reshape(-1, *lanes).mean(0), "float32", 5e-7)


@pytest.mark.parametrize(("dtype", "mean", "rtol"), [("float32", 1e4, 1e-5), ("float64", 1e9, 1e-6)])
@pytest.mark.parametrize("name", ["std", "var"])
def test_deviations_survive_a_large_mean(session, rng, name, dtype, mean, rtol):
    """The mean of the squares less the square of the mean has no right digit here."""
    x = (mean + rng.normal(size=(3001, 7))).astype(dtype)
    noise, keep = x.astype("float64") - mean, rng.random(x.shape) < 0.7

    def expected(axis, rows=slice(None), where=True):
        return getattr(np, name)(noise[rows], axis, ddof=1, where=where)

    calls = [f"tensor_{name}({arguments})" for arguments in ("x", "x, 0", "x, 1", "y, 1", "x, 0, keep")]
    answers = [expected(None), expected(0), expected(1), expected(0), expected(0, where=keep)]
    for found, answer in zip(evaluate(session, *calls, x=x, y=x.T, keep=keep), answers, strict=True):
        assert_close(found, answer, dtype, rtol)

    session.register("t", pa.table({"id": range(len(x)), "x": rows_of(x)}))
    parts = split("t", 5)
    for query, answers in {
        "(x) FROM t": [expected(0)],
        f"(x) FROM {parts}": [expected(0)],
        f"(x, 0) FROM {parts}": [expected(None)],
        f"(x) FROM {parts} GROUP BY id % 2 ORDER BY id % 2": [expected(0, np.s_[i::2]) for i in (0, 1)],
        "(x, 0) OVER (ORDER BY id ROWS 9 PRECEDING) FROM t WHERE id < 40 ORDER BY id": [
            expected(None, np.s_[max(i - 9, 0) : i + 1]) for i in range(40)
        ],
    }.items():
        assert_close(
            np.array(to_rows(column(session, f"SELECT tensor_{name}_agg{query}"))), answers, dtype, rtol
        )


@wide_floats
@pytest.mark.parametrize("visitor", [1e30, INF, NAN])
def test_a_sliding_frame_forgets_what_left_it(session, dtype, visitor):
    x = np.array([[1], [visitor], [2], [4], [9], [3]], dtype)
    session.register("t", pa.table({"id": range(len(x)), "x": rows_of(x)}))
    answers = {"sum": [6, 13, 12], "mean": [3, 6.5, 6], "var": [2, 12.5, 18], "max": [4, 9, 9]}
    calls = ", ".join(f"tensor_{name}_agg(x, 0) OVER (ORDER BY id ROWS 1 PRECEDING)" for name in answers)
    found = session.sql(f"SELECT {calls} FROM t ORDER BY id").to_arrow()[3:]
    assert [each.to_pylist() for each in found.columns] == list(answers.values())


@wide_floats
@pytest.mark.parametrize("at", [0, 1, 2])
def test_a_variance_with_an_infinity_is_nan(session, dtype, at):
    x = np.insert(np.array([[1], [2]], dtype), at, INF, 0)
    assert np.isnan(evaluate(session, "tensor_var(x)", x=x))
    session.register("t", pa.table({"id": range(len(x)), "x": rows_of(x)}))
    for rest in ("FROM t", f"FROM {split('t', 2)}", "OVER (ORDER BY id) FROM t ORDER BY id"):
        assert np.isnan(to_rows(column(session, f"SELECT tensor_var_agg(x) {rest}"))[-1]).all(), rest


@pytest.mark.parametrize("step", [1, 8, 16, 64])
@pytest.mark.parametrize("size", [4, 67, 1031])
def test_a_float32_dot_survives_partial_sums_that_overflow(session, size, step):
    """The terms lie `step` apart, so that they meet in one lane of a vector of any width."""
    lanes = [
        [3e38, 3e38, -3e38, -3e38],
        [1, 2, 3, 4],
        [3e38, 3e38, -3e38, 0],
        [-3e38, -3e38, 3e38, 1e38],
        [3e38, 3e38, 3e38, -3e38],
        [3e38, 3e38, -INF, 1],
        [1, INF, 3, 4],
        [1, INF, -INF, 4],
        [3e38, 3e38, 3, NAN],
        [5, 6, 7, 8],
    ]
    x = np.zeros((len(lanes), size + 3 * (step - 1)), "float32")
    x[:, : 4 * step : step] = lanes
    w, expected = np.ones(x.shape[1], "float32"), x.sum(1, "float64")
    session.register("t", pa.table({"x": rows_of(x)}))
    found = session.sql("SELECT tensor_dot(x, $w) FROM t", {"w": w}).to_arrow().column(0)
    assert_close(found.to_numpy(), expected, "float32", 1e-6)
    assert_close(evaluate(session, "tensor_dot(x, w)", x=x, w=w), expected, "float32", 1e-6)


@pytest.mark.parametrize("odd", [INF, -INF, NAN])
def test_a_float32_dot_with_a_vector_that_is_not_finite(session, rng, odd):
    x, w = rng.normal(size=(9, 67)).astype("float32"), rng.normal(size=67).astype("float32")
    x[4, 65], w[65] = 0, odd
    session.register("t", pa.table({"x": rows_of(x)}))
    found = session.sql("SELECT tensor_dot(x, $w) FROM t", {"w": w}).to_arrow().column(0)
    assert_same(found.to_numpy(), (x.astype("float64") * w).sum(1).astype("float32"))


@pytest.mark.parametrize("size", [31, 32, 77, 768, 100_003])
def test_bfloat16_norms_whose_squares_float32_cannot_hold(session, rng, size):
    scales = np.array([1, 0, 1e-39, 1e-30, 1e-22, 1e-12, 1e-10, 1e17, 1e19, 1e30, 1e35, 1, 1, 1e-25])
    x = rng.normal(size=(2, len(scales), size)) * scales[:, None]
    x[:, -3, -1], x[:, -2, 0], x[:, -1, 5] = NAN, -INF, 1
    x = x.astype(bfloat16)
    session.register("t", {"x": x})
    found = session.sql("SELECT tensor_norm(x, 1) AS norm FROM t").to_numpy("norm")
    assert_close(found, np.linalg.norm(x.astype("float64"), axis=-1), "float32", 3e-7)


@pytest.mark.parametrize("mean", [0.1, 1, 1000])
def test_float16_sums_of_thousands_of_terms(session, rng, mean):
    """A running float16 sum of these stops growing, or overflows."""
    x = (mean * rng.uniform(0.5, 1.5, (5003, 5))).astype("float16")
    exact, rounding = x.sum(0, "float64"), np.finfo("float16").eps / 2
    calls = ["tensor_sum(x, 0)", "tensor_sum(y, 1)", "tensor_sum(tensor_abs(y), 1)", "tensor_dot(y, ones)"]
    for found in evaluate(session, *calls, x=x, y=x.T, ones=np.ones(len(x), "float16")):
        assert_close(found, exact, "float32", rounding)
    assert_close(evaluate(session, "tensor_sum(x)", x=x), exact.sum(), "float32", rounding)
    session.register("t", pa.table({"x": rows_of(x)}))
    assert_close(to_rows(column(session, "SELECT tensor_sum_agg(x) FROM t"))[0], exact, "float32", rounding)


def softmax_family(session, x, targets, axis):
    """The four results for the lanes `x`, which are stored along `axis`."""
    lanes = f"tensor(x, {['lane', 'class'][:: 1 if axis else -1]}), 'class'"
    calls = [f"tensor_{name}({lanes})" for name in ("softmax", "log_softmax", "logsumexp")]
    calls.append(f"tensor_cross_entropy({lanes}, tensor(targets, ['lane']))")
    return [
        each if axis else each.T for each in evaluate(session, *calls, x=x if axis else x.T, targets=targets)
    ]


@wide_floats
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("size", [3, 67, 5003])
def test_softmax_of_large_logits(session, rng, dtype, size, axis):
    """The logits differ by exact amounts, so that an offset must cost no accuracy."""
    offsets, eps = np.array([[0], [100], [-200], [1e3], [-1e4], [1e6]]), np.finfo(dtype).eps
    x = offsets + rng.integers(-40, 40, (len(offsets), size)) / 4
    x[1].sort()
    x[2, : size * 2 // 3] = x[3, 1::2] = -INF
    targets = rng.integers(size, size=len(x))
    total = np.log(np.exp(x - offsets).sum(1, keepdims=True))
    logs = x - offsets - total

    softmax, log_softmax, logsumexp, entropy = softmax_family(session, x.astype(dtype), targets, axis)
    assert_close(softmax, np.exp(logs), dtype, 32 * eps)
    assert_close(log_softmax, logs, dtype, 4 * eps, 16 * eps)
    assert_close(logsumexp, (offsets + total)[:, 0], dtype, 4 * eps, 16 * eps)
    assert_close(entropy, -logs[range(len(x)), targets], dtype, 4 * eps, 16 * eps)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("size", [2, 67, 5003])
def test_softmax_of_extreme_logits(session, dtype, size, axis):
    """Each lane repeats one value, but for its first or its last."""
    top = float(np.finfo(dtype).max)
    peaks = [(-INF, 5), (-top / 2, top / 2), (0, top), (-INF, -top)]
    spoilt = [(1, INF), (INF, INF), (-INF, INF), (-INF, -INF), (1, NAN), (INF, NAN), (-INF, NAN)]
    rest, odd = np.repeat(peaks + spoilt, 2, 0).T
    at = np.resize([0, size - 1], len(odd))
    chosen = np.arange(size) == at[:, None]
    x = np.where(chosen, odd[:, None], rest[:, None])
    spoil = np.repeat([0] * len(peaks) + [NAN] * len(spoilt), 2)

    softmax, log_softmax, logsumexp, entropy = softmax_family(session, x.astype(dtype), at, axis)
    wide = "float64" if dtype == "float64" else "float32"
    assert_same(softmax, (chosen + spoil[:, None]).astype(dtype))
    assert_same(log_softmax, (x - odd[:, None] + spoil[:, None]).astype(dtype))
    assert_same(logsumexp, odd.astype(wide))
    assert_same(entropy, spoil.astype(wide))


def whole_range(rng, dtype):
    """Bit patterns of every exponent, many values where the functions bend, and the ends of their ranges."""
    info, unsigned = np.finfo(dtype), f"uint{np.finfo(dtype).bits}"
    if dtype == "float16":
        return np.arange(2**16).astype(unsigned).view(dtype)
    patterns = rng.integers(2**info.bits, size=60_000, dtype=unsigned).view(dtype)
    limits = np.array([info.max, info.tiny, info.smallest_subnormal, info.eps], "float64")
    dense = [rng.uniform(-reach, reach, 20_000) for reach in (0.1, 1, 20, -1.01 * np.log(limits[2]))]
    subnormal = info.tiny * 2 ** rng.uniform(-info.nmant, 0, 2000)
    marks = np.array([0, 0.5, 0.5**0.5, 1, 2**0.5, 2, INF, *limits, *abs(np.log(limits))], dtype)
    neighbours = (marks.view(unsigned)[:, None] + np.arange(-40, 41).astype(unsigned)).view(dtype).ravel()
    values = np.concatenate([patterns, *dense, 1 + dense[0], subnormal, neighbours]).astype(dtype)
    return np.concatenate([values, -subnormal.astype(dtype), -neighbours])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", APPROXIMATE)
def test_within_a_few_ulp_over_the_whole_range(session, rng, name, dtype):
    x = whole_range(rng, dtype)
    found = evaluate(session, f"tensor_{name}(x)", x=x)
    truth = APPROXIMATE[name](x.astype("longdouble" if dtype == "float64" else "float64"))
    nearest = truth.astype(dtype)
    special = ~np.isfinite(nearest) | (truth == 0) | np.isinf(x)
    assert_same(found[special], nearest[special])
    assert_same(np.signbit(found[truth == 0]), np.signbit(nearest[truth == 0]))

    # float16 is rounded from a float32 result, which leaves it barely over half a unit off.
    info = np.finfo(dtype)
    unit = np.ldexp(truth.dtype.type(info.eps), np.maximum(np.frexp(truth)[1] - 1, info.minexp))
    ulps = np.where(special, 0, abs(found - truth) / unit)
    worst = np.argmax(ulps)
    assert ulps[worst] <= (0.51 if dtype == "float16" else ULPS), f"{name}({x[worst]!r}) is {found[worst]!r}"


@pytest.mark.parametrize("dtype", FLOATS)
def test_basic_operations_are_correctly_rounded(session, rng, dtype):
    x = whole_range(rng, dtype)
    y = rng.permutation(x)
    answers = {"x + y": x + y, "x - y": x - y, "x * y": x * y, "x / y": x / y, "x / 3": x / 3, "-x": -x}
    answers |= {"x * y + x": x * y + x, "tensor_sqrt(x)": np.sqrt(x), "tensor_abs(x)": abs(x)}
    for (call, answer), found in zip(answers.items(), evaluate(session, *answers, x=x, y=y), strict=True):
        assert_same(found, answer, note=call)
        assert_same(np.signbit(found[answer == 0]), np.signbit(answer[answer == 0]), note=call)
