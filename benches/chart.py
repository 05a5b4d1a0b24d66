"""Draws docs/speed.svg from the race's first table in docs/benchmarks.md."""

import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).resolve().parents[1] / "docs"

JOBS = {
    "`weather`": "Standardise weather grids",
    "`images`": "Normalise images to CHW",
    "`top_latents`": "Top 32 of 8,192 latents",
    "`log_probs`": "Next-token log-probabilities",
    "`firing`": "Firing rates of latents",
    "`small`": "Means of 2 million small rows",
    "`project`": "Product with a matrix",
    "`group_mean`": "Mean embedding by group",
    "`collate` kept": "Padded batches, kept",
    "`collate` dropped": "Padded batches, dropped",
    "`format_store` kept": "Swapped rows, kept",
    "`format_store` dropped": "Swapped rows, dropped",
}
WIDTH, LEFT, TOP, LINE, LONGEST = 720, 220, 44, 24, 440


def ratios() -> dict[str, float]:
    """The fastest peer's time over ours, the largest first."""
    text = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    cells = {
        job: re.findall(rf"^\| {name} \| [^|]+ms \|[^|]+\| ([\d.]+)x", text, re.M)
        for name, job in JOBS.items()
    }
    return dict(sorted(((job, float(found[0])) for job, found in cells.items()), key=lambda pair: -pair[1]))


def chart() -> str:
    bars = ratios()
    scale, bottom = LONGEST / max(bars.values()), TOP + LINE * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="24" font-weight="bold">Times as fast as the fastest of NumPy, torch and JAX</text>',
    ]
    for index, (job, ratio) in enumerate(bars.items()):
        y, length = TOP + LINE * index, ratio * scale
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(job)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="17" fill="#5b9bd5"/>',
            f'<text x="{LEFT + max(length, scale) + 6:.0f}" y="{y + 13}">{ratio:.1f}</text>',
        ]
    even = f"{LEFT + scale:.0f}"
    parts += [
        f'<path d="M{even} {TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{even}" y="{bottom + 16}" text-anchor="middle">as fast as the peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(), encoding="utf-8")
