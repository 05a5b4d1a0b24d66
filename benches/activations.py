"""Whole jobs on activations against torch and SciPy, from opening the files on, and their peak memory.

Both sides read uncompressed files. The dense activations are one safetensors file for both. The latents are a
sparse column in Arrow IPC for tensql, and safetensors of indices and values, as `topk` gives, for its peers.
"""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import tensql
import torch
from contest import against, milliseconds, parser_of, print_header, print_row
from memory import peak_of, repeated
from safetensors.torch import load_file, save_file
from timing import medians

PROMPTS, POSITIONS, LATENTS, KEPT, TOP = 2000, 128, 32768, 32, 20
ROWS, TOKENS, WIDTH = 4000, 64, 768

# The tokens that a peer widens at once, so that they stay in cache.
CHUNK = 2048

DASHBOARD = f"""
    SELECT tensor_mean_agg(z > 0, 'pos') AS rate, tensor_top_k_agg(z, {TOP}, id, 'pos') AS top FROM t"""
MEAN = "SELECT tensor_mean_agg(x, 'pos') AS y FROM t"
COVARIANCE = "SELECT tensor_cov_agg(x, 'd', 'pos') AS y FROM t"

CHILD = """
import sys, tensql
query, path, col_cfg = sys.argv[1:]
session = tensql.Session()
session.register("t", path, col_cfg)
session.sql(query).to_numpy()
"""


class Files(NamedTuple):
    ours: Path
    theirs: Path
    col_cfg: str = "{}"


class Dashboard(NamedTuple):
    """`values` and `tokens` are `[latent, top]`. Tokens are numbered through all the prompts."""

    rate: np.ndarray
    values: np.ndarray
    tokens: np.ndarray


def write_latents(folder: Path, scale: float) -> Files:
    """A token has one latent from each of `KEPT` sets. As in an autoencoder, a few fire most often."""
    random, shape = np.random.default_rng(0), (max(1, round(PROMPTS * scale)), POSITIONS, KEPT)
    sets = random.permutation(LATENTS).astype(np.int32).reshape(KEPT, -1)
    indices = sets[np.arange(KEPT), (random.random(shape) ** 3 * sets.shape[1]).astype(int)]
    values = random.standard_exponential(shape, np.float32) + 0.01

    files = Files(folder / "latents.arrow", folder / "latents.safetensors")
    save_file({"indices": torch.from_numpy(indices), "values": torch.from_numpy(values)}, files.theirs)
    session = tensql.Session()
    col_cfg = {name: {"dims": ["pos", "top"]} for name in ("indices", "values")}
    session.register("t", files.theirs, col_cfg, row_index="id")
    latents = f"""SELECT id, tensor_scatter("values", 'top', indices, 'latent', {LATENTS}) AS z FROM t"""
    session.sql(f"COPY ({latents}) TO '{files.ours}'")
    return files


def write_states(folder: Path, scale: float) -> Files:
    """Each dimension has a mean and a spread of its own."""
    torch.manual_seed(0)
    x = torch.randn(max(1, round(ROWS * scale)), TOKENS, WIDTH)
    path = folder / "states.safetensors"
    save_file({"x": x.mul_(torch.rand(WIDTH) + 0.5).add_(torch.randn(WIDTH)).bfloat16()}, path)
    return Files(path, path, "x: {dims: [pos, d]}")


def tokens_by_latent(path: Path) -> scipy.sparse.csc_array:
    saved = load_file(path)
    values, indices = saved["values"].numpy().ravel(), saved["indices"].numpy().ravel()
    starts = np.arange(0, len(values) + 1, KEPT, dtype=indices.dtype)
    return scipy.sparse.csr_array((values, indices, starts), (len(starts) - 1, LATENTS)).tocsc()


def by_columns(path: Path) -> Dashboard:
    z = tokens_by_latent(path)
    values, tokens = np.zeros((LATENTS, TOP), np.float32), np.zeros((LATENTS, TOP), np.int64)
    for latent, (start, stop) in enumerate(itertools.pairwise(z.indptr.tolist())):
        own = z.data[start:stop]
        best = own.argpartition(-TOP)[-TOP:] if len(own) > TOP else np.arange(len(own))
        values[latent, : len(best)], tokens[latent, : len(best)] = own[best], z.indices[start:stop][best]
    ordered, order = torch.from_numpy(values).sort(descending=True)
    rate = np.diff(z.indptr) / z.shape[0]
    return Dashboard(rate, ordered.numpy(), np.take_along_axis(tokens, order.numpy(), 1))


