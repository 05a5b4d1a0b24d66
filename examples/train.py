"""Trains a small torch model on sequences of differing lengths, read from a store in padded batches.

Run it with `python examples/train.py`, after `pip install 'tensql[torch]'`.
"""

import tempfile
from pathlib import Path

import numpy as np
import tensql
import torch

FEATURES, CLASSES = 8, 4


def write_store(path):
    """Each row is 5 to 60 noisy readings around the centre of its class. The rows are sorted by class."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(CLASSES, FEATURES))
    labels = np.repeat(np.arange(CLASSES), 256)
    readings = [rng.normal(centres[label], 3, (rng.integers(5, 61), FEATURES)) for label in labels]

    session = tensql.Session()
    session.register(
        "made",
        {"label": labels, "readings": readings},
        col_cfg={"readings": {"dims": ["time", "feature"], "dtype": "float32"}},
    )
    session.sql(f"COPY made TO '{path}'")


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = torch.nn.Sequential(torch.nn.Linear(FEATURES, 32), torch.nn.ReLU())
        self.decide = torch.nn.Linear(32, CLASSES)

    def forward(self, x, mask):
        """`x` is [batch, time, feature]. `mask` is [batch, time], and keeps the padding out of the mean."""
        steps = self.encode(x) * mask.unsqueeze(-1)
        return self.decide(steps.sum(1) / mask.sum(1, keepdim=True))


def train(path):
    session = tensql.Session()
    session.register("store", path)
    # The engine filters and scales the next batches while the model works on this one.
    frame = session.sql("SELECT label, readings / 3 AS x FROM store WHERE tensor_size(readings, 'time') >= 8")

    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for epoch in range(5):
        losses = []
        # `masks` adds "x_mask". `bucket_by` puts rows of similar length together, so that little is padded.
        for batch in frame.batches(32, "torch", masks=True, shuffle=True, seed=epoch, bucket_by="x"):
            loss = torch.nn.functional.cross_entropy(model(batch["x"], batch["x_mask"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "store.arrow"
        write_store(store)
        train(store)
