"""Draw docs/speed.png and docs/accuracy.png from the manual's tables.

python benchmarks/plot.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
OURS, PEER = "#2171b5", "#888888"

# For a row of the speed table, the two rows of the accuracy table that it times.
PAIRS = {
    "Detection of VOC, the starter against MobileNet 320": ("MobileNet 320", "The starter"),
    "Detection of VOC, base against ResNet-50 FPN at 600": ("ResNet-50 FPN", "base"),
}


def table(page, heading):
    """The first one under that heading, as each row's other cells by its first."""
    section = (DOCS / page).read_text("utf-8").partition(f"## {heading}")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    rows = [[cell.strip(" ×`") for cell in line.split("|")[1:]] for line in lines]
    return {
        name.removeprefix("torchvision's ").partition(", at ")[0]: cells for name, *cells in rows
    }


def new_axes(size):
    axes = Figure(size, 110, layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def draw_speed(speeds):
    axes, gains = new_axes((8, 3.6)), [cells[2] for cells in speeds.values()]
    bars = axes.barh(list(speeds), [float(gain) - 1 for gain in gains], 0.6, 1, color="#7fb2e0")
    axes.bar_label(bars, [f"{gain}×" for gain in gains], padding=4)
    axes.set(xscale="log", xlim=(1, 600), xlabel="speed-up over torchvision on two CPU cores")
    ticks = 1, 2, 5, 10, 20, 50, 100, 200
    axes.set_xticks(ticks, [f"{n}×" for n in ticks])
    axes.invert_yaxis()
    axes.figure.savefig(DOCS / "speed.png")


def draw_accuracy(speeds, scores):
    axes = new_axes((6, 2.9))
    for side, (library, colour) in enumerate((("torchvision", PEER), ("frcnn", OURS))):
        points = {
            names[side]: (float(speeds[row][side].replace(",", "")), float(scores[names[side]][0]))
            for row, names in PAIRS.items()
        }
        axes.plot(*zip(*points.values(), strict=True), "o-", color=colour, label=library)
        for name, point in points.items():
            axes.annotate(name, point, (0, -17), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlim=(18, 2800), xlabel="milliseconds an image on two CPU cores")
    axes.set(ylim=(0.26, 0.6), ylabel="AP on VOC2007 val")
    ticks = 30, 100, 300, 1000
    axes.set_xticks(ticks, [f"{n:,}" for n in ticks])
    axes.legend(frameon=False, loc="upper left", reverse=True)
    axes.figure.savefig(DOCS / "accuracy.png")


if __name__ == "__main__":
    speeds = table("performance.md", "Beside torchvision")
    draw_speed(speeds)
    draw_accuracy(speeds, table("starter.md", "Accuracy") | table("starter.md", "Beside"))
