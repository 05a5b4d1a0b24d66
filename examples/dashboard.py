"""Records a language model's activations, and shows one latent of a top-k autoencoder of them.

The activations are saved as `bfloat16`, and the latents as a sparse column. The autoencoder is trained here,
for a few steps on the same few prompts, so its latents are only a demonstration. Each figure of the dashboard
is checked against torch.

Run it with `python examples/dashboard.py [MODEL]`, after `pip install 'tensql[torch]' transformers`.
MODEL is a GPT-2 on the Hugging Face hub or in a folder, by default distilbert/distilgpt2.
"""

import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensql
import torch

LATENTS, K = 128, 4
CHUNK, TOP, BINS = 4, 5, 6
PROMPTS = [
    "The train from Paris to Berlin leaves at seven on Monday.",
    "She moved from London to Madrid in March, and never went back.",
    "On Friday it rained in Tokyo, and on Saturday it snowed.",
    "Add two eggs, three cups of flour and a pinch of salt.",
    "Fry the onions in butter, then stir in the garlic and the rice.",
    "He bought five apples, ate one, and gave four to his sister.",
    "Our dog chased the cat, and the cat chased a mouse.",
    "My mother keeps horses, and my father keeps bees.",
    "That bridge was built in 1932 and widened in 1978.",
    "Prices rose by 4 percent in June and fell by 2 percent in July.",
    "for i in range(10): print(i * i)",
    "if x is None: return len(items) + 1",
]


def states_of(model: torch.nn.Module, layer: torch.nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    """The output of `layer`, as [pos, d]. The first position is left out: in GPT-2 it dwarfs the others."""
    outputs: list[torch.Tensor] = []
    with layer.register_forward_hook(lambda module, _, out: outputs.append(out)), torch.no_grad():
        model(tokens[None])
    return outputs[0][0, 1:].bfloat16()


def record(
    model: torch.nn.Module, layer: torch.nn.Module, prompts: Sequence[torch.Tensor], path: Path
) -> None:
    """A row for each prompt, without padding."""
    with tensql.writer(path, {"tokens": {"dims": ["pos"]}, "x": {"dims": ["pos", "d"]}}) as writer:
        for start in range(0, len(prompts), CHUNK):
            chunk = enumerate(prompts[start : start + CHUNK], start)
            writer.write([{"id": id, "tokens": t[1:], "x": states_of(model, layer, t)} for id, t in chunk])


class Autoencoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, mean: torch.Tensor) -> None:
        super().__init__()
        directions = torch.nn.functional.normalize(torch.randn(LATENTS, len(mean)))
        self.mean = mean
        self.encoder = torch.nn.Parameter(directions.clone())
        self.decoder = torch.nn.Parameter(directions.clone())

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        scores = (x - self.mean) @ self.encoder.T
        values, indices = scores.topk(K)
        return torch.zeros_like(scores).scatter(-1, indices, values.relu())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.encode(x) @ self.decoder + self.mean


def train(session: tensql.Session) -> Autoencoder:
    torch.manual_seed(0)
    sae = Autoencoder(session.sql("SELECT tensor_mean_agg(x, 'pos') AS mean FROM run").to_torch("mean")[0])
    optimizer = torch.optim.RMSprop(sae.parameters(), lr=1e-3)
    for epoch in range(20):
        for batch in session.sql("SELECT x FROM run").batches(
            CHUNK, "torch", masks=True, shuffle=True, seed=epoch
        ):
            x = batch["x"][batch["x_mask"]].float()
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(sae(x), x).backward()
            optimizer.step()
    sae.requires_grad_(False)
    return sae


def encode(session: tensql.Session, sae: Autoencoder, unembed: torch.Tensor, path: Path) -> None:
    """Adds the weights, as a table of one row, and `latents`, which is `run` encoded and saved at `path`."""
    weights = {"mean": sae.mean, "encoder": sae.encoder, "decoder": sae.decoder, "unembed": unembed}
    dims = {"mean": "d", "encoder": "latent d", "decoder": "latent d", "unembed": "vocab d"}
    session.register(
        "weights",
        {name: weight[None] for name, weight in weights.items()},
        col_cfg={name: {"dims": names.split()} for name, names in dims.items()},
    )
    session.sql(f"""
        COPY (
            WITH scores AS (
                SELECT id, tensor_dot(x - (SELECT mean FROM weights), (SELECT encoder FROM weights)) AS s
                FROM run
            )
            SELECT id, tensor_scatter(tensor_relu(t['values']), 'top', t['indices'], 'latent', {LATENTS}) AS z
            FROM (SELECT id, tensor_top_k(s, 'latent', {K}) AS t FROM scores)
        ) TO '{path}'
    """)
    session.register("latents", path)


