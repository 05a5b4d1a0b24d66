"""Checks and times a set of workloads, and prints a Markdown table."""

import argparse
import dataclasses
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timing import COPY_BYTES, Job, copy_job, medians

# At odd sizes, this share of a target counts as meeting it.
ODD_SHARE = 0.75

IN_POLARS = "tensql in Polars"

# Eager frames use the first, and lazy ones the second.
POLARS_ENGINES = ("in-memory", "streaming")


@dataclass
class Setting:
    """What a workload makes its data from. `folder` is for those that write files."""

    odd: bool = False
    scale: float = 1
    folder: Path | None = None

    def sizes(self, usual: tuple[int, ...], odd: tuple[int, ...]) -> tuple[int, ...]:
        """One of two sets of sizes. The first size is the number of rows."""
        rows, *others = odd if self.odd else usual
        return (max(1, round(rows * self.scale)), *others)


@dataclass
class InPolars:
    """A job as tensql's Polars expressions, which is no peer of the same job in SQL.

    `bound` is the most that it should take, as a multiple of SQL's time. `target` is against plain Polars.
    """

    by_engine: list[Job]
    bound: float | None = 1.5
    target: float | None = None


@dataclass
class Workload:
    """A job and its contenders.

    Which way to write a job is fastest depends on the sizes and the machine, so a peer may have several
    forms. All are timed, and its fastest counts. Each of `uses` takes a contender's result within the
    timing, and has a row of the table. `tuned` holds forms that spell a library's reduction out by hand,
    which are no ordinary way to write the job and have a column of their own.
    """

    ours: Job
    peers: dict[str, list[Job]]
    agrees: Callable[[Any], bool]
    bytes_moved: int
    target: float | None = None
    in_polars: InPolars | None = None
    tuned: dict[str, list[Job]] = field(default_factory=dict)
    targets_by_peer: dict[str, float] = field(default_factory=dict)
    uses: dict[str, Callable[[Any], Any]] = field(default_factory=lambda: {"": lambda result: result})

    def contenders(self) -> dict[tuple[str, int], Job]:
        forms = {
            "tensql": [self.ours],
            IN_POLARS: self.in_polars.by_engine if self.in_polars else [],
            **self.peers,
            **{f"tuned {who}": jobs for who, jobs in self.tuned.items()},
        }
        return {(who, form): job for who, jobs in forms.items() for form, job in enumerate(jobs)}

    def without_peers(self) -> "Workload":
        return dataclasses.replace(self, peers={}, tuned={}, targets_by_peer={})

    def check(self, name: str) -> None:
        """Also warms each contender up, and so compiles JAX's."""
        for (who, form), job in self.contenders().items():
            if not self.agrees(job()):
                raise SystemExit(f"{name}: {who} (form {form + 1}) disagrees with NumPy")


Builder = Callable[[Setting], Workload]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{1 if seconds < 0.1 else 0}f} ms"


def against(ratio: float, target: float | None, odd: bool, at_most: bool = False) -> str:
    if target is None:
        return f"{ratio:.2f}x"
    share = target / ratio if at_most else ratio / target
    near = odd and share >= ODD_SHARE
    verdict = "" if share >= 1 else f", within {1 - ODD_SHARE:.0%}" if near else ", MISSED"
    return f"{ratio:.2f}x ({'at most ' if at_most else ''}{target}x{verdict})"


def polars_cell(ours: InPolars, time: float, in_sql: float, plain: float | None, odd: bool) -> str:
    text = f"{milliseconds(time)}; {against(time / in_sql, ours.bound, odd, at_most=True)}"
    return text if plain is None else f"{text}; plain Polars {against(plain / time, ours.target, odd)}"


def cells(
    workload: Workload, use: Callable[[Any], Any], rounds: int, odd: bool, with_polars: bool
) -> Iterator[str]:
    jobs = {key: lambda job=job: use(job()) for key, job in workload.contenders().items()}
    times = medians({**jobs, ("copy", 0): copy_job()}, rounds)
    ours = times["tensql", 0]
    peers = {
        who: min(times[who, form] for form in range(len(forms))) for who, forms in workload.peers.items()
    }
    yield milliseconds(ours)
    if peers:
        yield "; ".join(f"{who} {milliseconds(time)}" for who, time in peers.items())
        others = [
            f"{who} {against(peers[who] / ours, target, odd)}"
            for who, target in workload.targets_by_peer.items()
        ]
        yield "; ".join([against(min(peers.values()) / ours, workload.target, odd), *others])
        tuned = [
            (time, who.removeprefix("tuned ")) for (who, _), time in times.items() if who.startswith("tuned ")
        ]
        yield "; ".join(f"{who} {milliseconds(time)}, {time / ours:.2f}x" for time, who in sorted(tuned)[:1])
    limit = times["copy", 0] * workload.bytes_moved / (2 * COPY_BYTES)
    yield f"{ours / limit:.2f}"
    if workload.in_polars:
        for form in range(len(POLARS_ENGINES)):
            yield polars_cell(workload.in_polars, times[IN_POLARS, form], ours, peers.get("Polars"), odd)
    elif with_polars:
        yield from [""] * len(POLARS_ENGINES)


def print_row(*texts: str) -> None:
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def parser_of(description: str, names: Collection[str]) -> argparse.ArgumentParser:
    def known(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    def count(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", type=known, help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--rounds", type=count, default=9)
    parser.add_argument("--scale", type=float, default=1, help="multiply the numbers of rows")
    return parser


def main(description: str, workloads: Mapping[str, Builder], with_polars: bool = False) -> None:
    """`with_polars` adds the columns for workloads that have a form `in_polars`."""
    parser = parser_of(description, workloads)
    parser.add_argument("--odd", action="store_true", help="use prime sizes, and inner sizes of 3 or 5")
    parser.add_argument("--ours", action="store_true", help="check and time only tensql, without peers")
    arguments = parser.parse_args()

    def run(name: str, folder: Path) -> None:
        workload = workloads[name](Setting(arguments.odd, arguments.scale, folder))
        if arguments.ours:
            workload = workload.without_peers()
        workload.check(name)
        for mode, use in workload.uses.items():
            texts = cells(workload, use, arguments.rounds, arguments.odd, with_polars)
            print_row(f"`{name}` {mode}".strip(), *texts)

    about_peers = [] if arguments.ours else ["Peers", "Fastest peer / tensql (target)", "Fastest hand-tuned"]
    about_polars = [f"In Polars, {engine}; time / SQL's" for engine in POLARS_ENGINES] if with_polars else []
    print_header("Workload", "tensql", *about_peers, "Time / limit", *about_polars)
    for name in arguments.names or workloads:
        with tempfile.TemporaryDirectory() as folder:
            run(name, Path(folder))
