"""Draws the README's chart from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from knn_xp.plot.colours import palette

DOCS = Path(__file__).parents[1] / "docs"
table = (DOCS / "performance.md").read_text().split("| Workload |")[1].split("\n\n")[0]
rows = re.findall(r"^\| (.+?) \| .+? \| (.+?) [\d.]+ m?s \| ([\d.]+)x", table, re.MULTILINE)

figure, ax = plt.subplots(figsize=(8.5, 4.2), layout="constrained")
bars = ax.barh([row[0] for row in rows], [float(row[2]) for row in rows], color=palette(1)[0])
ax.bar_label(
    bars, [f"{float(ratio):.1f}x {peer}" for _, peer, ratio in rows], padding=3, fontsize=9
)
ax.axvline(1, color="black", linewidth=1)
ax.set(
    xlabel="Speed beside the fastest peer (fit and query, two cores)",
    xlim=(0, 1.25 * ax.get_xlim()[1]),
)
ax.invert_yaxis()
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.png", dpi=100)
