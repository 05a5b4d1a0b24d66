"""Shuffled epochs against torch's `DataLoader`, from opening the files on, and their memory at two sizes.

The peers are slow, so each is timed once. Neither side keeps anything from one run to the next.
"""

import functools
import io
import json
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import datasets
import grids
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensql
import torch
import xarray as xr
from contest import against, milliseconds, parser_of, print_header, print_row
from memory import peak_of, repeated
from PIL import Image
from timing import medians, settle
from torch.utils.data import DataLoader

# Every job's batches have an "id", which numbers the samples from 0, and an "x".
Batch = dict[str, torch.Tensor]

WORKERS = 2
SEQUENCE = 4
SIDE = 224
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# About this many samples of each job are compared with the peer's.
COMPARED = 50

IMAGES = f"""
    WITH decoded AS (
        SELECT id, label, decode_image(image) AS x,
            CAST(240 + 100 * random_from(epoch(), id, 'side') AS BIGINT) AS side
        FROM store
    ), placed AS (
        SELECT *,
            CAST((tensor_size(x, 'height') - side) * random_from(epoch(), id, 'top') AS BIGINT) AS y0,
            CAST((tensor_size(x, 'width') - side) * random_from(epoch(), id, 'left') AS BIGINT) AS x0
        FROM decoded
    ), resized AS (
        SELECT id, label, tensor_resize(
            tensor_slice(tensor_slice(x, 'height', y0, y0 + side), 'width', x0, x0 + side),
            {{height: {SIDE}, width: {SIDE}}}
        ) AS x
        FROM placed
    )
    SELECT id, label, (
        tensor_cast(tensor_permute(x, ['channel', 'height', 'width']), 'float32') / 255
        - tensor_cast(tensor({MEAN}, ['channel']), 'float32')
    ) / tensor_cast(tensor({STD}, ['channel']), 'float32') AS x
    FROM resized"""

CHILD = """
import json, sys, tensql
path, query, reading, batching = json.loads(sys.argv[1])
session = tensql.Session()
session.register("store", path, **reading)
for batch in session.sql(query).batches(shuffle=True, seed=0, **batching):
    pass
"""


