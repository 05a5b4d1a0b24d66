"""Races the installed tensql against its peers, and prints a Markdown table. See docs/benchmarks.md."""

import argparse
import collections
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from workloads import WORKLOADS, Contender, Workload

Consumer = Callable[[Iterator[torch.Tensor]], object]

# An analysis keeps every result. A training loop drops each when the next comes, so memory can be reused.
CONSUMERS: dict[str, Consumer] = {"kept": list, "dropped": lambda results: collections.deque(results, 1)}

# torch's threads spin for a while after their last job, which would slow whoever runs next.
PAUSE_SECONDS = 0.05


def seconds(job: Callable[[], object]) -> float:
    """The time of a job, without that of freeing what it returns."""
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    result = job()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def copy_rate(rounds: int) -> float:
    """Bytes read and written in a second by a copy on all cores, between buffers far larger than cache."""
    source, target = torch.ones(1 << 26), torch.zeros(1 << 26)
    return 2 * source.nbytes / statistics.median(seconds(lambda: target.copy_(source)) for _ in range(rounds))


def check(name: str, contender: Contender, workload: Workload) -> None:
    for got, expected in zip(contender(), workload.expected(), strict=True):
        if not (got.is_contiguous() and got.dtype == torch.float32 and np.array_equal(got.numpy(), expected)):
            raise SystemExit(f"{name} disagrees with NumPy")


def race(workload: Workload, consume: Consumer, rounds: int) -> str:
    contenders = {"tensql": workload.ours, **workload.peers}
    times = collections.defaultdict(list)
    for _ in range(rounds):
        for name, contender in contenders.items():
            times[name].append(seconds(lambda contender=contender: consume(contender())))
    peers = {name: statistics.median(measured) for name, measured in times.items()}
    ours = peers.pop("tensql")

    def against(peer: float, target: float) -> str:
        return f"{peer / ours:.1f}x ({target}x{'' if peer / ours >= target else ', MISSED'})"

    cells = [
        f"{ours * 1e3:.0f} ms",
        "; ".join(f"{name} {peer * 1e3:.0f} ms" for name, peer in peers.items()),
        against(min(peers.values()), workload.target),
        against(peers["datasets"], workload.target_against_datasets),
        f"{ours * copy_rate(rounds) / workload.bytes_moved:.2f}",
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--odd", action="store_true", help="use prime sizes")
    arguments = parser.parse_args()

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    print(
        "| Workload | Results | tensql | Peers | Fastest peer (target) | `datasets` (target) | Time / limit |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in arguments.names or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            workload = WORKLOADS[name](Path(folder), arguments.odd)
            for who, contender in {"tensql": workload.ours, **workload.peers}.items():
                check(who, contender, workload)
            for mode, consume in CONSUMERS.items():
                print(f"| `{name}` | {mode} | {race(workload, consume, arguments.rounds)} |", flush=True)


if __name__ == "__main__":
    main()
