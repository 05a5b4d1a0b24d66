"""Time and peak anonymous memory of queries over stores larger than the memory limit, on Linux.

The store, the sort's spill and its output all go in the temporary folder (TMPDIR), which should be on a disk
with four times the largest size free. See docs/benchmarks.md.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from memory import watch

SHAPE = (512, 512)
ROWS_IN_BATCH = 16
ROWS_IN_SHARD = 512

# With this many groups, each sum over 10 GB stays below 2**24, where float32 is exact in any order.
GROUPS = 64

# Row `id` is the pattern plus `id`, so a row that is lost, moved or mixed with another is noticed.
PATTERN = np.random.default_rng(0).integers(0, 100, SHAPE).astype(np.float32)
SCHEMA = pa.schema({"id": pa.int64(), "key": pa.int64(), "x": pa.fixed_shape_tensor(pa.float32(), SHAPE)})

GROUPED = f"SELECT id % {GROUPS} AS g, tensor_sum_agg(x) AS x FROM store GROUP BY g ORDER BY g"
SORTED = "SELECT id, key, x FROM store ORDER BY key"

CHILD = """
import sys, time, tensql
store, limit, query, output = sys.argv[1:]
start = time.perf_counter()
session = tensql.Session(memory_limit=limit)
session.register("store", store)
session.sql(f"COPY ({query}) TO '{output}'").to_arrow()
print(time.perf_counter() - start)
"""


def write(store: Path, keys: np.ndarray) -> None:
    store.mkdir()
    for first in range(0, len(keys), ROWS_IN_SHARD):
        shard = np.arange(first, min(first + ROWS_IN_SHARD, len(keys)))
        with pa.ipc.new_file(store / f"{first:08}.arrow", SCHEMA) as writer:
            for ids in np.split(shard, range(ROWS_IN_BATCH, len(shard), ROWS_IN_BATCH)):
                values = PATTERN + ids.astype(np.float32)[:, None, None]
                column = pa.FixedShapeTensorArray.from_numpy_ndarray(values)
                writer.write_batch(pa.record_batch([ids, keys[ids], column], schema=SCHEMA))
    # Otherwise the first query would pay for writing the store back to the disk.
    os.sync()


def measure(store: Path, limit: str, query: str, output: Path) -> str:
    """The cells for the time and the largest `RssAnon`, which is sampled every 2 ms."""
    command = [sys.executable, "-c", CHILD, store, limit, query, output]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        megabytes = watch(child, 0.002)
        if child.returncode:
            raise SystemExit(f"{query}: failed")
        return f"{float(child.communicate()[0]):.1f} s | {megabytes:,.0f} MB"


def read(path: Path) -> Iterator[tuple]:
    """The rows of an Arrow file of plain columns and then `x`, with one batch in memory at a time."""
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        for index in range(reader.num_record_batches):
            *plain, x = reader.get_batch(index).columns
            tensors = x.storage.flatten().to_numpy().reshape(-1, *SHAPE)
            yield from zip(*(column.to_pylist() for column in plain), tensors, strict=True)


def grouped_rows(keys: np.ndarray) -> Iterator[tuple]:
    for group in range(min(GROUPS, len(keys))):
        ids = range(group, len(keys), GROUPS)
        yield group, PATTERN.astype(float) * len(ids) + sum(ids)


def sorted_rows(keys: np.ndarray) -> Iterator[tuple]:
    for row in np.argsort(keys).tolist():
        yield row, keys[row], PATTERN + row


JOBS = {"A grouped aggregate": (GROUPED, grouped_rows), "A full sort, to a file": (SORTED, sorted_rows)}


def run(gigabytes: float, limit: str) -> None:
    keys = np.random.default_rng(1).permutation(math.ceil(gigabytes * 1e9 / PATTERN.nbytes))
    with tempfile.TemporaryDirectory() as folder:
        store, output = Path(folder, "store"), Path(folder, "output.arrow")
        write(store, keys)
        for job, (query, expected) in JOBS.items():
            cells = measure(store, limit, query, output)
            for number, (ours, theirs) in enumerate(zip(read(output), expected(keys), strict=True)):
                if not all(map(np.array_equal, ours, theirs)):
                    raise SystemExit(f"{query}: row {number} disagrees with NumPy")
            output.unlink()
            print(f"| {job} | {gigabytes:g} GB | {len(keys) * PATTERN.size:,} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=float, nargs="+", default=[1, 10], help="of the stores, in GB")
    parser.add_argument("--memory-limit", default="1GB")
    arguments = parser.parse_args()
    print("| Job | Store | Elements | Time | Peak anonymous memory |\n|---|---|---|---|---|")
    for gigabytes in arguments.sizes:
        run(gigabytes, arguments.memory_limit)


if __name__ == "__main__":
    main()
