"""Times every job on every layout against the faster of torch and NumPy, and prints the worst cells first."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from contest import Setting, milliseconds, parser_of, print_header, print_row
from ml_dtypes import bfloat16
from sweep_jobs import JOBS
from sweep_layouts import LAYOUTS, Input
from timing import Job, medians, seconds

# Below this, a cell measures fixed costs.
SHORTEST_PEER = 0.005

# A peer's form that is this many times slower than another is not timed again.
HOPELESS = 2

# Where a peer takes less, a slow spell of the machine is a large share of a time, so the rounds are tripled.
SHORT_PEER = 0.05

# The error allowed, as a share of the largest value or of 1, by the bytes of the narrower float.
TOLERANCES = {2: 2e-2, 4: 1e-3, 8: 1e-9}
SAMPLES = 100_003

FLOOR, LOW, TARGET, MEAN_TARGET = 0.6, 0.8, 0.9, 3


@dataclass
class Cell:
    layout: str
    job: str
    ours: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def pieces(result: Any) -> Iterator[np.ndarray]:
    """A result's elements in row-major order, without a copy unless they are `bfloat16`."""
    if isinstance(result, torch.Tensor) and result.dtype == torch.bfloat16:
        result = result.float()
    if not isinstance(result, pa.Table):
        yield np.asarray(result).reshape(-1, copy=False)
        return
    for chunk in result.column(0).chunks:
        stored = chunk.storage
        yield (stored.field("data") if isinstance(stored, pa.StructArray) else stored).flatten().to_numpy()


def sample(result: Any) -> tuple[int, np.ndarray]:
    """The number of elements, and some from all over the result."""
    parts = list(pieces(result))
    bounds = np.cumsum([0, *map(len, parts)])
    places = np.sort(np.random.default_rng(0).integers(bounds[-1], size=SAMPLES))
    by_part = np.split(places, np.searchsorted(places, bounds[1:-1]))
    return bounds[-1], np.concatenate(
        [part[at - start] for part, at, start in zip(parts, by_part, bounds, strict=False)]
    )


def agree(ours: tuple[int, np.ndarray], theirs: tuple[int, np.ndarray], real: np.dtype) -> bool:
    if ours[0] != theirs[0]:
        return False
    if ours[1].dtype.kind != "f":
        return np.array_equal(ours[1], theirs[1])
    tolerance = TOLERANCES[min(real.itemsize, ours[1].itemsize)]
    ours, theirs = ours[1].astype(float), theirs[1].astype(float)
    return bool(np.all(abs(ours - theirs) <= tolerance * max(1, abs(theirs).max())))


def measure(data: Input, name: str, ours: Job, peers: list[Job], rounds: int) -> tuple[float, float]:
    """Our time and the fastest peer's. Every form's first run is checked against ours."""
    result, first = sample(ours()), []
    if data.real == bfloat16:
        # NumPy has no such dtype of its own, and adds in it, so torch is the only peer.
        peers = peers[:1]
    for number, peer in enumerate(peers):
        kept = []
        first.append(seconds(lambda peer=peer, kept=kept: kept.append(peer())))
        if not agree(result, sample(kept.pop()), data.real):
            raise SystemExit(f"{name}: tensql disagrees with the peers' form {number + 1}")
    hopeful = [peer for peer, time in zip(peers, first, strict=True) if time < HOPELESS * min(first)]
    rounds *= 3 if min(first) < SHORT_PEER else 1
    contenders = dict(enumerate([ours, *hopeful]))
    time, *others = medians(contenders, rounds).values()
    # The worst of hundreds of short medians is mostly noise. The longer one stands, better or worse.
    if SHORTEST_PEER <= min(others) < TARGET * time:
        time, *others = medians(contenders, 3 * rounds).values()
    return time, min(others)


def report(cells: list[Cell], layouts: list[str]) -> None:
    counted = sorted((cell for cell in cells if cell.peer >= SHORTEST_PEER), key=lambda cell: cell.ratio)
    print_header("Layout", "Job", "tensql", "Fastest peer", "Peer / tensql")
    for cell in counted:
        print_row(
            cell.layout, cell.job, milliseconds(cell.ours), milliseconds(cell.peer), f"{cell.ratio:.2f}x"
        )

    print()
    print_header("Job", *(f"`{layout}`" for layout in layouts))
    ratios = {(cell.job, cell.layout): f"{cell.ratio:.2f}" for cell in counted}
    for job in dict.fromkeys(cell.job for cell in cells):
        print_row(f"`{job}`", *(ratios.get((job, layout), "") for layout in layouts))

    print(f"\n{len(counted)} of {len(cells)} cells count.")
    if counted:
        under = {bound: sum(cell.ratio < bound for cell in counted) for bound in (FLOOR, LOW, TARGET)}
        mean = statistics.geometric_mean(cell.ratio for cell in counted)
        print(*(f"{count} under {bound}x;" for bound, count in under.items()), f"geometric mean {mean:.2f}x.")
        print("Floor:", "met" if not under[FLOOR] and under[LOW] * 20 <= len(counted) else "MISSED")
        print("Target:", "met" if not under[TARGET] and mean >= MEAN_TARGET else "MISSED")


def main() -> None:
    parser = parser_of(__doc__, [*LAYOUTS, *JOBS])
    parser.add_argument("--odd", action="store_true", help="use prime sizes")
    parser.set_defaults(rounds=3)
    arguments = parser.parse_args()
    layouts, jobs = (
        [name for name in names if name in arguments.names] or list(names) for names in (LAYOUTS, JOBS)
    )
    cells = []
    for layout in layouts:
        data = Input(LAYOUTS[layout], Setting(arguments.odd, arguments.scale))
        for job in jobs:
            if forms := JOBS[job](data):
                cells.append(Cell(layout, job, *measure(data, f"{layout}, {job}", *forms, arguments.rounds)))
    report(cells, layouts)


if __name__ == "__main__":
    main()
