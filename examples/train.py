"""Trains a small torch model on sequences of differing lengths, and goes on from its checkpoint if stopped.

After `pip install 'tensql[torch]'`, run it in one process or in several:

    python examples/train.py run
    torchrun --nproc-per-node 2 examples/train.py run

The folder `run` gets the data and the checkpoint. Kill the run at any point and give the same command again:
it ends with the very weights of an unbroken run.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensql
import torch
from torch import distributed

FEATURES, CLASSES = 8, 4
STEPS_PER_CHECKPOINT = 25

# Each epoch skips other first readings. Unlike `random()`, `random_from` skips the same ones after a restart.
QUERY = """
    SELECT label, tensor_slice(readings, 'time', CAST(4 * random_from(epoch(), id) AS BIGINT)) / 3 AS x
    FROM store WHERE tensor_size(readings, 'time') >= 8"""


def write_store(path: Path) -> None:
    """Each row is 5 to 60 noisy readings around the centre of its class. The rows are sorted by class."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(CLASSES, FEATURES))
    labels = np.repeat(np.arange(CLASSES), 256)
    readings = [rng.normal(centres[label], 3, (rng.integers(5, 61), FEATURES)) for label in labels]

    session = tensql.Session()
    session.register(
        "made",
        {"id": np.arange(len(labels)), "label": labels, "readings": readings},
        col_cfg={"readings": {"dims": ["time", "feature"], "dtype": "float32"}},
    )
    session.sql(f"COPY made TO '{path}'")


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = torch.nn.Sequential(torch.nn.Linear(FEATURES, 32), torch.nn.ReLU())
        self.decide = torch.nn.Linear(32, CLASSES)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """`x` is [batch, time, feature]. `mask` is [batch, time], and keeps the padding out of the mean."""
        steps = self.encode(x) * mask.unsqueeze(-1)
        return self.decide(steps.sum(1) / mask.sum(1, keepdim=True))


def save(parts: dict[str, Any], step: int, path: Path) -> None:
    """Renames a whole file into place, so that a kill leaves the old checkpoint or the new one."""
    partial = path.with_suffix(".partial")
    torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, partial)
    partial.replace(path)


def restore(parts: dict[str, Any], path: Path) -> int:
    checkpoint = torch.load(path)
    for name, part in parts.items():
        part.load_state_dict(checkpoint[name])
    return checkpoint["step"]


def train(folder: Path, epochs: int, rank: int, world_size: int) -> None:
    store, checkpoint = folder / "store.arrow", folder / "checkpoint.pt"
    if rank == 0 and not store.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_store(store)
    if world_size > 1:
        distributed.barrier()

    session = tensql.Session()
    session.register("store", store)
    # `masks` adds "x_mask". `bucket_by` puts rows of similar length together, so that little is padded.
    batches = session.sql(QUERY).batches(
        16, "torch", masks=True, shuffle=True, seed=0, bucket_by="x", shard=(rank, world_size)
    )

    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    # With a seed, one rank's position holds for all of them.
    parts = {"model": model, "optimizer": optimizer, "batches": batches}
    step = restore(parts, checkpoint) if checkpoint.exists() else 0
    if rank == 0:
        print(f"starting at step {step}", flush=True)
    network = torch.nn.parallel.DistributedDataParallel(model) if world_size > 1 else model

    for epoch in range(batches.epoch, epochs):
        batches.set_epoch(epoch)
        for batch in batches:
            loss = torch.nn.functional.cross_entropy(network(batch["x"], batch["x_mask"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if rank == 0 and step % STEPS_PER_CHECKPOINT == 0:
                save(parts, step, checkpoint)
                print(f"epoch {epoch}, step {step}: loss {loss.item():.3f}", flush=True)
    if rank == 0:
        save(parts, step, checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the data and the checkpoint go")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()
    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if world_size > 1:
        distributed.init_process_group("gloo")
    train(arguments.folder, arguments.epochs, rank, world_size)
    if world_size > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
