"""Measures how time and memory grow with the data, and the fixed costs. See docs/benchmarks.md."""

import argparse
import functools
import operator
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import memory
import numpy as np
import polars as pl
import ragged
import tensql
import workloads
from contest import Setting, milliseconds, parser_of, print_header, print_row
from tables import Column, floats, in_memory
from timing import Job, medians

# At ten times the size, what still counts as linear time and as flat memory.
LINEAR, FLAT = 12.5, 1.5

# Each with the scale of its smaller size, which must not fit in cache: that would look worse than linear.
TIMED = [
    (workloads.weather, 0.25),
    (workloads.top_latents, 0.4),
    (workloads.group_mean, 0.3),
    (workloads.small, 0.4),
    (ragged.masked_pooling, 1),
    (ragged.short_rows_centred, 1),
]

FIRST_QUERY = """
import tensql
table = tensql.Session().sql("SELECT tensor_sum(tensor([1, 2, 3], ['d']) * 2) AS total").to_arrow()
assert table["total"][0].as_py() == 12
"""

REPEATS = 100

# The smaller length of an expression, and number of aggregates.
TERMS = 80


class Growth(NamedTuple):
    what: str
    base: str
    figure: str
    ratio: float
    bound: float


def times(arguments: argparse.Namespace) -> Iterator[Growth]:
    for build, scale in TIMED:
        jobs = {}
        for factor in (1, 10):
            workload = build(Setting(scale=scale * factor * arguments.scale)).without_peers()
            workload.check(build.__name__)
            jobs[f"for {workload.bytes_moved / 1e6:,.0f} MB", factor] = workload.ours
        measured = medians(jobs, arguments.rounds)
        texts = (f"{milliseconds(time)} {size}" for (size, _), time in measured.items())
        small, large = measured.values()
        yield Growth(f"Time of `{build.__name__}`", *texts, large / small, LINEAR)


def peaks(arguments: argparse.Namespace) -> Iterator[Growth]:
    rows = max(memory.GROUPS, round(300 * arguments.scale))
    for kind in memory.FILES:
        small, large = memory.peaks(kind, rows), memory.peaks(kind, 10 * rows)
        for job in small:
            ratio = large[job].megabytes / small[job].megabytes
            yield Growth(f"Peak memory of {job}: {kind}", str(small[job]), str(large[job]), ratio, FLAT)


def in_new_process(code: str) -> Job:
    """A job that gives the seconds of `code`, without those of starting and ending Python."""
    timed = f"import time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    return lambda: float(subprocess.check_output([sys.executable, "-c", timed]))


def start(arguments: argparse.Namespace) -> Iterator[Growth]:
    jobs = {"polars": in_new_process("import polars"), "tensql": in_new_process(FIRST_QUERY)}
    for job in jobs.values():
        job()
    theirs, ours = medians(jobs, arguments.rounds, measure=lambda job: job()).values()
    what = "`import tensql` and a first query, against `import polars`"
    yield Growth(what, milliseconds(theirs), milliseconds(ours), ours / theirs, 1)


def ten_rows(arguments: argparse.Namespace) -> Iterator[Growth]:
    v, x = floats((10,)).astype(np.float64), floats((10, 4, 8))
    queries = {
        "plain": in_memory("SELECT abs(v * 2) FROM t", {"t": {"v": Column(v)}}, abs(v * 2), {}),
        "tensor": in_memory(
            "SELECT tensor_mean(x * 2, 'pos') FROM t", {"t": {"x": Column(x, "pos d")}}, (x * 2).mean(1), {}
        ),
    }
    for name, query in queries.items():
        query.check(name)
    jobs = {
        name: lambda query=query: [query.ours() for _ in range(REPEATS)] for name, query in queries.items()
    }
    plain, tensor = (time / REPEATS * 1e6 for time in medians(jobs, arguments.rounds).values())
    what = "A tensor query on ten small rows, against a plain one"
    yield Growth(what, f"{plain:.0f} µs", f"{tensor:.0f} µs", tensor / plain, 1.5)


def planning(arguments: argparse.Namespace) -> Iterator[Growth]:
    x, session = floats((10, 4)).astype(np.float64), tensql.Session()
    session.register("t", {"x": x})
    frame = tensql.to_polars(session.table("t"))

    def sum_in_sql(count: int) -> Any:
        return session.sql(f"SELECT x{''.join(f' + {k}' for k in range(count))} FROM t").to_arrow()

    def sum_in_polars(count: int) -> Any:
        return frame.select(functools.reduce(operator.add, range(count), pl.col("x").tensor))

    def aggregates_in_sql(count: int) -> Any:
        calls = ", ".join(f"tensor_sum_agg(x * {k})" for k in range(count))
        return session.sql(f"SELECT {calls} FROM t").to_arrow()

    def aggregates_in_polars(count: int) -> Any:
        return frame.select((pl.col("x").tensor * k).tensor.sum_agg().alias(str(k)) for k in range(count))

    for what, unit, query, expected in [
        ("a sum in SQL", "terms", sum_in_sql, x + sum(range(TERMS))),
        ("a sum in Polars", "terms", sum_in_polars, x + sum(range(TERMS))),
        ("aggregates in SQL", "aggregates", aggregates_in_sql, x.sum(0)[None] * (TERMS - 1)),
        ("aggregates in Polars", "aggregates", aggregates_in_polars, x.sum(0)[None] * (TERMS - 1)),
    ]:
        last = tensql.to_arrow(query(TERMS)).columns[-1].combine_chunks()
        np.testing.assert_allclose(last.to_numpy_ndarray(), expected, err_msg=what)
        jobs = {count: functools.partial(query, count) for count in (TERMS, 10 * TERMS)}
        measured = medians(jobs, arguments.rounds)
        texts = (f"{milliseconds(time)} for {count:,} {unit}" for count, time in measured.items())
        yield Growth(f"Planning {what}", *texts, measured[10 * TERMS] / measured[TERMS], LINEAR)


PARTS = {"time": times, "memory": peaks, "start": start, "ten_rows": ten_rows, "planning": planning}


def main() -> None:
    arguments = parser_of(__doc__, PARTS).parse_args()
    print_header("Measure", "Base", "Figure", "Ratio", "Bound", "Holds")
    for name in arguments.names or PARTS:
        for *texts, ratio, bound in PARTS[name](arguments):
            print_row(*texts, f"{ratio:.2f}x", f"{bound}x", "yes" if ratio <= bound else "NO")


if __name__ == "__main__":
    main()