def dashboard(session: tensql.Session, latent: int) -> dict[str, Any]:
    def ask(query: str, **params: Any) -> tensql.Frame:
        one = "WITH one AS (SELECT id, tensor_select(z, 'latent', $latent) AS z FROM latents)"
        return session.sql(f"{one} {query}", {"latent": latent, **params})

    density = ask("SELECT tensor_mean_agg(z > 0, 'pos') AS density FROM one")[0]["density"]

    # `ids` are prompts, and `indices` positions in them. Each example is a prompt up to that position.
    examples = ask(f"""
        SELECT value, tensor_slice(tokens, 'pos', 0, pos + 1) AS tokens
        FROM run JOIN (
            SELECT unnest(tensor_values(top['values'])) AS value,
                unnest(tensor_values(top['ids'])) AS id, unnest(tensor_values(top['indices'])) AS pos
            FROM (SELECT tensor_top_k_agg(z, {TOP}, id, 'pos') AS top FROM one)
        ) AS best USING (id)
        WHERE value > 0 ORDER BY value DESC, id, pos
    """).to_torch()

    # The first bin starts just above 0, to leave out the tokens on which the latent is silent.
    edges = torch.linspace(torch.finfo().tiny, math.ceil(examples["value"][0]), BINS + 1)
    query = "SELECT tensor_histogram_agg(z, $edges, 'pos') AS counts FROM one"
    counts = ask(query, edges=edges).to_torch("counts")[0]

    logits = ask(f"""
        SELECT tensor_top_k(tensor_dot(direction, unembed), 'vocab', {TOP}) AS top
        FROM (SELECT tensor_select(decoder, 'latent', $latent) AS direction, unembed FROM weights)
    """).with_format("torch")[0]["top"]
    return {"density": density, "examples": examples, "edges": edges, "counts": counts, "logits": logits}


def check(
    figures: dict[str, Any], z: torch.Tensor, logits: torch.Tensor, prompts: Sequence[torch.Tensor]
) -> None:
    """From torch, `z` is the latent on each token of `prompts`, and `logits` what it adds to each word."""
    assert math.isclose(figures["density"], (z > 0).double().mean(), rel_tol=1e-6)
    assert figures["counts"].tolist() == torch.histogram(z[z > 0], figures["edges"]).hist.tolist()

    values, places = z.topk(min(TOP, int(z.count_nonzero())))
    contexts = [tokens[1 : end + 1].tolist() for tokens in prompts for end in range(1, len(tokens))]
    assert torch.allclose(figures["examples"]["value"], values, rtol=1e-4)
    assert [tokens.tolist() for tokens in figures["examples"]["tokens"]] == [contexts[at] for at in places]

    values, words = logits.topk(TOP)
    assert torch.allclose(figures["logits"]["values"], values, rtol=1e-4)
    assert torch.equal(figures["logits"]["indices"], words)


def show(figures: dict[str, Any], decode: Callable[[list[int]], str]) -> None:
    print(f"density: {figures['density']:.1%} of tokens")
    print("histogram:")
    edges, counts = figures["edges"], figures["counts"]
    for low, high, count in zip(edges[:-1], edges[1:], counts, strict=True):
        print(f"{low:8.2f} to {high:6.2f} {count:4} {'#' * math.ceil(30 * count / counts.max())}")
    print("top examples:")
    for value, tokens in zip(figures["examples"]["value"], figures["examples"]["tokens"], strict=True):
        print(f"{value:8.2f} {decode(tokens[:-1].tolist())}[{decode(tokens[-1:].tolist())}]")
    print("top logits:")
    for value, word in zip(figures["logits"]["values"], figures["logits"]["indices"], strict=True):
        print(f"{value:8.2f} {decode([int(word)])!r}")


def run(
    model: torch.nn.Module,
    layer: torch.nn.Module,
    unembed: torch.Tensor,
    prompts: Sequence[torch.Tensor],
    decode: Callable[[list[int]], str],
) -> None:
    """`model` takes [batch, pos], its `layer` gives [batch, pos, d], and `unembed` is [vocab, d]."""
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "run"
        record(model, layer, prompts, store)
        session = tensql.Session()
        session.register("run", store)
        sae = train(session)
        encode(session, sae, unembed, Path(folder) / "latents.parquet")
        query = "SELECT tensor_type(x) AS x, tensor_type(z) AS z FROM run JOIN latents USING (id)"
        print("{x} is encoded as {z}".format_map(session.sql(query)[0]))
        query = "SELECT tensor_argmax(tensor_sum_agg(z, 'pos'), 'latent') AS strongest FROM latents"
        latent = int(session.sql(query)[0]["strongest"])
        figures = dashboard(session, latent)

    z = sae.encode(torch.cat([states_of(model, layer, tokens) for tokens in prompts]).float())
    check(figures, z[:, latent], unembed @ sae.decoder[latent], prompts)
    print(f"latent {latent} of {LATENTS}")
    show(figures, decode)


if __name__ == "__main__":
    from transformers import AutoModelForCausalLM, AutoTokenizer  # type: ignore[import-not-found]

    name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    gpt2 = AutoModelForCausalLM.from_pretrained(name, use_kernels=False).requires_grad_(False)
    prompts = [torch.tensor([tokenizer.bos_token_id, *tokenizer.encode(prompt)]) for prompt in PROMPTS]
    # The final layer norm centres a state and applies a gain. Both are folded into the unembedding.
    unembed = gpt2.lm_head.weight * gpt2.transformer.ln_f.weight
    unembed -= unembed.mean(1, keepdim=True)
    run(gpt2.transformer, gpt2.transformer.h[-2], unembed, prompts, tokenizer.decode)
