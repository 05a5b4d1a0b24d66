"""Ctrl-C and the memory limit end a query, and leave its session usable."""

import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import tensql
from support import refused


def repeated(dim):
    return f"tensor_expand_like(x, tensor_full([3000], 0, ['{dim}']), ['{dim}'])"


OUTER = "tensor_tanh(tensor_exp(tensor_cast(x, 'float64') * tensor_rename(x, 'd', 'e')))"

# Each spends a minute or so on one batch, in one call of a kernel.
ENDLESS = {
    "a product": f"SELECT tensor_sum(tensor_dot({repeated('a')}, {repeated('b')})) FROM t",
    "a reduction": f"SELECT tensor_sum({OUTER}, 'e') FROM t",
    "an aggregate": f"SELECT tensor_sum_agg({OUTER}, 'e') FROM t",
}

CHILD = """
import sys, numpy, tensql
session = tensql.Session(threads=2)
session.register("t", {"x": numpy.zeros((int(sys.argv[2]), 40_000), "float32")}, {"x": {"dims": ["d"]}})
try:
    print("running", flush=True)
    session.sql(sys.argv[1]).to_arrow()
except KeyboardInterrupt:
    print(session.sql("SELECT sum(tensor_size(x)) AS n FROM t").to_arrow()["n"][0])
"""


@pytest.mark.parametrize("rows", [25, 200], ids=["on the caller's thread", "on all the others"])
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_a_kernel_and_frees_its_threads(name, rows):
    command = [sys.executable, "-c", CHILD, ENDLESS[name], str(rows)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=20)[0] == f"{rows * 40_000}\n"
        finally:
            child.kill()


def test_one_result_past_the_limit_names_it():
    session = tensql.Session(memory_limit="100MB")
    session.register("t", {"x": np.ones((1, 10_000), "float32")}, {"x": {"dims": ["d"]}})
    with refused("memory limit", "100 MB"):
        session.sql("SELECT x * tensor_rename(x, 'd', 'e') FROM t").to_arrow()
    assert session.sql("SELECT tensor_sum(x * tensor_rename(x, 'd', 'e')) AS n FROM t").to_numpy("n") == [1e8]


def test_one_result_past_the_machine_is_refused_without_a_limit():
    with refused("memory limit"):
        tensql.Session().sql(
            "SELECT tensor_full([value], 1.0, ['d']) FROM range(2000000000, 2000008000)"
        ).to_arrow()


@pytest.mark.parametrize("size", ["100000", "100000 + value"])
def test_tensors_from_range_come_in_small_batches(size):
    frame = tensql.Session().sql(f"SELECT tensor_full([{size}], value, ['d']) AS x FROM range(300)")
    counts = [len(batch) for batch in pa.RecordBatchReader.from_stream(frame)]
    assert sum(counts) == 300 and max(counts) <= 64
