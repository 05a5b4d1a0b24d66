"""The queries in sql/examples give the answers that torch gave about a real store."""

import json

import pytest
from support import DATA, ROOT, output

EXAMPLES = ROOT / "sql" / "examples"
ANSWERS = {
    name: entry["answer"] for name, entry in json.loads((DATA / "gpt2-answers.json").read_text()).items()
}


def example(name):
    return json.loads(output("--format", "json", "-f", EXAMPLES / f"{name}.sql"))


def near(expected):
    return pytest.approx(expected, abs=1e-4, rel=1e-4)


def total_effects():
    by_hook = ANSWERS["total_effect"].items()
    return {(hook, int(latent)): total for hook, totals in by_hook for latent, total in totals.items()}


def test_counts():
    assert example("counts") == [ANSWERS["counts"]]


def test_logits_shapes():
    expected = [{"dims": ["prompt", "pos", "vocab"], "shape": shape} for shape in ANSWERS["logits_shapes"]]
    assert example("logits_shapes") == expected


def test_row_0():
    answer = ANSWERS["row_0"]
    [(latent, effect)] = answer["ablation_effect"].items()
    floats = {"logits": near(answer["logits"]), "ablation_effect": near(effect)}
    assert example("row_0") == [answer | floats | {"latent": int(latent)}]


def test_mean_activation():
    by_hook = sorted(ANSWERS["mean_activation"].items())
    assert example("mean_activation") == [
        {"hook": hook, "mean_activation": near(mean)} for hook, mean in by_hook
    ]


def test_the_ten_largest_total_effects():
    largest = sorted(total_effects().items(), key=lambda entry: -abs(entry[1]))[:10]
    expected = [
        {"hook": hook, "latent": latent, "total_effect": near(total)} for (hook, latent), total in largest
    ]
    assert example("total_effect") == expected


def test_every_total_effect():
    query = (EXAMPLES / "total_effect.sql").read_text().replace("LIMIT 10", "")
    rows = json.loads(output("--format", "json", "-c", query))
    assert len(rows) == len(total_effects())
    assert {(row["hook"], row["latent"]): row["total_effect"] for row in rows} == near(total_effects())
