"""Joins, windows and unnesting of large tensors: against their peers, and under a memory limit."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensql
import torch
from contest import against, milliseconds, parser_of, print_header, print_row
from memory import watch
from tables import Column, as_batch, as_numpy, floats, matches
from timing import Job, medians

MONTHS = 12
LIMIT = "200MB"
PATTERN = np.random.default_rng(0).integers(1, 100, 45_056).astype(np.float32)

# Each row of a result is the pattern times a number, which the child saves. It prints its time.
CHILD = """
import sys, time, numpy, pyarrow, tensql
folder, query, limit = sys.argv[1:]
pattern = numpy.load(f"{folder}/pattern.npy")
probe = pattern / (pattern * pattern).sum()
pyarrow.array([0])  # It imports pandas.
start = time.perf_counter()
session = tensql.Session(memory_limit=limit)
for name in "abc":
    session.register(name, f"{folder}/{name}.arrow")
found = [numpy.zeros((0, 2))]
for batch in pyarrow.RecordBatchReader.from_stream(session.sql(query)):
    y = batch["y"]
    if isinstance(y, pyarrow.ExtensionArray):
        y = numpy.einsum("ij,j", y.to_numpy_ndarray(), probe)
    found.append(numpy.c_[batch["id"], y])
print(time.perf_counter() - start)
numpy.save(f"{folder}/found.npy", numpy.concatenate(found))
"""


def save(path: Path, batches: Iterator[pa.RecordBatch]) -> Path:
    first = next(batches)
    with pa.ipc.new_file(path, first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
    return path


def from_files(folder: Path, sql: str, limit: str | None = None, **parameters: object) -> Job:
    """A job that opens each file of a folder as a table, and collects a query."""

    def run() -> pa.Table:
        session = tensql.Session(memory_limit=limit)
        for path in folder.glob("*.arrow"):
            session.register(path.stem, path)
        return session.sql(sql, **parameters).to_arrow()

    return run


def check(name: str, result: pa.Table, keys: list[str], expected: np.ndarray) -> None:
    got = as_numpy(result.select(["y"]))[np.lexsort([result[key].to_numpy() for key in reversed(keys)])]
    if not matches(got.reshape(expected.shape), expected):
        raise SystemExit(f"{name}: disagrees with NumPy")


def anomalies(folder: Path, scale: float, rounds: int) -> Iterator[list[str]]:
    rows = round(2000 * scale)
    x, month = floats((rows, 128, 352)), np.arange(rows) // 30 % MONTHS
    means = np.stack([x[month == each].sum(0) / max(1, sum(month == each)) for each in range(MONTHS)])
    means = means.astype(np.float32)
    t = {"id": Column(np.arange(rows)), "month": Column(month), "x": Column(x, "lat lon")}
    save(folder / "t.arrow", iter([as_batch(t)]))
    c = {"month": Column(np.arange(MONTHS)), "m": Column(means, "lat lon")}
    save(folder / "c.arrow", iter([as_batch(c)]))
    sql = "SELECT id, x - m AS y FROM t JOIN c USING (month)"
    ours = {"Anomalies": from_files(folder, sql), "Anomalies, under 100 MB": from_files(folder, sql, "100MB")}
    for name, job in ours.items():
        check(name, job(), ["id"], x - means[month])
    all_x, all_means, months = map(torch.from_numpy, (x, means, month))
    forms = [lambda: all_x - all_means[months], lambda: all_means[months].neg_().add_(all_x)]
    times = medians({**ours, **dict(enumerate(forms))}, rounds)
    peer = min(times[0], times[1])
    for name in ours:
        yield [
            name,
            milliseconds(times[name]),
            f"torch {milliseconds(peer)}",
            against(peer / times[name], 1, False),
        ]


def cross_join(folder: Path, scale: float, rounds: int) -> Iterator[list[str]]:
    x, queries = floats((round(100_000 * scale), 768)), floats((64, 768), seed=1)
    save(folder / "t.arrow", iter([as_batch({"id": Column(np.arange(len(x))), "x": Column(x, "d")})]))
    save(folder / "q.arrow", iter([as_batch({"query": Column(np.arange(64)), "v": Column(queries, "d")})]))
    ours = from_files(folder, "SELECT id, query, tensor_dot(x, v) AS y FROM t CROSS JOIN q")
    with_matrix = "SELECT id, tensor_dot(x, tensor($matrix, ['query', 'd'])) AS y FROM t"
    constant = from_files(folder, with_matrix, params={"matrix": queries})
    check("the cross join", ours(), ["id", "query"], x @ queries.T)
    check("the constant", constant(), ["id"], x @ queries.T)
    time, peer = medians({"ours": ours, "constant": constant}, rounds).values()
    yield [
        "Cross join",
        milliseconds(time),
        f"one constant {milliseconds(peer)}",
        against(peer / time, 0.5, False),
    ]


class Stores:
    """`a` and `b`, whose rows are the pattern times a number, and twelve such rows in `c`.

    `b` has the upper half of `a`'s ids and as many more, shuffled.
    """

    def __init__(self, folder: Path, rows: int) -> None:
        self.rows, self.id = rows, np.arange(rows)
        self.b_id = np.random.default_rng(1).permutation(rows) + rows // 2
        np.save(folder / "pattern.npy", PATTERN)
        for name, ids in {"a": self.id, "b": self.b_id, "c": np.arange(MONTHS)}.items():
            save(
                folder / f"{name}.arrow",
                (self.batch(name, ids[at : at + 100]) for at in range(0, len(ids), 100)),
            )

    @staticmethod
    def factor(table: str, ids: np.ndarray) -> np.ndarray:
        return (1 + ids * {"a": 1, "b": 3, "c": 5}[table] % 97).astype(np.float32)

    def batch(self, table: str, ids: np.ndarray) -> pa.RecordBatch:
        x = Column(self.factor(table, ids)[:, None] * PATTERN, "d")
        return as_batch({"id": Column(ids), "k": Column(ids % MONTHS), "site": Column(ids // 20), "x": x})

    def jobs(self) -> dict[str, tuple[str, np.ndarray, np.ndarray]]:
        """Each job's query, and the ids and numbers of its rows."""
        ids, rows = self.id, self.rows
        a, both, every = self.factor("a", ids), ids[rows // 2 :], np.arange(rows + rows // 2)
        means = (np.bincount(ids % MONTHS, a) / np.bincount(ids % MONTHS))[ids % MONTHS]
        summed = self.factor("a", every) * (every < rows) + self.factor("b", every) * (every >= rows // 2)
        earlier = both[(both % 20 > 0) & (both > rows // 2)]
        totals = np.cumsum(np.r_[0, a], dtype=float)
        cells = ids[: max(1, rows // 1000)]
        return {
            "A join with 12 rows": (
                "SELECT a.id, a.x - c.x AS y FROM a JOIN c USING (k)",
                *(ids, a - self.factor("c", ids % MONTHS)),
            ),
            "An inner join": (
                "SELECT id, a.x - b.x AS y FROM a JOIN b USING (id)",
                *(both, self.factor("a", both) - self.factor("b", both)),
            ),
            "A full outer join": (
                "SELECT id, coalesce(a.x + b.x, a.x, b.x) AS y FROM a FULL JOIN b USING (id)",
                *(every, summed),
            ),
            "A self join": (
                "SELECT a.id, a.x - last.x AS y FROM a JOIN a last ON a.id = last.id + 1",
                *(ids[1:], np.diff(a)),
            ),
            "An as-of join": (
                """SELECT id, x - last AS y FROM (
                    SELECT a.id, a.x, b.x AS last,
                        row_number() OVER (PARTITION BY a.id ORDER BY b.id DESC) AS n
                    FROM a JOIN b ON a.site = b.site AND b.id < a.id
                ) WHERE n = 1""",
                *(earlier, self.factor("a", earlier) - self.factor("b", earlier - 1)),
            ),
            "A cross join with 12 rows": (
                "SELECT a.id * 12 + c.id AS id, tensor_cosine(a.x, c.x) AS y FROM a, c",
                *(np.arange(rows * MONTHS), np.ones(rows * MONTHS)),
            ),
            "A mean over partitions": (
                "SELECT id, x - tensor_mean_agg(x) OVER (PARTITION BY k) AS y FROM a",
                *(ids, a - means),
            ),
            "A sliding mean of 100 rows": (
                "SELECT id, tensor_mean_agg(x) OVER (ORDER BY id ROWS 99 PRECEDING) AS y FROM a",
                *(ids, (totals[1:] - totals[np.maximum(ids - 99, 0)]) / np.minimum(ids + 1, 100)),
            ),
            "`x` beside its cells, for one row in 1,000": (
                f"""SELECT id, sum(cell.value / tensor_max(x)) AS y
                FROM (SELECT id, x, unnest(tensor_cells(x)) AS cell FROM a WHERE id < {len(cells)})
                GROUP BY id""",
                *(cells, np.full(len(cells), PATTERN.sum(dtype=float) / PATTERN.max())),
            ),
            "Tensors from `range`": (
                f"""SELECT value AS id, (SELECT x FROM c WHERE id = 0) * CAST(value % 97 AS FLOAT) AS y
                FROM range({rows})""",
                *(ids, ids % 97),
            ),
        }


def limited(folder: Path, query: str, ids: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """The seconds and the peak megabytes of a query in a process of its own."""
    child = subprocess.Popen([sys.executable, "-c", CHILD, folder, query, LIMIT], stdout=subprocess.PIPE)
    megabytes = watch(child, 0.002)
    if child.returncode:
        raise SystemExit(f"{query}: failed")
    found = np.load(folder / "found.npy")
    found = found[np.argsort(found[:, 0])]
    if not (np.array_equal(found[:, 0], ids) and np.allclose(found[:, 1], expected, 1e-4, 1e-3)):
        raise SystemExit(f"{query}: disagrees with NumPy")
    return float(child.communicate()[0]), megabytes


def best_of(folder: Path, job: tuple[str, np.ndarray, np.ndarray]) -> tuple[float, float]:
    """The least time and the most memory of three runs. Writes to the temporary folder vary widely."""
    times, peaks = zip(*(limited(folder, *job) for _ in range(3)), strict=True)
    return min(times), max(peaks)


def under_a_limit(scale: float) -> None:
    sizes, results = [round(size * scale / PATTERN.nbytes) for size in (2e8, 2e9)], []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            jobs = Stores(Path(folder), rows).jobs()
            os.sync()
            results.append({name: best_of(Path(folder), job) for name, job in jobs.items()})
    print_header(
        "Query", *(f"Stores of {rows * PATTERN.nbytes / 1e9:.1f} GB" for rows in sizes), "Ratio of times"
    )
    for name in results[0]:
        small, large = (each[name] for each in results)
        texts = (f"{time:.2f} s, {megabytes:.0f} MB" for time, megabytes in (small, large))
        print_row(name, *texts, f"{large[0] / small[0]:.1f}x")


RACES: dict[str, Callable[[Path, float, int], Iterator[list[str]]]] = {
    "anomalies": anomalies,
    "cross_join": cross_join,
}


def main() -> None:
    arguments = parser_of(__doc__, [*RACES, "limited"]).parse_args()
    names = arguments.names or [*RACES, "limited"]
    print_header("Job", "tensql", "Peer", "Peer / tensql (target)")
    for race in (RACES[name] for name in names if name in RACES):
        with tempfile.TemporaryDirectory() as folder:
            for row in race(Path(folder), arguments.scale, arguments.rounds):
                print_row(*row)
    if "limited" in names:
        print()
        under_a_limit(arguments.scale)


if __name__ == "__main__":
    main()
