"""Draw `h3 bench quality --json`: python scripts/plot_quality.py FIGURES.json docs/quality.png. Needs matplotlib."""

import argparse
import json
import re
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = {"psnr": "Picture: PSNR, dB (higher is nearer)", "spectral": "Sound: spectral distance, dB (lower is nearer)"}
CONTROLS = ("random blocks", "block means", "steps")
COLOURS, MARKERS = plt.cm.tab10.colors, "osD^v<>Ph*Xp"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("figures", type=Path)
parser.add_argument("picture", type=Path)
arguments = parser.parse_args()

families = defaultdict(list)  # one line for a variant at its several budgets
for name, row in json.loads(arguments.figures.read_bytes()).items():
    if isinstance(row, dict) and "psnr" in row:
        families[re.sub(r" [\d.]+$", "", name)].append(row)

figure, axes = plt.subplots(1, len(PANELS), figsize=(11, 4.4), layout="constrained")
for panel, (key, title) in zip(axes, PANELS.items(), strict=True):
    for (name, rows), colour, marker in zip(families.items(), cycle(COLOURS), cycle(MARKERS)):
        costs, (low, median, high) = [row["cost"] for row in rows], zip(*(row[key] for row in rows), strict=True)
        panel.vlines(costs, low, high, color=colour, alpha=0.35)
        panel.plot(costs, median, ":" if name in CONTROLS else "-", marker=marker, color=colour, label=name)
    panel.set(title=title, xlabel="Arithmetic, as a share of exact's", xlim=(0.1, 0.9))
    panel.grid(alpha=0.25)
axes[1].set_yscale("log")
axes[1].set_yticks(ticks := [0.05, 0.1, 0.2, 0.5, 1], map(str, ticks))
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
figure.suptitle("Distance from exact on the toy model: medians and quartiles")
figure.savefig(arguments.picture, dpi=100)
