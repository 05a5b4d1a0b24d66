"""Everyday jobs on rows of a fixed shape, against NumPy and torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from contest import Builder, Setting, Workload
from tables import Column, floats, groups, in_memory, integers
from torch.nn import functional

# A function of the columns, as arrays whose first axis is the rows.
Form = Callable[..., Any]


def job(
    select: str, columns: dict[str, Column], with_numpy: list[Form], with_torch: list[Form], rest: str = ""
) -> Workload:
    """NumPy's first form gives the answer that all the others are checked against."""
    arrays = [column.values for column in columns.values()]
    peers = {
        "NumPy": [partial(form, *arrays) for form in with_numpy],
        "torch": [partial(form, *map(torch.from_numpy, arrays)) for form in with_torch],
    }
    return in_memory(f"SELECT {select} FROM t {rest}", {"t": columns}, peers["NumPy"][0](), peers)


def on_sequences(select: str, with_numpy: Form, with_torch: Form) -> Builder:
    def build(setting: Setting) -> Workload:
        x = floats(setting.sizes((256, 128, 768), (257, 127, 769)), -4, 4)
        return job(select, {"x": Column(x, "pos d")}, [with_numpy], [with_torch])

    return build


def pair(setting: Setting, dtype: type = np.float32) -> dict[str, Column]:
    rows, *shape = setting.sizes((128, 128, 768), (127, 127, 769))
    shape = (rows * 4 // np.dtype(dtype).itemsize, *shape)
    values = (floats(shape, -100, 100, seed).astype(dtype, copy=False) for seed in (0, 1))
    return {name: Column(array, "pos d") for name, array in zip("ab", values, strict=True)}


def add(setting: Setting) -> Workload:
    return job("a + b", pair(setting), [np.add], [torch.add])


def add_swapped(setting: Setting) -> Workload:
    columns = pair(setting)
    columns["b"] = Column(columns["b"].values.swapaxes(1, 2).copy(), "d pos")
    return job(
        "a + b",
        columns,
        [lambda a, b: np.add(a, b.mT, order="C")],
        [lambda a, b: a + b.mT, lambda a, b: b.mT.contiguous().add_(a)],
    )


def float16_arithmetic(setting: Setting) -> Workload:
    return job(
        "a * b + a", pair(setting, np.float16), [lambda a, b: a * b + a], [lambda a, b: a.addcmul(a, b)]
    )


def int32_arithmetic(setting: Setting) -> Workload:
    return job(
        "a * 3 + b", pair(setting, np.int32), [lambda a, b: a * 3 + b], [lambda a, b: b.add(a, alpha=3)]
    )


def layer_norm(setting: Setting) -> Workload:
    x = floats(setting.sizes((256, 128, 768), (257, 127, 769)), -3, 5)
    width = x.shape[2]

    def with_numpy(x: np.ndarray) -> np.ndarray:
        centred = x - x.mean(2, keepdims=True)
        centred /= np.sqrt(np.vecdot(centred, centred)[..., None] / width + 1e-5)
        return centred

    # tensor_var is the sample variance, and a layer norm's is the population's.
    return job(
        f"(x - tensor_mean(x, 'd')) / tensor_sqrt(tensor_var(x, 'd') * {1 - 1 / width} + 1e-5)",
        {"x": Column(x, "pos d")},
        [with_numpy],
        [lambda x: functional.layer_norm(x, [width])],
    )


def softmax(x: np.ndarray, axis: int) -> np.ndarray:
    powers = x - x.max(axis, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis, keepdims=True)
    return powers


def sum_inner_3(setting: Setting) -> Workload:
    x = floats(setting.sizes((8000, 1024, 3), (7993, 1021, 3)))
    return job(
        "tensor_sum(x, 'xyz')",
        {"x": Column(x, "point xyz")},
        [lambda x: x[..., 0] + x[..., 1] + x[..., 2], lambda x: x @ np.ones(3, np.float32)],
        [lambda x: x.sum(2), lambda x: (x[..., 0] + x[..., 1]).add_(x[..., 2])],
    )


def image_means(setting: Setting) -> Workload:
    x = integers(setting.sizes((640, 224, 224, 3), (631, 223, 227, 3)), 0, 255, np.uint8)
    pixels = x.shape[1] * x.shape[2]
    # Summing one axis at a time keeps the peers' inner loops long.
    return job(
        "tensor_mean(x, ['height', 'width'])",
        {"x": Column(x, "height width channel")},
        [lambda x: (x.sum(1, np.int32).sum(1) / pixels).astype(np.float32)],
        [
            lambda x: x.sum(1, dtype=torch.int32).sum(1) / pixels,
            lambda x: torch.stack([image.sum(0, dtype=torch.int32) for image in x]).sum(1) / pixels,
        ],
    )


def cosine(setting: Setting) -> Workload:
    x = floats(setting.sizes((64_000, 384), (63_997, 383)))
    q = floats(x.shape[1:], seed=1)
    t, t_q = torch.from_numpy(x), torch.from_numpy(q)
    return in_memory(
        "SELECT tensor_cosine(x, (SELECT q FROM wanted)) FROM t",
        {"t": {"x": Column(x, "d")}, "wanted": {"q": Column(q[None], "d")}},
        x @ q / (np.linalg.norm(x, axis=1) * np.linalg.norm(q)),
        {
            "NumPy": [lambda: x @ q / np.sqrt(np.vecdot(x, x) * (q @ q))],
            "torch": [lambda: t @ t_q / (t.norm(dim=1) * t_q.norm())],
        },
    )


def matrix_products(setting: Setting) -> Workload:
    rows, i, j, k = setting.sizes((3000, 64, 64, 64), (2999, 61, 67, 59))
    columns = {"a": Column(floats((rows, i, j)), "i j"), "b": Column(floats((rows, j, k), seed=1), "j k")}
    return job("tensor_dot(a, b)", columns, [np.matmul], [torch.bmm])


def group_std(setting: Setting) -> Workload:
    rows, width, count = setting.sizes((64_000, 384, 100), (63_997, 383, 97))

    def with_numpy(g: np.ndarray, x: np.ndarray) -> np.ndarray:
        members = np.split(g.argsort(), np.bincount(g).cumsum()[:-1])
        return np.stack([x[group].std(0, ddof=1) for group in members])

    def by_groups(g: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([x[group].std(0) for group in g.argsort().split(g.bincount().tolist())])

    def by_sums(g: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        counts = g.bincount()[:, None]
        means = torch.zeros(len(counts), width).index_add_(0, g, x).div_(counts)
        squares = means.index_select(0, g).sub_(x).square_()
        return torch.zeros_like(means).index_add_(0, g, squares).div_(counts - 1).sqrt_()

    columns = {"g": Column(groups(rows, count)), "x": Column(floats((rows, width)), "d")}
    return job("tensor_std_agg(x)", columns, [with_numpy], [by_groups, by_sums], "GROUP BY g ORDER BY g")


WORKLOADS: dict[str, Builder] = {
    "add": add,
    "add_swapped": add_swapped,
    "float16_arithmetic": float16_arithmetic,
    "int32_arithmetic": int32_arithmetic,
    "layer_norm": layer_norm,
    "softmax_last": on_sequences("tensor_softmax(x, 'd')", lambda x: softmax(x, 2), lambda x: x.softmax(2)),
    "softmax_first": on_sequences(
        "tensor_softmax(x, 'pos')", lambda x: softmax(x, 1), lambda x: x.softmax(1)
    ),
    "std": on_sequences("tensor_std(x, 'd')", lambda x: x.std(2, ddof=1), lambda x: x.std(2)),
    "max": on_sequences("tensor_max(x, 'd')", lambda x: x.max(2), lambda x: x.amax(2)),
    "argmax": on_sequences("tensor_argmax(x, 'd')", lambda x: x.argmax(2), lambda x: x.argmax(2)),
    "cumsum": on_sequences("tensor_cumsum(x, 'd')", lambda x: x.cumsum(2), lambda x: x.cumsum(2)),
    "sum_inner_3": sum_inner_3,
    "image_means": image_means,
    "cosine": cosine,
    "matrix_products": matrix_products,
    "group_std": group_std,
}
