"""A grouped aggregate over a sharded store, on one and on two executors of one core each, on Linux.

The store goes in the temporary folder (TMPDIR). See docs/benchmarks.md.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensql

WIDTH = 768
ROWS_IN_SHARD = 32_768
ROWS_IN_BATCH = 1_024
GROUP_COUNTS = (10, 1_000, 10_000)
COMMAND = [sys.executable, "-m", "tensql", "--threads=1"]
UNITS = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9}


def query(groups: int) -> str:
    return f"SELECT id % {groups} AS g, tensor_mean_agg(x) AS x FROM store GROUP BY g"


def write(store: Path, shards: int) -> dict[int, np.ndarray]:
    """Gives NumPy's means for each number of groups."""
    store.mkdir()
    rng, sums = np.random.default_rng(0), {groups: np.zeros((groups, WIDTH)) for groups in GROUP_COUNTS}
    for shard in range(shards):
        ids = np.arange(shard * ROWS_IN_SHARD, (shard + 1) * ROWS_IN_SHARD)
        x = rng.random((ROWS_IN_SHARD, WIDTH), np.float32)
        table = pa.table({"id": ids, "x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)})
        with pa.ipc.new_file(store / f"{shard:05}.arrow", table.schema) as writer:
            writer.write_table(table, ROWS_IN_BATCH)
        for groups, total in sums.items():
            for group in range(groups):
                total[group] += x[(group - ids[0]) % groups :: groups].sum(0, np.float64)
    os.sync()
    ids = np.arange(shards * ROWS_IN_SHARD)
    return {groups: total / np.bincount(ids % groups)[:, None] for groups, total in sums.items()}


@contextmanager
def server(*arguments: str, core: int | None = None) -> Iterator[str]:
    """Gives the scheduler's address. A process with a core is held to it."""
    pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
    command = [*pinned, *COMMAND, *arguments, "--bind-port=0", "--log-level-setting=OFF"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def start_cluster(stack: ExitStack, executors: int, folder: str) -> tensql.Session:
    url = stack.enter_context(server("scheduler"))
    flags = [f"--scheduler-port={url.rpartition(':')[2]}", "--bind-grpc-port=0", f"--work-dir={folder}"]
    for core in sorted(os.sched_getaffinity(0))[:executors]:
        stack.enter_context(server("executor", *flags, core=core))
    return tensql.Session(threads=1, cluster=url)


def seconds(session: tensql.Session, groups: int, expected: np.ndarray) -> float:
    start = time.perf_counter()
    result = session.sql(query(groups)).to_arrow()
    elapsed = time.perf_counter() - start
    means = result.sort_by("g")["x"].combine_chunks().to_numpy_ndarray()
    np.testing.assert_allclose(means, expected, rtol=1e-5)
    return elapsed


def shuffled_bytes(session: tensql.Session, groups: int) -> float:
    plan = session.sql(f"EXPLAIN ANALYZE {query(groups)}").to_arrow()["plan"][0].as_py()
    number, unit = re.findall(r"shuffled_bytes=([\d.]+) ?([KMB]?)", plan)[0]
    return float(number) * UNITS[unit]


def run(gigabytes: float, rounds: int) -> None:
    shards = max(1, round(gigabytes * 1e9 / (ROWS_IN_SHARD * WIDTH * 4)))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        means = write(Path(folder, "store"), shards)
        sessions = [tensql.Session(threads=1), *(start_cluster(stack, count, folder) for count in (1, 2))]
        for session in sessions:
            session.register("store", Path(folder, "store"))
        for groups, expected in means.items():
            times = [[seconds(session, groups, expected) for session in sessions] for _ in range(rounds)]
            alone, one, two = map(statistics.median, zip(*times, strict=True))
            rows, shuffled = shards * ROWS_IN_SHARD, shuffled_bytes(sessions[2], groups)
            print(
                f"| {rows * WIDTH * 4 / 1e9:.1f} GB | {rows:,} | {groups:,} | {alone:.2f} s | {one:.2f} s "
                f"| {two:.2f} s | {one / two:.2f}x | {shuffled / 1e6:,.2f} MB |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=float, nargs="+", default=[1, 10], help="of the stores, in GB")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print("| Store | Rows | Groups | No cluster, one thread | One executor | Two | Speed-up | Shuffled |")
    print("|---" * 8 + "|")
    for gigabytes in arguments.sizes:
        run(gigabytes, arguments.rounds)


if __name__ == "__main__":
    main()
