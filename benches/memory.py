"""The peak anonymous memory of queries over a file of rows of 1 MiB, on Linux. Mapped files do not count."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SHAPE = (512, 512)
ROWS_IN_BATCH = 100
GROUPS = 4

# The suffix of each kind of file, and whether its tensors have the variable-shape type.
FILES = {
    "Arrow IPC, fixed shape": (".arrow", False),
    "Arrow IPC, variable shape": (".arrow", True),
    "Parquet, fixed shape": (".parquet", False),
    "Parquet, variable shape": (".parquet", True),
}

SCAN = "SELECT tensor_sum_agg(x) AS x FROM store WHERE tensor_mean(x) > 0"
GROUPED = "SELECT tensor_sum_agg(x) AS x FROM store GROUP BY g ORDER BY g"

# Each job runs in a process of its own, and saves the sum of each row of its result for checking.
CHILD = """
import sys, numpy, tensql
session = tensql.Session()
session.register("store", sys.argv[1])
batches = session.sql(sys.argv[2]).batches(8, shuffle=sys.argv[4] == "True", seed=0)
numpy.save(sys.argv[3], numpy.concatenate([batch["x"].sum((1, 2), float) for batch in batches]))
"""

PATTERN = np.random.default_rng(0).integers(1, 100, SHAPE).astype(np.float32)


class Peak(NamedTuple):
    megabytes: float
    rows: int

    def __str__(self) -> str:
        return f"{self.megabytes:.0f} MB for {self.rows:,} MiB"


def scales(rows: range) -> np.ndarray:
    """Row `i` is the pattern times its scale, which is positive in every other row."""
    return np.array([(1 + row % 7) * (-1) ** row for row in rows], dtype=np.float32)


def batches(count: int, variable: bool) -> Iterator[pa.RecordBatch]:
    for start in range(0, count, ROWS_IN_BATCH):
        rows = range(start, min(count, start + ROWS_IN_BATCH))
        column = pa.FixedShapeTensorArray.from_numpy_ndarray(scales(rows)[:, None, None] * PATTERN)
        metadata = None
        if variable:
            shapes = pa.array([SHAPE] * len(rows), pa.list_(pa.int32(), len(SHAPE)))
            data = column.storage.cast(pa.list_(pa.float32()))
            column = pa.StructArray.from_arrays([data, shapes], ["data", "shape"])
            metadata = {
                "ARROW:extension:name": "arrow.variable_shape_tensor",
                "ARROW:extension:metadata": "{}",
            }
        schema = pa.schema([pa.field("g", pa.int64()), pa.field("x", column.type, metadata=metadata)])
        yield pa.record_batch([np.array(rows) % GROUPS, column], schema=schema)


def write(path: Path, rows: int, variable: bool) -> None:
    schema = next(batches(1, variable)).schema
    with (pq.ParquetWriter if path.suffix == ".parquet" else pa.ipc.new_file)(path, schema) as writer:
        for batch in batches(rows, variable):
            writer.write_batch(batch)


def repeated(path: Path, copies: int) -> Path:
    """A folder of links to one file."""
    folder = path.with_name("repeated")
    folder.mkdir()
    for copy in range(copies):
        (folder / f"{copy}{path.suffix}").hardlink_to(path)
    return folder


def watch(child: subprocess.Popen, interval: float) -> float:
    """Waits for a process, and gives its largest `RssAnon` in megabytes, sampled every `interval` seconds."""
    kibibytes = 0
    while child.poll() is None:
        sample = re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{child.pid}/status").read_text())
        kibibytes = max(kibibytes, int(sample[1]) if sample else 0)
        time.sleep(interval)
    return kibibytes * 1024 / 1e6


def peak_of(name: str, program: str, *arguments: str | Path, interval: float) -> float:
    """Runs Python's `program` in a process of its own, which must succeed, and gives what `watch` does."""
    child = subprocess.Popen([sys.executable, "-c", program, *arguments])
    megabytes = watch(child, interval)
    if child.returncode:
        raise SystemExit(f"{name}: failed")
    return megabytes


def peak(path: Path, query: str, expected_scales: list[float], shuffle: bool = False) -> float:
    """The largest `RssAnon` in megabytes, sampled every millisecond."""
    sums = path.with_suffix(".npy")
    megabytes = peak_of(query, CHILD, path, query, sums, str(shuffle), interval=0.001)
    got, expected = np.load(sums), np.multiply(expected_scales, PATTERN.sum(dtype=float), dtype=float)
    if shuffle:
        got, expected = np.sort(got), np.sort(expected)
    if not np.array_equal(got, expected):
        raise SystemExit(f"{query}: disagrees with NumPy")
    return megabytes


def peaks(kind: str, rows: int) -> dict[str, Peak]:
    """Each job's peak over a file of one of the kinds in `FILES`."""
    suffix, variable = FILES[kind]
    each = scales(range(rows))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store").with_suffix(suffix)
        write(path, rows, variable)
        found = {
            "a filtered scan": peak(path, SCAN, [each[each > 0].sum()]),
            "a grouped aggregate": peak(path, GROUPED, [each[g::GROUPS].sum() for g in range(GROUPS)]),
            "`.batches()`": peak(path, "SELECT x FROM store", each.tolist()),
            "shuffled `.batches()`": peak(path, "SELECT x FROM store", each.tolist(), shuffle=True),
        }
    return {job: Peak(megabytes, rows) for job, megabytes in found.items()}
