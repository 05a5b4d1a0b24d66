"""Batches in pinned memory and on a device."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import assert_same, collated, refused

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_no_gpu = pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine without a GPU")

ROWS = [np.arange(1 + number % 5) + number for number in range(40)]


@pytest.fixture
def frame(session):
    session.register("t", pa.table({"id": range(len(ROWS)), "x": ROWS}))
    return session.sql(
        "SELECT id, x, {inner: x} AS s, per_latent({latents: [7], per_latent: [x]}) AS m, 'a' AS text FROM t"
    )


def tensors(frame, **options):
    """Every tensor of a pass, nested ones too, with what it should hold."""
    batches = list(frame.batches(4, "torch", masks=True, **options))
    for batch, start in zip(batches, range(0, len(ROWS), 4), strict=True):
        rows = ROWS[start : start + 4]
        assert batch["text"] == ["a"] * 4
        yield batch["id"], np.arange(start, start + 4)
        yield batch["x"], collated(rows)
        yield batch["x_mask"], collated([np.ones(len(row), bool) for row in rows])
        yield batch["s"]["inner"], collated(rows)
        yield from zip((latents[7] for latents in batch["m"]), rows, strict=True)


@pytest.mark.parametrize("device", ["cpu", torch.device("cpu")], ids=repr)
def test_the_cpu_is_a_device(frame, device):
    for found, expected in tensors(frame, device=device):
        assert_same(found.numpy(), expected)


def test_every_tensor_moves(frame):
    for found, expected in tensors(frame, device="meta"):
        assert (found.is_meta, found.shape, found.dtype) == (
            True,
            expected.shape,
            torch.tensor(expected).dtype,
        )


@needs_gpu
def test_pinned_memory(frame):
    for found, expected in tensors(frame, pin_memory=True):
        assert found.is_pinned()
        assert_same(found.numpy(), expected)


@needs_gpu
@pytest.mark.parametrize("device", ["cuda", "cuda:0"])
@pytest.mark.parametrize("pin_memory", [False, True])
def test_batches_arrive_on_the_gpu(frame, device, pin_memory):
    for found, expected in tensors(frame, device=device, pin_memory=pin_memory):
        assert found.is_cuda
        assert_same(found.cpu().numpy(), expected)


@needs_no_gpu
@pytest.mark.parametrize(("name", "value"), [("pin_memory", True), ("device", "cuda")])
def test_without_a_gpu_the_call_fails(frame, name, value):
    with refused(name):
        frame.batches(4, "torch", **{name: value})


@pytest.mark.parametrize("options", [{"pin_memory": True}, {"device": "cpu"}], ids=str)
def test_numpy_has_no_devices(frame, options):
    with refused(*options, "torch"):
        frame.batches(4, **options)


def test_an_unknown_device(frame):
    with refused("abacus"):
        frame.batches(4, "torch", device="abacus")