def by_sorting(path: Path) -> Dashboard:
    saved = load_file(path)
    values, latents = saved["values"].flatten(), saved["indices"].flatten()
    counts = torch.bincount(latents, minlength=LATENTS)
    # Positive floats are ordered as their bits are, so one sort of integers does for both keys.
    order = ((latents.long() << 32) - values.view(torch.int32)).argsort()
    places = (counts.cumsum(0) - counts)[:, None] + torch.arange(TOP)
    best = order[places.clamp_(max=len(order) - 1)]
    top = values[best] * (torch.arange(TOP) < counts[:, None])
    return Dashboard(counts.numpy() * KEPT / len(values), top.numpy(), (best // KEPT).numpy())


def same_dashboard(ours: dict[str, Any], theirs: Dashboard) -> bool:
    """Tokens are compared where their values cannot tie. The last may tie with one that was left out."""
    values, ids, positions = (ours["top"][name][0] for name in ("values", "ids", "indices"))
    differences = np.diff(theirs.values, prepend=np.inf, append=theirs.values[:, -1:])
    untied = (differences[:, :-1] != 0) & (differences[:, 1:] != 0)
    return (
        np.allclose(ours["rate"][0], theirs.rate, 1e-6, 0)
        and np.array_equal(values, theirs.values)
        and np.array_equal((ids * POSITIONS + positions)[untied], theirs.tokens[untied])
    )


def states(path: Path) -> torch.Tensor:
    return load_file(path)["x"].flatten(0, 1)


def mean_at_once(path: Path) -> torch.Tensor:
    return states(path).mean(0, dtype=torch.float32)


def mean_in_chunks(path: Path) -> torch.Tensor:
    x = states(path)
    return sum(chunk.float().sum(0) for chunk in x.split(CHUNK)) / len(x)


def covariance_at_once(path: Path) -> torch.Tensor:
    return states(path).float().T.cov()


def covariance_in_chunks(path: Path) -> torch.Tensor:
    """One pass, about the first chunk's mean, which keeps the digits that `float32` would lose about 0."""
    x, sums, products = states(path), torch.zeros(WIDTH), torch.zeros(WIDTH, WIDTH)
    origin = x[:CHUNK].float().mean(0)
    for chunk in x.split(CHUNK):
        shifted = chunk.float().sub_(origin)
        sums += shifted.sum(0)
        products.addmm_(shifted.T, shifted)
    return (products - sums.outer(sums) / len(x)) / (len(x) - 1)


def same_floats(ours: dict[str, Any], theirs: torch.Tensor) -> bool:
    return ours["y"].shape == (1, *theirs.shape) and np.allclose(ours["y"][0], theirs.numpy(), 1e-4, 1e-5)


@dataclass
class Race:
    """Of the `peers`, the fastest counts. A `tuned` form works in chunks that were sized by hand."""

    write: Callable[[Path, float], Files]
    sql: str
    peers: list[Callable[[Path], Any]]
    agrees: Callable[[dict[str, Any], Any], bool]
    target: float
    tuned: Callable[[Path], Any] | None = None


RACES = {
    "latents": Race(write_latents, DASHBOARD, [by_columns, by_sorting], same_dashboard, 2),
    "mean": Race(write_states, MEAN, [mean_at_once], same_floats, 5, mean_in_chunks),
    "covariance": Race(
        write_states, COVARIANCE, [covariance_at_once], same_floats, 1.5, covariance_in_chunks
    ),
}


def peak(sql: str, path: Path, col_cfg: str) -> str:
    megabytes = peak_of(sql, CHILD, sql, path, col_cfg, interval=0.002)
    return f"{megabytes:.0f} MB"


def run(name: str, files: Files, rounds: int, with_memory: bool) -> None:
    race = RACES[name]

    def ours() -> dict[str, Any]:
        session = tensql.Session()
        session.register("t", files.ours, files.col_cfg)
        return session.sql(race.sql).to_numpy()

    every = [*race.peers, race.tuned] if race.tuned else race.peers
    peers, found = {peer.__name__: functools.partial(peer, files.theirs) for peer in every}, ours()
    for form, peer in peers.items():
        if not race.agrees(found, peer()):
            raise SystemExit(f"{name}: disagrees with {form}")
    times = medians({"": ours, **peers}, rounds)
    time, tuned = times.pop(""), race.tuned and times.pop(race.tuned.__name__)
    forms = ", ".join(f"{milliseconds(each)} `{form}`" for form, each in times.items())
    paths = [files.ours, repeated(files.ours, 10)] if with_memory else []
    peaks = [peak(race.sql, path, files.col_cfg) for path in paths]
    print_row(
        f"`{name}`",
        milliseconds(time),
        forms,
        against(min(times.values()) / time, race.target, False),
        f"{milliseconds(tuned)}, {tuned / time:.2f}x" if tuned else "",
        *peaks,
    )


def main() -> None:
    parser = parser_of(__doc__, RACES)
    parser.add_argument("--no-memory", action="store_true", help="leave out the peaks of memory")
    parser.set_defaults(rounds=5)
    arguments = parser.parse_args()
    about_memory = [] if arguments.no_memory else ["Memory", "At ten times the size"]
    print_header("Job", "tensql", "Peers", "Fastest peer / tensql (target)", "Hand-tuned", *about_memory)
    for name in arguments.names or RACES:
        with tempfile.TemporaryDirectory() as folder:
            files = RACES[name].write(Path(folder), arguments.scale)
            os.sync()
            run(name, files, arguments.rounds, not arguments.no_memory)


if __name__ == "__main__":
    main()
