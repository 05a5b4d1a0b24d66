"""The peak anonymous memory of a filtered sum over rows of 1 MiB, on Linux. See docs/benchmarks.md."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SHAPE = (512, 512)
ROWS_IN_BATCH = 100
QUERY = "SELECT tensor_values(tensor_sum_agg(x)) AS total FROM store WHERE tensor_mean(x) > 0"

# The query runs in a process of its own, which has imported nothing else by the time that it ends.
CHILD = """
import sys, time, tensql
session = tensql.Session()
session.register("store", sys.argv[1])
start = time.perf_counter()
table = session.sql(sys.argv[2]).to_arrow()
print([time.perf_counter() - start, table["total"][0].as_py()])
"""

PATTERN = np.random.default_rng(0).integers(1, 100, SHAPE).astype(np.float32)


def scales(rows: range) -> np.ndarray:
    """Row `i` is the pattern times its scale, which is positive in every other row."""
    return np.array([(1 + row % 7) * (-1) ** row for row in rows], dtype=np.float32)


def batches(rows: int, variable: bool) -> Iterator[pa.RecordBatch]:
    for start in range(0, rows, ROWS_IN_BATCH):
        cells = scales(range(start, min(rows, start + ROWS_IN_BATCH)))[:, None, None] * PATTERN
        column = pa.FixedShapeTensorArray.from_numpy_ndarray(cells)
        if not variable:
            yield pa.record_batch({"x": column})
            continue
        shapes = pa.array([SHAPE] * len(cells), pa.list_(pa.int32(), len(SHAPE)))
        storage = pa.StructArray.from_arrays(
            [column.storage.cast(pa.list_(pa.float32())), shapes], ["data", "shape"]
        )
        metadata = {"ARROW:extension:name": "arrow.variable_shape_tensor", "ARROW:extension:metadata": "{}"}
        yield pa.record_batch([storage], schema=pa.schema([pa.field("x", storage.type, metadata=metadata)]))


def write(path: Path, rows: int, variable: bool) -> None:
    schema = next(batches(1, variable)).schema
    with (
        pq.ParquetWriter(path, schema)
        if path.suffix == ".parquet"
        else pa.ipc.new_file(path, schema) as writer
    ):
        for batch in batches(rows, variable):
            writer.write_batch(batch)


def measure(path: Path, rows: int) -> tuple[float, float]:
    """The query's seconds, and the largest `RssAnon` in megabytes, sampled every millisecond."""
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen([sys.executable, "-c", CHILD, path, QUERY], stdout=output)
        peak = 0
        while child.poll() is None:
            sample = re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, int(sample[1]) if sample else 0)
            time.sleep(0.001)
        if child.returncode:
            raise SystemExit("the query failed")
        output.seek(0)
        elapsed, total = json.load(output)
    if not np.array_equal(total, (scales(range(0, rows, 2)).sum() * PATTERN).ravel()):
        raise SystemExit("the sum disagrees with NumPy")
    return elapsed, peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    rows = parser.parse_args().rows

    print("| File | Shape | Time | Peak anonymous memory |\n|---|---|---|---|")
    for name, suffix in [("Arrow IPC", ".arrow"), ("Parquet", ".parquet")]:
        for variable in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "store").with_suffix(suffix)
                write(path, rows, variable)
                elapsed, peak = measure(path, rows)
            print(
                f"| {name} | {'variable' if variable else 'fixed'} | {elapsed:.1f} s | {peak:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
