"""Times jobs in turns, in one process."""

import functools
import os
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import torch

torch.set_num_threads(len(os.sched_getaffinity(0)))

Job = Callable[[], Any]
Key = TypeVar("Key", bound=Hashable)

PAUSE_SECONDS = 0.05
MOST_PAUSES = 100

# Each buffer of the copy is far larger than cache.
COPY_BYTES = 1 << 28


def settle() -> None:
    """Waits until the process is idle: the threads of OpenMP, BLAS and XLA spin after their last job."""
    for _ in range(MOST_PAUSES):
        start = time.process_time()
        time.sleep(PAUSE_SECONDS)
        if time.process_time() - start < PAUSE_SECONDS / 20:
            return
    raise SystemExit("some threads keep running between jobs, and would slow the next")


def seconds(job: Job) -> float:
    """The time of a job, without that of freeing what it returns."""
    settle()
    start = time.perf_counter()
    result = job()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def medians(
    jobs: Mapping[Key, Job], rounds: int, measure: Callable[[Job], float] = seconds
) -> dict[Key, float]:
    """Each job's median time. They take turns, so that a slow spell of the machine falls on all of them."""
    times = [[measure(job) for job in jobs.values()] for _ in range(rounds)]
    return dict(zip(jobs, map(statistics.median, zip(*times, strict=True)), strict=True))


@functools.cache
def copy_job() -> Job:
    """A copy on all cores, which reads `COPY_BYTES` and writes as many."""
    source, target = torch.ones(COPY_BYTES // 4), torch.zeros(COPY_BYTES // 4)
    return lambda: target.copy_(source)
