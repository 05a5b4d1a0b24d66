"""The weather pipeline and the layout audit in sql/examples give what NumPy and pyarrow give, and the
feature dashboard in examples what torch gives.
"""

import json
import runpy

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import DATA, ROOT, collated, output


def example(name):
    return json.loads(output("--format", "json", "-f", ROOT / "sql" / "examples" / f"{name}.sql"))


def test_weather():
    u = np.arange(1, 19).reshape(3, 6)
    sun = np.broadcast_to([[0.25], [0.5], [0.75]], u.shape)
    steps = np.stack([u, -u, u + 270, sun], axis=-1)
    steps = (steps - steps.mean((0, 1))) / steps.std((0, 1), ddof=1)
    assert example("weather") == [
        {
            "dims": ["batch", "time", "ngrid", "features"],
            "features": ["u", "v", "t2m", "sun"],
            "inputs": pytest.approx(collated([steps[:1], steps[1:]]), abs=1e-6),
            "mask": [[True, False], [True, True]],
        }
    ]


def test_layout_audit():
    stored = pa.ipc.open_stream(DATA / "gpt2" / "data-00000-of-00001.arrow").read_all()
    shapes = [np.shape(row)[::-1] for row in stored["tokens"].to_pylist()]
    reasons = [f"the tensor has shape {shape}, not (4, 16)" for shape in shapes if shape != (4, 16)]
    assert 0 < len(reasons) < len(shapes)
    holding = ["logits_cover_tokens", "one_batch_shape", "one_label_a_prompt"]
    assert example("layout_audit") == [
        *({"assumption": name, "checked": len(shapes), "failed": 0, "reason": None} for name in holding),
        {
            "assumption": "sixteen_tokens",
            "checked": len(shapes),
            "failed": len(reasons),
            "reason": min(reasons),
        },
    ]


def test_dashboard(capsys):
    """The example checks its own figures. Each state here depends on all earlier tokens, so none tie."""

    class Context(torch.nn.Module):
        def forward(self, x):
            return x + x.cumsum(1) / 4

    dashboard = runpy.run_path(str(ROOT / "examples" / "dashboard.py"))
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(128, 16), Context(), torch.nn.Linear(16, 128))
    prompts = [torch.tensor([at, *text.encode()]) for at, text in enumerate(dashboard["PROMPTS"])]
    dashboard["run"](model, model[1], model[2].weight.detach(), prompts, lambda ids: bytes(ids).decode())

    types, *lines = capsys.readouterr().out.splitlines()
    assert types == "bfloat16[pos=?, d=16] is encoded as sparse float32[pos=?, latent=128]"
    headings = [line.partition(":")[0] for line in lines[1:] if not line.startswith(" ")]
    assert headings == ["density", "histogram", "top examples", "top logits"]
    assert len(lines) == 5 + dashboard["BINS"] + 2 * dashboard["TOP"]
