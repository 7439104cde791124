"""Draws the headline rows of saved runs, one run for each Python. Needs matplotlib.

pytest --benchmark-only --benchmark-json run.json
python benches/chart.py run.json
"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes

# Each panel's title, and the label for each of its rows, by the row's case in the report.
PANELS = {
    "Reading a long reply": {
        "W1: 24 MB, 16 B chunks": "24 MB in 16 B chunks",
        "W2: 32 MB, 256 B chunks": "32 MB in 256 B chunks",
        "W3: 40 MB, 4 KiB chunks": "40 MB in 4 KiB chunks",
        "W1, `text()` against merged text": "24 MB as merged text",
    },
    "A busy host": {
        "1,000 streams at 50 tokens/s": "1,000 slow streams",
        "Small request, 20 chunks": "Small call",
        "Agent request of 230 KB, kept": "Agent request, kept",
        "Tool-call argument deltas": "Tool-call deltas",
    },
    "With serve at the other end": {
        "End to end, 24 MB in yields of 16 B": "24 MB in 16 B yields",
        "End to end, 32 MB in yields of 256 B": "32 MB in 256 B yields",
        "End to end, 40 MB in yields of 4,096 B": "40 MB in 4 KiB yields",
    },
}
COLOURS = ["#1f6fb2", "#9cc7e8", "#5f9e6e"]
PAGE = Path(__file__).parent.parent / "docs" / "performance.svg"

# The ratio of each case, for each Python.
Runs = dict[str, dict[str, float]]


def read(path: str) -> tuple[str, dict[str, float]]:
    run: Any = json.loads(Path(path).read_text())
    rows = [row for each in run["benchmarks"] for row in each["extra_info"].get("rows", [])]
    ratios = {row["case"]: row["ratio"] for row in rows if row["ratio"] is not None}
    missing = [case for panel in PANELS.values() for case in panel if case not in ratios]
    if missing:
        raise argparse.ArgumentTypeError(f"{path} has no ratio for: {'; '.join(missing)}")
    return f"CPython {run['machine_info']['python_version']}", ratios


def draw_panel(axes: Axes, title: str, labels: dict[str, str], runs: Runs) -> None:
    height = 0.76 / len(runs)
    for index, (python, ratios) in enumerate(runs.items()):
        places = [row + (index - (len(runs) - 1) / 2) * height for row in range(len(labels))]
        bars = axes.barh(places, [ratios[case] for case in labels], height, label=python)
        axes.bar_label(
            bars, fmt="%.1fx", fontsize=8, padding=3, bbox={"fc": "w", "lw": 0, "pad": 0}
        )
    axes.axvline(1, color="#444444", linestyle="--", linewidth=1, label="msgspec")
    axes.set_yticks(range(len(labels)), labels.values())
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)


def draw(runs: Runs, image: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "seqlane", "font.size": 9})
    heights = [len(labels) for labels in PANELS.values()]
    figure, panels = pyplot.subplots(
        len(PANELS), sharex=True, height_ratios=heights, figsize=(8, 5.6), layout="constrained"
    )
    for axes, (title, labels) in zip(panels, PANELS.items(), strict=True):
        axes.set_prop_cycle(color=COLOURS)
        draw_panel(axes, title, labels, runs)
    panels[-1].set_xlabel("Speed, as a multiple of plain Python tuned with msgspec")
    panels[-1].legend(frameon=False, loc="lower right")
    figure.savefig(image, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=read, nargs="+", metavar="RUN")
    parser.add_argument("--output", type=Path, default=PAGE)
    arguments = parser.parse_args()
    draw(dict(arguments.runs), arguments.output)
