"""Draws the chart in docs/performance.md. Needs matplotlib.

pytest --benchmark-only --benchmark-json run.json && python benches/chart.py run.json
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

COLOURS = {"async for": "#1f6fb2", "text()": "#8fc1e8"}


def draw(run: Path, image: Path) -> None:
    benchmarks = json.loads(run.read_text())["benchmarks"]
    ratios = {
        each["param"]: each["extra_info"]["ratios"]
        for each in benchmarks
        if "ratios" in each["extra_info"]
    }
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(9, 3.4), layout="tight")
    for offset, (read, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        places = [index + offset for index in range(len(ratios))]
        heights = [each[read] for each in ratios.values()]
        bars = axes.bar(places, heights, 0.4, color=colour, label=read)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="#444444", linestyle="--", linewidth=1, label="msgspec host")
    axes.set_xticks(range(len(ratios)), ratios)
    axes.set_ylabel("times the msgspec host's speed")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=3)
    figure.savefig(image, metadata={"Date": None})


if __name__ == "__main__":
    draw(Path(sys.argv[1]), Path(__file__).parent.parent / "docs" / "performance.svg")
