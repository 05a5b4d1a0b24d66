"""The queries in sql/examples give the answers that torch gave about a real store."""

import json

import numpy as np
import pytest
from support import DATA, ROOT, output

EXAMPLES = ROOT / "sql" / "examples"
ANSWERS = {
    name: entry["answer"] for name, entry in json.loads((DATA / "gpt2-answers.json").read_text()).items()
}


def near(expected):
    return pytest.approx(expected, abs=1e-4, rel=1e-4)


def by_hook(answer, column, compared=lambda value: value):
    return [{"hook": hook, column: compared(value)} for hook, value in sorted(answer.items())]


def row_0(answer):
    [(latent, effect)] = answer["ablation_effect"].items()
    floats = {"logits": near(answer["logits"]), "ablation_effect": near(effect)}
    return [answer | floats | {"latent": int(latent)}]


def total_effects(answer):
    """Every latent's row, the largest effect first."""
    rows = [(hook, int(latent), total) for hook, totals in answer.items() for latent, total in totals.items()]
    rows.sort(key=lambda row: -abs(row[2]))
    return [{"hook": hook, "latent": latent, "total_effect": near(total)} for hook, latent, total in rows]


def top_latents(answer):
    return [row | {key: near(row[key]) for key in ("total_effect", "mean_activation")} for row in answer]


def cross_entropy(answer):
    means = enumerate(answer["per_row"])
    return [{"n": n, "row_mean": near(mean), "mean": near(answer["mean"])} for n, mean in means]


# How each answer reads as the rows of the query that has its name.
ROWS = {
    "batches": lambda answer: [answer],
    "cosine_by_first_word": lambda answer: [{"cosines": near(np.array(answer))}],
    "cosine_correct_vs_wrong": lambda answer: by_hook(answer, "cosine", near),
    "counts": lambda answer: [answer],
    "cross_entropy": cross_entropy,
    "firing_count": lambda answer: by_hook(answer, "firing_count"),
    "logit_diff": lambda answer: [{"mean": near(answer["mean"]), "diffs": near(np.array(answer["values"]))}],
    "logits_shapes": lambda answer: [{"dims": ["prompt", "pos", "vocab"], "shape": row} for row in answer],
    "mean_activation": lambda answer: by_hook(answer, "mean_activation", near),
    "next_token_cross_entropy": lambda answer: [answer | {"mean": near(answer["mean"])}],
    "row_0": row_0,
    "top_latents": top_latents,
    "top_mean_activation": lambda answer: by_hook(answer, "latents"),
    "total_effect": lambda answer: total_effects(answer)[:10],
}


def test_no_answer_lacks_a_query():
    assert ANSWERS.keys() == ROWS.keys()
    assert ANSWERS.keys() <= {path.stem for path in EXAMPLES.glob("*.sql")}


@pytest.mark.parametrize("name", ROWS)
def test_query_gives_the_answer(name):
    assert json.loads(output("--format", "json", "-f", EXAMPLES / f"{name}.sql")) == ROWS[name](ANSWERS[name])


def test_every_total_effect():
    query = (EXAMPLES / "total_effect.sql").read_text().replace("LIMIT 10", "")
    rows = json.loads(output("--format", "json", "-c", query))
    expected = total_effects(ANSWERS["total_effect"])

    # Totals that agree within the tolerance may come in either order.
    def key(row):
        return row["hook"], row["latent"]

    assert sorted(rows, key=key) == sorted(expected, key=key)