def write_tokens(path: Path, rows: int) -> None:
    """Ten labels in turn. No token is 0, which pads."""
    rng, step = np.random.default_rng(0), 10_000
    schema = pa.schema({"id": pa.int64(), "label": pa.int64(), "x": pa.list_(pa.int32())})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, step):
            ids = np.arange(start, min(rows, start + step))
            offsets = np.cumsum([0, *rng.integers(16, 513, len(ids))], dtype=np.int32)
            tokens = pa.ListArray.from_arrays(offsets, rng.integers(1, 50_257, offsets[-1], np.int32))
            writer.write_table(pa.table([ids, ids * 10 // rows, tokens], schema=schema))


def write_steps(path: Path, steps: int) -> None:
    grids.store(path.parent, path.name, steps)


def write_images(path: Path, rows: int) -> None:
    """A Hugging Face `Image` column of cuts from one picture, which has detail at every scale."""
    rng, extent = np.random.default_rng(0), (2048, 2048)

    def noise(cells: int) -> np.ndarray:
        pixels = rng.normal(0, 16, (cells, cells, 1)) + rng.normal(128, 6, (cells, cells, 3))
        layer = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        return np.asarray(layer.resize(extent, Image.Resampling.BICUBIC), np.int16) - 128

    picture = Image.fromarray((128 + sum(noise(2**n) for n in range(3, 11))).clip(0, 255).astype(np.uint8))

    def jpeg() -> dict[str, Any]:
        (left, top), (width, height) = rng.integers(0, 1500, 2), rng.integers((470, 350), (531, 401))
        picture.crop((left, top, left + width, top + height)).save(file := io.BytesIO(), "JPEG", quality=90)
        return {"bytes": file.getvalue(), "path": None}

    number = datasets.Value("int64")
    schema = datasets.Features(id=number, label=number, image=datasets.Image()).arrow_schema
    table = pa.table(
        [range(rows), np.arange(rows) * 10 // rows, [jpeg() for _ in range(rows)]], schema=schema
    )
    pq.write_table(table, path, row_group_size=100)


def from_parquet(path: Path, scratch: str) -> datasets.Dataset:
    """`datasets` copies the rows to Arrow files in `scratch`."""
    return datasets.Dataset.from_parquet(str(path), cache_dir=scratch)


def padded(rows: list[dict[str, Any]]) -> Batch:
    x = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["x"]) for row in rows], batch_first=True)
    return {"x": x} | {name: torch.tensor([row[name] for row in rows]) for name in ("id", "label")}


def peer_tokens(path: Path, size: int, scratch: str) -> DataLoader:
    rows = from_parquet(path, scratch).with_format("numpy", dtype=np.int32)
    return DataLoader(rows, size, shuffle=True, num_workers=WORKERS, collate_fn=padded)


class Sequences(torch.utils.data.Dataset):
    """Without Dask, whose graphs would cost more than a sample."""

    def __init__(self, path: Path) -> None:
        self.t = xr.open_zarr(path, chunks=None).t

    def __len__(self) -> int:
        return len(self.t) - SEQUENCE + 1

    def __getitem__(self, start: int) -> dict[str, Any]:
        return {"id": start, "x": torch.from_numpy(self.t.isel(time=slice(start, start + SEQUENCE)).values)}


def peer_sequences(path: Path, size: int, scratch: str) -> DataLoader:
    return DataLoader(Sequences(path), size, shuffle=True, num_workers=WORKERS)


@functools.cache
def crop_draws(rows: int) -> np.ndarray:
    """The random numbers of the query's crops, for the peer to make the same ones."""
    draws = ", ".join(f"random_from(0, value, '{key}')" for key in ("side", "top", "left"))
    return (
        tensql.Session().sql(f"SELECT tensor([{draws}]) AS x FROM range({rows}) ORDER BY value").to_numpy("x")
    )


def peer_images(path: Path, size: int, scratch: str) -> DataLoader:
    rows = from_parquet(path, scratch)
    draws, (mean, std) = crop_draws(len(rows)), torch.tensor([MEAN, STD])[..., None, None]

    def prepared(image: Image.Image, id: int) -> torch.Tensor:
        side = int(240 + 100 * draws[id, 0])
        top, left = int((image.height - side) * draws[id, 1]), int((image.width - side) * draws[id, 2])
        image = image.crop((left, top, left + side, top + side)).resize(
            (SIDE, SIDE), Image.Resampling.BILINEAR
        )
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        return pixels.float().div_(255).sub_(mean).div_(std)

    def transform(batch: dict[str, list]) -> dict[str, list]:
        return {"x": [*map(prepared, batch.pop("image"), batch["id"])], **batch}

    return DataLoader(rows.with_transform(transform), size, shuffle=True, num_workers=WORKERS)


def same_tokens(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return np.array_equal(np.trim_zeros(ours, "b"), np.trim_zeros(theirs, "b"))


def same_image(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """JPEG leaves rounding to the decoder. A crop that is one pixel off differs by far more."""
    return ours.shape == theirs.shape and np.abs(ours - theirs).mean() * 255 * max(STD) < 1


@dataclass
class Race:
    """`reading` has the options of `register`, and `batching` those of `batches`."""

    file: str
    rows: int
    write: Callable[[Path, int], None]
    sql: str
    batching: dict[str, Any]
    peer: Callable[[Path, int, str], DataLoader]
    agree: Callable[[np.ndarray, np.ndarray], bool]
    target: float
    reading: dict[str, Any] = field(default_factory=dict)

    def ours(self, path: Path) -> Iterable[Batch]:
        session = tensql.Session()
        session.register("store", path, **self.reading)
        return session.sql(self.sql).batches(format="torch", shuffle=True, seed=0, **self.batching)


RACES = {
    "tokens": Race(
        "tokens.parquet",
        1_000_000,
        write_tokens,
        "SELECT id, label, x FROM store",
        {"size": 64},
        peer_tokens,
        same_tokens,
        10,
        {"col_cfg": {"x": {"dims": ["pos"]}}},
    ),
    "sequences": Race(
        "truth.zarr",
        grids.STEPS,
        write_steps,
        "SELECT id, t AS x FROM store",
        {"size": 8, "sequence": SEQUENCE},
        peer_sequences,
        np.array_equal,
        5,
        {"row_index": "id"},
    ),
    "images": Race("images.parquet", 5000, write_images, IMAGES, {"size": 32}, peer_images, same_image, 1.3),
}


def stored(race: Race, data: Path, scale: float) -> Path:
    rows = max(2 * SEQUENCE, round(race.rows * scale))
    folder = data / f"{Path(race.file).stem}-{rows}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        race.write(partial / race.file, rows)
        partial.rename(folder)
        os.sync()
    return folder / race.file


def into_page_cache(path: Path) -> None:
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        file.read_bytes()


def ten_times(path: Path) -> Path:
    if path.suffix == ".zarr":
        return grids.ten_times(path)
    shutil.rmtree(path.with_name("repeated"), ignore_errors=True)
    return repeated(path, 10)


@dataclass
class PeerEpoch:
    """`opening` is the part of `seconds` before the loader exists, and `samples` has a few by their ids."""

    seconds: float
    opening: float
    ids: list[int]
    samples: dict[int, np.ndarray]


def peer_epoch(race: Race, path: Path) -> PeerEpoch:
    ids, samples = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        settle()
        start = time.perf_counter()
        loader = race.peer(path, race.batching["size"], scratch)
        opening, stride = time.perf_counter() - start, max(1, len(loader) // COMPARED)
        for step, batch in enumerate(loader):
            ids += batch["id"].tolist()
            if step % stride == 0:
                samples[int(batch["id"][0])] = batch["x"][0].numpy().copy()
        return PeerEpoch(time.perf_counter() - start, opening, ids, samples)


def samples_of(batches: Iterable[Batch]) -> Iterator[tuple[int, np.ndarray]]:
    """A sequence goes by the id of its first row."""
    for batch in batches:
        ids = batch["id"].reshape(len(batch["id"]), -1)[:, 0]
        yield from zip(ids.tolist(), batch["x"].numpy(), strict=True)


def check(name: str, path: Path, peer: PeerEpoch) -> None:
    race, ids = RACES[name], []
    for id, x in samples_of(race.ours(path)):
        ids.append(id)
        if id in peer.samples and not (x.dtype == peer.samples[id].dtype and race.agree(x, peer.samples[id])):
            raise SystemExit(f"{name}: sample {id} differs from the peer's")
    if sorted(ids) != sorted(peer.ids) or sorted(ids) == ids:
        raise SystemExit(f"{name}: the epoch is no shuffle of the peer's samples")


def peak(race: Race, path: Path) -> str:
    job = json.dumps([str(path), race.sql, race.reading, race.batching])
    megabytes = peak_of(race.sql, CHILD, job, interval=0.005)
    return f"{megabytes:.0f} MB"


def run(name: str, path: Path, rounds: int, with_memory: bool) -> None:
    race = RACES[name]
    into_page_cache(path)
    peer = peer_epoch(race, path)
    check(name, path, peer)
    (ours,) = medians({name: lambda: sum(1 for _ in race.ours(path))}, rounds).values()
    peaks = [peak(race, path), peak(race, ten_times(path))] if with_memory else []
    times = map(milliseconds, (ours, peer.seconds, peer.opening))
    print_row(f"`{name}`", *times, against(peer.seconds / ours, race.target, False), *peaks)


def main() -> None:
    parser = parser_of(__doc__, RACES)
    parser.set_defaults(rounds=3)
    parser.add_argument("--no-memory", action="store_true", help="leave out the memory at two sizes")
    parser.add_argument("--data", type=Path, help="keep the input files in this folder, for later runs")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Consolidated metadata")
    datasets.disable_progress_bars()
    memory = [] if arguments.no_memory else ["Memory", "At ten times the size"]
    print_header("Job", "tensql", "Peer", "Of that, opening", "Peer / tensql (target)", *memory)
    for name in arguments.names or RACES:
        with tempfile.TemporaryDirectory() as folder:
            path = stored(RACES[name], arguments.data or Path(folder), arguments.scale)
            run(name, path, arguments.rounds, not arguments.no_memory)


if __name__ == "__main__":
    main()
