"""Times reading single rows at random, against `datasets` in torch format. See docs/benchmarks.md."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import tensql
from stores import random_rows, saved_store
from timing import seconds

READS = 1000

# The rows of a store, the bounds of their first size, and their other sizes.
STORES = [(500, (16, 64), (8, 512)), (4000, (16, 128), (256,)), (100_000, (2, 8), (16,))]


def read_all(table: Any, wanted: list[int]) -> None:
    for row in wanted:
        table[row]


def race(count: int, lengths: tuple[int, int], inner: tuple[int, ...], rounds: int) -> str:
    rows = random_rows(count, lengths, inner)
    feature = (datasets.Array2D if len(inner) == 1 else datasets.Array3D)((None, *inner), "float32")
    wanted = np.random.default_rng(1).integers(count, size=READS).tolist()
    with tempfile.TemporaryDirectory() as folder:
        path = saved_store(Path(folder), rows, feature)
        session = tensql.Session()
        session.register("store", path)
        tables = [
            table.with_format("torch") for table in (session.table("store"), datasets.load_from_disk(path))
        ]
        if not all(np.array_equal(table[row]["x"], rows[row]) for table in tables for row in wanted):
            raise SystemExit("a row disagrees with NumPy")
        times = [
            [seconds(lambda table=table: read_all(table, wanted)) for table in tables] for _ in range(rounds)
        ]
    ours, theirs = (statistics.median(column) / READS * 1e6 for column in zip(*times, strict=True))
    shape = ", ".join([f"{lengths[0]} to {lengths[1]}", *map(str, inner)])
    return f"| {count:,} of `[{shape}]` | {ours:.0f} µs | {theirs:.0f} µs | {theirs / ours:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    print("| Rows | tensql | `datasets` | Ratio (target 3x) |\n|---|---|---|---|")
    for store in STORES:
        print(race(*store, rounds), flush=True)


if __name__ == "__main__":
    main()
